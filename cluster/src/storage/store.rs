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
use std::io;
use std::ops::Range;

use bytes::Bytes;
use pawl_proto::{AppliedSummary, StoreId};
use prost::Message;

use super::table::MIRRORED_PREFIX;
use super::{
    Damage, DamageExtent, Result, RowIter, RowReader, RowValue, StorageError, Table, decode, key,
};

const SUMMARY_PREFIX: u8 = MIRRORED_PREFIX;
const ROW_PREFIX: u8 = 1;
const PREFIX_BYTES: usize = 9;

/// The rows of one shard copy. Its methods accept and return keys without the store's prefix.
pub(crate) struct Store<'a> {
    table: &'a Table,
    id: StoreId,
}

impl<'a> Store<'a> {
    pub fn new(table: &'a Table, id: StoreId) -> Self {
        Self { table, id }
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

    pub fn summary(&self) -> Result<Option<AppliedSummary>> {
        self.table.get(&self.key(SUMMARY_PREFIX, &[]))?.map(decode).transpose()
    }

    /// Writes a batch of rows, and the summary if there is one.
    pub fn write(&self, mut rows: Vec<(Bytes, RowValue)>, summary: Option<&AppliedSummary>) {
        rows.iter_mut().for_each(|(key, _)| *key = self.key(ROW_PREFIX, key));
        rows.extend(summary.map(|summary| {
            (self.key(SUMMARY_PREFIX, &[]), RowValue::Present(summary.encode_to_vec().into()))
        }));
        self.table.write(&rows);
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

    /// Reads a damaged row or range again, and returns whether it is still damaged.
    pub fn confirm_damage(&self, damage: &Damage) -> Result<bool> {
        self.table.confirm_damage(&self.to_table_keys(damage))
    }

    /// Records whether `damage` is lost, meaning that no other copy can repair it. Later reads
    /// report this in [`Damage::is_lost`].
    pub fn set_lost(&self, damage: &Damage, is_lost: bool) {
        self.table.set_lost(&Damage { is_lost, ..self.to_table_keys(damage) });
    }

    fn key(&self, kind: u8, key: &[u8]) -> Bytes {
        [&[kind][..], &self.id.0.to_be_bytes(), key].concat().into()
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

    fn to_store_error(&self, error: StorageError) -> StorageError {
        if let StorageError::Damaged(damage) = error {
            self.to_store_keys(damage).into()
        } else {
            error
        }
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
        self.table.get(&self.key(ROW_PREFIX, key)).map_err(|error| self.to_store_error(error))
    }

    fn range(&self, keys: Range<Bytes>) -> RowIter<'_> {
        let rows = self.table.range(self.table_range(&keys));
        Box::new(rows.map(|row| match row {
            Ok((key, value)) => Ok((key.slice(PREFIX_BYTES..), value)),
            Err(error) => Err(self.to_store_error(error)),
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
