//! Parses and validates index settings. Clients may send them nested or with dotted names, and with
//! or without the `index.` prefix.
//!
//! `nesting` converts between those two forms, and `render` builds responses.

pub(super) mod nesting;
mod render;

use std::collections::BTreeMap;

use pawl_cluster::limits::{MAX_INDEX_SETTINGS, MAX_REPLICAS, MAX_SHARDS_PER_INDEX};
use pawl_cluster::search::{SearchSettings, matches_pattern};
use pawl_cluster::timing::MAX_DOCUMENT_TTL;
use pawl_proto::{IndexSettings, ReplicaRange};
use serde_json::{Map, Value};

pub(super) use render::{SettingsFormat, flat_settings};

use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::params::{closest_match, parse_bytes, parse_duration};

pub(super) const SHARDS: &str = "number_of_shards";
const LOCK_DOCUMENTS: &str = "lock_documents";
const KNOWN_SETTINGS: [&str; 26] = [
    SHARDS,
    "number_of_replicas",
    "auto_expand_replicas",
    "gc_deletes",
    "idempotency_window",
    "default_ttl",
    "changes.retention",
    "changes.max_size",
    LOCK_DOCUMENTS,
    "hidden",
    "refresh_interval",
    "max_result_window",
    "max_terms_count",
    "mapping.total_fields.limit",
    "mapping.coerce",
    "mapping.ignore_malformed",
    "blocks.write",
    "blocks.read",
    "blocks.read_only",
    "blocks.read_only_allow_delete",
    "blocks.metadata",
    "query.default_field",
    "sort.field",
    "sort.order",
    "sort.mode",
    "sort.missing",
];
/// Further limits of mappings and searches, each a whole number.
const LIMIT_SETTINGS: [&str; 11] = [
    "analyze.max_token_count",
    "highlight.max_analyzed_offset",
    "mapping.depth.limit",
    "mapping.nested_fields.limit",
    "mapping.nested_objects.limit",
    "max_docvalue_fields_search",
    "max_inner_result_window",
    "max_ngram_diff",
    "max_regex_length",
    "max_shingle_diff",
    "max_slices_per_scroll",
];
/// The settings that determine where documents are stored and how they are indexed, which only a
/// new index accepts.
const STATIC_SETTINGS: [&str; 3] = [LOCK_DOCUMENTS, "analysis.*", "sort.*"];
/// Settings that cannot affect any result. They tune Lucene's files and caches, or configure a
/// feature that Pawl rejects when it is used. They are stored as given, so that an existing index
/// definition works unchanged.
const NO_EFFECT_SETTINGS: &str = "codec codec.* highlight.* load_fixed_bitset_filters_eagerly \
    max_refresh_listeners max_rescore_window max_script_fields merge.* number_of_routing_shards \
    priority queries.cache.enabled replication.type requests.cache.enable \
    routing.allocation.include._tier_preference search.concurrent_segment_search.* \
    search.idle.after similarity.* soft_deletes.* store.preload store.type translog.*";
/// Settings that Pawl does not implement. Each is accepted only as null, or with one of the listed
/// values, which describe what Pawl does anyway.
const UNSUPPORTED_SETTINGS: &[(&str, &[&str])] = &[
    ("blocks.*", &["false"]),
    ("default_pipeline", &["_none"]),
    ("final_pipeline", &["_none"]),
    ("indexing.*", &["-1"]),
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
#[derive(Clone, Debug, Default)]
pub(super) struct ParsedSettings {
    pub shards: Option<u32>,
    pub values: IndexSettings,
    /// The name of every setting in the request, including those set to null.
    pub names: Vec<String>,
}

impl ParsedSettings {
    pub fn parse(settings: Map<String, Value>) -> Result<Self> {
        let flat = nesting::flatten(settings, "index.")?;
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
            if name.contains('*') && value.is_none() {
                let known = KNOWN_SETTINGS.iter().chain(&LIMIT_SETTINGS);
                let reset = known
                    .filter(|it| matches_pattern(&name, it) && !is_static(it) && **it != SHARDS);
                parsed.names.extend(reset.map(|it| it.to_string()));
                continue;
            }
            if name.contains('*') {
                return Err(ApiError::illegal_argument(format!(
                    "the pattern [index.{name}] can only be set to null"
                )));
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

    /// Validates an update of settings.
    pub fn check_dynamic(&self) -> Result<()> {
        match self.names.iter().find(|name| is_static(name)) {
            Some(name) => Err(ApiError::illegal_argument(format!(
                "Can't update non dynamic settings [[index.{name}]]"
            ))),
            None if self.names.is_empty() => {
                Err(ApiError::validation_failed("no settings to update"))
            }
            None if self.shards.is_none() && self.names.iter().any(|name| name == SHARDS) => {
                Err(ApiError::illegal_argument(format!("[index.{SHARDS}] cannot be reset")))
            }
            None => Ok(()),
        }
    }

    pub fn changes_analysis_limits(&self) -> bool {
        self.names.iter().any(|name| ["max_ngram_diff", "max_shingle_diff"].contains(&&**name))
    }

    /// Rejects an update that would make an index's analyzers invalid, by lowering a limit that
    /// they exceed. This builds the analyzers, so it can take long.
    pub fn check_analysis(&self, current: &BTreeMap<String, String>) -> Result<()> {
        let mut updated = current.clone();
        updated.retain(|name, _| !self.names.contains(name));
        updated.extend(self.values.raw.clone());
        match SearchSettings::check(&updated) {
            Err(error) if SearchSettings::check(current).is_ok() => Err(error.into()),
            _ => Ok(()),
        }
    }

    pub fn changes_blocks(&self) -> bool {
        self.names.iter().any(|name| name.starts_with("blocks."))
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
        let period = || {
            let days = MAX_DOCUMENT_TTL.as_secs() / (24 * 60 * 60);
            let period =
                millis().ok().filter(|it| (1..=MAX_DOCUMENT_TTL.as_millis() as u64).contains(it));
            period.ok_or_else(|| {
                parse_error(format!("a time from 1ms to {days}d such as 30m, or -1"))
            })
        };
        let flag = || value.parse().map_err(|_| parse_error("true or false".into()));
        let each_one_of = |choices: [&str; 2]| {
            let items = serde_json::from_str(value).unwrap_or(vec![value.to_owned()]);
            let is_valid = items.iter().all(|it| choices.contains(&&*it.to_lowercase()));
            is_valid.then_some(()).ok_or_else(|| parse_error(choices.join(" or ")))
        };
        match name {
            "sort.order" => each_one_of(["asc", "desc"])?,
            "sort.mode" => each_one_of(["min", "max"])?,
            "sort.missing" => each_one_of(["_first", "_last"])?,
            SHARDS => self.shards = Some(count(1, MAX_SHARDS_PER_INDEX)?),
            "number_of_replicas" => self.values.replicas = Some(count(0, MAX_REPLICAS)?),
            "gc_deletes" => self.values.gc_deletes_ms = Some(millis()?),
            "idempotency_window" => self.values.idempotency_window_ms = Some(millis()?),
            "default_ttl" | "changes.retention" if value.trim() == "-1" => {}
            "default_ttl" => self.values.default_ttl_ms = Some(period()?),
            "changes.retention" => self.values.changes_retention_ms = Some(period()?),
            "changes.max_size" => {
                let bytes = parse_bytes(value).filter(|bytes| *bytes >= 1024);
                let expected = || parse_error("a size of at least 1kb, such as 500mb".into());
                self.values.changes_max_bytes = Some(bytes.ok_or_else(expected)?);
            }
            "refresh_interval" if value == "-1" => self.values.refresh_interval_ms = Some(u64::MAX),
            "refresh_interval" => self.values.refresh_interval_ms = Some(millis()?),
            LOCK_DOCUMENTS => self.values.lock_documents = flag()?,
            "blocks.write" => self.values.blocks_writes = Some(flag()?),
            "blocks.read" => self.values.blocks_reads = Some(flag()?),
            "blocks.read_only" => self.values.is_read_only = Some(flag()?),
            "blocks.read_only_allow_delete" => {
                self.values.is_read_only_allow_delete = Some(flag()?)
            }
            "blocks.metadata" => self.values.blocks_metadata = Some(flag()?),
            "hidden" => self.values.is_hidden = Some(flag()?),
            "auto_expand_replicas" if value == "false" => {}
            "auto_expand_replicas" => {
                let expected = || parse_error("false, or a range such as 0-2 or 1-all".into());
                self.values.auto_expand_replicas = Some(parse_range(value).ok_or_else(expected)?);
            }
            _ => {
                if LIMIT_SETTINGS.contains(&name) {
                    count(0, i32::MAX.cast_unsigned())?;
                }
                SearchSettings::default().set(name, value)?;
            }
        }
        Ok(())
    }
}

fn is_static(name: &str) -> bool {
    STATIC_SETTINGS.iter().any(|it| matches_pattern(it, name))
}

fn parse_range(text: &str) -> Option<ReplicaRange> {
    let (min, max) = text.split_once('-')?;
    let min = min.parse().ok().filter(|min| *min <= MAX_REPLICAS)?;
    let max = if max == "all" { None } else { Some(max.parse().ok().filter(|max| *max >= min)?) };
    Some(ReplicaRange { min, max })
}

/// Rejects a setting that Pawl would otherwise acknowledge and then not honour.
fn check_supported(name: &str, value: Option<&str>) -> Result<()> {
    let is_named = |pattern: &str| matches_pattern(pattern, name);
    let is_noop = |(pattern, noop_values): &(&str, &[&str])| {
        is_named(pattern) && value.is_none_or(|value| noop_values.contains(&value))
    };
    if KNOWN_SETTINGS.contains(&name)
        || LIMIT_SETTINGS.contains(&name)
        || name.starts_with("analysis.")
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
