//! `min`, `max`, `sum`, `avg`, `value_count`, `stats` and `extended_stats`, which all derive from
//! the same few sums.

use std::rc::Rc;

use pawl_proto::PartialAggregation;

use crate::aggregation::aggregator::{Aggregator, Parents, SegmentView, Shard};
use crate::aggregation::column::ValueReader;
use crate::aggregation::definition::{Definition, ParseContext, Partials, Siblings};
use crate::aggregation::doc_set::Batch;
use crate::aggregation::field::{Expected, Field};
use crate::aggregation::render::Renderer;
use crate::index::Column;
use crate::json::JsonOptions;
use crate::number_format::java_double;
use crate::{Error, Result};

const BASIC: [&str; 4] = ["min", "max", "avg", "sum"];
const EXTENDED: [&str; 7] = [
    "sum_of_squares",
    "variance",
    "variance_population",
    "variance_sampling",
    "std_deviation",
    "std_deviation_population",
    "std_deviation_sampling",
];
/// The fields of `std_deviation_bounds`. In an `order`, they have the prefix `std_`.
const BOUNDS: [&str; 6] =
    ["upper", "lower", "upper_population", "lower_population", "upper_sampling", "lower_sampling"];

#[derive(Clone, Copy, PartialEq)]
pub(in crate::aggregation) enum StatsKind {
    /// One of [`BASIC`].
    Single(&'static str),
    ValueCount,
    Basic,
    Extended,
}

pub(in crate::aggregation) struct Stats {
    kind: StatsKind,
    field: Field,
    /// The number of standard deviations between the mean and its bounds.
    sigma: f64,
}

/// A Kahan sum, which carries the rounding error of each addition into the next.
#[derive(Clone, Copy, Default)]
struct CompensatedSum {
    sum: f64,
    compensation: f64,
}

#[derive(Clone, Copy)]
struct Summary {
    count: u64,
    min: f64,
    max: f64,
    sum: CompensatedSum,
    squares: CompensatedSum,
}

struct StatsAggregator {
    stats: Rc<Stats>,
    reader: ValueReader,
    /// Indexed by the parent's bucket ordinal.
    summaries: Vec<Summary>,
}

impl Stats {
    pub fn parse(
        kind: StatsKind,
        name: &str,
        options: &mut JsonOptions<'_>,
        context: &ParseContext<'_>,
    ) -> Result<Self> {
        let sigma = if kind == StatsKind::Extended { options.parsed("sigma") } else { Ok(None) };
        let sigma = sigma.map_err(|cause| Error::invalid("x_content_parse_exception", cause))?;
        let sigma = sigma.unwrap_or(2.0);
        if !(0.0..).contains(&sigma) {
            return Err(Error::illegal(format!(
                "[sigma] must be greater than or equal to 0. Found [{}] in [{name}]",
                java_double(sigma)
            )));
        }
        let expected =
            if kind == StatsKind::ValueCount { Expected::Any } else { Expected::Numbers };
        Ok(Self { kind, field: Field::parse(options, expected, context)?, sigma })
    }

    /// Returns a statistic by its name in a response. Without values, `min` and `max` are infinite.
    fn statistic(&self, summary: &Summary, name: &str) -> f64 {
        let count = summary.count as f64;
        let sum = summary.sum.sum;
        let variance = || {
            let divisor = if name.ends_with("_sampling") { count - 1.0 } else { count };
            let variance = (summary.squares.sum - sum * sum / count) / divisor;
            if variance < 0.0 { 0.0 } else { variance }
        };
        match name {
            "count" => count,
            "min" => summary.min,
            "max" => summary.max,
            "sum" => sum,
            "avg" => sum / count,
            "sum_of_squares" => summary.squares.sum,
            _ if name.starts_with("variance") => variance(),
            _ if name.starts_with("upper") => sum / count + variance().sqrt() * self.sigma,
            _ if name.starts_with("lower") => sum / count - variance().sqrt() * self.sigma,
            _ => variance().sqrt(),
        }
    }

    /// Returns a statistic, or `None` if it needs values and there are none.
    fn defined(&self, summary: &Summary, name: &str) -> Option<f64> {
        (summary.count > 0 || name == "sum").then(|| self.statistic(summary, name))
    }

    fn write_values(&self, summary: &Summary, names: &[&str], out: &mut Renderer) {
        names.iter().for_each(|name| out.key(name).real(self.defined(summary, name)));
    }

    fn write_strings(&self, summary: &Summary, names: &[&str], suffix: &str, out: &mut Renderer) {
        for name in names {
            let text = self.field.print(self.statistic(summary, name));
            out.optional(&format!("{name}{suffix}"), text);
        }
    }

    fn write_all(&self, summary: &Summary, out: &mut Renderer) -> Result<()> {
        let has_strings = summary.count > 0 && self.field.print(0.0).is_some();
        out.key("count").value(summary.count);
        self.write_values(summary, &BASIC, out);
        if has_strings {
            self.write_strings(summary, &BASIC, "_as_string", out);
        }
        if self.kind == StatsKind::Basic {
            return Ok(());
        }
        self.write_values(summary, &EXTENDED, out);
        out.key("std_deviation_bounds").object(|out| {
            self.write_values(summary, &BOUNDS, out);
            Ok(())
        })?;
        if !has_strings {
            return Ok(());
        }
        self.write_strings(summary, &EXTENDED, "_as_string", out);
        out.key("std_deviation_bounds_as_string").object(|out| {
            self.write_strings(summary, &BOUNDS, "", out);
            Ok(())
        })
    }
}

impl Definition for Stats {
    fn type_name(&self) -> &'static str {
        match self.kind {
            StatsKind::Single(name) => name,
            StatsKind::ValueCount => "value_count",
            StatsKind::Basic => "stats",
            StatsKind::Extended => "extended_stats",
        }
    }

    fn aggregator(self: Rc<Self>, _: &Siblings, _: Parents) -> Box<dyn Aggregator> {
        let reader = ValueReader::default();
        Box::new(StatsAggregator { stats: self, reader, summaries: Vec::new() })
    }

    fn render(&self, partials: &Partials<'_>, _: &Siblings, out: &mut Renderer) -> Result<()> {
        let summary = Summary::merge(partials);
        match self.kind {
            StatsKind::Single(name) => {
                let value = self.defined(&summary, name);
                out.key("value").real(value);
                out.optional("value_as_string", value.and_then(|value| self.field.print(value)));
            }
            StatsKind::ValueCount => out.key("value").value(summary.count),
            StatsKind::Basic | StatsKind::Extended => self.write_all(&summary, out)?,
        }
        Ok(())
    }

    fn sort_value(&self, property: Option<&str>, partials: &Partials<'_>) -> Option<f64> {
        let name = match (self.kind, property) {
            (StatsKind::Single(name), None | Some("value")) => name,
            (StatsKind::ValueCount, None | Some("value")) => "count",
            (StatsKind::Single(_) | StatsKind::ValueCount, _) | (_, None) => return None,
            (_, Some(name)) if name == "count" || BASIC.contains(&name) => name,
            (StatsKind::Basic, _) => return None,
            (_, Some(name)) if EXTENDED.contains(&name) => name,
            (_, Some(name)) => name.strip_prefix("std_").filter(|it| BOUNDS.contains(it))?,
        };
        Some(self.statistic(&Summary::merge(partials), name))
    }
}

impl Aggregator for StatsAggregator {
    fn start_segment(&mut self, view: &SegmentView, _: &Shard<'_>) -> Result<()> {
        self.reader = ValueReader::open(&self.stats.field, view.segment()?)?;
        Ok(())
    }

    fn collect(&mut self, batch: Batch<'_>, shard: &Shard<'_>) -> Result<()> {
        shard.cover(&mut self.summaries, batch.parents)?;
        let summaries = self.summaries.as_mut_slice();
        let to_real = self.stats.field.to_real();
        let needs_squares = self.stats.kind == StatsKind::Extended;
        // Elasticsearch keeps the repeated numbers of a document, but not its repeated terms.
        let skips_repeats = matches!(self.reader.column, Column::Terms(_));
        let mut previous = None;
        self.reader.read(batch.docs, |values| {
            values.for_each(|row, code| {
                if skips_repeats && previous.replace((row, code)) == Some((row, code)) {
                    return Ok(());
                }
                let summary = &mut summaries[batch.parents[row] as usize];
                let value = to_real(code);
                summary.count += 1;
                // No value is NaN, so these need not be the slower `f64::min` and `f64::max`.
                summary.min = if value < summary.min { value } else { summary.min };
                summary.max = if value > summary.max { value } else { summary.max };
                summary.sum.add(value);
                if needs_squares {
                    summary.squares.add(value * value);
                }
                Ok(())
            })
        })
    }

    fn results(&mut self, parents: &[u32], _: &Shard<'_>) -> Result<Vec<PartialAggregation>> {
        let result = |parent: &u32| {
            let summary = self.summaries.get(*parent as usize).copied().unwrap_or_default();
            PartialAggregation {
                count: summary.count,
                sum: summary.sum.sum,
                min: summary.min,
                max: summary.max,
                sum_of_squares: Some(summary.squares.sum).filter(|sum| *sum != 0.0),
                ..PartialAggregation::default()
            }
        };
        Ok(parents.iter().map(result).collect())
    }
}

impl Default for Summary {
    fn default() -> Self {
        let zero = CompensatedSum::default();
        Self { count: 0, min: f64::INFINITY, max: f64::NEG_INFINITY, sum: zero, squares: zero }
    }
}

impl Summary {
    fn merge(partials: &Partials<'_>) -> Self {
        let mut merged = Self::default();
        for partial in partials.iter().filter(|partial| partial.count > 0) {
            merged.count = merged.count.saturating_add(partial.count);
            merged.min = merged.min.min(partial.min);
            merged.max = merged.max.max(partial.max);
            merged.sum.add(partial.sum);
            merged.squares.add(partial.sum_of_squares());
        }
        merged
    }
}

impl CompensatedSum {
    #[inline]
    fn add(&mut self, value: f64) {
        let corrected = value - self.compensation;
        let before = self.sum;
        self.sum += corrected;
        self.compensation =
            if self.sum.is_finite() { (self.sum - before) - corrected } else { 0.0 };
    }
}
