//! The leaf matchers that give every match the same score.

use std::ops::RangeInclusive;
use std::sync::Arc;

use tantivy::DocId;
use tantivy::columnar::{Column, ColumnIndex};
use tantivy::postings::BlockSegmentPostings;

use super::{DocMask, Matcher, Scores, WINDOW_DOCS};
use crate::geo::{GeoArea, GeoPoint};
use crate::index::ColumnSketch;

/// Gives the same score to every document that passes a filter.
pub(super) struct ConstantScoreMatcher {
    pub filter: DocFilter,
    pub score: f32,
}

pub(super) enum DocFilter {
    All,
    /// A bit for each document of the segment. `count` is an upper bound on the bits that are set.
    BitSet {
        bits: Vec<u64>,
        count: u32,
    },
    /// A bitset that the segment has cached.
    Cached(Arc<[u64]>),
    Geo(Column<i64>, GeoArea),
    Postings(Box<BlockSegmentPostings>),
    NumericRange(NumericRangeFilter),
    Exists(ColumnIndex),
    Inner(Box<dyn Matcher>),
}

impl DocFilter {
    pub const NONE: Self = Self::BitSet { bits: Vec::new(), count: 0 };
}

/// A range of codes, which must overlap the range of the column.
pub(super) struct NumericRangeFilter {
    pub column: Column<i64>,
    pub sketch: Option<Arc<ColumnSketch>>,
    pub codes: RangeInclusive<i64>,
}

impl NumericRangeFilter {
    fn filter_window(&self, base: DocId, mask: &mut DocMask) {
        let Self { column, sketch, codes } = self;

        // The sketch decides most documents without reading the column.
        let mut uncertain = std::mem::take(mask);
        if let Some(sketch) = sketch {
            (*mask, uncertain) = uncertain.split_by_certainty(sketch.match_bits(base, codes));
        }

        // Check the rest against the column: one by one if they are few, or else in one scan.
        if uncertain.is_sparse() {
            uncertain
                .retain(|at| column.values_for_doc(base + at as u32).any(|it| codes.contains(&it)));
        } else {
            let docs = base..column.num_docs().min(base + WINDOW_DOCS as u32);
            let mut found = Vec::new();
            let mut in_range = DocMask::default();
            column.get_docids_for_value_range(codes.clone(), docs, &mut found);
            found.iter().for_each(|doc| in_range.insert((doc - base) as usize));
            uncertain.combine(&in_range, |uncertain, in_range| uncertain & in_range);
        }
        mask.combine(&uncertain, |certain, found| certain | found);
    }
}

impl Matcher for ConstantScoreMatcher {
    fn filter_window(&mut self, base: DocId, mask: &mut DocMask, scores: Option<&mut Scores>) {
        match &mut self.filter {
            DocFilter::All => {}
            DocFilter::BitSet { bits, .. } => {
                mask.combine(&DocMask::from_bitset(bits, base), |mask, bits| mask & bits)
            }
            DocFilter::Cached(bits) => {
                mask.combine(&DocMask::from_bitset(bits, base), |mask, bits| mask & bits)
            }
            DocFilter::Geo(column, area) => mask.retain(|at| {
                column
                    .values_for_doc(base + at as u32)
                    .any(|code| area.contains(GeoPoint::from_code(code)))
            }),
            DocFilter::Postings(postings) => intersect_blocks(postings, base, mask),
            DocFilter::NumericRange(range) => range.filter_window(base, mask),
            DocFilter::Exists(index) => mask.retain(|at| index.has_value(base + at as u32)),
            DocFilter::Inner(inner) => inner.filter_window(base, mask, None),
        }
        if let Some(scores) = scores {
            mask.for_each(|at| scores[at] = self.score.into());
        }
    }

    fn max_score(&self) -> f64 {
        if self.cost() == 0 { 0.0 } else { self.score.into() }
    }

    fn cost(&self) -> u32 {
        match &self.filter {
            DocFilter::BitSet { count, .. } => *count,
            DocFilter::Postings(postings) => postings.doc_freq(),
            DocFilter::Inner(inner) => inner.cost(),
            DocFilter::Cached(bits) => bits.len() as u32,
            DocFilter::All
            | DocFilter::NumericRange(_)
            | DocFilter::Exists(_)
            | DocFilter::Geo(..) => u32::MAX,
        }
    }
}

/// Intersects `mask` with `postings`, decoding only the blocks that could contain a candidate.
fn intersect_blocks(postings: &mut BlockSegmentPostings, base: DocId, mask: &mut DocMask) {
    let mut found = DocMask::default();
    let mut next = mask.next_set_bit(0);
    while let Some(candidate) = next {
        let first = postings.seek(base + candidate as DocId);
        let offsets = postings.docs().iter().skip(first).map(|doc| (doc - base) as usize);
        next = offsets.clone().next_back().and_then(|last| mask.next_set_bit(last + 1));
        offsets.take_while(|at| *at < WINDOW_DOCS).for_each(|at| found.insert(at));
    }
    mask.combine(&found, |mask, found| mask & found);
}
