//! What lies between the machine, a lane's follower and the searches that wait for it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use pawl_proto::{RowChange, SeqNo, Term, TermStart};
use pawl_search::Mapping;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::Shared;
use super::buffered_rows::BufferedRows;
use super::row_cursor::RowSource;
use super::snapshots::{PublishedSnapshot, PublishedSnapshots};
use crate::log::term_below;

/// What a follower has to do to come to `point`.
#[derive(Debug)]
pub(super) struct PendingWork {
    pub source: RowSource,
    /// The documents that have changed, in the order of their writes.
    pub keys: VecDeque<Bytes>,
    /// Their rows at `point`, if the copy has led and the node has had room all along.
    pub buffered_rows: Option<BufferedRows>,
    /// It is not known which have changed, so all must be compared with the index.
    pub needs_scan: bool,
    pub point: SeqNo,
}

#[derive(Debug)]
struct State {
    work: PendingWork,
    bytes: usize,
    /// The table has no entry from here on.
    horizon: SeqNo,
    term_history: Vec<TermStart>,
    is_primary: bool,
    waiters: usize,
    is_closed: bool,
    snapshots: PublishedSnapshots,
    last_write: Instant,
    /// Why the follower cannot catch up.
    stall_reason: Option<String>,
    is_checkpoint_damaged: bool,
}

pub(super) struct Backlog {
    shared: Arc<Shared>,
    state: Mutex<State>,
    /// Wakes the follower.
    wakeup: Arc<Notify>,
    /// Wakes the searches.
    changed: watch::Sender<()>,
}

/// A search that waits, and so makes the follower hurry.
struct WaiterGuard<'a>(&'a Backlog);

impl Drop for WaiterGuard<'_> {
    fn drop(&mut self) {
        self.0.state().waiters -= 1;
    }
}

impl Backlog {
    pub fn new(source: RowSource, point: SeqNo, shared: Arc<Shared>) -> Self {
        let work = PendingWork {
            source,
            keys: VecDeque::new(),
            buffered_rows: None,
            needs_scan: false,
            point,
        };
        let state = State {
            work,
            bytes: 0,
            horizon: point,
            term_history: Vec::new(),
            is_primary: true,
            waiters: 0,
            is_closed: false,
            snapshots: PublishedSnapshots::default(),
            last_write: Instant::now(),
            stall_reason: None,
            is_checkpoint_damaged: false,
        };
        Self {
            shared,
            state: state.into(),
            wakeup: Arc::default(),
            changed: watch::Sender::default(),
        }
    }

    pub fn set_role(&self, term_history: Vec<TermStart>, is_primary: bool) {
        let mut state = self.state();
        (state.term_history, state.is_primary) = (term_history, is_primary);
        state.snapshots.clear_lagging();
        self.changed.send_replace(());
        self.wakeup.notify_one();
    }

    pub fn set_horizon(&self, horizon: SeqNo) {
        self.state().horizon = horizon;
    }

    /// When the node's backlogs are full, the keys are forgotten and a scan will find them. Replicas
    /// leave most of the room to primaries.
    pub fn add(&self, changes: &[RowChange], point: SeqNo) {
        let (mut state, total) = (self.state(), &self.shared.throttle.backlog_bytes);
        let max_bytes =
            self.shared.sizes.search_backlog_bytes / if state.is_primary { 1 } else { 4 };
        let keys: Vec<&[u8]> = changes.iter().map(|change| &*change.key).collect();
        let bytes: usize = keys.iter().map(|key| size_of::<Bytes>() + key.len()).sum();
        let buffered_rows = state.work.buffered_rows.take().filter(|_| state.is_primary);
        state.work.point = point;
        if !changes.is_empty() {
            state.last_write = Instant::now();
        }
        if state.work.needs_scan || total.load(Relaxed) + bytes > max_bytes {
            self.fall_back_to_scan(&mut state);
        } else {
            // Copied, so that a key does not pin the whole entry that it came in.
            let mut key_bytes = Bytes::from(keys.concat());
            state.work.keys.extend(keys.iter().map(|key| key_bytes.split_to(key.len())));
            state.work.buffered_rows =
                buffered_rows.and_then(|buffered_rows| buffered_rows.apply(changes));
            state.bytes += bytes;
            total.fetch_add(bytes, Relaxed);
        }
        self.wakeup.notify_one();
    }

    /// Says that the index may lack changes from before the backlog began.
    pub fn request_scan(&self) {
        self.fall_back_to_scan(&mut self.state());
    }

    /// Adds the keys of documents that were taken but not indexed. Their rows are read from the table.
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

    pub fn replace_rows(&self, rows: Arc<BTreeMap<Bytes, Bytes>>, point: SeqNo) {
        let work = &mut self.state().work;
        (work.source, work.needs_scan, work.point) = (RowSource::Memory(rows), true, point);
        self.wakeup.notify_one();
    }

    pub fn close(&self) {
        self.take();
        let mut state = self.state();
        (state.is_closed, state.snapshots) = (true, PublishedSnapshots::default());
        self.changed.send_replace(());
        self.wakeup.notify_one();
    }

    /// Empties it.
    pub fn take(&self) -> PendingWork {
        let mut state = self.state();
        self.shared.throttle.backlog_bytes.fetch_sub(std::mem::take(&mut state.bytes), Relaxed);
        let work = &mut state.work;
        let (keys, needs_scan) =
            (std::mem::take(&mut work.keys), std::mem::take(&mut work.needs_scan));
        let buffered_rows = work.buffered_rows.replace(BufferedRows::new(&self.shared.row_budget));
        PendingWork {
            source: work.source.clone(),
            keys,
            buffered_rows,
            needs_scan,
            point: work.point,
        }
    }

    /// Whatever has been read so far was written below this.
    pub fn horizon(&self) -> SeqNo {
        self.state().horizon
    }

    /// The term of the copy's last entry below `point`.
    pub fn term_below(&self, point: SeqNo) -> Option<Term> {
        term_below(&self.state().term_history, point)
    }

    /// Whether it holds every change below `point` that has not been taken.
    pub fn has_reached(&self, point: SeqNo) -> bool {
        self.state().work.point >= point
    }

    /// Whether its work can be done without the table.
    pub fn has_buffered_rows(&self) -> bool {
        self.state().work.buffered_rows.is_some()
    }

    pub fn source(&self) -> RowSource {
        self.state().work.source.clone()
    }

    pub fn publish(&self, published: PublishedSnapshot) {
        let mut state = self.state();
        if !state.is_closed {
            state.snapshots.publish(published);
            self.changed.send_replace(());
        }
    }

    /// Drops the published views, so that their files can be removed.
    pub fn unpublish(&self) {
        self.state().snapshots = PublishedSnapshots::default();
    }

    pub fn latest(&self) -> Option<Arc<PublishedSnapshot>> {
        self.state().snapshots.latest.clone()
    }

    /// Says why the follower cannot catch up, or that it can. Returns whether that is a change.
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

    /// Whether that has been reported since the last call.
    pub fn take_checkpoint_damaged(&self) -> bool {
        std::mem::take(&mut self.state().is_checkpoint_damaged)
    }

    /// When the last document was written. There is no such time while it holds work.
    pub fn idle_since(&self) -> Option<Instant> {
        let state = self.state();
        (state.work.keys.is_empty() && !state.work.needs_scan).then_some(state.last_write)
    }

    /// Whether the index is behind the table, or behind `mapping`, or damaged.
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
        self.state().waiters > 0
    }

    /// Whether a search waits, or a primary has enough for a whole segment.
    pub fn is_urgent(&self) -> bool {
        let state = self.state();
        let is_large = state.work.needs_scan
            || state.work.keys.len() >= crate::limits::SEARCH_SEGMENT_DOCUMENTS;
        state.waiters > 0 || (state.is_primary && is_large)
    }

    /// Ends after any change. Only the follower may wait for it.
    pub async fn await_change(&self) {
        self.wakeup.notified().await;
    }

    /// A handle that ends [`Self::news`].
    pub fn waker(&self) -> Arc<Notify> {
        self.wakeup.clone()
    }

    /// The index once it has come to `point`, and is in step with the index's `mapping`. There is
    /// none if the copy goes first, or stops leading.
    pub async fn await_snapshot(
        &self,
        point: SeqNo,
        may_lag: bool,
        mapping: impl Fn() -> Option<Arc<Mapping>>,
    ) -> Option<Arc<PublishedSnapshot>> {
        let (mut changes, mut waiter) = (self.changed.subscribe(), None);
        loop {
            let mapping = mapping()?;
            {
                let mut state = self.state();
                if state.is_closed || !state.is_primary {
                    return None;
                }
                if let Some(selected) = state.snapshots.select(point, may_lag, &mapping) {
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
