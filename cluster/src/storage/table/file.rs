//! Reads a table file, and verifies every read against its checksum. See [`super::builder`] for the
//! layout.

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

/// Where a read gets its blocks from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ReadSource {
    /// The block cache, which is filled from the file on a miss.
    Cache,
    /// The file, bypassing the block cache so as not to evict useful blocks. Used by merges.
    File,
    /// The device, bypassing the operating system's page cache too. Used by the scrubber.
    Device,
}

/// One file of the table. It is immutable, except that the scrubber rewrites a damaged copy of its
/// metadata.
pub(super) struct TableFile {
    pub info: TableFileInfo,
    cache: Arc<TableCache>,
    index: OnceLock<TableFileIndex>,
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
        Self { info, cache, index: OnceLock::new(), must_preserve: AtomicBool::new(false) }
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

    /// Returns the sections, or `None` if both copies of the index are damaged. The index is loaded
    /// on first use, and then stays in memory.
    pub fn sections(&self) -> io::Result<Option<&[TableSection]>> {
        if self.index.get().is_none()
            && let Some(bytes) = self.metadata(&self.info.index)?
            && let Ok(index) = TableFileIndex::decode(Bytes::from(bytes))
        {
            self.index.get_or_init(|| index);
        }
        Ok(self.index.get().map(|index| &index.sections[..]))
    }

    /// Returns a section's key block, or `None` if both copies are damaged.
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

    /// Verifies both copies of a metadata block, and restores a damaged copy from the other. If
    /// both copies of the index are damaged, it is restored from memory. Returns whether the disk
    /// now has the block intact.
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

    /// Returns the decompressed block, or the stored bytes if decompression fails. The block is not
    /// verified here, because each value has its own checksum.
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

    /// The uncompressed size of the row's key and value.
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
        // Short values are stored inline. So an empty value here belongs to a damaged row of which
        // a merge could not read any bytes.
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
                // Evict the block, so that the next read goes to the disk again. That read either
                // succeeds, or confirms the damage that the scrubber has found there.
                row.file.cache.remove(id);

                // If the block could not be decompressed, the value's offset is meaningless, so
                // keep the whole block as the corrupt bytes.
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
