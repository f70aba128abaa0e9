//! A lane's entries in memory, and the newest value of each row that they touch.

use std::collections::{BTreeMap, VecDeque, vec_deque};
use std::ops::Range;

use bytes::Bytes;
use foldhash::fast::RandomState;
use indexmap::{IndexMap, map};
use pawl_proto::{Entry, SeqNo, Stamp};
use prost::{DecodeError, Message};

use crate::document::key;

/// An entry beside its encoding, which is made once and then serves the journal and every replica.
#[derive(Clone, Debug)]
pub(crate) struct Logged {
    pub entry: Entry,
    pub encoded: Bytes,
}

impl Logged {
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
pub(crate) enum Arrival {
    /// It is logged, and is the state of its document.
    Newest,
    /// It is logged, but a newer write of its document came first and stays.
    Stale,
    /// The log had it already.
    Repeat,
}

#[derive(Debug)]
struct Newest {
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
    run: VecDeque<Logged>,
    early: BTreeMap<SeqNo, Logged>,
    newest: IndexMap<Bytes, Newest, RandomState>,
    applied: SeqNo,
    end: SeqNo,
    backlog_bytes: usize,
    retained_bytes: usize,
}

impl Log {
    /// A log of `entries` over rows that reflect everything below `applied`.
    pub fn new(applied: SeqNo, mut entries: BTreeMap<SeqNo, Logged>) -> Self {
        let mut log = Self { applied, end: applied, ..Self::default() };
        let backlog = entries.split_off(&applied);
        for logged in (0..applied.0).rev().map_while(|seq_no| entries.remove(&SeqNo(seq_no))) {
            log.retained_bytes += logged.encoded.len();
            log.run.push_front(logged);
        }
        for logged in backlog.into_values() {
            log.offer(logged);
        }
        log.assert_consistent();
        log
    }

    /// The first entry that is still held.
    pub fn start(&self) -> SeqNo {
        SeqNo(self.end.0 - self.run.len() as u64)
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
    pub fn offer(&mut self, logged: Logged) -> Arrival {
        assert!(self.applied <= self.end, "only entries before the first gap are applied");
        let stamp = logged.entry.stamp;
        if stamp.seq_no < self.end || self.early.contains_key(&stamp.seq_no) {
            return Arrival::Repeat;
        }
        let mut arrival = Arrival::Newest;
        for change in &logged.entry.changes {
            let newest = Newest { stamp, value: change.value.clone() };
            match self.newest.entry(change.key.clone()) {
                // A stale write is dropped: version 3 before version 2 leaves version 3. It stays
                // in the log, where a truncation may make it the newest again.
                map::Entry::Occupied(held) if held.get().stamp > stamp => {
                    if key::is_document(&change.key) {
                        arrival = Arrival::Stale;
                    }
                }
                map::Entry::Occupied(mut held) => *held.get_mut() = newest,
                map::Entry::Vacant(free) => drop(free.insert(newest)),
            }
        }
        self.backlog_bytes += logged.encoded.len();
        if stamp.seq_no > self.end {
            self.early.insert(stamp.seq_no, logged);
            return arrival;
        }
        let mut next = Some(logged);
        while let Some(logged) = next {
            assert_eq!(logged.entry.stamp.seq_no, self.end, "the run has no gap");
            self.run.push_back(logged);
            self.end = self.end.next();
            next = self.early.remove(&self.end);
        }
        arrival
    }

    /// The newest change of a row that is not applied yet: its position and the value.
    pub fn newest(&self, key: &[u8]) -> Option<(SeqNo, Option<&Bytes>)> {
        self.newest.get(key).map(|newest| (newest.stamp.seq_no, newest.value.as_ref()))
    }

    /// The rows that entries not applied yet have changed, in no order, each with its value.
    pub fn all_newest(&self) -> impl ExactSizeIterator<Item = (&Bytes, Option<&Bytes>)> {
        self.newest.iter().map(|(key, newest)| (key, newest.value.as_ref()))
    }

    /// The entries from a position on, those beyond the first gap too.
    pub fn since(&self, position: SeqNo) -> impl Iterator<Item = &Logged> {
        let early = self.early.range(position..).map(|(_, logged)| logged);
        self.range(position..self.end).chain(early)
    }

    /// Those of a range that are held, and lie before the first gap.
    pub fn range(&self, positions: Range<SeqNo>) -> vec_deque::Iter<'_, Logged> {
        let end = self.place(positions.end);
        self.run.range(self.place(positions.start).min(end)..end)
    }

    /// The first entries of a range: at least one, and no more once they reach `bytes`.
    pub fn batch(&self, positions: Range<SeqNo>, bytes: usize) -> impl Iterator<Item = &Logged> {
        let mut taken_bytes = 0;
        self.range(positions).take_while(move |logged| {
            let has_room = taken_bytes < bytes;
            taken_bytes += logged.encoded.len();
            has_room
        })
    }

    /// Notes that the rows now reflect every entry below `applied`.
    pub fn mark_applied(&mut self, applied: SeqNo) {
        assert!(self.applied <= applied && applied <= self.end, "only a gapless log is applied");
        for logged in self.run.range(self.place(self.applied)..self.place(applied)) {
            self.backlog_bytes -= logged.encoded.len();
            self.retained_bytes += logged.encoded.len();
            for change in &logged.entry.changes {
                if let Some((place, _, held)) = self.newest.get_full(&change.key)
                    && held.stamp == logged.entry.stamp
                {
                    self.newest.swap_remove_index(place);
                }
            }
        }
        self.applied = applied;
        self.assert_consistent();
    }

    /// Lets go of applied entries that are below `needed`, or are the oldest beyond `max_bytes`.
    pub fn trim(&mut self, needed: SeqNo, max_bytes: usize) {
        while self.start() < self.applied
            && (self.start() < needed || self.retained_bytes > max_bytes)
            && let Some(first) = self.run.pop_front()
        {
            self.retained_bytes -= first.encoded.len();
        }
        self.assert_consistent();
        // A lane that has fallen idle keeps no room for its last burst.
        if self.run.is_empty() && self.newest.is_empty() {
            (self.run, self.newest) = Default::default();
        }
    }

    /// Drops the entries that do not survive, works the newest values out again, and returns how
    /// many it dropped.
    pub fn truncate(&mut self, survives: impl Fn(Stamp) -> bool) -> usize {
        let dropped = self.since(self.applied).filter(|it| !survives(it.entry.stamp)).count();
        if dropped > 0 {
            let old_end = self.end;
            let Self { run, early, applied, .. } = std::mem::take(self);
            let entries = run.into_iter().chain(early.into_values());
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
        let first_early = self.early.first_key_value();
        assert!(first_early.is_none_or(|(at, _)| *at > self.end), "early arrivals follow a gap");
        if self.start() == self.applied {
            assert_eq!(self.retained_bytes, 0, "only applied entries count as retained");
        }
        if self.applied == self.end && self.early.is_empty() {
            assert_eq!(self.backlog_bytes, 0, "only unapplied entries count as backlog");
            assert!(self.newest.is_empty(), "no applied value hides the rows");
        }
    }

    /// Where in the run a position is, or the nearer end of it.
    fn place(&self, position: SeqNo) -> usize {
        position.min(self.end).0.saturating_sub(self.start().0) as usize
    }
}

#[cfg(test)]
mod tests {
    use pawl_proto::{Change, Term};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn write(seq_no: u64, id: &str) -> Logged {
        let change = Change { key: key::document("t", id), value: Some(seq_no.to_string().into()) };
        let stamp = Stamp { term: Term(1), seq_no: SeqNo(seq_no) };
        Logged::new(&Entry { stamp, changes: vec![change], ..Entry::default() })
    }

    fn newest(log: &Log, id: &str) -> Option<u64> {
        log.newest(&key::document("t", id)).map(|(seq_no, _)| seq_no.0)
    }

    #[test]
    fn a_stale_write_fills_its_gap_and_leaves_the_newer_state() {
        let mut log = Log::default();
        assert_eq!(log.offer(write(1, "a")), Arrival::Newest);
        assert_eq!(log.end(), SeqNo(0));
        assert_eq!(log.offer(write(0, "a")), Arrival::Stale);
        assert_eq!((log.end(), newest(&log, "a")), (SeqNo(2), Some(1)));
    }

    #[test]
    fn a_write_below_the_applied_point_does_not_come_back() {
        let mut log = Log::default();
        log.offer(write(0, "a"));
        log.offer(write(1, "a"));
        log.mark_applied(SeqNo(2));
        log.trim(SeqNo(2), 0);
        assert_eq!(log.offer(write(0, "a")), Arrival::Repeat);
        assert_eq!((newest(&log, "a"), log.backlog_bytes(), log.retained_bytes()), (None, 0, 0));
    }

    #[test]
    fn a_truncation_brings_a_dropped_write_back() {
        let mut log = Log::default();
        log.offer(write(2, "a"));
        log.offer(write(0, "a"));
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
    fn a_value_that_outlives_its_entry_stops_the_node() {
        let mut log = Log::default();
        log.offer(write(0, "a"));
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
                log.offer(write(seq_no, ["a", "b", "c"][seq_no as usize % 3]));
            }
            prop_assert_eq!(log.end(), SeqNo(20));
            prop_assert_eq!(["a", "b", "c"].map(|id| newest(&log, id)), [18, 19, 17].map(Some));
        }
    }
}
