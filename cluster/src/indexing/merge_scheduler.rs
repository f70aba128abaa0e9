//! Chooses which of one copy's segments to merge, and runs the merges.
//!
//! A copy runs one small merge and one large merge at a time, on separate threads. A large one may
//! take a minute, during which small segments must not pile up.

use std::sync::Arc;

use futures::future::{BoxFuture, select_all};
use futures::{FutureExt, TryFutureExt};
use pawl_search::{ChunkStore, IndexSnapshot, SegmentMerge};
use tokio::time::Instant;

use super::Shared;
use super::backlog::Backlog;
use super::files::{CopyFiles, NewSegment};

use super::space::WritePriority;
use crate::timing::{INDEXING_RETRY_INTERVAL, RECLAIM_DELAY};

/// A segment is rewritten when more than this percentage of its documents are deleted or replaced.
const MAX_DELETED_PERCENT_BUSY: u64 = 33;
/// The threshold for the files of an idle copy. If the disk is nearly full, one deleted document is
/// enough.
const MAX_DELETED_PERCENT_IDLE: u64 = 10;

/// A finished merge and its output. `None` if an input was damaged, or the output did not fit.
pub(super) type MergeResult = pawl_search::Result<Option<(SegmentMerge, NewSegment)>>;

struct RunningMerge {
    inputs: Vec<u64>,
    is_large: bool,
    result: BoxFuture<'static, MergeResult>,
}

pub(super) struct MergeScheduler {
    shared: Arc<Shared>,
    backlog: Arc<Backlog>,
    running: Vec<RunningMerge>,
    paused_until: Instant,
}

impl MergeScheduler {
    pub fn new(shared: Arc<Shared>, backlog: Arc<Backlog>) -> Self {
        Self { shared, backlog, running: Vec::new(), paused_until: Instant::now() }
    }

    /// Returns when [`Self::start`] should next be called, assuming that nothing changes before
    /// then.
    pub fn next_start(
        &self,
        snapshot: &IndexSnapshot,
        files: &CopyFiles,
        idle_since: Option<Instant>,
    ) -> Option<Instant> {
        let has_candidate = |is_idle| self.candidates(snapshot, files, is_idle).next().is_some();
        let start = match has_candidate(false) {
            true => Instant::now(),
            false => idle_since.filter(|_| has_candidate(true))? + RECLAIM_DELAY,
        };
        Some(start.max(self.paused_until))
    }

    /// Starts the first worthwhile merge for which there is space.
    pub fn start(
        &mut self,
        snapshot: &IndexSnapshot,
        files: &CopyFiles,
        idle_since: Option<Instant>,
    ) {
        if self.running.is_empty() {
            self.backlog.plan_forced_merges(snapshot);
        }
        let now = Instant::now();
        if now < self.paused_until {
            return;
        }

        let is_idle = idle_since.is_some_and(|since| since + RECLAIM_DELAY <= now);
        let candidates: Vec<_> = self.candidates(snapshot, files, is_idle).collect();
        let has_space = |(merge, priority): &&(SegmentMerge, WritePriority)| {
            let bytes = merge.estimated_bytes();
            !files.needs_file(bytes) || files.storage.space.has_space(*priority, bytes)
        };
        let Some((merge, priority)) = candidates.iter().find(has_space).cloned() else {
            if !candidates.is_empty() {
                self.paused_until = now + INDEXING_RETRY_INTERVAL;
            }
            return;
        };

        let measurement = self.backlog.meters.merges.start_sized(merge.estimated_bytes() as u64);
        let inputs = merge.inputs().map(|segment| segment.name()).collect();
        let is_large = self.is_large(&merge);
        let pool = if is_large { &self.shared.large_merge_pool } else { &self.shared.merge_pool };
        let files = files.clone();
        let merged = pool.run(move || run(merge, &files, priority));
        let (shared, backlog) = (self.shared.clone(), self.backlog.clone());
        let offered = merged.and_then(move |merged| async move {
            if let Some((_, output)) = merged.as_ref().filter(|_| is_large) {
                shared.offers.await_replicas(&output.segment, &backlog).await;
            }
            Ok(merged)
        });
        let result = offered.inspect(|_| drop(measurement)).boxed();
        self.running.push(RunningMerge { inputs, is_large, result });
    }

    /// Waits for one of the running merges, if there are any. This is cancel-safe.
    pub async fn finish(&mut self) -> Option<MergeResult> {
        self.running.first()?;
        let (merged, at, _) = select_all(self.running.iter_mut().map(|it| &mut it.result)).await;
        self.running.remove(at);
        if !matches!(merged, Ok(Some(_))) {
            self.paused_until = Instant::now() + INDEXING_RETRY_INTERVAL;
        }
        Some(merged)
    }

    /// Abandons the running merges. Their output files are removed when the jobs end.
    pub fn abort(&mut self) {
        self.running.clear();
    }

    fn is_large(&self, merge: &SegmentMerge) -> bool {
        merge.estimated_bytes() > self.shared.storage.space.max_buffered_bytes()
    }

    /// Whether `merge` can run beside the running merges. Forced merges are planned only while none
    /// is running, so they run alone.
    fn can_start(&self, merge: &SegmentMerge) -> bool {
        self.running.iter().all(|running| {
            running.is_large != self.is_large(merge)
                && merge.inputs().all(|it| !running.inputs.contains(&it.name()))
                && !self.backlog.has_forced_merges()
        })
    }

    /// Returns the worthwhile merges, most useful first.
    fn candidates(
        &self,
        snapshot: &IndexSnapshot,
        files: &CopyFiles,
        is_idle: bool,
    ) -> impl Iterator<Item = (SegmentMerge, WritePriority)> {
        let is_in_memory =
            |merge: &SegmentMerge| merge.inputs().all(|segment| segment.is_in_memory());

        // First, the merges that clients are waiting for.
        let forced = self.backlog.forced_merges(snapshot).into_iter().map(|merge| {
            let frees_space = merge.inputs().count() == 1;
            (merge, if frees_space { WritePriority::Reclaim } else { WritePriority::Merge })
        });

        // Then a merge that reduces the number of segments.
        let busy: Vec<u64> = self.running.iter().flat_map(|it| it.inputs.clone()).collect();
        let tiered = snapshot.next_merge(self.shared.merge_limits(), &busy).map(|merge| {
            let priority =
                if is_in_memory(&merge) { WritePriority::Urgent } else { WritePriority::Merge };
            (merge, priority)
        });

        // Then rewrites of single segments, to drop their deleted documents or to move them from
        // memory to disk.
        let file_percent = match is_idle {
            false => MAX_DELETED_PERCENT_BUSY,
            true if files.storage.space.is_low() => 0,
            true => MAX_DELETED_PERCENT_IDLE,
        };
        let rewrites = snapshot.singleton_merges().filter_map(move |merge| {
            let percent =
                if is_in_memory(&merge) { MAX_DELETED_PERCENT_BUSY } else { file_percent };
            if merge.has_deletes_above(percent) {
                Some((merge, WritePriority::Reclaim))
            } else if merge.inputs().any(|segment| files.is_unwritten(segment)) {
                Some((merge, WritePriority::Background))
            } else {
                None
            }
        });
        forced
            .chain(tiered)
            .chain(rewrites)
            .filter(|(merge, _)| !merge.is_damaged() && self.can_start(merge))
    }
}

fn run(merge: SegmentMerge, files: &CopyFiles, priority: WritePriority) -> MergeResult {
    let number = files.storage.next_segment_number();
    let max_bytes = files.storage.space.max_buffered_bytes();
    let chunk_files = files.chunk_files(number, merge.estimated_bytes(), max_bytes, priority);
    let merged = merge.run(chunk_files.clone().map(|it| it as Arc<dyn ChunkStore>).as_ref());
    let has_failed =
        || merge.is_damaged() || chunk_files.as_ref().is_some_and(|it| it.has_failed());
    if has_failed() {
        return Ok(None);
    }
    match merged.and_then(|bytes| files.create_segment(number, bytes, priority)) {
        Err(_) if has_failed() => Ok(None),
        created => Ok(created?.ok().map(|segment| (merge, segment))),
    }
}
