//! What lies between the machine, a lane's follower and the searches that wait for it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use pawl_proto::{Change, SeqNo, Term, TermStart};
use pawl_search::Mapping;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::Shared;
use super::carried::Carried;
use super::reading::Source;
use super::views::{Published, Views};
use crate::shard::term_below;

/// What a follower has to do to come to `point`.
#[derive(Debug)]
pub(super) struct Work {
    pub source: Source,
    /// The documents that have changed, in the order of their writes.
    pub keys: VecDeque<Bytes>,
    /// Their rows at `point`, if the copy has led and the node has had room all along.
    pub carried: Option<Carried>,
    /// It is not known which have changed, so all must be compared with the index.
    pub needs_scan: bool,
    pub point: SeqNo,
}

#[derive(Debug)]
struct State {
    work: Work,
    bytes: usize,
    /// The table has no entry from here on.
    horizon: SeqNo,
    history: Vec<TermStart>,
    leads: bool,
    waiters: usize,
    is_closed: bool,
    views: Views,
    last_write: Instant,
    /// Why the follower cannot catch up.
    stall: Option<String>,
    is_bookmark_damaged: bool,
}

pub(super) struct Backlog {
    shared: Arc<Shared>,
    state: Mutex<State>,
    /// Wakes the follower.
    news: Arc<Notify>,
    /// Wakes the searches.
    changed: watch::Sender<()>,
}

/// A search that waits, and so makes the follower hurry.
struct Waiter<'a>(&'a Backlog);

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.state().waiters -= 1;
    }
}

impl Backlog {
    pub fn new(source: Source, point: SeqNo, shared: Arc<Shared>) -> Self {
        let work = Work { source, keys: VecDeque::new(), carried: None, needs_scan: false, point };
        let state = State {
            work,
            bytes: 0,
            horizon: point,
            history: Vec::new(),
            leads: true,
            waiters: 0,
            is_closed: false,
            views: Views::default(),
            last_write: Instant::now(),
            stall: None,
            is_bookmark_damaged: false,
        };
        Self {
            shared,
            state: state.into(),
            news: Arc::default(),
            changed: watch::Sender::default(),
        }
    }

    pub fn set_role(&self, history: Vec<TermStart>, leads: bool) {
        let mut state = self.state();
        (state.history, state.leads) = (history, leads);
        state.views.forget_lagging();
        self.changed.send_replace(());
        self.news.notify_one();
    }

    pub fn set_horizon(&self, horizon: SeqNo) {
        self.state().horizon = horizon;
    }

    /// When the node's backlogs are full, the keys are forgotten and a scan will find them. Replicas
    /// leave most of the room to primaries.
    pub fn add(&self, changes: &[Change], point: SeqNo) {
        let (mut state, total) = (self.state(), &self.shared.pace.backlog_bytes);
        let room = self.shared.sizes.search_backlog_bytes / if state.leads { 1 } else { 4 };
        let keys: Vec<&[u8]> = changes.iter().map(|change| &*change.key).collect();
        let bytes: usize = keys.iter().map(|key| size_of::<Bytes>() + key.len()).sum();
        let carried = state.work.carried.take().filter(|_| state.leads);
        state.work.point = point;
        if !changes.is_empty() {
            state.last_write = Instant::now();
        }
        if state.work.needs_scan || total.load(Relaxed) + bytes > room {
            self.forget_keys(&mut state);
        } else {
            // Copied, so that a key does not pin the whole entry that it came in.
            let mut copies = Bytes::from(keys.concat());
            state.work.keys.extend(keys.iter().map(|key| copies.split_to(key.len())));
            state.work.carried = carried.and_then(|carried| carried.with(changes));
            state.bytes += bytes;
            total.fetch_add(bytes, Relaxed);
        }
        self.news.notify_one();
    }

    /// Says that the index may lack changes from before the backlog began.
    pub fn demand_scan(&self) {
        self.forget_keys(&mut self.state());
    }

    /// Adds the keys of documents that were taken but not indexed. Their rows are read from the table.
    pub fn put_back(&self, keys: Vec<Bytes>) {
        let mut state = self.state();
        let bytes: usize = keys.iter().map(|key| size_of::<Bytes>() + key.len()).sum();
        if !state.is_closed {
            state.work.keys = keys.into_iter().chain(state.work.keys.drain(..)).collect();
            state.work.carried = None;
            state.bytes += bytes;
            self.shared.pace.backlog_bytes.fetch_add(bytes, Relaxed);
        }
    }

    pub fn replace(&self, rows: Arc<BTreeMap<Bytes, Bytes>>, point: SeqNo) {
        let work = &mut self.state().work;
        (work.source, work.needs_scan, work.point) = (Source::Memory(rows), true, point);
        self.news.notify_one();
    }

    pub fn close(&self) {
        self.take();
        let mut state = self.state();
        (state.is_closed, state.views) = (true, Views::default());
        self.changed.send_replace(());
        self.news.notify_one();
    }

    /// Empties it.
    pub fn take(&self) -> Work {
        let mut state = self.state();
        self.shared.pace.backlog_bytes.fetch_sub(std::mem::take(&mut state.bytes), Relaxed);
        let work = &mut state.work;
        let (keys, needs_scan) =
            (std::mem::take(&mut work.keys), std::mem::take(&mut work.needs_scan));
        let carried = work.carried.replace(Carried::new(&self.shared.room));
        Work { source: work.source.clone(), keys, carried, needs_scan, point: work.point }
    }

    /// Whatever has been read so far was written below this.
    pub fn horizon(&self) -> SeqNo {
        self.state().horizon
    }

    /// The term of the copy's last entry below `point`.
    pub fn term_below(&self, point: SeqNo) -> Option<Term> {
        term_below(&self.state().history, point)
    }

    /// Whether it holds every change below `point` that has not been taken.
    pub fn has_reached(&self, point: SeqNo) -> bool {
        self.state().work.point >= point
    }

    /// Whether its work can be done without the table.
    pub fn is_carried(&self) -> bool {
        self.state().work.carried.is_some()
    }

    pub fn source(&self) -> Source {
        self.state().work.source.clone()
    }

    pub fn publish(&self, published: Published) {
        let mut state = self.state();
        if !state.is_closed {
            state.views.publish(published);
            self.changed.send_replace(());
        }
    }

    /// Drops the published views, so that their files can be removed.
    pub fn withdraw(&self) {
        self.state().views = Views::default();
    }

    pub fn latest(&self) -> Option<Arc<Published>> {
        self.state().views.latest.clone()
    }

    /// Says why the follower cannot catch up, or that it can. Returns whether that is a change.
    pub fn set_stall(&self, reason: Option<String>) -> bool {
        let stall = &mut self.state().stall;
        std::mem::replace(stall, reason) != *stall
    }

    pub fn stall(&self) -> Option<String> {
        self.state().stall.clone()
    }

    pub fn report_damaged_bookmark(&self) {
        self.state().is_bookmark_damaged = true;
        self.news.notify_one();
    }

    /// Whether that has been reported since the last call.
    pub fn take_damaged_bookmark(&self) -> bool {
        std::mem::take(&mut self.state().is_bookmark_damaged)
    }

    /// When the last document was written. There is no such time while it holds work.
    pub fn idle_since(&self) -> Option<Instant> {
        let state = self.state();
        (state.work.keys.is_empty() && !state.work.needs_scan).then_some(state.last_write)
    }

    /// Whether the index is behind the table, or behind `mapping`, or damaged.
    pub fn is_behind(&self, mapping: &Arc<Mapping>) -> bool {
        let state = self.state();
        state.views.latest_at(state.work.point, mapping).is_none()
    }

    pub fn is_closed(&self) -> bool {
        self.state().is_closed
    }

    pub fn leads(&self) -> bool {
        self.state().leads
    }

    pub fn is_awaited(&self) -> bool {
        self.state().waiters > 0
    }

    /// Whether a search waits, or a primary has enough for a whole segment.
    pub fn is_urgent(&self) -> bool {
        let state = self.state();
        let is_large =
            state.work.needs_scan || state.work.keys.len() >= crate::limits::SEGMENT_DOCUMENTS;
        state.waiters > 0 || (state.leads && is_large)
    }

    /// Ends after any change. Only the follower may wait for it.
    pub async fn news(&self) {
        self.news.notified().await;
    }

    /// A handle that ends [`Self::news`].
    pub fn waker(&self) -> Arc<Notify> {
        self.news.clone()
    }

    /// The index once it has come to `point`, and is in step with the index's `mapping`. There is
    /// none if the copy goes first, or stops leading.
    pub async fn reach(
        &self,
        point: SeqNo,
        may_lag: bool,
        mapping: impl Fn() -> Option<Arc<Mapping>>,
    ) -> Option<Arc<Published>> {
        let (mut changes, mut waiter) = (self.changed.subscribe(), None);
        loop {
            let mapping = mapping()?;
            {
                let mut state = self.state();
                if state.is_closed || !state.leads {
                    return None;
                }
                if let Some(shown) = state.views.show(point, may_lag, &mapping) {
                    return Some(shown);
                }
                waiter.get_or_insert_with(|| {
                    state.waiters += 1;
                    Waiter(self)
                });
            }
            self.news.notify_one();
            changes.changed().await.ok()?;
        }
    }

    fn forget_keys(&self, state: &mut State) {
        (state.work.keys, state.work.needs_scan) = (VecDeque::new(), true);
        self.shared.pace.backlog_bytes.fetch_sub(std::mem::take(&mut state.bytes), Relaxed);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
