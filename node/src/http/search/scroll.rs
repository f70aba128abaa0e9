//! Scrolls. Each page is a search on the views of the first, for the hits after the last one given.
//!
//! That hit is noted only when its page is complete, so a page that fails loses nothing.

use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;
use pawl_cluster::search::Request as Search;
use pawl_cluster::{Claim, Failure, Found, Manner, Place, SearchError};
use pawl_proto::search::Freshness;
use pawl_proto::{Hit, Question, Scroll};
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use super::answer::Page;
use super::body::{self, Given};
use super::ids;
use super::style::Style;
use crate::http::Api;
use crate::http::error::{ApiError, Result};
use crate::http::params::split_list;
use crate::http::reply::Reply;
use crate::http::request::Request;

/// Returns the first page.
pub(super) async fn start(
    page: Page<'_>,
    mut found: Found,
    question: &Question,
    manner: Manner,
    api: &Api,
    claim: &Arc<Claim>,
) -> Result<Vec<u8>> {
    if page.style.skips_first_page {
        found.hits.clear();
    }
    // Only the first page has the aggregations, and the count is known now.
    let mut body: Map<String, Value> = serde_json::from_slice(&question.body).unwrap_or_default();
    body.retain(|key, _| !key.starts_with("agg"));
    let scroll = Scroll {
        question: Question {
            body: Value::Object(body).to_string().into(),
            count_to: 0,
            ..question.clone()
        },
        total: found.total,
        filters: found.places.iter().map(|place| place.filters.clone()).collect(),
        style: serde_json::to_vec(page.style).expect("a style is JSON").into(),
        pages: 0,
    };
    let places: Vec<Place> =
        found.places.iter().map(|it| Place { filters: Default::default(), ..it.clone() }).collect();
    let id = ids::encode(&places);
    let written =
        turn(Page { id: Some(("_scroll_id", &id)), ..page }, found, scroll, manner, api, claim)
            .await;
    written.inspect_err(|_| api.client.release_later(places))
}

pub(in crate::http) async fn next_page(
    api: &Api,
    mut request: Request<'_>,
    in_url: Option<&str>,
) -> Result<Reply> {
    let start = Instant::now();
    let (id, mut given) = read_ids(api, &mut request, in_url).await?;
    let [id] = &id[..] else { return Err(ApiError::invalid("a scroll needs one scroll_id")) };
    let (params, claim) = (&mut request.params, request.claim);
    let keep_alive = body::keep_alive(&mut given.take_simple(&["scroll"])?, "scroll")?
        .or(body::keep_alive(params, "scroll")?);
    let (is_total_plain, timeout) = (params.flag("rest_total_hits_as_int")?, params.timeout()?);
    params.finish()?;
    refuse_rest(&given)?;
    let (mut places, manner) =
        (ids::decode(id)?, Manner { freshness: Freshness::Usual, keep_alive, timeout });
    let scroll = match places.first() {
        Some(first) => api.client.bookmark(first, None, manner, claim).await?,
        None => Some(Scroll { question: Given::default().into_question(api), ..Scroll::default() }),
    };
    let scroll = scroll.filter(|it| it.filters.len() == places.len());
    let scroll = scroll.ok_or_else(|| ApiError::illegal("the id is not that of a scroll"))?;
    places
        .iter_mut()
        .zip(&scroll.filters)
        .for_each(|(place, filters)| place.filters = filters.clone());
    let mut style: Style = serde_json::from_slice(&scroll.style).unwrap_or_default();
    style.is_total_plain = is_total_plain.unwrap_or(style.is_total_plain);
    style.count_to = Some(u64::MAX);
    let body = scroll.question.body.clone();
    let search = api.workers.run(body.len(), move || Search::parse(&body)).await?;
    let found =
        api.client.search(&places, &scroll.question, &search.sort, 0, manner, claim).await?;
    let page = Page {
        style: &style,
        request: &search,
        total: scroll.total,
        start,
        id: Some(("_scroll_id", id)),
    };
    Ok(Reply::raw(StatusCode::OK, turn(page, found, scroll, manner, api, claim).await?))
}

/// Words a page, and then moves the scroll past it.
async fn turn(
    page: Page<'_>,
    found: Found,
    mut scroll: Scroll,
    manner: Manner,
    api: &Api,
    claim: &Arc<Claim>,
) -> Result<Vec<u8>> {
    let last = found.hits.last().map(|hit| Hit {
        sort: hit.sort.clone(),
        position: hit.position,
        ..Hit::default()
    });
    scroll.question.after = last.or(scroll.question.after);
    scroll.pages += 1;
    let places = found.places.clone();
    let json = page.write(found, api, claim).await?;
    let Some(first) = places.first() else { return Ok(json) };
    // It has a claim of its own, since the page may have used all of the request's.
    match api.client.bookmark(first, Some(scroll), manner, &api.client.claim()).await {
        // The scroll may have moved, and a client that asked again would then miss this page.
        Err(SearchError::Failed(_)) => {
            api.client.release_later(places);
            Err(Failure::ViewLost.into())
        }
        stored => Ok(stored.map(|_| json)?),
    }
}

pub(in crate::http) async fn clear_scroll(
    api: &Api,
    mut request: Request<'_>,
    in_url: Option<&str>,
) -> Result<Reply> {
    let (ids, given) = read_ids(api, &mut request, in_url).await?;
    request.params.finish()?;
    refuse_rest(&given)?;
    if ids.is_empty() || ids == ["_all"] {
        return Err(ApiError::unsupported(
            "clearing all scrolls; name their ids, or let them expire",
        ));
    }
    release(api, &ids).await
}

/// Ends the views of some scrolls or points in time.
pub(super) async fn release(api: &Api, ids: &[String]) -> Result<Reply> {
    let places = ids.iter().map(|id| ids::decode(id)).collect::<Result<Vec<_>>>()?.concat();
    let freed = api.client.release_views(&places, Duration::ZERO).await;
    let status =
        if freed == 0 && !places.is_empty() { StatusCode::NOT_FOUND } else { StatusCode::OK };
    Ok(Reply::json(status, &json!({ "succeeded": true, "num_freed": freed })))
}

/// The ids, and the rest of the body. Elasticsearch 2's clients send the bare id as the body.
async fn read_ids(
    api: &Api,
    request: &mut Request<'_>,
    in_url: Option<&str>,
) -> Result<(Vec<String>, Given)> {
    let in_url = request.params.list("scroll_id")?.or(in_url.map(split_list)).unwrap_or_default();
    if request.has_body() && !request.body.trim_ascii().starts_with(b"{") {
        return Ok((split_list(&String::from_utf8_lossy(&request.body)), Given::default()));
    }
    let mut given = Given::of(api, request).await?;
    Ok((take_ids(&mut given, "scroll_id")?.unwrap_or(in_url), given))
}

/// One id, or an array of them.
pub(super) fn take_ids(given: &mut Given, name: &str) -> Result<Option<Vec<String>>> {
    let read = |value| match value {
        Value::String(ids) => Ok(split_list(&ids)),
        other => serde_json::from_value(other)
            .map_err(|_| ApiError::illegal(format!("[{name}] must be strings"))),
    };
    given.0.shift_remove(name).map(read).transpose()
}

pub(super) fn refuse_rest(given: &Given) -> Result<()> {
    given.0.keys().next().map_or(Ok(()), |key| {
        Err(ApiError::illegal(format!("Unknown parameter [{key}] in request body")))
    })
}
