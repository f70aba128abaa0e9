//! Merges and renders the aggregations of a search, on a worker if there are many buckets.

use std::collections::BTreeSet;
use std::sync::Arc;

use pawl_cluster::MergedResults;
use pawl_cluster::search::{Mapping, ParsedSearch};
use pawl_proto::{IndexId, PartialAggregation};
use serde_json::Value;

use super::response_options::ResponseOptions;
use crate::http::context::Api;
use crate::http::wire::error::Result;

/// Merging and rendering one bucket takes about as long as parsing this many bytes.
const BUCKET_COST_BYTES: usize = 16;

/// Takes the partial aggregations out of `results`, and returns the response's `aggregations`.
pub(super) async fn render(
    request: &ParsedSearch,
    response_options: &ResponseOptions,
    results: &mut MergedResults,
    api: &Api,
) -> Result<Option<String>> {
    if request.aggregations.is_empty() {
        return Ok(None);
    }
    let catalog = api.client.catalog();
    let indices: BTreeSet<IndexId> =
        results.targets.iter().map(|target| target.partition.index).collect();
    let mappings: Vec<Arc<Mapping>> =
        indices.into_iter().filter_map(|id| catalog.mapping(id).cloned()).collect();
    let aggregations = request.aggregations.clone();
    let has_typed_keys = response_options.has_typed_keys;
    let partials_by_partition = std::mem::take(&mut results.aggregations);
    let cost = BUCKET_COST_BYTES
        * partials_by_partition.iter().map(|partials| count_buckets(partials)).sum::<usize>();
    let render = move || {
        let mappings: Vec<&Mapping> = mappings.iter().map(Arc::as_ref).collect();
        aggregations
            .render(partials_by_partition, &mappings, has_typed_keys)
            .map(|it| Value::Object(it).to_string())
    };
    Ok(Some(api.workers.run(cost, render).await?))
}

fn count_buckets(partials: &[PartialAggregation]) -> usize {
    partials
        .iter()
        .flat_map(|it| &it.buckets)
        .map(|it| 1 + count_buckets(&it.sub_aggregations))
        .sum()
}
