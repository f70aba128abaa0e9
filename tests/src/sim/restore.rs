//! Restores a run's last backup into a new cluster, under the same kinds of fault as that run.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, ensure};
use pawl_cluster::counters::Counter;
use tokio::sync::mpsc::unbounded_channel;

use super::nemesis::{Fault, Nemesis};
use super::operator::{IndeterminateReplicaCounts, run_operator};
use super::run::{RECOVERY_TIMEOUT, START_TIMEOUT};
use super::{SimCluster, SimPlan};
use crate::workload::backup::{self, Backup};

/// Faults are injected until the restore has finished, or at most for this long.
const MAX_FAULT_PHASE_DURATION: Duration = Duration::from_secs(5);
const CLIENT_TIMEOUT: Duration = Duration::from_secs(5);

/// Fails unless the new cluster ends up with exactly the backup's content. Returns the coverage.
pub(super) fn run(source: &SimPlan, backup: Backup) -> Result<BTreeMap<&'static str, u64>> {
    tracing::info!("restoring the last backup into a new cluster");
    let mut plan = SimPlan { seed: !source.seed, replicas: backup.replicas(), ..source.clone() };
    // An index's settings cannot be changed while it is being restored.
    plan.faults.retain(|fault| *fault != Fault::ChangeReplicas);
    let mut cluster = SimCluster::new(&plan);
    let connect = cluster.client_factory(CLIENT_TIMEOUT);
    let mut nodes = connect();
    let health_request = format!("GET /_cluster/health?wait_for_nodes={}&timeout=1s", plan.nodes);
    cluster.run_client("start", START_TIMEOUT, async move {
        nodes.retry_until(&health_request, |it| it.status == 200).await;
    })?;

    // `attempts` stays at zero until the restore has finished.
    let (operator, commands) = unbounded_channel();
    let (attempts, documents) = (Rc::new(Cell::new(0)), Rc::new(Cell::new(0)));
    cluster.sim.client("restore", {
        let (attempts, documents) = (attempts.clone(), documents.clone());
        async move {
            let (mut nodes, mut operator_nodes) = (connect(), connect());
            let restore = async { attempts.set(backup::restore(&mut nodes, &backup).await) };
            tokio::join!(biased; restore, run_operator(&mut operator_nodes, commands, IndeterminateReplicaCounts::default()));
            documents.set(backup::check_restored(&mut nodes, &backup).await?);
            Ok(())
        }
    });

    let mut nemesis = Nemesis::new(&plan, &cluster, operator);
    let healed_at = cluster.sim.elapsed() + MAX_FAULT_PHASE_DURATION;
    while attempts.get() == 0 && cluster.sim.elapsed() < healed_at {
        nemesis.step(&mut cluster);
        cluster.step()?;
    }

    nemesis.stop_operator();
    loop {
        nemesis.heal(&mut cluster);
        if cluster.step()? {
            break;
        }
        let stage = if attempts.get() == 0 { "finish the restore" } else { "serve requests" };
        ensure!(
            cluster.sim.elapsed() < healed_at + RECOVERY_TIMEOUT,
            "the healed cluster did not {stage}"
        );
    }
    Ok(BTreeMap::from([
        ("restores", 1),
        ("restores restarted", attempts.get() - 1),
        ("faults during restores", count_faults(&cluster)),
        ("documents restored", documents.get()),
    ]))
}

/// Counts the injected faults, except those of single frames, which would outnumber the rest.
fn count_faults(cluster: &SimCluster) -> u64 {
    let is_fault = |name: &str| {
        !name.starts_with("frames") && Counter::ALL.iter().all(|counter| counter.name() != name)
    };
    cluster.coverage().into_iter().filter(|(name, _)| is_fault(name)).map(|(_, times)| times).sum()
}
