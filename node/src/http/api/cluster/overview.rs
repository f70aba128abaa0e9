//! `_overview`: a summary of the cluster for `pawl status` and the web UI. It works without a
//! quorum.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use pawl_cluster::counters::Counter;
use pawl_cluster::{AccessTarget, ClusterStatus, CopyState};
use pawl_proto::{
    ContendedDocument, CopyId, CopyStats, Index, Level, Member, NodeId, NodeStats, ShardConfig,
};
use serde_json::{Value, json};

use super::health::color_name;
use super::{health_reasons, nodes};
use crate::http::context::Api;
use crate::http::wire::error::Result;
use crate::http::wire::request::Request;
use crate::http::wire::response::ApiResponse;

const MAX_CONFLICTS: usize = 10;

type CopyStatsById = BTreeMap<CopyId, CopyStats>;

pub(crate) async fn get(api: &Api, mut request: Request<'_>) -> Result<ApiResponse> {
    request.finish_without_body()?;
    let node_stats = api.client.collect_stats().await?;
    let status = api.client.local_status().await?;
    let copies =
        node_stats.values().flat_map(|it| &it.copies).map(|it| (it.copy, it.clone())).collect();
    let mut members: Vec<&Member> = status.catalog.members.values().collect();
    members.sort_by_key(|member| &member.info.name);
    let indices: Vec<&Index> = status.catalog.indices().collect();
    Ok(ApiResponse::ok(&json!({
        "version": env!("CARGO_PKG_VERSION"),
        "seen_from": api.client.node_info().name,
        "is_dev": api.settings.is_dev,
        "status": color_name(status.color()),
        "reasons": health_reasons::describe_all(&status, &indices),
        "nodes": members.iter().map(|it| node_to_json(&status, it, node_stats.get(&it.info.id))).collect::<Value>(),
        "indices": indices.iter().map(|it| index_to_json(&status, it, &copies)).collect::<Value>(),
        "conflicts": top_conflicts(api, &status, &node_stats),
        "leases": status.leases.leases,
        "waiters": status.leases.waiters,
    })))
}

/// Counts an index's documents, including lock documents. Returns `None` if any primary has not
/// reported its statistics.
pub(super) fn document_count(
    status: &ClusterStatus,
    index: &Index,
    copies: &CopyStatsById,
) -> Option<u64> {
    let locks = status.lock_documents.get(&index.id).copied().unwrap_or(0);
    index
        .shards
        .iter()
        .try_fold(locks, |sum, shard| Some(sum + copies.get(&shard.primary.copy)?.docs))
}

fn node_to_json(status: &ClusterStatus, member: &Member, stats: Option<&NodeStats>) -> Value {
    let counts = stats.map(|stats| {
        let count = |counter: Counter| stats.counters.get(counter.name());
        json!({
            "reads": count(Counter::Reads),
            "writes": count(Counter::Writes),
            "conflicts": count(Counter::Conflicts),
            "searches": count(Counter::Searches),
            "locks": count(Counter::LocksGranted),
        })
    });
    json!({
        "name": member.info.name,
        "http": member.info.http_address,
        "boot": member.info.incarnation.0,
        "state": nodes::state(status, member),
        "leads": status.leader == Some(member.info.id),
        "votes": status.voters.contains(&member.info.id),
        "disk_full": stats.is_some_and(|it| it.disk_full),
        "counts": counts,
    })
}

fn index_to_json(status: &ClusterStatus, index: &Index, copies: &CopyStatsById) -> Value {
    json!({
        "name": index.name,
        "status": color_name(status.index_color(index)),
        "documents": document_count(status, index, copies),
        "shards": index.shards.iter().map(|it| shard(status, it, copies)).collect::<Value>(),
    })
}

fn shard(status: &ClusterStatus, shard: &ShardConfig, copies: &CopyStatsById) -> Value {
    let lags = copies.get(&shard.primary.copy).map_or(&[][..], |primary| &primary.lags);
    let rendered = shard.assigned.iter().map(|copy| {
        json!({
            "node": status.catalog.members.get(&copy.node).map(|it| &it.info.name),
            "state": match status.copy_state(shard, copy) {
                CopyState::Started if *copy == shard.primary && status.is_serving(shard) => "primary",
                CopyState::Started => "replica",
                CopyState::Initializing => "catching up",
                CopyState::Down => "down",
            },
            "lag": lags.iter().find(|lag| lag.copy == copy.copy).map(|lag| lag.entries),
        })
    });
    json!({ "term": shard.term.0, "copies": rendered.collect::<Value>() })
}

/// Lists the documents with the most version conflicts. Ids are user data, so the list includes
/// only indices that the caller may read.
fn top_conflicts(
    api: &Api,
    status: &ClusterStatus,
    node_stats: &BTreeMap<NodeId, NodeStats>,
) -> Value {
    let mut counts: BTreeMap<(&str, &str, &str), u64> = BTreeMap::new();
    for ContendedDocument { index, doc_type, id, conflicts } in
        node_stats.values().flat_map(|it| &it.contended)
    {
        if let Some(index) = status.catalog.index(*index)
            && api.client.allows(AccessTarget::Index(&index.name), Level::Read)
        {
            *counts.entry((&index.name, doc_type, id)).or_default() += conflicts;
        }
    }
    let mut ranked: Vec<_> = counts.into_iter().collect();
    ranked.sort_by_key(|(_, count)| Reverse(*count));
    let render = |((index, doc_type, id), count)| json!({ "index": index, "type": doc_type, "id": id, "count": count });
    ranked.into_iter().take(MAX_CONFLICTS).map(render).collect()
}
