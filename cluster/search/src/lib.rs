//! Pawl's search library: mappings, the query DSL, and the search index of one partition.
//!
//! The design follows Lucene and Elasticsearch, because hits, their order and their BM25 scores
//! have to match OpenSearch's. `docs/search.md` describes the behaviour that users see.
//!
//! This crate has no threads, clock or files of its own, and knows nothing of replication. The
//! cluster crate's `indexing` module supplies the documents, stores the segments, and decides when
//! to merge them.
//!
//! # Indexing
//!
//! 1. A [`Mapping`] gives each field a type. The primary calls [`Mapping::check`] before a write,
//!    to reject incompatible values and to find the fields that must be inferred first.
//! 2. [`build`] indexes a batch of committed documents. The result is a [`Segment`]: one immutable
//!    sequence of bytes, with a checksum for each block.
//! 3. An [`IndexSnapshot`] is a list of segments, with a bitset of the live documents of each. An
//!    update or a delete clears a bit, and a [`SegmentMerge`] later reclaims the space.
//!
//! # Searching
//!
//! 1. The coordinating node parses the request into a [`ParsedSearch`], and validates it.
//! 2. Each partition calls [`ParsedSearch::run`], which compiles the query against the mapping and
//!    runs it on a snapshot. It returns the top hits and the partial aggregations.
//! 3. The coordinating node merges the hits with [`Sort`] and the partial aggregations with
//!    [`Aggregations`]. [`ParsedSearch::fetch`] reads the documents of the hits.
//!
//! # tantivy
//!
//! tantivy encodes and decodes the postings, columns and stored documents, and merges the last two.
//! Its index writer is not used, because it starts threads for each index. Nor are its queries,
//! because they need a schema that never changes.
//!
//! # Modules
//!
//! | module | contents |
//! | --- | --- |
//! | `error`, [`limits`] | The error type, and every limit. |
//! | `json`, [`tokens`], `source_filter`, `pattern` | DSL options, raw JSON, and patterns of names. |
//! | `date`, `geo`, `number_format`, `scalar` | Dates, points, printed numbers, and sort values. |
//! | `mapping` | Field types, type inference, and the check of a document. |
//! | `index` | The segment format, snapshots, merges and checkpoints. |
//! | `query` | Compiles the query DSL into a plan. |
//! | `matcher` | Matches and scores the documents of a segment. |
//! | `sort` | The order of hits, and the collector of the best ones. |
//! | `fetch` | Highlights, fields, named queries and inner hits. |
//! | `aggregation` | Aggregations. |
//! | `run` | The loop over the segments of a partition. |
//! | `request` | The entry point of a search. |
//!
//! Each module imports only from those above it. Text is analyzed by the crate `pawl-analysis`.

mod aggregation;
mod date;
mod error;
mod fetch;
mod geo;
mod index;
mod json;
pub mod limits;
mod mapping;
mod matcher;
mod number_format;
mod pattern;
mod query;
mod request;
mod run;
mod scalar;
mod sort;
mod source_filter;
#[cfg(test)]
mod tests;
pub mod tokens;

pub use aggregation::Aggregations;
pub use error::{Error, Result};
pub use index::{
    BuildResult, ChunkStore, ChunkedBytes, FORMAT_VERSION, IndexCheckpoint, IndexSnapshot,
    LogCoverage, MergeLimits, RandomAccessFile, Segment, SegmentCache, SegmentMerge, build,
    build_without_new_fields,
};
pub use json::legacy_boolean;
pub use mapping::{
    CandidateDocument, DOC_TYPE, FieldCapabilities, Mapping, MappingProblem, SearchSettings,
    extend_mapping, is_typed_mapping, redeclare_mapping,
};
pub use pattern::matches_pattern;
pub use query::{SLICE_QUERY, TermsLookup};
pub use request::{ParsedSearch, SearchDependencies};
pub use sort::{Sort, collapse};
pub use source_filter::FieldFilter;
/// Bytes that are cheap to clone and to slice.
pub use tantivy::directory::OwnedBytes;
