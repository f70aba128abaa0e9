//! Parses the `aggs` of a request into a tree of definitions.

use std::rc::Rc;

use serde_json::Value;

use super::bucket::composite::Composite;
use super::bucket::filter::Filters;
use super::bucket::global::Global;
use super::bucket::histogram::Histogram;
use super::bucket::missing::Missing;
use super::bucket::nested::Nested;
use super::bucket::range::{RangeKind, Ranges};
use super::bucket::terms::Terms;
use super::definition::{Aggregation, Definition, ParseContext, Siblings};
use super::limits::MAX_AGGREGATIONS;
use super::metric::cardinality::Cardinality;
use super::metric::percentiles::Percentiles;
use super::metric::stats::{Stats, StatsKind};
use super::metric::top_hits::TopHits;
use crate::json::{self, JsonOptions};
use crate::{Error, Result};

/// The only types of aggregation that a `composite` may be inside.
const COMPOSITE_PARENTS: [&str; 4] = ["filter", "nested", "reverse_nested", "global"];

pub(super) fn take_body<'a>(parent: &mut JsonOptions<'a>) -> Option<&'a Value> {
    parent.take("aggs").or_else(|| parent.take("aggregations"))
}

pub(super) fn parse_request(body: Option<&Value>, context: &ParseContext<'_>) -> Result<Siblings> {
    Parser::default().siblings(body, context)
}

#[derive(Default)]
struct Parser<'a> {
    count: usize,
    /// The types of the aggregations that enclose the current one.
    ancestors: Vec<&'a str>,
}

impl<'a> Parser<'a> {
    fn siblings(
        &mut self,
        body: Option<&'a Value>,
        context: &ParseContext<'_>,
    ) -> Result<Siblings> {
        let Some(body) = body else { return Ok(Siblings::default()) };
        let entries = json::object("aggs", body)?.iter();
        entries
            .map(|(name, it)| self.aggregation(name, it, context))
            .collect::<Result<_>>()
            .map(Siblings)
    }

    fn aggregation(
        &mut self,
        name: &'a str,
        body: &'a Value,
        context: &ParseContext<'_>,
    ) -> Result<Aggregation> {
        self.count += 1;
        if self.count > MAX_AGGREGATIONS {
            let reason = format!("a request may have at most {MAX_AGGREGATIONS} aggregations");
            return Err(Error::illegal(reason));
        }
        let mut entry = JsonOptions::new(name, body)?;
        let meta = entry.take("meta").cloned();
        let subs = take_body(&mut entry);
        let [(type_name, body)] = entry.take_remaining()[..] else {
            let reason = format!("the aggregation [{name}] must have exactly one type");
            return Err(Error::parsing(reason));
        };
        self.check_ancestors(name, type_name)?;

        // A nested aggregation decides which documents its sub-aggregations see. Other types need
        // their sub-aggregations first, since they can be ordered by them.
        let options = &mut JsonOptions::new(type_name, body)?;
        let nested = match type_name {
            "nested" | "reverse_nested" => {
                Some(Nested::parse(type_name != "nested", options, context)?)
            }
            _ => None,
        };
        let nested_path = nested.as_ref().map_or(context.nested_path, |it| it.path.as_deref());
        self.ancestors.push(type_name);
        let subs = self.siblings(subs, &ParseContext { nested_path, ..*context })?;
        self.ancestors.pop();

        let definition = match parse_metric(name, type_name, body, options, context)? {
            Some(_) if !subs.0.is_empty() => {
                let reason = format!("the metric [{name}] cannot have sub-aggregations");
                return Err(Error::parsing(reason));
            }
            Some(metric) => metric,
            None => match nested {
                Some(nested) => Rc::new(nested),
                None => parse_buckets(type_name, body, options, &subs, context)?,
            },
        };
        options.finish()?;
        Ok(Aggregation { name: name.into(), meta, definition, subs })
    }

    fn check_ancestors(&self, name: &str, type_name: &str) -> Result<()> {
        let other_parent = self.ancestors.iter().rfind(|it| !COMPOSITE_PARENTS.contains(it));
        match (type_name, other_parent) {
            ("composite", Some(parent)) => Err(Error::illegal(format!(
                "[composite] aggregation cannot be used with a parent aggregation of type: [{parent}]"
            ))),
            ("global", _) if !self.ancestors.is_empty() => Err(Error::illegal(format!(
                "the [global] aggregation [{name}] must be a top level aggregation"
            ))),
            _ => Ok(()),
        }
    }
}

/// Returns `None` if the type is not a metric.
fn parse_metric(
    name: &str,
    type_name: &str,
    body: &Value,
    options: &mut JsonOptions<'_>,
    context: &ParseContext<'_>,
) -> Result<Option<Rc<dyn Definition>>> {
    let mut stats = |kind| Stats::parse(kind, name, options, context).map(Rc::new);
    Ok(Some(match type_name {
        "min" => stats(StatsKind::Single("min"))?,
        "max" => stats(StatsKind::Single("max"))?,
        "sum" => stats(StatsKind::Single("sum"))?,
        "avg" => stats(StatsKind::Single("avg"))?,
        "value_count" => stats(StatsKind::ValueCount)?,
        "stats" => stats(StatsKind::Basic)?,
        "extended_stats" => stats(StatsKind::Extended)?,
        "cardinality" => Rc::new(Cardinality::parse(name, options, context)?),
        "percentiles" => Rc::new(Percentiles::parse(false, body, options, context)?),
        "percentile_ranks" => Rc::new(Percentiles::parse(true, body, options, context)?),
        "top_hits" => Rc::new(TopHits::parse(options, context)?),
        _ => return Ok(None),
    }))
}

fn parse_buckets(
    type_name: &str,
    body: &Value,
    options: &mut JsonOptions<'_>,
    subs: &Siblings,
    context: &ParseContext<'_>,
) -> Result<Rc<dyn Definition>> {
    Ok(match type_name {
        "terms" => Rc::new(Terms::parse(options, subs, context)?),
        "histogram" => Rc::new(Histogram::parse(false, options, subs, context)?),
        "date_histogram" => Rc::new(Histogram::parse(true, options, subs, context)?),
        "range" => Rc::new(Ranges::parse(RangeKind::Number, options, context)?),
        "date_range" => Rc::new(Ranges::parse(RangeKind::Date, options, context)?),
        "ip_range" => Rc::new(Ranges::parse(RangeKind::Address, options, context)?),
        "geo_distance" => Rc::new(Ranges::parse(RangeKind::Distance, options, context)?),
        "filter" => {
            // The options are a query, which is checked when it is compiled.
            options.take_remaining();
            Rc::new(Filters::single(body))
        }
        "filters" => Rc::new(Filters::parse(options)?),
        "global" => Rc::new(Global),
        "missing" => Rc::new(Missing::parse(options, context)?),
        "composite" => Rc::new(Composite::parse(options, context)?),
        _ => return Err(Error::unsupported(format!("the aggregation [{type_name}]"))),
    })
}
