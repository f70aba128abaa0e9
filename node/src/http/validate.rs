//! The API's own checks, for `pawl import` to run before it sends anything. An error is the reason
//! that a request would be given.

use bytes::Bytes;
use pawl_cluster::limits::MAX_DOCUMENT_BYTES;
use serde_json::{Map, Value};

use super::api::document;
use super::api::indices::aliases;
use super::wire::error::ApiError;
use super::wire::{json, names};

pub(crate) fn index_name(name: &str) -> Result<(), String> {
    names::check_name(name).map_err(reason)
}

pub(crate) fn alias(name: &str, options: &Value) -> Result<(), String> {
    aliases::parse_aliases(Map::from_iter([(name.into(), options.clone())]))
        .map(drop)
        .map_err(reason)
}

pub(crate) fn object(text: &str) -> Result<(), String> {
    json::check_object(text.as_bytes(), 0).map(drop)
}

/// Checks all that does not depend on the mapping.
pub(crate) fn source(source: &str) -> Result<(), String> {
    ApiError::check_size("the document", source.len(), MAX_DOCUMENT_BYTES).map_err(reason)?;
    json::check_document(source.as_bytes()).map(drop)
}

/// Checks an action of a bulk. Returns the documents in `body` if it is an update.
pub(crate) fn action(action: &Value, body: &str) -> Result<Vec<Bytes>, String> {
    document::check_action(&action.to_string(), body).map_err(reason)
}

fn reason(error: ApiError) -> String {
    error.reason().into()
}
