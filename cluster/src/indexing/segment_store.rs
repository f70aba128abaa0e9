//! Saves an indexer's state for the next startup. It writes the checkpoint, and decides when each
//! of the [`CopyFiles`] can be removed.
//!
//! A checkpoint lists a snapshot's segments, their live documents, and the position in the log that
//! they reflect. Without one, startup compares every row of the table with the segments. With one,
//! it indexes only the rows that the log's remaining entries change. That requires the table not to
//! be ahead of the checkpoint, and it seldom is, because a restart finds the table as of its last
//! flush.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use pawl_proto::{SeqNo, StoreId};
use pawl_search::{IndexSnapshot, LogCoverage, Segment};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::Shared;
use super::files::{CopyFiles, LoadedFiles, NewSegment};
use super::segment_file::SegmentFile;
use crate::timing::MIN_INDEX_CHECKPOINT_INTERVAL;

pub(super) struct SegmentStore {
    shared: Arc<Shared>,
    files: CopyFiles,
    /// The files that the snapshot or the checkpoint needs, by segment number.
    live_files: BTreeMap<u64, Arc<SegmentFile>>,

    /// The segments that the checkpoint refers to.
    checkpointed: BTreeSet<u64>,
    /// Whether the checkpoint needs to be rewritten.
    is_dirty: bool,
    next_checkpoint: Instant,
}

impl SegmentStore {
    /// If `store` is `None`, nothing is written to disk. `on_damage` is notified when a file is
    /// found to be damaged.
    pub fn new(store: Option<StoreId>, on_damage: Arc<Notify>, shared: Arc<Shared>) -> Self {
        Self {
            files: CopyFiles { storage: shared.storage.clone(), store, on_damage },
            shared,
            live_files: BTreeMap::new(),
            checkpointed: BTreeSet::new(),
            is_dirty: false,
            next_checkpoint: Instant::now(),
        }
    }

    /// Loads the snapshot to start from. `pending` is the range of entries that the log holds and
    /// the table does not have yet.
    ///
    /// If the checkpoint is usable, returns its snapshot and coverage, and only writes in `pending`
    /// are missing. Otherwise returns all intact segments and no coverage, and the caller must
    /// compare them with the table.
    pub async fn load(&mut self, pending: Range<SeqNo>) -> (IndexSnapshot, Option<LogCoverage>) {
        let Some(numbers) = self.files.take_found() else { return Default::default() };
        let files = self.files.clone();
        let loaded = self.shared.large_merge_pool.run(move || {
            let LoadedFiles { segments, checkpoint } = files.load(&numbers);
            let mut all_segments = IndexSnapshot::default();
            let mut live_files = BTreeMap::new();
            for NewSegment { segment, file } in segments {
                live_files.extend(file.map(|file| (segment.name(), file)));
                all_segments.push(segment);
            }

            // The log must cover the checkpoint. If the checkpoint is behind `pending`, the writes
            // in between are unknown. If it is ahead, it has writes that a damaged journal lost.
            let is_within_log =
                |it: LogCoverage| pending.start <= it.point && it.horizon <= pending.end;
            let usable = checkpoint.filter(|it| is_within_log(it.coverage()));
            let resumed = usable.and_then(|it| {
                Some((it.restore(&all_segments, &files.storage.cache)?, it.coverage()))
            });
            if resumed.is_none() {
                files.remove_checkpoint();
            }
            Ok((all_segments, resumed, live_files))
        });

        let (all_segments, resumed, live_files) = loaded.await.unwrap_or_default();
        self.live_files = live_files;
        self.checkpointed =
            resumed.iter().flat_map(|(snapshot, _)| snapshot.segment_names()).collect();
        resumed.iter().for_each(|(snapshot, _)| self.files.storage.reserve_names(snapshot));
        resumed.map_or((all_segments, None), |(snapshot, coverage)| (snapshot, Some(coverage)))
    }

    pub fn files(&self) -> &CopyFiles {
        &self.files
    }

    /// Retains the file of a segment that is about to be added to the snapshot.
    pub fn register(&mut self, NewSegment { segment, file }: NewSegment) -> Arc<Segment> {
        if let Some(file) = file {
            file.set_retained(true);
            self.live_files.insert(segment.name(), file);
        }
        segment
    }

    /// Records that the snapshot has changed since the last checkpoint.
    pub fn mark_dirty(&mut self, snapshot: &IndexSnapshot) {
        self.is_dirty = has_files(snapshot) || !self.checkpointed.is_empty();
    }

    pub fn is_checkpoint_due(&self) -> bool {
        self.is_dirty && self.next_checkpoint <= Instant::now()
    }

    /// Waits until a checkpoint is due. Never returns if the checkpoint is up to date.
    pub async fn await_checkpoint_due(&self) {
        if self.is_dirty {
            sleep_until(self.next_checkpoint).await;
        } else {
            std::future::pending().await
        }
    }

    /// Replaces the checkpoint. If the disk has no space, there is no checkpoint until a retry
    /// succeeds, and a restart in the meantime takes longer.
    ///
    /// This future must not be cancelled: the checkpoint would still be written, but the files that
    /// it refers to would not be retained.
    pub async fn write_checkpoint(&mut self, snapshot: &IndexSnapshot, coverage: LogCoverage) {
        if !has_files(snapshot) {
            return self.remove_checkpoint().await;
        }
        let files = self.files.clone();
        let to_write = snapshot.clone();
        let written =
            self.shared.file_pool.run(move || Ok(files.replace_checkpoint(&to_write, coverage)));
        let is_written = written.await == Ok(true);
        self.checkpointed = snapshot.segment_names().filter(|_| is_written).collect();
        self.is_dirty = !is_written;
        self.next_checkpoint = Instant::now() + MIN_INDEX_CHECKPOINT_INTERVAL;
    }

    /// Removes a damaged checkpoint, and schedules a new one.
    pub async fn replace_damaged_checkpoint(&mut self) {
        if !self.checkpointed.is_empty() {
            self.files.report_damaged_checkpoint();
            self.remove_checkpoint().await;
            self.is_dirty = true;
        }
    }

    pub async fn remove_checkpoint(&mut self) {
        self.is_dirty = false;
        if !std::mem::take(&mut self.checkpointed).is_empty() {
            let files = self.files.clone();
            let removed = self.shared.file_pool.run(move || {
                files.remove_checkpoint();
                Ok(())
            });
            removed.await.ok();
        }
    }

    /// Releases the files that neither `snapshot` nor the checkpoint needs. Each is removed once no
    /// other snapshot holds it.
    pub fn release_unused_files(&mut self, snapshot: &IndexSnapshot) {
        let used: BTreeSet<u64> =
            snapshot.segment_names().chain(self.checkpointed.iter().copied()).collect();
        let unused = self.live_files.extract_if(.., |number, _| !used.contains(number));
        unused.for_each(|(_, file)| file.set_retained(false));
    }
}

/// Whether a snapshot is worth a checkpoint. A snapshot without files is quick to rebuild.
fn has_files(snapshot: &IndexSnapshot) -> bool {
    snapshot.segments().any(|segment| !segment.is_in_memory())
}
