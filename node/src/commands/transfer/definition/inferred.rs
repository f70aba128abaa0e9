//! Preserves which numeric fields of a Pawl index were inferred rather than declared.
//!
//! A mapping shows both kinds in the same way, but they behave differently: a fraction widens an
//! inferred `long`, and is truncated in a declared one. So a definition lists the inferred fields
//! under [`KEY`], by path and type.

use std::collections::BTreeSet;

use pawl_proto::inferred_field::Type;
use pawl_proto::{Index, InferredField};
use serde_json::{Value, json};

use super::tree;
use crate::commands::transfer::JsonObject;

pub(crate) const KEY: &str = "inferred";

/// Returns the value for [`KEY`]: the type of each numeric field that is inferred and not also
/// declared.
pub(crate) fn list(index: &Index) -> Value {
    let type_mappings =
        tree::type_mappings(&serde_json::from_slice(&index.mapping).unwrap_or_default());
    let declared: Vec<_> = type_mappings
        .iter()
        .flat_map(|(_, type_mapping)| tree::descendants(type_mapping, ""))
        .collect();
    let numbers = index.inferred.iter().filter(|field| mapping_type(field.r#type()).is_some());
    let numbers = numbers.filter(|field| declared.iter().all(|(path, _)| *path != field.path));
    // A widened field has a second, later entry, which replaces the first.
    numbers.map(|field| (field.path.clone(), field.r#type().as_str_name())).collect()
}

/// Removes the listed fields from a mapping, and returns them as inferred fields. A field whose
/// mapping has been edited stays declared.
pub(crate) fn extract(mapping: &mut JsonObject, listed: &Value) -> Vec<InferredField> {
    let extract_field = |(path, name): (&String, &Value)| {
        let kind = Type::from_str_name(name.as_str()?)?;
        let field =
            InferredField { path: path.clone(), r#type: kind.into(), ..InferredField::default() };
        tree::remove(mapping, path, &json!({ "type": mapping_type(kind)? })).then_some(field)
    };
    listed.as_object().into_iter().flatten().filter_map(extract_field).collect()
}

/// Returns the paths of the fields that could be an inferred `long`: those with no other options.
pub(crate) fn plain_longs(mapping: &Value) -> BTreeSet<String> {
    let type_mappings = mapping.as_object().map(tree::type_mappings).unwrap_or_default();
    let fields =
        type_mappings.iter().flat_map(|(_, type_mapping)| tree::descendants(type_mapping, ""));
    let longs = fields.filter(|(_, field)| field.len() == 1 && tree::type_of(field) == "long");
    longs.map(|(path, _)| path).collect()
}

/// Returns the paths in `value` that hold a number with a fraction, including numbers in strings.
pub(crate) fn fractions(value: &Value, path: &str) -> Vec<String> {
    let number = match value {
        Value::Object(object) => {
            let inner = |(name, it): (&String, _)| fractions(it, &tree::join(path, name));
            return object.iter().flat_map(inner).collect();
        }
        Value::Array(items) => return items.iter().flat_map(|it| fractions(it, path)).collect(),
        Value::String(text) => text.parse().ok(),
        other => other.as_f64(),
    };
    Vec::from_iter(number.filter(|it| it.fract().abs() > 0.0).map(|_| path.into()))
}

fn mapping_type(kind: Type) -> Option<&'static str> {
    match kind {
        Type::Long | Type::LargeLong => Some("long"),
        Type::Double => Some("double"),
        _ => None,
    }
}
