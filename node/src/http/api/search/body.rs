//! Parses and validates a search from its body and URL parameters. A parameter overrides the same
//! option in the body.
//!
//! The options that concern the coordinating node, such as paging and the response format, are
//! removed from the body here. What remains goes to the partitions in a [`SearchSpec`].

use std::sync::Arc;
use std::time::Duration;

use pawl_cluster::{Catalog, MemoryReservation, SearchTarget, search};
use pawl_proto::SearchSpec;
use serde_json::{Map, Value, json};

use super::collapse::GroupSearches;
use super::common_params::{accept_noop_options, parse_count, parse_keep_alive};
use super::raw_body::RawSearchBody;
use super::response_options::ResponseOptions;
use super::slice::Slice;
use super::validation::{check_window, prepare, validate};
use crate::http::context::Api;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::params::{self, Params};

const DEFAULT_SIZE: usize = 10;

/// The values of `search_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum SearchType {
    QueryThenFetch,
    DfsQueryThenFetch,
    Scan,
    Count,
}

const SEARCH_TYPES: &[(&str, SearchType)] = &[
    ("query_then_fetch", SearchType::QueryThenFetch),
    ("dfs_query_then_fetch", SearchType::DfsQueryThenFetch),
    ("scan", SearchType::Scan),
    ("count", SearchType::Count),
];

/// A parsed search, without the indices that it targets.
#[derive(Debug)]
pub(super) struct SearchBody {
    /// Empty until [`prepare`](Self::prepare) has run.
    pub spec: SearchSpec,
    pub response_options: ResponseOptions,
    pub from: usize,
    pub timeout: Duration,
    /// The keep-alive of the scroll or the point in time.
    pub keep_alive: Option<Duration>,
    pub pit: Option<String>,
    /// Whether scoring uses the term statistics of all shards (`dfs_query_then_fetch`).
    pub uses_global_statistics: bool,
    pub slice: Option<Slice>,
    pub group_searches: GroupSearches,
    raw_body: RawSearchBody,
    size: usize,
}

impl SearchBody {
    pub fn parse(
        mut raw_body: RawSearchBody,
        is_typed: bool,
        params: &mut Params<'_>,
        catalog: &Catalog,
    ) -> Result<Self> {
        params.allows_legacy_booleans = is_typed;

        // As in Elasticsearch, `q` replaces the body's query. The other APIs reject the
        // combination.
        if params.peek("q").is_some() {
            raw_body.0.shift_remove("query");
        }
        raw_body.take_query_string(params)?;
        raw_body.take_sort(params)?;
        raw_body.take_terminate_after(params)?;

        // Take out the options that may appear in either the URL or the body.
        let mut body_params = raw_body.take_scalars(&[
            "from",
            "size",
            "timeout",
            "explain",
            "profile",
            "track_scores",
        ])?;
        body_params.allows_legacy_booleans = is_typed;
        let tracks_scores = params.flag("track_scores")?.or(body_params.flag("track_scores")?);
        raw_body.0.extend(tracks_scores.map(|it| ("track_scores".into(), it.into())));
        let [from, size] = ["from", "size"].map(|name| {
            Ok::<_, ApiError>(parse_count(params, name)?.or(parse_count(&mut body_params, name)?))
        });
        let from = from?.unwrap_or(0);
        let mut size = size?.unwrap_or(DEFAULT_SIZE);
        let requests_cache = params.peek("request_cache") == Some("true");
        accept_noop_options(params)?;
        accept_noop_options(&mut body_params)?;

        let search_type =
            params.choice("search_type", SEARCH_TYPES)?.unwrap_or(SearchType::QueryThenFetch);
        size = if search_type == SearchType::Count { 0 } else { size };
        let is_typed = is_typed || matches!(search_type, SearchType::Scan | SearchType::Count);
        let mut response_options = ResponseOptions::parse(&mut raw_body, is_typed, params)?;
        let timeout = match params.duration("timeout")? {
            Some(timeout) => timeout,
            None => body_params.timeout()?,
        };

        // Check the combinations of scrolling and paging options.
        let mut keep_alive = parse_keep_alive(params, "scroll", catalog)?;
        let pit = raw_body.0.shift_remove("pit");
        let scroll_checks = [
            (pit.is_some(), "using [point in time] is not allowed in a scroll context"),
            (from > 0, "using [from] is not allowed in a scroll context"),
            (size == 0, "[size] cannot be [0] in a scroll context"),
            (
                raw_body.0.contains_key("search_after"),
                "[search_after] cannot be used in a scroll context",
            ),
            (raw_body.0.contains_key("collapse"), "cannot use `collapse` in a scroll context"),
            (requests_cache, "[request_cache] cannot be used in a scroll context"),
        ];
        if let Some((_, reason)) =
            scroll_checks.into_iter().find(|(applies, _)| *applies && keep_alive.is_some())
        {
            return Err(ApiError::validation_failed(reason));
        }
        if from > 0 && raw_body.0.contains_key("search_after") {
            return Err(ApiError::validation_failed(
                "[from] parameter must be set to 0 when [search_after] is used",
            ));
        }
        if keep_alive.is_some() {
            response_options.count_to = Some(u64::MAX);
        }
        if search_type == SearchType::Scan {
            if keep_alive.is_none() {
                return Err(ApiError::validation_failed("[search_type=scan] needs [scroll]"));
            }
            response_options.skips_first_page = true;
            raw_body.0.insert("sort".into(), "_doc".into());
        }

        let pit = pit.map(|pit| parse_pit(&pit, &mut keep_alive, catalog)).transpose()?;
        let slice = raw_body.0.shift_remove("slice").as_ref().map(Slice::parse).transpose()?;
        if slice.is_some() && keep_alive.is_none() && pit.is_none() {
            return Err(ApiError::validation_failed(
                "[slice] can only be used with [scroll] or [point-in-time] requests",
            ));
        }
        let group_searches = GroupSearches::take(&mut raw_body.0)?;
        response_options.is_sorted = raw_body.0.get("sort").is_some_and(|keys| *keys != json!([]));
        response_options.shows_position = response_options.is_sorted && pit.is_some();

        raw_body.0.retain(|key, value| !has_no_effect(key, value));

        // Everything that remains goes to the partitions, so they must understand it.
        if let Some(key) =
            raw_body.0.keys().find(|key| !search::ParsedSearch::KEYS.contains(&key.as_str()))
        {
            return Err(ApiError::invalid_structure(format!(
                "Pawl does not support [{key}] in a search"
            )));
        }
        Ok(Self {
            spec: SearchSpec::default(),
            response_options,
            from,
            timeout,
            keep_alive,
            pit,
            uses_global_statistics: search_type == SearchType::DfsQueryThenFetch && size > 0,
            slice,
            group_searches,
            raw_body,
            size,
        })
    }

    pub fn check_window(&self, catalog: &Catalog, targets: &[SearchTarget]) -> Result<()> {
        check_window(
            catalog,
            targets,
            self.from + self.size,
            self.keep_alive.is_some() && self.pit.is_none(),
        )
    }

    /// Rejects inner hits that reach beyond the lowest `max_inner_result_window` of the indices.
    pub fn check_inner_window(&self, catalog: &Catalog, targets: &[SearchTarget]) -> Result<()> {
        let mappings = targets.iter().filter_map(|target| catalog.mapping(target.partition.index));
        let requested = self.from + self.size;
        Ok(mappings
            .into_iter()
            .try_for_each(|it| it.settings().check_inner_window("[inner_hits]", requested))?)
    }

    pub async fn prepare(
        &mut self,
        api: &Api,
        reservation: &Arc<MemoryReservation>,
    ) -> Result<search::ParsedSearch> {
        self.build_spec(api);
        let request = prepare(&mut self.spec, api, self.timeout, reservation).await?;
        if request.sort.needs_point_in_time() && self.pit.is_none() {
            return Err(ApiError::validation_failed(
                "_shard_doc is only supported with point-in-time (PIT)",
            ));
        }
        Ok(request)
    }

    /// Prepares a search that repeats the query of `main`, with the same lookups, time and statistics.
    pub async fn prepare_like(
        &mut self,
        main: &SearchSpec,
        api: &Api,
    ) -> Result<search::ParsedSearch> {
        self.build_spec(api);
        let (dependencies, request) = validate(&self.spec, api).await?;
        let SearchSpec { now_ms, lookups, aliases, statistics, forbids_expensive_queries, .. } =
            main.clone();
        let has_details = dependencies.has_details.then_some(true);
        self.spec = SearchSpec {
            now_ms,
            lookups,
            aliases,
            statistics,
            forbids_expensive_queries,
            has_details,
            ..self.spec.clone()
        };
        Ok(request)
    }

    fn build_spec(&mut self, api: &Api) {
        let options = &self.response_options;
        self.spec = SearchSpec {
            // Any one partition may hold the whole page, so each returns `from + size` hits.
            size: if self.size == 0 { 0 } else { (self.from + self.size) as u32 },
            count_limit: self.response_options.count_to.map_or(0, |limit| limit.max(1)),
            with_sources: options.projection().is_ok_and(|it| it.includes_anything()),
            shows_type: (options.shows_type || options.is_typed).then_some(true),
            is_total_plain: options.is_total_plain.then_some(true),
            is_scroll: (self.keep_alive.is_some() && self.pit.is_none()).then_some(true),
            is_typed: self.response_options.is_typed.then_some(true),
            ..std::mem::take(&mut self.raw_body).into_spec(api)
        };
    }
}

/// Clients send some unsupported options with an empty value. `stats` only labels a search.
fn has_no_effect(key: &str, value: &Value) -> bool {
    match key {
        "stats" => true,
        "script_fields" | "suggest" | "rescore" | "ext" | "indices_boost" | "runtime_mappings" => {
            *value == json!([]) || *value == json!({})
        }
        _ => false,
    }
}

fn parse_pit(pit: &Value, keep_alive: &mut Option<Duration>, catalog: &Catalog) -> Result<String> {
    let mut params = Params::new(params::ParamLocation::Body("[pit]"), Vec::new());
    params.add_values(pit.as_object().unwrap_or(&Map::new()))?;
    *keep_alive = parse_keep_alive(&mut params, "keep_alive", catalog)?;
    let id =
        params.text("id")?.ok_or_else(|| ApiError::validation_failed("[pit] needs an [id]"))?;
    params.finish().map(|()| id.into())
}
