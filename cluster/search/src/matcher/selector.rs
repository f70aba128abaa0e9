//! Matches single documents against a plan, for aggregations, sorts and the fetch phase.

use std::ops::Range;

use tantivy::DocId;

use super::{DocMask, Matcher, Scores, WINDOW_DOCS, new_scores};

/// Tests documents in any order. It matches the windows of the segment as far as they are needed,
/// and keeps one bit for each document.
pub(crate) struct DocSelector {
    matcher: Box<dyn Matcher>,
    max_doc: DocId,
    windows: Vec<DocMask>,
}

impl DocSelector {
    pub(super) fn new(matcher: Box<dyn Matcher>, max_doc: DocId) -> Self {
        Self { matcher, max_doc, windows: Vec::new() }
    }

    pub fn matches(&mut self, doc: DocId) -> bool {
        let window = doc as usize / WINDOW_DOCS;
        while self.windows.len() <= window {
            let base = (self.windows.len() * WINDOW_DOCS) as DocId;
            let mut mask = DocMask::default();
            mask.insert_range(0..WINDOW_DOCS.min(self.max_doc.saturating_sub(base) as usize));
            self.matcher.filter_window(base, &mut mask, None);
            self.windows.push(mask);
        }
        self.windows[window].contains(doc as usize % WINDOW_DOCS)
    }
}

/// Scores a few documents. Each must come after those of the earlier calls.
pub(crate) struct DocScorer {
    matcher: Box<dyn Matcher>,
    scores: Box<Scores>,
}

impl DocScorer {
    pub(super) fn new(matcher: Box<dyn Matcher>) -> Self {
        Self { matcher, scores: new_scores() }
    }

    /// Returns those of `docs` that match, with their scores.
    pub fn score(&mut self, docs: Range<DocId>) -> Vec<(DocId, f32)> {
        let mut matches = Vec::new();
        let window = WINDOW_DOCS as DocId;
        for base in (docs.start / window * window..docs.end).step_by(WINDOW_DOCS) {
            let mut mask = DocMask::default();
            mask.insert_range(
                docs.start.saturating_sub(base) as usize..window.min(docs.end - base) as usize,
            );
            self.matcher.filter_window(base, &mut mask, Some(&mut self.scores));
            mask.for_each(|at| {
                matches.push((base + at as DocId, (self.scores[at] as f32).min(f32::MAX)))
            });
        }
        matches
    }
}
