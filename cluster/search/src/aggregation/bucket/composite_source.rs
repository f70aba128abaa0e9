//! One source of a `composite` aggregation, and its values in a segment.
//!
//! Within a segment, a value is represented as a *rank*: an integer that sorts in the source's
//! order. The rank of a code, a term ordinal or a histogram's key is twice that number. A value from
//! elsewhere that the segment cannot have takes the odd rank between its neighbours.

use std::cmp::Ordering;

use pawl_proto::Scalar;
use serde_json::Value;
use tantivy::DocId;
use tantivy::columnar::TermOrdHit;

use super::interval::Interval;
use crate::aggregation::aggregator::Shard;
use crate::aggregation::column::{TermLookup, ValueReader};
use crate::aggregation::definition::ParseContext;
use crate::aggregation::field::{Expected, Field, ValueFormat};
use crate::aggregation::render::Renderer;
use crate::index::Column;
use crate::json::{self, JsonOptions};
use crate::mapping::real_code;
use crate::{Error, Result, Segment, scalar};

pub(super) type Rank = i128;

pub(super) struct Source {
    pub name: String,
    field: Field,
    /// Absent for a `terms` source.
    interval: Option<Interval>,
    is_descending: bool,
    has_missing_bucket: bool,
    is_missing_first: bool,
}

pub(super) struct SourceReader<'a> {
    source: &'a Source,
    reader: ValueReader,
    lookup: Option<TermLookup>,
}

/// The ranks of each document of a batch.
#[derive(Default)]
pub(super) struct BatchRanks {
    /// Those of one document are distinct, and in ascending order.
    ranks: Vec<Rank>,
    starts: Vec<usize>,
}

impl BatchRanks {
    pub fn of(&self, row: usize) -> &[Rank] {
        &self.ranks[self.starts[row]..self.starts[row + 1]]
    }
}

impl Source {
    pub fn parse(body: &Value, context: &ParseContext<'_>) -> Result<Self> {
        let (name, body) = json::single_field("sources", body)?;
        let (type_name, body) = json::single_field(name, body)?;
        let options = &mut JsonOptions::new(type_name, body)?;
        let expected = match type_name {
            "terms" => Expected::Keys,
            "histogram" => Expected::Numbers,
            "date_histogram" => Expected::Dates,
            _ => return Err(Error::unsupported(format!("the composite source [{type_name}]"))),
        };
        if options.take("missing").is_some() {
            return Err(Error::unsupported(
                "[missing] in a composite source; use [missing_bucket]",
            ));
        }
        let field = Field::parse(options, expected, context)?;
        let interval = match expected {
            Expected::Numbers => Some(Interval::parse_number(options)?),
            Expected::Dates => Some(Interval::parse_date(options, &field)?),
            _ => None,
        };
        let is_descending = options.choice("order", &[("asc", false), ("desc", true)])?;
        let is_descending = is_descending.unwrap_or(false);
        let has_missing_bucket = options.parsed("missing_bucket")?.unwrap_or(false);
        let orders = [("first", Some(true)), ("last", Some(false)), ("default", None)];
        let missing_order = options.choice("missing_order", &orders)?.flatten();
        if missing_order.is_some() && !has_missing_bucket {
            return Err(Error::illegal("missing_order require missing_bucket is true"));
        }
        options.finish()?;
        let is_missing_first = missing_order.unwrap_or(!is_descending);
        let name = name.into();
        Ok(Self { name, field, interval, is_descending, has_missing_bucket, is_missing_first })
    }

    /// Parses the source's value in `after`.
    pub fn parse_after(&self, value: &Value) -> Result<Scalar> {
        if value.is_null() && self.has_missing_bucket {
            return Ok(scalar::MISSING);
        }
        let text = json::text(&format!("after.{}", self.name), value)?;
        let is_formatted = self.field.has_custom_format;
        match (&self.field.format, self.field.numeric()) {
            (ValueFormat::Date(_), _) if is_formatted => self.field.parse_value(&text),
            (_, Some(_))
                if !self.field.is_real()
                    && let Ok(integer) = text.parse::<i64>() =>
            {
                Ok(scalar::integer(integer.into()))
            }
            // The value need not be one that the field can have.
            (_, Some(_)) if value.is_f64() => Ok(scalar::real(value.as_f64().unwrap_or(0.0))),
            _ => self.field.parse_value(&text),
        }
    }

    pub fn compare(&self, one: &Scalar, other: &Scalar) -> Ordering {
        match (one.value.is_none(), other.value.is_none()) {
            (false, false) if self.is_descending => scalar::compare(other, one),
            (false, false) => scalar::compare(one, other),
            (one, other) if self.is_missing_first => other.cmp(&one),
            (one, other) => one.cmp(&other),
        }
    }

    pub fn render(&self, value: &Scalar, out: &mut Renderer) {
        out.key(&self.name);
        match (scalar::as_real(value), &self.field.format) {
            (Some(number), _) if self.field.has_custom_format => {
                out.value(self.field.print(number))
            }
            (Some(number), ValueFormat::Boolean) if self.interval.is_none() => {
                out.value(number != 0.0)
            }
            _ => out.value(self.field.kind.render(value)),
        }
    }

    pub fn reader(&self, segment: &Segment) -> Result<SourceReader<'_>> {
        let reader = ValueReader::open(&self.field, segment)?;
        Ok(SourceReader { source: self, lookup: TermLookup::new(&reader.column), reader })
    }

    fn directed(&self, rank: Rank) -> Rank {
        if self.is_descending { -rank } else { rank }
    }

    fn missing_rank(&self) -> Rank {
        if self.is_missing_first { Rank::MIN } else { Rank::MAX }
    }
}

impl SourceReader<'_> {
    pub fn read(&mut self, docs: &[DocId], out: &mut BatchRanks, shard: &Shard<'_>) -> Result<()> {
        let source = self.source;
        let to_real = source.field.to_real();
        let capacity_before = out.ranks.capacity();
        let BatchRanks { ranks, starts } = out;
        ranks.clear();
        starts.clear();
        // Starts the documents up to `row`. Any before it have no value.
        let start_rows = |row: usize, ranks: &mut Vec<Rank>, starts: &mut Vec<usize>| {
            while starts.len() <= row {
                match starts.last() {
                    Some(start) if *start == ranks.len() => {
                        ranks.extend(source.has_missing_bucket.then(|| source.missing_rank()));
                    }
                    Some(start) => ranks[*start..].sort_unstable(),
                    None => {}
                }
                starts.push(ranks.len());
            }
        };
        self.reader.read(docs, |values| {
            values.for_each(|row, code| {
                start_rows(row, ranks, starts);
                let key = source.interval.as_ref().map(|interval| interval.key_of(to_real(code)));
                let rank = source.directed(2 * Rank::from(key.or(code).unwrap_or(0)));
                if ranks[starts[row]..].last() != Some(&rank) {
                    ranks.push(rank);
                }
                Ok(())
            })?;
            // One batch can have any number of values, so this is checked before it ends.
            shard.check_room((ranks.capacity() - capacity_before) * size_of::<Rank>())
        })?;
        start_rows(docs.len(), ranks, starts);
        shard.charge_for_segment((ranks.capacity() - capacity_before) * size_of::<Rank>())
    }

    pub fn rank_of(&self, value: &Scalar) -> Result<Rank> {
        let Source { field, interval, .. } = self.source;
        let number = scalar::as_real(value).unwrap_or(f64::INFINITY);
        let term = scalar::as_bytes(value).unwrap_or_default();
        let rank = match (interval, field.numeric(), &self.reader.column) {
            _ if value.value.is_none() => return Ok(self.source.missing_rank()),
            (Some(Interval::Number { .. }), ..) => 2 * Rank::from(real_code(number)),
            (Some(Interval::Date(_)), ..) => 2 * Rank::from(number as i64),
            (None, Some(numeric), _) => {
                let (ceil, floor) = numeric.bounds_of(value);
                ceil + floor
            }
            (None, None, Column::Terms(terms)) => {
                match terms.dictionary().term_ord_or_next(term)? {
                    TermOrdHit::Exact(ordinal) => 2 * Rank::from(ordinal),
                    TermOrdHit::Next(ordinal) => 2 * Rank::from(ordinal) - 1,
                }
            }
            // Only `_index` has a value without a column, and its rank is 0.
            (None, None, _) => {
                field.missing.as_ref().map_or(1, |it| scalar::compare(value, it) as Rank)
            }
        };
        Ok(self.source.directed(rank))
    }

    /// Returns the value of a rank that was read from this segment.
    pub fn value_of(&mut self, rank: Rank, shard: &Shard<'_>) -> Result<Scalar> {
        let Source { field, interval, .. } = self.source;
        if rank == self.source.missing_rank() {
            return Ok(scalar::MISSING);
        }
        let code = (self.source.directed(rank) / 2) as i64;
        Ok(match (interval, field.numeric(), &mut self.lookup) {
            (Some(interval), ..) => interval.to_scalar(code),
            (None, Some(numeric), _) => numeric.decode(code),
            (None, None, Some(lookup)) => scalar::bytes(lookup.term(code as usize, shard)?),
            (None, None, None) => field.missing.clone().unwrap_or_default(),
        })
    }
}
