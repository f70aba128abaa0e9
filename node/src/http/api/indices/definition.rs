//! The `settings`, `mappings` and `aliases` with which a request or a template defines an index.

use pawl_proto::IndexDefinition;
use serde_json::{Map, Value};

use super::aliases;
use super::settings::{ParsedSettings, SettingsFormat};
use crate::http::wire::error::{ApiError, Result};

pub(super) type JsonObject = Map<String, Value>;

/// Parses a body that has no other keys. `what` describes it, for an error.
pub(super) fn parse(mut body: JsonObject, what: &str) -> Result<IndexDefinition> {
    let settings = ParsedSettings::parse(take_object(&mut body, "settings")?.unwrap_or_default())?;
    let mapping = take_object(&mut body, "mappings")?;
    let aliases = aliases::parse_aliases(take_object(&mut body, "aliases")?.unwrap_or_default())?;
    reject_other_keys(&body, what)?;
    Ok(IndexDefinition {
        setting_names: settings.names,
        settings: settings.values,
        shards: settings.shards,
        mapping: mapping.map(|it| Value::Object(it).to_string().into()),
        aliases,
    })
}

/// Renders the three parts, including those that are empty.
pub(super) fn render(definition: &IndexDefinition, format: &SettingsFormat) -> JsonObject {
    let entry = |name: &String| (name.clone(), definition.settings.raw.get(name).cloned());
    let mapping: JsonObject = serde_json::from_slice(definition.mapping()).unwrap_or_default();
    JsonObject::from_iter([
        ("settings".into(), format.render_entries(definition.setting_names.iter().map(entry))),
        ("mappings".into(), mapping.into()),
        ("aliases".into(), aliases::to_json(&definition.aliases, |_| true).into()),
    ])
}

/// Removes a key whose value must be an object or null.
pub(super) fn take_object(body: &mut JsonObject, key: &str) -> Result<Option<JsonObject>> {
    match body.remove(key) {
        None | Some(Value::Null) => Ok(None),
        Some(Value::Object(object)) => Ok(Some(object)),
        Some(_) => Err(parse_error(format!("key [{key}] must be an object"))),
    }
}

pub(super) fn reject_other_keys(body: &JsonObject, what: &str) -> Result<()> {
    body.keys()
        .next()
        .map_or(Ok(()), |key| Err(parse_error(format!("unknown key [{key}] for {what}"))))
}

pub(super) fn parse_error(reason: String) -> ApiError {
    ApiError::bad_request("parse_exception", reason)
}
