//! The index settings that affect mappings and searches.

use std::collections::BTreeMap;

use pawl_analysis::Analysis;

use crate::limits::{self, AdjustableLimit};
use crate::{Error, Result};

/// The name prefixes of unsupported settings. They would change how documents score, so they cannot
/// be ignored.
const UNSUPPORTED_PREFIXES: [&str; 2] = ["similarity.default", "similarity.BM25."];

/// An index's search limits, and its defaults for fields and queries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SearchSettings {
    /// `max_result_window`.
    pub max_result_window: usize,
    /// `max_inner_result_window`.
    max_inner_result_window: usize,
    /// `max_slices_per_scroll`.
    pub max_slices: usize,
    pub(crate) max_terms_count: usize,
    pub(crate) max_total_fields: usize,
    pub(crate) max_docvalue_fields: usize,
    pub(crate) max_regex_length: usize,
    pub(crate) max_highlighted_chars: usize,
    pub(super) max_depth: usize,
    pub(super) max_nested_fields: usize,
    pub(super) max_nested_objects: usize,
    /// `query.default_field`: the fields that a full-text query searches if it names none.
    pub(crate) default_fields: Vec<String>,
    /// `sort.field`.
    pub(super) sort_fields: Vec<String>,
    /// `mapping.coerce`.
    pub(super) coerces: bool,
    /// `mapping.ignore_malformed`.
    pub(super) ignores_malformed: bool,
    analysis: Analysis,
}

impl Default for SearchSettings {
    fn default() -> Self {
        Self {
            max_result_window: limits::RESULT_WINDOW.default,
            max_inner_result_window: limits::INNER_RESULT_WINDOW.default,
            max_slices: limits::SLICES.default,
            max_terms_count: limits::TERMS_COUNT.default,
            max_total_fields: limits::TOTAL_FIELDS.default,
            max_docvalue_fields: limits::DOCVALUE_FIELDS.default,
            max_regex_length: limits::REGEX_LENGTH.default,
            max_highlighted_chars: limits::HIGHLIGHTED_CHARS.default,
            max_depth: limits::MAPPING_DEPTH.default,
            max_nested_fields: limits::NESTED_FIELDS.default,
            max_nested_objects: limits::NESTED_OBJECTS.default,
            default_fields: vec!["*".into()],
            sort_fields: Vec::new(),
            coerces: true,
            ignores_malformed: false,
            analysis: Analysis::default(),
        }
    }
}

impl SearchSettings {
    /// Extracts the search settings from all settings of an index, which are keyed by name without
    /// the `index.` prefix. Invalid values are ignored.
    pub fn from_raw(raw: &BTreeMap<String, String>) -> Self {
        let mut settings = Self { analysis: Analysis::new(raw), ..Self::default() };
        raw.iter().for_each(|(name, value)| drop(settings.set(name, value)));
        settings
    }

    /// Rejects the settings of an index if a search setting is invalid or unsupported.
    pub fn check(raw: &BTreeMap<String, String>) -> Result<()> {
        let mut settings = Self::default();
        raw.iter().try_for_each(|(name, value)| settings.set(name, value))?;
        Ok(Analysis::new(raw).check()?)
    }

    /// Rejects inner hits whose `from + size` is above `max_inner_result_window`. `what` names them.
    pub fn check_inner_window(&self, what: &str, requested: usize) -> Result<()> {
        let limit = self.max_inner_result_window;
        if requested > limit {
            return Err(Error::illegal(format!(
                "Inner result window is too large, {what}'s from + size must be less than or equal to: \
                 [{limit}] but was [{requested}]. This limit can be set by changing the \
                 [index.max_inner_result_window] index level setting."
            )));
        }
        Ok(())
    }

    /// The index's analyzers and normalizers.
    pub fn analysis(&self) -> &Analysis {
        &self.analysis
    }

    /// Applies one setting, or rejects it if it is invalid or unsupported. Settings that do not
    /// concern search are ignored, and so are those of analysis, which only make sense together.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let invalid = |expected: &str| {
            Error::illegal(format!(
                "Failed to parse value [{value}] for setting [index.{name}], must be {expected}"
            ))
        };
        // Indices often set a huge limit and never come near it, so the value is capped rather than
        // rejected. Only a request that exceeds the cap fails.
        let count = |limit: AdjustableLimit| {
            let count = value.parse().ok().filter(|count: &usize| *count > 0);
            count.map(|count| count.min(limit.max)).ok_or_else(|| invalid("a number above 0"))
        };
        let flag = || value.parse().map_err(|_| invalid("true or false"));
        let list = || serde_json::from_str(value).unwrap_or(vec![value.into()]);
        match name {
            "max_result_window" => self.max_result_window = count(limits::RESULT_WINDOW)?,
            "max_inner_result_window" => {
                self.max_inner_result_window = count(limits::INNER_RESULT_WINDOW)?
            }
            "max_slices_per_scroll" => self.max_slices = count(limits::SLICES)?,
            "max_terms_count" => self.max_terms_count = count(limits::TERMS_COUNT)?,
            "max_docvalue_fields_search" => {
                self.max_docvalue_fields = count(limits::DOCVALUE_FIELDS)?
            }
            "max_regex_length" => self.max_regex_length = count(limits::REGEX_LENGTH)?,
            "highlight.max_analyzed_offset" => {
                self.max_highlighted_chars = count(limits::HIGHLIGHTED_CHARS)?
            }
            "mapping.total_fields.limit" => self.max_total_fields = count(limits::TOTAL_FIELDS)?,
            "mapping.depth.limit" => self.max_depth = count(limits::MAPPING_DEPTH)?,
            "mapping.nested_fields.limit" => self.max_nested_fields = count(limits::NESTED_FIELDS)?,
            "mapping.nested_objects.limit" => {
                self.max_nested_objects = count(limits::NESTED_OBJECTS)?
            }
            "mapping.coerce" => self.coerces = flag()?,
            "mapping.ignore_malformed" => self.ignores_malformed = flag()?,
            "query.default_field" => self.default_fields = list(),
            "sort.field" => self.sort_fields = list(),
            _ if UNSUPPORTED_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) => {
                return Err(Error::unsupported(format!("the setting [index.{name}]")));
            }
            _ => {}
        }
        Ok(())
    }
}
