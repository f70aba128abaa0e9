//! `_bulk`: many writes in one request.
//!
//! The whole body is parsed before anything is written, so a malformed action line fails the
//! request and writes nothing. An invalid document fails only its own item, unless the bulk has
//! `atomic=true`. Its items then form one transaction, and the first that fails is the response.

use pawl_cluster::limits::{
    ITEM_OVERHEAD_BYTES, MAX_REQUEST_ITEMS, MAX_TRANSACTION_BODY_BYTES, MAX_TRANSACTION_ITEMS,
};
use pawl_cluster::{DocumentResponse, TransactionRequest};
use tokio::time::Instant;

use super::actions::{BulkParser, check_line_count};
use super::atomic::{self, Fingerprint};
use super::metadata::ItemDefaults;
use super::options::RefreshPolicy;
use super::update::UpdateParams;
use super::write::DocumentWrite;
use super::{OpType, options};
use crate::http::api::scripts::ScriptResolver;
use crate::http::context::Api;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::request::Request;
use crate::http::wire::resource::UrlParts;
use crate::http::wire::response::{ApiResponse, ArrayResponse};
use crate::http::wire::workers::YieldBudget;

pub(crate) async fn bulk(
    api: &Api,
    mut request: Request<'_>,
    url: UrlParts<'_>,
) -> Result<ApiResponse> {
    let start = Instant::now();
    let defaults = ItemDefaults::from_params(url, &mut request.params)?;
    // Items may be typed even if the URL is not.
    request.params.allows_legacy_booleans = true;
    let (options, refresh) = options::for_writes(&mut request.params)?;
    options::reject_ingest(&mut request.params)?;
    let requires_alias = request.params.flag("require_alias")?;
    let is_atomic = request.params.flag("atomic")?.unwrap_or(false);
    request.params.finish()?;
    let mut fingerprint =
        options::idempotency_key(&request)?.map(|key| Fingerprint::new(key, "bulk"));
    if is_atomic {
        atomic::check_options(&options)?;
    } else if fingerprint.is_some() {
        return Err(ApiError::illegal_argument(
            "a bulk request does not accept the Idempotency-Key header: \
             give each item an idempotency_key, or add atomic=true",
        ));
    }

    let body = match is_atomic {
        true => request.body_within(MAX_TRANSACTION_BODY_BYTES, "the transaction")?,
        false => request.required_body()?,
    };
    let reservation = request.reservation;
    if body.len() > 2 * MAX_REQUEST_ITEMS {
        let body = body.clone();
        api.workers.run(body.len(), move || check_line_count(&body)).await?;
    }

    // Parse every item. Those that are valid become operations, and the others keep their error.
    let includes_type = request.is_compatible_with_7();
    let mut scripts = ScriptResolver::new(api, options.timeout, reservation);
    let mut writes = Vec::new();
    let mut errors = Vec::new();
    let mut operations = Vec::new();
    let mut budget = YieldBudget::default();
    for (position, action) in
        BulkParser::new(&body, &defaults).allowing_checks(is_atomic).enumerate()
    {
        if is_atomic && position == MAX_TRANSACTION_ITEMS {
            return Err(atomic::too_many_items());
        }
        let (mut write, source) =
            action.map_err(|it| if is_atomic { identify(it, position) } else { it })?;
        write.item.includes_type = includes_type;
        write.requires_alias = write.requires_alias.or(requires_alias);
        write.transaction_key = fingerprint.as_ref().map(|it| it.item_key(position));
        options::check_fence(write.fence, &options)?;
        // A script and its parameters are copied out of the body.
        let copied_bytes = if write.op_type == OpType::Update { source.len() } else { 0 };
        let operation = write
            .build_request(body.slice_ref(source), UpdateParams::default(), api, &mut scripts)
            .await;
        let error = match operation {
            Ok(operation) => {
                fingerprint.iter_mut().for_each(|it| it.add_item(&write, &operation));
                operations.push(operation);
                None
            }
            Err(error) if is_atomic => return Err(identify(error, position)),
            // Fail the whole request on a retryable error. If only this item failed, a client would
            // resend it after later writes to the same document had been applied.
            Err(error) if matches!(error.status().as_u16(), 429 | 503) => return Err(error),
            Err(error) => Some(error),
        };
        reservation.grow(
            ITEM_OVERHEAD_BYTES
                + write.string_bytes()
                + error.as_ref().map_or(copied_bytes, ApiError::size_bytes),
        )?;
        budget.charge(write.string_bytes() + source.len()).await;
        writes.push(write);
        errors.push(error);
    }

    let responses = if is_atomic {
        let transaction = TransactionRequest {
            items: operations,
            idempotency: fingerprint.map(Fingerprint::finish),
            refresh: refresh.is_requested(),
            ..TransactionRequest::default()
        };
        let response = Box::pin(api.client.transact(&transaction, options, reservation)).await;
        response.map_err(|error| atomic::to_api_error(error, &mut writes, identify))?.items
    } else {
        let refresh = refresh.is_requested().then_some(true);
        operations.iter_mut().for_each(|it| it.operation.refresh = refresh);
        api.client.execute(operations, options, reservation).await
    };

    let has_errors = !is_atomic
        && (writes.len() > responses.len() || !responses.iter().all(super::response::is_written));
    let items = ArrayResponse::new("items", |out| {
        out.field("took", start.elapsed().as_millis()).field("errors", has_errors);
    });
    Ok(render(items, writes.into_iter().zip(errors), responses, refresh, api).await)
}

/// Marks an error of an atomic bulk with the position of its item.
fn identify(error: ApiError, position: usize) -> ApiError {
    error.with_detail("item", position)
}

/// Renders the items in request order. There is one response for each item that has no error.
async fn render(
    mut items: ArrayResponse,
    writes: impl Iterator<Item = (DocumentWrite, Option<ApiError>)>,
    responses: Vec<DocumentResponse>,
    refresh: RefreshPolicy,
    api: &Api,
) -> ApiResponse {
    let mut budget = YieldBudget::default();
    let mut responses = responses.into_iter();
    for (DocumentWrite { mut item, op_type, .. }, error) in writes {
        let result = match error {
            Some(error) => Err(error),
            None => {
                item.complete_write(responses.next().expect("each request has a response"), api)
                    .await
            }
        };
        items.push(|out| {
            out.object(op_type.name(), |out| match &result {
                Ok(write_result) => {
                    item.render_write(write_result, op_type, refresh, out);
                    out.field("status", write_result.status().as_u16());
                }
                Err(error) => {
                    item.render_address(out);
                    out.field("status", error.status().as_u16()).field("error", error.to_json());
                }
            });
        });
        budget.charge(result.map_or(0, |it| item.projection.cost(it.source_bytes()))).await;
    }
    items.finish()
}
