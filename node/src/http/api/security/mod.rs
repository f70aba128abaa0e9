//! `_security`: manages [`users`], [`roles`] and API [`keys`].
//!
//! Accounts are part of the cluster metadata, so every change goes through Raft, and these handlers
//! read the latest committed state. This file holds the helpers that they share. The `auth` and
//! `authorize` layers enforce the accounts.

pub(crate) mod keys;
pub(crate) mod roles;
pub(crate) mod users;

use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;
use pawl_cluster::limits::{MAX_ACCOUNT_REQUEST_BYTES, MAX_ID_BYTES};
use pawl_proto::account_change::Step;
use pawl_proto::admin_request::Change;
use pawl_proto::outcome::Kind;
use pawl_proto::rejection::Reason;
use pawl_proto::{AccountChange, Accounts, Rejection};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::http::context::Api;
use crate::http::resolve;
use crate::http::wire::error::{ApiError, Result, abbreviate};
use crate::http::wire::json;
use crate::http::wire::request::Request;
use crate::http::wire::response::ApiResponse;

/// Elasticsearch's name for the store of the accounts that its API manages.
const REALM: &str = "native";

/// One name, or several.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or an array of strings")]
enum OneOrMany {
    One(String),
    Many(Vec<String>),
}

impl From<OneOrMany> for Vec<String> {
    fn from(names: OneOrMany) -> Self {
        match names {
            OneOrMany::One(name) => vec![name],
            OneOrMany::Many(names) => names,
        }
    }
}

/// Parses a request that requires a body. Returns the body and the timeout.
fn parse_body<T: DeserializeOwned>(request: &mut Request<'_>) -> Result<(T, Duration)> {
    let timeout = parse_timeout(request)?;
    let body = request.body_within(MAX_ACCOUNT_REQUEST_BYTES, "the body")?;
    let text = json::check_object(&body, 0).map_err(ApiError::malformed_body)?;
    Ok((serde_json::from_str(text).map_err(ApiError::malformed_body)?, timeout))
}

fn parse_timeout(request: &mut Request<'_>) -> Result<Duration> {
    request.params.ignore(&["refresh"]);
    let timeout = request.params.admin_timeout()?;
    request.params.finish().map(|()| timeout)
}

async fn fetch_accounts(api: &Api, timeout: Duration) -> Result<Arc<Accounts>> {
    Ok(api.client.status(timeout).await?.catalog.accounts.clone())
}

/// Changes an account. Returns false if the named user, role or key does not exist.
async fn apply_change(api: &Api, name: &str, change: Step, timeout: Duration) -> Result<bool> {
    let change = Change::Account(AccountChange { name: name.into(), step: Some(change) });
    match api.client.change(change, timeout).await?.outcome.kind {
        Some(Kind::Rejected(Rejection { reason: Some(Reason::NotFound(_)) })) => Ok(false),
        Some(Kind::Rejected(rejection)) => Err(rejection.into()),
        _ => Ok(true),
    }
}

async fn delete(
    api: &Api,
    mut request: Request<'_>,
    name: &str,
    change: Step,
) -> Result<ApiResponse> {
    let timeout = parse_timeout(&mut request)?;
    request.finish_without_body()?;
    let found = apply_change(api, name, change, timeout).await?;
    Ok(ApiResponse::json(
        if found { StatusCode::OK } else { StatusCode::NOT_FOUND },
        &json!({ "found": found }),
    ))
}

/// Responds with the users or roles that `render` returns, restricted to `names` if given.
async fn get(
    api: &Api,
    mut request: Request<'_>,
    names: Option<&str>,
    render: impl Fn(&Accounts) -> Map<String, Value>,
) -> Result<ApiResponse> {
    let timeout = parse_timeout(&mut request)?;
    request.finish_without_body()?;
    let mut rendered = render(fetch_accounts(api, timeout).await?.as_ref());
    rendered.retain(|name, _| {
        names.is_none_or(|names| resolve::split_names(names).any(|it| it == name))
    });
    let is_missing = rendered.is_empty() && names.is_some();
    Ok(ApiResponse::json(
        if is_missing { StatusCode::NOT_FOUND } else { StatusCode::OK },
        &rendered.into(),
    ))
}

/// Validates the name of a user, role or key. It must be usable in a comma-separated list, and
/// before the colon in Basic credentials.
fn check_name(name: &str) -> Result<()> {
    let is_forbidden_char = |it: char| it.is_control() || it == ':' || it == ',';
    if name.is_empty()
        || name.trim() != name
        || name.starts_with('_')
        || name.contains(is_forbidden_char)
    {
        return Err(ApiError::validation_failed(format!(
            "the name [{}] must not be empty, start with '_', have a space at either end, or hold \
             ':', ',' or a control character",
            abbreviate(name)
        )));
    }
    ApiError::check_size("the name", name.len(), MAX_ID_BYTES)
}
