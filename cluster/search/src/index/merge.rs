//! Keeps the segments few, and free of documents that are no longer current.
//!
//! Only neighbours are merged, so documents stay in the order in which they were written.

use std::ops::Range;
use std::sync::Arc;

use tantivy::directory::OwnedBytes;
use tantivy::fastfield::{AliveBitSet, write_alive_bitset};
use tantivy::indexer::merge_filtered_segments;
use tantivy::postings::InvertedIndexSerializer;
use tantivy::{BitSet, DocId};

use super::bundle::Bundle;
use super::{Cache, FIELDS, Part, Pieces, Segment, View, WORDS, inverted, settings};
use crate::limits::SEGMENT_BYTES;
use crate::{Error, Result};

/// How many segments are merged at once, unless that would make one too large.
const WIDTH: usize = 8;
/// A merge reads each block once, in order. Its own cache keeps it from evicting what searches use.
const CACHE_BYTES: usize = 1 << 20;

/// Some segments that are to become one, as they were when that was decided.
#[derive(Clone, Debug)]
pub struct Merge(Vec<Part>);

impl View {
    /// The cheapest merge of several segments that is worth its cost.
    pub fn next_merge(&self) -> Option<Merge> {
        let run = pick(&self.parts.iter().map(live_bytes).collect::<Vec<_>>())?;
        Some(Merge(self.parts[run].to_vec()))
    }

    /// For each segment the merge that writes it again, with only its current documents.
    pub fn rewrites(&self) -> impl Iterator<Item = Merge> {
        self.parts.iter().map(|part| Merge(vec![part.clone()]))
    }

    /// Puts the result of a merge in the place of its segments. What has been hidden in those
    /// meanwhile is hidden in it too.
    pub fn finish_merge(&mut self, merge: &Merge, merged: Segment) {
        let (mut merged, mut next, mut place) = (Part::new(merged), 0, None);
        for then in &merge.0 {
            let at = self.parts.iter().position(|part| part.segment.name() == then.segment.name());
            let now = at.map(|at| self.parts.remove(at));
            place = place.or(at);
            for doc in (0..then.segment.documents()).filter(|doc| then.is_alive(*doc)) {
                if !now.as_ref().is_some_and(|now| now.is_alive(doc)) {
                    merged.hide(next);
                }
                next += 1;
            }
        }
        if let Some(place) = place.filter(|_| merged.live_count > 0) {
            self.parts.insert(place, merged);
        }
    }
}

impl Merge {
    /// The segments that it reads.
    pub fn inputs(&self) -> impl Iterator<Item = &Arc<Segment>> {
        self.0.iter().map(|part| &part.segment)
    }

    /// About the size of its result.
    pub fn estimated_bytes(&self) -> usize {
        self.0.iter().map(live_bytes).sum()
    }

    /// Whether more than `percent` of its segments' documents are no longer current.
    pub fn drops_more_than(&self, percent: u64) -> bool {
        let all: u64 = self.inputs().map(|segment| u64::from(segment.documents())).sum();
        let live: u64 = self.0.iter().map(|part| u64::from(part.live_count)).sum();
        100 * (all - live) > percent * all
    }

    /// Whether a read of any of its segments has failed.
    pub fn is_damaged(&self) -> bool {
        self.inputs().any(|segment| segment.damage().is_some())
    }

    /// Returns the bytes of the new segment.
    pub fn run(&self) -> Result<Pieces> {
        let cache = Cache::new(CACHE_BYTES);
        let inputs = self.inputs().map(|it| it.with_cache(&cache)).collect::<Result<Vec<_>>>()?;
        let files: Vec<_> = inputs.iter().map(|segment| segment.files.clone()).collect();
        let alive = self.0.iter().map(alive_set).collect::<Result<_>>()?;
        let bundle = Bundle::default();
        // tantivy sees no terms, so this merges only the columns and the stored documents.
        merge_filtered_segments(&files, settings(), alive, bundle.clone())?;
        self.merge_postings(&inputs, &bundle)?;
        // The result gets new checksums, so this does not rely on tantivy to pass every error on.
        if let Some(damage) = self.inputs().find_map(|segment| segment.damage()) {
            return Err(Error::broken(damage));
        }
        let basis = self.inputs().flat_map(|segment| segment.basis.clone()).collect();
        bundle.pack(self.0.iter().map(|part| part.live_count).sum(), basis)
    }

    fn merge_postings(&self, inputs: &[Segment], bundle: &Bundle) -> Result<()> {
        let mut unused = 0..;
        let renumber = |part: &Part| {
            let docs = 0..part.segment.documents();
            docs.map(|doc| part.is_alive(doc).then(|| unused.next()).flatten()).collect()
        };
        let numbers: Vec<Vec<Option<DocId>>> = self.0.iter().map(renumber).collect();
        let mut serializer = InvertedIndexSerializer::open(&bundle.segment(0)?)?;
        for field in FIELDS {
            let inverted = inputs.iter().map(|segment| segment.inverted(field));
            let inputs: Vec<_> = inverted.zip(numbers.iter().map(Vec::as_slice)).collect();
            let mut out = serializer.new_field(field, 0, None)?;
            inverted::merge(&inputs, field == WORDS, &mut out)?;
            out.close()?;
        }
        Ok(serializer.close()?)
    }
}

fn live_bytes(part: &Part) -> usize {
    part.segment.size_bytes() * part.live_count as usize / part.segment.documents() as usize
}

fn alive_set(part: &Part) -> Result<Option<AliveBitSet>> {
    let count = part.segment.documents();
    if part.live_count == count {
        return Ok(None);
    }
    let (mut set, mut bytes) = (BitSet::with_max_value_and_full(count), Vec::new());
    (0..count).filter(|doc| !part.is_alive(*doc)).for_each(|doc| set.remove(doc));
    write_alive_bitset(&set, &mut bytes)?;
    Ok(Some(AliveBitSet::open(OwnedBytes::new(bytes))))
}

/// The smallest run of neighbours in which none is most of the whole. So a document's segment at
/// least doubles with each merge, and it is merged only a few times.
fn pick(sizes: &[usize]) -> Option<Range<usize>> {
    let runs = (0..sizes.len()).filter_map(|start| {
        let (mut total, mut largest, mut end) = (0, 0, start);
        while end - start < WIDTH && total + *sizes.get(end)? <= SEGMENT_BYTES {
            (total, largest, end) = (total + sizes[end], largest.max(sizes[end]), end + 1);
        }
        let share = if end - start == WIDTH { 3 } else { 2 };
        (end - start > 1 && share * largest <= total).then_some((total, start..end))
    });
    runs.min_by_key(|(total, _)| *total).map(|(_, run)| run)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_of_small_segments_stays_few_and_is_rewritten_seldom() {
        let (mut sizes, mut written, mut most) = (Vec::new(), 0, 0);
        let (count, bytes) = (100_000, 2000);
        for _ in 0..count {
            sizes.push(bytes);
            while let Some(run) = pick(&sizes) {
                let total: usize = sizes[run.clone()].iter().sum();
                sizes.splice(run, [total]);
                written += total;
            }
            most = most.max(sizes.len());
        }
        assert!(sizes.iter().all(|size| *size <= SEGMENT_BYTES));
        assert!(most <= 45 && written <= 8 * count * bytes, "{most} segments, {written} bytes");
    }
}
