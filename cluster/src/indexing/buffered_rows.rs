//! The rows that a primary has written, buffered in memory for its indexer along with their keys.
//!
//! The table keeps changing while the indexer reads it. These rows do not, so they bring an index
//! to exactly one position in the log.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use pawl_proto::RowChange;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The latest value of each changed row. A removed row is absent.
#[derive(Debug)]
pub(super) struct BufferedRows {
    rows: BTreeMap<Bytes, Bytes>,
    /// The share of the node's budget that the rows use, with one permit per byte.
    permits: OwnedSemaphorePermit,
}

impl BufferedRows {
    /// Creates an empty buffer, whose rows will count against `budget`.
    pub fn new(budget: &Arc<Semaphore>) -> Self {
        let permits =
            budget.clone().try_acquire_many_owned(0).expect("nothing closes the semaphore");
        Self { rows: BTreeMap::new(), permits }
    }

    /// Applies later changes. If they exceed the budget, drops the whole buffer and returns `None`,
    /// because an incomplete buffer is useless.
    pub fn apply(mut self, changes: &[RowChange]) -> Option<Self> {
        let sizes = changes.iter().filter_map(|it| Some(size(&it.key, it.value.as_ref()?)));
        let needed = sizes.sum::<usize>().try_into().ok()?;
        self.permits.merge(self.permits.semaphore().clone().try_acquire_many_owned(needed).ok()?);

        let mut freed = 0;
        for RowChange { key, value } in changes {
            // Copy the row, so that it does not keep its whole log entry alive.
            let old = match value {
                Some(value) => self.rows.insert(key.to_vec().into(), value.to_vec().into()),
                None => self.rows.remove(key),
            };
            freed += old.map_or(0, |old| size(key, &old));
        }
        drop(self.permits.split(freed));
        Some(self)
    }

    pub fn rows(&self) -> &BTreeMap<Bytes, Bytes> {
        &self.rows
    }
}

fn size(key: &[u8], value: &[u8]) -> usize {
    size_of::<(Bytes, Bytes)>() + key.len() + value.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn change(key: &'static str, value: Option<&'static str>) -> RowChange {
        RowChange { key: key.into(), value: value.map(Bytes::from) }
    }

    #[test]
    fn only_the_last_value_of_a_row_counts_against_the_budget() {
        let budget = Arc::new(Semaphore::new(1000));
        let mut buffered = BufferedRows::new(&budget).apply(&[change("cold", Some("1"))]).unwrap();
        for _ in 0..100 {
            buffered = buffered.apply(&[change("hot", Some("earlier"))]).unwrap();
        }
        let buffered =
            buffered.apply(&[change("hot", Some("last")), change("cold", None)]).unwrap();
        assert_eq!(*buffered.rows(), [("hot".into(), "last".into())].into());
        assert_eq!(budget.available_permits(), 1000 - size(b"hot", b"last"));
    }

    #[test]
    fn exceeding_the_budget_releases_all_permits() {
        let budget = Arc::new(Semaphore::new(size(b"a", b"1")));
        let full = BufferedRows::new(&budget).apply(&[change("a", Some("1"))]).unwrap();
        assert!(full.apply(&[change("b", Some("2"))]).is_none());
        assert_eq!(budget.available_permits(), size(b"a", b"1"));
    }
}
