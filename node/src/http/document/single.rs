//! Requests about one document.

use bytes::Bytes;
use hyper::StatusCode;
use pawl_cluster::{Options, Response};

use super::answer::Hit;
use super::item::{Item, Url};
use super::options;
use super::shape::Shape;
use super::update::Manner;
use super::write::{Verb, Write};
use crate::http::Api;
use crate::http::error::{ApiError, Result};
use crate::http::reply::Reply;
use crate::http::request::Request;
use crate::http::scripts::Resolver;

pub(super) const IDEMPOTENCY_KEY: &str = "idempotency-key";

pub(in crate::http) async fn write(
    api: &Api,
    mut request: Request<'_>,
    url: Url<'_>,
    verb: Verb,
) -> Result<Reply> {
    let (options, refresh) = options::for_writes(&mut request.params)?;
    let key = request.head.headers.get(IDEMPOTENCY_KEY).map(|key| str::from_utf8(key.as_bytes()));
    let key = key
        .transpose()
        .map_err(|_| ApiError::illegal("the Idempotency-Key header is not UTF-8"))?;
    let (shape, manner) = match verb {
        Verb::Update => {
            (Shape::from_params(&mut request.params)?, Manner::read(&mut request.params)?)
        }
        _ => Default::default(),
    };
    let mut write = Write::new(url, verb, shape, &mut request.params, key.map(str::to_owned))?;
    write.item.shows_type = request.is_compatible_with_7();
    options::check_fence(write.fence, &options)?;
    let body = match verb {
        Verb::Delete => request.finish_without_body().map(|()| Bytes::new())?,
        Verb::Update if manner.names_script() && !request.has_body() => Bytes::from_static(b"{}"),
        _ => request.required_body()?,
    };
    let mut scripts = Resolver::new(api, options.timeout, request.claim);
    let mut operation = write.request(body, manner, api, &mut scripts).await?;
    operation.operation.refresh = refresh.is_asked().then_some(true);
    let done = write.item.done(run(api, &request, operation, options).await, api).await?;
    Ok(Reply::object(done.status(), |out| write.item.write_done(&done, verb, refresh, out)))
}

pub(in crate::http) async fn get(api: &Api, request: Request<'_>, url: Url<'_>) -> Result<Reply> {
    let (item, hit) = find(api, request, url).await?;
    let status = if hit.is_some() { StatusCode::OK } else { StatusCode::NOT_FOUND };
    Ok(Reply::object(status, |out| item.write_found(hit.as_ref(), out)))
}

pub(in crate::http) async fn source(
    api: &Api,
    request: Request<'_>,
    url: Url<'_>,
) -> Result<Reply> {
    let (item, hit) = find(api, request, url).await?;
    match hit.and_then(|hit| hit.shown.source) {
        _ if !item.shape.shows_source() => {
            Err(ApiError::invalid("fetching source can not be disabled"))
        }
        Some(source) => Ok(Reply::raw(StatusCode::OK, source)),
        None => {
            Err(ApiError::not_found(format!("Document not found [{}]/[{}]", item.index, item.id)))
        }
    }
}

async fn find(api: &Api, mut request: Request<'_>, url: Url<'_>) -> Result<(Item, Option<Hit>)> {
    let (options, refreshes) = options::for_reads(&mut request.params)?;
    let shape = Shape::from_params(&mut request.params)?;
    let (mut item, mut operation) = Item::read(url, shape, &mut request.params)?;
    item.shows_type = request.is_compatible_with_7();
    operation.operation.refresh = refreshes.then_some(true);
    options::check_fence(operation.operation.fence, &options)?;
    request.finish_without_body()?;
    let hit = item.found(run(api, &request, operation, options).await, api).await?;
    Ok((item, hit))
}

async fn run(
    api: &Api,
    request: &Request<'_>,
    operation: pawl_cluster::Request,
    options: Options,
) -> Response {
    let responses = api.client.run(vec![operation], options, request.claim).await;
    responses.into_iter().next().expect("each request has a response")
}
