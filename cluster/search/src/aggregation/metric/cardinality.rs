//! `cardinality`: the number of distinct values of a field.

use std::rc::Rc;

use pawl_proto::{PartialAggregation, Scalar};
use xxhash_rust::xxh3::xxh3_64;

use super::distinct::{DistinctCounter, Precision};
use crate::aggregation::aggregator::{Aggregator, Parents, SegmentView, Shard, collect_in_batches};
use crate::aggregation::column::{PAGE_TERMS, ValueReader, page_of};
use crate::aggregation::definition::{Definition, ParseContext, Partials, Siblings};
use crate::aggregation::doc_set::{Batch, DocSet};
use crate::aggregation::field::{Expected, Field};
use crate::aggregation::limits::MAX_PRECISION_THRESHOLD;
use crate::aggregation::render::Renderer;
use crate::index::Column;
use crate::index::for_each_term;
use crate::json::JsonOptions;
use crate::mapping::NumericKind;
use crate::{Error, Result, scalar};

const DEFAULT_PRECISION_THRESHOLD: i64 = 3000;

pub(in crate::aggregation) struct Cardinality {
    field: Field,
    precision: Precision,
}

struct CardinalityAggregator {
    cardinality: Rc<Cardinality>,
    reader: ValueReader,
    missing_hash: u64,
    /// The hashes of the segment's terms, in pages that are empty until they are needed.
    term_hashes: Vec<Vec<u64>>,
    hashes: Vec<u64>,
    /// Indexed by the parent's bucket ordinal.
    counters: Vec<DistinctCounter>,
}

impl Cardinality {
    pub fn parse(
        name: &str,
        options: &mut JsonOptions<'_>,
        context: &ParseContext<'_>,
    ) -> Result<Self> {
        let threshold = options.parsed("precision_threshold")?;
        let threshold = threshold.unwrap_or(DEFAULT_PRECISION_THRESHOLD);
        let threshold = usize::try_from(threshold).map_err(|_| {
            Error::illegal(format!(
                "[precisionThreshold] must be greater than or equal to 0. Found [{threshold}] in \
                 [{name}]"
            ))
        })?;
        options.ignore(&["execution_hint", "rehash"]);
        let precision = Precision::new(threshold.min(MAX_PRECISION_THRESHOLD));
        Ok(Self { field: Field::parse(options, Expected::Any, context)?, precision })
    }

    fn count(&self, partials: &Partials<'_>) -> u64 {
        let mut counter = DistinctCounter::default();
        partials.iter().for_each(|partial| counter.merge(partial, self.precision));
        counter.count(self.precision)
    }
}

impl Definition for Cardinality {
    fn type_name(&self) -> &'static str {
        "cardinality"
    }

    fn aggregator(self: Rc<Self>, _: &Siblings, _: Parents) -> Box<dyn Aggregator> {
        Box::new(CardinalityAggregator {
            missing_hash: self.field.missing.as_ref().map_or(0, hash_scalar),
            cardinality: self,
            reader: ValueReader::default(),
            term_hashes: Vec::new(),
            hashes: Vec::new(),
            counters: Vec::new(),
        })
    }

    fn render(&self, partials: &Partials<'_>, _: &Siblings, out: &mut Renderer) -> Result<()> {
        out.key("value").value(self.count(partials));
        Ok(())
    }

    fn sort_value(&self, property: Option<&str>, partials: &Partials<'_>) -> Option<f64> {
        matches!(property, None | Some("value")).then(|| self.count(partials) as f64)
    }
}

impl Aggregator for CardinalityAggregator {
    fn start_segment(&mut self, view: &SegmentView, _: &Shard<'_>) -> Result<()> {
        self.reader = ValueReader::open(&self.cardinality.field, view.segment()?)?;
        if let Column::Terms(terms) = &self.reader.column {
            self.term_hashes = vec![Vec::new(); terms.num_terms().div_ceil(PAGE_TERMS)];
        }
        Ok(())
    }

    fn collect(&mut self, batch: Batch<'_>, shard: &Shard<'_>) -> Result<()> {
        shard.cover(&mut self.counters, batch.parents)?;
        let Self { cardinality, missing_hash, term_hashes, hashes, counters, .. } = self;
        let Cardinality { field, precision } = &**cardinality;
        let column = self.reader.column.clone();
        self.reader.read(batch.docs, |values| {
            match (&column, field.numeric()) {
                (Column::Terms(terms), _) => values.map_into(hashes, |ordinal| {
                    let Some(ordinal) = ordinal.map(|it| it as usize) else {
                        return Ok(*missing_hash);
                    };
                    let page = &mut term_hashes[ordinal / PAGE_TERMS];
                    if page.is_empty() {
                        shard.charge_for_segment(PAGE_TERMS * size_of::<u64>())?;
                        for_each_term(terms, page_of(terms, ordinal), |term| {
                            page.push(xxh3_64(term));
                            Ok(())
                        })?;
                    }
                    Ok(page[ordinal % PAGE_TERMS])
                }),
                (_, Some(numeric)) if field.is_real() => values.map_into(hashes, |code| {
                    Ok(code.map_or(*missing_hash, |code| hash_real(numeric.to_real(code))))
                }),
                (_, numeric) => {
                    let bias = if numeric == Some(&NumericKind::Unsigned) { i64::MIN } else { 0 };
                    values.map_into(hashes, |code| {
                        Ok(code.map_or(*missing_hash, |code| hash_integer(code ^ bias)))
                    })
                }
            }?;

            let parent_of = |row: &u32| batch.parents[*row as usize] as usize;
            let mut hashes = hashes.iter();
            for run in values.rows.chunk_by(|one, other| parent_of(one) == parent_of(other)) {
                let counter = &mut counters[parent_of(&run[0])];
                let bytes_before = counter.size_bytes();
                hashes.by_ref().take(run.len()).for_each(|hash| counter.insert(*hash, *precision));
                if counter.size_bytes() != bytes_before {
                    shard.recharge(bytes_before, counter.size_bytes())?;
                }
            }
            Ok(())
        })
    }

    /// Finds which terms occur, and then hashes each of them once.
    fn collect_set(&mut self, docs: &DocSet, shard: &Shard<'_>) -> Result<()> {
        let Cardinality { field, precision } = &*self.cardinality;
        let (Column::Terms(terms), None) = (self.reader.column.clone(), &field.missing) else {
            return collect_in_batches(self, docs, shard);
        };
        let mut occurs = vec![false; terms.num_terms()];
        let mut unseen = occurs.len();
        docs.for_each_batch_while(|batch| {
            shard.check_cancelled()?;
            self.reader.read(batch.docs, |values| {
                values.for_each(|_, ordinal| {
                    let occurs = &mut occurs[ordinal.unwrap_or(0) as usize];
                    unseen -= usize::from(!std::mem::replace(occurs, true));
                    Ok(())
                })
            })?;
            Ok(unseen > 0)
        })?;

        shard.cover(&mut self.counters, &[0])?;
        let counter = &mut self.counters[0];
        let bytes_before = counter.size_bytes();
        for_each_term(&terms, (0..occurs.len()).filter(|ordinal| occurs[*ordinal]), |term| {
            counter.insert(xxh3_64(term), *precision);
            Ok(())
        })?;
        shard.recharge(bytes_before, counter.size_bytes())
    }

    fn results(&mut self, parents: &[u32], shard: &Shard<'_>) -> Result<Vec<PartialAggregation>> {
        let result = |parent: &u32| match self.counters.get(*parent as usize) {
            Some(counter) => shard.charge(counter.size_bytes()).map(|()| counter.to_partial()),
            None => Ok(PartialAggregation::default()),
        };
        parents.iter().map(result).collect()
    }
}

/// The finaliser of SplitMix64. It is a bijection, so distinct integers never collide.
#[inline]
fn hash_integer(integer: i64) -> u64 {
    let mut bits = integer.cast_unsigned().wrapping_add(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

/// A whole number has the same hash as the integer, which it may be in another index.
#[inline]
fn hash_real(real: f64) -> u64 {
    let integer = real as i64;
    hash_integer(if integer as f64 == real { integer } else { real.to_bits().cast_signed() })
}

fn hash_scalar(value: &Scalar) -> u64 {
    match (scalar::as_bytes(value), scalar::as_integer(value)) {
        (Some(term), _) => xxh3_64(term),
        (_, Some(integer)) => hash_integer(integer as i64),
        _ => hash_real(scalar::as_real(value).unwrap_or(0.0)),
    }
}
