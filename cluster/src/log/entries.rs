//! A partition's log in memory. This is where stale writes are dropped.
//!
//! [`Log`] holds the entries by position. For each row that an unapplied entry changes, it also
//! holds the newest value, which readers see in place of the row in the table.
//!
//! # Stale writes
//!
//! A primary sends entries over several connections without waiting, so a replica can receive
//! version 3 of a document before version 2. A write is *stale* if the log already holds a write of
//! the same row with a higher *stamp* (term, then sequence number). [`Log::insert_dropping_stale`]
//! makes that comparison. For a stale write:
//!
//! - **The value is dropped.** It does not replace the row's newest value, so readers keep seeing
//!   version 3.
//! - **The entry is kept.** It takes its position in the log, and the replica journals and
//!   acknowledges it like any other (see `replication/replica.rs`). Without it the log would have a
//!   permanent gap, and nothing beyond that gap could be committed.
//!
//! This is safe for three reasons:
//!
//! - An entry holds the complete new value of a row, not a change to the old one. Version 3 does
//!   not need version 2, so any order of arrival ends in the same state.
//! - Entries are applied to the table in log order, and never past a gap. So the table cannot have
//!   version 3 while version 2 is missing, and the comparison needs no table read. If version 2 is
//!   applied alone, version 3 still hides it from readers.
//! - Nothing is lost. If a failover truncates version 3, [`Log::truncate`] recomputes the newest
//!   values from the remaining entries, and version 2 becomes the row's state.

use std::collections::{BTreeMap, VecDeque, vec_deque};
use std::ops::Range;

use bytes::Bytes;
use foldhash::fast::RandomState;
use indexmap::{IndexMap, map};
use pawl_proto::{Entry, SeqNo, Stamp};
use prost::{DecodeError, Message};

use crate::storage::key;

/// An entry together with its encoding, which is produced once and then shared by the journal and
/// the messages to every replica.
#[derive(Clone, Debug)]
pub(crate) struct LoggedEntry {
    pub entry: Entry,
    pub encoded: Bytes,
}

impl LoggedEntry {
    pub fn new(entry: &Entry) -> Self {
        // Decoding makes the fields point into the encoding, so the bytes are held only once.
        Self::decode(entry.encode_to_vec().into()).expect("an entry decodes from its encoding")
    }

    pub fn decode(encoded: Bytes) -> Result<Self, DecodeError> {
        Ok(Self { entry: Entry::decode(encoded.clone())?, encoded })
    }

    /// The size that counts towards the limits on a log. The encoding of an entry that only
    /// reserves a stamp is tiny, so such an entry is charged for its place in memory instead.
    fn charged_bytes(&self) -> usize {
        self.encoded.len() + if self.entry.changes.is_empty() { size_of::<Self>() } else { 0 }
    }
}

/// The result of inserting an entry in a log.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum InsertResult {
    /// The entry is logged, and no newer write of its document has arrived.
    Newest,
    /// The entry is logged, but its value is dropped: a newer write of its document arrived first.
    Stale,
    /// The log already has this position, or has applied it. Nothing has changed.
    Duplicate,
}

/// The newest unapplied write of one row.
#[derive(Debug)]
struct NewestValue {
    stamp: Stamp,
    /// `None` if the write removes the row.
    value: Option<Bytes>,
}

/// The entries of a partition that are in memory.
///
/// ```text
/// start            applied              end
///   | retained       | backlog            | gap |  out of order
/// ```
///
/// Entries below `applied` are already in the rows, and are retained only for lagging copies and
/// backups. Entries beyond the gap count as backlog too. Only a replica's log can have a gap.
#[derive(Debug, Default)]
pub(crate) struct Log {
    /// The entries from the start to the first gap.
    contiguous: VecDeque<LoggedEntry>,
    /// The entries beyond the first gap.
    out_of_order: BTreeMap<SeqNo, LoggedEntry>,
    /// The newest value of each row that an unapplied entry changes.
    newest: IndexMap<Bytes, NewestValue, RandomState>,
    applied: SeqNo,
    end: SeqNo,
    backlog_bytes: usize,
    retained_bytes: usize,
}

impl Log {
    /// Creates a log of `entries`, over rows that reflect every entry below `applied`. Applied
    /// entries are retained only as far back as they are contiguous.
    pub fn new(applied: SeqNo, mut entries: BTreeMap<SeqNo, LoggedEntry>) -> Self {
        let mut log = Self { applied, end: applied, ..Self::default() };
        let backlog = entries.split_off(&applied);
        for logged in (0..applied.0).rev().map_while(|seq_no| entries.remove(&SeqNo(seq_no))) {
            log.retained_bytes += logged.charged_bytes();
            log.contiguous.push_front(logged);
        }
        for logged in backlog.into_values() {
            log.insert_dropping_stale(logged);
        }
        log.assert_consistent();
        log
    }

    /// Returns the position of the oldest entry that is still held.
    pub fn start(&self) -> SeqNo {
        SeqNo(self.end.0 - self.contiguous.len() as u64)
    }

    /// Returns the applied point: the rows reflect every entry below it.
    pub fn applied(&self) -> SeqNo {
        self.applied
    }

    /// Returns the position of the first missing entry, which is the first gap if there is one.
    pub fn end(&self) -> SeqNo {
        self.end
    }

    pub fn backlog_bytes(&self) -> usize {
        self.backlog_bytes
    }

    pub fn retained_bytes(&self) -> usize {
        self.retained_bytes
    }

    /// Inserts an entry, in whatever order it arrives. Each of its values becomes the newest value
    /// of its row, unless the log has a write of that row with a higher stamp. Such a stale value
    /// is dropped, but the entry is logged all the same.
    ///
    /// The caller must ensure that the entry belongs to this log's term history, so that two
    /// entries at one position are the same entry.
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
                // The stale drop: version 2 arriving after version 3 leaves version 3 in place. It
                // applies to every kind of row, but only documents are reported as stale.
                map::Entry::Occupied(existing) if existing.get().stamp > stamp => {
                    if key::is_document(&change.key) {
                        result = InsertResult::Stale;
                    }
                }
                map::Entry::Occupied(mut existing) => *existing.get_mut() = newest,
                map::Entry::Vacant(vacant) => drop(vacant.insert(newest)),
            }
        }

        // Stale or not, the entry takes its position in the log.
        self.backlog_bytes += logged.charged_bytes();
        if stamp.seq_no > self.end {
            self.out_of_order.insert(stamp.seq_no, logged);
            return result;
        }

        // The entry extends the contiguous log, and may connect entries that arrived early.
        let mut next = Some(logged);
        while let Some(logged) = next {
            assert_eq!(logged.entry.stamp.seq_no, self.end, "contiguous entries have no gap");
            self.contiguous.push_back(logged);
            self.end = self.end.next();
            next = self.out_of_order.remove(&self.end);
        }
        result
    }

    /// Returns the position and value of the newest unapplied write of a row, if there is one. The
    /// value is `None` if that write removes the row.
    pub fn newest(&self, key: &[u8]) -> Option<(SeqNo, Option<&Bytes>)> {
        self.newest.get(key).map(|newest| (newest.stamp.seq_no, newest.value.as_ref()))
    }

    /// Returns the key and newest value of every row that an unapplied entry changes, in no
    /// particular order.
    pub fn newest_rows(&self) -> impl ExactSizeIterator<Item = (&Bytes, Option<&Bytes>)> {
        self.newest.iter().map(|(key, newest)| (key, newest.value.as_ref()))
    }

    /// Returns the entries from `position` on, including those beyond the first gap.
    pub fn entries_from(&self, position: SeqNo) -> impl Iterator<Item = &LoggedEntry> {
        let out_of_order = self.out_of_order.range(position..).map(|(_, logged)| logged);
        self.range(position..self.end).chain(out_of_order)
    }

    /// Returns the entries in `positions` that are still held and lie before the first gap.
    pub fn range(&self, positions: Range<SeqNo>) -> vec_deque::Iter<'_, LoggedEntry> {
        let end = self.index_of(positions.end);
        self.contiguous.range(self.index_of(positions.start).min(end)..end)
    }

    /// Like [`Self::range`], but stops after the entry that brings the total size to `max_bytes`.
    /// So even an oversized entry is returned, if it comes first.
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

    /// Records that the rows now reflect every entry below `applied`.
    pub fn mark_applied(&mut self, applied: SeqNo) {
        assert!(self.applied <= applied && applied <= self.end, "only a gapless log is applied");
        for logged in self.contiguous.range(self.index_of(self.applied)..self.index_of(applied)) {
            self.backlog_bytes -= logged.charged_bytes();
            self.retained_bytes += logged.charged_bytes();
            // Readers can now get these values from the rows. A value from a later entry stays.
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

    /// Discards applied entries, oldest first, until none is below `retain_from` and the rest fit
    /// in `max_bytes`.
    pub fn trim(&mut self, retain_from: SeqNo, max_bytes: usize) {
        while self.start() < self.applied
            && (self.start() < retain_from || self.retained_bytes > max_bytes)
            && let Some(first) = self.contiguous.pop_front()
        {
            self.retained_bytes -= first.charged_bytes();
        }
        self.assert_consistent();

        // An idle partition frees the capacity that its last burst of writes needed.
        if self.contiguous.is_empty() && self.newest.is_empty() {
            (self.contiguous, self.newest) = Default::default();
        }
    }

    /// Removes the unapplied entries for which `survives` is false, and returns how many there
    /// were.
    ///
    /// The newest values are recomputed from the remaining entries, so a value that was dropped as
    /// stale comes back if the write that superseded it is removed.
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

    /// Checks the invariants that need no walk over the entries.
    fn assert_consistent(&self) {
        assert!(
            self.start() <= self.applied && self.applied <= self.end,
            "the applied point lies between the start and the end"
        );
        let first_out_of_order = self.out_of_order.first_key_value();
        assert!(
            first_out_of_order.is_none_or(|(at, _)| *at > self.end),
            "out-of-order entries follow a gap"
        );
        if self.start() == self.applied {
            assert_eq!(self.retained_bytes, 0, "only applied entries count as retained");
        }
        if self.applied == self.end && self.out_of_order.is_empty() {
            assert_eq!(self.backlog_bytes, 0, "only unapplied entries count as backlog");
            assert!(self.newest.is_empty(), "a fully applied log has no newest values");
        }
    }

    /// Returns the index of `position` in `contiguous`, clamped to its bounds.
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
    #[should_panic(expected = "a fully applied log has no newest values")]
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
