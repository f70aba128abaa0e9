//! Runs one seed through its phases: setup, safety, liveness, checking and restore.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use pawl_cluster::counters::Counter;
use rand::SeedableRng;
use tokio::sync::mpsc::unbounded_channel;

use super::nemesis::Nemesis;
use super::operator::{IndeterminateReplicaCounts, run_operator};
use super::{BackupMode, SimCluster, SimPlan, Workload, restore};
use crate::Rng;
use crate::http::{HttpResponse, NodeClients};
use crate::workload::{
    self, History, WorkloadClient, backup, by_query, expiry, feed, reshaping, transactions,
};

pub(super) const START_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the healed cluster may take to turn green, serve requests and converge.
pub(super) const RECOVERY_TIMEOUT: Duration = Duration::from_secs(120);

/// The report of a run that passed. Two runs of the same seed must produce equal reports.
#[derive(Debug, PartialEq, Eq)]
pub struct SimReport {
    /// How often each fault and each workload case occurred, and the totals of the nodes' counters.
    pub coverage: BTreeMap<&'static str, u64>,
    /// How often clients received each HTTP status. Status 0 counts requests without a response.
    pub statuses: BTreeMap<u16, u64>,
    /// The clients' complete history, as text.
    pub history: String,
}

/// Runs one seed, and returns an error if the cluster violates a guarantee or does not recover.
pub fn run(workload: Workload, seed: u64) -> Result<SimReport> {
    let plan = SimPlan::new(workload, seed);
    tracing::info!("{plan:?}");
    let mut cluster = SimCluster::new(&plan);

    // All clients run on one simulated host, and share this state with the loops below. They wait
    // longer than the `timeout` of their requests, so that a node normally responds first.
    let connect =
        cluster.client_factory(Duration::from_millis(plan.client_options.timeout_ms + 3000));
    let history = History::with_drift(plan.clock_drift);
    let stop = Arc::new(AtomicBool::new(false));
    let (operator, commands) = unbounded_channel();
    let indeterminate = IndeterminateReplicaCounts::default();
    let is_set_up = Rc::new(Cell::new(false));
    let expected_nodes = Rc::new(Cell::new(0));
    let last_backup = Rc::new(Cell::new(None));
    cluster.sim.client("clients", {
        let (plan, history, stop) = (plan.clone(), history.clone(), stop.clone());
        let (is_set_up, expected_nodes) = (is_set_up.clone(), expected_nodes.clone());
        let (indeterminate, last_backup) = (indeterminate.clone(), last_backup.clone());
        async move {
            let mut nodes = connect();
            workload::create_indices(&mut nodes, plan.shards, plan.replicas).await;
            if workload == Workload::Changes {
                feed::turn_on(&mut nodes, &history, plan.seed).await;
            }
            if workload.has_transactions() {
                transactions::open_accounts(&mut nodes, &history).await;
            }
            is_set_up.set(true);

            let mut rngs = (0..).map(|number| Rng::seed_from_u64(plan.seed << 8 | number));
            let mut rng = || rngs.next().expect("the range has no end");
            let mut client =
                || WorkloadClient::new(connect(), history.clone(), plan.client_options, rng());
            let run = |role: &_| tokio::spawn(client().run(*role, stop.clone()));
            let mut clients: Vec<_> = plan.clients.iter().map(run).collect();
            if plan.writes_by_query {
                clients.push(tokio::spawn(by_query::run(client(), client(), stop.clone())));
            }
            let mut readers = Vec::new();
            if workload == Workload::Changes {
                clients.push(tokio::spawn(reshaping::run(client(), stop.clone())));
                let expire =
                    |_| tokio::spawn(expiry::run(client(), plan.clock_accuracy(), stop.clone()));
                clients.extend((0..2).map(expire));
                readers.extend(
                    feed::READERS.map(|it| tokio::spawn(feed::follow(client(), it, stop.clone()))),
                );
            }
            let backups = (plan.backups != BackupMode::None).then(|| {
                tokio::spawn(backup::take_repeatedly(connect(), history.clone(), rng(), stop))
            });

            // The operator returns once the safety phase has ended and its last command has
            // succeeded. By then the clients have been told to stop.
            run_operator(&mut nodes, commands, indeterminate).await;
            futures::future::try_join_all(clients).await?;
            if let Some(backups) = backups {
                last_backup.set(Some(backups.await?));
            }

            wait_until_serving(&mut nodes, expected_nodes.get()).await;
            if workload == Workload::Changes {
                expiry::final_read(&history, &mut nodes, plan.clock_accuracy()).await;
            }
            for reader in futures::future::try_join_all(readers).await? {
                reader.final_read(&history, &mut nodes).await;
            }
            history.final_read(&mut nodes).await;
            Ok(())
        }
    });

    // Setup: there are no faults until the indices exist.
    while !is_set_up.get() {
        cluster.step()?;
        anyhow::ensure!(cluster.sim.elapsed() < START_TIMEOUT, "the cluster did not start");
    }

    // The safety phase.
    let mut nemesis = Nemesis::new(&plan, &cluster, operator);
    let healed_at = cluster.sim.elapsed() + Duration::from_millis(plan.safety_phase_ms);
    while cluster.sim.elapsed() < healed_at {
        nemesis.step(&mut cluster);
        cluster.step()?;
    }

    // The liveness phase. Comparing the copies reads every table, so only every 20th step does it.
    tracing::info!("the safety phase has ended; healing all faults");
    stop.store(true, Ordering::Relaxed);
    expected_nodes.set(nemesis.members.len());
    nemesis.stop_operator();
    for step in 0_u64.. {
        nemesis.heal(&mut cluster);
        let has_served = cluster.step()?;
        if has_served && step % 20 == 0 && are_copies_equal(&cluster, &nemesis, &indeterminate) {
            break;
        }

        if cluster.sim.elapsed() > healed_at + RECOVERY_TIMEOUT {
            let catalogs: Vec<_> =
                cluster.clients().iter().map(|client| client.catalog()).collect();
            tracing::info!("the catalogs: {catalogs:?}");
            if has_served {
                for (number, node) in cluster.world.lock().nodes.iter().enumerate() {
                    node.stores()
                        .iter()
                        .flatten()
                        .for_each(|rows| tracing::info!("n{number} stores {rows:?}"));
                }

                // A violated guarantee says more about the cause than the timeout does.
                history.check()?;
            }
            bail!(if has_served {
                "the copies did not converge"
            } else {
                "the healed cluster did not serve requests"
            });
        }
    }

    history.check().context("a guarantee was violated")?;
    let mut coverage = cluster.coverage();
    // No fault damages a row on every copy, so every damaged row must have been repairable.
    anyhow::ensure!(coverage[Counter::RowsLost.name()] == 0, "a node declared a row lost");
    coverage.extend(history.coverage());

    drop(cluster);
    if let Some(backup) = last_backup.take().filter(|_| plan.backups == BackupMode::TakeAndRestore)
    {
        coverage.extend(restore::run(&plan, backup).context("in the restored cluster")?);
    }
    Ok(SimReport { coverage, statuses: history.statuses(), history: history.transcript() })
}

/// Waits until the cluster is green with `expected` nodes, and accepts writes to every partition.
async fn wait_until_serving(nodes: &mut NodeClients, expected: usize) {
    let is_ok = |response: &HttpResponse| response.status == 200;

    // Delete the scratch indices that the workload left behind, because the comparison of the
    // copies expects only the workload's permanent indices.
    let indices = nodes.retry_until("GET /_all/_settings?timeout=1s", is_ok).await.json;
    let scratch: Vec<&str> =
        indices.as_object().into_iter().flatten().map(|(name, _)| name.as_str()).collect();
    let scratch: Vec<&str> =
        scratch.into_iter().filter(|name| name.starts_with("scratch")).collect();
    if !scratch.is_empty() {
        nodes
            .retry_until(
                &format!("DELETE /{}?ignore_unavailable&timeout=1s", scratch.join(",")),
                is_ok,
            )
            .await;
    }

    let conditions = "wait_for_status=green&wait_for_no_relocating_shards";
    nodes
        .retry_until(
            &format!("GET /_cluster/health?{conditions}&wait_for_nodes={expected}&timeout=1s"),
            is_ok,
        )
        .await;

    let items = ["docs", "locks", "brief"].into_iter().flat_map(|index| {
        (0..8).map(move |id| {
            format!("{{\"index\":{{\"_index\":\"{index}\",\"_id\":\"healed-{id}\"}}}}\n{{}}\n")
        })
    });
    nodes
        .retry_until(&format!("POST /_bulk?timeout=1s {}", items.collect::<String>()), |it| {
            it.json["errors"] == false
        })
        .await;
}

/// Whether the copies have converged: each shard's rows, tombstones and request ids are identical
/// on exactly as many disks as the shard should have copies.
///
/// Stores are grouped by content, and the size of each group must match one shard's number of
/// copies. A copy that diverged, or that was dropped but not purged, leaves a group of the wrong
/// size.
fn are_copies_equal(
    cluster: &SimCluster,
    nemesis: &Nemesis,
    indeterminate: &IndeterminateReplicaCounts,
) -> bool {
    let Some(mut expected) = expected_copy_counts(cluster, nemesis, indeterminate) else {
        return false;
    };

    let has_splits = cluster.coverage()[Counter::CopiesSplit.name()] > 0;
    let state = cluster.world.lock();
    let mut contents: BTreeMap<_, u32> = BTreeMap::new();
    for number in &nemesis.members {
        let Some(stores) = state.nodes[*number].stores() else { return false };
        stores.into_iter().for_each(|store| *contents.entry(store).or_default() += 1);
    }

    // The shards of one split are equal too, for as long as they have no documents.
    let mut take_expected = |mut count: u32| {
        let mut position = expected.iter().position(|it| *it == count);
        if position.is_none() && has_splits {
            position = expected.iter().position(|it| count.is_multiple_of(*it));
        }
        let Some(copies) = position.map(|at| expected[at]) else { return false };
        expected.retain(|it| {
            let is_taken = *it == copies && count > 0;
            count -= if is_taken { copies } else { 0 };
            !is_taken
        });
        count == 0
    };
    !contents.is_empty() && contents.into_values().all(&mut take_expected)
}

/// Returns how many copies each shard should have.
///
/// Returns `None` unless every index has either the replica count that the operator requested last,
/// or one that an attempt with an unknown outcome requested.
fn expected_copy_counts(
    cluster: &SimCluster,
    nemesis: &Nemesis,
    indeterminate: &IndeterminateReplicaCounts,
) -> Option<Vec<u32>> {
    let catalog = cluster.world.lock().nodes[*nemesis.members.first()?].client.as_ref()?.catalog();
    let mut copies = Vec::new();
    for name in workload::INDICES.split(',') {
        let index = catalog.index_named(name)?;
        let is_requested =
            |it: &u32| *it == nemesis.replicas || indeterminate.borrow().contains(it);
        let replicas = index.settings.replicas.filter(is_requested)?;
        copies.extend(index.shards.iter().map(|_| replicas + 1));
    }
    copies.extend(catalog.internal_indices().map(|index| catalog.configured_copies(index) as u32));
    Some(copies)
}
