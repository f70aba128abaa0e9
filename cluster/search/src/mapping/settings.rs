//! The settings of an index that search goes by.

use std::collections::BTreeMap;

use crate::limits::{FIELDS, FIELDS_MAX, RESULT_WINDOW, RESULT_WINDOW_MAX, TERMS, TERMS_MAX};
use crate::{Error, Result};

/// Settings that would change what is indexed or how it scores, by the starts of their names.
const UNSUPPORTED: [&str; 8] = [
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
pub struct Settings {
    /// `max_result_window`.
    pub result_window: usize,
    pub(crate) terms: usize,
    pub(crate) fields: usize,
    /// Where the text of a query looks if it names no field.
    pub(crate) default_fields: Vec<String>,
    /// `mapping.coerce`.
    pub(super) coerces: bool,
    /// `mapping.ignore_malformed`.
    pub(super) ignores_malformed: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            result_window: RESULT_WINDOW,
            terms: TERMS,
            fields: FIELDS,
            default_fields: vec!["*".into()],
            coerces: true,
            ignores_malformed: false,
        }
    }
}

impl Settings {
    /// From all the settings of an index, by their names without `index.`.
    pub fn of(given: &BTreeMap<String, String>) -> Self {
        let mut settings = Self::default();
        given.iter().for_each(|(name, value)| drop(settings.set(name, value)));
        settings
    }

    /// Takes a setting if it is one of search's, unless its value is wrong.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let refuse = |expected: &str| {
            Error::illegal(format!(
                "Failed to parse value [{value}] for setting [index.{name}], must be {expected}"
            ))
        };
        // Indices often ask for a huge limit and never come near it. A request past `most` fails.
        let count = |most: usize| {
            let count = value.parse().ok().filter(|count: &usize| *count > 0);
            count.map(|count| count.min(most)).ok_or_else(|| refuse("a number above 0"))
        };
        let flag = || value.parse().map_err(|_| refuse("true or false"));
        match name {
            "max_result_window" => self.result_window = count(RESULT_WINDOW_MAX)?,
            "max_terms_count" => self.terms = count(TERMS_MAX)?,
            "mapping.total_fields.limit" => self.fields = count(FIELDS_MAX)?,
            "mapping.coerce" => self.coerces = flag()?,
            "mapping.ignore_malformed" => self.ignores_malformed = flag()?,
            "query.default_field" => {
                self.default_fields = serde_json::from_str(value).unwrap_or(vec![value.into()]);
            }
            _ if UNSUPPORTED.iter().any(|start| name.starts_with(start)) => {
                return Err(Error::unsupported(format!("the setting [index.{name}]")));
            }
            _ => {}
        }
        Ok(())
    }
}
