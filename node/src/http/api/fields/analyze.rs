//! `_analyze`, which shows the tokens of a text.

use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;
use pawl_analysis::AnalyzeRequest;
use pawl_analysis::limits::MAX_INSPECT_REQUEST_BYTES;
use pawl_cluster::search::Mapping;

use crate::http::context::Api;
use crate::http::resolve::{self, IndicesOptions};
use crate::http::wire::error::{ApiError, Result, abbreviate};
use crate::http::wire::request::Request;
use crate::http::wire::response::ApiResponse;

pub(crate) async fn analyze(
    api: &Api,
    mut request: Request<'_>,
    name: Option<&str>,
) -> Result<ApiResponse> {
    let name_param = request.params.text("index")?;
    let timeout = request.params.admin_timeout()?;
    request.params.finish()?;
    let body = request.body_within(MAX_INSPECT_REQUEST_BYTES, "the request")?;
    let mapping = match name.or(name_param.as_deref()) {
        Some(name) => Some(mapping_of(api, name, timeout).await?),
        None => None,
    };

    // Even a short request may compile patterns or a long list of synonyms.
    let response = api.workers.run(usize::MAX, move || respond(&body, mapping.as_deref())).await?;
    request.reservation.grow(response.len())?;
    Ok(ApiResponse::raw(StatusCode::OK, response))
}

async fn mapping_of(api: &Api, name: &str, timeout: Duration) -> Result<Arc<Mapping>> {
    let catalog = resolve::fresh_catalog(api, name, timeout).await?;
    let indices = IndicesOptions::default().resolve_indices(api, &catalog, name)?;
    if indices.len() > 1 {
        return Err(ApiError::illegal_argument(format!(
            "[{}] names several indices, and _analyze needs exactly one",
            abbreviate(name)
        )));
    }
    let mapping = indices.first().and_then(|index| catalog.mapping(index.id));
    mapping.cloned().ok_or_else(|| ApiError::index_not_found(name))
}

fn respond(body: &[u8], mapping: Option<&Mapping>) -> Result<String> {
    let body = serde_json::from_slice(body).map_err(ApiError::malformed_body)?;
    let request = AnalyzeRequest::parse(&body).map_err(ApiError::illegal_argument)?;
    let of_field = mapping.zip(request.field()).map(|(it, path)| it.field_analyzer(path));
    let response = request.run(mapping.map(|it| it.settings().analysis()), of_field.transpose()?);
    Ok(response.map_err(ApiError::illegal_argument)?.to_string())
}
