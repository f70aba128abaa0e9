//! The tables that have a single row, which starts with the time.

use http_body_util::BodyExt;
use pawl_cluster::{ClusterStatus, CopyState};
use pawl_proto::Level;
use serde_json::Value;

use super::cell::{Cell, Row};
use super::layout::Column;
use crate::http::api::cluster::health::color_name;
use crate::http::api::cluster::identity::CLUSTER_NAME;
use crate::http::api::search;
use crate::http::context::Api;
use crate::http::wire::error::Result;
use crate::http::wire::request::Request;
use crate::http::wire::resource::UrlParts;

const EPOCH: Column = Column::new("epoch", "t,time", "Unix time, in seconds");
const TIMESTAMP: Column = Column::new("timestamp", "ts,hms,hhmmss", "the time of day in UTC");

pub(super) const COUNT_COLUMNS: &[Column] =
    &[EPOCH, TIMESTAMP, Column::new("count", "dc,docs.count,docsCount", "the number of documents")];

pub(super) const HEALTH_COLUMNS: &[Column] = &[
    EPOCH,
    TIMESTAMP,
    Column::new("cluster", "cl", "the name of the cluster"),
    Column::new("status", "st", "green, yellow or red"),
    Column::new("node.total", "nt,nodeTotal", "the nodes that are up"),
    Column::new("node.data", "nd,nodeData", "the same, since every node stores data"),
    Column::new(
        "discovered_cluster_manager",
        "dcm,dm,discovered_master",
        "whether Raft has a leader",
    ),
    Column::new("shards", "sh,shards.total,shardsTotal", "the active copies"),
    Column::new("pri", "p,shards.primary,shardsPrimary", "the active primaries"),
    Column::new("relo", "r,shards.relocating,shardsRelocating", "the copies being moved"),
    Column::new("init", "i,shards.initializing,shardsInitializing", "the copies being built"),
    Column::new("unassign", "u,shards.unassigned,shardsUnassigned", "the copies that are missing"),
    Column::new("pending_tasks", "pt,pendingTasks", "always 0, since changes are not queued"),
    Column::new("max_task_wait_time", "mtwt,maxTaskWaitTime", "always -, for the same reason"),
    Column::new("active_shards_percent", "asp,activeShardsPercent", "the share of active copies"),
];

/// Counts by searching, so that alias filters, blocks and privileges apply as they do to `_count`.
pub(super) async fn count(api: &Api, request: Request<'_>, names: &str) -> Result<Row> {
    let reader = Api { index_level: Some(Level::Read), ..api.clone() };
    let url = UrlParts { index: Some(names), ..UrlParts::default() };
    let Ok(body) = search::count(&reader, request, url).await?.into_http().collect().await;
    let body: Value = serde_json::from_slice(&body.to_bytes()).unwrap_or_default();
    Ok(with_time(api, [body["count"].as_u64().map(Cell::number).into()]))
}

pub(super) fn health(api: &Api, status: &ClusterStatus) -> Row {
    let catalog = &status.catalog;
    let color =
        catalog.indices().map(|it| status.index_color(it)).fold(status.raft_color(), Ord::min);
    let [mut desired, mut active, mut primaries, mut relocating, mut initializing] = [0; 5];
    for index in catalog.indices() {
        let copies = catalog.configured_copies(index);
        for shard in &index.shards {
            let started = status.started_copies(shard).min(copies);
            let states = shard.assigned.iter().map(|copy| status.copy_state(shard, copy));
            desired += copies;
            active += started;
            primaries += usize::from(status.is_serving(shard));
            relocating += shard.assigned.len().saturating_sub(copies);
            initializing +=
                states.filter(|it| *it == CopyState::Initializing).count().min(copies - started);
        }
    }
    let percent = if desired == 0 { 100.0 } else { 100.0 * active as f64 / desired as f64 };
    let cells = [
        Cell::text(CLUSTER_NAME),
        Cell::text(color_name(color)),
        Cell::number(status.running.len()),
        Cell::number(status.running.len()),
        Cell::text(status.leader.is_some()),
        Cell::number(active),
        Cell::number(primaries),
        Cell::number(relocating),
        Cell::number(initializing),
        Cell::number(desired - active - initializing),
        Cell::number(0),
        Cell::text("-"),
        Cell::Text(format!("{percent:.1}%")),
    ];
    with_time(api, cells)
}

fn with_time(api: &Api, cells: impl IntoIterator<Item = Cell>) -> Row {
    let seconds = api.client.wall_ms() / 1000;
    let time = format!("{:02}:{:02}:{:02}", seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
    [Cell::number(seconds), Cell::Text(time)].into_iter().chain(cells).collect()
}
