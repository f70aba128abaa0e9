//! Shows the splits and remaps of indices as tasks.
//!
//! Their state is in the catalog, and no single node runs them. So they survive any failure, need
//! no stored record, and have their index's UUID in place of a node's id. An index remembers all
//! its splits, and its last remap.

use std::time::Duration;

use hyper::StatusCode;
use pawl_cluster::Catalog;
use pawl_cluster::timing::ADMIN_TIMEOUT;
use pawl_proto::admin_request::Change;
use pawl_proto::{
    EndRemap, Index, IndexId, Level, NodeStats, SearchFailure, ShardCount, Split, UpdateSettings,
};
use serde_json::{Value, json};

use super::record::{TaskId, TaskOutcome, TaskRecord};
use crate::http::auth::Caller;
use crate::http::authorize;
use crate::http::context::Api;
use crate::http::wire::admin;
use crate::http::wire::error::{ApiError, Result};

const SPLIT_ACTION: &str = "indices:admin/split";
const REMAP_ACTION: &str = "indices:admin/mapping/put";

/// The index that a task belongs to, if it is a split or a remap.
pub(super) fn index_of(catalog: &Catalog, id: TaskId) -> Option<&Index> {
    catalog.index(IndexId(id.node().0)).filter(|index| !index.id.is_internal())
}

/// Whether the caller may see the tasks of an index. Their errors may quote its documents, which
/// only its readers may see.
pub(super) fn is_visible(api: &Api, index: &Index) -> bool {
    may_read(api, index) || authorize::check_cluster_privilege(api, Level::Read).is_ok()
}

pub(super) fn may_read(api: &Api, index: &Index) -> bool {
    api.client.allows(pawl_cluster::AccessTarget::Index(&index.name), Level::Read)
}

/// Returns the running and ended tasks of the indices that the caller may see.
pub(super) async fn records(api: &Api, catalog: &Catalog) -> Result<Vec<TaskRecord>> {
    let indices: Vec<&Index> = catalog.indices().filter(|index| is_visible(api, index)).collect();
    let mut stats = Vec::new();
    if indices.iter().any(|index| index.split.is_some()) {
        stats.extend(api.client.collect_stats().await?.into_values());
    }
    Ok(indices
        .into_iter()
        .flat_map(|index| records_of(index, &stats, api.client.wall_ms()))
        .collect())
}

fn records_of(index: &Index, stats: &[NodeStats], now_ms: u64) -> Vec<TaskRecord> {
    let record =
        |number, action: &str, description, started_ms: u64, outcome: Option<_>| TaskRecord {
            id: TaskId::of_index(index.id, number),
            boot: 0,
            action: action.into(),
            description,
            owner: Caller::Anyone,
            opaque_id: None,
            started_ms,
            running_ms: if outcome.is_none() { now_ms.saturating_sub(started_ms) } else { 0 },
            status: json!({}),
            in_flight: Default::default(),
            has_sent_writes: false,
            is_cancelled: false,
            rate: None,
            is_answered: false,
            outcome,
        };
    let split = |shards| format!("split [{}] into {shards} shards", index.name);
    let remap = || format!("index [{}] for its new mapping", index.name);
    let success = || TaskOutcome {
        status: StatusCode::OK.as_u16(),
        response: Some(json!({ "acknowledged": true })),
        error: None,
        changed_nothing: true,
    };

    let mut records = Vec::new();
    for (generation, it) in (1..).zip(&index.completed_splits) {
        let description = split(index.shard_count(generation));
        records.push(record(it.id, SPLIT_ACTION, description, it.started_ms, Some(success())));
    }
    records.extend(index.split.iter().map(|it| TaskRecord {
        status: split_status(index, it, stats),
        ..record(it.id, SPLIT_ACTION, split(it.shards), it.started_ms, None)
    }));
    records.extend(index.ended_remap.iter().map(|it| {
        let failure = it.failure.clone().map(|it| TaskOutcome::rejected(&it.into()));
        record(it.id, REMAP_ACTION, remap(), it.started_ms, Some(failure.unwrap_or_else(success)))
    }));
    records.extend(
        index.remap.iter().map(|it| record(it.id, REMAP_ACTION, remap(), it.started_ms, None)),
    );
    records
}

/// Sums the progress of the in-sync copies, which are those that the split waits for.
fn split_status(index: &Index, split: &Split, stats: &[NodeStats]) -> Value {
    let awaited: Vec<_> =
        index.shards.iter().flat_map(|it| &it.in_sync).map(|it| it.copy).collect();
    let copies =
        || stats.iter().flat_map(|node| &node.copies).filter(|it| awaited.contains(&it.copy));
    json!({
        "phase": if split.is_sealed { "switching" } else { "copying" },
        "total": copies().map(|copy| copy.docs).sum::<u64>(),
        "copied": copies().map(|copy| copy.split_docs()).sum::<u64>(),
        "copies": awaited.len(),
        "copies_ready": split.reports.iter().filter(|it| awaited.contains(&it.copy)).count(),
        "postponed_switches": split.failed_seals,
    })
}

/// Waits until a task is no longer running, and returns whether that happened within `timeout`.
pub(super) async fn wait(api: &Api, id: TaskId, timeout: Duration) -> bool {
    let has_ended = |catalog: &Catalog| {
        index_of(catalog, id).is_none_or(|index| {
            index.split.as_ref().is_none_or(|it| it.id != id.number)
                && index.remap.as_ref().is_none_or(|it| it.id != id.number)
        })
    };
    api.client.wait_for_catalog(has_ended, timeout).await.is_ok()
}

/// Cancels a running task, and returns whether it was one.
pub(super) async fn cancel(api: &Api, index: &Index, id: TaskId) -> Result<bool> {
    authorize::check_can_manage(api, &index.name)?;
    let change = if index.split.as_ref().is_some_and(|it| it.id == id.number) {
        let shard_count = Some(ShardCount { shards: index.shards.len() as u32, now_ms: 0 });
        Change::UpdateSettings(UpdateSettings {
            index: index.id,
            shard_count,
            ..Default::default()
        })
    } else if let Some(remap) = index.remap.clone().filter(|it| it.id == id.number) {
        if !remap.may_fail {
            return Err(ApiError::illegal_argument(format!(
                "task [{id}] cannot be cancelled, because writes already follow the new mapping"
            )));
        }
        let failure = SearchFailure {
            kind: "task_cancelled_exception".into(),
            reason: "the task was cancelled, and the mapping is unchanged".into(),
            ..SearchFailure::default()
        };
        Change::EndRemap(EndRemap { index: index.id, remap, failure: Some(failure) })
    } else {
        return Ok(false);
    };

    // The change is rejected if the task has just ended.
    Ok(admin::acknowledged(api.client.change(change, ADMIN_TIMEOUT).await?, |_| None).is_ok())
}
