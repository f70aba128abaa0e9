//! The task that keeps one partition's search index up to date with its rows.
//!
//! On a primary it [builds](refresh) and merges segments, and on a [`replica`] it fetches them.
//! This file has what both roles share: startup, the change of role, publishing and checkpoints.
//!
//! A copy turns its waiting searches away when it stops being the primary, and searches on a new
//! primary wait for the end of the log that it took over.

mod refresh;
mod replica;

use std::ops::Range;
use std::sync::Arc;

use futures::FutureExt;
use pawl_proto::{SeqNo, TransactionProgress};
use pawl_search::{Error, IndexSnapshot, LogCoverage, Mapping};
use tokio::time::{Instant, sleep, sleep_until};

use super::Shared;
use super::backlog::{Backlog, IndexerStatus};
use super::merge_scheduler::{MergeResult, MergeScheduler};
use super::row_cursor::{RowCursor, RowSource};
use super::segment_store::SegmentStore;
use super::shortage::SpaceShortage;
use super::snapshots::PublishedSnapshot;
use crate::counters::Counter;
use crate::timing::INDEXING_RETRY_INTERVAL;

struct Indexer {
    /// The role in which the indexer is working, which may lag behind the backlog's.
    is_primary: bool,
    /// Whether the index has been searched, or has needed segments for another reason.
    is_used: bool,
    /// Whether the snapshot is exactly as of the backlog's first change.
    is_exact: bool,
    backlog: Arc<Backlog>,
    shared: Arc<Shared>,
    segment_store: SegmentStore,
    snapshot: IndexSnapshot,
    /// The mapping that all of the snapshot's segments are compatible with.
    mapping: Arc<Mapping>,
    /// The snapshot includes every write below this position. `None` while the snapshot must not be
    /// published: before the first refresh, during a refresh, and during a shortage.
    point: Option<SeqNo>,
    /// Every row that the snapshot has from the table was written below this position.
    horizon: SeqNo,
    /// The transactions that the snapshot may have, whole or in part.
    transactions: TransactionProgress,
    cursor: RowCursor,
    refresh_start: Instant,
    merge_scheduler: MergeScheduler,
    /// Set while the snapshot lacks documents because the disk had no space for them.
    shortage: Option<SpaceShortage>,
    /// The earliest time for the next repair. Without this limit, a disk that damages every file
    /// would keep a core busy.
    next_repair: Instant,
}

/// Why an indexer has stopped working in its role.
enum StopReason {
    Closed,
    RoleChanged,
    Failed(Error),
}

impl From<Error> for StopReason {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Runs an indexer until its backlog is closed. `pending` is the range of entries that the log
/// holds and the table does not have yet, which will be the backlog's first changes.
pub(super) async fn run(pending: Range<SeqNo>, backlog: Arc<Backlog>, shared: Arc<Shared>) {
    let mut indexer = Indexer::new(backlog, shared);
    indexer.load(pending).await;

    indexer.run().await;
}

/// Runs the indexer of a [successor](super::remap), which starts with no segments.
///
/// It reads nothing until the table has reached `point`. Otherwise the remap could fail on a
/// document that a client had already corrected or deleted.
pub(super) async fn run_successor(point: SeqNo, backlog: Arc<Backlog>, shared: Arc<Shared>) {
    while !backlog.has_reached(point) && !backlog.is_closed() {
        backlog.await_change().await;
    }

    Indexer::new(backlog, shared).run().await;
}

impl Indexer {
    fn new(backlog: Arc<Backlog>, shared: Arc<Shared>) -> Self {
        let store = if let RowSource::Store(store) = backlog.source() { Some(store) } else { None };

        Self {
            is_primary: false,
            is_used: backlog.is_successor(),
            is_exact: false,
            segment_store: SegmentStore::new(store, backlog.waker(), shared.clone()),
            merge_scheduler: MergeScheduler::new(shared.clone(), backlog.clone()),
            backlog,
            shared,
            snapshot: IndexSnapshot::default(),
            mapping: Arc::default(),
            point: None,
            horizon: SeqNo(0),
            transactions: TransactionProgress::default(),
            cursor: RowCursor::default(),
            refresh_start: Instant::now(),
            shortage: None,
            next_repair: Instant::now(),
        }
    }

    async fn run(mut self) {
        while !self.backlog.is_closed() {
            self.adopt_role();
            let result = match self.is_primary {
                true => self.wait_and_refresh().await,
                false => self.follow_primary().await,
            };
            match result {
                Ok(()) => {}
                Err(StopReason::RoleChanged) => self.abandon_work(),
                Err(StopReason::Closed) => break,
                Err(StopReason::Failed(error)) => {
                    let partition = self.backlog.partition;
                    tracing::error!(?partition, %error, "indexing failed; rebuilding the search index");
                    self.clear().await;
                    self.backlog.request_scan();
                    self.backlog.set_status(IndexerStatus::Blocked);
                    sleep(INDEXING_RETRY_INTERVAL).await;
                }
            }
        }
        self.clear().await;
    }

    fn adopt_role(&mut self) {
        if self.is_primary != self.backlog.is_primary() {
            self.is_primary = !self.is_primary;
            self.abandon_work();
            self.end_stall();
            self.point.take_if(|_| self.is_primary);
        }
    }

    /// Leaves the rest of a pass, or the documents that a shortage has skipped, to a scan.
    fn abandon_work(&mut self) {
        if self.shortage.take().is_some() | !std::mem::take(&mut self.cursor).is_done() {
            self.backlog.request_scan();
        }
        self.is_exact = false;
        self.merge_scheduler.abort();
        self.backlog.end_pass();
    }

    fn check_role(&self) -> Result<(), StopReason> {
        if self.backlog.is_closed() {
            Err(StopReason::Closed)
        } else if self.backlog.is_primary() != self.is_primary {
            Err(StopReason::RoleChanged)
        } else {
            Ok(())
        }
    }

    /// Resumes from the checkpoint if possible. Otherwise the backlog's initial scan remains.
    async fn load(&mut self, pending: Range<SeqNo>) {
        let coverage;
        (self.snapshot, coverage) = self.segment_store.load(pending).await;
        self.is_used = self.snapshot.segments().next().is_some();
        if let Some(coverage) = coverage
            && await_table(&self.backlog, coverage).await
        {
            self.shared.client.counters().increment(Counter::IndicesResumed);
            self.horizon = coverage.horizon;
            self.backlog.skip_to(coverage.point);
        } else {
            self.segment_store.remove_checkpoint().await;
        }
    }

    /// Returns whether indexing is deferred because the mapping is disabled. Such an index is a
    /// plain document store until it is first searched.
    fn update_dormancy(&self) -> Result<bool, StopReason> {
        let is_disabled = self.current_mapping()?.is_disabled();
        let is_dormant = is_disabled && !self.is_used && !self.backlog.is_needed();
        self.backlog.set_status(if is_dormant {
            IndexerStatus::Dormant
        } else {
            IndexerStatus::Working
        });
        Ok(is_dormant)
    }

    fn current_mapping(&self) -> Result<Arc<Mapping>, StopReason> {
        self.backlog.mapping().filter(|_| !self.backlog.is_closed()).ok_or(StopReason::Closed)
    }

    /// Discards the snapshot, the checkpoint and their files.
    async fn clear(&mut self) {
        self.abandon_work();
        self.snapshot = IndexSnapshot::default();
        self.point = None;
        self.segment_store.remove_checkpoint().await;
        self.remove_unused();
    }

    /// Drops the damaged segments. One fault often damages several files, so all are verified
    /// first.
    async fn remove_damaged(&mut self) {
        for segment in self.snapshot.segments() {
            let segment = segment.clone();
            self.shared.reshape_pool.run(move || segment.verify_all()).await.ok();
        }
        self.snapshot.drop_damaged();
        self.segment_store.remove_checkpoint().await;
        self.next_repair = Instant::now() + INDEXING_RETRY_INTERVAL;
    }

    async fn await_event_until(&mut self, deadline: Instant) -> Result<(), StopReason> {
        tokio::select! {
            biased;
            () = sleep_until(deadline) => Ok(()),
            result = self.await_event() => result,
        }
    }

    /// On a primary, waits until something may have changed, and handles merges that finish or
    /// become due in the meantime. Callers recheck their condition in a loop.
    async fn await_event(&mut self) -> Result<(), StopReason> {
        self.check_role()?;
        self.start_merge();
        let files = self.segment_store.files();
        let next_merge = self.merge_scheduler.next_start(&self.snapshot, files, self.idle_since());
        tokio::select! {
            biased;
            () = self.backlog.await_change() => {}
            () = self.shared.storage.space.became_low() => {}
            Some(merged) = self.merge_scheduler.finish() => {
                self.finish_merge(merged)?;
                self.publish();
            }
            () = self.segment_store.await_checkpoint_due(), if self.point.is_some() => {}
            () = sleep_until(next_merge.unwrap_or_else(Instant::now)), if next_merge.is_some() => {}
        }
        self.check_role()
    }

    /// Installs the results of finished merges, and starts the next.
    fn poll_merges(&mut self) -> Result<(), StopReason> {
        if let Some(merged) = self.merge_scheduler.finish().now_or_never().flatten() {
            self.finish_merge(merged)?;
        }
        self.remove_unused();
        self.start_merge();
        Ok(())
    }

    fn start_merge(&mut self) {
        let idle_since = self.idle_since();
        self.merge_scheduler.start(&self.snapshot, self.segment_store.files(), idle_since);
    }

    /// Returns the time of the last write, or `None` if some writes are not indexed yet.
    fn idle_since(&self) -> Option<Instant> {
        self.backlog.idle_since().filter(|_| self.cursor.is_done())
    }

    fn finish_merge(&mut self, merged: MergeResult) -> Result<(), StopReason> {
        if let Some((merge, segment)) = merged? {
            self.snapshot.finish_merge(&merge, self.segment_store.register(segment));
            self.shared.client.counters().increment(Counter::SegmentsMerged);
        }
        self.poll_merges()
    }

    /// Publishes the snapshot, unless a refresh is under way. During a shortage it claims no write
    /// and no mapping, so no search uses it. Replicas that lack space do, to follow the merges.
    fn publish(&mut self) {
        let (point, horizon, mapping) = match (self.point, &self.shortage) {
            (Some(point), None) => {
                self.end_stall();
                // A store has one checkpoint, and that belongs to the index that searches use.
                if !self.backlog.is_successor() {
                    self.segment_store.mark_dirty(&self.snapshot);
                }
                (point, self.horizon.max(point), self.mapping.clone())
            }
            (None, Some(_)) => (SeqNo(0), self.backlog.horizon().0, Arc::default()),
            (None, None) => return,
            (Some(_), Some(_)) => unreachable!("an incomplete snapshot has no point"),
        };
        self.backlog.publish(PublishedSnapshot {
            snapshot: self.snapshot.clone(),
            point,
            horizon,
            transactions: self.transactions,
            mapping,
            version: self.shared.client.random(),
        });
    }

    async fn checkpoint_if_due(&mut self) {
        if self.backlog.take_checkpoint_damaged() {
            self.segment_store.replace_damaged_checkpoint().await;
        }
        if let Some(point) = self.point.filter(|_| self.segment_store.is_checkpoint_due()) {
            let horizon = self.horizon.max(point);
            let coverage = LogCoverage { point, horizon, term: self.backlog.term_below(horizon) };
            self.segment_store.write_checkpoint(&self.snapshot, coverage).await;
            self.remove_unused();
        }
    }

    fn remove_unused(&mut self) {
        self.segment_store.release_unused_files(&self.snapshot);
    }
}

/// Waits until the table has caught up with a snapshot from a checkpoint or an offer. Indexing
/// from the table any earlier would replace documents with older versions.
///
/// Returns whether the table got there through the same writes that the snapshot contains. A
/// salvage may have discarded those writes, in which case the term at the horizon differs.
async fn await_table(backlog: &Backlog, coverage: LogCoverage) -> bool {
    while backlog.term_below(coverage.horizon) == coverage.term && !backlog.is_closed() {
        if backlog.has_reached(coverage.horizon) {
            return true;
        }
        backlog.await_change().await;
    }
    false
}
