//! Users, roles and API keys, under `/_security`.

pub(super) mod keys;
pub(super) mod roles;
pub(super) mod users;

use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;
use pawl_cluster::limits::{ACCOUNT_REQUEST_BYTES, ID_BYTES};
use pawl_proto::account_change::Step;
use pawl_proto::admin_request::Change;
use pawl_proto::outcome::Kind;
use pawl_proto::refusal::Reason;
use pawl_proto::{AccountChange, Accounts, Refusal};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::error::{ApiError, Result, brief};
use super::reply::Reply;
use super::request::Request;
use super::{Api, json, selection};

/// One name, or several.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or an array of strings")]
enum Names {
    One(String),
    Many(Vec<String>),
}

impl From<Names> for Vec<String> {
    fn from(names: Names) -> Self {
        match names {
            Names::One(name) => vec![name],
            Names::Many(names) => names,
        }
    }
}

/// Reads a request that has a body, and returns that and the timeout.
fn read<T: DeserializeOwned>(request: &mut Request<'_>) -> Result<(T, Duration)> {
    let timeout = timeout(request)?;
    let body = request.body_within(ACCOUNT_REQUEST_BYTES, "the body")?;
    let text = json::check_object(&body, 0).map_err(ApiError::unreadable)?;
    Ok((serde_json::from_str(text).map_err(ApiError::unreadable)?, timeout))
}

fn timeout(request: &mut Request<'_>) -> Result<Duration> {
    request.params.ignore(&["refresh"]);
    let timeout = request.params.admin_timeout()?;
    request.params.finish().map(|()| timeout)
}

async fn fresh(api: &Api, timeout: Duration) -> Result<Arc<Accounts>> {
    Ok(api.client.status(timeout).await?.catalog.accounts.clone())
}

/// Returns false if what it names does not exist.
async fn change(api: &Api, name: &str, step: Step, timeout: Duration) -> Result<bool> {
    let change = Change::Account(AccountChange { name: name.into(), step: Some(step) });
    match api.client.change(change, timeout).await?.outcome.kind {
        Some(Kind::Refused(Refusal { reason: Some(Reason::NotFound(_)) })) => Ok(false),
        Some(Kind::Refused(refusal)) => Err(refusal.into()),
        _ => Ok(true),
    }
}

async fn delete(api: &Api, mut request: Request<'_>, name: &str, step: Step) -> Result<Reply> {
    let timeout = timeout(&mut request)?;
    request.finish_without_body()?;
    let found = change(api, name, step, timeout).await?;
    Ok(Reply::json(
        if found { StatusCode::OK } else { StatusCode::NOT_FOUND },
        &json!({ "found": found }),
    ))
}

/// Answers with those of the users or roles that `show` gives which are named, or with all.
async fn get(
    api: &Api,
    mut request: Request<'_>,
    names: Option<&str>,
    show: impl Fn(&Accounts) -> Map<String, Value>,
) -> Result<Reply> {
    let timeout = timeout(&mut request)?;
    request.finish_without_body()?;
    let mut shown = show(fresh(api, timeout).await?.as_ref());
    shown.retain(|name, _| names.is_none_or(|names| selection::split(names).any(|it| it == name)));
    let is_missing = shown.is_empty() && names.is_some();
    Ok(Reply::json(if is_missing { StatusCode::NOT_FOUND } else { StatusCode::OK }, &shown.into()))
}

/// A name must fit into a list, and into a header beside its password.
fn check_name(name: &str) -> Result<()> {
    let is_unfit = |it: char| it.is_control() || it == ':' || it == ',';
    if name.is_empty() || name.trim() != name || name.starts_with('_') || name.contains(is_unfit) {
        return Err(ApiError::invalid(format!(
            "the name [{}] must not be empty, start with '_', have a space at either end, or hold \
             ':', ',' or a control character",
            brief(name)
        )));
    }
    ApiError::check_size("the name", name.len(), ID_BYTES)
}
