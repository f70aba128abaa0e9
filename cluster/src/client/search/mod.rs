//! Runs a search on many partitions, and merges their results.
//!
//! This is Elasticsearch's query-then-fetch, with a shortcut for small pages:
//!
//! 1. **Query.** Each partition returns its best hits. For a small first page, the leading hits
//!    come with their documents.
//! 2. **Merge.** The coordinating node sorts all hits, and cuts out the requested page.
//! 3. **Fetch.** Any hit on the page that still lacks its document is fetched from the *search
//!    context*: the snapshot that the partition queried and has kept. With the shortcut, this phase
//!    is often unnecessary.
//!
//! Scrolls and points in time keep their search contexts across requests.
//!
//! While transactions change the partitions, the query is preceded by a phase that pins them, so
//! that all show the same transactions. `partition/snapshot_gate.rs` explains that.
//!
//! There are no partial results. If any partition fails, the search fails.

mod reshaping;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::try_join_all;
use futures::{StreamExt, stream};
use pawl_proto::operation::Action;
use pawl_proto::outcome::Kind;
use pawl_proto::search::{Freshness, Isolation, Phase};
use pawl_proto::search_failure::Cause;
use pawl_proto::{
    ContextId, Cut, Fetch, FieldStatistics, Hit, IndexId, NodeId, Operation, PartialAggregation,
    PartitionId, Query, Scroll, Search, SearchFailure, SearchResult, SearchSpec,
};
use pawl_search::Sort;

use self::reshaping::{current_spec, current_targets, has_switched};
use super::{Client, Deadline};
use crate::counters::Counter;
use crate::env::{Batch, Call, MemoryReservation, Reply, RequestFailure, ServedBy};
use crate::limits::{MAX_CONCURRENT_SHARD_REQUESTS, MAX_INLINE_FETCH_BYTES, MAX_INLINE_FETCH_HITS};
use crate::metadata::Catalog;
use crate::timing::{REPLY_GRACE_PERIOD, TICK};

/// After this many attempts, results are accepted even if the partitions used different mappings.
const MAX_MAPPING_ATTEMPTS: usize = 4;

/// A partition to search, and how to reach its snapshot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SearchTarget {
    /// The partition.
    pub partition: PartitionId,
    /// Additional queries that its hits must match, as a JSON array. Empty if there are none.
    pub filters: Bytes,
    /// Its search context and the node that holds it, if one exists.
    pub context: Option<(NodeId, ContextId)>,
}

/// Options for a search.
#[derive(Clone, Copy, Debug)]
pub struct SearchOptions {
    /// Which writes must be visible, for targets that have no search context yet.
    pub freshness: Freshness,
    /// How long to keep each search context after this request.
    pub keep_alive: Option<Duration>,
    /// The timeout for all phases together.
    pub timeout: Duration,
}

/// The results of a search, merged over all its partitions.
#[derive(Debug, Default)]
pub struct MergedResults {
    /// The hits on the page, in order, each with its document.
    pub hits: Vec<Hit>,
    /// The highest score, including hits before `from`. Known only if the search sorts by relevance
    /// or tracks scores.
    pub max_score: Option<f32>,
    /// The number of matches, up to the limit on counting.
    pub total: u64,
    /// Whether any partition had more matches than `terminate_after` allows.
    pub terminated_early: bool,
    /// The partial aggregations of each partition.
    pub aggregations: Vec<Vec<PartialAggregation>>,
    /// The targets that were searched, with the search contexts that remain open.
    pub targets: Vec<SearchTarget>,
}

impl MergedResults {
    /// The partition that a hit came from.
    pub fn partition_of(&self, hit: &Hit) -> PartitionId {
        self.targets[ordinal_of(hit)].partition
    }
}

/// Why a search has no result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SearchError {
    /// A partition did not reply.
    Failed(RequestFailure),
    /// A partition rejected the search.
    Rejected(SearchFailure),
}

impl SearchError {
    /// Whether a search context has expired, or was lost with its node.
    pub fn is_context_lost(&self) -> bool {
        match self {
            Self::Failed(failure) => *failure == RequestFailure::SearchContextLost,
            Self::Rejected(failure) => failure.cause() == Cause::ContextMissing,
        }
    }
}

type Result<T> = std::result::Result<T, SearchError>;

/// The index into the search's targets of the partition that a hit came from.
fn ordinal_of(hit: &Hit) -> usize {
    (hit.position >> 32) as usize
}

fn query_phase(spec: &SearchSpec, targets: &[SearchTarget], ordinal: usize) -> Option<Phase> {
    let filters = targets[ordinal].filters.clone();
    Some(Phase::Query(Query { spec: spec.clone(), partition_ordinal: ordinal as u32, filters }))
}

/// The state that all phases of one search share.
#[derive(Clone, Copy)]
struct DistributedSearch<'a> {
    client: &'a Client,
    options: SearchOptions,
    deadline: Deadline,
    reservation: &'a Arc<MemoryReservation>,
}

impl Client {
    /// Finds the best `spec.size` hits, and skips the first `from` of them.
    pub async fn search(
        &self,
        targets: &[SearchTarget],
        spec: &SearchSpec,
        sort: &Sort,
        from: usize,
        options: SearchOptions,
        reservation: &Arc<MemoryReservation>,
    ) -> Result<MergedResults> {
        // Returning documents with the hits saves a round trip, but wastes those that miss the
        // page. It pays only for a first page that is small or comes from a single partition.
        let is_inline =
            from == 0 && (spec.size as usize <= MAX_INLINE_FETCH_HITS || targets.len() == 1);
        let inline_bytes =
            if is_inline { MAX_INLINE_FETCH_BYTES / targets.len().max(1) } else { 0 };
        let spec = SearchSpec { inline_bytes: inline_bytes as u64, ..spec.clone() };

        let execution = self.new_execution(options, reservation);
        loop {
            let catalog = self.catalog();
            let current = current_targets(targets, &catalog);
            let spec = current_spec(&spec, targets, &catalog);
            let result = execution.search(&current, &spec, sort, from).await;
            if execution.must_repeat(&result, &current, &catalog).await {
                continue;
            }
            match result {
                // The caller renders the results with the new mapping, where types may differ.
                Ok(merged) if has_switched(targets, &catalog, &self.catalog()) => {
                    execution.release_new_contexts(&current, &merged.targets);
                }
                // A node failed between the query and the fetch. All the contexts were created by
                // this search, so it can simply start again.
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

    /// Sums the partitions' statistics for the terms that `spec` scores by, as Elasticsearch's
    /// `dfs_query_then_fetch` does. A search that is given these sums scores a document the same on
    /// any partition.
    pub async fn global_statistics(
        &self,
        targets: &[SearchTarget],
        spec: &SearchSpec,
        timeout: Duration,
        reservation: &Arc<MemoryReservation>,
    ) -> Result<BTreeMap<String, FieldStatistics>> {
        let spec = SearchSpec { wants_statistics: Some(true), ..spec.clone() };
        let options = SearchOptions { freshness: Freshness::Default, keep_alive: None, timeout };
        let phase_for = |targets: &[_], ordinal| query_phase(&spec, targets, ordinal);
        let (_, replies) = self
            .new_execution(options, reservation)
            .run_phase_on_current(targets, phase_for)
            .await?;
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

    /// Waits until the targets' search indices have every write, and so their mappings have every
    /// field. With a `keep_alive`, the returned targets include their new search contexts.
    pub async fn wait_until_indexed(
        &self,
        targets: &[SearchTarget],
        options: SearchOptions,
        reservation: &Arc<MemoryReservation>,
    ) -> Result<Vec<SearchTarget>> {
        let execution = self.new_execution(options, reservation);
        Ok(execution.run_phase_on_current(targets, |_, _| None).await?.0)
    }

    /// Releases the targets' search contexts, and returns how many of them still existed.
    pub async fn release_contexts(&self, targets: &[SearchTarget], timeout: Duration) -> usize {
        let options = SearchOptions { freshness: Freshness::Default, keep_alive: None, timeout };
        let reservation = self.new_reservation();
        let execution = self.new_execution(options, &reservation);
        let with_context = targets.iter().filter(|target| target.context.is_some());
        let releases: Vec<_> = with_context
            .map(|target| execution.run_phase(target, Some(Phase::Release(true))))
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

    /// Releases the targets' search contexts without waiting for the result.
    pub fn release_contexts_in_background(&self, targets: Vec<SearchTarget>) {
        if targets.iter().any(|target| target.context.is_some()) {
            let client = self.clone();
            tokio::spawn(async move { client.release_contexts(&targets, Duration::ZERO).await });
        }
    }

    /// Saves a scroll's progress in the target's search context. If `scroll` is `None`, loads the
    /// saved progress instead.
    pub async fn save_or_load_scroll(
        &self,
        target: &SearchTarget,
        scroll: Option<Scroll>,
        options: SearchOptions,
        reservation: &Arc<MemoryReservation>,
    ) -> Result<Option<Scroll>> {
        let result = self
            .new_execution(options, reservation)
            .run_phase(target, scroll.map(Phase::Scroll))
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
    /// Makes one attempt at the query, merge and fetch phases.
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

        // Cut out the page. The best score is read before the first `from` hits are dropped.
        merged.hits.sort_by(|one, other| sort.compare(one, other));
        pawl_search::collapse(&mut merged.hits);
        merged.hits.truncate(spec.size as usize);
        let best = merged.hits.first().filter(|_| sort.starts_with_relevance());
        merged.max_score = best.and_then(|hit| hit.score).or(max_score);
        merged.hits.drain(..from.min(merged.hits.len()));

        // New contexts outlive the fetch only if the search succeeded and the caller wants them.
        let fetched = self.fetch(&mut merged, spec).await;
        if fetched.is_err() || self.options.keep_alive.is_none() {
            self.release_new_contexts(targets, &merged.targets);
            merged.targets = targets.to_vec();
        }
        fetched.map(|()| merged)
    }

    /// Runs a phase on every target. Returns the targets with their search contexts, and their
    /// results.
    ///
    /// All partitions of an index should use the same mapping. One may have learned of a change
    /// while another replies without it, and then the phase is repeated on all of them.
    async fn run_phase_on_all(
        self,
        targets: &[SearchTarget],
        phase_for: impl Fn(usize) -> Option<Phase>,
    ) -> Result<(Vec<SearchTarget>, Vec<SearchResult>)> {
        let catalog = self.client.catalog();
        let version =
            |index: IndexId| catalog.mapping(index).map_or(0, |mapping| mapping.version());
        let mut versions: BTreeMap<IndexId, u32> =
            targets.iter().map(|it| (it.partition.index, version(it.partition.index))).collect();

        // A search that keeps no snapshot and returns no hits is only a refresh.
        let needs_cut = targets.len() > 1
            && targets.iter().all(|target| target.context.is_none())
            && (self.options.keep_alive.is_some() || phase_for(0).is_some());
        let mut cut =
            needs_cut.then(|| Cut { batch: *self.client.0.last_batch.borrow(), pin: None });
        let mut mapping_attempts = 0;
        loop {
            let phases = targets.iter().enumerate().map(|(ordinal, it)| {
                let version = versions[&it.partition.index];
                self.run_phase_with(it, phase_for(ordinal), version, cut.map(Isolation::Cut))
            });
            // A pin expires, so pinned partitions must not wait for their turn.
            let is_pinned = cut.is_some_and(|cut| cut.pin.is_some());
            let concurrency = if is_pinned { targets.len() } else { MAX_CONCURRENT_SHARD_REQUESTS };
            let phases: Vec<_> = phases.collect();
            let replies: Vec<Result<SearchResult>> =
                stream::iter(phases).buffered(concurrency).collect().await;
            let has_missed_cut = replies.iter().flatten().any(|result| result.last_batch.is_some());
            mapping_attempts += usize::from(!has_missed_cut);

            // Record the new contexts even if the attempt has failed, so that they can be released.
            let mut updated_targets = targets.to_vec();
            for (target, result) in updated_targets
                .iter_mut()
                .zip(&replies)
                .filter_map(|(target, it)| Some((target, it.as_ref().ok()?)))
            {
                target.context =
                    result.context.map(|context| (result.node, context)).or(target.context);
                versions
                    .entry(target.partition.index)
                    .and_modify(|it| *it = result.mapping_version.max(*it));
            }

            // `None` means that the phase must be repeated. A target that came with a context is
            // never behind, since its snapshot is fixed.
            let is_behind = |(target, result): (&SearchTarget, &SearchResult)| {
                target.context.is_none()
                    && result.mapping_version < versions[&target.partition.index]
            };
            let result = match replies.into_iter().collect::<Result<Vec<_>>>() {
                Ok(_) if has_missed_cut => None,
                Ok(results)
                    if mapping_attempts < MAX_MAPPING_ATTEMPTS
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
                // This node renders the response with its own mappings, so they must include every
                // field that the partitions used.
                let has_mappings = |catalog: &Catalog| {
                    versions.iter().all(|(id, version)| {
                        catalog.mapping(*id).is_none_or(|it| it.version() >= *version)
                    })
                };
                let results = result?;
                self.client
                    .wait_for_catalog_until(has_mappings, self.deadline, RequestFailure::NoLeader)
                    .await
                    .map_err(SearchError::Failed)?;
                return Ok((updated_targets, results));
            }

            if is_pinned && has_missed_cut && self.deadline.remaining().is_zero() {
                return Err(SearchError::Failed(RequestFailure::SearchTimedOut));
            }
            if is_pinned || has_missed_cut {
                cut = Some(self.pin(targets).await?);
            }
        }
    }

    /// Pins the targets, and returns a cut that includes every transaction that any of them has.
    async fn pin(self, targets: &[SearchTarget]) -> Result<Cut> {
        self.client.counters().increment(Counter::SearchesPinned);
        let id = self.client.random();
        let pins =
            targets.iter().map(|it| self.run_phase_with(it, None, 0, Some(Isolation::Pin(id))));
        let last_batch = &self.client.0.last_batch;
        for result in try_join_all(pins).await? {
            last_batch.send_modify(|it| *it = result.last_batch.unwrap_or_default().max(*it));
        }
        Ok(Cut { batch: *last_batch.borrow(), pin: Some(id) })
    }

    /// Fetches the documents of the hits that came without them.
    async fn fetch(self, merged: &mut MergedResults, spec: &SearchSpec) -> Result<()> {
        // Plain documents do not depend on the query, which may be large and costly to compile.
        let plain = SearchSpec {
            body: "{}".into(),
            with_sources: spec.with_sources,
            ..SearchSpec::default()
        };
        let spec = if spec.has_details() { spec } else { &plain };
        let mut unfetched: BTreeMap<usize, Vec<&mut Hit>> = BTreeMap::new();
        for hit in merged.hits.iter_mut().filter(|hit| hit.stored.is_none()) {
            unfetched.entry(ordinal_of(hit)).or_default().push(hit);
        }
        let targets = &merged.targets;
        let fetches = unfetched
            .into_iter()
            .map(|(ordinal, hits)| self.fetch_from(&targets[ordinal], hits, spec));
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
        spec: &SearchSpec,
    ) -> Result<()> {
        // Fetch in storage order, because neighbouring documents share a block of the segment.
        hits.sort_unstable_by_key(|hit| hit.position);

        // A reply is limited in size, and may cover only the first hits.
        while !hits.is_empty() {
            let fetch = Fetch {
                positions: hits.iter().map(|hit| hit.position).collect(),
                spec: spec.clone(),
            };
            let SearchResult { hits: fetched, failure, .. } =
                self.run_phase(target, Some(Phase::Fetch(fetch))).await?;
            if fetched.is_empty() {
                return Err(failure.map_or(
                    SearchError::Failed(RequestFailure::NoPrimary),
                    SearchError::Rejected,
                ));
            }
            hits.drain(..fetched.len().min(hits.len()))
                .zip(fetched)
                .for_each(|(hit, it)| (hit.stored, hit.details) = (it.stored, it.details));
        }
        Ok(())
    }

    /// Releases the contexts that are in `after` but not in `before`.
    fn release_new_contexts(self, before: &[SearchTarget], after: &[SearchTarget]) {
        let new = before.iter().zip(after).filter(|(before, _)| before.context.is_none());
        self.client.release_contexts_in_background(new.map(|(_, after)| after.clone()).collect());
    }

    /// Runs a phase on a target that has a search context.
    async fn run_phase(self, target: &SearchTarget, phase: Option<Phase>) -> Result<SearchResult> {
        self.run_phase_with(target, phase, 0, None).await
    }

    /// Runs a phase on one target, whose mapping must be at least of `mapping_version`.
    async fn run_phase_with(
        self,
        target: &SearchTarget,
        phase: Option<Phase>,
        mapping_version: u32,
        isolation: Option<Isolation>,
    ) -> Result<SearchResult> {
        self.client.check_partition(target.partition).map_err(SearchError::Failed)?;

        let timeout = self.deadline.ticks().max(REPLY_GRACE_PERIOD);
        let search = Search {
            freshness: self.options.freshness.into(),
            context: target.context.map(|(_, context)| context),
            keep_alive_ms: self.options.keep_alive.map(|keep| keep.as_millis() as u64),
            timeout_ms: timeout.0 * TICK.as_millis() as u64,
            mapping_version,
            phase,
            isolation,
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
