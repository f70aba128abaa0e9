//! What a follower keeps for the next start: which [`Files`] there are, and when each may go.
//!
//! Without a bookmark, a start compares every row of the table with the segments. With one, it looks
//! only at the rows that the log changes. That is enough if the table is not ahead of the bookmark,
//! which it seldom is: a start finds the table as it was at its last sync.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use pawl_proto::{SeqNo, StoreId};
use pawl_search::{Reach, View};
use tokio::time::{Instant, sleep_until};

use super::Shared;
use super::files::Files;
use crate::timing::BOOKMARK_PAUSE;

pub(super) struct Archive {
    shared: Arc<Shared>,
    files: Files,
    /// The segments that may have a file.
    kept: BTreeSet<u64>,
    last_name: u64,
    /// The segments that the bookmark needs.
    marked: BTreeSet<u64>,
    is_outdated: bool,
    next_bookmark: Instant,
}

impl Archive {
    /// Without a store, nothing is kept.
    pub fn new(store: Option<StoreId>, shared: Arc<Shared>) -> Self {
        let (shelf, least_bytes) = (shared.shelf.clone(), shared.sizes.search_file_bytes);
        Self {
            shared,
            files: Files { shelf, store, least_bytes },
            kept: BTreeSet::new(),
            last_name: 0,
            marked: BTreeSet::new(),
            is_outdated: false,
            next_bookmark: Instant::now(),
        }
    }

    /// The view to begin with, where the log has `pending` for the table. It comes with its reach
    /// if it lacks only writes among those, and else it must be compared with the table.
    pub async fn load(&mut self, pending: Range<SeqNo>) -> (View, Option<Reach>) {
        let files = self.files();
        let loaded = self.shared.merging.run(move || {
            let mut all = View::default();
            files.load()?.into_iter().for_each(|segment| all.push(segment));
            // One that reaches past the log has writes that a damaged journal has lost.
            let fits = |it: Reach| pending.start <= it.point && it.horizon <= pending.end;
            let fitting = files.bookmark().filter(|it| fits(it.reach()));
            let resumed = fitting.and_then(|it| Some((it.view(&all)?, it.reach())));
            if resumed.is_none() {
                files.remove_bookmark();
            }
            Ok((all, resumed))
        });
        let (all, resumed) = loaded.await.unwrap_or_default();
        self.marked = resumed.iter().flat_map(|(view, _)| view.names()).collect();
        self.kept = all.names().chain(self.marked.iter().copied()).collect();
        self.last_name = self.kept.last().copied().unwrap_or(0);
        resumed.map_or((all, None), |(view, reach)| (view, Some(reach)))
    }

    pub fn files(&self) -> Files {
        self.files.clone()
    }

    /// A name for a new segment.
    pub fn new_name(&mut self) -> u64 {
        self.last_name += 1;
        self.kept.insert(self.last_name);
        self.last_name
    }

    /// Takes note that the view has moved on.
    pub fn note_change(&mut self, view: &View) {
        self.is_outdated = self.files.has_any_of(view) || !self.marked.is_empty();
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
    pub async fn bookmark(&mut self, view: &View, reach: Reach) {
        if !self.files.has_any_of(view) {
            return self.drop_bookmark().await;
        }
        let (files, marked) = (self.files(), view.clone());
        self.run(move || files.keep_bookmark(&marked, reach)).await;
        (self.marked, self.is_outdated) = (view.names().collect(), false);
        self.next_bookmark = Instant::now() + BOOKMARK_PAUSE;
    }

    pub async fn drop_bookmark(&mut self) {
        self.is_outdated = false;
        if !std::mem::take(&mut self.marked).is_empty() {
            let files = self.files();
            self.run(move || files.remove_bookmark()).await;
        }
    }

    /// Removes the files that neither `view` nor the bookmark needs. A view that a search still holds
    /// keeps their pages.
    pub fn remove_all_but(&mut self, view: &View) {
        let used: BTreeSet<u64> = view.names().chain(self.marked.iter().copied()).collect();
        let unused: Vec<u64> = self.kept.extract_if(.., |name| !used.contains(name)).collect();
        if !unused.is_empty() {
            let files = self.files();
            self.shared
                .merging
                .start_job(move || unused.into_iter().for_each(|it| files.remove(it)));
        }
    }

    async fn run(&self, work: impl FnOnce() + Send + 'static) {
        let done = self.shared.indexing.run(|| {
            work();
            Ok(())
        });
        done.await.ok();
    }
}
