//! Parses, validates and renders index settings. Clients may send them nested or with dotted names,
//! and with or without the `index.` prefix.

use std::collections::BTreeMap;

use pawl_cluster::Catalog;
use pawl_cluster::limits::{
    MAX_INDEX_SETTINGS, MAX_REPLICAS, MAX_SETTING_NAME_BYTES, MAX_SHARDS_PER_INDEX,
};
use pawl_cluster::search::matches_pattern;
use pawl_proto::{Index, IndexSettings};
use serde_json::{Map, Value};

use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::json::FieldFilter;
use crate::http::wire::params::{Params, closest_match, parse_duration, split_list};

const SHARDS: &str = "number_of_shards";
const LOCK_DOCUMENTS: &str = "lock_documents";
const KNOWN_SETTINGS: [&str; 13] = [
    SHARDS,
    "number_of_replicas",
    "gc_deletes",
    "idempotency_window",
    LOCK_DOCUMENTS,
    "refresh_interval",
    "max_result_window",
    "max_terms_count",
    "mapping.total_fields.limit",
    "mapping.coerce",
    "mapping.ignore_malformed",
    "blocks.write",
    "query.default_field",
];
/// Settings that cannot affect any result. They tune Lucene's files and caches, or configure a
/// feature that Pawl rejects when it is used. They are stored as given, so that an existing index
/// definition works unchanged.
const NO_EFFECT_SETTINGS: &str = "analysis.* codec codec.* highlight.* mapping.nested_fields.limit \
    mapping.nested_objects.limit max_docvalue_fields_search max_inner_result_window max_ngram_diff \
    max_regex_length max_rescore_window max_script_fields max_shingle_diff max_slices_per_scroll \
    merge.* number_of_routing_shards priority queries.cache.enabled replication.type \
    requests.cache.enable routing.allocation.include._tier_preference \
    search.concurrent_segment_search.* search.idle.after similarity.* soft_deletes.* store.preload \
    store.type translog.*";
/// Settings that Pawl does not implement. Each is accepted only as null, or with one of the listed
/// values, which describe what Pawl does anyway.
const UNSUPPORTED_SETTINGS: &[(&str, &[&str])] = &[
    ("auto_expand_replicas", &["false"]),
    ("blocks.*", &["false"]),
    ("default_pipeline", &["_none"]),
    ("final_pipeline", &["_none"]),
    ("hidden", &["false"]),
    ("indexing.*", &["-1"]),
    ("mapping.depth.limit", &["20"]),
    ("mapping.*", &[]),
    ("mode", &["standard"]),
    ("query.*", &[]),
    ("routing.*", &["all", "-1", ""]),
    ("search.*", &["-1"]),
    ("unassigned.*", &[]),
    ("write.wait_for_active_shards", &["1"]),
];
/// Settings that a cluster generates to describe an index. They are ignored in a request, so that
/// one index's settings can be used to create another.
const READ_ONLY_SETTINGS: &str = "creation_date provided_name uuid version history resize";

/// The settings in a request.
#[derive(Debug, Default)]
pub(super) struct ParsedSettings {
    pub shards: Option<u32>,
    pub values: IndexSettings,
    /// The name of every setting in the request, including those set to null.
    pub names: Vec<String>,
}

impl ParsedSettings {
    pub fn parse(settings: Map<String, Value>) -> Result<Self> {
        let mut flat = BTreeMap::new();
        flatten("", settings, &mut flat)?;
        if flat.len() > MAX_INDEX_SETTINGS {
            return Err(ApiError::illegal_argument(format!(
                "an index may have at most {MAX_INDEX_SETTINGS} settings"
            )));
        }

        let mut parsed = Self::default();
        for (name, value) in flat {
            if READ_ONLY_SETTINGS.split(' ').any(|it| name.split('.').next() == Some(it)) {
                continue;
            }
            check_supported(&name, value.as_deref())?;
            if let Some(value) = value {
                parsed.set(&name, &value)?;
                parsed.values.raw.insert(name.clone(), value);
            }
            parsed.names.push(name);
        }
        Ok(parsed)
    }

    /// Validates an update of settings. The settings that determine where documents are stored
    /// cannot change.
    pub fn check_dynamic(&self) -> Result<()> {
        match self.names.iter().find(|name| [SHARDS, LOCK_DOCUMENTS].contains(&name.as_str())) {
            Some(name) => Err(ApiError::illegal_argument(format!(
                "Can't update non dynamic settings [[index.{name}]]"
            ))),
            None if self.names.is_empty() => {
                Err(ApiError::validation_failed("no settings to update"))
            }
            None => Ok(()),
        }
    }

    fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let parse_error = |expected: String| {
            ApiError::illegal_argument(format!(
                "Failed to parse value [{value}] for setting [index.{name}], must be {expected}"
            ))
        };
        let count = |low: u32, high: u32| {
            let count = value.parse().ok().filter(|count| (low..=high).contains(count));
            count.ok_or_else(|| parse_error(format!("from {low} to {high}")))
        };
        let millis = || {
            let millis = parse_duration(value).map(|duration| duration.as_millis() as u64);
            millis.ok_or_else(|| parse_error("a number and a unit, such as 60s".into()))
        };
        let flag = || value.parse().map_err(|_| parse_error("true or false".into()));
        match name {
            SHARDS => self.shards = Some(count(1, MAX_SHARDS_PER_INDEX)?),
            "number_of_replicas" => self.values.replicas = Some(count(0, MAX_REPLICAS)?),
            "gc_deletes" => self.values.gc_deletes_ms = Some(millis()?),
            "idempotency_window" => self.values.idempotency_window_ms = Some(millis()?),
            "refresh_interval" if value == "-1" => self.values.refresh_interval_ms = Some(u64::MAX),
            "refresh_interval" => self.values.refresh_interval_ms = Some(millis()?),
            LOCK_DOCUMENTS => self.values.lock_documents = flag()?,
            "blocks.write" => self.values.blocks_writes = Some(flag()?),
            _ => pawl_cluster::search::SearchSettings::default().set(name, value)?,
        }
        Ok(())
    }
}

/// Rejects a setting that Pawl would otherwise acknowledge and then not honour.
fn check_supported(name: &str, value: Option<&str>) -> Result<()> {
    let is_named = |pattern: &str| matches_pattern(pattern, name);
    let is_noop = |(pattern, noop_values): &(&str, &[&str])| {
        is_named(pattern) && value.is_none_or(|value| noop_values.contains(&value))
    };
    if KNOWN_SETTINGS.contains(&name)
        || NO_EFFECT_SETTINGS.split(' ').any(is_named)
        || UNSUPPORTED_SETTINGS.iter().any(is_noop)
    {
        return Ok(());
    }
    let hint = closest_match(name, &KNOWN_SETTINGS)
        .map(|known| format!("; did you mean [index.{known}]?"));
    Err(ApiError::unsupported(format!("the setting [index.{name}]{}", hint.unwrap_or_default())))
}

/// Validates one setting. Returns whether an index would store it, which is false for a read-only
/// setting.
pub(crate) fn check_setting(name: &str, value: &Value) -> std::result::Result<bool, String> {
    let parsed = ParsedSettings::parse(Map::from_iter([(name.into(), value.clone())]));
    parsed.map(|parsed| !parsed.names.is_empty()).map_err(|error| error.reason().into())
}

/// Flattens nested objects into dotted names, without the `index.` prefix.
fn flatten(
    prefix: &str,
    object: Map<String, Value>,
    flat: &mut BTreeMap<String, Option<String>>,
) -> Result<()> {
    for (name, value) in object {
        let name = format!("{prefix}{name}");
        if name.len() > MAX_SETTING_NAME_BYTES {
            return Err(ApiError::illegal_argument(format!(
                "the name of a setting is longer than {MAX_SETTING_NAME_BYTES} bytes"
            )));
        }
        let text = match value {
            Value::Object(inner) => {
                flatten(&format!("{name}."), inner, flat)?;
                continue;
            }
            Value::Null => None,
            Value::Array(items) => {
                Some(Value::from_iter(items.into_iter().map(as_text)).to_string())
            }
            other => Some(as_text(other)),
        };
        let name = name.strip_prefix("index.").unwrap_or(&name);

        if flat.insert(name.to_owned(), text).is_some() {
            return Err(ApiError::illegal_argument(format!(
                "the setting [index.{name}] is given twice"
            )));
        }
    }
    Ok(())
}

fn as_text(value: Value) -> String {
    if let Value::String(text) = value { text } else { value.to_string() }
}

/// Returns an index's settings, keyed by their names without the `index.` prefix.
pub(super) fn flat_settings(index: &Index, catalog: &Catalog) -> BTreeMap<String, String> {
    let computed = [
        (SHARDS, index.shards.len().to_string()),
        ("number_of_replicas", (catalog.configured_copies(index) - 1).to_string()),
        ("provided_name", index.name.clone()),
        ("creation_date", index.created_ms.to_string()),
        ("uuid", index.id.to_string()),
    ];
    index
        .settings
        .raw
        .clone()
        .into_iter()
        .chain(computed.map(|(name, text)| (name.into(), text)))
        .collect()
}

/// Which settings to return, and whether to nest them.
pub(super) struct SettingsFormat {
    name_filter: Option<FieldFilter>,
    is_flat: bool,
}

impl SettingsFormat {
    /// `name_filter` is a list of names, which may have wildcards.
    pub fn from_params(name_filter: Option<&str>, params: &mut Params<'_>) -> Result<Self> {
        if params.flag("include_defaults")? == Some(true) {
            return Err(ApiError::unsupported("include_defaults"));
        }
        let name_filter = name_filter
            .filter(|it| *it != "_all")
            .map(|it| FieldFilter::for_source(split_list(it), Vec::new()));
        let is_flat = params.flag("flat_settings")?.unwrap_or(false);
        Ok(Self {
            name_filter: name_filter.transpose().map_err(ApiError::illegal_argument)?,
            is_flat,
        })
    }

    /// Renders the settings as Elasticsearch does, with numbers as strings.
    pub fn render(&self, index: &Index, catalog: &Catalog) -> Value {
        let mut entries: BTreeMap<_, _> = flat_settings(index, catalog)
            .into_iter()
            .map(|(name, text)| (format!("index.{name}"), text))
            .collect();
        if let Some(name_filter) = &self.name_filter {
            let all = serde_json::to_vec(&entries).expect("strings are JSON");
            entries = serde_json::from_slice(&name_filter.apply(&all))
                .expect("a filter only drops fields");
        }

        let mut settings = Value::Object(Map::new());
        for (name, text) in entries {
            let parts = name.splitn(if self.is_flat { 1 } else { usize::MAX }, '.');
            let node = parts.fold(&mut settings, |node, part| {
                if !node.is_object() {
                    *node = Value::Object(Map::new());
                }
                &mut node[part]
            });
            *node = serde_json::from_str::<Vec<String>>(&text).map_or(text.into(), Value::from);
        }
        settings
    }
}
