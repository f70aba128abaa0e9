//! The settings of an index, in any of the shapes that clients send them.

use std::collections::BTreeMap;

use pawl_cluster::Catalog;
use pawl_cluster::limits::{INDEX_REPLICAS, INDEX_SETTINGS, INDEX_SHARDS, SETTING_NAME_BYTES};
use pawl_cluster::search::matches_pattern;
use pawl_proto::{Index, Settings};
use serde_json::{Map, Value};

use super::error::{ApiError, Result};
use super::json::Filter;
use super::params::{Params, nearest, parse_duration, split_list};

const SHARDS: &str = "number_of_shards";
const LOCK_DOCUMENTS: &str = "lock_documents";
const KNOWN: [&str; 13] = [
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
/// Settings that can change no result. They tune Lucene's files and caches, or concern a feature
/// that Pawl refuses where it is used. They are kept as given, so that an existing definition can be
/// used as it is.
const INERT: &str = "analysis.* codec codec.* highlight.* mapping.nested_fields.limit \
    mapping.nested_objects.limit max_docvalue_fields_search max_inner_result_window max_ngram_diff \
    max_regex_length max_rescore_window max_script_fields max_shingle_diff max_slices_per_scroll \
    merge.* number_of_routing_shards priority queries.cache.enabled replication.type \
    requests.cache.enable routing.allocation.include._tier_preference \
    search.concurrent_segment_search.* search.idle.after similarity.* soft_deletes.* store.preload \
    store.type translog.*";
/// Settings that Pawl does not act on. Each is accepted as null, and with those values that ask for
/// what Pawl does anyway.
const UNSUPPORTED: &[(&str, &[&str])] = &[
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
/// What a cluster says of an index. A copy of the index gets its own.
const DESCRIPTIVE: &str = "creation_date provided_name uuid version history resize";

/// Settings as a request gives them.
#[derive(Debug, Default)]
pub(super) struct Given {
    pub shards: Option<u32>,
    pub values: Settings,
    /// Every name that was given, also as null.
    pub names: Vec<String>,
}

impl Given {
    pub fn parse(settings: Map<String, Value>) -> Result<Self> {
        let mut flat = BTreeMap::new();
        flatten("", settings, &mut flat)?;
        if flat.len() > INDEX_SETTINGS {
            return Err(ApiError::illegal(format!("an index may have {INDEX_SETTINGS} settings")));
        }
        let mut given = Self::default();
        for (name, value) in flat {
            if DESCRIPTIVE.split(' ').any(|it| name.split('.').next() == Some(it)) {
                continue;
            }
            check_supported(&name, value.as_deref())?;
            if let Some(value) = value {
                given.set(&name, &value)?;
                given.values.given.insert(name.clone(), value);
            }
            given.names.push(name);
        }
        Ok(given)
    }

    /// Refuses settings that decide where documents are.
    pub fn check_dynamic(&self) -> Result<()> {
        match self.names.iter().find(|name| [SHARDS, LOCK_DOCUMENTS].contains(&name.as_str())) {
            Some(name) => Err(ApiError::illegal(format!(
                "Can't update non dynamic settings [[index.{name}]]"
            ))),
            None if self.names.is_empty() => Err(ApiError::invalid("no settings to update")),
            None => Ok(()),
        }
    }

    fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let refuse = |expected: String| {
            ApiError::illegal(format!(
                "Failed to parse value [{value}] for setting [index.{name}], must be {expected}"
            ))
        };
        let count = |low: u32, high: u32| {
            let count = value.parse().ok().filter(|count| (low..=high).contains(count));
            count.ok_or_else(|| refuse(format!("from {low} to {high}")))
        };
        let millis = || {
            let millis = parse_duration(value).map(|duration| duration.as_millis() as u64);
            millis.ok_or_else(|| refuse("a number and a unit, such as 60s".into()))
        };
        let flag = || value.parse().map_err(|_| refuse("true or false".into()));
        match name {
            SHARDS => self.shards = Some(count(1, INDEX_SHARDS)?),
            "number_of_replicas" => self.values.replicas = Some(count(0, INDEX_REPLICAS)?),
            "gc_deletes" => self.values.gc_deletes_ms = Some(millis()?),
            "idempotency_window" => self.values.idempotency_window_ms = Some(millis()?),
            "refresh_interval" if value == "-1" => self.values.refresh_interval_ms = Some(u64::MAX),
            "refresh_interval" => self.values.refresh_interval_ms = Some(millis()?),
            LOCK_DOCUMENTS => self.values.lock_documents = flag()?,
            "blocks.write" => self.values.blocks_writes = Some(flag()?),
            _ => pawl_cluster::search::Settings::default().set(name, value)?,
        }
        Ok(())
    }
}

/// Refuses a setting that would be acknowledged and then not have its effect.
fn check_supported(name: &str, value: Option<&str>) -> Result<()> {
    let is_named = |pattern: &str| matches_pattern(pattern, name);
    let asks_for_nothing = |(pattern, usual): &(&str, &[&str])| {
        is_named(pattern) && value.is_none_or(|value| usual.contains(&value))
    };
    if KNOWN.contains(&name)
        || INERT.split(' ').any(is_named)
        || UNSUPPORTED.iter().any(asks_for_nothing)
    {
        return Ok(());
    }
    let hint = nearest(name, &KNOWN).map(|known| format!("; did you mean [index.{known}]?"));
    Err(ApiError::unsupported(format!("the setting [index.{name}]{}", hint.unwrap_or_default())))
}

/// Whether an index could be given this setting, and would keep it.
pub(crate) fn check_setting(name: &str, value: &Value) -> std::result::Result<bool, String> {
    let given = Given::parse(Map::from_iter([(name.into(), value.clone())]));
    given.map(|given| !given.names.is_empty()).map_err(|error| error.reason().into())
}

/// Turns nested objects into dotted names, without `index.` before them.
fn flatten(
    prefix: &str,
    object: Map<String, Value>,
    flat: &mut BTreeMap<String, Option<String>>,
) -> Result<()> {
    for (name, value) in object {
        let name = format!("{prefix}{name}");
        if name.len() > SETTING_NAME_BYTES {
            return Err(ApiError::illegal(format!(
                "the name of a setting is longer than {SETTING_NAME_BYTES} bytes"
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
            return Err(ApiError::illegal(format!("the setting [index.{name}] is given twice")));
        }
    }
    Ok(())
}

fn as_text(value: Value) -> String {
    if let Value::String(text) = value { text } else { value.to_string() }
}

/// An index's settings, by their names without `index.`.
pub(super) fn flat(index: &Index, catalog: &Catalog) -> BTreeMap<String, String> {
    let own = [
        (SHARDS, index.shards.len().to_string()),
        ("number_of_replicas", (catalog.copies_asked(index) - 1).to_string()),
        ("provided_name", index.name.clone()),
        ("creation_date", index.created_ms.to_string()),
        ("uuid", index.id.to_string()),
    ];
    index
        .settings
        .given
        .clone()
        .into_iter()
        .chain(own.map(|(name, text)| (name.into(), text)))
        .collect()
}

/// Which settings to show, and how.
pub(super) struct View {
    wanted: Option<Filter>,
    is_flat: bool,
}

impl View {
    /// `wanted` is a list of names, which may have wildcards.
    pub fn read(wanted: Option<&str>, params: &mut Params<'_>) -> Result<Self> {
        if params.flag("include_defaults")? == Some(true) {
            return Err(ApiError::unsupported("include_defaults"));
        }
        let wanted = wanted
            .filter(|it| *it != "_all")
            .map(|it| Filter::of_source(split_list(it), Vec::new()));
        let is_flat = params.flag("flat_settings")?.unwrap_or(false);
        Ok(Self { wanted: wanted.transpose().map_err(ApiError::illegal)?, is_flat })
    }

    /// As Elasticsearch shows them, with every number a string.
    pub fn of(&self, index: &Index, catalog: &Catalog) -> Value {
        let mut shown: BTreeMap<_, _> = flat(index, catalog)
            .into_iter()
            .map(|(name, text)| (format!("index.{name}"), text))
            .collect();
        if let Some(wanted) = &self.wanted {
            let all = serde_json::to_vec(&shown).expect("strings are JSON");
            shown =
                serde_json::from_slice(&wanted.apply(&all)).expect("a filter only drops fields");
        }
        let mut settings = Value::Object(Map::new());
        for (name, text) in shown {
            let parts = name.splitn(if self.is_flat { 1 } else { usize::MAX }, '.');
            let place = parts.fold(&mut settings, |place, part| {
                if !place.is_object() {
                    *place = Value::Object(Map::new());
                }
                &mut place[part]
            });
            *place = serde_json::from_str::<Vec<String>>(&text).map_or(text.into(), Value::from);
        }
        settings
    }
}
