//! Runs a plan on a view.
//!
//! A segment is gone through in [`window`]s of a few thousand documents. Each [`matcher`] is given
//! the documents of a window that are still in the running, and strikes out those that it does not
//! match. So a cheap clause spares the next its work, and the loops stay tight. What is left goes to
//! the [`top_hits`] hits and the aggregations.

mod builder;
mod compound;
mod matcher;
mod statistics;
mod text;
mod top_hits;
mod window;

use std::sync::atomic::{AtomicBool, Ordering};

use pawl_proto::{Hit, SearchResult};

pub(crate) use statistics::gather_statistics;

use self::builder::MatcherBuilder;
use self::statistics::{StatisticsByField, StatisticsSource};
use self::top_hits::TopHits;
use self::window::{DocMask, WINDOW_DOCS, new_scores};
use crate::aggregation::Collector;
use crate::query::QueryPlan;
use crate::sort::BoundSort;
use crate::{Error, IndexSnapshot, Result};

/// A request, compiled for one lane.
pub(crate) struct SearchExecution<'a> {
    pub plan: QueryPlan,
    /// What hits must match too, though the aggregations see the others.
    pub post_filter: Option<QueryPlan>,
    pub keys: BoundSort<'a>,
    pub collector: Collector<'a>,
    pub with_scores: bool,
    /// Whether the best score is wanted although its document may not be among the hits.
    pub tracks_max_score: bool,
    /// Those of all lanes, or none.
    pub statistics: &'a StatisticsByField,
    /// Only this many matches count, the first in the order of the view.
    pub terminate_after: Option<u64>,
    pub partition_ordinal: u32,
    pub size: usize,
    pub after: Option<Hit>,
    pub count_limit: u64,
    pub is_cancelled: &'a AtomicBool,
}

pub(crate) fn check_cancelled(is_cancelled: &AtomicBool) -> Result<()> {
    if is_cancelled.load(Ordering::Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
}

impl SearchExecution<'_> {
    pub fn run(self, snapshot: &IndexSnapshot) -> Result<SearchResult> {
        let Self {
            plan,
            post_filter,
            keys,
            mut collector,
            partition_ordinal,
            size,
            count_limit,
            ..
        } = self;
        let (with_scores, aggregates) = (self.with_scores && size > 0, !collector.is_empty());
        let tracks_max_score = self.tracks_max_score && with_scores;
        let visits_all = aggregates || tracks_max_score || self.terminate_after.is_some();
        // Once the count has gone far enough, only documents that could be hits matter.
        let needs_all = |total: u64| visits_all || (count_limit > 0 && total <= count_limit);
        let statistics_source = StatisticsSource { snapshot, global: self.statistics };
        let mut builder = MatcherBuilder::new(statistics_source, self.is_cancelled);
        let mut top_hits = TopHits::new(&keys, size, self.after, with_scores);
        let (mut total, mut docs, mut scores) = (0, Vec::new(), new_scores());
        let mut terminated_early = false;
        let mut max_score: Option<f32> = None;
        let leaves = match self.terminate_after {
            Some(_) => snapshot.leaves_with_doc_base().collect(),
            None => keys.leaves_in_sort_order(snapshot)?,
        };
        for (doc_base, leaf) in leaves {
            let segment = &*leaf.segment;
            let mut segment_hits = top_hits
                .for_segment(segment, u64::from(partition_ordinal) << 32 | u64::from(doc_base))?;
            if !needs_all(total) && !segment_hits.is_competitive(0..segment.max_doc()) {
                continue;
            }
            let mut matcher = builder.matcher(&plan, segment, with_scores.then_some(1.0))?;
            let post_filter = post_filter.as_ref().map(|plan| builder.matcher(plan, segment, None));
            let (mut post_filter, mut aggregators) =
                (post_filter.transpose()?, collector.for_segment(segment)?);
            for base in (0..segment.max_doc()).step_by(WINDOW_DOCS) {
                check_cancelled(self.is_cancelled)?;
                let is_competitive = segment_hits.is_competitive(base..base + WINDOW_DOCS as u32);
                let min_score = segment_hits.min_competitive_score();
                if !needs_all(total)
                    && (!is_competitive
                        || min_score.is_some_and(|min_score| !matcher.could_beat(min_score)))
                {
                    continue;
                }
                let mut mask = DocMask::from_bitset(&leaf.alive, base);
                matcher.filter_window(base, &mut mask, with_scores.then_some(&mut *scores));
                // The aggregations also see what the post filter rejects.
                let mut matched = mask;
                post_filter
                    .iter_mut()
                    .for_each(|filter| filter.filter_window(base, &mut mask, None));
                if let Some(end) = self.terminate_after.and_then(|limit| mask.nth(limit - total)) {
                    mask.retain(|at| at < end);
                    matched.retain(|at| at < end);
                    terminated_early = true;
                }
                if aggregates {
                    matched.collect_docs(base, &mut docs);
                    collector.collect(&mut aggregators, &docs)?;
                }
                total += u64::from(mask.count());
                // A sum of the largest weights would be infinite, which JSON cannot say.
                let score = |at: usize| (scores[at] as f32).min(f32::MAX);
                if tracks_max_score {
                    mask.for_each(|at| max_score = Some(score(at).max(max_score.unwrap_or(0.0))));
                }
                if is_competitive {
                    if let Some(min_score) = min_score {
                        mask.retain(|at| scores[at] as f32 >= min_score);
                    }
                    mask.collect_docs(base, &mut docs);
                    segment_hits.collect(&docs, |doc| score((doc - base) as usize));
                }
                if terminated_early {
                    break;
                }
            }
            top_hits.finish_segment(segment_hits)?;
            collector.finish_segment(aggregators)?;
            if terminated_early {
                break;
            }
        }
        Ok(SearchResult {
            hits: top_hits.finish(),
            total,
            aggregations: collector.finish(),
            terminated_early: terminated_early.then_some(true),
            max_score,
            ..SearchResult::default()
        })
    }
}
