//! Validates the source of a document: its size, syntax and field names.

use bytes::Bytes;
use pawl_cluster::limits::MAX_DOCUMENT_BYTES;

use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::json;

pub(super) fn check(source: Bytes) -> Result<Bytes> {
    ApiError::check_size("the document", source.len(), MAX_DOCUMENT_BYTES)?;
    json::check_document(&source).map_err(|cause| {
        let cause = ApiError::bad_request("json_parse_exception", cause);
        ApiError::bad_request("mapper_parsing_exception", "failed to parse").caused_by(cause)
    })?;
    Ok(source)
}
