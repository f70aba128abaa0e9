//! `_mget`.

use std::sync::Arc;

use bytes::Bytes;
use pawl_cluster::limits::{ACTION_LINE_BYTES, ITEM_BYTES, ITEMS, MULTI_GET_BYTES};
use pawl_cluster::{Claim, Options, Response};
use pawl_proto::Get;
use pawl_proto::operation::Action;
use pawl_proto::outcome::Kind;
use tokio::time::Instant;

use super::item::{Item, Url};
use super::metadata::{Defaults, Metadata};
use super::options;
use crate::http::Api;
use crate::http::error::{ApiError, Result, brief};
use crate::http::json::{self, Fields};
use crate::http::params::Place;
use crate::http::reply::{Listing, Reply};
use crate::http::request::Request;
use crate::http::workers::Stint;

/// The JSON of an element of one of the body's two arrays.
enum Wanted {
    Id(Bytes),
    Document(Bytes),
}

impl Wanted {
    fn fields(&self) -> std::result::Result<Fields<'_>, String> {
        match self {
            Self::Id(id) => {
                Ok(vec![("_id".into(), serde_json::from_slice(id).map_err(|it| it.to_string())?)])
            }
            Self::Document(document) => {
                json::fields(str::from_utf8(document).map_err(|it| it.to_string())?)
            }
        }
    }

    fn bytes(&self) -> usize {
        let (Self::Id(json) | Self::Document(json)) = self;
        json.len()
    }
}

pub(in crate::http) async fn multi_get(
    api: &Api,
    mut request: Request<'_>,
    url: Url<'_>,
) -> Result<Reply> {
    let defaults = Defaults::read(url, &mut request.params)?;
    // The items may be typed although the URL is not.
    request.params.allows_legacy_booleans = true;
    let (options, refreshes) = options::for_reads(&mut request.params)?;
    let shows_type = request.is_compatible_with_7();
    request.params.finish()?;
    let (body, claim) = (request.body_within(MULTI_GET_BYTES, "the mget")?, request.claim);
    let wanted =
        api.workers.run(body.len(), move || wanted(&body)).await.map_err(ApiError::misshapen)?;
    claim.grow(wanted.len() * ITEM_BYTES)?;
    let (mut items, mut operations, mut stint) = (Vec::new(), Vec::new(), Stint::default());
    for (number, wanted) in wanted.into_iter().enumerate() {
        let fields = wanted.fields().map_err(ApiError::misshapen)?;
        let Metadata { address, shape, mut params } =
            Metadata::read(fields, Place::Document(number), &defaults)?;
        let url = address.url();
        if let Some((name, _)) =
            [("index", url.index), ("id", url.id)].iter().find(|it| it.1.is_none())
        {
            return Err(ApiError::invalid(format!("{name} is missing for doc {number}")));
        }
        let (mut item, mut operation) = Item::read(url, shape, &mut params)?;
        item.shows_type = shows_type;
        operation.operation.refresh = refreshes.then_some(true);
        options::check_fence(operation.operation.fence, &options)?;
        claim.grow(item.text_bytes() + operation.operation.routing().len())?;
        items.push(item);
        operations.push(operation);
        stint.count(wanted.bytes()).await;
    }
    if items.is_empty() {
        return Err(ApiError::invalid("no documents to get"));
    }

    let responses = read_all(api, &items, operations, options, claim).await?;
    let mut docs = Listing::new("docs", |_| {});
    for (mut item, response) in items.into_iter().zip(responses) {
        let result = item.found(response, api).await;
        let hit = result.as_ref().ok().and_then(Option::as_ref);
        stint.count(hit.map_or(0, |hit| item.shape.cost(hit.source_bytes()))).await;
        docs.push(|out| match result {
            Ok(found) => item.write_found(found.as_ref(), out),
            Err(error) => {
                item.write_address(out);
                out.field("error", error.to_json_with_root());
            }
        });
    }
    Ok(docs.finish())
}

/// An item that names no type is looked for as a `_doc`, and failing that under any type. One with
/// a fence is not, since a fence belongs to one document.
async fn read_all(
    api: &Api,
    items: &[Item],
    requests: Vec<pawl_cluster::Request>,
    options: Options,
    claim: &Arc<Claim>,
) -> Result<Vec<Response>> {
    let start = Instant::now();
    let operations = requests.iter().map(|request| &request.operation).enumerate();
    let untyped = operations.filter(|(at, it)| items[*at].doc_type.is_none() && it.fence.is_none());
    let mut untyped: Vec<_> = untyped.map(|(at, it)| (at, it.routing.clone())).collect();
    let mut responses = api.client.run(requests, options, claim).await;
    untyped.retain(|(at, _)| {
        matches!(&responses[*at].result, Ok((it, _)) if matches!(it.kind, Some(Kind::Missing(_))))
    });
    if untyped.is_empty() {
        return Ok(responses);
    }
    let any_type = |(at, routing): &mut (usize, Option<String>)| {
        items[*at].request(routing.take(), None, Action::Get(Get { any_type: true }))
    };
    let requests = untyped.iter_mut().map(any_type).collect::<Result<_>>()?;
    let options = Options { timeout: options.timeout.saturating_sub(start.elapsed()), ..options };
    let found = api.client.run(requests, options, claim).await;
    for ((at, _), response) in untyped.into_iter().zip(found) {
        responses[at] = response;
    }
    Ok(responses)
}

fn wanted(body: &Bytes) -> std::result::Result<Vec<Wanted>, String> {
    let mut wanted = Vec::new();
    for (name, list) in json::check_object(body, 0).and_then(json::fields)? {
        let kind = match &*name {
            "ids" => Wanted::Id,
            "docs" => Wanted::Document,
            _ => return Err(format!("unknown key [{}], expected [docs] or [ids]", brief(&name))),
        };
        let items = json::items(list, ITEMS - wanted.len())
            .map_err(|cause| format!("[{name}]: {cause}"))?;
        if items.iter().any(|item| item.get().len() > ACTION_LINE_BYTES) {
            return Err(format!(
                "one of [{name}] is longer than the limit of {ACTION_LINE_BYTES} bytes"
            ));
        }
        wanted.extend(items.into_iter().map(|item| kind(body.slice_ref(item.get().as_bytes()))));
    }
    Ok(wanted)
}
