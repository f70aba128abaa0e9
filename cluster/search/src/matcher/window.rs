//! Windows: the fixed-size ranges of document ids that matchers process in one call.

use std::ops::Range;

use tantivy::DocId;

/// The number of documents in a window. Their scores take 16 KiB, which fits in the L1 cache.
pub(crate) const WINDOW_DOCS: usize = 2048;

/// A mask is sparse if fewer than one in this many of its bits are set.
const SPARSE_RATIO: usize = 8;

pub(crate) type Scores = [f64; WINDOW_DOCS];

pub(crate) fn new_scores() -> Box<Scores> {
    Box::new([0.0; WINDOW_DOCS])
}

/// A set of documents, as one bit for each offset in a window.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct DocMask([u64; WINDOW_DOCS / 64]);

impl DocMask {
    /// Copies the window that starts at `base` out of a bitset of the entire segment.
    pub fn from_bitset(bits: &[u64], base: DocId) -> Self {
        let mut mask = Self::default();
        mask.0
            .iter_mut()
            .zip(bits.iter().skip(base as usize / 64))
            .for_each(|(to, from)| *to = *from);
        mask
    }

    pub fn insert(&mut self, at: usize) {
        self.0[at / 64] |= 1 << (at % 64);
    }

    pub fn insert_range(&mut self, range: Range<usize>) {
        let below = |end: usize, word: usize| match end.saturating_sub(64 * word) {
            64.. => u64::MAX,
            bits => (1 << bits) - 1,
        };
        for word in range.start / 64..range.end.div_ceil(64) {
            self.0[word] |= below(range.end, word) & !below(range.start, word);
        }
    }

    /// Yields the ranges of consecutive set bits.
    pub fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        let clear = Self(self.0.map(|word| !word));
        let run_from = move |from| {
            let start = self.next_set_bit(from)?;
            Some(start..clear.next_set_bit(start).unwrap_or(WINDOW_DOCS))
        };
        std::iter::successors(run_from(0), move |run| run_from(run.end))
    }

    pub fn contains(&self, at: usize) -> bool {
        self.0[at / 64] >> (at % 64) & 1 == 1
    }

    /// Whether looking up each document in the mask is faster than scanning the window.
    pub fn is_sparse(&self) -> bool {
        (self.count() as usize) < WINDOW_DOCS / SPARSE_RATIO
    }

    pub fn count(&self) -> u32 {
        self.0.iter().map(|word| word.count_ones()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|word| *word == 0)
    }

    /// Returns the first set bit at or after `at`.
    pub fn next_set_bit(&self, at: usize) -> Option<usize> {
        let first = self.0.get(at / 64)? >> (at % 64);
        if first != 0 {
            return Some(at + first.trailing_zeros() as usize);
        }
        let word = (at / 64 + 1..self.0.len()).find(|word| self.0[*word] != 0)?;
        Some(64 * word + self.0[word].trailing_zeros() as usize)
    }

    /// Returns the set bit that has `count` set bits before it.
    pub fn nth(&self, count: u64) -> Option<usize> {
        let mut offsets =
            std::iter::successors(self.next_set_bit(0), |at| self.next_set_bit(at + 1));
        offsets.nth(count.try_into().ok()?)
    }

    /// Applies a bitwise operation with `other`, 64 documents at a time.
    pub fn combine(&mut self, other: &Self, combine: impl Fn(u64, u64) -> u64) {
        self.0.iter_mut().zip(other.0).for_each(|(word, other)| *word = combine(*word, other));
    }

    /// Splits the mask into the documents that certainly match and those that are still uncertain.
    /// `words` yields the certain and the possible matches of each 64 documents.
    pub fn split_by_certainty(&self, words: impl Iterator<Item = (u64, u64)>) -> (Self, Self) {
        let mut split = (Self::default(), Self::default());
        for (at, (word, (certain, possible))) in self.0.iter().zip(words).enumerate() {
            split.0.0[at] = word & certain;
            split.1.0[at] = word & possible & !certain;
        }
        split
    }

    pub fn for_each(&self, mut visit: impl FnMut(usize)) {
        for (at, mut word) in self.0.into_iter().enumerate() {
            while word != 0 {
                visit(64 * at + word.trailing_zeros() as usize);
                word &= word - 1;
            }
        }
    }

    pub fn retain(&mut self, mut keeps: impl FnMut(usize) -> bool) {
        for (at, word) in self.0.iter_mut().enumerate() {
            let mut rest = std::mem::take(word);
            while rest != 0 {
                let bit = rest.trailing_zeros();
                *word |= u64::from(keeps(64 * at + bit as usize)) << bit;
                rest &= rest - 1;
            }
        }
    }

    /// Replaces the contents of `docs` with the ids of the documents in the mask.
    pub fn collect_docs(&self, base: DocId, docs: &mut Vec<DocId>) {
        docs.clear();
        self.for_each(|at| docs.push(base + at as DocId));
    }
}
