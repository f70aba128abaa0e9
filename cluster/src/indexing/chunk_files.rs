//! The temporary files of a large segment that is being merged or fetched, one for each chunk.
//!
//! Their names are not those of segments, so a restart removes any that are left.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use pawl_search::{ChunkStore, OwnedBytes, RandomAccessFile};

use super::files::SearchStorage;
use super::space::WritePriority;

pub(super) struct ChunkFiles {
    storage: Arc<SearchStorage>,
    priority: WritePriority,
    number: u64,
    count: AtomicU64,
    has_failed: Arc<AtomicBool>,
}

impl ChunkFiles {
    /// `number` is that of the segment.
    pub fn new(storage: Arc<SearchStorage>, number: u64, priority: WritePriority) -> Self {
        Self { storage, priority, number, count: 0.into(), has_failed: Arc::default() }
    }

    /// Whether a chunk could not be written or read back. The segment is then worthless, even if no
    /// error has come through.
    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Relaxed)
    }
}

impl ChunkStore for ChunkFiles {
    fn chunk_bytes(&self) -> usize {
        self.storage.client.sizes().search_chunk_bytes
    }

    fn store(&self, bytes: Vec<u8>) -> io::Result<Arc<dyn RandomAccessFile>> {
        let name = format!("chunk.{}.{}", self.number, self.count.fetch_add(1, Relaxed));
        let size_bytes = bytes.len();
        if let Err(reason) = self.storage.write(&name, bytes.into(), self.priority) {
            self.has_failed.store(true, Relaxed);
            return Err(io::Error::other(reason));
        }
        Ok(Arc::new(ChunkFile {
            storage: self.storage.clone(),
            name,
            size_bytes,
            has_failed: self.has_failed.clone(),
        }))
    }
}

struct ChunkFile {
    storage: Arc<SearchStorage>,
    name: String,
    size_bytes: usize,
    has_failed: Arc<AtomicBool>,
}

impl RandomAccessFile for ChunkFile {
    fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    fn read(&self, range: std::ops::Range<usize>) -> io::Result<OwnedBytes> {
        self.storage.blob_store.read_range(&self.name, range).map(OwnedBytes::new)
    }

    fn report_damage(&self, reason: &str) {
        if !self.has_failed.swap(true, Relaxed) {
            self.storage.report_damage(&self.name, reason);
        }
    }
}

impl Drop for ChunkFile {
    fn drop(&mut self) {
        self.storage.remove_later(std::mem::take(&mut self.name));
    }
}
