//! Keeps the segments few, and free of documents that are no longer current.
//!
//! Only neighbours are merged, so documents stay in the order in which they were written.

use std::ops::Range;

use tantivy::BitSet;
use tantivy::directory::OwnedBytes;
use tantivy::fastfield::{AliveBitSet, write_alive_bitset};
use tantivy::indexer::merge_filtered_segments;

use super::bundle::Bundle;
use super::{Part, Pieces, Segment, View, settings};
use crate::Result;
use crate::limits::SEGMENT_BYTES;

/// How many segments are merged at once, unless that would make one too large.
const WIDTH: usize = 8;

/// Some segments that are to become one, as they were when that was decided.
#[derive(Clone, Debug)]
pub struct Merge(Vec<Part>);

impl View {
    /// The cheapest merge that is worth its cost, if any is.
    pub fn next_merge(&self) -> Option<Merge> {
        let live_bytes = |part: &Part| {
            part.segment.size_bytes() * part.live_count as usize / part.segment.documents() as usize
        };
        let is_wasteful = |part: &Part| 3 * part.live_count < 2 * part.segment.documents();
        let run = pick(&self.parts.iter().map(live_bytes).collect::<Vec<_>>());
        let run = run.or(self.parts.iter().position(is_wasteful).map(|at| at..at + 1))?;
        Some(Merge(self.parts[run].to_vec()))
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
    /// Returns the bytes of the new segment.
    pub fn run(&self) -> Result<Pieces> {
        let segments: Vec<_> = self.0.iter().map(|part| part.segment.files.clone()).collect();
        let alive = self.0.iter().map(alive_set).collect::<Result<_>>()?;
        let bundle = Bundle::default();
        merge_filtered_segments(&segments, settings(), alive, bundle.clone())?;
        let basis = self.0.iter().flat_map(|part| part.segment.basis.clone()).collect();
        Ok(bundle.pack(self.0.iter().map(|part| part.live_count).sum(), basis))
    }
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
