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
use pawl_proto::search::{Freshness, Phase};
use pawl_proto::search_failure::Cause;
use pawl_proto::{
    ContextId, Fetch, FieldStatistics, Hit, IndexId, NodeId, Operation, PartialAggregation,
    PartitionId, Query, Scroll, Search, SearchFailure, SearchResult, SearchSpec,
};
use pawl_search::Sort;

use super::{Client, Deadline};
use crate::env::{Batch, Call, MemoryReservation, Reply, RequestFailure, ServedBy};
use crate::limits::{MAX_CONCURRENT_SHARD_REQUESTS, MAX_INLINE_FETCH_BYTES, MAX_INLINE_FETCH_HITS};
use crate::timing::{REPLY_GRACE_PERIOD, TICK};

/// After this many tries, lanes that went by different mappings are taken as they are.
const MAX_MAPPING_ATTEMPTS: usize = 4;

/// A lane to search.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SearchTarget {
    /// Which.
    pub partition: PartitionId,
    /// Queries that its hits must match too, as a JSON array, or nothing.
    pub filters: Bytes,
    /// Where its view is kept, if it is.
    pub context: Option<(NodeId, ContextId)>,
}

/// How to search.
#[derive(Clone, Copy, Debug)]
pub struct SearchOptions {
    /// Which writes must be seen, where no view is kept yet.
    pub freshness: Freshness,
    /// Keep each view for this long.
    pub keep_alive: Option<Duration>,
    /// How long all of it may take.
    pub timeout: Duration,
}

/// What a search has found.
#[derive(Debug, Default)]
pub struct MergedResults {
    /// In order, each with its document.
    pub hits: Vec<Hit>,
    /// The best score, also before `from`, where the order shows it or scores are tracked.
    pub max_score: Option<f32>,
    /// The matches, as far as they were counted.
    pub total: u64,
    /// Whether any lane had more matches than `terminate_after` allows.
    pub terminated_early: bool,
    /// For each lane.
    pub aggregations: Vec<Vec<PartialAggregation>>,
    /// Those that were searched, with the views that are now kept.
    pub targets: Vec<SearchTarget>,
}

impl MergedResults {
    /// The lane that a hit is from.
    pub fn partition_of(&self, hit: &Hit) -> PartitionId {
        self.targets[ordinal_of(hit)].partition
    }
}

/// Why a search has no result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SearchError {
    /// A lane did not answer.
    Failed(RequestFailure),
    /// A lane said no.
    Rejected(SearchFailure),
}

impl SearchError {
    /// Whether a view that was kept has expired, or has gone with its node.
    pub fn is_context_lost(&self) -> bool {
        match self {
            Self::Failed(failure) => *failure == RequestFailure::SearchContextLost,
            Self::Rejected(failure) => failure.cause() == Cause::ContextMissing,
        }
    }
}

type Result<T> = std::result::Result<T, SearchError>;

fn ordinal_of(hit: &Hit) -> usize {
    (hit.position >> 32) as usize
}

fn query_phase(spec: &SearchSpec, targets: &[SearchTarget], ordinal: usize) -> Option<Phase> {
    let filters = targets[ordinal].filters.clone();
    Some(Phase::Query(Query { spec: spec.clone(), partition_ordinal: ordinal as u32, filters }))
}

/// One search, through all its steps.
#[derive(Clone, Copy)]
struct DistributedSearch<'a> {
    client: &'a Client,
    options: SearchOptions,
    deadline: Deadline,
    reservation: &'a Arc<MemoryReservation>,
}

impl Client {
    /// Finds the best `question.size` hits, and leaves out the first `from`.
    pub async fn search(
        &self,
        targets: &[SearchTarget],
        spec: &SearchSpec,
        sort: &Sort,
        from: usize,
        options: SearchOptions,
        reservation: &Arc<MemoryReservation>,
    ) -> Result<MergedResults> {
        let is_inline =
            from == 0 && (spec.size as usize <= MAX_INLINE_FETCH_HITS || targets.len() == 1);
        let inline_bytes =
            if is_inline { MAX_INLINE_FETCH_BYTES / targets.len().max(1) } else { 0 };
        let spec = SearchSpec { inline_bytes: inline_bytes as u64, ..spec.clone() };
        let execution = self.new_execution(options, reservation);
        loop {
            match execution.search(targets, &spec, sort, from).await {
                // A node has failed between the two steps.
                Err(error)
                    if error.is_context_lost()
                        && targets.iter().all(|target| target.context.is_none()) =>
                {
                    if execution.deadline.remaining().is_zero() {
                        return Err(SearchError::Failed(RequestFailure::SearchTimedOut));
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
        targets: &[SearchTarget],
        spec: &SearchSpec,
        timeout: Duration,
        reservation: &Arc<MemoryReservation>,
    ) -> Result<BTreeMap<String, FieldStatistics>> {
        let spec = SearchSpec { wants_statistics: Some(true), ..spec.clone() };
        let options = SearchOptions { freshness: Freshness::Default, keep_alive: None, timeout };
        let phase_for = |ordinal| query_phase(&spec, targets, ordinal);
        let (_, replies) =
            self.new_execution(options, reservation).run_phase_on_all(targets, phase_for).await?;
        let mut sums = BTreeMap::<String, FieldStatistics>::new();
        for (path, field) in replies.into_iter().flat_map(|result| result.statistics) {
            let sum = sums.entry(path).or_default();
            sum.documents = sum.documents.saturating_add(field.documents);
            sum.total_terms = sum.total_terms.saturating_add(field.total_terms);
            for (term, documents) in field.terms {
                let sum = sum.terms.entry(term).or_default();
                *sum = sum.saturating_add(documents);
            }
        }
        Ok(sums)
    }

    /// Waits until the lanes' indices have every write, and so their mappings every field. With a
    /// `keep_alive`, it returns where their views are kept.
    pub async fn wait_until_indexed(
        &self,
        targets: &[SearchTarget],
        options: SearchOptions,
        reservation: &Arc<MemoryReservation>,
    ) -> Result<Vec<SearchTarget>> {
        Ok(self.new_execution(options, reservation).run_phase_on_all(targets, |_| None).await?.0)
    }

    /// Ends the views that are kept, and returns how many were still there.
    pub async fn release_contexts(&self, targets: &[SearchTarget], timeout: Duration) -> usize {
        let (options, reservation) = (
            SearchOptions { freshness: Freshness::Default, keep_alive: None, timeout },
            self.new_reservation(),
        );
        let execution = self.new_execution(options, &reservation);
        let with_context = targets.iter().filter(|target| target.context.is_some());
        let releases: Vec<_> = with_context
            .map(|target| execution.run_phase(target, Some(Phase::Release(true)), 0))
            .collect();
        let replies = stream::iter(releases)
            .buffered(MAX_CONCURRENT_SHARD_REQUESTS)
            .collect::<Vec<_>>()
            .await;
        replies
            .into_iter()
            .filter(|reply| reply.as_ref().is_ok_and(|it| it.failure.is_none()))
            .count()
    }

    /// The same, with nobody waiting for it.
    pub fn release_contexts_in_background(&self, targets: Vec<SearchTarget>) {
        if targets.iter().any(|target| target.context.is_some()) {
            let client = self.clone();
            tokio::spawn(async move { client.release_contexts(&targets, Duration::ZERO).await });
        }
    }

    /// Stores how far a scroll has come with a view that is kept, or without `scroll` reads that.
    pub async fn save_or_load_scroll(
        &self,
        target: &SearchTarget,
        scroll: Option<Scroll>,
        options: SearchOptions,
        reservation: &Arc<MemoryReservation>,
    ) -> Result<Option<Scroll>> {
        let result = self
            .new_execution(options, reservation)
            .run_phase(target, scroll.map(Phase::Scroll), 0)
            .await?;
        result.failure.map_or(Ok(result.scroll), |failure| Err(SearchError::Rejected(failure)))
    }

    fn new_execution<'a>(
        &'a self,
        options: SearchOptions,
        reservation: &'a Arc<MemoryReservation>,
    ) -> DistributedSearch<'a> {
        DistributedSearch {
            client: self,
            options,
            deadline: Deadline::after(options.timeout),
            reservation,
        }
    }
}

impl DistributedSearch<'_> {
    async fn search(
        self,
        targets: &[SearchTarget],
        spec: &SearchSpec,
        sort: &Sort,
        from: usize,
    ) -> Result<MergedResults> {
        let (updated_targets, replies) =
            self.run_phase_on_all(targets, |ordinal| query_phase(spec, targets, ordinal)).await?;
        let max_score = replies.iter().filter_map(|it| it.max_score).reduce(f32::max);
        let mut merged = MergedResults { targets: updated_targets, ..MergedResults::default() };
        for (ordinal, result) in replies.into_iter().enumerate() {
            merged.terminated_early |= result.terminated_early();
            merged.hits.extend(result.hits.into_iter().filter(|hit| ordinal_of(hit) == ordinal));
            merged.total += result.total;
            merged.aggregations.push(result.aggregations);
        }
        merged.hits.sort_by(|one, other| sort.compare(one, other));
        merged.hits.truncate(spec.size as usize);
        let best = merged.hits.first().filter(|_| sort.starts_with_relevance());
        merged.max_score = best.and_then(|hit| hit.score).or(max_score);
        merged.hits.drain(..from.min(merged.hits.len()));
        let fetched = self.fetch(&mut merged, spec.with_sources).await;
        if fetched.is_err() || self.options.keep_alive.is_none() {
            self.release_new_contexts(targets, &merged.targets);
            merged.targets = targets.to_vec();
        }
        fetched.map(|()| merged)
    }

    /// Has every lane take a step, and returns where their views are kept.
    ///
    /// One lane may find a new field while another answers without it. Then all are asked again.
    async fn run_phase_on_all(
        self,
        targets: &[SearchTarget],
        phase_for: impl Fn(usize) -> Option<Phase>,
    ) -> Result<(Vec<SearchTarget>, Vec<SearchResult>)> {
        let catalog = self.client.catalog();
        let inferred_count =
            |index: IndexId| catalog.index(index).map_or(0, |index| index.inferred.len() as u32);
        let mut inferred: BTreeMap<IndexId, u32> = targets
            .iter()
            .map(|it| (it.partition.index, inferred_count(it.partition.index)))
            .collect();
        for attempt in 1.. {
            let phases = targets.iter().enumerate().map(|(ordinal, it)| {
                self.run_phase(it, phase_for(ordinal), inferred[&it.partition.index])
            });
            let phases: Vec<_> = phases.collect();
            let replies: Vec<Result<SearchResult>> =
                stream::iter(phases).buffered(MAX_CONCURRENT_SHARD_REQUESTS).collect().await;
            let mut updated_targets = targets.to_vec();
            for (target, result) in updated_targets
                .iter_mut()
                .zip(&replies)
                .filter_map(|(target, it)| Some((target, it.as_ref().ok()?)))
            {
                target.context =
                    result.context.map(|context| (result.node, context)).or(target.context);
                inferred
                    .entry(target.partition.index)
                    .and_modify(|count| *count = result.inferred.max(*count));
            }
            let is_behind = |(target, result): (&SearchTarget, &SearchResult)| {
                target.context.is_none() && result.inferred < inferred[&target.partition.index]
            };
            let result = match replies.into_iter().collect::<Result<Vec<_>>>() {
                Ok(results)
                    if attempt < MAX_MAPPING_ATTEMPTS
                        && targets.iter().zip(&results).any(is_behind) =>
                {
                    None
                }
                Ok(results) => Some(
                    results
                        .iter()
                        .find_map(|it| it.failure.clone())
                        .map_or(Ok(results), |it| Err(SearchError::Rejected(it))),
                ),
                Err(error) => Some(Err(error)),
            };
            if !matches!(result, Some(Ok(_))) {
                self.release_new_contexts(targets, &updated_targets);
            }
            if let Some(result) = result {
                // The answer is worded by this node's mappings.
                let has_inferred_fields = |catalog: &crate::metadata::Catalog| {
                    inferred.iter().all(|(id, count)| {
                        catalog.index(*id).is_none_or(|it| it.inferred.len() as u32 >= *count)
                    })
                };
                let results = result?;
                self.client
                    .wait_for_catalog_until(
                        has_inferred_fields,
                        self.deadline,
                        RequestFailure::NoLeader,
                    )
                    .await
                    .map_err(SearchError::Failed)?;
                return Ok((updated_targets, results));
            }
        }
        unreachable!("the last try returns")
    }

    async fn fetch(self, merged: &mut MergedResults, with_sources: bool) -> Result<()> {
        let mut unfetched: BTreeMap<usize, Vec<&mut Hit>> = BTreeMap::new();
        for hit in merged.hits.iter_mut().filter(|hit| hit.stored.is_none()) {
            unfetched.entry(ordinal_of(hit)).or_default().push(hit);
        }
        let targets = &merged.targets;
        let fetches = unfetched
            .into_iter()
            .map(|(ordinal, hits)| self.fetch_from(&targets[ordinal], hits, with_sources));
        let fetches: Vec<_> = fetches.collect();
        stream::iter(fetches)
            .buffered(MAX_CONCURRENT_SHARD_REQUESTS)
            .collect::<Vec<_>>()
            .await
            .into_iter()
            .collect()
    }

    async fn fetch_from(
        self,
        target: &SearchTarget,
        mut hits: Vec<&mut Hit>,
        with_sources: bool,
    ) -> Result<()> {
        // Neighbours share a block of the store.
        hits.sort_unstable_by_key(|hit| hit.position);
        while !hits.is_empty() {
            let fetch =
                Fetch { positions: hits.iter().map(|hit| hit.position).collect(), with_sources };
            let SearchResult { fetched, failure, .. } =
                self.run_phase(target, Some(Phase::Fetch(fetch)), 0).await?;
            if fetched.is_empty() {
                return Err(failure.map_or(
                    SearchError::Failed(RequestFailure::NoPrimary),
                    SearchError::Rejected,
                ));
            }
            hits.drain(..fetched.len().min(hits.len()))
                .zip(fetched)
                .for_each(|(hit, it)| hit.stored = Some(it));
        }
        Ok(())
    }

    fn release_new_contexts(self, before: &[SearchTarget], after: &[SearchTarget]) {
        let new = before.iter().zip(after).filter(|(before, _)| before.context.is_none());
        self.client.release_contexts_in_background(new.map(|(_, after)| after.clone()).collect());
    }

    async fn run_phase(
        self,
        target: &SearchTarget,
        phase: Option<Phase>,
        inferred: u32,
    ) -> Result<SearchResult> {
        self.client.check_partition(target.partition).map_err(SearchError::Failed)?;
        let timeout = self.deadline.ticks().max(REPLY_GRACE_PERIOD);
        let search = Search {
            freshness: self.options.freshness.into(),
            context: target.context.map(|(_, context)| context),
            keep_alive_ms: self.options.keep_alive.map(|keep| keep.as_millis() as u64),
            timeout_ms: timeout.0 * TICK.as_millis() as u64,
            inferred,
            phase,
        };
        let batch = Batch {
            partition: target.partition,
            operations: vec![Operation {
                action: Some(Action::Search(search.into())),
                ..Operation::default()
            }],
            served_by: target.context.map_or(ServedBy::Primary, |(node, _)| ServedBy::Node(node)),
            active_copies: 1,
            reservation: self.reservation.clone(),
            opaque_id: self.client.opaque_id(),
        };
        let failure =
            match self.client.0.inbox.call(Call::Execute(batch, self.deadline.ticks())).await {
                Some(Reply::Executed { unfinished: Some((failure, _)), .. }) => failure,
                Some(Reply::Executed { mut outcomes, .. }) => {
                    match outcomes.pop().and_then(|it| it.kind) {
                        Some(Kind::SearchResult(result)) => return Ok(*result),
                        _ => RequestFailure::NoPrimary,
                    }
                }
                _ => RequestFailure::Stopping,
            };
        Err(SearchError::Failed(failure))
    }
}
