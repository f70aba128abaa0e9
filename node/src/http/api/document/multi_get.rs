//! `_mget`: many reads in one request.

use std::sync::Arc;

use bytes::Bytes;
use pawl_cluster::limits::{
    ITEM_OVERHEAD_BYTES, MAX_ACTION_LINE_BYTES, MAX_MULTI_GET_BYTES, MAX_REQUEST_ITEMS,
};
use pawl_cluster::{DocumentOptions, DocumentResponse, MemoryReservation};
use pawl_proto::Get;
use pawl_proto::operation::Action;
use pawl_proto::outcome::Kind;
use tokio::time::Instant;

use super::item::RequestItem;
use super::metadata::{ItemDefaults, ItemMetadata};
use super::options;
use crate::http::context::Api;
use crate::http::wire::error::{ApiError, Result, abbreviate};
use crate::http::wire::json::{self, Fields};
use crate::http::wire::params::ParamLocation;
use crate::http::wire::request::Request;
use crate::http::wire::resource::UrlParts;
use crate::http::wire::response::{ApiResponse, ArrayResponse};
use crate::http::wire::workers::YieldBudget;

/// An unparsed element of the body's `ids` or `docs` array.
enum RawItem {
    Id(Bytes),
    Document(Bytes),
}

impl RawItem {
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

pub(crate) async fn multi_get(
    api: &Api,
    mut request: Request<'_>,
    url: UrlParts<'_>,
) -> Result<ApiResponse> {
    let defaults = ItemDefaults::from_params(url, &mut request.params)?;
    // Items may be typed even if the URL is not.
    request.params.allows_legacy_booleans = true;
    let (options, should_refresh) = options::for_reads(&mut request.params)?;
    let includes_type = request.is_compatible_with_7();
    request.params.finish()?;

    let body = request.body_within(MAX_MULTI_GET_BYTES, "the mget")?;
    let reservation = request.reservation;
    let raw_items = api
        .workers
        .run(body.len(), move || parse_items(&body))
        .await
        .map_err(ApiError::invalid_structure)?;
    reservation.grow(raw_items.len() * ITEM_OVERHEAD_BYTES)?;

    let mut items = Vec::new();
    let mut operations = Vec::new();
    let mut budget = YieldBudget::default();
    for (number, raw_item) in raw_items.into_iter().enumerate() {
        let fields = raw_item.fields().map_err(ApiError::invalid_structure)?;
        let ItemMetadata { address, projection, mut params } =
            ItemMetadata::parse(fields, ParamLocation::Document(number), &defaults)?;
        let url = address.url();
        if let Some((name, _)) =
            [("index", url.index), ("id", url.id)].iter().find(|it| it.1.is_none())
        {
            return Err(ApiError::validation_failed(format!("{name} is missing for doc {number}")));
        }
        let (mut item, mut operation) = RequestItem::parse_get(api, url, projection, &mut params)?;
        item.includes_type = includes_type;
        operation.operation.refresh = should_refresh.then_some(true);
        options::check_fence(operation.operation.fence, &options)?;
        reservation.grow(item.string_bytes() + operation.operation.routing().len())?;
        items.push(item);
        operations.push(operation);
        budget.charge(raw_item.bytes()).await;
    }
    if items.is_empty() {
        return Err(ApiError::validation_failed("no documents to get"));
    }

    let responses = read_all(api, &items, operations, options, reservation).await?;
    let mut docs = ArrayResponse::new("docs", |_| {});
    for (mut item, response) in items.into_iter().zip(responses) {
        let result = item.complete_get(response, api).await;
        let get_result = result.as_ref().ok().and_then(Option::as_ref);
        budget
            .charge(
                get_result.map_or(0, |get_result| item.projection.cost(get_result.source_bytes())),
            )
            .await;
        docs.push(|out| match result {
            Ok(found) => item.render_get(found.as_ref(), out),
            Err(error) => {
                item.render_address(out);
                out.field("error", error.to_json_with_root());
            }
        });
    }
    Ok(docs.finish())
}

/// Reads all the items. An item without a type is first looked up as `_doc`, and if it is missing,
/// again under any type. An item with a fence gets no second lookup, because a fence applies to one
/// specific document.
async fn read_all(
    api: &Api,
    items: &[RequestItem],
    requests: Vec<pawl_cluster::DocumentRequest>,
    options: DocumentOptions,
    reservation: &Arc<MemoryReservation>,
) -> Result<Vec<DocumentResponse>> {
    let start = Instant::now();
    let operations = requests.iter().map(|request| &request.operation).enumerate();
    let untyped = operations
        .filter(|(position, it)| items[*position].doc_type.is_none() && it.fence.is_none());
    let mut untyped: Vec<_> =
        untyped.map(|(position, it)| (position, it.routing.clone())).collect();
    let mut responses = api.client.execute(requests, options, reservation).await;
    untyped.retain(|(position, _)| {
        matches!(&responses[*position].result, Ok((it, _)) if matches!(it.kind, Some(Kind::Missing(_))))
    });
    if untyped.is_empty() {
        return Ok(responses);
    }

    let any_type = |(position, routing): &mut (usize, Option<String>)| {
        items[*position].to_request(routing.take(), None, Action::Get(Get { any_type: true }))
    };
    let requests = untyped.iter_mut().map(any_type).collect::<Result<_>>()?;
    let options =
        DocumentOptions { timeout: options.timeout.saturating_sub(start.elapsed()), ..options };
    let found = api.client.execute(requests, options, reservation).await;
    for ((position, _), response) in untyped.into_iter().zip(found) {
        responses[position] = response;
    }
    Ok(responses)
}

fn parse_items(body: &Bytes) -> std::result::Result<Vec<RawItem>, String> {
    let mut raw_items = Vec::new();
    for (name, list) in json::check_object(body, 0).and_then(json::fields)? {
        let kind = match &*name {
            "ids" => RawItem::Id,
            "docs" => RawItem::Document,
            _ => {
                return Err(format!(
                    "unknown key [{}], expected [docs] or [ids]",
                    abbreviate(&name)
                ));
            }
        };
        let items = json::items(list, MAX_REQUEST_ITEMS - raw_items.len())
            .map_err(|cause| format!("[{name}]: {cause}"))?;
        if items.iter().any(|item| item.get().len() > MAX_ACTION_LINE_BYTES) {
            return Err(format!(
                "one of [{name}] is longer than the limit of {MAX_ACTION_LINE_BYTES} bytes"
            ));
        }
        raw_items.extend(items.into_iter().map(|item| kind(body.slice_ref(item.get().as_bytes()))));
    }
    Ok(raw_items)
}
