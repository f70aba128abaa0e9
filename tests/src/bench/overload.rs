//! What becomes of throughput when there are far more connections than it takes to fill the cores.

use std::path::Path;

use anyhow::Result;

use super::failover::Upsets;
use super::subject::Subject;

const LOADS: [(&str, u32); 5] =
    [("index", 63), ("get", 63), ("hot-counter", 63), ("lock-cycle", 30), ("bulk-stored", 6)];

/// Runs each load with its usual connections, and with three and ten times as many.
pub async fn overload(program: &Path) -> Result<()> {
    let subject = Subject::start(program).await;
    let before = Upsets::count(&subject.cluster).await;
    for (load, usual) in LOADS {
        let mut rates = Vec::new();
        for connections in [usual, 3 * usual, 10 * usual] {
            let flags = format!("--warm 2 --seconds 3 --connections {connections}");
            rates.push(subject.bench(load, &flags).await?.per_second);
        }
        let peak = rates.iter().copied().fold(0.0, f64::max);
        println!("{load} keeps {:.0}% of its peak", 100.0 * rates[2] / peak);
    }
    println!("{}; {}", before.since(&subject.cluster).await, subject.memory());
    Ok(())
}
