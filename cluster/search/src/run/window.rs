//! A run of documents, and some of them as bits.

use tantivy::DocId;

/// The documents in a window. Their scores fit the fastest cache.
pub(super) const WINDOW_DOCS: usize = 2048;

/// Fewer documents than one in so many are sparse.
const SPARSE_RATIO: usize = 8;

pub(super) type Scores = [f64; WINDOW_DOCS];

pub(super) fn new_scores() -> Box<Scores> {
    Box::new([0.0; WINDOW_DOCS])
}

/// Some documents of a window, by their places in it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct DocMask([u64; WINDOW_DOCS / 64]);

impl DocMask {
    /// From a bit for each document of a segment, those of the window that starts at `base`.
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

    pub fn contains(&self, at: usize) -> bool {
        self.0[at / 64] >> (at % 64) & 1 == 1
    }

    /// Whether it is quicker to look each of its documents up than to scan the window.
    pub fn is_sparse(&self) -> bool {
        (self.count() as usize) < WINDOW_DOCS / SPARSE_RATIO
    }

    pub fn count(&self) -> u32 {
        self.0.iter().map(|word| word.count_ones()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|word| *word == 0)
    }

    /// The first from `at` on.
    pub fn next_set_bit(&self, at: usize) -> Option<usize> {
        let first = self.0.get(at / 64)? >> (at % 64);
        if first != 0 {
            return Some(at + first.trailing_zeros() as usize);
        }
        let word = (at / 64 + 1..self.0.len()).find(|word| self.0[*word] != 0)?;
        Some(64 * word + self.0[word].trailing_zeros() as usize)
    }

    /// The one that has `count` others before it.
    pub fn nth(&self, count: u64) -> Option<usize> {
        let mut offsets =
            std::iter::successors(self.next_set_bit(0), |at| self.next_set_bit(at + 1));
        offsets.nth(count.try_into().ok()?)
    }

    /// Joins it with another, 64 documents at a time.
    pub fn combine(&mut self, other: &Self, combine: impl Fn(u64, u64) -> u64) {
        self.0.iter_mut().zip(other.0).for_each(|(word, other)| *word = combine(*word, other));
    }

    /// Takes for each 64 documents those that surely match and those that may, and returns its own
    /// that surely do and that are in doubt.
    pub fn split_by_certainty(&self, words: impl Iterator<Item = (u64, u64)>) -> (Self, Self) {
        let mut split = (Self::default(), Self::default());
        for (at, (word, (certain, possible))) in self.0.iter().zip(words).enumerate() {
            (split.0.0[at], split.1.0[at]) = (word & certain, word & possible & !certain);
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

    /// Replaces what `docs` holds.
    pub fn collect_docs(&self, base: DocId, docs: &mut Vec<DocId>) {
        docs.clear();
        self.for_each(|at| docs.push(base + at as DocId));
    }
}
