//! What becomes of throughput when there are far more connections than it takes to fill the cores.

use std::path::Path;

use anyhow::Result;

use super::failover::Upsets;
use super::subject::Subject;

const LOADS: [&str; 5] = ["index", "get", "hot-counter", "lock-cycle", "bulk-stored"];
const FLAGS: &str = "--warm 2 --seconds 3";

/// Runs each load with its usual connections, and with three and ten times as many.
pub async fn overload(program: &Path) -> Result<()> {
    let subject = Subject::start(program).await;
    let before = Upsets::count(&subject.cluster).await;
    for load in LOADS {
        let usual = subject.bench(load, FLAGS).await?;
        let mut rates = vec![usual.per_second];
        for times in [3, 10] {
            let flags = format!("{FLAGS} --connections {}", times * usual.connections);
            rates.push(subject.bench(load, &flags).await?.per_second);
        }
        let peak = rates.iter().copied().fold(0.0, f64::max);
        println!("{load} keeps {:.0}% of its peak", 100.0 * rates[2] / peak);
    }
    println!("{}; {}", before.since(&subject.cluster).await, subject.memory());
    Ok(())
}
