//! Measures a cluster with very many leases and waiters.

use std::fs::read_dir;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use pawl_cluster::limits::Sizes;
use pawl_cluster::system::System;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::{LockClient, PawlLockClient};
use crate::bench::CounterLoad;
use crate::bench::failover::finish_and_check;
use crate::http::HttpClient;
use crate::process::{Cluster, TEST_TIMEOUT};

const NODES: [usize; 3] = [0, 1, 2];
const HOLDERS: usize = 63;
const TTL_SECONDS: u64 = 60;
const RENEWAL_DURATION: Duration = Duration::from_secs(2 * TTL_SECONDS);

/// Acquires `leases` leases, queues `waiters` requests behind them, renews the leases for twice
/// their time to live, and then lets them expire. Meanwhile, a client's writes to a shard are
/// timed.
///
/// The waiters connect to two of the nodes, because the third is restarted. Half of them wait for
/// the same lock.
pub async fn many_leases(program: &Path, leases: usize, waiters: usize) -> Result<()> {
    ensure!(waiters <= leases, "there are more waiters than leases");

    // Each waiter needs its own connection.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;

    let mut cluster = Cluster::start(program, NODES.len(), &[]).await;
    cluster.client(0).request("PUT /counter").await;
    let load = CounterLoad::start(&cluster, "counter", &[0], 1);
    let mut start = Instant::now();
    load.wait_for(1).await;
    let before = failovers(&cluster).await;
    let mut report = |step: &str, cluster: &Cluster| {
        let peaks = NODES.map(|node| cluster.peak_mib(node));
        println!("{step}: {:.1?}; peak memory {peaks:?} MiB", start.elapsed());
        start = Instant::now();
    };

    let acquire_leases = async |number: usize| {
        let mut holder = lock_client(&cluster, number % NODES.len(), number);
        let mut tokens = Vec::new();
        for lock in (number..leases).step_by(HOLDERS) {
            tokens.push(holder.acquire(&lock_name(lock)).await?);
        }
        anyhow::Ok((holder, tokens))
    };
    let mut holders = try_join_all((0..HOLDERS).map(acquire_leases)).await?;
    report(&format!("acquired {leases} leases"), &cluster);

    let follower = if cluster.leader().await == 1 { 2 } else { 1 };
    let remaining = [0, 3 - follower];
    let mut queue = JoinSet::new();
    for number in 0..waiters {
        let mut waiter = lock_client(&cluster, remaining[number / 2 % 2], HOLDERS + number);
        queue.spawn(async move {
            let token =
                waiter.acquire(&lock_name(if number % 2 == 0 { 0 } else { number })).await?;
            waiter.release(token).await
        });
        // Wait for every hundred waiters to be queued, so that the listen backlog does not
        // overflow.
        if number % 100 == 99 || number + 1 == waiters {
            let requested_at = Instant::now();
            while cluster.sum_counter("locks", "waits").await <= number as u64 {
                ensure!(requested_at.elapsed() < TEST_TIMEOUT, "{:?}", queue.try_join_next());
            }
        }
    }
    report(&format!("queued {waiters} waiters"), &cluster);

    let end = Instant::now() + RENEWAL_DURATION;
    let renew = async |(holder, tokens): &mut (PawlLockClient, Vec<String>)| {
        let mut count = 0;
        for token in tokens.iter().cycle().take_while(|_| Instant::now() < end) {
            holder.request(&format!("POST /_lock/_renew?token={token}")).await?;
            count += 1;
        }
        anyhow::Ok(count)
    };
    let renewals: u64 = try_join_all(holders.iter_mut().map(renew)).await?.into_iter().sum();
    report(
        &format!("renewed {} leases per second", renewals / RENEWAL_DURATION.as_secs()),
        &cluster,
    );

    let journal = cluster.data_dir(follower).join("journal");
    fill_journal(&journal, &mut holders).await?;
    let early = queue.try_join_next();
    ensure!(early.is_none(), "a waiter has left the queue: {early:?}");
    report("kept renewing, to fill a follower's journal", &cluster);
    let mut failover_count = failovers(&cluster).await - before;

    // The follower misses more entries than the leader's log keeps, so it is sent the entire lock
    // table as a snapshot.
    let totals = finish_and_check(&cluster, "counter", load).await?;
    cluster.kill(follower);
    let mut renewers = holders.iter().map(|_| lock_client(&cluster, 0, 0)).collect::<Vec<_>>();
    let renew_all =
        async |(renewer, (_, tokens)): (&mut PawlLockClient, &(PawlLockClient, Vec<String>))| {
            for token in tokens.iter().chain(tokens).chain(tokens) {
                renewer.request(&format!("POST /_lock/_renew?token={token}")).await?;
            }
            anyhow::Ok(())
        };
    try_join_all(renewers.iter_mut().zip(&holders).map(renew_all)).await?;
    let journal_mib = file_sizes(&journal)?.iter().sum::<u64>() >> 20;
    report(
        &format!("killed the follower with a {journal_mib} MiB journal, and kept renewing"),
        &cluster,
    );

    let (before, snapshots_before) = (failovers(&cluster).await, snapshots(&cluster).await);
    cluster.start_node(follower);
    cluster.wait_until_green().await;
    let installed = snapshots(&cluster).await - snapshots_before;
    report(&format!("the follower rejoined through {installed} snapshot"), &cluster);

    queue.join_all().await.into_iter().collect::<Result<()>>()?;
    while cluster.client(0).request("GET /_lock?size=1").await.json["locks"][0].is_object() {
        sleep(Duration::from_millis(100)).await;
    }
    report("the leases expired, and every waiter got its lock", &cluster);
    failover_count += failovers(&cluster).await - before;
    println!("{failover_count} elections and promotions; writes during the renewals: {totals:?}");
    Ok(())
}

fn lock_name(lock: usize) -> String {
    format!("orders/2f1c9a7e-53b4-4d08-9c61-{lock:012}")
}

fn lock_client(cluster: &Cluster, node: usize, number: usize) -> PawlLockClient {
    let http = HttpClient::new(Arc::new(System), cluster.address(node).into(), 10 * TEST_TIMEOUT);
    PawlLockClient {
        http,
        name: format!("worker-{number}.example.com:4242"),
        ttl_seconds: TTL_SECONDS,
    }
}

/// Renews leases until a journal is about to start a new segment, which is when a restart has the
/// most to replay.
async fn fill_journal(journal: &Path, holders: &mut [(PawlLockClient, Vec<String>)]) -> Result<()> {
    let start = Instant::now();
    for position in (0..holders[0].1.len()).cycle() {
        if matches!(file_sizes(journal)?[..], [bytes] if bytes >= Sizes::default().journal_segment_bytes / 100 * 95)
        {
            break;
        }
        ensure!(start.elapsed() < 5 * TEST_TIMEOUT, "the journal does not fill");
        let renew = async |(holder, tokens): &mut (PawlLockClient, Vec<String>)| {
            let Some(token) = tokens.get(position) else { return Ok(()) };
            holder.request(&format!("POST /_lock/_renew?token={token}")).await.map(drop)
        };
        try_join_all(holders.iter_mut().map(renew)).await?;
    }
    Ok(())
}

/// Returns the sizes of the files in a directory, skipping any that are removed during the scan.
fn file_sizes(directory: &Path) -> Result<Vec<u64>> {
    Ok(read_dir(directory)?.filter_map(|file| Some(file.ok()?.metadata().ok()?.len())).collect())
}

async fn snapshots(cluster: &Cluster) -> u64 {
    cluster.sum_counter("raft", "snapshots_installed").await
}

async fn failovers(cluster: &Cluster) -> u64 {
    cluster.sum_counter("raft", "elections_won").await
        + cluster.sum_counter("replication", "promotions").await
}
