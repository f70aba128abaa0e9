//! Verifies all search files at a limited rate, so that damage is repaired before a search finds
//! it.
//!
//! The scrubber only reads. A segment that fails verification marks itself as damaged and wakes its
//! indexer, just as it does when a search reads it.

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

/// The copies to scrub. The scrubber uses weak references, so that it keeps neither a copy nor a
/// file alive.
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

/// Scrubs all copies in a loop, with a pause between passes. Never returns.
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

/// Returns the segments of the latest snapshot that are stored in files.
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
        let verified = shared.file_pool.run(move || segment.read(chunk)).await;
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
    let verified = shared.file_pool.run(move || match storage.read_checkpoint(store)? {
        Some(bytes) => IndexCheckpoint::decode(&bytes).map(|_| bytes.len()),
        None => Ok(0),
    });
    match verified.await {
        Ok(bytes) => count_and_throttle(bytes, shared).await,
        Err(_) => backlog.report_damaged_checkpoint(),
    }
}

/// Counts scrubbed bytes, and sleeps long enough to stay within the rate limit.
async fn count_and_throttle(bytes: usize, shared: &Shared) {
    shared.client.counters().add(Counter::SearchBytesScrubbed, bytes);
    sleep(Duration::from_nanos(bytes as u64 * 1_000_000_000 / SCRUB_BYTES_PER_SECOND)).await;
}
