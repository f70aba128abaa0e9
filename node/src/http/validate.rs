//! Exposes the API's validation to `pawl import`, which checks its input before it sends anything.
//!
//! Each error is the `reason` that the API would return for the same input.

use bytes::Bytes;
use pawl_cluster::limits::MAX_DOCUMENT_BYTES;
use serde_json::{Map, Value};

use super::api::indices::aliases;
use super::api::{document, scripts};
use super::wire::error::ApiError;
use super::wire::{json, names};

pub(crate) fn index_name(name: &str) -> Result<(), String> {
    names::check_index_name(name).map_err(reason)
}

pub(crate) fn alias(name: &str, options: &Value) -> Result<(), String> {
    aliases::parse_aliases(Map::from_iter([(name.into(), options.clone())]))
        .map(drop)
        .map_err(reason)
}

/// Checks a script that is to be stored.
pub(crate) fn script(lang: &str, source: &str) -> Result<(), String> {
    scripts::check_lang(lang).and_then(|_| scripts::compile(source)).map_err(reason)
}

pub(crate) fn object(text: &str) -> Result<(), String> {
    json::check_object(text.as_bytes(), 0).map(drop)
}

/// Checks a document's source, except for the rules that depend on the mapping.
pub(crate) fn source(source: &str) -> Result<(), String> {
    ApiError::check_size("the document", source.len(), MAX_DOCUMENT_BYTES).map_err(reason)?;
    json::check_document(source.as_bytes()).map(drop)
}

/// Checks one bulk action. For an update, returns the `upsert` and `doc` documents in `body`.
pub(crate) fn action(action: &Value, body: &str) -> Result<Vec<Bytes>, String> {
    document::check_action(&action.to_string(), body).map_err(reason)
}

fn reason(error: ApiError) -> String {
    error.reason().into()
}
