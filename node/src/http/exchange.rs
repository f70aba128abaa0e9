//! One request, from its head to its answer.

use std::sync::Arc;

use hyper::StatusCode;
use hyper::body::Incoming;
use hyper::header::HeaderName;
use hyper::http::request::Parts;
use pawl_cluster::Claim;
use pawl_cluster::limits::ID_BYTES;
use tokio::time::Instant;

use super::error::{ApiError, Result};
use super::metrics::{self, Route};
use super::params::Params;
use super::reply::{HttpResponse, Reply};
use super::request::Request;
use super::resource::{self, Resource};
use super::style::Style;
use super::{Api, access, body, origin, routes};

/// A client's own name for a request.
const OPAQUE_ID: HeaderName = HeaderName::from_static("x-opaque-id");

/// What is known of a request so far. It is still needed when the request fails.
#[derive(Default)]
struct Notes {
    style: Style,
    route: Route,
}

pub(super) async fn answer(api: &Api, request: hyper::Request<Incoming>) -> HttpResponse {
    let ((head, mut body), claim) = (request.into_parts(), api.client.claim());
    let (start, mut notes) = (Instant::now(), Notes::default());
    let result = handle(api, &head, &mut body, &claim, &mut notes).await;
    log(&head, &result, start);
    let (reply, style) = match result {
        Ok(reply) => (reply, notes.style),
        Err(error) => {
            body::discard(&head.headers, body);
            (error.into(), notes.style.for_error())
        }
    };
    let reply =
        if style.is_plain() { reply } else { Box::pin(reply.styled(style, &claim, api)).await };
    let mut response = reply.holding(claim).into_response();
    if let Some(opaque_id) = head.headers.get(OPAQUE_ID) {
        response.headers_mut().insert(OPAQUE_ID, opaque_id.clone());
    }
    api.traffic.note(notes.route, response.status(), start.elapsed());
    response
}

/// The body is read last, so that a stranger cannot make the node hold one.
async fn handle(
    api: &Api,
    head: &Parts,
    body: &mut Incoming,
    claim: &Arc<Claim>,
    notes: &mut Notes,
) -> Result<Reply> {
    origin::check(head, api)?;
    let mut params = Params::from_query(&head.uri)?;
    notes.style = Style::read(&mut params)?;
    let (method, path) = (&head.method, head.uri.path());
    let segments = resource::segments(path)?;
    let resource = match resource::resource(&segments.iter().map(AsRef::as_ref).collect::<Vec<_>>())
    {
        Some(Resource::Index("metrics")) if metrics::is_scrape(head, api) => Resource::Metrics,
        Some(resource) => resource,
        None => {
            let reason = format!("no handler found for uri [{path}] and method [{method}]");
            return Err(ApiError::illegal(reason));
        }
    };
    notes.route = Route::of(&resource, routes::verb(method));
    let opaque_id = opaque_id(head).map(String::from);
    ApiError::check_size("X-Opaque-Id", opaque_id.as_ref().map_or(0, String::len), ID_BYTES)?;
    let api = &access::admit(api, head, &params, &resource, opaque_id).await?;
    params.allows_legacy_booleans = is_typed(&resource);
    body::check_announced(&resource, body)?;
    let body = body::read(&head.headers, body, claim, api).await?;
    routes::dispatch(api, Request { head, params, body, claim }, resource).await
}

/// Whether the URL names a type.
fn is_typed(resource: &Resource<'_>) -> bool {
    use Resource::*;
    match resource {
        Document(url) | Documents(url) | Create(url) | Update(url) | Source(url) | Bulk(url)
        | MultiGet(url) | Search(url) | MultiSearch(url) | Count(url) | UpdateByQuery(url)
        | DeleteByQuery(url) => url.doc_type.is_some(),
        Mapping(_, doc_type) => doc_type.is_some(),
        _ => false,
    }
}

fn opaque_id(head: &Parts) -> Option<std::borrow::Cow<'_, str>> {
    head.headers.get(OPAQUE_ID).map(|id| String::from_utf8_lossy(id.as_bytes()))
}

/// Neither the query, the body nor the reason for a refusal is logged: any may hold a secret.
fn log(head: &Parts, result: &Result<Reply>, start: Instant) {
    let (method, path) = (head.method.as_str(), head.uri.path());
    let status = result.as_ref().map_or_else(ApiError::status, Reply::status);
    match result {
        Err(error) if status == StatusCode::INTERNAL_SERVER_ERROR => {
            let (opaque_id, reason) = (opaque_id(head), error.reason());
            tracing::warn!(
                opaque_id = opaque_id.as_deref(),
                method,
                path,
                reason,
                "a request failed"
            );
        }
        _ => tracing::debug!(
            opaque_id = opaque_id(head).as_deref(),
            method,
            path,
            status = status.as_u16(),
            micros = start.elapsed().as_micros() as u64,
            "answered"
        ),
    }
}
