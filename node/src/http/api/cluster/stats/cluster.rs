//! `_cluster/stats`: a summary of all indices, and of the selected nodes.

use std::collections::BTreeMap;

use pawl_cluster::ClusterStatus;
use pawl_proto::{NodeInfo, ProcessUsage, ResourceUsage};
use serde_json::{Value, json};

use super::{IndexStatistics, Reports, Totals, process};
use crate::http::api::cluster::health::{color_name, recent_status};
use crate::http::api::cluster::{identity, nodes};
use crate::http::context::Api;
use crate::http::wire::error::Result;
use crate::http::wire::request::Request;
use crate::http::wire::response::ApiResponse;

pub(crate) async fn get(
    api: &Api,
    mut request: Request<'_>,
    selector: &str,
) -> Result<ApiResponse> {
    let timeout = request.params.admin_timeout()?;
    request.params.flag("include_remotes")?;
    request.params.flag("flat_settings")?;
    request.finish_without_body()?;

    let status = recent_status(api, timeout).await?;
    let selected = nodes::select(api, &status, selector)?;
    let mut reports = Reports::collect(api, &status).await?;
    reports.usage.retain(|(node, _), _| selected.iter().any(|info| info.id == *node));
    let processes: Vec<(&NodeInfo, Option<&ProcessUsage>)> = selected
        .iter()
        .filter_map(|info| Some((*info, reports.nodes.get(&info.id)?.1.process.as_ref())))
        .collect();

    // Typed clients require the sections about snapshots and remote clusters, which Pawl lacks.
    Ok(ApiResponse::ok(&json!({
        "_nodes": nodes::counts(selected.len(), processes.len()),
        "cluster_name": identity::CLUSTER_NAME,
        "cluster_uuid": identity::cluster_uuid(&status.catalog),
        "timestamp": api.client.wall_ms(),
        "status": color_name(status.color()),
        "indices": indices_section(&status, &reports),
        "nodes": nodes_section(&status, &processes, &api.reported_version(request.head)),
        "repositories": {},
        "snapshots": {
            "current_counts": {
                "snapshots": 0, "shard_snapshots": 0, "snapshot_deletions": 0,
                "concurrent_operations": 0, "cleanups": 0,
            },
            "repositories": {},
        },
        "ccs": {
            "_search": {
                "total": 0, "success": 0, "skipped": 0, "took": { "max": 0, "avg": 0, "p90": 0 },
                "remotes_per_search_max": 0, "remotes_per_search_avg": 0,
                "failure_reasons": {}, "features": {}, "clients": {}, "clusters": {},
            },
        },
    })))
}

fn indices_section(status: &ClusterStatus, reports: &Reports) -> Value {
    let indices: Vec<IndexStatistics> =
        status.catalog.indices().map(|index| reports.index(status, index)).collect();
    let primaries: Totals = indices.iter().map(IndexStatistics::primaries).sum();
    let total: Totals = indices.iter().map(IndexStatistics::total).sum();
    let copies = || indices.iter().flat_map(IndexStatistics::copies);
    let copy_count = copies().count();
    let primary_count = copies().filter(|copy| copy.is_primary).count();
    let mut shards = json!({ "total": copy_count, "primaries": primary_count });
    if primary_count > 0 {
        shards["replication"] = ((copy_count - primary_count) as f64 / primary_count as f64).into();
    }

    // Typed clients require the sections after `search`, for structures that Pawl lacks.
    json!({
        "count": indices.len(),
        "shards": shards,
        "docs": primaries.section("docs"),
        "store": total.section("store"),
        "segments": total.section("segments"),
        "search": {
            "total": total.query_count(),
            "queries": {}, "rescorers": {}, "sections": {}, "retrievers": {}, "extended": {},
        },
        "fielddata": { "memory_size_in_bytes": 0, "global_ordinals": { "build_time_in_millis": 0 } },
        "query_cache": {
            "memory_size_in_bytes": 0, "total_count": 0, "hit_count": 0, "miss_count": 0,
            "cache_size": 0, "cache_count": 0, "evictions": 0,
        },
        "completion": { "size_in_bytes": 0 },
        "dense_vector": { "value_count": 0 },
        "sparse_vector": { "value_count": 0 },
    })
}

fn nodes_section(
    status: &ClusterStatus,
    nodes: &[(&NodeInfo, Option<&ProcessUsage>)],
    version: &str,
) -> Value {
    let processes = || nodes.iter().filter_map(|(_, process)| *process);
    let resources = |figure: fn(&ResourceUsage) -> u64| {
        processes().filter_map(|it| it.resources.as_ref()).map(figure)
    };
    let sum = |figure| resources(figure).fold(0, u64::saturating_add);
    let open_files = || resources(|it| it.open_files);

    // Nodes on one host share its memory, its processors and, by assumption, its disk.
    let hosts: BTreeMap<&str, &ProcessUsage> =
        nodes.iter().filter_map(|(info, it)| Some((nodes::host(info), (*it)?))).collect();
    let memory = |bytes: fn(&ResourceUsage) -> u64| {
        hosts
            .values()
            .filter_map(|it| it.resources.as_ref())
            .map(bytes)
            .fold(0, u64::saturating_add)
    };
    let processors: u64 = hosts.values().map(|it| u64::from(it.processors)).sum();
    let mut os_counts = BTreeMap::<&str, usize>::new();
    processes().for_each(|it| *os_counts.entry(&it.os_name).or_default() += 1);
    let os_names = |key: &str| -> Value {
        os_counts.iter().map(|(name, count)| json!({ key: name, "count": count })).collect()
    };

    let voters = nodes.iter().filter(|(info, _)| status.voters.contains(&info.id)).count();
    json!({
        "count": {
            "total": nodes.len(), "data": nodes.len(), "master": voters, "coordinating_only": 0,
            "data_cold": 0, "data_content": 0, "data_hot": 0, "data_warm": 0, "ingest": 0, "ml": 0,
            "remote_cluster_client": 0, "transform": 0, "voting_only": 0,
        },
        "versions": [version],
        "os": {
            "available_processors": processors,
            "allocated_processors": processors,
            "names": os_names("name"),
            "pretty_names": os_names("pretty_name"),
            "mem": process::memory(memory(|it| it.total_memory_bytes), memory(|it| it.free_memory_bytes)),
        },
        "process": {
            "cpu": { "percent": sum(|it| it.cpu_percent.into()) },
            // Elasticsearch also reports -1 if the operating system does not tell.
            "open_file_descriptors": {
                "min": open_files().min().map_or(json!(-1), Value::from),
                "max": open_files().max().map_or(json!(-1), Value::from),
                "avg": sum(|it| it.open_files) / open_files().count().max(1) as u64,
            },
        },
        "jvm": {
            "max_uptime_in_millis": processes().map(|it| it.uptime_ms).max().unwrap_or(0),
            "versions": [],
            "mem": { "heap_used_in_bytes": 0, "heap_max_in_bytes": 0 },
            "threads": sum(|it| it.threads),
        },
        "fs": process::space(hosts.values().filter_map(|it| it.disk.as_ref())),
        "plugins": [],
        "network_types": { "transport_types": {}, "http_types": {} },
        "discovery_types": {},
        "packaging_types": [],
        "ingest": { "number_of_pipelines": 0, "processor_stats": {} },
        "indexing_pressure": { "memory": {} },
    })
}
