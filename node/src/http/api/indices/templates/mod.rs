//! Index templates.

use crate::http::context::Api;
use crate::http::wire::error::Result;
use crate::http::wire::request::Request;
use crate::http::wire::resource::TemplateKind;
use crate::http::wire::response::ApiResponse;
use crate::http::wire::unsupported::route_error;

pub(crate) async fn get(
    _: &Api,
    request: Request<'_>,
    _: TemplateKind,
    _: Option<&str>,
) -> Result<ApiResponse> {
    Err(route_error(request.head))
}

pub(crate) async fn put(
    _: &Api,
    request: Request<'_>,
    _: TemplateKind,
    _: &str,
) -> Result<ApiResponse> {
    Err(route_error(request.head))
}

pub(crate) async fn delete(
    _: &Api,
    request: Request<'_>,
    _: TemplateKind,
    _: &str,
) -> Result<ApiResponse> {
    Err(route_error(request.head))
}

pub(crate) async fn simulate_index(_: &Api, request: Request<'_>, _: &str) -> Result<ApiResponse> {
    Err(route_error(request.head))
}

pub(crate) async fn simulate(
    _: &Api,
    request: Request<'_>,
    _: Option<&str>,
) -> Result<ApiResponse> {
    Err(route_error(request.head))
}
