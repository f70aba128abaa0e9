//! `nested` and `reverse_nested`: one bucket, of the nested objects of the documents, or of the
//! documents that contain the objects. An object and its document share a score.

use std::rc::Rc;

use pawl_proto::PartialAggregation;
use tantivy::DocId;

use super::buckets::Buckets;
use super::merge::MergedBucket;
use crate::aggregation::aggregator::{Aggregator, Parents, SegmentView, Shard};
use crate::aggregation::definition::{Definition, ParseContext, Partials, Siblings};
use crate::aggregation::doc_set::Batch;
use crate::aggregation::render::Renderer;
use crate::index::{NestedJoin, is_within};
use crate::json::JsonOptions;
use crate::{Error, Result};

pub(in crate::aggregation) struct Nested {
    is_reverse: bool,
    /// The nested path of the bucket's documents, or `None` for root documents.
    pub path: Option<Rc<str>>,
}

struct NestedAggregator {
    nested: Rc<Nested>,
    /// Absent if the segment has no documents of the path.
    join: Option<NestedJoin>,
    /// For `reverse_nested`, the last document that each parent bucket received.
    last_docs: Vec<Option<DocId>>,
    buckets: Buckets,
}

impl Nested {
    pub fn parse(
        is_reverse: bool,
        options: &mut JsonOptions<'_>,
        context: &ParseContext<'_>,
    ) -> Result<Self> {
        let path =
            if is_reverse { options.text("path")? } else { Some(options.required_text("path")?) };
        let path = path.as_deref();
        if let Some(path) = path
            && context
                .mappings
                .iter()
                .any(|it| it.field(path).is_some() || it.is_plain_object(path))
        {
            return Err(Error::illegal(format!("[nested] nested path [{path}] is not nested")));
        }
        let (inner, outer) =
            if is_reverse { (context.nested_path, path) } else { (path, context.nested_path) };
        let Some(inner) = inner else {
            return Err(Error::illegal(
                "[reverse_nested] can only be used inside a [nested] aggregation",
            ));
        };
        if let Some(outer) = outer.filter(|outer| *outer == inner || !is_within(inner, outer)) {
            return Err(Error::illegal(format!(
                "the nested path [{inner}] is not inside [{outer}]; use [reverse_nested] to leave a \
                 path, and [nested] to enter one"
            )));
        }
        Ok(Self { is_reverse, path: path.map(Into::into) })
    }
}

impl Definition for Nested {
    fn type_name(&self) -> &'static str {
        if self.is_reverse { "reverse_nested" } else { "nested" }
    }

    fn aggregator(self: Rc<Self>, subs: &Siblings, parents: Parents) -> Box<dyn Aggregator> {
        let buckets = Buckets::single(subs, parents);
        Box::new(NestedAggregator { nested: self, join: None, last_docs: Vec::new(), buckets })
    }

    fn render(&self, partials: &Partials<'_>, subs: &Siblings, out: &mut Renderer) -> Result<()> {
        MergedBucket::at(partials, 0).render(subs, out)
    }

    fn has_single_bucket(&self) -> bool {
        true
    }
}

impl Aggregator for NestedAggregator {
    fn start_segment(&mut self, view: &SegmentView, shard: &Shard<'_>) -> Result<()> {
        let target = SegmentView { nested_path: self.nested.path.clone(), ..view.clone() };
        let (outer, inner) = if self.nested.is_reverse { (&target, view) } else { (view, &target) };
        self.last_docs.fill(None);
        self.join = outer.join_to(inner)?;
        if self.join.is_some() { self.buckets.start_segment(&target, shard) } else { Ok(()) }
    }

    fn collect(&mut self, batch: Batch<'_>, shard: &Shard<'_>) -> Result<()> {
        let Some(join) = &self.join else { return Ok(()) };
        if self.nested.is_reverse {
            shard.cover(&mut self.last_docs, batch.parents)?;
        }
        for (row, (doc, parent)) in batch.docs.iter().zip(batch.parents).enumerate() {
            let scores = batch.scores.get(row..=row).unwrap_or_default();
            let mut add = |doc| {
                self.buckets.add(Batch { docs: &[doc], parents: &[*parent], scores }, 0, 0, shard)
            };
            if !self.nested.is_reverse {
                join.children(*doc).try_for_each(add)?;
                continue;
            }
            let outer = join.parent(*doc);
            if self.last_docs[*parent as usize].replace(outer) != Some(outer) {
                add(outer)?;
            }
        }
        Ok(())
    }

    fn finish_segment(&mut self, shard: &Shard<'_>) -> Result<()> {
        if self.join.is_some() { self.buckets.finish_segment(shard) } else { Ok(()) }
    }

    fn results(&mut self, parents: &[u32], shard: &Shard<'_>) -> Result<Vec<PartialAggregation>> {
        self.buckets.numbered_results(parents, 1, shard)
    }
}
