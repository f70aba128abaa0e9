//! The task that keeps one lane's index in step with its rows.
//!
//! It works in *rounds*, and publishes the view only at the end of one. A *pass* of a round takes the
//! whole backlog, and indexes it a segment at a time.
//!
//! A search should see the lane as it was at one point. A pass over [carried](super::carried) rows
//! gives that. One that reads the table may pick up some later writes and miss others, so a second
//! pass follows, over the rows that were carried meanwhile. If there was no room for them, the view is
//! published as it is: to try again could keep searches waiting for as long as the writes go on.
//!
//! A replica carries no rows. None of its uneven views is ever shown: a copy turns its waiting searches
//! away when it stops leading, and a new primary's wait for the end of the log that it took over.

use std::ops::Range;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture};
use pawl_proto::admin_request::Change;
use pawl_proto::{Infer, InferredField, Lane, SeqNo, Stored};
use pawl_search::{Built, Error, Mapping, Merge, Reach, Segment, View};
use tokio::time::sleep;

use super::Shared;
use super::archive::Archive;
use super::backlog::Backlog;
use super::reading::{Cursor, Source};
use super::views::Published;
use crate::counters::Counter;
use crate::storage::{self, StorageError};
use crate::timing::{INDEX_DELAY, INDEX_RETRY, STANDBY_DELAY};

struct Follower {
    lane: Lane,
    backlog: Arc<Backlog>,
    shared: Arc<Shared>,
    archive: Archive,
    view: View,
    /// What all of the view's segments fit.
    mapping: Arc<Mapping>,
    /// How far the view has come, between rounds.
    point: Option<SeqNo>,
    /// What it has from the table was written below this.
    horizon: SeqNo,
    cursor: Cursor,
    merging: Option<(Merge, BoxFuture<'static, pawl_search::Result<Segment>>)>,
}

/// Why a round was not finished.
enum Stop {
    Closed,
    Failed(Error),
    Halt(StorageError),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Runs until the backlog is closed, or the table fails. The backlog begins with `pending`.
pub(super) async fn run(
    lane: Lane,
    pending: Range<SeqNo>,
    backlog: Arc<Backlog>,
    shared: Arc<Shared>,
) -> storage::Result<()> {
    let store = if let Source::Store(store) = backlog.source() { Some(store) } else { None };
    let mut follower = Follower {
        lane,
        archive: Archive::new(store, shared.clone()),
        backlog,
        shared,
        view: View::default(),
        mapping: Arc::default(),
        point: None,
        horizon: SeqNo(0),
        cursor: Cursor::default(),
        merging: None,
    };
    follower.load(pending).await;
    follower.await_need().await;
    loop {
        match follower.rest_and_round().await {
            Ok(()) => {}
            Err(Stop::Closed) => break,
            Err(Stop::Halt(error)) => return Err(error),
            Err(Stop::Failed(error)) => {
                tracing::error!(?lane, %error, "indexing has failed, and starts again");
                follower.clear().await;
                follower.cursor.start_scan();
                sleep(INDEX_RETRY).await;
            }
        }
    }
    follower.clear().await;
    Ok(())
}

impl Follower {
    async fn load(&mut self, pending: Range<SeqNo>) {
        let reach;
        (self.view, reach) = self.archive.load(pending).await;
        if let Some(reach) = reach
            && await_table(&self.backlog, reach).await
        {
            self.shared.client.counters().count(Counter::IndicesResumed);
        } else {
            self.archive.drop_bookmark().await;
            self.backlog.demand_scan();
        }
    }

    /// An index whose mapping is disabled is a plain store, until it is searched for the first time.
    async fn await_need(&mut self) {
        while self.view.names().next().is_none()
            && self.current_mapping().is_ok_and(|mapping| mapping.is_disabled())
            && !self.backlog.is_awaited()
        {
            self.backlog.news().await;
        }
    }

    async fn clear(&mut self) {
        OptionFuture::from(self.merging.take().map(|(_, merged)| merged)).await;
        (self.view, self.point) = (View::default(), None);
        self.archive.drop_bookmark().await;
        self.remove_unused();
    }

    async fn rest_and_round(&mut self) -> Result<(), Stop> {
        while self.point.is_some() && !self.backlog.is_behind(&self.current_mapping()?) {
            self.await_news().await?;
            self.bookmark_if_due().await;
        }
        // What comes in meanwhile makes for a larger segment, and a hot document is indexed once.
        let delay = sleep(if self.backlog.leads() { INDEX_DELAY } else { STANDBY_DELAY });
        let mut delay = std::pin::pin!(delay);
        // A new follower has no use for keys until it has begun its scan.
        while self.point.is_some() && !self.backlog.is_urgent() {
            tokio::select! {
                biased;
                () = &mut delay => break,
                news = self.await_news() => news?,
            }
            self.bookmark_if_due().await;
        }
        self.round().await
    }

    /// Finishes a merge, if that comes first.
    async fn await_news(&mut self) -> Result<(), Stop> {
        let (backlog, shared) = (self.backlog.clone(), self.shared.clone());
        let is_merge_due = self.merging.is_none() && self.view.next_merge().is_some();
        tokio::select! {
            biased;
            () = backlog.news() => {}
            Some(merged) = OptionFuture::from(self.merging.as_mut().map(|(_, it)| it)) => {
                self.finish_merge(merged)?;
                self.publish();
            }
            () = self.archive.bookmark_due(), if self.point.is_some() => {}
            turn = shared.pace.turn(), if is_merge_due => {
                self.merge_as_standby().await?;
                drop(turn);
                self.publish();
            }
        }
        if self.backlog.is_closed() { Err(Stop::Closed) } else { Ok(()) }
    }

    async fn round(&mut self) -> Result<(), Stop> {
        self.point = None;
        let point = loop {
            let point = self.pass().await?;
            // So the next pass, in this round or a later one, takes no document back in time.
            while !self.backlog.has_reached(self.horizon) {
                self.await_news().await?;
            }
            if point >= self.horizon || !self.backlog.is_carried() {
                break point;
            }
        };
        self.point = Some(point);
        self.publish();
        self.tend_merges()?;
        self.bookmark_if_due().await;
        Ok(())
    }

    /// Returns the point that the view has come to.
    async fn pass(&mut self) -> Result<SeqNo, Stop> {
        let (work, shared) = (self.backlog.take(), self.shared.clone());
        (self.cursor.keys, self.cursor.carried) = (work.keys, work.carried);
        if work.needs_scan {
            self.cursor.start_scan();
        }
        self.adopt_mapping().await?;
        while !self.cursor.is_done() {
            let turn = tokio::select! {
                biased;
                () = promoted(&self.backlog) => None,
                turn = shared.pace.turn() => Some(turn),
            };
            self.step(work.source.clone()).await?;
            if turn.is_some() {
                self.merge_as_standby().await?;
            }
            self.tend_merges()?;
            self.adopt_mapping().await?;
        }
        self.cursor.carried = None;
        Ok(work.point)
    }

    /// Brings one batch of rows into the view.
    async fn step(&mut self, source: Source) -> Result<(), Stop> {
        let needs_source = self.cursor.needs_source();
        let (mut cursor, mut view) = (std::mem::take(&mut self.cursor), self.view.clone());
        let (table, bytes) = (self.shared.table.clone(), self.shared.sizes.segment_source_bytes);
        let read = self.shared.indexing.run(move || match cursor.next(&source, &table, bytes) {
            Ok(batch) => Ok(Ok((batch.settle(&mut view)?, cursor, view))),
            Err(halt) => Ok(Err(halt)),
        });
        let documents;
        (documents, self.cursor, self.view) = read.await?.map_err(Stop::Halt)?;
        if needs_source {
            self.horizon = self.backlog.horizon();
        }
        let documents: Arc<[Stored]> = documents.into();
        while !documents.is_empty() {
            let (documents, mapping) = (documents.clone(), self.mapping.clone());
            let (count, files, name) =
                (documents.len(), self.archive.files(), self.archive.new_name());
            let built =
                self.shared.indexing.run(move || match pawl_search::build(&documents, &mapping)? {
                    Built::Segment(bytes) => files.keep(name, bytes).map(Ok),
                    Built::NewFields(fields) => Ok(Err(fields)),
                });
            match built.await? {
                Ok(segment) => {
                    self.shared.client.counters().add(Counter::DocumentsIndexed, count);
                    self.view.push(segment);
                    break;
                }
                Err(fields) => self.infer(fields).await?,
            }
        }
        Ok(())
    }

    /// Has Raft settle the types of new fields, since every lane of the index must agree on them.
    async fn infer(&mut self, fields: Vec<InferredField>) -> Result<(), Stop> {
        let infer =
            Infer { index: self.lane.index, known: self.mapping.inferred_count() as u32, fields };
        while Arc::ptr_eq(&self.mapping, &self.current_mapping()?) {
            let (client, change) = (&self.shared.client, Change::Infer(infer.clone()));
            let is_new = |catalog: &crate::Catalog| {
                catalog.mapping(self.lane.index).is_none_or(|it| !Arc::ptr_eq(it, &self.mapping))
            };
            // The change may take long to be acknowledged, and that is of no interest here.
            tokio::select! {
                biased;
                () = client.catalog_changed(is_new) => {}
                _ = async { tokio::join!(client.change(change, INDEX_RETRY), sleep(INDEX_RETRY)) } => {}
            }
        }
        self.adopt_mapping().await
    }

    fn current_mapping(&self) -> Result<Arc<Mapping>, Stop> {
        let mapping = self.shared.client.catalog().mapping(self.lane.index).cloned();
        mapping.filter(|_| !self.backlog.is_closed()).ok_or(Stop::Closed)
    }

    /// Segments that the index's mapping would make otherwise are dropped, and a scan finds their
    /// documents missing.
    async fn adopt_mapping(&mut self) -> Result<(), Stop> {
        let mapping = self.current_mapping()?;
        if !Arc::ptr_eq(&mapping, &self.mapping) && !self.view.fits(&mapping) {
            if let Some((_, merged)) = &mut self.merging {
                let merged = merged.await;
                self.finish_merge(merged)?;
            }
            self.view.drop_misfits(&mapping);
            // A start would go back to it, and throw away what has been indexed anew.
            self.archive.drop_bookmark().await;
            self.cursor.start_scan();
        }
        self.mapping = mapping;
        Ok(())
    }

    /// Finishes a merge that is done, and for a primary starts the next.
    fn tend_merges(&mut self) -> Result<(), Stop> {
        if let Some(merged) = self.merging.as_mut().and_then(|(_, merged)| merged.now_or_never()) {
            self.finish_merge(merged)?;
        }
        self.remove_unused();
        if self.backlog.leads() {
            self.start_merge();
        }
        Ok(())
    }

    /// A replica's merge is part of its turn.
    async fn merge_as_standby(&mut self) -> Result<(), Stop> {
        self.start_merge();
        tokio::select! {
            biased;
            () = promoted(&self.backlog) => Ok(()),
            merged = OptionFuture::from(self.merging.as_mut().map(|(_, it)| it)) => {
                merged.map_or(Ok(()), |merged| self.finish_merge(merged))
            }
        }
    }

    fn start_merge(&mut self) {
        if self.merging.is_none()
            && let Some(merge) = self.view.next_merge()
        {
            let (job, files, name) = (merge.clone(), self.archive.files(), self.archive.new_name());
            let merged = self.shared.merging.run(move || files.keep(name, job.run()?));
            self.merging = Some((merge, merged.boxed()));
        }
    }

    fn finish_merge(&mut self, merged: pawl_search::Result<Segment>) -> Result<(), Stop> {
        let (merge, _) = self.merging.take().expect("its result has just come");
        self.view.finish_merge(&merge, merged?);
        self.shared.client.counters().count(Counter::SegmentsMerged);
        self.tend_merges()
    }

    fn publish(&mut self) {
        if let Some(point) = self.point {
            self.archive.note_change(&self.view);
            self.backlog.publish(Published {
                view: self.view.clone(),
                point,
                is_uneven: point < self.horizon,
                mapping: self.mapping.clone(),
            });
        }
    }

    async fn bookmark_if_due(&mut self) {
        if let Some(point) = self.point.filter(|_| self.archive.is_bookmark_due()) {
            let horizon = self.horizon.max(point);
            let reach = Reach { point, horizon, term: self.backlog.term_below(horizon) };
            self.archive.bookmark(&self.view, reach).await;
            self.remove_unused();
        }
    }

    /// While a merge runs, the name of its result is in no view, so all has to wait.
    fn remove_unused(&mut self) {
        if self.merging.is_none() {
            self.archive.remove_all_but(&self.view);
        }
    }
}

/// Waits until the table is no longer behind a resumed view, whose documents it would take back
/// in time. Returns whether it came there by the view's own writes, which a salvage may disown.
async fn await_table(backlog: &Backlog, reach: Reach) -> bool {
    while backlog.term_below(reach.horizon) == reach.term && !backlog.is_closed() {
        if backlog.has_reached(reach.horizon) {
            return true;
        }
        backlog.news().await;
    }
    false
}

/// Ends once a follower has no more reason to hold back.
async fn promoted(backlog: &Backlog) {
    while !backlog.leads() && !backlog.is_urgent() && !backlog.is_closed() {
        backlog.news().await;
    }
}
