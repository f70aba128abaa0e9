//! Merges segments, to keep their number low and to reclaim the space of deleted documents.
//!
//! Only adjacent segments are merged, so documents stay in the order in which they were written.
//!
//! A [`SegmentMerge`] works on its own copy of the live-document bitsets, so indexing can continue
//! while it runs. [`IndexSnapshot::finish_merge`] then applies the deletes that happened meanwhile.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use tantivy::directory::OwnedBytes;
use tantivy::fastfield::{AliveBitSet, write_alive_bitset};
use tantivy::indexer::merge_filtered_segments;
use tantivy::postings::InvertedIndexSerializer;
use tantivy::{BitSet, DocId};

use super::bundle::Bundle;
use super::checked::add_checksums;
use super::{
    ChunkStore, ChunkedBytes, FIELDS, IndexSnapshot, LeafSegment, Segment, SegmentCache,
    TEXT_TERMS, inverted, settings,
};

use crate::{Error, Result};

/// How many segments are merged at once, unless the result would be too large.
const MERGE_FACTOR: usize = 8;
/// A merge reads each block once, in order. It has its own small cache so that it does not evict
/// the blocks that searches use.
const MERGE_CACHE_BYTES: usize = 1 << 20;

/// The largest segment that a merge of several may produce.
#[derive(Clone, Copy, Debug)]
pub struct MergeLimits {
    /// Its size.
    pub bytes: usize,
    /// Its documents, including nested ones.
    pub documents: usize,
}

/// The input segments of a merge, with their live documents at the time when it was planned.
#[derive(Clone, Debug)]
pub struct SegmentMerge(Vec<LeafSegment>);

impl IndexSnapshot {
    /// Returns the cheapest worthwhile merge of several segments, none of which is named in `busy`.
    pub fn next_merge(&self, limits: MergeLimits, busy: &[u64]) -> Option<SegmentMerge> {
        let is_free = |run: &Range<usize>| {
            self.leaves[run.clone()].iter().all(|leaf| !busy.contains(&leaf.segment.name()))
        };
        let run = select_merge(&self.merge_sizes(limits), limits.bytes, is_free)?;
        Some(SegmentMerge(self.leaves[run].to_vec()))
    }

    /// The size with which each segment counts towards `limits.bytes`. It is more than its own if
    /// the segment is nearer to the limit on documents.
    fn merge_sizes(&self, limits: MergeLimits) -> Vec<usize> {
        let size = |leaf: &LeafSegment| {
            let documents = live_share(leaf, leaf.segment.total_documents());
            live_bytes(leaf).max(documents * limits.bytes / limits.documents)
        };
        self.leaves.iter().map(size).collect()
    }

    /// Returns, for each segment, a merge that rewrites it alone without its deleted documents.
    pub fn singleton_merges(&self) -> impl Iterator<Item = SegmentMerge> {
        self.leaves.iter().map(|leaf| SegmentMerge(vec![leaf.clone()]))
    }

    /// Plans the merges that drop every deleted document and leave `max_segments` segments, or as
    /// few as the size limit allows. Returns the names of each one's inputs.
    pub fn forced_merges(&self, max_segments: usize, limits: MergeLimits) -> Vec<Vec<u64>> {
        let runs =
            select_forced_merges(&self.merge_sizes(limits), limits.bytes, max_segments).into_iter();
        runs.map(|run| SegmentMerge(self.leaves[run].to_vec()))
            .filter(|merge| merge.0.len() > 1 || merge.has_deletes_above(0))
            .map(|merge| merge.inputs().map(|segment| segment.name()).collect())
            .collect()
    }

    /// Returns the merge of the first run of adjacent segments whose names are among `names`.
    pub fn merge_of(&self, names: &[u64]) -> Option<SegmentMerge> {
        let is_input = |leaf: &&LeafSegment| names.contains(&leaf.segment.name());
        let run = self.leaves.iter().skip_while(|leaf| !is_input(leaf)).take_while(is_input);
        Some(SegmentMerge(run.cloned().collect())).filter(|merge| !merge.0.is_empty())
    }

    /// Replaces the inputs of a merge with its result. Documents that were deleted from the inputs
    /// while the merge ran are deleted from the result too.
    pub fn finish_merge(&mut self, merge: &SegmentMerge, merged: Arc<Segment>) {
        let mut merged = LeafSegment::new(merged);
        let mut next_doc = 0;
        let mut insert_at = None;
        for original in &merge.0 {
            // An input is missing if it was dropped meanwhile. All of its documents then count as
            // deleted.
            let at =
                self.leaves.iter().position(|leaf| leaf.segment.name() == original.segment.name());
            let current = at.map(|at| self.leaves.remove(at));
            insert_at = insert_at.or(at);

            // The result holds the documents that were live when the merge was planned, in order.
            for doc in (0..original.segment.max_doc()).filter(|doc| original.is_alive(*doc)) {
                if !current.as_ref().is_some_and(|current| current.is_alive(doc)) {
                    merged.delete(next_doc);
                }
                next_doc += 1;
            }
        }

        if let Some(insert_at) = insert_at.filter(|_| merged.live_count > 0) {
            self.leaves.insert(insert_at, merged);
        }
    }
}

impl SegmentMerge {
    /// The input segments.
    pub fn inputs(&self) -> impl Iterator<Item = &Arc<Segment>> {
        self.0.iter().map(|leaf| &leaf.segment)
    }

    /// The approximate size of the result.
    pub fn estimated_bytes(&self) -> usize {
        self.0.iter().map(live_bytes).sum()
    }

    /// Whether more than `percent` of the input documents are deleted.
    pub fn has_deletes_above(&self, percent: u64) -> bool {
        let total: u64 = self.inputs().map(|segment| u64::from(segment.max_doc())).sum();
        let live: u64 = self.0.iter().map(|leaf| u64::from(leaf.live_count)).sum();
        100 * (total - live) > percent * total
    }

    /// Whether a read of any input has failed.
    pub fn is_damaged(&self) -> bool {
        self.inputs().any(|segment| segment.damage().is_some())
    }

    /// Runs the merge, and returns the bytes of the new segment. They are in `store` if there is
    /// one.
    pub fn run(&self, store: Option<&Arc<dyn ChunkStore>>) -> Result<ChunkedBytes> {
        let cache = SegmentCache::new(MERGE_CACHE_BYTES);
        let inputs = self.inputs().map(|it| it.with_cache(&cache)).collect::<Result<Vec<_>>>()?;
        let live = |(segment, leaf): (_, &LeafSegment)| {
            let is_alive = (0..leaf.segment.max_doc()).map(|doc| leaf.is_alive(doc)).collect();
            MergeInput { segment, is_alive }
        };
        let merged = merge(&inputs.iter().zip(&self.0).map(live).collect::<Vec<_>>(), store)?;

        // The result gets fresh checksums, which would hide any damage that was copied into it. So
        // check the inputs, rather than trust tantivy to have propagated every read error.
        if let Some(damage) = self.inputs().find_map(|segment| segment.damage()) {
            return Err(Error::unreadable(damage));
        }
        Ok(add_checksums(merged)?)
    }
}

/// A segment or a child segment, with a flag for each document that is kept.
struct MergeInput<'a> {
    segment: &'a Segment,
    is_alive: Vec<bool>,
}

impl MergeInput<'_> {
    fn live_count(&self) -> u32 {
        self.is_alive.iter().map(|it| u32::from(*it)).sum()
    }

    /// The children of the live documents on one nested path, or `None` if there are none.
    fn child(&self, path: &str) -> Result<Option<Self>> {
        let Some(nested) = self.segment.nested(path)? else { return Ok(None) };
        let of_parent = |(parent, is_alive): (DocId, &bool)| {
            std::iter::repeat_n(*is_alive, nested.children(parent).len())
        };
        let is_alive: Vec<bool> = (0..).zip(&self.is_alive).flat_map(of_parent).collect();
        Ok(is_alive.contains(&true).then_some(Self { segment: nested.segment, is_alive }))
    }

    fn alive_set(&self) -> Result<Option<AliveBitSet>> {
        if !self.is_alive.contains(&false) {
            return Ok(None);
        }
        let mut set = BitSet::with_max_value_and_full(self.segment.max_doc());
        let mut bytes = Vec::new();
        (0..).zip(&self.is_alive).filter(|(_, it)| !**it).for_each(|(doc, _)| set.remove(doc));
        write_alive_bitset(&set, &mut bytes)?;
        Ok(Some(AliveBitSet::open(OwnedBytes::new(bytes))))
    }
}

/// Merges the live documents of `inputs` and their children into the contents of one segment.
fn merge(inputs: &[MergeInput<'_>], store: Option<&Arc<dyn ChunkStore>>) -> Result<ChunkedBytes> {
    let files: Vec<_> = inputs.iter().map(|it| it.segment.tantivy_segment.clone()).collect();
    let alive = inputs.iter().map(MergeInput::alive_set).collect::<Result<_>>()?;
    let bundle = Bundle::new(store.cloned());

    // tantivy's dictionaries are empty, so it merges only the columns and the stored documents.
    merge_filtered_segments(&files, settings(), alive, bundle.clone())?;
    merge_postings(inputs, &bundle)?;

    let paths: BTreeSet<&String> =
        inputs.iter().flat_map(|it| it.segment.children.keys()).collect();
    for path in paths {
        let children = inputs.iter().filter_map(|it| it.child(path).transpose());
        let children = children.collect::<Result<Vec<_>>>()?;
        if !children.is_empty() {
            bundle.add_child(path, merge(&children, store)?);
        }
    }

    let mapping_digests = inputs.iter().flat_map(|it| it.segment.mapping_digests.clone()).collect();
    bundle.pack(inputs.iter().map(MergeInput::live_count).sum(), mapping_digests)
}

fn merge_postings(inputs: &[MergeInput<'_>], bundle: &Bundle) -> Result<()> {
    let mut new_doc_ids = 0..;
    let renumber = |input: &MergeInput<'_>| {
        input.is_alive.iter().map(|it| it.then(|| new_doc_ids.next()).flatten()).collect()
    };
    let doc_maps: Vec<Vec<Option<DocId>>> = inputs.iter().map(renumber).collect();
    let mut serializer = InvertedIndexSerializer::open(&bundle.segment(0)?)?;
    for field in FIELDS {
        let inverted = inputs.iter().map(|input| input.segment.inverted(field));
        let inputs: Vec<_> = inverted.zip(doc_maps.iter().map(Vec::as_slice)).collect();
        let mut out = serializer.new_field(field, 0, None)?;
        inverted::merge(&inputs, field == TEXT_TERMS, &mut out)?;
        out.close()?;
    }
    Ok(serializer.close()?)
}

/// Estimates the size of a segment without its deleted documents.
fn live_bytes(leaf: &LeafSegment) -> usize {
    live_share(leaf, leaf.segment.size_bytes())
}

fn live_share(leaf: &LeafSegment, total: usize) -> usize {
    total * leaf.live_count as usize / leaf.segment.max_doc() as usize
}

/// Selects the run of adjacent segments with the smallest total size, among those that qualify.
///
/// A run must have `MERGE_FACTOR` segments, or as many as the size limit allows. Its largest
/// segment must be at most a third of the total, or half for a run that the limit cut short. So a
/// document's segment at least doubles with each merge, and it is rewritten only a few times.
fn select_merge(
    sizes: &[usize],
    max_bytes: usize,
    is_allowed: impl Fn(&Range<usize>) -> bool,
) -> Option<Range<usize>> {
    let runs = (0..sizes.len()).filter_map(|start| {
        let mut total = 0;
        let mut largest = 0;
        let mut end = start;
        while end - start < MERGE_FACTOR && total + *sizes.get(end)? <= max_bytes {
            total += sizes[end];
            largest = largest.max(sizes[end]);
            end += 1;
        }
        let min_growth = if end - start == MERGE_FACTOR { 3 } else { 2 };
        (end - start > 1 && min_growth * largest <= total).then_some((total, start..end))
    });
    runs.filter(|(_, run)| is_allowed(run)).min_by_key(|(total, _)| *total).map(|(_, run)| run)
}

/// Divides the segments into runs, by joining the two smallest neighbours until there are
/// `max_runs`, or until no two fit within the size limit.
fn select_forced_merges(sizes: &[usize], max_bytes: usize, max_runs: usize) -> Vec<Range<usize>> {
    let mut runs: Vec<(Range<usize>, usize)> =
        sizes.iter().enumerate().map(|(at, size)| (at..at + 1, *size)).collect();
    while runs.len() > max_runs {
        let pairs = runs.windows(2).map(|pair| pair[0].1 + pair[1].1).zip(0..);
        let Some((size, at)) = pairs.min().filter(|(size, _)| *size <= max_bytes) else {
            break;
        };
        let (second, _) = runs.remove(at + 1);
        runs[at] = (runs[at].0.start..second.end, size);
    }
    runs.into_iter().map(|(run, _)| run).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAX_BYTES: usize = 32 << 20;

    #[test]
    fn a_forced_merge_stops_at_the_requested_count_or_at_the_size_limit() {
        assert_eq!(select_forced_merges(&[9, 1, 2, 9], MAX_BYTES, 4), [0..1, 1..2, 2..3, 3..4]);
        assert_eq!(select_forced_merges(&[9, 1, 2, 9], MAX_BYTES, 3), [0..1, 1..3, 3..4]);
        assert_eq!(select_forced_merges(&[9, 1, 2, 9], MAX_BYTES, 2), [0..3, 3..4]);
        let half = MAX_BYTES / 2;
        assert_eq!(select_forced_merges(&[half, half, half, 1], MAX_BYTES, 1), [0..2, 2..4]);
        assert!(select_forced_merges(&[], MAX_BYTES, 1).is_empty());
    }

    #[test]
    fn merging_small_segments_bounds_segment_count_and_write_amplification() {
        let (mut sizes, mut written, mut max_segments) = (Vec::new(), 0, 0);
        let (count, bytes) = (100_000, 2000);
        for _ in 0..count {
            sizes.push(bytes);
            while let Some(run) = select_merge(&sizes, MAX_BYTES, |_| true) {
                let total: usize = sizes[run.clone()].iter().sum();
                sizes.splice(run, [total]);
                written += total;
            }
            max_segments = max_segments.max(sizes.len());
        }
        assert!(sizes.iter().all(|size| *size <= MAX_BYTES));
        assert!(
            max_segments <= 45 && written <= 8 * count * bytes,
            "{max_segments} segments, {written} bytes"
        );
    }
}
