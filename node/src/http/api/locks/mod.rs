//! `_lock`: the HTTP interface of the lock service.
//!
//! A client acquires a lease on one or more named locks, and receives a fencing token. It then uses
//! the token to renew or release the lease. A request that waits for a lock keeps its connection
//! open, and is withdrawn if the client disconnects.
//!
//! The cluster crate decides who gets a lock. Here, `parse` reads an acquire request and expands
//! tree locks to their ancestors, and `response` renders the results.

mod parse;
mod response;

use std::time::Duration;

use hyper::StatusCode;
use pawl_cluster::limits::{ITEM_OVERHEAD_BYTES, MAX_LISTED_LOCKS, MAX_LOCK_REQUEST_BYTES};
use pawl_cluster::{LeaseOutcome, LockQuery};
use pawl_proto::rejection::Reason;
use pawl_proto::{LeaseRef, Rejection};
use serde_json::json;

use crate::http::context::Api;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::json::{self, Fields};
use crate::http::wire::request::{EndOfInput, Request};
use crate::http::wire::response::ApiResponse;

pub(crate) async fn acquire(
    api: &Api,
    request: Request<'_>,
    name: Option<&str>,
) -> Result<ApiResponse> {
    let Request { head, mut params, body, reservation, .. } = request;
    let name = name.map(parse::lock_name).transpose()?;
    let timeout = params.timeout()?;
    let mut acquire_request = parse::acquire_request(name, body_fields(&body)?, &mut params)?;
    reservation.grow(
        acquire_request.locks.keys().map(|name| ITEM_OVERHEAD_BYTES / 4 + 3 * name.len()).sum(),
    )?;

    let slot = (!acquire_request.wait.is_zero()).then(|| api.waiter_slots.free.try_acquire());
    let has_no_slot = matches!(slot, Some(Err(_)));
    if has_no_slot {
        // The lock may be free, so try without waiting. Only a conflict becomes a 429.
        acquire_request.wait = Duration::ZERO;
    }
    let waits = !acquire_request.wait.is_zero();

    // Dropping the call withdraws the waiter, so that no lease is granted to a client that has
    // disconnected.
    let outcome = tokio::select! {
        biased;
        outcome = api.client.acquire(acquire_request, timeout) => outcome?,
        () = EndOfInput::wait(head), if waits => {
            return Err(ApiError::illegal_argument(
                "the request was withdrawn: a client that waits for a lock must keep its \
                 connection open in both directions",
            ));
        }
    };
    match outcome {
        LeaseOutcome::Rejected(Rejection { reason: Some(Reason::LockConflict(_)) })
            if has_no_slot =>
        {
            Err(api.waiter_slots.limit_error())
        }
        outcome => response::outcome(outcome, name),
    }
}

pub(crate) async fn renew(
    api: &Api,
    request: Request<'_>,
    name: Option<&str>,
) -> Result<ApiResponse> {
    let Request { mut params, body, .. } = request;
    params.add_fields(body_fields(&body)?)?;
    let token = params.token("token")?;
    let timeout = params.timeout()?;
    params.finish()?;
    let name = name.map(parse::lock_name).transpose()?;
    let token = token.ok_or_else(|| ApiError::validation_failed("token is missing"))?;
    let lease = LeaseRef { token, name: name.map(str::to_owned), allowed_names: None };
    response::outcome(api.client.renew(lease, timeout).await?, name)
}

pub(crate) async fn release(
    api: &Api,
    request: Request<'_>,
    name: Option<&str>,
) -> Result<ApiResponse> {
    let Request { mut params, body, .. } = request;
    params.add_fields(body_fields(&body)?)?;
    let token = params.token("token")?;
    let force = params.flag("force")?.unwrap_or(false);
    let timeout = params.timeout()?;
    params.finish()?;

    let name = name.map(parse::lock_name).transpose()?;
    let outcome = match (token, name.map(str::to_owned)) {
        (_, Some(name)) if force => api.client.force_release(name, timeout).await?,
        (_, None) if force => {
            return Err(ApiError::validation_failed("force needs the name of a lock"));
        }
        (Some(token), name) => {
            api.client.release(LeaseRef { token, name, allowed_names: None }, timeout).await?
        }
        (None, _) => {
            return Err(ApiError::validation_failed(
                "token is missing; use force=true to release the lock whoever holds it",
            ));
        }
    };
    response::outcome(outcome, name)
}

pub(crate) async fn get(api: &Api, mut request: Request<'_>, name: &str) -> Result<ApiResponse> {
    let name = parse::lock_name(name)?;
    let timeout = request.params.timeout()?;
    request.finish_without_body()?;
    let page = api.client.list_locks(LockQuery::Named(name.to_owned()), timeout).await?;
    request.reservation.grow(response::size_bytes(&page))?;
    Ok(match page.locks.first() {
        Some(lock) => ApiResponse::object(StatusCode::OK, |out| response::render_lock(lock, out)),
        None => ApiResponse::json(StatusCode::NOT_FOUND, &json!({ "name": name, "found": false })),
    })
}

pub(crate) async fn list(api: &Api, mut request: Request<'_>) -> Result<ApiResponse> {
    let params = &mut request.params;
    let prefix = params.text("prefix")?.unwrap_or_default().into_owned();
    let after = params.text("after")?.map(Into::into);
    let size = params.parsed("size", &format!("from 1 to {MAX_LISTED_LOCKS}"), |text| {
        text.parse().ok().filter(|size| (1..=MAX_LISTED_LOCKS).contains(size))
    })?;
    let size = size.unwrap_or(MAX_LISTED_LOCKS);
    let timeout = params.timeout()?;
    request.finish_without_body()?;
    let page = api.client.list_locks(LockQuery::Page { prefix, after, size }, timeout).await?;
    request.reservation.grow(response::size_bytes(&page))?;
    Ok(response::page(&page))
}

/// Parses the fields of an optional body.
fn body_fields(body: &[u8]) -> Result<Fields<'_>> {
    ApiError::check_size("the request for a lock", body.len(), MAX_LOCK_REQUEST_BYTES)?;
    match body.trim_ascii() {
        [] => Ok(Vec::new()),
        _ => json::check_object(body, 0).and_then(json::fields).map_err(ApiError::malformed_body),
    }
}
