//! Measures how a node's work is spread over its threads, and how often they wait for each other.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::bench_cluster::BenchCluster;

const SECONDS: u32 = 10;
const WAITS: [&str; 5] = [
    "inbox_waits",
    "memtable_lock_waits",
    "cache_lock_waits",
    "link_lock_waits",
    "search_lock_waits",
];

/// Runs each load on a new node that plans for `threads` cores.
pub async fn threads(program: &Path, threads: u16) -> Result<()> {
    for load in ["get", "index", "bulk-stored"] {
        let target = BenchCluster::start_with(program, 1, &[&format!("--threads={threads}")]).await;
        target.bench(load, "--keep --warm 0 --rounds 1 --seconds 2").await?;
        let waits = async || {
            futures::future::join_all(
                WAITS.map(async |it| target.sum_metric(&format!("pawl_threads_{it}_total")).await),
            )
            .await
        };
        let waits_before = waits().await;
        let before = target.cluster.thread_times(0);
        let result =
            target.bench(load, &format!("--keep --warm 0 --rounds 1 --seconds {SECONDS}")).await?;

        let mut by_name: BTreeMap<String, Vec<Duration>> = BTreeMap::new();
        for (thread, (name, time)) in target.cluster.thread_times(0) {
            let earlier = before.get(&thread).map(|(_, time)| *time).unwrap_or_default();
            by_name.entry(name).or_default().push(time - earlier);
        }
        let total: Duration = by_name.values().flatten().sum();
        let percent = |time: Duration| 100.0 * time.div_duration_f64(total);
        for (name, times) in by_name {
            let (sum, max) = (
                percent(times.iter().sum()),
                percent(times.iter().copied().max().unwrap_or_default()),
            );
            if sum >= 0.5 {
                println!(
                    "  {name:12} {sum:5.1}% on {} threads, at most {max:.1}% on one",
                    times.len()
                );
            }
        }
        let operations = result.per_second * f64::from(SECONDS);
        println!("  {:.1} µs of CPU per operation", total.as_secs_f64() * 1e6 / operations);
        for ((name, after), before) in WAITS.iter().zip(waits().await).zip(waits_before) {
            println!(
                "  {name}: {:.1} per million operations",
                (after - before) as f64 * 1e6 / operations
            );
        }
    }
    Ok(())
}
