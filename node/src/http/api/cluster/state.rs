//! `_cluster/state`: the members, the indices, and where their copies are.

use pawl_cluster::{ClusterStatus, CopyState};
use pawl_proto::{Index, Placement, ShardConfig};
use serde_json::{Map, Value, json};

use super::stats::Metrics;
use super::{identity, nodes};
use crate::http::context::Api;
use crate::http::resolve::IndicesOptions;
use crate::http::wire::error::Result;
use crate::http::wire::request::Request;
use crate::http::wire::response::ApiResponse;

/// Elasticsearch's metrics. Those that Pawl does not report return no section.
const METRICS: &str = "master_node cluster_manager_node nodes metadata routing_table routing_nodes \
    version blocks customs";

/// The memory that one copy's entry takes while the response is built.
const COPY_BYTES: usize = 1 << 10;
/// How many times its text a mapping takes as a tree.
const MAPPING_GROWTH: usize = 16;

pub(crate) async fn get(
    api: &Api,
    mut request: Request<'_>,
    metrics: Option<&str>,
    names: &str,
) -> Result<ApiResponse> {
    let metrics = Metrics::parse(metrics, METRICS, &request)?;
    let params = &mut request.params;
    let timeout = params.admin_timeout()?;
    let is_local = params.flag("local")?.unwrap_or(false);
    let is_flat = params.flag("flat_settings")?.unwrap_or(false);
    // Unlike other requests, this one skips a missing index by default.
    params.add_default("ignore_unavailable", "true");
    let indices_options = IndicesOptions::from_params(params)?;
    request.finish_without_body()?;

    let status = if is_local {
        api.client.local_status().await?
    } else {
        api.client.status(timeout).await?
    };
    let catalog = &status.catalog;
    let indices = indices_options.resolve_indices(api, catalog, names)?;
    let size = |index: &&Index| {
        MAPPING_GROWTH * index.mapping.len()
            + COPY_BYTES
                * (index.inferred.len() + index.shards.len() * catalog.configured_copies(index))
    };
    request.reservation.grow(indices.iter().map(size).sum())?;

    let uuid = identity::cluster_uuid(catalog);
    let mut body = json!({ "cluster_name": identity::CLUSTER_NAME, "cluster_uuid": uuid });
    for key in ["master_node", "cluster_manager_node"] {
        if metrics.includes(key) {
            body[key] = status.leader.map(|id| id.to_string()).into();
        }
    }
    if metrics.includes("nodes") {
        let running = catalog.members.values().filter(|it| status.running.contains(&it.info.id));
        let entries = running.map(|member| {
            let mut node = nodes::to_json(api, &request, &member.info);
            node["ephemeral_id"] = member.info.incarnation.to_string().into();
            (member.info.id.to_string(), node)
        });
        body["nodes"] = entries.collect();
    }
    if metrics.includes("metadata") {
        let scripts = catalog.scripts.iter();
        let scripts = scripts.map(|(id, it)| (id, json!({ "lang": it.lang, "source": it.source })));
        let indices = indices.iter().map(|it| (&it.name, index_metadata(&status, it, is_flat)));
        body["metadata"] = json!({
            "cluster_uuid": uuid,
            "indices": indices.collect::<Value>(),
            "stored_scripts": scripts.collect::<Value>(),
        });
    }
    if metrics.includes("routing_table") {
        let entry = |index: &&Index| {
            let shards =
                by_shard(index, |number, shard| routing(&status, index, number, shard).into());
            (index.name.clone(), json!({ "shards": shards }))
        };
        body["routing_table"] = json!({ "indices": indices.iter().map(entry).collect::<Value>() });
    }
    if metrics.includes("routing_nodes") {
        body["routing_nodes"] = routing_by_node(&status, &indices);
    }
    Ok(ApiResponse::ok(&body))
}

fn by_shard(index: &Index, render: impl Fn(usize, &ShardConfig) -> Value) -> Value {
    let shards = index.shards.iter().enumerate();
    shards.map(|(number, shard)| (number.to_string(), render(number, shard))).collect()
}

fn index_metadata(status: &ClusterStatus, index: &Index, is_flat: bool) -> Value {
    let mapping =
        status.catalog.write_mapping(index.id).map(|it| it.definition()).unwrap_or_default();
    let is_wrapped = mapping.is_empty() || pawl_cluster::search::is_typed_mapping(&mapping);
    json!({
        "state": "open",
        "settings": settings(status, index, is_flat),
        "mappings": if is_wrapped { mapping.into() } else { json!({ "_doc": mapping }) },
        "aliases": index.aliases.keys().collect::<Vec<_>>(),
        "primary_terms": by_shard(index, |_, shard| shard.term.0.into()),
        "in_sync_allocations": by_shard(index, |_, shard| {
            shard.in_sync.iter().map(|copy| copy.copy.to_string()).collect()
        }),
    })
}

fn settings(status: &ClusterStatus, index: &Index, is_flat: bool) -> Value {
    let computed = [
        ("number_of_shards", index.shards.len().to_string()),
        ("number_of_replicas", (status.catalog.configured_copies(index) - 1).to_string()),
        ("provided_name", index.name.clone()),
        ("creation_date", index.created_ms.to_string()),
        ("uuid", index.id.to_string()),
    ];
    let stored = index.settings.raw.iter().map(|(name, text)| (name.as_str(), text.clone()));
    let mut settings = Value::Object(Map::new());
    for (name, text) in stored.chain(computed) {
        let name = format!("index.{name}");
        let parts = name.splitn(if is_flat { 1 } else { usize::MAX }, '.');
        let setting = parts.fold(&mut settings, |parent, part| {
            if !parent.is_object() {
                *parent = Value::Object(Map::new());
            }
            &mut parent[part]
        });
        *setting = serde_json::from_str::<Vec<String>>(&text).map_or(text.into(), Value::from);
    }
    settings
}

/// Describes each copy that a shard should have, starting with the primary.
fn routing(
    status: &ClusterStatus,
    index: &Index,
    number: usize,
    shard: &ShardConfig,
) -> Vec<Value> {
    let mut copies: Vec<Option<&Placement>> = shard.assigned.iter().map(Some).collect();
    copies.sort_by_key(|copy| *copy != Some(&shard.primary));
    copies.resize(copies.len().max(status.catalog.configured_copies(index)), None);
    let entry = |copy: Option<&Placement>| {
        let (state, placed) = match copy.map(|copy| status.copy_state(shard, copy)) {
            Some(CopyState::Started) => ("STARTED", copy),
            Some(CopyState::Initializing) => ("INITIALIZING", copy),
            Some(CopyState::Down) | None => ("UNASSIGNED", None),
        };
        let mut entry = json!({
            "state": state,
            "primary": copy == Some(&shard.primary),
            "node": placed.map(|copy| copy.node.to_string()),
            "relocating_node": null,
            "shard": number,
            "index": index.name,
        });
        if let Some(copy) = placed {
            entry["allocation_id"] = json!({ "id": copy.copy.to_string() });
        }
        entry
    };
    copies.into_iter().map(entry).collect()
}

fn routing_by_node(status: &ClusterStatus, indices: &[&Index]) -> Value {
    let mut unassigned = Vec::new();
    let mut nodes: std::collections::BTreeMap<String, Vec<Value>> =
        status.running.iter().map(|node| (node.to_string(), Vec::new())).collect();
    for index in indices {
        for (number, shard) in index.shards.iter().enumerate() {
            for copy in routing(status, index, number, shard) {
                let node = copy["node"].as_str().and_then(|node| nodes.get_mut(node));
                node.unwrap_or(&mut unassigned).push(copy);
            }
        }
    }
    json!({ "unassigned": unassigned, "nodes": nodes })
}
