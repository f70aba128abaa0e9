//! Executes a query plan on the snapshot of one partition.
//!
//! Each segment is processed in windows of 2,048 documents:
//!
//! 1. The mask starts as the live documents of the window.
//! 2. The query's matcher clears the bits of the documents that do not match, and scores the
//!    others.
//! 3. The remaining documents go to the aggregations.
//! 4. Those that also pass the post filter are counted, and offered to [`TopHits`].
//!
//! # Skipping
//!
//! Aggregations, `terminate_after`, a tracked maximum score and an unfinished count each need every
//! match. Without them, only *competitive* documents matter: those that could still enter the top
//! hits. Three optimisations then apply, and none of them changes the hits.
//!
//! - A segment or window is skipped if its best possible sort value is worse than the worst hit
//!   kept so far. For a numeric sort, the most promising segments are visited first.
//! - When sorting by score, a window is skipped if the query's maximum score cannot beat that hit.
//! - Within a disjunction, low-scoring clauses are evaluated only on the matches of the others.
//!   This is the MaxScore algorithm, which Lucene also uses.

use pawl_proto::{Hit, SearchResult};

use crate::Result;
use crate::aggregation::Collector;
use crate::mapping::FieldKind;
use crate::matcher::{DocMask, Searcher, WINDOW_DOCS, new_scores};
use crate::query::QueryPlan;
use crate::sort::{BoundSort, TopHits};

/// A search request, compiled for one partition.
pub(crate) struct SearchExecution<'a> {
    pub searcher: &'a Searcher<'a>,
    pub plan: QueryPlan,
    /// A filter that applies to the hits, but not to the aggregations.
    pub post_filter: Option<QueryPlan>,
    pub keys: BoundSort<'a>,
    pub collector: Collector<'a>,
    pub with_scores: bool,
    /// Whether to find the maximum score, even if its document is not among the hits.
    pub tracks_max_score: bool,
    /// The path and the type of the field to collapse the hits by.
    pub collapse: Option<(&'a str, &'a FieldKind)>,
    /// Stop after this many matches, taken in the order of the snapshot.
    pub terminate_after: Option<u64>,
    pub partition_ordinal: u32,
    pub size: usize,
    pub after: Option<Hit>,
    pub count_limit: u64,
}

impl SearchExecution<'_> {
    pub fn run(self) -> Result<SearchResult> {
        let Self {
            searcher,
            plan,
            post_filter,
            keys,
            mut collector,
            partition_ordinal,
            size,
            count_limit,
            ..
        } = self;
        let with_scores = self.with_scores && size > 0;
        let computes_scores = with_scores || collector.needs_scores();
        let aggregates = !collector.is_empty();
        let tracks_max_score = self.tracks_max_score && with_scores;
        let visits_all = aggregates || tracks_max_score || self.terminate_after.is_some();
        // Once the count has passed its limit, only competitive documents matter.
        let needs_all = |total: u64| visits_all || (count_limit > 0 && total <= count_limit);

        let snapshot = searcher.snapshot;
        let mut top_hits = TopHits::new(&keys, size, self.after, with_scores)
            .collapsed_by(self.collapse)
            .within_memory(searcher.spec.max_memory_bytes);
        let mut total = 0;
        let mut docs = Vec::new();
        let mut scores = new_scores();
        let mut terminated_early = false;
        let mut max_score: Option<f32> = None;

        // `terminate_after` must keep the first matches, so it cannot reorder the segments.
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

            let mut matcher = searcher.matcher(&plan, segment, computes_scores.then_some(1.0))?;
            let post_filter =
                post_filter.as_ref().map(|plan| searcher.matcher(plan, segment, None));
            let mut post_filter = post_filter.transpose()?;
            let mut aggregated = collector.for_segment(leaf, doc_base);

            for base in (0..segment.max_doc()).step_by(WINDOW_DOCS) {
                searcher.check()?;

                // Skip the window if none of its documents can become a hit.
                let is_competitive = segment_hits.is_competitive(base..base + WINDOW_DOCS as u32);
                let min_score = segment_hits.min_competitive_score();
                if !needs_all(total)
                    && (!is_competitive
                        || min_score.is_some_and(|min_score| !matcher.could_beat(min_score)))
                {
                    continue;
                }

                let mut mask = DocMask::from_bitset(&leaf.alive, base);
                matcher.filter_window(base, &mut mask, computes_scores.then_some(&mut *scores));

                // The aggregations also see what the post filter rejects.
                let mut matched = mask;
                post_filter
                    .iter_mut()
                    .for_each(|filter| filter.filter_window(base, &mut mask, None));

                // Cut both masks at the first match beyond the limit, so that the hits, the count
                // and the aggregations all stop at the same document.
                if let Some(end) = self.terminate_after.and_then(|limit| mask.nth(limit - total)) {
                    mask.retain(|at| at < end);
                    matched.retain(|at| at < end);
                    terminated_early = true;
                }

                if aggregates {
                    collector.collect(&mut aggregated, base, &matched, &scores);
                }
                total += u64::from(mask.count());

                // A sum of huge boosts can overflow to infinity, which JSON cannot represent.
                let score = |at: usize| (scores[at] as f32).min(f32::MAX);
                if tracks_max_score {
                    mask.for_each(|at| max_score = Some(score(at).max(max_score.unwrap_or(0.0))));
                }
                if is_competitive {
                    if let Some(min_score) = min_score {
                        mask.retain(|at| scores[at] as f32 >= min_score);
                    }
                    segment_hits.narrow(base, &mut mask, &mut docs);
                    mask.collect_docs(base, &mut docs);
                    segment_hits.collect(&docs, |doc| score((doc - base) as usize));
                }
                if terminated_early {
                    break;
                }
            }

            top_hits.finish_segment(segment_hits)?;
            collector.finish_segment(&aggregated)?;
            if terminated_early {
                break;
            }
        }

        searcher.check()?;
        Ok(SearchResult {
            hits: top_hits.finish(),
            total,
            aggregations: collector.finish()?,
            terminated_early: terminated_early.then_some(true),
            max_score,
            ..SearchResult::default()
        })
    }
}
