//! `_cluster/settings`.

use crate::http::context::Api;
use crate::http::wire::error::Result;
use crate::http::wire::request::Request;
use crate::http::wire::response::ApiResponse;
use crate::http::wire::unsupported::route_error;

pub(crate) async fn get(_: &Api, request: Request<'_>) -> Result<ApiResponse> {
    Err(route_error(request.head))
}

pub(crate) async fn put(_: &Api, request: Request<'_>) -> Result<ApiResponse> {
    Err(route_error(request.head))
}
