//! Runs the same loads on Pawl's locks and on etcd's, in alternating rounds.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;

use super::etcd::{Channel, EtcdSession, LockMethod};
use super::{LockClient, PawlLockClient};
use crate::process::Cluster;

const NODES: usize = 3;
const ROUNDS: usize = 3;
const LOADS: [LockLoad; 4] =
    [LockLoad::Cycles(63), LockLoad::Cycles(1), LockLoad::HandOver(3), LockLoad::HandOver(63)];

/// A number of clients, spread over the nodes, that each acquire a lock and release it immediately.
#[derive(Clone, Copy, Debug)]
enum LockLoad {
    /// Each client has its own lock. A sample is the time to acquire and release it.
    Cycles(usize),
    /// All clients contend for one lock. A sample is the time from sending a release until the next
    /// holder receives its grant.
    HandOver(usize),
}

/// Prints the median of three rounds of each load. If `etcd` is empty, only Pawl is measured.
pub async fn compare_with_etcd(program: &Path, etcd: &[String], duration: Duration) -> Result<()> {
    let cluster = Cluster::start(program, NODES, &[]).await;
    let channels = try_join_all(etcd.iter().map(|url| Channel::connect(url))).await?;
    for load in LOADS {
        let (count, lock_methods) = match load {
            LockLoad::Cycles(count) => (count, &[LockMethod::Service, LockMethod::Transaction][..]),
            LockLoad::HandOver(count) => (count, &[LockMethod::Service][..]),
        };
        let mut rounds = BTreeMap::<String, Vec<Vec<Duration>>>::new();
        // Each round starts at a different node, so that a single client is connected to each
        // system's leader in one round.
        for first in 0..ROUNDS {
            let clients = (first..first + count).map(|it| PawlLockClient {
                http: cluster.client(it % NODES),
                name: format!("client-{it}"),
                ttl_seconds: 30,
            });
            let samples = run(load, clients.collect(), duration).await?;
            rounds.entry("Pawl".into()).or_default().push(samples);
            for &lock_method in lock_methods.iter().filter(|_| !channels.is_empty()) {
                let channels = channels.iter().cycle().skip(first).take(count);
                let sessions =
                    try_join_all(channels.map(|it| EtcdSession::open(it.clone(), lock_method)));
                let samples = run(load, sessions.await?, duration).await?;
                rounds.entry(format!("etcd {lock_method:?}")).or_default().push(samples);
            }
        }

        for (system, mut rounds) in rounds {
            rounds.sort_by_key(Vec::len);
            let rates: Vec<u64> =
                rounds.iter().map(|it| (it.len() as f64 / duration.as_secs_f64()) as u64).collect();
            let samples = &mut rounds[ROUNDS / 2];
            samples.sort();
            let [median, p99] = [50, 99].map(|percent| samples[samples.len() * percent / 100]);
            println!(
                "{load:?}, {system}: {rates:?} per second; median {median:.2?}, p99 {p99:.2?}"
            );
        }
    }
    Ok(())
}

async fn run<L: LockClient>(
    load: LockLoad,
    clients: Vec<L>,
    duration: Duration,
) -> Result<Vec<Duration>> {
    let samples = RefCell::new(Vec::new());
    let released_at = Cell::new(None);
    let end = Instant::now() + duration;
    let work = async |(number, mut client): (usize, L)| {
        let name = match load {
            LockLoad::Cycles(_) => format!("own-{number}"),
            LockLoad::HandOver(_) => "contended".to_owned(),
        };
        while Instant::now() < end {
            let requested_at = Instant::now();
            let handle = client.acquire(&name).await?;
            let handover_time = released_at.replace(Some(Instant::now())).map(|at| at.elapsed());
            client.release(handle).await?;
            let sample = match load {
                LockLoad::Cycles(_) => Some(requested_at.elapsed()),
                LockLoad::HandOver(_) => handover_time,
            };
            samples.borrow_mut().extend(sample.filter(|_| Instant::now() < end));
        }
        anyhow::Ok(())
    };
    try_join_all(clients.into_iter().enumerate().map(work)).await?;
    ensure!(!samples.borrow().is_empty(), "no lock was granted in {duration:?}");
    Ok(samples.into_inner())
}
