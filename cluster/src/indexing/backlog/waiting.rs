//! The waits of searches, forced merges and replicas for a snapshot.

use std::mem::replace;
use std::sync::Arc;
use std::time::Duration;

use pawl_proto::{OfferRequest, SeqNo};
use pawl_search::{IndexSnapshot, Mapping, SegmentMerge};
use tokio::time::Instant;

use super::Backlog;
use crate::indexing::snapshots::{PublishedSnapshot, PublishedSnapshots};
use crate::timing::PRIMARY_INDEXING_DELAY;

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
    pub fn has_waiters(&self) -> bool {
        self.waiter_count() > 0
    }

    /// Whether a search or a replica needs the index, even if its mapping is disabled.
    pub fn is_needed(&self) -> bool {
        let state = self.state();
        state.waiters > 0 || state.is_awaited_by_replica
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
        if self.state().forced_merges.plan(snapshot, self.shared.merge_limits()) {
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
                    && latest.snapshot.next_merge(self.shared.merge_limits(), &[]).is_none()
                {
                    return Some(());
                }
            }
            changes.changed().await.ok()?;
        }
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
        let point = point.max(self.state().point);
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

    /// Waits for a snapshot that a replica asks for. This does not hurry the indexer.
    pub async fn await_offer(&self, request: OfferRequest) -> Option<Arc<PublishedSnapshot>> {
        let mut changes = self.changed.subscribe();
        loop {
            let is_wanted = |it: &Arc<PublishedSnapshot>| {
                it.point >= request.min_point
                    && Some(it.version) != request.known_version
                    && !it.snapshot.is_damaged()
            };
            let wanted = self.latest().filter(is_wanted);
            if wanted.is_some() || !request.should_wait || !self.is_primary() {
                return wanted;
            }
            if !replace(&mut self.state().is_awaited_by_replica, true) {
                self.wakeup.notify_one();
            }
            changes.changed().await.ok()?;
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
}
