//! `global`: one bucket, of all the documents, whatever the query.

use std::rc::Rc;

use pawl_proto::PartialAggregation;

use super::buckets::Buckets;
use super::merge::MergedBucket;
use crate::Result;
use crate::aggregation::aggregator::{Aggregator, Parents, SegmentView, Shard};
use crate::aggregation::definition::{Definition, Partials, Siblings};
use crate::aggregation::doc_set::{Batch, DocSet};
use crate::aggregation::render::Renderer;

pub(in crate::aggregation) struct Global;

/// Reads the snapshot by itself, because a search may stop before it reaches every segment.
struct GlobalAggregator {
    needs_scores: bool,
    buckets: Buckets,
}

impl Definition for Global {
    fn type_name(&self) -> &'static str {
        "global"
    }

    fn aggregator(self: Rc<Self>, subs: &Siblings, parents: Parents) -> Box<dyn Aggregator> {
        let buckets = Buckets::single(subs, parents);
        Box::new(GlobalAggregator { needs_scores: subs.needs_scores(), buckets })
    }

    fn render(&self, partials: &Partials<'_>, subs: &Siblings, out: &mut Renderer) -> Result<()> {
        MergedBucket::at(partials, 0).render(subs, out)
    }

    fn has_single_bucket(&self) -> bool {
        true
    }
}

impl Aggregator for GlobalAggregator {
    fn start_segment(&mut self, _: &SegmentView, _: &Shard<'_>) -> Result<()> {
        Ok(())
    }

    fn collect(&mut self, _: Batch<'_>, _: &Shard<'_>) -> Result<()> {
        Ok(())
    }

    fn collect_set(&mut self, _: &DocSet, _: &Shard<'_>) -> Result<()> {
        Ok(())
    }

    fn results(&mut self, parents: &[u32], shard: &Shard<'_>) -> Result<Vec<PartialAggregation>> {
        for (doc_base, leaf) in shard.searcher.snapshot.leaves_with_doc_base() {
            let mut docs = DocSet::live(leaf);
            if let Some(plan) = &shard.alias_filter {
                let mut selector = shard.searcher.selector(plan, &leaf.segment)?;
                docs.retain(|doc| selector.matches(doc));
            }
            if self.needs_scores {
                docs.set_scores(0, std::iter::repeat(1.0));
            }
            shard.release_segment();
            self.buckets.start_segment(&shard.view(leaf, doc_base), shard)?;
            self.buckets.add_set(&docs, shard)?;
            self.buckets.finish_segment(shard)?;
        }
        self.buckets.numbered_results(parents, 1, shard)
    }
}
