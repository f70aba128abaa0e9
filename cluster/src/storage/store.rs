//! One copy's share of the table. This is part of the disk format.
//!
//! | key               | value         |
//! | ----------------- | ------------- |
//! | `0x00` store      | its `Summary` |
//! | `0x01` store key  | one row       |
//!
//! A store's id takes eight bytes, big-endian. Its summary is written with every batch of rows.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use pawl_proto::{Change, StoreId, Summary};
use prost::Message;

use super::{Result, RowIter, Rows, StorageError, Table, decode};
use crate::document::key;

const SUMMARY: u8 = 0;
const ROW: u8 = 1;
const PREFIX_BYTES: usize = 9;

/// The rows of one copy.
pub(crate) struct Store<'a> {
    table: &'a dyn Table,
    id: StoreId,
}

impl<'a> Store<'a> {
    pub fn new(table: &'a Arc<dyn Table>, id: StoreId) -> Self {
        Self { table: table.as_ref(), id }
    }

    /// Every store that has been written to.
    pub fn all(table: &Arc<dyn Table>) -> Result<BTreeSet<StoreId>> {
        let (mut stores, mut from) = (BTreeSet::new(), Bytes::from_static(&[SUMMARY]));
        // A crash in a store's first batch can leave rows and no summary, so both are looked at.
        while let Some(row) = table.range(from..Bytes::from_static(&[ROW + 1])).next() {
            let malformed = || StorageError::TableDamaged("a key is too short".into());
            let [kind, id @ ..] = *row?.0.first_chunk::<PREFIX_BYTES>().ok_or_else(malformed)?;
            let store = Store::new(table, StoreId(u64::from_be_bytes(id)));
            from = store.key(kind, &key::onwards(Bytes::new()).end);
            stores.insert(store.id);
        }
        Ok(stores)
    }

    pub fn summary(&self) -> Result<Option<Summary>> {
        self.table.get(&self.key(SUMMARY, &[]))?.map(decode).transpose()
    }

    /// The summary comes last, so that after a crash it claims no row that was lost.
    pub fn write(&self, mut rows: Vec<Change>, summary: &Summary) -> Result<()> {
        rows.iter_mut().for_each(|row| row.key = self.key(ROW, &row.key));
        let value = Some(summary.encode_to_vec().into());
        rows.push(Change { key: self.key(SUMMARY, &[]), value });
        self.table.write(rows)
    }

    /// Gives all its rows up. If a restart finds some of them still there, it does this again.
    pub fn purge(&self) -> Result<()> {
        let Range { start, end } = key::onwards(Bytes::new());
        self.table.discard(self.key(ROW, &start)..self.key(ROW, &end))?;
        self.table.write(vec![Change { key: self.key(SUMMARY, &[]), value: None }])
    }

    fn key(&self, kind: u8, key: &[u8]) -> Bytes {
        [&[kind][..], &self.id.0.to_be_bytes(), key].concat().into()
    }
}

impl Rows for Store<'_> {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        self.table.get(&self.key(ROW, key))
    }

    fn range(&self, keys: Range<Bytes>) -> RowIter<'_> {
        let rows = self.table.range(self.key(ROW, &keys.start)..self.key(ROW, &keys.end));
        Box::new(rows.map(|row| row.map(|(key, value)| (key.slice(PREFIX_BYTES..), value))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::MemoryTable;

    #[test]
    fn rows_whose_summary_was_lost_are_found_and_purged() {
        let table: Arc<dyn Table> = Arc::<MemoryTable>::default();
        let [whole, torn] = [1, u64::MAX].map(|id| Store::new(&table, StoreId(id)));
        let row = |key| Change { key, value: Some("{}".into()) };
        whole.write(vec![row("a".into())], &Summary::default()).unwrap();
        table.write(vec![row(torn.key(ROW, b"a"))]).unwrap();
        assert_eq!(Store::all(&table).unwrap(), [whole.id, torn.id].into());
        torn.purge().unwrap();
        assert_eq!(Store::all(&table).unwrap(), [whole.id].into());
    }
}
