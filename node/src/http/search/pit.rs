//! Points in time: views that any number of searches can share.

use hyper::StatusCode;
use pawl_cluster::Manner;
use pawl_proto::search::Freshness;

use super::body::{self, Given};
use super::scope::Scope;
use super::{answer, ids, scroll};
use crate::http::Api;
use crate::http::document::Url;
use crate::http::error::{ApiError, Result};
use crate::http::reply::Reply;
use crate::http::request::Request;

pub(in crate::http) async fn open_pit(
    api: &Api,
    mut request: Request<'_>,
    url: Url<'_>,
) -> Result<Reply> {
    scroll::refuse_rest(&Given::of(api, &mut request).await?)?;
    let params = &mut request.params;
    let (scope, timeout) = (Scope::read(url, params)?, params.timeout()?);
    let keep_alive = body::keep_alive(params, "keep_alive")?
        .ok_or_else(|| ApiError::invalid("[keep_alive] is not specified"))?;
    params.ignore(&[
        "allow_partial_search_results",
        "allow_partial_pit_creation",
        "max_concurrent_shard_requests",
    ]);
    params.finish()?;
    let manner = Manner { freshness: Freshness::Usual, keep_alive: Some(keep_alive), timeout };
    let places =
        api.client.settle(&scope.resolve(api, timeout).await?.1, manner, request.claim).await?;
    let id = ids::encode(&places);
    // Elasticsearch's name for it, and OpenSearch's.
    Ok(Reply::object(StatusCode::OK, |out| {
        answer::write_shards(&places, out.field("id", &id).field("pit_id", &id))
    }))
}

pub(in crate::http) async fn close_pit(api: &Api, mut request: Request<'_>) -> Result<Reply> {
    let mut given = Given::of(api, &mut request).await?;
    request.params.finish()?;
    let ids = scroll::take_ids(&mut given, "id")?.or(scroll::take_ids(&mut given, "pit_id")?);
    scroll::refuse_rest(&given)?;
    scroll::release(api, &ids.ok_or_else(|| ApiError::invalid("[id] is missing"))?).await
}
