//! Passes the matches of a search to the aggregators of one partition.
//!
//! The matches of a segment are first gathered in a bitset, and then aggregated together. An
//! aggregator can therefore choose its method by how many documents match.

use pawl_proto::PartialAggregation;
use tantivy::DocId;

use super::Aggregations;
use super::aggregator::{Aggregators, Parents, SegmentView, Shard};
use super::definition::ParseContext;
use super::doc_set::DocSet;
use crate::Result;
use crate::index::LeafSegment;
use crate::matcher::{DocMask, Scores, Searcher};
use crate::query::QueryPlan;

pub(crate) struct Collector<'a> {
    aggregators: Aggregators,
    shard: Shard<'a>,
    needs_scores: bool,
}

/// The matches that have been found in one segment.
pub(crate) struct SegmentMatches {
    view: SegmentView,
    docs: DocSet,
}

impl<'a> Collector<'a> {
    /// `alias_filter` limits the documents that even a `global` aggregation may see.
    pub fn new(
        aggregations: &Aggregations,
        searcher: &'a Searcher<'a>,
        alias_filter: Option<QueryPlan>,
        partition_ordinal: u32,
    ) -> Result<Self> {
        let siblings = aggregations.parse(&ParseContext {
            mappings: &[searcher.mapping],
            index: Some(searcher.index),
            now_ms: searcher.spec.now_ms,
            nested_path: None,
        })?;
        Ok(Self {
            aggregators: siblings.aggregators(Parents::One),
            shard: Shard::new(searcher, alias_filter, partition_ordinal),
            needs_scores: siblings.needs_scores(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.aggregators.0.is_empty()
    }

    pub fn needs_scores(&self) -> bool {
        self.needs_scores
    }

    pub fn for_segment(&self, leaf: &LeafSegment, doc_base: u32) -> SegmentMatches {
        let docs = DocSet::empty(if self.is_empty() { 0 } else { leaf.segment.max_doc() });
        SegmentMatches { view: self.shard.view(leaf, doc_base), docs }
    }

    /// Adds the matches of the window that starts at `base`.
    pub fn collect(
        &self,
        matches: &mut SegmentMatches,
        base: DocId,
        mask: &DocMask,
        scores: &Scores,
    ) {
        matches.docs.set_window(base, mask);
        if self.needs_scores && !mask.is_empty() {
            matches.docs.set_scores(base, scores.iter().map(|score| (*score as f32).min(f32::MAX)));
        }
    }

    pub fn finish_segment(&mut self, matches: &SegmentMatches) -> Result<()> {
        self.shard.release_segment();
        self.aggregators.start_segment(&matches.view, &self.shard)?;
        self.aggregators.collect_set(&matches.docs, &self.shard)?;
        self.aggregators.finish_segment(&self.shard)
    }

    pub fn finish(mut self) -> Result<Vec<PartialAggregation>> {
        let mut results = self.aggregators.results(&[0], &self.shard)?.pop().unwrap_or_default();
        results.iter_mut().for_each(|result| result.now_ms = Some(self.shard.searcher.spec.now_ms));
        self.shard.searcher.check().map(|()| results)
    }
}
