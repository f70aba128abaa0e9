//! Matches and scores the documents of a segment against a query plan.
//!
//! Lucene's scorers are mostly iterators that advance one document at a time. Here a segment is
//! processed in [`window`]s of 2,048 documents, each represented as a bit mask. A [`Matcher`] clears
//! the bits of the documents that do not match, and scores the others. Required clauses run
//! cheapest first, and each looks only at the bits that are still set. There is one virtual call
//! per clause and window, so the inner loops stay tight.
//!
//! | file | contents |
//! | --- | --- |
//! | `searcher.rs` | The entry point: what all the segments of one search share. |
//! | `rewrite.rs`, `fuzzy.rs` | Rewrite the parts of a plan that depend on the partition's terms. |
//! | `builder.rs`, `terms.rs` | Build the matcher of a plan for one segment. |
//! | `constant.rs` | The leaves with a constant score. |
//! | `text.rs`, `phrase.rs` | Term and phrase matchers, and BM25. |
//! | `compound.rs` | `bool` and dis-max queries, with MaxScore. |
//! | `nested.rs`, `function.rs` | `nested` and `function_score`. |
//! | `statistics.rs` | The document and term counts that BM25 uses. |
//! | `selector.rs` | Matches single documents, for callers that have no windows. |
//! | `window.rs` | The bit mask and the scores of a window. |

mod builder;
mod compound;
mod constant;
mod function;
mod fuzzy;
mod nested;
mod phrase;
mod rewrite;
mod searcher;
mod selector;
mod statistics;
mod terms;
mod text;
mod window;

use tantivy::DocId;

pub(crate) use fuzzy::FuzzyTerms;
pub(crate) use searcher::{Searcher, check_cancelled};
pub(crate) use selector::{DocScorer, DocSelector};
pub(crate) use window::{DocMask, Scores, WINDOW_DOCS, new_scores};

/// A query plan, prepared for one segment.
pub(crate) trait Matcher {
    /// Removes from `mask` the documents that do not match, and sets the scores of the others.
    /// The documents in `mask` must come after those of all earlier calls.
    fn filter_window(&mut self, base: DocId, mask: &mut DocMask, scores: Option<&mut Scores>);

    /// An upper bound on the score of any document.
    fn max_score(&self) -> f64;

    /// Returns whether any document could score above `min_score`. After this call, the matcher may
    /// drop the documents that cannot, or give them too low a score.
    fn could_beat(&mut self, min_score: f32) -> bool {
        self.max_score() as f32 > min_score
    }

    /// An estimate of the number of documents that the matcher has to examine. The cheapest clause
    /// runs first.
    fn cost(&self) -> u32;
}
