//! The memtables: the changes that are not in a run yet, in memory and sorted by key.
//!
//! Writes go to the *active* memtable. A flush first *freezes* it, so that writes can continue in a
//! new one while the frozen one is written out.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};
use std::sync::{Arc, RwLock, RwLockReadGuard, RwLockWriteGuard};

use bytes::{Bytes, BytesMut};
use itertools::{EitherOrBoth, Itertools};
use smallvec::SmallVec;

use super::filter::{self, KeyHash};
use super::{RowValue, keys};
use crate::counters::{Counter, Counters};

/// Most keys are stored inline in the B-tree's nodes, so a search follows few pointers.
pub(super) type Key = SmallVec<[u8; 48]>;

/// The memory that a row uses in a B-tree node that is two thirds full.
const ROW_BYTES: usize = size_of::<(Key, RowValue)>() * 3 / 2;
/// Small values share allocations of this size.
const ARENA_BYTES: usize = 64 << 10;
const MAX_SHARED_VALUE_BYTES: usize = ARENA_BYTES / 16;
/// The most rows that are written or copied per acquisition of the lock.
const MAX_ROWS_PER_LOCK: usize = 128;

#[derive(Debug, Default)]
pub(super) struct Memtable {
    rows: BTreeMap<Key, RowValue>,
    /// Most lookups are for keys that are not here, and this spares them the search.
    filter: Vec<u8>,
    arena: BytesMut,
    size_bytes: usize,
}

impl Memtable {
    pub fn range(&self, keys: &Range<Bytes>) -> impl Iterator<Item = (&[u8], &RowValue)> {
        let bounds = (Bound::Included(&keys.start[..]), Bound::Excluded(&keys.end[..]));
        self.rows.range::<[u8], _>(bounds).map(|(key, value)| (&key[..], value))
    }

    fn get(&self, key: &[u8], hash: KeyHash) -> Option<&RowValue> {
        filter::may_contain(&self.filter, hash).then(|| self.rows.get(key))?
    }

    /// Inserts a row. The value is copied, or a small row would keep alive the whole network frame
    /// that it arrived in.
    fn put(&mut self, key: Key, value: &RowValue) {
        filter::insert(&mut self.filter, KeyHash::of(&key));
        let key_bytes = ROW_BYTES + if key.spilled() { key.len() } else { 0 };
        self.size_bytes += key_bytes + value.bytes().len();
        let value = match value {
            RowValue::Present(bytes) => RowValue::Present(self.copy(bytes)),
            other => other.clone(),
        };
        if let Some(old) = self.rows.insert(key, value) {
            self.size_bytes -= key_bytes + freed_bytes(&old);
        }
    }

    fn copy(&mut self, value: &[u8]) -> Bytes {
        if value.len() > MAX_SHARED_VALUE_BYTES {
            return Bytes::copy_from_slice(value);
        }
        if self.arena.capacity() < value.len() {
            self.arena = BytesMut::with_capacity(ARENA_BYTES);
        }
        self.arena.extend_from_slice(value);
        self.arena.split().freeze()
    }

    fn remove(&mut self, keys: &Range<Bytes>) -> Vec<(Key, RowValue)> {
        let keys = Key::from_slice(&keys.start)..Key::from_slice(&keys.end);
        let removed: Vec<(Key, RowValue)> = self.rows.extract_if(keys, |_, _| true).collect();
        self.size_bytes -= removed.iter().map(|(_, it)| ROW_BYTES + freed_bytes(it)).sum::<usize>();
        removed
    }
}

/// The memory that dropping a value frees. A small one stays in its arena.
fn freed_bytes(value: &RowValue) -> usize {
    Some(value.bytes().len()).filter(|bytes| *bytes > MAX_SHARED_VALUE_BYTES).unwrap_or(0)
}

/// Any thread may read these. Only one task at a time may change them.
pub(super) struct Memtables {
    state: RwLock<State>,
    /// The number of keys that a memtable's filter is made for.
    max_rows: usize,
    counters: Arc<Counters>,
}

#[derive(Default)]
struct State {
    active: Memtable,
    frozen: Option<Arc<Memtable>>,
}

impl Memtables {
    pub fn new(max_bytes: usize, counters: Arc<Counters>) -> Self {
        Self { state: RwLock::default(), max_rows: max_bytes / (2 * ROW_BYTES), counters }
    }

    pub fn active_bytes(&self) -> usize {
        self.read().active.size_bytes
    }

    /// Returns the row's state, if it has changed since the last flush.
    pub fn get(&self, key: &[u8], hash: KeyHash) -> Option<RowValue> {
        let State { active, frozen } = &*self.read();
        active.get(key, hash).or_else(|| frozen.as_ref()?.get(key, hash)).cloned()
    }

    /// Copies the first rows of `rest`, and advances its start past them. Returns them with the
    /// range that they are all the rows of.
    pub fn copy_chunk(&self, rest: &mut Range<Bytes>) -> (Range<Bytes>, Vec<(Bytes, RowValue)>) {
        let State { active, frozen } = &*self.read();
        let older = frozen.iter().flat_map(|frozen| frozen.range(rest));
        let rows = active.range(rest).merge_join_by(older, |one, other| one.0.cmp(other.0));
        let mut rows = rows.map(EitherOrBoth::into_left);

        let copy = |(key, value): (&[u8], &RowValue)| (Bytes::copy_from_slice(key), value.clone());
        let chunk = rows.by_ref().take(MAX_ROWS_PER_LOCK).map(copy).collect();
        let end = rows.next().map_or(rest.end.clone(), |(key, _)| Bytes::copy_from_slice(key));
        drop(rows);
        (std::mem::replace(&mut rest.start, end.clone())..end, chunk)
    }

    /// The size of the keys and values in a range.
    pub fn range_bytes(&self, keys: &Range<Bytes>) -> u64 {
        let mut rest = keys.clone();
        let mut bytes = 0;
        while !rest.is_empty() {
            let (_, rows) = self.copy_chunk(&mut rest);
            bytes += rows.iter().map(|(key, it)| key.len() + it.bytes().len()).sum::<usize>();
        }
        bytes as u64
    }

    /// Writes rows, each under `prefix` and its key. A later row replaces an earlier one.
    pub fn write(&self, prefix: &[u8], rows: &[(Bytes, RowValue)]) {
        // Rows that arrive in key order find most of their way through the tree in the CPU's cache.
        let mut sorted: Vec<&(Bytes, RowValue)> = rows.iter().collect();
        sorted.sort_by(|one, other| one.0.cmp(&other.0));
        for chunk in sorted.chunks(MAX_ROWS_PER_LOCK) {
            let active = &mut self.write_lock().active;
            if active.filter.is_empty() {
                active.filter = filter::with_capacity(self.max_rows);
            }
            for (suffix, value) in chunk {
                let mut key = Key::from_slice(prefix);
                key.extend_from_slice(suffix);
                assert!(keys::contains(&keys::ALL, &key), "a key begins with a byte below 0xFF");
                active.put(key, value);
            }
        }
    }

    /// Removes the changes in a range. No flush may be running.
    pub fn remove(&self, keys: &Range<Bytes>) {
        let mut state = self.write_lock();
        let frozen = state.frozen.as_mut().map(|it| Arc::get_mut(it).expect("no flush is running"));
        let removed = (frozen.map(|frozen| frozen.remove(keys)), state.active.remove(keys));

        // Free the rows only after the lock is released.
        drop(state);
        drop(removed);
    }

    /// Freezes the active memtable, unless one is frozen already.
    pub fn freeze(&self) {
        let State { active, frozen } = &mut *self.write_lock();
        frozen.get_or_insert_with(|| std::mem::take(active).into());
    }

    pub fn frozen(&self) -> Option<Arc<Memtable>> {
        self.read().frozen.clone()
    }

    pub fn drop_frozen(&self) {
        let frozen = self.write_lock().frozen.take();
        drop(frozen);
    }

    fn read(&self) -> RwLockReadGuard<'_, State> {
        self.counters.read(&self.state, Counter::MemtableLockWaits)
    }

    fn write_lock(&self) -> RwLockWriteGuard<'_, State> {
        self.counters.write(&self.state, Counter::MemtableLockWaits)
    }
}
