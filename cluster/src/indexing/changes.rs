//! The changes of documents that wait to be indexed: their keys, and on a primary their rows.
//!
//! The table keeps changing while the indexer reads it. Buffered rows do not, so they bring an
//! index to exactly one position in the log.

use std::collections::VecDeque;

use bytes::Bytes;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use pawl_proto::SeqNo;
use tokio::time::Instant;

use super::space::{ByteBudget, SpaceReservation};
use crate::env::AppliedChange;

/// What indexing a document costs apart from its size, in bytes of [lag](super::lag).
const DOCUMENT_LAG_BYTES: usize = 64;

/// The lag that one changed row causes.
pub(super) fn lag_of(key: &[u8], value: Option<&Bytes>) -> usize {
    DOCUMENT_LAG_BYTES + key.len() + value.map_or(0, Bytes::len)
}

#[derive(Debug)]
pub(super) struct BufferedRow {
    /// `None` if the row was removed.
    pub value: Option<Bytes>,
    /// Whether it is certain that the document did not exist before.
    pub is_new: bool,
}

/// The changes of one write to the table.
#[derive(Debug)]
struct ChangeBatch {
    /// All of them lie below this position.
    end: SeqNo,
    added_at: Instant,
    lag_bytes: usize,
    keys: Vec<Bytes>,
    _key_reservation: SpaceReservation,
    rows: Option<(Vec<BufferedRow>, SpaceReservation)>,
}

/// Batches of changes, in the order of the log. Either all of them have their rows, or none has.
#[derive(Debug, Default)]
pub(super) struct Changes {
    batches: VecDeque<ChangeBatch>,
    key_count: usize,
    lag_bytes: usize,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub fn key_count(&self) -> usize {
        self.key_count
    }

    pub fn lag_bytes(&self) -> usize {
        self.lag_bytes
    }

    pub fn oldest(&self) -> Option<Instant> {
        self.batches.front().map(|batch| batch.added_at)
    }

    pub fn has_rows(&self) -> bool {
        self.batches.front().is_none_or(|batch| batch.rows.is_some())
    }

    /// Adds the changes that have brought the table to `end`, and returns their lag. Their rows are
    /// kept if they fit `row_budget`. Returns `None`, and adds nothing, if their keys do not fit.
    pub fn push(
        &mut self,
        changes: &[AppliedChange],
        end: SeqNo,
        key_budget: &ByteBudget,
        row_budget: Option<&ByteBudget>,
    ) -> Option<usize> {
        if changes.is_empty() {
            return Some(0);
        }
        let keys = || changes.iter().map(|it| &it.row.key);
        let values = || changes.iter().flat_map(|it| &it.row.value);
        let key_reservation = key_budget.reserve(key_memory(keys()))?;
        let row_bytes =
            changes.len() * size_of::<BufferedRow>() + values().map(Bytes::len).sum::<usize>();
        let row_reservation =
            row_budget.filter(|_| self.has_rows()).and_then(|it| it.reserve(row_bytes));
        let rows = row_reservation.map(|reservation| {
            let mut copies = copy_all(values());
            let row = |it: &AppliedChange| BufferedRow {
                value: it.row.value.as_ref().and_then(|_| copies.next()),
                is_new: it.is_new,
            };
            (changes.iter().map(row).collect(), reservation)
        });
        if rows.is_none() {
            self.drop_rows();
        }

        let lag_bytes = changes.iter().map(|it| lag_of(&it.row.key, it.row.value.as_ref())).sum();
        self.key_count += changes.len();
        self.lag_bytes += lag_bytes;
        self.batches.push_back(ChangeBatch {
            end,
            added_at: Instant::now(),
            lag_bytes,
            keys: copy_all(keys()).collect(),
            _key_reservation: key_reservation,
            rows,
        });
        Some(lag_bytes)
    }

    /// Puts back keys that were taken at `end`, but not indexed.
    pub fn push_front(&mut self, keys: Vec<Bytes>, reservation: SpaceReservation, end: SeqNo) {
        self.drop_rows();
        let lag_bytes = keys.iter().map(|key| lag_of(key, None)).sum();
        self.key_count += keys.len();
        self.lag_bytes += lag_bytes;
        self.batches.push_front(ChangeBatch {
            end,
            added_at: Instant::now(),
            lag_bytes,
            keys,
            _key_reservation: reservation,
            rows: None,
        });
    }

    /// Drops the batches that lie entirely below `point`.
    pub fn drop_below(&mut self, point: SeqNo) {
        while let Some(batch) = self.batches.pop_front_if(|batch| batch.end <= point) {
            self.key_count -= batch.keys.len();
            self.lag_bytes -= batch.lag_bytes;
        }
    }

    pub fn drop_rows(&mut self) {
        if self.has_rows() {
            self.batches.iter_mut().for_each(|batch| batch.rows = None);
        }
    }

    /// Takes each key once, with its last row. The memory stays reserved until `self` is dropped.
    pub fn take_distinct(&mut self) -> VecDeque<(Bytes, Option<BufferedRow>)> {
        let count = std::mem::take(&mut self.key_count);
        let mut distinct: IndexMap<Bytes, Option<BufferedRow>, RandomState> =
            IndexMap::with_capacity_and_hasher(count, RandomState::default());
        for batch in &mut self.batches {
            let mut rows = batch.rows.iter_mut().flat_map(|(rows, _)| std::mem::take(rows));
            for key in std::mem::take(&mut batch.keys) {
                match (distinct.entry(key).or_default(), rows.next()) {
                    (Some(first), Some(later)) => first.value = later.value,
                    (vacant, row) => *vacant = row,
                }
            }
        }
        distinct.into_iter().collect()
    }
}

pub(super) fn key_memory<'a>(keys: impl Iterator<Item = &'a Bytes>) -> usize {
    keys.map(|key| size_of::<Bytes>() + key.len()).sum()
}

/// Copies the items into one allocation, so that they do not keep their log entries alive.
fn copy_all<'a>(items: impl Iterator<Item = &'a Bytes> + Clone) -> impl Iterator<Item = Bytes> {
    let mut buffer = Vec::with_capacity(items.clone().map(Bytes::len).sum());
    items.clone().for_each(|item| buffer.extend_from_slice(item));
    let mut buffer = Bytes::from(buffer);
    items.map(move |item| buffer.split_to(item.len()))
}

#[cfg(test)]
mod tests {
    use pawl_proto::RowChange;

    use super::*;

    fn change(key: &'static str, value: Option<&'static str>, is_new: bool) -> AppliedChange {
        AppliedChange { row: RowChange { key: key.into(), value: value.map(Bytes::from) }, is_new }
    }

    #[test]
    fn a_key_has_its_last_row_and_is_new_only_by_its_first() {
        let budget = ByteBudget::new(1000);
        let mut changes = Changes::default();
        changes.push(
            &[change("a", None, false), change("b", Some("1"), true)],
            SeqNo(1),
            &budget,
            Some(&budget),
        );
        changes.push(
            &[change("b", Some("2"), false), change("a", Some("3"), true)],
            SeqNo(2),
            &budget,
            Some(&budget),
        );
        let rows = changes.take_distinct().into_iter().map(|(key, row)| (key, row.unwrap()));
        let rows: Vec<_> = rows.map(|(key, row)| (key, row.value.unwrap(), row.is_new)).collect();
        assert_eq!(rows, [("a".into(), "3".into(), false), ("b".into(), "2".into(), true)]);
    }

    #[test]
    fn all_rows_are_dropped_once_one_batch_does_not_fit() {
        let (keys, rows) = (ByteBudget::new(1000), ByteBudget::new(60));
        let mut changes = Changes::default();
        for (end, has_rows) in [(1, true), (2, false), (3, false)] {
            changes.push(&[change("a", Some("1"), false)], SeqNo(end), &keys, Some(&rows));
            assert_eq!(changes.has_rows(), has_rows);
        }
        assert!(rows.reserve(60).is_some());
        changes.drop_below(SeqNo(2));
        assert_eq!((changes.key_count(), changes.lag_bytes()), (1, DOCUMENT_LAG_BYTES + 2));
        assert!(
            changes
                .push(&[change("a", None, false)], SeqNo(4), &ByteBudget::new(1), None)
                .is_none()
        );
    }
}
