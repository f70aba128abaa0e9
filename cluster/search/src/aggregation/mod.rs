//! Aggregations: `terms`, and the metrics `min`, `max`, `sum` and `avg`.
//!
//! This file parses the request. The rest works as in Elasticsearch:
//!
//! 1. `collect.rs` aggregates the matches of each segment into a tree of `PartialAggregation`s,
//!    reading their values through `column.rs`.
//! 2. `merge.rs` combines the partial results of the segments. The partition then keeps the top
//!    `shard_size` buckets of each `terms` aggregation.
//! 3. The coordinating node combines the partitions' results with the same merge, and `render.rs`
//!    keeps the top `size` buckets and formats them as JSON.
//!
//! A bucket that one partition drops in step 2 may still reach the response through another, with a
//! count that is too low. `doc_count_error_upper_bound` reports how large that error can be.

mod collect;
mod column;
mod merge;
mod render;

use std::borrow::Cow;

use pawl_proto::Scalar;
use serde_json::Value;

pub(crate) use collect::Collector;

use crate::date::DateFormat;
use crate::json::{self, JsonOptions};
use crate::limits::{MAX_AGGREGATIONS, MAX_BUCKETS};
use crate::mapping::{FieldKind, NumericKind};
use crate::sort::check_format;
use crate::{Error, Mapping, Result};

/// The lowest default `shard_size` of a top-level aggregation. Counts are therefore exact for a
/// field with up to this many distinct values.
const MIN_DEFAULT_SHARD_SIZE: usize = 1000;

/// The aggregations of a request, or the sub-aggregations of one of them.
#[derive(Clone, Debug, Default)]
pub struct Aggregations(Vec<Aggregation>);

#[derive(Clone, Debug)]
struct Aggregation {
    name: String,
    meta: Option<Value>,
    path: String,
    /// The value to substitute for a document without the field.
    missing: Option<String>,
    /// The type to assume in an index that does not map the field.
    unmapped_kind: FieldKind,
    /// Whether `unmapped_kind` came from the request's `value_type`.
    has_value_type: bool,
    /// The format of the field's dates, in place of the mapping's.
    format: Option<DateFormat>,
    agg_type: AggregationType,
}

#[derive(Clone, Debug)]
enum AggregationType {
    Metric(Metric),
    Terms(TermsAggregation),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Metric {
    Min,
    Max,
    Sum,
    Avg,
}

#[derive(Clone, Debug)]
struct TermsAggregation {
    size: usize,
    shard_size: usize,
    min_doc_count: u64,
    /// Each criterion, and whether it is descending. The bucket key breaks ties.
    order: Vec<(OrderBy, bool)>,
    include: Option<Vec<String>>,
    exclude: Vec<String>,
    sub_aggregations: Aggregations,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum OrderBy {
    Count,
    Key,
    /// A metric, with its index among the sub-aggregations.
    Metric(Metric, usize),
}

impl Aggregations {
    /// Parses the `aggs` or `aggregations` option of a request or of a parent aggregation.
    pub(crate) fn from_options(parent: &mut JsonOptions<'_>, is_top_level: bool) -> Result<Self> {
        let Some(body) = parent.take("aggs").or_else(|| parent.take("aggregations")) else {
            return Ok(Self::default());
        };
        let entries = json::object("aggs", body)?.iter().take(MAX_AGGREGATIONS + 1);
        let aggregations = Self(
            entries
                .map(|(name, it)| Aggregation::parse(name, it, is_top_level))
                .collect::<Result<_>>()?,
        );
        if aggregations.count() > MAX_AGGREGATIONS {
            return Err(Error::illegal(format!(
                "a request may have at most {MAX_AGGREGATIONS} aggregations"
            )));
        }
        Ok(aggregations)
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn count(&self) -> usize {
        self.0
            .iter()
            .map(|it| 1 + it.terms().map_or(0, |terms| terms.sub_aggregations.count()))
            .sum()
    }
}

impl Aggregation {
    fn parse(name: &str, body: &Value, is_top_level: bool) -> Result<Self> {
        let mut definition = JsonOptions::new(name, body)?;
        let meta = definition.take("meta").cloned();
        let sub_aggregations = Aggregations::from_options(&mut definition, false)?;
        let [(agg_type, options)] = definition.take_remaining()[..] else {
            return Err(Error::parsing(format!(
                "the aggregation [{name}] must have exactly one type"
            )));
        };
        let mut options = JsonOptions::new(agg_type, options)?;

        let metrics = [
            ("min", Metric::Min),
            ("max", Metric::Max),
            ("sum", Metric::Sum),
            ("avg", Metric::Avg),
        ];
        let (agg_type, unmapped_kind) =
            match metrics.iter().find(|(metric_name, _)| *metric_name == agg_type) {
                Some((_, metric)) if sub_aggregations.is_empty() => {
                    (AggregationType::Metric(*metric), FieldKind::DOUBLE)
                }
                Some(_) => {
                    return Err(Error::parsing(format!(
                        "the metric [{name}] cannot have sub-aggregations"
                    )));
                }
                None if agg_type == "terms" => (
                    AggregationType::Terms(TermsAggregation::from_options(
                        &mut options,
                        sub_aggregations,
                        is_top_level,
                    )?),
                    FieldKind::KEYWORD,
                ),
                None => return Err(Error::unsupported(format!("the aggregation [{agg_type}]"))),
            };

        let value_type = options.text("value_type")?;
        let has_value_type = value_type.is_some();
        let unmapped_kind = match value_type.as_deref() {
            None => unmapped_kind,
            Some("string") => FieldKind::KEYWORD,
            Some("number" | "numeric") => FieldKind::DOUBLE,
            Some(name) => FieldKind::from_name(name)?,
        };

        let path = options.text("field")?;
        let missing = options.text("missing")?.map(Into::into);
        let format = options.text("format")?.map(|format| DateFormat::new(&format)).transpose()?;
        options.finish()?;
        let path = path.ok_or_else(|| {
            Error::illegal("Required one of fields [field, script], but none were specified.")
        })?;
        Ok(Self {
            name: name.into(),
            meta,
            path: path.into(),
            missing,
            unmapped_kind,
            has_value_type,
            format,
            agg_type,
        })
    }

    fn terms(&self) -> Option<&TermsAggregation> {
        if let AggregationType::Terms(terms) = &self.agg_type { Some(terms) } else { None }
    }

    /// Returns the field's type in the first mapping that has it, and checks that the aggregation
    /// supports that type.
    fn kind<'a>(&'a self, mappings: &[&'a Mapping]) -> Result<Cow<'a, FieldKind>> {
        mappings.iter().try_for_each(|mapping| mapping.check_searchable(&self.path))?;
        Mapping::check_comparable(mappings, &self.path)?;
        let mapped =
            mappings.iter().find_map(|mapping| mapping.column_kind(&self.path).transpose());
        let mapped = mapped.transpose()?;
        check_format(self.format.as_ref(), mapped, &self.path)?;
        let kind = mapped.unwrap_or(&self.unmapped_kind);
        let is_number = |kind: &FieldKind| matches!(kind, FieldKind::Number(_));
        match (&self.agg_type, kind) {
            (
                AggregationType::Metric(_),
                FieldKind::Keyword { .. } | FieldKind::Ip | FieldKind::Text { .. },
            ) => Err(Error::illegal(format!(
                "Field [{}] is not numeric, so it is not supported for the aggregation [{}]",
                self.path, self.name
            ))),
            _ if self.has_value_type && is_number(kind) != is_number(&self.unmapped_kind) => {
                Err(Error::unsupported(format!(
                    "a [value_type] that is not the type of the field [{}]",
                    self.path
                )))
            }
            _ => Ok(Cow::Borrowed(kind)),
        }
    }

    /// Parses a value of `missing`, `include` or `exclude` for a field of this kind.
    fn parse_value(&self, kind: &FieldKind, text: &str) -> Result<Scalar> {
        match (kind, &self.format, &self.agg_type) {
            (FieldKind::Number(NumericKind::Date(_)), Some(format), _) => {
                FieldKind::Number(NumericKind::Date(format.clone())).parse_scalar(text)
            }
            (FieldKind::Number(NumericKind::Date(_) | NumericKind::Boolean), ..) => {
                kind.parse_scalar(text)
            }
            // A metric works in doubles, so the field's type must not round the value.
            (FieldKind::Number(_), _, AggregationType::Metric(_)) => {
                FieldKind::DOUBLE.parse_scalar(text)
            }
            // Truncating a fraction would put documents into the bucket of a different value.
            (FieldKind::Number(numeric), ..) => {
                numeric.encode(text, false).map(|it| numeric.decode(it))
            }
            _ => kind.parse_scalar(text),
        }
    }
}

impl TermsAggregation {
    fn from_options(
        options: &mut JsonOptions<'_>,
        sub_aggregations: Aggregations,
        is_top_level: bool,
    ) -> Result<Self> {
        let size: usize = options.parsed("size")?.unwrap_or(10);
        if size == 0 {
            return Err(Error::illegal("[size] must be greater than 0 in [terms]"));
        }
        // One bucket more than a response may hold is enough to detect that the limit is exceeded.
        let size = size.min(MAX_BUCKETS + 1);
        let default_shard_size =
            (size + size / 2 + 10).max(if is_top_level { MIN_DEFAULT_SHARD_SIZE } else { 0 });
        let min_doc_count = options.parsed("min_doc_count")?.unwrap_or(1);
        if min_doc_count == 0 && !is_top_level {
            return Err(Error::unsupported("a [min_doc_count] of 0 inside another aggregation"));
        }

        let mut order = Vec::new();
        for criterion in options.take("order").map(json::as_list).unwrap_or_default() {
            let (name, direction) = json::single_field("order", criterion)?;
            let mut direction = JsonOptions::with_shorthand("order", "order", direction)?;
            let is_descending = direction.choice("order", &[("asc", false), ("desc", true)])?;
            order.push((
                OrderBy::from_name(name, &sub_aggregations)?,
                is_descending.unwrap_or(false),
            ));
        }
        if order.is_empty() {
            order.push((OrderBy::Count, true));
        }

        let mut values = |name| match options.take(name) {
            Some(Value::Array(items)) => items
                .iter()
                .map(|it| Ok(json::text(name, it)?.into()))
                .collect::<Result<_>>()
                .map(Some),
            Some(_) => {
                Err(Error::unsupported(format!("an [{name}] that is not an array of values")))
            }
            None => Ok(None),
        };
        let include = values("include")?;
        let exclude = values("exclude")?.unwrap_or_default();

        // These choose among algorithms that give the same buckets.
        options.ignore(&["execution_hint", "collect_mode"]);
        options.allow_only("show_term_doc_count_error", &["false"])?;
        options.allow_only("shard_min_doc_count", &["0"])?;
        // Java's builder sends -1 for the default.
        let requested =
            options.parsed::<i64>("shard_size")?.and_then(|it| usize::try_from(it).ok());
        let shard_size = requested.unwrap_or(default_shard_size).max(size);
        Ok(Self { size, shard_size, min_doc_count, order, include, exclude, sub_aggregations })
    }
}

impl OrderBy {
    fn from_name(name: &str, sub_aggregations: &Aggregations) -> Result<Self> {
        let bare = name.strip_suffix(".value").unwrap_or(name);
        let metric =
            sub_aggregations.0.iter().enumerate().find_map(|(index, it)| match it.agg_type {
                AggregationType::Metric(metric) if it.name == name || it.name == bare => {
                    Some(Self::Metric(metric, index))
                }
                _ => None,
            });
        match name {
            "_count" => Ok(Self::Count),
            "_key" | "_term" => Ok(Self::Key),
            _ => metric.ok_or_else(|| {
                Error::illegal(format!("the order [{name}] does not name a metric sub-aggregation"))
            }),
        }
    }
}
