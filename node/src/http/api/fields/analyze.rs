//! `_analyze`, which shows the tokens of a text.

use crate::http::context::Api;
use crate::http::wire::error::Result;
use crate::http::wire::request::Request;
use crate::http::wire::response::ApiResponse;
use crate::http::wire::unsupported::route_error;

pub(crate) async fn analyze(_: &Api, request: Request<'_>, _: Option<&str>) -> Result<ApiResponse> {
    Err(route_error(request.head))
}
