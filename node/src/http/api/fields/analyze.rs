//! `_analyze`, which shows the tokens of a text.

use hyper::StatusCode;
use pawl_analysis::limits::MAX_INSPECT_REQUEST_BYTES;
use pawl_analysis::{Analysis, AnalyzeRequest};
use serde_json::Value;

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

    let mut analysis = None;
    if let Some(name) = name.or(name_param.as_deref()) {
        let catalog = resolve::fresh_catalog(api, name, timeout).await?;
        analysis = match IndicesOptions::default().resolve_indices(api, &catalog, name)?[..] {
            [] => return Err(ApiError::index_not_found(name)),
            [index] => Some(Analysis::new(&index.settings.raw)),
            _ => {
                return Err(ApiError::illegal_argument(format!(
                    "[{}] names several indices, and _analyze needs exactly one",
                    abbreviate(name)
                )));
            }
        };
    }

    // Even a short request may compile patterns or a long list of synonyms.
    let run = move || {
        let body = serde_json::from_slice(&body).map_err(ApiError::malformed_body)?;
        let request = AnalyzeRequest::parse(&body).map_err(ApiError::illegal_argument)?;
        let response = request.run(analysis.as_ref(), None);
        response.map(|it| Value::to_string(&it)).map_err(ApiError::illegal_argument)
    };
    let response = api.workers.run(usize::MAX, run).await?;
    request.reservation.grow(response.len())?;
    Ok(ApiResponse::raw(StatusCode::OK, response))
}
