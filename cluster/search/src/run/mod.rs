//! Runs a plan on a view.
//!
//! A segment is gone through in [`window`]s of a few thousand documents. Each [`matcher`] is given
//! the documents of a window that are still in the running, and strikes out those that it does not
//! match. So a cheap clause spares the next its work, and the loops stay tight. What is left goes to
//! the [`top`] hits and the aggregations.

mod compound;
mod matcher;
mod prepare;
mod statistics;
mod top;
mod window;
mod words;

use std::sync::atomic::{AtomicBool, Ordering};

use pawl_proto::{Hit, Searched};

pub(crate) use statistics::gather_statistics;

use self::prepare::Preparer;
use self::statistics::{ByField, Counts};
use self::top::Top;
use self::window::{Mask, WINDOW, new_scores};
use crate::aggregation::Tally;
use crate::query::Plan;
use crate::sort::Keys;
use crate::{Error, Result, View};

/// A request, compiled for one lane.
pub(crate) struct Job<'a> {
    pub plan: Plan,
    /// What hits must match too, though the aggregations see the others.
    pub post_filter: Option<Plan>,
    pub keys: Keys<'a>,
    pub tally: Tally<'a>,
    pub with_scores: bool,
    /// Whether the best score is wanted although its document may not be among the hits.
    pub tracks_max_score: bool,
    /// Those of all lanes, or none.
    pub statistics: &'a ByField,
    /// Only this many matches count, the first in the order of the view.
    pub terminate_after: Option<u64>,
    pub rank: u32,
    pub size: usize,
    pub after: Option<Hit>,
    pub count_to: u64,
    pub is_cancelled: &'a AtomicBool,
}

pub(crate) fn check_cancelled(is_cancelled: &AtomicBool) -> Result<()> {
    if is_cancelled.load(Ordering::Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
}

impl Job<'_> {
    pub fn run(self, view: &View) -> Result<Searched> {
        let Self { plan, post_filter, keys, mut tally, rank, size, count_to, .. } = self;
        let (with_scores, aggregates) = (self.with_scores && size > 0, !tally.is_empty());
        let tracks_max_score = self.tracks_max_score && with_scores;
        let visits_all = aggregates || tracks_max_score || self.terminate_after.is_some();
        // Once the count has gone far enough, only documents that could be hits matter.
        let needs_all = |total: u64| visits_all || (count_to > 0 && total <= count_to);
        let counts = Counts { view, global: self.statistics };
        let mut preparer = Preparer::new(counts, self.is_cancelled);
        let mut top = Top::new(&keys, size, self.after, with_scores);
        let (mut total, mut docs, mut scores) = (0, Vec::new(), new_scores());
        let mut terminated_early = false;
        let mut max_score: Option<f32> = None;
        let parts = match self.terminate_after {
            Some(_) => view.placed().collect(),
            None => keys.in_best_order(view)?,
        };
        for (first, part) in parts {
            let segment = &*part.segment;
            let mut best = top.enter(segment, u64::from(rank) << 32 | u64::from(first))?;
            if !needs_all(total) && !best.has_hope(0..segment.documents()) {
                continue;
            }
            let mut matcher = preparer.matcher(&plan, segment, with_scores.then_some(1.0))?;
            let post_filter =
                post_filter.as_ref().map(|plan| preparer.matcher(plan, segment, None));
            let (mut post_filter, mut counter) = (post_filter.transpose()?, tally.enter(segment)?);
            for base in (0..segment.documents()).step_by(WINDOW) {
                check_cancelled(self.is_cancelled)?;
                let has_hope = best.has_hope(base..base + WINDOW as u32);
                let floor = best.score_to_beat();
                if !needs_all(total)
                    && (!has_hope || floor.is_some_and(|floor| !matcher.could_beat(floor)))
                {
                    continue;
                }
                let mut mask = Mask::of(&part.alive, base);
                matcher.run(base, &mut mask, with_scores.then_some(&mut *scores));
                // The aggregations also see what the post filter rejects.
                let mut matched = mask;
                post_filter.iter_mut().for_each(|filter| filter.run(base, &mut mask, None));
                if let Some(end) = self.terminate_after.and_then(|limit| mask.nth(limit - total)) {
                    mask.retain(|at| at < end);
                    matched.retain(|at| at < end);
                    terminated_early = true;
                }
                if aggregates {
                    matched.list(base, &mut docs);
                    tally.count(&mut counter, &docs)?;
                }
                total += u64::from(mask.count());
                // A sum of the largest weights would be infinite, which JSON cannot say.
                let score = |at: usize| (scores[at] as f32).min(f32::MAX);
                if tracks_max_score {
                    mask.each(|at| max_score = Some(score(at).max(max_score.unwrap_or(0.0))));
                }
                if has_hope {
                    if let Some(floor) = floor {
                        mask.retain(|at| scores[at] as f32 >= floor);
                    }
                    mask.list(base, &mut docs);
                    best.offer(&docs, |doc| score((doc - base) as usize));
                }
                if terminated_early {
                    break;
                }
            }
            top.take(best)?;
            tally.take(counter)?;
            if terminated_early {
                break;
            }
        }
        Ok(Searched {
            hits: top.finish(),
            total,
            aggregations: tally.finish(),
            terminated_early: terminated_early.then_some(true),
            max_score,
            ..Searched::default()
        })
    }
}
