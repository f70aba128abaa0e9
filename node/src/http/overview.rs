//! `/_overview`: the cluster at a glance, for `pawl status` and the page. It needs no majority.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use pawl_cluster::counters::Counter;
use pawl_cluster::{CopyState, Object, Status};
use pawl_proto::{Contended, CopyId, CopyStats, Index, Level, Member, NodeId, Shard, Stats};
use serde_json::{Value, json};

use super::error::Result;
use super::health::color_name;
use super::reply::Reply;
use super::request::Request;
use super::{Api, concerns, nodes};

const SHOWN_CONFLICTS: usize = 10;

type Copies = BTreeMap<CopyId, CopyStats>;

pub(super) async fn get(api: &Api, mut request: Request<'_>) -> Result<Reply> {
    request.finish_without_body()?;
    let survey = api.client.survey().await?;
    let status = api.client.local_status().await?;
    let copies =
        survey.values().flat_map(|it| &it.copies).map(|it| (it.copy, it.clone())).collect();
    let mut members: Vec<&Member> = status.catalog.members.values().collect();
    members.sort_by_key(|member| &member.profile.name);
    let indices: Vec<&Index> = status.catalog.indices().collect();
    Ok(Reply::ok(&json!({
        "version": env!("CARGO_PKG_VERSION"),
        "seen_from": api.client.profile().name,
        "is_dev": api.settings.is_dev,
        "status": color_name(status.color()),
        "reasons": concerns::words(&status, &indices),
        "nodes": members.iter().map(|it| node(&status, it, survey.get(&it.profile.id))).collect::<Value>(),
        "indices": indices.iter().map(|it| index(&status, it, &copies)).collect::<Value>(),
        "conflicts": conflicts(api, &status, &survey),
        "leases": status.leases.leases,
        "waiters": status.leases.waiters,
    })))
}

/// Unknown while a primary does not answer.
pub(super) fn documents(status: &Status, index: &Index, copies: &Copies) -> Option<u64> {
    let locks = status.lock_documents.get(&index.id).copied().unwrap_or(0);
    index
        .shards
        .iter()
        .try_fold(locks, |sum, shard| Some(sum + copies.get(&shard.primary.copy)?.docs))
}

fn node(status: &Status, member: &Member, stats: Option<&Stats>) -> Value {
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
        "name": member.profile.name,
        "http": member.profile.http_address,
        "boot": member.profile.boot.0,
        "state": nodes::state(status, member),
        "leads": status.leader == Some(member.profile.id),
        "votes": status.voters.contains(&member.profile.id),
        "disk_full": stats.is_some_and(|it| it.disk_full),
        "counts": counts,
    })
}

fn index(status: &Status, index: &Index, copies: &Copies) -> Value {
    json!({
        "name": index.name,
        "status": color_name(status.index_color(index)),
        "documents": documents(status, index, copies),
        "shards": index.shards.iter().map(|it| shard(status, it, copies)).collect::<Value>(),
    })
}

fn shard(status: &Status, shard: &Shard, copies: &Copies) -> Value {
    let lags = copies.get(&shard.primary.copy).map_or(&[][..], |primary| &primary.lags);
    let shown = shard.assigned.iter().map(|copy| {
        json!({
            "node": status.catalog.members.get(&copy.node).map(|it| &it.profile.name),
            "state": match status.copy_state(shard, copy) {
                CopyState::Started if *copy == shard.primary && status.is_serving(shard) => "primary",
                CopyState::Started => "replica",
                CopyState::Initializing => "catching up",
                CopyState::Down => "down",
            },
            "lag": lags.iter().find(|lag| lag.copy == copy.copy).map(|lag| lag.entries),
        })
    });
    json!({ "term": shard.term.0, "copies": shown.collect::<Value>() })
}

/// An id is data, so only those of indices that the caller may read are shown.
fn conflicts(api: &Api, status: &Status, survey: &BTreeMap<NodeId, Stats>) -> Value {
    let mut counts: BTreeMap<(&str, &str, &str), u64> = BTreeMap::new();
    for Contended { index, doc_type, id, conflicts } in survey.values().flat_map(|it| &it.contended)
    {
        if let Some(index) = status.catalog.index(*index)
            && api.client.allows(Object::Index(&index.name), Level::Read)
        {
            *counts.entry((&index.name, doc_type, id)).or_default() += conflicts;
        }
    }
    let mut worst: Vec<_> = counts.into_iter().collect();
    worst.sort_by_key(|(_, count)| Reverse(*count));
    let show = |((index, doc_type, id), count)| json!({ "index": index, "type": doc_type, "id": id, "count": count });
    worst.into_iter().take(SHOWN_CONFLICTS).map(show).collect()
}
