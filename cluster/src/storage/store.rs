//! A *store* is the key range of one shard copy in the table. This layout is part of the disk
//! format.
//!
//! | key              | value                              |
//! | ---------------- | ---------------------------------- |
//! | `0x00` store     | the store's `AppliedSummary`       |
//! | `0x01` store key | one row, with a [`key`] of its own |
//!
//! A store's id takes eight bytes, big-endian. The summary records how much of the log the rows
//! reflect, and is rewritten with every batch of rows.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::ops::Range;

use bytes::Bytes;
use pawl_proto::{AppliedSummary, StoreId};
use prost::Message;
use smallvec::SmallVec;

use super::table::{ReadSource, SUMMARY_PREFIX};
use super::{
    Damage, DamageExtent, Result, RowIter, RowReader, RowValue, StorageError, Table, decode, key,
};

const ROW_PREFIX: u8 = 1;
const PREFIX_BYTES: usize = 9;

/// The rows of one shard copy. Its methods accept and return keys without the store's prefix.
pub(crate) struct Store<'a> {
    table: &'a Table,
    id: StoreId,
    source: ReadSource,
}

/// A read that would have had to wait for the disk. A worker can [prefetch](super::Prefetch) it.
#[derive(Debug)]
pub struct MissedRead {
    pub(super) store: StoreId,
    pub(super) keys: Vec<Bytes>,
    /// The rest of a scan, and the size of the rows that it had already returned.
    pub(super) range: Option<(Range<Bytes>, usize)>,
}

impl MissedRead {
    /// Adds rows of the same store that will be needed next, so that they are read together.
    pub(crate) fn add_keys(&mut self, keys: impl IntoIterator<Item = Bytes>) {
        self.keys.extend(keys);
    }
}

impl<'a> Store<'a> {
    /// Returns a store whose reads wait for the disk.
    pub fn new(table: &'a Table, id: StoreId) -> Self {
        Self::with_source(table, id, ReadSource::Cache)
    }

    /// Returns a store whose reads fail with [`StorageError::NotInMemory`] instead.
    pub fn non_blocking(table: &'a Table, id: StoreId) -> Self {
        Self::with_source(table, id, ReadSource::Memory)
    }

    pub(super) fn with_source(table: &'a Table, id: StoreId, source: ReadSource) -> Self {
        Self { table, id, source }
    }

    /// Returns every store that has a readable key in the table.
    pub fn all(table: &Table) -> Result<BTreeSet<StoreId>> {
        let mut stores = BTreeSet::new();
        let mut from = Bytes::from_static(&[SUMMARY_PREFIX]);
        let end = Bytes::from_static(&[ROW_PREFIX + 1]);
        // A store's summary may lie in an unreadable range, so the rows are searched too. Each
        // iteration reads one key, and then skips the rest of that store's range.
        while let Some(row) = table.range(from.clone()..end.clone()).next() {
            let key = match row {
                Ok((key, _))
                | Err(StorageError::Damaged(Damage {
                    key, extent: DamageExtent::Row(_), ..
                })) => key,
                Err(StorageError::Damaged(unreadable)) => {
                    from = unreadable.keys().end;
                    continue;
                }
                Err(error) => return Err(error),
            };
            let malformed = || StorageError::malformed("a key of the table is too short");
            let [kind, id @ ..] = *key.first_chunk::<PREFIX_BYTES>().ok_or_else(malformed)?;
            let store = Store::new(table, StoreId(u64::from_be_bytes(id)));
            from = store.keys(kind).end;
            stores.insert(store.id);
        }
        Ok(stores)
    }

    /// Removes the rows and summaries of `stores`.
    pub async fn purge(table: &Table, stores: &[StoreId]) -> io::Result<()> {
        let keys = |id: &StoreId| {
            [SUMMARY_PREFIX, ROW_PREFIX].map(|kind| Store::new(table, *id).keys(kind))
        };
        table.discard(&stores.iter().flat_map(keys).collect::<Vec<_>>()).await
    }

    /// Returns the known unreadable ranges, minus the key ranges of `stores`.
    pub fn unreadable_ranges_outside(
        table: &Table,
        stores: &BTreeSet<StoreId>,
    ) -> Vec<Range<Bytes>> {
        let mut unowned = Vec::new();
        let mut start = Bytes::new();
        for (kind, id) in itertools::iproduct!([SUMMARY_PREFIX, ROW_PREFIX], stores) {
            let keys = Store::new(table, *id).keys(kind);
            unowned.push(std::mem::replace(&mut start, keys.end)..keys.start);
        }
        unowned.push(key::range_from(start));

        let damage = unowned.iter().flat_map(|range| table.damage(range));
        damage.filter(Damage::is_unreadable_range).map(|unreadable| unreadable.keys()).collect()
    }

    /// Returns the summary, which never waits for the disk.
    pub fn summary(&self) -> Result<Option<AppliedSummary>> {
        self.table.summary(&self.key(SUMMARY_PREFIX, &[]))?.map(decode).transpose()
    }

    /// Writes a batch of rows, and the summary if there is one.
    pub fn write(&self, rows: Vec<(Bytes, RowValue)>, summary: Option<&AppliedSummary>) {
        self.table.write_under(&self.prefix(ROW_PREFIX), &rows);
        if let Some(summary) = summary {
            self.table.write_summary(self.key(SUMMARY_PREFIX, &[]), summary.encode_to_vec().into());
        }
    }

    /// Removes the rows in `keys`, without a deletion marker for each.
    pub async fn discard(&self, keys: &Range<Bytes>) -> io::Result<()> {
        self.table.discard(&[self.table_range(keys)]).await
    }

    /// The space that the store's rows take in the table.
    pub fn size_bytes(&self) -> io::Result<u64> {
        self.table.range_bytes(&self.keys(ROW_PREFIX))
    }

    /// The space that the store's rows in `keys` take in the table.
    pub fn range_bytes(&self, keys: &Range<Bytes>) -> io::Result<u64> {
        self.table.range_bytes(&self.table_range(keys))
    }

    /// The table's keys for a range of the store's rows.
    fn table_range(&self, keys: &Range<Bytes>) -> Range<Bytes> {
        self.key(ROW_PREFIX, &keys.start)..self.key(ROW_PREFIX, &keys.end)
    }

    /// See [`Table::repair`].
    pub fn repair(&self, key: &[u8], value: Bytes) -> io::Result<()> {
        self.table.repair(self.key(ROW_PREFIX, key), value).map(drop)
    }

    /// Returns the damage in this store's rows that has been found and not yet repaired.
    pub fn damage(&self) -> Vec<Damage> {
        self.table
            .damage(&self.keys(ROW_PREFIX))
            .into_iter()
            .map(|damage| self.to_store_keys(damage))
            .collect()
    }

    /// Reads a damaged row or range again, and returns whether it is still damaged. If it is not,
    /// it is removed from the damage list.
    pub fn confirm_damage(&self, damage: &Damage) -> Result<bool> {
        let error = match damage.extent {
            DamageExtent::Row(_) => self.get(&damage.key).err(),
            DamageExtent::RangeUntil(_) => self.range(damage.keys()).next().and_then(Result::err),
        };
        match error {
            Some(StorageError::Damaged(_)) => return Ok(true),
            Some(error) => return Err(error),
            None => self.table.forget_damage(&self.to_table_keys(damage)),
        }
        Ok(false)
    }

    /// Records whether `damage` is lost, meaning that no other copy can repair it. Later reads
    /// report this in [`Damage::is_lost`].
    pub fn set_lost(&self, damage: &Damage, is_lost: bool) {
        self.table.set_lost(&Damage { is_lost, ..self.to_table_keys(damage) });
    }

    fn prefix(&self, kind: u8) -> [u8; PREFIX_BYTES] {
        let mut prefix = [kind; PREFIX_BYTES];
        prefix[1..].copy_from_slice(&self.id.0.to_be_bytes());
        prefix
    }

    fn key(&self, kind: u8, key: &[u8]) -> Bytes {
        [&self.prefix(kind), key].concat().into()
    }

    fn keys(&self, kind: u8) -> Range<Bytes> {
        let Range { start, end } = key::range_from(Bytes::new());
        self.key(kind, &start)..self.key(kind, &end)
    }

    /// Strips the store's prefix from the keys of `damage`. An unreadable range can extend beyond
    /// the store, and is clamped to it.
    fn to_store_keys(&self, damage: Damage) -> Damage {
        let last = self.keys(ROW_PREFIX).end;
        map_keys(damage, |key| Ord::min(key, &last).slice(PREFIX_BYTES..))
    }

    fn to_table_keys(&self, damage: &Damage) -> Damage {
        map_keys(damage.clone(), |key| self.key(ROW_PREFIX, key))
    }

    fn would_block(&self, error: &io::Error) -> bool {
        self.source == ReadSource::Memory && error.kind() == ErrorKind::WouldBlock
    }
}

fn map_keys(damage: Damage, map: impl Fn(&Bytes) -> Bytes) -> Damage {
    let extent = match damage.extent {
        DamageExtent::RangeUntil(end) => DamageExtent::RangeUntil(map(&end)),
        row @ DamageExtent::Row(_) => row,
    };
    Damage { key: map(&damage.key), extent, ..damage }
}

impl RowReader for Store<'_> {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        let mut table_key = SmallVec::<[u8; 128]>::from_slice(&self.prefix(ROW_PREFIX));
        table_key.extend_from_slice(key);
        match self.table.lookup(&table_key, self.source) {
            Ok(found) => found.map_err(|damage| self.to_store_keys(damage).into()),
            Err(error) if self.would_block(&error) => {
                let keys = vec![Bytes::copy_from_slice(key)];
                Err(StorageError::NotInMemory(MissedRead { store: self.id, keys, range: None }))
            }
            Err(error) => Err(error.into()),
        }
    }

    fn range(&self, keys: Range<Bytes>) -> RowIter<'_> {
        let rows = self.table.scan(self.table_range(&keys), self.source);
        let mut rest = keys;
        let mut read_bytes = 0;
        Box::new(rows.map(move |row| match row {
            Ok((key, value)) => {
                rest.start = key.slice(PREFIX_BYTES..);
                read_bytes += key.len() + value.len();
                Ok((rest.start.clone(), value))
            }
            Err(StorageError::Damaged(damage)) => Err(self.to_store_keys(damage).into()),
            Err(StorageError::Io(error)) if self.would_block(&error) => {
                let range = Some((rest.clone(), read_bytes));
                Err(StorageError::NotInMemory(MissedRead { store: self.id, keys: vec![], range }))
            }
            Err(error) => Err(error),
        }))
    }
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on;

    use super::*;
    use crate::storage::memory::memory_table;

    #[test]
    fn stores_that_share_a_file_divide_its_size() {
        let table = memory_table();
        let stores = [1, 2, 3].map(|id| Store::new(&table, StoreId(id)));
        for (store, count) in stores.iter().zip([1000u32, 3000]) {
            let row = |n: u32| (n.to_be_bytes().to_vec().into(), RowValue::Present("{}".into()));
            store.write((0..count).map(row).collect(), Some(&AppliedSummary::default()));
        }
        let sizes = || stores.each_ref().map(|store| store.size_bytes().unwrap());
        assert_eq!(sizes(), [15_000, 45_000, 0]);

        block_on(table.flush()).unwrap();
        let [small, large, empty] = sizes();
        assert!(large.abs_diff(3 * small) <= 3 && empty == 0, "{small}, {large}, {empty}");
        assert!((small + large).abs_diff(table.size_bytes()) < table.size_bytes() / 100);
    }

    #[test]
    fn rows_whose_summary_was_lost_are_found_and_purged() {
        let table = memory_table();
        let [complete, torn] = [1, u64::MAX].map(|id| Store::new(&table, StoreId(id)));
        let row = |key| (key, RowValue::Present("{}".into()));
        complete.write(vec![row("a".into())], Some(&AppliedSummary::default()));
        table.write(&[row(torn.key(ROW_PREFIX, b"a"))]);
        block_on(table.flush()).unwrap();
        assert_eq!(Store::all(&table).unwrap(), [complete.id, torn.id].into());
        block_on(Store::purge(&table, &[torn.id])).unwrap();
        assert_eq!(Store::all(&table).unwrap(), [complete.id].into());
    }
}
