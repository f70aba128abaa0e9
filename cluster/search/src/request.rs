//! The part of a search that the lanes work out: its query, its sort and its aggregations.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;

use pawl_proto::{Query, Searched};
use serde_json::Value;

use crate::aggregation::Tally;
use crate::json::{self, Options};
use crate::query::{Bool, Compiler, Occur, Plan};
use crate::run::Job;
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
}

impl Request {
    /// The keys that a body may have.
    pub const KEYS: [&str; 7] =
        ["query", "post_filter", "sort", "search_after", "track_scores", "aggs", "aggregations"];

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
        };
        options.finish().map(|()| request)
    }

    /// Refuses queries that no index could run, and returns the lookups that they need.
    pub fn check(&self) -> Result<Vec<Lookup>> {
        let (mapping, found) = (Mapping::default(), BTreeMap::new());
        let mut compiler = Compiler::new(&mapping, "", 0, &found);
        self.query
            .iter()
            .chain(&self.post_filter)
            .try_for_each(|it| compiler.compile(it).map(drop))?;
        Ok(compiler.wanted)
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
        let mut compiler = Compiler::new(mapping, index, question.now_ms, &question.lookups);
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
        let keys = request.sort.keys(mapping, index)?;
        let after = request.search_after.as_ref().map(|given| keys.read_after(json::list(given)));
        let job = Job {
            plan,
            post_filter,
            after: question.after.clone().or(after.transpose()?),
            keys,
            tally: Tally::new(&request.aggregations, mapping, index, is_cancelled)?,
            with_scores: request.sort.needs_scores() || request.tracks_scores,
            rank: query.rank,
            size: question.size as usize,
            count_to: question.count_to,
            is_cancelled,
        };
        job.run(view)
    }
}
