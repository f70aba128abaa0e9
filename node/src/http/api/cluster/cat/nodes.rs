//! The tables of the nodes and of the Raft leader.

use pawl_cluster::ClusterStatus;

use super::cell::{Cell, Row};
use super::layout::{Column, Layout};
use crate::http::api::cluster::nodes::{host, state};
use crate::http::context::Api;
use crate::http::wire::admin::QUORUM_TIMEOUT;

pub(super) const NODE_COLUMNS: &[Column] = &[
    Column::new("id", "nodeId", "the id of the node"),
    Column::new("ip", "i", "its host"),
    Column::new("http", "http_address", "its address for clients"),
    Column::new("node.role", "r,role,nodeRole", "d for data, and m if it votes in Raft"),
    Column::new("master", "m,cluster_manager", "* for the Raft leader"),
    Column::new("state", "", "whether it is up"),
    Column::new("name", "n", "its name"),
    Column::new("pid", "p", "the id of its process").optional(),
    Column::new("uptime", "u", "how long it has been running").optional(),
    Column::new("disk.total", "dt,diskTotal", "the size of its file system").optional(),
    Column::new("disk.used", "du,diskUsed", "the space in use there").optional(),
    Column::new("disk.avail", "d,da,disk,diskAvail", "the space that it may still use").optional(),
];

pub(super) const MASTER_COLUMNS: &[Column] = &[
    Column::new("id", "", "the id of the Raft leader"),
    Column::new("host", "h", "its host"),
    Column::new("ip", "", "the same"),
    Column::new("node", "n", "its name"),
];

pub(super) async fn nodes(api: &Api, status: &ClusterStatus, layout: &Layout) -> Vec<Row> {
    let needs_usage = layout.uses(&["pid", "uptime", "disk.*"]);
    let asked = status.running.iter().copied().filter(|_| needs_usage).collect();
    let usage = api.client.collect_usage(asked, QUORUM_TIMEOUT).await;

    let mut members: Vec<_> = status.catalog.members.values().collect();
    members.sort_by_key(|member| &member.info.name);
    let rows = members.into_iter().map(|member| {
        let node = &member.info;
        let process = usage.get(&node.id).and_then(|it| it.process.as_ref());
        let disk = process.and_then(|it| it.disk.as_ref());
        vec![
            Cell::text(node.id),
            Cell::text(host(node)),
            Cell::text(&node.http_address),
            Cell::text(if status.voters.contains(&node.id) { "dm" } else { "d" }),
            Cell::text(if status.leader == Some(node.id) { "*" } else { "-" }),
            Cell::text(state(status, member)),
            Cell::text(&node.name),
            process.map(|it| Cell::number(it.pid)).into(),
            process.map(|it| Cell::Millis(it.uptime_ms)).into(),
            disk.map(|it| Cell::Bytes(it.total_bytes)).into(),
            disk.map(|it| Cell::Bytes(it.total_bytes.saturating_sub(it.free_bytes))).into(),
            disk.map(|it| Cell::Bytes(it.available_bytes)).into(),
        ]
    });
    rows.collect()
}

pub(super) fn master(status: &ClusterStatus) -> Row {
    let leader = status.leader.and_then(|id| status.catalog.members.get(&id)).map(|it| &it.info);
    vec![
        Cell::text_or_dash(leader.map(|it| it.id)),
        Cell::text_or_dash(leader.map(host)),
        Cell::text_or_dash(leader.map(host)),
        Cell::text_or_dash(leader.map(|it| &it.name)),
    ]
}
