//! Aggregations.
//!
//! They run as in Elasticsearch:
//!
//! 1. Each partition parses the request against its mapping, into a tree of *definitions*.
//! 2. Each definition creates one *aggregator*, which reads the matches of every segment, and
//!    returns a `PartialAggregation`. A `terms` aggregator returns only its top `shard_size`
//!    buckets.
//! 3. The coordinating node parses the request against the mappings of all the searched indices.
//!    Each definition merges the partial results of the partitions as it renders them.
//!
//! tantivy has aggregations too, but they cannot give Elasticsearch's results. Its `date_histogram`
//! has no calendar intervals, time zones or formats, its ranges cannot overlap, and its
//! `cardinality` has a fixed precision. They also take a field's type from its column, whereas
//! Pawl's columns hold only codes and bytes.
//!
//! | file | contents |
//! | --- | --- |
//! | `parse.rs` | Parses a request, and lists the types of aggregation. |
//! | `definition.rs` | The `Definition` trait, which each type implements. |
//! | `aggregator.rs` | The `Aggregator` trait, and the limits on a partition. |
//! | `collect.rs` | Passes the matches of a search to the aggregators. |
//! | `bucket/`, `metric/` | The types of aggregation. |
//! | `field.rs`, `column.rs` | The field of an aggregation, and its values in a segment. |
//! | `doc_set.rs` | The matches of a segment, and batches of them. |
//! | `render.rs` | Writes the JSON of a response. |

mod aggregator;
mod bucket;
mod collect;
mod column;
mod definition;
mod doc_set;
mod field;
mod limits;
mod metric;
mod parse;
mod render;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use pawl_proto::PartialAggregation;
use serde_json::Value;

pub(crate) use collect::Collector;

use self::definition::{ParseContext, Siblings};
use self::limits::{MAX_BUCKETS, MAX_COLLECTED_BUCKETS};
use self::render::Renderer;
use crate::json::JsonOptions;
use crate::{Mapping, Result};

/// The aggregations of a request.
#[derive(Clone, Debug, Default)]
pub struct Aggregations {
    /// The `aggs` object, unless it is absent or empty.
    body: Option<Arc<Value>>,
    adds_buckets: bool,
}

impl Aggregations {
    /// Takes the `aggs` or `aggregations` option of a request, and rejects it if it is invalid
    /// whatever the mapping.
    pub(crate) fn from_options(request: &mut JsonOptions<'_>) -> Result<Self> {
        let body = parse::take_body(request);
        let siblings = parse::parse_request(body, &ParseContext::default())?;
        Ok(Self {
            body: body.filter(|_| !siblings.0.is_empty()).cloned().map(Arc::new),
            adds_buckets: siblings.definitions().iter().any(|it| it.adds_buckets()),
        })
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.body.is_none()
    }

    /// Whether the response can be far larger than the results of the partitions, because of empty
    /// buckets.
    pub fn adds_buckets(&self) -> bool {
        self.adds_buckets
    }

    /// Calls `visit` with each query inside the aggregations.
    pub(crate) fn for_each_query(&self, visit: impl FnMut(&Value) -> Result<()>) -> Result<()> {
        let siblings = self.parse(&ParseContext::default())?;
        siblings.definitions().into_iter().flat_map(|it| it.queries()).try_for_each(visit)
    }

    /// Merges the results of all partitions, and renders them as a JSON object.
    ///
    /// `mappings` are those of the searched indices. `max_buckets` is the cluster setting
    /// `search.max_buckets`. `has_typed_keys` prefixes each name with its type, as in
    /// `sterms#name`, and `is_total_plain` is the parameter `rest_total_hits_as_int`.
    pub fn render(
        &self,
        partition_results: &[Vec<PartialAggregation>],
        mappings: &[&Mapping],
        max_buckets: Option<usize>,
        has_typed_keys: bool,
        is_total_plain: bool,
    ) -> Result<Vec<u8>> {
        let now_ms = partition_results.iter().flatten().find_map(|it| it.now_ms).unwrap_or(0);
        let siblings = self.parse(&ParseContext { mappings, now_ms, ..ParseContext::default() })?;
        let max_buckets = max_buckets.unwrap_or(MAX_BUCKETS).min(MAX_COLLECTED_BUCKETS);
        let mut out = Renderer::new(max_buckets, has_typed_keys, is_total_plain);
        out.object(|out| siblings.render(partition_results.iter().map(Vec::as_slice), out))?;
        Ok(out.into_bytes())
    }

    fn parse(&self, context: &ParseContext<'_>) -> Result<Siblings> {
        parse::parse_request(self.body.as_deref(), context)
    }
}
