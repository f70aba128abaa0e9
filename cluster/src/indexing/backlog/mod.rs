//! The state that the state machine, a partition's indexer and its searches share.
//!
//! The state machine's events add changed keys, and the indexer takes them. The indexer publishes
//! snapshots, and searches wait for them.

mod successor;

use std::collections::{BTreeMap, VecDeque};
use std::mem::replace;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use pawl_proto::{IndexId, RowChange, SearchFailure, SeqNo, Term, TermStart, TransactionProgress};
use pawl_search::{IndexSnapshot, Mapping, SegmentMerge};
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::Shared;
use super::buffered_rows::BufferedRows;
use super::forced_merges::ForcedMerges;
use super::row_cursor::RowSource;
use super::segment_store::SegmentNumbers;
use super::snapshots::{PublishedSnapshot, PublishedSnapshots};
use super::usage::Meters;
use crate::log::term_below;
use crate::timing::PRIMARY_INDEXING_DELAY;

pub(super) use self::successor::BuildMode;

/// The work that an indexer must do to bring its index up to `point`.
#[derive(Debug)]
pub(super) struct PendingWork {
    pub source: RowSource,
    /// The keys of the changed documents, in write order.
    pub keys: VecDeque<Bytes>,
    /// The rows of those keys as of `point`. Present only if the copy was the primary, and the node
    /// had memory for the rows, throughout these changes.
    pub buffered_rows: Option<BufferedRows>,
    /// Whether the changed keys are unknown, so that all rows must be compared with the index.
    pub needs_scan: bool,
    pub point: SeqNo,
    /// The transactions below `point`.
    pub transactions: TransactionProgress,
}

struct State {
    work: PendingWork,
    /// The memory that `work.keys` uses, which is also counted in the node's total.
    bytes: usize,
    /// The table contains no entry at or above this position.
    horizon: SeqNo,
    /// The transactions below `horizon`.
    transactions: TransactionProgress,
    term_history: Vec<TermStart>,
    is_primary: bool,
    /// The number of searches that are waiting for a snapshot.
    waiters: usize,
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

pub(super) struct Backlog {
    index: IndexId,
    shared: Arc<Shared>,
    state: Mutex<State>,
    /// Wakes the indexer.
    wakeup: Arc<Notify>,
    /// Wakes the waiting searches.
    changed: watch::Sender<()>,
    pub meters: Meters,
    pub segment_numbers: SegmentNumbers,
}

/// Counts a search as waiting until it is dropped. An indexer with waiters skips its delays.
struct WaiterGuard<'a>(&'a Backlog);

impl Drop for WaiterGuard<'_> {
    fn drop(&mut self) {
        self.0.state().waiters -= 1;
    }
}

/// Cancels the forced merge with this number when it is dropped.
struct ForcedMergeGuard<'a>(&'a Backlog, u64);

impl Drop for ForcedMergeGuard<'_> {
    fn drop(&mut self) {
        self.0.state().forced_merges.cancel(self.1);
        self.0.wakeup.notify_one();
    }
}

impl Backlog {
    pub fn new(index: IndexId, source: RowSource, point: SeqNo, shared: Arc<Shared>) -> Self {
        let work = PendingWork {
            source,
            keys: VecDeque::new(),
            buffered_rows: None,
            needs_scan: false,
            point,
            transactions: TransactionProgress::default(),
        };
        let state = State {
            work,
            bytes: 0,
            horizon: point,
            transactions: TransactionProgress::default(),
            term_history: Vec::new(),
            is_primary: true,
            waiters: 0,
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
            shared,
            state: state.into(),
            wakeup: Arc::default(),
            changed: watch::Sender::default(),
            meters: Meters::default(),
            segment_numbers: SegmentNumbers::default(),
            index,
        }
    }

    pub fn set_role(&self, term_history: Vec<TermStart>, is_primary: bool) {
        let mut state = self.state();
        state.successor.iter().for_each(|it| it.set_role(term_history.clone(), is_primary));
        state.term_history = term_history;
        state.is_primary = is_primary;
        state.snapshots.clear_lagging();
        self.changed.send_replace(());
        self.wakeup.notify_one();
    }

    pub fn set_horizon(&self, horizon: SeqNo, transactions: TransactionProgress) {
        let mut state = self.state();
        state.successor.iter().for_each(|it| it.set_horizon(horizon, transactions));
        state.horizon = horizon;
        state.transactions = transactions;
        if state.work.point == horizon {
            state.work.transactions = transactions;
        }
    }

    /// Adds the changes that have brought the table to `point`.
    ///
    /// If the node's backlogs exceed their memory limit, this one drops its keys and falls back to
    /// a scan. Replicas do so at a quarter of the limit, which leaves most of it to primaries.
    pub fn add(&self, changes: &[RowChange], point: SeqNo) {
        let mut state = self.state();
        if state.is_closed {
            return;
        }
        state.successor.iter().for_each(|it| it.add(changes, point));

        let total = &self.shared.throttle.backlog_bytes;
        let max_bytes =
            self.shared.sizes.search_backlog_bytes / if state.is_primary { 1 } else { 4 };
        let keys: Vec<&[u8]> = changes.iter().map(|change| &*change.key).collect();
        let bytes: usize = keys.iter().map(|key| size_of::<Bytes>() + key.len()).sum();

        // The buffered rows are useful only if they cover every key. They are put back below if
        // that remains true.
        let buffered_rows = state.work.buffered_rows.take().filter(|_| state.is_primary);
        state.work.point = point;
        state.work.transactions = state.transactions;
        if !changes.is_empty() {
            state.last_write = Instant::now();
        }

        if state.work.needs_scan || total.load(Relaxed) + bytes > max_bytes {
            self.fall_back_to_scan(&mut state);
        } else {
            // Copy the keys, so that they do not keep their whole log entries alive.
            let mut key_bytes = Bytes::from(keys.concat());
            state.work.keys.extend(keys.iter().map(|key| key_bytes.split_to(key.len())));
            state.work.buffered_rows =
                buffered_rows.and_then(|buffered_rows| buffered_rows.apply(changes));
            state.bytes += bytes;
            total.fetch_add(bytes, Relaxed);
        }
        self.wakeup.notify_one();
    }

    /// Requests a scan, because the index may lack changes that are not in the backlog.
    pub fn request_scan(&self) {
        self.fall_back_to_scan(&mut self.state());
    }

    /// Puts back the keys of documents that were taken but not indexed. Their rows will be read
    /// from the table.
    pub fn requeue(&self, keys: Vec<Bytes>) {
        let mut state = self.state();
        let bytes: usize = keys.iter().map(|key| size_of::<Bytes>() + key.len()).sum();
        if !state.is_closed {
            state.work.keys = keys.into_iter().chain(state.work.keys.drain(..)).collect();
            state.work.buffered_rows = None;
            state.bytes += bytes;
            self.shared.throttle.backlog_bytes.fetch_add(bytes, Relaxed);
        }
    }

    /// Replaces the source with a new set of lock documents. A scan finds the differences.
    pub fn replace_rows(&self, rows: Arc<BTreeMap<Bytes, Bytes>>, point: SeqNo) {
        let State { work, successor, .. } = &mut *self.state();
        successor.iter().for_each(|it| it.replace_rows(rows.clone(), point));
        work.source = RowSource::Memory(rows);
        work.needs_scan = true;
        work.point = point;
        self.wakeup.notify_one();
    }

    /// Stops the indexer, and turns the waiting searches away.
    pub fn close(&self) {
        self.take();
        let mut state = self.state();
        state.successor.take().inspect(|it| it.close());
        state.is_closed = true;
        state.snapshots = PublishedSnapshots::default();
        self.changed.send_replace(());
        self.wakeup.notify_one();
    }

    /// Takes all pending work, and starts buffering rows afresh.
    pub fn take(&self) -> PendingWork {
        let mut state = self.state();
        self.shared.throttle.backlog_bytes.fetch_sub(std::mem::take(&mut state.bytes), Relaxed);
        let work = &mut state.work;
        let keys = std::mem::take(&mut work.keys);
        let needs_scan = std::mem::take(&mut work.needs_scan);
        let buffered_rows = work.buffered_rows.replace(BufferedRows::new(&self.shared.row_budget));
        PendingWork {
            source: work.source.clone(),
            keys,
            buffered_rows,
            needs_scan,
            point: work.point,
            transactions: work.transactions,
        }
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
        self.state().work.point >= point
    }

    /// Whether the rows of the pending keys are buffered, so that the table need not be read.
    pub fn has_buffered_rows(&self) -> bool {
        self.state().work.buffered_rows.is_some()
    }

    pub fn source(&self) -> RowSource {
        self.state().work.source.clone()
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
        let stall_reason = &mut self.state().stall_reason;
        std::mem::replace(stall_reason, reason) != *stall_reason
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
        (state.work.keys.is_empty() && !state.work.needs_scan).then_some(state.last_write)
    }

    /// Whether the latest snapshot is missing, damaged, or behind the table or `mapping`.
    pub fn is_behind(&self, mapping: &Arc<Mapping>) -> bool {
        let state = self.state();
        state.snapshots.latest_at(state.work.point, mapping).is_none()
    }

    pub fn is_closed(&self) -> bool {
        self.state().is_closed
    }

    pub fn is_primary(&self) -> bool {
        self.state().is_primary
    }

    pub fn has_waiters(&self) -> bool {
        self.waiter_count() > 0
    }

    pub fn waiter_count(&self) -> usize {
        self.state().waiters
    }

    pub fn has_forced_merges(&self) -> bool {
        !self.state().forced_merges.is_empty()
    }

    pub fn forced_merges(&self, snapshot: &IndexSnapshot) -> Vec<SegmentMerge> {
        self.state().forced_merges.remaining(snapshot)
    }

    /// Plans a requested merge. The caller must have no merge running.
    pub fn plan_forced_merges(&self, snapshot: &IndexSnapshot) {
        if self.state().forced_merges.plan(snapshot) {
            self.changed.send_replace(());
        }
    }

    /// Has the segments merged down to `max_segments`, without their deleted documents, and waits
    /// until that is done and no other merge is due. Returns `None` if the copy is closed or is no
    /// longer the primary.
    pub async fn force_merge(&self, max_segments: usize) -> Option<()> {
        let mut changes = self.changed.subscribe();
        let request = self.state().forced_merges.request(max_segments);
        let _guard = ForcedMergeGuard(self, request);
        self.wakeup.notify_one();
        loop {
            {
                let state = self.state();
                let latest = state.snapshots.latest.as_ref().filter(|_| state.is_primary)?;
                if state.forced_merges.is_finished(request)
                    && latest.snapshot.next_merge().is_none()
                {
                    return Some(());
                }
            }
            changes.changed().await.ok()?;
        }
    }

    /// Whether a search is waiting, or a primary has enough work to fill a segment.
    pub fn is_urgent(&self) -> bool {
        let state = self.state();
        let is_large = state.work.needs_scan
            || state.work.keys.len() >= crate::limits::SEARCH_SEGMENT_DOCUMENTS;
        state.waiters > 0 || (state.is_primary && is_large)
    }

    /// Waits for any change. Only the indexer may call this, since each change wakes one task.
    pub async fn await_change(&self) {
        self.wakeup.notified().await;
    }

    /// Returns a handle that wakes [`Self::await_change`].
    pub fn waker(&self) -> Arc<Notify> {
        self.wakeup.clone()
    }

    /// Waits for a snapshot that has reached `point` and uses the current mapping. Returns `None`
    /// if the index is deleted first, or if the copy is closed or is no longer the primary.
    pub async fn await_snapshot(
        &self,
        point: SeqNo,
        may_lag: bool,
    ) -> Option<Arc<PublishedSnapshot>> {
        self.wait_for(|snapshots, mapping| snapshots.select(point, may_lag, mapping)).await
    }

    /// Like [`Self::await_snapshot`], for a snapshot that will not be searched. It may have part of
    /// a transaction.
    pub async fn await_indexed(&self, point: SeqNo) -> Option<Arc<PublishedSnapshot>> {
        let point = point.max(self.state().work.point);
        self.wait_for(|snapshots, mapping| snapshots.latest_at(point, mapping).cloned()).await
    }

    /// Waits until the index has reached `point`, and is nearly current. Each snapshot lacks the
    /// writes that were made while it was built, so this waits for further ones while they get
    /// quicker.
    pub async fn catch_up(&self, point: SeqNo) -> Option<()> {
        let mut previous = Duration::MAX;
        loop {
            let start = Instant::now();
            self.await_indexed(point).await?;
            let elapsed = start.elapsed();
            if elapsed <= PRIMARY_INDEXING_DELAY || elapsed >= replace(&mut previous, elapsed) {
                return Some(());
            }
        }
    }

    async fn wait_for(
        &self,
        select: impl Fn(&mut PublishedSnapshots, &Arc<Mapping>) -> Option<Arc<PublishedSnapshot>>,
    ) -> Option<Arc<PublishedSnapshot>> {
        // Subscribe before the first check, so that no publication is missed.
        let mut changes = self.changed.subscribe();
        let mut waiter = None;
        loop {
            let mapping = self.mapping()?;
            {
                let mut state = self.state();
                if state.is_closed || !state.is_primary {
                    return None;
                }
                if let Some(selected) = select(&mut state.snapshots, &mapping) {
                    return Some(selected);
                }
                waiter.get_or_insert_with(|| {
                    state.waiters += 1;
                    WaiterGuard(self)
                });
            }

            self.wakeup.notify_one();
            changes.changed().await.ok()?;
        }
    }

    fn fall_back_to_scan(&self, state: &mut State) {
        (state.work.keys, state.work.needs_scan) = (VecDeque::new(), true);
        self.shared.throttle.backlog_bytes.fetch_sub(std::mem::take(&mut state.bytes), Relaxed);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
