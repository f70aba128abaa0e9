//! Translates the mapping of an imported index. A field that Pawl would index differently becomes
//! `unsearchable`, so that a query on it fails instead of returning different results.

use std::collections::{BTreeMap, BTreeSet};

use pawl_cluster::search::{self, MappingProblem, extend_mapping};
use serde_json::{Value, json};

use super::is_under;
use super::settings::to_raw;
use super::tree::{self, CHILD_KEYS, UNSEARCHABLE};
use crate::commands::transfer::JsonObject;

/// The translation of one type's mapping, or of a whole typeless mapping.
#[derive(Debug, Default)]
pub(crate) struct TranslatedMapping {
    pub mapping: JsonObject,
    /// The paths of the fields that became unsearchable, each with the reason.
    pub unsearchable: BTreeMap<String, String>,
    /// Other differences from the source.
    pub changes: BTreeSet<String>,
    /// The paths in `unsearchable` that `mapping` already reflects.
    replaced: BTreeSet<String>,
}

/// Whether the source index stores each document's complete `_source`.
pub(crate) fn stores_full_source(mapping: &Value) -> bool {
    let type_mappings = mapping.as_object().map(tree::type_mappings).unwrap_or_default();
    type_mappings.iter().filter_map(|(_, type_mapping)| type_mapping.get("_source")).all(|source| {
        let is_empty = |key| source.get(key).is_none_or(|it: &Value| *it == json!([]));
        source["enabled"] != false
            && source["enabled"] != "false"
            && is_empty("includes")
            && is_empty("excludes")
    })
}

/// Translates one type's mapping. `settings` are those of the target index, and `unsupported`
/// names those of the source that it lacks.
pub(crate) fn translate(
    input: JsonObject,
    settings: &JsonObject,
    unsupported: &[String],
) -> TranslatedMapping {
    // Expand dotted names into objects, as creating the index will.
    let mut mapping = JsonObject::new();
    if extend_mapping(&mut mapping, &input, None).is_err() {
        mapping = input;
    }
    if let Some(Value::Object(source)) = mapping.get_mut("_source") {
        source.retain(|_, value| *value != json!([]));
    }

    // Resolve each problem that Pawl's own mapping parser finds.
    let original = mapping.clone();
    let fields: BTreeMap<String, &JsonObject> =
        tree::descendants(&original, "").into_iter().collect();
    let mut translated = TranslatedMapping { mapping, ..TranslatedMapping::default() };
    let settings = search::SearchSettings::from_raw(&to_raw(settings));
    translated.resolve_problems(&settings, &fields);

    // A field may also depend on settings that are left out.
    for (path, field) in &fields {
        if let Some(setting) = unsupported_component(field, unsupported) {
            translated.mark_unsearchable(path, format!("it depends on the setting [{setting}]"));
        }
    }

    // If a field has lost its `copy_to`, its targets would be missing values.
    for (path, field) in &fields {
        let is_copied = !translated.unsearchable.keys().any(|it| is_under(path, it))
            && tree::field_mut(&mut translated.mapping, path)
                .is_some_and(|it| it.contains_key("copy_to"));
        let targets = field.get("copy_to").filter(|_| !is_copied).map(as_slice).unwrap_or_default();
        for target in targets.iter().filter_map(Value::as_str) {
            translated.mark_unsearchable(
                target,
                format!("it is filled by [copy_to] from [{path}], which is not copied"),
            );
        }
    }

    // An alias may refer to a field inside an object that has just become unsearchable.
    translated.replace_unsearchable();
    translated.resolve_problems(&settings, &fields);
    translated.replace_unsearchable();
    translated
}

impl TranslatedMapping {
    fn resolve_problems(
        &mut self,
        settings: &search::SearchSettings,
        fields: &BTreeMap<String, &JsonObject>,
    ) {
        let json = Value::from(self.mapping.clone()).to_string();
        for problem in search::Mapping::new(json.as_bytes(), &[], settings.clone()).problems() {
            self.resolve_problem(problem, fields);
        }
    }

    /// Removes the unsupported option, or marks its field as unsearchable.
    fn resolve_problem(
        &mut self,
        MappingProblem { json_path, error }: &MappingProblem,
        fields: &BTreeMap<String, &JsonObject>,
    ) {
        // Split a JSON path such as `properties.a.fields.b.analyzer` into the field's path, `a.b`,
        // and the option.
        let mut names = Vec::new();
        let mut rest = &json_path[..];
        while let [key, name, more @ ..] = rest
            && CHILD_KEYS.contains(&key.as_str())
        {
            names.push(name.as_str());
            rest = more;
        }
        let path = names.join(".");
        let option = rest.first().map_or("type", String::as_str);

        if path.is_empty() {
            return self.remove_root_option(option, error);
        }
        if matches!(option, "copy_to" | "fielddata") {
            // Neither option changes what a query on the field itself matches.
            tree::field_mut(&mut self.mapping, &path).map(|field| field.shift_remove(option));
            if option == "fielddata" {
                let change = "has [fielddata], which is not supported: sorting or aggregating on \
                              it returns 400";
                self.changes.insert(format!("[{path}] {change}"));
            }
            return;
        }

        let reason = match fields.get(&path).and_then(|field| field.get(option)) {
            Some(Value::String(value)) => format!("[{option}: {value:.80}] is not supported"),
            Some(value) => format!("[{option}: {:.80}] is not supported", value.to_string()),
            None => error.to_string(),
        };
        self.mark_unsearchable(&path, reason);
    }

    fn remove_root_option(&mut self, option: &str, error: &search::Error) {
        let value = self.mapping.shift_remove(option).unwrap_or_default();
        match option {
            "runtime" | "derived" => {
                for path in value.as_object().into_iter().flat_map(JsonObject::keys) {
                    self.mark_unsearchable(path, format!("[{option}] fields are not supported"));
                }
            }
            "dynamic_templates" => {
                self.changes.insert(format!(
                    "[dynamic_templates] would be left out, and new fields get the default types: {error}"
                ));
            }
            _ => drop(
                self.changes
                    .insert(format!("[{option}] would be left out of the mapping: {error}")),
            ),
        }
    }

    fn mark_unsearchable(&mut self, path: &str, reason: String) {
        self.unsearchable.entry(path.into()).or_insert(reason);
    }

    /// Replaces the definition of each marked field with the type `unsearchable`. That removes the
    /// field's multi-fields, so they are reported too.
    fn replace_unsearchable(&mut self) {
        for (path, reason) in std::mem::take(&mut self.unsearchable) {
            if self.replaced.contains(&path) {
                self.unsearchable.insert(path, reason);
                continue;
            }
            let Some(field) = tree::field_mut(&mut self.mapping, &path) else { continue };
            let multi_fields = field.get("fields").and_then(Value::as_object).into_iter().flatten();
            self.unsearchable
                .extend(multi_fields.map(|(name, _)| (format!("{path}.{name}"), reason.clone())));
            *field = JsonObject::from_iter([
                ("type".into(), UNSEARCHABLE.into()),
                ("reason".into(), reason.clone().into()),
            ]);
            self.unsearchable.insert(path, reason);
        }
        self.replaced = self.unsearchable.keys().cloned().collect();
    }
}

/// Returns an analyzer, normalizer or similarity that the field uses, explicitly or as the index's
/// default, and whose defining settings are left out.
fn unsupported_component(field: &JsonObject, unsupported: &[String]) -> Option<String> {
    let named = |key: &str| field.get(key).and_then(Value::as_str);
    let mut used =
        Vec::from_iter(named("normalizer").map(|name| format!("analysis.normalizer.{name}")));
    if tree::type_of(field) == "text" {
        let for_search = named("search_analyzer").or(named("analyzer")).unwrap_or("default_search");
        let analyzers = [
            named("analyzer").unwrap_or("default"),
            for_search,
            named("search_quote_analyzer").unwrap_or(for_search),
        ];
        used.extend(analyzers.map(|name| format!("analysis.analyzer.{name}")));
        used.push(format!("similarity.{}", named("similarity").unwrap_or("default")));
    }
    used.into_iter().find(|component| unsupported.iter().any(|name| is_under(name, component)))
}

fn as_slice(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn translated(input: Value, unsupported: &[&str]) -> TranslatedMapping {
        let unsupported = Vec::from_iter(unsupported.iter().map(|name| name.to_string()));
        let translated =
            translate(input.as_object().unwrap().clone(), &JsonObject::new(), &unsupported);
        let json = Value::from(translated.mapping.clone()).to_string();
        let parsed = search::Mapping::new(json.as_bytes(), &[], search::SearchSettings::default());
        assert_eq!(parsed.problems(), []);
        translated
    }

    fn paths(translated: &TranslatedMapping) -> Vec<&str> {
        translated.unsearchable.keys().map(String::as_str).collect()
    }

    #[test]
    fn exactly_the_fields_that_would_be_indexed_differently_become_unsearchable() {
        let keyword = json!({ "type": "keyword" });
        let input = json!({
            "dynamic_templates": [{}],
            "runtime": { "day": keyword, "shadowed": keyword },
            "properties": {
                "at": { "type": "integer_range" },
                "body": { "type": "text", "analyzer": "kuromoji", "copy_to": ["all", "extra.words"], "fields": { "raw": keyword } },
                "name": { "type": "text", "copy_to": "names", "fields": { "hint": { "type": "completion" } } },
                "all": { "type": "text", "fields": { "raw": keyword } },
                "lines": { "type": "nested", "subobjects": false, "properties": { "sku": { "type": "keyword", "copy_to": "skus" } } },
                "parts": { "type": "passthrough", "properties": { "id": keyword } },
                "part": { "type": "alias", "path": "parts.id" },
                "shadowed": keyword,
                "tags": { "type": "text", "fielddata": true },
                "user.home": { "type": "geo_shape" },
            },
        });
        let result = translated(input, &[]);
        let expected = "all all.raw at body body.raw day extra.words lines name.hint part parts shadowed skus user.home";
        assert_eq!(paths(&result).join(" "), expected);
        let fields = &result.mapping["properties"];
        let reason = "[analyzer: kuromoji] is not supported";
        assert_eq!(fields["body"], json!({ "type": "unsearchable", "reason": reason }));
        assert_eq!(
            (&fields["name"]["type"], &fields["tags"]),
            (&json!("text"), &json!({ "type": "text" }))
        );
        assert_eq!(result.changes.len(), 2);
    }

    #[test]
    fn a_default_or_a_redefined_component_affects_the_fields_that_use_it() {
        let input = json!({ "properties": {
            "plain": { "type": "text" },
            "spaced": { "type": "text", "analyzer": "whitespace" },
            "code": { "type": "keyword", "normalizer": "lowercase" },
            "id": { "type": "keyword" },
        }});
        for (setting, expected) in [
            ("analysis.analyzer.default.type", &["plain"][..]),
            ("analysis.analyzer.default_search.type", &["plain"]),
            ("analysis.analyzer.whitespace.filter", &["spaced"]),
            ("analysis.normalizer.lowercase.filter", &["code"]),
            ("similarity.default.b", &["plain", "spaced"]),
            ("analysis.analyzer.default_like.type", &[]),
        ] {
            assert_eq!(paths(&translated(input.clone(), &[setting])), expected, "{setting}");
        }
    }

    #[test]
    fn a_pruned_source_is_found_with_and_without_types() {
        for (source, is_full) in [
            (json!({ "enabled": true, "excludes": [] }), true),
            (json!({ "enabled": false }), false),
            (json!({ "excludes": ["blob"] }), false),
            (json!({ "includes": ["a.*"] }), false),
        ] {
            let type_mapping = json!({ "_source": source, "properties": {} });
            for mapping in
                [json!({ "item": type_mapping }), json!({ "_doc": type_mapping }), type_mapping]
            {
                assert_eq!(stores_full_source(&mapping), is_full, "{mapping}");
            }
        }
    }
}
