//! `composite`: pages through every combination of the values of several sources, in key order.
//!
//! A partition reads its matches twice. The first pass finds the lowest `size` keys that follow
//! `after`. The second counts the documents of those keys, and runs the sub-aggregations. Memory
//! therefore depends on the size of the page, and not on the number of combinations.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::rc::Rc;

use pawl_proto::{PartialAggregation, Scalar};

use super::buckets::Buckets;
use super::composite_source::{BatchRanks, Rank, Source, SourceReader};
use super::merge::MergedBucket;
use crate::aggregation::aggregator::{Aggregator, Parents, SegmentView, Shard};
use crate::aggregation::definition::{Definition, ParseContext, Partials, Siblings};
use crate::aggregation::doc_set::{Batch, DocSet};
use crate::aggregation::limits::{MAX_COLLECTED_BUCKETS, MAX_KEY_PARTS};
use crate::aggregation::render::Renderer;
use crate::json::{self, JsonOptions};
use crate::{Error, Result, scalar};

pub(in crate::aggregation) struct Composite {
    sources: Vec<Source>,
    size: usize,
    after: Option<Vec<Scalar>>,
}

struct CompositeAggregator {
    composite: Rc<Composite>,
    /// The matches of each segment, for the second pass.
    segments: Vec<(SegmentView, DocSet)>,
    /// The lowest keys so far, in order. A key's position becomes its key number.
    keys: Vec<Vec<Scalar>>,
    buckets: Buckets,
}

/// Lists the keys of the documents of one segment that lie between two bounds.
struct KeyScanner<'a> {
    readers: Vec<SourceReader<'a>>,
    ranks: Vec<BatchRanks>,
    /// Exclusive.
    after: Option<Vec<Rank>>,
}

impl Composite {
    pub fn parse(options: &mut JsonOptions<'_>, context: &ParseContext<'_>) -> Result<Self> {
        let sources =
            options.take("sources").ok_or_else(|| Error::illegal("Required [sources]"))?;
        let sources = json::as_list(sources);
        if sources.is_empty() {
            return Err(Error::illegal("Composite [sources] cannot be null or empty"));
        }
        if sources.len() > MAX_KEY_PARTS {
            return Err(Error::illegal(format!(
                "[sources] may have at most {MAX_KEY_PARTS} items"
            )));
        }
        let sources: Vec<Source> =
            sources.iter().map(|it| Source::parse(it, context)).collect::<Result<_>>()?;
        let mut names = BTreeSet::new();
        if let Some(Source { name, .. }) = sources.iter().find(|it| !names.insert(&it.name)) {
            return Err(Error::illegal(format!(
                "Composite source names must be unique, found duplicates: [{name}]"
            )));
        }

        let parse_after = |after| {
            let after = json::object("after", after)?;
            if !after.keys().collect::<BTreeSet<_>>().eq(&names) {
                return Err(Error::illegal(
                    "[after] must have one value for each of the [sources]",
                ));
            }
            sources.iter().map(|source| source.parse_after(&after[&source.name])).collect()
        };
        let after = options.take("after").map(parse_after).transpose()?;
        match options.parsed("size")?.unwrap_or(10) {
            0 => Err(Error::illegal("[size] must be greater than 0 in [composite]")),
            size => Ok(Self { sources, size: size.min(MAX_COLLECTED_BUCKETS + 1), after }),
        }
    }

    fn compare(&self, one: &[Scalar], other: &[Scalar]) -> Ordering {
        let pairs = self.sources.iter().zip(one.iter().zip(other));
        let mut orders = pairs.map(|(source, (one, other))| source.compare(one, other));
        orders.find(|order| order.is_ne()).unwrap_or(one.len().cmp(&other.len()))
    }

    fn render_key(&self, name: &str, bucket: &MergedBucket<'_>, out: &mut Renderer) -> Result<()> {
        out.key(name).object(|out| {
            let values = self.sources.iter().zip(&bucket.0[0].composite_key);
            values.for_each(|(source, value)| source.render(value, out));
            Ok(())
        })
    }
}

impl Definition for Composite {
    fn type_name(&self) -> &'static str {
        "composite"
    }

    fn aggregator(self: Rc<Self>, subs: &Siblings, parents: Parents) -> Box<dyn Aggregator> {
        assert!(parents == Parents::One, "the parents of a composite were checked when parsing");
        let buckets = Buckets::new(subs, parents);
        let segments = Vec::new();
        Box::new(CompositeAggregator { composite: self, segments, keys: Vec::new(), buckets })
    }

    fn render(&self, partials: &Partials<'_>, subs: &Siblings, out: &mut Renderer) -> Result<()> {
        out.check_room(self.size)?;
        let mut buckets = MergedBucket::group(partials, |one, other| {
            self.compare(&one.composite_key, &other.composite_key)
        });
        buckets.truncate(self.size);
        if let Some(last) = buckets.last() {
            self.render_key("after_key", last, out)?;
        }
        out.buckets(&buckets, false, |bucket, out| {
            out.object(|out| {
                self.render_key("key", bucket, out)?;
                bucket.render(subs, out)
            })
        })
    }
}

impl Aggregator for CompositeAggregator {
    fn start_segment(&mut self, view: &SegmentView, _: &Shard<'_>) -> Result<()> {
        self.segments.push((view.clone(), DocSet::empty(view.segment()?.max_doc())));
        Ok(())
    }

    fn collect(&mut self, batch: Batch<'_>, _: &Shard<'_>) -> Result<()> {
        let (_, docs) = self.segments.last_mut().expect("a segment has been started");
        for (row, doc) in batch.docs.iter().enumerate() {
            docs.insert(*doc);
            if let Some(score) = batch.scores.get(row) {
                docs.set_scores(*doc, [*score].into_iter());
            }
        }
        Ok(())
    }

    /// The first pass over the segment.
    fn finish_segment(&mut self, shard: &Shard<'_>) -> Result<()> {
        let (view, docs) = self.segments.last().expect("a segment has been started");
        shard.charge(docs.size_bytes())?;
        let Composite { size, sources, .. } = &*self.composite;
        let mut scanner = KeyScanner::new(&self.composite, view)?;
        let last = self.keys.last().filter(|_| self.keys.len() == *size);
        let mut last = last.map(|key| scanner.ranks_of(key)).transpose()?;
        let mut lowest: BTreeSet<Vec<Rank>> = BTreeSet::new();
        docs.for_each_batch(|batch| {
            scanner.scan(batch, &mut last, shard, &mut |_, key, last| {
                if !lowest.contains(key) {
                    lowest.insert(key.into());
                    match lowest.len() > *size {
                        true => drop(lowest.pop_last()),
                        false => {
                            shard.charge_for_segment((sources.len() + 3) * size_of::<Rank>())?
                        }
                    }
                    if lowest.len() == *size {
                        *last = lowest.last().cloned();
                    }
                }
                Ok(())
            })
        })?;

        let bytes_before: usize = self.keys.iter().map(|key| key_bytes(key)).sum();
        for ranks in lowest {
            let values = scanner.readers.iter_mut().zip(ranks);
            let key: Vec<_> =
                values.map(|(it, rank)| it.value_of(rank, shard)).collect::<Result<_>>()?;
            shard.charge_for_segment(key_bytes(&key))?;
            self.keys.push(key);
        }
        self.keys.sort_by(|one, other| self.composite.compare(one, other));
        self.keys.dedup_by(|one, other| self.composite.compare(one, other).is_eq());
        self.keys.truncate(*size);
        shard.recharge(bytes_before, self.keys.iter().map(|key| key_bytes(key)).sum())
    }

    fn results(&mut self, parents: &[u32], shard: &Shard<'_>) -> Result<Vec<PartialAggregation>> {
        self.buckets.reserve_keys(self.keys.len(), shard)?;
        for (view, docs) in std::mem::take(&mut self.segments) {
            shard.release_segment();
            self.count_segment(&view, &docs, shard)?;
        }
        let mut results = self.buckets.numbered_results(parents, self.keys.len(), shard)?;
        for result in &mut results {
            result
                .buckets
                .iter_mut()
                .zip(&self.keys)
                .for_each(|(it, key)| it.composite_key = key.clone());
            result.buckets.retain(|bucket| bucket.count > 0);
        }
        Ok(results)
    }
}

impl CompositeAggregator {
    /// The second pass over a segment.
    fn count_segment(
        &mut self,
        view: &SegmentView,
        docs: &DocSet,
        shard: &Shard<'_>,
    ) -> Result<()> {
        let mut scanner = KeyScanner::new(&self.composite, view)?;
        let keys: Vec<Vec<Rank>> =
            self.keys.iter().map(|key| scanner.ranks_of(key)).collect::<Result<_>>()?;
        // Values that the segment lacks can share a rank, so the ranks may be in another order.
        let Some(last) = keys.iter().max().cloned() else { return Ok(()) };
        let numbers: foldhash::HashMap<Vec<Rank>, u32> = keys.into_iter().zip(0..).collect();
        let mut last = Some(last);
        self.buckets.start_segment(view, shard)?;
        docs.for_each_batch(|batch| {
            scanner.scan(batch, &mut last, shard, &mut |row, key, _| {
                numbers.get(key).map_or(Ok(()), |it| self.buckets.add(batch, row, *it, shard))
            })
        })?;
        self.buckets.finish_segment(shard)
    }
}

fn key_bytes(key: &[Scalar]) -> usize {
    size_of_val(key) + key.iter().filter_map(scalar::as_bytes).map(<[u8]>::len).sum::<usize>()
}

/// Receives a row of the batch, one of its keys, and the upper bound, which it may lower.
type KeyVisitor<'a> = dyn FnMut(usize, &[Rank], &mut Option<Vec<Rank>>) -> Result<()> + 'a;

impl<'a> KeyScanner<'a> {
    fn new(composite: &'a Composite, view: &SegmentView) -> Result<Self> {
        let segment = view.segment()?;
        let readers =
            composite.sources.iter().map(|it| it.reader(segment)).collect::<Result<_>>()?;
        let ranks = composite.sources.iter().map(|_| BatchRanks::default()).collect();
        let mut scanner = Self { readers, ranks, after: None };
        scanner.after = composite.after.as_ref().map(|key| scanner.ranks_of(key)).transpose()?;
        Ok(scanner)
    }

    fn ranks_of(&self, key: &[Scalar]) -> Result<Vec<Rank>> {
        self.readers.iter().zip(key).map(|(reader, value)| reader.rank_of(value)).collect()
    }

    /// Visits each key of each document that follows `after`, and does not follow `last`.
    fn scan(
        &mut self,
        batch: Batch<'_>,
        last: &mut Option<Vec<Rank>>,
        shard: &Shard<'_>,
        visit: &mut KeyVisitor<'_>,
    ) -> Result<()> {
        for (reader, ranks) in self.readers.iter_mut().zip(&mut self.ranks) {
            reader.read(batch.docs, ranks, shard)?;
        }
        let mut key = Vec::new();
        for row in 0..batch.docs.len() {
            shard.check_cancelled()?;
            if self.ranks.iter().all(|ranks| !ranks.of(row).is_empty()) {
                self.extend(row, &mut key, last, visit)?;
            }
        }
        Ok(())
    }

    /// Visits the keys that start with `key`, in ascending order. Prefixes that are out of bounds
    /// are not extended, so a document with many values costs no more than a page of keys.
    fn extend(
        &self,
        row: usize,
        key: &mut Vec<Rank>,
        last: &mut Option<Vec<Rank>>,
        visit: &mut KeyVisitor<'_>,
    ) -> Result<()> {
        let Some(ranks) = self.ranks.get(key.len()) else {
            return if self.after.as_ref() == Some(key) { Ok(()) } else { visit(row, key, last) };
        };
        let length = key.len() + 1;
        for rank in ranks.of(row) {
            key.push(*rank);
            let is_past_last = last.as_ref().is_some_and(|last| key[..] > last[..length]);
            if !is_past_last && self.after.as_ref().is_none_or(|after| key[..] >= after[..length]) {
                self.extend(row, key, last, visit)?;
            }
            key.pop();
            if is_past_last {
                break;
            }
        }
        Ok(())
    }
}
