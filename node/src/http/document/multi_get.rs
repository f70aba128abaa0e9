//! `_mget`.

use pawl_cluster::limits::{ITEM_BYTES, ITEMS, MULTI_GET_BYTES};
use serde_json::value::RawValue;
use tokio::task::coop::consume_budget;

use super::item::{Item, Url};
use super::metadata::{Defaults, Metadata};
use super::options;
use crate::http::Api;
use crate::http::error::{ApiError, Result, brief};
use crate::http::json::{self, Fields};
use crate::http::params::Place;
use crate::http::reply::{Listing, Reply};
use crate::http::request::Request;

/// An element of one of the body's two arrays.
enum Wanted<'a> {
    Id(&'a RawValue),
    Document(&'a RawValue),
}

impl<'a> Wanted<'a> {
    fn fields(self) -> Result<Fields<'a>> {
        match self {
            Self::Id(id) => Ok(vec![("_id".into(), id)]),
            Self::Document(document) => json::fields(document.get()).map_err(unreadable),
        }
    }
}

pub(in crate::http) async fn multi_get(
    api: &Api,
    mut request: Request<'_>,
    url: Url<'_>,
) -> Result<Reply> {
    let options = options::for_reads(&mut request.params)?;
    let defaults = Defaults::read(url, &mut request.params)?;
    request.params.finish()?;
    let (body, claim) = (request.body_within(MULTI_GET_BYTES, "the mget")?, request.claim);
    let unchecked = body.clone();
    api.workers
        .run(body.len(), move || json::check_object(&unchecked, 0).map(drop))
        .await
        .map_err(unreadable)?;
    let wanted = wanted(&body).map_err(unreadable)?;
    claim.grow(wanted.len() * ITEM_BYTES)?;
    let (mut items, mut operations) = (Vec::new(), Vec::new());
    for (number, wanted) in wanted.into_iter().enumerate() {
        let Metadata { address, shape, mut params } =
            Metadata::read(wanted.fields()?, Place::Document(number), &defaults)?;
        let url = address.url();
        if let Some((name, _)) =
            [("index", url.index), ("id", url.id)].iter().find(|it| it.1.is_none())
        {
            return Err(ApiError::invalid(format!("{name} is missing for doc {number}")));
        }
        let (item, operation) = Item::read(url, shape, &mut params)?;
        claim.grow(item.text_bytes() + operation.operation.routing().len())?;
        items.push(item);
        operations.push(operation);
        consume_budget().await;
    }
    if items.is_empty() {
        return Err(ApiError::invalid("no documents to get"));
    }

    let mut docs = Listing::new("docs", |_| {});
    for (item, response) in items.into_iter().zip(api.client.run(operations, options, claim).await)
    {
        let result = item.found(response, api).await;
        docs.push(|out| match result {
            Ok(found) => item.write_found(found.as_ref(), out),
            Err(error) => {
                item.write_address(out);
                out.field("error", error.to_json_with_root());
            }
        });
        consume_budget().await;
    }
    Ok(docs.finish())
}

fn wanted(body: &[u8]) -> std::result::Result<Vec<Wanted<'_>>, String> {
    let mut wanted = Vec::new();
    for (name, list) in json::fields(str::from_utf8(body).map_err(|error| error.to_string())?)? {
        let kind = match &*name {
            "ids" => Wanted::Id,
            "docs" => Wanted::Document,
            _ => return Err(format!("unknown key [{}], expected [docs] or [ids]", brief(&name))),
        };
        let items = json::items(list, ITEMS - wanted.len())
            .map_err(|cause| format!("[{name}]: {cause}"))?;
        wanted.extend(items.into_iter().map(kind));
    }
    Ok(wanted)
}

fn unreadable(cause: String) -> ApiError {
    ApiError::bad("parsing_exception", cause)
}
