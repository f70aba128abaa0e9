//! Counts the matches of one segment.
//!
//! An aggregation keeps its state in flat vectors, for all the buckets of the one around it. It is
//! given a window's documents at once, each with the number of the outer bucket that it fell into.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use indexmap::IndexSet;
use pawl_proto::{Partial, Scalar};
use tantivy::DocId;

use super::column::{Repeats, keys, values};
use super::merge::{Adder, Key, NOTHING, add, count_buckets};
use super::show::too_many_buckets;
use super::{Aggregation, Aggregations, Terms};
use crate::index::{Column, Labels, label};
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
    /// By their [`label`], which the segment may have ready for each document.
    Dense {
        least: i64,
        labels: Option<Arc<Labels>>,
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
        self.partials.resize(self.bound.len(), NOTHING);
        for ((counter, bound), sum) in
            counters.0.into_iter().zip(&self.bound).zip(&mut self.partials)
        {
            counter.finish(bound, std::slice::from_mut(sum))?;
        }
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
                let mut values = texts
                    .iter()
                    .map(|text| aggregation.value(&kind, text))
                    .collect::<Result<Vec<_>>>()?;
                values.sort_by(scalar::compare);
                Ok::<_, crate::Error>(values)
            };
            Ok(Self {
                aggregation,
                missing: missing.map(|text| aggregation.value(&kind, text)).transpose()?,
                include: terms.and_then(|terms| terms.include.as_ref()).map(sorted).transpose()?,
                exclude: terms.map_or(Ok(Vec::new()), |terms| sorted(&terms.exclude))?,
                inner: terms
                    .map_or(Ok(Vec::new()), |terms| Self::all(&terms.inner, mapping, index))?,
                kind,
            })
        };
        aggregations.0.iter().map(bind).collect()
    }

    fn admits(&self, key: &Key<'_>) -> bool {
        let has = |values: &Vec<Scalar>| values.binary_search_by(|it| key.locate(it)).is_ok();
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
            let mut sums = vec![NOTHING; count];
            counter.finish(bound, &mut sums)?;
            results.iter_mut().zip(sums).for_each(|(all, sum)| all.push(sum));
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
        let (least, spread) = column.span();
        let (mut buckets, mut counts) =
            if is_outermost && spread < DENSE_CODES && terms.min_count > 0 {
                let path = bound.inner.is_empty().then_some(&bound.aggregation.path);
                let labels = path.and_then(|path| segment.labels(path, &column));
                (Buckets::Dense { least, labels }, vec![0; spread as usize + 2])
            } else {
                (Buckets::Sparse(IndexSet::default()), Vec::new())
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
        if !has_inner && let Buckets::Dense { least, ref labels } = *buckets {
            let counts = counts.as_mut_slice();
            if let Some(labels) = labels {
                // Those without a value are counted too, and left out at the end if unwanted.
                docs.iter().for_each(|doc| counts[labels.get(*doc)] += 1);
                return Ok(());
            }
            return values(&self.column, docs, self.has_missing, Repeats::Once, |_, code| {
                counts[label(least, code)] += 1;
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

    /// Adds its result for each outer bucket to that bucket's sum.
    fn finish(self, bound: &Bound<'_>, sums: &mut [Partial]) -> Result<()> {
        let (buckets, counts, inner) = match self.state {
            State::Terms { buckets, counts, inner } => (buckets, counts, inner),
            State::Metric { totals, .. } => {
                sums.iter_mut().zip(totals).for_each(|(sum, total)| add(sum, total.partial));
                return Ok(());
            }
        };
        let keeps_empty = matches!(bound.aggregation.terms(), Some(Terms { min_count: 0, .. }));
        let mut inner =
            inner.finish(&bound.inner, if bound.inner.is_empty() { 0 } else { counts.len() })?;
        let (mut coded, mut missing) = (Vec::new(), Vec::new());
        for number in (0..counts.len()).filter(|number| counts[*number] > 0 || keeps_empty) {
            match buckets.get(number) {
                (_, Some(code)) => coded.push((code, number)),
                (_, None) => missing.push(number),
            }
        }
        coded.sort_unstable();
        let mut adders: Vec<Adder<'_>> = sums.iter_mut().map(Adder::new).collect();
        let mut add = |number: usize, key: Key<'_>| {
            if bound.admits(&key) {
                let inner = inner.get_mut(number).map(std::mem::take).unwrap_or_default();
                adders[buckets.get(number).0 as usize].add(key, counts[number], inner);
            }
        };
        let mut numbers = coded.iter().map(|(_, number)| *number);
        keys(&self.column, &bound.kind, coded.iter().map(|(code, _)| *code), |key| {
            add(numbers.next().expect("there is a key for each code"), key);
        })?;
        if let Some(value) = &bound.missing {
            missing.into_iter().for_each(|number| add(number, Key::Value(value.clone())));
        }
        adders.into_iter().for_each(Adder::finish);
        Ok(())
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
            Self::Dense { least, .. } => label(*least, code),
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
            Self::Dense { least, .. } => {
                (0, number.checked_sub(1).map(|distance| least + distance as i64))
            }
            Self::Sparse(known) => known[number],
        }
    }
}
