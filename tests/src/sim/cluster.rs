//! The simulated machines, the state that they share with the nemesis, and how they start and stop.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow};
use bytes::Bytes;
use pawl_cluster::Client;
use pawl_cluster::counters::{Counter, Counters};
use pawl_cluster::host::Network;
use pawl_cluster::storage::{RowReader, StorageError, Table};
use rand::{RngExt, SeedableRng};
use tokio::sync::Notify;

use super::disk::SimDisk;
use super::network::SimNetwork;
use super::{SimPlan, node};
use crate::Rng;
use crate::http::NodeClients;

const EPOCH: Duration = Duration::from_secs(1_700_000_000);

thread_local! {
    static NOW: Cell<Option<Duration>> = const { Cell::new(None) };
}

/// Returns the time in this thread's simulation. Unlike turmoil's clock, this can be read while a
/// log line is being formatted.
pub fn now() -> Option<Duration> {
    NOW.get()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum NodeStatus {
    Running,
    /// The process is gone, so its ports refuse connections.
    Exited,
    /// The machine is off, so its peers' connection attempts hang.
    PoweredOff,
    /// The node was removed from the cluster, and is never restarted.
    Removed,
}

/// How a node is stopped abruptly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KillType {
    /// `kill -9`. Unsynced writes survive, as they do in the page cache.
    Kill,
    /// A power cut. Unsynced writes may be lost or torn.
    PowerCut,
}

pub(super) struct SimNode {
    pub status: NodeStatus,
    pub disk: SimDisk,
    pub paused_until: Duration,
    /// The name of a data machine that takes no turns, and until when.
    pub stuck_machine: Option<(String, Duration)>,
    /// How far its wall clock is ahead, in milliseconds.
    pub clock_offset_ms: Arc<AtomicI64>,
    pub client: Option<Client>,
    pub table: Option<Arc<Table>>,
    /// Sockets with serial numbers up to this one were opened before the node lost its disk, and so
    /// belong to the member that it was then.
    pub wiped_at_socket: u64,
    /// The equivalent of SIGTERM.
    pub stop: Arc<Notify>,
    /// Its sockets, by serial number, while it is being torn down.
    pub orphaned_sockets: BTreeMap<u64, turmoil::net::TcpStream>,
}

impl SimNode {
    /// Returns the summary and the rows of each non-empty store, with the store's id stripped from
    /// the keys. Returns `None` if the node is down or cannot read all the rows.
    pub fn stores(&self) -> Option<Vec<Vec<(Bytes, Bytes)>>> {
        let mut stores: BTreeMap<Bytes, Vec<(Bytes, Bytes)>> = BTreeMap::new();
        for row in self.table.as_ref()?.range(Bytes::new()..Bytes::from_static(&[0xFF])) {
            let (key, value) = match row {
                // Ignore an unreadable range among the summaries, whose keys start with 0. A
                // summary that has been rewritten is readable despite the range around it.
                Err(StorageError::Damaged(unreadable))
                    if unreadable.keys().end.first() == Some(&0) =>
                {
                    continue;
                }
                row => row.inspect_err(|error| tracing::debug!("{error:?}")).ok()?,
            };
            stores.entry(key.slice(1..9)).or_default().push((key.slice(9..), value));
        }
        Some(stores.into_values().filter(|rows| rows.len() > 1).collect())
    }
}

/// The state that the simulated hosts and the nemesis share.
pub(super) struct WorldState {
    pub nodes: Vec<SimNode>,
    pub rng: Rng,
    /// The serial number of the latest socket.
    pub sockets_opened: u64,
    /// The probability that a frame is lost.
    pub loss_rate: f64,
    /// The probability that a frame is saved, to be delivered again later.
    pub duplication_rate: f64,
    /// The saved frames, by sender and receiver.
    pub saved_frames: BTreeMap<(usize, usize), Vec<Vec<u8>>>,
    /// Whether the nemesis has destroyed a journal. Otherwise, a node that halts with a damaged
    /// journal has a bug.
    pub is_damage_expected: bool,
    faults: BTreeMap<&'static str, u64>,
    /// The counters of every incarnation of every node.
    counters: Vec<Arc<Counters>>,
}

impl WorldState {
    pub fn count_fault(&mut self, fault: &'static str) {
        *self.faults.entry(fault).or_default() += 1;
    }

    /// Registers a node's new incarnation, and returns its stop signal.
    pub fn register_incarnation(
        &mut self,
        number: usize,
        client: Client,
        table: Arc<Table>,
    ) -> Arc<Notify> {
        self.counters.push(client.counters().clone());
        let node = &mut self.nodes[number];
        (node.client, node.table, node.stop) = (Some(client), Some(table), Arc::default());
        node.stop.clone()
    }

    /// Erases a node's journal and table, so that it restarts as a new member.
    pub fn wipe(&mut self, number: usize) {
        self.nodes[number].disk.wipe();
        self.drop_saved_frames(number);
    }

    /// Drops the saved frames of a node that will restart as a new member. A frame of the old
    /// member must not arrive on a connection of the new one, because that cannot happen with TCP.
    pub fn drop_saved_frames(&mut self, number: usize) {
        self.nodes[number].wiped_at_socket = self.sockets_opened;
        self.saved_frames.retain(|(from, to), _| *from != number && *to != number);
    }
}

#[derive(Clone)]
pub(super) struct World(Arc<Mutex<WorldState>>);

impl World {
    pub fn lock(&self) -> MutexGuard<'_, WorldState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) fn node_name(number: usize) -> String {
    format!("n{number}")
}

pub(super) fn http_address(number: usize) -> String {
    format!("{}:{}", node_name(number), node::HTTP_PORT)
}

/// A simulated cluster, with spare machines that can join it.
pub struct SimCluster {
    pub(super) sim: turmoil::Sim<'static>,
    pub(super) world: World,
    /// Whether turmoil is running each host. A host whose node has exited must still be torn down.
    is_hosted: Vec<bool>,
}

impl SimCluster {
    /// Starts the initial nodes of a plan.
    pub fn new(plan: &SimPlan) -> Self {
        let mut rng = Rng::seed_from_u64(plan.seed ^ 0x5EED);
        let mut sim = turmoil::Builder::new()
            .epoch(SystemTime::UNIX_EPOCH + EPOCH)
            .rng_seed(rng.random())
            .simulation_duration(Duration::MAX)
            .tick_duration(Duration::from_millis(plan.step_ms))
            .max_message_latency(Duration::from_millis(plan.network_latency_ms))
            .tcp_capacity(1024)
            .enable_random_order()
            .build();

        let machines = plan.nodes + plan.spares;
        let node = |number| SimNode {
            status: if number < plan.nodes { NodeStatus::Running } else { NodeStatus::Exited },
            disk: SimDisk::new(rng.random(), plan.disk_latency_ms),
            wiped_at_socket: 0,
            table: None,
            clock_offset_ms: Arc::default(),
            paused_until: Duration::ZERO,
            stuck_machine: None,
            client: None,
            stop: Arc::default(),
            orphaned_sockets: BTreeMap::new(),
        };
        let world = World(Arc::new(Mutex::new(WorldState {
            nodes: (0..machines).map(node).collect(),
            rng,
            sockets_opened: 0,
            loss_rate: 0.0,
            duplication_rate: 0.0,
            saved_frames: BTreeMap::new(),
            is_damage_expected: false,
            faults: BTreeMap::new(),
            counters: Vec::new(),
        })));

        for number in 0..machines {
            let (plan, world) = (plan.clone(), world.clone());
            sim.host(node_name(number), move || node::run(number, plan.clone(), world.clone()));
        }
        Self { sim, world, is_hosted: vec![true; machines] }
    }

    /// Returns a function that creates an HTTP client for every machine.
    pub fn client_factory(&self, timeout: Duration) -> impl Fn() -> NodeClients + Clone + use<> {
        let network: Arc<dyn Network> =
            Arc::new(SimNetwork { world: self.world.clone(), from: None });
        let addresses: Vec<String> = (0..self.is_hosted.len()).map(http_address).collect();
        move || NodeClients::new(&network, &addresses, timeout)
    }

    /// Returns in-process handles to the running nodes, which bypass the network.
    pub fn clients(&self) -> Vec<Client> {
        let state = self.world.lock();
        state
            .nodes
            .iter()
            .filter(|it| it.status == NodeStatus::Running)
            .filter_map(|it| it.client.clone())
            .collect()
    }

    /// A machine's disk.
    pub fn disk(&self, number: usize) -> SimDisk {
        self.world.lock().nodes[number].disk.clone()
    }

    /// Keeps one of a node's data machines, which are numbered from 1, from running for a while.
    pub fn stall_data_machine(&self, number: usize, data_machine: u32, duration: Duration) {
        let stuck = (format!("data-{data_machine}"), self.sim.elapsed() + duration);
        self.world.lock().nodes[number].stuck_machine = Some(stuck);
    }

    /// Moves a machine's wall clock forwards, or backwards if `by_ms` is negative.
    pub fn bump_clock(&self, number: usize, by_ms: i64) {
        self.world.lock().nodes[number].clock_offset_ms.fetch_add(by_ms, Ordering::Relaxed);
    }

    /// Runs `work` on a new client host, and steps the simulation until it finishes. Fails if that
    /// takes longer than `timeout`.
    pub fn run_client(
        &mut self,
        host: &str,
        timeout: Duration,
        work: impl Future<Output = ()> + 'static,
    ) -> Result<()> {
        self.sim.client(host, async {
            work.await;
            Ok(())
        });
        let deadline = self.sim.elapsed() + timeout;
        while !self.step()? {
            anyhow::ensure!(
                self.sim.elapsed() < deadline,
                "{host} did not finish within {timeout:?}"
            );
        }
        Ok(())
    }

    /// Advances the simulation by one step, and returns whether all client hosts have finished.
    pub(super) fn step(&mut self) -> Result<bool> {
        NOW.set(Some(self.sim.elapsed()));
        let is_finished = self.sim.step().map_err(|error| anyhow!("{error}"))?;

        // Tear down the hosts of nodes that have exited by themselves. Their power is cut too, so
        // no kind of exit can rely on unsynced writes.
        for number in 0..self.is_hosted.len() {
            let status = self.status(number);
            if self.is_hosted[number] && status != NodeStatus::Running {
                self.tear_down(number, KillType::PowerCut);
            }
        }
        Ok(is_finished)
    }

    pub(super) fn status(&self, number: usize) -> NodeStatus {
        self.world.lock().nodes[number].status
    }

    /// Stops a node abruptly, if it is running.
    pub fn kill(&mut self, number: usize, kill_type: KillType) {
        if self.status(number) == NodeStatus::Running {
            let status = if kill_type == KillType::Kill {
                NodeStatus::Exited
            } else {
                NodeStatus::PoweredOff
            };
            self.world.lock().nodes[number].status = status;
            self.tear_down(number, kill_type);
        }
    }

    fn tear_down(&mut self, number: usize, kill_type: KillType) {
        self.sim.crash(node_name(number));
        self.is_hosted[number] = false;
        let node = &mut self.world.lock().nodes[number];
        if kill_type == KillType::PowerCut {
            node.disk.lose_power();
        }
        (node.client, node.table, node.paused_until) = (None, None, Duration::ZERO);
        node.stuck_machine = None;
    }

    /// Starts a node, if it is stopped.
    pub fn start(&mut self, number: usize) {
        if matches!(self.status(number), NodeStatus::Exited | NodeStatus::PoweredOff) {
            self.world.lock().nodes[number].status = NodeStatus::Running;
            self.is_hosted[number] = true;
            self.sim.bounce(node_name(number));
        }
    }

    /// Returns how often each fault occurred, and each counter's total over all nodes.
    pub fn coverage(&self) -> BTreeMap<&'static str, u64> {
        let state = self.world.lock();
        let sum = |counter: &Counter| {
            (counter.name(), state.counters.iter().map(|it| it.get(*counter)).sum())
        };
        state.faults.clone().into_iter().chain(Counter::ALL.iter().map(sum)).collect()
    }
}
