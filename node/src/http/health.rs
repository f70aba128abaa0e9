//! `_cluster/health`.

use std::cmp::Ordering;
use std::time::Duration;

use hyper::StatusCode;
use pawl_cluster::{ActiveCopies, Color, CopyState, Status};
use pawl_proto::{Index, Shard};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::error::Result;
use super::nodes::CLUSTER_NAME;
use super::reply::Reply;
use super::request::Request;
use super::selection::Selection;
use super::{Api, concerns, document};

const POLL_INTERVAL: Duration = Duration::from_millis(25);
const COLORS: [(&str, Color); 3] =
    [("green", Color::Green), ("yellow", Color::Yellow), ("red", Color::Red)];

/// The copies of some indices, counted.
#[derive(Debug)]
struct Tally {
    color: Color,
    primaries: usize,
    active: usize,
    relocating: usize,
    initializing: usize,
    unassigned: usize,
}

impl Tally {
    fn of(color: Color) -> Self {
        Self { color, primaries: 0, active: 0, relocating: 0, initializing: 0, unassigned: 0 }
    }

    fn new(api: &Api, status: &Status, selection: Selection, names: &str) -> Self {
        let Ok(indices) = selection.indices(api, &status.catalog, names) else {
            return Self::of(Color::Red);
        };
        indices
            .into_iter()
            .fold(Self::of(status.raft_color()), |tally, index| tally.with_index(status, index))
    }

    fn with_index(mut self, status: &Status, index: &Index) -> Self {
        self.color = self.color.min(status.index_color(index));
        index.shards.iter().fold(self, |tally, shard| tally.with_shard(status, index, shard))
    }

    fn with_shard(mut self, status: &Status, index: &Index, shard: &Shard) -> Self {
        let asked = status.catalog.copies_asked(index);
        let states = shard.assigned.iter().map(|copy| status.copy_state(shard, copy));
        let active = status.started(shard).min(asked);
        let initializing =
            states.filter(|it| *it == CopyState::Initializing).count().min(asked - active);
        self.primaries += usize::from(status.is_serving(shard));
        self.active += active;
        self.relocating += shard.assigned.len().saturating_sub(asked);
        self.initializing += initializing;
        self.unassigned += asked - active - initializing;
        self
    }

    /// Adds its counts to an object.
    fn show(&self, mut shown: Value) -> Value {
        shown["status"] = color_name(self.color).into();
        shown["active_primary_shards"] = self.primaries.into();
        shown["active_shards"] = self.active.into();
        shown["relocating_shards"] = self.relocating.into();
        shown["initializing_shards"] = self.initializing.into();
        shown["unassigned_shards"] = self.unassigned.into();
        shown
    }
}

fn show_index(status: &Status, index: &Index, with_shards: bool) -> Value {
    let replicas = status.catalog.copies_asked(index) - 1;
    let mut shown =
        json!({ "number_of_shards": index.shards.len(), "number_of_replicas": replicas });
    for (number, shard) in index.shards.iter().enumerate().filter(|_| with_shards) {
        let mut tally = Tally::of(Color::Green).with_shard(status, index, shard);
        tally.color = match (tally.primaries, tally.active > replicas) {
            (0, _) => Color::Red,
            (_, false) => Color::Yellow,
            (_, true) => Color::Green,
        };
        shown["shards"][number.to_string()] =
            tally.show(json!({ "primary_active": tally.primaries > 0 }));
    }
    Tally::of(Color::Green).with_index(status, index).show(shown)
}

pub(super) async fn get(api: &Api, mut request: Request<'_>, names: Option<&str>) -> Result<Reply> {
    let params = &mut request.params;
    let timeout = params.admin_timeout()?;
    let color = params.choice("wait_for_status", &COLORS)?;
    let nodes =
        params.parsed("wait_for_nodes", "a number, or one after >=, <=, > or <", node_count)?;
    let active = document::active_copies(params)?;
    let none_relocating = params.flag("wait_for_no_relocating_shards")?.unwrap_or(false);
    let none_initializing = params.flag("wait_for_no_initializing_shards")?.unwrap_or(false);
    let levels = [("cluster", None), ("indices", Some(false)), ("shards", Some(true))];
    let level = params.choice("level", &levels)?.flatten();
    let selection = Selection::read_wildcards(params)?;
    // The answer is at least as fresh as a local one, and follows every change made before it.
    params.ignore(&["local", "wait_for_events"]);
    request.finish_without_body()?;
    let names = names.unwrap_or("_all");
    Selection { is_lenient: true, ..selection }.indices(api, &api.client.catalog(), names)?;
    let waited = wait(api, timeout, |status| {
        let tally = Tally::new(api, status, selection, names);
        let all = tally.active + tally.initializing + tally.unassigned;
        selection.indices(api, &status.catalog, names).is_ok()
            && color.is_none_or(|color| tally.color >= color)
            && nodes
                .is_none_or(|(count, orders)| orders.contains(&status.running.len().cmp(&count)))
            && active.is_none_or(|active: ActiveCopies| tally.active >= active.count(all))
            && !(none_relocating && tally.relocating > 0)
            && !(none_initializing && tally.initializing > 0)
    });
    let (status, is_met) = match waited.await {
        Ok(waited) => waited,
        // Without a majority, what this node knows is all that can be said.
        Err(error) => {
            let status = api.client.local_status().await.map_err(|_| error.clone())?;
            return Err(error.with("reasons", concerns::words(&status, &[])));
        }
    };
    let tally = Tally::new(api, &status, selection, names);
    let all = tally.active + tally.initializing + tally.unassigned;
    let percent = if all == 0 { 100.0 } else { 100.0 * tally.active as f64 / all as f64 };
    let mut body = tally.show(json!({
        "cluster_name": CLUSTER_NAME,
        "status": null,
        "timed_out": !is_met,
        "number_of_nodes": status.running.len(),
        "number_of_data_nodes": status.running.len(),
        "discovered_master": status.leader.is_some(),
        "discovered_cluster_manager": status.leader.is_some(),
    }));
    // A change of metadata waits in no queue: it is proposed at once.
    body["number_of_pending_tasks"] = 0.into();
    body["active_shards_percent_as_number"] = percent.into();
    let indices = selection.indices(api, &status.catalog, names);
    if tally.color != Color::Green {
        body["reasons"] = match &indices {
            Ok(indices) => concerns::words(&status, indices).into(),
            Err(error) => json!([error.reason()]),
        };
    }
    if let Some(with_shards) = level {
        body["indices"] = indices
            .into_iter()
            .flatten()
            .map(|it| (it.name.clone(), show_index(&status, it, with_shards)))
            .collect();
    }
    Ok(Reply::json(if is_met { StatusCode::OK } else { StatusCode::REQUEST_TIMEOUT }, &body))
}

/// Waits for a condition on the cluster. Returns the last status, and whether it met it.
pub(super) async fn wait(
    api: &Api,
    timeout: Duration,
    is_met: impl Fn(&Status) -> bool,
) -> Result<(Status, bool)> {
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

pub(super) fn color_name(color: Color) -> &'static str {
    COLORS.iter().find(|(_, named)| *named == color).map_or("red", |(name, _)| name)
}

/// A number of nodes, and how the real number may compare with it.
fn node_count(text: &str) -> Option<(usize, &'static [Ordering])> {
    use Ordering::{Equal, Greater, Less};
    let (operator, count) = text.split_at(text.find(|c: char| c.is_ascii_digit())?);
    let orders: &[Ordering] = match operator {
        "" => &[Equal],
        ">=" => &[Greater, Equal],
        "<=" => &[Less, Equal],
        ">" => &[Greater],
        "<" => &[Less],
        _ => return None,
    };
    Some((count.parse().ok()?, orders))
}
