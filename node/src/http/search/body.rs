//! What a search asks for, from its body and its parameters. Where both say a thing, the parameter
//! holds.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use pawl_cluster::limits::SEARCH_BYTES;
use pawl_cluster::search::{self, limits::RESULT_WINDOW_MAX};
use pawl_cluster::timing::KEEP_ALIVE_MAX;
use pawl_cluster::{Catalog, Claim, Place};
use pawl_proto::{AliasNames, Question};
use serde_json::{Map, Value, json};

use super::lookups;
use super::style::Style;
use crate::http::error::{ApiError, Result};
use crate::http::params::{self, Params};
use crate::http::request::Request;
use crate::http::{Api, json};

/// A parsed body takes at most about this many times its size.
const TREE_FACTOR: usize = 32;
const SIZE: usize = 10;
const COUNT_TO: u64 = 10_000;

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

/// The fields of a body that have not been read yet.
#[derive(Debug, Default)]
pub(in crate::http) struct Given(pub Map<String, Value>);

impl Given {
    /// A client that cannot send a body with a GET puts it in the parameter `source`.
    pub async fn of(api: &Api, request: &mut Request<'_>) -> Result<Self> {
        request.params.ignore(&["source_content_type"]);
        let in_url = request.params.text("source")?.map(|text| Bytes::from(text.into_owned()));
        if in_url.is_some() && request.has_body() {
            return Err(ApiError::illegal("give a body or the parameter [source], not both"));
        }
        Self::parse(api, in_url.unwrap_or(request.body.clone()), request.claim).await
    }

    pub async fn parse(api: &Api, body: Bytes, claim: &Claim) -> Result<Self> {
        ApiError::check_size("the search", body.len(), SEARCH_BYTES)?;
        claim.grow(TREE_FACTOR * body.len())?;
        let bytes = body.len();
        let parse = move || match body.trim_ascii() {
            [] => Ok(Map::new()),
            _ => serde_json::from_str(json::check_object(&body, 0)?).map_err(|it| it.to_string()),
        };
        let mut fields = api.workers.run(bytes, parse).await.map_err(ApiError::unreadable)?;
        fields.retain(|_, value| !value.is_null());
        Ok(Self(fields))
    }

    /// Makes `q=` and its options the query, which the body must not have too.
    pub fn take_query_string(&mut self, params: &mut Params<'_>) -> Result<()> {
        let mut query = Map::new();
        let same = ["default_operator", "analyzer", "analyze_wildcard", "lenient"]
            .map(|name| (name, name));
        let has_q = params.peek("q").is_some();
        ["analyze_wildcard", "lenient"].iter().for_each(|name| params.normalize_boolean(name));
        for (param, option) in [("q", "query"), ("df", "default_field")].into_iter().chain(same) {
            let Some(text) = params.text(param)? else { continue };
            if !has_q {
                return Err(ApiError::illegal(format!("the parameter [{param}] needs [q]")));
            }
            query.insert(option.into(), text.into());
        }
        if has_q && self.0.insert("query".into(), json!({ "query_string": query })).is_some() {
            return Err(ApiError::illegal("give a [query] or the parameter [q], not both"));
        }
        Ok(())
    }

    /// Puts `terminate_after`, from the parameters or the body, where the lanes read it.
    pub fn take_terminate_after(&mut self, params: &mut Params<'_>) -> Result<()> {
        const NAME: &str = "terminate_after";
        let in_body = count(&mut self.take_simple(&[NAME])?, NAME)?;
        self.0.extend(count(params, NAME)?.or(in_body).map(|limit| (NAME.into(), limit.into())));
        Ok(())
    }

    /// `sort=a:desc,b` comes after the body's keys.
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

    /// Takes out fields with simple values, to be read like parameters.
    pub fn take_simple(&mut self, names: &[&str]) -> Result<Params<'static>> {
        let taken: Map<_, _> =
            names.iter().filter_map(|name| self.0.shift_remove_entry(*name)).collect();
        let mut params = Params::new(params::Place::Body("the search"), Vec::new());
        params.add_values(&taken).map(|()| params)
    }

    /// All that is left is for the lanes.
    pub fn into_question(self, api: &Api) -> Question {
        let body = Value::Object(self.0).to_string().into();
        Question { body, now_ms: api.client.wall_ms(), ..Question::default() }
    }
}

/// A search, but for where it looks.
#[derive(Debug)]
pub(super) struct Body {
    /// Complete after [`prepare`](Self::prepare).
    pub question: Question,
    pub style: Style,
    pub from: usize,
    pub timeout: Duration,
    /// Of its scroll, or of its point in time.
    pub keep_alive: Option<Duration>,
    pub pit: Option<String>,
    /// Whether scores go by the statistics of all shards: `dfs_query_then_fetch`.
    pub scores_globally: bool,
    given: Given,
    size: usize,
}

impl Body {
    pub fn read(mut given: Given, is_typed: bool, params: &mut Params<'_>) -> Result<Self> {
        params.allows_legacy_booleans = is_typed;
        // As in Elasticsearch, only a search lets `q=` replace the query of its body.
        if params.peek("q").is_some() {
            given.0.shift_remove("query");
        }
        given.take_query_string(params)?;
        given.take_sort(params)?;
        given.take_terminate_after(params)?;
        let mut own = given.take_simple(&[
            "from",
            "size",
            "timeout",
            "explain",
            "profile",
            "track_scores",
        ])?;
        own.allows_legacy_booleans = is_typed;
        let tracks_scores = params.flag("track_scores")?.or(own.flag("track_scores")?);
        given.0.extend(tracks_scores.map(|it| ("track_scores".into(), it.into())));
        let [from, size] = ["from", "size"]
            .map(|name| Ok::<_, ApiError>(count(params, name)?.or(count(&mut own, name)?)));
        let (from, mut size) = (from?.unwrap_or(0), size?.unwrap_or(SIZE));
        accept_idle_options(params)?;
        accept_idle_options(&mut own)?;
        let search_type =
            params.choice("search_type", SEARCH_TYPES)?.unwrap_or(SearchType::QueryThenFetch);
        size = if search_type == SearchType::Count { 0 } else { size };
        let is_typed = is_typed || matches!(search_type, SearchType::Scan | SearchType::Count);
        let mut style = Style::read(&mut given, is_typed, params)?;
        let timeout = match params.duration("timeout")? {
            Some(timeout) => timeout,
            None => own.timeout()?,
        };
        let (mut keep_alive, pit) = (keep_alive(params, "scroll")?, given.0.shift_remove("pit"));
        let fault = [
            (pit.is_some(), "using [point in time] is not allowed in a scroll context"),
            (from > 0, "using [from] is not allowed in a scroll context"),
            (size == 0, "[size] cannot be [0] in a scroll context"),
            (
                given.0.contains_key("search_after"),
                "[search_after] cannot be used in a scroll context",
            ),
        ];
        if let Some((_, fault)) =
            fault.into_iter().find(|(is_so, _)| *is_so && keep_alive.is_some())
        {
            return Err(ApiError::invalid(fault));
        }
        if from > 0 && given.0.contains_key("search_after") {
            return Err(ApiError::invalid(
                "[from] parameter must be set to 0 when [search_after] is used",
            ));
        }
        if keep_alive.is_some() {
            style.count_to = Some(u64::MAX);
        }
        if search_type == SearchType::Scan {
            if keep_alive.is_none() {
                return Err(ApiError::invalid("[search_type=scan] needs [scroll]"));
            }
            style.skips_first_page = true;
            given.0.insert("sort".into(), "_doc".into());
        }
        let pit = pit.map(|pit| read_pit(&pit, &mut keep_alive)).transpose()?;
        style.is_sorted = given.0.get("sort").is_some_and(|keys| *keys != json!([]));
        style.shows_position = style.is_sorted && pit.is_some();
        if let Some(key) = given.0.keys().find(|key| !search::Request::KEYS.contains(&key.as_str()))
        {
            return Err(ApiError::misshapen(format!("Pawl does not support [{key}] in a search")));
        }
        Ok(Self {
            question: Question::default(),
            style,
            from,
            timeout,
            keep_alive,
            pit,
            scores_globally: search_type == SearchType::DfsQueryThenFetch && size > 0,
            given,
            size,
        })
    }

    pub fn check_window(&self, catalog: &Catalog, places: &[Place]) -> Result<()> {
        check_window(
            catalog,
            places,
            self.from + self.size,
            self.keep_alive.is_some() && self.pit.is_none(),
        )
    }

    pub async fn prepare(&mut self, api: &Api, claim: &Arc<Claim>) -> Result<search::Request> {
        self.question = Question {
            size: if self.size == 0 { 0 } else { (self.from + self.size) as u32 },
            count_to: self.style.count_to.map_or(0, |most| most.max(1)),
            with_sources: self.style.shape()?.shows_anything(),
            is_typed: self.style.is_typed.then_some(true),
            ..std::mem::take(&mut self.given).into_question(api)
        };
        prepare(&mut self.question, api, self.timeout, claim).await
    }
}

/// Checks a question, and adds what its terms lookups find and the aliases that it may name.
pub(in crate::http) async fn prepare(
    question: &mut Question,
    api: &Api,
    timeout: Duration,
    claim: &Arc<Claim>,
) -> Result<search::Request> {
    let (body, is_typed) = (question.body.clone(), question.is_typed());
    let check = move || {
        search::Request::parse(&body).and_then(|request| Ok((request.check(is_typed)?, request)))
    };
    let (dependencies, request) = api.workers.run(question.body.len(), check).await?;
    if dependencies.needs_aliases {
        for index in api.client.catalog().indices().filter(|index| !index.aliases.is_empty()) {
            let names: Vec<String> = index.aliases.keys().cloned().collect();
            claim.grow(names.iter().map(|name| size_of::<String>() + name.len()).sum())?;
            question.aliases.insert(index.name.clone(), AliasNames { names });
        }
    }
    question.lookups = lookups::find(dependencies.lookups, api, timeout, claim).await?;
    Ok(request)
}

pub(in crate::http) fn check_window(
    catalog: &Catalog,
    places: &[Place],
    asked: usize,
    is_batch: bool,
) -> Result<()> {
    let windows = places
        .iter()
        .filter_map(|place| Some(catalog.mapping(place.lane.index)?.settings().result_window));
    match windows.min().unwrap_or(RESULT_WINDOW_MAX) {
        limit if asked <= limit => Ok(()),
        RESULT_WINDOW_MAX => Err(ApiError::illegal(format!(
            "A page may reach {RESULT_WINDOW_MAX} hits at most, whatever [index.max_result_window] \
             says, but [{asked}] were asked for. Use a scroll or [search_after] with smaller pages."
        ))),
        limit if is_batch => Err(ApiError::illegal(format!(
            "Batch size is too large, size must be less than or equal to: [{limit}] but was [{asked}]. \
             Scroll batch sizes cost as much memory as result windows so they are controlled by the \
             [index.max_result_window] index level setting."
        ))),
        limit => Err(ApiError::illegal(format!(
            "Result window is too large, from + size must be less than or equal to: [{limit}] but was \
             [{asked}]. See the scroll api for a more efficient way to request large data sets. This \
             limit can be set by changing the [index.max_result_window] index level setting."
        ))),
    }
}

/// Refuses a sort that has no order across the indices.
pub(in crate::http) fn check_sort(
    catalog: &Catalog,
    places: &[Place],
    sort: &search::Sort,
) -> Result<()> {
    let mappings = places.iter().filter_map(|place| catalog.mapping(place.lane.index));
    Ok(sort.check_comparable(&Vec::from_iter(mappings.map(Arc::as_ref)))?)
}

/// A number of documents.
pub(in crate::http) fn count(params: &mut Params<'_>, name: &'static str) -> Result<Option<usize>> {
    let Some(text) = params.text(name)? else { return Ok(None) };
    match text.parse::<i128>() {
        Ok(count @ 0..=0x7FFF_FFFF) => Ok(Some(count as usize)),
        Ok(count @ ..0) => Err(ApiError::illegal(format!(
            "[{name}] parameter cannot be negative, found [{count}]"
        ))),
        Ok(count) => Err(ApiError::bad(
            "input_coercion_exception",
            format!("Numeric value ({count}) out of range of int"),
        )),
        Err(_) => Err(ApiError::illegal(format!(
            "Failed to parse int parameter [{name}] with value [{text}]"
        ))),
    }
}

pub(in crate::http) fn keep_alive(
    params: &mut Params<'_>,
    name: &'static str,
) -> Result<Option<Duration>> {
    params.duration_within(name, Duration::ZERO..=KEEP_ALIVE_MAX)
}

/// Takes the options that ask for nothing with these values, or that only tune Elasticsearch.
pub(in crate::http) fn accept_idle_options(params: &mut Params<'_>) -> Result<()> {
    for name in ["explain", "profile"] {
        if params.flag(name)? == Some(true) {
            return Err(ApiError::unsupported(format!("[{name}] in a search")));
        }
    }
    // A search and a count have taken it by now.
    if count(params, "terminate_after")?.is_some_and(|limit| limit > 0) {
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

fn read_pit(pit: &Value, kept_for: &mut Option<Duration>) -> Result<String> {
    let mut params = Params::new(params::Place::Body("[pit]"), Vec::new());
    params.add_values(pit.as_object().unwrap_or(&Map::new()))?;
    *kept_for = keep_alive(&mut params, "keep_alive")?;
    let id = params.text("id")?.ok_or_else(|| ApiError::invalid("[pit] needs an [id]"))?;
    params.finish().map(|()| id.into())
}

/// How far to count the matches, if at all, from `track_total_hits`.
pub(super) fn count_to(given: Option<&str>, is_plain_number: bool) -> Result<Option<u64>> {
    match given.map(|text| (text, text.parse::<i64>())) {
        None if is_plain_number => Ok(Some(u64::MAX)),
        None => Ok(Some(COUNT_TO)),
        Some(("true" | "", _) | (_, Ok(0x7FFF_FFFF))) => Ok(Some(u64::MAX)),
        Some(("false", _) | (_, Ok(-1))) => Ok(None),
        Some((_, Ok(count @ 0..))) if is_plain_number => Err(ApiError::illegal(format!(
            "[rest_total_hits_as_int] cannot be used if the tracking of total hits is not accurate, got {count}"
        ))),
        Some((_, Ok(count @ 0..))) => Ok(Some(count.cast_unsigned())),
        Some((text, _)) => Err(ApiError::illegal(format!(
            "[track_total_hits] parameter must be positive or equals to -1, got {text}"
        ))),
    }
}
