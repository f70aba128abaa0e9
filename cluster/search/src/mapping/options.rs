//! Reads the options in the definition of one field.

use std::borrow::Cow;

use pawl_analysis::Analysis;
use serde_json::{Map, Value, json};

use super::field::CONSTANT_KEYWORD;
use super::field::IndexingOptions;
use super::{FieldKind, FieldMapping, NumericKind, SearchSettings};
use crate::date::DateFormat;
use crate::json::{self, JsonOptions};
use crate::limits::{MAX_COPY_TARGETS, MAX_KEYWORD_BYTES};
use crate::{Error, Result};

impl FieldMapping {
    /// Applies the index-level defaults of `coerce`, `ignore_malformed` and the analyzers.
    /// `definition` is needed because a field's own analyzer overrides the default for searches too.
    pub(super) fn set_defaults(
        &mut self,
        settings: &SearchSettings,
        definition: &Map<String, Value>,
    ) -> Result<()> {
        if self.has_strictness() {
            self.set_strictness(settings.coerces, settings.ignores_malformed);
        }
        let analysis = settings.analysis();
        let is_default = |key| definition.get(key).is_none_or(|name| name == "default");
        let if_defined =
            |name| analysis.defines_analyzer(name).then(|| analysis.analyzer(name)).transpose();
        if let FieldKind::Text { analyzer, .. } = &mut self.indexing.kind
            && is_default("analyzer")
        {
            *analyzer = analysis.analyzer("default")?;
            self.search_analyzer = if_defined("default_search")?;
            if is_default("search_analyzer") {
                self.quote_analyzer = if_defined("default_search_quoted")?;
            }
        }
        Ok(())
    }

    /// Whether the type has the options `coerce` and `ignore_malformed`.
    fn has_strictness(&self) -> bool {
        matches!(self.kind(), FieldKind::Number(_) | FieldKind::Ip | FieldKind::GeoPoint)
    }

    /// Turning `coerce` off rejects later writes, but must not hide values that were accepted
    /// earlier. So it affects indexing only with `ignore_malformed`, where incompatible values are
    /// accepted and left out.
    fn set_strictness(&mut self, coerces: bool, ignores_malformed: bool) {
        self.coerces = coerces;
        self.is_enforced = !ignores_malformed;
        self.indexing.omits_coerced = !coerces && ignores_malformed;
    }

    pub(super) fn set_date_format(&mut self, format: &str) -> Result<()> {
        if let FieldKind::Number(NumericKind::Date(own) | NumericKind::DateNanos(own)) =
            &mut self.indexing.kind
        {
            *own = DateFormat::new(format)?;
        }
        self.date_format = format.to_owned().into();
        Ok(())
    }

    /// The alternatives in the field's date format.
    pub(super) fn date_formats(&self) -> impl Iterator<Item = &str> {
        self.date_format.split("||").map(str::trim).filter(|it| !it.is_empty())
    }

    /// Applies one option of the field's definition. `options` holds only that option.
    pub(super) fn set_option(
        &mut self,
        options: &mut JsonOptions<'_>,
        analysis: &Analysis,
    ) -> Result<()> {
        let IndexingOptions { kind, null_value, ignore_above, copy_to, constant, .. } =
            &mut self.indexing;
        if let Some(meta) = options.take("meta") {
            self.meta = parse_meta(meta)?;
        }
        if let Some(targets) = options.take("copy_to") {
            *copy_to = parse_copy_targets(targets)?;
            if self.is_multi_field && !copy_to.is_empty() {
                return Err(Error::illegal("[copy_to] may not be used to copy from a multi-field"));
            }
        }
        // These only affect the layout of Lucene's files.
        options.ignore(&["eager_global_ordinals", "term_vector", "precision_step"]);
        options.ignore(&["index_prefixes", "index_phrases"]);
        // These are handled by the parser, which needs to see them together, or by
        // `check_same_results`.
        options.ignore(&["index", "doc_values", "include_in_all", "store", "print_format"]);
        options.allow_only("boost", &["1", "1.0"])?;
        options.allow_only("similarity", &["BM25"])?;

        if !matches!(kind, FieldKind::Text { .. })
            && let Some(value) = options.take("null_value")
        {
            *null_value = Some(match (&kind, value) {
                (FieldKind::GeoPoint, Value::Array(_) | Value::Object(_)) => value.to_string(),
                _ => json::text("null_value", value)?.into_owned(),
            });
        }
        match kind {
            FieldKind::Text { analyzer, position_gap } => {
                let mut named = |key| {
                    Ok::<_, Error>(
                        options.text(key)?.map(|name| analysis.analyzer(&name)).transpose()?,
                    )
                };
                *analyzer = named("analyzer")?.unwrap_or(analyzer.clone());
                self.search_analyzer = named("search_analyzer")?.or(self.search_analyzer.take());
                self.quote_analyzer =
                    named("search_quote_analyzer")?.or(self.quote_analyzer.take());
                *position_gap = options
                    .parsed("position_increment_gap")?
                    .or(analyzer.position_increment_gap())
                    .unwrap_or(*position_gap);
                self.has_norms &= options.parsed("norms")?.unwrap_or(true);
                options.allow_only("fielddata", &["false"])?;
                options.allow_only("index_options", &["positions", "offsets"])?;
            }
            FieldKind::Keyword { .. } if self.type_name == CONSTANT_KEYWORD => {
                *constant = options.text("value")?.map(Cow::into_owned).or(constant.take());
                if constant.as_ref().is_some_and(|it| it.len() > MAX_KEYWORD_BYTES) {
                    return Err(Error::illegal(format!(
                        "[value] may have at most {MAX_KEYWORD_BYTES} bytes"
                    )));
                }
            }
            FieldKind::Keyword { normalizer } => {
                if let Some(name) = options.text("normalizer")?.filter(|name| name != "default") {
                    *normalizer = Some(analysis.normalizer(&name)?);
                }
                *ignore_above = options.parsed("ignore_above")?.or(*ignore_above);
                options.ignore(&["norms", "index_options"]);
                options.allow_only("split_queries_on_whitespace", &["false"])?;
            }
            FieldKind::Number(NumericKind::Date(_) | NumericKind::DateNanos(_)) => {
                if let Some(format) = options.text("format")? {
                    self.set_date_format(&format)?;
                }
            }
            FieldKind::Number(NumericKind::Scaled { factor }) => {
                match options.parsed::<f64>("scaling_factor")? {
                    Some(value) if value > 0.0 && value.is_finite() => *factor = value.to_bits(),
                    Some(_) => {
                        return Err(Error::illegal("[scaling_factor] must be a positive number"));
                    }
                    None => {}
                }
            }
            FieldKind::Opaque if let Some(reason) = &mut self.unsearchable_reason => {
                *reason = options.text("reason")?.map_or(std::mem::take(reason), Cow::into_owned);
            }
            FieldKind::GeoPoint => options.allow_only("ignore_z_value", &["true"])?,
            FieldKind::Number(_) | FieldKind::Ip | FieldKind::Opaque => {}
        }

        if self.has_strictness() {
            let coerces = options.parsed("coerce")?.unwrap_or(self.coerces);
            let ignores_malformed =
                options.parsed("ignore_malformed")?.unwrap_or(!self.is_enforced);
            self.set_strictness(coerces, ignores_malformed);
        }
        options.finish()
    }

    /// Rejects one option if Elasticsearch would give different results with it. Unlike an error
    /// from [`set_option`](Self::set_option), this leaves an existing field searchable.
    pub(super) fn check_same_results(&self, options: &mut JsonOptions<'_>) -> Result<()> {
        let analysis =
            if matches!(self.kind(), FieldKind::Text { .. }) { "analyzed" } else { "not_analyzed" };
        options.allow_only("index", &["true", "false", "no", analysis])?;
        let has_column = !matches!(self.kind(), FieldKind::Text { .. });
        options
            .allow_only("doc_values", if has_column { &["true", "false"] } else { &["false"] })?;
        options.allow_only("include_in_all", &["true"])?;
        options.allow_only("store", &["true", "false", "yes", "no"])?;
        options.allow_only("print_format", &Vec::from_iter(self.date_formats().take(1)))?;
        if matches!(self.kind(), FieldKind::Keyword { .. }) {
            options.allow_only("norms", &["false"])?;
            options.allow_only("index_options", &["docs"])?;
        }
        Ok(())
    }

    /// The values that the options have unless the definition sets them.
    pub(super) fn default_options(&self) -> Map<String, Value> {
        let defaults =
            json!({ "index": true, "store": false, "doc_values": self.has_doc_values, "meta": {} });
        let by_kind = match self.kind() {
            FieldKind::Text { position_gap, .. } => json!({
                "analyzer": "default", "norms": true, "index_options": "positions",
                "position_increment_gap": position_gap, "similarity": "BM25", "fielddata": false,
            }),
            FieldKind::Keyword { .. } => json!({
                "ignore_above": i32::MAX, "norms": false, "index_options": "docs", "null_value": null,
            }),
            FieldKind::Number(numeric) if numeric.date_format().is_some() => json!({
                "format": self.date_format, "ignore_malformed": !self.is_enforced, "null_value": null,
            }),
            FieldKind::Number(NumericKind::Boolean) => json!({ "null_value": null }),
            FieldKind::Number(_) => json!({
                "coerce": self.coerces, "ignore_malformed": !self.is_enforced, "null_value": null,
            }),
            FieldKind::Ip | FieldKind::GeoPoint => json!({ "ignore_malformed": !self.is_enforced }),
            FieldKind::Opaque => json!({}),
        };
        [defaults, by_kind].into_iter().flat_map(|it| it.as_object().cloned()).flatten().collect()
    }
}

/// Parses `meta`, which holds a few strings for the user.
fn parse_meta(meta: &Value) -> Result<Vec<(String, String)>> {
    let entry = |(key, value): (&String, &Value)| match value {
        Value::String(text) => Ok((key.clone(), text.clone())),
        _ => Err(Error::illegal(format!("[meta] values can only be strings, but [{key}] is not"))),
    };
    json::object("meta", meta)?.iter().map(entry).collect()
}

fn parse_copy_targets(targets: &Value) -> Result<Vec<String>> {
    let targets = json::as_list(targets);
    if targets.len() > MAX_COPY_TARGETS {
        return Err(Error::illegal(format!(
            "[copy_to] may name at most {MAX_COPY_TARGETS} fields"
        )));
    }
    targets.iter().map(|target| json::text("copy_to", target).map(Cow::into_owned)).collect()
}
