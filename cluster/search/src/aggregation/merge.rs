//! Merges partial aggregations, and selects the top buckets.
//!
//! The buckets of a partial result are kept sorted by key, so two results merge in one pass.

use std::cmp::Ordering;

use pawl_proto::{Bucket, PartialAggregation, Scalar};

use super::{Aggregations, Metric, OrderBy, TermsAggregation};
use crate::scalar;

/// The result for no documents, which is the identity of a merge.
pub(super) const EMPTY_PARTIAL: PartialAggregation = PartialAggregation {
    count: 0,
    sum: 0.0,
    min: f64::INFINITY,
    max: f64::NEG_INFINITY,
    buckets: Vec::new(),
    other_doc_count: 0,
    error: 0,
};

/// The key of a bucket. A term is borrowed, and copied only if it starts a new bucket.
pub(super) enum BucketKey<'a> {
    Term(&'a [u8]),
    Value(Scalar),
}

/// Merges buckets into a list that is sorted by key. It is fastest in the usual case, where the
/// buckets also arrive in key order and most of their keys are already in the list.
pub(super) struct BucketMerger<'a> {
    merged: &'a mut Vec<Bucket>,
    cursor: usize,
    new_buckets: Vec<Bucket>,
}

/// Adds `partials` to `merged`. Both hold one result per aggregation, over different documents.
pub(super) fn merge(merged: &mut Vec<PartialAggregation>, partials: Vec<PartialAggregation>) {
    merged.resize(merged.len().max(partials.len()), EMPTY_PARTIAL);
    merged.iter_mut().zip(partials).for_each(|(target, partial)| merge_one(target, partial));
}

/// Adds the result of one aggregation to `target`.
pub(super) fn merge_one(target: &mut PartialAggregation, partial: PartialAggregation) {
    target.count += partial.count;
    target.sum += partial.sum;
    target.other_doc_count += partial.other_doc_count;
    target.min = target.min.min(partial.min);
    target.max = target.max.max(partial.max);
    target.error =
        if target.error < 0 || partial.error < 0 { -1 } else { target.error + partial.error };

    let mut merger = BucketMerger::new(target);
    for Bucket { key, count, sub_aggregations } in partial.buckets {
        merger.add(BucketKey::Value(key), count, sub_aggregations);
    }
    merger.finish();
}

impl BucketKey<'_> {
    /// Compares `value` with this key: `Less` means that `value` sorts first.
    pub fn compare_from(&self, value: &Scalar) -> Ordering {
        match (self, scalar::as_bytes(value)) {
            (Self::Term(term), Some(bytes)) => bytes.cmp(term),
            (Self::Term(term), None) => scalar::compare(value, &scalar::bytes(term)),
            (Self::Value(key), _) => scalar::compare(value, key),
        }
    }

    fn into_scalar(self) -> Scalar {
        match self {
            Self::Term(term) => scalar::bytes(term),
            Self::Value(value) => value,
        }
    }
}

impl<'a> BucketMerger<'a> {
    pub fn new(target: &'a mut PartialAggregation) -> Self {
        Self { merged: &mut target.buckets, cursor: 0, new_buckets: Vec::new() }
    }

    pub fn add(
        &mut self,
        key: BucketKey<'_>,
        count: u64,
        sub_aggregations: Vec<PartialAggregation>,
    ) {
        while let Some(target) = self.merged.get_mut(self.cursor) {
            let order = key.compare_from(&target.key);
            if order.is_gt() {
                break;
            }
            self.cursor += 1;
            if order.is_eq() {
                return add_to_bucket(target, count, sub_aggregations);
            }
        }
        self.new_buckets.push(Bucket { key: key.into_scalar(), count, sub_aggregations });
    }

    /// Sorts the new buckets into the list. A bucket that arrived out of order may duplicate an
    /// existing key, so equal keys are combined.
    pub fn finish(mut self) {
        if self.new_buckets.is_empty() {
            return;
        }
        self.merged.append(&mut self.new_buckets);
        self.merged.sort_by(by_key);
        self.merged.dedup_by(|later, earlier| {
            let is_same = by_key(later, earlier).is_eq();
            if is_same {
                add_to_bucket(earlier, later.count, std::mem::take(&mut later.sub_aggregations));
            }
            is_same
        });
    }
}

fn add_to_bucket(target: &mut Bucket, count: u64, sub_aggregations: Vec<PartialAggregation>) {
    target.count += count;
    if !sub_aggregations.is_empty() {
        merge(&mut target.sub_aggregations, sub_aggregations);
    }
}

pub(super) fn count_buckets(partials: &[PartialAggregation]) -> usize {
    partials
        .iter()
        .flat_map(|it| &it.buckets)
        .map(|bucket| 1 + count_buckets(&bucket.sub_aggregations))
        .sum()
}

fn by_key(one: &Bucket, other: &Bucket) -> Ordering {
    scalar::compare(&one.key, &other.key)
}

impl Metric {
    /// Returns the metric's value. If there were no values, a sum is 0 and the others are `None`.
    pub(super) fn value(self, partial: &PartialAggregation) -> Option<f64> {
        let value = match self {
            Self::Sum => return Some(partial.sum),
            Self::Min => partial.min,
            Self::Max => partial.max,
            Self::Avg => partial.sum / partial.count as f64,
        };
        (partial.count > 0).then_some(value)
    }
}

impl TermsAggregation {
    /// Keeps the top `size` buckets, sorted in the requested order, and adds the counts of the
    /// others to `other_doc_count`.
    pub(super) fn keep_top(&self, partial: &mut PartialAggregation, size: usize) {
        if partial.buckets.len() > size {
            partial.buckets.select_nth_unstable_by(size, |one, other| self.compare(one, other));
            partial.other_doc_count +=
                partial.buckets.drain(size..).map(|bucket| bucket.count).sum::<u64>();
        }
        partial.buckets.sort_by(|one, other| self.compare(one, other));
    }

    fn compare(&self, one: &Bucket, other: &Bucket) -> Ordering {
        let mut orders = self.order.iter().map(|&(by, is_descending)| {
            let directed = |order: Ordering| if is_descending { order.reverse() } else { order };
            match by {
                OrderBy::Count => directed(one.count.cmp(&other.count)),
                OrderBy::Key => directed(by_key(one, other)),
                OrderBy::Metric(metric, index) => {
                    let value = |it: &Bucket| {
                        let partial =
                            it.sub_aggregations.get(index).unwrap_or(const { &EMPTY_PARTIAL });
                        // An empty `min` sorts as +infinity, and an empty `max` as -infinity.
                        let empty = [(Metric::Min, partial.min), (Metric::Max, partial.max)];
                        metric
                            .value(partial)
                            .or(empty.iter().find(|it| it.0 == metric).map(|it| it.1))
                    };
                    match (value(one), value(other)) {
                        (Some(one), Some(other)) => directed(one.total_cmp(&other)),
                        (one, other) => one.is_none().cmp(&other.is_none()),
                    }
                }
            }
        });
        orders.find(|order| order.is_ne()).unwrap_or_else(|| by_key(one, other))
    }
}

impl Aggregations {
    /// Truncates one partition's results to `shard_size` buckets, and records the error that this
    /// may cause in the merged counts.
    pub(super) fn truncate_to_shard_size(&self, partials: &mut [PartialAggregation]) {
        for (aggregation, partial) in self.0.iter().zip(partials) {
            let Some(terms) = aggregation.terms() else { continue };
            if partial.buckets.len() > terms.shard_size {
                terms.keep_top(partial, terms.shard_size);

                // By descending count, no dropped bucket is larger than the last one kept. By key,
                // a dropped bucket cannot be in the response. Other orders give no bound.
                partial.error = match terms.order[0] {
                    (OrderBy::Count, true) => {
                        partial.buckets.last().map_or(0, |it| it.count.cast_signed())
                    }
                    (OrderBy::Key, _) => 0,
                    _ => -1,
                };
                partial.buckets.sort_by(by_key);
            }
            partial.buckets.iter_mut().for_each(|it| {
                terms.sub_aggregations.truncate_to_shard_size(&mut it.sub_aggregations)
            });
        }
    }
}
