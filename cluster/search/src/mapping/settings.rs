//! The index settings that affect mappings and searches.

use std::collections::BTreeMap;

use crate::limits::{
    DEFAULT_RESULT_WINDOW, DEFAULT_TERMS_COUNT, DEFAULT_TOTAL_FIELDS, MAX_RESULT_WINDOW,
    MAX_TERMS_COUNT, MAX_TOTAL_FIELDS,
};
use crate::{Error, Result};

/// The name prefixes of unsupported settings. They would change what is indexed or how it scores,
/// so they cannot be ignored.
const UNSUPPORTED_PREFIXES: [&str; 8] = [
    "analysis.analyzer.default",
    "analysis.analyzer.standard.",
    "analysis.analyzer.whitespace.",
    "analysis.analyzer.simple.",
    "analysis.analyzer.keyword.",
    "analysis.normalizer.lowercase.",
    "similarity.default",
    "similarity.BM25.",
];

/// An index's search limits, and its defaults for fields and queries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SearchSettings {
    /// `max_result_window`.
    pub max_result_window: usize,
    pub(crate) max_terms_count: usize,
    pub(crate) max_total_fields: usize,
    /// `query.default_field`: the fields that a full-text query searches if it names none.
    pub(crate) default_fields: Vec<String>,
    /// `mapping.coerce`.
    pub(super) coerces: bool,
    /// `mapping.ignore_malformed`.
    pub(super) ignores_malformed: bool,
}

impl Default for SearchSettings {
    fn default() -> Self {
        Self {
            max_result_window: DEFAULT_RESULT_WINDOW,
            max_terms_count: DEFAULT_TERMS_COUNT,
            max_total_fields: DEFAULT_TOTAL_FIELDS,
            default_fields: vec!["*".into()],
            coerces: true,
            ignores_malformed: false,
        }
    }
}

impl SearchSettings {
    /// Extracts the search settings from all settings of an index, which are keyed by name without
    /// the `index.` prefix. Invalid values are ignored.
    pub fn from_raw(raw: &BTreeMap<String, String>) -> Self {
        let mut settings = Self::default();
        raw.iter().for_each(|(name, value)| drop(settings.set(name, value)));
        settings
    }

    /// Applies one setting, or rejects it if it is invalid or unsupported. Settings that do not
    /// concern search are ignored.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let invalid = |expected: &str| {
            Error::illegal(format!(
                "Failed to parse value [{value}] for setting [index.{name}], must be {expected}"
            ))
        };
        // Indices often set a huge limit and never come near it, so the value is capped rather than
        // rejected. Only a request that exceeds `max` fails.
        let count = |max: usize| {
            let count = value.parse().ok().filter(|count: &usize| *count > 0);
            count.map(|count| count.min(max)).ok_or_else(|| invalid("a number above 0"))
        };
        let flag = || value.parse().map_err(|_| invalid("true or false"));
        match name {
            "max_result_window" => self.max_result_window = count(MAX_RESULT_WINDOW)?,
            "max_terms_count" => self.max_terms_count = count(MAX_TERMS_COUNT)?,
            "mapping.total_fields.limit" => self.max_total_fields = count(MAX_TOTAL_FIELDS)?,
            "mapping.coerce" => self.coerces = flag()?,
            "mapping.ignore_malformed" => self.ignores_malformed = flag()?,
            "query.default_field" => {
                self.default_fields = serde_json::from_str(value).unwrap_or(vec![value.into()]);
            }
            _ if UNSUPPORTED_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) => {
                return Err(Error::unsupported(format!("the setting [index.{name}]")));
            }
            _ => {}
        }
        Ok(())
    }
}
