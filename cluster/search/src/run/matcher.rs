//! What a plan becomes for one segment, and the leaves that give every match the same score.

use std::ops::RangeInclusive;
use std::sync::Arc;

use tantivy::DocId;
use tantivy::columnar::{Column, ColumnIndex};
use tantivy::postings::BlockSegmentPostings;

use super::window::{Mask, Scores, WINDOW};
use crate::index::Sketch;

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
    Postings(Box<BlockSegmentPostings>),
    Codes(Codes),
    Present(ColumnIndex),
    Inner(Box<dyn Matcher>),
}

impl Test {
    pub const NOTHING: Self = Self::Bits { bits: Vec::new(), count: 0 };
}

/// A range that meets the span of a column.
pub(super) struct Codes {
    pub column: Column<i64>,
    pub sketch: Option<Arc<Sketch>>,
    pub codes: RangeInclusive<i64>,
}

impl Codes {
    fn run(&self, base: DocId, mask: &mut Mask) {
        let Self { column, sketch, codes } = self;
        let mut doubtful = std::mem::take(mask);
        if let Some(sketch) = sketch {
            (*mask, doubtful) = doubtful.sift(sketch.words(base, codes));
        }
        if doubtful.is_sparse() {
            doubtful
                .retain(|at| column.values_for_doc(base + at as u32).any(|it| codes.contains(&it)));
        } else {
            let docs = base..column.num_docs().min(base + WINDOW as u32);
            let (mut found, mut inside) = (Vec::new(), Mask::default());
            column.get_docids_for_value_range(codes.clone(), docs, &mut found);
            found.iter().for_each(|doc| inside.insert((doc - base) as usize));
            doubtful.join(&inside, |doubtful, inside| doubtful & inside);
        }
        mask.join(&doubtful, |sure, found| sure | found);
    }
}

impl Matcher for Flat {
    fn run(&mut self, base: DocId, mask: &mut Mask, scores: Option<&mut Scores>) {
        match &mut self.test {
            Test::All => {}
            Test::Bits { bits, .. } => mask.join(&Mask::of(bits, base), |mask, bits| mask & bits),
            Test::Postings(postings) => intersect_blocks(postings, base, mask),
            Test::Codes(codes) => codes.run(base, mask),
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
            Test::Postings(postings) => postings.doc_freq(),
            Test::Inner(inner) => inner.cost(),
            Test::All | Test::Codes(_) | Test::Present(_) => u32::MAX,
        }
    }
}

/// Keeps in `mask` the documents of `postings`, and unpacks only the blocks that could have one.
fn intersect_blocks(postings: &mut BlockSegmentPostings, base: DocId, mask: &mut Mask) {
    let (mut found, mut next) = (Mask::default(), mask.next(0));
    while let Some(candidate) = next {
        let first = postings.seek(base + candidate as DocId);
        let places = postings.docs().iter().skip(first).map(|doc| (doc - base) as usize);
        next = places.clone().next_back().and_then(|last| mask.next(last + 1));
        places.take_while(|at| *at < WINDOW).for_each(|at| found.insert(at));
    }
    mask.join(&found, |mask, found| mask & found);
}
