//! Converts settings between nested objects and dotted names. Every value is kept as text, and a
//! list as a JSON array of strings.

use std::collections::BTreeMap;

use pawl_cluster::limits::MAX_SETTING_NAME_BYTES;
use serde_json::{Map, Value};

use crate::http::wire::error::{ApiError, Result};

/// Values by dotted name. `None` stands for null.
pub(crate) type FlatSettings = BTreeMap<String, Option<String>>;

/// Flattens nested objects into dotted names, without `optional_prefix`.
pub(crate) fn flatten(object: Map<String, Value>, optional_prefix: &str) -> Result<FlatSettings> {
    let mut flat = FlatSettings::new();
    flatten_into("", object, optional_prefix, &mut flat)?;
    Ok(flat)
}

fn flatten_into(
    parent: &str,
    object: Map<String, Value>,
    optional_prefix: &str,
    flat: &mut FlatSettings,
) -> Result<()> {
    for (name, value) in object {
        let name = format!("{parent}{name}");
        if name.len() > MAX_SETTING_NAME_BYTES {
            return Err(ApiError::illegal_argument(format!(
                "the name of a setting is longer than {MAX_SETTING_NAME_BYTES} bytes"
            )));
        }
        let text = match value {
            Value::Object(inner) => {
                flatten_into(&format!("{name}."), inner, optional_prefix, flat)?;
                continue;
            }
            Value::Null => None,
            Value::Array(items) => {
                Some(Value::from_iter(items.into_iter().map(as_text)).to_string())
            }
            other => Some(as_text(other)),
        };
        let name = name.strip_prefix(optional_prefix).unwrap_or(&name);

        if flat.insert(name.to_owned(), text).is_some() {
            return Err(ApiError::illegal_argument(format!(
                "the setting [{optional_prefix}{name}] is given twice"
            )));
        }
    }
    Ok(())
}

fn as_text(value: Value) -> String {
    if let Value::String(text) = value { text } else { value.to_string() }
}

/// Renders settings as Elasticsearch does, with numbers as strings.
pub(crate) fn to_json(
    entries: impl IntoIterator<Item = (String, Option<String>)>,
    is_flat: bool,
) -> Value {
    let mut settings = Value::Object(Map::new());
    for (name, text) in entries {
        let parts = name.splitn(if is_flat { 1 } else { usize::MAX }, '.');
        let node = parts.fold(&mut settings, |node, part| {
            if !node.is_object() {
                *node = Value::Object(Map::new());
            }
            &mut node[part]
        });
        let list = text.as_deref().and_then(|it| serde_json::from_str::<Vec<String>>(it).ok());
        *node = list.map_or(text.into(), Value::from);
    }
    settings
}
