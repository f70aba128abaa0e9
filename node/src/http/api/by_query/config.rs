//! Parses the body and the parameters of an update or delete by query.

use std::num::NonZeroU32;
use std::time::Duration;

use pawl_cluster::DocumentOptions;
use pawl_cluster::timing::MAX_KEEP_ALIVE;
use pawl_proto::operation::Action;
use pawl_proto::update::Change;
use pawl_proto::{Delete, Script, Update};
use serde_json::json;

use crate::http::api::document;
use crate::http::api::scripts::{self, ScriptRef, ScriptResolver};
use crate::http::api::search::{RawSearchBody, SearchScope, body};
use crate::http::context::Api;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::json;
use crate::http::wire::params::Params;
use crate::http::wire::request::Request;
use crate::http::wire::resource::UrlParts;

const DEFAULT_SCROLL_SIZE: usize = 1000;

/// What to do with a document that has changed since it matched the query.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ConflictPolicy {
    Abort,
    Proceed,
    /// Check the document against the query again, and write it if it still matches. This is a Pawl
    /// extension.
    Retry,
}

#[derive(Debug)]
pub(super) struct ByQueryConfig {
    pub action: Action,
    pub conflicts: ConflictPolicy,
    pub max_docs: usize,
    pub scroll_size: usize,
    /// The throttle, in documents per second.
    pub rate: Option<f64>,
    pub options: DocumentOptions,
    pub search_timeout: Duration,
    pub should_refresh: bool,
    pub wait_for_completion: bool,
}

impl ByQueryConfig {
    /// Parses a request. Also returns the scope of its search, and the `query` and `sort` of its
    /// body.
    pub async fn from_request<'a>(
        api: &Api,
        request: &mut Request<'_>,
        url: UrlParts<'a>,
        is_delete: bool,
    ) -> Result<(Self, SearchScope<'a>, RawSearchBody)> {
        let text = RawSearchBody::text_of(request)?;
        let mut raw_body = RawSearchBody::parse(api, text.clone(), request.reservation).await?;
        check_query_not_null(&text, &raw_body)?;
        if url.doc_type.is_none() && raw_body.0.contains_key("size") {
            return Err(ApiError::illegal_argument(
                "[size] in the body limits the documents in some versions of Elasticsearch, and \
                 the batch in others; give [max_docs] or [scroll_size]",
            ));
        }

        let params = &mut request.params;
        let mut body_params = raw_body.take_scalars(&["conflicts", "max_docs", "size"])?;
        raw_body.take_query_string(params)?;
        raw_body.take_sort(params)?;
        let scope = SearchScope::from_params(url, params)?;
        let (options, refresh) = document::for_writes(params)?;
        let conflicts = take_conflicts(params)?
            .or(take_conflicts(&mut body_params)?)
            .unwrap_or(ConflictPolicy::Abort);
        let max_docs =
            resolve_max_docs([take_limits(&mut body_params)?, take_limits(params)?].concat())?;
        let scroll_size = body::parse_count(params, "scroll_size")?.unwrap_or(DEFAULT_SCROLL_SIZE);
        if scroll_size == 0 {
            return Err(ApiError::validation_failed("[scroll_size] must be greater than 0"));
        }
        let rate = params.parsed("requests_per_second", "a number above 0, or -1", |text| {
            text.parse().ok().filter(|rate: &f64| *rate > 0.0 || *rate == -1.0)
        })?;
        let wait_for_completion = params.flag("wait_for_completion")?.unwrap_or(true);
        let search_timeout = params.duration("search_timeout")?.unwrap_or(options.timeout);
        body::accept_noop_options(params)?;
        document::reject_ingest(params)?;

        // `slices` and `scroll` cannot affect the result: all shards are processed together, and an
        // expired search context is reopened.
        params.parsed("slices", "a number above 0, or auto", |text| {
            (text == "auto" || text.parse::<NonZeroU32>().is_ok()).then_some(())
        })?;
        params.duration("scroll")?;
        // `version` has no effect, because every write is conditional on the state that matched.
        params.flag("version")?;
        params.finish()?;

        let script = if is_delete { None } else { raw_body.0.shift_remove("script") };
        // The Python DSL adds a `_source` that selects everything to every search, so accept that.
        // A real source filter would truncate the documents, and is rejected below.
        let full_source_values = [json!(true), json!({ "exclude_vectors": false })];
        raw_body.0.retain(|key, value| key != "_source" || !full_source_values.contains(value));
        if let Some(key) = raw_body.0.keys().find(|key| !["query", "sort"].contains(&key.as_str()))
        {
            return Err(ApiError::illegal_argument(format!(
                "{key} is not supported in this context"
            )));
        }

        let action = match script {
            _ if is_delete && !raw_body.0.contains_key("query") => {
                return Err(ApiError::validation_failed("query is missing"));
            }
            _ if is_delete => Action::Delete(Delete {}),
            None => update(Change::Doc("{}".into())),
            Some(script) => {
                let text = json!({ "script": script }).to_string();
                let script =
                    ScriptRef::from_fields(json::fields(&text).map_err(ApiError::malformed_body)?)?;
                let mut scripts = ScriptResolver::new(api, options.timeout, request.reservation);
                let script = scripts.resolve(script, url.doc_type.is_some()).await?;
                scripts::check_compiles(api, String::from_utf8_lossy(&script.source).into())
                    .await?;
                update(Change::Script(Script { by_query: true, ..script }))
            }
        };

        let config = Self {
            action,
            conflicts,
            max_docs,
            scroll_size,
            rate: rate.filter(|rate| *rate > 0.0 && rate.is_finite()),
            options,
            search_timeout,
            should_refresh: refresh.is_requested(),
            wait_for_completion,
        };
        Ok((config, scope, raw_body))
    }

    pub fn is_delete(&self) -> bool {
        matches!(self.action, Action::Delete(_))
    }

    /// The minimum time between the start of this batch and the next, to stay within the rate.
    pub fn min_batch_duration(&self, documents: usize) -> Duration {
        let seconds = self.rate.map_or(0.0, |rate| documents as f64 / rate);
        Duration::from_secs_f64(seconds.min(MAX_KEEP_ALIVE.as_secs_f64()))
    }
}

fn update(change: Change) -> Action {
    Action::Update(Update { change: Some(change), ..Update::default() })
}

/// Rejects `"query": null`, which would otherwise mean no query, and so match every document.
fn check_query_not_null(text: &[u8], raw_body: &RawSearchBody) -> Result<()> {
    if raw_body.0.contains_key("query") {
        return Ok(());
    }
    // `RawSearchBody` drops null fields, so look at the original text.
    let fields = str::from_utf8(text).ok().and_then(|body| json::fields(body).ok());
    match fields.iter().flatten().any(|(name, _)| name == "query") {
        true => Err(ApiError::invalid_structure("[query] must not be null")),
        false => Ok(()),
    }
}

fn take_conflicts(params: &mut Params<'_>) -> Result<Option<ConflictPolicy>> {
    match params.text("conflicts")?.as_deref() {
        None => Ok(None),
        Some("abort") => Ok(Some(ConflictPolicy::Abort)),
        Some("proceed") => Ok(Some(ConflictPolicy::Proceed)),
        Some("retry") => Ok(Some(ConflictPolicy::Retry)),
        Some(other) => Err(ApiError::illegal_argument(format!(
            "conflicts may only be \"proceed\", \"abort\" or \"retry\" but was [{other}]"
        ))),
    }
}

/// `size` is the older name of `max_docs`.
fn take_limits(params: &mut Params<'_>) -> Result<Vec<i64>> {
    Ok([params.number("size")?, params.number("max_docs")?].into_iter().flatten().collect())
}

fn resolve_max_docs(values: Vec<i64>) -> Result<usize> {
    match (values.first(), values.iter().find(|other| Some(*other) != values.first())) {
        (Some(one), Some(other)) => Err(ApiError::illegal_argument(format!(
            "[max_docs] set to two different values [{one}] and [{other}]"
        ))),
        (None | Some(-1), _) => Ok(usize::MAX),
        (Some(&count), None) => usize::try_from(count).map_err(|_| {
            ApiError::illegal_argument(format!(
                "[max_docs] parameter cannot be negative, found [{count}]"
            ))
        }),
    }
}
