//! Merges the mappings of an index's templates and of its request, as JSON.

use pawl_proto::rejection::Reason;
use pawl_search::is_typed_mapping;
use serde_json::{Map, Value, json};

type JsonObject = Map<String, Value>;

/// Fields deeper than this are not merged, which bounds the recursion. No valid mapping has any.
const MAX_MERGED_DEPTH: usize = crate::limits::MAX_JSON_DEPTH;

/// How a later mapping overrides an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum MergeRule {
    /// Objects merge at every level, even the options of one field. The later mapping's dynamic
    /// templates are tried first.
    Legacy,
    /// A field replaces the earlier field of its name, unless both are objects. A dynamic template
    /// replaces the one of its name, and a new one is tried last.
    Composable,
}

/// Merges mappings, of which later ones override earlier ones. The result has types if the last
/// mapping has.
pub(super) fn merge(mut mappings: Vec<JsonObject>, rule: MergeRule) -> Result<JsonObject, Reason> {
    mappings.retain(|it| !it.is_empty());
    if mappings.len() < 2 {
        return Ok(mappings.pop().unwrap_or_default());
    }
    let last = mappings.last().filter(|it| is_typed_mapping(it));
    let types: Vec<String> = last.into_iter().flat_map(|it| it.keys().cloned()).collect();
    let merge_type = |old: &mut JsonObject, new| match rule {
        MergeRule::Legacy => merge_deeply(old, new),
        MergeRule::Composable => merge_object_field(old, new, 0),
    };

    let mut merged = JsonObject::new();
    for mapping in mappings {
        match (is_typed_mapping(&mapping), types.is_empty()) {
            (false, true) => merge_type(&mut merged, mapping),
            (false, false) => {
                types.iter().for_each(|it| merge_type(child(&mut merged, it), mapping.clone()))
            }
            (true, true) if mapping.len() > 1 => {
                return Err(Reason::Malformed(
                    "a mapping with several types cannot be merged with one that has none".into(),
                ));
            }
            (true, is_typeless) => {
                for (name, fields) in mapping {
                    let Value::Object(fields) = fields else { continue };
                    let target = if is_typeless { &mut merged } else { child(&mut merged, &name) };
                    merge_type(target, fields);
                }
            }
        }
    }
    Ok(merged)
}

fn merge_deeply(old: &mut JsonObject, new: JsonObject) {
    for (key, new) in new {
        match (old.get_mut(&key), new) {
            (Some(Value::Object(old)), Value::Object(new)) => merge_deeply(old, new),
            (Some(Value::Array(old)), Value::Array(new)) => merge_legacy_lists(old, new),
            (_, new) => drop(old.insert(key, new)),
        }
    }
}

fn merge_legacy_lists(old: &mut Vec<Value>, mut new: Vec<Value>) {
    if !old.iter().chain(&new).all(|item| entry_name(item).is_some()) {
        new.retain(|item| !old.contains(item));
        old.extend(new);
        return;
    }
    let mut earlier = by_name(std::mem::take(old));
    for (name, item) in by_name(new) {
        old.push(match (earlier.insert(name, Value::Null), item) {
            (Some(Value::Object(mut merged)), Value::Object(item)) => {
                merge_deeply(&mut merged, item);
                merged.into()
            }
            (_, item) => item,
        });
    }
    old.extend(earlier.into_values().filter(|item| !item.is_null()));
}

fn merge_object_field(old: &mut JsonObject, new: JsonObject, depth: usize) {
    for (key, new) in new {
        match (key.as_str(), old.get_mut(&key), new) {
            ("properties", _, Value::Object(fields)) => {
                let properties = child(old, "properties");
                for (name, field) in fields {
                    merge_field(properties, &name, field, depth + 1);
                }
            }
            ("_meta", Some(Value::Object(old)), Value::Object(new)) => merge_meta(old, new),
            ("dynamic_templates", Some(Value::Array(old)), Value::Array(new))
                if old.iter().chain(&new).all(|item| entry_name(item).is_some()) =>
            {
                *old = by_name(old.drain(..).chain(new)).into_values().collect();
            }
            (.., new) => drop(old.insert(key, new)),
        }
    }
}

fn merge_field(properties: &mut JsonObject, name: &str, field: Value, depth: usize) {
    if depth > MAX_MERGED_DEPTH {
        properties.insert(name.into(), field);
        return;
    }
    // A name with dots is shorthand for nested objects.
    let (name, field) = match name.split_once('.') {
        Some((parent, rest)) => {
            let inner = JsonObject::from_iter([(rest.to_owned(), field)]);
            (parent, Value::from_iter([("properties", inner)]))
        }
        None => (name, field),
    };
    match field {
        Value::Object(field) if is_object_field(&field) => {
            let old = child(properties, name);
            if !is_object_field(old) {
                old.clear();
            }
            merge_object_field(old, field, depth);
        }
        field => drop(properties.insert(name.into(), field)),
    }
}

fn merge_meta(old: &mut JsonObject, new: JsonObject) {
    for (key, new) in new {
        match (old.get_mut(&key), new) {
            (Some(Value::Object(old)), Value::Object(new)) => merge_meta(old, new),
            (_, new) => drop(old.insert(key, new)),
        }
    }
}

fn is_object_field(field: &JsonObject) -> bool {
    field.get("type").is_none_or(|it| it == "object" || it == "nested")
}

/// The name of a list item such as a dynamic template, which is an object with a single key.
fn entry_name(item: &Value) -> Option<&String> {
    item.as_object().filter(|it| it.len() == 1)?.keys().next()
}

/// Indexes such items by name, in order. A repeated name keeps its first position.
fn by_name(items: impl IntoIterator<Item = Value>) -> JsonObject {
    items.into_iter().filter_map(|item| Some((entry_name(&item)?.clone(), item))).collect()
}

/// Returns the object under `key`, which replaces any other value there.
fn child<'a>(parent: &'a mut JsonObject, key: &str) -> &'a mut JsonObject {
    let value = parent.entry(key).or_insert(Value::Null);
    if !value.is_object() {
        *value = json!({});
    }
    value.as_object_mut().expect("it is an object now")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(rule: MergeRule, mappings: &[&Value]) -> Value {
        let mappings = mappings.iter().map(|it| it.as_object().unwrap().clone());
        merge(mappings.collect(), rule).unwrap().into()
    }

    #[test]
    fn the_rules_differ_in_the_options_of_a_field_and_the_order_of_dynamic_templates() {
        let earlier = json!({
            "dynamic_templates": [{ "a": { "match": "a*" } }, { "b": {} }],
            "properties": { "f": { "type": "keyword", "ignore_above": 5 } },
        });
        let later = json!({
            "dynamic_templates": [{ "c": {} }, { "a": { "unmatch": "ab" } }],
            "properties": { "f": { "type": "keyword" } },
        });
        assert_eq!(
            merged(MergeRule::Legacy, &[&earlier, &later]),
            json!({
                "dynamic_templates":
                    [{ "c": {} }, { "a": { "match": "a*", "unmatch": "ab" } }, { "b": {} }],
                "properties": earlier["properties"],
            })
        );
        assert_eq!(
            merged(MergeRule::Composable, &[&earlier, &later]),
            json!({
                "dynamic_templates": [{ "a": { "unmatch": "ab" } }, { "b": {} }, { "c": {} }],
                "properties": later["properties"],
            })
        );
    }

    #[test]
    fn the_last_mapping_decides_whether_the_result_has_types() {
        let typed = json!({ "_doc": { "dynamic": false } });
        let typeless = json!({ "date_detection": false });
        let both = json!({ "dynamic": false, "date_detection": false });
        assert_eq!(merged(MergeRule::Legacy, &[&typed, &typeless]), both);
        assert_eq!(merged(MergeRule::Legacy, &[&typeless, &typed]), json!({ "_doc": both }));
    }
}
