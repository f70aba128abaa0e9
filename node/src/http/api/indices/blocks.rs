//! `_block`.

use crate::http::context::Api;
use crate::http::wire::error::Result;
use crate::http::wire::request::Request;
use crate::http::wire::response::ApiResponse;
use crate::http::wire::unsupported::route_error;

pub(crate) async fn set(
    _: &Api,
    request: Request<'_>,
    _: &str,
    _: &str,
    _: bool,
) -> Result<ApiResponse> {
    Err(route_error(request.head))
}
