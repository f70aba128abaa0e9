//! The state that a state machine, a partition's indexer and its searches share.
//!
//! The machine's events add changes, and the indexer takes them. The indexer publishes snapshots,
//! and searches wait for them.

mod successor;
mod waiting;

use std::mem::take;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use imbl::OrdMap;
use imbl::ordmap::DiffItem;
use pawl_proto::{
    PartitionId, RowChange, SearchFailure, SeqNo, Term, TermStart, TransactionProgress,
};
use pawl_search::Mapping;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

pub(super) use self::successor::BuildMode;
use super::Shared;
use super::changes::Changes;
use super::forced_merges::ForcedMerges;
use super::lag::ChargedLag;
use super::row_cursor::RowSource;
use super::snapshots::{PublishedSnapshot, PublishedSnapshots};
use super::space::SpaceReservation;
use super::usage::Meters;
use crate::counters::Counter;
use crate::env::{AppliedChange, IndexProgress, MachineMessage};
use crate::limits::SEARCH_SEGMENT_DOCUMENTS;
use crate::log::term_below;
use crate::storage::key;

/// The work that an indexer must do to bring its index up to `point`.
#[derive(Debug)]
pub(super) struct PendingWork {
    pub source: RowSource,
    pub changes: Changes,
    /// Whether some changes are unknown, so that all rows must be compared with the index.
    pub needs_scan: bool,
    pub point: SeqNo,
    /// The transactions below `point`.
    pub transactions: TransactionProgress,
}

/// What an indexer is doing, as far as writers are concerned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum IndexerStatus {
    /// Its mapping is disabled, and nobody has searched it. No changes are recorded.
    Dormant,
    /// It waits for something other than its threads, so writers do not wait for it.
    Blocked,
    Working,
}

struct State {
    source: RowSource,
    /// The changes from `changes_from` to `point`, which the table has reached.
    changes: Changes,
    changes_from: SeqNo,
    point: SeqNo,
    /// The transactions below `point`.
    point_transactions: TransactionProgress,
    /// Set while the index may also lack changes below `changes_from`, to the time when that began.
    needs_scan: Option<Instant>,
    /// The lag of the work that the indexer has taken, and the time of its oldest change.
    taken: Option<(usize, Instant)>,
    /// Whether that work includes a scan.
    is_scanning: bool,
    status: IndexerStatus,
    charged_lag: ChargedLag,
    progress: Arc<IndexProgress>,
    /// The table contains no entry at or above this position.
    horizon: SeqNo,
    /// The transactions below `horizon`.
    transactions: TransactionProgress,
    term_history: Vec<TermStart>,
    is_primary: bool,
    /// The number of searches that are waiting for a snapshot.
    waiters: usize,
    /// Whether a replica has waited for a snapshot, because its copy of the index is in use.
    is_awaited_by_replica: bool,
    is_closed: bool,
    snapshots: PublishedSnapshots,
    last_write: Instant,
    /// Why the indexer cannot catch up, if it cannot.
    stall_reason: Option<String>,
    is_checkpoint_damaged: bool,
    forced_merges: ForcedMerges,
    /// The backlog that gets the same changes, for an indexer with the index's next mapping.
    successor: Option<Arc<Backlog>>,
    /// Only while this backlog is such a successor: the id of its remap.
    remap: Option<u64>,
    /// Why that remap cannot succeed.
    failure: Option<SearchFailure>,
}

impl State {
    fn lag_bytes(&self) -> usize {
        self.changes.lag_bytes() + self.taken.map_or(0, |(bytes, _)| bytes)
    }

    fn behind_since(&self) -> Option<Instant> {
        let taken = self.taken.map(|(_, since)| since);
        [self.needs_scan, self.changes.oldest(), taken].into_iter().flatten().min()
    }

    fn drop_changes(&mut self) {
        self.changes = Changes::default();
        self.changes_from = self.point;
        self.needs_scan.get_or_insert_with(Instant::now);
    }
}

pub(super) struct Backlog {
    pub partition: PartitionId,
    /// If the partition began as a child on this node, the number of shards after that split.
    split_shards: Option<u32>,
    shared: Arc<Shared>,
    state: Mutex<State>,
    /// Wakes the indexer.
    wakeup: Arc<Notify>,
    /// Wakes the waiting searches.
    changed: watch::Sender<()>,
    pub meters: Meters,
}

impl Backlog {
    pub fn new(
        partition: PartitionId,
        split_shards: Option<u32>,
        source: RowSource,
        point: SeqNo,
        shared: Arc<Shared>,
    ) -> Self {
        let state = State {
            source,
            changes: Changes::default(),
            changes_from: point,
            point,
            point_transactions: TransactionProgress::default(),
            needs_scan: Some(Instant::now()),
            taken: None,
            is_scanning: false,
            status: IndexerStatus::Blocked,
            charged_lag: ChargedLag::default(),
            progress: Arc::default(),
            horizon: point,
            transactions: TransactionProgress::default(),
            term_history: Vec::new(),
            is_primary: true,
            waiters: 0,
            is_awaited_by_replica: false,
            is_closed: false,
            snapshots: PublishedSnapshots::default(),
            last_write: Instant::now(),
            stall_reason: None,
            is_checkpoint_damaged: false,
            forced_merges: ForcedMerges::default(),
            successor: None,
            remap: None,
            failure: None,
        };
        Self {
            partition,
            split_shards,
            shared,
            state: state.into(),
            wakeup: Arc::default(),
            changed: watch::Sender::default(),
            meters: Meters::default(),
        }
    }

    /// The number of shards among which the rows are divided, or `None` if the index is gone. The
    /// partition does not determine it, because the children of a cancelled split have the same ids
    /// as those of the next.
    pub fn shard_count(&self) -> Option<u32> {
        let catalog = self.shared.client.catalog();
        let index = catalog.index(self.partition.index)?;
        Some(self.split_shards.unwrap_or_else(|| index.shard_count(self.partition.generation())))
    }

    pub fn set_role(
        &self,
        term_history: Vec<TermStart>,
        is_primary: bool,
        progress: Arc<IndexProgress>,
    ) {
        let mut state = self.state();
        state.successor.take_if(|_| !is_primary).inspect(|it| it.close());
        state
            .successor
            .iter()
            .for_each(|it| it.set_role(term_history.clone(), true, Arc::default()));
        state.term_history = term_history;
        state.is_primary = is_primary;
        state.progress = progress;
        state.snapshots.clear_lagging();
        self.report_progress(&mut state);
        self.changed.send_replace(());
        self.wakeup.notify_one();
    }

    pub fn set_horizon(&self, horizon: SeqNo, transactions: TransactionProgress) {
        let mut state = self.state();
        state.successor.iter().for_each(|it| it.set_horizon(horizon, transactions));
        state.horizon = horizon;
        state.transactions = transactions;
        if state.point == horizon {
            state.point_transactions = transactions;
        }
    }

    /// Adds the changes that have brought the table to `point`. If the node has no memory for their
    /// keys, the backlog drops all of its own, and falls back to a scan.
    pub fn add(&self, changes: &[AppliedChange], point: SeqNo) {
        let state = &mut *self.state();
        if state.is_closed {
            return;
        }
        state.successor.iter().for_each(|it| it.add(changes, point));
        state.point = point;
        state.point_transactions = state.transactions;
        if !changes.is_empty() {
            state.last_write = Instant::now();
        }

        let budgets = &self.shared.budgets;
        let has_rows = state.is_primary && matches!(state.source, RowSource::Store(_));
        let key_budget =
            if state.is_primary { &budgets.primary_keys } else { &budgets.replica_keys };
        let added = match state.status {
            IndexerStatus::Dormant => None,
            _ => state.changes.push(changes, point, key_budget, has_rows.then_some(&budgets.rows)),
        };

        // An inherited log can be long, and the primary's writers have not caused that lag.
        let is_inherited = state.term_history.last().is_some_and(|term| point <= term.start);
        match added {
            Some(_) if is_inherited => {}
            Some(lag_bytes) => state.charged_lag.add(lag_bytes),
            None => state.drop_changes(),
        }
        self.report_progress(state);
        self.wakeup.notify_one();
    }

    /// Replaces the source with a later state of the same lock documents. The two share what has
    /// not changed, so only the changes are visited.
    pub fn replace_rows(&self, rows: &OrdMap<Bytes, Bytes>, point: SeqNo) {
        let state = &mut *self.state();
        state.successor.iter().for_each(|it| it.replace_rows(rows, point));
        state.point = point;
        state.last_write = Instant::now();
        if let RowSource::Memory(old) =
            std::mem::replace(&mut state.source, RowSource::Memory(rows.clone()))
        {
            let keys = old.diff(rows).map(|change| match change {
                DiffItem::Add(key, _)
                | DiffItem::Update { new: (key, _), .. }
                | DiffItem::Remove(key, _) => key.clone(),
            });
            let change = |key| AppliedChange { row: RowChange { key, value: None }, is_new: false };
            let changes: Vec<_> = keys.filter(|it| key::is_document(it)).map(change).collect();
            if state
                .changes
                .push(&changes, point, &self.shared.budgets.primary_keys, None)
                .is_none()
            {
                state.drop_changes();
            }
        }
        self.wakeup.notify_one();
    }

    /// Requests a scan, because the index may lack changes that are not in the backlog.
    pub fn request_scan(&self) {
        let mut state = self.state();
        state.needs_scan.get_or_insert_with(Instant::now);
        self.report_progress(&mut state);
    }

    /// Puts back the keys of documents that were taken but not indexed. Their rows will be read
    /// from the table.
    pub fn requeue(&self, keys: Vec<(Vec<Bytes>, SpaceReservation)>) {
        let state = &mut *self.state();
        for (keys, reservation) in keys.into_iter().rev().filter(|_| !state.is_closed) {
            state.changes.push_front(keys, reservation, state.changes_from);
        }
    }

    /// Records that the index has been replaced by one with every write below `point`.
    pub fn skip_to(&self, point: SeqNo) {
        let mut state = self.state();
        if point >= state.changes_from {
            state.changes.drop_below(point);
            state.changes_from = point;
            state.needs_scan = None;
        } else {
            state.needs_scan.get_or_insert_with(Instant::now);
        }
        self.report_progress(&mut state);
    }

    /// The least position that a snapshot must have reached to be no worse than the index.
    pub fn indexed_point(&self) -> SeqNo {
        let state = self.state();
        if state.needs_scan.is_some() { SeqNo(0) } else { state.changes_from }
    }

    /// Whether the index lacks anything that the table has.
    pub fn has_work(&self) -> bool {
        let state = self.state();
        state.needs_scan.is_some() || state.changes_from < state.point
    }

    pub fn needs_scan(&self) -> bool {
        self.state().needs_scan.is_some()
    }

    /// Stops the indexer, and turns the waiting searches away.
    pub fn close(&self) {
        let mut state = self.state();
        state.successor.take().inspect(|it| it.close());
        state.drop_changes();
        state.is_closed = true;
        state.snapshots = PublishedSnapshots::default();
        take(&mut state.progress).set_lag_bytes(None);
        self.changed.send_replace(());
        self.wakeup.notify_one();
    }

    /// Takes all pending work.
    pub fn take(&self) -> PendingWork {
        let state = &mut *self.state();
        state.taken = state.behind_since().map(|since| (state.changes.lag_bytes(), since));
        state.is_scanning |= state.needs_scan.is_some();
        state.changes_from = state.point;
        state.progress.clear_hurry();
        PendingWork {
            source: state.source.clone(),
            changes: take(&mut state.changes),
            needs_scan: state.needs_scan.take().is_some(),
            point: state.point,
            transactions: state.point_transactions,
        }
    }

    /// Records that the indexer has dealt with one batch of the work that it took.
    pub fn record_batch(&self, lag_bytes: usize, is_scan: bool) {
        let state = &mut *self.state();
        if let Some((taken_bytes, _)) = state.taken.as_mut().filter(|_| !is_scan) {
            *taken_bytes = taken_bytes.saturating_sub(lag_bytes);
        }
        state.charged_lag.credit(lag_bytes, (!is_scan).then_some(state.lag_bytes()));
        state.is_scanning |= is_scan;
        state.progress.record_step();
        self.wake_writers(state);
    }

    /// Records that the indexer has finished, or given up, the work that it took.
    pub fn end_pass(&self) {
        let state = &mut *self.state();
        state.taken = None;
        state.is_scanning = false;
        state.charged_lag.credit(0, Some(state.lag_bytes()));
        self.wake_writers(state);
    }

    pub fn set_status(&self, status: IndexerStatus) {
        let state = &mut *self.state();
        if std::mem::replace(&mut state.status, status) != status {
            if status == IndexerStatus::Dormant {
                state.drop_changes();
            }
            self.wake_writers(state);
        }
    }

    /// The size of the applied writes that the index is known to lack, and for how long it has been
    /// behind.
    pub fn lag(&self) -> (usize, Duration) {
        let state = self.state();
        let since = state.behind_since().filter(|_| state.status != IndexerStatus::Dormant);
        (state.lag_bytes(), since.map(|it| it.elapsed()).unwrap_or_default())
    }

    pub fn progress(&self) -> Arc<IndexProgress> {
        self.state().progress.clone()
    }

    fn wake_writers(&self, state: &mut State) {
        let before = state.progress.lag_bytes();
        self.report_progress(state);
        if before > state.progress.lag_bytes() && self.partition.shard.is_some() {
            self.shared.notify_machine(self.partition, MachineMessage::Indexed(self.partition));
        }
    }

    fn report_progress(&self, state: &mut State) {
        let is_working = state.is_primary
            && state.status == IndexerStatus::Working
            && state.stall_reason.is_none();
        if !is_working {
            state.charged_lag = ChargedLag::default();
        }
        state.progress.set_lag_bytes(is_working.then_some(state.charged_lag.bytes()));

        // Writes stop at the limit, and a replica is always one snapshot further behind.
        let is_behind = state.needs_scan.is_some()
            || state.is_scanning
            || state.stall_reason.is_some()
            || state.lag_bytes() > 3 * self.shared.sizes.index_lag_bytes;
        state.progress.set_behind(is_behind && state.status != IndexerStatus::Dormant);
    }

    /// A position above every write that can have been read from the table so far, and the
    /// transactions below it.
    pub fn horizon(&self) -> (SeqNo, TransactionProgress) {
        let state = self.state();
        (state.horizon, state.transactions)
    }

    /// The term of the copy's last entry below `point`.
    pub fn term_below(&self, point: SeqNo) -> Option<Term> {
        term_below(&self.state().term_history, point)
    }

    /// Whether every change below `point` has been added to the backlog.
    pub fn has_reached(&self, point: SeqNo) -> bool {
        self.state().point >= point
    }

    /// Whether the rows of all pending changes are buffered, so that the table need not be read.
    pub fn has_buffered_rows(&self) -> bool {
        let state = self.state();
        state.needs_scan.is_none() && state.changes.has_rows()
    }

    /// Whether the changes should be indexed before a scan continues. If they outgrew the memory
    /// for their keys, it would take another scan to find them.
    pub fn is_filling_up(&self) -> bool {
        let state = self.state();
        state.needs_scan.is_none()
            && !state.changes.is_empty()
            && self.shared.budgets.primary_keys.is_half_full()
    }

    pub fn source(&self) -> RowSource {
        self.state().source.clone()
    }

    pub fn publish(&self, published: PublishedSnapshot) {
        let mut state = self.state();
        if !state.is_closed {
            state.forced_merges.drop_finished(&published.snapshot);
            state.snapshots.publish(published);
            self.changed.send_replace(());
        }
    }

    /// Drops the published snapshots, so that their files can be removed.
    pub fn unpublish(&self) {
        self.state().snapshots = PublishedSnapshots::default();
    }

    pub fn latest(&self) -> Option<Arc<PublishedSnapshot>> {
        self.state().snapshots.latest.clone()
    }

    /// Records why the indexer cannot catch up, or `None` if it can. Returns whether that is a
    /// change.
    pub fn set_stall_reason(&self, reason: Option<String>) -> bool {
        let state = &mut *self.state();
        let is_change = std::mem::replace(&mut state.stall_reason, reason) != state.stall_reason;
        self.wake_writers(state);
        is_change
    }

    pub fn stall_reason(&self) -> Option<String> {
        self.state().stall_reason.clone()
    }

    pub fn report_damaged_checkpoint(&self) {
        self.state().is_checkpoint_damaged = true;
        self.wakeup.notify_one();
    }

    /// Whether a damaged checkpoint has been reported since the last call.
    pub fn take_checkpoint_damaged(&self) -> bool {
        std::mem::take(&mut self.state().is_checkpoint_damaged)
    }

    /// Returns the time of the last write, or `None` if there is pending work.
    pub fn idle_since(&self) -> Option<Instant> {
        let state = self.state();
        (state.changes.is_empty() && state.needs_scan.is_none()).then_some(state.last_write)
    }

    pub fn last_write(&self) -> Instant {
        self.state().last_write
    }

    /// Whether the latest snapshot is missing, damaged, or behind the table or `mapping`.
    pub fn is_behind(&self, mapping: &Arc<Mapping>) -> bool {
        let state = self.state();
        state.snapshots.latest_at(state.point, mapping).is_none()
    }

    pub fn is_closed(&self) -> bool {
        self.state().is_closed
    }

    pub fn is_primary(&self) -> bool {
        self.state().is_primary
    }

    /// Whether a search is waiting, or there is enough work to fill a segment.
    pub fn is_urgent(&self) -> bool {
        let state = self.state();
        state.waiters > 0
            || state.needs_scan.is_some()
            || state.changes.key_count() >= SEARCH_SEGMENT_DOCUMENTS
    }

    /// Waits for any change. Only the indexer may call this, since each change wakes one task.
    pub async fn await_change(&self) {
        self.wakeup.notified().await;
    }

    /// Returns a handle that wakes [`Self::await_change`].
    pub fn waker(&self) -> Arc<Notify> {
        self.wakeup.clone()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.shared.client.counters().lock(&self.state, Counter::SearchLockWaits)
    }
}
