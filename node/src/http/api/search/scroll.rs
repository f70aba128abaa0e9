//! Scrolls: paging through a fixed snapshot of the results.
//!
//! The first page opens a search context on each partition. Each later page searches the same
//! contexts for the hits after the last one returned. The scroll's state is stored with the first
//! partition's context, so any node can serve the next page.
//!
//! The state advances only after a page has been rendered, so a page that fails can be requested
//! again without losing hits.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;
use pawl_cluster::search::ParsedSearch as Search;
use pawl_cluster::{
    MemoryReservation, MergedResults, RequestFailure, SearchError, SearchOptions, SearchTarget,
};
use pawl_proto::search::Freshness;
use pawl_proto::{Hit, Level, Scroll, SearchSpec};
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use super::response::ResponsePage;
use super::response_options::ResponseOptions;
use super::{RawSearchBody, common_params, ids};
use crate::http::authorize;
use crate::http::context::Api;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::params::split_list;
use crate::http::wire::request::Request;
use crate::http::wire::response::ApiResponse;

/// How long a request to end all scrolls waits for a node.
const RELEASE_ALL_TIMEOUT: Duration = Duration::from_secs(2);

/// Stores the state of a new scroll, and returns its first page.
pub(super) async fn start(
    page: ResponsePage<'_>,
    mut results: MergedResults,
    spec: &SearchSpec,
    options: SearchOptions,
    api: &Api,
    reservation: &Arc<MemoryReservation>,
) -> Result<Vec<u8>> {
    if page.response_options.skips_first_page {
        results.hits.clear();
    }

    // Later pages need neither aggregations nor a count, since the first page has computed both.
    let mut body: Map<String, Value> = serde_json::from_slice(&spec.body).unwrap_or_default();
    body.retain(|key, _| !key.starts_with("agg"));
    let scroll = Scroll {
        spec: SearchSpec {
            body: Value::Object(body).to_string().into(),
            count_limit: 0,
            ..spec.clone()
        },
        total: results.total,
        filters: results.targets.iter().map(|target| target.filters.clone()).collect(),
        response_options: serde_json::to_vec(page.response_options)
            .expect("response options can be serialised")
            .into(),
        pages: 0,
    };

    // The filters are stored in the scroll's state, so the id need not carry them.
    let targets: Vec<SearchTarget> = results
        .targets
        .iter()
        .map(|it| SearchTarget { filters: Default::default(), ..it.clone() })
        .collect();
    let id = ids::encode(&targets);
    let rendered = render_and_advance(
        ResponsePage { id: Some(("_scroll_id", &id)), ..page },
        results,
        scroll,
        options,
        api,
        reservation,
    )
    .await;
    rendered.inspect_err(|_| api.client.release_contexts_in_background(targets))
}

pub(crate) async fn next_page(
    api: &Api,
    mut request: Request<'_>,
    in_url: Option<&str>,
) -> Result<ApiResponse> {
    let start = Instant::now();
    let (id, mut raw_body) = parse_ids(api, &mut request, in_url).await?;
    let [id] = &id[..] else {
        return Err(ApiError::validation_failed("a scroll needs one scroll_id"));
    };
    let params = &mut request.params;
    let reservation = request.reservation;
    let catalog = api.client.catalog();
    let keep_alive = common_params::parse_keep_alive(
        &mut raw_body.take_scalars(&["scroll"])?,
        "scroll",
        &catalog,
    )?
    .or(common_params::parse_keep_alive(params, "scroll", &catalog)?);
    let total_hits_as_int = params.flag("rest_total_hits_as_int")?;
    let timeout = params.timeout()?;
    params.finish()?;
    reject_unknown_fields(&raw_body)?;

    // Load the scroll's state. A scroll over no shards has none, and returns empty pages.
    let mut targets = ids::decode(id)?;
    let options = SearchOptions { freshness: Freshness::Default, keep_alive, timeout };
    let scroll = match targets.first() {
        Some(first) => api.client.save_or_load_scroll(first, None, options, reservation).await?,
        None => Some(Scroll { spec: RawSearchBody::default().into_spec(api), ..Scroll::default() }),
    };
    let scroll = scroll.filter(|it| it.filters.len() == targets.len());
    let scroll = scroll.ok_or_else(|| ApiError::illegal_argument("the id is not a scroll id"))?;
    targets
        .iter_mut()
        .zip(&scroll.filters)
        .for_each(|(target, filters)| target.filters = filters.clone());
    let mut response_options: ResponseOptions =
        serde_json::from_slice(&scroll.response_options).unwrap_or_default();
    response_options.is_total_plain = total_hits_as_int.unwrap_or(response_options.is_total_plain);
    response_options.count_to = Some(u64::MAX);

    let body = scroll.spec.body.clone();
    let search = api.workers.run(body.len(), move || Search::parse(&body)).await?;
    let results =
        api.client.search(&targets, &scroll.spec, &search.sort, 0, options, reservation).await?;
    let page = ResponsePage {
        response_options: &response_options,
        request: &search,
        total: scroll.total,
        start,
        id: Some(("_scroll_id", id)),
    };
    Ok(ApiResponse::raw(
        StatusCode::OK,
        render_and_advance(page, results, scroll, options, api, reservation).await?,
    ))
}

/// Renders a page, and then advances the scroll past it.
async fn render_and_advance(
    page: ResponsePage<'_>,
    results: MergedResults,
    mut scroll: Scroll,
    options: SearchOptions,
    api: &Api,
    reservation: &Arc<MemoryReservation>,
) -> Result<Vec<u8>> {
    let last = results.hits.last().map(|hit| Hit {
        sort: hit.sort.clone(),
        position: hit.position,
        ..Hit::default()
    });
    scroll.spec.after = last.or(scroll.spec.after);
    scroll.pages += 1;
    let targets = results.targets.clone();
    let json = page.render(results, api, reservation).await?;
    let Some(first) = targets.first() else { return Ok(json) };

    // Saving uses a new memory reservation, because the page may have exhausted the request's.
    match api
        .client
        .save_or_load_scroll(first, Some(scroll), options, &api.client.new_reservation())
        .await
    {
        // The scroll may or may not have advanced. A client that retried could miss this page, so
        // end the scroll instead.
        Err(SearchError::Failed(_)) => {
            api.client.release_contexts_in_background(targets);
            Err(RequestFailure::SearchContextLost.into())
        }
        stored => Ok(stored.map(|_| json)?),
    }
}

pub(crate) async fn clear_scroll(
    api: &Api,
    mut request: Request<'_>,
    in_url: Option<&str>,
) -> Result<ApiResponse> {
    let (ids, raw_body) = parse_ids(api, &mut request, in_url).await?;
    request.params.finish()?;
    reject_unknown_fields(&raw_body)?;
    if ids.is_empty() || ids == ["_all"] {
        return release_all(api).await;
    }
    release(api, &ids).await
}

/// Ends the scrolls of every client, and so needs `admin` on the cluster. Points in time and tasks go
/// on.
async fn release_all(api: &Api) -> Result<ApiResponse> {
    authorize::check_cluster_privilege(api, Level::Admin)?;
    let nodes: BTreeSet<_> = api.client.catalog().members.keys().copied().collect();
    let count = nodes.len();
    let freed = api.client.release_scrolls(nodes, RELEASE_ALL_TIMEOUT).await;
    Ok(ApiResponse::ok(
        &json!({ "succeeded": freed.len() == count, "num_freed": freed.iter().sum::<u64>() }),
    ))
}

/// Releases the search contexts of scrolls or points in time.
pub(super) async fn release(api: &Api, ids: &[String]) -> Result<ApiResponse> {
    let targets = ids.iter().map(|id| ids::decode(id)).collect::<Result<Vec<_>>>()?.concat();
    let freed = api.client.release_contexts(&targets, Duration::ZERO).await;
    let status =
        if freed == 0 && !targets.is_empty() { StatusCode::NOT_FOUND } else { StatusCode::OK };
    Ok(ApiResponse::json(status, &json!({ "succeeded": true, "num_freed": freed })))
}

/// Returns the scroll ids and the rest of the body. Elasticsearch 2 clients send a bare id as the
/// body.
async fn parse_ids(
    api: &Api,
    request: &mut Request<'_>,
    in_url: Option<&str>,
) -> Result<(Vec<String>, RawSearchBody)> {
    let in_url = request.params.list("scroll_id")?.or(in_url.map(split_list)).unwrap_or_default();
    if request.has_body() && !request.body.trim_ascii().starts_with(b"{") {
        return Ok((split_list(&String::from_utf8_lossy(&request.body)), RawSearchBody::default()));
    }
    let mut raw_body = RawSearchBody::from_request(api, request).await?;
    Ok((take_ids(&mut raw_body, "scroll_id")?.unwrap_or(in_url), raw_body))
}

/// Removes a field that holds a comma-separated string of ids, or an array of ids.
pub(super) fn take_ids(raw_body: &mut RawSearchBody, name: &str) -> Result<Option<Vec<String>>> {
    let read = |value| match value {
        Value::String(ids) => Ok(split_list(&ids)),
        other => serde_json::from_value(other)
            .map_err(|_| ApiError::illegal_argument(format!("[{name}] must be strings"))),
    };
    raw_body.0.shift_remove(name).map(read).transpose()
}

pub(super) fn reject_unknown_fields(raw_body: &RawSearchBody) -> Result<()> {
    raw_body.0.keys().next().map_or(Ok(()), |key| {
        Err(ApiError::illegal_argument(format!("Unknown parameter [{key}] in request body")))
    })
}
