//! The work of a primary's indexer.
//!
//! The indexer works in *refreshes*, and publishes its snapshot only at the end of one. A refresh
//! consists of one or more *passes*. Each pass takes the whole backlog, and indexes it one segment
//! at a time. A long scan also takes the changes that arrive meanwhile, before they fill the
//! backlog.
//!
//! # Exact snapshots
//!
//! A search should see the partition as it was at one position in the log. Two positions describe a
//! snapshot: it includes every write below its *point*, and the rows that it has read from the
//! table were all written below its *horizon*. It is exact if the point has reached the horizon.
//!
//! A pass over [buffered rows](crate::indexing::changes) produces an exact snapshot. A pass that
//! reads the table may see some later writes and miss others, which raises the horizon. So a second
//! pass follows, over the rows that were buffered in the meantime. If there was no memory for those
//! rows, the snapshot is published as inexact: retrying could keep searches waiting for as long as
//! the writes continue. If one of the writes between its point and its horizon is a transaction,
//! searches do wait for the next snapshot, and the primary stops applying transactions meanwhile.
//!
//! # Faults
//!
//! A damaged segment is dropped, and a scan then finds that its documents are missing.
//!
//! When the disk has no space for a new segment, refreshes continue, but only mark the old versions
//! of changed documents as deleted. That lets merges free their space. Such a snapshot is
//! incomplete, and no search uses it until the [`SpaceShortage`] is over.

use std::sync::Arc;

use pawl_proto::admin_request::Change;
use pawl_proto::{InferFields, InferredField, SeqNo, StoredDocument};
use pawl_search::BuildResult;
use tokio::time::{Instant, sleep};

use super::{Indexer, StopReason};
use crate::counters::Counter;
use crate::indexing::backlog::{BuildMode, IndexerStatus};
use crate::indexing::pool::ThreadPool;
use crate::indexing::remap;
use crate::indexing::row_cursor::{RowCursor, RowSource};
use crate::indexing::shortage::SpaceShortage;
use crate::indexing::space::{OutOfSpace, WritePriority};
use crate::metadata::Catalog;
use crate::timing::{INDEXING_RETRY_INTERVAL, PRIMARY_INDEXING_DELAY};

impl Indexer {
    pub(super) async fn wait_and_refresh(&mut self) -> Result<(), StopReason> {
        while self.update_dormancy()? {
            self.await_event().await?;
        }
        self.is_used = true;
        self.await_space_or_work().await?;
        while self.point.is_some() && !self.backlog.is_behind(&self.current_mapping()?) {
            self.await_event().await?;
            self.checkpoint_if_due().await;
        }

        // Delay the refresh to batch more writes. That makes the segment larger, and a frequently
        // updated document is indexed only once. An indexer that has published nothing yet as a
        // primary skips the delay.
        let mut delay = std::pin::pin!(sleep(PRIMARY_INDEXING_DELAY));
        while self.point.is_some() && !self.backlog.is_urgent() {
            let progress = self.backlog.progress();
            tokio::select! {
                biased;
                () = &mut delay => break,
                () = progress.hurried() => break,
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
        let index = catalog.index(self.backlog.partition.index);
        let is_child =
            index.is_some_and(|it| self.backlog.partition.generation() > it.generation());
        if is_child || self.backlog.is_successor() {
            &self.shared.reshape_pool
        } else {
            &self.shared.index_pool
        }
    }

    fn priority(&self) -> WritePriority {
        if self.backlog.has_waiters() { WritePriority::Urgent } else { WritePriority::Background }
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
        self.cursor = RowCursor::new(std::mem::take(&mut self.is_exact));
        let (mut source, mut point) = self.take_work();
        loop {
            // A pass can be long, so handle merges, damage and mapping changes between batches.
            self.poll_merges()?;
            self.drop_damaged().await?;
            self.update_mapping().await?;
            if self.cursor.is_done() {
                break;
            }

            // The new primary's segments are quicker to get than the rest of a scan.
            if self.cursor.is_scanning() {
                self.check_role()?;
            }
            let is_scan = !self.cursor.has_keys();
            match self.read_batch(source.clone()).await? {
                Some((documents, lag_bytes)) => {
                    self.index(documents.into()).await?;
                    self.backlog.record_batch(lag_bytes, is_scan);
                    if is_scan && self.cursor.is_scanning() && self.backlog.is_filling_up() {
                        (source, point) = self.take_work();
                    }
                }
                None => self.pause_until(Instant::now() + INDEXING_RETRY_INTERVAL).await?,
            }
        }
        self.cursor = RowCursor::default();
        self.is_exact = point >= self.horizon && self.shortage.is_none();
        self.backlog.end_pass();
        Ok(point)
    }

    /// Gives the backlog to the cursor. Returns its source, and the position that it reaches.
    fn take_work(&mut self) -> (RowSource, SeqNo) {
        let work = self.backlog.take();
        self.cursor.add(work.changes);
        self.transactions = self.transactions.max(work.transactions);
        if work.needs_scan {
            self.start_scan();
        }
        (work.source, work.point)
    }

    fn start_scan(&mut self) {
        self.cursor.start_scan();
        if self.snapshot.segments().next().is_some() {
            self.shared.client.counters().increment(Counter::IndexScans);
        }
    }

    async fn pause_until(&mut self, deadline: Instant) -> Result<(), StopReason> {
        while Instant::now() < deadline {
            self.backlog.set_status(IndexerStatus::Blocked);
            self.await_event_until(deadline).await?;
        }
        self.backlog.set_status(IndexerStatus::Working);
        Ok(())
    }

    /// Reads the next batch of rows, marks the versions that they replace as deleted, and returns
    /// the documents that the snapshot lacks, with the lag that the batch accounts for. Returns
    /// `None` if the table cannot be read now.
    async fn read_batch(
        &mut self,
        source: RowSource,
    ) -> Result<Option<(Vec<StoredDocument>, usize)>, StopReason> {
        let needs_source = self.cursor.needs_source();
        let mut cursor = std::mem::take(&mut self.cursor);
        let mut snapshot = self.snapshot.clone();
        let table = self.shared.table.clone();
        let bytes = self.shared.sizes.search_segment_source_bytes;

        // The outer error comes from the index, and loses the cursor. The inner error comes from
        // the table, and leaves the cursor ready for a retry.
        let read = self.pool().run(move || match cursor.next(&source, &table, bytes) {
            Ok(batch) => {
                let lag_bytes = batch.lag_bytes;
                Ok((Ok((batch.reconcile(&mut snapshot)?, lag_bytes)), cursor, snapshot))
            }
            Err(error) => Ok((Err(error), cursor, snapshot)),
        });
        let documents;
        (documents, self.cursor, self.snapshot) = match read.await {
            Err(_) if self.snapshot.is_damaged() => {
                self.cursor.start_scan();
                return Ok(Some((Vec::new(), 0)));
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
            let number = files.storage.next_segment_number();
            let priority = self.priority();
            let built = self.pool().run(move || match build(&batch, &mapping)? {
                BuildResult::Segment(bytes) => {
                    files.create_segment(number, bytes, priority).map(Ok)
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
            shortage.skip(&documents, &self.shared.budgets.skipped_keys);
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

    pub(super) fn report_stall(&self, reason: String) {
        if self.backlog.set_stall_reason(Some(reason.clone())) {
            tracing::warn!(partition = ?self.backlog.partition, reason, "indexing has stalled, and will be retried");
        }
    }

    pub(super) fn end_stall(&self) {
        if self.backlog.set_stall_reason(None) {
            tracing::info!(partition = ?self.backlog.partition, "indexing has resumed");
        }
    }

    /// Drops any damaged segments, and starts a scan to reindex their documents.
    async fn drop_damaged(&mut self) -> Result<(), StopReason> {
        if !self.snapshot.is_damaged() {
            return Ok(());
        }
        self.pause_until(self.next_repair).await?;

        self.remove_damaged().await;
        self.start_scan();
        Ok(())
    }

    /// Proposes new fields to Raft, and waits until the mapping changes. All partitions of an index
    /// must agree on the type of each field.
    async fn infer_fields(&mut self, fields: Vec<InferredField>) -> Result<(), StopReason> {
        let request = InferFields {
            index: self.backlog.partition.index,
            known: self.mapping.inferred_count() as u32,
            fields,
            remap: self.backlog.remap().filter(|_| self.backlog.build_mode() == BuildMode::Strict),
        };
        self.backlog.set_status(IndexerStatus::Blocked);
        while Arc::ptr_eq(&self.mapping, &self.current_mapping()?) {
            let client = &self.shared.client;
            let change = Change::InferFields(request.clone());

            // This runs under the catalog's lock, which others take while they hold the backlog's.
            let remap = self.backlog.remap();
            let is_new = |catalog: &Catalog| {
                self.backlog
                    .mapping_in(catalog, remap)
                    .is_none_or(|it| !Arc::ptr_eq(&it, &self.mapping))
            };
            // Watch the catalog instead of waiting for the acknowledgement, which can take much
            // longer. The sleep limits the rate of retries.
            tokio::select! {
                biased;
                () = client.wait_for_catalog_forever(is_new) => {}
                _ = async { tokio::join!(client.change(change, INDEXING_RETRY_INTERVAL), sleep(INDEXING_RETRY_INTERVAL)) } => {}
            }
        }
        self.backlog.set_status(IndexerStatus::Working);
        self.update_mapping().await
    }

    /// Switches to the index's current mapping. Drops the segments that are incompatible with it,
    /// and starts a scan to reindex their documents.
    async fn update_mapping(&mut self) -> Result<(), StopReason> {
        let mapping = self.current_mapping()?;
        if !Arc::ptr_eq(&mapping, &self.mapping) && !self.snapshot.is_compatible(&mapping) {
            self.merge_scheduler.abort();
            self.snapshot.drop_incompatible(&mapping);
            // A restart would otherwise resume from the old checkpoint, and discard whatever has
            // been reindexed since.
            self.segment_store.remove_checkpoint().await;
            self.start_scan();
        }
        self.mapping = mapping;
        Ok(())
    }
}
