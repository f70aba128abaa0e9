//! Measures how long writes stall when a node fails, and whether load alone causes failovers.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use rustix::process::Signal;
use tokio::time::sleep;

use super::{CounterLoad, Totals};
use crate::process::Cluster;

const NODES: [usize; 3] = [0, 1, 2];
const CLIENTS_PER_NODE: usize = 8;

/// Kills or pauses a primary's node under load, `rounds` times for each fault and role. Then does
/// `rounds` rolling restarts.
pub async fn failover(program: &Path, rounds: usize) -> Result<()> {
    let mut cluster = Cluster::start(program, NODES.len(), &[]).await;
    for (fault, signal) in [("killed", Signal::KILL), ("paused", Signal::STOP)] {
        for is_leader in [false, true] {
            let mut stalls = Vec::new();
            for _ in 0..rounds {
                stalls.push(measure_stall(&mut cluster, signal, is_leader).await?.as_millis());
            }
            stalls.sort();
            let role = if is_leader { "primary and Raft leader" } else { "primary" };
            println!(
                "{role} {fault}: slowest write, median {} ms, worst {} ms",
                stalls[rounds / 2],
                stalls[rounds - 1]
            );
        }
    }

    let load = CounterLoad::start(&cluster, "rolling", &NODES, CLIENTS_PER_NODE);
    for node in NODES.into_iter().cycle().take(rounds * NODES.len()) {
        load.wait_for(2000).await;
        cluster.signal(node, Signal::TERM);
        ensure!(cluster.wait_for_exit(node).await, "a node did not stop cleanly");
        cluster.start_node(node);
        cluster.wait_until_green().await;
    }
    println!("{rounds} rolling restarts: {:?}", finish_and_check(&cluster, "rolling", load).await?);
    Ok(())
}

/// Sends `signal` to a primary's node, and returns the duration of the slowest write through the
/// other two nodes.
async fn measure_stall(cluster: &mut Cluster, signal: Signal, is_leader: bool) -> Result<Duration> {
    // Primaries are spread evenly, so of three new indices one has its primary on each node.
    let indices = ["a", "b", "c"];
    let mut http = cluster.client(0);
    http.request("DELETE /a,b,c?ignore_unavailable").await;
    let mut chosen = None;
    for index in indices {
        http.request(&format!("PUT /{index}")).await;
        let primary = cluster.primary(index).await;
        chosen = chosen
            .or((is_leader == (primary == cluster.leader().await)).then_some((index, primary)));
    }
    let (index, victim) = chosen.expect("each node has a primary");

    let others: Vec<usize> = NODES.into_iter().filter(|node| *node != victim).collect();
    let load = CounterLoad::start(cluster, index, &others, CLIENTS_PER_NODE);
    sleep(Duration::from_millis(rand::random_range(500..700))).await;
    cluster.signal(victim, signal);
    load.wait_for(2000).await;
    let totals = load.finish().await;

    cluster.kill(victim);
    cluster.start_node(victim);
    cluster.wait_until_green().await;
    ensure!(
        totals.failed == 0 && counter_value(cluster, index).await == totals.acknowledged,
        "a write failed, or the counter does not match {totals:?}"
    );
    Ok(totals.slowest)
}

/// Keeps every core busy with other work while the cluster is under load, and counts failovers.
pub async fn saturation(program: &Path, duration: Duration) -> Result<()> {
    static DONE: AtomicBool = AtomicBool::new(false);
    let cluster = Cluster::start(program, NODES.len(), &[]).await;
    cluster.client(0).request("PUT /busy").await;
    let load = CounterLoad::start(&cluster, "busy", &NODES, CLIENTS_PER_NODE);
    load.wait_for(100).await;
    let before = FailoverCounts::read(&cluster).await;

    for _ in 0..std::thread::available_parallelism()?.get() {
        std::thread::spawn(|| {
            while !DONE.load(Ordering::Relaxed) {
                std::hint::spin_loop();
            }
        });
    }
    sleep(duration).await;
    DONE.store(true, Ordering::Relaxed);

    let totals = finish_and_check(&cluster, "busy", load).await?;
    cluster.wait_until_green().await;
    println!("{duration:?} saturated: {}; {totals:?}", before.format_since(&cluster).await);
    Ok(())
}

/// Counts of elections, failovers and copies that had to catch up. Load alone should cause none of
/// them.
pub(super) struct FailoverCounts([u64; 3]);

impl FailoverCounts {
    pub async fn read(cluster: &Cluster) -> Self {
        let [failovers, removals] =
            ["failovers", "copies_caught_up"].map(|it| cluster.sum_counter("replication", it));
        Self([cluster.sum_counter("raft", "elections_won").await, failovers.await, removals.await])
    }

    /// Formats the increase of each count since `self` was read.
    pub async fn format_since(&self, cluster: &Cluster) -> String {
        let now = Self::read(cluster).await;
        let [elections, failovers, removals] = [0, 1, 2].map(|it| now.0[it] - self.0[it]);
        format!("{elections} elections, {failovers} failovers, {removals} copies fell out of sync")
    }
}

/// Stops a load, and checks that the counter includes every acknowledged increment. Each failed
/// increment may or may not have been applied.
pub(super) async fn finish_and_check(
    cluster: &Cluster,
    index: &str,
    load: CounterLoad,
) -> Result<Totals> {
    let totals = load.finish().await;
    let value = counter_value(cluster, index).await;
    ensure!(
        (totals.acknowledged..=totals.acknowledged + totals.failed).contains(&value),
        "the counter is {value}: {totals:?}"
    );
    Ok(totals)
}

async fn counter_value(cluster: &Cluster, index: &str) -> u64 {
    let request = format!("GET /{index}/_source/1");
    let response =
        cluster.clients(Duration::from_secs(5)).retry_until(&request, |it| it.status == 200).await;
    response.json["n"].as_u64().unwrap_or(0)
}
