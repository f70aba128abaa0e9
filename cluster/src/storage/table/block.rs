//! The key blocks and the index of a table file, in memory. Both are searched as they are stored.
//!
//! Their bytes have passed a checksum. Even so, no offset in them is trusted to be in bounds.

use std::ops::Range;

use bytes::Bytes;
use pawl_proto::{ByteStrings, StoredKeyBlock, TableFileIndex, TableSection, ValueBlock};
use prost::Message;

use super::filter::{self, KeyHash};
use super::keys;

/// The row's value is in the key block. A row with neither this nor the next is a deletion marker.
pub(super) const INLINE: u8 = 1;
/// The row's value is in a value block.
pub(super) const LOCATED: u8 = 2;
/// The value was already damaged when a merge copied it.
pub(super) const DAMAGED: u8 = 4;
/// The row lay in an unreadable range of a newer run, which may have replaced it. It is kept, but
/// never served.
pub(super) const POSSIBLY_STALE: u8 = 8;

/// The rows of one section.
pub(super) struct KeyBlock {
    stored: StoredKeyBlock,
    size_bytes: usize,
}

/// Where a row's value is.
pub(super) enum StoredValue<'a> {
    Removed,
    Inline(&'a [u8]),
    /// In this range of the section's uncompressed value blocks.
    Located {
        checksum: u64,
        range: Range<usize>,
    },
}

impl KeyBlock {
    pub fn decode(encoded: Bytes) -> Option<Self> {
        let size_bytes = encoded.len();
        let stored = StoredKeyBlock::decode(encoded).ok()?;
        let rows = stored.flags.len();
        let is_valid = count(&stored.keys) == rows
            && count(&stored.inline_values) == rows
            && stored.checksums.len() == 8 * rows
            && stored.value_ends.len() == 4 * rows;
        is_valid.then_some(Self { stored, size_bytes })
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes + size_of_val(&*self.stored.value_blocks)
    }

    pub fn row_count(&self) -> usize {
        self.stored.flags.len()
    }

    pub fn key(&self, row: usize) -> &[u8] {
        string_at(&self.stored.keys, row)
    }

    /// Returns the first row whose key is not below `key`.
    pub fn lower_bound(&self, key: &[u8]) -> usize {
        lower_bound(&self.stored.keys, key)
    }

    pub fn has_flag(&self, row: usize, flag: u8) -> bool {
        self.stored.flags[row] & flag != 0
    }

    pub fn value(&self, row: usize) -> StoredValue<'_> {
        if self.has_flag(row, LOCATED) {
            let checksum = u64::from_le_bytes(self.stored.checksums.as_chunks().0[row]);
            StoredValue::Located { checksum, range: range_at(&self.stored.value_ends, row) }
        } else if self.has_flag(row, INLINE) {
            StoredValue::Inline(string_at(&self.stored.inline_values, row))
        } else {
            StoredValue::Removed
        }
    }

    /// Shares the bytes of an inline value.
    pub fn share(&self, inline_value: &[u8]) -> Bytes {
        self.stored.inline_values.data.slice_ref(inline_value)
    }

    pub fn value_blocks(&self) -> &[ValueBlock] {
        &self.stored.value_blocks
    }

    /// Returns the block in which a located value starts.
    pub fn value_block_at(&self, offset: usize) -> Option<&ValueBlock> {
        let blocks = self.value_blocks();
        blocks[..blocks.partition_point(|it| it.uncompressed_offset as usize <= offset)].last()
    }
}

/// Lists the sections of a file.
pub(super) struct FileIndex {
    stored: TableFileIndex,
    size_bytes: usize,
}

impl FileIndex {
    pub fn decode(encoded: Bytes) -> Option<Self> {
        let size_bytes = encoded.len();
        let mut stored = TableFileIndex::decode(encoded).ok()?;
        stored.sections.shrink_to_fit();
        let sections = stored.sections.len();
        let is_valid = sections > 0
            && count(&stored.first_keys) == sections
            && count(&stored.last_keys) == sections;
        is_valid.then_some(Self { stored, size_bytes })
    }

    pub fn encode(&self) -> Bytes {
        self.stored.encode_to_vec().into()
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes + size_of_val(self.sections())
    }

    pub fn may_contain(&self, key: KeyHash) -> bool {
        filter::may_contain(&self.stored.filter, key)
    }

    pub fn sections(&self) -> &[TableSection] {
        &self.stored.sections
    }

    /// Returns the first section that has a key at or above `key`.
    pub fn section_from(&self, key: &[u8]) -> Option<usize> {
        Some(lower_bound(&self.stored.last_keys, key)).filter(|it| *it < self.sections().len())
    }

    pub fn first_key(&self, section: usize) -> &[u8] {
        string_at(&self.stored.first_keys, section)
    }

    /// The keys that a section spans.
    pub fn keys(&self, section: usize) -> Range<Bytes> {
        let last = string_at(&self.stored.last_keys, section);
        Bytes::copy_from_slice(self.first_key(section))..keys::after(last)
    }
}

/// Collects [`ByteStrings`].
#[derive(Default)]
pub(super) struct StringsBuilder {
    data: Vec<u8>,
    ends: Vec<u8>,
}

impl StringsBuilder {
    pub fn push(&mut self, string: &[u8]) {
        self.data.extend_from_slice(string);
        let end = u32::try_from(self.data.len()).expect("a block is far smaller than 4 GiB");
        self.ends.extend(end.to_le_bytes());
    }

    pub fn size_bytes(&self) -> usize {
        self.data.len() + self.ends.len()
    }

    /// Returns the strings so far, and starts again.
    pub fn take(&mut self) -> ByteStrings {
        ByteStrings { data: take_bytes(&mut self.data), ends: take_bytes(&mut self.ends) }
    }
}

/// Moves the contents out of a buffer, which keeps its capacity.
pub(super) fn take_bytes(buffer: &mut Vec<u8>) -> Bytes {
    let bytes = Bytes::copy_from_slice(buffer);
    buffer.clear();
    bytes
}

fn count(strings: &ByteStrings) -> usize {
    strings.ends.len() / 4
}

fn range_at(ends: &[u8], position: usize) -> Range<usize> {
    let end = |position: usize| u32::from_le_bytes(ends.as_chunks().0[position]) as usize;
    position.checked_sub(1).map_or(0, end)..end(position)
}

fn string_at(strings: &ByteStrings, position: usize) -> &[u8] {
    strings.data.get(range_at(&strings.ends, position)).unwrap_or_default()
}

/// Returns the position of the first of the sorted `strings` that is not below `key`.
fn lower_bound(strings: &ByteStrings, key: &[u8]) -> usize {
    let mut candidates = 0..count(strings);
    while !candidates.is_empty() {
        let middle = candidates.start.midpoint(candidates.end);
        if string_at(strings, middle) < key {
            candidates.start = middle + 1;
        } else {
            candidates.end = middle;
        }
    }
    candidates.start
}
