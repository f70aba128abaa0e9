//! `_scripts`: stores, returns and deletes stored scripts.
//!
//! Stored scripts are part of the cluster metadata, and are compiled once before they are stored,
//! to reject errors early. `reference` resolves the script that an update refers to.

mod reference;

use hyper::StatusCode;
use pawl_cluster::limits::{MAX_DEFINITION_BYTES, MAX_ID_BYTES};
use pawl_cluster::script::{Phase, Script, panic_guard};
use pawl_proto::admin_request::Change;
use pawl_proto::rejection::Reason;
use pawl_proto::{ScriptFailure, StoredScript};
use serde_json::json;

pub(crate) use reference::{ScriptRef, ScriptResolver, check_lang};

use crate::http::context::Api;
use crate::http::wire::admin::acknowledged;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::json;
use crate::http::wire::request::Request;
use crate::http::wire::response::ApiResponse;

pub(crate) async fn put(
    api: &Api,
    mut request: Request<'_>,
    lang: Option<&str>,
    id: &str,
) -> Result<ApiResponse> {
    let timeout = request.params.admin_timeout()?;
    request.params.finish()?;
    if id.len() > MAX_ID_BYTES {
        return Err(ApiError::validation_failed(format!(
            "a script's id must be no longer than {MAX_ID_BYTES} bytes"
        )));
    }
    let body = request.body_within(MAX_DEFINITION_BYTES, "the request to store a script")?;
    let fields =
        json::check_object(&body, 0).and_then(json::fields).map_err(ApiError::malformed_body)?;
    let (source, body_lang) = ScriptRef::from_fields(fields)?
        .into_inline()
        .ok_or_else(|| ApiError::validation_failed("must specify source for stored script"))?;
    let lang = body_lang.unwrap_or_else(|| lang.unwrap_or("painless").to_owned());

    reference::check_lang(&lang)?;
    check_compiles(api, source.clone()).await?;
    let change = Change::PutScript(StoredScript { id: id.to_owned(), lang, source });
    let acknowledged = acknowledged(api.client.change(change, timeout).await?, |_| None)?;
    Ok(ApiResponse::ok(&json!({ "acknowledged": acknowledged })))
}

/// Rejects a script that does not compile.
pub(super) async fn check_compiles(api: &Api, source: String) -> Result<()> {
    api.workers.run(usize::MAX, move || compile(&source)).await
}

pub(crate) fn compile(source: &str) -> Result<()> {
    panic_guard::catch_panic(Phase::Compile, || Script::compile(source).map(drop)).map_err(
        |error| {
            let (class, message, offset) = (error.class, error.message, error.offset as u64);
            ApiError::script_exception(ScriptFailure {
                while_compiling: true,
                class,
                message,
                offset,
            })
        },
    )
}

pub(crate) async fn get(api: &Api, mut request: Request<'_>, id: &str) -> Result<ApiResponse> {
    let timeout = request.params.admin_timeout()?;
    request.finish_without_body()?;
    Ok(match api.client.status(timeout).await?.catalog.scripts.get(id) {
        Some(StoredScript { lang, source, .. }) => ApiResponse::ok(
            &json!({ "_id": id, "found": true, "script": { "lang": lang, "source": source } }),
        ),
        None => ApiResponse::json(StatusCode::NOT_FOUND, &json!({ "_id": id, "found": false })),
    })
}

pub(crate) async fn delete(api: &Api, mut request: Request<'_>, id: &str) -> Result<ApiResponse> {
    let timeout = request.params.admin_timeout()?;
    request.finish_without_body()?;
    let applied = api.client.change(Change::DeleteScript(id.to_owned()), timeout).await?;
    let acknowledged = acknowledged(applied, |reason| {
        let missing = || {
            ApiError::not_found(format!(
                "stored script [{id}] does not exist and cannot be deleted"
            ))
        };
        matches!(reason, Reason::NotFound(_)).then(missing)
    })?;
    Ok(ApiResponse::ok(&json!({ "acknowledged": acknowledged })))
}
