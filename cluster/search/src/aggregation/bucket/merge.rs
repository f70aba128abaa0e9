//! Merges the buckets of several partitions, on the coordinating node.

use std::cmp::Ordering;

use pawl_proto::{Bucket, Scalar};

use crate::aggregation::definition::{Partials, Siblings};
use crate::aggregation::render::Renderer;
use crate::{Result, scalar};

/// One bucket, as each partition that has it returned it. Empty if no partition has it.
#[derive(Default)]
pub(super) struct MergedBucket<'a>(pub Vec<&'a Bucket>);

impl<'a> MergedBucket<'a> {
    /// Groups the buckets by key, in ascending order.
    pub fn by_key(partials: &Partials<'a>) -> Vec<(Scalar, Self)> {
        let groups = Self::group(partials, |one, other| scalar::compare(&one.key, &other.key));
        groups.into_iter().map(|group| (group.0[0].key.clone(), group)).collect()
    }

    /// Sorts the buckets, and groups the equal ones. No group is empty.
    pub fn group(
        partials: &Partials<'a>,
        compare: impl Fn(&Bucket, &Bucket) -> Ordering,
    ) -> Vec<Self> {
        let mut buckets: Vec<&Bucket> = partials.iter().flat_map(|it| &it.buckets).collect();
        buckets.sort_by(|one, other| compare(one, other));
        let groups = buckets.chunk_by(|one, other| compare(one, other).is_eq());
        groups.map(|group| Self(group.into())).collect()
    }

    /// The bucket at a position, for an aggregation whose buckets are fixed by the request.
    pub fn at(partials: &Partials<'a>, position: usize) -> Self {
        Self(partials.iter().filter_map(|partial| partial.buckets.get(position)).collect())
    }

    pub fn count(&self) -> u64 {
        self.0.iter().fold(0, |sum, bucket| sum.saturating_add(bucket.count))
    }

    /// Writes `doc_count` and the sub-aggregations.
    pub fn render(&self, subs: &Siblings, out: &mut Renderer) -> Result<()> {
        out.key("doc_count").value(self.count());
        subs.render(self.0.iter().map(|bucket| bucket.sub_aggregations.as_slice()), out)
    }
}
