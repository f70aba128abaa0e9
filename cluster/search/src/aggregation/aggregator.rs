//! The interface of aggregators, and the limits that they share on one partition.
//!
//! There is one aggregator per aggregation, not per bucket. As in Elasticsearch, it numbers its
//! buckets with *bucket ordinals*, and keeps its state for all buckets of its parent in flat
//! vectors. It receives documents in batches, each with the ordinal of its parent bucket, so there
//! is one virtual call per batch. The ordinals are the same in every segment, so nothing is merged
//! on a partition.

use std::cell::Cell;
use std::rc::Rc;

use pawl_proto::PartialAggregation;

use super::doc_set::{Batch, DocSet};
use super::limits::{MAX_COLLECTED_BUCKETS, MAX_MEMORY_BYTES};
use crate::index::{LeafSegment, NestedJoin};
use crate::matcher::Searcher;
use crate::query::QueryPlan;
use crate::{Error, Result, Segment};

/// The ordinal of a bucket that has received no documents.
pub(super) const NO_BUCKET: u32 = u32::MAX;

/// How many parent buckets an aggregator can have.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Parents {
    /// Only the ordinal 0, as at the top level.
    One,
    Many,
}

/// The segment whose documents an aggregator receives.
#[derive(Clone)]
pub(super) struct SegmentView {
    pub leaf: LeafSegment,
    /// The position that a hit on the segment's first document has.
    pub first_position: u64,
    /// The path of the nested objects that are aggregated, or `None` for root documents.
    pub nested_path: Option<Rc<str>>,
}

impl SegmentView {
    /// The root segment, or the child segment of the nested path.
    pub fn segment(&self) -> Result<&Segment> {
        let Some(path) = &self.nested_path else { return Ok(&self.leaf.segment) };
        let nested = self.leaf.segment.nested(path)?;
        nested.map(|it| it.segment).ok_or_else(|| Error::unreadable("a child segment is missing"))
    }

    /// Returns the join to the documents of a path inside this one, or `None` if there are none.
    pub fn join_to(&self, inner: &Self) -> Result<Option<NestedJoin>> {
        let Some(path) = &inner.nested_path else { return Ok(None) };
        Ok(self.segment()?.nested(path)?.map(|nested| nested.join))
    }
}

pub(super) trait Aggregator {
    fn start_segment(&mut self, view: &SegmentView, shard: &Shard<'_>) -> Result<()>;

    fn collect(&mut self, batch: Batch<'_>, shard: &Shard<'_>) -> Result<()>;

    /// Collects all the documents of the segment at once, for an aggregator with one parent bucket.
    /// Some aggregators can do so without reading each document.
    fn collect_set(&mut self, docs: &DocSet, shard: &Shard<'_>) -> Result<()> {
        collect_in_batches(self, docs, shard)
    }

    fn finish_segment(&mut self, _shard: &Shard<'_>) -> Result<()> {
        Ok(())
    }

    /// Returns a result for each of these parent buckets, which may include [`NO_BUCKET`]. It is
    /// called after the last segment, and again if it was first needed to order the parents.
    fn results(&mut self, parents: &[u32], shard: &Shard<'_>) -> Result<Vec<PartialAggregation>>;
}

pub(super) fn collect_in_batches(
    aggregator: &mut (impl Aggregator + ?Sized),
    docs: &DocSet,
    shard: &Shard<'_>,
) -> Result<()> {
    docs.for_each_batch(|batch| {
        shard.check_cancelled()?;
        aggregator.collect(batch, shard)
    })
}

/// The aggregators of sibling aggregations.
pub(super) struct Aggregators(pub Vec<Box<dyn Aggregator>>);

impl Aggregators {
    pub fn start_segment(&mut self, view: &SegmentView, shard: &Shard<'_>) -> Result<()> {
        self.0.iter_mut().try_for_each(|it| it.start_segment(view, shard))
    }

    pub fn collect(&mut self, batch: Batch<'_>, shard: &Shard<'_>) -> Result<()> {
        shard.check_cancelled()?;
        self.0.iter_mut().try_for_each(|it| it.collect(batch, shard))
    }

    pub fn collect_set(&mut self, docs: &DocSet, shard: &Shard<'_>) -> Result<()> {
        self.0.iter_mut().try_for_each(|it| it.collect_set(docs, shard))
    }

    pub fn finish_segment(&mut self, shard: &Shard<'_>) -> Result<()> {
        self.0.iter_mut().try_for_each(|it| it.finish_segment(shard))
    }

    /// Returns, for each parent bucket, the result of every aggregator.
    pub fn results(
        &mut self,
        parents: &[u32],
        shard: &Shard<'_>,
    ) -> Result<Vec<Vec<PartialAggregation>>> {
        shard.charge(parents.len() * self.0.len() * size_of::<PartialAggregation>())?;
        let mut by_parent: Vec<_> =
            parents.iter().map(|_| Vec::with_capacity(self.0.len())).collect();
        for aggregator in &mut self.0 {
            shard.check_cancelled()?;
            let partials = aggregator.results(parents, shard)?;
            by_parent.iter_mut().zip(partials).for_each(|(all, partial)| all.push(partial));
        }
        Ok(by_parent)
    }
}

/// What the aggregators of one partition share.
///
/// The limits are checked within a batch. Sub-aggregations pair each value of a document with each
/// of its others, so even one document can exceed them.
pub(super) struct Shard<'a> {
    pub searcher: &'a Searcher<'a>,
    pub alias_filter: Option<QueryPlan>,
    partition_ordinal: u32,
    bucket_count: Cell<usize>,
    used_bytes: Cell<usize>,
    /// Memory that is freed when the current segment is finished.
    segment_bytes: Cell<usize>,
}

impl<'a> Shard<'a> {
    pub fn new(
        searcher: &'a Searcher<'a>,
        alias_filter: Option<QueryPlan>,
        partition_ordinal: u32,
    ) -> Self {
        Self {
            searcher,
            alias_filter,
            partition_ordinal,
            bucket_count: 0.into(),
            used_bytes: 0.into(),
            segment_bytes: 0.into(),
        }
    }

    pub fn view(&self, leaf: &LeafSegment, doc_base: u32) -> SegmentView {
        let first_position = u64::from(self.partition_ordinal) << 32 | u64::from(doc_base);
        SegmentView { leaf: leaf.clone(), first_position, nested_path: None }
    }

    pub fn check_cancelled(&self) -> Result<()> {
        self.searcher.check()
    }

    pub fn count_buckets(&self, added: usize) -> Result<()> {
        self.bucket_count.update(|count| count + added);
        if self.bucket_count.get() > MAX_COLLECTED_BUCKETS {
            let reason = format!(
                "Trying to create too many buckets. A shard may collect at most \
                 [{MAX_COLLECTED_BUCKETS}]. Use a composite aggregation to page through more."
            );
            return Err(Error::invalid("too_many_buckets_exception", reason));
        }
        Ok(())
    }

    /// Accounts for memory that is kept until the search ends, or until it is released.
    pub fn charge(&self, bytes: usize) -> Result<()> {
        self.check_room(bytes)?;
        self.used_bytes.update(|used| used + bytes);
        Ok(())
    }

    pub fn check_room(&self, bytes: usize) -> Result<()> {
        let max_bytes =
            self.searcher.spec.max_memory_bytes.into_iter().fold(MAX_MEMORY_BYTES as u64, Ord::min);
        if self.used_bytes.get().saturating_add(bytes) as u64 > max_bytes {
            return Err(Error::illegal(format!(
                "the aggregations need more than {max_bytes} bytes of memory on a shard"
            )));
        }
        Ok(())
    }

    pub fn release(&self, bytes: usize) {
        self.used_bytes.update(|used| used.saturating_sub(bytes));
    }

    /// Accounts for something whose size has changed.
    pub fn recharge(&self, bytes_before: usize, bytes_after: usize) -> Result<()> {
        self.release(bytes_before);
        self.charge(bytes_after)
    }

    /// Accounts for memory that is kept until the next segment starts.
    pub fn charge_for_segment(&self, bytes: usize) -> Result<()> {
        self.segment_bytes.update(|used| used + bytes);
        self.charge(bytes)
    }

    pub fn release_segment(&self) {
        self.release(self.segment_bytes.take());
    }

    /// Extends `states`, which is indexed by bucket ordinal, to cover all of `ords`.
    pub fn cover<T: Default>(&self, states: &mut Vec<T>, ords: &[u32]) -> Result<()> {
        let needed = ords.iter().copied().max().map_or(0, |last| last as usize + 1);
        if needed > states.len() {
            self.charge((needed - states.len()) * size_of::<T>())?;
            states.resize_with(needed, T::default);
        }
        Ok(())
    }
}
