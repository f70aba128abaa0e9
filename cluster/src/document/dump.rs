//! Reads a lane for a backup, a page at a time, while writes go on.
//!
//! After each page, the pages so far add up to all rows below some key, exactly as they are at one
//! point of the log. The next page first brings those rows to the log's end, from its entries, and
//! then adds further rows as they are there. So after the last page the backup has the whole lane
//! at one point. Like any read, a page is given out only once that point is committed.
//!
//! No snapshot is held, and any later primary can go on, if its log reaches back far enough.

use std::collections::BTreeMap;

use bytes::Bytes;
use pawl_proto::outcome::Kind;
use pawl_proto::refusal::Reason;
use pawl_proto::{Absent, Bookmark, Dump, Outcome, Page, Row};

use super::key;
use crate::ledger::View;
use crate::limits::PART_BYTES;
use crate::storage::{self, StorageError};

/// The key by which pages order their rows, or `None` if the row is malformed. A row whose key is
/// not above all those of earlier pages replaces an earlier row.
pub fn row_key(row: &Row) -> Option<Bytes> {
    key::of_row(row)
}

pub(super) fn page(Dump { after, bytes }: &Dump, view: &mut View<'_>) -> storage::Result<Outcome> {
    let (log, max_bytes) = (view.whole_log(), (*bytes as usize).clamp(1, PART_BYTES));
    let Bookmark { key: from, mut point } =
        after.clone().unwrap_or(Bookmark { key: Bytes::new(), point: log.end() });
    let Some(rest) = key::backed_up(from.clone()) else {
        return Ok(Reason::Malformed("no page has this bookmark".into()).into());
    };
    if !(log.start()..=log.end()).contains(&point) {
        return Ok(Reason::BookmarkLost(Absent {}).into());
    }
    let mut rows: BTreeMap<Bytes, Option<Bytes>> = BTreeMap::new();
    for logged in log.batch(point..log.end(), PART_BYTES) {
        let changes = logged.entry.changes.iter().filter(|change| change.key < from);
        rows.extend(changes.map(|change| (change.key.clone(), change.value.clone())));
        point = point.next();
    }
    let mut next = Some(from);
    if point == log.end() {
        let (mut further, mut taken_bytes) = (view.range(&rest), 0);
        next = loop {
            match further.next().transpose()? {
                Some((key, value)) if taken_bytes < max_bytes => {
                    taken_bytes += key.len() + value.len();
                    rows.insert(key, Some(value));
                }
                beyond => break beyond.map(|(key, _)| key),
            }
        };
    }
    // Such a row is no damage, but a backup without it would be incomplete.
    let unread = if next.is_none() { view.scan(&key::after_queues(), 1)? } else { Vec::new() };
    let mut keys = rows.keys().chain(unread.iter().map(|(key, _)| key));
    if let Some(prefix) = keys.find_map(|key| key::unknown_prefix(key)) {
        return Ok(Reason::UnknownRowPrefix(prefix.into()).into());
    }
    let rows = rows.into_iter().map(|(key, value)| key::to_row(&key, value)).collect::<Option<_>>();
    let rows = rows.ok_or_else(|| StorageError::unintelligible("a key is malformed"))?;
    Ok(Kind::Page(Page { rows, next: next.map(|key| Bookmark { key, point }) }.into()).into())
}

#[cfg(test)]
mod tests {
    use pawl_proto::{Change, Entry, SeqNo, Stamp};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::ledger::{Log, Logged};

    type Rows = BTreeMap<Bytes, Bytes>;

    fn put(rows: &mut Rows, key: Bytes, value: Option<Bytes>) {
        match value {
            Some(value) => rows.insert(key, value),
            None => rows.remove(&key),
        };
    }

    #[derive(Default)]
    struct Lane {
        log: Log,
        table: Rows,
        newest: Rows,
    }

    impl Lane {
        fn write(&mut self, id: u8, bytes: Option<usize>) {
            let (id, seq_no) = (id.to_string(), self.log.end());
            let key = if seq_no.0 % 3 == 0 {
                key::receipt("t", &id, "k")
            } else {
                key::document("t", &id)
            };
            let value = bytes.map(|bytes| Bytes::from(vec![seq_no.0 as u8; bytes]));
            put(&mut self.newest, key.clone(), value.clone());
            let (stamp, changes) =
                (Stamp { seq_no, ..Stamp::default() }, vec![Change { key, value }]);
            self.log.offer(Logged::new(&Entry { stamp, changes, ..Entry::default() }));
        }

        fn apply(&mut self) {
            for change in self.log.since(self.log.applied()).flat_map(|it| &it.entry.changes) {
                put(&mut self.table, change.key.clone(), change.value.clone());
            }
            self.log.mark_applied(self.log.end());
        }

        fn page(&self, after: Option<Bookmark>) -> Option<Page> {
            let mut view = View::new(&self.log, &self.table);
            let outcome = page(&Dump { after, bytes: 20 }, &mut view).unwrap();
            assert_eq!(
                view.seen(),
                self.log.end(),
                "a page waits for the commit of all that it saw"
            );
            if let Some(Kind::Page(page)) = outcome.kind { Some(*page) } else { None }
        }
    }

    #[test]
    fn a_bookmark_that_is_made_up_or_that_the_log_has_left_behind_is_refused() {
        let mut lane = Lane::default();
        (0..9).for_each(|id| lane.write(id, Some(9)));
        let next = lane.page(None).unwrap().next;
        lane.write(0, None);
        lane.apply();
        assert!(lane.page(next.clone()).is_some());
        for key in [vec![b'd'; 70_000], vec![0xFF]] {
            assert!(lane.page(Some(Bookmark { key: key.into(), point: lane.log.end() })).is_none());
        }
        lane.log.trim(SeqNo(u64::MAX), 0);
        assert!(lane.page(next).is_none());
    }

    #[test]
    fn a_row_of_an_unknown_kind_refuses_the_backup_and_is_no_damage() {
        for prefix in *b"agz" {
            let mut lane = Lane::default();
            lane.write(1, Some(1));
            lane.table.insert(vec![prefix, 0, 0].into(), Bytes::new());
            let outcome =
                page(&Dump { after: None, bytes: 1000 }, &mut View::new(&lane.log, &lane.table));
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
        fn the_pages_add_up_to_the_lane_as_it_is_at_the_last(
            bursts in prop::collection::vec((any::<bool>(), prop::collection::vec(
                (0..20u8, prop::option::of(prop_oneof![50 => 1..9usize, 1 => Just(PART_BYTES)])),
                0..8,
            )), 0..20),
        ) {
            let (mut lane, mut backup, mut after) = (Lane::default(), Rows::new(), None);
            (0..20).for_each(|id| lane.write(id, Some(5)));
            for (applies, writes) in bursts.into_iter().chain(std::iter::repeat_with(Default::default)) {
                writes.into_iter().for_each(|(id, bytes)| lane.write(id, bytes));
                if applies {
                    lane.apply();
                }
                let Page { rows, next } = lane.page(after).unwrap();
                rows.into_iter().for_each(|row| put(&mut backup, key::of_row(&row).unwrap(), row.value));
                after = next;
                if after.is_none() {
                    break;
                }
            }
            prop_assert!(backup == lane.newest);
        }
    }
}
