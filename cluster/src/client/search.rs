//! Runs a search on many lanes, and puts their answers together. It is all of them or a failure.
//!
//! Each lane returns its best hits, the first of them with their documents. If a hit without one
//! makes the page, it is fetched from the view that the lane has kept.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use pawl_proto::operation::Action;
use pawl_proto::outcome::Kind;
use pawl_proto::search::{Freshness, Step};
use pawl_proto::search_fault::Cause;
use pawl_proto::{
    ContextId, Fetch, FieldStatistics, Hit, IndexId, Lane, NodeId, Operation, Partial, Query,
    Question, Scroll, Search, SearchFault, Searched,
};
use pawl_search::Sort;

use super::{Claim, Client, Deadline};
use crate::limits::{INLINE_BYTES, INLINE_HITS, SEARCHED_LANES};
use crate::machine::{Call, Failure, Part, Reply, Source};
use crate::timing::{ANSWER_GRACE, TICK};

/// After this many tries, lanes that went by different mappings are taken as they are.
const MAPPING_TRIES: usize = 4;

/// A lane to search.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    /// Which.
    pub lane: Lane,
    /// Queries that its hits must match too, as a JSON array, or nothing.
    pub filters: Bytes,
    /// Where its view is kept, if it is.
    pub kept: Option<(NodeId, ContextId)>,
}

/// How to search.
#[derive(Clone, Copy, Debug)]
pub struct Manner {
    /// Which writes must be seen, where no view is kept yet.
    pub freshness: Freshness,
    /// Keep each view for this long.
    pub keep_alive: Option<Duration>,
    /// How long all of it may take.
    pub timeout: Duration,
}

/// What a search has found.
#[derive(Debug, Default)]
pub struct Found {
    /// In order, each with its document.
    pub hits: Vec<Hit>,
    /// The best score, also before `from`, where the order shows it or scores are tracked.
    pub max_score: Option<f32>,
    /// The matches, as far as they were counted.
    pub total: u64,
    /// Whether any lane had more matches than `terminate_after` allows.
    pub terminated_early: bool,
    /// For each lane.
    pub aggregations: Vec<Vec<Partial>>,
    /// Those that were searched, with the views that are now kept.
    pub places: Vec<Place>,
}

impl Found {
    /// The lane that a hit is from.
    pub fn lane_of(&self, hit: &Hit) -> Lane {
        self.places[rank(hit)].lane
    }
}

/// Why a search has no result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SearchError {
    /// A lane did not answer.
    Failed(Failure),
    /// A lane said no.
    Refused(SearchFault),
}

impl SearchError {
    /// Whether a view that was kept has expired, or has gone with its node.
    pub fn is_view_lost(&self) -> bool {
        match self {
            Self::Failed(failure) => *failure == Failure::ViewLost,
            Self::Refused(fault) => fault.cause() == Cause::ContextMissing,
        }
    }
}

type Result<T> = std::result::Result<T, SearchError>;

fn rank(hit: &Hit) -> usize {
    (hit.position >> 32) as usize
}

fn query_step(question: &Question, places: &[Place], rank: usize) -> Option<Step> {
    let filters = places[rank].filters.clone();
    Some(Step::Query(Query { question: question.clone(), rank: rank as u32, filters }))
}

/// One search, through all its steps.
#[derive(Clone, Copy)]
struct Run<'a> {
    client: &'a Client,
    manner: Manner,
    deadline: Deadline,
    claim: &'a Arc<Claim>,
}

impl Client {
    /// Finds the best `question.size` hits, and leaves out the first `from`.
    pub async fn search(
        &self,
        places: &[Place],
        question: &Question,
        sort: &Sort,
        from: usize,
        manner: Manner,
        claim: &Arc<Claim>,
    ) -> Result<Found> {
        let is_inline = from == 0 && (question.size as usize <= INLINE_HITS || places.len() == 1);
        let inline_bytes = if is_inline { INLINE_BYTES / places.len().max(1) } else { 0 };
        let question = Question { inline_bytes: inline_bytes as u64, ..question.clone() };
        let run = self.run_of(manner, claim);
        loop {
            match run.search(places, &question, sort, from).await {
                // A node has failed between the two steps.
                Err(error)
                    if error.is_view_lost() && places.iter().all(|place| place.kept.is_none()) =>
                {
                    if run.deadline.left().is_zero() {
                        return Err(SearchError::Failed(Failure::SearchTimedOut));
                    }
                }
                result => return result,
            }
        }
    }

    /// Sums the lanes' statistics for the terms that a question scores by. With those in the
    /// question, a document's score does not depend on which lane has it.
    pub async fn global_statistics(
        &self,
        places: &[Place],
        question: &Question,
        timeout: Duration,
        claim: &Arc<Claim>,
    ) -> Result<BTreeMap<String, FieldStatistics>> {
        let question = Question { wants_statistics: Some(true), ..question.clone() };
        let manner = Manner { freshness: Freshness::Usual, keep_alive: None, timeout };
        let step = |rank| query_step(&question, places, rank);
        let (_, answers) = self.run_of(manner, claim).all(places, step).await?;
        let mut sums = BTreeMap::<String, FieldStatistics>::new();
        for (path, field) in answers.into_iter().flat_map(|searched| searched.statistics) {
            let sum = sums.entry(path).or_default();
            sum.documents = sum.documents.saturating_add(field.documents);
            sum.words = sum.words.saturating_add(field.words);
            for (term, documents) in field.terms {
                let sum = sum.terms.entry(term).or_default();
                *sum = sum.saturating_add(documents);
            }
        }
        Ok(sums)
    }

    /// Waits until the lanes' indices have every write, and so their mappings every field. With a
    /// `keep_alive`, it returns where their views are kept.
    pub async fn settle(
        &self,
        places: &[Place],
        manner: Manner,
        claim: &Arc<Claim>,
    ) -> Result<Vec<Place>> {
        Ok(self.run_of(manner, claim).all(places, |_| None).await?.0)
    }

    /// Ends the views that are kept, and returns how many were still there.
    pub async fn release_views(&self, places: &[Place], timeout: Duration) -> usize {
        let (manner, claim) =
            (Manner { freshness: Freshness::Usual, keep_alive: None, timeout }, self.claim());
        let run = self.run_of(manner, &claim);
        let kept = places.iter().filter(|place| place.kept.is_some());
        let releases: Vec<_> =
            kept.map(|place| run.step(place, Some(Step::Release(true)), 0)).collect();
        let answers = stream::iter(releases).buffered(SEARCHED_LANES).collect::<Vec<_>>().await;
        answers
            .into_iter()
            .filter(|answer| answer.as_ref().is_ok_and(|it| it.fault.is_none()))
            .count()
    }

    /// The same, with nobody waiting for it.
    pub fn release_later(&self, places: Vec<Place>) {
        if places.iter().any(|place| place.kept.is_some()) {
            let client = self.clone();
            tokio::spawn(async move { client.release_views(&places, Duration::ZERO).await });
        }
    }

    /// Stores how far a scroll has come with a view that is kept, or without `scroll` reads that.
    pub async fn bookmark(
        &self,
        place: &Place,
        scroll: Option<Scroll>,
        manner: Manner,
        claim: &Arc<Claim>,
    ) -> Result<Option<Scroll>> {
        let searched = self.run_of(manner, claim).step(place, scroll.map(Step::Scroll), 0).await?;
        searched.fault.map_or(Ok(searched.scroll), |fault| Err(SearchError::Refused(fault)))
    }

    fn run_of<'a>(&'a self, manner: Manner, claim: &'a Arc<Claim>) -> Run<'a> {
        Run { client: self, manner, deadline: Deadline::after(manner.timeout), claim }
    }
}

impl Run<'_> {
    async fn search(
        self,
        places: &[Place],
        question: &Question,
        sort: &Sort,
        from: usize,
    ) -> Result<Found> {
        let (kept, answers) = self.all(places, |rank| query_step(question, places, rank)).await?;
        let max_score = answers.iter().filter_map(|it| it.max_score).reduce(f32::max);
        let mut found = Found { places: kept, ..Found::default() };
        for (rank, searched) in answers.into_iter().enumerate() {
            found.terminated_early |= searched.terminated_early();
            found.hits.extend(searched.hits.into_iter().filter(|hit| self::rank(hit) == rank));
            found.total += searched.total;
            found.aggregations.push(searched.aggregations);
        }
        found.hits.sort_by(|one, other| sort.compare(one, other));
        found.hits.truncate(question.size as usize);
        let best = found.hits.first().filter(|_| sort.starts_with_relevance());
        found.max_score = best.and_then(|hit| hit.score).or(max_score);
        found.hits.drain(..from.min(found.hits.len()));
        let fetched = self.fetch(&mut found, question.with_sources).await;
        if fetched.is_err() || self.manner.keep_alive.is_none() {
            self.release_new(places, &found.places);
            found.places = places.to_vec();
        }
        fetched.map(|()| found)
    }

    /// Has every lane take a step, and returns where their views are kept.
    ///
    /// One lane may find a new field while another answers without it. Then all are asked again.
    async fn all(
        self,
        places: &[Place],
        step: impl Fn(usize) -> Option<Step>,
    ) -> Result<(Vec<Place>, Vec<Searched>)> {
        let catalog = self.client.catalog();
        let known =
            |index: IndexId| catalog.index(index).map_or(0, |index| index.inferred.len() as u32);
        let mut inferred: BTreeMap<IndexId, u32> =
            places.iter().map(|it| (it.lane.index, known(it.lane.index))).collect();
        for tries in 1.. {
            let steps = places
                .iter()
                .enumerate()
                .map(|(rank, it)| self.step(it, step(rank), inferred[&it.lane.index]));
            let steps: Vec<_> = steps.collect();
            let answers: Vec<Result<Searched>> =
                stream::iter(steps).buffered(SEARCHED_LANES).collect().await;
            let mut kept = places.to_vec();
            for (place, searched) in kept
                .iter_mut()
                .zip(&answers)
                .filter_map(|(place, it)| Some((place, it.as_ref().ok()?)))
            {
                place.kept =
                    searched.context.map(|context| (searched.node, context)).or(place.kept);
                inferred
                    .entry(place.lane.index)
                    .and_modify(|count| *count = searched.inferred.max(*count));
            }
            let is_behind = |(place, searched): (&Place, &Searched)| {
                place.kept.is_none() && searched.inferred < inferred[&place.lane.index]
            };
            let result = match answers.into_iter().collect::<Result<Vec<_>>>() {
                Ok(all) if tries < MAPPING_TRIES && places.iter().zip(&all).any(is_behind) => None,
                Ok(all) => Some(
                    all.iter()
                        .find_map(|it| it.fault.clone())
                        .map_or(Ok(all), |it| Err(SearchError::Refused(it))),
                ),
                Err(error) => Some(Err(error)),
            };
            if !matches!(result, Some(Ok(_))) {
                self.release_new(places, &kept);
            }
            if let Some(result) = result {
                // The answer is worded by this node's mappings.
                let knows = |catalog: &crate::Catalog| {
                    inferred.iter().all(|(id, count)| {
                        catalog.index(*id).is_none_or(|it| it.inferred.len() as u32 >= *count)
                    })
                };
                let all = result?;
                self.client
                    .catalog_where(knows, self.deadline, Failure::NoLeader)
                    .await
                    .map_err(SearchError::Failed)?;
                return Ok((kept, all));
            }
        }
        unreachable!("the last try returns")
    }

    async fn fetch(self, found: &mut Found, with_sources: bool) -> Result<()> {
        let mut lacking: BTreeMap<usize, Vec<&mut Hit>> = BTreeMap::new();
        for hit in found.hits.iter_mut().filter(|hit| hit.stored.is_none()) {
            lacking.entry(rank(hit)).or_default().push(hit);
        }
        let places = &found.places;
        let fetches = lacking
            .into_iter()
            .map(|(rank, hits)| self.fetch_from(&places[rank], hits, with_sources));
        let fetches: Vec<_> = fetches.collect();
        stream::iter(fetches)
            .buffered(SEARCHED_LANES)
            .collect::<Vec<_>>()
            .await
            .into_iter()
            .collect()
    }

    async fn fetch_from(
        self,
        place: &Place,
        mut hits: Vec<&mut Hit>,
        with_sources: bool,
    ) -> Result<()> {
        // Neighbours share a block of the store.
        hits.sort_unstable_by_key(|hit| hit.position);
        while !hits.is_empty() {
            let fetch =
                Fetch { positions: hits.iter().map(|hit| hit.position).collect(), with_sources };
            let Searched { fetched, fault, .. } =
                self.step(place, Some(Step::Fetch(fetch)), 0).await?;
            if fetched.is_empty() {
                return Err(
                    fault.map_or(SearchError::Failed(Failure::NoPrimary), SearchError::Refused)
                );
            }
            hits.drain(..fetched.len().min(hits.len()))
                .zip(fetched)
                .for_each(|(hit, it)| hit.stored = Some(it));
        }
        Ok(())
    }

    fn release_new(self, before: &[Place], after: &[Place]) {
        let new = before.iter().zip(after).filter(|(before, _)| before.kept.is_none());
        self.client.release_later(new.map(|(_, after)| after.clone()).collect());
    }

    async fn step(self, place: &Place, step: Option<Step>, inferred: u32) -> Result<Searched> {
        self.client.check_lane(place.lane).map_err(SearchError::Failed)?;
        let patience = self.deadline.ticks().max(ANSWER_GRACE);
        let search = Search {
            freshness: self.manner.freshness.into(),
            context: place.kept.map(|(_, context)| context),
            keep_alive_ms: self.manner.keep_alive.map(|keep| keep.as_millis() as u64),
            timeout_ms: patience.0 * TICK.as_millis() as u64,
            inferred,
            step,
        };
        let part = Part {
            lane: place.lane,
            operations: vec![Operation {
                action: Some(Action::Search(search.into())),
                ..Operation::default()
            }],
            source: place.kept.map_or(Source::Primary, |(node, _)| Source::Node(node)),
            active_copies: 1,
            claim: self.claim.clone(),
            opaque_id: self.client.opaque_id(),
        };
        let failure = match self.client.0.inbox.call(Call::Run(part, self.deadline.ticks())).await {
            Some(Reply::Ran { leftover: Some((failure, _)), .. }) => failure,
            Some(Reply::Ran { mut outcomes, .. }) => match outcomes.pop().and_then(|it| it.kind) {
                Some(Kind::Searched(searched)) => return Ok(*searched),
                _ => Failure::NoPrimary,
            },
            _ => Failure::Stopping,
        };
        Err(SearchError::Failed(failure))
    }
}
