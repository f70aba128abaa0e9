//! What administrative requests have in common.

use std::time::Duration;

use pawl_cluster::MetadataChangeResult;
use pawl_cluster::limits::MAX_DEFINITION_BYTES;
use pawl_proto::outcome::Kind;
use pawl_proto::rejection::Reason;
use serde_json::{Map, Value};

use super::error::{ApiError, Result};
use super::json;
use super::request::Request;

/// How long to wait for a majority before showing what this node knows.
pub(crate) const QUORUM_TIMEOUT: Duration = Duration::from_secs(2);

/// It matters only where a mapping is shown. One that is given may have a type or not.
pub(crate) const INCLUDE_TYPE_NAME: &str = "include_type_name";

/// Whether every node acted on a change in time. `map_rejection` may word a refusal.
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

pub(crate) fn parse_definition(request: &Request<'_>) -> Result<Map<String, Value>> {
    let body = request.body_within(MAX_DEFINITION_BYTES, "the definition of the index")?;
    serde_json::from_str(json::check_object(&body, 0).map_err(ApiError::malformed_body)?)
        .map_err(ApiError::malformed_body)
}
