//! Parses and validates a search from its body and URL parameters. A parameter overrides the same
//! option in the body.
//!
//! The options that concern the coordinating node, such as paging and the response format, are
//! removed from the body here. What remains goes to the partitions in a [`SearchSpec`].

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use pawl_cluster::limits::MAX_SEARCH_BODY_BYTES;
use pawl_cluster::search::limits::MAX_RESULT_WINDOW;
use pawl_cluster::timing::MAX_KEEP_ALIVE;
use pawl_cluster::{Catalog, MemoryReservation, SearchTarget, search};
use pawl_proto::{AliasNames, SearchSpec};
use serde_json::{Map, Value, json};

use super::collapse::GroupSearches;
use super::lookups;
use super::response_options::ResponseOptions;
use super::slice::Slice;
use crate::http::context::Api;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::json;
use crate::http::wire::params::{self, Params};
use crate::http::wire::request::Request;

/// A parsed body uses at most about this many times its size in memory.
const PARSED_SIZE_FACTOR: usize = 32;
const DEFAULT_SIZE: usize = 10;
const DEFAULT_COUNT_LIMIT: u64 = 10_000;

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

/// The top-level fields of a search body that have not been consumed yet. Null fields are dropped.
#[derive(Debug, Default)]
pub(crate) struct RawSearchBody(pub Map<String, Value>);

impl RawSearchBody {
    /// Parses the result of [`Self::text_of`].
    pub async fn from_request(api: &Api, request: &mut Request<'_>) -> Result<Self> {
        Self::parse(api, Self::text_of(request)?, request.reservation).await
    }

    /// Returns the body, or the `source` parameter, which serves clients that cannot send a body
    /// with GET.
    pub fn text_of(request: &mut Request<'_>) -> Result<Bytes> {
        request.params.ignore(&["source_content_type"]);
        let in_url = request.params.text("source")?.map(|text| Bytes::from(text.into_owned()));
        if in_url.is_some() && request.has_body() {
            return Err(ApiError::illegal_argument(
                "give a body or the parameter [source], not both",
            ));
        }
        Ok(in_url.unwrap_or(request.body.clone()))
    }

    pub async fn parse(api: &Api, body: Bytes, reservation: &MemoryReservation) -> Result<Self> {
        ApiError::check_size("the search", body.len(), MAX_SEARCH_BODY_BYTES)?;
        reservation.grow(PARSED_SIZE_FACTOR * body.len())?;
        let bytes = body.len();
        let parse = move || match body.trim_ascii() {
            [] => Ok(Map::new()),
            _ => serde_json::from_str(json::check_object(&body, 0)?).map_err(|it| it.to_string()),
        };
        let mut fields = api.workers.run(bytes, parse).await.map_err(ApiError::malformed_body)?;
        fields.retain(|_, value| !value.is_null());
        Ok(Self(fields))
    }

    /// Converts `q` and its options to a `query_string` query. Fails if the body also has a query.
    pub fn take_query_string(&mut self, params: &mut Params<'_>) -> Result<()> {
        let mut query = Map::new();
        let same = ["default_operator", "analyzer", "analyze_wildcard", "lenient"]
            .map(|name| (name, name));
        let has_q = params.peek("q").is_some();
        ["analyze_wildcard", "lenient"].iter().for_each(|name| params.normalize_boolean(name));
        for (param, option) in [("q", "query"), ("df", "default_field")].into_iter().chain(same) {
            let Some(text) = params.text(param)? else { continue };
            if !has_q {
                return Err(ApiError::illegal_argument(format!(
                    "the parameter [{param}] needs [q]"
                )));
            }
            query.insert(option.into(), text.into());
        }
        if has_q && self.0.insert("query".into(), json!({ "query_string": query })).is_some() {
            return Err(ApiError::illegal_argument(
                "give a [query] or the parameter [q], not both",
            ));
        }
        Ok(())
    }

    /// Validates `terminate_after` from the URL or the body, and puts it in the body for the
    /// partitions to read.
    pub fn take_terminate_after(&mut self, params: &mut Params<'_>) -> Result<()> {
        const NAME: &str = "terminate_after";
        let in_body = parse_count(&mut self.take_scalars(&[NAME])?, NAME)?;
        self.0.extend(
            parse_count(params, NAME)?.or(in_body).map(|limit| (NAME.into(), limit.into())),
        );
        Ok(())
    }

    /// Appends the keys of `sort=a:desc,b` to those of the body.
    pub fn take_sort(&mut self, params: &mut Params<'_>) -> Result<()> {
        for key in params.list("sort")?.unwrap_or_default() {
            self.add_sort(match key.rsplit_once(':') {
                Some((name, order))
                    if ["asc", "desc"].iter().any(|it| it.eq_ignore_ascii_case(order)) =>
                {
                    json!({ name: order })
                }
                _ => key.into(),
            });
        }
        Ok(())
    }

    pub fn add_sort(&mut self, key: Value) {
        match self.0.entry("sort").or_insert(json!([])) {
            Value::Array(keys) => keys.push(key),
            one => *one = json!([one.take(), key]),
        }
    }

    /// Removes the named scalar fields, and returns them as parameters.
    pub fn take_scalars(&mut self, names: &[&str]) -> Result<Params<'static>> {
        let taken: Map<_, _> =
            names.iter().filter_map(|name| self.0.shift_remove_entry(*name)).collect();
        let mut params = Params::new(params::ParamLocation::Body("the search"), Vec::new());
        params.add_values(&taken).map(|()| params)
    }

    /// Wraps the remaining fields in a spec for the partitions.
    pub fn into_spec(self, api: &Api) -> SearchSpec {
        let body = Value::Object(self.0).to_string().into();
        SearchSpec { body, now_ms: api.client.wall_ms(), ..SearchSpec::default() }
    }
}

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

/// Validates a search, and adds what the partitions cannot find out for themselves: the values of
/// its terms lookups and, if the query may refer to them, the names of aliases.
pub(crate) async fn prepare(
    spec: &mut SearchSpec,
    api: &Api,
    timeout: Duration,
    reservation: &Arc<MemoryReservation>,
) -> Result<search::ParsedSearch> {
    let (dependencies, request) = validate(spec, api).await?;
    let is_forbidden =
        api.client.catalog().cluster_setting("search.allow_expensive_queries") == Some("false");
    spec.forbids_expensive_queries = is_forbidden.then_some(true);
    if dependencies.needs_aliases {
        for index in api.client.catalog().indices().filter(|index| !index.aliases.is_empty()) {
            let names: Vec<String> = index.aliases.keys().cloned().collect();
            reservation.grow(names.iter().map(|name| size_of::<String>() + name.len()).sum())?;
            spec.aliases.insert(index.name.clone(), AliasNames { names });
        }
    }
    spec.has_details = dependencies.has_details.then_some(true);
    spec.lookups = lookups::fetch(dependencies.lookups, api, timeout, reservation).await?;
    Ok(request)
}

async fn validate(
    spec: &SearchSpec,
    api: &Api,
) -> Result<(search::SearchDependencies, search::ParsedSearch)> {
    let body = spec.body.clone();
    let is_typed = spec.is_typed();
    let check = move || {
        search::ParsedSearch::parse(&body)
            .and_then(|request| Ok((request.check(is_typed)?, request)))
    };
    Ok(api.workers.run(spec.body.len(), check).await?)
}

/// Rejects a page that reaches beyond the lowest `max_result_window` of the target indices.
pub(crate) fn check_window(
    catalog: &Catalog,
    targets: &[SearchTarget],
    requested: usize,
    is_batch: bool,
) -> Result<()> {
    let windows = targets.iter().filter_map(|target| {
        Some(catalog.mapping(target.partition.index)?.settings().max_result_window)
    });
    match windows.min().unwrap_or(MAX_RESULT_WINDOW) {
        limit if requested <= limit => Ok(()),
        MAX_RESULT_WINDOW => Err(ApiError::illegal_argument(format!(
            "from + size must be at most {MAX_RESULT_WINDOW}, regardless of [index.max_result_window], \
             but was [{requested}]. Use a scroll or [search_after] with smaller pages."
        ))),
        limit if is_batch => Err(ApiError::illegal_argument(format!(
            "Batch size is too large, size must be less than or equal to: [{limit}] but was [{requested}]. \
             Scroll batch sizes cost as much memory as result windows so they are controlled by the \
             [index.max_result_window] index level setting."
        ))),
        limit => Err(ApiError::illegal_argument(format!(
            "Result window is too large, from + size must be less than or equal to: [{limit}] but was \
             [{requested}]. See the scroll api for a more efficient way to request large data sets. This \
             limit can be set by changing the [index.max_result_window] index level setting."
        ))),
    }
}

/// Rejects a sort whose values cannot be compared across the target indices.
pub(crate) fn check_sort(
    catalog: &Catalog,
    targets: &[SearchTarget],
    sort: &search::Sort,
) -> Result<()> {
    let mappings = targets.iter().filter_map(|target| catalog.mapping(target.partition.index));
    Ok(sort.check_comparable(&Vec::from_iter(mappings.map(Arc::as_ref)))?)
}

/// Consumes a number of documents, which must fit a Java `int` and not be negative.
pub(crate) fn parse_count(params: &mut Params<'_>, name: &'static str) -> Result<Option<usize>> {
    let Some(text) = params.text(name)? else { return Ok(None) };
    match text.parse::<i128>() {
        Ok(count @ 0..=0x7FFF_FFFF) => Ok(Some(count as usize)),
        Ok(count @ ..0) => Err(ApiError::illegal_argument(format!(
            "[{name}] parameter cannot be negative, found [{count}]"
        ))),
        Ok(count) => Err(ApiError::bad_request(
            "input_coercion_exception",
            format!("Numeric value ({count}) out of range of int"),
        )),
        Err(_) => Err(ApiError::illegal_argument(format!(
            "Failed to parse int parameter [{name}] with value [{text}]"
        ))),
    }
}

pub(crate) fn parse_keep_alive(
    params: &mut Params<'_>,
    name: &'static str,
    catalog: &Catalog,
) -> Result<Option<Duration>> {
    let given = params.peek(name).map(str::to_owned);
    let keep_alive = params.duration_within(name, Duration::ZERO..=MAX_KEEP_ALIVE)?;
    match given.zip(catalog.cluster_setting("search.max_keep_alive")) {
        Some((given, limit)) if keep_alive > params::parse_duration(limit) => {
            Err(ApiError::illegal_argument(format!(
                "Keep alive for request ({given}) is too large. It must be less than ({limit}). This limit can be \
             set by changing the [search.max_keep_alive] cluster level setting."
            )))
        }
        _ => Ok(keep_alive),
    }
}

/// Consumes the options that only tune Elasticsearch, and unsupported options whose values turn
/// them off.
pub(crate) fn accept_noop_options(params: &mut Params<'_>) -> Result<()> {
    for name in ["explain", "profile"] {
        if params.flag(name)? == Some(true) {
            return Err(ApiError::unsupported(format!("[{name}] in a search")));
        }
    }
    // `_search` and `_count` support this option, and do not leave it to be found here.
    if parse_count(params, "terminate_after")?.is_some_and(|limit| limit > 0) {
        return Err(ApiError::unsupported("[terminate_after] in this request"));
    }
    params.ignore(&[
        "request_cache",
        "batched_reduce_size",
        "max_concurrent_shard_requests",
        "stats",
    ]);
    params.ignore(&[
        "pre_filter_shard_size",
        "ccs_minimize_roundtrips",
        "allow_partial_search_results",
    ]);
    Ok(())
}

fn parse_pit(pit: &Value, keep_alive: &mut Option<Duration>, catalog: &Catalog) -> Result<String> {
    let mut params = Params::new(params::ParamLocation::Body("[pit]"), Vec::new());
    params.add_values(pit.as_object().unwrap_or(&Map::new()))?;
    *keep_alive = parse_keep_alive(&mut params, "keep_alive", catalog)?;
    let id =
        params.text("id")?.ok_or_else(|| ApiError::validation_failed("[pit] needs an [id]"))?;
    params.finish().map(|()| id.into())
}

/// Parses `track_total_hits` into the number of matches to count. `None` disables counting.
pub(super) fn parse_count_limit(
    track_total_hits: Option<&str>,
    is_plain_number: bool,
) -> Result<Option<u64>> {
    match track_total_hits.map(|text| (text, text.parse::<i64>())) {
        None if is_plain_number => Ok(Some(u64::MAX)),
        None => Ok(Some(DEFAULT_COUNT_LIMIT)),
        Some(("true" | "", _) | (_, Ok(0x7FFF_FFFF))) => Ok(Some(u64::MAX)),
        Some(("false", _) | (_, Ok(-1))) => Ok(None),
        Some((_, Ok(count @ 0..))) if is_plain_number => Err(ApiError::illegal_argument(format!(
            "[rest_total_hits_as_int] cannot be used if the tracking of total hits is not accurate, got {count}"
        ))),
        Some((_, Ok(count @ 0..))) => Ok(Some(count.cast_unsigned())),
        Some((text, _)) => Err(ApiError::illegal_argument(format!(
            "[track_total_hits] parameter must be positive or equals to -1, got {text}"
        ))),
    }
}
