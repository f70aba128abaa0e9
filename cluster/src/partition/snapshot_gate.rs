//! Makes a search see every transaction whole, by choosing when transactions reach the table.
//!
//! A search index is built from the table, which changes while it is read. So while a search waits
//! for its snapshot, the primary applies no further transaction to its table. Transactions still
//! commit meanwhile, and their entries wait in the log, where reads and writes see them.
//!
//! # Across shards
//!
//! The sequencer's batches are totally ordered. A search of several shards therefore sees every
//! transaction whole if all shards show the batches up to the same one, the *cut*, and none after
//! it. The coordinating node (`client/search/`) chooses the cut:
//!
//! 1. It first tries the latest batch that it has heard of. A shard that has no later batch serves
//!    the search at once. So an index that no transaction is changing needs no extra round trip.
//! 2. Otherwise it *pins* every shard. The shard reports its last batch, and keeps all later ones
//!    out of its table.
//! 3. It takes the highest of those batches as the cut, and sends the search again. Each shard
//!    applies its batches up to the cut, and takes the snapshot.
//!
//! This involves neither the sequencer nor a pause in transactions. All searches with the same cut
//! share one snapshot.
//!
//! # Safety and progress
//!
//! The gate only ensures progress. The search service checks every snapshot, and uses none that
//! has part of a transaction or a batch beyond the cut. So a pin can expire or be lost in a
//! failover, and the gate can open when writes have had to wait for too long. The search then
//! waits for another snapshot, or starts again.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Weak};

use pawl_proto::{BatchId, Entry, SeqNo};

use crate::timing::{MAX_SNAPSHOT_STALL, PIN_TIMEOUT, Ticks};

/// A search that has not got its snapshot yet.
#[derive(Debug)]
struct WaitingSearch {
    /// Alive until the search has its snapshot, or is abandoned.
    handle: Weak<()>,
    /// The snapshot must include every entry below this point.
    point: SeqNo,
    cut: Option<BatchId>,
}

#[derive(Debug, Default)]
pub(super) struct SnapshotGate {
    /// The entries with transactions that have not gone to the table: the position of each, and
    /// its batch if the sequencer decided it.
    unapplied: VecDeque<(SeqNo, Option<BatchId>)>,
    /// By id: the last batch that each pin admits, and when the pin expires.
    pins: BTreeMap<u64, (BatchId, Ticks)>,
    searches: Vec<WaitingSearch>,
    /// No transaction at or above this point is applied, until the searches that need no more than
    /// that have their snapshot. Searches that arrive meanwhile share the next one.
    snapshot_point: Option<SeqNo>,
    /// Since when the gate has kept the log full.
    stalled_since: Option<Ticks>,
}

impl SnapshotGate {
    /// Records an entry that is in the log but not in the table.
    pub fn record_entry(&mut self, entry: &Entry) {
        if let Some(info) = entry.transaction_info.as_ref().filter(|it| it.is_atomic) {
            self.unapplied.push_back((entry.stamp.seq_no, info.batch));
        }
    }

    /// Returns the position of the first batch after `cut` that has not gone to the table.
    pub fn first_batch_after(&self, cut: BatchId) -> Option<SeqNo> {
        self.unapplied.iter().find(|(_, batch)| *batch > Some(cut)).map(|(position, _)| *position)
    }

    pub fn pin(&mut self, id: u64, last_batch: BatchId, now: Ticks) {
        self.pins.entry(id).or_insert((last_batch, now + PIN_TIMEOUT));
    }

    pub fn unpin(&mut self, id: u64) {
        self.pins.remove(&id);
    }

    /// Registers a search, which waits for as long as the returned handle exists.
    pub fn add_search(&mut self, point: SeqNo, cut: Option<BatchId>) -> Arc<()> {
        let handle = Arc::new(());
        self.searches.push(WaitingSearch { handle: Arc::downgrade(&handle), point, cut });
        handle
    }

    /// Returns the position of the first entry that must stay out of the table for now, if any.
    /// The entries below `applied` have gone there already.
    pub fn apply_limit(&mut self, applied: SeqNo, is_log_full: bool, now: Ticks) -> Option<SeqNo> {
        while self.unapplied.pop_front_if(|(position, _)| *position < applied).is_some() {}
        self.pins.retain(|_, (_, expires_at)| now < *expires_at);
        self.searches.retain(|search| search.handle.strong_count() > 0);

        let points = || self.searches.iter().map(|search| search.point);
        if self.snapshot_point.is_none_or(|current| points().all(|point| point > current)) {
            self.snapshot_point = points().max();
        }

        let pinned = self.pins.values().map(|(batch, _)| *batch);
        let cut = pinned.chain(self.searches.iter().filter_map(|search| search.cut)).min();
        let after_cut = cut.and_then(|cut| self.first_batch_after(cut));
        let after_snapshot = self.snapshot_point.and_then(|point| {
            self.unapplied.iter().map(|(position, _)| *position).find(|it| *it >= point)
        });
        let limit = after_cut.into_iter().chain(after_snapshot).min();

        self.stalled_since =
            (is_log_full && limit.is_some()).then(|| self.stalled_since.unwrap_or(now));
        if self.stalled_since.is_some_and(|since| now - since >= MAX_SNAPSHOT_STALL) {
            self.open();
            return None;
        }
        limit
    }

    /// Lets all the entries so far through. The waiting searches need a later snapshot instead.
    fn open(&mut self) {
        let end = self.unapplied.back().map(|(position, _)| position.next()).unwrap_or_default();
        for search in &mut self.searches {
            (search.point, search.cut) = (search.point.max(end), None);
        }
        self.pins.clear();
        self.snapshot_point = None;
        self.stalled_since = None;
    }
}

#[cfg(test)]
mod tests {
    use pawl_proto::{Stamp, TransactionInfo};

    use super::*;

    fn batch(number: u64) -> BatchId {
        BatchId { number, ..BatchId::default() }
    }

    /// A gate with batch 1 at position 10, a single-shard transaction at 20, and batch 3 at 30.
    fn gate() -> SnapshotGate {
        let mut gate = SnapshotGate::default();
        for (position, batch) in [(10, Some(batch(1))), (20, None), (30, Some(batch(3)))] {
            let info = TransactionInfo { is_atomic: true, batch, ..TransactionInfo::default() };
            let stamp = Stamp { seq_no: SeqNo(position), ..Stamp::default() };
            gate.record_entry(&Entry {
                stamp,
                transaction_info: Some(info.into()),
                ..Entry::default()
            });
        }
        gate
    }

    fn limit(gate: &mut SnapshotGate, now: Ticks) -> Option<u64> {
        gate.apply_limit(SeqNo(0), false, now).map(|it| it.0)
    }

    #[test]
    fn a_stream_of_new_searches_does_not_move_the_snapshot_of_an_earlier_one() {
        let mut gate = gate();
        assert_eq!(limit(&mut gate, Ticks(0)), None);
        let first = gate.add_search(SeqNo(5), None);
        assert_eq!(limit(&mut gate, Ticks(0)), Some(10));
        let later = [15, 25].map(|point| gate.add_search(SeqNo(point), None));
        assert_eq!(limit(&mut gate, Ticks(0)), Some(10));
        drop(first);
        assert_eq!(limit(&mut gate, Ticks(0)), Some(30));
        drop(later);
        assert_eq!(limit(&mut gate, Ticks(0)), None);
    }

    #[test]
    fn a_pin_stops_later_batches_until_it_expires() {
        let mut gate = gate();
        gate.pin(7, batch(2), Ticks(0));
        assert_eq!(limit(&mut gate, PIN_TIMEOUT - Ticks(1)), Some(30));
        assert_eq!(limit(&mut gate, PIN_TIMEOUT), None);
    }

    #[test]
    fn a_search_that_keeps_the_log_full_gives_way() {
        let mut gate = gate();
        let _search = gate.add_search(SeqNo(5), Some(batch(0)));
        assert_eq!(gate.apply_limit(SeqNo(0), true, Ticks(0)), Some(SeqNo(10)));
        assert_eq!(gate.apply_limit(SeqNo(0), true, MAX_SNAPSHOT_STALL), None);
        assert_eq!(limit(&mut gate, MAX_SNAPSHOT_STALL), None);
    }
}
