//! Merges and renders the aggregations of a search, on a worker unless they are small.

use std::collections::BTreeSet;
use std::sync::Arc;

use pawl_cluster::MergedResults;
use pawl_cluster::search::{Mapping, ParsedSearch};
use pawl_proto::IndexId;
use prost::Message;

use super::response_options::ResponseOptions;
use crate::http::context::Api;
use crate::http::wire::error::Result;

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
    let max_buckets = catalog.cluster_setting("search.max_buckets").and_then(|it| it.parse().ok());
    let has_typed_keys = response_options.has_typed_keys;
    let is_total_plain = response_options.is_total_plain;
    let partials_by_partition = std::mem::take(&mut results.aggregations);
    let cost = match aggregations.adds_buckets() {
        true => usize::MAX,
        false => partials_by_partition.iter().flatten().map(Message::encoded_len).sum(),
    };
    let render = move || {
        let mappings: Vec<&Mapping> = mappings.iter().map(Arc::as_ref).collect();
        aggregations.render(
            &partials_by_partition,
            &mappings,
            max_buckets,
            has_typed_keys,
            is_total_plain,
        )
    };
    Ok(Some(String::from_utf8_lossy(&api.workers.run(cost, render).await?).into_owned()))
}
