//! What a search asks for, from its body and its parameters. Where both say a thing, the parameter
//! holds.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use pawl_cluster::limits::SEARCH_BYTES;
use pawl_cluster::search::{self, limits::RESULT_WINDOW_MAX};
use pawl_cluster::timing::KEEP_ALIVE_MAX;
use pawl_cluster::{Catalog, Claim, Place};
use pawl_proto::Question;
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

/// The fields of a body that have not been read yet.
#[derive(Debug, Default)]
pub(in crate::http) struct Given(pub Map<String, Value>);

impl Given {
    /// A client that cannot send a body with a GET puts it in the parameter `source`.
    pub async fn of(api: &Api, request: &mut Request<'_>) -> Result<Self> {
        request.params.ignore(&["source_content_type"]);
        let in_url = request.params.text("source")?.map(|text| Bytes::from(text.into_owned()));
        Self::parse(
            api,
            in_url.filter(|_| !request.has_body()).unwrap_or(request.body.clone()),
            request.claim,
        )
        .await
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

    /// `q=` takes the place of the body's query.
    pub fn take_query_string(&mut self, params: &mut Params<'_>) -> Result<()> {
        let mut query = Map::new();
        let same = ["default_operator", "analyzer", "analyze_wildcard", "lenient"]
            .map(|name| (name, name));
        for (param, option) in [("q", "query"), ("df", "default_field")].into_iter().chain(same) {
            query.extend(params.text(param)?.map(|text| (option.into(), text.into())));
        }
        if query.contains_key("query") {
            self.0.insert("query".into(), json!({ "query_string": query }));
        }
        Ok(())
    }

    /// `sort=a:desc,b` comes after the body's keys.
    pub fn take_sort(&mut self, params: &mut Params<'_>) -> Result<()> {
        for key in params.list("sort")?.unwrap_or_default() {
            self.add_sort(match key.rsplit_once(':') {
                Some((name, order @ ("asc" | "desc"))) => json!({ name: order }),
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
    given: Given,
    size: usize,
}

impl Body {
    pub fn read(mut given: Given, is_typed: bool, params: &mut Params<'_>) -> Result<Self> {
        given.take_query_string(params)?;
        given.take_sort(params)?;
        given.0.extend(params.flag("track_scores")?.map(|it| ("track_scores".into(), it.into())));
        let mut own = given.take_simple(&[
            "from",
            "size",
            "timeout",
            "explain",
            "profile",
            "terminate_after",
        ])?;
        let [from, size] = ["from", "size"]
            .map(|name| Ok::<_, ApiError>(count(params, name)?.or(count(&mut own, name)?)));
        let (from, mut size) = (from?.unwrap_or(0), size?.unwrap_or(SIZE));
        accept_idle_options(params)?;
        accept_idle_options(&mut own)?;
        let kinds = [("query_then_fetch", None), ("scan", Some(true)), ("count", Some(false))];
        let old_kind = params.choice("search_type", &kinds)?.flatten();
        size = if old_kind == Some(false) { 0 } else { size };
        let mut style = Style::read(&mut given, is_typed || old_kind.is_some(), params)?;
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
        if old_kind == Some(true) {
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
            ..std::mem::take(&mut self.given).into_question(api)
        };
        prepare(&mut self.question, api, self.timeout, claim).await
    }
}

/// Checks a question, and adds what its terms lookups find.
pub(in crate::http) async fn prepare(
    question: &mut Question,
    api: &Api,
    timeout: Duration,
    claim: &Arc<Claim>,
) -> Result<search::Request> {
    let body = question.body.clone();
    let check =
        move || search::Request::parse(&body).and_then(|request| Ok((request.check()?, request)));
    let (wanted, request) = api.workers.run(question.body.len(), check).await?;
    question.lookups = lookups::find(wanted, api, timeout, claim).await?;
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
    for (name, idle) in [("explain", "false"), ("profile", "false"), ("terminate_after", "0")] {
        if params.text(name)?.is_some_and(|value| value != idle) {
            return Err(ApiError::unsupported(format!("[{name}] in a search")));
        }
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
