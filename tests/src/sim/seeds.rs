//! Runs many seeds in parallel, and reports their failures and their combined coverage.

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::Mutex;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use clap::ValueEnum;

use super::Workload;

#[derive(Default)]
struct SeedSummary {
    /// The coverage of each fault or code path, by name.
    coverage: BTreeMap<String, CoverageStats>,
    failed: Vec<u64>,
}

/// How often a fault or a path was reached.
#[derive(Default)]
struct CoverageStats {
    times: u64,
    runs: u64,
    first_seed: Option<u64>,
}

/// Runs `seeds` on `jobs` threads, and prints each failure and the coverage of the runs that
/// passed.
///
/// Stops early after `max_failures`. With `check_determinism`, each seed runs twice, and fails if
/// the two reports differ. Returns the number of runs that reached each fault or path.
pub fn run_seeds(
    workload: Workload,
    seeds: Range<u64>,
    jobs: usize,
    max_failures: usize,
    check_determinism: bool,
) -> Result<BTreeMap<String, u64>> {
    let start = Instant::now();
    let queue = Mutex::new(seeds.clone());
    let summary = Mutex::<SeedSummary>::default();
    let name = workload.to_possible_value().map(|it| it.get_name().to_owned()).unwrap_or_default();

    let next = || {
        let has_given_up =
            summary.lock().expect("the summary is not poisoned").failed.len() >= max_failures;
        queue.lock().expect("the queue is not poisoned").next().filter(|_| !has_given_up)
    };
    let run = |seed| {
        let report = super::run(workload, seed)?;
        ensure!(
            !check_determinism || super::run(workload, seed)? == report,
            "a replay took another course"
        );
        Ok(report)
    };
    let work = || {
        while let Some(seed) = next() {
            let result =
                catch_unwind(|| run(seed)).unwrap_or_else(|_| Err(anyhow!("a node panicked")));
            let mut summary = summary.lock().expect("the summary is not poisoned");
            match result {
                Ok(report) => {
                    let coverage =
                        report.coverage.into_iter().map(|(name, count)| (name.to_owned(), count));
                    let statuses = report
                        .statuses
                        .into_iter()
                        .map(|(status, count)| (format!("status {status:03}"), count));
                    for (name, count) in coverage.chain(statuses) {
                        let stats = summary.coverage.entry(name).or_default();
                        stats.times += count;
                        if count > 0 {
                            stats.runs += 1;
                            stats.first_seed = Some(stats.first_seed.unwrap_or(seed).min(seed));
                        }
                    }
                }
                Err(error) => {
                    println!(
                        "seed {seed} FAILED: {error:#}\nreplay: PAWL_LOG=info cargo run --release -p pawl-tests -- sim --workload {name} --seed {seed}"
                    );
                    summary.failed.push(seed);
                }
            }
        }
    };
    std::thread::scope(|scope| (0..jobs).for_each(|_| drop(scope.spawn(work))));

    let SeedSummary { coverage, failed } =
        summary.into_inner().expect("the summary is not poisoned");
    println!("{:<44} {:>12} {:>8} {:>10}", "reached", "times", "runs", "first seed");
    for (name, CoverageStats { times, runs, first_seed }) in &coverage {
        let first_seed = first_seed.map(|seed| seed.to_string()).unwrap_or_default();
        println!("{name:<44} {times:>12} {runs:>8} {first_seed:>10}");
    }
    ensure!(failed.is_empty(), "these seeds failed: {failed:?}");
    println!("seeds {seeds:?} upheld every guarantee, in {:.0?}", start.elapsed());
    Ok(coverage.into_iter().map(|(name, stats)| (name, stats.runs)).collect())
}
