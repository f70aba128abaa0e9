//! Sets and batches of the documents of one segment.

use tantivy::DocId;

use crate::Result;
use crate::index::LeafSegment;
use crate::matcher::{DocMask, WINDOW_DOCS};

/// A batch is passed on once it has this many documents.
pub(super) const BATCH_DOCS: usize = 1024;

/// Documents for an aggregator. A document occurs once for each parent bucket that contains it.
/// The documents of one parent bucket arrive in ascending order.
#[derive(Clone, Copy)]
pub(super) struct Batch<'a> {
    pub docs: &'a [DocId],
    /// The ordinal of each document's parent bucket.
    pub parents: &'a [u32],
    /// The score of each document. Empty if no aggregation needs scores.
    pub scores: &'a [f32],
}

/// A batch that is being built.
#[derive(Default)]
pub(super) struct BatchBuffer {
    docs: Vec<DocId>,
    parents: Vec<u32>,
    scores: Vec<f32>,
}

impl BatchBuffer {
    #[inline]
    pub fn push(&mut self, doc: DocId, parent: u32, score: Option<&f32>) {
        self.docs.push(doc);
        self.parents.push(parent);
        self.scores.extend(score);
    }

    pub fn is_full(&self) -> bool {
        self.docs.len() >= BATCH_DOCS
    }

    /// Passes the batch to `collect` unless it is empty, and starts a new one.
    pub fn flush(&mut self, collect: impl FnOnce(Batch<'_>) -> Result<()>) -> Result<()> {
        if !self.docs.is_empty() {
            collect(Batch { docs: &self.docs, parents: &self.parents, scores: &self.scores })?;
        }
        self.docs.clear();
        self.parents.clear();
        self.scores.clear();
        Ok(())
    }
}

/// A set of documents, with their scores if they are needed.
#[derive(Clone)]
pub(super) struct DocSet {
    max_doc: DocId,
    windows: Vec<DocMask>,
    /// Indexed by document id, or empty.
    scores: Vec<f32>,
}

impl DocSet {
    pub fn empty(max_doc: DocId) -> Self {
        let windows = vec![DocMask::default(); (max_doc as usize).div_ceil(WINDOW_DOCS)];
        Self { max_doc, windows, scores: Vec::new() }
    }

    pub fn full(max_doc: DocId) -> Self {
        Self::empty(max_doc).complement()
    }

    pub fn live(leaf: &LeafSegment) -> Self {
        let mut docs = Self::empty(leaf.segment.max_doc());
        docs.windows_mut().for_each(|(base, mask)| *mask = DocMask::from_bitset(&leaf.alive, base));
        docs
    }

    pub fn insert(&mut self, doc: DocId) {
        self.windows[doc as usize / WINDOW_DOCS].insert(doc as usize % WINDOW_DOCS);
    }

    pub fn set_window(&mut self, base: DocId, mask: &DocMask) {
        self.windows[base as usize / WINDOW_DOCS] = *mask;
    }

    /// Sets the scores of the documents from `first` on.
    pub fn set_scores(&mut self, first: DocId, scores: impl Iterator<Item = f32>) {
        self.scores.resize(self.max_doc as usize, 0.0);
        self.scores.iter_mut().skip(first as usize).zip(scores).for_each(|(own, it)| *own = it);
    }

    pub fn retain(&mut self, mut keeps: impl FnMut(DocId) -> bool) {
        self.windows_mut().for_each(|(base, mask)| mask.retain(|at| keeps(base + at as DocId)));
    }

    pub fn count(&self) -> u32 {
        self.windows.iter().map(DocMask::count).sum()
    }

    pub fn max_doc(&self) -> DocId {
        self.max_doc
    }

    pub fn size_bytes(&self) -> usize {
        size_of_val(&self.windows[..]) + size_of_val(&self.scores[..])
    }

    /// The other documents of the segment, including the deleted ones.
    pub fn complement(&self) -> Self {
        let mut others = Self::empty(self.max_doc);
        for ((base, mask), own) in others.windows_mut().zip(&self.windows) {
            mask.insert_range(0..WINDOW_DOCS.min((self.max_doc - base) as usize));
            mask.combine(own, |all, own| all & !own);
        }
        others
    }

    /// Calls `visit` with the documents in ascending order. Their parent bucket is 0.
    pub fn for_each_batch(&self, mut visit: impl FnMut(Batch<'_>) -> Result<()>) -> Result<()> {
        self.for_each_batch_while(|batch| visit(batch).map(|()| true))
    }

    /// Like [`for_each_batch`](Self::for_each_batch), but stops when `visit` returns false.
    pub fn for_each_batch_while(
        &self,
        mut visit: impl FnMut(Batch<'_>) -> Result<bool>,
    ) -> Result<()> {
        let mut docs = Vec::new();
        let mut scores = Vec::new();
        for (at, mask) in self.windows.iter().enumerate() {
            let base = (at * WINDOW_DOCS) as DocId;
            if mask.count() as usize == WINDOW_DOCS {
                docs.extend(base..base + WINDOW_DOCS as DocId);
            } else {
                mask.for_each(|at| docs.push(base + at as DocId));
            }
            if docs.len() >= BATCH_DOCS || (at + 1 == self.windows.len() && !docs.is_empty()) {
                if !self.scores.is_empty() {
                    scores.extend(docs.iter().map(|doc| self.scores[*doc as usize]));
                }
                static PARENTS: [u32; BATCH_DOCS + WINDOW_DOCS] = [0; _];
                let parents = &PARENTS[..docs.len()];
                if !visit(Batch { docs: &docs, parents, scores: &scores })? {
                    break;
                }
                docs.clear();
                scores.clear();
            }
        }
        Ok(())
    }

    fn windows_mut(&mut self) -> impl Iterator<Item = (DocId, &mut DocMask)> {
        (0..).step_by(WINDOW_DOCS).zip(&mut self.windows)
    }
}
