//! Chooses the merges of one copy's segments, and runs one at a time.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use pawl_search::{Merge, View};
use tokio::time::Instant;

use super::Shared;
use super::archive::Archive;
use super::files::{Files, NewSegment};
use super::space::Purpose;
use crate::timing::{INDEX_RETRY, RECLAIM_DELAY};

/// A segment is rewritten when more than this share of its documents is no longer current.
const BUSY_WASTE_PERCENT: u64 = 33;
/// The same for a file of an idle copy. If the disk is nearly full, one document is enough.
const IDLE_WASTE_PERCENT: u64 = 10;

/// There is no segment if an input was damaged, or there was no room after all.
pub(super) type Merged = pawl_search::Result<Option<(Merge, NewSegment)>>;

pub(super) struct Merger {
    shared: Arc<Shared>,
    running: Option<BoxFuture<'static, Merged>>,
    paused_until: Instant,
}

impl Merger {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { shared, running: None, paused_until: Instant::now() }
    }

    /// When to call [`Self::start`], if nothing changes until then.
    pub fn next_start(
        &self,
        view: &View,
        files: &Files,
        idle_since: Option<Instant>,
    ) -> Option<Instant> {
        if self.running.is_some() {
            return None;
        }
        let has_candidate = |is_idle| self.candidates(view, files, is_idle).next().is_some();
        let start = match has_candidate(false) {
            true => Instant::now(),
            false => idle_since.filter(|_| has_candidate(true))? + RECLAIM_DELAY,
        };
        Some(start.max(self.paused_until))
    }

    /// Starts the first merge that is worth its cost and has room, unless one is running.
    pub fn start(&mut self, view: &View, archive: &mut Archive, idle_since: Option<Instant>) {
        let now = Instant::now();
        if self.running.is_some() || now < self.paused_until {
            return;
        }
        let files = archive.files().clone();
        let is_idle = idle_since.is_some_and(|since| since + RECLAIM_DELAY <= now);
        let candidates: Vec<_> = self.candidates(view, &files, is_idle).collect();
        let has_room = |(merge, purpose): &&(Merge, Purpose)| {
            let bytes = merge.estimated_bytes();
            !files.needs_file(bytes) || files.all.space.has_room(*purpose, bytes)
        };
        let Some((merge, purpose)) = candidates.iter().find(has_room).cloned() else {
            if !candidates.is_empty() {
                self.paused_until = now + INDEX_RETRY;
            }
            return;
        };
        let name = archive.new_name();
        let merged = self.shared.merging.run(move || match merge.run() {
            Ok(bytes) => Ok(files.keep(name, &bytes, purpose)?.ok().map(|kept| (merge, kept))),
            Err(_) if merge.is_damaged() => Ok(None),
            Err(error) => Err(error),
        });
        self.running = Some(merged.boxed());
    }

    /// Waits for the merge that is running, if there is one. It may be cancelled.
    pub async fn finish(&mut self) -> Option<Merged> {
        let merged = self.running.as_mut()?.await;
        self.running = None;
        if !matches!(merged, Ok(Some(_))) {
            self.paused_until = Instant::now() + INDEX_RETRY;
        }
        Some(merged)
    }

    /// Gives up the merge that is running. Its file is removed when it ends.
    pub fn abandon(&mut self) {
        self.running = None;
    }

    /// The merges that are worth their cost, the most useful first.
    fn candidates(
        &self,
        view: &View,
        files: &Files,
        is_idle: bool,
    ) -> impl Iterator<Item = (Merge, Purpose)> {
        let is_in_memory = |merge: &Merge| merge.inputs().all(|segment| segment.is_in_memory());
        let several = view.next_merge().map(|merge| {
            let purpose = if is_in_memory(&merge) { Purpose::Urgent } else { Purpose::Merge };
            (merge, purpose)
        });
        let file_percent = match is_idle {
            false => BUSY_WASTE_PERCENT,
            true if files.all.space.is_low() => 0,
            true => IDLE_WASTE_PERCENT,
        };
        let rewrites = view.rewrites().filter_map(move |merge| {
            let percent = if is_in_memory(&merge) { BUSY_WASTE_PERCENT } else { file_percent };
            if merge.drops_more_than(percent) {
                Some((merge, Purpose::Reclaim))
            } else if merge.inputs().any(|segment| files.is_unwritten(segment)) {
                Some((merge, Purpose::Background))
            } else {
                None
            }
        });
        several.into_iter().chain(rewrites).filter(|(merge, _)| !merge.is_damaged())
    }
}
