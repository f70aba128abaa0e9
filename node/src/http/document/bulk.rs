//! `_bulk`. The whole body is read before anything is written, so a malformed one writes nothing.

use pawl_cluster::limits::{ITEM_BYTES, ITEMS};
use tokio::time::Instant;

use super::actions::{Actions, check_line_count};
use super::item::Url;
use super::metadata::Defaults;
use super::options;
use super::single::IDEMPOTENCY_KEY;
use super::update::Manner;
use super::write::Verb;
use crate::http::Api;
use crate::http::error::{ApiError, Result};
use crate::http::reply::{Listing, Reply};
use crate::http::request::Request;
use crate::http::scripts::Resolver;
use crate::http::workers::Stint;

pub(in crate::http) async fn bulk(
    api: &Api,
    mut request: Request<'_>,
    url: Url<'_>,
) -> Result<Reply> {
    let start = Instant::now();
    let defaults = Defaults::read(url, &mut request.params)?;
    // The items may be typed although the URL is not.
    request.params.allows_legacy_booleans = true;
    let (options, refresh) = options::for_writes(&mut request.params)?;
    options::refuse_ingest(&mut request.params)?;
    let requires_alias = request.params.flag("require_alias")?;
    request.params.finish()?;
    if request.head.headers.contains_key(IDEMPOTENCY_KEY) {
        return Err(ApiError::illegal(
            "a bulk takes no Idempotency-Key header: give each item an idempotency_key",
        ));
    }
    let (body, claim) = (request.required_body()?, request.claim);
    if body.len() > 2 * ITEMS {
        let body = body.clone();
        api.workers.run(body.len(), move || check_line_count(&body)).await?;
    }
    let shows_type = request.is_compatible_with_7();
    let mut scripts = Resolver::new(api, options.timeout, claim);
    let (mut writes, mut operations, mut stint) = (Vec::new(), Vec::new(), Stint::default());
    for action in Actions::new(&body, &defaults) {
        let (mut write, source) = action?;
        write.item.shows_type = shows_type;
        write.requires_alias = write.requires_alias.or(requires_alias);
        options::check_fence(write.fence, &options)?;
        // A script and its parameters are copied out of the body.
        let copied_bytes = if write.verb == Verb::Update { source.len() } else { 0 };
        let operation =
            write.request(body.slice_ref(source), Manner::default(), api, &mut scripts).await;
        let fault = operation.map(|it| operations.push(it)).err();
        // A client would resend this item, after later ones for its document had been applied.
        if let Some(fault) = fault.as_ref().filter(|it| matches!(it.status().as_u16(), 429 | 503)) {
            return Err(fault.clone());
        }
        claim.grow(
            ITEM_BYTES
                + write.text_bytes()
                + fault.as_ref().map_or(copied_bytes, ApiError::size_bytes),
        )?;
        stint.count(write.text_bytes() + source.len()).await;
        writes.push((write, fault));
    }

    operations.iter_mut().for_each(|it| it.operation.refresh = refresh.is_asked().then_some(true));
    let responses = api.client.run(operations, options, claim).await;
    let has_errors =
        writes.len() > responses.len() || !responses.iter().all(super::answer::is_done);
    let mut items = Listing::new("items", |out| {
        out.field("took", start.elapsed().as_millis()).field("errors", has_errors);
    });
    let mut responses = responses.into_iter();
    for (mut write, fault) in writes {
        let result = match fault {
            Some(fault) => Err(fault),
            None => {
                write.item.done(responses.next().expect("each request has a response"), api).await
            }
        };
        items.push(|out| {
            out.object(write.verb.name(), |out| match &result {
                Ok(done) => {
                    write.item.write_done(done, write.verb, refresh, out);
                    out.field("status", done.status().as_u16());
                }
                Err(error) => {
                    write.item.write_address(out);
                    out.field("status", error.status().as_u16()).field("error", error.to_json());
                }
            });
        });
        stint
            .count(result.as_ref().map_or(0, |done| write.item.shape.cost(done.source_bytes())))
            .await;
    }
    Ok(items.finish())
}
