//! Describes the fields of indices.

mod analyze;

pub(crate) use analyze::analyze;

use crate::http::context::Api;
use crate::http::wire::error::Result;
use crate::http::wire::request::Request;
use crate::http::wire::response::ApiResponse;
use crate::http::wire::unsupported::route_error;

pub(crate) async fn field_mappings(
    _: &Api,
    request: Request<'_>,
    _: &str,
    _: &str,
) -> Result<ApiResponse> {
    Err(route_error(request.head))
}

pub(crate) async fn capabilities(_: &Api, request: Request<'_>, _: &str) -> Result<ApiResponse> {
    Err(route_error(request.head))
}
