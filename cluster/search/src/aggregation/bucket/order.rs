//! The `order` of the buckets of `terms`, `histogram` and `date_histogram`.

use std::cmp::Ordering;
use std::rc::Rc;

use pawl_proto::{PartialAggregation, Scalar};

use super::merge::MergedBucket;
use crate::aggregation::definition::{Definition, Siblings};
use crate::aggregation::limits::MAX_KEY_PARTS;
use crate::json::{self, JsonOptions};
use crate::{Error, Result, scalar};

pub(super) struct BucketOrder {
    /// Each criterion, and whether it is descending. The ascending key breaks ties.
    pub criteria: Vec<(OrderBy, bool)>,
    pub paths: Vec<MetricPath>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum OrderBy {
    Count,
    Key,
    /// The position of a path.
    Metric(usize),
}

/// A number within the sub-aggregations of a bucket, such as `sold>price.avg`.
pub(super) struct MetricPath {
    /// The position of the first aggregation among its siblings.
    pub first: usize,
    /// The position of each later one, within the single bucket of the one before it.
    rest: Vec<usize>,
    last: Rc<dyn Definition>,
    property: Option<String>,
}

/// A bucket with everything that it can be ordered by.
pub(super) struct Ranked<T> {
    pub key: Scalar,
    pub count: u64,
    /// The value of each path.
    pub metrics: Vec<f64>,
    pub bucket: T,
}

impl BucketOrder {
    pub fn parse(
        options: &mut JsonOptions<'_>,
        default: (OrderBy, bool),
        subs: &Siblings,
    ) -> Result<Self> {
        let mut order = Self { criteria: Vec::new(), paths: Vec::new() };
        let criteria = options.take("order").map(json::as_list).unwrap_or_default();
        if criteria.len() > MAX_KEY_PARTS {
            return Err(Error::illegal(format!(
                "[order] may have at most {MAX_KEY_PARTS} criteria"
            )));
        }
        for criterion in criteria {
            let (name, direction) = json::single_field("order", criterion)?;
            let mut direction = JsonOptions::with_shorthand("order", "order", direction)?;
            let is_descending = direction.choice("order", &[("asc", false), ("desc", true)])?;
            let by = match name {
                "_count" => OrderBy::Count,
                "_key" | "_term" | "_time" => OrderBy::Key,
                _ => {
                    order.paths.push(MetricPath::parse(name, subs).ok_or_else(|| {
                        Error::illegal(format!(
                            "the order [{name}] does not name a metric sub-aggregation, one of its \
                             values, or a sub-aggregation with a single bucket"
                        ))
                    })?);
                    OrderBy::Metric(order.paths.len() - 1)
                }
            };
            order.criteria.push((by, is_descending.unwrap_or(false)));
        }
        if order.criteria.is_empty() {
            order.criteria.push(default);
        }
        Ok(order)
    }

    pub fn rank<'a>(&self, key: Scalar, bucket: MergedBucket<'a>) -> Ranked<MergedBucket<'a>> {
        let metric = |path: &MetricPath| {
            path.value(
                bucket.0.iter().filter_map(|it| it.sub_aggregations.get(path.first)).collect(),
            )
        };
        Ranked {
            key,
            count: bucket.count(),
            metrics: self.paths.iter().map(metric).collect(),
            bucket,
        }
    }

    /// Keeps the first `size` buckets, in order. Returns the total count of the others.
    pub fn keep_top<T>(&self, buckets: &mut Vec<Ranked<T>>, size: usize) -> u64 {
        let mut dropped = 0;
        if buckets.len() > size {
            buckets.select_nth_unstable_by(size, |one, other| self.compare(one, other));
            dropped = buckets.drain(size..).fold(0, |sum, it| it.count.saturating_add(sum));
        }
        buckets.sort_by(|one, other| self.compare(one, other));
        dropped
    }

    fn compare<T>(&self, one: &Ranked<T>, other: &Ranked<T>) -> Ordering {
        let by_key = || scalar::compare(&one.key, &other.key);
        let mut orders = self.criteria.iter().map(|&(by, is_descending)| {
            let order = match by {
                OrderBy::Count => one.count.cmp(&other.count),
                OrderBy::Key => by_key(),
                OrderBy::Metric(at) => match (one.metrics[at], other.metrics[at]) {
                    // A bucket without a value comes last in either direction.
                    (one, other) if one.is_nan() || other.is_nan() => {
                        return one.is_nan().cmp(&other.is_nan());
                    }
                    (one, other) => one.total_cmp(&other),
                },
            };
            if is_descending { order.reverse() } else { order }
        });
        orders.find(|order| order.is_ne()).unwrap_or_else(by_key)
    }
}

impl MetricPath {
    fn parse(path: &str, mut siblings: &Siblings) -> Option<Self> {
        let position = |among: &Siblings, name: &str| among.0.iter().position(|it| it.name == name);
        let mut names = path.split('>');
        let last_name = names.next_back()?;
        let mut positions = Vec::new();
        for name in names {
            let at = position(siblings, name)?;
            siblings.0[at].definition.has_single_bucket().then_some(())?;
            positions.push(at);
            siblings = &siblings.0[at].subs;
        }

        // Both a name and a property can contain dots, as in `load.time.99.9`.
        let bracketed = last_name.strip_suffix(']').and_then(|it| it.split_once('['));
        let dots = last_name.rmatch_indices('.');
        let dotted = dots.map(|(at, _)| (&last_name[..at], &last_name[at + 1..]));
        let splits = bracketed.into_iter().chain(dotted).map(|(name, it)| (name, Some(it)));
        let (at, property) = std::iter::once((last_name, None))
            .chain(splits)
            .find_map(|(name, property)| Some((position(siblings, name)?, property)))?;
        positions.push(at);

        let last = siblings.0[at].definition.clone();
        match last.has_single_bucket() {
            true => matches!(property, None | Some("doc_count")).then_some(())?,
            false => last.sort_value(property, &[]).map(drop)?,
        }
        let first = positions.remove(0);
        Some(Self { first, rest: positions, last, property: property.map(Into::into) })
    }

    /// Returns the number, given the results of the first aggregation of the path.
    pub fn value(&self, mut partials: Vec<&PartialAggregation>) -> f64 {
        for at in &self.rest {
            let bucket = MergedBucket::at(&partials, 0);
            partials = bucket.0.iter().filter_map(|it| it.sub_aggregations.get(*at)).collect();
        }
        if self.last.has_single_bucket() {
            return MergedBucket::at(&partials, 0).count() as f64;
        }
        self.last.sort_value(self.property.as_deref(), &partials).unwrap_or(f64::NAN)
    }
}
