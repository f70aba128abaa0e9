//! Opens and closes points in time: search contexts that any number of searches can share.

use hyper::StatusCode;
use pawl_cluster::SearchOptions;
use pawl_proto::search::Freshness;

use super::{RawSearchBody, SearchScope, common_params, ids, response, scroll};
use crate::http::context::Api;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::request::Request;
use crate::http::wire::resource::UrlParts;
use crate::http::wire::response::ApiResponse;

pub(crate) async fn open_pit(
    api: &Api,
    mut request: Request<'_>,
    url: UrlParts<'_>,
) -> Result<ApiResponse> {
    scroll::reject_unknown_fields(&RawSearchBody::from_request(api, &mut request).await?)?;
    let params = &mut request.params;
    let scope = SearchScope::from_params(url, params)?;
    let timeout = params.timeout()?;
    let keep_alive = common_params::parse_keep_alive(params, "keep_alive", &api.client.catalog())?
        .ok_or_else(|| ApiError::validation_failed("[keep_alive] is not specified"))?;
    params.ignore(&[
        "allow_partial_search_results",
        "allow_partial_pit_creation",
        "max_concurrent_shard_requests",
    ]);
    params.finish()?;

    let options =
        SearchOptions { freshness: Freshness::Default, keep_alive: Some(keep_alive), timeout };
    let targets = api
        .client
        .wait_until_indexed(&scope.resolve(api, timeout).await?.1, options, request.reservation)
        .await?;
    let id = ids::encode(&targets);
    // Elasticsearch calls the field `id`, and OpenSearch calls it `pit_id`.
    Ok(ApiResponse::object(StatusCode::OK, |out| {
        response::render_shards(&targets, out.field("id", &id).field("pit_id", &id))
    }))
}

pub(crate) async fn close_pit(api: &Api, mut request: Request<'_>) -> Result<ApiResponse> {
    let mut raw_body = RawSearchBody::from_request(api, &mut request).await?;
    request.params.finish()?;
    let ids = scroll::take_ids(&mut raw_body, "id")?.or(scroll::take_ids(&mut raw_body, "pit_id")?);
    scroll::reject_unknown_fields(&raw_body)?;
    scroll::release(api, &ids.ok_or_else(|| ApiError::validation_failed("[id] is missing"))?).await
}
