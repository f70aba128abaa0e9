//! The entry point of a search: parses the query, sort and aggregations, and runs them on one
//! partition.

use std::sync::atomic::AtomicBool;

use pawl_proto::{Fetch, Hit, Query, SearchResult, SearchSpec};
use prost::Message;
use serde_json::Value;

use crate::aggregation::Collector;
use crate::fetch::{self, FetchOptions, Fetcher, InnerHitsRequests};
use crate::json::{self, JsonOptions};
use crate::mapping::{FieldKind, INDEX, NumericKind};
use crate::matcher::Searcher;
use crate::query::{
    BoolPlan, FunctionScorePlan, Occur, QueryCompiler, QueryPlan, SharedCompilerState,
};
use crate::run::SearchExecution;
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
    min_score: Option<f32>,
    /// The field to collapse the hits by.
    collapse: Option<String>,
    fetch: FetchOptions,
}

/// What the coordinating node must add to a `SearchSpec` before the partitions can run it.
#[derive(Debug)]
pub struct SearchDependencies {
    /// The terms lookups whose values must be fetched.
    pub lookups: Vec<TermsLookup>,
    /// Whether the search queries `_index`, which also matches by alias.
    pub needs_aliases: bool,
    /// Whether the hits have details, so that fetching them needs the query.
    pub has_details: bool,
}

impl ParsedSearch {
    /// The keys that a body may have.
    pub const KEYS: [&str; 14] = [
        "query",
        "post_filter",
        "sort",
        "search_after",
        "track_scores",
        "terminate_after",
        "aggs",
        "aggregations",
        "min_score",
        "collapse",
        "fields",
        "docvalue_fields",
        "highlight",
        "include_named_queries_score",
    ];

    /// Parses a JSON object. The queries in it are not validated until [`check`](Self::check).
    pub fn parse(body: &[u8]) -> Result<Self> {
        let body: Value = serde_json::from_slice(body).map_err(Error::parsing)?;
        let mut options = JsonOptions::new("search", &body)?;
        let request = Self {
            sort: Sort::parse(options.take("sort"))?,
            aggregations: Aggregations::from_options(&mut options)?,
            query: options.take("query").cloned(),
            post_filter: options.take("post_filter").cloned(),
            search_after: options.take("search_after").cloned(),
            tracks_scores: options.parsed("track_scores")?.unwrap_or(false),
            terminate_after: options.parsed("terminate_after")?.filter(|limit| *limit > 0),
            min_score: options.parsed("min_score")?,
            collapse: options.take("collapse").map(parse_collapse).transpose()?,
            fetch: FetchOptions::from_options(&mut options)?,
        };
        // Otherwise a group could appear again on a later page.
        if request.search_after.is_some()
            && request.collapse.as_ref().is_some_and(|path| !request.sort.is_by_field(path))
        {
            return Err(Error::illegal(
                "collapse field and sort field must be the same when use `collapse` in conjunction with `search_after`",
            ));
        }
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
        let state = SharedCompilerState::default();
        let mut compiler = QueryCompiler::new(&mapping, "", &spec, &state);
        let mut has_details = !self.fetch.is_empty();
        for query in self
            .query
            .iter()
            .chain(&self.post_filter)
            .chain(self.sort.queries())
            .chain(self.fetch.queries())
        {
            let plan = compiler.compile_root(query)?;
            InnerHitsRequests::parse([&plan])?;
            has_details |= fetch::has_details(&plan);
        }
        self.aggregations.for_each_query(|query| compiler.compile_root(query).map(drop))?;
        Ok(SearchDependencies {
            needs_aliases: compiler.queries_index.get(),
            lookups: compiler.missing_lookups,
            has_details,
        })
    }

    /// Runs the query phase on one partition, and stops early once `is_cancelled` is set. The first
    /// hits are returned with their documents, as far as `inline_bytes` allows.
    pub fn run(
        query: &Query,
        index: &str,
        mapping: &Mapping,
        snapshot: &IndexSnapshot,
        is_cancelled: &AtomicBool,
    ) -> Result<SearchResult> {
        let spec = &query.spec;
        let request = Self::parse(&spec.body)?;
        let searcher =
            request.searcher(Searcher::new(mapping, index, spec, snapshot, is_cancelled))?;

        let mut plan = searcher.query.clone();
        if request.min_score.is_some() {
            let min_score = request.min_score;
            plan = QueryPlan::FunctionScore(
                FunctionScorePlan { min_score, ..FunctionScorePlan::new(plan) }.into(),
            );
        }
        let mut alias_filter = None;
        if !query.filters.is_empty() {
            let filters: Value = serde_json::from_slice(&query.filters).map_err(Error::parsing)?;
            let filters =
                json::as_list(&filters).iter().map(|it| Ok((Occur::Filter, searcher.compile(it)?)));
            let mut clauses: Vec<_> = filters.collect::<Result<_>>()?;
            alias_filter = Some(QueryPlan::Bool(BoolPlan {
                clauses: clauses.clone(),
                minimum_should_match: 0,
            }));
            clauses.push((Occur::Must, plan));
            plan = QueryPlan::Bool(BoolPlan { clauses, minimum_should_match: 0 });
        }
        let post_filter =
            request.post_filter.as_ref().map(|it| searcher.compile(it)).transpose()?;

        // The first round of `dfs_query_then_fetch` needs no hits.
        if spec.wants_statistics() {
            let statistics = searcher.gather_statistics(&plan)?;
            return Ok(SearchResult { statistics, ..SearchResult::default() });
        }

        let keys = request.sort.bind(&searcher, "")?;
        let after = request
            .search_after
            .as_ref()
            .map(|values| keys.parse_search_after(json::as_list(values)));
        let execution = SearchExecution {
            searcher: &searcher,
            plan,
            post_filter: post_filter.clone(),
            after: spec.after.clone().or(after.transpose()?),
            keys,
            collector: Collector::new(
                &request.aggregations,
                &searcher,
                alias_filter,
                query.partition_ordinal,
            )?,
            with_scores: request.sort.needs_scores() || request.tracks_scores,
            tracks_max_score: request.tracks_scores && !request.sort.starts_with_relevance(),
            collapse: request
                .collapse
                .as_ref()
                .map(|name| collapse_field(name, mapping))
                .transpose()?,
            terminate_after: request.terminate_after,
            partition_ordinal: query.partition_ordinal,
            size: spec.size as usize,
            count_limit: spec.count_limit,
        };
        let mut result = execution.run()?;

        // This runs even without hits, so that invalid options are always rejected.
        let inline_count = if spec.inline_bytes > 0 { result.hits.len() } else { 0 };
        request.fill(
            &mut result.hits[..inline_count],
            spec.inline_bytes as usize,
            post_filter,
            &searcher,
        )?;
        Ok(result)
    }

    /// Runs the fetch phase for the hits at `positions`. The result has the first of them, up to
    /// about `max_bytes`, and at least one.
    pub fn fetch(
        fetch: &Fetch,
        index: &str,
        mapping: &Mapping,
        snapshot: &IndexSnapshot,
        max_bytes: usize,
        is_cancelled: &AtomicBool,
    ) -> Result<Vec<Hit>> {
        let request = Self::parse(&fetch.spec.body)?;
        let searcher =
            request.searcher(Searcher::new(mapping, index, &fetch.spec, snapshot, is_cancelled))?;
        let post_filter =
            request.post_filter.as_ref().map(|it| searcher.compile(it)).transpose()?;
        let mut hits: Vec<Hit> =
            fetch.positions.iter().map(|&position| Hit { position, ..Hit::default() }).collect();
        request.fill(&mut hits, max_bytes, post_filter, &searcher)?;
        hits.retain(|hit| hit.stored.is_some());
        Ok(hits)
    }

    /// Renders the value that a hit was collapsed by.
    pub fn group_of(&self, hit: &Hit, mapping: &Mapping) -> Option<(&str, Value)> {
        let name = self.collapse.as_deref()?;
        Some((name, collapse_field(name, mapping).ok()?.1.render(hit.group.as_ref()?)))
    }

    fn searcher<'a>(&self, mut searcher: Searcher<'a>) -> Result<Searcher<'a>> {
        searcher.query =
            self.query.as_ref().map_or(Ok(QueryPlan::MatchAll), |it| searcher.compile(it))?;
        Ok(searcher)
    }

    /// Adds their documents and details to the first `hits`, until those reach `max_bytes`.
    fn fill(
        &self,
        hits: &mut [Hit],
        max_bytes: usize,
        post_filter: Option<QueryPlan>,
        searcher: &Searcher<'_>,
    ) -> Result<()> {
        let Searcher { snapshot, spec, query, .. } = searcher;
        let has_details =
            !self.fetch.is_empty() || post_filter.iter().chain([query]).any(fetch::has_details);
        let positions = hits.iter().map(|hit| hit.position);
        let documents = snapshot.fetch(positions, spec.with_sources || has_details, max_bytes)?;
        if !has_details {
            hits.iter_mut().zip(documents).for_each(|(hit, stored)| hit.stored = Some(stored));
            return Ok(());
        }

        // A post filter has named queries and inner hits too, but is not highlighted.
        let inner_hits = InnerHitsRequests::parse(post_filter.iter().chain([query]))?;
        let mut fetcher = Fetcher::new(&self.fetch, query, &inner_hits, "", searcher)?;
        post_filter.iter().try_for_each(|plan| fetcher.add_queries(plan, &inner_hits, true))?;
        let mut bytes = 0;
        for (hit, mut stored) in hits.iter_mut().zip(documents) {
            let (at, doc) = snapshot.locate(hit.position as u32)?;
            hit.details = Some(fetcher.root_details(&stored, &snapshot.leaves[at].segment, doc)?);
            if !spec.with_sources {
                stored.source.clear();
            }
            hit.stored = Some(stored);
            bytes += hit.encoded_len();
            if bytes >= max_bytes {
                break;
            }
        }
        Ok(())
    }
}

fn parse_collapse(body: &Value) -> Result<String> {
    let mut options = JsonOptions::new("collapse", body)?;
    let name = options.required_text("field")?;
    options.ignore(&["max_concurrent_group_searches"]);
    options.finish().map(|()| name.into())
}

/// Returns the path and the type of the field that `name` refers to, if hits can be collapsed by it.
fn collapse_field<'a>(name: &'a str, mapping: &'a Mapping) -> Result<(&'a str, &'a FieldKind)> {
    let path = mapping.resolve(name);
    mapping.check_searchable(path)?;
    let is_plain =
        |numeric: &NumericKind| numeric.date_format().is_none() && *numeric != NumericKind::Boolean;
    match mapping.column_kind(path)? {
        Some(kind @ FieldKind::Keyword { .. }) if path != INDEX => Ok((path, kind)),
        Some(kind @ FieldKind::Number(numeric)) if is_plain(numeric) => Ok((path, kind)),
        Some(_) => Err(Error::illegal(format!(
            "unknown type for collapse field `{name}`, only keywords and numbers are accepted"
        ))),
        None => {
            Err(Error::illegal(format!("no mapping found for `{name}` in order to collapse on")))
        }
    }
}
