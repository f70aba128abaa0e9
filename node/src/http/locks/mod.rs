//! The lock service, under `/_lock`.

mod answer;
mod wish;

use std::time::Duration;

use hyper::StatusCode;
use pawl_cluster::limits::{
    ITEM_BYTES, LISTED_LOCKS, LOCK_REQUEST_BYTES, WAITING_CONNECTIONS_PERCENT,
};
use pawl_cluster::{LockQuery, Verdict};
use pawl_proto::refusal::Reason;
use pawl_proto::{Held, Refusal};
use serde_json::json;
use tokio::sync::Semaphore;

use super::Api;
use super::error::{ApiError, Result};
use super::json::{self, Fields};
use super::reply::Reply;
use super::request::{EndOfInput, Request};

/// The connections that may wait for locks. If all could, no holder could connect to let go.
#[derive(Debug)]
pub(super) struct Seats {
    free: Semaphore,
    limit: usize,
}

impl Seats {
    pub fn among(connections: usize) -> Self {
        let limit = connections * WAITING_CONNECTIONS_PERCENT / 100;
        Self { free: Semaphore::new(limit), limit }
    }

    fn refusal(&self) -> ApiError {
        ApiError::new(
            StatusCode::TOO_MANY_REQUESTS,
            "es_rejected_execution_exception",
            format!(
                "this node has reached its limit of {} requests that wait for locks",
                self.limit
            ),
        )
    }
}

pub(super) async fn acquire(api: &Api, request: Request<'_>, name: Option<&str>) -> Result<Reply> {
    let Request { head, mut params, body, claim, .. } = request;
    let (name, timeout) = (name.map(wish::name).transpose()?, params.timeout()?);
    let mut wish = wish::read(name, fields(&body)?, &mut params)?;
    claim.grow(wish.locks.keys().map(|name| ITEM_BYTES / 4 + 3 * name.len()).sum())?;
    let seat = (!wish.wait.is_zero()).then(|| api.seats.free.try_acquire());
    let has_no_seat = matches!(seat, Some(Err(_)));
    if has_no_seat {
        // It may not need one.
        wish.wait = Duration::ZERO;
    }
    let waits = !wish.wait.is_zero();
    // Dropping the call withdraws the waiter, so that no lease goes to a client that has left.
    let verdict = tokio::select! {
        biased;
        verdict = api.client.acquire(wish, timeout) => verdict?,
        () = EndOfInput::wait(head), if waits => {
            return Err(ApiError::illegal(
                "the request was withdrawn: a client that waits for a lock must keep its \
                 connection open in both directions",
            ));
        }
    };
    match verdict {
        Verdict::Refused(Refusal { reason: Some(Reason::LockConflict(_)) }) if has_no_seat => {
            Err(api.seats.refusal())
        }
        verdict => answer::verdict(verdict, name),
    }
}

pub(super) async fn renew(api: &Api, request: Request<'_>, name: Option<&str>) -> Result<Reply> {
    let Request { mut params, body, .. } = request;
    params.add_fields(fields(&body)?)?;
    let (token, timeout) = (params.token("token")?, params.timeout()?);
    params.finish()?;
    let name = name.map(wish::name).transpose()?;
    let token = token.ok_or_else(|| ApiError::invalid("token is missing"))?;
    let held = Held { token, name: name.map(str::to_owned), within: None };
    answer::verdict(api.client.renew(held, timeout).await?, name)
}

pub(super) async fn release(api: &Api, request: Request<'_>, name: Option<&str>) -> Result<Reply> {
    let Request { mut params, body, .. } = request;
    params.add_fields(fields(&body)?)?;
    let (token, force) = (params.token("token")?, params.flag("force")?.unwrap_or(false));
    let timeout = params.timeout()?;
    params.finish()?;
    let name = name.map(wish::name).transpose()?;
    let verdict = match (token, name.map(str::to_owned)) {
        (_, Some(name)) if force => api.client.force(name, timeout).await?,
        (_, None) if force => return Err(ApiError::invalid("force needs the name of a lock")),
        (Some(token), name) => {
            api.client.release(Held { token, name, within: None }, timeout).await?
        }
        (None, _) => {
            return Err(ApiError::invalid("token is missing; force=true breaks any holder"));
        }
    };
    answer::verdict(verdict, name)
}

pub(super) async fn get(api: &Api, mut request: Request<'_>, name: &str) -> Result<Reply> {
    let (name, timeout) = (wish::name(name)?, request.params.timeout()?);
    request.finish_without_body()?;
    let page = api.client.locks(LockQuery::Named(name.to_owned()), timeout).await?;
    request.claim.grow(answer::size_bytes(&page))?;
    Ok(match page.locks.first() {
        Some(lock) => Reply::object(StatusCode::OK, |out| answer::write_lock(lock, out)),
        None => Reply::json(StatusCode::NOT_FOUND, &json!({ "name": name, "found": false })),
    })
}

pub(super) async fn list(api: &Api, mut request: Request<'_>) -> Result<Reply> {
    let params = &mut request.params;
    let prefix = params.text("prefix")?.unwrap_or_default().into_owned();
    let after = params.text("after")?.map(Into::into);
    let size = params.parsed("size", &format!("from 1 to {LISTED_LOCKS}"), |text| {
        text.parse().ok().filter(|size| (1..=LISTED_LOCKS).contains(size))
    })?;
    let (size, timeout) = (size.unwrap_or(LISTED_LOCKS), params.timeout()?);
    request.finish_without_body()?;
    let page = api.client.locks(LockQuery::Page { prefix, after, size }, timeout).await?;
    request.claim.grow(answer::size_bytes(&page))?;
    Ok(answer::page(&page))
}

/// The fields of a body, which may be left out.
fn fields(body: &[u8]) -> Result<Fields<'_>> {
    ApiError::check_size("the request for a lock", body.len(), LOCK_REQUEST_BYTES)?;
    match body.trim_ascii() {
        [] => Ok(Vec::new()),
        _ => json::check_object(body, 0).and_then(json::fields).map_err(ApiError::unreadable),
    }
}
