//! Defines the format of a table file (an SSTable), and builds one in memory.
//!
//! ```text
//! file     = metadata padding value-block* padding metadata
//! metadata = key-block* index
//! ```
//!
//! The rows are divided into *sections*. Each has one key block and its own value blocks. The index
//! lists each section's key range, Bloom filter and key block.
//!
//! The metadata is stored twice, once at each end of the file, and padded so that it shares no page
//! with the values. A single fault therefore damages either one copy of the metadata or some
//! values, and the key of every damaged row remains known.
//!
//! The checksums form a tree: the manifest has the checksum of the index, the index has that of
//! each key block, and a key block has that of each value. Because no checksum is stored with the
//! data that it covers, lost and misdirected writes are detected just like flipped bits.

use std::ops::Range;

use bytes::Bytes;
use pawl_proto::stored_row::Value as StoredValue;
use pawl_proto::{
    BlockLocation, KeyBlock, StoredRow, TableFileIndex, TableFileInfo, TableSection, ValueBlock,
    ValueLocation,
};
use prost::Message;

use super::filter::{self, KeyHash};
use super::{MIRRORED_PREFIX, RowValue, checksum, keys};
use crate::storage::directory::PAGE_BYTES;

/// Values up to this size are stored inline in the key block, and so are stored twice.
const MAX_INLINE_BYTES: usize = 48;
/// The approximate size of a row in a key block, excluding its key and any inline value.
const ROW_OVERHEAD_BYTES: usize = 24;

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
    sections: Vec<TableSection>,
    key_block: KeyBlock,
    key_block_bytes: usize,
    row_bytes: usize,
    value_block: Vec<u8>,
}

impl FileBuilder {
    pub fn new(block_bytes: usize) -> Self {
        Self { block_bytes, ..Self::default() }
    }

    /// The approximate size of the file so far.
    pub fn size_bytes(&self) -> u64 {
        (2 * self.metadata.len() + self.values.len()) as u64
    }

    /// Adds a row. Keys must be added in strictly ascending order.
    pub fn add(&mut self, key: Bytes, value: &RowValue) {
        self.add_row(key, value, None);
    }

    /// Adds a row that may have been replaced in an unreadable range of a newer run.
    pub fn add_possibly_stale(&mut self, key: Bytes, value: &RowValue) {
        self.add_row(key, value, Some(true));
    }

    fn add_row(&mut self, key: Bytes, value: &RowValue, is_possibly_stale: Option<bool>) {
        let is_damaged = matches!(value, RowValue::Damaged { .. }).then_some(true);
        assert!(self.key_block.rows.last().is_none_or(|last| last.key < key), "keys are sorted");
        self.key_block_bytes += key.len() + ROW_OVERHEAD_BYTES;
        self.row_bytes += key.len() + value.bytes().len();

        let value = match value {
            RowValue::Removed => None,
            RowValue::Present(bytes)
                if bytes.len() <= MAX_INLINE_BYTES || key.first() == Some(&MIRRORED_PREFIX) =>
            {
                self.key_block_bytes += bytes.len();
                Some(StoredValue::Inline(bytes.clone()))
            }
            RowValue::Present(bytes) => Some(self.add_value(bytes, checksum(bytes))),
            // Keep the original checksum, so that the row can still be repaired.
            RowValue::Damaged { checksum, corrupt_bytes } => {
                Some(self.add_value(corrupt_bytes, *checksum))
            }
        };

        self.key_block.rows.push(StoredRow { key, value, is_damaged, is_possibly_stale });
        if self.key_block_bytes >= 2 * self.block_bytes {
            self.finish_section();
        }
    }

    /// Returns the finished file, or `None` if no rows were added.
    pub fn finish(mut self) -> Option<BuiltFile> {
        self.finish_section();
        let keys =
            self.sections.first()?.keys.start.clone()..self.sections.last()?.keys.end.clone();
        let index = TableFileIndex { sections: std::mem::take(&mut self.sections) };
        let index = self.add_metadata(&index.encode_to_vec());
        let info = TableFileInfo {
            number: 0,
            metadata_bytes: self.metadata.len() as u64,
            value_bytes: self.values.len() as u64,
            index,
        };
        Some(BuiltFile { info, keys, metadata: self.metadata, values: self.values })
    }

    fn add_value(&mut self, bytes: &[u8], checksum: u64) -> StoredValue {
        if !self.value_block.is_empty() && self.value_block.len() + bytes.len() > self.block_bytes {
            self.finish_value_block();
        }
        let location = ValueLocation {
            checksum,
            block: self.key_block.value_blocks.len() as u32,
            offset: self.value_block.len() as u32,
            length: bytes.len() as u32,
        };
        self.value_block.extend_from_slice(bytes);
        StoredValue::Located(location)
    }

    fn finish_value_block(&mut self) {
        let compressed = lz4_flex::compress(&self.value_block);
        let is_smaller = compressed.len() < self.value_block.len();
        let stored = if is_smaller { &compressed } else { &self.value_block };
        self.key_block.value_blocks.push(ValueBlock {
            offset: self.values.len() as u64,
            length: stored.len() as u32,
            uncompressed_length: self.value_block.len() as u32,
        });
        self.values.extend_from_slice(stored);
        self.value_block.clear();
    }

    fn finish_section(&mut self) {
        let rows = &self.key_block.rows;
        let (Some(first), Some(last)) = (rows.first(), rows.last()) else { return };
        // The keys are copied, because they may point into a large block, which the manifest would
        // otherwise keep alive.
        let keys = keys::encode(&(Bytes::copy_from_slice(&first.key)..keys::after(&last.key)));
        let filter = filter::build(rows.iter().map(|row| KeyHash::of(&row.key)));

        self.finish_value_block();
        let encoded = std::mem::take(&mut self.key_block).encode_to_vec();
        let block = self.add_metadata(&lz4_flex::compress_prepend_size(&encoded));
        self.sections.push(TableSection { keys, filter, block, row_bytes: self.row_bytes as u64 });
        (self.key_block_bytes, self.row_bytes) = (0, 0);
    }

    fn add_metadata(&mut self, block: &[u8]) -> BlockLocation {
        let offset = self.metadata.len() as u64;
        self.metadata.extend_from_slice(block);
        BlockLocation { offset, length: block.len() as u32, checksum: checksum(block) }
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
