//! `_flush` and `_forcemerge`.

use std::time::Duration;

use pawl_proto::{ForceMerge, PartitionId, Placement};
use serde_json::{Value, json};

use super::stats::copy_count;
use crate::http::context::Api;
use crate::http::resolve::{self, IndicesOptions};
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::request::Request;
use crate::http::wire::response::ApiResponse;

/// The default timeout of a forced merge, which may have to rewrite every segment.
const FORCE_MERGE_TIMEOUT: Duration = Duration::from_hours(1);

/// Has the nodes with copies of the indices write their tables' memory buffers to files. A node has
/// one table, so that also flushes its other indices.
pub(crate) async fn flush(api: &Api, mut request: Request<'_>, names: &str) -> Result<ApiResponse> {
    let (timeout, indices_options) = resolve::common_params(&mut request)?;
    // A flush always runs, and always waits for an earlier one.
    request.params.flag("force")?;
    request.params.flag("wait_if_ongoing")?;
    request.finish_without_body()?;

    let status = api.client.status(timeout).await?;
    let indices = indices_options.resolve_indices(api, &status.catalog, names)?;
    let shards = indices.iter().flat_map(|index| &index.shards);
    let copies: Vec<&Placement> = shards
        .flat_map(|shard| &shard.assigned)
        .filter(|copy| status.running.contains(&copy.node))
        .collect();
    let flushed = api.client.flush(copies.iter().map(|copy| copy.node).collect(), timeout).await;
    let successful = copies.iter().filter(|copy| flushed.contains(&copy.node)).count();
    let total = copy_count(&status, &indices).max(copies.len());
    let shards =
        json!({ "total": total, "successful": successful, "failed": copies.len() - successful });
    Ok(ApiResponse::ok(&json!({ "_shards": shards })))
}

/// Merges the segments of the primaries' search indices, and drops their deleted documents.
/// Replicas serve no searches, and are left to merge in their spare time.
pub(crate) async fn force_merge(
    api: &Api,
    mut request: Request<'_>,
    names: &str,
) -> Result<ApiResponse> {
    let params = &mut request.params;
    let indices_options = IndicesOptions::from_params(params)?;
    let timeout = params.duration("timeout")?.unwrap_or(FORCE_MERGE_TIMEOUT);
    let max_segments = match params.number::<i32>("max_num_segments")? {
        None | Some(-1) => None,
        Some(count @ 1..) => Some(count.cast_unsigned()),
        Some(count) => {
            return Err(ApiError::illegal_argument(format!(
                "[max_num_segments] must be at least 1, or -1, but was [{count}]"
            )));
        }
    };
    if params.flag("only_expunge_deletes")? == Some(true) && max_segments.is_some() {
        return Err(ApiError::validation_failed(
            "cannot set only_expunge_deletes and max_num_segments at the same time, those two \
             parameters are mutually exclusive",
        ));
    }
    params.flag("flush")?;
    params.flag("primary_only")?;
    if params.flag("wait_for_completion")? == Some(false) {
        return Err(ApiError::unsupported("[wait_for_completion=false] in a forced merge"));
    }
    request.finish_without_body()?;

    let status = api.client.status(timeout).await?;
    let indices = indices_options.resolve_indices(api, &status.catalog, names)?;
    let (names, partitions): (Vec<&str>, Vec<PartitionId>) = indices
        .iter()
        .flat_map(|index| index.partitions().map(|partition| (index.name.as_str(), partition)))
        .unzip();
    let results = api.client.force_merge(&partitions, ForceMerge { max_segments }, timeout).await;

    let failures: Vec<Value> = std::iter::zip(names, &partitions)
        .zip(results)
        .filter_map(|((name, partition), result)| {
            let reason = ApiError::from(result.err()?).to_json();
            Some(json!({ "index": name, "shard": partition.shard, "reason": reason }))
        })
        .collect();
    let (total, failed) = (partitions.len(), failures.len());
    let mut shards = json!({ "total": total, "successful": total - failed, "failed": failed });
    if failed > 0 {
        shards["failures"] = failures.into();
    }
    Ok(ApiResponse::ok(&json!({ "_shards": shards })))
}
