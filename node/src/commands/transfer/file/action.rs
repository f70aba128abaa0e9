//! The action line of a file in bulk format.

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexMap;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::commands::transfer::JsonObject;
use crate::commands::transfer::record::{DEFAULT_TYPE, id_text};

const OP_TYPES: [&str; 4] = ["index", "create", "update", "delete"];
/// The keys that are passed on. Old versions write them with an underscore before.
const SUPPORTED_OPTIONS: [&str; 9] = [
    "routing",
    "version",
    "version_type",
    "if_seq_no",
    "if_primary_term",
    "retry_on_conflict",
    "idempotency_key",
    "fence",
    "ttl",
];
/// Other keys by which an action is known.
const UNSUPPORTED_OPTIONS: [&str; 6] =
    ["pipeline", "parent", "op_type", "require_alias", "require_data_stream", "dynamic_templates"];

#[derive(Debug)]
pub(super) struct BulkAction {
    pub op_type: &'static str,
    pub index: Option<String>,
    pub doc_type: Option<String>,
    pub id: Option<String>,
    options: JsonObject,
    /// The index and the type that the file gives it, whatever the import makes of them.
    pub origin: String,
}

/// How much a line looks like an action.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum ActionMatch {
    None,
    /// Such as `{"index":{}}`, which could also be a document.
    Possible,
    /// It names an index, a type or an id.
    Certain,
}

impl BulkAction {
    pub fn detect(fields: &IndexMap<String, &RawValue>) -> ActionMatch {
        let Some((_, metadata)) = op_type_and_metadata(fields) else { return ActionMatch::None };
        let is_option = |key: &String| {
            key.starts_with('_')
                || SUPPORTED_OPTIONS.contains(&key.as_str())
                || UNSUPPORTED_OPTIONS.contains(&key.as_str())
        };
        if ["_index", "_type", "_id"].iter().any(|key| metadata.contains_key(*key)) {
            // A document may hold such an object beside its other fields.
            if fields.len() == 1 { ActionMatch::Certain } else { ActionMatch::Possible }
        } else if fields.len() == 1 && metadata.keys().all(is_option) {
            ActionMatch::Possible
        } else {
            ActionMatch::None
        }
    }

    pub fn parse(fields: &IndexMap<String, &RawValue>) -> Result<Self> {
        let (op_type, mut metadata) = op_type_and_metadata(fields).filter(|_| fields.len() == 1).context(
            "the file is in bulk format, so this must be one index, create, update or delete action",
        )?;
        metadata.retain(|_, value| !value.is_null());
        let mut text = |key| match metadata.shift_remove(key) {
            Some(Value::String(text)) => Ok(Some(text)),
            Some(_) => bail!("its {key} must be a string"),
            None => Ok(None),
        };
        let (index, doc_type) = (text("_index")?, text("_type")?);
        let id = id_text(&metadata.shift_remove("_id").unwrap_or_default())?;
        ensure!(
            id.is_some() || matches!(op_type, "index" | "create"),
            "the {op_type} action has no _id"
        );
        let mut options = JsonObject::new();
        for (key, value) in metadata {
            let name = key.trim_start_matches('_');
            ensure!(
                SUPPORTED_OPTIONS.contains(&name),
                "Pawl does not support [{key}] in an action; remove it"
            );
            ensure!(!value.is_object() && !value.is_array(), "its {key} must be a single value");
            options.insert(name.into(), value);
        }
        Ok(Self { op_type, index, doc_type, id, options, origin: String::new() })
    }

    pub fn has_body(&self) -> bool {
        self.op_type != "delete"
    }

    pub fn routing(&self) -> Option<String> {
        let routing = self.options.get("routing")?;
        Some(routing.as_str().map_or_else(|| routing.to_string(), String::from))
    }

    pub fn type_name(&self) -> &str {
        self.doc_type.as_deref().unwrap_or(DEFAULT_TYPE)
    }

    /// The line to send. It gets `idempotency_key` if applying it twice would fail or do harm.
    pub fn to_json(&self, idempotency_key: &str) -> Value {
        let mut metadata = self.options.clone();
        let has_condition = ["version", "if_seq_no"].iter().any(|key| metadata.contains_key(*key));
        if has_condition || matches!(self.op_type, "create" | "update") {
            metadata.entry("idempotency_key").or_insert(idempotency_key.into());
        }
        metadata
            .insert("_type".into(), json!(self.doc_type.as_ref().filter(|it| *it != DEFAULT_TYPE)));
        metadata.insert("_id".into(), json!(self.id));
        json!({ self.op_type: metadata })
    }
}

fn op_type_and_metadata(
    fields: &IndexMap<String, &RawValue>,
) -> Option<(&'static str, JsonObject)> {
    let (name, metadata) = fields.first()?;
    Some((
        OP_TYPES.into_iter().find(|op_type| op_type == name)?,
        serde_json::from_str(metadata.get()).ok()?,
    ))
}
