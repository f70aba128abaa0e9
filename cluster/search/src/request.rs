//! The entry point of a search: parses the query, sort and aggregations, and runs them on one
//! partition.

use std::sync::atomic::AtomicBool;

use pawl_proto::{Query, SearchResult, SearchSpec};
use serde_json::Value;

use crate::aggregation::Collector;
use crate::json::{self, JsonOptions};
use crate::query::{BoolPlan, Occur, QueryCompiler, QueryPlan};
use crate::run::{SearchExecution, gather_statistics};
use crate::{Aggregations, Error, IndexSnapshot, Mapping, Result, Sort, TermsLookup};

/// The parsed body of a `SearchSpec`.
#[derive(Debug)]
pub struct ParsedSearch {
    /// The order of the hits.
    pub sort: Sort,
    /// The aggregations to compute over the matches.
    pub aggregations: Aggregations,
    query: Option<Value>,
    post_filter: Option<Value>,
    search_after: Option<Value>,
    tracks_scores: bool,
    /// Each partition stops after this many matches.
    terminate_after: Option<u64>,
}

/// What the coordinating node must add to a `SearchSpec` before the partitions can run it.
#[derive(Debug)]
pub struct SearchDependencies {
    /// The terms lookups whose values must be fetched.
    pub lookups: Vec<TermsLookup>,
    /// Whether the search queries `_index`, which also matches by alias.
    pub needs_aliases: bool,
}

impl ParsedSearch {
    /// The keys that a body may have.
    pub const KEYS: [&str; 8] = [
        "query",
        "post_filter",
        "sort",
        "search_after",
        "track_scores",
        "terminate_after",
        "aggs",
        "aggregations",
    ];

    /// Parses a JSON object. The queries in it are not validated until [`check`](Self::check).
    pub fn parse(body: &[u8]) -> Result<Self> {
        let body: Value = serde_json::from_slice(body).map_err(Error::parsing)?;
        let mut options = JsonOptions::new("search", &body)?;
        let request = Self {
            sort: Sort::parse(options.take("sort"))?,
            aggregations: Aggregations::from_options(&mut options, true)?,
            query: options.take("query").cloned(),
            post_filter: options.take("post_filter").cloned(),
            search_after: options.take("search_after").cloned(),
            tracks_scores: options.parsed("track_scores")?.unwrap_or(false),
            terminate_after: options.parsed("terminate_after")?.filter(|limit| *limit > 0),
        };
        options.finish().map(|()| request)
    }

    /// Whether the search has a `terminate_after`.
    pub fn may_terminate_early(&self) -> bool {
        self.terminate_after.is_some()
    }

    /// Rejects queries that are invalid whatever the mapping, by compiling them against an empty
    /// one. `is_typed` is as in a `SearchSpec`.
    pub fn check(&self, is_typed: bool) -> Result<SearchDependencies> {
        let mapping = Mapping::default();
        let spec = SearchSpec { is_typed: Some(is_typed), ..SearchSpec::default() };
        let mut compiler = QueryCompiler::new(&mapping, "", &spec);
        self.query
            .iter()
            .chain(&self.post_filter)
            .try_for_each(|it| compiler.compile(it).map(drop))?;
        Ok(SearchDependencies {
            needs_aliases: compiler.queries_index.get(),
            lookups: compiler.missing_lookups,
        })
    }

    /// Runs the query phase on one partition, and stops early once `is_cancelled` is set. The hits
    /// are returned without their documents.
    pub fn run(
        query: &Query,
        index: &str,
        mapping: &Mapping,
        snapshot: &IndexSnapshot,
        is_cancelled: &AtomicBool,
    ) -> Result<SearchResult> {
        let spec = &query.spec;
        let request = Self::parse(&spec.body)?;

        let mut compiler = QueryCompiler::new(mapping, index, spec);
        let mut plan =
            request.query.as_ref().map_or(Ok(QueryPlan::MatchAll), |it| compiler.compile(it))?;
        if !query.filters.is_empty() {
            let filters: Value = serde_json::from_slice(&query.filters).map_err(Error::parsing)?;
            let filters =
                json::as_list(&filters).iter().map(|it| Ok((Occur::Filter, compiler.compile(it)?)));
            let clauses = filters.chain([Ok((Occur::Must, plan))]).collect::<Result<_>>()?;
            plan = QueryPlan::Bool(BoolPlan { clauses, minimum_should_match: 0 });
        }
        let post_filter =
            request.post_filter.as_ref().map(|it| compiler.compile(it)).transpose()?;

        // The coordinating node resolves the lookups of the body, so any that are missing must be
        // in the filters.
        if !compiler.missing_lookups.is_empty() {
            return Err(Error::unsupported("a terms lookup in the filter of an alias"));
        }

        // The first round of `dfs_query_then_fetch` needs no hits.
        if spec.wants_statistics() {
            let statistics = gather_statistics(&plan, snapshot)?;
            return Ok(SearchResult { statistics, ..SearchResult::default() });
        }

        let keys = request.sort.bind(mapping, index)?;
        let after = request
            .search_after
            .as_ref()
            .map(|values| keys.parse_search_after(json::as_list(values)));
        let execution = SearchExecution {
            plan,
            post_filter,
            after: spec.after.clone().or(after.transpose()?),
            keys,
            collector: Collector::new(&request.aggregations, mapping, index, is_cancelled)?,
            with_scores: request.sort.needs_scores() || request.tracks_scores,
            tracks_max_score: request.tracks_scores && !request.sort.starts_with_relevance(),
            statistics: &spec.statistics,
            terminate_after: request.terminate_after,
            partition_ordinal: query.partition_ordinal,
            size: spec.size as usize,
            count_limit: spec.count_limit,
            is_cancelled,
        };
        execution.run(snapshot)
    }
}
