//! The matchers that join others.

use tantivy::DocId;

use super::matcher::Matcher;
use super::window::{Mask, Scores, WINDOW, new_scores};

type Matchers = Vec<Box<dyn Matcher>>;

/// Documents that match all of some clauses, enough of others, and none of a third kind.
pub(super) struct Joined {
    required: Matchers,
    /// In the order of their ceilings, the highest first.
    optional: Matchers,
    /// For each of those, the sum of its ceiling and of all after it.
    rests: Vec<f64>,
    excluded: Matchers,
    /// How many of the optional ones must match.
    least: usize,
    /// How many of them, from the first, it takes one of to beat the floor.
    essential: usize,
    floor: f32,
    /// If set, only the best of them counts in full, and the others by this.
    tie_breaker: Option<f32>,
    scratch: Option<Box<Scratch>>,
}

struct Scratch {
    own: Box<Scores>,
    best: Box<Scores>,
    matches: [u16; WINDOW],
}

impl Joined {
    pub fn new(
        mut required: Matchers,
        mut optional: Matchers,
        excluded: Matchers,
        least: usize,
        tie_breaker: Option<f32>,
    ) -> Self {
        required.sort_by_key(|matcher| matcher.cost());
        optional.retain(|matcher| matcher.cost() > 0);
        optional.sort_by(|one, other| other.ceiling().total_cmp(&one.ceiling()));
        let mut rests: Vec<f64> = optional.iter().map(|matcher| matcher.ceiling()).collect();
        (1..rests.len()).rev().for_each(|at| rests[at - 1] += rests[at]);
        Self {
            rests,
            essential: optional.len(),
            floor: f32::NEG_INFINITY,
            required,
            optional,
            excluded,
            least,
            tie_breaker,
            scratch: None,
        }
    }
}

impl Matcher for Joined {
    fn run(&mut self, base: DocId, mask: &mut Mask, mut scores: Option<&mut Scores>) {
        let Scratch { own, best, matches } = &mut **self.scratch.get_or_insert_with(|| {
            Box::new(Scratch { own: new_scores(), best: new_scores(), matches: [0; WINDOW] })
        });
        let is_scored = scores.is_some();
        for (number, matcher) in self.required.iter_mut().enumerate() {
            matcher.run(base, mask, is_scored.then_some(&mut **own));
            if mask.is_empty() {
                return;
            }
            if let Some(scores) = &mut scores {
                mask.each(|at| scores[at] = own[at] + if number == 0 { 0.0 } else { scores[at] });
            }
        }
        for matcher in &mut self.excluded {
            let mut found = *mask;
            matcher.run(base, &mut found, None);
            mask.join(&found, |mask, found| mask & !found);
        }
        if let Some(scores) = scores.as_mut().filter(|_| self.required.is_empty()) {
            scores.fill(0.0);
        }
        if self.least == 0 && !is_scored {
            return;
        }
        if self.least > 1 {
            matches.fill(0);
        }
        if is_scored && self.tie_breaker.is_some() {
            best.fill(0.0);
        }
        let mut any = Mask::default();
        for (number, matcher) in self.optional.iter_mut().enumerate() {
            if number == self.essential {
                *mask = any;
            }
            if let Some(scores) = scores.as_ref().filter(|_| number >= self.essential) {
                // Few of those that are left could reach the floor even with all further clauses.
                mask.retain(|at| (scores[at] + self.rests[number]) as f32 > self.floor);
                if mask.is_empty() {
                    return;
                }
            }
            let mut found = *mask;
            matcher.run(base, &mut found, is_scored.then_some(&mut **own));
            any.join(&found, |any, found| any | found);
            if self.least > 1 {
                found.each(|at| matches[at] += 1);
            }
            if let Some(scores) = &mut scores {
                found.each(|at| scores[at] += own[at]);
                if self.tie_breaker.is_some() {
                    found.each(|at| best[at] = best[at].max(own[at]));
                }
            }
        }
        match self.least {
            0 => {}
            1 => mask.join(&any, |mask, any| mask & any),
            least => mask.retain(|at| usize::from(matches[at]) >= least),
        }
        if let (Some(scores), Some(tie_breaker)) = (scores, self.tie_breaker) {
            mask.each(|at| {
                scores[at] = best[at] + (scores[at] - best[at]) * f64::from(tie_breaker)
            });
        }
    }

    fn ceiling(&self) -> f64 {
        self.required.iter().chain(&self.optional).map(|matcher| matcher.ceiling()).sum()
    }

    /// Clauses whose ceilings add up to no more than the floor cannot make a hit by themselves, so
    /// they need only look at the matches of the others. Those are the common words.
    fn could_beat(&mut self, floor: f32) -> bool {
        let required: f64 = self.required.iter().map(|matcher| matcher.ceiling()).sum();
        self.essential = self.rests.partition_point(|rest| (required + rest) as f32 > floor);
        self.floor = floor;
        self.ceiling() as f32 > floor
    }

    fn cost(&self) -> u32 {
        let optional =
            self.optional.iter().map(|matcher| matcher.cost()).fold(0, u32::saturating_add);
        let required = self.required.first().map_or(u32::MAX, |cheapest| cheapest.cost());
        if self.least > 0 { required.min(optional) } else { required }
    }
}
