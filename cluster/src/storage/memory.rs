//! A table for unit tests.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use pawl_proto::Change;

use super::{Result, RowIter, Rows, Table};

#[derive(Default)]
pub(crate) struct MemoryTable(Mutex<BTreeMap<Bytes, Bytes>>);

impl Rows for MemoryTable {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        Rows::get(&*self.0.lock().unwrap(), key)
    }

    fn range(&self, keys: Range<Bytes>) -> RowIter<'_> {
        Box::new(Rows::range(&*self.0.lock().unwrap(), keys).collect::<Vec<_>>().into_iter())
    }
}

impl Table for MemoryTable {
    fn write(&self, changes: Vec<Change>) -> Result<()> {
        let mut rows = self.0.lock().unwrap();
        for Change { key, value } in changes {
            rows.remove(&key);
            rows.extend(value.map(|value| (key, value)));
        }
        Ok(())
    }

    fn discard(&self, keys: Range<Bytes>) -> Result<()> {
        self.0.lock().unwrap().retain(|key, _| !keys.contains(key));
        Ok(())
    }

    fn sync(&self) -> BoxFuture<'_, Result<()>> {
        std::future::ready(Ok(())).boxed()
    }
}
