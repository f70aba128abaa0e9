//! One copy's share of the table. This is part of the disk format.
//!
//! | key               | value         |
//! | ----------------- | ------------- |
//! | `0x00` store      | its `Summary` |
//! | `0x01` store key  | one row       |
//!
//! A store's id takes eight bytes, big-endian. Its summary is written with every batch of rows.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;

use bytes::Bytes;
use pawl_proto::{StoreId, Summary};
use prost::Message;

use super::table::MIRRORED_PREFIX;
use super::{Damage, Extent, Result, RowIter, Rows, StorageError, Table, Value, decode};
use crate::document::key;

const SUMMARY: u8 = MIRRORED_PREFIX;
const ROW: u8 = 1;
const PREFIX_BYTES: usize = 9;

/// The rows of one copy.
pub(crate) struct Store<'a> {
    table: &'a Table,
    id: StoreId,
}

impl<'a> Store<'a> {
    pub fn new(table: &'a Table, id: StoreId) -> Self {
        Self { table, id }
    }

    /// Every store that has been written to, as far as the table can tell.
    pub fn all(table: &Table) -> Result<BTreeSet<StoreId>> {
        let mut stores = BTreeSet::new();
        let (mut from, end) = (Bytes::from_static(&[SUMMARY]), Bytes::from_static(&[ROW + 1]));
        // A summary may be in a hole, so the rows are looked at too.
        while let Some(row) = table.range(from.clone()..end.clone()).next() {
            let key = match row {
                Ok((key, _))
                | Err(StorageError::Damaged(Damage { key, extent: Extent::Row(_), .. })) => key,
                Err(StorageError::Damaged(hole)) => {
                    from = hole.keys().end;
                    continue;
                }
                Err(error) => return Err(error),
            };
            let malformed = || StorageError::unintelligible("a key of the table is too short");
            let [kind, id @ ..] = *key.first_chunk::<PREFIX_BYTES>().ok_or_else(malformed)?;
            let store = Store::new(table, StoreId(u64::from_be_bytes(id)));
            from = store.keys(kind).end;
            stores.insert(store.id);
        }
        Ok(stores)
    }

    /// Removes all that some stores hold.
    pub async fn purge(table: &Table, stores: &[StoreId]) -> io::Result<()> {
        let keys = |id: &StoreId| [SUMMARY, ROW].map(|kind| Store::new(table, *id).keys(kind));
        table.discard(&stores.iter().flat_map(keys).collect::<Vec<_>>()).await
    }

    /// The parts of the table's holes that lie in none of these stores.
    pub fn holes_outside(table: &Table, stores: &BTreeSet<StoreId>) -> Vec<Range<Bytes>> {
        let mut gaps = Vec::new();
        let mut start = Bytes::new();
        for (kind, id) in itertools::iproduct!([SUMMARY, ROW], stores) {
            let keys = Store::new(table, *id).keys(kind);
            gaps.push(std::mem::replace(&mut start, keys.end)..keys.start);
        }
        gaps.push(key::onwards(start));
        let damage = gaps.iter().flat_map(|gap| table.damage(gap));
        damage.filter(Damage::is_hole).map(|hole| hole.keys()).collect()
    }

    pub fn summary(&self) -> Result<Option<Summary>> {
        self.table.get(&self.key(SUMMARY, &[]))?.map(decode).transpose()
    }

    /// The table flushes only between two calls, so a summary always matches the rows.
    pub fn write(&self, mut rows: Vec<(Bytes, Value)>, summary: &Summary) {
        rows.iter_mut().for_each(|(key, _)| *key = self.key(ROW, key));
        rows.push((self.key(SUMMARY, &[]), Value::Present(summary.encode_to_vec().into())));
        self.table.write(&rows);
    }

    /// See [`Table::repair`].
    pub fn repair(&self, key: &[u8], value: Bytes) -> io::Result<()> {
        self.table.repair(self.key(ROW, key), value).map(drop)
    }

    /// The damage in its rows that has been found and not repaired.
    pub fn damage(&self) -> Vec<Damage> {
        self.table.damage(&self.keys(ROW)).into_iter().map(|damage| self.inner(damage)).collect()
    }

    /// Reads a damaged place again, and returns whether it is still damaged.
    pub fn confirm_damage(&self, damage: &Damage) -> Result<bool> {
        self.table.confirm_damage(&self.outer(damage))
    }

    /// Records whether any other copy can repair some damage. Later reads report that.
    pub fn set_lost(&self, damage: &Damage, is_lost: bool) {
        self.table.set_lost(&Damage { is_lost, ..self.outer(damage) });
    }

    fn key(&self, kind: u8, key: &[u8]) -> Bytes {
        [&[kind][..], &self.id.0.to_be_bytes(), key].concat().into()
    }

    fn keys(&self, kind: u8) -> Range<Bytes> {
        let Range { start, end } = key::onwards(Bytes::new());
        self.key(kind, &start)..self.key(kind, &end)
    }

    /// Damage in terms of the store's own keys. A hole may reach beyond them.
    fn inner(&self, damage: Damage) -> Damage {
        let last = self.keys(ROW).end;
        map_keys(damage, |key| Ord::min(key, &last).slice(PREFIX_BYTES..))
    }

    fn outer(&self, damage: &Damage) -> Damage {
        map_keys(damage.clone(), |key| self.key(ROW, key))
    }

    fn inner_error(&self, error: StorageError) -> StorageError {
        if let StorageError::Damaged(damage) = error { self.inner(damage).into() } else { error }
    }
}

fn map_keys(damage: Damage, map: impl Fn(&Bytes) -> Bytes) -> Damage {
    let extent = match damage.extent {
        Extent::Until(end) => Extent::Until(map(&end)),
        row @ Extent::Row(_) => row,
    };
    Damage { key: map(&damage.key), extent, ..damage }
}

impl Rows for Store<'_> {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        self.table.get(&self.key(ROW, key)).map_err(|error| self.inner_error(error))
    }

    fn range(&self, keys: Range<Bytes>) -> RowIter<'_> {
        let rows = self.table.range(self.key(ROW, &keys.start)..self.key(ROW, &keys.end));
        Box::new(rows.map(|row| match row {
            Ok((key, value)) => Ok((key.slice(PREFIX_BYTES..), value)),
            Err(error) => Err(self.inner_error(error)),
        }))
    }
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on;

    use super::*;
    use crate::storage::memory_table;

    #[test]
    fn rows_whose_summary_was_lost_are_found_and_purged() {
        let table = memory_table();
        let [whole, torn] = [1, u64::MAX].map(|id| Store::new(&table, StoreId(id)));
        let row = |key| (key, Value::Present("{}".into()));
        whole.write(vec![row("a".into())], &Summary::default());
        table.write(&[row(torn.key(ROW, b"a"))]);
        block_on(table.flush()).unwrap();
        assert_eq!(Store::all(&table).unwrap(), [whole.id, torn.id].into());
        block_on(Store::purge(&table, &[torn.id])).unwrap();
        assert_eq!(Store::all(&table).unwrap(), [whole.id].into());
    }
}
