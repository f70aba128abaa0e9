//! `_cluster/health`.

use std::cmp::Ordering;
use std::time::Duration;

use hyper::StatusCode;
use pawl_cluster::{ActiveCopies, Color, CopyState, Status};
use pawl_proto::Index;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::error::Result;
use super::nodes::CLUSTER_NAME;
use super::reply::Reply;
use super::request::Request;
use super::{Api, document, indices};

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
    fn new(status: &Status, names: &str) -> Self {
        let (color, indices) = match indices::select(&status.catalog, names, false) {
            Ok(indices) => (status.raft_color(), indices),
            Err(_) => (Color::Red, Vec::new()),
        };
        let mut tally =
            Self { color, primaries: 0, active: 0, relocating: 0, initializing: 0, unassigned: 0 };
        indices.into_iter().for_each(|index| tally.add(status, index));
        tally
    }

    fn add(&mut self, status: &Status, index: &Index) {
        let asked = status.catalog.copies_asked(index);
        self.color = self.color.min(status.index_color(index));
        for shard in &index.shards {
            let states = shard.assigned.iter().map(|copy| status.copy_state(shard, copy));
            let active = status.started(shard).min(asked);
            let initializing =
                states.filter(|it| *it == CopyState::Initializing).count().min(asked - active);
            self.primaries += usize::from(status.is_serving(shard));
            self.active += active;
            self.relocating += shard.assigned.len().saturating_sub(asked);
            self.initializing += initializing;
            self.unassigned += asked - active - initializing;
        }
    }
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
    params.ignore(&["local", "wait_for_events", "expand_wildcards"]);
    request.finish_without_body()?;
    let names = names.unwrap_or("_all");
    indices::select(&api.client.catalog(), names, true)?;
    let (status, is_met) = wait(api, timeout, |status| {
        let tally = Tally::new(status, names);
        let all = tally.active + tally.initializing + tally.unassigned;
        indices::select(&status.catalog, names, false).is_ok()
            && color.is_none_or(|color| tally.color >= color)
            && nodes
                .is_none_or(|(count, orders)| orders.contains(&status.running.len().cmp(&count)))
            && active.is_none_or(|active: ActiveCopies| tally.active >= active.count(all))
            && !(none_relocating && tally.relocating > 0)
            && !(none_initializing && tally.initializing > 0)
    })
    .await?;
    let Tally { color, primaries, active, relocating, initializing, unassigned } =
        Tally::new(&status, names);
    let all = active + initializing + unassigned;
    let percent = if all == 0 { 100.0 } else { 100.0 * active as f64 / all as f64 };
    let body = json!({
        "cluster_name": CLUSTER_NAME,
        "status": color_name(color),
        "timed_out": !is_met,
        "number_of_nodes": status.running.len(),
        "number_of_data_nodes": status.running.len(),
        "active_primary_shards": primaries,
        "active_shards": active,
        "relocating_shards": relocating,
        "initializing_shards": initializing,
        "unassigned_shards": unassigned,
        "active_shards_percent_as_number": percent,
    });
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
