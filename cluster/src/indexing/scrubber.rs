//! Reads all search files at a bounded rate, so that damage is repaired before a search meets it.
//!
//! It only reads. A segment that fails marks itself and wakes its follower, as it does under a search.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use pawl_proto::PartitionId;
use pawl_search::{IndexCheckpoint, Segment};
use tokio::time::sleep;

use super::Shared;
use super::backlog::Backlog;
use super::row_cursor::RowSource;
use crate::counters::Counter;
use crate::limits::SCRUB_BYTES_PER_SECOND;

/// The copies to scrub. It holds neither a copy nor a file longer than others do.
#[derive(Default)]
pub(super) struct SearchScrubber(Mutex<BTreeMap<PartitionId, Weak<Backlog>>>);

impl SearchScrubber {
    pub fn add(&self, partition: PartitionId, backlog: &Arc<Backlog>) {
        self.lock().insert(partition, Arc::downgrade(backlog));
    }

    fn copies(&self) -> Vec<Weak<Backlog>> {
        let mut backlogs = self.lock();
        backlogs.retain(|_, backlog| backlog.strong_count() > 0);
        backlogs.values().cloned().collect()
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<PartitionId, Weak<Backlog>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// It never ends.
pub(super) async fn run(shared: Arc<Shared>) {
    loop {
        sleep(shared.sizes.scrub_pause).await;
        for backlog in shared.scrubber.copies() {
            let segments = segments(&backlog);
            if !segments.is_empty() {
                scrub_checkpoint(&backlog, &shared).await;
            }
            for segment in segments {
                scrub_segment(&segment, &shared).await;
            }
        }
    }
}

/// Those of the latest view that have a file.
fn segments(backlog: &Weak<Backlog>) -> Vec<Weak<Segment>> {
    let latest = backlog.upgrade().and_then(|backlog| backlog.latest());
    let segments = latest.iter().flat_map(|latest| latest.snapshot.segments());
    segments.filter(|segment| !segment.is_in_memory()).map(Arc::downgrade).collect()
}

async fn scrub_segment(segment: &Weak<Segment>, shared: &Shared) {
    let Some(chunks) = segment.upgrade().map(|segment| segment.chunks()) else { return };
    for chunk in chunks {
        let Some(segment) = segment.upgrade() else { return };
        let bytes = chunk.len();
        let verified = shared.index_pool.run(move || segment.verify(chunk)).await;
        count_and_throttle(bytes, shared).await;
        if verified.is_err() {
            return;
        }
    }
}

async fn scrub_checkpoint(backlog: &Weak<Backlog>, shared: &Shared) {
    let Some(backlog) = backlog.upgrade() else { return };
    let RowSource::Store(store) = backlog.source() else { return };
    let storage = shared.storage.clone();
    let verified = shared.index_pool.run(move || match storage.read_checkpoint(store)? {
        Some(bytes) => IndexCheckpoint::decode(&bytes).map(|_| bytes.len()),
        None => Ok(0),
    });
    match verified.await {
        Ok(bytes) => count_and_throttle(bytes, shared).await,
        Err(_) => backlog.report_damaged_checkpoint(),
    }
}

/// Counts bytes that were read, and waits for the time that they may take.
async fn count_and_throttle(bytes: usize, shared: &Shared) {
    shared.client.counters().add(Counter::SearchBytesScrubbed, bytes);
    sleep(Duration::from_nanos(bytes as u64 * 1_000_000_000 / SCRUB_BYTES_PER_SECOND)).await;
}
