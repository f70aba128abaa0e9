//! The matcher that combines other matchers, for `bool` and dis-max queries.
//!
//! It prunes optional clauses with the MaxScore algorithm. Once the top hits are full, a document
//! must score above `min_score` to enter them. The optional clauses are sorted by maximum score,
//! and split in two:
//!
//! - The *non-essential* clauses are the longest tail that cannot beat `min_score`, even together
//!   and with the required clauses. These are typically the common terms, with long postings.
//! - The others are *essential*. A competitive document must match at least one of them.
//!
//! So the non-essential clauses need to examine only the matches of the essential ones.

use tantivy::DocId;

use super::{DocMask, Matcher, Scores, WINDOW_DOCS, new_scores};

type Matchers = Vec<Box<dyn Matcher>>;

/// Matches the documents that match every required clause, enough optional clauses, and no excluded
/// clause.
pub(super) struct BooleanMatcher {
    required: Matchers,
    /// Sorted by maximum score, highest first.
    optional: Matchers,
    /// For each optional clause, the sum of its maximum score and those of all later clauses.
    remaining_max_scores: Vec<f64>,
    excluded: Matchers,
    /// How many optional clauses must match.
    minimum_should_match: usize,
    /// The number of leading optional clauses that are essential.
    essential_count: usize,
    min_score: f32,
    /// Set for a dis-max query: the best optional clause counts in full, and the scores of the
    /// others are multiplied by this factor.
    tie_breaker: Option<f32>,
    scratch: Option<Box<Scratch>>,
}

struct Scratch {
    clause_scores: Box<Scores>,
    best_scores: Box<Scores>,
    match_counts: [u16; WINDOW_DOCS],
}

impl BooleanMatcher {
    pub fn new(
        mut required: Matchers,
        mut optional: Matchers,
        excluded: Matchers,
        minimum_should_match: usize,
        tie_breaker: Option<f32>,
    ) -> Self {
        required.sort_by_key(|matcher| matcher.cost());
        optional.retain(|matcher| matcher.cost() > 0);
        optional.sort_by(|one, other| other.max_score().total_cmp(&one.max_score()));
        let mut remaining_max_scores: Vec<f64> =
            optional.iter().map(|matcher| matcher.max_score()).collect();
        (1..remaining_max_scores.len())
            .rev()
            .for_each(|at| remaining_max_scores[at - 1] += remaining_max_scores[at]);
        Self {
            remaining_max_scores,
            essential_count: optional.len(),
            min_score: f32::NEG_INFINITY,
            required,
            optional,
            excluded,
            minimum_should_match,
            tie_breaker,
            scratch: None,
        }
    }
}

impl Matcher for BooleanMatcher {
    fn filter_window(&mut self, base: DocId, mask: &mut DocMask, mut scores: Option<&mut Scores>) {
        let Scratch { clause_scores, best_scores, match_counts } =
            &mut **self.scratch.get_or_insert_with(|| {
                Box::new(Scratch {
                    clause_scores: new_scores(),
                    best_scores: new_scores(),
                    match_counts: [0; WINDOW_DOCS],
                })
            });
        let is_scored = scores.is_some();

        // Each required clause narrows the mask for the next. The first overwrites the scores,
        // which still hold an earlier window's values.
        for (index, matcher) in self.required.iter_mut().enumerate() {
            matcher.filter_window(base, mask, is_scored.then_some(&mut **clause_scores));
            if mask.is_empty() {
                return;
            }
            if let Some(scores) = &mut scores {
                mask.for_each(|at| {
                    scores[at] = clause_scores[at] + if index == 0 { 0.0 } else { scores[at] }
                });
            }
        }

        for matcher in &mut self.excluded {
            let mut matched = *mask;
            matcher.filter_window(base, &mut matched, None);
            mask.combine(&matched, |mask, matched| mask & !matched);
        }

        if let Some(scores) = scores.as_mut().filter(|_| self.required.is_empty()) {
            scores.fill(0.0);
        }

        // The optional clauses can change neither the matches nor a score that is needed.
        if self.minimum_should_match == 0 && !is_scored {
            return;
        }
        if self.minimum_should_match > 1 {
            match_counts.fill(0);
        }
        if is_scored && self.tie_breaker.is_some() {
            best_scores.fill(0.0);
        }

        // Each optional clause runs on a copy of the mask, and `any` accumulates their matches.
        let mut any = DocMask::default();
        for (index, matcher) in self.optional.iter_mut().enumerate() {
            if index == self.essential_count {
                // A document that matched no essential clause cannot be competitive.
                *mask = any;
            }
            if let Some(scores) = scores.as_ref().filter(|_| index >= self.essential_count) {
                // Drop the documents that cannot beat `min_score` even if they match every
                // remaining clause. Usually few are left.
                mask.retain(|at| {
                    (scores[at] + self.remaining_max_scores[index]) as f32 > self.min_score
                });
                if mask.is_empty() {
                    return;
                }
            }

            let mut matched = *mask;
            matcher.filter_window(base, &mut matched, is_scored.then_some(&mut **clause_scores));
            any.combine(&matched, |any, matched| any | matched);
            if self.minimum_should_match > 1 {
                matched.for_each(|at| match_counts[at] += 1);
            }
            if let Some(scores) = &mut scores {
                matched.for_each(|at| scores[at] += clause_scores[at]);
                if self.tie_breaker.is_some() {
                    matched.for_each(|at| best_scores[at] = best_scores[at].max(clause_scores[at]));
                }
            }
        }

        match self.minimum_should_match {
            0 => {}
            1 => mask.combine(&any, |mask, any| mask & any),
            minimum_should_match => {
                mask.retain(|at| usize::from(match_counts[at]) >= minimum_should_match)
            }
        }
        if let (Some(scores), Some(tie_breaker)) = (scores, self.tie_breaker) {
            mask.for_each(|at| {
                scores[at] =
                    best_scores[at] + (scores[at] - best_scores[at]) * f64::from(tie_breaker)
            });
        }
    }

    fn max_score(&self) -> f64 {
        self.required.iter().chain(&self.optional).map(|matcher| matcher.max_score()).sum()
    }

    /// Also recomputes which clauses are essential for the new `min_score`.
    fn could_beat(&mut self, min_score: f32) -> bool {
        let required: f64 = self.required.iter().map(|matcher| matcher.max_score()).sum();
        self.essential_count = self
            .remaining_max_scores
            .partition_point(|remaining| (required + remaining) as f32 > min_score);
        self.min_score = min_score;
        self.max_score() as f32 > min_score
    }

    fn cost(&self) -> u32 {
        let optional =
            self.optional.iter().map(|matcher| matcher.cost()).fold(0, u32::saturating_add);
        let required = self.required.first().map_or(u32::MAX, |cheapest| cheapest.cost());
        if self.minimum_should_match > 0 { required.min(optional) } else { required }
    }
}
