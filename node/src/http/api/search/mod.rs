//! The search API: `_search`, `_msearch`, `_count`, `_refresh`, scrolls and points in time.
//!
//! A search takes these steps on the coordinating node:
//!
//! 1. `body` parses the `raw_body` and the parameters into a `SearchSpec` for the partitions, and
//!    into the `response_options` that stay on this node.
//! 2. `scope` resolves the index expression, routing and alias filters to target partitions.
//! 3. `validation` checks the spec, and `lookups` fetches the documents that `terms` queries refer to.
//! 4. The cluster client sends the search to the primary of each partition, and merges the results.
//! 5. `response` renders the hits and aggregations.
//!
//! For a `scroll` or a point in time (`pit`), each partition keeps a search context: a snapshot of
//! its index that later requests search again. `ids` encodes the locations of those contexts, and
//! they replace step 2. `slice` selects a part of them. `collapse` searches the groups of collapsed
//! hits, and `multi` runs several independent searches.

mod aggregations;
mod body;
mod collapse;
pub(crate) mod common_params;
mod ids;
mod lookups;
mod multi;
mod pit;
mod raw_body;
mod response;
mod response_options;
mod scope;
mod scroll;
mod slice;
pub(crate) mod validation;

use std::sync::Arc;

use hyper::StatusCode;
use pawl_cluster::{MemoryReservation, SearchOptions};
use pawl_proto::SearchSpec;
use pawl_proto::search::Freshness;
use serde_json::json;
use tokio::time::Instant;

pub(crate) use multi::multi_search;
pub(crate) use pit::{close_pit, open_pit};
pub(crate) use raw_body::RawSearchBody;
pub(crate) use scope::SearchScope;
pub(crate) use scroll::{clear_scroll, next_page};

use self::body::SearchBody;
use self::response::ResponsePage;
use crate::http::context::Api;
use crate::http::resolve;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::params::Params;
use crate::http::wire::request::Request;
use crate::http::wire::resource::UrlParts;
use crate::http::wire::response::ApiResponse;

pub(crate) async fn search(
    api: &Api,
    mut request: Request<'_>,
    url: UrlParts<'_>,
) -> Result<ApiResponse> {
    let raw_body = RawSearchBody::from_request(api, &mut request).await?;
    let includes_type = request.is_compatible_with_7();
    let json =
        run(api, url, raw_body, &mut request.params, includes_type, request.reservation).await?;
    Ok(ApiResponse::raw(StatusCode::OK, json))
}

/// Runs one search, and returns its response as JSON.
async fn run(
    api: &Api,
    url: UrlParts<'_>,
    raw_body: RawSearchBody,
    params: &mut Params<'_>,
    includes_type: bool,
    reservation: &Arc<MemoryReservation>,
) -> Result<Vec<u8>> {
    let start = Instant::now();
    let scope = SearchScope::from_params(url, params)?;
    let mut body =
        SearchBody::parse(raw_body, url.doc_type.is_some(), params, &api.client.catalog())?;
    params.finish()?;
    body.response_options.shows_type = includes_type;

    let mut options = SearchOptions {
        freshness: Freshness::Default,
        keep_alive: body.keep_alive,
        timeout: body.timeout,
    };
    let (catalog, mut targets) = match &body.pit {
        Some(_) if url.index.is_some() => {
            return Err(ApiError::validation_failed("[indices] cannot be used with point in time"));
        }
        Some(_) if scope.limits_shards() => {
            return Err(ApiError::validation_failed(
                "[routing] and [preference=_shards] cannot be used with point in time",
            ));
        }
        Some(id) => (api.client.catalog(), ids::decode(id)?),
        None => scope.resolve(api, body.timeout).await?,
    };

    if let Some(slice) = body.slice {
        targets = slice.restrict(targets, &catalog)?;
    }

    body.check_window(&catalog, &targets)?;
    let request = body.prepare(api, reservation).await?;
    validation::check_sort(&catalog, &targets, &request.sort)?;
    if body.uses_global_statistics && targets.len() > 1 {
        let remaining = body.timeout.saturating_sub(start.elapsed());
        body.spec.statistics =
            api.client.global_statistics(&targets, &body.spec, remaining, reservation).await?;
    }

    options.timeout = options.timeout.saturating_sub(start.elapsed());
    let results = match body.group_searches.is_empty() {
        true => {
            api.client
                .search(&targets, &body.spec, &request.sort, body.from, options, reservation)
                .await?
        }
        false => {
            Box::pin(collapse::search(&targets, &body, &request, options, api, reservation)).await?
        }
    };

    let page = ResponsePage {
        response_options: &body.response_options,
        request: &request,
        total: results.total,
        start,
        id: None,
    };
    match &body.pit {
        Some(id) => {
            ResponsePage { id: Some(("pit_id", id)), ..page }
                .render(results, api, reservation)
                .await
        }
        None if body.keep_alive.is_some() => {
            scroll::start(page, results, &body.spec, options, api, reservation).await
        }
        None => page.render(results, api, reservation).await,
    }
}

pub(crate) async fn count(
    api: &Api,
    mut request: Request<'_>,
    url: UrlParts<'_>,
) -> Result<ApiResponse> {
    let mut raw_body = RawSearchBody::from_request(api, &mut request).await?;
    let params = &mut request.params;
    let scope = SearchScope::from_params(url, params)?;
    let timeout = params.timeout()?;
    raw_body.take_query_string(params)?;
    if let Some(key) = raw_body.0.keys().find(|key| *key != "query" && *key != "min_score") {
        return Err(ApiError::invalid_structure(format!("request does not support [{key}]")));
    }
    raw_body.take_terminate_after(params)?;
    raw_body.0.extend(params.text("min_score")?.map(|it| ("min_score".into(), it.into())));
    params.finish()?;

    let (_, targets) = scope.resolve(api, timeout).await?;
    let is_typed = url.doc_type.map(|_| true);
    let mut spec = SearchSpec { count_limit: u64::MAX, is_typed, ..raw_body.into_spec(api) };
    let search = validation::prepare(&mut spec, api, timeout, request.reservation).await?;
    let options = SearchOptions { freshness: Freshness::Default, keep_alive: None, timeout };
    let results =
        api.client.search(&targets, &spec, &search.sort, 0, options, request.reservation).await?;
    Ok(ApiResponse::object(StatusCode::OK, |out| {
        response::render_terminated_early(&search, &results, out);
        response::render_shards(&targets, out.field("count", results.total))
    }))
}

/// Waits until the search indices include every earlier write. This matters only for an index with
/// a `refresh_interval`, because a search on any other index waits in the same way.
pub(crate) async fn refresh(
    api: &Api,
    mut request: Request<'_>,
    names: &str,
) -> Result<ApiResponse> {
    let (timeout, indices_options) = resolve::common_params(&mut request)?;
    request.finish_without_body()?;
    let (_, targets) = SearchScope::new(names, indices_options).resolve(api, timeout).await?;
    let options = SearchOptions { freshness: Freshness::Refresh, keep_alive: None, timeout };
    api.client.wait_until_indexed(&targets, options, request.reservation).await?;

    let status = api.client.local_status().await?;
    let mut total = 0;
    let mut successful = 0;
    for index in indices_options.resolve_indices(api, &status.catalog, names)? {
        total += index.shards.len() * status.catalog.configured_copies(index);
        successful += index.shards.iter().map(|shard| status.started_copies(shard)).sum::<usize>();
    }
    Ok(ApiResponse::ok(
        &json!({ "_shards": { "total": total, "successful": successful, "failed": 0 } }),
    ))
}
