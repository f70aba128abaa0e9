//! The search index of one partition: immutable segments, and which of their documents are live.
//!
//! As in Lucene, each batch of documents becomes a new [`Segment`], which never changes. Updating
//! or deleting a document clears its bit in a live-documents bitset, and merges later combine small
//! segments and drop the deleted documents.
//!
//! # Segment format
//!
//! Every segment has the same four fields, whatever its mapping, so any two can be merged and a new
//! mapping field needs no schema change. A term carries the path of its field as a prefix.
//!
//! | field   | contents                                                               |
//! | ------- | ---------------------------------------------------------------------- |
//! | `keys`  | each document's key, which sorts in the order of the table's rows      |
//! | `terms` | path, `0xFF`, and a keyword, an IP address or the code of a number     |
//! | `words` | path, `0xFF`, and a token of a text field, with its positions          |
//! | stored  | each document as a `StoredDocument`                                    |
//!
//! Each path also has a column (Lucene's doc values), for sorting, aggregations and numeric ranges.
//! The column of a text field holds its number of tokens, which BM25 needs.
//!
//! # Recovery
//!
//! Unlike a Lucene index, this one has no commit point. It is derived from the table, and each
//! indexed document carries the stamp of the write that produced it. An [`IndexSnapshot`] finds its
//! live documents by comparing those stamps with the table's:
//!
//! - A document is deleted if the table has another stamp for its key, or no document at all.
//! - A row whose stamp no segment has still needs to be indexed.
//!
//! So any set of intact segments is a valid starting point, and no file has to be synced or written
//! in a particular order. An [`IndexCheckpoint`] only saves a restart the cost of the comparison.
//!
//! The same comparison handles mapping changes. A segment records a digest of each part of the
//! mapping that it depends on. If a digest no longer matches, the segment is dropped, and the
//! comparison finds its documents missing.
//!
//! # Damage
//!
//! A file can be damaged at any time, so it is never memory-mapped. Every read goes through
//! [`checked`], which verifies the blocks that it touches, and verified blocks are kept in a
//! [`SegmentCache`]. A failed read marks its segment as damaged. The owner of the snapshot then
//! drops that segment, and its documents are indexed again in the same way.
//!
//! # Files
//!
//! | file | contents |
//! | --- | --- |
//! | `builder.rs`, `writer.rs`, `postings.rs` | Build a segment from documents. |
//! | `segment.rs` | Reads a segment. |
//! | `nested.rs` | The child segments of nested objects. |
//! | `snapshot.rs`, `checkpoint.rs` | Track the live documents, and save them for a restart. |
//! | `merge.rs`, `inverted.rs` | Select and run merges. |
//! | `bundle.rs` | Packs tantivy's files into one. |
//! | `dictionary.rs`, `filter.rs` | The term dictionary, and the Bloom filter of keys. |
//! | `checked.rs`, `crc.rs`, `cache.rs` | Checksums, and the cache of verified blocks. |
//! | `sketch.rs`, `dense_ordinals.rs` | Column summaries, for ranges and aggregations. |
//! | `chunked.rs` | The buffer that a new segment is written to, in memory or on disk. |

mod builder;
mod bundle;
mod cache;
mod checked;
mod checkpoint;
mod chunked;
mod crc;
mod dense_ordinals;
mod dictionary;
mod filter;
mod inverted;
mod merge;
mod nested;
mod postings;
mod segment;
mod sketch;
mod snapshot;
mod writer;

use std::sync::LazyLock;

use tantivy::IndexSettings;
use tantivy::schema::{Field, IndexRecordOption, Schema, TextFieldIndexing, TextOptions};

pub use builder::{BuildResult, build, build_without_new_fields};
pub use cache::SegmentCache;
pub use checked::RandomAccessFile;
pub use checkpoint::{IndexCheckpoint, LogCoverage};
#[cfg(test)]
pub(crate) use chunked::tests::TestChunks;
pub use chunked::{ChunkStore, ChunkedBytes};
pub(crate) use dense_ordinals::{DenseOrdinals, dense_ordinal};
pub(crate) use inverted::InvertedIndex;
pub use merge::{MergeLimits, SegmentMerge};
pub(crate) use nested::{NestedJoin, is_within};
pub use segment::Segment;
pub(crate) use segment::{Column, FieldNorms, for_each_term};
pub(crate) use sketch::ColumnSketch;
pub use snapshot::IndexSnapshot;
pub(crate) use snapshot::LeafSegment;

/// The format of search files. A file with another version is dropped, and its documents are
/// indexed again. This must also be incremented when an analyzer changes, because the stored terms
/// would be out of date.
pub const FORMAT_VERSION: u32 = 4;

const KEYS: Field = Field::from_field_id(0);
const EXACT_TERMS: Field = Field::from_field_id(1);
const TEXT_TERMS: Field = Field::from_field_id(2);
const FIELDS: [Field; 3] = [KEYS, EXACT_TERMS, TEXT_TERMS];

/// The block size of stored documents. Fetching a hit decompresses one block, so it is kept small.
const STORE_BLOCK_BYTES: usize = 8 << 10;

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    let mut schema = Schema::builder();
    let basic = IndexRecordOption::Basic;
    let with_positions = IndexRecordOption::WithFreqsAndPositions;
    for (name, option) in [("keys", basic), ("terms", basic), ("words", with_positions)] {
        let indexing = TextFieldIndexing::default().set_fieldnorms(false).set_index_option(option);
        schema.add_text_field(name, TextOptions::default().set_indexing_options(indexing));
    }
    schema.build()
});

fn settings() -> IndexSettings {
    IndexSettings {
        docstore_blocksize: STORE_BLOCK_BYTES,
        docstore_compress_dedicated_thread: false,
        ..IndexSettings::default()
    }
}

/// Returns a key that sorts like the table's rows: by the length of the id, the id, and the type.
pub(crate) fn document_key(id: &str, doc_type: &str) -> Vec<u8> {
    let length = u16::try_from(id.len()).unwrap_or(u16::MAX);
    [&length.to_be_bytes(), id.as_bytes(), doc_type.as_bytes()].concat()
}

/// Prefixes a value with its field's path. UTF-8 never contains the separator 0xFF, so the terms of
/// two paths never interleave.
pub(crate) fn encode_term(path: &str, value: &[u8]) -> Vec<u8> {
    [path.as_bytes(), &[0xFF], value].concat()
}

/// Encodes a code as bytes that sort in numeric order.
pub(crate) fn numeric_term(code: i64) -> [u8; 8] {
    tantivy::i64_to_u64(code).to_be_bytes()
}
