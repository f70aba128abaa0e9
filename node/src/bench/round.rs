//! One stretch of one load. Each connection sends its next request when it has the last answer.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures::stream::{FuturesUnordered, StreamExt};
use hdrhistogram::Histogram;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::load::{Load, Request, Requests};
use super::target::Target;
use crate::remote::{Answer, Connection, printable};

/// After a failure, so that a dead node does not make the bench spin.
const PAUSE: Duration = Duration::from_millis(10);

pub(super) struct Round {
    /// Successful operations a second.
    pub rate: f64,
    /// How long the successful requests took, in microseconds.
    pub latencies: Histogram<u64>,
    pub failed: u64,
    pub first_failure: Option<anyhow::Error>,
}

pub(super) struct Plan {
    pub load: Load,
    pub connections: u32,
    pub stored: u64,
}

/// The time ends when all that was written can be found, so work that a store puts off counts.
pub(super) async fn run(target: &Target, plan: &Plan, length: Duration) -> Result<Round> {
    let (load, index) = (plan.load, plan.load.index());
    let hits_before = if load.adds_hits() { Some(target.hits(index).await?) } else { None };
    let round = Round { rate: 0.0, latencies: Histogram::new(3)?, failed: 0, first_failure: None };
    let (round, start) = (RefCell::new(round), Instant::now());
    let drive = async |mut connection: Connection| {
        let mut requests = Requests::new(load, plan.stored);
        while start.elapsed() < length {
            let (Request { method, path, body }, sent) = (requests.next(), Instant::now());
            match connection.ask(method, &path, body).await.and_then(check) {
                Ok(()) => round.borrow_mut().latencies += sent.elapsed().as_micros() as u64,
                Err(error) => {
                    round.borrow_mut().failed += 1;
                    round.borrow_mut().first_failure.get_or_insert(error);
                    sleep(PAUSE).await;
                }
            }
        }
    };
    let nodes = target.nodes.iter().cycle().take(plan.connections as usize);
    let clients: FuturesUnordered<_> = nodes.map(Connection::to).map(drive).collect();
    clients.collect::<()>().await;
    let round = round.into_inner();
    let done = round.latencies.len() as f64 * load.operations();
    target.refresh(index).await?;
    if let Some(before) = hits_before {
        let found = target.hits(index).await?.saturating_sub(before);
        ensure!(found as f64 >= done, "a search finds {found} of the {done} documents written");
    }
    Ok(Round { rate: done / start.elapsed().as_secs_f64(), ..round })
}

/// A bulk succeeds only if all its items do.
pub(super) fn check(answer: Answer) -> Result<()> {
    let text = answer.success()?;
    if text[..text.floor_char_boundary(64)].contains(r#""errors":true"#) {
        let items = serde_json::from_str::<Value>(&text)?["items"].take();
        let reason = items
            .as_array()
            .into_iter()
            .flatten()
            .find_map(|item| item.pointer("/index/error/reason")?.as_str());
        bail!("an item of a bulk has failed: {}", printable(reason.unwrap_or_default()));
    }
    Ok(())
}
