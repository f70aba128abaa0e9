//! The state that all bucket aggregators share: the buckets, their counts, and the sub-aggregators.

use indexmap::IndexSet;
use pawl_proto::{Bucket, PartialAggregation, Scalar};
use tantivy::columnar;

use crate::aggregation::aggregator::{Aggregators, NO_BUCKET, Parents, SegmentView, Shard};
use crate::aggregation::column::Values;
use crate::aggregation::definition::Siblings;
use crate::aggregation::doc_set::{Batch, BatchBuffer, DocSet};
use crate::index::Column;
use crate::{Result, scalar};

/// The key number of a value that belongs to no bucket.
pub(super) const NO_KEY: u32 = u32::MAX;
/// The field with which a document states that it stands for several.
const DOC_COUNT: &str = "_doc_count";

/// Numbers its items in the order in which they were first inserted.
pub(super) type Numbered<T> = IndexSet<T, foldhash::fast::RandomState>;

enum BucketOrds {
    /// There is one parent, so the key number is the ordinal.
    Keys,
    /// There is one key, so the parent's ordinal is the ordinal.
    Parents,
    /// The parent's ordinal and the key number of each bucket.
    Pairs(Numbered<(u32, u32)>),
}

/// A bucket of one parent.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub key: u32,
    pub ord: u32,
    pub count: u64,
}

pub(super) struct Buckets {
    ords: BucketOrds,
    /// Indexed by bucket ordinal.
    counts: Vec<u64>,
    key_count: usize,
    pub subs: Aggregators,
    doc_counts: Option<columnar::Column<i64>>,
    pending: BatchBuffer,
}

impl Buckets {
    pub fn new(subs: &Siblings, parents: Parents) -> Self {
        let ords = match parents {
            Parents::One => BucketOrds::Keys,
            Parents::Many => BucketOrds::Pairs(Numbered::default()),
        };
        Self::with_ords(ords, subs.aggregators(Parents::Many))
    }

    /// For an aggregation with a single bucket, whose key number is 0.
    pub fn single(subs: &Siblings, parents: Parents) -> Self {
        Self::with_ords(BucketOrds::Parents, subs.aggregators(parents))
    }

    fn with_ords(ords: BucketOrds, subs: Aggregators) -> Self {
        let pending = BatchBuffer::default();
        Self { ords, counts: Vec::new(), key_count: 0, subs, doc_counts: None, pending }
    }

    pub fn start_segment(&mut self, view: &SegmentView, shard: &Shard<'_>) -> Result<()> {
        self.doc_counts = match view.segment()?.column(DOC_COUNT)? {
            Column::Numeric(counts) => Some(counts),
            _ => None,
        };
        self.subs.start_segment(view, shard)
    }

    pub fn finish_segment(&mut self, shard: &Shard<'_>) -> Result<()> {
        self.pending.flush(|batch| self.subs.collect(batch, shard))?;
        self.subs.finish_segment(shard)
    }

    /// Declares that key numbers below `key_count` may be added.
    pub fn reserve_keys(&mut self, key_count: usize, shard: &Shard<'_>) -> Result<()> {
        let added = key_count.saturating_sub(self.key_count);
        self.key_count += added;
        if let BucketOrds::Keys = self.ords {
            shard.count_buckets(added)?;
            self.counts.resize(self.key_count, 0);
        }
        Ok(())
    }

    /// Whether the buckets need only the number of documents of each key.
    pub fn only_counts(&self) -> bool {
        matches!(self.ords, BucketOrds::Keys) && self.subs.0.is_empty() && self.doc_counts.is_none()
    }

    /// The count of a key. It may be changed only if [`only_counts`](Self::only_counts).
    pub fn count_mut(&mut self, key: u32) -> Option<&mut u64> {
        self.counts.get_mut(key as usize)
    }

    /// Adds the document of each value to the bucket of its key, once. Equal keys of one document
    /// must be adjacent.
    pub fn add_values(
        &mut self,
        batch: Batch<'_>,
        values: &Values,
        keys: &mut [u32],
        shard: &Shard<'_>,
    ) -> Result<()> {
        if values.is_multi_valued {
            for at in (1..keys.len()).rev() {
                if keys[at] == keys[at - 1] && values.rows[at] == values.rows[at - 1] {
                    keys[at] = NO_KEY;
                }
            }
        }
        if self.only_counts() {
            let counts = self.counts.as_mut_slice();
            for key in keys {
                if let Some(count) = counts.get_mut(*key as usize) {
                    *count += 1;
                }
            }
            return Ok(());
        }
        let mut keys = values.rows.iter().zip(keys).filter(|(_, key)| **key != NO_KEY);
        keys.try_for_each(|(row, key)| self.add(batch, *row as usize, *key, shard))
    }

    /// Adds one document of a batch to the bucket of a key.
    #[inline]
    pub fn add(&mut self, batch: Batch<'_>, row: usize, key: u32, shard: &Shard<'_>) -> Result<()> {
        let (doc, parent) = (batch.docs[row], batch.parents[row]);
        let ord = match &mut self.ords {
            BucketOrds::Keys => key as usize,
            BucketOrds::Parents => parent as usize,
            BucketOrds::Pairs(pairs) => pairs.insert_full((parent, key)).0,
        };
        if ord >= self.counts.len() {
            self.grow(ord, shard)?;
        }
        let stated = self.doc_counts.as_ref().and_then(|counts| counts.first(doc));
        let count = &mut self.counts[ord];
        *count = count.saturating_add(stated.map_or(1, |count| count.max(1).cast_unsigned()));
        if !self.subs.0.is_empty() {
            self.pending.push(doc, ord as u32, batch.scores.get(row));
            if self.pending.is_full() {
                self.pending.flush(|batch| self.subs.collect(batch, shard))?;
            }
        }
        Ok(())
    }

    /// Adds all the documents of a segment to the only bucket of the only parent.
    pub fn add_set(&mut self, docs: &DocSet, shard: &Shard<'_>) -> Result<()> {
        if self.doc_counts.is_some() {
            return docs.for_each_batch(|batch| {
                (0..batch.docs.len()).try_for_each(|row| self.add(batch, row, 0, shard))
            });
        }
        shard.cover(&mut self.counts, &[0])?;
        self.counts[0] = self.counts[0].saturating_add(docs.count().into());
        self.subs.collect_set(docs, shard)
    }

    #[cold]
    fn grow(&mut self, ord: usize, shard: &Shard<'_>) -> Result<()> {
        if let BucketOrds::Pairs(_) = self.ords {
            shard.count_buckets(1)?;
        }
        shard.cover(&mut self.counts, &[ord as u32])
    }

    /// Returns the bucket of a parent and a key, even if it is empty.
    pub fn entry(&self, parent: u32, key: u32) -> Entry {
        let ord = match &self.ords {
            BucketOrds::Keys => (parent == 0).then_some(key as usize),
            BucketOrds::Parents => Some(parent as usize),
            BucketOrds::Pairs(pairs) => pairs.get_index_of(&(parent, key)),
        };
        let found = ord.and_then(|ord| Some((ord as u32, *self.counts.get(ord)?)));
        let (ord, count) = found.unwrap_or((NO_BUCKET, 0));
        Entry { key, ord, count }
    }

    /// Returns the buckets of each of `parents` that have documents.
    pub fn entries(&self, parents: &[u32]) -> Vec<Vec<Entry>> {
        let positions: foldhash::HashMap<u32, usize> = parents.iter().copied().zip(0..).collect();
        let mut entries = vec![Vec::new(); parents.len()];
        for (ord, &count) in (0..).zip(&self.counts).filter(|(_, count)| **count > 0) {
            let (parent, key) = match &self.ords {
                BucketOrds::Keys => (0, ord),
                BucketOrds::Parents => (ord, 0),
                BucketOrds::Pairs(pairs) => pairs[ord as usize],
            };
            if let Some(position) = positions.get(&parent) {
                entries[*position].push(Entry { key, ord, count });
            }
        }
        entries
    }

    /// Builds the result of each parent from its chosen buckets, with their sub-aggregations.
    pub fn results(
        &mut self,
        chosen: Vec<Vec<(Scalar, Entry)>>,
        shard: &Shard<'_>,
    ) -> Result<Vec<PartialAggregation>> {
        let ords: Vec<u32> = chosen.iter().flatten().map(|(_, entry)| entry.ord).collect();
        let key_bytes = chosen.iter().flatten().filter_map(|(key, _)| scalar::as_bytes(key));
        shard
            .charge(ords.len() * size_of::<Bucket>() + key_bytes.map(<[u8]>::len).sum::<usize>())?;
        let mut sub_results = self.subs.results(&ords, shard)?.into_iter();
        let mut bucket = |(key, entry): (Scalar, Entry)| Bucket {
            key,
            count: entry.count,
            sub_aggregations: sub_results.next().unwrap_or_default(),
            composite_key: Vec::new(),
        };
        let result = |buckets: Vec<_>| PartialAggregation {
            buckets: buckets.into_iter().map(&mut bucket).collect(),
            ..PartialAggregation::default()
        };
        Ok(chosen.into_iter().map(result).collect())
    }

    /// Returns results with a bucket for each key number below `key_count`, in that order.
    pub fn numbered_results(
        &mut self,
        parents: &[u32],
        key_count: usize,
        shard: &Shard<'_>,
    ) -> Result<Vec<PartialAggregation>> {
        let chosen_bytes = parents.len() * key_count * size_of::<(Scalar, Entry)>();
        shard.charge(chosen_bytes)?;
        let numbered = |parent, key: u32| (scalar::integer(key.into()), self.entry(parent, key));
        let all = |parent: &u32| (0..key_count as u32).map(|key| numbered(*parent, key)).collect();
        self.results(parents.iter().map(all).collect(), shard)
    }
}
