//! Translates the settings of an imported index.

use std::collections::BTreeMap;

use serde_json::Value;

use super::analysis::{component_of, unsupported_components};
use crate::commands::transfer::JsonObject;
use crate::commands::transfer::report::{ImportReport, Severity};
use crate::http::check_setting;

/// Prefixes of the settings that control how the source operates an index, and affect no result.
/// They are never copied: a write block, for example, would stop the import itself.
const OPERATIONAL_SETTINGS: &str = "allocation blocks check_on_startup codec compound_format \
    creation_date_string format frozen indexing knn lifecycle load_fixed_bitset_filters_eagerly \
    mapping.field_name_length.limit max_refresh_listeners max_rescore_window max_script_fields merge \
    number_of_replicas number_of_routing_shards number_of_search_replicas \
    opendistro.index_state_management plugins.index_state_management priority queries.cache \
    remote_store replication requests.cache routing.allocation routing.rebalance search shard \
    soft_deletes store translog unassigned verified_before_close verified_read_only warmer write";

/// An index's settings, named without the `index.` prefix.
#[derive(Debug, Default)]
pub(crate) struct TranslatedSettings {
    pub supported: JsonObject,
    /// The names of the settings that Pawl does not support.
    pub unsupported: Vec<String>,
}

pub(crate) fn translate(
    input: &Value,
    index: &str,
    report: &mut ImportReport,
) -> TranslatedSettings {
    let mut settings = TranslatedSettings::default();
    for (name, value) in flatten(input) {
        if OPERATIONAL_SETTINGS.split_whitespace().any(|prefix| is_under(&name, prefix)) {
            let message = "settings that only concern the source's operation are left out";
            report.add_item(Severity::Notice, index, message, &name);
            continue;
        }
        match check_setting(&name, &value) {
            Ok(true) => drop(settings.supported.insert(name, value)),
            Ok(false) => {}
            Err(reason) => {
                report_unsupported(&name, &value, &reason, index, report);
                settings.unsupported.push(name);
            }
        }
    }

    for (component, reason) in unsupported_components(&to_raw(&settings.supported)) {
        settings.supported.retain(|name, _| !is_under(name, &component));
        report_unsupported(&component, &Value::Null, &reason, index, report);
        settings.unsupported.push(component);
    }
    settings
}

/// Converts flat settings to the form in which an index stores them.
pub(crate) fn to_raw(settings: &JsonObject) -> BTreeMap<String, String> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    settings.iter().map(|(name, value)| (name.clone(), text(value))).collect()
}

fn report_unsupported(
    name: &str,
    value: &Value,
    reason: &str,
    index: &str,
    report: &mut ImportReport,
) {
    let component = component_of(name);
    match name {
        "default_pipeline" | "final_pipeline" => {
            let message =
                "Pawl has no ingest pipelines, so clients must do this work on new documents";
            report.add_item(Severity::Change, index, message, format!("{name} {value}"));
        }
        _ if is_under(name, "analysis") || is_under(name, "similarity") => {
            // A default component also affects future fields. Any other component matters only to
            // the fields that use it, which are reported separately.
            let (severity, message) = match component.rsplit('.').next() {
                Some("default" | "default_search" | "default_search_quoted") => {
                    (Severity::Change, "new fields would get Pawl's defaults instead of")
                }
                _ => (Severity::Notice, "these analysis and similarity settings are left out"),
            };
            report.add_item(severity, index, message, format!("{component} ({reason})"));
        }
        _ => report.add(Severity::Change, index, format!("[{name}] would be left out: {reason}")),
    }
}

/// Whether a dotted name is `prefix` or lies below it.
pub(crate) fn is_under(name: &str, prefix: &str) -> bool {
    name.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// Converts flat or nested settings to a map of dotted names, without the `index.` prefix.
pub(crate) fn flatten(settings: &Value) -> JsonObject {
    let mut flat = JsonObject::new();
    for (name, value) in settings.as_object().into_iter().flatten() {
        let entries = match value {
            Value::Object(_) => flatten(value)
                .into_iter()
                .map(|(inner, it)| (format!("{name}.{inner}"), it))
                .collect(),
            _ => vec![(name.clone(), value.clone())],
        };
        for (name, value) in entries {
            flat.insert(name.strip_prefix("index.").unwrap_or(&name).into(), value);
        }
    }
    flat
}
