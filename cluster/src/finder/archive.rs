//! What a follower keeps for the next start: which [`Files`] there are, and when each may go.
//!
//! Without a bookmark, a start compares every row of the table with the segments. With one, it looks
//! only at the rows that the log changes. That is enough if the table is not ahead of the bookmark,
//! which it seldom is: a start finds the table as it was at its last sync.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use pawl_proto::{SeqNo, StoreId};
use pawl_search::{Reach, Segment, View};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::Shared;
use super::files::{Files, Loaded, NewSegment};
use super::segment_file::SegmentFile;
use crate::timing::BOOKMARK_PAUSE;

pub(super) struct Archive {
    shared: Arc<Shared>,
    files: Files,
    /// The files that the view or the bookmark needs, by the names of their segments.
    kept: BTreeMap<u64, Arc<SegmentFile>>,
    last_name: u64,
    /// The segments that the bookmark needs.
    marked: BTreeSet<u64>,
    is_outdated: bool,
    next_bookmark: Instant,
}

impl Archive {
    /// Without a store, nothing is kept. `on_damage` is notified when a file is found damaged.
    pub fn new(store: Option<StoreId>, on_damage: Arc<Notify>, shared: Arc<Shared>) -> Self {
        Self {
            files: Files { all: shared.files.clone(), store, on_damage },
            shared,
            kept: BTreeMap::new(),
            last_name: 0,
            marked: BTreeSet::new(),
            is_outdated: false,
            next_bookmark: Instant::now(),
        }
    }

    /// The view to begin with, where the log has `pending` for the table. It comes with its reach
    /// if it lacks only writes among those, and else it must be compared with the table.
    pub async fn load(&mut self, pending: Range<SeqNo>) -> (View, Option<Reach>) {
        let files = self.files.clone();
        let loaded = self.shared.merging.run(move || {
            let Loaded { segments, bookmark, last_name } = files.load()?;
            let mut all = View::default();
            let mut kept = BTreeMap::new();
            for NewSegment { segment, file } in segments {
                kept.extend(file.map(|file| (segment.name(), file)));
                all.push(segment);
            }
            // One that reaches past the log has writes that a damaged journal has lost.
            let fits = |it: Reach| pending.start <= it.point && it.horizon <= pending.end;
            let fitting = bookmark.filter(|it| fits(it.reach()));
            let resumed =
                fitting.and_then(|it| Some((it.view(&all, &files.all.cache)?, it.reach())));
            if resumed.is_none() {
                files.remove_bookmark();
            }
            Ok((all, resumed, kept, last_name))
        });
        let (all, resumed, kept, last_name) = loaded.await.unwrap_or_default();
        self.kept = kept;
        self.marked = resumed.iter().flat_map(|(view, _)| view.names()).collect();
        self.last_name = self.marked.last().copied().unwrap_or(0).max(last_name);
        resumed.map_or((all, None), |(view, reach)| (view, Some(reach)))
    }

    pub fn files(&self) -> &Files {
        &self.files
    }

    /// A name for a new segment.
    pub fn new_name(&mut self) -> u64 {
        self.last_name += 1;
        self.last_name
    }

    /// Keeps the file of a segment that is about to join the view.
    pub fn adopt(&mut self, NewSegment { segment, file }: NewSegment) -> Segment {
        if let Some(file) = file {
            file.set_kept(true);
            self.kept.insert(segment.name(), file);
        }
        segment
    }

    /// Takes note that the view has moved on.
    pub fn note_change(&mut self, view: &View) {
        self.is_outdated = has_files(view) || !self.marked.is_empty();
    }

    pub fn is_bookmark_due(&self) -> bool {
        self.is_outdated && self.next_bookmark <= Instant::now()
    }

    /// Ends when one is.
    pub async fn bookmark_due(&self) {
        if self.is_outdated {
            sleep_until(self.next_bookmark).await;
        } else {
            std::future::pending().await
        }
    }

    /// This must not be cancelled: the bookmark would be written all the same, and its files go.
    ///
    /// Without room there is no bookmark until there is, and a start meanwhile takes longer.
    pub async fn bookmark(&mut self, view: &View, reach: Reach) {
        if !has_files(view) {
            return self.drop_bookmark().await;
        }
        let (files, marked) = (self.files.clone(), view.clone());
        let written = self.shared.indexing.run(move || Ok(files.replace_bookmark(&marked, reach)));
        let is_written = written.await == Ok(true);
        self.marked = view.names().filter(|_| is_written).collect();
        self.is_outdated = !is_written;
        self.next_bookmark = Instant::now() + BOOKMARK_PAUSE;
    }

    /// Removes it, and makes a new one due.
    pub async fn replace_damaged_bookmark(&mut self) {
        if !self.marked.is_empty() {
            self.files.report_damaged_bookmark();
            self.drop_bookmark().await;
            self.is_outdated = true;
        }
    }

    pub async fn drop_bookmark(&mut self) {
        self.is_outdated = false;
        if !std::mem::take(&mut self.marked).is_empty() {
            let files = self.files.clone();
            let removed = self.shared.indexing.run(move || {
                files.remove_bookmark();
                Ok(())
            });
            removed.await.ok();
        }
    }

    /// Gives up the files that neither `view` nor the bookmark needs. Each is removed once no other
    /// view holds it.
    pub fn remove_all_but(&mut self, view: &View) {
        let used: BTreeSet<u64> = view.names().chain(self.marked.iter().copied()).collect();
        let unused = self.kept.extract_if(.., |name, _| !used.contains(name));
        unused.for_each(|(_, file)| file.set_kept(false));
    }
}

/// Whether a view is worth a bookmark. One with no file is quick to make again.
fn has_files(view: &View) -> bool {
    view.segments().any(|segment| !segment.is_in_memory())
}
