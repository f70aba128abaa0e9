//! Requests about one document.

use hyper::StatusCode;
use pawl_cluster::{Options, Response};
use pawl_proto::Found;

use super::item::{self, Item, Url, Verb, Write};
use super::options;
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
    let mut write =
        Write::new(url, verb, &mut request.params, key.map(str::to_owned), &api.client)?;
    let body = match verb {
        Verb::Delete => request.finish_without_body().map(|()| Default::default())?,
        _ => request.required_body()?,
    };
    let operation = write.request(body, &mut Resolver::new(api, options.timeout)).await?;
    let done = write.item.done(run(api, operation, options).await)?;
    Ok(Reply::object(done.status(), |out| write.item.write_done(&done, verb, refresh, out)))
}

pub(in crate::http) async fn get(api: &Api, request: Request<'_>, url: Url<'_>) -> Result<Reply> {
    let (item, found) = find(api, request, url).await?;
    let status = if found.is_some() { StatusCode::OK } else { StatusCode::NOT_FOUND };
    Ok(Reply::object(status, |out| item.write_found(found.as_ref(), out)))
}

pub(in crate::http) async fn source(
    api: &Api,
    request: Request<'_>,
    url: Url<'_>,
) -> Result<Reply> {
    let (item, found) = find(api, request, url).await?;
    match found.and_then(|found| found.document.source) {
        _ if !item.wants_source => Err(ApiError::invalid("fetching source can not be disabled")),
        Some(source) => Ok(Reply::raw(StatusCode::OK, source)),
        None => {
            Err(ApiError::not_found(format!("Document not found [{}]/[{}]", item.index, item.id)))
        }
    }
}

async fn find(api: &Api, mut request: Request<'_>, url: Url<'_>) -> Result<(Item, Option<Found>)> {
    let options = options::for_reads(&mut request.params)?;
    let (item, operation) = item::read(url, &mut request.params, true)?;
    request.finish_without_body()?;
    let found = item.found(run(api, operation, options).await)?;
    Ok((item, found))
}

async fn run(api: &Api, operation: pawl_cluster::Request, options: Options) -> Response {
    api.client.run(vec![operation], options).await.pop().expect("each request has a response")
}
