//! The matcher of a `nested` query, which runs another matcher on the children of its candidates.

use tantivy::DocId;

use super::{DocMask, Matcher, Scores, WINDOW_DOCS, new_scores};
use crate::index::NestedJoin;
use crate::query::Combination;

pub(super) struct NestedMatcher {
    inner: Box<dyn Matcher>,
    join: NestedJoin,
    score_mode: Option<Combination>,
    child_scores: Box<Scores>,
}

impl NestedMatcher {
    pub fn new(inner: Box<dyn Matcher>, join: NestedJoin, score_mode: Option<Combination>) -> Self {
        Self { inner, join, score_mode, child_scores: new_scores() }
    }
}

impl Matcher for NestedMatcher {
    fn filter_window(&mut self, base: DocId, mask: &mut DocMask, mut scores: Option<&mut Scores>) {
        let window = WINDOW_DOCS as DocId;
        let starts = self.join.starts(base..base + window);
        let candidates = std::mem::take(mask);
        let score_mode = self.score_mode.filter(|_| scores.is_some());

        // Consecutive parents have consecutive children, so the candidates are a few ranges.
        let ranges = candidates.runs().map(|run| starts[run.start]..starts[run.end]);
        let mut ranges = ranges.filter(|range| !range.is_empty()).peekable();
        let mut parent = 0;
        // The number of matching children of `parent` so far.
        let mut count = 0.0;
        while let Some(first) = ranges.peek() {
            let child_base = first.start / window * window;
            let mut children = DocMask::default();
            while let Some(range) = ranges.peek_mut().filter(|it| it.start < child_base + window) {
                let end = range.end.min(child_base + window);
                children
                    .insert_range((range.start - child_base) as usize..(end - child_base) as usize);
                range.start = end;
                ranges.next_if(|range| range.start == range.end);
            }

            let child_scores = score_mode.map(|_| &mut *self.child_scores);
            self.inner.filter_window(child_base, &mut children, child_scores);
            children.for_each(|at| {
                while starts[parent + 1] <= child_base + at as DocId {
                    parent += 1;
                }
                count = if mask.contains(parent) { count + 1.0 } else { 1.0 };
                mask.insert(parent);
                if let Some(scores) = &mut scores {
                    let (so_far, score) = (scores[parent], f64::from(self.child_scores[at] as f32));
                    scores[parent] = match score_mode {
                        None => 0.0,
                        Some(_) if count == 1.0 => score,
                        Some(Combination::Average) => so_far + (score - so_far) / count,
                        Some(mode) => mode.fold(so_far, score),
                    };
                }
            });
        }
    }

    fn max_score(&self) -> f64 {
        match self.score_mode {
            None => 0.0,
            Some(Combination::Sum) => f64::INFINITY,
            Some(_) => self.inner.max_score(),
        }
    }

    fn cost(&self) -> u32 {
        self.inner.cost()
    }
}
