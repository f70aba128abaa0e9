//! Parses the options that apply to a whole request, such as `refresh`, `timeout` and `preference`.

use pawl_cluster::{ActiveCopies, DocumentOptions, ServedBy};
use pawl_proto::FencingToken;

use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::names::check_length;
use crate::http::wire::params::{Params, parse_active_copies};
use crate::http::wire::request::Request;

/// Whether later searches must see a write. `Immediate` and `WaitFor` behave alike, except that the
/// response to the first has `forced_refresh`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RefreshPolicy {
    No,
    Immediate,
    WaitFor,
}

impl RefreshPolicy {
    pub fn is_requested(self) -> bool {
        self != Self::No
    }
}

pub(crate) fn for_writes(params: &mut Params<'_>) -> Result<(DocumentOptions, RefreshPolicy)> {
    use RefreshPolicy::{Immediate, No, WaitFor};
    let refresh = [("true", Immediate), ("false", No), ("wait_for", WaitFor), ("", Immediate)];
    params.normalize_boolean("refresh");
    let refresh = params.choice("refresh", &refresh)?.unwrap_or(No);
    let modes = [("sync", ServedBy::Primary), ("async", ServedBy::PrimaryAsync)];
    let served_by = params.choice("replication", &modes)?.unwrap_or_default();
    let levels = [
        ("one", ActiveCopies::Count(1)),
        ("quorum", ActiveCopies::Quorum),
        ("all", ActiveCopies::All),
    ];
    let consistency = params.choice("consistency", &levels)?;
    let active_copies =
        parse_active_copies(params)?.or(consistency).unwrap_or(ActiveCopies::Count(1));
    Ok((DocumentOptions { timeout: params.timeout()?, served_by, active_copies }, refresh))
}

/// Returns the request's `Idempotency-Key` header.
pub(super) fn idempotency_key<'a>(request: &Request<'a>) -> Result<Option<&'a str>> {
    let Some(key) = request.head.headers.get("idempotency-key") else { return Ok(None) };
    let key = str::from_utf8(key.as_bytes())
        .map_err(|_| ApiError::illegal_argument("the Idempotency-Key header is not UTF-8"))?;
    check_idempotency_key(key).map(|()| Some(key))
}

pub(super) fn check_idempotency_key(key: &str) -> Result<()> {
    match key {
        "" => Err(ApiError::illegal_argument("an idempotency key must not be empty")),
        key => check_length("idempotency key", key),
    }
}

/// Consumes the parameters for ingest pipelines and data streams. Rejects any value that would use
/// either feature.
pub(crate) fn reject_ingest(params: &mut Params<'_>) -> Result<()> {
    if params.text("pipeline")?.is_some_and(|name| name != "_none") {
        return Err(ApiError::unsupported("ingest pipelines"));
    }
    if params.flag("require_data_stream")? == Some(true) {
        return Err(ApiError::unsupported("data streams"));
    }
    // Pawl's errors never quote a whole source, so this has no effect.
    params.flag("include_source_on_error").map(drop)
}

/// Parses the options of a read. Also returns `refresh`: whether later searches must see every
/// write that the read could see.
pub(super) fn for_reads(params: &mut Params<'_>) -> Result<(DocumentOptions, bool)> {
    // Every read is real-time, so this has no effect.
    params.flag("realtime")?;
    let should_refresh = params.flag("refresh")?.unwrap_or(false);
    let served_by = match params.text("preference")?.as_deref() {
        Some("_local") => ServedBy::Local,
        Some("_replica" | "_replica_first") => ServedBy::Replica,
        Some("_primary" | "_primary_first") | None => ServedBy::Primary,
        Some(other) if other.starts_with('_') => {
            return Err(ApiError::unsupported(format!("the preference [{other}]")));
        }
        // A custom string requests the same copy every time, and the primary satisfies that.
        Some(_) => ServedBy::Primary,
    };
    // Only the primary can refresh.
    let served_by = if should_refresh { ServedBy::Primary } else { served_by };
    let active_copies = ActiveCopies::Count(1);
    Ok((DocumentOptions { timeout: params.timeout()?, served_by, active_copies }, should_refresh))
}

/// Rejects a fence combined with `replication=async` or with a read from a replica. Those requests
/// return before the document's new fencing token is committed, so the fence would guarantee
/// nothing.
pub(super) fn check_fence(fence: Option<FencingToken>, options: &DocumentOptions) -> Result<()> {
    let opt_out = match options.served_by {
        _ if fence.is_none() => return Ok(()),
        ServedBy::Primary | ServedBy::Node(_) => return Ok(()),
        ServedBy::PrimaryAsync => "replication=async",
        ServedBy::Local => "preference=_local",
        ServedBy::Replica => "preference=_replica",
    };
    Err(ApiError::validation_failed(format!("a fence cannot be used with {opt_out}")))
}
