//! A lane's entries in memory, and the newest value of each row that they touch.

use std::collections::{BTreeMap, VecDeque, vec_deque};
use std::ops::Range;

use bytes::Bytes;
use foldhash::fast::RandomState;
use indexmap::{IndexMap, map};
use pawl_proto::{Entry, SeqNo, Stamp};
use prost::{DecodeError, Message};

use crate::storage::key;

/// An entry beside its encoding, which is made once and then serves the journal and every replica.
#[derive(Clone, Debug)]
pub(crate) struct LoggedEntry {
    pub entry: Entry,
    pub encoded: Bytes,
}

impl LoggedEntry {
    pub fn new(entry: &Entry) -> Self {
        // Decoding makes the fields point into the encoding, so that it is held only once.
        Self::decode(entry.encode_to_vec().into()).expect("an entry decodes from its encoding")
    }

    pub fn decode(encoded: Bytes) -> Result<Self, DecodeError> {
        Ok(Self { entry: Entry::decode(encoded.clone())?, encoded })
    }
}

/// What became of an entry that was offered to a log.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum InsertResult {
    /// It is logged, and is the state of its document.
    Newest,
    /// It is logged, but a newer write of its document came first and stays.
    Stale,
    /// The log had it already.
    Duplicate,
}

#[derive(Debug)]
struct NewestValue {
    stamp: Stamp,
    value: Option<Bytes>,
}

/// ```text
/// start            applied              end
///   | retained       | backlog            | gap |  early arrivals
/// ```
///
/// Entries below `applied` are in the rows, and are kept only for copies that are behind.
#[derive(Debug, Default)]
pub(crate) struct Log {
    /// From the start to the first gap.
    contiguous: VecDeque<LoggedEntry>,
    out_of_order: BTreeMap<SeqNo, LoggedEntry>,
    newest: IndexMap<Bytes, NewestValue, RandomState>,
    applied: SeqNo,
    end: SeqNo,
    backlog_bytes: usize,
    retained_bytes: usize,
}

impl Log {
    /// A log of `entries` over rows that reflect everything below `applied`.
    pub fn new(applied: SeqNo, mut entries: BTreeMap<SeqNo, LoggedEntry>) -> Self {
        let mut log = Self { applied, end: applied, ..Self::default() };
        let backlog = entries.split_off(&applied);
        for logged in (0..applied.0).rev().map_while(|seq_no| entries.remove(&SeqNo(seq_no))) {
            log.retained_bytes += logged.encoded.len();
            log.contiguous.push_front(logged);
        }
        for logged in backlog.into_values() {
            log.insert_dropping_stale(logged);
        }
        log.assert_consistent();
        log
    }

    /// The first entry that is still held.
    pub fn start(&self) -> SeqNo {
        SeqNo(self.end.0 - self.contiguous.len() as u64)
    }

    pub fn applied(&self) -> SeqNo {
        self.applied
    }

    /// The first gap.
    pub fn end(&self) -> SeqNo {
        self.end
    }

    pub fn backlog_bytes(&self) -> usize {
        self.backlog_bytes
    }

    pub fn retained_bytes(&self) -> usize {
        self.retained_bytes
    }

    /// Logs an entry, in whatever order it arrives.
    pub fn insert_dropping_stale(&mut self, logged: LoggedEntry) -> InsertResult {
        assert!(self.applied <= self.end, "only entries before the first gap are applied");
        let stamp = logged.entry.stamp;
        if stamp.seq_no < self.end || self.out_of_order.contains_key(&stamp.seq_no) {
            return InsertResult::Duplicate;
        }
        let mut result = InsertResult::Newest;
        for change in &logged.entry.changes {
            let newest = NewestValue { stamp, value: change.value.clone() };
            match self.newest.entry(change.key.clone()) {
                // A stale write is dropped: version 3 before version 2 leaves version 3. It stays
                // in the log, where a truncation may make it the newest again.
                map::Entry::Occupied(existing) if existing.get().stamp > stamp => {
                    if key::is_document(&change.key) {
                        result = InsertResult::Stale;
                    }
                }
                map::Entry::Occupied(mut existing) => *existing.get_mut() = newest,
                map::Entry::Vacant(vacant) => drop(vacant.insert(newest)),
            }
        }
        self.backlog_bytes += logged.encoded.len();
        if stamp.seq_no > self.end {
            self.out_of_order.insert(stamp.seq_no, logged);
            return result;
        }
        let mut next = Some(logged);
        while let Some(logged) = next {
            assert_eq!(logged.entry.stamp.seq_no, self.end, "the run has no gap");
            self.contiguous.push_back(logged);
            self.end = self.end.next();
            next = self.out_of_order.remove(&self.end);
        }
        result
    }

    /// The newest change of a row that is not applied yet: its position and the value.
    pub fn newest(&self, key: &[u8]) -> Option<(SeqNo, Option<&Bytes>)> {
        self.newest.get(key).map(|newest| (newest.stamp.seq_no, newest.value.as_ref()))
    }

    /// The rows that entries not applied yet have changed, in no order, each with its value.
    pub fn newest_rows(&self) -> impl ExactSizeIterator<Item = (&Bytes, Option<&Bytes>)> {
        self.newest.iter().map(|(key, newest)| (key, newest.value.as_ref()))
    }

    /// The entries from a position on, those beyond the first gap too.
    pub fn entries_from(&self, position: SeqNo) -> impl Iterator<Item = &LoggedEntry> {
        let out_of_order = self.out_of_order.range(position..).map(|(_, logged)| logged);
        self.range(position..self.end).chain(out_of_order)
    }

    /// Those of a range that are held, and lie before the first gap.
    pub fn range(&self, positions: Range<SeqNo>) -> vec_deque::Iter<'_, LoggedEntry> {
        let end = self.index_of(positions.end);
        self.contiguous.range(self.index_of(positions.start).min(end)..end)
    }

    /// The first entries of a range: at least one, and no more once they reach `max_bytes`.
    pub fn range_limited(
        &self,
        positions: Range<SeqNo>,
        max_bytes: usize,
    ) -> impl Iterator<Item = &LoggedEntry> {
        let mut taken_bytes = 0;
        self.range(positions).take_while(move |logged| {
            let has_room = taken_bytes < max_bytes;
            taken_bytes += logged.encoded.len();
            has_room
        })
    }

    /// Notes that the rows now reflect every entry below `applied`.
    pub fn mark_applied(&mut self, applied: SeqNo) {
        assert!(self.applied <= applied && applied <= self.end, "only a gapless log is applied");
        for logged in self.contiguous.range(self.index_of(self.applied)..self.index_of(applied)) {
            self.backlog_bytes -= logged.encoded.len();
            self.retained_bytes += logged.encoded.len();
            for change in &logged.entry.changes {
                if let Some((index, _, existing)) = self.newest.get_full(&change.key)
                    && existing.stamp == logged.entry.stamp
                {
                    self.newest.swap_remove_index(index);
                }
            }
        }
        self.applied = applied;
        self.assert_consistent();
    }

    /// Lets go of applied entries that are below `retain_from`, or are the oldest beyond `max_bytes`.
    pub fn trim(&mut self, retain_from: SeqNo, max_bytes: usize) {
        while self.start() < self.applied
            && (self.start() < retain_from || self.retained_bytes > max_bytes)
            && let Some(first) = self.contiguous.pop_front()
        {
            self.retained_bytes -= first.encoded.len();
        }
        self.assert_consistent();
        // A lane that has fallen idle keeps no room for its last burst.
        if self.contiguous.is_empty() && self.newest.is_empty() {
            (self.contiguous, self.newest) = Default::default();
        }
    }

    /// Drops the entries that do not survive, works the newest values out again, and returns how
    /// many it dropped.
    pub fn truncate(&mut self, survives: impl Fn(Stamp) -> bool) -> usize {
        let dropped =
            self.entries_from(self.applied).filter(|it| !survives(it.entry.stamp)).count();
        if dropped > 0 {
            let old_end = self.end;
            let Self { contiguous, out_of_order, applied, .. } = std::mem::take(self);
            let entries = contiguous.into_iter().chain(out_of_order.into_values());
            let kept = entries
                .filter(|it| it.entry.stamp.seq_no < applied || survives(it.entry.stamp))
                .map(|it| (it.entry.stamp.seq_no, it));
            *self = Self::new(applied, kept.collect());
            assert!(self.end <= old_end, "a truncation fills no gap");
        }
        dropped
    }

    /// Checks what can be checked without a walk over the entries.
    fn assert_consistent(&self) {
        assert!(
            self.start() <= self.applied && self.applied <= self.end,
            "the points are in order"
        );
        let first_out_of_order = self.out_of_order.first_key_value();
        assert!(
            first_out_of_order.is_none_or(|(at, _)| *at > self.end),
            "early arrivals follow a gap"
        );
        if self.start() == self.applied {
            assert_eq!(self.retained_bytes, 0, "only applied entries count as retained");
        }
        if self.applied == self.end && self.out_of_order.is_empty() {
            assert_eq!(self.backlog_bytes, 0, "only unapplied entries count as backlog");
            assert!(self.newest.is_empty(), "no applied value hides the rows");
        }
    }

    /// Where in the run a position is, or the nearer end of it.
    fn index_of(&self, position: SeqNo) -> usize {
        position.min(self.end).0.saturating_sub(self.start().0) as usize
    }
}

#[cfg(test)]
mod tests {
    use pawl_proto::{RowChange, Term};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn write(seq_no: u64, id: &str) -> LoggedEntry {
        let change =
            RowChange { key: key::document("t", id), value: Some(seq_no.to_string().into()) };
        let stamp = Stamp { term: Term(1), seq_no: SeqNo(seq_no) };
        LoggedEntry::new(&Entry { stamp, changes: vec![change], ..Entry::default() })
    }

    fn newest(log: &Log, id: &str) -> Option<u64> {
        log.newest(&key::document("t", id)).map(|(seq_no, _)| seq_no.0)
    }

    #[test]
    fn a_stale_write_fills_its_gap_and_leaves_the_newer_state() {
        let mut log = Log::default();
        assert_eq!(log.insert_dropping_stale(write(1, "a")), InsertResult::Newest);
        assert_eq!(log.end(), SeqNo(0));
        assert_eq!(log.insert_dropping_stale(write(0, "a")), InsertResult::Stale);
        assert_eq!((log.end(), newest(&log, "a")), (SeqNo(2), Some(1)));
    }

    #[test]
    fn a_write_below_the_applied_point_is_a_duplicate() {
        let mut log = Log::default();
        log.insert_dropping_stale(write(0, "a"));
        log.insert_dropping_stale(write(1, "a"));
        log.mark_applied(SeqNo(2));
        log.trim(SeqNo(2), 0);
        assert_eq!(log.insert_dropping_stale(write(0, "a")), InsertResult::Duplicate);
        assert_eq!((newest(&log, "a"), log.backlog_bytes(), log.retained_bytes()), (None, 0, 0));
    }

    #[test]
    fn a_truncation_restores_a_write_dropped_as_stale() {
        let mut log = Log::default();
        log.insert_dropping_stale(write(2, "a"));
        log.insert_dropping_stale(write(0, "a"));
        assert_eq!(log.truncate(|stamp| stamp.seq_no < SeqNo(1)), 1);
        assert_eq!(newest(&log, "a"), Some(0));
    }

    #[test]
    fn retained_entries_reach_back_only_to_a_gap() {
        let entries = [0, 2, 3, 4].map(|seq_no| (SeqNo(seq_no), write(seq_no, "a")));
        let log = Log::new(SeqNo(4), entries.into());
        assert_eq!((log.start(), log.end()), (SeqNo(2), SeqNo(5)));
    }

    #[test]
    #[should_panic(expected = "no applied value hides the rows")]
    fn a_value_that_outlives_its_entry_panics() {
        let mut log = Log::default();
        log.insert_dropping_stale(write(0, "a"));
        log.newest[0].stamp.term = Term(2);
        log.mark_applied(SeqNo(1));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_order_and_repetition_ends_in_the_same_state(
            order in Just((0..20u64).chain(0..20).collect::<Vec<_>>()).prop_shuffle(),
        ) {
            let mut log = Log::default();
            for seq_no in order {
                log.insert_dropping_stale(write(seq_no, ["a", "b", "c"][seq_no as usize % 3]));
            }
            prop_assert_eq!(log.end(), SeqNo(20));
            prop_assert_eq!(["a", "b", "c"].map(|id| newest(&log, id)), [18, 19, 17].map(Some));
        }
    }
}
