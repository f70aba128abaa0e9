//! What a request by query is to do, from its body and its parameters.

use std::num::NonZeroU32;
use std::time::Duration;

use pawl_cluster::Options;
use pawl_cluster::timing::KEEP_ALIVE_MAX;
use pawl_proto::operation::Action;
use pawl_proto::update::Change;
use pawl_proto::{Delete, Script, Update};
use serde_json::json;

use crate::http::document::{self, Url};
use crate::http::error::{ApiError, Result};
use crate::http::params::Params;
use crate::http::request::Request;
use crate::http::scripts::{self, Resolver, ScriptRef};
use crate::http::search::body::{self, Given};
use crate::http::search::scope::Scope;
use crate::http::{Api, json};

const PAGE: usize = 1000;

/// What becomes of a document that has changed since it was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Conflicts {
    Abort,
    Proceed,
    /// It is tested against the query again.
    Retry,
}

#[derive(Debug)]
pub(super) struct Order {
    pub action: Action,
    pub conflicts: Conflicts,
    pub max_docs: usize,
    pub page: usize,
    /// Documents a second.
    pub rate: Option<f64>,
    pub options: Options,
    pub search_timeout: Duration,
    pub refreshes: bool,
    pub client_waits: bool,
}

impl Order {
    /// Also returns where to look, and the part of the body that is a search.
    pub async fn read<'a>(
        api: &Api,
        request: &mut Request<'_>,
        url: Url<'a>,
        deletes: bool,
    ) -> Result<(Self, Scope<'a>, Given)> {
        let mut given = Given::of(api, request).await?;
        check_query_not_null(request, &given)?;
        if url.doc_type.is_none() && given.0.contains_key("size") {
            return Err(ApiError::illegal(
                "[size] in the body limits the documents in some versions of Elasticsearch, and \
                 the batch in others; give [max_docs] or [scroll_size]",
            ));
        }
        let (params, mut own) =
            (&mut request.params, given.take_simple(&["conflicts", "max_docs", "size"])?);
        given.take_query_string(params)?;
        given.take_sort(params)?;
        let (scope, (options, refresh)) =
            (Scope::read(url, params)?, document::write_options(params)?);
        let conflicts =
            take_conflicts(params)?.or(take_conflicts(&mut own)?).unwrap_or(Conflicts::Abort);
        let max_docs = max_docs([take_limits(&mut own)?, take_limits(params)?].concat())?;
        let page = body::count(params, "scroll_size")?.unwrap_or(PAGE);
        if page == 0 {
            return Err(ApiError::invalid("[scroll_size] must be greater than 0"));
        }
        let rate = params.parsed("requests_per_second", "a number above 0, or -1", |text| {
            text.parse().ok().filter(|rate: &f64| *rate > 0.0 || *rate == -1.0)
        })?;
        let client_waits = params.flag("wait_for_completion")?.unwrap_or(true);
        let search_timeout = params.duration("search_timeout")?.unwrap_or(options.timeout);
        body::accept_idle_options(params)?;
        document::refuse_ingest(params)?;
        // Neither changes a result: all shards are worked on at once, and a lost view is taken again.
        params.parsed("slices", "a number above 0, or auto", |text| {
            (text == "auto" || text.parse::<NonZeroU32>().is_ok()).then_some(())
        })?;
        params.duration("scroll")?;
        // Every write is conditional on the state that matched.
        params.flag("version")?;
        params.finish()?;
        let script = if deletes { None } else { given.0.shift_remove("script") };
        // Python's DSL adds this to every search. A filter would cut the documents short.
        let wholes = [json!(true), json!({ "exclude_vectors": false })];
        given.0.retain(|key, value| key != "_source" || !wholes.contains(value));
        if let Some(key) = given.0.keys().find(|key| !["query", "sort"].contains(&key.as_str())) {
            return Err(ApiError::illegal(format!("{key} is not supported in this context")));
        }
        let action = match script {
            _ if deletes && !given.0.contains_key("query") => {
                return Err(ApiError::invalid("query is missing"));
            }
            _ if deletes => Action::Delete(Delete {}),
            None => update(Change::Doc("{}".into())),
            Some(script) => {
                let text = json!({ "script": script }).to_string();
                let script = ScriptRef::beside(json::fields(&text).map_err(ApiError::unreadable)?)?;
                let mut scripts = Resolver::new(api, options.timeout, request.claim);
                let script = scripts.resolve(script, url.doc_type.is_some()).await?;
                scripts::check(api, String::from_utf8_lossy(&script.source).into()).await?;
                update(Change::Script(Script { by_query: true, ..script }))
            }
        };
        let order = Self {
            action,
            conflicts,
            max_docs,
            page,
            rate: rate.filter(|rate| *rate > 0.0 && rate.is_finite()),
            options,
            search_timeout,
            refreshes: refresh.is_asked(),
            client_waits,
        };
        Ok((order, scope, given))
    }

    pub fn deletes(&self) -> bool {
        matches!(self.action, Action::Delete(_))
    }

    /// How long a batch must take, to keep to the rate.
    pub fn pause_after(&self, documents: usize) -> Duration {
        let seconds = self.rate.map_or(0.0, |rate| documents as f64 / rate);
        Duration::from_secs_f64(seconds.min(KEEP_ALIVE_MAX.as_secs_f64()))
    }
}

fn update(change: Change) -> Action {
    Action::Update(Update { change: Some(change), ..Update::default() })
}

/// A null would count as no query, and every document would be written.
fn check_query_not_null(request: &Request<'_>, given: &Given) -> Result<()> {
    if given.0.contains_key("query") {
        return Ok(());
    }
    // `Given` has no fields that are null.
    let fields = str::from_utf8(&request.body).ok().and_then(|body| json::fields(body).ok());
    match fields.iter().flatten().any(|(name, _)| name == "query") {
        true => Err(ApiError::misshapen("[query] must not be null")),
        false => Ok(()),
    }
}

fn take_conflicts(params: &mut Params<'_>) -> Result<Option<Conflicts>> {
    match params.text("conflicts")?.as_deref() {
        None => Ok(None),
        Some("abort") => Ok(Some(Conflicts::Abort)),
        Some("proceed") => Ok(Some(Conflicts::Proceed)),
        Some("retry") => Ok(Some(Conflicts::Retry)),
        Some(other) => Err(ApiError::illegal(format!(
            "conflicts may only be \"proceed\", \"abort\" or \"retry\" but was [{other}]"
        ))),
    }
}

/// `size` is the older name of `max_docs`.
fn take_limits(params: &mut Params<'_>) -> Result<Vec<i64>> {
    Ok([params.number("size")?, params.number("max_docs")?].into_iter().flatten().collect())
}

fn max_docs(given: Vec<i64>) -> Result<usize> {
    match (given.first(), given.iter().find(|other| Some(*other) != given.first())) {
        (Some(one), Some(other)) => Err(ApiError::illegal(format!(
            "[max_docs] set to two different values [{one}] and [{other}]"
        ))),
        (None | Some(-1), _) => Ok(usize::MAX),
        (Some(&count), None) => usize::try_from(count).map_err(|_| {
            ApiError::illegal(format!("[max_docs] parameter cannot be negative, found [{count}]"))
        }),
    }
}
