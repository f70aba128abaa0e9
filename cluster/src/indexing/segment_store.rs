//! What a follower keeps for the next start: which [`CopyFiles`] there are, and when each may go.
//!
//! Without a bookmark, a start compares every row of the table with the segments. With one, it looks
//! only at the rows that the log changes. That is enough if the table is not ahead of the bookmark,
//! which it seldom is: a start finds the table as it was at its last sync.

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
    /// The files that the view or the bookmark needs, by the names of their segments.
    live_files: BTreeMap<u64, Arc<SegmentFile>>,
    last_number: u64,
    /// The segments that the bookmark needs.
    checkpointed: BTreeSet<u64>,
    is_dirty: bool,
    next_checkpoint: Instant,
}

impl SegmentStore {
    /// Without a store, nothing is kept. `on_damage` is notified when a file is found damaged.
    pub fn new(store: Option<StoreId>, on_damage: Arc<Notify>, shared: Arc<Shared>) -> Self {
        Self {
            files: CopyFiles { storage: shared.storage.clone(), store, on_damage },
            shared,
            live_files: BTreeMap::new(),
            last_number: 0,
            checkpointed: BTreeSet::new(),
            is_dirty: false,
            next_checkpoint: Instant::now(),
        }
    }

    /// The view to begin with, where the log has `pending` for the table. It comes with its reach
    /// if it lacks only writes among those, and else it must be compared with the table.
    pub async fn load(&mut self, pending: Range<SeqNo>) -> (IndexSnapshot, Option<LogCoverage>) {
        let files = self.files.clone();
        let loaded = self.shared.merge_pool.run(move || {
            let LoadedFiles { segments, checkpoint, last_number } = files.load()?;
            let mut all_segments = IndexSnapshot::default();
            let mut live_files = BTreeMap::new();
            for NewSegment { segment, file } in segments {
                live_files.extend(file.map(|file| (segment.name(), file)));
                all_segments.push(segment);
            }
            // One that reaches past the log has writes that a damaged journal has lost.
            let is_within_log =
                |it: LogCoverage| pending.start <= it.point && it.horizon <= pending.end;
            let usable = checkpoint.filter(|it| is_within_log(it.coverage()));
            let resumed = usable.and_then(|it| {
                Some((it.restore(&all_segments, &files.storage.cache)?, it.coverage()))
            });
            if resumed.is_none() {
                files.remove_checkpoint();
            }
            Ok((all_segments, resumed, live_files, last_number))
        });
        let (all_segments, resumed, live_files, last_number) = loaded.await.unwrap_or_default();
        self.live_files = live_files;
        self.checkpointed =
            resumed.iter().flat_map(|(snapshot, _)| snapshot.segment_names()).collect();
        self.last_number = self.checkpointed.last().copied().unwrap_or(0).max(last_number);
        resumed.map_or((all_segments, None), |(snapshot, coverage)| (snapshot, Some(coverage)))
    }

    pub fn files(&self) -> &CopyFiles {
        &self.files
    }

    /// A name for a new segment.
    pub fn next_segment_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    /// Keeps the file of a segment that is about to join the view.
    pub fn register(&mut self, NewSegment { segment, file }: NewSegment) -> Segment {
        if let Some(file) = file {
            file.set_retained(true);
            self.live_files.insert(segment.name(), file);
        }
        segment
    }

    /// Takes note that the view has moved on.
    pub fn mark_dirty(&mut self, snapshot: &IndexSnapshot) {
        self.is_dirty = has_files(snapshot) || !self.checkpointed.is_empty();
    }

    pub fn is_checkpoint_due(&self) -> bool {
        self.is_dirty && self.next_checkpoint <= Instant::now()
    }

    /// Ends when one is.
    pub async fn await_checkpoint_due(&self) {
        if self.is_dirty {
            sleep_until(self.next_checkpoint).await;
        } else {
            std::future::pending().await
        }
    }

    /// This must not be cancelled: the bookmark would be written all the same, and its files go.
    ///
    /// Without room there is no bookmark until there is, and a start meanwhile takes longer.
    pub async fn write_checkpoint(&mut self, snapshot: &IndexSnapshot, coverage: LogCoverage) {
        if !has_files(snapshot) {
            return self.remove_checkpoint().await;
        }
        let (files, to_write) = (self.files.clone(), snapshot.clone());
        let written =
            self.shared.index_pool.run(move || Ok(files.replace_checkpoint(&to_write, coverage)));
        let is_written = written.await == Ok(true);
        self.checkpointed = snapshot.segment_names().filter(|_| is_written).collect();
        self.is_dirty = !is_written;
        self.next_checkpoint = Instant::now() + MIN_INDEX_CHECKPOINT_INTERVAL;
    }

    /// Removes it, and makes a new one due.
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
            let removed = self.shared.index_pool.run(move || {
                files.remove_checkpoint();
                Ok(())
            });
            removed.await.ok();
        }
    }

    /// Gives up the files that neither `view` nor the bookmark needs. Each is removed once no other
    /// view holds it.
    pub fn release_unused_files(&mut self, snapshot: &IndexSnapshot) {
        let used: BTreeSet<u64> =
            snapshot.segment_names().chain(self.checkpointed.iter().copied()).collect();
        let unused = self.live_files.extract_if(.., |number, _| !used.contains(number));
        unused.for_each(|(_, file)| file.set_retained(false));
    }
}

/// Whether a view is worth a bookmark. One with no file is quick to make again.
fn has_files(snapshot: &IndexSnapshot) -> bool {
    snapshot.segments().any(|segment| !segment.is_in_memory())
}
