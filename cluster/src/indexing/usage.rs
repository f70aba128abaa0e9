//! Measures the work of each search index, and reports it with the space that its copy takes.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pawl_proto::{
    Activity, CopyUsage, IndexId, NodeUsage, PartitionId, ProcessUsage, SearchResult, SegmentUsage,
};
use pawl_search::Error;
use tokio::time::Instant;

use super::Shared;
use super::backlog::Backlog;
use super::row_cursor::RowSource;
use crate::storage::{Store, Table, key};

/// Asks the operating system about the node's process. It may block.
pub type ProcessProbe = Arc<dyn Fn() -> ProcessUsage + Send + Sync>;

/// Counts and times one kind of work.
#[derive(Clone, Debug, Default)]
pub(super) struct Meter(Arc<Mutex<Activity>>);

/// One piece of work, which is in progress until this is dropped.
#[derive(Debug)]
pub(super) struct Measurement {
    meter: Meter,
    start: Instant,
    bytes: u64,
}

/// The meters of one copy.
#[derive(Debug, Default)]
pub(super) struct Meters {
    pub queries: Meter,
    pub fetches: Meter,
    pub scrolls: Meter,
    pub refreshes: Meter,
    pub merges: Meter,
}

impl Meter {
    pub fn start(&self) -> Measurement {
        self.start_sized(0)
    }

    pub fn start_sized(&self, bytes: u64) -> Measurement {
        let mut activity = self.activity();
        activity.current += 1;
        activity.current_bytes = Some(activity.current_bytes() + bytes);
        Measurement { meter: self.clone(), start: Instant::now(), bytes }
    }

    fn activity(&self) -> MutexGuard<'_, Activity> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Measurement {
    fn drop(&mut self) {
        let mut activity = self.meter.activity();
        activity.current -= 1;
        activity.total += 1;
        activity.micros += self.start.elapsed().as_micros() as u64;
        activity.current_bytes = Some(activity.current_bytes() - self.bytes);
        activity.total_bytes = Some(activity.total_bytes() + self.bytes);
    }
}

/// Reports on the process, and on the copies with these backlogs. Segments are listed only for
/// the indices in `with_segments`.
pub(super) async fn report(
    backlogs: Vec<(PartitionId, Arc<Backlog>)>,
    with_segments: BTreeSet<IndexId>,
    shared: Arc<Shared>,
) -> SearchResult {
    let table = shared.table.clone();
    let probe = shared.process_probe.clone();
    let blob_store = shared.storage.blob_store.clone();
    let measure = move || {
        let copies = backlogs.iter().map(|(partition, it)| copy_usage(*partition, it, &table));
        let copies = copies.collect::<Result<_, _>>()?;
        let listed = backlogs.iter().filter(|(it, _)| with_segments.contains(&it.index));
        let segments = listed.flat_map(|(partition, it)| segment_usage(*partition, it)).collect();
        let free_bytes = blob_store.free_bytes().map_err(unreadable)?;
        Ok(NodeUsage { copies, segments, free_bytes, process: probe.map(|probe| probe()) })
    };
    let result = SearchResult::default();
    match shared.file_pool.run(measure).await {
        Ok(usage) => SearchResult { usage: Some(usage), ..result },
        Err(error) => SearchResult { failure: Some(error.into()), ..result },
    }
}

fn unreadable(error: std::io::Error) -> Error {
    Error::Unreadable(error.to_string())
}

fn copy_usage(
    partition: PartitionId,
    backlog: &Backlog,
    table: &Table,
) -> Result<CopyUsage, Error> {
    let mut table_bytes = 0;
    let mut shared_bytes = 0;
    if let RowSource::Store(store) = backlog.source() {
        let store = Store::new(table, store);
        table_bytes = store.size_bytes().map_err(unreadable)?;
        for keys in key::unrouted_rows() {
            shared_bytes += store.range_bytes(&keys).map_err(unreadable)?;
        }
    }

    let Meters { queries, fetches, scrolls, refreshes, merges } = &backlog.meters;
    let (lag_bytes, lag) = backlog.lag();
    let mut usage = CopyUsage {
        partition,
        table_bytes,
        shared_bytes,
        queries: *queries.activity(),
        fetches: *fetches.activity(),
        scrolls: *scrolls.activity(),
        refreshes: *refreshes.activity(),
        merges: *merges.activity(),
        waiters: backlog.waiter_count() as u64,
        lag_bytes: lag_bytes as u64,
        lag_ms: lag.as_millis() as u64,
        ..CopyUsage::default()
    };
    for segment in segment_usage(partition, backlog) {
        usage.segments += 1;
        usage.segment_bytes += segment.bytes;
        usage.segment_memory_bytes += if segment.is_in_memory { segment.bytes } else { 0 };
        usage.deleted_docs += u64::from(segment.deleted_docs);
    }
    Ok(usage)
}

fn segment_usage(partition: PartitionId, backlog: &Backlog) -> Vec<SegmentUsage> {
    let latest = backlog.latest();
    let segments = latest.iter().flat_map(|it| it.snapshot.segments_with_counts());
    segments
        .map(|(segment, live_docs, deleted_docs)| SegmentUsage {
            partition,
            name: segment.name(),
            live_docs,
            deleted_docs,
            bytes: segment.size_bytes() as u64,
            is_in_memory: segment.is_in_memory(),
        })
        .collect()
}
