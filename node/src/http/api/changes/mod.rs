//! `_changes`: returns the next page of an index's change feed.
//!
//! `params` parses the request, and `cursor` has the text form of a reader's position.

mod cursor;
mod params;

use hyper::StatusCode;
use pawl_cluster::{Catalog, Change, ChangesError, ChangesRequest, RequestFailure};
use pawl_proto::{Document, Index, Level};

use self::params::ChangesParams;
use super::document::Projected;
use crate::http::authorize;
use crate::http::context::Api;
use crate::http::resolve::{self, IndicesOptions};
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::names::DEFAULT_TYPE;
use crate::http::wire::request::Request;
use crate::http::wire::response::{ApiResponse, ArrayResponse, JsonWriter};
use crate::http::wire::workers::YieldBudget;

pub(crate) async fn get(api: &Api, mut request: Request<'_>, name: &str) -> Result<ApiResponse> {
    let ChangesParams { since, filter, size, wait, timeout, projection } =
        ChangesParams::parse(&mut request)?;

    // The cursor may come from a node that knows of a later split, or of a new index of this name.
    let catalog = resolve::fresh_catalog(api, name, timeout).await?;
    let index = resolve_index(api, &catalog, name)?;
    let changes = ChangesRequest { index: index.id, since, filter, size, wait, timeout };
    let name = index.name.clone();
    drop(catalog);

    let slot = (!wait.is_zero()).then(|| api.waiter_slots.free.try_acquire());
    let _slot = slot.transpose().map_err(|_| api.waiter_slots.limit_error())?;
    let page = api.client.changes(&changes, request.reservation).await;
    let page = page.map_err(|error| to_api_error(error, &name))?;

    // The caller may have lost its privilege while it waited.
    if !wait.is_zero() {
        authorize::check_still_allowed(api, std::slice::from_ref(&name), Level::Read)?;
    }

    let mut response = ArrayResponse::new("changes", |out| {
        out.field("cursor", cursor::encode(&page.cursor)).field("caught_up", page.is_caught_up);
    });
    let mut budget = YieldBudget::default();
    for change in &page.changes {
        budget.charge(projection.cost(change.document.source().len())).await;
        let projected = projection.apply(change.document.source.as_ref(), &name, api).await;
        response.push(|out| render(change, &name, &projected, out));
    }
    Ok(response.finish())
}

/// A cursor belongs to one index, and the feed cannot apply the filter or the routing of an alias.
fn resolve_index<'a>(api: &Api, catalog: &'a Catalog, name: &str) -> Result<&'a Index> {
    let resolved = IndicesOptions::default().resolve(api, catalog, name)?;
    let [resolved] = &resolved[..] else {
        return Err(ApiError::illegal_argument(format!(
            "the change feed is read from one index at a time, and [{name}] names {}",
            resolved.len()
        )));
    };
    if resolved.aliases.iter().any(|it| it.filter.is_some() || it.search_routing.is_some()) {
        return Err(ApiError::unsupported("the change feed of an alias with a filter or routing"));
    }
    if resolved.index.settings.lock_documents {
        return Err(ApiError::unsupported("the change feed of lock documents"));
    }
    Ok(resolved.index)
}

fn to_api_error(error: ChangesError, index: &str) -> ApiError {
    let expired = |cause: &str| {
        let reason = format!("{cause}; start again with since=beginning");
        ApiError::new(StatusCode::GONE, "changes_expired_exception", reason)
            .with_detail("index", index)
    };
    match error {
        ChangesError::Disabled => ApiError::illegal_argument(format!(
            "index [{index}] keeps no changes; set [index.changes.retention], for example to 1h"
        )),
        ChangesError::OtherIndex => {
            expired("the cursor belongs to another index, or to this one before it was restored")
        }
        ChangesError::Expired => expired(
            "some changes since the cursor are gone: they exceeded [index.changes.retention] or \
             [index.changes.max_size], the feed was off, or the cluster was salvaged",
        ),
        ChangesError::InvalidCursor => {
            ApiError::illegal_argument("the cursor in [since] does not match the index's shards")
        }
        ChangesError::Rejected(rejection) => rejection.into(),
        ChangesError::Failed(RequestFailure::NoIndex) => ApiError::index_not_found(index),
        ChangesError::Failed(failure) => failure.into(),
    }
}

fn render(change: &Change, index: &str, projected: &Projected, out: &mut JsonWriter<'_>) {
    let Document { version, stamp, source, routing, deletion, expires_at_ms, .. } =
        &change.document;
    let (id, doc_type) = change.id_and_type();

    out.field("op", if source.is_some() { "index" } else { "delete" }).field("_index", index);
    if doc_type != DEFAULT_TYPE {
        out.field("_type", doc_type);
    }
    out.field("_id", id).field("_version", version.0);
    out.field("_seq_no", stamp.seq_no.0).field("_primary_term", stamp.term.0);
    if let Some(routing) = routing {
        out.field("_routing", routing);
    }
    if let Some(at_ms) = expires_at_ms {
        out.field("_expires_at", at_ms);
    }
    if change.is_snapshot {
        out.field("snapshot", true);
    }
    if deletion.is_some_and(|it| it.is_expiry()) {
        out.field("expired", true);
    }
    if let Some(transaction) = change.transaction {
        out.object("transaction", |out| {
            out.field("id", format_args!("{:016x}", transaction.id))
                .field("writes", transaction.writes);
        });
    }
    projected.render(out);
}
