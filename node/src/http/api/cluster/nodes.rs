//! `/` and `_nodes`: node information, node statistics, and the removal of a node.

use hyper::StatusCode;
use pawl_cluster::ClusterStatus;
use pawl_cluster::search::matches_pattern;
use pawl_proto::admin_request::Change;
use pawl_proto::{Member, NodeId, NodeInfo, NodeStats, RemoveMember};
use serde_json::{Map, Value, json};

use super::health;
use crate::http::context::Api;
use crate::http::wire::admin;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::request::Request;
use crate::http::wire::response::ApiResponse;

pub(super) const CLUSTER_NAME: &str = "pawl";
/// The version reported to clients, which choose their behaviour by it.
const ELASTICSEARCH_VERSION: &str = "8.15.0";

pub(crate) fn root(api: &Api, mut request: Request<'_>) -> Result<ApiResponse> {
    request.finish_without_body()?;
    Ok(ApiResponse::ok(&json!({
        "name": api.client.node_info().name,
        "cluster_name": CLUSTER_NAME,
        "cluster_uuid": api.client.catalog().cluster.map_or("_na_".into(), |id| id.to_string()),
        "version": {
            "number": ELASTICSEARCH_VERSION,
            "build_flavor": "default",
            "product": "pawl",
            "pawl_version": env!("CARGO_PKG_VERSION"),
        },
        "tagline": "You Know, for Search",
    })))
}

pub(crate) async fn info(
    api: &Api,
    mut request: Request<'_>,
    selector: &str,
) -> Result<ApiResponse> {
    request.params.admin_timeout()?;
    request.finish_without_body()?;
    let status = api.client.local_status().await?;
    let running = |info: &NodeInfo| status.running.contains(&info.id).then(|| node_to_json(info));
    render_nodes(api, &status, selector, running)
}

pub(crate) async fn stats(
    api: &Api,
    mut request: Request<'_>,
    selector: &str,
) -> Result<ApiResponse> {
    request.params.admin_timeout()?;
    request.finish_without_body()?;
    let node_stats = api.client.collect_stats().await?;
    render_nodes(api, &api.client.local_status().await?, selector, |info| {
        let NodeStats { counters, copies, .. } = node_stats.get(&info.id)?;
        let mut node = node_to_json(info);
        node["indices"] =
            json!({ "docs": { "count": copies.iter().map(|copy| copy.docs).sum::<u64>() } });
        for (name, count) in counters {
            if let Some((section, name)) = name.split_once('.')
                && (node[section].is_null() || node[section].is_object())
            {
                node[section][name] = (*count).into();
            }
        }
        Some(node)
    })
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

/// Responds with the nodes that `selector` matches. `render` returns `None` for a node that is
/// down, which then counts as failed.
fn render_nodes(
    api: &Api,
    status: &ClusterStatus,
    selector: &str,
    render: impl Fn(&NodeInfo) -> Option<Value>,
) -> Result<ApiResponse> {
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
    let selected: Vec<&NodeInfo> = selected.map(|member| &member.info).collect();
    let nodes: Map<String, Value> =
        selected.iter().filter_map(|info| Some((info.id.to_string(), render(info)?))).collect();
    let (total, successful) = (selected.len(), nodes.len());
    let counts = json!({ "total": total, "successful": successful, "failed": total - successful });
    Ok(ApiResponse::ok(&json!({ "_nodes": counts, "cluster_name": CLUSTER_NAME, "nodes": nodes })))
}

fn is_named(member: &Member, name: &str) -> bool {
    member.info.name == name || member.info.id.to_string() == name
}

fn node_to_json(info: &NodeInfo) -> Value {
    json!({
        "name": info.name,
        "transport_address": info.transport_address,
        "host": host(info),
        "version": ELASTICSEARCH_VERSION,
        "roles": ["data", "master"],
        "http_address": info.http_address,
        "http": { "publish_address": info.http_address },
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
