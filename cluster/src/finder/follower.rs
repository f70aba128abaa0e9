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
//!
//! A damaged segment is dropped, and a scan finds its documents missing. When the disk has no room for
//! a new segment, rounds go on but only hide what has changed, so that merges can free the space of
//! deleted documents. Such a view is incomplete, and is not published until the [`Shortage`] is over.

use std::ops::Range;
use std::sync::Arc;

use futures::FutureExt;
use pawl_proto::admin_request::Change;
use pawl_proto::{Infer, InferredField, Lane, SeqNo, Stored};
use pawl_search::{Built, Error, Mapping, Reach, View};
use tokio::time::{Instant, sleep, sleep_until};

use super::Shared;
use super::archive::Archive;
use super::backlog::Backlog;
use super::merger::{Merged, Merger};
use super::pace::Turn;
use super::reading::{Cursor, Source};
use super::shortage::Shortage;
use super::space::{NoRoom, Purpose};
use super::views::Published;
use crate::counters::Counter;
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
    round_start: Instant,
    merger: Merger,
    /// While there is one, the view lacks documents.
    shortage: Option<Shortage>,
    /// A disk that damages every file must not keep a core busy.
    next_repair: Instant,
}

/// Why a round was not finished.
enum Stop {
    Closed,
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Runs until the backlog is closed. The backlog begins with `pending`.
pub(super) async fn run(
    lane: Lane,
    pending: Range<SeqNo>,
    backlog: Arc<Backlog>,
    shared: Arc<Shared>,
) {
    let store = if let Source::Store(store) = backlog.source() { Some(store) } else { None };
    let mut follower = Follower {
        lane,
        archive: Archive::new(store, backlog.waker(), shared.clone()),
        merger: Merger::new(shared.clone()),
        backlog,
        shared,
        view: View::default(),
        mapping: Arc::default(),
        point: None,
        horizon: SeqNo(0),
        cursor: Cursor::default(),
        round_start: Instant::now(),
        shortage: None,
        next_repair: Instant::now(),
    };
    follower.load(pending).await;
    follower.await_need().await;
    loop {
        match follower.rest_and_round().await {
            Ok(()) => {}
            Err(Stop::Closed) => break,
            Err(Stop::Failed(error)) => {
                tracing::error!(?lane, %error, "indexing has failed, and starts again");
                follower.clear().await;
                follower.cursor.start_scan();
                sleep(INDEX_RETRY).await;
            }
        }
    }
    follower.clear().await;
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
        self.merger.abandon();
        (self.view, self.point) = (View::default(), None);
        self.archive.drop_bookmark().await;
        self.remove_unused();
    }

    async fn rest_and_round(&mut self) -> Result<(), Stop> {
        self.await_room_or_work().await?;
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

    /// During a shortage, waits until it may be over or there are documents to hide.
    async fn await_room_or_work(&mut self) -> Result<(), Stop> {
        let mut next_round = Instant::now() + INDEX_DELAY;
        while let Some(shortage) = &self.shortage {
            if shortage.may_be_over(self.purpose(), &self.shared.files.space) {
                match self.shortage.take().and_then(Shortage::into_keys) {
                    Some(keys) => self.backlog.put_back(keys),
                    None => self.backlog.demand_scan(),
                }
            } else if Instant::now() < next_round {
                self.await_news_until(next_round).await?;
            } else if self.backlog.idle_since().is_none() || self.view.is_damaged() {
                break;
            } else {
                next_round = Instant::now() + INDEX_DELAY;
            }
        }
        Ok(())
    }

    fn purpose(&self) -> Purpose {
        if self.backlog.is_awaited() { Purpose::Urgent } else { Purpose::Background }
    }

    async fn await_news_until(&mut self, deadline: Instant) -> Result<(), Stop> {
        tokio::select! {
            biased;
            () = sleep_until(deadline) => Ok(()),
            news = self.await_news() => news,
        }
    }

    /// Finishes a merge, if that comes first.
    async fn await_news(&mut self) -> Result<(), Stop> {
        let (backlog, shared) = (self.backlog.clone(), self.shared.clone());
        let next_merge =
            self.merger.next_start(&self.view, self.archive.files(), self.idle_since());
        tokio::select! {
            biased;
            () = backlog.news() => {}
            () = shared.files.space.became_low() => {}
            Some(merged) = self.merger.finish() => {
                self.finish_merge(merged)?;
                self.publish();
            }
            () = self.archive.bookmark_due(), if self.point.is_some() => {}
            turn = merge_turn(&shared, next_merge) => {
                self.merge_as_standby().await?;
                drop(turn);
                self.publish();
            }
        }
        if self.backlog.is_closed() { Err(Stop::Closed) } else { Ok(()) }
    }

    async fn round(&mut self) -> Result<(), Stop> {
        self.point = None;
        self.round_start = Instant::now();
        let point = loop {
            let point = self.pass().await?;
            // So the next pass, in this round or a later one, takes no document back in time.
            while !self.backlog.has_reached(self.horizon) {
                self.await_news().await?;
            }
            if point >= self.horizon || !self.backlog.is_carried() || self.shortage.is_some() {
                break point;
            }
        };
        self.point = self.shortage.is_none().then_some(point);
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
        self.drop_damaged().await?;
        self.adopt_mapping().await?;
        while !self.cursor.is_done() {
            let turn = tokio::select! {
                biased;
                () = promoted(&self.backlog) => None,
                turn = standby_turn(&shared) => Some(turn),
            };
            match self.read_batch(work.source.clone()).await? {
                Some(documents) => self.index(documents.into()).await?,
                None => {
                    drop(turn);
                    self.pause_until(Instant::now() + INDEX_RETRY).await?;
                    continue;
                }
            }
            if turn.is_some() {
                self.merge_as_standby().await?;
            }
            drop(turn);
            self.tend_merges()?;
            self.drop_damaged().await?;
            self.adopt_mapping().await?;
        }
        self.cursor.carried = None;
        Ok(work.point)
    }

    async fn pause_until(&mut self, deadline: Instant) -> Result<(), Stop> {
        while Instant::now() < deadline {
            self.await_news_until(deadline).await?;
        }
        Ok(())
    }

    /// Hides what the next batch of rows has replaced, and returns the documents that the view lacks.
    /// There are none if the table cannot be read now.
    async fn read_batch(&mut self, source: Source) -> Result<Option<Vec<Stored>>, Stop> {
        let needs_source = self.cursor.needs_source();
        let (mut cursor, mut view) = (std::mem::take(&mut self.cursor), self.view.clone());
        let (table, bytes) = (self.shared.table.clone(), self.shared.sizes.segment_source_bytes);
        let read = self.shared.indexing.run(move || match cursor.next(&source, &table, bytes) {
            Ok(batch) => Ok((Ok(batch.settle(&mut view)?), cursor, view)),
            Err(error) => Ok((Err(error), cursor, view)),
        });
        let documents;
        (documents, self.cursor, self.view) = match read.await {
            Err(_) if self.view.is_damaged() => {
                self.cursor.start_scan();
                return Ok(Some(Vec::new()));
            }
            read => read?,
        };
        if needs_source {
            self.horizon = self.backlog.horizon();
        }
        Ok(documents.inspect_err(|error| self.report_stall(error.to_string())).ok())
    }

    /// Adds a segment with these documents to the view, unless there is a shortage.
    async fn index(&mut self, documents: Arc<[Stored]>) -> Result<(), Stop> {
        while !documents.is_empty() && self.shortage.is_none() {
            let (documents, mapping) = (documents.clone(), self.mapping.clone());
            let count = documents.len();
            let files = self.archive.files().clone();
            let name = self.archive.new_name();
            let purpose = self.purpose();
            let built =
                self.shared.indexing.run(move || match pawl_search::build(&documents, &mapping)? {
                    Built::Segment(bytes) => files.keep(name, &bytes, purpose).map(Ok),
                    Built::NewFields(fields) => Ok(Err(fields)),
                });
            match built.await? {
                Ok(Ok(segment)) => {
                    self.shared.client.counters().add(Counter::DocumentsIndexed, count);
                    self.view.push(self.archive.adopt(segment));
                    self.end_stall();
                    break;
                }
                Ok(Err(no_room)) => self.begin_shortage(purpose, no_room).await,
                Err(fields) => self.infer(fields).await?,
            }
        }
        if let Some(shortage) = self.shortage.as_mut().filter(|_| !documents.is_empty()) {
            shortage.leave_out(&documents, &self.shared.left_out);
        }
        Ok(())
    }

    /// Neither the published view nor the bookmark will be replaced soon, so they give up their files.
    async fn begin_shortage(&mut self, purpose: Purpose, no_room: NoRoom) {
        self.shortage = Some(Shortage::new(purpose, no_room.bytes, self.round_start.elapsed()));
        self.report_stall(no_room.reason);
        self.backlog.withdraw();
        self.archive.drop_bookmark().await;
    }

    fn report_stall(&self, reason: String) {
        if self.backlog.set_stall(Some(reason.clone())) {
            tracing::warn!(lane = ?self.lane, reason, "indexing has stalled, and will be retried");
        }
    }

    fn end_stall(&self) {
        if self.backlog.set_stall(None) {
            tracing::info!(lane = ?self.lane, "indexing has resumed");
        }
    }

    /// Damaged segments are dropped, and a scan finds their documents missing.
    async fn drop_damaged(&mut self) -> Result<(), Stop> {
        if !self.view.is_damaged() {
            return Ok(());
        }
        self.pause_until(self.next_repair).await?;
        // One fault often damages several files, and one scan repairs all that are known.
        for segment in self.view.segments() {
            let segment = segment.clone();
            self.shared.indexing.run(move || segment.verify_all()).await.ok();
        }
        self.view.drop_damaged();
        self.archive.drop_bookmark().await;
        self.cursor.start_scan();
        self.next_repair = Instant::now() + INDEX_RETRY;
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
            if let Some(merged) = self.merger.finish().await {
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
        if let Some(merged) = self.merger.finish().now_or_never().flatten() {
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
            merged = self.merger.finish() => {
                merged.map_or(Ok(()), |merged| self.finish_merge(merged))
            }
        }
    }

    fn start_merge(&mut self) {
        let idle_since = self.idle_since();
        self.merger.start(&self.view, &mut self.archive, idle_since);
    }

    /// When the last document was written, if the view has taken in all writes.
    fn idle_since(&self) -> Option<Instant> {
        self.backlog.idle_since().filter(|_| self.cursor.is_done())
    }

    fn finish_merge(&mut self, merged: Merged) -> Result<(), Stop> {
        if let Some((merge, segment)) = merged? {
            self.view.finish_merge(&merge, self.archive.adopt(segment));
            self.shared.client.counters().count(Counter::SegmentsMerged);
        }
        self.tend_merges()
    }

    fn publish(&mut self) {
        if let Some(point) = self.point {
            assert!(self.shortage.is_none(), "a view that lacks documents is not published");
            self.end_stall();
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
        if self.backlog.take_damaged_bookmark() {
            self.archive.replace_damaged_bookmark().await;
        }
        if let Some(point) = self.point.filter(|_| self.archive.is_bookmark_due()) {
            let horizon = self.horizon.max(point);
            let reach = Reach { point, horizon, term: self.backlog.term_below(horizon) };
            self.archive.bookmark(&self.view, reach).await;
            self.remove_unused();
        }
    }

    fn remove_unused(&mut self) {
        self.archive.remove_all_but(&self.view);
    }
}

/// Replicas do not hold back while the disk is nearly full, since their merges free space.
async fn standby_turn(shared: &Shared) -> Turn<'_> {
    shared.pace.turn(|| shared.files.space.is_low()).await
}

/// The first turn from `start` on.
async fn merge_turn(shared: &Shared, start: Option<Instant>) -> Turn<'_> {
    match start {
        Some(start) => sleep_until(start).await,
        None => std::future::pending().await,
    }
    standby_turn(shared).await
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
