//! Recognises and parses the action lines of a file in bulk format.

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexMap;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::commands::transfer::JsonObject;
use crate::commands::transfer::record::{DEFAULT_TYPE, id_text};

const OP_TYPES: [&str; 4] = ["index", "create", "update", "delete"];
/// The options that are passed on to the target. Old Elasticsearch versions write them with a
/// leading underscore.
const SUPPORTED_OPTIONS: [&str; 10] = [
    "routing",
    "version",
    "version_type",
    "if_seq_no",
    "if_primary_term",
    "retry_on_conflict",
    "idempotency_key",
    "fence",
    "ttl",
    "expires_at",
];
/// Options that help to recognise a line as an action, but are then rejected.
const UNSUPPORTED_OPTIONS: [&str; 6] =
    ["pipeline", "parent", "op_type", "require_alias", "require_data_stream", "dynamic_templates"];

#[derive(Debug)]
pub(super) struct BulkAction {
    pub op_type: &'static str,
    pub index: Option<String>,
    pub doc_type: Option<String>,
    pub id: Option<String>,
    options: JsonObject,
    /// The index and type as written in the file, before `--index` and `--drop-types` apply.
    pub origin: String,
}

/// How much a line looks like an action.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum ActionMatch {
    None,
    /// A line such as `{"index":{}}`, which could also be a document.
    Possible,
    /// A line with only an action, which names an index, a type or an id.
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
            // A document may contain such an object among its other fields.
            if fields.len() == 1 { ActionMatch::Certain } else { ActionMatch::Possible }
        } else if fields.len() == 1 && metadata.keys().all(is_option) {
            ActionMatch::Possible
        } else {
            ActionMatch::None
        }
    }

    pub fn parse(fields: &IndexMap<String, &RawValue>) -> Result<Self> {
        let (op_type, mut metadata) = op_type_and_metadata(fields).filter(|_| fields.len() == 1).context(
            "the file is in bulk format, so this line must be a single index, create, update or \
             delete action",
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

    /// Returns the action line to send. If applying the action twice would fail or change the
    /// result, it gets `idempotency_key`, unless it has its own.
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
