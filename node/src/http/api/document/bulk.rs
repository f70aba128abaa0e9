//! `_bulk`: many writes in one request.
//!
//! The whole body is parsed before anything is written, so a malformed action line fails the
//! request and writes nothing. An invalid document fails only its own item.

use pawl_cluster::limits::{ITEM_OVERHEAD_BYTES, MAX_REQUEST_ITEMS};
use tokio::time::Instant;

use super::actions::{BulkParser, check_line_count};
use super::metadata::ItemDefaults;
use super::single::IDEMPOTENCY_KEY;
use super::update::UpdateParams;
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
    request.params.finish()?;
    if request.head.headers.contains_key(IDEMPOTENCY_KEY) {
        return Err(ApiError::illegal_argument(
            "a bulk request does not accept the Idempotency-Key header: \
             give each item an idempotency_key",
        ));
    }

    let body = request.required_body()?;
    let reservation = request.reservation;
    if body.len() > 2 * MAX_REQUEST_ITEMS {
        let body = body.clone();
        api.workers.run(body.len(), move || check_line_count(&body)).await?;
    }

    // Parse every item. Those that are valid become operations, and the others keep their error.
    let includes_type = request.is_compatible_with_7();
    let mut scripts = ScriptResolver::new(api, options.timeout, reservation);
    let mut writes = Vec::new();
    let mut operations = Vec::new();
    let mut budget = YieldBudget::default();
    for action in BulkParser::new(&body, &defaults) {
        let (mut write, source) = action?;
        write.item.includes_type = includes_type;
        write.requires_alias = write.requires_alias.or(requires_alias);
        options::check_fence(write.fence, &options)?;
        // A script and its parameters are copied out of the body.
        let copied_bytes = if write.op_type == OpType::Update { source.len() } else { 0 };
        let operation = write
            .build_request(body.slice_ref(source), UpdateParams::default(), api, &mut scripts)
            .await;
        let error = operation.map(|it| operations.push(it)).err();
        // Fail the whole request on a retryable error. If only this item failed, a client would
        // resend it after later writes to the same document had been applied.
        if let Some(error) = error.as_ref().filter(|it| matches!(it.status().as_u16(), 429 | 503)) {
            return Err(error.clone());
        }
        reservation.grow(
            ITEM_OVERHEAD_BYTES
                + write.string_bytes()
                + error.as_ref().map_or(copied_bytes, ApiError::size_bytes),
        )?;
        budget.charge(write.string_bytes() + source.len()).await;
        writes.push((write, error));
    }

    operations
        .iter_mut()
        .for_each(|it| it.operation.refresh = refresh.is_requested().then_some(true));
    let responses = api.client.execute(operations, options, reservation).await;

    // Render the items in request order. There is one response for each item that had no error.
    let has_errors =
        writes.len() > responses.len() || !responses.iter().all(super::response::is_written);
    let mut items = ArrayResponse::new("items", |out| {
        out.field("took", start.elapsed().as_millis()).field("errors", has_errors);
    });
    let mut responses = responses.into_iter();
    for (mut write, error) in writes {
        let result = match error {
            Some(error) => Err(error),
            None => {
                write
                    .item
                    .complete_write(responses.next().expect("each request has a response"), api)
                    .await
            }
        };
        items.push(|out| {
            out.object(write.op_type.name(), |out| match &result {
                Ok(write_result) => {
                    write.item.render_write(write_result, write.op_type, refresh, out);
                    out.field("status", write_result.status().as_u16());
                }
                Err(error) => {
                    write.item.render_address(out);
                    out.field("status", error.status().as_u16()).field("error", error.to_json());
                }
            });
        });
        budget
            .charge(
                result.as_ref().map_or(0, |write_result| {
                    write.item.projection.cost(write_result.source_bytes())
                }),
            )
            .await;
    }
    Ok(items.finish())
}
