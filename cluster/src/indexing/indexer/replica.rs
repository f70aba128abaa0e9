//! The work of a replica's indexer: it replaces its snapshot with those that the primary
//! [offers](crate::indexing::offers), and builds and merges nothing.
//!
//! The backlog keeps the keys of the changes that the snapshot lacks. If the copy is promoted, it
//! has only those to index.
//!
//! | rule | without it |
//! | --- | --- |
//! | A snapshot is installed only once the table has reached its horizon. | After a promotion, rows from the table replace later versions, whose keys are no longer in the backlog. |
//! | The term at that horizon must match the primary's. | The index has writes that a salvage has discarded. |
//! | The offer must be for the same number of shards. | A child takes the index of a cancelled split, and searches find some documents twice. |
//! | A snapshot that ends before the backlog's first change does not cancel a scan. | The changes in between are never indexed. |
//! | No search uses the snapshot before a refresh has checked it against the mapping. | Segments are searched with a mapping that they were not built for. |

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use pawl_proto::search::Phase;
use pawl_proto::{IndexOffer, NodeId, OfferRequest, SegmentId, SeqNo};
use pawl_search::{FORMAT_VERSION, IndexSnapshot, LogCoverage, Segment};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::{Indexer, StopReason, await_table};
use crate::indexing::Shared;
use crate::indexing::backlog::Backlog;
use crate::indexing::downloads::Downloader;
use crate::indexing::files::NewSegment;
use crate::indexing::offers::segment_id;
use crate::indexing::space::WritePriority;
use crate::metadata::{Catalog, child_primary};
use crate::timing::{
    INDEX_FETCH_PAUSE, INDEX_OFFER_TTL, INDEXING_RETRY_INTERVAL, MAX_INDEX_POLL_INTERVAL,
    MIN_INDEX_POLL_INTERVAL,
};

/// What an indexer keeps between two offers.
#[derive(Default)]
struct FetchState {
    /// The version of the installed snapshot.
    version: Option<u64>,
    /// The number of consecutive requests after which nothing was installed.
    misses: u32,
    /// Downloaded segments that the snapshot does not have yet.
    spare: Vec<NewSegment>,
    /// The download of an upcoming segment, which is a task so that it runs beside the others.
    upcoming: Option<(SegmentId, JoinSet<Option<NewSegment>>)>,
}

impl Indexer {
    /// Follows the primary until this copy is promoted or closed.
    pub(super) async fn follow_primary(&mut self) -> Result<(), StopReason> {
        let mut state = FetchState::default();
        let Err(reason) = self.fetch_snapshots(&mut state).await;

        // A scan can start from any segments.
        if self.backlog.needs_scan() && !self.backlog.is_closed() {
            for segment in state.spare {
                self.snapshot.push(self.segment_store.register(segment));
            }
            self.mapping = Arc::default();
            self.point = None;
        }
        Err(reason)
    }

    async fn fetch_snapshots(
        &mut self,
        state: &mut FetchState,
    ) -> Result<std::convert::Infallible, StopReason> {
        loop {
            let is_dormant = self.update_dormancy()?;
            if self.snapshot.is_damaged() {
                self.remove_damaged().await;
                self.forget_snapshot(state);
            }

            // A copy that is short of space takes even an older snapshot, which may be smaller.
            let is_low = self.shared.storage.space.is_low();
            let request = OfferRequest {
                min_point: if is_low { SeqNo(0) } else { self.backlog.indexed_point() },
                known_version: state.version,
                should_wait: !is_dormant && self.backlog.has_work(),
            };
            state.misses = state.misses.saturating_add(1);
            if let Some(primary) =
                primary_node(&self.shared.client.catalog(), &self.backlog, &self.shared)
            {
                let (client, partition) = (&self.shared.client, self.backlog.partition);
                let reply = client.ask_search_service(
                    primary,
                    partition,
                    Phase::OfferIndex(request),
                    INDEX_OFFER_TTL,
                );
                let offer = while_following(primary, &self.backlog, &self.shared, reply)
                    .await?
                    .and_then(|it| it.offer);
                let is_valid = |it: &IndexOffer| {
                    it.format == FORMAT_VERSION
                        && it.point <= it.horizon
                        && Some(it.shard_count) == self.backlog.shard_count()
                };
                if let Some(offer) = offer.filter(is_valid) {
                    self.fetch(primary, &offer, state).await?;
                }
            }
            self.await_next_request(state.misses).await?;
        }
    }

    /// Waits briefly if the index is behind. Otherwise only a merge can change the primary's
    /// snapshot, and the wait grows for as long as none has.
    async fn await_next_request(&mut self, misses: u32) -> Result<(), StopReason> {
        let start = Instant::now();
        let backoff = |min: Duration, max| (min * (1 << misses.min(u8::BITS))).min(max);
        loop {
            self.checkpoint_if_due().await;
            let deadline = if self.snapshot.is_damaged() {
                self.next_repair
            } else if !self.update_dormancy()? && self.backlog.has_work() {
                start + backoff(INDEX_FETCH_PAUSE, INDEXING_RETRY_INTERVAL)
            } else {
                start + backoff(MIN_INDEX_POLL_INTERVAL, MAX_INDEX_POLL_INTERVAL)
            };
            tokio::select! {
                biased;
                () = sleep_until(deadline) => return self.check_role(),
                () = self.backlog.await_change() => self.check_role()?,
                () = self.segment_store.await_checkpoint_due(), if self.point.is_some() => {}
            }
        }
    }

    /// Downloads the segments that this copy lacks, and installs the snapshot. If any step fails,
    /// the next offer continues with the segments that have arrived.
    async fn fetch(
        &mut self,
        primary: NodeId,
        offer: &IndexOffer,
        state: &mut FetchState,
    ) -> Result<(), StopReason> {
        let is_offered = |id| offer.segments.iter().any(|it| it.id == id);
        let is_wanted = |id| is_offered(id) || offer.upcoming == Some(id);
        state.spare.retain(|it| is_wanted(segment_id(&it.segment)));
        state.upcoming.take_if(|(id, _)| !is_wanted(*id));
        if let Some((_, mut task)) = state.upcoming.take_if(|(id, _)| is_offered(*id)) {
            let downloaded =
                while_following(primary, &self.backlog, &self.shared, task.join_next()).await?;
            state.spare.extend(downloaded.and_then(|it| it.ok()?));
        }

        let missing =
            offer.segments.iter().map(|it| it.id).filter(|id| self.find(*id, state).is_none());
        let missing: Vec<SegmentId> = missing.collect();
        let Some(priority) = self.make_room(&missing, is_offered, state).await else {
            return Ok(());
        };
        let downloader = Downloader {
            primary,
            partition: self.backlog.partition,
            files: self.segment_store.files().clone(),
            shared: self.shared.clone(),
        };
        let space = &self.shared.storage.space;
        let should_start = |id: &SegmentId| {
            state.upcoming.is_none()
                && space.has_space(WritePriority::Background, id.bytes as usize)
        };
        if let Some(id) = offer.upcoming.filter(should_start) {
            let mut task = JoinSet::new();
            task.spawn(downloader.clone().download(id, WritePriority::Background));
            state.upcoming = Some((id, task));
        }
        for id in missing {
            let download = downloader.clone().download(id, priority);
            let Some(segment) =
                while_following(primary, &self.backlog, &self.shared, download).await?
            else {
                return Ok(());
            };
            state.spare.push(segment);
        }

        // A promotion does not end this wait: the table either gets there, or starts another term.
        let coverage = LogCoverage { point: offer.point, horizon: offer.horizon, term: offer.term };
        if await_table(&self.backlog, coverage).await {
            self.install(offer, state);
        }
        Ok(())
    }

    fn find(&self, id: SegmentId, state: &FetchState) -> Option<Arc<Segment>> {
        let mut segments = self.snapshot.segments().chain(state.spare.iter().map(|it| &it.segment));
        segments.find(|it| segment_id(it) == id).cloned()
    }

    /// Returns the priority with which the `missing` segments fit on the disk. If they do not,
    /// drops the segments that they replace.
    async fn make_room(
        &mut self,
        missing: &[SegmentId],
        is_offered: impl Fn(SegmentId) -> bool,
        state: &mut FetchState,
    ) -> Option<WritePriority> {
        let files = self.segment_store.files();
        let sizes = missing.iter().map(|id| id.bytes as usize).filter(|it| files.needs_file(*it));
        let needed_bytes = sizes.fold(0, usize::saturating_add);
        let obsolete =
            self.snapshot.segments().filter(|it| !it.is_in_memory() && !is_offered(segment_id(it)));
        let obsolete_bytes: usize = obsolete.map(|it| it.size_bytes()).sum();
        let priority = if obsolete_bytes >= needed_bytes / 2 {
            WritePriority::Merge
        } else {
            WritePriority::Background
        };
        if needed_bytes == 0 || files.storage.space.has_space(priority, needed_bytes) {
            return Some(priority);
        }

        self.report_stall("the disk has no room for more search files".into());
        if obsolete_bytes > 0 {
            self.snapshot.retain(|it| is_offered(segment_id(it)));
            self.segment_store.remove_checkpoint().await;
            self.forget_snapshot(state);
        }
        None
    }

    fn install(&mut self, offer: &IndexOffer, state: &mut FetchState) {
        let parts = offer.segments.iter().map(|it| Some((self.find(it.id, state)?, &it.alive[..])));
        let parts: Option<Vec<_>> = parts.collect();
        let Some(snapshot) = parts.and_then(|it| IndexSnapshot::from_parts(it.into_iter())) else {
            return;
        };
        state.spare.drain(..).for_each(|it| drop(self.segment_store.register(it)));
        state.version = Some(offer.version);
        state.misses = 0;

        self.snapshot = snapshot;
        self.mapping = Arc::default();
        self.point = Some(offer.point);
        self.horizon = offer.horizon;
        self.is_used = true;
        self.backlog.skip_to(offer.point);
        self.publish();
        self.remove_unused();
    }

    /// Records that segments have been dropped from the snapshot, and releases their files.
    fn forget_snapshot(&mut self, state: &mut FetchState) {
        state.version = None;
        self.point = None;
        self.backlog.request_scan();
        self.backlog.unpublish();
        self.remove_unused();
    }
}

/// The other node that has the primary, or will have it once a split has switched.
fn primary_node(catalog: &Catalog, backlog: &Backlog, shared: &Shared) -> Option<NodeId> {
    let partition = backlog.partition;
    let index = catalog.index(partition.index)?;
    let primary = match catalog.shard(partition) {
        Some(shard) => shard.primary,
        None => {
            let parent =
                index.shards.get((partition.shard() as usize).checked_rem(index.shards.len())?)?;
            child_primary(index, parent, partition.shard())
        }
    };
    Some(primary.node).filter(|node| *node != shared.client.node_info().id)
}

/// Runs a request to `primary`, unless the copy is promoted or closed first. Returns `None` if the
/// request fails, or the primary is replaced.
async fn while_following<T>(
    primary: NodeId,
    backlog: &Backlog,
    shared: &Shared,
    request: impl Future<Output = Option<T>>,
) -> Result<Option<T>, StopReason> {
    let mut request = pin!(request);
    let is_replaced = |catalog: &Catalog| primary_node(catalog, backlog, shared) != Some(primary);
    let mut replaced = pin!(shared.client.wait_for_catalog_forever(is_replaced));
    while !backlog.is_primary() && !backlog.is_closed() {
        tokio::select! {
            biased;
            result = &mut request => return Ok(result),
            () = &mut replaced => return Ok(None),
            () = backlog.await_change() => {}
        }
    }
    Err(if backlog.is_closed() { StopReason::Closed } else { StopReason::RoleChanged })
}
