//! `missing`: one bucket, of the documents that have no value in a field.

use std::rc::Rc;

use pawl_proto::PartialAggregation;

use super::buckets::Buckets;
use super::merge::MergedBucket;
use crate::Result;
use crate::aggregation::aggregator::{Aggregator, Parents, SegmentView, Shard};
use crate::aggregation::column::ValueReader;
use crate::aggregation::definition::{Definition, ParseContext, Partials, Siblings};
use crate::aggregation::doc_set::Batch;
use crate::aggregation::field::{Expected, Field};
use crate::aggregation::render::Renderer;
use crate::json::JsonOptions;

pub(in crate::aggregation) struct Missing(Field);

struct MissingAggregator {
    missing: Rc<Missing>,
    reader: ValueReader,
    buckets: Buckets,
}

impl Missing {
    pub fn parse(options: &mut JsonOptions<'_>, context: &ParseContext<'_>) -> Result<Self> {
        Field::parse(options, Expected::Any, context).map(Self)
    }
}

impl Definition for Missing {
    fn type_name(&self) -> &'static str {
        "missing"
    }

    fn aggregator(self: Rc<Self>, subs: &Siblings, parents: Parents) -> Box<dyn Aggregator> {
        let buckets = Buckets::single(subs, parents);
        Box::new(MissingAggregator { missing: self, reader: ValueReader::default(), buckets })
    }

    fn render(&self, partials: &Partials<'_>, subs: &Siblings, out: &mut Renderer) -> Result<()> {
        MergedBucket::at(partials, 0).render(subs, out)
    }

    fn has_single_bucket(&self) -> bool {
        true
    }
}

impl Aggregator for MissingAggregator {
    fn start_segment(&mut self, view: &SegmentView, shard: &Shard<'_>) -> Result<()> {
        self.reader = ValueReader::open(&self.missing.0, view.segment()?)?;
        self.buckets.start_segment(view, shard)
    }

    fn collect(&mut self, batch: Batch<'_>, shard: &Shard<'_>) -> Result<()> {
        let mut rows = (0..batch.docs.len()).filter(|row| !self.reader.has_value(batch.docs[*row]));
        rows.try_for_each(|row| self.buckets.add(batch, row, 0, shard))
    }

    fn finish_segment(&mut self, shard: &Shard<'_>) -> Result<()> {
        self.buckets.finish_segment(shard)
    }

    fn results(&mut self, parents: &[u32], shard: &Shard<'_>) -> Result<Vec<PartialAggregation>> {
        self.buckets.numbered_results(parents, 1, shard)
    }
}
