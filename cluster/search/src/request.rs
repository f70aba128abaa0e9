//! The part of a search that the lanes work out: its query, its sort and its aggregations.

use std::sync::atomic::AtomicBool;

use pawl_proto::{Query, Question, Searched};
use serde_json::Value;

use crate::aggregation::Tally;
use crate::json::{self, Options};
use crate::query::{Bool, Compiler, Occur, Plan};
use crate::run::{Job, gather_statistics};
use crate::{Aggregations, Error, Lookup, Mapping, Result, Sort, View};

/// The body of a `Question`.
#[derive(Debug)]
pub struct Request {
    /// The order of the hits.
    pub sort: Sort,
    /// What is worked out beside them.
    pub aggregations: Aggregations,
    query: Option<Value>,
    post_filter: Option<Value>,
    search_after: Option<Value>,
    tracks_scores: bool,
    /// Each lane looks only at this many matches.
    terminate_after: Option<u64>,
}

/// What must be added to a `Question` before the lanes can run it.
#[derive(Debug)]
pub struct Dependencies {
    /// Its terms lookups.
    pub lookups: Vec<Lookup>,
    /// Whether it queries `_index`, which also matches by alias.
    pub needs_aliases: bool,
}

impl Request {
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

    /// Reads a JSON object. Its queries are only looked at by [`check`](Self::check).
    pub fn parse(body: &[u8]) -> Result<Self> {
        let body: Value = serde_json::from_slice(body).map_err(Error::parsing)?;
        let mut options = Options::of("search", &body)?;
        let request = Self {
            sort: Sort::parse(options.get("sort"))?,
            aggregations: Aggregations::read(&mut options, true)?,
            query: options.get("query").cloned(),
            post_filter: options.get("post_filter").cloned(),
            search_after: options.get("search_after").cloned(),
            tracks_scores: options.parsed("track_scores")?.unwrap_or(false),
            terminate_after: options.parsed("terminate_after")?.filter(|limit| *limit > 0),
        };
        options.finish().map(|()| request)
    }

    /// Whether it has a `terminate_after`.
    pub fn may_terminate_early(&self) -> bool {
        self.terminate_after.is_some()
    }

    /// Refuses queries that no index could run. `is_typed` is as in a `Question`.
    pub fn check(&self, is_typed: bool) -> Result<Dependencies> {
        let mapping = Mapping::default();
        let question = Question { is_typed: Some(is_typed), ..Question::default() };
        let mut compiler = Compiler::new(&mapping, "", &question);
        self.query
            .iter()
            .chain(&self.post_filter)
            .try_for_each(|it| compiler.compile(it).map(drop))?;
        Ok(Dependencies { needs_aliases: compiler.queries_index.get(), lookups: compiler.wanted })
    }

    /// Runs the query of one lane, and stops early once `is_cancelled` is set. No hit has its
    /// document yet.
    pub fn run(
        query: &Query,
        index: &str,
        mapping: &Mapping,
        view: &View,
        is_cancelled: &AtomicBool,
    ) -> Result<Searched> {
        let question = &query.question;
        let request = Self::parse(&question.body)?;
        let mut compiler = Compiler::new(mapping, index, question);
        let mut plan = request.query.as_ref().map_or(Ok(Plan::All), |it| compiler.compile(it))?;
        if !query.filters.is_empty() {
            let filters: Value = serde_json::from_slice(&query.filters).map_err(Error::parsing)?;
            let filters =
                json::list(&filters).iter().map(|it| Ok((Occur::Filter, compiler.compile(it)?)));
            let clauses = filters.chain([Ok((Occur::Must, plan))]).collect::<Result<_>>()?;
            plan = Plan::Bool(Bool { clauses, least: 0 });
        }
        let post_filter =
            request.post_filter.as_ref().map(|it| compiler.compile(it)).transpose()?;
        if !compiler.wanted.is_empty() {
            return Err(Error::unsupported("a terms lookup in the filter of an alias"));
        }
        if question.wants_statistics() {
            let statistics = gather_statistics(&plan, view)?;
            return Ok(Searched { statistics, ..Searched::default() });
        }
        let keys = request.sort.keys(mapping, index)?;
        let after = request.search_after.as_ref().map(|given| keys.read_after(json::list(given)));
        let job = Job {
            plan,
            post_filter,
            after: question.after.clone().or(after.transpose()?),
            keys,
            tally: Tally::new(&request.aggregations, mapping, index, is_cancelled)?,
            with_scores: request.sort.needs_scores() || request.tracks_scores,
            tracks_max_score: request.tracks_scores && !request.sort.starts_with_relevance(),
            statistics: &question.statistics,
            terminate_after: request.terminate_after,
            rank: query.rank,
            size: question.size as usize,
            count_to: question.count_to,
            is_cancelled,
        };
        job.run(view)
    }
}
