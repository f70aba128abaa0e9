//! Chooses which of one copy's segments to merge, and runs one merge at a time.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use pawl_search::{IndexSnapshot, SegmentMerge};
use tokio::time::Instant;

use super::Shared;
use super::backlog::Backlog;
use super::files::{CopyFiles, NewSegment};
use super::segment_store::SegmentStore;
use super::space::WritePriority;
use crate::timing::{INDEXING_RETRY_INTERVAL, RECLAIM_DELAY};

/// A segment is rewritten when more than this percentage of its documents are deleted or replaced.
const MAX_DELETED_PERCENT_BUSY: u64 = 33;
/// The threshold for the files of an idle copy. If the disk is nearly full, one deleted document is
/// enough.
const MAX_DELETED_PERCENT_IDLE: u64 = 10;

/// A finished merge and its output. `None` if an input was damaged, or the output did not fit.
pub(super) type MergeResult = pawl_search::Result<Option<(SegmentMerge, NewSegment)>>;

pub(super) struct MergeScheduler {
    shared: Arc<Shared>,
    backlog: Arc<Backlog>,
    running: Option<BoxFuture<'static, MergeResult>>,
    paused_until: Instant,
}

impl MergeScheduler {
    pub fn new(shared: Arc<Shared>, backlog: Arc<Backlog>) -> Self {
        Self { shared, backlog, running: None, paused_until: Instant::now() }
    }

    /// Returns when [`Self::start`] should next be called, assuming that nothing changes before
    /// then.
    pub fn next_start(
        &self,
        snapshot: &IndexSnapshot,
        files: &CopyFiles,
        idle_since: Option<Instant>,
    ) -> Option<Instant> {
        if self.running.is_some() {
            return None;
        }
        let has_candidate = |is_idle| self.candidates(snapshot, files, is_idle).next().is_some();
        let start = match has_candidate(false) {
            true => Instant::now(),
            false => idle_since.filter(|_| has_candidate(true))? + RECLAIM_DELAY,
        };
        Some(start.max(self.paused_until))
    }

    /// Starts the first worthwhile merge for which there is space, unless a merge is running.
    pub fn start(
        &mut self,
        snapshot: &IndexSnapshot,
        segment_store: &mut SegmentStore,
        idle_since: Option<Instant>,
    ) {
        if self.running.is_some() {
            return;
        }
        self.backlog.plan_forced_merges(snapshot);
        let now = Instant::now();
        if now < self.paused_until {
            return;
        }

        let files = segment_store.files().clone();
        let is_idle = idle_since.is_some_and(|since| since + RECLAIM_DELAY <= now);
        let candidates: Vec<_> = self.candidates(snapshot, &files, is_idle).collect();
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
        let number = segment_store.next_segment_number();
        let merged = self.shared.merge_pool.run(move || match merge.run() {
            Ok(bytes) => Ok(files
                .create_segment(number, &bytes, priority)?
                .ok()
                .map(|segment| (merge, segment))),
            Err(_) if merge.is_damaged() => Ok(None),
            Err(error) => Err(error),
        });
        self.running = Some(merged.inspect(|_| drop(measurement)).boxed());
    }

    /// Waits for the running merge, if there is one. This is cancel-safe.
    pub async fn finish(&mut self) -> Option<MergeResult> {
        let merged = self.running.as_mut()?.await;
        self.running = None;
        if !matches!(merged, Ok(Some(_))) {
            self.paused_until = Instant::now() + INDEXING_RETRY_INTERVAL;
        }
        Some(merged)
    }

    /// Abandons the running merge. Its output file is removed when the job ends.
    pub fn abort(&mut self) {
        self.running = None;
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
        let tiered = snapshot.next_merge().map(|merge| {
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
        forced.chain(tiered).chain(rewrites).filter(|(merge, _)| !merge.is_damaged())
    }
}
