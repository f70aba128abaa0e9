//! The primary's side of segment replication: it offers snapshots, and serves their segments.
//!
//! A replica asks for a snapshot that is newer than its own. The *offer* lists the segments and
//! their live documents, and the replica [downloads](super::downloads) those that it lacks. The
//! primary keeps them meanwhile, even if merges replace them.
//!
//! A large merged segment takes seconds to download, during which the replica would fall behind. So
//! the primary first offers it as *upcoming*, beside snapshots that still have the merge's inputs.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use bytes::Bytes;
use pawl_proto::{
    IndexOffer, NodeId, OfferRequest, OfferedSegment, PartitionId, ReadSegment, SegmentId,
};
use pawl_search::{FORMAT_VERSION, Segment};
use tokio::time::{Instant, sleep, timeout};

use super::Shared;
use super::backlog::Backlog;
use crate::limits::{MAX_BATCH_BYTES, MIN_SEGMENT_FETCH_BYTES_PER_SECOND};
use crate::metadata::Catalog;
use crate::timing::{INDEX_FETCH_PAUSE, INDEX_OFFER_TTL, INDEX_OFFER_WAIT};

pub(super) fn segment_id(segment: &Segment) -> SegmentId {
    SegmentId {
        bytes: segment.size_bytes() as u64,
        checksum: segment.checksum(),
        first_seq_no: segment.first_seq_no(),
    }
}

/// What a primary knows of one replica.
struct Receiver {
    /// The segments of its latest offer.
    segments: Vec<Arc<Segment>>,
    last_request: Instant,
    /// The last upcoming segment that it has read to the end.
    fetched: Option<SegmentId>,
}

#[derive(Default)]
struct PartitionOffers {
    receivers: BTreeMap<NodeId, Receiver>,
    upcoming: Weak<Segment>,
}

impl PartitionOffers {
    fn receiver(&mut self, node: NodeId) -> &mut Receiver {
        let last_request = Instant::now();
        let new = Receiver { segments: Vec::new(), last_request, fetched: None };
        let receiver = self.receivers.entry(node).or_insert(new);
        receiver.last_request = last_request;
        receiver
    }
}

/// The offers of all primaries on a node.
#[derive(Default)]
pub(super) struct Offers(Mutex<BTreeMap<PartitionId, PartitionOffers>>);

impl Offers {
    /// Forgets the replicas that have stopped asking, and so releases their segments.
    pub fn expire(&self, catalog: &Catalog) {
        self.lock().retain(|partition, offers| {
            offers.receivers.retain(|_, it| it.last_request.elapsed() < INDEX_OFFER_TTL);
            !offers.receivers.is_empty() && catalog.index(partition.index).is_some()
        });
    }

    /// Waits for the replicas to fetch a merged segment, as long as writes continue and the
    /// replicas keep up a minimum rate.
    pub async fn await_replicas(&self, segment: &Arc<Segment>, backlog: &Backlog) {
        let id = Some(segment_id(segment));
        let is_awaited = |offers: &mut PartitionOffers| {
            offers.upcoming = Arc::downgrade(segment);
            let mut receivers = offers.receivers.values();
            receivers.any(|it| it.fetched != id && it.last_request.elapsed() < INDEX_OFFER_WAIT)
        };
        let wait = async {
            while !backlog.is_successor()
                && backlog.last_write().elapsed() < INDEX_OFFER_WAIT
                && self.lock().get_mut(&backlog.partition).is_some_and(is_awaited)
            {
                sleep(INDEX_FETCH_PAUSE).await;
            }
        };
        let seconds = segment.size_bytes() / MIN_SEGMENT_FETCH_BYTES_PER_SECOND;
        timeout(INDEX_OFFER_WAIT + Duration::from_secs(seconds as u64), wait).await.ok();
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<PartitionId, PartitionOffers>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Returns an offer for the replica on `node`, unless there is no snapshot that it wants.
pub(super) async fn offer(
    node: NodeId,
    request: OfferRequest,
    backlog: &Backlog,
    shared: &Shared,
) -> Option<IndexOffer> {
    shared.offers.lock().entry(backlog.partition).or_default().receiver(node).segments.clear();
    let published = timeout(INDEX_OFFER_WAIT, backlog.await_offer(request)).await.ok()??;

    let mut segments: Vec<Arc<Segment>> = published.snapshot.segments().cloned().collect();
    let upcoming = {
        let mut all = shared.offers.lock();
        let offers = all.entry(backlog.partition).or_default();
        if segments.iter().any(|it| Arc::as_ptr(it) == offers.upcoming.as_ptr()) {
            offers.upcoming = Weak::new();
        }
        let upcoming = offers.upcoming.upgrade();
        segments.extend(upcoming.clone());
        offers.receiver(node).segments = segments;
        upcoming
    };
    let parts = published.snapshot.to_parts();
    Some(IndexOffer {
        format: FORMAT_VERSION,
        point: published.point,
        horizon: published.horizon,
        term: backlog.term_below(published.horizon),
        version: published.version,
        segments: parts.map(|(it, alive)| OfferedSegment { id: segment_id(it), alive }).collect(),
        upcoming: upcoming.as_deref().map(segment_id),
        shard_count: backlog.shard_count()?,
    })
}

/// Reads a part of an offered segment. Returns `None` if it is gone or damaged.
pub(super) async fn read(
    node: NodeId,
    ReadSegment { id, offset, length }: ReadSegment,
    backlog: &Backlog,
    shared: &Shared,
) -> Option<Bytes> {
    let end = offset
        .checked_add(length)
        .filter(|end| *end <= id.bytes && length <= MAX_BATCH_BYTES as u64)?;
    let latest = backlog.latest();
    let segment = {
        let mut all = shared.offers.lock();
        let offers = all.entry(backlog.partition).or_default();
        let upcoming = offers.upcoming.upgrade();
        let receiver = offers.receiver(node);
        if end == id.bytes && upcoming.as_deref().map(segment_id) == Some(id) {
            receiver.fetched = Some(id);
        }
        let current = latest.iter().flat_map(|it| it.snapshot.segments());
        receiver
            .segments
            .iter()
            .chain(&upcoming)
            .chain(current)
            .find(|it| segment_id(it) == id)?
            .clone()
    };
    let chunk = shared.file_pool.run(move || segment.read(offset as usize..end as usize));
    chunk.await.ok().map(Bytes::from_owner)
}
