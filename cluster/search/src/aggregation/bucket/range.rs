//! `range`, `date_range`, `ip_range` and `geo_distance`: a bucket for each range of the request.
//!
//! Ranges may overlap. Their ends divide the values into *intervals*, each of which lies either
//! inside or outside any one range. A binary search finds the interval of a value, and a table
//! lists the ranges that cover it.

use std::rc::Rc;

use pawl_proto::{PartialAggregation, Scalar};
use tantivy::columnar::TermOrdHit;

use super::buckets::Buckets;
use super::merge::MergedBucket;
use super::range_bounds::Bounds;
pub(in crate::aggregation) use super::range_bounds::RangeKind;
use crate::aggregation::aggregator::{Aggregator, Parents, SegmentView, Shard};
use crate::aggregation::column::ValueReader;
use crate::aggregation::definition::{Definition, ParseContext, Partials, Siblings, check_list};
use crate::aggregation::doc_set::Batch;
use crate::aggregation::field::{Expected, Field};
use crate::aggregation::render::Renderer;
use crate::geo::{DistanceUnit, GeoPoint};
use crate::index::Column;
use crate::json::{self, JsonOptions};
use crate::{Result, scalar};

pub(in crate::aggregation) struct Ranges {
    kind: RangeKind,
    field: Field,
    /// In the order of the request, which is the same for every index.
    ranges: Vec<Bounds>,
    /// The positions of the ranges, in the order of the response.
    sorted: Vec<usize>,
    is_keyed: bool,
    origin: Option<Origin>,
}

/// What a `geo_distance` measures from, and how.
struct Origin {
    point: GeoPoint,
    unit: DistanceUnit,
    is_plane: bool,
}

struct RangeAggregator {
    ranges: Rc<Ranges>,
    /// The distinct ends of the ranges, in ascending order. Interval `n` starts at end `n - 1`.
    ends: Vec<Scalar>,
    /// The ends in terms of the current segment: numbers, or the ordinals of addresses.
    segment_ends: Vec<f64>,
    /// The positions of the ranges that cover each interval.
    covering: Vec<Vec<u16>>,
    /// For each range, the row of the current batch that it last counted.
    last_rows: Vec<Option<usize>>,
    reader: ValueReader,
    buckets: Buckets,
}

impl Ranges {
    pub fn parse(
        kind: RangeKind,
        options: &mut JsonOptions<'_>,
        context: &ParseContext<'_>,
    ) -> Result<Self> {
        let expected = match kind {
            RangeKind::Number => Expected::Numbers,
            RangeKind::Date => Expected::Dates,
            RangeKind::Address => Expected::Addresses,
            RangeKind::Distance => Expected::Points,
        };
        let field = Field::parse(options, expected, context)?;
        let ranges = options.take("ranges").map(json::as_list).unwrap_or_default();
        check_list("ranges", ranges.len())?;
        let ranges: Vec<Bounds> =
            ranges.iter().map(|it| Bounds::parse(it, kind, &field)).collect::<Result<_>>()?;
        let mut sorted: Vec<usize> = (0..ranges.len()).collect();
        let origin = (kind == RangeKind::Distance).then(|| Origin::parse(options)).transpose()?;
        if origin.is_none() {
            sorted.sort_by(|one, other| ranges[*one].compare(&ranges[*other]));
        }
        let is_keyed = options.parsed("keyed")?.unwrap_or(false);
        Ok(Self { kind, field, ranges, sorted, is_keyed, origin })
    }
}

impl Origin {
    fn parse(options: &mut JsonOptions<'_>) -> Result<Self> {
        let point = match options.take("center").or_else(|| options.take("point")) {
            Some(point) => point,
            None => options.required("origin")?,
        };
        let unit = options.text("unit")?.map(|name| DistanceUnit::parse(&name)).transpose()?;
        let is_plane = options.choice("distance_type", &[("arc", false), ("plane", true)])?;
        Ok(Self {
            point: GeoPoint::from_json(point)?.normalized(),
            unit: unit.unwrap_or(DistanceUnit::METRES),
            is_plane: is_plane.unwrap_or(false),
        })
    }

    fn distance(&self, code: i64) -> f64 {
        let measure =
            if self.is_plane { GeoPoint::plane_distance_to } else { GeoPoint::distance_to };
        measure(self.point, GeoPoint::from_code(code)) / self.unit.0
    }
}

fn interval_of(ends: &[Scalar], value: &Scalar) -> usize {
    ends.partition_point(|end| scalar::compare(end, value).is_le())
}

impl Definition for Ranges {
    fn type_name(&self) -> &'static str {
        match self.kind {
            RangeKind::Number => "range",
            RangeKind::Date => "date_range",
            RangeKind::Address => "ip_range",
            RangeKind::Distance => "geo_distance",
        }
    }

    fn aggregator(self: Rc<Self>, subs: &Siblings, parents: Parents) -> Box<dyn Aggregator> {
        let ends = self.ranges.iter().flat_map(|range| range.from.iter().chain(&range.to));
        let mut ends: Vec<Scalar> = ends.cloned().collect();
        ends.sort_by(scalar::compare);
        ends.dedup();
        let mut covering = vec![Vec::new(); ends.len() + 1];
        for (position, range) in (0..).zip(&self.ranges) {
            let first = range.from.as_ref().map_or(0, |from| interval_of(&ends, from));
            let end = range.to.as_ref().map_or(ends.len() + 1, |to| interval_of(&ends, to));
            (first..end).for_each(|interval| covering[interval].push(position));
        }
        Box::new(RangeAggregator {
            segment_ends: ends.iter().filter_map(scalar::as_real).collect(),
            ends,
            covering,
            last_rows: vec![None; self.ranges.len()],
            ranges: self,
            reader: ValueReader::default(),
            buckets: Buckets::new(subs, parents),
        })
    }

    fn render(&self, partials: &Partials<'_>, subs: &Siblings, out: &mut Renderer) -> Result<()> {
        out.buckets(&self.sorted, self.is_keyed, |position, out| {
            let range = &self.ranges[*position];
            if self.is_keyed {
                out.key(&range.name);
            }
            out.object(|out| {
                out.optional("key", Some(&range.name).filter(|_| !self.is_keyed));
                range.render_ends(&self.field, out);
                MergedBucket::at(partials, *position).render(subs, out)
            })
        })
    }
}

impl Aggregator for RangeAggregator {
    fn start_segment(&mut self, view: &SegmentView, shard: &Shard<'_>) -> Result<()> {
        self.reader = ValueReader::open(&self.ranges.field, view.segment()?)?;
        if let Column::Terms(terms) = &self.reader.column {
            let first_not_below = |end| match terms.dictionary().term_ord_or_next(end)? {
                TermOrdHit::Exact(ordinal) | TermOrdHit::Next(ordinal) => Ok(ordinal as f64),
            };
            let ends = self.ends.iter().filter_map(scalar::as_bytes);
            self.segment_ends = ends.map(first_not_below).collect::<Result<_>>()?;
        }
        self.buckets.reserve_keys(self.ranges.ranges.len(), shard)?;
        self.buckets.start_segment(view, shard)
    }

    fn collect(&mut self, batch: Batch<'_>, shard: &Shard<'_>) -> Result<()> {
        let Ranges { kind, field, origin, .. } = &*self.ranges;
        let to_real = field.to_real();
        let missing =
            field.missing.as_ref().map_or(0, |value| match (origin, scalar::as_integer(value)) {
                (Some(origin), Some(code)) => {
                    interval_of(&self.ends, &scalar::real(origin.distance(code as i64)))
                }
                _ => interval_of(&self.ends, value),
            });
        self.last_rows.fill(None);
        self.reader.read(batch.docs, |values| {
            values.for_each(|row, code| {
                let interval = code.map_or(missing, |code| {
                    let value = match (kind, origin) {
                        (_, Some(origin)) => origin.distance(code),
                        (RangeKind::Address, _) => code as f64,
                        _ => to_real(Some(code)),
                    };
                    self.segment_ends.partition_point(|end| *end <= value)
                });
                for &range in &self.covering[interval] {
                    if self.last_rows[usize::from(range)].replace(row) != Some(row) {
                        self.buckets.add(batch, row, range.into(), shard)?;
                    }
                }
                Ok(())
            })
        })
    }

    fn finish_segment(&mut self, shard: &Shard<'_>) -> Result<()> {
        self.buckets.finish_segment(shard)
    }

    fn results(&mut self, parents: &[u32], shard: &Shard<'_>) -> Result<Vec<PartialAggregation>> {
        self.buckets.numbered_results(parents, self.ranges.ranges.len(), shard)
    }
}
