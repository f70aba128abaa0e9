//! Runs a node on a simulated host, with the same engine and HTTP server as `pawl node`.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use pawl_cluster::host::Clock;
use pawl_cluster::storage::StorageError;
use pawl_cluster::{Config, Engine, HaltReason, Host, Seeds};
use pawldb::http::{self, Api};
use rand::RngExt;
use tokio::time::sleep;
use turmoil::net::TcpListener;

use super::SimPlan;
use super::cluster::{NodeStatus, World, WorldState, http_address, node_name};
use super::disk::{DirectoryKind, SimDisk};
use super::network::{SimListener, SimNetwork, SocketCleanup};
use super::workers::SimWorkers;

pub(super) const HTTP_PORT: u16 = 9200;
const TRANSPORT_PORT: u16 = 9300;
/// New nodes join through this node, so it is never removed.
pub(super) const JOIN_TARGET: usize = 1;

pub(super) async fn run(number: usize, plan: SimPlan, world: World) -> turmoil::Result {
    let _cleanup = SocketCleanup(world.clone(), number);
    let (status, disk) = {
        let node = &world.lock().nodes[number];
        (node.status, node.disk.clone())
    };
    if status == NodeStatus::Running {
        let result = serve(number, &plan, &world, &disk).await;
        handle_exit(result, number, &mut world.lock())?;
    }
    // Wait for `SimCluster` to tear the host down. If this function returned, turmoil would leave
    // the host's other tasks alive.
    std::future::pending().await
}

/// Records why a node stopped. A halt that no injected fault explains fails the run.
fn handle_exit(
    result: Result<(), HaltReason>,
    number: usize,
    state: &mut WorldState,
) -> turmoil::Result {
    state.nodes[number].status = NodeStatus::Exited;
    match result {
        Ok(()) => {}
        Err(HaltReason::Removed) => state.nodes[number].status = NodeStatus::Removed,
        Err(HaltReason::OutdatedIncarnation) => {
            state.count_fault("restarts for an outdated incarnation")
        }
        Err(HaltReason::Storage(StorageError::Io(error)))
            if error.to_string().contains("simulated") =>
        {
            let is_power_cut = state.nodes[number].disk.is_power_cut();
            state.count_fault(if is_power_cut {
                "power cuts at a system call"
            } else {
                "nodes stopped by a failed sync"
            });
        }
        // `pawl node` sets the damaged data aside and starts empty, which a wipe imitates.
        Err(HaltReason::Storage(StorageError::JournalDamaged(_))) if state.is_damage_expected => {
            state.count_fault("damaged journals detected");
            state.wipe(number);
        }
        Err(halt) => return Err(format!("{} halted: {halt}", node_name(number)).into()),
    }
    Ok(())
}

/// Runs one incarnation of a node, until it halts or has stopped gracefully.
async fn serve(
    number: usize,
    plan: &SimPlan,
    world: &World,
    disk: &SimDisk,
) -> Result<(), HaltReason> {
    let bind = |port| async move {
        let listener = TcpListener::bind(("0.0.0.0", port)).await.expect("a free port");
        Box::new(SimListener { listener, world: world.clone(), node: number })
    };

    let offset_ms = world.lock().nodes[number].clock_offset_ms.clone();
    let (seed, clock) = {
        let rng = &mut world.lock().rng;
        (
            rng.random(),
            DriftingClock {
                rate: rng.random_range(1.0 - plan.clock_drift..=1.0 + plan.clock_drift),
                skew_ms: rng.random_range(0..2000)
                    * i64::from(plan.wrong_clock.is_none_or(|it| it == number)),
                offset_ms,
            },
        )
    };
    let workers = SimWorkers { world: world.clone(), node: number, disk: disk.clone() };
    let host = Host {
        network: Arc::new(SimNetwork { world: world.clone(), from: Some(number) }),
        listener: bind(TRANSPORT_PORT).await,
        clock: Arc::new(clock),
        journal: disk.directory(DirectoryKind::Journal),
        table: disk.directory(DirectoryKind::Table),
        blob_store: Arc::new(disk.blob_store()),
        workers: Arc::new(workers.clone()),
        seed,
    };

    let http_listener = bind(HTTP_PORT).await;
    let (engine, client) = Engine::open(config(number, plan, seed), host).await?;
    let stop = world.lock().register_incarnation(number, client.clone(), engine.table());
    let (stop_serving, stopped) = tokio::sync::oneshot::channel::<()>();
    let serving = tokio::spawn(http::serve(
        http_listener,
        Api::new(client.clone(), http::HttpSettings::default()),
        stopped.map(drop),
    ));

    let stopping = async {
        stop.notified().await;
        drop(stop_serving);
        tokio::join!(client.hand_over(), serving)
    };
    tokio::select! {
        biased;
        result = workers.run_control_machine(engine.run()) => result.and(Err(HaltReason::Removed)),
        _ = stopping => Ok(()),
    }
}

fn config(number: usize, plan: &SimPlan, seed: u64) -> Config {
    let transport = |number| format!("{}:{TRANSPORT_PORT}", node_name(number));
    let seeds = match number < plan.nodes {
        true => Seeds::Initial((0..plan.nodes).map(|it| (node_name(it), transport(it))).collect()),
        false => Seeds::Join(transport(JOIN_TARGET)),
    };
    Config {
        name: node_name(number),
        transport_address: transport(number),
        http_address: http_address(number),
        seeds,
        may_bootstrap: true,
        lock_types: vec!["lock".into()],
        rebuild_delay: Duration::from_millis(plan.rebuild_delay_ms),
        // A node may restart with another number of machines.
        data_machines: 1 + (seed % u64::from(plan.max_data_machines)) as u32,
        sizes: plan.sizes,
    }
}

/// A clock that runs at its own rate. Its rate and skew are drawn again at each start of the node.
struct DriftingClock {
    rate: f64,
    skew_ms: i64,
    /// The sum of the injected jumps, which survives restarts.
    offset_ms: Arc<AtomicI64>,
}

impl Clock for DriftingClock {
    fn wall_ms(&self) -> u64 {
        (turmoil::since_epoch().unwrap_or_default().as_millis() as u64)
            .saturating_add_signed(self.skew_ms + self.offset_ms.load(Ordering::Relaxed))
    }

    fn monotonic_ms(&self) -> u64 {
        turmoil::sim_elapsed().unwrap_or_default().mul_f64(self.rate).as_millis() as u64
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        sleep(duration.div_f64(self.rate)).boxed()
    }
}
