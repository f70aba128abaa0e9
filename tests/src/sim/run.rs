//! One run, from its seed to its verdict.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use pawl_cluster::Catalog;
use pawl_cluster::counters::Counter;
use rand::SeedableRng;
use tokio::sync::mpsc::unbounded_channel;

use super::nemesis::Nemesis;
use super::operator::{Doubts, operate};
use super::{Backups, Cluster, Plan, Workload, restore};
use crate::Rng;
use crate::http::{Answer, Nodes};
use crate::workload::{self, Client, History, backup, by_query};

pub(super) const START_LIMIT: Duration = Duration::from_secs(30);
/// For the healed cluster to turn green, serve, and have equal copies.
pub(super) const HEALING_LIMIT: Duration = Duration::from_secs(120);

/// What a run that passed has reached.
#[derive(Debug, PartialEq, Eq)]
pub struct Report {
    /// Faults that struck, cases of the workload, and the nodes' counters.
    pub reached: BTreeMap<&'static str, u64>,
    /// How often clients got each status, with 0 for none.
    pub statuses: BTreeMap<u16, u64>,
    /// All that the clients saw.
    pub history: String,
}

/// Runs a seed, and holds what happened against every promise.
pub fn run(workload: Workload, seed: u64) -> Result<Report> {
    let plan = Plan::new(workload, seed);
    tracing::info!("{plan:?}");
    let mut cluster = Cluster::new(&plan);
    let connect = cluster.connector(Duration::from_millis(plan.pace.timeout_ms + 3000));
    let (history, stop) = (History::with_drift(plan.drift), Arc::new(AtomicBool::new(false)));
    let ((operator, orders), doubts) = (unbounded_channel(), Doubts::default());
    let (is_prepared, expected_nodes) = (Rc::new(Cell::new(false)), Rc::new(Cell::new(0)));
    let last_backup = Rc::new(Cell::new(None));
    cluster.sim.client("clients", {
        let (plan, history, stop) = (plan.clone(), history.clone(), stop.clone());
        let (is_prepared, expected_nodes) = (is_prepared.clone(), expected_nodes.clone());
        let (doubts, last_backup) = (doubts.clone(), last_backup.clone());
        async move {
            let mut nodes = connect();
            workload::prepare(&mut nodes, plan.shards, plan.replicas).await;
            is_prepared.set(true);
            let mut rngs = (0..).map(|number| Rng::seed_from_u64(plan.seed << 8 | number));
            let mut rng = || rngs.next().expect("the range has no end");
            let mut client = || Client::new(connect(), history.clone(), plan.pace, rng());
            let run = |role: &_| tokio::spawn(client().run(*role, stop.clone()));
            let mut clients: Vec<_> = plan.clients.iter().map(run).collect();
            if plan.writes_by_query {
                clients.push(tokio::spawn(by_query::run(client(), client(), stop.clone())));
            }
            let backups = (plan.backups != Backups::None).then(|| {
                tokio::spawn(backup::take_repeatedly(connect(), history.clone(), rng(), stop))
            });
            operate(&mut nodes, orders, doubts).await;
            futures::future::try_join_all(clients).await?;
            if let Some(backups) = backups {
                last_backup.set(Some(backups.await?));
            }
            demand_service(&mut nodes, expected_nodes.get()).await;
            history.read_back(&mut nodes).await;
            Ok(())
        }
    });

    while !is_prepared.get() {
        cluster.step()?;
        anyhow::ensure!(cluster.sim.elapsed() < START_LIMIT, "the cluster did not start");
    }
    let mut nemesis = Nemesis::new(&plan, &cluster, operator);
    let healed_at = cluster.sim.elapsed() + Duration::from_millis(plan.safety_ms);
    while cluster.sim.elapsed() < healed_at {
        nemesis.act(&mut cluster);
        cluster.step()?;
    }

    tracing::info!("the faults are over");
    stop.store(true, Ordering::Relaxed);
    expected_nodes.set(nemesis.members.len());
    nemesis.dismiss_operator();
    for step in 0_u64.. {
        nemesis.heal(&mut cluster);
        let has_served = cluster.step()?;
        if has_served && step % 20 == 0 && are_copies_equal(&cluster, &nemesis, &doubts) {
            break;
        }
        if cluster.sim.elapsed() > healed_at + HEALING_LIMIT {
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
                history.check()?;
            }
            bail!(if has_served {
                "the copies did not end equal"
            } else {
                "the healed cluster did not serve"
            });
        }
    }
    history.check().context("a promise was broken")?;
    let mut reached = cluster.reached();
    // No fault damages a row on every copy.
    anyhow::ensure!(reached[Counter::RowsLost.name()] == 0, "a node took a row for lost");
    reached.extend(history.reached());
    drop(cluster);
    if let Some(backup) = last_backup.take().filter(|_| plan.backups == Backups::Restored) {
        reached.extend(restore::run(&plan, backup).context("in the restored cluster")?);
    }
    Ok(Report { reached, statuses: history.statuses(), history: history.transcript() })
}

/// Waits until the cluster is green with all its nodes, and takes a write to every lane.
async fn demand_service(nodes: &mut Nodes, expected: usize) {
    let is_ok = |answer: &Answer| answer.status == 200;
    let indices = nodes.insist("GET /_all/_settings?timeout=1s", is_ok).await.json;
    let scratch: Vec<&str> =
        indices.as_object().into_iter().flatten().map(|(name, _)| name.as_str()).collect();
    let scratch: Vec<&str> =
        scratch.into_iter().filter(|name| name.starts_with("scratch")).collect();
    if !scratch.is_empty() {
        nodes
            .insist(&format!("DELETE /{}?ignore_unavailable&timeout=1s", scratch.join(",")), is_ok)
            .await;
    }
    let settled = "wait_for_status=green&wait_for_no_relocating_shards";
    nodes
        .insist(
            &format!("GET /_cluster/health?{settled}&wait_for_nodes={expected}&timeout=1s"),
            is_ok,
        )
        .await;
    let items = ["docs", "locks", "brief"].into_iter().flat_map(|index| {
        (0..8).map(move |id| {
            format!("{{\"index\":{{\"_index\":\"{index}\",\"_id\":\"healed-{id}\"}}}}\n{{}}\n")
        })
    });
    nodes
        .insist(&format!("POST /_bulk?timeout=1s {}", items.collect::<String>()), |it| {
            it.json["errors"] == false
        })
        .await;
}

/// Whether each shard's rows, tombstones and request ids stand on exactly as many disks as it has
/// copies. One that differs, or that was dropped and not purged, is the odd one out.
fn are_copies_equal(cluster: &Cluster, nemesis: &Nemesis, doubts: &Doubts) -> bool {
    let Some(mut wanted) = copies_of_shards(cluster, nemesis, doubts) else { return false };
    let state = cluster.world.lock();
    let mut contents: BTreeMap<_, u32> = BTreeMap::new();
    for number in &nemesis.members {
        let Some(stores) = state.nodes[*number].stores() else { return false };
        stores.into_iter().for_each(|store| *contents.entry(store).or_default() += 1);
    }
    !contents.is_empty()
        && contents.values().all(|count| {
            wanted.iter().position(|it| it == count).map(|at| wanted.swap_remove(at)).is_some()
        })
}

/// How many copies each shard should have. There is no answer if an index has
/// neither the replicas that were last ordered nor a number that is in doubt.
fn copies_of_shards(cluster: &Cluster, nemesis: &Nemesis, doubts: &Doubts) -> Option<Vec<u32>> {
    let catalog = cluster.world.lock().nodes[*nemesis.members.first()?].client.as_ref()?.catalog();
    let mut copies = Vec::new();
    for name in workload::INDICES.split(',') {
        let index = catalog.index_named(name)?;
        let is_ordered = |it: &u32| *it == nemesis.replicas || doubts.borrow().contains(it);
        let replicas = index.settings.replicas.filter(is_ordered)?;
        copies.extend(index.shards.iter().map(|_| replicas + 1));
    }
    let internal = catalog.index(Catalog::INTERNAL_INDEX);
    copies.extend(internal.map(|index| catalog.copies_asked(index) as u32));
    Some(copies)
}
