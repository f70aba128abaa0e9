//! The caches for the table's decoded blocks and open files.

use std::io;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use foldhash::fast::FixedState;
use lru::LruCache;
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, Weighter};

use super::block::{FileIndex, KeyBlock};
use super::pins::PinnedBlocks;
use crate::counters::{Counter, Counters};
use crate::limits::Sizes;
use crate::storage::directory::{Directory, File};

const EXTENSION: &str = ".rows";
/// The memory that a cache entry uses in addition to its block.
const ENTRY_OVERHEAD_BYTES: usize = 400;
/// The cache has a separate lock for each part of this size, up to [`MAX_CACHE_SHARDS`].
const CACHE_SHARD_BYTES: usize = 8 << 20;
const MAX_CACHE_SHARDS: usize = 64;

/// A file's number, and the block's offset in that file.
pub(super) type BlockId = (u64, u64);

/// A decoded block.
#[derive(Clone)]
pub(super) enum Block {
    Index(Arc<FileIndex>),
    Keys(Arc<KeyBlock>),
    Values(Bytes),
}

#[derive(Clone)]
struct BlockSize;

impl Weighter<BlockId, Block> for BlockSize {
    fn weight(&self, _: &BlockId, block: &Block) -> u64 {
        let bytes = match block {
            Block::Index(index) => index.size_bytes(),
            Block::Keys(block) => block.size_bytes(),
            Block::Values(bytes) => bytes.len(),
        };
        (ENTRY_OVERHEAD_BYTES + bytes) as u64
    }
}

type Handles = LruCache<u64, Arc<dyn File>, FixedState>;

pub(super) struct TableCache {
    pub directory: Arc<dyn Directory>,
    pub counters: Arc<Counters>,
    pub pinned: PinnedBlocks,
    /// Its policy favours the blocks that are read repeatedly. So neither a scan nor random gets
    /// evict the files' indices, which every write needs.
    blocks: Cache<BlockId, Block, BlockSize, FixedState>,
    handles: Mutex<Handles>,
}

impl TableCache {
    pub fn new(directory: Arc<dyn Directory>, sizes: &Sizes, counters: Arc<Counters>) -> Self {
        let bytes = sizes.table_cache_bytes;
        let options = OptionsBuilder::new()
            .weight_capacity(bytes as u64)
            .estimated_items_capacity(bytes / sizes.table_block_bytes + 1)
            .shards((bytes / CACHE_SHARD_BYTES).clamp(1, MAX_CACHE_SHARDS))
            .hot_allocation(0.9)
            .build()
            .expect("the options are valid");
        // The hasher has a fixed seed, so that a simulation evicts the same blocks in every replay.
        let hasher = FixedState::default();
        let open_files = NonZeroUsize::new(sizes.table_open_files).expect("the limit is above 0");
        let mut handles = LruCache::unbounded_with_hasher(hasher.clone());
        handles.resize(open_files);
        Self {
            directory,
            counters,
            pinned: PinnedBlocks::default(),
            blocks: Cache::with_options(options, BlockSize, hasher, DefaultLifecycle::default()),
            handles: handles.into(),
        }
    }

    pub fn block(&self, id: BlockId) -> Option<Block> {
        self.blocks.try_get(&id).unwrap_or_else(|_| {
            self.counters.increment(Counter::CacheLockWaits);
            self.blocks.get(&id)
        })
    }

    pub fn insert(&self, id: BlockId, block: Block) {
        if let Err((id, block)) = self.blocks.try_insert(id, block) {
            self.counters.increment(Counter::CacheLockWaits);
            self.blocks.insert(id, block);
        }
    }

    pub fn remove(&self, id: BlockId) {
        self.blocks.remove(&id);
    }

    /// Returns a file's handle, and opens it if necessary, which may wait for the disk.
    pub fn handle(&self, number: u64) -> io::Result<Arc<dyn File>> {
        if let Some(handle) = self.handle_if_open(number) {
            return Ok(handle);
        }
        let handle = self.directory.open(&file_name(number))?;
        // Close the evicted file only after the lock is released.
        let evicted = self.handles().push(number, handle.clone());
        drop(evicted);
        Ok(handle)
    }

    pub fn handle_if_open(&self, number: u64) -> Option<Arc<dyn File>> {
        self.handles().get(&number).cloned()
    }

    /// Drops the cached handle. A removed file occupies disk space for as long as it is open.
    pub fn close(&self, number: u64) {
        let handle = self.handles().pop(&number);
        drop(handle);
    }

    fn handles(&self) -> MutexGuard<'_, Handles> {
        self.counters.lock(&self.handles, Counter::CacheLockWaits)
    }
}

pub(super) fn file_name(number: u64) -> String {
    format!("{number:012}{EXTENSION}")
}

pub(super) fn file_number(name: &str) -> Option<u64> {
    name.strip_suffix(EXTENSION)?.parse().ok()
}
