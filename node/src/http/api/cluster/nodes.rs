//! `_nodes`: the selection and description of nodes, and the removal of a node.

use hyper::StatusCode;
use pawl_cluster::ClusterStatus;
use pawl_cluster::limits::MAX_BODY_BYTES;
use pawl_cluster::search::matches_pattern;
use pawl_proto::admin_request::Change;
use pawl_proto::{Member, NodeId, NodeInfo, RemoveMember};
use serde_json::{Map, Value, json};

use super::health;
use super::identity::{CLUSTER_NAME, UNKNOWN};
use super::stats::{Metrics, process};
use crate::http::context::Api;
use crate::http::wire::admin::{self, QUORUM_TIMEOUT};
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::request::Request;
use crate::http::wire::response::ApiResponse;

/// The sections of `_nodes`. Those that do not apply to Pawl return nothing.
const INFO_METRICS: &str = "http os process plugins settings jvm thread_pool transport ingest \
    aggregations indices search_pipelines remote_cluster_server network clear _none";

/// Describes nodes. A single segment after `/_nodes` is either a selector or a list of sections.
pub(crate) async fn info(
    api: &Api,
    mut request: Request<'_>,
    selector: &str,
    metrics: Option<&str>,
) -> Result<ApiResponse> {
    let (selector, metrics) = match Metrics::parse(Some(selector), INFO_METRICS, &request) {
        Ok(sections) if metrics.is_none() => ("_all", sections),
        _ => (selector, Metrics::parse(metrics, INFO_METRICS, &request)?),
    };
    request.params.admin_timeout()?;
    request.params.flag("flat_settings")?;
    request.finish_without_body()?;

    let status = api.client.local_status().await?;
    let selected = select(api, &status, selector)?;
    // A client that sniffs for addresses must not wait for other nodes.
    let needs_usage = metrics.includes("os") || metrics.includes("process");
    let asked = selected.iter().map(|info| info.id).filter(|_| needs_usage).collect();
    let usage = api.client.collect_usage(asked, QUORUM_TIMEOUT).await;
    Ok(render(&selected, |info| {
        status.running.get(&info.id)?;
        let mut node = to_json(api, &request, info);
        node["build_flavor"] = "default".into();
        node["build_type"] = UNKNOWN.into();
        node["build_hash"] = UNKNOWN.into();
        node["transport_version"] = pawl_proto::WIRE_FORMAT.into();
        node["index_version"] = pawl_proto::DISK_FORMAT.into();
        node["component_versions"] = json!({});
        node["http"] = json!({
            "bound_address": [info.http_address],
            "publish_address": info.http_address,
            "max_content_length_in_bytes": MAX_BODY_BYTES,
        });
        if metrics.includes("plugins") {
            node["plugins"] = json!([]);
            node["modules"] = json!([]);
        }
        let process = usage.get(&info.id).and_then(|usage| usage.process.as_ref());
        let sections = process.into_iter().flat_map(process::info_sections);
        for (name, section) in sections.filter(|(name, _)| metrics.includes(name)) {
            node[name] = section;
        }
        Some(node)
    }))
}

/// Removes a node from the cluster. A running node first hands over its copies, and then stops
/// itself.
pub(crate) async fn remove(api: &Api, mut request: Request<'_>, name: &str) -> Result<ApiResponse> {
    let timeout = request.params.admin_timeout()?;
    let force = request.params.flag("force")?.unwrap_or(false);
    request.finish_without_body()?;

    let status = api.client.status(timeout).await?;
    let member = status.catalog.members.values().find(|member| is_named(member, name));
    let node =
        member.ok_or_else(|| ApiError::not_found(format!("no node is named [{name}]")))?.info.id;
    let drain = status.running.contains(&node);
    if !drain && !force {
        check_no_data_loss(&status, node, name)?;
    }

    let applied =
        api.client.change(Change::RemoveMember(RemoveMember { node, drain }), timeout).await?;
    admin::acknowledged(applied, |_| None)?;

    // Wait for the removal, unless this node is the one being removed: it would stop before it
    // could respond.
    let is_gone = |status: &ClusterStatus| {
        !status.catalog.members.contains_key(&node) && !status.voters.contains(&node)
    };
    let removed = node != api.client.node_info().id
        && matches!(health::wait_until(api, timeout, is_gone).await, Ok((_, true)));
    let status = if removed { StatusCode::OK } else { StatusCode::ACCEPTED };
    Ok(ApiResponse::json(status, &json!({ "acknowledged": true, "removed": removed })))
}

/// Rejects the removal of a node that holds the only in-sync copy of a shard.
fn check_no_data_loss(status: &ClusterStatus, node: NodeId, name: &str) -> Result<()> {
    for (partition, index, shard) in status.catalog.shards() {
        let mut holders =
            shard.in_sync.iter().filter(|copy| shard.assigned.contains(copy)).peekable();
        if holders.peek().is_some() && holders.all(|copy| copy.node == node) {
            let shard = format!("[{}][{}]", index.name, partition.shard.unwrap_or(0));
            let reason = format!(
                "node [{name}] is down and has the only in-sync copy of {shard}; \
                 use force=true to remove it anyway and lose that copy"
            );
            return Err(ApiError::new(StatusCode::CONFLICT, "illegal_state_exception", reason));
        }
    }
    Ok(())
}

/// Returns the members that `selector` matches.
pub(super) fn select<'a>(
    api: &Api,
    status: &'a ClusterStatus,
    selector: &str,
) -> Result<Vec<&'a NodeInfo>> {
    let names: Vec<&str> = selector.split(',').map(str::trim).collect();
    let members = || status.catalog.members.values();
    let selects = |name: &str, member: &Member| match name {
        "_all" => true,
        "_local" => member.info.id == api.client.node_info().id,
        "_master" | "_cluster_manager" => status.leader == Some(member.info.id),
        _ => {
            let candidates = [&member.info.name, host(&member.info)];
            is_named(member, name) || candidates.iter().any(|text| matches_pattern(name, text))
        }
    };
    let is_unsupported = |name: &str| match name {
        "_all" | "_local" | "_master" | "_cluster_manager" => false,
        _ if members().any(|member| selects(name, member)) => false,
        // Other APIs and attribute selectors, such as `_shutdown` and `data:true`.
        _ => name.starts_with('_') || name.contains(':'),
    };
    if let Some(name) = names.iter().find(|name| is_unsupported(name)) {
        return Err(ApiError::unsupported(format!("[{name}] under [/_nodes]")));
    }

    let selected = members().filter(|member| names.iter().any(|name| selects(name, member)));
    Ok(selected.map(|member| &member.info).collect())
}

/// Responds with the `selected` nodes. `render` returns `None` for a node that is down, which then
/// counts as failed.
pub(super) fn render(
    selected: &[&NodeInfo],
    render: impl Fn(&NodeInfo) -> Option<Value>,
) -> ApiResponse {
    let nodes: Map<String, Value> =
        selected.iter().filter_map(|info| Some((info.id.to_string(), render(info)?))).collect();
    let counts = counts(selected.len(), nodes.len());
    ApiResponse::ok(&json!({ "_nodes": counts, "cluster_name": CLUSTER_NAME, "nodes": nodes }))
}

pub(super) fn counts(total: usize, successful: usize) -> Value {
    json!({ "total": total, "successful": successful, "failed": total - successful })
}

fn is_named(member: &Member, name: &str) -> bool {
    member.info.name == name || member.info.id.to_string() == name
}

pub(super) fn to_json(api: &Api, request: &Request<'_>, info: &NodeInfo) -> Value {
    json!({
        "name": info.name,
        "transport_address": info.transport_address,
        "host": host(info),
        "ip": host(info),
        "version": api.reported_version(request.head),
        "roles": ["data", "master"],
        "http_address": info.http_address,
        "attributes": {},
    })
}

pub(crate) fn host(info: &NodeInfo) -> &str {
    crate::address::host(&info.transport_address)
}

pub(crate) fn state(status: &ClusterStatus, member: &Member) -> &'static str {
    match status.running.contains(&member.info.id) {
        true if member.leaving => "leaving",
        true => "up",
        false => "down",
    }
}
