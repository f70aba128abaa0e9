//! `_cat`: tables of nodes, indices and shards, as aligned text or as JSON.
//!
//! If there is no quorum, the tables show this node's last known state instead of failing, because
//! that is when an operator needs them most.

use std::collections::BTreeMap;

use pawl_cluster::{ClusterStatus, CopyState};
use pawl_proto::{CopyId, CopyStats, Index, Placement};
use serde_json::Value;

use super::health::color_name;
use super::{nodes, overview};
use crate::http::context::Api;
use crate::http::resolve::IndicesOptions;
use crate::http::wire::admin::QUORUM_TIMEOUT;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::request::Request;
use crate::http::wire::response::ApiResponse;

struct CatTable {
    columns: &'static [&'static str],
    rows: Vec<Vec<Option<String>>>,
}

pub(crate) async fn get(
    api: &Api,
    mut request: Request<'_>,
    table: &str,
    names: Option<&str>,
) -> Result<ApiResponse> {
    let params = &mut request.params;
    let as_json = params
        .choice("format", &[("json", true), ("text", false), ("txt", false)])?
        .unwrap_or(false);
    let with_header = params.flag("v")?.unwrap_or(false);
    let selected = params.text("h")?;
    let timeout = params.admin_timeout()?.min(QUORUM_TIMEOUT);
    let indices_options = IndicesOptions::from_wildcard_param(params)?;
    // These have no effect: the response is at least as fresh as a local one, and no column is a
    // size.
    params.ignore(&["local", "bytes"]);
    request.finish_without_body()?;
    if !matches!((table, names), ("nodes", None) | ("indices" | "shards", _)) {
        return Err(ApiError::unsupported(format!("[{}]", request.head.uri.path())));
    }

    let status = match api.client.status(timeout).await {
        Ok(status) => status,
        Err(_) => api.client.local_status().await?,
    };
    let indices = indices_options.resolve_indices(api, &status.catalog, names.unwrap_or("_all"))?;
    let table = match table {
        "indices" => index_table(&status, &indices, &copy_stats(api).await?),
        "shards" => shard_table(&status, &indices, &copy_stats(api).await?),
        _ => node_table(&status),
    };

    let position = |name: &str| {
        let position = table.columns.iter().position(|column| *column == name);
        position.ok_or_else(|| {
            ApiError::illegal_argument(format!(
                "unknown column [{name}], expected one of {:?}",
                table.columns
            ))
        })
    };
    let selected: Vec<usize> = match selected {
        Some(names) => names.split(',').map(position).collect::<Result<_>>()?,
        None => (0..table.columns.len()).collect(),
    };
    Ok(if as_json {
        ApiResponse::ok(&table.to_json(&selected))
    } else {
        ApiResponse::text(table.to_text(&selected, with_header))
    })
}

async fn copy_stats(api: &Api) -> Result<BTreeMap<CopyId, CopyStats>> {
    let node_stats = api.client.collect_stats().await?;
    Ok(node_stats
        .into_values()
        .flat_map(|stats| stats.copies)
        .map(|copy| (copy.copy, copy))
        .collect())
}

fn index_table(
    status: &ClusterStatus,
    indices: &[&Index],
    stats: &BTreeMap<CopyId, CopyStats>,
) -> CatTable {
    let row = |index: &&Index| {
        vec![
            cell(color_name(status.index_color(index))),
            cell("open"),
            cell(&index.name),
            cell(index.id),
            cell(index.shards.len()),
            cell(status.catalog.configured_copies(index) - 1),
            overview::document_count(status, index, stats).and_then(cell),
        ]
    };
    let columns = &["health", "status", "index", "uuid", "pri", "rep", "docs.count"];
    CatTable { columns, rows: indices.iter().map(row).collect() }
}

fn shard_table(
    status: &ClusterStatus,
    indices: &[&Index],
    stats: &BTreeMap<CopyId, CopyStats>,
) -> CatTable {
    let mut rows = Vec::new();
    for index in indices {
        for (number, shard) in index.shards.iter().enumerate() {
            let mut copies: Vec<Option<&Placement>> = shard.assigned.iter().map(Some).collect();
            copies.sort_by_key(|copy| *copy != Some(&shard.primary));
            copies.resize(copies.len().max(status.catalog.configured_copies(index)), None);
            rows.extend(copies.into_iter().map(|copy| {
                let state = match copy.map(|copy| status.copy_state(shard, copy)) {
                    Some(CopyState::Started) => "STARTED",
                    Some(CopyState::Initializing) => "INITIALIZING",
                    Some(CopyState::Down) | None => "UNASSIGNED",
                };
                let stats = copy.and_then(|copy| stats.get(&copy.copy));
                let node =
                    copy.and_then(|copy| status.catalog.members.get(&copy.node)).map(|it| &it.info);
                vec![
                    cell(&index.name),
                    cell(number),
                    cell(if copy == Some(&shard.primary) { "p" } else { "r" }),
                    cell(state),
                    stats.and_then(|stats| cell(stats.docs)),
                    cell(shard.term),
                    stats.and_then(|stats| cell(stats.durable)),
                    node.and_then(|node| cell(nodes::host(node))),
                    node.and_then(|node| cell(&node.name)),
                ]
            }));
        }
    }
    CatTable {
        columns: &["index", "shard", "prirep", "state", "docs", "term", "durable", "ip", "node"],
        rows,
    }
}

fn node_table(status: &ClusterStatus) -> CatTable {
    let mut members: Vec<_> = status.catalog.members.values().collect();
    members.sort_by_key(|member| &member.info.name);
    let rows = members.into_iter().map(|member| {
        let node = &member.info;
        vec![
            cell(node.id),
            cell(nodes::host(node)),
            cell(&node.http_address),
            cell(if status.voters.contains(&node.id) { "dm" } else { "d" }),
            cell(if status.leader == Some(node.id) { "*" } else { "-" }),
            cell(nodes::state(status, member)),
            cell(&node.name),
        ]
    });
    CatTable {
        columns: &["id", "ip", "http", "node.role", "master", "state", "name"],
        rows: rows.collect(),
    }
}

fn cell(value: impl ToString) -> Option<String> {
    Some(value.to_string())
}

impl CatTable {
    fn to_json(&self, selected: &[usize]) -> Value {
        let object = |row: &Vec<Option<String>>| -> Value {
            selected.iter().map(|&column| (self.columns[column], row[column].clone())).collect()
        };
        self.rows.iter().map(object).collect()
    }

    fn to_text(&self, selected: &[usize], with_header: bool) -> String {
        let header =
            with_header.then(|| selected.iter().map(|&column| self.columns[column]).collect());
        let rows = self
            .rows
            .iter()
            .map(|row| selected.iter().map(|&it| row[it].as_deref().unwrap_or("")).collect());
        let lines: Vec<Vec<&str>> = header.into_iter().chain(rows).collect();
        crate::columns::align(&lines, " ")
    }
}
