//! `/` and `_nodes`: who the nodes are, what they have done, and removing one.

use hyper::StatusCode;
use pawl_cluster::Status;
use pawl_cluster::search::matches_pattern;
use pawl_proto::admin_request::Change;
use pawl_proto::{Member, NodeId, Profile, RemoveMember, Stats};
use serde_json::{Map, Value, json};

use super::error::{ApiError, Result};
use super::reply::Reply;
use super::request::Request;
use super::{Api, health, indices};

pub(super) const CLUSTER_NAME: &str = "pawl";
/// What clients are told, since they pick their behaviour by it.
const ELASTICSEARCH_VERSION: &str = "8.15.0";

pub(super) fn root(api: &Api, mut request: Request<'_>) -> Result<Reply> {
    request.finish_without_body()?;
    Ok(Reply::ok(&json!({
        "name": api.client.profile().name,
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

pub(super) async fn info(api: &Api, mut request: Request<'_>, which: &str) -> Result<Reply> {
    request.params.admin_timeout()?;
    request.finish_without_body()?;
    let status = api.client.local_status().await?;
    let running =
        |profile: &Profile| status.running.contains(&profile.id).then(|| describe(profile));
    listing(api, &status, which, running)
}

pub(super) async fn stats(api: &Api, mut request: Request<'_>, which: &str) -> Result<Reply> {
    request.params.admin_timeout()?;
    request.finish_without_body()?;
    let survey = api.client.survey().await?;
    listing(api, &api.client.local_status().await?, which, |profile| {
        let Stats { counters, copies, .. } = survey.get(&profile.id)?;
        let mut node = describe(profile);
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

/// Removes a node. One that is up first hands over its copies, and then stops by itself.
pub(super) async fn remove(api: &Api, mut request: Request<'_>, name: &str) -> Result<Reply> {
    let timeout = request.params.admin_timeout()?;
    let force = request.params.flag("force")?.unwrap_or(false);
    request.finish_without_body()?;
    let status = api.client.status(timeout).await?;
    let member = status.catalog.members.values().find(|member| is_named(member, name));
    let node =
        member.ok_or_else(|| ApiError::not_found(format!("no node is named [{name}]")))?.profile.id;
    let drain = status.running.contains(&node);
    if !drain && !force {
        check_nothing_is_lost(&status, node, name)?;
    }
    let applied =
        api.client.change(Change::RemoveMember(RemoveMember { node, drain }), timeout).await?;
    indices::acknowledged(applied, |_| None)?;
    // A node that removes itself will have stopped by the time that it could say so.
    let is_gone = |status: &Status| {
        !status.catalog.members.contains_key(&node) && !status.voters.contains(&node)
    };
    let removed = node != api.client.profile().id
        && matches!(health::wait(api, timeout, is_gone).await, Ok((_, true)));
    let status = if removed { StatusCode::OK } else { StatusCode::ACCEPTED };
    Ok(Reply::json(status, &json!({ "acknowledged": true, "removed": removed })))
}

fn check_nothing_is_lost(status: &Status, node: NodeId, name: &str) -> Result<()> {
    for (lane, index, shard) in status.catalog.shards() {
        let mut holders =
            shard.in_sync.iter().filter(|copy| shard.assigned.contains(copy)).peekable();
        if holders.peek().is_some() && holders.all(|copy| copy.node == node) {
            let shard = format!("[{}][{}]", index.name, lane.shard.unwrap_or(0));
            let reason = format!(
                "node [{name}] is down and has the only in-sync copy of {shard}; \
                 force=true gives it up"
            );
            return Err(ApiError::new(StatusCode::CONFLICT, "illegal_state_exception", reason));
        }
    }
    Ok(())
}

/// The nodes that `which` names, as `describe` shows them. It returns nothing for one that is down.
fn listing(
    api: &Api,
    status: &Status,
    which: &str,
    describe: impl Fn(&Profile) -> Option<Value>,
) -> Result<Reply> {
    let names: Vec<&str> = which.split(',').map(str::trim).collect();
    let members = || status.catalog.members.values();
    let selects = |name: &str, member: &Member| match name {
        "_all" => true,
        "_local" => member.profile.id == api.client.profile().id,
        "_master" | "_cluster_manager" => status.leader == Some(member.profile.id),
        _ => {
            let texts = [&member.profile.name, host(&member.profile)];
            is_named(member, name) || texts.iter().any(|text| matches_pattern(name, text))
        }
    };
    let is_unsupported = |name: &str| match name {
        "_all" | "_local" | "_master" | "_cluster_manager" => false,
        _ if members().any(|member| selects(name, member)) => false,
        // Such as `_shutdown` and `data:true`.
        _ => name.starts_with('_') || name.contains(':'),
    };
    if let Some(name) = names.iter().find(|name| is_unsupported(name)) {
        return Err(ApiError::unsupported(format!("[{name}] under [/_nodes]")));
    }
    let picked = members().filter(|member| names.iter().any(|name| selects(name, member)));
    let picked: Vec<&Profile> = picked.map(|member| &member.profile).collect();
    let nodes: Map<String, Value> = picked
        .iter()
        .filter_map(|profile| Some((profile.id.to_string(), describe(profile)?)))
        .collect();
    let (total, successful) = (picked.len(), nodes.len());
    let counts = json!({ "total": total, "successful": successful, "failed": total - successful });
    Ok(Reply::ok(&json!({ "_nodes": counts, "cluster_name": CLUSTER_NAME, "nodes": nodes })))
}

fn is_named(member: &Member, name: &str) -> bool {
    member.profile.name == name || member.profile.id.to_string() == name
}

fn describe(profile: &Profile) -> Value {
    json!({
        "name": profile.name,
        "transport_address": profile.transport_address,
        "host": host(profile),
        "version": ELASTICSEARCH_VERSION,
        "roles": ["data", "master"],
        "http_address": profile.http_address,
        "http": { "publish_address": profile.http_address },
    })
}

pub(super) fn host(profile: &Profile) -> &str {
    crate::address::host(&profile.transport_address)
}

pub(super) fn state(status: &Status, member: &Member) -> &'static str {
    match status.running.contains(&member.profile.id) {
        true if member.leaving => "leaving",
        true => "up",
        false => "down",
    }
}
