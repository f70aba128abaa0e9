//! Reads a table file, and checks all that it reads. [`super::builder`] has the layout.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use pawl_proto::stored_row::Value as StoredValue;
use pawl_proto::{
    BlockLocation, KeyBlock, StoredRow, TableFileIndex, TableFileInfo, TableSection, ValueBlock,
};
use prost::Message;

use super::builder::{metadata_offsets, values_offset};
use super::cache::{Block, BlockId, TableCache};
use super::{RowValue, checksum};
use crate::counters::Counter;
use crate::storage::directory::none_if_damaged;

/// Where a read takes its blocks from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ReadSource {
    Cache,
    /// The file, without disturbing the cache. For merges.
    File,
    /// The device, past the system's cache too. For the scrubber.
    Device,
}

/// A file never changes, except that the scrubber restores a damaged copy of its metadata.
pub(super) struct TableFile {
    pub info: TableFileInfo,
    cache: Arc<TableCache>,
    index: OnceLock<TableFileIndex>,
    /// Whether it may hold bytes that nothing else has, and that a merge could not copy.
    must_preserve: AtomicBool,
}

/// A row whose value has not been read yet.
#[derive(Clone)]
pub(super) struct RowRef {
    pub file: Arc<TableFile>,
    pub block: Arc<KeyBlock>,
    pub position: usize,
}

/// Reads values, and keeps the last block, since neighbouring rows share one.
pub(super) struct ValueReader {
    source: ReadSource,
    last: Option<(BlockId, Bytes)>,
}

impl TableFile {
    pub fn new(info: TableFileInfo, cache: Arc<TableCache>) -> Self {
        Self { info, cache, index: OnceLock::new(), must_preserve: AtomicBool::new(false) }
    }

    /// Without the padding.
    pub fn size_bytes(&self) -> u64 {
        2 * self.info.metadata_bytes + self.info.value_bytes
    }

    pub fn must_preserve(&self) -> bool {
        self.must_preserve.load(Ordering::Relaxed)
    }

    /// Has the file renamed, rather than removed, when it is no longer in use.
    pub fn preserve(&self) {
        self.must_preserve.store(true, Ordering::Relaxed);
    }

    /// Makes the next read open the file again, and so notice if it is gone.
    pub fn close(&self) {
        self.cache.close(self.info.number);
    }

    /// The sections, unless both copies of the index are damaged.
    pub fn sections(&self) -> io::Result<Option<&[TableSection]>> {
        if self.index.get().is_none()
            && let Some(bytes) = self.metadata(&self.info.index)?
            && let Ok(index) = TableFileIndex::decode(Bytes::from(bytes))
        {
            self.index.get_or_init(|| index);
        }
        Ok(self.index.get().map(|index| &index.sections[..]))
    }

    /// A section's keys, unless both copies are damaged.
    pub fn key_block(
        &self,
        section: &TableSection,
        source: ReadSource,
    ) -> io::Result<Option<Arc<KeyBlock>>> {
        let id = (self.info.number, section.block.offset);
        if source == ReadSource::Cache
            && let Some(Block::Keys(block, _)) = self.cache.block(id)
        {
            return Ok(Some(block));
        }
        let decode = |compressed: Vec<u8>| {
            let encoded = Bytes::from(lz4_flex::decompress_size_prepended(&compressed).ok()?);
            Some((Arc::new(KeyBlock::decode(encoded.clone()).ok()?), encoded.len()))
        };
        let Some((block, bytes)) = self.metadata(&section.block)?.and_then(decode) else {
            return Ok(None);
        };
        if source == ReadSource::Cache {
            self.cache.insert(id, Block::Keys(block.clone(), bytes));
        }
        Ok(Some(block))
    }

    /// Checks both copies of a block of metadata, and restores a damaged one from the other. If both
    /// are damaged, the index is restored from memory. Returns whether the disk has the block now.
    pub async fn scrub_metadata(&self, location: &BlockLocation) -> io::Result<bool> {
        let (mut healthy, mut damaged) = (None, Vec::new());
        for start in metadata_offsets(&self.info) {
            match self.metadata_copy(start, location, ReadSource::Device)? {
                Some(bytes) => healthy = Some(bytes),
                None => damaged.push(start),
            }
        }
        if damaged.is_empty() {
            return Ok(true);
        }
        let index = || {
            self.index.get().filter(|_| *location == self.info.index).map(Message::encode_to_vec)
        };
        let handle = none_if_damaged(self.cache.handle(self.info.number))?;
        let Some((bytes, handle)) = healthy.or_else(index).zip(handle) else {
            // Or a cached block would hide the hole until a restart.
            self.cache.remove((self.info.number, location.offset));
            return Ok(false);
        };
        damaged.iter().try_for_each(|start| handle.write(start + location.offset, &bytes))?;
        handle.sync().await?;
        tracing::warn!(file = self.info.number, "restored damaged keys of a table file");
        self.cache.counters.increment(Counter::TableMetadataRepaired);
        Ok(true)
    }

    fn metadata(&self, location: &BlockLocation) -> io::Result<Option<Vec<u8>>> {
        for start in metadata_offsets(&self.info) {
            if let Some(bytes) = self.metadata_copy(start, location, ReadSource::File)? {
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
    ) -> io::Result<Option<Vec<u8>>> {
        let bytes = self.read(start + location.offset, location.length as usize, source)?;
        Ok(bytes.filter(|bytes| checksum(bytes) == location.checksum))
    }

    /// The block, or else whatever is stored in its place. Each value has a checksum of its own.
    fn value_block(&self, block: &ValueBlock, source: ReadSource) -> io::Result<Bytes> {
        let offset = values_offset(&self.info) + block.offset;
        let stored = self.read(offset, block.length as usize, source)?.unwrap_or_default();
        if block.length == block.uncompressed_length {
            return Ok(stored.into());
        }
        Ok(lz4_flex::decompress(&stored, block.uncompressed_length as usize)
            .unwrap_or(stored)
            .into())
    }

    fn read(&self, offset: u64, length: usize, source: ReadSource) -> io::Result<Option<Vec<u8>>> {
        none_if_damaged(self.cache.handle(self.info.number).and_then(|handle| {
            if source == ReadSource::Device {
                handle.evict(offset, length);
            }
            handle.read(offset, length)
        }))
    }
}

impl RowRef {
    pub fn row(&self) -> &StoredRow {
        &self.block.rows[self.position]
    }

    pub fn key(&self) -> &Bytes {
        &self.row().key
    }

    pub fn is_removed(&self) -> bool {
        self.row().value.is_none()
    }

    /// The size of its key and value, uncompressed.
    pub fn size_bytes(&self) -> usize {
        self.key().len()
            + match &self.row().value {
                None => 0,
                Some(StoredValue::Inline(bytes)) => bytes.len(),
                Some(StoredValue::Located(location)) => location.length as usize,
            }
    }
}

impl ValueReader {
    pub fn new(source: ReadSource) -> Self {
        Self { source, last: None }
    }

    pub fn read(&mut self, row: &RowRef) -> io::Result<RowValue> {
        let location = match &row.row().value {
            None => return Ok(RowValue::Removed),
            Some(StoredValue::Inline(bytes)) => return Ok(RowValue::Present(bytes.clone())),
            Some(StoredValue::Located(location)) => location,
        };
        let damaged =
            |corrupt_bytes| RowValue::Damaged { checksum: location.checksum, corrupt_bytes };
        let stored = row.block.value_blocks.get(location.block as usize);
        // Only a damaged row that was copied without its remains has an empty value here.
        let Some(stored) = stored.filter(|_| location.length > 0) else {
            return Ok(damaged(Bytes::new()));
        };
        let id = (row.file.info.number, values_offset(&row.file.info) + stored.offset);
        let block = self.block(&row.file, id, stored)?;
        let start = location.offset as usize;
        let value = block.get(start..start + location.length as usize);
        match value.map(|value| block.slice_ref(value)) {
            Some(value) if checksum(&value) == location.checksum => Ok(RowValue::Present(value)),
            value => {
                // The next read goes to the disk again. It then either succeeds, or reports the
                // damage that the scrubber has found there.
                row.file.cache.remove(id);
                let is_decoded = block.len() == stored.uncompressed_length as usize;
                Ok(damaged(value.filter(|_| is_decoded).unwrap_or(block)))
            }
        }
    }

    fn block(&mut self, file: &TableFile, id: BlockId, stored: &ValueBlock) -> io::Result<Bytes> {
        if let Some((_, block)) = self.last.as_ref().filter(|(last, _)| *last == id) {
            return Ok(block.clone());
        }
        let is_cached = self.source == ReadSource::Cache;
        let block = match is_cached.then(|| file.cache.block(id)).flatten() {
            Some(Block::Values(block)) => block,
            _ => {
                let block = file.value_block(stored, self.source)?;
                if is_cached {
                    file.cache.insert(id, Block::Values(block.clone()));
                }
                block
            }
        };
        self.last = Some((id, block.clone()));
        Ok(block)
    }
}
