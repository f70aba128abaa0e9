//! The index of one lane. This is the format of a search file.
//!
//! A segment has the same four fields whatever its mapping, so any two can be merged:
//!
//! | field    | holds                                                             |
//! | -------- | ----------------------------------------------------------------- |
//! | `keys`   | each document's key, in the order of the document table           |
//! | `terms`  | path, `0xFF`, and a keyword, an address or the code of a number   |
//! | `words`  | path, `0xFF`, and a word of a text, with its positions            |
//! | stored   | each document as a `Stored`                                       |
//!
//! Beside them each path has a column: of its values, or for a text of its number of words.
//!
//! A segment never changes, and says nothing of which documents are current. A [`IndexSnapshot`] works that
//! out by comparing stamps with the table's. So any set of whole segments is a sound start, and
//! nothing has to be synced or written in order. A [`IndexCheckpoint`] only spares that comparison.
//!
//! A file may be damaged at any time, so it is never mapped. Every read goes through [`checked`],
//! which verifies the blocks that it touches, and what has passed is kept in a [`SegmentCache`]. A read that
//! fails marks its segment as damaged. The owner of the view then drops that segment, and the same
//! comparison finds its documents missing.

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
mod postings;
mod segment;
mod sketch;
mod snapshot;

use std::sync::LazyLock;

use tantivy::IndexSettings;
use tantivy::schema::{Field, IndexRecordOption, Schema, TextFieldIndexing, TextOptions};

pub use builder::{BuildResult, build};
pub use cache::SegmentCache;
pub use checked::RandomAccessFile;
pub use checkpoint::{IndexCheckpoint, LogCoverage};
pub use chunked::ChunkedBytes;
pub(crate) use dense_ordinals::{DenseOrdinals, dense_ordinal};
pub(crate) use inverted::InvertedIndex;
pub use merge::SegmentMerge;
pub use segment::Segment;
pub(crate) use segment::{Column, FieldNorms};
pub(crate) use sketch::ColumnSketch;
pub use snapshot::IndexSnapshot;
pub(crate) use snapshot::LeafSegment;

/// A file of another format is dropped, and its documents are indexed again. So this must also rise
/// when an analyzer changes.
const FORMAT_VERSION: u32 = 3;

const KEYS: Field = Field::from_field_id(0);
const EXACT_TERMS: Field = Field::from_field_id(1);
const TEXT_TERMS: Field = Field::from_field_id(2);
const FIELDS: [Field; 3] = [KEYS, EXACT_TERMS, TEXT_TERMS];

/// Small enough that a hit costs little to unpack.
const STORE_BLOCK_BYTES: usize = 8 << 10;

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    let mut schema = Schema::builder();
    let (basic, with_positions) =
        (IndexRecordOption::Basic, IndexRecordOption::WithFreqsAndPositions);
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

/// Sorts as the table's rows do: by the length of the id, the id, and the type.
pub(crate) fn document_key(id: &str, doc_type: &str) -> Vec<u8> {
    let length = u16::try_from(id.len()).unwrap_or(u16::MAX);
    [&length.to_be_bytes(), id.as_bytes(), doc_type.as_bytes()].concat()
}

/// No UTF-8 text holds the byte 0xFF, so the terms of two paths never mix.
pub(crate) fn encode_term(path: &str, value: &[u8]) -> Vec<u8> {
    [path.as_bytes(), &[0xFF], value].concat()
}

pub(crate) fn numeric_term(code: i64) -> [u8; 8] {
    tantivy::i64_to_u64(code).to_be_bytes()
}
