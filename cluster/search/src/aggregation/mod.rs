//! Aggregations: `terms`, and the metrics `min`, `max`, `sum` and `avg`.
//!
//! Each segment is [`count`]ed into a tree of `Partial`s. Those of segments, and then those of
//! lanes, are [`merge`]d by one rule, and the result is [`show`]n.

mod column;
mod count;
mod merge;
mod show;

use std::borrow::Cow;

use pawl_proto::Scalar;
use serde_json::Value;

pub(crate) use count::Tally;

use crate::date::Format;
use crate::json::{self, Options};
use crate::limits::{AGGREGATIONS, BUCKETS};
use crate::mapping::{Kind, Numeric};
use crate::sort::check_format;
use crate::{Error, Mapping, Result};

/// Unless asked otherwise, a lane sends at least this many buckets of an outermost aggregation. So
/// the counts are exact for a field with no more values than that.
const LANE_BUCKETS: usize = 1000;

/// The aggregations of a request, or those inside another.
#[derive(Clone, Debug, Default)]
pub struct Aggregations(Vec<Aggregation>);

#[derive(Clone, Debug)]
struct Aggregation {
    name: String,
    meta: Option<Value>,
    path: String,
    /// What a document without the field counts as.
    missing: Option<String>,
    /// The field's type in an index that does not have it.
    unmapped: Kind,
    /// Whether the request gave that as its `value_type`.
    has_value_type: bool,
    /// How its dates are shown.
    format: Option<Format>,
    method: Method,
}

#[derive(Clone, Debug)]
enum Method {
    Metric(Metric),
    Terms(Terms),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Metric {
    Min,
    Max,
    Sum,
    Avg,
}

#[derive(Clone, Debug)]
struct Terms {
    size: usize,
    lane_size: usize,
    min_count: u64,
    /// Each with whether the greatest comes first. The key breaks ties.
    order: Vec<(OrderBy, bool)>,
    include: Option<Vec<String>>,
    exclude: Vec<String>,
    inner: Aggregations,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum OrderBy {
    Count,
    Key,
    /// With its place among the inner aggregations.
    Metric(Metric, usize),
}

impl Aggregations {
    /// Takes `aggs` or `aggregations` from the request, or from the aggregation that holds them.
    pub(crate) fn read(outer: &mut Options<'_>, is_outermost: bool) -> Result<Self> {
        let Some(given) = outer.get("aggs").or_else(|| outer.get("aggregations")) else {
            return Ok(Self::default());
        };
        let all = json::object("aggs", given)?.iter().take(AGGREGATIONS + 1);
        let all = Self(
            all.map(|(name, it)| Aggregation::parse(name, it, is_outermost))
                .collect::<Result<_>>()?,
        );
        if all.count() > AGGREGATIONS {
            return Err(Error::illegal(format!("a request may have {AGGREGATIONS} aggregations")));
        }
        Ok(all)
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn count(&self) -> usize {
        self.0.iter().map(|it| 1 + it.terms().map_or(0, |terms| terms.inner.count())).sum()
    }
}

impl Aggregation {
    fn parse(name: &str, given: &Value, is_outermost: bool) -> Result<Self> {
        let mut outer = Options::of(name, given)?;
        let (meta, inner) = (outer.get("meta").cloned(), Aggregations::read(&mut outer, false)?);
        let [(method, options)] = outer.rest()[..] else {
            return Err(Error::parsing(format!("the aggregation [{name}] must have one type")));
        };
        let mut options = Options::of(method, options)?;
        let metrics = [
            ("min", Metric::Min),
            ("max", Metric::Max),
            ("sum", Metric::Sum),
            ("avg", Metric::Avg),
        ];
        let (method, unmapped) = match metrics.iter().find(|(known, _)| *known == method) {
            Some((_, metric)) if inner.is_empty() => (Method::Metric(*metric), Kind::DOUBLE),
            Some(_) => {
                return Err(Error::parsing(format!(
                    "the metric [{name}] cannot hold aggregations"
                )));
            }
            None if method == "terms" => {
                (Method::Terms(Terms::read(&mut options, inner, is_outermost)?), Kind::KEYWORD)
            }
            None => return Err(Error::unsupported(format!("the aggregation [{method}]"))),
        };
        let value_type = options.text("value_type")?;
        let has_value_type = value_type.is_some();
        let unmapped = match value_type.as_deref() {
            None => unmapped,
            Some("string") => Kind::KEYWORD,
            Some("number" | "numeric") => Kind::DOUBLE,
            Some(name) => Kind::named(name)?,
        };
        let (path, missing) = (options.text("field")?, options.text("missing")?.map(Into::into));
        let format = options.text("format")?.map(|format| Format::new(&format)).transpose()?;
        options.finish()?;
        let path = path.ok_or_else(|| {
            Error::illegal("Required one of fields [field, script], but none were specified.")
        })?;
        Ok(Self {
            name: name.into(),
            meta,
            path: path.into(),
            missing,
            unmapped,
            has_value_type,
            format,
            method,
        })
    }

    fn terms(&self) -> Option<&Terms> {
        if let Method::Terms(terms) = &self.method { Some(terms) } else { None }
    }

    /// The field's type in the first of these that has it.
    fn kind<'a>(&'a self, mappings: &[&'a Mapping]) -> Result<Cow<'a, Kind>> {
        mappings.iter().try_for_each(|mapping| mapping.check_searchable(&self.path))?;
        Mapping::check_comparable(mappings, &self.path)?;
        let known = mappings.iter().find_map(|mapping| mapping.column(&self.path).transpose());
        let known = known.transpose()?;
        check_format(self.format.as_ref(), known, &self.path)?;
        let kind = known.unwrap_or(&self.unmapped);
        let is_number = |kind: &Kind| matches!(kind, Kind::Number(_));
        match (&self.method, kind) {
            (Method::Metric(_), Kind::Keyword { .. } | Kind::Ip | Kind::Text { .. }) => {
                Err(Error::illegal(format!(
                    "Field [{}] is no number, and so is not supported for the aggregation [{}]",
                    self.path, self.name
                )))
            }
            _ if self.has_value_type && is_number(kind) != is_number(&self.unmapped) => {
                Err(Error::unsupported(format!(
                    "a [value_type] that is not the type of the field [{}]",
                    self.path
                )))
            }
            _ => Ok(Cow::Borrowed(kind)),
        }
    }

    /// Reads a value of `missing`, `include` or `exclude`, for a field of this kind.
    fn value(&self, kind: &Kind, text: &str) -> Result<Scalar> {
        match (kind, &self.format, &self.method) {
            (Kind::Number(Numeric::Date(_)), Some(format), _) => {
                Kind::Number(Numeric::Date(format.clone())).scalar(text)
            }
            (Kind::Number(Numeric::Date(_) | Numeric::Boolean), ..) => kind.scalar(text),
            // A metric works in doubles, so the field's type must not round the value.
            (Kind::Number(_), _, Method::Metric(_)) => Kind::DOUBLE.scalar(text),
            // A fraction that was cut off would put documents in the bucket of another value.
            (Kind::Number(numeric), ..) => numeric.encode(text, false).map(|it| numeric.decode(it)),
            _ => kind.scalar(text),
        }
    }
}

impl Terms {
    fn read(options: &mut Options<'_>, inner: Aggregations, is_outermost: bool) -> Result<Self> {
        let size: usize = options.parsed("size")?.unwrap_or(10);
        if size == 0 {
            return Err(Error::illegal("[size] must be greater than 0 in [terms]"));
        }
        // One more than an answer may hold shows that the limit is passed.
        let size = size.min(BUCKETS + 1);
        let usual = (size + size / 2 + 10).max(if is_outermost { LANE_BUCKETS } else { 0 });
        let min_count = options.parsed("min_doc_count")?.unwrap_or(1);
        if min_count == 0 && !is_outermost {
            return Err(Error::unsupported("a [min_doc_count] of 0 inside another aggregation"));
        }
        let mut order = Vec::new();
        for given in options.get("order").map(json::list).unwrap_or_default() {
            let (name, direction) = json::only_field("order", given)?;
            let mut direction = Options::or_short("order", "order", direction)?;
            let is_descending = direction.choice("order", &[("asc", false), ("desc", true)])?;
            order.push((OrderBy::named(name, &inner)?, is_descending.unwrap_or(false)));
        }
        if order.is_empty() {
            order.push((OrderBy::Count, true));
        }
        let mut values = |name| match options.get(name) {
            Some(Value::Array(all)) => all
                .iter()
                .map(|it| Ok(json::text(name, it)?.into()))
                .collect::<Result<_>>()
                .map(Some),
            Some(_) => {
                Err(Error::unsupported(format!("an [{name}] that is not an array of values")))
            }
            None => Ok(None),
        };
        let (include, exclude) = (values("include")?, values("exclude")?.unwrap_or_default());
        // These choose among algorithms that give the same buckets.
        options.ignore(&["execution_hint", "collect_mode"]);
        options.only("show_term_doc_count_error", &["false"])?;
        options.only("shard_min_doc_count", &["0"])?;
        // Java's builder sends -1 for the default.
        let asked = options.parsed::<i64>("shard_size")?.and_then(|it| usize::try_from(it).ok());
        let lane_size = asked.unwrap_or(usual).max(size);
        Ok(Self { size, lane_size, min_count, order, include, exclude, inner })
    }
}

impl OrderBy {
    fn named(name: &str, inner: &Aggregations) -> Result<Self> {
        let bare = name.strip_suffix(".value").unwrap_or(name);
        let metric = inner.0.iter().enumerate().find_map(|(place, it)| match it.method {
            Method::Metric(metric) if it.name == name || it.name == bare => {
                Some(Self::Metric(metric, place))
            }
            _ => None,
        });
        match name {
            "_count" => Ok(Self::Count),
            "_key" | "_term" => Ok(Self::Key),
            _ => metric
                .ok_or_else(|| Error::illegal(format!("the order [{name}] names no inner metric"))),
        }
    }
}
