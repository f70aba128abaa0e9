//! Measures throughput with far more connections than are needed to saturate the cores.

use std::path::Path;

use anyhow::Result;

use super::bench_cluster::BenchCluster;
use super::failover::FailoverCounts;

const LOADS: [&str; 5] = ["index", "get", "hot-counter", "lock-cycle", "bulk-stored"];
/// Rounds must be long enough for the bulk load, in which one request takes about a second under
/// overload.
const FLAGS: &str = "--warm 2 --rounds 1 --seconds 8";
const ROUNDS: usize = 3;

/// Runs each load with its usual number of connections, and with three and ten times as many. The
/// three settings alternate, so that drift in the machine's speed favours none of them.
pub async fn overload(program: &Path) -> Result<()> {
    let target = BenchCluster::start(program).await;
    let before = FailoverCounts::read(&target.cluster).await;
    for load in LOADS {
        let mut rates = [[0.0; ROUNDS]; 3];
        for round in 0..ROUNDS {
            let baseline = target.bench(load, FLAGS).await?;
            rates[0][round] = baseline.per_second;
            for (rates, factor) in rates[1..].iter_mut().zip([3, 10]) {
                let flags = format!("{FLAGS} --connections {}", factor * baseline.connections);
                rates[round] = target.bench(load, &flags).await?.per_second;
            }
        }

        let medians = rates.map(|mut rates| {
            rates.sort_by(f64::total_cmp);
            rates[ROUNDS / 2]
        });
        let peak = medians.into_iter().fold(0.0, f64::max);
        println!(
            "{load}: {medians:.0?} per second; keeps {:.0}% of its best rate",
            100.0 * medians[2] / peak
        );
    }
    println!("{}; {}", before.format_since(&target.cluster).await, target.memory());
    Ok(())
}
