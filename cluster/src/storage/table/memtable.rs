//! The memtable: the changes since the last flush, in memory and sorted by key.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};

use bytes::Bytes;
use smallvec::SmallVec;

use super::RowValue;

/// Most keys are stored inline in the B-tree's nodes, so a search follows few pointers.
type Key = SmallVec<[u8; 48]>;

/// The memory that a row uses in a B-tree node that is two thirds full.
const ROW_BYTES: usize = size_of::<(Key, RowValue)>() * 3 / 2;

#[derive(Debug, Default)]
pub(super) struct Memtable {
    rows: BTreeMap<Key, RowValue>,
    size_bytes: usize,
}

impl Memtable {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    /// Returns the row's state, if it has changed since the last flush.
    pub fn get(&self, key: &[u8]) -> Option<RowValue> {
        self.rows.get(key).cloned()
    }

    pub fn range(&self, keys: &Range<Bytes>) -> impl Iterator<Item = (&[u8], &RowValue)> {
        let bounds = (Bound::Included(&keys.start[..]), Bound::Excluded(&keys.end[..]));
        self.rows.range::<[u8], _>(bounds).map(|(key, value)| (&key[..], value))
    }

    /// Inserts a row. The value is copied, or a small row would keep alive the whole network frame
    /// that it arrived in.
    pub fn put(&mut self, key: &[u8], value: &RowValue) {
        self.size_bytes += size_bytes(key, value);
        let value = match value {
            RowValue::Present(bytes) => RowValue::Present(Bytes::copy_from_slice(bytes)),
            other => other.clone(),
        };
        if let Some(old) = self.rows.insert(Key::from_slice(key), value) {
            self.size_bytes -= size_bytes(key, &old);
        }
    }

    /// Removes the changes in a range. They are returned, so that the caller can free them after
    /// releasing the memtable's lock.
    pub fn remove(&mut self, keys: &Range<Bytes>) -> Vec<(Key, RowValue)> {
        let keys = Key::from_slice(&keys.start)..Key::from_slice(&keys.end);
        let removed: Vec<(Key, RowValue)> = self.rows.extract_if(keys, |_, _| true).collect();
        self.size_bytes -= removed.iter().map(|(key, value)| size_bytes(key, value)).sum::<usize>();
        removed
    }
}

fn size_bytes(key: &[u8], value: &RowValue) -> usize {
    let spilled = if key.len() > Key::new().inline_size() { key.len() } else { 0 };
    ROW_BYTES + spilled + value.bytes().len()
}
