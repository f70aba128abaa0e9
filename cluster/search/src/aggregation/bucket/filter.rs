//! `filter` and `filters`: a bucket for the documents that match each query.

use std::rc::Rc;

use pawl_proto::PartialAggregation;
use serde_json::Value;

use super::buckets::Buckets;
use super::merge::MergedBucket;
use crate::aggregation::aggregator::{Aggregator, Parents, SegmentView, Shard, collect_in_batches};
use crate::aggregation::definition::{Definition, Partials, Siblings, check_list};
use crate::aggregation::doc_set::{Batch, DocSet};
use crate::aggregation::render::Renderer;
use crate::json::JsonOptions;
use crate::matcher::DocSelector;
use crate::query::QueryPlan;
use crate::{Error, Result};

pub(in crate::aggregation) struct Filters {
    queries: Vec<Value>,
    /// The name of each bucket. A last, extra one is for the documents that match no query.
    names: Vec<String>,
    layout: Layout,
}

#[derive(Clone, Copy, PartialEq)]
enum Layout {
    /// A `filter` aggregation.
    Single,
    Anonymous,
    /// An array of buckets, each with its name in `key`.
    Named,
    Keyed,
}

struct FilterAggregator {
    filters: Rc<Filters>,
    plans: Vec<QueryPlan>,
    selectors: Vec<DocSelector>,
    buckets: Buckets,
}

impl Filters {
    pub fn single(query: &Value) -> Self {
        Self { queries: vec![query.clone()], names: vec![String::new()], layout: Layout::Single }
    }

    pub fn parse(options: &mut JsonOptions<'_>) -> Result<Self> {
        let is_keyed = options.parsed("keyed")?.unwrap_or(true);
        let (mut filters, layout): (Vec<(String, Value)>, _) = match options.take("filters") {
            Some(Value::Object(named)) => {
                let layout = if is_keyed { Layout::Keyed } else { Layout::Named };
                (named.clone().into_iter().collect(), layout)
            }
            Some(Value::Array(queries)) => {
                (queries.iter().map(|it| (String::new(), it.clone())).collect(), Layout::Anonymous)
            }
            Some(_) => return Err(Error::parsing("[filters] must be an object or an array")),
            None => (Vec::new(), Layout::Anonymous),
        };
        check_list("filters", filters.len())?;
        filters.sort_by(|one, other| one.0.cmp(&other.0));
        let (mut names, queries): (Vec<_>, _) = filters.into_iter().unzip();

        let other_name = options.text("other_bucket_key")?;
        if options.parsed("other_bucket")?.unwrap_or(other_name.is_some()) {
            names.push(other_name.map_or("_other_".into(), Into::into));
        }
        Ok(Self { queries, names, layout })
    }
}

impl Definition for Filters {
    fn type_name(&self) -> &'static str {
        if self.has_single_bucket() { "filter" } else { "filters" }
    }

    fn aggregator(self: Rc<Self>, subs: &Siblings, parents: Parents) -> Box<dyn Aggregator> {
        let buckets = match self.has_single_bucket() {
            true => Buckets::single(subs, parents),
            false => Buckets::new(subs, parents),
        };
        Box::new(FilterAggregator {
            filters: self,
            plans: Vec::new(),
            selectors: Vec::new(),
            buckets,
        })
    }

    fn render(&self, partials: &Partials<'_>, subs: &Siblings, out: &mut Renderer) -> Result<()> {
        if self.has_single_bucket() {
            return MergedBucket::at(partials, 0).render(subs, out);
        }
        let buckets: Vec<_> = self.names.iter().enumerate().collect();
        out.buckets(&buckets, self.layout == Layout::Keyed, |(position, name), out| {
            if self.layout == Layout::Keyed {
                out.key(name);
            }
            out.object(|out| {
                out.optional("key", Some(name).filter(|_| self.layout == Layout::Named));
                MergedBucket::at(partials, *position).render(subs, out)
            })
        })
    }

    fn has_single_bucket(&self) -> bool {
        self.layout == Layout::Single
    }

    fn queries(&self) -> Vec<&Value> {
        self.queries.iter().collect()
    }
}

impl Aggregator for FilterAggregator {
    fn start_segment(&mut self, view: &SegmentView, shard: &Shard<'_>) -> Result<()> {
        if self.plans.is_empty() {
            let plans = self.filters.queries.iter().map(|query| shard.searcher.compile(query));
            self.plans = plans.collect::<Result<_>>()?;
        }
        let segment = view.segment()?;
        // A selector keeps a bit for each document.
        shard.charge_for_segment(self.plans.len() * (segment.max_doc() as usize / 8))?;
        self.selectors.clear();
        for plan in &self.plans {
            self.selectors.push(shard.searcher.selector(plan, segment)?);
        }
        self.buckets.reserve_keys(self.filters.names.len(), shard)?;
        self.buckets.start_segment(view, shard)
    }

    fn collect(&mut self, batch: Batch<'_>, shard: &Shard<'_>) -> Result<()> {
        let query_count = self.selectors.len();
        for (row, doc) in batch.docs.iter().enumerate() {
            let mut is_other = self.filters.names.len() > query_count;
            for (key, selector) in (0..).zip(&mut self.selectors) {
                if selector.matches(*doc) {
                    is_other = false;
                    self.buckets.add(batch, row, key, shard)?;
                }
            }
            if is_other {
                self.buckets.add(batch, row, query_count as u32, shard)?;
            }
        }
        Ok(())
    }

    fn collect_set(&mut self, docs: &DocSet, shard: &Shard<'_>) -> Result<()> {
        if !self.filters.has_single_bucket() {
            return collect_in_batches(self, docs, shard);
        }
        let mut matches = docs.clone();
        matches.retain(|doc| self.selectors[0].matches(doc));
        self.buckets.add_set(&matches, shard)
    }

    fn finish_segment(&mut self, shard: &Shard<'_>) -> Result<()> {
        self.buckets.finish_segment(shard)
    }

    fn results(&mut self, parents: &[u32], shard: &Shard<'_>) -> Result<Vec<PartialAggregation>> {
        self.buckets.numbered_results(parents, self.filters.names.len(), shard)
    }
}
