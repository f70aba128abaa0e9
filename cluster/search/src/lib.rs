//! Pawl's search: mappings, queries, and an index of one lane's documents. `docs/search.md` is its
//! reference. It has no thread, clock or file, and knows nothing of replication.
//!
//! - A [`Mapping`] says what a document's values mean.
//! - [`build`] turns documents into a [`Segment`], which is one immutable run of bytes with a
//!   checksum for each block. A [`IndexSnapshot`] is some segments, and which of their documents are current.
//! - A [`ParsedSearch`] is compiled against a mapping and run on a view. The answers of several lanes
//!   are put together by its [`Sort`] and its [`Aggregations`].
//!
//! tantivy encodes and reads the postings, columns and stored documents, and merges the last two.
//! Its writer and its queries are not used: the one takes threads for each index, and the others
//! need a schema that never changes.

mod aggregation;
mod analyzer;
mod date;
mod error;
mod index;
mod json;
pub mod limits;
mod mapping;
mod query;
mod request;
mod run;
mod scalar;
mod sort;
#[cfg(test)]
mod tests;
pub mod tokens;

pub use aggregation::Aggregations;
pub use error::{Error, Result};
pub use index::{
    BuildResult, ChunkedBytes, IndexCheckpoint, IndexSnapshot, LogCoverage, RandomAccessFile,
    Segment, SegmentCache, SegmentMerge, build,
};
pub use json::legacy_boolean;
pub use mapping::{
    CandidateDocument, DOC_TYPE, Mapping, MappingProblem, SearchSettings, extend_mapping,
    is_typed_mapping,
};
pub use query::{TermsLookup, matches_pattern};
pub use request::{ParsedSearch, SearchDependencies};
pub use sort::Sort;
/// Bytes that are cheap to clone and to slice.
pub use tantivy::directory::OwnedBytes;
