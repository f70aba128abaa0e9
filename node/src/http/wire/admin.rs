//! Helpers shared by the handlers that read or change cluster metadata, such as indices, aliases
//! and stored scripts.

use std::time::Duration;

use pawl_cluster::limits::MAX_DEFINITION_BYTES;
use pawl_cluster::{MetadataChangeResult, RequestFailure};
use pawl_proto::Rejection;
use pawl_proto::outcome::Kind;
use pawl_proto::rejection::Reason;
use serde_json::{Map, Value};
use tokio::time::Instant;

use super::error::{ApiError, Result};
use super::json;
use super::request::Request;

/// How long a monitoring request waits for a quorum before it falls back to this node's own
/// metadata.
pub(crate) const QUORUM_TIMEOUT: Duration = Duration::from_secs(2);

/// This parameter affects only responses that contain a mapping. A mapping in a request is accepted
/// with or without a type.
pub(crate) const INCLUDE_TYPE_NAME: &str = "include_type_name";

/// The timeout of a request that takes several steps.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Deadline {
    start: Instant,
    timeout: Duration,
}

impl Deadline {
    pub fn after(timeout: Duration) -> Self {
        Self { start: Instant::now(), timeout }
    }

    pub fn remaining(self) -> Duration {
        self.timeout.saturating_sub(self.start.elapsed())
    }

    /// Whether a change must be prepared again, because the metadata that it was based on has
    /// changed. Fails if there is no time left for that.
    pub fn should_retry(self, applied: &MetadataChangeResult) -> Result<bool> {
        let is_conflict = matches!(
            applied.outcome.kind,
            Some(Kind::Rejected(Rejection { reason: Some(Reason::Conflict(_)) }))
        );
        if is_conflict && self.remaining().is_zero() {
            return Err(RequestFailure::Overloaded.into());
        }
        Ok(is_conflict)
    }
}

/// Returns the `acknowledged` flag of a metadata change: whether every node applied it in time. If
/// the change was rejected, `map_rejection` may supply a more specific error than the default.
pub(crate) fn acknowledged(
    applied: MetadataChangeResult,
    map_rejection: impl FnOnce(&Reason) -> Option<ApiError>,
) -> Result<bool> {
    match applied.outcome.kind {
        Some(Kind::Rejected(rejection)) => Err(rejection
            .reason
            .as_ref()
            .and_then(map_rejection)
            .unwrap_or_else(|| rejection.into())),
        _ => Ok(applied.acknowledged),
    }
}

/// Like [`parse_definition`], for an optional body.
pub(crate) fn parse_optional_definition(request: &Request<'_>) -> Result<Map<String, Value>> {
    if request.has_body() { parse_definition(request) } else { Ok(Map::new()) }
}

/// Parses a required body that defines part of an index: its settings, mappings or aliases.
pub(crate) fn parse_definition(request: &Request<'_>) -> Result<Map<String, Value>> {
    let body = request.body_within(MAX_DEFINITION_BYTES, "the definition of the index")?;
    serde_json::from_str(json::check_object(&body, 0).map_err(ApiError::malformed_body)?)
        .map_err(ApiError::malformed_body)
}
