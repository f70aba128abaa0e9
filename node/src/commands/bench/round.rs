//! Runs one timed round of a workload. Each connection sends its next request as soon as it has the
//! previous response.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures::stream::{FuturesUnordered, StreamExt};
use hdrhistogram::Histogram;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::load::{BenchRequest, RequestGenerator};
use super::target::TargetCluster;
use crate::cli::Load;
use crate::remote::{Connection, Response, printable};

/// The pause after a failed request, so that a dead node does not cause a busy loop.
const FAILURE_BACKOFF: Duration = Duration::from_millis(10);

pub(super) struct RoundResult {
    /// Successful operations per second.
    pub rate: f64,
    /// How long the successful requests took, in microseconds.
    pub latencies: Histogram<u64>,
    pub failed: u64,
    pub first_failure: Option<anyhow::Error>,
}

pub(super) struct RoundConfig {
    pub load: Load,
    pub connections: u32,
    pub preloaded: u64,
}

/// Runs the workload for `duration`. The measured time ends only when every write is searchable, so
/// indexing that the cluster defers still counts against its throughput.
pub(super) async fn run(
    target: &TargetCluster,
    config: &RoundConfig,
    duration: Duration,
) -> Result<RoundResult> {
    let load = config.load;
    let index = config.load.index();
    let hits_before = if load.adds_hits() { Some(target.count_hits(index).await?) } else { None };

    let round =
        RoundResult { rate: 0.0, latencies: Histogram::new(3)?, failed: 0, first_failure: None };
    let round = RefCell::new(round);
    let start = Instant::now();
    let drive = async |mut connection: Connection| {
        let mut generator = RequestGenerator::new(load, config.preloaded);
        while start.elapsed() < duration {
            let BenchRequest { method, path, body } = generator.next();
            let sent_at = Instant::now();
            match connection.request(method, &path, body).await.and_then(check_response) {
                Ok(()) => round.borrow_mut().latencies += sent_at.elapsed().as_micros() as u64,
                Err(error) => {
                    round.borrow_mut().failed += 1;
                    round.borrow_mut().first_failure.get_or_insert(error);
                    sleep(FAILURE_BACKOFF).await;
                }
            }
        }
    };
    let nodes = target.nodes.iter().cycle().take(config.connections as usize);
    let clients: FuturesUnordered<_> = nodes.map(Connection::new).map(drive).collect();
    clients.collect::<()>().await;

    let round = round.into_inner();
    let done = round.latencies.len() as f64 * load.operations_per_request();
    target.refresh(index).await?;
    if load == Load::Transfer {
        target.check_total_balance(index).await?;
    }
    if let Some(before) = hits_before {
        let found = target.count_hits(index).await?.saturating_sub(before);
        ensure!(
            found as f64 >= done,
            "a search finds only {found} of the {done} documents written"
        );
    }
    Ok(RoundResult { rate: done / start.elapsed().as_secs_f64(), ..round })
}

/// Checks that a request succeeded. A bulk request succeeds only if all its items do.
pub(super) fn check_response(response: Response) -> Result<()> {
    let text = response.success_body()?;
    // The `errors` flag is near the start, so a successful response need not be parsed.
    if text[..text.floor_char_boundary(64)].contains(r#""errors":true"#) {
        let items = serde_json::from_str::<Value>(&text)?["items"].take();
        let reason = items
            .as_array()
            .into_iter()
            .flatten()
            .find_map(|item| item.pointer("/index/error/reason")?.as_str());
        bail!("a bulk item failed: {}", printable(reason.unwrap_or_default()));
    }
    Ok(())
}
