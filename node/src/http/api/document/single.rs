//! The handlers for requests on a single document.

use bytes::Bytes;
use hyper::StatusCode;
use pawl_cluster::{DocumentOptions, DocumentResponse};

use super::item::RequestItem;
use super::response::GetResult;
use super::update::UpdateParams;
use super::write::DocumentWrite;
use super::{OpType, Projection, options};
use crate::http::api::scripts::ScriptResolver;
use crate::http::context::Api;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::request::Request;
use crate::http::wire::resource::UrlParts;
use crate::http::wire::response::ApiResponse;

pub(crate) async fn write(
    api: &Api,
    mut request: Request<'_>,
    url: UrlParts<'_>,
    op_type: OpType,
) -> Result<ApiResponse> {
    let (options, refresh) = options::for_writes(&mut request.params)?;
    let key = options::idempotency_key(&request)?;
    let (projection, update_params) = match op_type {
        OpType::Update => (
            Projection::from_params(&mut request.params)?,
            UpdateParams::from_params(&mut request.params)?,
        ),
        _ => Default::default(),
    };
    let mut write =
        DocumentWrite::new(url, op_type, projection, &mut request.params, key.map(str::to_owned))?;
    write.item.includes_type = request.is_compatible_with_7();
    options::check_fence(write.fence, &options)?;

    let body = match op_type {
        OpType::Delete => request.finish_without_body().map(|()| Bytes::new())?,
        OpType::Update if update_params.has_script() && !request.has_body() => {
            Bytes::from_static(b"{}")
        }
        _ => request.required_body()?,
    };

    let mut scripts = ScriptResolver::new(api, options.timeout, request.reservation);
    let mut operation = write.build_request(body, update_params, api, &mut scripts).await?;
    operation.operation.refresh = refresh.is_requested().then_some(true);
    let write_result =
        write.item.complete_write(run(api, &request, operation, options).await, api).await?;
    Ok(ApiResponse::object(write_result.status(), |out| {
        write.item.render_write(&write_result, op_type, refresh, out)
    }))
}

pub(crate) async fn get(api: &Api, request: Request<'_>, url: UrlParts<'_>) -> Result<ApiResponse> {
    let (item, get_result) = get_document(api, request, url).await?;
    let status = if get_result.is_some() { StatusCode::OK } else { StatusCode::NOT_FOUND };
    Ok(ApiResponse::object(status, |out| item.render_get(get_result.as_ref(), out)))
}

pub(crate) async fn source(
    api: &Api,
    request: Request<'_>,
    url: UrlParts<'_>,
) -> Result<ApiResponse> {
    let (item, get_result) = get_document(api, request, url).await?;
    match get_result.and_then(|get_result| get_result.projected.source) {
        _ if !item.projection.includes_source() => {
            Err(ApiError::validation_failed("fetching source can not be disabled"))
        }
        Some(source) => Ok(ApiResponse::raw(StatusCode::OK, source)),
        None => {
            Err(ApiError::not_found(format!("Document not found [{}]/[{}]", item.index, item.id)))
        }
    }
}

async fn get_document(
    api: &Api,
    mut request: Request<'_>,
    url: UrlParts<'_>,
) -> Result<(RequestItem, Option<GetResult>)> {
    let (options, should_refresh) = options::for_reads(&mut request.params)?;
    let projection = Projection::from_params(&mut request.params)?;
    let (mut item, mut operation) =
        RequestItem::parse_get(api, url, projection, &mut request.params)?;
    item.includes_type = request.is_compatible_with_7();
    operation.operation.refresh = should_refresh.then_some(true);
    options::check_fence(operation.operation.fence, &options)?;
    request.finish_without_body()?;
    let get_result = item.complete_get(run(api, &request, operation, options).await, api).await?;
    Ok((item, get_result))
}

async fn run(
    api: &Api,
    request: &Request<'_>,
    operation: pawl_cluster::DocumentRequest,
    options: DocumentOptions,
) -> DocumentResponse {
    let responses = api.client.execute(vec![operation], options, request.reservation).await;
    responses.into_iter().next().expect("each request has a response")
}
