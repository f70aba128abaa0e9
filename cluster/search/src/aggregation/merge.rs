//! Puts the partial results of an aggregation together, and picks its best buckets.

use std::cmp::Ordering;

use pawl_proto::{Bucket, Partial, Scalar};

use super::{Aggregations, Metric, OrderBy, Terms};
use crate::scalar;

/// The result of no documents.
pub(super) const NOTHING: Partial = Partial {
    count: 0,
    sum: 0.0,
    min: f64::INFINITY,
    max: f64::NEG_INFINITY,
    buckets: Vec::new(),
    other: 0,
    error: 0,
};

/// The key of a bucket. A term is copied only if its bucket is a new one.
pub(super) enum Key<'a> {
    Term(&'a [u8]),
    Value(Scalar),
}

/// Adds buckets to sums that are in the order of their keys. As a rule the buckets come in that
/// order too, and most of their keys are known.
pub(super) struct Adder<'a> {
    sums: &'a mut Vec<Bucket>,
    at: usize,
    new: Vec<Bucket>,
}

/// Adds the results of some aggregations on other documents.
pub(super) fn merge(sums: &mut Vec<Partial>, parts: Vec<Partial>) {
    sums.resize(sums.len().max(parts.len()), NOTHING);
    sums.iter_mut().zip(parts).for_each(|(sum, part)| add(sum, part));
}

/// The same for one aggregation.
pub(super) fn add(sum: &mut Partial, part: Partial) {
    (sum.count, sum.sum, sum.other) =
        (sum.count + part.count, sum.sum + part.sum, sum.other + part.other);
    (sum.min, sum.max) = (sum.min.min(part.min), sum.max.max(part.max));
    sum.error = if sum.error < 0 || part.error < 0 { -1 } else { sum.error + part.error };
    let mut adder = Adder::new(sum);
    for Bucket { key, count, inner } in part.buckets {
        adder.add(Key::Value(key), count, inner);
    }
    adder.finish();
}

impl Key<'_> {
    /// Where `value` lies as seen from this key.
    pub fn locate(&self, value: &Scalar) -> Ordering {
        match (self, scalar::as_bytes(value)) {
            (Self::Term(term), Some(bytes)) => bytes.cmp(term),
            (Self::Term(term), None) => scalar::compare(value, &scalar::bytes(term)),
            (Self::Value(own), _) => scalar::compare(value, own),
        }
    }

    fn into_scalar(self) -> Scalar {
        match self {
            Self::Term(term) => scalar::bytes(term),
            Self::Value(value) => value,
        }
    }
}

impl<'a> Adder<'a> {
    pub fn new(sum: &'a mut Partial) -> Self {
        Self { sums: &mut sum.buckets, at: 0, new: Vec::new() }
    }

    pub fn add(&mut self, key: Key<'_>, count: u64, inner: Vec<Partial>) {
        while let Some(sum) = self.sums.get_mut(self.at) {
            let order = key.locate(&sum.key);
            if order.is_gt() {
                break;
            }
            self.at += 1;
            if order.is_eq() {
                return add_to_bucket(sum, count, inner);
            }
        }
        self.new.push(Bucket { key: key.into_scalar(), count, inner });
    }

    /// Puts the new buckets in their places. One that came out of order may not be new after all.
    pub fn finish(mut self) {
        if self.new.is_empty() {
            return;
        }
        self.sums.append(&mut self.new);
        self.sums.sort_by(by_key);
        self.sums.dedup_by(|later, earlier| {
            let is_same = by_key(later, earlier).is_eq();
            if is_same {
                add_to_bucket(earlier, later.count, std::mem::take(&mut later.inner));
            }
            is_same
        });
    }
}

fn add_to_bucket(sum: &mut Bucket, count: u64, inner: Vec<Partial>) {
    sum.count += count;
    if !inner.is_empty() {
        merge(&mut sum.inner, inner);
    }
}

pub(super) fn count_buckets(partials: &[Partial]) -> usize {
    partials.iter().flat_map(|it| &it.buckets).map(|bucket| 1 + count_buckets(&bucket.inner)).sum()
}

fn by_key(one: &Bucket, other: &Bucket) -> Ordering {
    scalar::compare(&one.key, &other.key)
}

impl Metric {
    /// There is none for no values, but a sum.
    pub(super) fn value(self, partial: &Partial) -> Option<f64> {
        let value = match self {
            Self::Sum => return Some(partial.sum),
            Self::Min => partial.min,
            Self::Max => partial.max,
            Self::Avg => partial.sum / partial.count as f64,
        };
        (partial.count > 0).then_some(value)
    }
}

impl Terms {
    /// Leaves the best `size` buckets, in their order.
    pub(super) fn keep_best(&self, partial: &mut Partial, size: usize) {
        if partial.buckets.len() > size {
            partial.buckets.select_nth_unstable_by(size, |one, other| self.compare(one, other));
            partial.other += partial.buckets.drain(size..).map(|bucket| bucket.count).sum::<u64>();
        }
        partial.buckets.sort_by(|one, other| self.compare(one, other));
    }

    fn compare(&self, one: &Bucket, other: &Bucket) -> Ordering {
        let mut orders = self.order.iter().map(|&(by, is_descending)| {
            let directed = |order: Ordering| if is_descending { order.reverse() } else { order };
            match by {
                OrderBy::Count => directed(one.count.cmp(&other.count)),
                OrderBy::Key => directed(by_key(one, other)),
                OrderBy::Metric(metric, place) => {
                    let value = |it: &Bucket| {
                        let partial = it.inner.get(place).unwrap_or(const { &NOTHING });
                        // An empty minimum or maximum sorts as the infinity that it starts from.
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
    /// Cuts one lane's results down to what it sends, and notes how much that may hide.
    pub(super) fn cut_for_sending(&self, partials: &mut [Partial]) {
        for (aggregation, partial) in self.0.iter().zip(partials) {
            let Some(terms) = aggregation.terms() else { continue };
            if partial.buckets.len() > terms.lane_size {
                terms.keep_best(partial, terms.lane_size);
                partial.error = match terms.order[0] {
                    (OrderBy::Count, true) => {
                        partial.buckets.last().map_or(0, |it| it.count.cast_signed())
                    }
                    (OrderBy::Key, _) => 0,
                    _ => -1,
                };
                partial.buckets.sort_by(by_key);
            }
            partial.buckets.iter_mut().for_each(|it| terms.inner.cut_for_sending(&mut it.inner));
        }
    }
}
