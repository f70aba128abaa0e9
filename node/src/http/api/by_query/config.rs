//! Parses the body and the parameters of an update or delete by query.

use pawl_proto::operation::Action;
use pawl_proto::update::Change;
use pawl_proto::{Delete, Script, Update};
use serde_json::{Value, json};

use super::options::{JobKind, JobOptions};
use crate::http::api::scripts::{self, ScriptRef, ScriptResolver};
use crate::http::api::search::{RawSearchBody, SearchScope, common_params};
use crate::http::context::Api;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::json;
use crate::http::wire::request::Request;
use crate::http::wire::resource::UrlParts;

#[derive(Debug)]
pub(super) struct ByQueryConfig {
    pub action: Action,
    pub job: JobOptions,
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
        let scroll_size = common_params::parse_count(params, "scroll_size")?;
        let job = JobOptions::parse(params, &mut body_params, scroll_size, JobKind::of(is_delete))?;
        common_params::accept_noop_options(params)?;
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
                let is_typed = url.doc_type.is_some();
                update(Change::Script(parse_script(api, script, is_typed, &job, request).await?))
            }
        };
        Ok((Self { action, job }, scope, raw_body))
    }
}

/// Resolves the `script` of a request, and checks that it compiles.
pub(crate) async fn parse_script(
    api: &Api,
    script: Value,
    is_typed: bool,
    job: &JobOptions,
    request: &Request<'_>,
) -> Result<Script> {
    let text = json!({ "script": script }).to_string();
    let script = ScriptRef::from_fields(json::fields(&text).map_err(ApiError::malformed_body)?)?;
    let mut scripts = ScriptResolver::new(api, job.writes.timeout, request.reservation);
    let script = scripts.resolve(script, is_typed).await?;
    scripts::check_compiles(api, String::from_utf8_lossy(&script.source).into()).await?;
    Ok(Script { by_query: true, ..script })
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
