//! LRU caches for the table's decoded blocks and open files.

use std::io;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use foldhash::fast::RandomState;
use lru::LruCache;
use pawl_proto::{KeyBlock, StoredRow};

use crate::counters::Counters;
use crate::limits::MAX_TABLE_OPEN_FILES;
use crate::storage::directory::{Directory, File};
use crate::storage::lock;

const EXTENSION: &str = ".rows";
/// The memory that a cache entry uses in addition to its block.
const ENTRY_OVERHEAD_BYTES: usize = 160;

/// A file's number, and the block's offset in that file.
pub(super) type BlockId = (u64, u64);

/// A decoded block.
#[derive(Clone)]
pub(super) enum Block {
    /// A key block, and the size of the encoded buffer that its keys point into.
    Keys(Arc<KeyBlock>, usize),
    Values(Bytes),
}

impl Block {
    fn size_bytes(&self) -> usize {
        ENTRY_OVERHEAD_BYTES
            + match self {
                Self::Keys(block, bytes) => bytes + block.rows.capacity() * size_of::<StoredRow>(),
                Self::Values(bytes) => bytes.len(),
            }
    }
}

struct BlockCache {
    lru: LruCache<BlockId, Block, RandomState>,
    size_bytes: usize,
}

pub(super) struct TableCache {
    pub directory: Arc<dyn Directory>,
    pub counters: Arc<Counters>,
    blocks: Mutex<BlockCache>,
    limit_bytes: usize,
    handles: Mutex<LruCache<u64, Arc<dyn File>, RandomState>>,
}

impl TableCache {
    pub fn new(directory: Arc<dyn Directory>, limit_bytes: usize, counters: Arc<Counters>) -> Self {
        let lru = LruCache::unbounded_with_hasher(RandomState::default());
        let open_files = NonZeroUsize::new(MAX_TABLE_OPEN_FILES).expect("the limit is above 0");
        Self {
            directory,
            counters,
            blocks: Mutex::new(BlockCache { lru, size_bytes: 0 }),
            limit_bytes,
            handles: Mutex::new(LruCache::with_hasher(open_files, RandomState::default())),
        }
    }

    pub fn block(&self, id: BlockId) -> Option<Block> {
        lock(&self.blocks).lru.get(&id).cloned()
    }

    pub fn insert(&self, id: BlockId, block: Block) {
        let mut blocks = lock(&self.blocks);
        blocks.size_bytes += block.size_bytes();
        if let Some(old) = blocks.lru.put(id, block) {
            blocks.size_bytes -= old.size_bytes();
        }
        while blocks.size_bytes > self.limit_bytes
            && let Some((_, oldest)) = blocks.lru.pop_lru()
        {
            blocks.size_bytes -= oldest.size_bytes();
        }
    }

    pub fn remove(&self, id: BlockId) {
        let mut blocks = lock(&self.blocks);
        if let Some(block) = blocks.lru.pop(&id) {
            blocks.size_bytes -= block.size_bytes();
        }
    }

    pub fn handle(&self, number: u64) -> io::Result<Arc<dyn File>> {
        if let Some(handle) = lock(&self.handles).get(&number) {
            return Ok(handle.clone());
        }
        let handle = self.directory.open(&file_name(number))?;
        lock(&self.handles).put(number, handle.clone());
        Ok(handle)
    }

    /// Drops the cached handle. A removed file occupies disk space for as long as it is open.
    pub fn close(&self, number: u64) {
        lock(&self.handles).pop(&number);
    }
}

pub(super) fn file_name(number: u64) -> String {
    format!("{number:012}{EXTENSION}")
}

pub(super) fn file_number(name: &str) -> Option<u64> {
    name.strip_suffix(EXTENSION)?.parse().ok()
}
