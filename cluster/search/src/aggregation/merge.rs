//! Puts the partial results of an aggregation together, and picks its best buckets.

use std::cmp::Ordering;

use pawl_proto::{Bucket, Partial};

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

/// Adds the results of some aggregations on other documents.
pub(super) fn merge(sums: &mut Vec<Partial>, parts: Vec<Partial>) {
    sums.resize(sums.len().max(parts.len()), NOTHING);
    for (sum, part) in sums.iter_mut().zip(parts) {
        (sum.count, sum.sum, sum.other) =
            (sum.count + part.count, sum.sum + part.sum, sum.other + part.other);
        (sum.min, sum.max) = (sum.min.min(part.min), sum.max.max(part.max));
        sum.error = if sum.error < 0 || part.error < 0 { -1 } else { sum.error + part.error };
        add_buckets(&mut sum.buckets, part.buckets);
    }
}

/// `sums` are in the order of their keys. As a rule so are `parts`, and most keys are known.
fn add_buckets(sums: &mut Vec<Bucket>, parts: Vec<Bucket>) {
    let add = |sum: &mut Bucket, part: &mut Bucket| {
        sum.count += part.count;
        merge(&mut sum.inner, std::mem::take(&mut part.inner));
    };
    let (mut at, mut new) = (0, Vec::new());
    for mut part in parts {
        let order = loop {
            match sums.get(at).map(|sum| by_key(sum, &part)) {
                Some(Ordering::Less) => at += 1,
                order => break order,
            }
        };
        if order == Some(Ordering::Equal) {
            add(&mut sums[at], &mut part);
            at += 1;
        } else {
            new.push(part);
        }
    }
    if !new.is_empty() {
        sums.append(&mut new);
        sums.sort_by(by_key);
        sums.dedup_by(|later, earlier| {
            by_key(later, earlier).is_eq().then(|| add(earlier, later)).is_some()
        });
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
