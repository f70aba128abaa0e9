//! What every type of aggregation implements, and the tree that the aggregations of a request form.

use std::rc::Rc;

use pawl_proto::PartialAggregation;
use serde_json::Value;

use super::aggregator::{Aggregator, Aggregators, Parents};
use super::limits::MAX_LIST_ITEMS;
use super::render::Renderer;
use crate::{Error, Mapping, Result};

/// The results of one aggregation in one bucket, from each partition that has the bucket. They come
/// from peers, so nothing about them may be assumed.
pub(super) type Partials<'a> = [&'a PartialAggregation];

/// What a definition is parsed against.
#[derive(Clone, Copy, Default)]
pub(super) struct ParseContext<'a> {
    /// Empty while a request is only validated, and the types of its fields are unknown.
    pub mappings: &'a [&'a Mapping],
    /// The name of the index, on a partition.
    pub index: Option<&'a str>,
    pub now_ms: u64,
    /// The path of the nested objects that are aggregated, or `None` for whole documents.
    pub nested_path: Option<&'a str>,
}

/// The options of one aggregation, interpreted according to the types of its fields.
pub(super) trait Definition {
    /// The prefix that `typed_keys` gives the aggregation's name.
    fn type_name(&self) -> &'static str;

    fn aggregator(self: Rc<Self>, subs: &Siblings, parents: Parents) -> Box<dyn Aggregator>;

    /// Merges the results, and writes the fields of the aggregation's object.
    fn render(&self, partials: &Partials<'_>, subs: &Siblings, out: &mut Renderer) -> Result<()>;

    /// Returns a number by which buckets can be ordered, such as the `avg` of a `stats`. The result
    /// is NaN if there are no values, and `None` if the aggregation has no such number.
    fn sort_value(&self, _property: Option<&str>, _partials: &Partials<'_>) -> Option<f64> {
        None
    }

    /// Whether the aggregation always has exactly one bucket.
    fn has_single_bucket(&self) -> bool {
        false
    }

    fn needs_scores(&self) -> bool {
        false
    }

    /// Whether rendering can add buckets that no partition has returned.
    fn adds_buckets(&self) -> bool {
        false
    }

    /// Whether each result reads stored documents, which makes it expensive.
    fn fetches_documents(&self) -> bool {
        false
    }

    /// The queries that the aggregation contains.
    fn queries(&self) -> Vec<&Value> {
        Vec::new()
    }
}

pub(super) struct Aggregation {
    pub name: String,
    pub meta: Option<Value>,
    pub definition: Rc<dyn Definition>,
    pub subs: Siblings,
}

/// The top-level aggregations of a request, or the sub-aggregations of one aggregation.
#[derive(Default)]
pub(super) struct Siblings(pub Vec<Aggregation>);

impl Siblings {
    /// The definitions of these aggregations, and of all those below them.
    pub fn definitions(&self) -> Vec<&dyn Definition> {
        let with_subs = self.0.iter().map(|it| (&*it.definition, it.subs.definitions()));
        with_subs.flat_map(|(definition, subs)| [definition].into_iter().chain(subs)).collect()
    }

    pub fn needs_scores(&self) -> bool {
        self.definitions().iter().any(|definition| definition.needs_scores())
    }

    pub fn aggregators(&self, parents: Parents) -> Aggregators {
        let aggregator = |it: &Aggregation| it.definition.clone().aggregator(&it.subs, parents);
        Aggregators(self.0.iter().map(aggregator).collect())
    }

    /// Writes a field for each aggregation. Each item of `results` comes from one partition.
    pub fn render<'a>(
        &self,
        results: impl Iterator<Item = &'a [PartialAggregation]> + Clone,
        out: &mut Renderer,
    ) -> Result<()> {
        for (at, Aggregation { name, meta, definition, subs }) in self.0.iter().enumerate() {
            let partials: Vec<_> = results.clone().filter_map(|it| it.get(at)).collect();
            if out.has_typed_keys {
                out.key(&format!("{}#{name}", definition.type_name()));
            } else {
                out.key(name);
            }
            out.object(|out| {
                if let Some(meta) = meta {
                    out.key("meta").value(meta);
                }
                definition.render(&partials, subs, out)
            })?;
        }
        Ok(())
    }
}

/// Checks the length of a list of ranges, filters or numbers.
pub(super) fn check_list(name: &str, length: usize) -> Result<()> {
    match length {
        0 => Err(Error::illegal(format!("[{name}] cannot be empty"))),
        1..=MAX_LIST_ITEMS => Ok(()),
        _ => Err(Error::illegal(format!("[{name}] may have at most {MAX_LIST_ITEMS} items"))),
    }
}
