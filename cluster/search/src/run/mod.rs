//! Runs a plan on a view.
//!
//! A segment is gone through in [`window`]s of a few thousand documents. Each [`matcher`] is given
//! the documents of a window that are still in the running, and strikes out those that it does not
//! match. So a cheap clause spares the next its work, and the loops stay tight. What is left goes to
//! the [`top`] hits and the aggregations.

mod compound;
mod matcher;
mod prepare;
mod top;
mod window;
mod words;

use std::sync::atomic::{AtomicBool, Ordering};

use pawl_proto::{Hit, Searched};

use self::prepare::Preparer;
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
        // Once the count has gone far enough, only documents that could be hits matter.
        let needs_all = |total: u64| aggregates || (count_to > 0 && total <= count_to);
        let mut preparer = Preparer::new(view, self.is_cancelled);
        let mut top = Top::new(&keys, size, self.after, with_scores);
        let (mut total, mut docs, mut scores) = (0, Vec::new(), new_scores());
        for (first, part) in keys.in_best_order(view)? {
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
                if aggregates {
                    mask.list(base, &mut docs);
                    tally.count(&mut counter, &docs)?;
                }
                post_filter.iter_mut().for_each(|filter| filter.run(base, &mut mask, None));
                total += u64::from(mask.count());
                if has_hope {
                    if let Some(floor) = floor {
                        mask.retain(|at| scores[at] as f32 >= floor);
                    }
                    mask.list(base, &mut docs);
                    // A sum of the largest weights would be infinite, which JSON cannot say.
                    best.offer(&docs, |doc| (scores[(doc - base) as usize] as f32).min(f32::MAX));
                }
            }
            top.take(best)?;
            tally.take(counter)?;
        }
        Ok(Searched {
            hits: top.finish(),
            total,
            aggregations: tally.finish(),
            ..Searched::default()
        })
    }
}
