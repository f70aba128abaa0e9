//! Aggregates the matches of one segment.
//!
//! There is one aggregator per aggregation, not per bucket. As in Elasticsearch, it numbers its
//! buckets with *bucket ordinals*, and keeps its state for all buckets of its parent in flat
//! vectors. It receives documents in batches, each with the ordinal of its parent bucket. A
//! top-level aggregation has the single parent ordinal 0.
//!
//! Buckets are identified by code or term ordinal during collection, and are converted to their
//! keys only when the segment is finished.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use indexmap::IndexSet;
use pawl_proto::{PartialAggregation, Scalar};
use tantivy::DocId;

use super::column::{Duplicates, for_each_key, for_each_value};
use super::merge::{BucketKey, BucketMerger, EMPTY_PARTIAL, count_buckets, merge_one};
use super::render::too_many_buckets;
use super::{Aggregation, Aggregations, TermsAggregation};
use crate::index::{Column, DenseOrdinals, dense_ordinal};
use crate::limits::MAX_COLLECTED_BUCKETS;
use crate::mapping::{FieldKind, INDEX};
use crate::matcher::check_cancelled;
use crate::{Mapping, Result, Segment, scalar};

/// If a column spans at most this many codes, a top-level aggregation counts in an array and needs
/// no hashing.
const MAX_DENSE_CODES: u64 = 1 << 16;

/// The largest batch of documents that is passed to a sub-aggregation.
const SUB_AGGREGATION_BATCH_DOCS: usize = 4096;

/// Runs the aggregations of one partition, and accumulates their results over its segments.
pub(crate) struct Collector<'a> {
    aggregations: &'a Aggregations,
    bound: Vec<BoundAggregation<'a>>,
    partials: Vec<PartialAggregation>,
    breaker: Breaker<'a>,
}

/// Aborts a collection that is cancelled or has too many buckets. It is checked within a batch,
/// because nested aggregations pair each value of a document with each of its others, so even one
/// document can exceed the limit.
struct Breaker<'a> {
    /// The number of hashed buckets of all aggregations in the current segment.
    bucket_count: usize,
    is_cancelled: &'a AtomicBool,
}

/// An aggregation whose values are parsed according to the field's type in one index.
struct BoundAggregation<'a> {
    aggregation: &'a Aggregation,
    kind: Cow<'a, FieldKind>,
    missing: Option<Scalar>,
    /// `include` and `exclude` are sorted, for binary search.
    include: Option<Vec<Scalar>>,
    exclude: Vec<Scalar>,
    sub_aggregations: Vec<BoundAggregation<'a>>,
}

/// The state of sibling aggregations in one segment.
pub(crate) struct SegmentAggregators(Vec<SegmentAggregator>);

struct SegmentAggregator {
    column: Column,
    has_missing: bool,
    state: AggregatorState,
}

enum AggregatorState {
    /// `sums` is indexed by the parent's bucket ordinal.
    Metric {
        kind: FieldKind,
        missing: f64,
        sums: Vec<CompensatedSum>,
    },
    Terms {
        bucket_ords: BucketOrds,
        counts: Vec<u64>,
        sub_aggregators: SegmentAggregators,
    },
}

/// A Kahan sum, which carries the rounding error of each addition into the next.
#[derive(Clone)]
struct CompensatedSum {
    partial: PartialAggregation,
    compensation: f64,
}

/// Assigns bucket ordinals. A bucket is identified by its parent's ordinal and a code, or `None`
/// for a missing value.
enum BucketOrds {
    /// The bucket ordinal is the code's [`dense_ordinal`], which the segment may have precomputed
    /// for each document.
    Dense {
        min_code: i64,
        dense_ordinals: Option<Arc<DenseOrdinals>>,
    },
    Sparse(IndexSet<(u32, Option<i64>), foldhash::fast::RandomState>),
}

impl<'a> Collector<'a> {
    pub fn new(
        aggregations: &'a Aggregations,
        mapping: &'a Mapping,
        index: &str,
        is_cancelled: &'a AtomicBool,
    ) -> Result<Self> {
        Ok(Self {
            aggregations,
            bound: BoundAggregation::bind_all(aggregations, mapping, index)?,
            partials: Vec::new(),
            breaker: Breaker { bucket_count: 0, is_cancelled },
        })
    }

    pub fn is_empty(&self) -> bool {
        self.bound.is_empty()
    }

    pub fn for_segment(&mut self, segment: &Segment) -> Result<SegmentAggregators> {
        self.breaker.bucket_count = 0;
        SegmentAggregators::new(&self.bound, segment, true, &mut self.breaker)
    }

    pub fn collect(&mut self, aggregators: &mut SegmentAggregators, docs: &[DocId]) -> Result<()> {
        aggregators.collect(docs, &vec![0; docs.len()], &mut self.breaker)
    }

    pub fn finish_segment(&mut self, aggregators: SegmentAggregators) -> Result<()> {
        self.partials.resize(self.bound.len(), EMPTY_PARTIAL);
        for ((aggregator, bound), merged) in
            aggregators.0.into_iter().zip(&self.bound).zip(&mut self.partials)
        {
            aggregator.finish(bound, std::slice::from_mut(merged))?;
        }
        if count_buckets(&self.partials) > MAX_COLLECTED_BUCKETS {
            Err(too_many_buckets(MAX_COLLECTED_BUCKETS))
        } else {
            Ok(())
        }
    }

    pub fn finish(mut self) -> Vec<PartialAggregation> {
        self.aggregations.truncate_to_shard_size(&mut self.partials);
        self.partials
    }
}

impl<'a> BoundAggregation<'a> {
    fn bind_all(
        aggregations: &'a Aggregations,
        mapping: &'a Mapping,
        index: &str,
    ) -> Result<Vec<Self>> {
        let bind = |aggregation: &'a Aggregation| {
            let kind = aggregation.kind(&[mapping])?;
            let terms = aggregation.terms();
            // `_index` has no column, so the index's name is substituted for the missing value.
            let missing = if aggregation.path == INDEX {
                Some(index)
            } else {
                aggregation.missing.as_deref()
            };
            let sorted = |texts: &Vec<String>| {
                let mut values = texts
                    .iter()
                    .map(|text| aggregation.parse_value(&kind, text))
                    .collect::<Result<Vec<_>>>()?;
                values.sort_by(scalar::compare);
                Ok::<_, crate::Error>(values)
            };
            Ok(Self {
                aggregation,
                missing: missing.map(|text| aggregation.parse_value(&kind, text)).transpose()?,
                include: terms.and_then(|terms| terms.include.as_ref()).map(sorted).transpose()?,
                exclude: terms.map_or(Ok(Vec::new()), |terms| sorted(&terms.exclude))?,
                sub_aggregations: terms.map_or(Ok(Vec::new()), |terms| {
                    Self::bind_all(&terms.sub_aggregations, mapping, index)
                })?,
                kind,
            })
        };
        aggregations.0.iter().map(bind).collect()
    }

    fn accepts(&self, key: &BucketKey<'_>) -> bool {
        let contains =
            |values: &Vec<Scalar>| values.binary_search_by(|it| key.compare_from(it)).is_ok();
        self.include.as_ref().is_none_or(contains) && !contains(&self.exclude)
    }
}

impl SegmentAggregators {
    fn new(
        bound: &[BoundAggregation<'_>],
        segment: &Segment,
        is_top_level: bool,
        breaker: &mut Breaker<'_>,
    ) -> Result<Self> {
        bound
            .iter()
            .map(|it| SegmentAggregator::new(it, segment, is_top_level, breaker))
            .collect::<Result<_>>()
            .map(Self)
    }

    fn collect(
        &mut self,
        docs: &[DocId],
        parent_ords: &[u32],
        breaker: &mut Breaker<'_>,
    ) -> Result<()> {
        check_cancelled(breaker.is_cancelled)?;
        self.0.iter_mut().try_for_each(|aggregator| aggregator.collect(docs, parent_ords, breaker))
    }

    /// Returns, for each of `parent_count` parent buckets, the result of every aggregation.
    fn finish(
        self,
        bound: &[BoundAggregation<'_>],
        parent_count: usize,
    ) -> Result<Vec<Vec<PartialAggregation>>> {
        let mut results = vec![Vec::new(); parent_count];
        for (aggregator, bound) in self.0.into_iter().zip(bound) {
            let mut partials = vec![EMPTY_PARTIAL; parent_count];
            aggregator.finish(bound, &mut partials)?;
            results
                .iter_mut()
                .zip(partials)
                .for_each(|(bucket_results, merged)| bucket_results.push(merged));
        }
        Ok(results)
    }
}

impl SegmentAggregator {
    fn new(
        bound: &BoundAggregation<'_>,
        segment: &Segment,
        is_top_level: bool,
        breaker: &mut Breaker<'_>,
    ) -> Result<Self> {
        let column = segment.column(&bound.aggregation.path)?;
        let Some(terms) = bound.aggregation.terms() else {
            let missing = bound.missing.as_ref().and_then(scalar::as_real).unwrap_or(0.0);
            let state = AggregatorState::Metric {
                kind: bound.kind.clone().into_owned(),
                missing,
                sums: Vec::new(),
            };
            return Ok(Self { column, has_missing: bound.missing.is_some(), state });
        };

        let (min_code, code_spread) = column.min_and_spread();
        let (mut bucket_ords, mut counts) =
            if is_top_level && code_spread < MAX_DENSE_CODES && terms.min_doc_count > 0 {
                let path = bound.sub_aggregations.is_empty().then_some(&bound.aggregation.path);
                let dense_ordinals = path.and_then(|path| segment.dense_ordinals(path, &column));
                (BucketOrds::Dense { min_code, dense_ordinals }, vec![0; code_spread as usize + 2])
            } else {
                (BucketOrds::Sparse(IndexSet::default()), Vec::new())
            };

        // Every value in the segment needs a bucket, even if no match has it.
        if terms.min_doc_count == 0 {
            let docs: Vec<DocId> = (0..segment.max_doc()).collect();
            for_each_value(&column, &docs, false, Duplicates::Skip, |_, code| {
                bucket_ords.get_or_insert(0, code, &mut counts, breaker).map(drop)
            })?;
        }
        let state = AggregatorState::Terms {
            bucket_ords,
            counts,
            sub_aggregators: SegmentAggregators::new(
                &bound.sub_aggregations,
                segment,
                false,
                breaker,
            )?,
        };
        Ok(Self { column, has_missing: bound.missing.is_some(), state })
    }

    fn collect(
        &mut self,
        docs: &[DocId],
        parent_ords: &[u32],
        breaker: &mut Breaker<'_>,
    ) -> Result<()> {
        let (bucket_ords, counts, sub_aggregators) = match &mut self.state {
            AggregatorState::Terms { bucket_ords, counts, sub_aggregators } => {
                (bucket_ords, counts, sub_aggregators)
            }
            AggregatorState::Metric { kind: FieldKind::Number(numeric), missing, sums } => {
                let needed = parent_ords.iter().max().map_or(0, |last| *last as usize + 1);
                sums.resize(
                    needed.max(sums.len()),
                    CompensatedSum { partial: EMPTY_PARTIAL, compensation: 0.0 },
                );
                return for_each_value(
                    &self.column,
                    docs,
                    self.has_missing,
                    Duplicates::Keep,
                    |at, code| {
                        sums[parent_ords[at] as usize]
                            .add(code.map_or(*missing, |code| numeric.to_real(code)));
                        Ok(())
                    },
                );
            }
            AggregatorState::Metric { .. } => return Ok(()),
        };

        let has_sub_aggregations = !sub_aggregators.0.is_empty();
        // The most common case, dense buckets without sub-aggregations, gets its own tight loop.
        if !has_sub_aggregations
            && let BucketOrds::Dense { min_code, ref dense_ordinals } = *bucket_ords
        {
            let counts = counts.as_mut_slice();
            if let Some(dense_ordinals) = dense_ordinals {
                // Documents without a value are counted too. `finish` drops their bucket unless the
                // aggregation has a `missing` value.
                docs.iter().for_each(|doc| counts[dense_ordinals.get(*doc)] += 1);
                return Ok(());
            }
            return for_each_value(
                &self.column,
                docs,
                self.has_missing,
                Duplicates::Skip,
                |_, code| {
                    counts[dense_ordinal(min_code, code)] += 1;
                    Ok(())
                },
            );
        }

        // The general case. A document is passed to the sub-aggregations once for each of its
        // buckets.
        let mut sub_docs = Vec::new();
        let mut ords = Vec::new();
        for_each_value(&self.column, docs, self.has_missing, Duplicates::Skip, |at, code| {
            let ord = bucket_ords.get_or_insert(parent_ords[at], code, counts, breaker)?;
            counts[ord] += 1;
            if has_sub_aggregations {
                sub_docs.push(docs[at]);
                ords.push(ord as u32);
                if ords.len() == SUB_AGGREGATION_BATCH_DOCS {
                    sub_aggregators.collect(&sub_docs, &ords, breaker)?;
                    sub_docs.clear();
                    ords.clear();
                }
            }
            Ok(())
        })?;
        sub_aggregators.collect(&sub_docs, &ords, breaker)
    }

    /// Merges this segment's result into `partials`, which has one entry for each parent bucket.
    fn finish(
        self,
        bound: &BoundAggregation<'_>,
        partials: &mut [PartialAggregation],
    ) -> Result<()> {
        let (bucket_ords, counts, sub_aggregators) = match self.state {
            AggregatorState::Terms { bucket_ords, counts, sub_aggregators } => {
                (bucket_ords, counts, sub_aggregators)
            }
            AggregatorState::Metric { sums, .. } => {
                partials
                    .iter_mut()
                    .zip(sums)
                    .for_each(|(merged, compensated)| merge_one(merged, compensated.partial));
                return Ok(());
            }
        };

        let keeps_empty =
            matches!(bound.aggregation.terms(), Some(TermsAggregation { min_doc_count: 0, .. }));
        let mut sub_results = sub_aggregators.finish(
            &bound.sub_aggregations,
            if bound.sub_aggregations.is_empty() { 0 } else { counts.len() },
        )?;

        // Code order is key order, which suits both the column's dictionary and the mergers.
        let mut by_code = Vec::new();
        let mut missing = Vec::new();
        for ord in (0..counts.len()).filter(|ord| counts[*ord] > 0 || keeps_empty) {
            match bucket_ords.get(ord) {
                (_, Some(code)) => by_code.push((code, ord)),
                (_, None) => missing.push(ord),
            }
        }
        by_code.sort_unstable();

        let mut mergers: Vec<BucketMerger<'_>> =
            partials.iter_mut().map(BucketMerger::new).collect();
        let mut add_bucket = |ord: usize, key: BucketKey<'_>| {
            if bound.accepts(&key) {
                let sub_results = sub_results.get_mut(ord).map(std::mem::take).unwrap_or_default();
                mergers[bucket_ords.get(ord).0 as usize].add(key, counts[ord], sub_results);
            }
        };
        let mut ords = by_code.iter().map(|(_, ord)| *ord);
        for_each_key(&self.column, &bound.kind, by_code.iter().map(|(code, _)| *code), |key| {
            add_bucket(ords.next().expect("there is a key for each code"), key);
        })?;
        if let Some(value) = &bound.missing {
            missing.into_iter().for_each(|ord| add_bucket(ord, BucketKey::Value(value.clone())));
        }
        mergers.into_iter().for_each(BucketMerger::finish);
        Ok(())
    }
}

impl CompensatedSum {
    fn add(&mut self, value: f64) {
        let Self { partial, compensation } = self;
        let corrected = value - *compensation;
        let before = partial.sum;
        partial.sum += corrected;
        *compensation =
            if partial.sum.is_finite() { (partial.sum - before) - corrected } else { 0.0 };
        partial.count += 1;
        partial.min = partial.min.min(value);
        partial.max = partial.max.max(value);
    }
}

impl BucketOrds {
    /// Returns the ordinal of a bucket. A new bucket is also appended to `counts`.
    #[inline]
    fn get_or_insert(
        &mut self,
        parent_ord: u32,
        code: Option<i64>,
        counts: &mut Vec<u64>,
        breaker: &mut Breaker<'_>,
    ) -> Result<usize> {
        Ok(match self {
            Self::Dense { min_code, .. } => dense_ordinal(*min_code, code),
            Self::Sparse(ords) => {
                let (ord, is_new) = ords.insert_full((parent_ord, code));
                counts.extend(is_new.then_some(0));
                breaker.bucket_count += usize::from(is_new);
                if breaker.bucket_count > MAX_COLLECTED_BUCKETS {
                    return Err(too_many_buckets(MAX_COLLECTED_BUCKETS));
                }
                ord
            }
        })
    }

    /// Returns the parent ordinal and the code of a bucket.
    fn get(&self, ord: usize) -> (u32, Option<i64>) {
        match self {
            Self::Dense { min_code, .. } => {
                (0, ord.checked_sub(1).map(|offset| min_code + offset as i64))
            }
            Self::Sparse(ords) => ords[ord],
        }
    }
}
