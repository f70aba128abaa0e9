//! The tables of indices and of their shards.

use std::collections::BTreeMap;

use pawl_cluster::{ClusterStatus, CopyState, HealthColor};
use pawl_proto::{CopyId, CopyStats, Index, Placement};
use time::OffsetDateTime;

use super::cell::{Cell, Row};
use super::layout::{Column, Layout};
use crate::http::api::cluster::health::color_name;
use crate::http::api::cluster::nodes;
use crate::http::api::cluster::stats::{IndexStatistics, index_statistics};
use crate::http::context::Api;
use crate::http::wire::error::Result;

pub(super) const COLORS: [(&str, HealthColor); 3] =
    [("green", HealthColor::Green), ("yellow", HealthColor::Yellow), ("red", HealthColor::Red)];

pub(super) const INDEX_COLUMNS: &[Column] = &[
    Column::new("health", "h", "green, yellow or red"),
    Column::new("status", "s", "always open"),
    Column::new("index", "i,idx", "the name of the index"),
    Column::new("uuid", "id", "its id"),
    Column::new("pri", "p,shards.primary,shardsPrimary", "the number of shards"),
    Column::new("rep", "r,shards.replica,shardsReplica", "the number of replicas of each"),
    Column::new("docs.count", "dc,docsCount", "the number of documents"),
    Column::new("docs.deleted", "dd,docsDeleted", "deleted documents that segments still contain"),
    Column::new("store.size", "ss,storeSize", "the size of all copies"),
    Column::new("pri.store.size", "", "the size of the primaries"),
    Column::new("creation.date", "cd", "when it was created, in Unix milliseconds").optional(),
    Column::new("creation.date.string", "cds", "the same as a date").optional(),
    Column::new("segments.count", "sc,segmentsCount", "the search segments of all copies")
        .optional(),
    Column::new("pri.segments.count", "", "the search segments of the primaries").optional(),
];

pub(super) const SHARD_COLUMNS: &[Column] = &[
    Column::new("index", "i,idx", "the name of the index"),
    Column::new("shard", "s,sh", "the number of the shard"),
    Column::new("prirep", "p,pr,primaryOrReplica", "p for the primary, r for a replica"),
    Column::new("state", "st", "STARTED, RELOCATING (being split), INITIALIZING or UNASSIGNED"),
    Column::new("docs", "d,dc", "the number of documents in the copy"),
    Column::new("term", "", "the term of the primary"),
    Column::new("durable", "", "where the copy's synced log ends"),
    Column::new("ip", "", "the host of its node"),
    Column::new("node", "n", "the name of its node"),
    Column::new("id", "", "the id of its node").optional(),
    Column::new("store", "sto", "the size of the copy").optional(),
    Column::new("split.docs", "", "during a split, the documents copied so far").optional(),
];

pub(super) async fn indices(
    api: &Api,
    status: &ClusterStatus,
    indices: &[&Index],
) -> Result<Vec<Row>> {
    let statistics = index_statistics(api, status, indices).await?;
    let row = |index: &&Index| {
        // A sum that lacks a shard would look plausible, and be wrong.
        let complete = statistics.get(&index.id).filter(|it| it.missing_primaries() == 0);
        let all = complete.map(IndexStatistics::total);
        let primaries = complete.map(IndexStatistics::primaries);
        vec![
            Cell::text(color_name(status.index_color(index))),
            Cell::text("open"),
            Cell::text(&index.name),
            Cell::text(index.id),
            Cell::number(index.shards.len()),
            Cell::number(status.catalog.configured_copies(index) - 1),
            primaries.map(|it| Cell::number(it.docs)).into(),
            primaries.map(|it| Cell::number(it.deleted_docs)).into(),
            all.map(|it| Cell::Bytes(it.bytes)).into(),
            primaries.map(|it| Cell::Bytes(it.bytes)).into(),
            Cell::number(index.created_ms),
            date(index.created_ms).into(),
            all.map(|it| Cell::number(it.segments)).into(),
            primaries.map(|it| Cell::number(it.segments)).into(),
        ]
    };
    Ok(indices.iter().map(row).collect())
}

fn date(unix_ms: u64) -> Option<Cell> {
    let instant = OffsetDateTime::from_unix_timestamp((unix_ms / 1000).cast_signed()).ok()?;
    let (hour, minute, second) = instant.to_hms();
    let millis = unix_ms % 1000;
    Some(Cell::Text(format!("{}T{hour:02}:{minute:02}:{second:02}.{millis:03}Z", instant.date())))
}

pub(super) async fn shards(
    api: &Api,
    status: &ClusterStatus,
    indices: &[&Index],
    layout: &Layout,
) -> Result<Vec<Row>> {
    let reported = api.client.collect_stats().await?.into_values().flat_map(|node| node.copies);
    let stats: BTreeMap<CopyId, CopyStats> = reported.map(|copy| (copy.copy, copy)).collect();
    let mut sizes = BTreeMap::new();
    if layout.uses(&["store"]) {
        let statistics = index_statistics(api, status, indices).await?;
        let copies = statistics.values().flat_map(IndexStatistics::copies);
        sizes.extend(copies.map(|it| (it.placement.copy, it.totals.bytes)));
    }

    let mut rows = Vec::new();
    for index in indices {
        for (number, shard) in index.shards.iter().enumerate() {
            let mut copies: Vec<Option<&Placement>> = shard.assigned.iter().map(Some).collect();
            copies.sort_by_key(|copy| *copy != Some(&shard.primary));
            copies.resize(copies.len().max(status.catalog.configured_copies(index)), None);
            rows.extend(copies.into_iter().map(|copy| {
                let state = match copy.map(|copy| status.copy_state(shard, copy)) {
                    Some(CopyState::Started) if index.split.is_some() => "RELOCATING",
                    Some(CopyState::Started) => "STARTED",
                    Some(CopyState::Initializing) => "INITIALIZING",
                    Some(CopyState::Down) | None => "UNASSIGNED",
                };
                let stats = copy.and_then(|copy| stats.get(&copy.copy));
                let node =
                    copy.and_then(|copy| status.catalog.members.get(&copy.node)).map(|it| &it.info);
                vec![
                    Cell::text(&index.name),
                    Cell::number(number),
                    Cell::text(if copy == Some(&shard.primary) { "p" } else { "r" }),
                    Cell::text(state),
                    stats.map(|it| Cell::number(it.docs)).into(),
                    Cell::number(shard.term.0),
                    stats.map(|it| Cell::number(it.durable.0)).into(),
                    node.map(|it| Cell::text(nodes::host(it))).into(),
                    node.map(|it| Cell::text(&it.name)).into(),
                    node.map(|it| Cell::text(it.id)).into(),
                    copy.and_then(|it| sizes.get(&it.copy)).copied().map(Cell::Bytes).into(),
                    stats.and_then(|it| it.split_docs).map(Cell::number).into(),
                ]
            }));
        }
    }
    Ok(rows)
}
