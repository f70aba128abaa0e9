//! Reads a table file, and verifies every read against its checksum. See [`super::builder`] for the
//! layout.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use pawl_proto::{BlockLocation, TableFileInfo, TableSection, ValueBlock};

use super::block::{FileIndex, KeyBlock, StoredValue};
use super::builder::{metadata_offsets, values_offset};
use super::cache::{Block, BlockId, TableCache};
use super::pins::PinSet;
use super::{RowValue, checksum};
use crate::counters::Counter;
use crate::storage::directory::none_if_damaged;

/// Where a read gets its blocks from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReadSource {
    /// The block cache, which is filled from the file on a miss.
    Cache,
    /// Like `Cache`, but a miss is filled only from the operating system's page cache or from
    /// [pinned](super::pins) blocks. Otherwise the read fails with [`ErrorKind::WouldBlock`]. Used
    /// by the state machines.
    Memory,
    /// The file, pinning every block for a later read from `Memory`.
    Prefetch(PinSet),
    /// The file, bypassing the block cache so as not to evict useful blocks. Used by merges and by
    /// the scrubber.
    File,
}

impl ReadSource {
    fn is_cached(self) -> bool {
        matches!(self, Self::Cache | Self::Memory)
    }
}

/// One file of the table. It is immutable, except that the scrubber rewrites a damaged copy of its
/// metadata.
pub(super) struct TableFile {
    pub info: TableFileInfo,
    cache: Arc<TableCache>,
    /// Whether the file may hold the only copy of data that a merge could not read.
    must_preserve: AtomicBool,
}

/// A row whose value has not been read yet.
#[derive(Clone)]
pub(super) struct RowRef {
    pub file: Arc<TableFile>,
    pub block: Arc<KeyBlock>,
    pub position: usize,
}

/// Reads values. It keeps the last block, because neighbouring rows usually share a block.
pub(super) struct ValueReader {
    source: ReadSource,
    last: Option<(BlockId, Bytes)>,
}

impl TableFile {
    pub fn new(info: TableFileInfo, cache: Arc<TableCache>) -> Self {
        Self { info, cache, must_preserve: AtomicBool::new(false) }
    }

    /// The file's size, excluding padding.
    pub fn size_bytes(&self) -> u64 {
        2 * self.info.metadata_bytes + self.info.value_bytes
    }

    pub fn must_preserve(&self) -> bool {
        self.must_preserve.load(Ordering::Relaxed)
    }

    /// Marks the file to be renamed, rather than removed, when it becomes obsolete.
    pub fn preserve(&self) {
        self.must_preserve.store(true, Ordering::Relaxed);
    }

    /// Closes the cached handle, so that the next read reopens the file and notices if it is
    /// missing.
    pub fn close(&self) {
        self.cache.close(self.info.number);
    }

    pub fn index_id(&self) -> BlockId {
        (self.info.number, self.info.index.offset)
    }

    /// Returns the index, or `None` if both copies are damaged.
    pub fn index(&self, source: ReadSource) -> io::Result<Option<Arc<FileIndex>>> {
        // An index is large, and nearly always cached. So a prefetch reads it only if it is not.
        if let Some(index) = self.cached_index() {
            return Ok(Some(index));
        }
        let index = self.metadata(&self.info.index, source)?.and_then(FileIndex::decode);
        let Some(index) = index.map(Arc::new) else { return Ok(None) };
        self.cache.insert(self.index_id(), Block::Index(index.clone()));
        Ok(Some(index))
    }

    fn cached_index(&self) -> Option<Arc<FileIndex>> {
        if let Block::Index(index) = self.cache.block(self.index_id())? {
            Some(index)
        } else {
            None
        }
    }

    /// Returns a section's key block, or `None` if both copies are damaged.
    pub fn key_block(
        &self,
        section: &TableSection,
        source: ReadSource,
    ) -> io::Result<Option<Arc<KeyBlock>>> {
        let id = (self.info.number, section.block.offset);
        if source.is_cached()
            && let Some(Block::Keys(block)) = self.cache.block(id)
        {
            return Ok(Some(block));
        }

        let decode = |compressed: Bytes| {
            KeyBlock::decode(lz4_flex::decompress_size_prepended(&compressed).ok()?.into())
        };
        let block = self.metadata(&section.block, source)?.and_then(decode);
        let Some(block) = block.map(Arc::new) else { return Ok(None) };
        if source.is_cached() {
            self.cache.insert(id, Block::Keys(block.clone()));
        }
        Ok(Some(block))
    }

    /// Evicts the file from the page cache. If it is missing, the reads that follow will report
    /// that.
    pub fn evict(&self) -> io::Result<()> {
        none_if_damaged(self.cache.handle(self.info.number).map(|handle| handle.evict())).map(drop)
    }

    /// Verifies both copies of a metadata block, and restores a damaged copy from the other. If
    /// both copies of the index are damaged, it is restored from the cache. Returns whether the
    /// disk now has the block intact.
    pub async fn scrub_metadata(&self, location: &BlockLocation) -> io::Result<bool> {
        let (mut healthy, mut damaged) = (None, Vec::new());
        for start in metadata_offsets(&self.info) {
            match self.metadata_copy(start, location, ReadSource::File)? {
                Some(bytes) => healthy = Some(bytes),
                None => damaged.push(start),
            }
        }
        if damaged.is_empty() {
            return Ok(true);
        }

        let index = || Some(self.cached_index().filter(|_| *location == self.info.index)?.encode());
        let handle = none_if_damaged(self.cache.handle(self.info.number))?;
        let Some((bytes, handle)) = healthy.or_else(index).zip(handle) else {
            // Evict the block, or the cache would hide the unreadable range until a restart.
            self.cache.remove((self.info.number, location.offset));
            return Ok(false);
        };
        damaged.iter().try_for_each(|start| handle.write(start + location.offset, &bytes))?;
        handle.sync().await?;
        tracing::warn!(file = self.info.number, "repaired damaged metadata in a table file");
        self.cache.counters.increment(Counter::TableMetadataRepaired);
        Ok(true)
    }

    /// Returns the first intact copy of a metadata block. If both are damaged, returns `None` and
    /// marks the file to be preserved.
    fn metadata(&self, location: &BlockLocation, source: ReadSource) -> io::Result<Option<Bytes>> {
        for start in metadata_offsets(&self.info) {
            if let Some(bytes) = self.metadata_copy(start, location, source)? {
                return Ok(Some(bytes));
            }
        }
        self.preserve();
        Ok(None)
    }

    fn metadata_copy(
        &self,
        start: u64,
        location: &BlockLocation,
        source: ReadSource,
    ) -> io::Result<Option<Bytes>> {
        let bytes = self.read(start + location.offset, location.length as usize, source)?;
        Ok(bytes.filter(|bytes| checksum(bytes) == location.checksum))
    }

    /// Returns the decompressed block, or the stored bytes if decompression fails. The block is not
    /// verified here, because each value has its own checksum.
    fn value_block(&self, block: &ValueBlock, source: ReadSource) -> io::Result<Bytes> {
        let offset = values_offset(&self.info) + block.offset;
        let stored = self.read(offset, block.length as usize, source)?.unwrap_or_default();
        if block.length == block.uncompressed_length {
            return Ok(stored);
        }
        let decompressed = lz4_flex::decompress(&stored, block.uncompressed_length as usize);
        Ok(decompressed.map_or(stored, Bytes::from))
    }

    /// Returns `None` if the range is missing or unreadable.
    fn read(&self, offset: u64, length: usize, source: ReadSource) -> io::Result<Option<Bytes>> {
        let number = self.info.number;
        if source == ReadSource::Memory {
            let handle = self.cache.handle_if_open(number);
            return match handle.and_then(|handle| handle.read_if_cached(offset, length)) {
                Some(bytes) => Ok(Some(bytes.into())),
                None => self.cache.pinned.get((number, offset)).ok_or(ErrorKind::WouldBlock.into()),
            };
        }

        let read = self.cache.handle(number).and_then(|handle| handle.read(offset, length));
        let bytes = none_if_damaged(read)?.map(Bytes::from);
        if let ReadSource::Prefetch(set) = source {
            self.cache.pinned.pin(set, (number, offset), bytes.clone());
        }
        Ok(bytes)
    }
}

impl RowRef {
    pub fn key(&self) -> &[u8] {
        self.block.key(self.position)
    }

    pub fn has_flag(&self, flag: u8) -> bool {
        self.block.has_flag(self.position, flag)
    }

    pub fn is_removed(&self) -> bool {
        matches!(self.block.value(self.position), StoredValue::Removed)
    }

    /// The checksum of the value, if the key block has it.
    pub fn checksum(&self) -> Option<u64> {
        match self.block.value(self.position) {
            StoredValue::Located { checksum, .. } => Some(checksum),
            StoredValue::Removed | StoredValue::Inline(_) => None,
        }
    }

    /// The uncompressed size of the row's key and value.
    pub fn size_bytes(&self) -> usize {
        self.key().len()
            + match self.block.value(self.position) {
                StoredValue::Removed => 0,
                StoredValue::Inline(bytes) => bytes.len(),
                StoredValue::Located { range, .. } => range.len(),
            }
    }
}

impl ValueReader {
    pub fn new(source: ReadSource) -> Self {
        Self { source, last: None }
    }

    pub fn read(&mut self, row: &RowRef) -> io::Result<RowValue> {
        let (expected, range) = match row.block.value(row.position) {
            StoredValue::Removed => return Ok(RowValue::Removed),
            StoredValue::Inline(bytes) => return Ok(RowValue::Present(row.block.share(bytes))),
            StoredValue::Located { checksum, range } => (checksum, range),
        };
        let damaged = |corrupt_bytes| RowValue::Damaged { checksum: expected, corrupt_bytes };

        // Short values are stored inline. So an empty value here belongs to a damaged row of which
        // a merge could not read any bytes.
        let stored = row.block.value_block_at(range.start).filter(|_| !range.is_empty());
        let Some(stored) = stored else { return Ok(damaged(Bytes::new())) };
        let id = (row.file.info.number, values_offset(&row.file.info) + stored.offset);
        let block = self.block(&row.file, id, stored)?;
        let start = range.start - stored.uncompressed_offset as usize;
        match block.get(start..start + range.len()).map(|value| block.slice_ref(value)) {
            Some(value) if checksum(&value) == expected => Ok(RowValue::Present(value)),
            value => {
                // Evict the block, so that the next read goes to the disk again. That read either
                // succeeds, or confirms the damage that the scrubber has found there.
                row.file.cache.remove(id);

                // If the block could not be decompressed, the value's offset is meaningless, so
                // keep the whole block as the corrupt bytes.
                let is_decoded = block.len() == stored.uncompressed_length as usize;
                Ok(damaged(value.filter(|_| is_decoded).unwrap_or_else(|| block.clone())))
            }
        }
    }

    fn block(&mut self, file: &TableFile, id: BlockId, stored: &ValueBlock) -> io::Result<&Bytes> {
        let last = match self.last.take() {
            Some(last) if last.0 == id => last,
            _ => (id, self.load(file, id, stored)?),
        };
        Ok(&self.last.insert(last).1)
    }

    fn load(&self, file: &TableFile, id: BlockId, stored: &ValueBlock) -> io::Result<Bytes> {
        if !self.source.is_cached() {
            return file.value_block(stored, self.source);
        }
        if let Some(Block::Values(block)) = file.cache.block(id) {
            return Ok(block);
        }
        let block = file.value_block(stored, self.source)?;
        file.cache.insert(id, Block::Values(block.clone()));
        Ok(block)
    }
}
