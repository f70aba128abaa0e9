//! Runs the simulator's workload and checkers on real processes, which are killed, paused,
//! partitioned and wiped.
//!
//! A chaos run is not reproducible and reaches fewer states than the simulator, but it uses real
//! threads, sockets, files and signals. It injects one fault at a time. Meanwhile it takes
//! backups with `pawl backup`, restores each into a new node, and checks the bank's total there.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;
use tokio::process::Command;
use tokio::time::sleep;

use crate::Rng;
use crate::process::{Cluster, TEST_TIMEOUT};
use crate::proxy::Route;
use crate::workload::transactions::{self, ACCOUNTS_QUERY};
use crate::workload::{self, ClientOptions, History, Role, WorkloadClient};

const NODES: usize = 3;
const CLIENTS: [(Role, usize); 5] = [
    (Role::Writer, 6),
    (Role::Transactor, 9),
    (Role::Bystander, 2),
    (Role::Locker, 4),
    (Role::Watcher, 1),
];
/// The pause between backups. A short run has a few all the same.
const MAX_BACKUP_INTERVAL: Duration = Duration::from_secs(60);
const CLIENT_OPTIONS: ClientOptions = ClientOptions {
    max_think_ms: 10,
    timeout_ms: 5000,
    lock_document_ratio: 0.25,
    node_switch_probability: 0.2,
};

/// Runs for about `duration`. The seed picks the faults and requests, but not their timing.
pub async fn run(program: &Path, duration: Duration, seed: u64) -> Result<()> {
    let mut rng = Rng::seed_from_u64(seed);
    let mut cluster = Cluster::start_behind_proxies(program, NODES).await;
    workload::create_indices(&mut cluster.clients(TEST_TIMEOUT), 3, 2).await;

    let history = History::default();
    transactions::open_accounts(&mut cluster.clients(TEST_TIMEOUT), &history).await;
    let stop = Arc::new(AtomicBool::new(false));
    let urls: Vec<String> =
        (0..NODES).map(|node| format!("http://{}", cluster.address(node))).collect();
    let interval = MAX_BACKUP_INTERVAL.min(duration / 4);
    let backups =
        tokio::spawn(check_backups(program.into(), urls.join(","), interval, stop.clone()));
    let roles = CLIENTS.into_iter().flat_map(|(role, count)| std::iter::repeat_n(role, count));
    let clients = roles.map(|role| {
        let nodes = cluster.clients(Duration::from_secs(8));
        let rng = Rng::seed_from_u64(rng.random());
        tokio::spawn(
            WorkloadClient::new(nodes, history.clone(), CLIENT_OPTIONS, rng)
                .run(role, stop.clone()),
        )
    });
    let clients: Vec<_> = clients.collect();

    let start = Instant::now();
    let mut faults = BTreeMap::<_, u64>::new();
    while start.elapsed() < duration {
        sleep(Duration::from_millis(rng.random_range(200..2000))).await;
        *faults.entry(inject_fault(&mut cluster, &mut rng).await).or_default() += 1;
    }

    stop.store(true, Ordering::Relaxed);
    futures::future::try_join_all(clients).await?;
    cluster.wait_until_green().await;
    let (restored, failed) = backups.await??;
    history.final_read(&mut cluster.clients(TEST_TIMEOUT)).await;
    println!("faults: {faults:?}\nstatuses (0 is no response): {:?}", history.statuses());
    println!("cases: {:?}\nbackups: {restored} restored, {failed} failed", history.coverage());
    history.check()?;
    ensure!(restored > 0, "no backup succeeded");
    println!("every guarantee was upheld for {:.0?}", start.elapsed());
    Ok(())
}

/// Takes backups until `stop` is set, and checks the bank's total in each after restoring it.
/// Returns how many were restored, and how many a fault made fail.
async fn check_backups(
    program: PathBuf,
    urls: String,
    interval: Duration,
    stop: Arc<AtomicBool>,
) -> Result<(u64, u64)> {
    let mut restored = 0;
    let mut failed = 0;
    while !stop.load(Ordering::Relaxed) {
        sleep(interval).await;
        let directory = tempfile::tempdir()?;
        let mut backup = Command::new(&program);
        let backup = backup.args(["backup", "--url", &urls]).arg(directory.path()).output().await?;
        if !backup.status.success() {
            println!("a backup failed: {}", String::from_utf8_lossy(&backup.stderr).trim());
            failed += 1;
            continue;
        }

        let node = Cluster::start(&program, 1, &[]).await;
        let restore = node.cli(&["restore"]).arg(directory.path()).output().await?;
        ensure!(restore.status.success(), "{}", String::from_utf8_lossy(&restore.stderr));
        let request = format!("POST /docs/_search {{{ACCOUNTS_QUERY}}}");
        let found =
            node.clients(TEST_TIMEOUT).retry_until(&request, |it| it.status == 200).await.json;
        let hits = found["hits"]["hits"].as_array().into_iter().flatten();
        transactions::check_total(hits.map(|hit| &hit["_source"]))
            .map_err(anyhow::Error::msg)
            .context("in a restored backup")?;
        restored += 1;
    }
    Ok((restored, failed))
}

/// Injects one random fault, undoes it after a random time, and returns its name.
async fn inject_fault(cluster: &mut Cluster, rng: &mut Rng) -> &'static str {
    let victim = match rng.random_range(0..3) {
        0 => cluster.primary("docs").await,
        1 => cluster.leader().await,
        _ => rng.random_range(0..NODES),
    };
    let outage = sleep(Duration::from_millis(rng.random_range(0..4000)));
    let (fault, down) = match rng.random_range(0..16) {
        0..4 => {
            cluster.signal(victim, Signal::STOP);
            outage.await;
            cluster.signal(victim, Signal::CONT);
            return "pauses";
        }
        4 => {
            // A SIGTERM that arrives before the node has installed its handler would kill it.
            cluster.wait_until_green().await;
            cluster.signal(victim, Signal::TERM);
            assert!(cluster.wait_for_exit(victim).await, "a node stops cleanly");
            ("graceful stops", vec![victim])
        }
        5 => {
            cluster.wait_until_green().await;
            cluster.kill(victim);
            std::fs::remove_dir_all(cluster.data_dir(victim))
                .expect("the data directory can be removed");
            outage.await;
            cluster.start_node(victim);
            cluster.wait_until_green().await;
            return "lost disks";
        }
        6 => ("kills of two nodes", vec![victim, (victim + 1) % NODES]),
        7 => ("kills of every node", (0..NODES).collect()),
        8..12 => {
            let (fault, routes) = pick_network_partition(victim, rng);
            cluster.block_routes(routes);
            outage.await;
            cluster.block_routes([]);
            return fault;
        }
        _ => ("kills", vec![victim]),
    };

    down.iter().for_each(|node| cluster.kill(*node));
    outage.await;
    down.iter().for_each(|node| cluster.start_node(*node));
    fault
}

/// Picks a network partition around `victim`, and returns its name and the routes to block. Clients
/// can still reach every node.
fn pick_network_partition(victim: usize, rng: &mut Rng) -> (&'static str, Vec<Route>) {
    let others = (0..NODES).filter(|node| *node != victim);
    let (from, to) = (others.clone().map(|it| (victim, it)), others.map(|it| (it, victim)));
    match rng.random_range(0..6) {
        0 => ("one-way partitions", from.collect()),
        1 => ("one-way partitions", to.collect()),
        2 | 3 => ("partial partitions", from.take(1).chain(to.take(1)).collect()),
        _ => ("full partitions", from.chain(to).collect()),
    }
}
