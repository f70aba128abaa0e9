//! Reads a consistent copy of a partition for a backup, page by page, while writes continue.
//!
//! The state between pages is a [`BackupCursor`], which holds a key and a point in the log. The
//! invariant is that the pages so far add up to all rows below the key, exactly as they were at
//! that point. Each page does two things:
//!
//! 1. It brings the rows below the key up to date, by replaying the log from the cursor's point.
//! 2. If that reached the end of the log, it adds the next rows from the key onwards, in their
//!    newest state.
//!
//! So after the last page, the backup holds the entire partition as of one point. Like any read, a
//! page is returned only once that point is committed.
//!
//! The primary holds no snapshot for the backup. A later primary can therefore continue from the
//! same cursor, provided that its log reaches back far enough.
//!
//! # Transactions
//!
//! The last page has a cursor too, from which further pages only replay the log. A backup uses
//! that to bring all shards to one *cut*: every batch of transactions up to a given one, and none
//! after it. A transaction on a single shard is one entry, so a page never has only part of it.

use std::collections::BTreeMap;

use bytes::Bytes;
use pawl_proto::outcome::Kind;
use pawl_proto::rejection::Reason;
use pawl_proto::{BackupCursor, BatchId, Dump, DumpPage, Empty, Outcome, Row};

use crate::limits::MAX_BATCH_BYTES;
use crate::log::{Overlay, transactions};
use crate::storage::{self, StorageError, key};

/// Returns the key by which pages order their rows, or `None` if the row is malformed. A row whose
/// key is not above all the keys of earlier pages is an update to those pages.
pub fn row_key(row: &Row) -> Option<Bytes> {
    key::from_row(row)
}

/// Reads the next page. `last_batch` is the last batch of transactions in the log.
pub(crate) fn read_page(
    Dump { after, bytes, cut }: &Dump,
    last_batch: BatchId,
    overlay: &mut Overlay<'_>,
) -> storage::Result<Outcome> {
    let log = overlay.observe_entire_log();
    let max_bytes = (*bytes as usize).clamp(1, MAX_BATCH_BYTES);
    let last_batch = Some(last_batch).filter(|it| *it != BatchId::default());
    let mut cursor =
        after.clone().unwrap_or(BackupCursor { key: Bytes::new(), point: log.end(), last_batch });
    let is_following = cursor.key == key::BACKUP_END;
    let Some(rest) = key::backup_range(cursor.key.clone()) else {
        return Ok(Reason::Malformed("the backup cursor is invalid".into()).into());
    };

    // A shard that has had no batch since its last page is at every cut from there on.
    if is_following && cut.is_some() && cursor.last_batch == last_batch {
        return Ok(Kind::Page(DumpPage { end: Some(cursor), ..DumpPage::default() }.into()).into());
    }
    if !(log.start()..=log.end()).contains(&cursor.point) {
        return Ok(Reason::CursorExpired(Empty {}).into());
    }

    // Replay the changes to rows that earlier pages covered.
    let mut rows: BTreeMap<Bytes, Option<Bytes>> = BTreeMap::new();
    let mut is_at_cut = false;
    for logged in log.range_limited(cursor.point..log.end(), MAX_BATCH_BYTES) {
        let batch = transactions::applied_batch(&logged.entry);
        is_at_cut = is_following && cut.is_some() && batch > *cut;
        if is_at_cut {
            break;
        }
        let changes = logged.entry.changes.iter().filter(|change| change.key < rest.start);
        rows.extend(changes.map(|change| (change.key.clone(), change.value.clone())));
        cursor.point = cursor.point.next();
        cursor.last_batch = batch.or(cursor.last_batch);
    }

    // The overlay shows rows as of the end of the log. They can be added only if the replay got
    // that far, or the backup would mix two points.
    let mut next = Some(cursor.key.clone());
    if is_following {
        next.take_if(|_| is_at_cut || cursor.point == log.end());
    } else if cursor.point == log.end() {
        let mut remaining_rows = overlay.range(&rest);
        let mut page_bytes = 0;
        next = loop {
            match remaining_rows.next().transpose()? {
                Some((key, value)) if page_bytes < max_bytes => {
                    page_bytes += key.len() + value.len();
                    rows.insert(key, Some(value));
                }
                next_row => break next_row.map(|(key, _)| key),
            }
        };
    }

    // A row of a kind that this release does not know is not damage, but a backup without it would
    // be incomplete. The last page also looks for such rows beyond the known key ranges.
    let unknown_rows =
        if next.is_none() { overlay.scan(&key::after_known_rows(), 1)? } else { Vec::new() };
    let mut keys = rows.keys().chain(unknown_rows.iter().map(|(key, _)| key));
    if let Some(prefix) = keys.find_map(|key| key::unknown_prefix(key)) {
        return Ok(Reason::UnknownRowPrefix(prefix.into()).into());
    }

    let rows = rows.into_iter().map(|(key, value)| key::to_row(&key, value)).collect::<Option<_>>();
    let rows = rows.ok_or_else(|| StorageError::malformed("a key is malformed"))?;
    let end = next.is_none().then(|| BackupCursor { key: key::BACKUP_END, ..cursor });
    let next = next.map(|key| BackupCursor { key, ..cursor });
    Ok(Kind::Page(DumpPage { rows, next, end }.into()).into())
}

#[cfg(test)]
mod tests {
    use pawl_proto::{Entry, RowChange, SeqNo, Stamp};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::log::{Log, LoggedEntry};

    type Rows = imbl::OrdMap<Bytes, Bytes>;

    fn put(rows: &mut Rows, key: Bytes, value: Option<Bytes>) {
        match value {
            Some(value) => rows.insert(key, value),
            None => rows.remove(&key),
        };
    }

    #[derive(Default)]
    struct TestPartition {
        log: Log,
        table: Rows,
        newest: Rows,
    }

    impl TestPartition {
        fn write(&mut self, id: u8, bytes: Option<usize>) {
            let (id, seq_no) = (id.to_string(), self.log.end());
            let key = if seq_no.0 % 3 == 0 {
                key::idempotency_record("t", &id, "k")
            } else {
                key::document("t", &id)
            };
            let value = bytes.map(|bytes| Bytes::from(vec![seq_no.0 as u8; bytes]));
            put(&mut self.newest, key.clone(), value.clone());
            let (stamp, changes) =
                (Stamp { seq_no, ..Stamp::default() }, vec![RowChange { key, value }]);
            self.log.insert_dropping_stale(LoggedEntry::new(&Entry {
                stamp,
                changes,
                ..Entry::default()
            }));
        }

        fn apply(&mut self) {
            for change in self.log.entries_from(self.log.applied()).flat_map(|it| &it.entry.changes)
            {
                put(&mut self.table, change.key.clone(), change.value.clone());
            }
            self.log.mark_applied(self.log.end());
        }

        fn page(&self, after: Option<BackupCursor>) -> Option<DumpPage> {
            let mut overlay = Overlay::new(&self.log, &self.table);
            let outcome =
                read_page(&Dump { after, bytes: 20, cut: None }, BatchId::default(), &mut overlay)
                    .unwrap();
            assert_eq!(
                overlay.observed_point(),
                self.log.end(),
                "a page must wait until the entire log is committed"
            );
            if let Some(Kind::Page(page)) = outcome.kind { Some(*page) } else { None }
        }
    }

    #[test]
    fn a_cursor_that_is_invalid_or_older_than_the_log_is_rejected() {
        let mut partition = TestPartition::default();
        (0..9).for_each(|id| partition.write(id, Some(9)));
        let next = partition.page(None).unwrap().next;
        partition.write(0, None);
        partition.apply();
        assert!(partition.page(next.clone()).is_some());
        for key in [vec![b'd'; 70_000], vec![0xFF]] {
            assert!(
                partition
                    .page(Some(BackupCursor {
                        key: key.into(),
                        point: partition.log.end(),
                        last_batch: None
                    }))
                    .is_none()
            );
        }
        partition.log.trim(SeqNo(u64::MAX), 0);
        assert!(partition.page(next).is_none());
    }

    #[test]
    fn a_row_of_an_unknown_kind_fails_the_backup_but_is_not_damage() {
        for prefix in *b"agz" {
            let mut partition = TestPartition::default();
            partition.write(1, Some(1));
            partition.table.insert(vec![prefix, 0, 0].into(), Bytes::new());
            let outcome = read_page(
                &Dump { after: None, bytes: 1000, cut: None },
                BatchId::default(),
                &mut Overlay::new(&partition.log, &partition.table),
            );
            assert_eq!(outcome.unwrap(), Reason::UnknownRowPrefix(prefix.into()).into());
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            cases: 64,
            ..ProptestConfig::default()
        })]

        #[test]
        fn the_pages_add_up_to_the_partition_as_of_the_last_page(
            bursts in prop::collection::vec((any::<bool>(), prop::collection::vec(
                (0..20u8, prop::option::of(prop_oneof![50 => 1..9usize, 1 => Just(MAX_BATCH_BYTES)])),
                0..8,
            )), 0..20),
        ) {
            let (mut partition, mut backup, mut after) = (TestPartition::default(), Rows::new(), None);
            (0..20).for_each(|id| partition.write(id, Some(5)));
            for (applies, writes) in bursts.into_iter().chain(std::iter::repeat_with(Default::default)) {
                writes.into_iter().for_each(|(id, bytes)| partition.write(id, bytes));
                if applies {
                    partition.apply();
                }
                let DumpPage { rows, next, .. } = partition.page(after).unwrap();
                rows.into_iter().for_each(|row| put(&mut backup, key::from_row(&row).unwrap(), row.value));
                after = next;
                if after.is_none() {
                    break;
                }
            }
            prop_assert!(backup == partition.newest);
        }
    }
}
