//! Counts the matches of one segment.
//!
//! An aggregation keeps its state in flat vectors, for all the buckets of the one around it. It is
//! given a window's documents at once, each with the number of the outer bucket that it fell into.

use std::borrow::Cow;
use std::sync::atomic::AtomicBool;

use indexmap::IndexSet;
use pawl_proto::{Bucket, Partial, Scalar};
use tantivy::DocId;

use super::column::{Repeats, keys, values};
use super::merge::{NOTHING, count_buckets, merge};
use super::show::too_many_buckets;
use super::{Aggregation, Aggregations, Terms};
use crate::index::Column;
use crate::limits::COUNTED_BUCKETS;
use crate::mapping::{INDEX, Kind};
use crate::run::check_cancelled;
use crate::{Mapping, Result, Segment, scalar};

/// Up to this many codes, an outermost aggregation has a count for each and needs no hashing.
const DENSE_CODES: u64 = 1 << 16;

/// An inner aggregation is given no more documents at once.
const BATCH: usize = 4096;

/// The aggregations of one lane, and their results over the segments so far.
pub(crate) struct Tally<'a> {
    aggregations: &'a Aggregations,
    bound: Vec<Bound<'a>>,
    partials: Vec<Partial>,
    meter: Meter<'a>,
}

/// Stops the counting in good time: each value of a document is paired with each of its others, so
/// even one document may be too much.
struct Meter<'a> {
    /// Those of all aggregations, in the segment that is being counted.
    buckets: usize,
    is_cancelled: &'a AtomicBool,
}

/// An aggregation, with its values read as the field's type has them.
struct Bound<'a> {
    aggregation: &'a Aggregation,
    kind: Cow<'a, Kind>,
    missing: Option<Scalar>,
    /// Sorted.
    include: Option<Vec<Scalar>>,
    exclude: Vec<Scalar>,
    inner: Vec<Bound<'a>>,
}

/// The state of some aggregations in one segment.
pub(crate) struct Counters(Vec<Counter>);

struct Counter {
    column: Column,
    has_missing: bool,
    state: State,
}

enum State {
    /// For each outer bucket.
    Metric {
        kind: Kind,
        missing: f64,
        totals: Vec<Total>,
    },
    Terms {
        buckets: Buckets,
        counts: Vec<u64>,
        inner: Counters,
    },
}

/// A sum that keeps what each addition has rounded off.
#[derive(Clone)]
struct Total {
    partial: Partial,
    lost: f64,
}

/// Numbers the buckets. A bucket is an outer one and a code, or no code for a missing value.
enum Buckets {
    /// By the distance from the least code, after the one for a missing value.
    Dense {
        least: i64,
    },
    Sparse(IndexSet<(u32, Option<i64>), foldhash::fast::RandomState>),
}

impl<'a> Tally<'a> {
    pub fn new(
        aggregations: &'a Aggregations,
        mapping: &'a Mapping,
        index: &str,
        is_cancelled: &'a AtomicBool,
    ) -> Result<Self> {
        Ok(Self {
            aggregations,
            bound: Bound::all(aggregations, mapping, index)?,
            partials: Vec::new(),
            meter: Meter { buckets: 0, is_cancelled },
        })
    }

    pub fn is_empty(&self) -> bool {
        self.bound.is_empty()
    }

    pub fn enter(&mut self, segment: &Segment) -> Result<Counters> {
        self.meter.buckets = 0;
        Counters::new(&self.bound, segment, true, &mut self.meter)
    }

    pub fn count(&mut self, counters: &mut Counters, docs: &[DocId]) -> Result<()> {
        counters.count(docs, &vec![0; docs.len()], &mut self.meter)
    }

    pub fn take(&mut self, counters: Counters) -> Result<()> {
        merge(&mut self.partials, counters.finish(&self.bound, 1)?.remove(0));
        if count_buckets(&self.partials) > COUNTED_BUCKETS {
            Err(too_many_buckets(COUNTED_BUCKETS))
        } else {
            Ok(())
        }
    }

    pub fn finish(mut self) -> Vec<Partial> {
        self.aggregations.cut_for_sending(&mut self.partials);
        self.partials
    }
}

impl<'a> Bound<'a> {
    fn all(aggregations: &'a Aggregations, mapping: &'a Mapping, index: &str) -> Result<Vec<Self>> {
        let bind = |aggregation: &'a Aggregation| {
            let (kind, terms) = (aggregation.kind(&[mapping])?, aggregation.terms());
            // The index has no column, and every document counts as having its name.
            let missing = if aggregation.path == INDEX {
                Some(index)
            } else {
                aggregation.missing.as_deref()
            };
            let sorted = |texts: &Vec<String>| {
                let mut values =
                    texts.iter().map(|text| kind.scalar(text)).collect::<Result<Vec<_>>>()?;
                values.sort_by(scalar::compare);
                Ok::<_, crate::Error>(values)
            };
            Ok(Self {
                aggregation,
                missing: missing.map(|text| kind.scalar(text)).transpose()?,
                include: terms.and_then(|terms| terms.include.as_ref()).map(sorted).transpose()?,
                exclude: terms.map_or(Ok(Vec::new()), |terms| sorted(&terms.exclude))?,
                inner: terms
                    .map_or(Ok(Vec::new()), |terms| Self::all(&terms.inner, mapping, index))?,
                kind,
            })
        };
        aggregations.0.iter().map(bind).collect()
    }

    fn admits(&self, key: &Scalar) -> bool {
        let has =
            |values: &Vec<Scalar>| values.binary_search_by(|it| scalar::compare(it, key)).is_ok();
        self.include.as_ref().is_none_or(has) && !has(&self.exclude)
    }
}

impl Counters {
    fn new(
        bound: &[Bound<'_>],
        segment: &Segment,
        is_outermost: bool,
        meter: &mut Meter<'_>,
    ) -> Result<Self> {
        bound
            .iter()
            .map(|it| Counter::new(it, segment, is_outermost, meter))
            .collect::<Result<_>>()
            .map(Self)
    }

    fn count(&mut self, docs: &[DocId], outer: &[u32], meter: &mut Meter<'_>) -> Result<()> {
        check_cancelled(meter.is_cancelled)?;
        self.0.iter_mut().try_for_each(|counter| counter.count(docs, outer, meter))
    }

    /// The results of all, for each of `count` outer buckets.
    fn finish(self, bound: &[Bound<'_>], count: usize) -> Result<Vec<Vec<Partial>>> {
        let mut results = vec![Vec::new(); count];
        for (counter, bound) in self.0.into_iter().zip(bound) {
            results
                .iter_mut()
                .zip(counter.finish(bound, count)?)
                .for_each(|(all, it)| all.push(it));
        }
        Ok(results)
    }
}

impl Counter {
    fn new(
        bound: &Bound<'_>,
        segment: &Segment,
        is_outermost: bool,
        meter: &mut Meter<'_>,
    ) -> Result<Self> {
        let column = segment.column(&bound.aggregation.path)?;
        let Some(terms) = bound.aggregation.terms() else {
            let missing = bound.missing.as_ref().and_then(scalar::as_real).unwrap_or(0.0);
            let state = State::Metric {
                kind: bound.kind.clone().into_owned(),
                missing,
                totals: Vec::new(),
            };
            return Ok(Self { column, has_missing: bound.missing.is_some(), state });
        };
        let (least, spread) = match &column {
            Column::Codes(codes) => {
                (codes.min_value(), codes.max_value().abs_diff(codes.min_value()))
            }
            Column::Terms(terms) => (0, terms.num_terms() as u64),
            Column::Empty => (0, 0),
        };
        let (mut buckets, mut counts) =
            match is_outermost && spread < DENSE_CODES && terms.min_count > 0 {
                true => (Buckets::Dense { least }, vec![0; spread as usize + 2]),
                false => (Buckets::Sparse(IndexSet::default()), Vec::new()),
            };
        if terms.min_count == 0 {
            let docs: Vec<DocId> = (0..segment.documents()).collect();
            values(&column, &docs, false, Repeats::Once, |_, code| {
                buckets.number(0, code, &mut counts, meter).map(drop)
            })?;
        }
        let state = State::Terms {
            buckets,
            counts,
            inner: Counters::new(&bound.inner, segment, false, meter)?,
        };
        Ok(Self { column, has_missing: bound.missing.is_some(), state })
    }

    fn count(&mut self, docs: &[DocId], outer: &[u32], meter: &mut Meter<'_>) -> Result<()> {
        let (buckets, counts, inner) = match &mut self.state {
            State::Terms { buckets, counts, inner } => (buckets, counts, inner),
            State::Metric { kind: Kind::Number(numeric), missing, totals } => {
                let needed = outer.iter().max().map_or(0, |last| *last as usize + 1);
                totals.resize(needed.max(totals.len()), Total { partial: NOTHING, lost: 0.0 });
                return values(&self.column, docs, self.has_missing, Repeats::Each, |at, code| {
                    totals[outer[at] as usize]
                        .add(code.map_or(*missing, |code| numeric.to_real(code)));
                    Ok(())
                });
            }
            State::Metric { .. } => return Ok(()),
        };
        let has_inner = !inner.0.is_empty();
        // The commonest kind gets a loop of its own, which has no calls in it.
        if !has_inner && let Buckets::Dense { least } = *buckets {
            let counts = counts.as_mut_slice();
            return values(&self.column, docs, self.has_missing, Repeats::Once, |_, code| {
                counts[dense_number(least, code)] += 1;
                Ok(())
            });
        }
        let (mut inner_docs, mut numbers) = (Vec::new(), Vec::new());
        values(&self.column, docs, self.has_missing, Repeats::Once, |at, code| {
            let number = buckets.number(outer[at], code, counts, meter)?;
            counts[number] += 1;
            if has_inner {
                inner_docs.push(docs[at]);
                numbers.push(number as u32);
                if numbers.len() == BATCH {
                    inner.count(&inner_docs, &numbers, meter)?;
                    inner_docs.clear();
                    numbers.clear();
                }
            }
            Ok(())
        })?;
        inner.count(&inner_docs, &numbers, meter)
    }

    /// Its result for each of `count` outer buckets.
    fn finish(self, bound: &Bound<'_>, count: usize) -> Result<Vec<Partial>> {
        let mut results = vec![NOTHING; count];
        let (buckets, counts, inner) = match self.state {
            State::Terms { buckets, counts, inner } => (buckets, counts, inner),
            State::Metric { totals, .. } => {
                results.iter_mut().zip(totals).for_each(|(result, total)| *result = total.partial);
                return Ok(results);
            }
        };
        let keeps_empty = matches!(bound.aggregation.terms(), Some(Terms { min_count: 0, .. }));
        let mut inner =
            inner.finish(&bound.inner, if bound.inner.is_empty() { 0 } else { counts.len() })?;
        let used = (0..counts.len()).filter(|number| counts[*number] > 0 || keeps_empty);
        let mut used: Vec<_> = used.map(|number| (buckets.get(number), number)).collect();
        // Those for a missing value come last, as the keys below do.
        used.sort_unstable_by_key(|((_, code), _)| (code.is_none(), *code));
        let codes: Vec<i64> = used.iter().filter_map(|((_, code), _)| *code).collect();
        let keys = keys(&self.column, &bound.kind, &codes)?
            .into_iter()
            .chain(bound.missing.iter().cloned().cycle());
        for (((outer, code), number), key) in
            used.into_iter().zip(keys).filter(|(_, key)| bound.admits(key))
        {
            let inner = inner.get_mut(number).map(std::mem::take).unwrap_or_default();
            let (bucket, result) =
                (Bucket { key, count: counts[number], inner }, &mut results[outer as usize]);
            if code.is_some() {
                result.buckets.push(bucket);
            } else {
                // Its key may be one that documents have, too.
                let mut sum = vec![std::mem::take(result)];
                merge(&mut sum, vec![Partial { buckets: vec![bucket], ..NOTHING }]);
                *result = sum.remove(0);
            }
        }
        Ok(results)
    }
}

impl Total {
    fn add(&mut self, value: f64) {
        let Self { partial, lost } = self;
        let (corrected, before) = (value - *lost, partial.sum);
        partial.sum += corrected;
        *lost = if partial.sum.is_finite() { (partial.sum - before) - corrected } else { 0.0 };
        (partial.count, partial.min, partial.max) =
            (partial.count + 1, partial.min.min(value), partial.max.max(value));
    }
}

impl Buckets {
    /// `counts` gets a place for each bucket.
    #[inline]
    fn number(
        &mut self,
        outer: u32,
        code: Option<i64>,
        counts: &mut Vec<u64>,
        meter: &mut Meter<'_>,
    ) -> Result<usize> {
        Ok(match self {
            Self::Dense { least } => dense_number(*least, code),
            Self::Sparse(known) => {
                let (number, is_new) = known.insert_full((outer, code));
                counts.extend(is_new.then_some(0));
                meter.buckets += usize::from(is_new);
                if meter.buckets > COUNTED_BUCKETS {
                    return Err(too_many_buckets(COUNTED_BUCKETS));
                }
                number
            }
        })
    }

    fn get(&self, number: usize) -> (u32, Option<i64>) {
        match self {
            Self::Dense { least } => {
                (0, number.checked_sub(1).map(|distance| least + distance as i64))
            }
            Self::Sparse(known) => known[number],
        }
    }
}

fn dense_number(least: i64, code: Option<i64>) -> usize {
    code.map_or(0, |code| code.abs_diff(least) as usize + 1)
}
