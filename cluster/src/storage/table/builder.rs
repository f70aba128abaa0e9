//! Defines the format of a table file (an SSTable), and builds one in memory.
//!
//! ```text
//! file     = metadata padding value-block* padding metadata
//! metadata = key-block* index
//! ```
//!
//! The rows are divided into *sections*. Each has one key block and its own value blocks. The index
//! lists each section's key range and key block, and has a Bloom filter of all the keys.
//!
//! The metadata is stored twice, once at each end of the file, and padded so that it shares no page
//! with the values. A single fault therefore damages either one copy of the metadata or some
//! values, and the key of every damaged row remains known.
//!
//! The checksums form a tree: the manifest has the checksum of the index, the index has that of
//! each key block, and a key block has that of each value. Because no checksum is stored with the
//! data that it covers, lost and misdirected writes are detected just like flipped bits.

use std::mem::take;
use std::ops::Range;

use bytes::Bytes;
use lz4_flex::block::{CompressTable, compress_into_with_table, get_maximum_output_size};
use pawl_proto::{
    BlockLocation, StoredKeyBlock, TableFileIndex, TableFileInfo, TableSection, ValueBlock,
};
use prost::Message;

use super::block::{DAMAGED, INLINE, LOCATED, POSSIBLY_STALE, StringsBuilder, take_bytes};
use super::filter::{self, KeyHash};
use super::{RowValue, SUMMARY_PREFIX, checksum, keys};
use crate::storage::directory::PAGE_BYTES;

/// Values up to this size are stored inline in the key block, and so are stored twice.
const MAX_INLINE_BYTES: usize = 48;
/// The size of a row's flags, checksum and value offset in a key block.
const ROW_OVERHEAD_BYTES: usize = 13;
/// A section also ends at this size, which keeps the offsets of its values within 32 bits.
const MAX_SECTION_BYTES: usize = 64 << 20;

/// A file also ends once its index has this size. Long keys that compress well would otherwise make
/// an index too large to stay in the cache, and every lookup would read it again.
const MAX_INDEX_BYTES: usize = 512 << 10;

/// A file that is ready to be written.
pub(super) struct BuiltFile {
    /// The file's number is not assigned until it is written.
    pub info: TableFileInfo,
    pub keys: Range<Bytes>,
    pub metadata: Vec<u8>,
    pub values: Vec<u8>,
}

#[derive(Default)]
pub(super) struct FileBuilder {
    /// The target size of a value block. That of a key block is twice as large.
    block_bytes: usize,
    metadata: Vec<u8>,
    values: Vec<u8>,
    hashes: Vec<KeyHash>,
    first_key: Option<Bytes>,
    last_key: Vec<u8>,
    first_keys: StringsBuilder,
    last_keys: StringsBuilder,
    sections: Vec<TableSection>,
    section: SectionBuilder,
    compressor: Compressor,
}

/// The columns of the key block that is being filled, and its last value block.
#[derive(Default)]
struct SectionBuilder {
    keys: StringsBuilder,
    inline_values: StringsBuilder,
    flags: Vec<u8>,
    checksums: Vec<u8>,
    value_ends: Vec<u8>,
    value_blocks: Vec<ValueBlock>,
    value_block: Vec<u8>,
    /// The uncompressed size of all the value blocks.
    value_bytes: usize,
    row_bytes: usize,
}

impl FileBuilder {
    pub fn new(block_bytes: usize) -> Self {
        Self { block_bytes, ..Self::default() }
    }

    /// Whether the file has reached about `file_bytes`, or its index must grow no further.
    pub fn is_full(&self, file_bytes: u64) -> bool {
        let index_bytes = self.first_keys.size_bytes()
            + self.last_keys.size_bytes()
            + filter::size_bytes(self.hashes.len());
        (2 * self.metadata.len() + self.values.len()) as u64 >= file_bytes
            || index_bytes >= MAX_INDEX_BYTES
    }

    pub fn last_key(&self) -> &[u8] {
        &self.last_key
    }

    /// Adds a row. Keys must be added in strictly ascending order. `known_checksum` is that of the
    /// value, if the caller has it.
    pub fn add(&mut self, key: &[u8], value: &RowValue, known_checksum: Option<u64>) {
        self.add_row(key, value, known_checksum, 0);
    }

    /// Adds a row that may have been replaced in an unreadable range of a newer run.
    pub fn add_possibly_stale(&mut self, key: &[u8], value: &RowValue) {
        self.add_row(key, value, None, POSSIBLY_STALE);
    }

    fn add_row(&mut self, key: &[u8], value: &RowValue, known_checksum: Option<u64>, flags: u8) {
        assert!(self.first_key.is_none() || &self.last_key[..] < key, "keys are sorted");
        self.first_key.get_or_insert_with(|| Bytes::copy_from_slice(key));
        key.clone_into(&mut self.last_key);
        self.hashes.push(KeyHash::of(key));
        if self.section.flags.is_empty() {
            self.first_keys.push(key);
        }

        let bytes = value.bytes();
        let is_inline = bytes.len() <= MAX_INLINE_BYTES || key.first() == Some(&SUMMARY_PREFIX);
        let (kind, value_checksum) = match value {
            RowValue::Removed => (0, 0),
            RowValue::Present(_) if is_inline => (INLINE, 0),
            RowValue::Present(_) => (LOCATED, known_checksum.unwrap_or_else(|| checksum(bytes))),
            // Keep the original checksum, so that the row can still be repaired.
            RowValue::Damaged { checksum, .. } => (LOCATED | DAMAGED, *checksum),
        };
        if kind & LOCATED != 0 {
            self.add_value(bytes);
        }

        let section = &mut self.section;
        section.keys.push(key);
        section.inline_values.push(if kind == INLINE { bytes } else { &[] });
        section.flags.push(kind | flags);
        section.checksums.extend(value_checksum.to_le_bytes());
        section.value_ends.extend((section.value_bytes as u32).to_le_bytes());
        section.row_bytes += key.len() + bytes.len();

        let key_block_bytes = section.keys.size_bytes()
            + section.inline_values.size_bytes()
            + section.flags.len() * ROW_OVERHEAD_BYTES;
        if key_block_bytes >= 2 * self.block_bytes || section.row_bytes >= MAX_SECTION_BYTES {
            self.finish_section();
        }
    }

    /// Returns the finished file, or `None` if no rows were added.
    pub fn finish(mut self) -> Option<BuiltFile> {
        self.finish_section();
        let keys = self.first_key.take()?..keys::after(&self.last_key);
        let mut filter = filter::with_capacity(self.hashes.len());
        self.hashes.iter().for_each(|hash| filter::insert(&mut filter, *hash));
        let index = TableFileIndex {
            filter: filter.into(),
            first_keys: self.first_keys.take(),
            last_keys: self.last_keys.take(),
            sections: take(&mut self.sections),
        };
        let index = add_block(&mut self.metadata, &index.encode_to_vec());
        let info = TableFileInfo {
            number: 0,
            metadata_bytes: self.metadata.len() as u64,
            value_bytes: self.values.len() as u64,
            index,
        };
        Some(BuiltFile { info, keys, metadata: self.metadata, values: self.values })
    }

    fn add_value(&mut self, bytes: &[u8]) {
        if self.section.value_block.len() + bytes.len() > self.block_bytes {
            self.finish_value_block();
        }
        self.section.value_block.extend_from_slice(bytes);
        self.section.value_bytes += bytes.len();
    }

    fn finish_value_block(&mut self) {
        let SectionBuilder { value_block, value_blocks, value_bytes, .. } = &mut self.section;
        if value_block.is_empty() {
            return;
        }
        let compressed = self.compressor.compress(value_block);
        let stored =
            if compressed.len() < value_block.len() { compressed } else { &value_block[..] };
        value_blocks.push(ValueBlock {
            offset: self.values.len() as u64,
            length: stored.len() as u32,
            uncompressed_length: value_block.len() as u32,
            uncompressed_offset: (*value_bytes - value_block.len()) as u32,
        });
        self.values.extend_from_slice(stored);
        value_block.clear();
    }

    fn finish_section(&mut self) {
        if self.section.flags.is_empty() {
            return;
        }
        self.finish_value_block();
        let section = &mut self.section;
        let encoded = StoredKeyBlock {
            keys: section.keys.take(),
            inline_values: section.inline_values.take(),
            flags: take_bytes(&mut section.flags),
            checksums: take_bytes(&mut section.checksums),
            value_ends: take_bytes(&mut section.value_ends),
            value_blocks: take(&mut section.value_blocks),
        }
        .encode_to_vec();

        // The block begins with its uncompressed size, as `decompress_size_prepended` expects.
        let size = (encoded.len() as u32).to_le_bytes();
        let stored = [&size, self.compressor.compress(&encoded)].concat();
        let block = add_block(&mut self.metadata, &stored);
        self.sections.push(TableSection { block, row_bytes: take(&mut section.row_bytes) as u64 });
        self.last_keys.push(&self.last_key);
        section.value_bytes = 0;
    }
}

fn add_block(metadata: &mut Vec<u8>, block: &[u8]) -> BlockLocation {
    let offset = metadata.len() as u64;
    metadata.extend_from_slice(block);
    BlockLocation { offset, length: block.len() as u32, checksum: checksum(block) }
}

/// Compresses one block after another with LZ4, without allocating for each.
#[derive(Default)]
struct Compressor {
    table: CompressTable,
    output: Vec<u8>,
}

impl Compressor {
    fn compress(&mut self, block: &[u8]) -> &[u8] {
        self.output.resize(self.output.len().max(get_maximum_output_size(block.len())), 0);
        let length = compress_into_with_table(block, &mut self.output, &mut self.table);
        &self.output[..length.expect("the output has room for the worst case")]
    }
}

/// The offset of the first value block in a file.
pub(super) fn values_offset(info: &TableFileInfo) -> u64 {
    info.metadata_bytes.next_multiple_of(PAGE_BYTES as u64)
}

/// The offsets of the two copies of the metadata.
pub(super) fn metadata_offsets(info: &TableFileInfo) -> [u64; 2] {
    [0, (values_offset(info) + info.value_bytes).next_multiple_of(PAGE_BYTES as u64)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_keys_that_compress_well_do_not_make_a_large_index() {
        let mut builder = FileBuilder::new(4096);
        for number in 0.. {
            builder.add(format!("{number:0500}").as_bytes(), &RowValue::Removed, None);
            if builder.is_full(8 << 20) {
                break;
            }
        }
        assert!(builder.finish().unwrap().info.index.length < 600 << 10);
    }
}
