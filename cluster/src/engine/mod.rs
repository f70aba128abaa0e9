//! Starts a node, and connects its state machines to the host.
//!
//! The [machines](crate::machine) make every decision, but have no clock, socket or thread of their
//! own. The engine supplies them from a [`Host`], which is either the operating system or the
//! simulator.
//!
//! # Startup
//!
//! 1. [`Engine::open`] replays the journal and opens the table. It then chooses a new incarnation
//!    and makes it durable, before any peer can hear of it.
//! 2. If the node has no Raft log, [`Engine::run`] first runs discovery, which decides whether to
//!    bootstrap a cluster or to join one.
//! 3. It starts the search service, the disk workers and the transport, and then a [`Driver`]
//!    for each machine, which runs it until the node stops.
//!
//! Nothing has to be flushed at shutdown. Everything that was acknowledged is in the journal, so
//! a restart after a clean stop takes the same path as one after a crash.
//!
//! | module          | contents                                               |
//! | --------------- | ------------------------------------------------------ |
//! | [`driver`]      | The event loop around a state machine.                 |
//! | [`outputs`]     | Carries out the machines' effects.                     |
//! | [`disk`]        | Starts the disk workers, and holds their queues.       |
//! | [`mod@salvage`] | The offline rewrite of the journal for `pawl salvage`. |

mod disk;
mod driver;
mod outputs;
mod salvage;

use std::io;
use std::sync::{Arc, RwLock};

use futures::FutureExt;
use pawl_proto::{ClusterId, Frame, Incarnation, NodeId, NodeIdentity, NodeInfo, record};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

pub use salvage::salvage;

use self::disk::DiskWorkers;
use self::driver::Driver;
use self::outputs::Outputs;
use crate::client::Client;
use crate::config::Config;
use crate::consensus::BootstrapConfig;
use crate::counters::Counters;
use crate::env::{Env, Inbox, InboxReceiver, MachineLayout, NodeContext};
use crate::host::{BlobStore, Clock, Host, Listener, Network, Workers};
use crate::indexing::{ProcessProbe, SearchService};
use crate::machine::{ControlMachine, DataMachine, InitialState};
use crate::metadata::Catalog;
use crate::replication::RecoveredState;
use crate::storage::{
    self, Journal, MachineId, OnGap, Replay, StorageError, StoreOwners, Table, is_out_of_space,
};
use crate::timing::{START_RETRY_INTERVAL, Ticks};
use crate::transport::{self, AddressBook, ClusterConflict, Discovery, Transport};
use crate::wall_clock::{PeerClocks, WallClock};

/// Why a node has to stop.
#[derive(Debug, thiserror::Error)]
pub enum HaltReason {
    /// The disk failed, or its data is damaged.
    #[error(transparent)]
    Storage(#[from] StorageError),
    /// The data directory belongs to another node, which has this name.
    #[error("it belongs to node {0}")]
    AnotherNodesDirectory(String),
    /// This node was removed from its cluster.
    #[error(
        "this node was removed from its cluster; to join again, give it an empty data directory"
    )]
    Removed,
    /// A running member has this node's name.
    #[error("a running member of the cluster already has this node's name")]
    NameInUse,
    /// The cluster knows of a later incarnation of this node. The next start chooses a higher one.
    #[error("the journal has lost the node's latest incarnation, so the node must restart")]
    OutdatedIncarnation,
    /// A data machine has not taken a turn for minutes, which only a bug can cause.
    #[error("a data machine has stopped responding")]
    StuckMachine,
    /// This node bootstrapped a new cluster when it should have replaced a member of an existing
    /// one, to which the named node belongs. The new cluster holds no client data, so this node can
    /// set its data aside and join the existing one.
    #[error("{0} is in another cluster, which has a member with this node's name and address")]
    BootstrappedByMistake(String),
    /// Like [`Self::BootstrappedByMistake`], but clients have stored data in the new cluster.
    #[error(
        "{0} is in another running cluster, which has a member with this node's name and address; \
         this node probably lost its disk and bootstrapped a second cluster, which now holds \
         client data; nothing was erased; to rejoin, move the data directory away and restart this \
         node; to read that data, start a node on the moved directory with another --transport"
    )]
    SecondCluster(String),
}

impl From<ClusterConflict> for HaltReason {
    fn from(ClusterConflict { foreign_peer, has_client_data }: ClusterConflict) -> Self {
        if has_client_data {
            Self::SecondCluster(foreign_peer)
        } else {
            Self::BootstrappedByMistake(foreign_peer)
        }
    }
}

/// A node that has read its disk and is ready to run.
pub struct Engine {
    config: Config,
    node_info: NodeInfo,
    journal: Journal,
    recovered: RecoveredState,
    network: Arc<dyn Network>,
    listener: Box<dyn Listener>,
    clock: Arc<dyn Clock>,
    table: Arc<Table>,
    store_owners: StoreOwners,
    blob_store: Arc<dyn BlobStore>,
    workers: Arc<dyn Workers>,
    client: Client,
    rng: Xoshiro256PlusPlus,
    counters: Arc<Counters>,
    inbox: Inbox,
    receivers: Vec<InboxReceiver>,
    catalog: watch::Sender<Arc<Catalog>>,
    peer_clocks: watch::Sender<PeerClocks>,
    process_probe: Option<ProcessProbe>,
}

impl Engine {
    /// Replays the journal, opens the table, and records a new incarnation in the journal.
    pub async fn open(config: Config, host: Host) -> Result<(Self, Client), HaltReason> {
        let Host { network, listener, clock, journal, table, blob_store, workers, seed } = host;
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let counters = Arc::<Counters>::default();

        let replay = Replay::read(journal.as_ref(), OnGap::Fail)?;
        let mut recovered = RecoveredState::from_replay(&replay)?;
        let table = Arc::new(Table::open(table, config.sizes, counters.clone()).await?);
        // Rows without a Raft log mean that the journal was lost. Continuing could bootstrap a
        // second cluster, or purge the rows as orphans.
        if recovered.raft.is_empty() && table.has_files().await {
            let cause = "it is empty, and the table is not".to_owned();
            return Err(StorageError::JournalDamaged(cause).into());
        }

        // A node's id is drawn once per data directory, so an empty directory is a new member.
        let mut next_incarnation = |last| next_incarnation(last, clock.wall_ms(), rng.random());
        let identity = match recovered.identity.take() {
            Some(last) if last.name != config.name => {
                return Err(HaltReason::AnotherNodesDirectory(last.name));
            }
            Some(last) => NodeIdentity { incarnation: next_incarnation(last.incarnation), ..last },
            // Raft reserves the id 0 to mean "no node".
            None => NodeIdentity {
                incarnation: next_incarnation(Incarnation(0)),
                node: NodeId(rng.random_range(1..=u64::MAX)),
                name: config.name.clone(),
            },
        };
        let node_info = NodeInfo {
            id: identity.node,
            name: config.name.clone(),
            incarnation: identity.incarnation,
            transport_address: config.transport_address.clone(),
            http_address: config.http_address.clone(),
        };

        let padding_bytes = config.sizes.journal_padding_bytes;
        let mut journal = loop {
            match Journal::open(journal.clone(), &replay, padding_bytes, &counters).await {
                Err(StorageError::Io(error)) => wait_for_space(error, clock.as_ref()).await?,
                opened => break opened?,
            }
        };
        append(&mut journal, record::Kind::Identity(identity), clock.as_ref()).await?;

        let (inbox, receivers) =
            Inbox::new(MachineLayout::new(config.data_machines), counters.clone());
        let catalog = watch::Sender::default();
        let peer_clocks = watch::Sender::default();
        let client = Client::new(
            node_info.clone(),
            inbox.clone(),
            catalog.subscribe(),
            WallClock::new(clock.clone(), peer_clocks.subscribe()),
            workers.clone(),
            counters.clone(),
            config.sizes,
            rng.random(),
        );
        let engine = Self {
            config,
            node_info,
            journal,
            recovered,
            network,
            listener,
            clock,
            store_owners: StoreOwners::new(&table)?,
            table,
            blob_store,
            workers,
            client: client.clone(),
            rng,
            counters,
            inbox,
            receivers,
            catalog,
            peer_clocks,
            process_probe: None,
        };
        Ok((engine, client))
    }

    /// The node's table, for tests that compare the copies on several nodes.
    pub fn table(&self) -> Arc<Table> {
        self.table.clone()
    }

    /// Has the node's statistics include what `probe` reports about its process.
    pub fn with_process_probe(self, probe: ProcessProbe) -> Self {
        Self { process_probe: Some(probe), ..self }
    }

    /// Runs the node until it has left its cluster or has to stop. To stop it earlier, drop the
    /// future: a node can stop at any moment without losing acknowledged writes.
    pub async fn run(mut self) -> Result<(), HaltReason> {
        let address_book = Arc::new(AddressBook::new(self.node_info.clone()));
        let mut tasks = JoinSet::new();
        let mut listen =
            Some(transport::listen(self.listener, address_book.clone(), self.inbox.clone()));
        let mut contacts = Vec::new();

        // Only a node without a cluster listens this early. A member must first publish its
        // catalog, or its handshakes would tell peers that it is in no cluster.
        if self.recovered.raft.is_empty() {
            tasks.spawn(listen.take().expect("the listener has not been started"));
            match transport::discover(&self.config, self.network.as_ref(), &address_book).await {
                Discovery::Bootstrap { awaited_members } => {
                    let cluster = ClusterId(self.rng.random());
                    let bootstrap = BootstrapConfig {
                        cluster,
                        awaited_members,
                        lock_types: self.config.lock_types.clone(),
                    };
                    let bootstrap_record =
                        record::Kind::Raft(bootstrap.initial_record(&self.node_info));
                    append(&mut self.journal, bootstrap_record.clone(), self.clock.as_ref())
                        .await?;
                    self.recovered.replay(bootstrap_record.into())?;
                    tracing::info!(%cluster, "bootstrapped a cluster");
                }
                Discovery::Join { cluster, contacts: members } => {
                    address_book.set_target_cluster(Some(cluster));
                    contacts = members;
                    let config = self.config.clone();
                    let network = self.network.clone();
                    tasks.spawn(transport::rediscover_until_admitted(
                        config,
                        network,
                        address_book.clone(),
                        self.inbox.clone(),
                    ));
                }
            }
        }

        let node = NodeContext {
            me: self.node_info.id,
            incarnation: self.node_info.incarnation,
            layout: MachineLayout::new(self.config.data_machines),
            index_threads: self.config.sizes.parallelism(self.workers.cores()),
            sizes: self.config.sizes,
            budgets: Arc::default(),
            table: self.table,
            counters: self.counters,
        };
        let workers = self.workers.as_ref();
        let transport =
            Transport::new(&node, self.network.clone(), address_book.clone(), self.inbox.clone());
        let transport = Arc::new(transport);
        let stores = self.recovered.copies.values().filter(|it| it.is_complete());
        let search_service = SearchService::start(
            self.client,
            &node,
            self.inbox.clone(),
            transport.clone(),
            self.blob_store,
            &stores.map(|it| it.store()).collect(),
            self.process_probe,
        )
        .map_err(StorageError::from)?;

        let mut new_env = |machine| Env::new(node.clone(), machine, self.rng.random());
        let mut copies = self.recovered.copies;
        let data_machines = node.layout.data_machines().map(|id| {
            let own = copies.extract_if(.., |_, copy| node.layout.owner(copy.partition()) == id);
            DataMachine::new(own.map(|(_, copy)| copy).collect(), new_env(id))
        });
        let data_machines = data_machines.collect::<storage::Result<Vec<_>>>()?;
        let initial_state = InitialState {
            info: self.node_info,
            raft: self.recovered.raft,
            data_health: data_machines.iter().map(DataMachine::health).collect(),
            contacts,
            rebuild_delay: Ticks::at_least(self.config.rebuild_delay),
        };
        let control = ControlMachine::new(initial_state, new_env(MachineId::CONTROL))?;

        let (failures, mut failure) = mpsc::unbounded_channel();
        let outputs = Arc::new(Outputs {
            disk: DiskWorkers::start(
                self.journal,
                self.store_owners,
                &node,
                &self.inbox,
                &failures,
                workers,
            )?,
            search_service,
            transport,
            address_book: address_book.clone(),
            inbox: self.inbox.clone(),
            catalog: self.catalog,
            peer_clocks: self.peer_clocks,
            status: RwLock::default(),
        });

        // The control machine's first turn publishes the status, which the data machines start
        // from.
        let mut receivers = self.receivers.into_iter();
        let inbox = receivers.next().expect("the control machine has an inbox");
        let mut driver =
            Driver::new(MachineId::CONTROL, control, inbox, outputs.clone(), self.clock.clone());
        driver.take_turn()?;

        // The data machines stop when this is dropped.
        let running = watch::Sender::new(());
        for (id, machine, inbox) in
            itertools::izip!(node.layout.data_machines(), data_machines, receivers)
        {
            let driver = Driver::new(id, machine, inbox, outputs.clone(), self.clock.clone());
            let mut running = running.subscribe();
            let failures = failures.clone();
            let task = async move {
                tokio::select! {
                    biased;
                    _ = running.changed() => {}
                    Err(error) = driver.run() => drop(failures.send(error)),
                }
            };
            workers
                .spawn_machine(&format!("data-{}", id.0), task.boxed())
                .map_err(StorageError::from)?;
        }
        tasks.extend(listen);
        tasks.spawn(transport::exchange_addresses(
            self.config,
            self.network.clone(),
            address_book.clone(),
        ));
        let conflict = transport::await_conflict(self.network.as_ref(), &address_book, &self.inbox);
        tokio::select! {
            // Poll the conflict first. Once it has found that there is no client data, the control
            // machine must not take another turn, which could create an index.
            biased;
            conflict = conflict => Err(conflict.into()),
            Some(error) = failure.recv() => Err(error.into()),
            ended = driver.run() => ended,
        }
    }
}

/// Chooses an incarnation that this node has not used before, even if the journal has lost its
/// latest one. The wall clock normally makes it the highest too. For when it does not, see
/// [`HaltReason::OutdatedIncarnation`].
fn next_incarnation(last: Incarnation, wall_ms: u64, random: u16) -> Incarnation {
    Incarnation((last.0 + 1).max(wall_ms << u16::BITS) + u64::from(random))
}

/// Appends one record, retrying for as long as the disk is full.
async fn append(
    journal: &mut Journal,
    record: record::Kind,
    clock: &dyn Clock,
) -> storage::Result<()> {
    let frame = Frame { records: vec![record.into()] };
    while let Err(error) = journal.append(&frame).await {
        wait_for_space(error, clock).await?;
    }
    Ok(())
}

/// Sleeps before a retry if `error` means that the disk is full. Returns any other error.
async fn wait_for_space(error: io::Error, clock: &dyn Clock) -> storage::Result<()> {
    if !is_out_of_space(&error) {
        return Err(StorageError::Io(error));
    }
    tracing::warn!("the disk is full; waiting for free space before starting");
    clock.sleep(START_RETRY_INTERVAL).await;
    Ok(())
}
