//! `_segments`: the search segments of each shard copy.

use std::collections::BTreeMap;

use pawl_cluster::search::FORMAT_VERSION;
use pawl_cluster::{ClusterStatus, CopyState};
use pawl_proto::{NodeId, PartitionId, Placement, SegmentUsage, ShardConfig};
use serde_json::{Map, Value, json};

use super::{USAGE_TIMEOUT, copy_count};
use crate::http::api::cluster::health::recent_status;
use crate::http::context::Api;
use crate::http::resolve;
use crate::http::wire::error::Result;
use crate::http::wire::request::Request;
use crate::http::wire::response::ApiResponse;

/// The memory that one copy or segment takes while the response is built.
const ENTRY_BYTES: usize = 2 << 10;

pub(crate) async fn get(api: &Api, mut request: Request<'_>, names: &str) -> Result<ApiResponse> {
    let (timeout, indices_options) = resolve::common_params(&mut request)?;
    request.params.flag("verbose")?;
    request.finish_without_body()?;

    let status = recent_status(api, timeout).await?;
    let indices = indices_options.resolve_indices(api, &status.catalog, names)?;
    let members = status.catalog.members.keys().copied().collect();
    let ids = indices.iter().map(|index| index.id).collect();
    let reports = api.client.collect_usage_with_segments(members, ids, USAGE_TIMEOUT).await;

    // Every copy whose node replied has an entry, even if it has no segments.
    let mut copies = BTreeMap::<(NodeId, PartitionId), Vec<SegmentUsage>>::new();
    for (node, usage) in reports {
        copies.extend(usage.copies.iter().map(|copy| ((node, copy.partition), Vec::new())));
        request.reservation.grow(usage.segments.len() * ENTRY_BYTES)?;
        for segment in usage.segments {
            copies.entry((node, segment.partition)).or_default().push(segment);
        }
    }

    let total = copy_count(&status, &indices);
    request.reservation.grow(total * ENTRY_BYTES)?;
    let mut successful = 0;
    let mut failed = 0;
    let mut entries = Map::new();
    for index in &indices {
        let mut shards = Map::new();
        for (number, shard) in (0..).zip(&index.shards) {
            let partition = index.partition(number);
            let segments_of = |copy: &Placement| copies.get(&(copy.node, partition));
            let to_json = |copy| Some(copy_to_json(&status, shard, copy, segments_of(copy)?));
            let reported: Vec<Value> = shard.assigned.iter().filter_map(to_json).collect();
            successful += reported.len();
            failed += usize::from(segments_of(&shard.primary).is_none());
            shards.insert(number.to_string(), reported.into());
        }
        entries.insert(index.name.clone(), json!({ "shards": shards }));
    }
    Ok(ApiResponse::ok(&json!({
        "_shards": { "total": total.max(successful), "successful": successful, "failed": failed },
        "indices": entries,
    })))
}

fn copy_to_json(
    status: &ClusterStatus,
    shard: &ShardConfig,
    copy: &Placement,
    segments: &[SegmentUsage],
) -> Value {
    let is_started = status.copy_state(shard, copy) == CopyState::Started;
    let entry = |segment: &SegmentUsage| {
        let entry = json!({
            "generation": segment.name,
            "num_docs": segment.live_docs,
            "deleted_docs": segment.deleted_docs,
            "size_in_bytes": segment.bytes,
            "committed": !segment.is_in_memory,
            "search": true,
            "version": FORMAT_VERSION.to_string(),
            // A segment is always a single file.
            "compound": true,
            "attributes": {},
        });
        (format!("_{}", segment.name), entry)
    };
    json!({
        "routing": {
            "state": if is_started { "STARTED" } else { "INITIALIZING" },
            "primary": *copy == shard.primary,
            "node": copy.node.to_string(),
        },
        "num_committed_segments": segments.iter().filter(|it| !it.is_in_memory).count(),
        "num_search_segments": segments.len(),
        "segments": segments.iter().map(entry).collect::<Map<_, _>>(),
    })
}
