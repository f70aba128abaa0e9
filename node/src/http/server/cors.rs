//! Cross-origin resource sharing (CORS), for the web pages that `--allowed-origins` lists.
//!
//! Origins are compared exactly. There is no wildcard, because it would let every page that the
//! user opens read and change the data.

use hyper::Method;
use hyper::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE,
    ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_REQUEST_METHOD, HeaderValue, ORIGIN, VARY,
};
use hyper::http::request::Parts;

use crate::http::context::Api;
use crate::http::wire::response::HttpResponse;

const METHODS: &str = "GET, HEAD, POST, PUT, DELETE";
/// Elastic's JavaScript client checks the first of these.
const EXPOSED_HEADERS: &str = "X-Elastic-Product, X-Opaque-Id";
/// For how many seconds a browser may reuse the response to a preflight request.
const MAX_AGE: &str = "600";

/// Returns the request's origin, if it is an allowed one.
pub(super) fn allowed_origin<'a>(head: &'a Parts, api: &Api) -> Option<&'a HeaderValue> {
    let is_allowed = |origin: &&HeaderValue| {
        let mut allowed = api.settings.allowed_origins.iter();
        allowed.any(|it| it.as_bytes().eq_ignore_ascii_case(origin.as_bytes()))
    };
    head.headers.get(ORIGIN).filter(is_allowed)
}

/// Whether a browser is asking for permission to send a request from an allowed origin.
pub(super) fn is_preflight(head: &Parts, api: &Api) -> bool {
    head.method == Method::OPTIONS
        && head.headers.contains_key(ACCESS_CONTROL_REQUEST_METHOD)
        && allowed_origin(head, api).is_some()
}

/// Lets a page from an allowed origin read the response, even if it is an error.
pub(super) fn add_headers(head: &Parts, api: &Api, response: &mut HttpResponse) {
    if api.settings.allowed_origins.is_empty() {
        return;
    }
    let headers = response.headers_mut();
    headers.insert(VARY, HeaderValue::from_static("Origin"));
    let Some(origin) = allowed_origin(head, api) else { return };
    headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
    headers.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
    headers.insert(ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static(EXPOSED_HEADERS));
    if is_preflight(head, api) {
        headers.insert(ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static(METHODS));
        headers.insert(ACCESS_CONTROL_MAX_AGE, HeaderValue::from_static(MAX_AGE));
        if let Some(requested) = head.headers.get(ACCESS_CONTROL_REQUEST_HEADERS) {
            headers.insert(ACCESS_CONTROL_ALLOW_HEADERS, requested.clone());
        }
    }
}
