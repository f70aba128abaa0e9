//! Edits a mapping in its JSON form: applies a client's update, and adds the inferred fields for
//! display.

use pawl_proto::InferredField;
use pawl_proto::inferred_field::Type;
use serde_json::{Map, Value, json};

use super::infer;
use crate::limits::MAX_FIELD_DEPTH;
use crate::{Error, Result};

type JsonObject = Map<String, Value>;

/// The keys that a mapping may have at its top level. Any other key whose value is an object is the
/// name of a type.
const ROOT_KEYS: &str = "properties dynamic enabled date_detection numeric_detection \
    dynamic_templates dynamic_date_formats runtime derived subobjects";

/// The options that are reset to their defaults when a field is redeclared without them.
const RESET_OPTIONS: [&str; 7] = [
    "coerce",
    "copy_to",
    "ignore_above",
    "ignore_malformed",
    "meta",
    "search_analyzer",
    "search_quote_analyzer",
];

/// Whether a mapping has a section for each type, as in Elasticsearch 6 and earlier.
pub fn is_typed(mapping: &JsonObject) -> bool {
    let is_type = |(name, value): (&String, &Value)| {
        let is_reserved =
            name.starts_with('_') || ROOT_KEYS.split_whitespace().any(|key| key == name);
        value.is_object() && (!is_reserved || name == "_doc" || name == "_default_")
    };
    !mapping.is_empty() && mapping.iter().all(is_type)
}

/// What to do with a field that is declared again with another type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum OnTypeChange {
    /// Fail.
    Reject,
    /// Drop the old declaration, except for the fields of an object that stays one.
    Replace,
}

/// Merges `new` into a declared mapping: adds its fields, and replaces the options that it repeats.
/// `doc_type` is the type that the request named, if any.
pub fn extend_mapping(
    mapping: &mut JsonObject,
    new: &JsonObject,
    doc_type: Option<&str>,
) -> Result<()> {
    update(mapping, new, doc_type, OnTypeChange::Reject)
}

/// Like [`extend_mapping`], but a field may get another type.
pub fn redeclare_mapping(
    mapping: &mut JsonObject,
    new: &JsonObject,
    doc_type: Option<&str>,
) -> Result<()> {
    update(mapping, new, doc_type, OnTypeChange::Replace)
}

fn update(
    mapping: &mut JsonObject,
    new: &JsonObject,
    doc_type: Option<&str>,
    on_type_change: OnTypeChange,
) -> Result<()> {
    let target_type = match doc_type {
        Some(name) if is_typed(mapping) || (mapping.is_empty() && name != "_doc") => {
            Some(name.into())
        }
        None if is_typed(new) && mapping.is_empty() => {
            return new.iter().try_for_each(|(name, type_mapping)| {
                merge(
                    child_object(mapping, name),
                    expect_object(type_mapping, name)?,
                    "",
                    on_type_change,
                )
            });
        }
        None if is_typed(mapping) => mapping.keys().next().cloned(),
        _ => None,
    };
    match target_type {
        Some(name) => merge(child_object(mapping, &name), new, "", on_type_change),
        None => merge(mapping, new, "", on_type_change),
    }
}

/// Merges the definition `new` into `old`, recursively. A name with dots becomes nested objects.
fn merge(
    old: &mut JsonObject,
    new: &JsonObject,
    path: &str,
    on_type_change: OnTypeChange,
) -> Result<()> {
    if !path.is_empty() && !old.is_empty() && type_of(old) != type_of(new) {
        if on_type_change == OnTypeChange::Reject {
            return Err(type_change_error(path, type_of(old), type_of(new)));
        }
        let is_object = matches!(type_of(new), "object" | "nested");
        old.retain(|key, _| is_object && key == "properties");
    }
    old.retain(|key, _| !RESET_OPTIONS.contains(&key.as_str()) || new.contains_key(key));
    for (key, value) in new {
        if key != "properties" && key != "fields" {
            old.insert(key.clone(), value.clone());
            continue;
        }
        for (name, field) in expect_object(value, key)? {
            let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
            if path.split('.').count() > MAX_FIELD_DEPTH {
                return Err(Error::illegal(format!(
                    "Limit of mapping depth [{MAX_FIELD_DEPTH}] has been exceeded by [{path}]"
                )));
            }
            let target = name
                .split('.')
                .fold(&mut *old, |parent, name| child_object(child_object(parent, key), name));
            merge(target, expect_object(field, name)?, &path, on_type_change)?;
        }
    }
    Ok(())
}

/// Adds inferred fields to the JSON of the declared ones.
pub(super) fn add_inferred<'a>(
    mapping: &mut JsonObject,
    fields: impl Iterator<Item = &'a InferredField>,
) {
    // Inferred fields belong to no type. They are shown under one that could have inferred them.
    let is_disabled = |type_mapping: &Value| {
        type_mapping["enabled"] == false || type_mapping["enabled"] == "false"
    };
    let is_dynamic = |type_mapping: &Value| {
        type_mapping.get("dynamic").is_none_or(|it| it == true || it == "true")
    };
    let host_type = mapping
        .iter()
        .min_by_key(|(_, type_mapping)| (is_disabled(type_mapping), !is_dynamic(type_mapping)));
    let root = match host_type.map(|(name, _)| name.clone()).filter(|_| is_typed(mapping)) {
        Some(host_type) => child_object(mapping, &host_type),
        None => mapping,
    };
    // An object shows `"type": "object"` only if it has no fields, so objects are added last.
    let (objects, values): (Vec<_>, Vec<_>) = fields.partition(|it| it.r#type() == Type::Object);
    values.into_iter().chain(objects).for_each(|field| add_field(root, field));
}

fn add_field(root: &mut JsonObject, field: &InferredField) {
    let names = field.path.split('.');
    let target =
        names.fold(root, |parent, name| child_object(child_object(parent, "properties"), name));
    let (type_name, format) = infer::declaration(field);
    if let Some(defined) = infer::definition(field) {
        add_missing_options(target, &defined);
    } else if target.is_empty() {
        target.insert("type".into(), type_name.into());
        target.extend(format.map(|format| ("format".into(), format.into())));
    }
    if type_name == "text" && type_of(target) == "text" {
        let keyword = json!({ "type": "keyword", "ignore_above": infer::KEYWORD_IGNORE_ABOVE });
        child_object(target, "fields").entry("keyword").or_insert(keyword);
    }
}

/// Copies the definitions that dynamic templates produced into the declarations of the same fields.
/// A field that is declared after it was inferred thus keeps the options that the declaration omits.
pub(super) fn keep_defined_options(mapping: &mut JsonObject, fields: &[InferredField]) {
    for (field, defined) in fields.iter().filter_map(|it| Some((it, infer::definition(it)?))) {
        if let Some(declared) = find(mapping, &field.path) {
            add_missing_options(declared, &defined);
        }
    }
}

/// Adds the options and inner fields that `target` lacks, unless it has another type.
fn add_missing_options(target: &mut JsonObject, defined: &JsonObject) {
    let is_new = target.is_empty();
    if !is_new && type_of(target) != type_of(defined) {
        return;
    }
    for (key, value) in
        defined.iter().filter(|(key, _)| is_new || !RESET_OPTIONS.contains(&key.as_str()))
    {
        let kept = target.entry(key).or_insert(value.clone());
        if let ("fields" | "properties", Value::Object(kept), Value::Object(inner)) =
            (key.as_str(), kept, value)
        {
            for (name, field) in inner {
                kept.entry(name).or_insert(field.clone());
            }
        }
    }
}

/// Finds the definition of the field or object at `path`. In a typed mapping, the first type that
/// has the path is used.
pub(super) fn find<'a>(mapping: &'a mut JsonObject, path: &str) -> Option<&'a mut JsonObject> {
    if is_typed(mapping) {
        return mapping.values_mut().find_map(|it| find_inside(it.as_object_mut()?, path));
    }
    find_inside(mapping, path)
}

fn find_inside<'a>(root: &'a mut JsonObject, path: &str) -> Option<&'a mut JsonObject> {
    path.split('.').try_fold(root, |parent, name| {
        let key = if parent.contains_key("properties") { "properties" } else { "fields" };
        parent.get_mut(key)?.get_mut(name)?.as_object_mut()
    })
}

pub(super) fn type_of(field: &JsonObject) -> &str {
    field.get("type").and_then(Value::as_str).unwrap_or("object")
}

pub(super) fn type_change_error(path: &str, from: &str, to: &str) -> Error {
    Error::illegal(format!("mapper [{path}] cannot be changed from type [{from}] to [{to}]"))
}

pub(super) fn expect_object<'a>(value: &'a Value, name: &str) -> Result<&'a JsonObject> {
    let reason = || format!("Expected map for property [{name}]");
    value.as_object().ok_or_else(|| Error::invalid("mapper_parsing_exception", reason()))
}

/// Returns the object under `key`, creating it if there is none.
fn child_object<'a>(parent: &'a mut JsonObject, key: &str) -> &'a mut JsonObject {
    let value = parent.entry(key).or_insert(Value::Null);
    if !value.is_object() {
        *value = json!({});
    }
    value.as_object_mut().expect("the value was just replaced with an object")
}
