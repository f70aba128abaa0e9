//! Helpers shared by the handlers that read or change cluster metadata, such as indices, aliases
//! and stored scripts.

use std::time::Duration;

use pawl_cluster::MetadataChangeResult;
use pawl_cluster::limits::MAX_DEFINITION_BYTES;
use pawl_proto::outcome::Kind;
use pawl_proto::rejection::Reason;
use serde_json::{Map, Value};

use super::error::{ApiError, Result};
use super::json;
use super::request::Request;

/// How long a monitoring request waits for a quorum before it falls back to this node's own
/// metadata.
pub(crate) const QUORUM_TIMEOUT: Duration = Duration::from_secs(2);

/// This parameter affects only responses that contain a mapping. A mapping in a request is accepted
/// with or without a type.
pub(crate) const INCLUDE_TYPE_NAME: &str = "include_type_name";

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

/// Parses a required body that defines part of an index: its settings, mappings or aliases.
pub(crate) fn parse_definition(request: &Request<'_>) -> Result<Map<String, Value>> {
    let body = request.body_within(MAX_DEFINITION_BYTES, "the definition of the index")?;
    serde_json::from_str(json::check_object(&body, 0).map_err(ApiError::malformed_body)?)
        .map_err(ApiError::malformed_body)
}
