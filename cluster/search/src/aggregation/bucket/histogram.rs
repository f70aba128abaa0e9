//! `histogram` and `date_histogram`: a bucket for each interval of a field's values.
//!
//! A partition returns only the buckets that have documents. The coordinating node adds the empty
//! ones, and stops as soon as there are more than a response may have.

use std::rc::Rc;

use pawl_proto::PartialAggregation;
use tantivy::DocId;

use super::buckets::{Buckets, Entry, NO_KEY, Numbered};
use super::date_keys::DateKeyCache;
use super::interval::Interval;
use super::merge::MergedBucket;
use super::order::{BucketOrder, OrderBy, Ranked};
use crate::aggregation::aggregator::{Aggregator, Parents, SegmentView, Shard, collect_in_batches};
use crate::aggregation::column::{ValueReader, Values};
use crate::aggregation::definition::{Definition, ParseContext, Partials, Siblings};
use crate::aggregation::doc_set::{Batch, DocSet};
use crate::aggregation::field::{Expected, Field};
use crate::aggregation::render::Renderer;
use crate::index::Column;
use crate::json::JsonOptions;
use crate::mapping::NumericKind;
use crate::{Error, Result, scalar};

/// With fewer documents per bucket, reading each document is faster than searching for boundaries.
const MIN_DOCS_TO_SEARCH: u64 = 16;

pub(in crate::aggregation) struct Histogram {
    field: Field,
    interval: Interval,
    order: BucketOrder,
    min_doc_count: u64,
    is_keyed: bool,
    extended_bounds: [Option<f64>; 2],
    hard_bounds: [Option<f64>; 2],
}

struct HistogramAggregator {
    view: Option<SegmentView>,
    reader: ValueReader,
    keys: HistogramKeys,
    key_numbers: Vec<u32>,
    buckets: Buckets,
}

/// Gives each bucket a key number.
struct HistogramKeys {
    histogram: Rc<Histogram>,
    keys: Numbered<i64>,
    /// Present for a `date_histogram` of a field whose codes are milliseconds.
    cache: Option<DateKeyCache>,
}

impl Histogram {
    pub fn parse(
        is_date: bool,
        options: &mut JsonOptions<'_>,
        subs: &Siblings,
        context: &ParseContext<'_>,
    ) -> Result<Self> {
        let expected = if is_date { Expected::Dates } else { Expected::Numbers };
        let field = Field::parse(options, expected, context)?;
        let interval = match is_date {
            true => Interval::parse_date(options, &field)?,
            false => Interval::parse_number(options)?,
        };
        let extended_bounds = parse_bounds("extended_bounds", options, &field, &interval)?;
        let hard_bounds = parse_bounds("hard_bounds", options, &field, &interval)?;
        if is_above(hard_bounds[0], extended_bounds[0])
            || is_above(extended_bounds[1], hard_bounds[1])
        {
            return Err(Error::illegal("Extended bounds have to be inside hard bounds"));
        }
        Ok(Self {
            field,
            interval,
            order: BucketOrder::parse(options, (OrderBy::Key, false), subs)?,
            min_doc_count: options.parsed("min_doc_count")?.unwrap_or(0),
            is_keyed: options.parsed("keyed")?.unwrap_or(false),
            extended_bounds,
            hard_bounds,
        })
    }

    /// As in Elasticsearch, the upper bound is inclusive for numbers and exclusive for dates.
    fn is_within_hard_bounds(&self, key: i64) -> bool {
        let [min, max] = self.hard_bounds;
        let start = self.interval.start(key);
        match self.interval {
            Interval::Number { offset, .. } => {
                !is_above(min, Some(start - offset)) && !is_above(Some(start - offset), max)
            }
            Interval::Date(_) => !is_above(min, Some(start)) && max.is_none_or(|max| start < max),
        }
    }

    /// Adds the empty buckets between the others, and out to the extended bounds.
    fn fill_gaps<'a>(
        &self,
        buckets: Vec<(i64, MergedBucket<'a>)>,
        out: &Renderer,
    ) -> Result<Vec<(i64, MergedBucket<'a>)>> {
        let [min, max] = self.extended_bounds.map(|bound| {
            bound.map(|bound| match &self.interval {
                Interval::Date(rounding) => bound as i64 + rounding.offset,
                interval => interval.key_of(bound),
            })
        });
        let last = buckets.last().map(|(key, _)| *key).max(max);
        let mut filled = Vec::new();
        let mut next = min;
        for (key, bucket) in
            buckets.into_iter().map(|(key, it)| (Some(key), it)).chain([Default::default()])
        {
            let is_before = |next: &i64| key.map_or(Some(*next) <= last, |key| *next < key);
            while let Some(empty) = next.filter(is_before) {
                filled.push((empty, MergedBucket::default()));
                out.check_room(filled.len())?;
                next = self.interval.next(empty);
            }
            if let Some(key) = key {
                filled.push((key, bucket));
                next = self.interval.next(key);
            }
        }
        Ok(filled)
    }
}

fn is_above(one: Option<f64>, other: Option<f64>) -> bool {
    one.zip(other).is_some_and(|(one, other)| one > other)
}

/// Parses a `min` and a `max`. Those of a `date_histogram` are rounded down to a bucket.
fn parse_bounds(
    name: &str,
    options: &mut JsonOptions<'_>,
    field: &Field,
    interval: &Interval,
) -> Result<[Option<f64>; 2]> {
    let Some(body) = options.take(name) else { return Ok([None; 2]) };
    let mut options = JsonOptions::new(name, body)?;
    let mut parse = |end| options.take(end).map_or(Ok(None), |it| field.parse_number(end, it));
    let [min, max] = [parse("min")?, parse("max")?];
    options.finish()?;
    if is_above(min, max) {
        return Err(Error::illegal(format!("[{name}.min] cannot be greater than [{name}.max]")));
    }
    Ok([min, max].map(|bound| match interval {
        Interval::Date(rounding) => bound.map(|it| rounding.round_unshifted(it as i64) as f64),
        Interval::Number { .. } => bound,
    }))
}

impl Definition for Histogram {
    fn type_name(&self) -> &'static str {
        if let Interval::Date(_) = self.interval { "date_histogram" } else { "histogram" }
    }

    fn aggregator(self: Rc<Self>, subs: &Siblings, parents: Parents) -> Box<dyn Aggregator> {
        let cache = match (&self.interval, self.field.numeric()) {
            (
                Interval::Date(rounding),
                Some(NumericKind::Date(_) | NumericKind::Integer { .. }),
            ) => Some(DateKeyCache::new(rounding)),
            _ => None,
        };
        Box::new(HistogramAggregator {
            view: None,
            reader: ValueReader::default(),
            keys: HistogramKeys { histogram: self, keys: Numbered::default(), cache },
            key_numbers: Vec::new(),
            buckets: Buckets::new(subs, parents),
        })
    }

    fn adds_buckets(&self) -> bool {
        self.min_doc_count == 0
    }

    fn render(&self, partials: &Partials<'_>, subs: &Siblings, out: &mut Renderer) -> Result<()> {
        let merged = MergedBucket::by_key(partials).into_iter();
        let merged = merged.filter(|(_, bucket)| bucket.count() >= self.min_doc_count);
        let mut merged: Vec<_> =
            merged.filter_map(|(key, it)| Some((scalar::as_integer(&key)? as i64, it))).collect();
        if self.min_doc_count == 0 {
            merged = self.fill_gaps(merged, out)?;
        }
        let ranked = |(key, bucket)| self.order.rank(self.interval.to_scalar(key), bucket);
        let mut buckets = merged.into_iter().map(ranked).collect();
        self.order.keep_top(&mut buckets, usize::MAX);

        out.buckets(&buckets, self.is_keyed, |Ranked { key, bucket, .. }, out| {
            let start = scalar::as_real(key).unwrap_or(0.0);
            let millis = scalar::as_integer(key);
            let text = self.field.print(start);
            if self.is_keyed {
                let name = text.clone().or(millis.map(|millis| millis.to_string()));
                out.key(&name.unwrap_or_else(|| self.field.print_key(start)));
            }
            out.object(|out| {
                out.optional("key_as_string", text);
                match millis {
                    Some(millis) => out.key("key").value(millis),
                    None => out.key("key").real(start),
                }
                bucket.render(subs, out)
            })
        })
    }
}

impl HistogramKeys {
    fn number(keys: &mut Numbered<i64>, histogram: &Histogram, key: i64) -> u32 {
        if histogram.is_within_hard_bounds(key) { keys.insert_full(key).0 as u32 } else { NO_KEY }
    }

    fn numbers(&mut self, values: &Values, out: &mut Vec<u32>) -> Result<()> {
        let Self { histogram, keys, cache } = self;
        let to_real = histogram.field.to_real();
        let mut number = |key| Self::number(keys, histogram, key);
        match (&histogram.interval, cache) {
            (Interval::Date(rounding), Some(cache)) => {
                let missing = to_real(None) as i64;
                values
                    .map_into(out, |it| Ok(cache.get(it.unwrap_or(missing), rounding, &mut number)))
            }
            (interval, _) => values.map_into(out, |it| Ok(number(interval.key_of(to_real(it))))),
        }
    }
}

impl Aggregator for HistogramAggregator {
    fn start_segment(&mut self, view: &SegmentView, shard: &Shard<'_>) -> Result<()> {
        self.view = Some(view.clone());
        self.reader = ValueReader::open(&self.keys.histogram.field, view.segment()?)?;
        if let Some(cache) = &mut self.keys.cache {
            cache.reserve(self.reader.min_and_spread().1, view.segment()?.max_doc(), shard)?;
        }
        self.buckets.start_segment(view, shard)
    }

    fn collect(&mut self, batch: Batch<'_>, shard: &Shard<'_>) -> Result<()> {
        self.reader.read(batch.docs, |values| {
            self.keys.numbers(values, &mut self.key_numbers)?;
            self.buckets.reserve_keys(self.keys.keys.len(), shard)?;
            self.buckets.add_values(batch, values, &mut self.key_numbers, shard)
        })
    }

    /// If most documents match, counts them all, and then subtracts the others.
    fn collect_set(&mut self, docs: &DocSet, shard: &Shard<'_>) -> Result<()> {
        if docs.count() < docs.max_doc() / 3 * 2 || !self.count_whole_segment(shard)? {
            return collect_in_batches(self, docs, shard);
        }
        docs.complement().for_each_batch(|batch| {
            self.reader.read(batch.docs, |values| {
                self.keys.numbers(values, &mut self.key_numbers)?;
                for key in &self.key_numbers {
                    self.buckets.count_mut(*key).into_iter().for_each(|count| *count -= 1);
                }
                Ok(())
            })
        })
    }

    fn finish_segment(&mut self, shard: &Shard<'_>) -> Result<()> {
        self.buckets.finish_segment(shard)
    }

    fn results(&mut self, parents: &[u32], shard: &Shard<'_>) -> Result<Vec<PartialAggregation>> {
        let keyed = |it: Entry| (scalar::integer(self.keys.keys[it.key as usize].into()), it);
        let entries = self.buckets.entries(parents).into_iter();
        self.buckets.results(entries.map(|it| it.into_iter().map(keyed).collect()).collect(), shard)
    }
}

impl HistogramAggregator {
    /// Counts every document of the segment, by searching for the end of each bucket among the
    /// documents in date order. Returns false, and counts nothing, if that is impossible or slow.
    fn count_whole_segment(&mut self, shard: &Shard<'_>) -> Result<bool> {
        let HistogramKeys { histogram, keys, cache } = &mut self.keys;
        let (Interval::Date(rounding), Column::Numeric(column), Some(view), Some(cache)) =
            (&histogram.interval, &self.reader.column, &self.view, cache)
        else {
            return Ok(false);
        };
        let bucket_count = self.reader.min_and_spread().1 / rounding.unit.min_millis() as u64;
        let is_suitable = self.buckets.only_counts()
            && histogram.field.missing.is_none()
            && bucket_count < u64::from(column.values.num_vals()) / MIN_DOCS_TO_SEARCH;
        let segment = view.segment()?;
        let sketch = is_suitable.then(|| segment.sketch(&histogram.field.path, column)).flatten();
        let Some(sketch) = sketch else { return Ok(false) };

        let instant = |row: &DocId| self.reader.convert(column.values.get_val(*row));
        let mut rows = sketch.sorted_rows(column);
        let mut guess = 1;
        while let Some(first) = rows.first().map(instant) {
            let (key, end) = cache
                .get_with_end(first, rounding, |it| HistogramKeys::number(keys, histogram, it));
            let is_inside = |row: &DocId| instant(row) <= end;
            // Neighbouring buckets tend to have similar sizes, which keeps the search short.
            while rows.get(guess).is_some_and(is_inside) {
                guess *= 2;
            }
            let count = rows[..guess.min(rows.len())].partition_point(is_inside);
            self.buckets.reserve_keys(keys.len(), shard)?;
            self.buckets.count_mut(key).into_iter().for_each(|total| *total += count as u64);
            rows = &rows[count..];
            guess = 2 * count;
        }
        Ok(true)
    }
}
