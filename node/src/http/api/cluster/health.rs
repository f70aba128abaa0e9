//! `_cluster/health`: reports the state of the shards, and optionally waits for a condition on it.

use std::cmp::Ordering;
use std::time::Duration;

use hyper::StatusCode;
use pawl_cluster::{ActiveCopies, ClusterStatus, CopyState, HealthColor};
use pawl_proto::{Index, ShardConfig};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::health_reasons;
use super::identity::CLUSTER_NAME;
use crate::http::context::Api;
use crate::http::resolve::IndicesOptions;
use crate::http::wire::admin::QUORUM_TIMEOUT;
use crate::http::wire::error::Result;
use crate::http::wire::params;
use crate::http::wire::request::Request;
use crate::http::wire::response::ApiResponse;

const POLL_INTERVAL: Duration = Duration::from_millis(25);
const COLORS: [(&str, HealthColor); 3] =
    [("green", HealthColor::Green), ("yellow", HealthColor::Yellow), ("red", HealthColor::Red)];

/// The health colour of some indices, and the number of their copies in each state.
#[derive(Debug)]
struct ShardCounts {
    color: HealthColor,
    primaries: usize,
    active: usize,
    relocating: usize,
    initializing: usize,
    unassigned: usize,
    unassigned_primaries: usize,
    /// The unassigned copies whose node is down, and still has time to return before a rebuild.
    delayed: usize,
}

impl ShardCounts {
    fn with_color(color: HealthColor) -> Self {
        Self {
            color,
            primaries: 0,
            active: 0,
            relocating: 0,
            initializing: 0,
            unassigned: 0,
            unassigned_primaries: 0,
            delayed: 0,
        }
    }

    fn new(
        api: &Api,
        status: &ClusterStatus,
        indices_options: IndicesOptions,
        names: &str,
    ) -> Self {
        let Ok(indices) = indices_options.resolve_indices(api, &status.catalog, names) else {
            return Self::with_color(HealthColor::Red);
        };
        indices.into_iter().fold(Self::with_color(status.raft_color()), |counts, index| {
            counts.with_index(status, index)
        })
    }

    fn with_index(mut self, status: &ClusterStatus, index: &Index) -> Self {
        self.color = self.color.min(status.index_color(index));
        index.shards.iter().fold(self, |counts, shard| counts.with_shard(status, index, shard))
    }

    fn with_shard(mut self, status: &ClusterStatus, index: &Index, shard: &ShardConfig) -> Self {
        let desired = status.catalog.configured_copies(index);
        let states = shard.assigned.iter().map(|copy| status.copy_state(shard, copy));
        let active = status.started_copies(shard).min(desired);
        let down = states.clone().filter(|it| *it == CopyState::Down).count();
        let initializing =
            states.filter(|it| *it == CopyState::Initializing).count().min(desired - active);
        self.primaries += usize::from(status.is_serving(shard));
        self.unassigned_primaries += usize::from(!status.is_serving(shard));
        self.active += active;
        self.relocating += match index.split {
            Some(_) => shard.assigned.len(),
            None => shard.assigned.len().saturating_sub(desired),
        };
        self.initializing += initializing;
        self.unassigned += desired - active - initializing;
        self.delayed += down.min(desired - active - initializing);
        self
    }

    /// Adds the colour and the counts to `body`.
    fn to_json(&self, mut body: Value) -> Value {
        body["status"] = color_name(self.color).into();
        body["active_primary_shards"] = self.primaries.into();
        body["active_shards"] = self.active.into();
        body["relocating_shards"] = self.relocating.into();
        body["initializing_shards"] = self.initializing.into();
        body["unassigned_shards"] = self.unassigned.into();
        body["unassigned_primary_shards"] = self.unassigned_primaries.into();
        body
    }
}

fn index_to_json(status: &ClusterStatus, index: &Index, with_shards: bool) -> Value {
    let replicas = status.catalog.configured_copies(index) - 1;
    let mut body =
        json!({ "number_of_shards": index.shards.len(), "number_of_replicas": replicas });
    for (number, shard) in index.shards.iter().enumerate().filter(|_| with_shards) {
        let mut counts =
            ShardCounts::with_color(HealthColor::Green).with_shard(status, index, shard);
        counts.color = match (counts.primaries, counts.active > replicas) {
            (0, _) => HealthColor::Red,
            (_, false) => HealthColor::Yellow,
            (_, true) => HealthColor::Green,
        };
        body["shards"][number.to_string()] =
            counts.to_json(json!({ "primary_active": counts.primaries > 0 }));
    }
    ShardCounts::with_color(HealthColor::Green).with_index(status, index).to_json(body)
}

pub(crate) async fn get(
    api: &Api,
    mut request: Request<'_>,
    names: Option<&str>,
) -> Result<ApiResponse> {
    let params = &mut request.params;
    let timeout = params.admin_timeout()?;
    let color = params.choice("wait_for_status", &COLORS)?;
    let nodes = params.parsed(
        "wait_for_nodes",
        "a number, or one after >=, <=, > or <",
        parse_node_count,
    )?;
    let active = params::parse_active_copies(params)?;
    let none_relocating = params.flag("wait_for_no_relocating_shards")?.unwrap_or(false);
    let none_initializing = params.flag("wait_for_no_initializing_shards")?.unwrap_or(false);
    let levels = [("cluster", None), ("indices", Some(false)), ("shards", Some(true))];
    let level = params.choice("level", &levels)?.flatten();
    let indices_options = IndicesOptions::from_wildcard_param(params)?;
    // These have no effect: the response is at least as fresh as a local one, and reflects every
    // earlier change.
    params.ignore(&["local", "wait_for_events"]);
    request.finish_without_body()?;

    // Reject an invalid expression at once. A missing index is not an error, since the client may
    // be waiting for it to be created.
    let names = names.unwrap_or("_all");
    IndicesOptions { ignore_unavailable: true, ..indices_options }.resolve_indices(
        api,
        &api.client.catalog(),
        names,
    )?;
    let waited = wait_until(api, timeout, |status| {
        let counts = ShardCounts::new(api, status, indices_options, names);
        let total = counts.active + counts.initializing + counts.unassigned;
        indices_options.resolve_indices(api, &status.catalog, names).is_ok()
            && color.is_none_or(|color| counts.color >= color)
            && nodes.is_none_or(|(count, orderings)| {
                orderings.contains(&status.running.len().cmp(&count))
            })
            && active.is_none_or(|active: ActiveCopies| counts.active >= active.count(total))
            && !(none_relocating && counts.relocating > 0)
            && !(none_initializing && counts.initializing > 0)
    });
    let (status, is_met) = match waited.await {
        Ok(waited) => waited,
        // Without a quorum, fail with the reasons that this node knows locally.
        Err(error) => {
            let status = api.client.local_status().await.map_err(|_| error.clone())?;
            return Err(error.with_detail("reasons", health_reasons::describe_all(&status, &[])));
        }
    };

    let counts = ShardCounts::new(api, &status, indices_options, names);
    let total = counts.active + counts.initializing + counts.unassigned;
    let percent = if total == 0 { 100.0 } else { 100.0 * counts.active as f64 / total as f64 };
    let mut body = counts.to_json(json!({
        "cluster_name": CLUSTER_NAME,
        "status": null,
        "timed_out": !is_met,
        "number_of_nodes": status.running.len(),
        "number_of_data_nodes": status.running.len(),
        "discovered_master": status.leader.is_some(),
        "discovered_cluster_manager": status.leader.is_some(),
    }));
    // Metadata changes are proposed at once, so there is no queue of pending tasks.
    body["number_of_pending_tasks"] = 0.into();
    body["task_max_waiting_in_queue_millis"] = 0.into();
    // The leader learns about copies from heartbeats, and never has to fetch their state.
    body["number_of_in_flight_fetch"] = 0.into();
    body["delayed_unassigned_shards"] = counts.delayed.into();
    body["active_shards_percent_as_number"] = percent.into();
    let indices = indices_options.resolve_indices(api, &status.catalog, names);
    let copies = indices.iter().flatten().flat_map(|it| &it.shards).flat_map(|it| &it.assigned);
    body["search_lagging_shards"] =
        copies.filter(|it| status.lagging_indices.contains(&it.copy)).count().into();
    if counts.color != HealthColor::Green {
        body["reasons"] = match &indices {
            Ok(indices) => health_reasons::describe_all(&status, indices).into(),
            Err(error) => json!([error.reason()]),
        };
    }
    if let Some(with_shards) = level {
        body["indices"] = indices
            .into_iter()
            .flatten()
            .map(|it| (it.name.clone(), index_to_json(&status, it, with_shards)))
            .collect();
    }
    Ok(ApiResponse::json(if is_met { StatusCode::OK } else { StatusCode::REQUEST_TIMEOUT }, &body))
}

/// Returns the cluster's status, or this node's last known one if there is no quorum, because that
/// is when an operator needs it most.
pub(super) async fn recent_status(api: &Api, timeout: Duration) -> Result<ClusterStatus> {
    match api.client.status(timeout.min(QUORUM_TIMEOUT)).await {
        Ok(status) => Ok(status),
        Err(_) => Ok(api.client.local_status().await?),
    }
}

/// Polls the cluster's status until `is_met` holds or the timeout expires. Returns the last status,
/// and whether it met the condition.
pub(crate) async fn wait_until(
    api: &Api,
    timeout: Duration,
    is_met: impl Fn(&ClusterStatus) -> bool,
) -> Result<(ClusterStatus, bool)> {
    let start = Instant::now();
    loop {
        let status = api.client.status(timeout.saturating_sub(start.elapsed())).await?;
        let is_met = is_met(&status);
        if is_met || start.elapsed() >= timeout {
            return Ok((status, is_met));
        }
        sleep(POLL_INTERVAL).await;
    }
}

pub(super) fn color_name(color: HealthColor) -> &'static str {
    COLORS.iter().find(|(_, named)| *named == color).map_or("red", |(name, _)| name)
}

/// Parses `wait_for_nodes` into a count, and the accepted orderings of the actual count relative to
/// it.
fn parse_node_count(text: &str) -> Option<(usize, &'static [Ordering])> {
    use Ordering::{Equal, Greater, Less};
    let (operator, count) = text.split_at(text.find(|c: char| c.is_ascii_digit())?);
    let orderings: &[Ordering] = match operator {
        "" => &[Equal],
        ">=" => &[Greater, Equal],
        "<=" => &[Less, Equal],
        ">" => &[Greater],
        "<" => &[Less],
        _ => return None,
    };
    Some((count.parse().ok()?, orderings))
}
