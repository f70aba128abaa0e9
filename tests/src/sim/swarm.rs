//! Many seeds at once.

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::Mutex;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use clap::ValueEnum;

use super::Workload;

#[derive(Default)]
struct Tally {
    /// For each fault or path: how often it was reached, and in how many runs.
    reached: BTreeMap<String, Reach>,
    failed: Vec<u64>,
}

/// How often a fault or a path was reached.
#[derive(Default)]
struct Reach {
    times: u64,
    runs: u64,
    first_seed: Option<u64>,
}

/// Runs seeds on `jobs` threads, and prints each failure and what the others reached. It gives up
/// after `max_failures`. With `replays`, a seed also fails unless a second run is the same as the
/// first. Returns the number of runs that reached each fault or path.
pub fn swarm(
    workload: Workload,
    seeds: Range<u64>,
    jobs: usize,
    max_failures: usize,
    replays: bool,
) -> Result<BTreeMap<String, u64>> {
    let (start, queue, tally) =
        (Instant::now(), Mutex::new(seeds.clone()), Mutex::<Tally>::default());
    let name = workload.to_possible_value().map(|it| it.get_name().to_owned()).unwrap_or_default();
    let next = || {
        let has_given_up = tally.lock().expect("no tally panics").failed.len() >= max_failures;
        queue.lock().expect("no queue panics").next().filter(|_| !has_given_up)
    };
    let run = |seed| {
        let report = super::run(workload, seed)?;
        ensure!(!replays || super::run(workload, seed)? == report, "a replay took another course");
        Ok(report)
    };
    let work = || {
        while let Some(seed) = next() {
            let result =
                catch_unwind(|| run(seed)).unwrap_or_else(|_| Err(anyhow!("a node panicked")));
            let mut tally = tally.lock().expect("no tally panics");
            match result {
                Ok(report) => {
                    let reached =
                        report.reached.into_iter().map(|(name, count)| (name.to_owned(), count));
                    let answers = report
                        .statuses
                        .into_iter()
                        .map(|(status, count)| (format!("status {status:03}"), count));
                    for (name, count) in reached.chain(answers) {
                        let reach = tally.reached.entry(name).or_default();
                        reach.times += count;
                        if count > 0 {
                            reach.runs += 1;
                            reach.first_seed = Some(reach.first_seed.unwrap_or(seed).min(seed));
                        }
                    }
                }
                Err(error) => {
                    println!(
                        "seed {seed} FAILED: {error:#}\nreplay: PAWL_LOG=info cargo run --release -p pawl-tests -- sim --workload {name} --seed {seed}"
                    );
                    tally.failed.push(seed);
                }
            }
        }
    };
    std::thread::scope(|scope| (0..jobs).for_each(|_| drop(scope.spawn(work))));
    let Tally { reached, failed } = tally.into_inner().expect("no tally panics");
    println!("{:<44} {:>12} {:>8} {:>10}", "reached", "times", "runs", "first seed");
    for (name, Reach { times, runs, first_seed }) in &reached {
        let first_seed = first_seed.map(|seed| seed.to_string()).unwrap_or_default();
        println!("{name:<44} {times:>12} {runs:>8} {first_seed:>10}");
    }
    ensure!(failed.is_empty(), "these seeds failed: {failed:?}");
    println!("seeds {seeds:?} kept every promise, in {:.0?}", start.elapsed());
    Ok(reached.into_iter().map(|(name, reach)| (name, reach.runs)).collect())
}
