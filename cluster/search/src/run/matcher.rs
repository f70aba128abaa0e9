//! What a plan becomes for one segment, and the leaves that give every match the same score.

use std::ops::RangeInclusive;

use tantivy::columnar::{Column, ColumnIndex};
use tantivy::postings::SegmentPostings;
use tantivy::{DocId, DocSet};

use super::window::{Mask, Scores, WINDOW};

/// With fewer candidates than one in so many, a column is read for each rather than scanned.
const SPARSE: usize = 8;

pub(super) trait Matcher {
    /// Strikes out of `mask` the documents that do not match, and sets the scores of the others.
    /// Windows come in order, though some may be left out.
    fn run(&mut self, base: DocId, mask: &mut Mask, scores: Option<&mut Scores>);

    /// No score is higher.
    fn ceiling(&self) -> f64;

    /// Whether any document could score above `floor`. From now on it may strike out, or score too
    /// low, those that cannot.
    fn could_beat(&mut self, floor: f32) -> bool {
        self.ceiling() as f32 > floor
    }

    /// About how many documents it has to look at. The cheapest clause runs first.
    fn cost(&self) -> u32;
}

/// Gives every match of a test one score.
pub(super) struct Flat {
    pub test: Test,
    pub score: f32,
}

pub(super) enum Test {
    All,
    /// A bit for each document.
    Bits {
        bits: Vec<u64>,
        count: u32,
    },
    Postings(Box<SegmentPostings>),
    Codes {
        column: Column<i64>,
        codes: RangeInclusive<i64>,
        found: Vec<DocId>,
    },
    Present(ColumnIndex),
    Inner(Box<dyn Matcher>),
}

impl Test {
    pub const NOTHING: Self = Self::Bits { bits: Vec::new(), count: 0 };
}

impl Matcher for Flat {
    fn run(&mut self, base: DocId, mask: &mut Mask, scores: Option<&mut Scores>) {
        match &mut self.test {
            Test::All => {}
            Test::Bits { bits, .. } => mask.join(&Mask::of(bits, base), |mask, bits| mask & bits),
            Test::Postings(postings) => intersect(postings, base, mask, |_, _| {}),
            Test::Codes { column, codes, .. } if (mask.count() as usize) < WINDOW / SPARSE => {
                mask.retain(|at| {
                    column.values_for_doc(base + at as u32).any(|it| codes.contains(&it))
                });
            }
            Test::Codes { column, codes, found } => {
                let (docs, mut inside) =
                    (base..column.num_docs().min(base + WINDOW as u32), Mask::default());
                found.clear();
                column.get_docids_for_value_range(codes.clone(), docs, found);
                found.iter().for_each(|doc| inside.insert((doc - base) as usize));
                mask.join(&inside, |mask, inside| mask & inside);
            }
            Test::Present(index) => mask.retain(|at| index.has_value(base + at as u32)),
            Test::Inner(inner) => inner.run(base, mask, None),
        }
        if let Some(scores) = scores {
            mask.each(|at| scores[at] = self.score.into());
        }
    }

    fn ceiling(&self) -> f64 {
        if self.cost() == 0 { 0.0 } else { self.score.into() }
    }

    fn cost(&self) -> u32 {
        match &self.test {
            Test::Bits { count, .. } => *count,
            Test::Postings(postings) => postings.size_hint(),
            Test::Inner(inner) => inner.cost(),
            Test::All | Test::Codes { .. } | Test::Present(_) => u32::MAX,
        }
    }
}

/// Keeps in `mask` the documents of `postings`, and calls `found` while it stands on each. Either
/// side skips ahead to the other.
pub(super) fn intersect(
    postings: &mut SegmentPostings,
    base: DocId,
    mask: &mut Mask,
    mut found: impl FnMut(&mut SegmentPostings, usize),
) {
    let (candidates, mut doc) = (std::mem::take(mask), postings.doc());
    while let Some(at) = candidates.next(doc.saturating_sub(base) as usize) {
        let candidate = base + at as DocId;
        if doc < candidate {
            doc = postings.seek(candidate);
        }
        if doc == candidate {
            mask.insert(at);
            found(postings, at);
            doc = postings.advance();
        }
    }
}
