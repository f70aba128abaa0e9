//! `pawl bench`: runs [workloads](Load) against any cluster that speaks the Elasticsearch API.
//!
//! For each workload, the benchmark creates an index, preloads it, runs a warm-up round and several
//! measured rounds, and deletes the index. It reports the round with the median throughput.
//!
//! The load is closed-loop: each connection sends its next request when the previous response
//! arrives. The latencies are therefore those of a fixed number of clients, not of a fixed request
//! rate.
//!
//! `load.rs` generates the requests, `round.rs` runs and times one round, and `target.rs` manages
//! the indices.

mod load;
mod round;
mod target;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;
use serde::{Deserialize, Serialize};

use self::round::{RoundConfig, RoundResult};
use self::target::TargetCluster;
use crate::cli::{BenchArgs, Load};
use crate::progress::progress_bar;
use crate::remote::Endpoint;
use crate::signals::StopSignals;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

/// The result of one workload: its median round by throughput, and the failures of all its measured
/// rounds.
#[derive(Debug, Deserialize, Serialize)]
#[allow(missing_docs, reason = "the fields are named after the JSON keys")]
pub struct BenchResult {
    pub load: String,
    pub connections: u32,
    pub per_second: f64,
    pub p50_ms: f64,
    pub p90_ms: f64,
    pub p99_ms: f64,
    pub max_ms: f64,
    pub failed: u64,
}

pub(crate) async fn run(args: BenchArgs) -> Result<()> {
    let mut signals = StopSignals::new()?;
    let endpoint = |url: &String| {
        let node = Endpoint::new(url, args.api_key.as_deref(), args.ca.as_deref())?;
        ensure!(
            node.indices.is_none(),
            "the URL of {node} must not have a path: the benchmark creates its own indices"
        );
        Ok(node)
    };
    let target = tokio::select! {
        target = TargetCluster::connect(args.url.iter().map(endpoint).collect::<Result<_>>()?) => target?,
        () = signals.next() => bail!("interrupted"),
    };
    if !args.json {
        println!("{}\n", target.description);
        println!(
            "load         connections      ops/s    p50 ms    p90 ms    p99 ms    max ms  failed"
        );
    }

    let mut failed = 0;
    for &load in &args.loads {
        target.create_index(load, args.keep).await?;
        let result = tokio::select! {
            result = measure(&target, load, &args) => result,
            () = signals.next() => Err(anyhow::anyhow!("interrupted")),
        };
        // Delete the index even if the workload failed or was interrupted.
        let cleanup = if args.keep { Ok(()) } else { target.delete_index(load.index()).await };
        let result = result.with_context(|| load.name())?;
        println!(
            "{}",
            if args.json { serde_json::to_string(&result)? } else { result.table_row() }
        );
        failed += cleanup.map(|()| result.failed)?;
    }
    ensure!(failed == 0, "{failed} requests failed");
    Ok(())
}

async fn measure(target: &TargetCluster, load: Load, args: &BenchArgs) -> Result<BenchResult> {
    let connections = args.connections.unwrap_or(load.connections());
    let config = RoundConfig { load, connections, preloaded: load.preload_count(args.documents) };
    let preload_bar = progress_bar(&load.name(), 0, "{human_pos} of {human_len} documents");
    target.preload(load, config.preloaded, &preload_bar).await?;
    drop(preload_bar);

    let warmup = Duration::from_secs(args.warm.into());
    let duration = Duration::from_secs(args.seconds.into());
    let total = warmup + duration * args.rounds.into();
    let progress = progress_bar(&load.name(), total.as_millis() as u64, "{percent}%");
    let mut rounds = Vec::new();
    for duration in [warmup].into_iter().chain((0..args.rounds).map(|_| duration)) {
        tokio::select! {
            round = round::run(target, &config, duration) => rounds.push(round?),
            () = advance_bar(&progress, duration) => unreachable!("advance_bar never returns"),
        }
    }
    drop(progress);

    // Discard the warm-up round.
    let mut rounds = rounds.split_off(1);
    if let Some(error) = rounds.iter().find_map(|round| round.first_failure.as_ref()) {
        eprintln!("{}: first failure: {error:#}", load.name());
    }
    rounds.sort_by(|one, other| one.rate.total_cmp(&other.rate));
    let RoundResult { rate, latencies, .. } = &rounds[(rounds.len() - 1) / 2];
    let [p50_ms, p90_ms, p99_ms, max_ms] =
        [0.5, 0.9, 0.99, 1.0].map(|quantile| latencies.value_at_quantile(quantile) as f64 / 1000.0);
    let failed = rounds.iter().map(|round| round.failed).sum();
    let load = load.name();
    let per_second = *rate;
    Ok(BenchResult { load, connections, per_second, p50_ms, p90_ms, p99_ms, max_ms, failed })
}

/// Advances a progress bar that counts milliseconds, for `duration`. Never returns.
async fn advance_bar(bar: &ProgressBar, duration: Duration) {
    for _ in 0..duration.div_duration_f64(PROGRESS_INTERVAL) as u64 {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        bar.inc(PROGRESS_INTERVAL.as_millis() as u64);
    }
    std::future::pending().await
}

impl BenchResult {
    /// Formats the result as one row of the printed table.
    pub fn table_row(&self) -> String {
        let Self { load, connections, per_second, p50_ms, p90_ms, p99_ms, max_ms, failed } = self;
        format!(
            "{load:12} {connections:11} {per_second:10.0} {p50_ms:9.2} {p90_ms:9.2} {p99_ms:9.2} \
             {max_ms:9.2} {failed:7}"
        )
    }
}
