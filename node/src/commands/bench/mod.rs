//! `pawl bench`: runs [loads](Load) against any cluster that speaks the Elasticsearch API.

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

/// What is printed for a load: its median round by rate, and the failures of all its rounds.
#[derive(Debug, Deserialize, Serialize)]
#[allow(missing_docs, reason = "the names are those of the JSON")]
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
            "give {node} without a path: the bench makes its own indices"
        );
        Ok(node)
    };
    let target = tokio::select! {
        target = TargetCluster::connect(args.url.iter().map(endpoint).collect::<Result<_>>()?) => target?,
        () = signals.next() => bail!("stopped"),
    };
    if !args.json {
        println!("{}\n", target.description);
        println!(
            "load         connections   a second    p50 ms    p90 ms    p99 ms    max ms  failed"
        );
    }
    let mut failed = 0;
    for &load in &args.loads {
        target.create_index(load, args.keep).await?;
        let result = tokio::select! {
            result = measure(&target, load, &args) => result,
            () = signals.next() => Err(anyhow::anyhow!("stopped")),
        };
        let cleanup = if args.keep { Ok(()) } else { target.delete_index(load.index()).await };
        let result = result.with_context(|| load.name())?;
        println!(
            "{}",
            if args.json { serde_json::to_string(&result)? } else { result.table_row() }
        );
        failed += cleanup.map(|()| result.failed)?;
    }
    ensure!(failed == 0, "{failed} requests have failed");
    Ok(())
}

async fn measure(target: &TargetCluster, load: Load, args: &BenchArgs) -> Result<BenchResult> {
    let connections = args.connections.unwrap_or(load.connections());
    let config = RoundConfig { load, connections, preloaded: load.preload_count(args.documents) };
    let preload_bar = progress_bar(&load.name(), 0, "{human_pos} of {human_len} documents");
    target.preload(load.index(), config.preloaded, &preload_bar).await?;
    drop(preload_bar);

    let (warmup, duration) =
        (Duration::from_secs(args.warm.into()), Duration::from_secs(args.seconds.into()));
    let total = warmup + duration * args.rounds.into();
    let progress = progress_bar(&load.name(), total.as_millis() as u64, "{percent}%");
    let mut rounds = Vec::new();
    for duration in [warmup].into_iter().chain((0..args.rounds).map(|_| duration)) {
        tokio::select! {
            round = round::run(target, &config, duration) => rounds.push(round?),
            () = advance_bar(&progress, duration) => unreachable!("it never ends"),
        }
    }
    drop(progress);
    let mut rounds = rounds.split_off(1);
    if let Some(error) = rounds.iter().find_map(|round| round.first_failure.as_ref()) {
        eprintln!("{}: the first failure: {error:#}", load.name());
    }
    rounds.sort_by(|one, other| one.rate.total_cmp(&other.rate));
    let RoundResult { rate, latencies, .. } = &rounds[(rounds.len() - 1) / 2];
    let [p50_ms, p90_ms, p99_ms, max_ms] =
        [0.5, 0.9, 0.99, 1.0].map(|quantile| latencies.value_at_quantile(quantile) as f64 / 1000.0);
    let failed = rounds.iter().map(|round| round.failed).sum();
    let (load, per_second) = (load.name(), *rate);
    Ok(BenchResult { load, connections, per_second, p50_ms, p90_ms, p99_ms, max_ms, failed })
}

/// Moves a bar of milliseconds along for `duration`, and never ends.
async fn advance_bar(bar: &ProgressBar, duration: Duration) {
    for _ in 0..duration.div_duration_f64(PROGRESS_INTERVAL) as u64 {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        bar.inc(PROGRESS_INTERVAL.as_millis() as u64);
    }
    std::future::pending().await
}

impl BenchResult {
    /// As a line of the table.
    pub fn table_row(&self) -> String {
        let Self { load, connections, per_second, p50_ms, p90_ms, p99_ms, max_ms, failed } = self;
        format!(
            "{load:12} {connections:11} {per_second:10.0} {p50_ms:9.2} {p90_ms:9.2} {p99_ms:9.2} \
             {max_ms:9.2} {failed:7}"
        )
    }
}
