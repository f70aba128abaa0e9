//! The task that keeps one partition's search index up to date with its rows.
//!
//! The indexer works in *refreshes*, and publishes its snapshot only at the end of one. A refresh
//! consists of one or more *passes*. Each pass takes the whole backlog, and indexes it one segment
//! at a time.
//!
//! # Exact snapshots
//!
//! A search should see the partition as it was at one position in the log. Two positions describe a
//! snapshot: it includes every write below its *point*, and the rows that it has read from the
//! table were all written below its *horizon*. It is exact if the point has reached the horizon.
//!
//! A pass over [buffered rows](super::buffered_rows) produces an exact snapshot. A pass that reads
//! the table may see some later writes and miss others, which raises the horizon. So a second pass
//! follows, over the rows that were buffered in the meantime. If there was no memory for those
//! rows, the snapshot is published as inexact: retrying could keep searches waiting for as long as
//! the writes continue. If one of the writes between its point and its horizon is a transaction,
//! searches do wait for the next snapshot, and the primary stops applying transactions meanwhile.
//!
//! A replica buffers no rows, but no search ever uses its inexact snapshots. A copy turns its
//! waiting searches away when it stops being the primary, and searches on a new primary wait for
//! the end of the log that it took over.
//!
//! # Faults
//!
//! A damaged segment is dropped, and a scan then finds that its documents are missing.
//!
//! When the disk has no space for a new segment, refreshes continue, but only mark the old versions
//! of changed documents as deleted. That lets merges free their space. Such a snapshot is
//! incomplete, and is not published until the [`SpaceShortage`] is over.

use std::ops::Range;
use std::sync::Arc;

use futures::FutureExt;
use pawl_proto::admin_request::Change;
use pawl_proto::{
    InferFields, InferredField, PartitionId, SeqNo, StoredDocument, TransactionProgress,
};
use pawl_search::{BuildResult, Error, IndexSnapshot, LogCoverage, Mapping};
use tokio::time::{Instant, sleep, sleep_until};

use super::backlog::{Backlog, BuildMode};
use super::merge_scheduler::{MergeResult, MergeScheduler};
use super::pool::ThreadPool;
use super::row_cursor::{RowCursor, RowSource};
use super::segment_store::SegmentStore;
use super::shortage::SpaceShortage;
use super::snapshots::PublishedSnapshot;
use super::space::{OutOfSpace, WritePriority};
use super::throttle::ThrottlePermit;
use super::{Shared, remap};
use crate::counters::Counter;
use crate::metadata::Catalog;
use crate::timing::{INDEXING_RETRY_INTERVAL, PRIMARY_INDEXING_DELAY, REPLICA_INDEXING_DELAY};

struct Indexer {
    partition: PartitionId,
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

/// Why a refresh did not finish.
enum StopReason {
    Closed,
    Failed(Error),
}

impl From<Error> for StopReason {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Runs an indexer until its backlog is closed. `pending` is the range of entries that the log
/// holds and the table does not have yet, which will be the backlog's first changes.
pub(super) async fn run(
    partition: PartitionId,
    pending: Range<SeqNo>,
    backlog: Arc<Backlog>,
    shared: Arc<Shared>,
) {
    let mut indexer = Indexer::new(partition, backlog, shared);
    indexer.load(pending).await;
    indexer.await_first_use().await;
    indexer.run().await;
}

/// Runs the indexer of a [successor](super::remap), which starts with no segments.
///
/// It reads nothing until the table has reached `point`. Otherwise the remap could fail on a
/// document that a client had already corrected or deleted.
pub(super) async fn run_successor(
    partition: PartitionId,
    point: SeqNo,
    backlog: Arc<Backlog>,
    shared: Arc<Shared>,
) {
    backlog.segment_numbers.subscribe().wait_for(Option::is_some).await.ok();
    while !backlog.has_reached(point) && !backlog.is_closed() {
        backlog.await_change().await;
    }
    backlog.request_scan();
    Indexer::new(partition, backlog, shared).run().await;
}

impl Indexer {
    fn new(partition: PartitionId, backlog: Arc<Backlog>, shared: Arc<Shared>) -> Self {
        let store = if let RowSource::Store(store) = backlog.source() { Some(store) } else { None };
        let numbers = backlog.segment_numbers.clone();
        Self {
            partition,
            segment_store: SegmentStore::new(store, numbers, backlog.waker(), shared.clone()),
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
        loop {
            match self.wait_and_refresh().await {
                Ok(()) => {}
                Err(StopReason::Closed) => break,
                Err(StopReason::Failed(error)) => {
                    tracing::error!(partition = ?self.partition, %error, "indexing failed; rebuilding the search index");
                    self.clear().await;
                    self.cursor.start_scan();
                    sleep(INDEXING_RETRY_INTERVAL).await;
                }
            }
        }
        self.clear().await;
    }

    /// Resumes from the checkpoint if possible. Otherwise requests a scan.
    async fn load(&mut self, pending: Range<SeqNo>) {
        let coverage;
        (self.snapshot, coverage) = self.segment_store.load(pending).await;
        if let Some(coverage) = coverage
            && await_table(&self.backlog, coverage).await
        {
            self.shared.client.counters().increment(Counter::IndicesResumed);
        } else {
            self.segment_store.remove_checkpoint().await;
            self.backlog.request_scan();
        }
    }

    /// Defers indexing if the mapping is disabled. Such an index is a plain document store until it
    /// is first searched.
    async fn await_first_use(&mut self) {
        while self.snapshot.segment_names().next().is_none()
            && self.current_mapping().is_ok_and(|mapping| mapping.is_disabled())
            && !self.backlog.has_waiters()
        {
            self.backlog.await_change().await;
        }
    }

    /// Discards the snapshot, the checkpoint and their files.
    async fn clear(&mut self) {
        self.merge_scheduler.abort();
        self.snapshot = IndexSnapshot::default();
        self.point = None;
        self.segment_store.remove_checkpoint().await;
        self.remove_unused();
    }

    async fn wait_and_refresh(&mut self) -> Result<(), StopReason> {
        self.await_space_or_work().await?;
        while self.point.is_some() && !self.backlog.is_behind(&self.current_mapping()?) {
            self.await_event().await?;
            self.checkpoint_if_due().await;
        }

        // Delay the refresh to batch more writes. That makes the segment larger, and a frequently
        // updated document is indexed only once.
        let delay = sleep(if self.backlog.is_primary() {
            PRIMARY_INDEXING_DELAY
        } else {
            REPLICA_INDEXING_DELAY
        });
        let mut delay = std::pin::pin!(delay);
        // A new indexer skips the delay, since keys are of no use to it until its scan has begun.
        while self.point.is_some() && !self.backlog.is_urgent() {
            tokio::select! {
                biased;
                () = &mut delay => break,
                result = self.await_event() => result?,
            }
            self.checkpoint_if_due().await;
        }
        self.refresh().await
    }

    /// During a shortage, waits until it may be over, or until there are changed documents to mark
    /// as deleted or damaged segments to drop.
    async fn await_space_or_work(&mut self) -> Result<(), StopReason> {
        let mut next_refresh = Instant::now() + PRIMARY_INDEXING_DELAY;
        while let Some(shortage) = &self.shortage {
            if shortage.may_be_over(self.priority(), &self.shared.storage.space) {
                match self.shortage.take().and_then(SpaceShortage::into_keys) {
                    Some(keys) => self.backlog.requeue(keys),
                    None => self.backlog.request_scan(),
                }
            } else if Instant::now() < next_refresh {
                self.await_event_until(next_refresh).await?;
            } else if self.backlog.idle_since().is_none() || self.snapshot.is_damaged() {
                break;
            } else {
                next_refresh = Instant::now() + PRIMARY_INDEXING_DELAY;
            }
        }
        Ok(())
    }

    fn pool(&self) -> &ThreadPool {
        let catalog = self.shared.client.catalog();
        let index = catalog.index(self.partition.index);
        let is_child = index.is_some_and(|it| self.partition.generation() > it.generation());
        if is_child || self.backlog.is_successor() {
            &self.shared.reshape_pool
        } else {
            &self.shared.index_pool
        }
    }

    fn priority(&self) -> WritePriority {
        if self.backlog.has_waiters() { WritePriority::Urgent } else { WritePriority::Background }
    }

    async fn await_event_until(&mut self, deadline: Instant) -> Result<(), StopReason> {
        tokio::select! {
            biased;
            () = sleep_until(deadline) => Ok(()),
            result = self.await_event() => result,
        }
    }

    /// Waits until something may have changed, and handles merges that finish or become due in the
    /// meantime. Callers recheck their condition in a loop.
    async fn await_event(&mut self) -> Result<(), StopReason> {
        let backlog = self.backlog.clone();
        let shared = self.shared.clone();
        // A client is waiting for a forced merge, so it does not wait for spare time.
        if backlog.is_primary() && backlog.has_forced_merges() {
            self.start_merge();
        }
        let next_merge = self.merge_scheduler.next_start(
            &self.snapshot,
            self.segment_store.files(),
            self.idle_since(),
        );
        tokio::select! {
            biased;
            () = backlog.await_change() => {}
            () = shared.storage.space.became_low() => {}
            Some(merged) = self.merge_scheduler.finish() => {
                self.finish_merge(merged)?;
                self.publish();
            }
            () = self.segment_store.await_checkpoint_due(), if self.point.is_some() => {}
            permit = merge_permit(&shared, next_merge) => {
                self.merge_as_replica().await?;
                drop(permit);
                self.publish();
            }
        }
        if self.backlog.is_closed() { Err(StopReason::Closed) } else { Ok(()) }
    }

    /// Indexes the backlog, in as many passes as an exact snapshot needs, and publishes the result.
    async fn refresh(&mut self) -> Result<(), StopReason> {
        self.point = None;
        self.refresh_start = Instant::now();
        let measurement = self.backlog.meters.refreshes.start();

        let point = loop {
            let point = self.index_backlog().await?;
            // Wait until the backlog covers every write that the table read may have seen.
            // Otherwise the next pass, in this refresh or a later one, could replace a document
            // with an older version.
            while !self.backlog.has_reached(self.horizon) {
                self.await_event().await?;
            }
            if point >= self.horizon || !self.backlog.has_buffered_rows() || self.shortage.is_some()
            {
                break point;
            }
        };

        drop(measurement);
        self.point = self.shortage.is_none().then_some(point);
        self.publish();
        self.poll_merges()?;
        self.checkpoint_if_due().await;
        Ok(())
    }

    /// Performs one pass, and returns the position that the snapshot has reached.
    async fn index_backlog(&mut self) -> Result<SeqNo, StopReason> {
        let work = self.backlog.take();
        let shared = self.shared.clone();
        (self.cursor.keys, self.cursor.buffered_rows) = (work.keys, work.buffered_rows);
        self.transactions = self.transactions.max(work.transactions);
        if work.needs_scan {
            self.cursor.start_scan();
        }
        self.drop_damaged().await?;
        self.update_mapping().await?;

        while !self.cursor.is_done() {
            // A replica needs a permit for each batch, unless it is promoted while it waits.
            let permit = tokio::select! {
                biased;
                () = await_unthrottled(&self.backlog) => None,
                permit = replica_permit(&shared) => Some(permit),
            };
            match self.read_batch(work.source.clone()).await? {
                Some(documents) => self.index(documents.into()).await?,
                None => {
                    drop(permit);
                    self.pause_until(Instant::now() + INDEXING_RETRY_INTERVAL).await?;
                    continue;
                }
            }

            if permit.is_some() {
                self.merge_as_replica().await?;
            }
            drop(permit);

            // A pass can be long, so handle merges, damage and mapping changes between batches.
            self.poll_merges()?;
            self.drop_damaged().await?;
            self.update_mapping().await?;
        }
        self.cursor.buffered_rows = None;
        Ok(work.point)
    }

    async fn pause_until(&mut self, deadline: Instant) -> Result<(), StopReason> {
        while Instant::now() < deadline {
            self.await_event_until(deadline).await?;
        }
        Ok(())
    }

    /// Reads the next batch of rows, marks the versions that they replace as deleted, and returns
    /// the documents that the snapshot lacks. Returns `None` if the table cannot be read now.
    async fn read_batch(
        &mut self,
        source: RowSource,
    ) -> Result<Option<Vec<StoredDocument>>, StopReason> {
        let needs_source = self.cursor.needs_source();
        let mut cursor = std::mem::take(&mut self.cursor);
        let mut snapshot = self.snapshot.clone();
        let table = self.shared.table.clone();
        let bytes = self.shared.sizes.search_segment_source_bytes;

        // The outer error comes from the index, and loses the cursor. The inner error comes from
        // the table, and leaves the cursor ready for a retry.
        let read = self.pool().run(move || match cursor.next(&source, &table, bytes) {
            Ok(batch) => Ok((Ok(batch.reconcile(&mut snapshot)?), cursor, snapshot)),
            Err(error) => Ok((Err(error), cursor, snapshot)),
        });
        let documents;
        (documents, self.cursor, self.snapshot) = match read.await {
            Err(_) if self.snapshot.is_damaged() => {
                self.cursor.start_scan();
                return Ok(Some(Vec::new()));
            }
            read => read?,
        };

        // Read the horizon after the rows, so that it covers every write that they can contain.
        if needs_source {
            (self.horizon, self.transactions) = self.backlog.horizon();
        }
        Ok(documents.inspect_err(|error| self.report_stall(error.to_string())).ok())
    }

    /// Adds a segment with these documents to the snapshot. During a shortage, records them as
    /// skipped instead.
    async fn index(&mut self, documents: Arc<[StoredDocument]>) -> Result<(), StopReason> {
        self.check_fit(&documents).await?;
        while !documents.is_empty() && self.shortage.is_none() {
            let build = match self.backlog.build_mode() {
                BuildMode::WithoutNewFields => pawl_search::build_without_new_fields,
                BuildMode::Lenient | BuildMode::Strict => pawl_search::build,
            };
            let batch = documents.clone();
            let mapping = self.mapping.clone();
            let count = documents.len();
            let files = self.segment_store.files().clone();
            let number = self.segment_store.next_segment_number();
            let priority = self.priority();
            let built = self.pool().run(move || match build(&batch, &mapping)? {
                BuildResult::Segment(bytes) => {
                    files.create_segment(number, &bytes, priority).map(Ok)
                }
                BuildResult::NewFields(fields) => Ok(Err(fields)),
            });

            // If the documents have fields that the mapping lacks, add those and build again.
            match built.await? {
                Ok(Ok(segment)) => {
                    self.shared.client.counters().add(Counter::DocumentsIndexed, count);
                    self.snapshot.push(self.segment_store.register(segment));
                    self.end_stall();
                    break;
                }
                Ok(Err(out_of_space)) => self.begin_shortage(priority, out_of_space).await,
                Err(fields) => {
                    self.infer_fields(fields).await?;
                    self.check_fit(&documents).await?;
                }
            }
        }

        if let Some(shortage) = self.shortage.as_mut().filter(|_| !documents.is_empty()) {
            shortage.skip(&documents, &self.shared.skipped_key_budget);
        }
        Ok(())
    }

    /// Fails the remap, if this indexer checks the documents for one and any does not fit.
    async fn check_fit(&mut self, documents: &Arc<[StoredDocument]>) -> Result<(), StopReason> {
        if self.backlog.build_mode() != BuildMode::Strict {
            return Ok(());
        }
        let documents = documents.clone();
        let mapping = self.mapping.clone();
        let misfit = self.pool().run(move || Ok(remap::find_misfit(&documents, &mapping)));
        let Some(failure) = misfit.await? else { return Ok(()) };
        self.backlog.fail(failure);
        Err(StopReason::Closed)
    }

    /// Enters a shortage. Neither the published snapshot nor the checkpoint will be replaced soon,
    /// so both are dropped to let their files be removed.
    async fn begin_shortage(&mut self, priority: WritePriority, out_of_space: OutOfSpace) {
        self.shortage =
            Some(SpaceShortage::new(priority, out_of_space.bytes, self.refresh_start.elapsed()));
        self.report_stall(out_of_space.reason);
        self.backlog.unpublish();
        self.segment_store.remove_checkpoint().await;
    }

    fn report_stall(&self, reason: String) {
        if self.backlog.set_stall_reason(Some(reason.clone())) {
            tracing::warn!(partition = ?self.partition, reason, "indexing has stalled, and will be retried");
        }
    }

    fn end_stall(&self) {
        if self.backlog.set_stall_reason(None) {
            tracing::info!(partition = ?self.partition, "indexing has resumed");
        }
    }

    /// Drops any damaged segments, and starts a scan to reindex their documents.
    async fn drop_damaged(&mut self) -> Result<(), StopReason> {
        if !self.snapshot.is_damaged() {
            return Ok(());
        }
        self.pause_until(self.next_repair).await?;

        // One fault often damages several files. Find them all now, so that one scan is enough.
        for segment in self.snapshot.segments() {
            let segment = segment.clone();
            self.shared.index_pool.run(move || segment.verify_all()).await.ok();
        }

        self.snapshot.drop_damaged();
        self.segment_store.remove_checkpoint().await;
        self.cursor.start_scan();
        self.next_repair = Instant::now() + INDEXING_RETRY_INTERVAL;
        Ok(())
    }

    /// Proposes new fields to Raft, and waits until the mapping changes. All partitions of an index
    /// must agree on the type of each field.
    async fn infer_fields(&mut self, fields: Vec<InferredField>) -> Result<(), StopReason> {
        let request = InferFields {
            index: self.partition.index,
            known: self.mapping.inferred_count() as u32,
            fields,
            remap: self.backlog.remap().filter(|_| self.backlog.build_mode() == BuildMode::Strict),
        };
        while Arc::ptr_eq(&self.mapping, &self.current_mapping()?) {
            let client = &self.shared.client;
            let change = Change::InferFields(request.clone());
            let is_new = |catalog: &Catalog| {
                self.backlog.mapping_in(catalog).is_none_or(|it| !Arc::ptr_eq(&it, &self.mapping))
            };
            // Watch the catalog instead of waiting for the acknowledgement, which can take much
            // longer. The sleep limits the rate of retries.
            tokio::select! {
                biased;
                () = client.wait_for_catalog_forever(is_new) => {}
                _ = async { tokio::join!(client.change(change, INDEXING_RETRY_INTERVAL), sleep(INDEXING_RETRY_INTERVAL)) } => {}
            }
        }
        self.update_mapping().await
    }

    fn current_mapping(&self) -> Result<Arc<Mapping>, StopReason> {
        self.backlog.mapping().filter(|_| !self.backlog.is_closed()).ok_or(StopReason::Closed)
    }

    /// Switches to the index's current mapping. Drops the segments that are incompatible with it,
    /// and starts a scan to reindex their documents.
    async fn update_mapping(&mut self) -> Result<(), StopReason> {
        let mapping = self.current_mapping()?;
        if !Arc::ptr_eq(&mapping, &self.mapping) && !self.snapshot.is_compatible(&mapping) {
            if let Some(merged) = self.merge_scheduler.finish().await {
                self.finish_merge(merged)?;
            }
            self.snapshot.drop_incompatible(&mapping);
            // A restart would otherwise resume from the old checkpoint, and discard whatever has
            // been reindexed since.
            self.segment_store.remove_checkpoint().await;
            self.cursor.start_scan();
        }
        self.mapping = mapping;
        Ok(())
    }

    /// Installs the result of a finished merge, if there is one. On a primary, starts the next.
    fn poll_merges(&mut self) -> Result<(), StopReason> {
        if let Some(merged) = self.merge_scheduler.finish().now_or_never().flatten() {
            self.finish_merge(merged)?;
        }
        self.remove_unused();
        if self.backlog.is_primary() {
            self.start_merge();
        }
        Ok(())
    }

    /// Starts a merge and waits for it, so that its time counts against the caller's throttle
    /// permit. Stops waiting if the indexer is no longer throttled.
    async fn merge_as_replica(&mut self) -> Result<(), StopReason> {
        self.start_merge();
        tokio::select! {
            biased;
            () = await_unthrottled(&self.backlog) => Ok(()),
            merged = self.merge_scheduler.finish() => {
                merged.map_or(Ok(()), |merged| self.finish_merge(merged))
            }
        }
    }

    fn start_merge(&mut self) {
        let idle_since = self.idle_since();
        self.merge_scheduler.start(&self.snapshot, &mut self.segment_store, idle_since);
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

    /// Publishes the snapshot, unless it is incomplete.
    fn publish(&mut self) {
        if let Some(point) = self.point {
            assert!(self.shortage.is_none(), "an incomplete snapshot is never published");
            self.end_stall();

            // A store has one checkpoint, and that belongs to the index that searches use.
            if !self.backlog.is_successor() {
                self.segment_store.mark_dirty(&self.snapshot);
            }
            self.backlog.publish(PublishedSnapshot {
                snapshot: self.snapshot.clone(),
                point,
                is_inexact: point < self.horizon,
                transactions: self.transactions,
                mapping: self.mapping.clone(),
            });
        }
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

/// Waits for a permit to work on a replica. Replicas do not pause while the disk is nearly full,
/// because their merges free space.
async fn replica_permit(shared: &Shared) -> ThrottlePermit<'_> {
    shared.throttle.acquire(|| shared.storage.space.is_low()).await
}

/// Waits until `start`, and then for a permit. Never returns if `start` is `None`.
async fn merge_permit(shared: &Shared, start: Option<Instant>) -> ThrottlePermit<'_> {
    match start {
        Some(start) => sleep_until(start).await,
        None => std::future::pending().await,
    }
    replica_permit(shared).await
}

/// Waits until the table has caught up with a snapshot that was resumed from a checkpoint. Indexing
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

/// Waits until the indexer should no longer be throttled.
async fn await_unthrottled(backlog: &Backlog) {
    while !backlog.is_primary() && !backlog.is_urgent() && !backlog.is_closed() {
        backlog.await_change().await;
    }
}
