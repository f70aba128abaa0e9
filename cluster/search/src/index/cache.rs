//! A bounded cache of verified blocks and opened columns, shared by the segments of a node.

use std::any::Any;
use std::collections::BTreeSet;
use std::fmt::{self, Debug};
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lru::LruCache;
use tantivy::HasLen;
use tantivy::directory::{FileHandle, OwnedBytes};

use super::checked::CheckedFile;

/// The memory charged for an entry in addition to its contents.
const ENTRY_OVERHEAD_BYTES: usize = 256;

/// An LRU cache of data read from segment files.
#[derive(Clone)]
pub struct SegmentCache(Arc<Mutex<Entries>>);

struct Entries {
    capacity_bytes: usize,
    used_bytes: usize,
    last_file_id: u64,
    values: LruCache<CacheKey, (Arc<dyn Any + Send + Sync>, usize)>,
    /// The keys of `values`, sorted so that the entries of one file can be found together.
    keys: BTreeSet<CacheKey>,
}

/// A file's id within the cache, and a part of that file.
type CacheKey = (u64, CacheItem);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum CacheItem {
    /// The blocks between a start and an end offset.
    Blocks(usize, usize),
    /// A column, by the nested path of its segment and its own path.
    Column(String, String),
    /// What is derived from such a column.
    Norms(String, String),
    Sketch(String, String),
    DenseOrdinals(String, String),
    /// The join from the documents of one nested path to those of another inside it.
    Join(String, String),
    /// The documents of one slice, by its id and the number of slices.
    Slice(u32, u32),
}

impl SegmentCache {
    /// Creates an empty cache.
    pub fn new(capacity_bytes: usize) -> Self {
        let values = LruCache::unbounded();
        let keys = BTreeSet::new();
        let entries = Entries { capacity_bytes, used_bytes: 0, last_file_id: 0, values, keys };
        Self(Arc::new(entries.into()))
    }

    /// The total size of the entries.
    pub fn used_bytes(&self) -> usize {
        self.entries().used_bytes
    }

    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Entries {
    fn insert(&mut self, key: CacheKey, value: Arc<dyn Any + Send + Sync>, bytes: usize) {
        // One entry must not evict most of the others.
        if bytes > self.capacity_bytes / 2 || !self.keys.insert(key.clone()) {
            return;
        }
        self.values.put(key, (value, bytes));
        self.used_bytes += bytes;
        while self.used_bytes > self.capacity_bytes {
            let (key, (_, bytes)) = self.values.pop_lru().expect("the cache is not empty");
            self.keys.remove(&key);
            self.used_bytes -= bytes;
        }
    }

    fn remove_file(&mut self, file_id: u64) {
        let first_key = |file_id| (file_id, CacheItem::Blocks(0, 0));
        for key in self.keys.extract_if(first_key(file_id)..first_key(file_id + 1), |_| true) {
            let (_, bytes) = self.values.pop(&key).expect("each key has a value");
            self.used_bytes -= bytes;
        }
    }
}

/// A file that is read through a cache. Its entries are removed when it is dropped.
pub(super) struct CachedFile {
    pub checked: Arc<CheckedFile>,
    cache: SegmentCache,
    file_id: u64,
}

impl CachedFile {
    pub fn new(checked: Arc<CheckedFile>, cache: &SegmentCache) -> Self {
        let mut entries = cache.entries();
        entries.last_file_id += 1;
        Self { checked, cache: cache.clone(), file_id: entries.last_file_id }
    }

    /// Returns a cached item, or calls `load` for its value and size. `load` runs without the
    /// cache's lock, so a slow read does not block other searches.
    pub fn get_or_load<T: Any + Clone + Send + Sync, E>(
        &self,
        item: CacheItem,
        load: impl FnOnce() -> Result<(T, usize), E>,
    ) -> Result<T, E> {
        let key = (self.file_id, item);
        if let Some((value, _)) = self.cache.entries().values.get(&key) {
            return Ok(value
                .downcast_ref::<T>()
                .expect("a cache item is always loaded as the same type")
                .clone());
        }
        let (value, bytes) = load()?;
        self.cache.entries().insert(key, Arc::new(value.clone()), bytes + ENTRY_OVERHEAD_BYTES);
        Ok(value)
    }
}

impl Drop for CachedFile {
    fn drop(&mut self) {
        self.cache.entries().remove_file(self.file_id);
    }
}

impl Debug for CachedFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.checked.fmt(f)
    }
}

impl HasLen for CachedFile {
    fn len(&self) -> usize {
        self.checked.content_bytes()
    }
}

impl FileHandle for CachedFile {
    fn read_bytes(&self, range: Range<usize>) -> io::Result<OwnedBytes> {
        if self.checked.is_in_memory() {
            return self.checked.read(range);
        }
        let blocks = self.checked.covering_blocks(&range);
        let load = || self.checked.read(blocks.clone()).map(|bytes| (bytes, blocks.len()));
        let bytes = self.get_or_load(CacheItem::Blocks(blocks.start, blocks.end), load)?;
        Ok(bytes.slice(range.start - blocks.start..range.end - blocks.start))
    }
}
