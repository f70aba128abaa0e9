//! `_search`, `_count` and `_refresh`.
//!
//! A request's [`body`] and parameters become a question for the lanes in its [`scope`], and a
//! [`style`] in which the [`answer`] is worded. [`scroll`]s and [`pit`]s are searches on views that
//! the lanes keep.

mod answer;
pub(super) mod body;
mod ids;
mod lookups;
mod multi;
mod pit;
pub(super) mod scope;
mod scroll;
mod style;

use std::sync::Arc;

use hyper::StatusCode;
use pawl_cluster::{Claim, Manner};
use pawl_proto::Question;
use pawl_proto::search::Freshness;
use serde_json::json;
use tokio::time::Instant;

pub(super) use multi::multi_search;
pub(super) use pit::{close_pit, open_pit};
pub(super) use scroll::{clear_scroll, next_page};

use self::answer::Page;
use self::body::{Body, Given};
use self::scope::Scope;
use super::document::Url;
use super::error::{ApiError, Result};
use super::params::Params;
use super::reply::Reply;
use super::request::Request;
use super::{Api, indices};

pub(super) async fn search(api: &Api, mut request: Request<'_>, url: Url<'_>) -> Result<Reply> {
    let given = Given::of(api, &mut request).await?;
    let shows_type = request.is_compatible_with_7();
    let json = run(api, url, given, &mut request.params, shows_type, request.claim).await?;
    Ok(Reply::raw(StatusCode::OK, json))
}

/// Returns the answer, as JSON.
async fn run(
    api: &Api,
    url: Url<'_>,
    given: Given,
    params: &mut Params<'_>,
    shows_type: bool,
    claim: &Arc<Claim>,
) -> Result<Vec<u8>> {
    let start = Instant::now();
    let (scope, mut body) =
        (Scope::read(url, params)?, Body::read(given, url.doc_type.is_some(), params)?);
    params.finish()?;
    body.style.shows_type = shows_type;
    let mut manner =
        Manner { freshness: Freshness::Usual, keep_alive: body.keep_alive, timeout: body.timeout };
    let (catalog, places) = match &body.pit {
        Some(_) if url.index.is_some() => {
            return Err(ApiError::invalid("[indices] cannot be used with point in time"));
        }
        Some(_) if scope.limits_shards() => {
            return Err(ApiError::invalid(
                "[routing] and [preference=_shards] cannot be used with point in time",
            ));
        }
        Some(id) => (api.client.catalog(), ids::decode(id)?),
        None => scope.resolve(api, body.timeout).await?,
    };
    body.check_window(&catalog, &places)?;
    let request = body.prepare(api, claim).await?;
    body::check_sort(&catalog, &places, &request.sort)?;
    if body.scores_globally && places.len() > 1 {
        let left = body.timeout.saturating_sub(start.elapsed());
        body.question.statistics =
            api.client.global_statistics(&places, &body.question, left, claim).await?;
    }
    manner.timeout = manner.timeout.saturating_sub(start.elapsed());
    let found =
        api.client.search(&places, &body.question, &request.sort, body.from, manner, claim).await?;
    let page = Page { style: &body.style, request: &request, total: found.total, start, id: None };
    match &body.pit {
        Some(id) => Page { id: Some(("pit_id", id)), ..page }.write(found, api, claim).await,
        None if body.keep_alive.is_some() => {
            scroll::start(page, found, &body.question, manner, api, claim).await
        }
        None => page.write(found, api, claim).await,
    }
}

pub(super) async fn count(api: &Api, mut request: Request<'_>, url: Url<'_>) -> Result<Reply> {
    let mut given = Given::of(api, &mut request).await?;
    let params = &mut request.params;
    let (scope, timeout) = (Scope::read(url, params)?, params.timeout()?);
    given.take_query_string(params)?;
    if let Some(key) = given.0.keys().find(|key| *key != "query") {
        return Err(ApiError::misshapen(format!("request does not support [{key}]")));
    }
    given.take_terminate_after(params)?;
    params.finish()?;
    let (_, places) = scope.resolve(api, timeout).await?;
    let is_typed = url.doc_type.map(|_| true);
    let mut question = Question { count_to: u64::MAX, is_typed, ..given.into_question(api) };
    let search = body::prepare(&mut question, api, timeout, request.claim).await?;
    let manner = Manner { freshness: Freshness::Usual, keep_alive: None, timeout };
    let found =
        api.client.search(&places, &question, &search.sort, 0, manner, request.claim).await?;
    Ok(Reply::object(StatusCode::OK, |out| {
        answer::write_terminated_early(&search, &found, out);
        answer::write_shards(&places, out.field("count", found.total))
    }))
}

/// Waits until search has caught up. That matters only for an index with a `refresh_interval`: any
/// other search would wait just the same.
pub(super) async fn refresh(api: &Api, mut request: Request<'_>, names: &str) -> Result<Reply> {
    let (timeout, selection) = indices::common_params(&mut request)?;
    request.finish_without_body()?;
    let (_, places) = Scope::of(names, selection).resolve(api, timeout).await?;
    let manner = Manner { freshness: Freshness::Refresh, keep_alive: None, timeout };
    api.client.settle(&places, manner, request.claim).await?;
    let status = api.client.local_status().await?;
    let (mut total, mut successful) = (0, 0);
    for index in selection.indices(api, &status.catalog, names)? {
        total += index.shards.len() * status.catalog.copies_asked(index);
        successful += index.shards.iter().map(|shard| status.started(shard)).sum::<usize>();
    }
    Ok(Reply::ok(&json!({ "_shards": { "total": total, "successful": successful, "failed": 0 } })))
}
