//! Helpers that walk and edit the JSON of a mapping.

use std::collections::BTreeMap;

use pawl_cluster::search::extend_mapping;
use serde_json::{Value, json};

use crate::commands::transfer::JsonObject;

/// The keys under which a field contains other fields.
pub(super) const CHILD_KEYS: [&str; 2] = ["properties", "fields"];
pub(super) const UNSEARCHABLE: &str = "unsearchable";

/// Splits a mapping by type, as in Elasticsearch 6. A typeless mapping gives one entry, with no
/// name.
pub(crate) fn type_mappings(mapping: &JsonObject) -> Vec<(Option<String>, JsonObject)> {
    // Let Pawl's own code tell the two forms apart. It puts an addition to a typed mapping inside
    // the first type, and an addition to a typeless mapping at the root.
    let mut probe = mapping.clone();
    let addition = JsonObject::from_iter([("_meta".into(), json!({}))]);
    if extend_mapping(&mut probe, &addition, None).is_err() || probe.contains_key("_meta") {
        return vec![(None, mapping.clone())];
    }

    let to_type_mapping = |(name, type_mapping): (&String, &Value)| {
        Some((Some(name.clone()), type_mapping.as_object()?.clone()))
    };
    mapping.iter().filter_map(to_type_mapping).collect()
}

pub(super) fn type_of(field: &JsonObject) -> &str {
    field.get("type").and_then(Value::as_str).unwrap_or("object")
}

/// Returns the fields and multi-fields below `parent`, at any depth, with their dotted paths.
pub(super) fn descendants<'a>(parent: &'a JsonObject, path: &str) -> Vec<(String, &'a JsonObject)> {
    let children = CHILD_KEYS.iter().filter_map(|key| parent.get(*key)?.as_object()).flatten();
    let mut found = Vec::new();
    for (name, field) in children.filter_map(|(name, field)| Some((name, field.as_object()?))) {
        let path = join(path, name);
        found.push((path.clone(), field));
        found.extend(descendants(field, &path));
    }
    found
}

/// Returns the field at `path`, creating it empty if it is missing. Returns `None` for a path
/// inside an unsearchable field.
pub(super) fn field_mut<'a>(root: &'a mut JsonObject, path: &str) -> Option<&'a mut JsonObject> {
    path.split('.').try_fold(root, |parent, name| {
        let key = match type_of(parent) {
            "object" | "nested" => "properties",
            UNSEARCHABLE => return None,
            _ => "fields",
        };
        let children = parent.entry(key).or_insert(json!({})).as_object_mut()?;
        children.entry(name).or_insert(json!({})).as_object_mut()
    })
}

/// Removes the field at `path` if it has exactly this definition, and returns whether it did.
pub(super) fn remove(root: &mut JsonObject, path: &str, definition: &Value) -> bool {
    let Some(Value::Object(children)) = root.get_mut("properties") else { return false };
    match path.split_once('.') {
        Some((name, rest)) => children
            .get_mut(name)
            .and_then(Value::as_object_mut)
            .is_some_and(|it| remove(it, rest, definition)),
        None => children.get(path) == Some(definition) && children.shift_remove(path).is_some(),
    }
}

/// Returns the fields of `new` that `old` lacks, as a mapping to add to `old`. Nothing is added to
/// an object that is disabled or not dynamic. The paths that `old` treats differently are appended
/// to `overridden`.
pub(crate) fn missing_fields(
    old: &JsonObject,
    new: &JsonObject,
    path: &str,
    overridden: &mut Vec<String>,
) -> JsonObject {
    let is_disabled = |key| old.get(key).is_some_and(|it| *it != true && *it != "true");
    let is_static = is_disabled("enabled") || is_disabled("dynamic");
    let mut added = JsonObject::new();
    for (name, field) in new.get("properties").and_then(Value::as_object).into_iter().flatten() {
        let path = join(path, name);
        let existing = old.get("properties").and_then(|it| it[name].as_object());
        match (existing, field.as_object()) {
            (None, _) if !is_static => drop(added.insert(name.clone(), field.clone())),
            (Some(old), Some(new)) if old == new => {}
            (Some(old), Some(new)) if type_of(old) == "object" && type_of(new) == "object" => {
                let inner = missing_fields(old, new, &path, overridden);
                added.extend((!inner.is_empty()).then(|| (name.clone(), inner.into())));
            }
            _ => overridden.push(path),
        }
    }
    JsonObject::from_iter((!added.is_empty()).then(|| ("properties".into(), added.into())))
}

pub(super) fn join(path: &str, name: &str) -> String {
    if path.is_empty() { name.into() } else { format!("{path}.{name}") }
}

/// Returns the paths of the fields, other than objects, that both mappings define identically.
pub(crate) fn equal_fields(one: &JsonObject, other: &JsonObject) -> Vec<String> {
    let (one, other) = (type_mappings(one), type_mappings(other));
    let other: BTreeMap<_, _> =
        other.iter().flat_map(|(_, type_mapping)| descendants(type_mapping, "")).collect();
    let fields = one.iter().flat_map(|(_, type_mapping)| descendants(type_mapping, ""));
    let equal =
        fields.filter(|(path, field)| type_of(field) != "object" && other.get(path) == Some(field));
    equal.map(|(path, _)| path).collect()
}
