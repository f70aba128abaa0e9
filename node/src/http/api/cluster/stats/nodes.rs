//! `_nodes/stats`: Elasticsearch's sections for each node, and Pawl's own counters.

use std::collections::BTreeSet;

use pawl_cluster::ClusterStatus;
use pawl_cluster::counters::Counter;
use pawl_proto::NodeId;
use serde_json::{Value, json};

use super::{Metrics, Reports, Totals, ignore_detail_params, process};
use crate::http::api::cluster::nodes;
use crate::http::context::Api;
use crate::http::wire::error::Result;
use crate::http::wire::request::Request;
use crate::http::wire::response::ApiResponse;

/// The metrics of Elasticsearch and OpenSearch. Those that do not apply to Pawl return no section.
const NODE_METRICS: &str = "indices os process jvm fs thread_pool transport http breaker script \
    discovery ingest adaptive_selection script_cache indexing_pressure repositories allocations";

/// The memory that the sections of one index or copy take while the response is built.
const ENTRY_BYTES: usize = 8 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Level {
    Node,
    Indices,
    Shards,
}

pub(crate) async fn get(
    api: &Api,
    mut request: Request<'_>,
    selector: &str,
    metrics: Option<&str>,
    index_metrics: Option<&str>,
) -> Result<ApiResponse> {
    let own_sections: BTreeSet<&str> =
        Counter::ALL.iter().filter_map(|it| it.name().split('.').next()).collect();
    let known = own_sections.iter().fold(NODE_METRICS.to_owned(), |known, it| known + " " + it);
    let metrics = Metrics::parse(metrics, &known, &request)?;
    let index_metrics = Metrics::parse_for_indices(index_metrics, &request)?;
    request.params.admin_timeout()?;
    let levels = [("node", Level::Node), ("indices", Level::Indices), ("shards", Level::Shards)];
    let level = request.params.choice("level", &levels)?.unwrap_or(Level::Node);
    ignore_detail_params(&mut request)?;
    request.finish_without_body()?;

    let status = api.client.local_status().await?;
    let selected = nodes::select(api, &status, selector)?;
    let reports = Reports::collect(api, &status).await?;
    if level != Level::Node {
        request.reservation.grow(reports.docs.len() * ENTRY_BYTES)?;
    }
    let now_ms = api.client.wall_ms();
    Ok(nodes::render(&selected, |info| {
        let (stats, usage) = reports.nodes.get(&info.id)?;
        let mut node = nodes::to_json(api, &request, info);
        node["timestamp"] = now_ms.into();
        if metrics.includes("indices") {
            node["indices"] = indices_section(&status, &reports, info.id, level, &index_metrics);
        }
        let sections = usage.process.iter().flat_map(|it| process::stats_sections(it, now_ms));
        for (name, section) in sections.filter(|(name, _)| metrics.includes(name)) {
            node[name] = section;
        }
        for (name, count) in &stats.counters {
            if let Some((section, name)) = name.split_once('.')
                && metrics.includes(section)
                && (node[section].is_null() || node[section].is_object())
            {
                node[section][name] = (*count).into();
            }
        }
        Some(node)
    }))
}

fn indices_section(
    status: &ClusterStatus,
    reports: &Reports,
    node: NodeId,
    level: Level,
    metrics: &Metrics,
) -> Value {
    let indices = status.catalog.indices();
    let indices: Vec<_> =
        indices.filter_map(|index| Some((index, reports.index_on_node(index, node)?))).collect();
    let mut section = indices.iter().map(|(_, totals)| *totals).sum::<Totals>().to_json(metrics);
    match level {
        Level::Node => {}
        Level::Indices => {
            section["indices"] = indices
                .iter()
                .map(|(index, totals)| (&index.name, totals.to_json(metrics)))
                .collect();
        }
        Level::Shards => {
            let entries = indices.iter().map(|(index, _)| {
                let copies = (0..).zip(&index.shards).filter_map(|(number, shard)| {
                    let placement = shard.assigned.iter().find(|copy| copy.node == node)?;
                    let partition = index.partition(number);
                    let totals = reports.copy(partition, placement)?;
                    Some(json!({ number.to_string(): totals.to_json(metrics) }))
                });
                (&index.name, copies.collect::<Value>())
            });
            section["shards"] = entries.collect();
        }
    }
    section
}
