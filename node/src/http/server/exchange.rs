//! Handles one request, from its parsed head to its response.

use std::sync::Arc;

use hyper::StatusCode;
use hyper::body::Incoming;
use hyper::header::HeaderName;
use hyper::http::request::Parts;
use pawl_cluster::MemoryReservation;
use pawl_cluster::limits::MAX_ID_BYTES;
use tokio::time::Instant;

use super::{body, cors, origin};
use crate::http::api::cluster::metrics;
use crate::http::context::{Api, RouteLabel};
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::output_format::OutputFormat;
use crate::http::wire::params::Params;
use crate::http::wire::request::Request;
use crate::http::wire::resource::{self, Resource};
use crate::http::wire::response::{ApiResponse, HttpResponse};
use crate::http::{authorize, router};

/// The header in which a client labels its request. It is logged, and echoed in the response.
const OPAQUE_ID: HeaderName = HeaderName::from_static("x-opaque-id");

/// What has been parsed from a request so far. It is kept outside [`try_handle`] because an error
/// response needs it too.
#[derive(Default)]
struct RequestContext {
    format: OutputFormat,
    route: RouteLabel,
}

pub(super) async fn handle_request(api: &Api, request: hyper::Request<Incoming>) -> HttpResponse {
    let (head, mut body) = request.into_parts();
    let reservation = api.client.new_reservation();
    let start = Instant::now();
    let mut context = RequestContext::default();
    let result = try_handle(api, &head, &mut body, &reservation, &mut context).await;
    log_request(&head, &result, start);

    let (response, format) = match result {
        Ok(response) => (response, context.format),
        Err(error) => {
            body::discard(&head.headers, body);
            (error.into(), context.format.for_error())
        }
    };
    let response = if format.is_plain() {
        response
    } else {
        Box::pin(response.formatted(format, &reservation, &api.workers)).await
    };

    let mut response = response.with_reservation(reservation).into_http();
    if let Some(opaque_id) = head.headers.get(OPAQUE_ID) {
        response.headers_mut().insert(OPAQUE_ID, opaque_id.clone());
    }
    cors::add_headers(&head, api, &mut response);
    api.http_metrics.record(context.route, response.status(), start.elapsed());
    response
}

/// Parses, authorises and dispatches a request. The body is read only after authorisation, so that
/// an unauthenticated client cannot make the node buffer one.
async fn try_handle(
    api: &Api,
    head: &Parts,
    body: &mut Incoming,
    reservation: &Arc<MemoryReservation>,
    context: &mut RequestContext,
) -> Result<ApiResponse> {
    origin::check(head, api)?;
    // A browser sends a preflight request without credentials, and its response reveals nothing.
    if cors::is_preflight(head, api) {
        return Ok(ApiResponse::text(String::new()));
    }

    let mut params = Params::from_query(&head.uri)?;
    context.format = OutputFormat::from_params(&mut params)?;
    let (method, path) = (&head.method, head.uri.path());
    let segments = resource::segments(path)?;
    let resource = match resource::parse(&segments.iter().map(AsRef::as_ref).collect::<Vec<_>>()) {
        Some(Resource::Index("metrics")) if metrics::is_scrape(head, api) => Resource::Metrics,
        Some(resource) => resource,
        None => {
            let reason = format!("no handler found for uri [{path}] and method [{method}]");
            return Err(ApiError::illegal_argument(reason));
        }
    };
    context.route = RouteLabel::of(&resource, resource::effective_method(method));

    let opaque_id = opaque_id(head).map(String::from);
    ApiError::check_size("X-Opaque-Id", opaque_id.as_ref().map_or(0, String::len), MAX_ID_BYTES)?;
    let api = &authorize::authorize(api, head, &params, &resource, opaque_id).await?;

    params.allows_legacy_booleans = is_typed(&resource);
    body::check_content_length(&resource, body, api.client.sizes())?;
    let body = body::read(&head.headers, body, reservation, api).await?;
    let reports_version_7 = api.settings.reported_version.is_some_and(|[major, ..]| major <= 7);
    let request = Request { head, params, body, reservation, reports_version_7 };
    router::dispatch(api, request, resource).await
}

/// Whether the URL names a type.
fn is_typed(resource: &Resource<'_>) -> bool {
    use Resource::*;
    match resource {
        Document(url) | Documents(url) | Create(url) | Update(url) | Source(url) | Bulk(url)
        | MultiGet(url) | Transaction(url) | Search(url) | MultiSearch(url) | Count(url)
        | UpdateByQuery(url) | DeleteByQuery(url) => url.doc_type.is_some(),
        Mapping(_, doc_type) => doc_type.is_some(),
        _ => false,
    }
}

fn opaque_id(head: &Parts) -> Option<std::borrow::Cow<'_, str>> {
    head.headers.get(OPAQUE_ID).map(|id| String::from_utf8_lossy(id.as_bytes()))
}

/// Logs a request without its query string, its body or the reason for a rejection, because any of
/// them may contain a secret. Only a 500 is logged with its reason.
fn log_request(head: &Parts, result: &Result<ApiResponse>, start: Instant) {
    let (method, path) = (head.method.as_str(), head.uri.path());
    let status = result.as_ref().map_or_else(ApiError::status, ApiResponse::status);
    match result {
        Err(error) if status == StatusCode::INTERNAL_SERVER_ERROR => {
            let opaque_id = opaque_id(head);
            let reason = error.reason();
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
            "request completed"
        ),
    }
}
