//! Reads all search files at a bounded rate, so that damage is repaired before a search meets it.
//!
//! It only reads. A segment that fails marks itself and wakes its follower, as it does under a search.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use pawl_proto::Lane;
use pawl_search::{Bookmark, Segment};
use tokio::time::sleep;

use super::Shared;
use super::backlog::Backlog;
use super::reading::Source;
use crate::counters::Counter;
use crate::limits::SCRUB_BYTES_PER_SECOND;

/// The copies to scrub. It holds neither a copy nor a file longer than others do.
#[derive(Default)]
pub(super) struct Scrubber(Mutex<BTreeMap<Lane, Weak<Backlog>>>);

impl Scrubber {
    pub fn add(&self, lane: Lane, backlog: &Arc<Backlog>) {
        self.all().insert(lane, Arc::downgrade(backlog));
    }

    fn copies(&self) -> Vec<Weak<Backlog>> {
        let mut all = self.all();
        all.retain(|_, backlog| backlog.strong_count() > 0);
        all.values().cloned().collect()
    }

    fn all(&self) -> MutexGuard<'_, BTreeMap<Lane, Weak<Backlog>>> {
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
                scrub_bookmark(&backlog, &shared).await;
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
    let segments = latest.iter().flat_map(|latest| latest.view.segments());
    segments.filter(|segment| !segment.is_in_memory()).map(Arc::downgrade).collect()
}

async fn scrub_segment(segment: &Weak<Segment>, shared: &Shared) {
    let Some(chunks) = segment.upgrade().map(|segment| segment.chunks()) else { return };
    for chunk in chunks {
        let Some(segment) = segment.upgrade() else { return };
        let bytes = chunk.len();
        let verified = shared.indexing.run(move || segment.verify(chunk)).await;
        account(bytes, shared).await;
        if verified.is_err() {
            return;
        }
    }
}

async fn scrub_bookmark(backlog: &Weak<Backlog>, shared: &Shared) {
    let Some(backlog) = backlog.upgrade() else { return };
    let Source::Store(store) = backlog.source() else { return };
    let files = shared.files.clone();
    let verified = shared.indexing.run(move || match files.read_bookmark(store)? {
        Some(bytes) => Bookmark::read(&bytes).map(|_| bytes.len()),
        None => Ok(0),
    });
    match verified.await {
        Ok(bytes) => account(bytes, shared).await,
        Err(_) => backlog.report_damaged_bookmark(),
    }
}

/// Counts bytes that were read, and waits for the time that they may take.
async fn account(bytes: usize, shared: &Shared) {
    shared.client.counters().add(Counter::SearchBytesScrubbed, bytes);
    sleep(Duration::from_nanos(bytes as u64 * 1_000_000_000 / SCRUB_BYTES_PER_SECOND)).await;
}
