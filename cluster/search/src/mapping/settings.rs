//! The settings of an index that search goes by.

use std::collections::BTreeMap;

use crate::limits::{
    DEFAULT_RESULT_WINDOW, DEFAULT_TERMS_COUNT, DEFAULT_TOTAL_FIELDS, MAX_RESULT_WINDOW,
    MAX_TERMS_COUNT, MAX_TOTAL_FIELDS,
};
use crate::{Error, Result};

/// Settings that would change what is indexed or how it scores, by the starts of their names.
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

/// The limits that an index has chosen, and its defaults for fields and queries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SearchSettings {
    /// `max_result_window`.
    pub max_result_window: usize,
    pub(crate) max_terms_count: usize,
    pub(crate) max_total_fields: usize,
    /// Where the text of a query looks if it names no field.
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
    /// From all the settings of an index, by their names without `index.`.
    pub fn from_raw(raw: &BTreeMap<String, String>) -> Self {
        let mut settings = Self::default();
        raw.iter().for_each(|(name, value)| drop(settings.set(name, value)));
        settings
    }

    /// Takes a setting if it is one of search's, unless its value is wrong.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let invalid = |expected: &str| {
            Error::illegal(format!(
                "Failed to parse value [{value}] for setting [index.{name}], must be {expected}"
            ))
        };
        // Indices often ask for a huge limit and never come near it. A request past `max` fails.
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
