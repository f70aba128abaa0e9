//! Runs and times a round of random transfers, as `pawl bench` does for Pawl.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use rand::Rng;
use serde::Deserialize;

/// The initial balance of an account. Random transfers never exhaust it.
pub const BALANCE: i64 = 1_000_000_000;

#[derive(Clone, Copy, Deserialize)]
pub struct Round {
    pub per_second: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
}

#[derive(Clone, Copy)]
pub struct Transfer {
    pub from: i32,
    pub to: i32,
    pub amount: i64,
}

/// Has each client make transfers among the accounts 1 to `accounts` for `duration`.
pub async fn run<C>(
    clients: Vec<C>,
    accounts: i32,
    duration: Duration,
    transfer: impl AsyncFn(&mut C, Transfer) -> Result<()>,
) -> Result<Round> {
    let start = Instant::now();
    let drive = async |mut client: C| {
        let mut rng = rand::rng();
        let mut latencies = Vec::new();
        while start.elapsed() < duration {
            let from = rng.random_range(1..=accounts);
            let to = (from + rng.random_range(0..accounts - 1)) % accounts + 1;
            let sent_at = Instant::now();
            transfer(&mut client, Transfer { from, to, amount: rng.random_range(1..=100) }).await?;
            latencies.push(sent_at.elapsed());
        }
        anyhow::Ok(latencies)
    };
    let mut latencies = try_join_all(clients.into_iter().map(drive)).await?.concat();
    let per_second = latencies.len() as f64 / start.elapsed().as_secs_f64();
    latencies.sort();
    let percentile =
        |percent: usize| latencies[latencies.len() * percent / 100].as_secs_f64() * 1000.0;
    Ok(Round { per_second, p50_ms: percentile(50), p99_ms: percentile(99) })
}

pub fn check_total(total: i64, accounts: i32) -> Result<()> {
    ensure!(total == BALANCE * i64::from(accounts), "the transfers changed the total to {total}");
    Ok(())
}
