//! Analyzers, which split text into the terms that are indexed and searched for.
//!
//! An analyzer has character filters, one tokenizer and token filters. They must produce Lucene's
//! tokens, positions and offsets, or hits and scores would differ from Elasticsearch's. Lengths are
//! therefore counted in UTF-16 code units wherever Lucene does so. `docs/analysis.md` lists the
//! components and the known differences.
//!
//! ```
//! use pawl_analysis::Analysis;
//!
//! let english = Analysis::default().analyzer("english")?;
//! let mut tokens = Vec::new();
//! english.analyze("The ferries sailed", |it| tokens.push((it.text.to_owned(), it.position)))?;
//! assert_eq!(tokens, [("ferri".into(), 1), ("sail".into(), 2)]);
//! # Ok::<(), pawl_analysis::Error>(())
//! ```
//!
//! # Rules
//!
//! | rule | without it |
//! | --- | --- |
//! | Tokens depend only on the definition and the text, and never on a file. | Copies of a shard return different hits. |
//! | A step that multiplies tokens or backtracks stops at the bounds in [`limits`]. | One document exhausts a node's memory, or stalls its indexing. |
//! | [`Analyzer::can_fail`] never underestimates. | A write is acknowledged, and then cannot be indexed. |
//! | A change to the tokens of an existing definition needs a new format version of the search index. | Stored segments hold terms that no query produces. |
//!
//! # Modules
//!
//! | module | contents |
//! | --- | --- |
//! | `settings` | [`Analysis`]: the definitions of one index |
//! | `builder`, `built_in`, `definition` | from names and parameters to an analyzer |
//! | `analyzer`, `stream` | [`Analyzer`], and the tokens between its steps |
//! | `char_filter`, `tokenizer`, `filter` | the three kinds of step |
//! | `language` | stemmers, stop words and spelling variants |
//! | `pattern` | Java's and Lucene's regular expressions |
//! | `inspect` | [`AnalyzeRequest`]: the `_analyze` API |

mod analyzer;
mod builder;
mod built_in;
mod char_filter;
mod definition;
mod error;
mod filter;
mod inspect;
mod language;
pub mod limits;
mod pattern;
mod settings;
mod stream;
mod tokenizer;
mod unicode;
mod words;

pub use analyzer::{Analyzer, Token};
pub use error::Error;
pub use inspect::AnalyzeRequest;
pub use settings::Analysis;
pub use unicode::lowercase;
