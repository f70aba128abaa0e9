//! Starts a node, and connects its state machine to the host.

mod disk;
mod driver;
mod inbox;
mod salvage;

use std::io;
use std::sync::Arc;

use pawl_proto::{Boot, ClusterId, Frame, Identity, NodeId, Profile, record};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

pub(crate) use inbox::{Delivery, Inbox};
pub use salvage::salvage;

use self::disk::Disk;
use self::driver::Driver;
use crate::client::Client;
use crate::config::Config;
use crate::counters::Counters;
use crate::finder::Finder;
use crate::host::{Clock, Host, Listener, Network, Shelf, Workers};
use crate::machine::{Env, Genesis, Machine};
use crate::meta::{Catalog, Charter};
use crate::storage::{
    self, Journal, OnGap, Recovered, Replay, StorageError, Table, is_out_of_space,
};
use crate::timing::{START_RETRY, Ticks};
use crate::transport::{self, Conflict, Directory, Discovery, Transport};
use crate::wall_clock::{PeerClocks, WallClock};

/// Why a node cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum Halt {
    /// The disk failed, or what is on it is damaged.
    #[error(transparent)]
    Storage(#[from] StorageError),
    /// The data folder is that of the node with this name.
    #[error("it belongs to node {0}")]
    AnotherNodesFolder(String),
    /// This node was removed from its cluster.
    #[error("this node was removed from its cluster; to join again, give it an empty data folder")]
    Removed,
    /// A running member has this node's name.
    #[error("a running member of the cluster already has this node's name")]
    NameInUse,
    /// The cluster knows of a later run of this node. The next start gets a number above that.
    #[error("the journal had lost the node's last start, so the node must start again")]
    OutdatedBoot,
    /// This node founded a cluster in the place of a member of the cluster of the node named here.
    /// Its own holds no client data, so it can set that aside and join.
    #[error("{0} is in another cluster, which has a member with this node's name and address")]
    FoundedByMistake(String),
    /// The same, but clients have stored data in its own cluster.
    #[error(
        "{0} is in another running cluster, which has a member with this node's name and address; \
         this node probably lost its disk and founded a second cluster, which now holds client \
         data; nothing was erased; to rejoin, move the data folder away and start this node \
         again; to read that data, start a node on the moved folder with another --transport"
    )]
    SecondCluster(String),
}

impl From<Conflict> for Halt {
    fn from(Conflict { caller, has_client_data }: Conflict) -> Self {
        if has_client_data { Self::SecondCluster(caller) } else { Self::FoundedByMistake(caller) }
    }
}

/// A node that has read its disk and is ready to run.
pub struct Engine {
    config: Config,
    profile: Profile,
    journal: Journal,
    recovered: Recovered,
    network: Arc<dyn Network>,
    listener: Box<dyn Listener>,
    clock: Arc<dyn Clock>,
    table: Arc<Table>,
    shelf: Arc<dyn Shelf>,
    workers: Arc<dyn Workers>,
    client: Client,
    rng: Xoshiro256PlusPlus,
    counters: Arc<Counters>,
    inbox: Inbox,
    deliveries: mpsc::Receiver<Delivery>,
    catalog: watch::Sender<Arc<Catalog>>,
    peer_clocks: watch::Sender<PeerClocks>,
}

impl Engine {
    /// Replays the journal, and counts this start in it.
    pub async fn open(config: Config, host: Host) -> Result<(Self, Client), Halt> {
        let Host { network, listener, clock, journal, table, shelf, workers, seed } = host;
        let (mut rng, counters) =
            (Xoshiro256PlusPlus::seed_from_u64(seed), Arc::<Counters>::default());
        let replay = Replay::read(journal.as_ref(), OnGap::Fail)?;
        let mut recovered = Recovered::of(&replay)?;
        let table = Arc::new(Table::open(table, config.sizes, counters.clone()).await?);
        // Such a node must neither found a cluster nor take its rows for leftovers.
        if recovered.raft.is_empty() && table.has_files().await {
            let cause = "it is empty, and the table is not".to_owned();
            return Err(StorageError::JournalDamaged(cause).into());
        }
        let mut next_boot = |last| next_boot(last, clock.wall_ms(), rng.random());
        let identity = match recovered.identity.take() {
            Some(last) if last.name != config.name => {
                return Err(Halt::AnotherNodesFolder(last.name));
            }
            Some(last) => Identity { boot: next_boot(last.boot), ..last },
            // Raft keeps the id 0 for "nobody".
            None => Identity {
                boot: next_boot(Boot(0)),
                node: NodeId(rng.random_range(1..=u64::MAX)),
                name: config.name.clone(),
            },
        };
        let profile = Profile {
            id: identity.node,
            name: config.name.clone(),
            boot: identity.boot,
            transport_address: config.transport_address.clone(),
            http_address: config.http_address.clone(),
        };
        let padding_bytes = config.sizes.journal_padding_bytes;
        let mut journal = loop {
            match Journal::open(journal.clone(), &replay, padding_bytes, &counters).await {
                Err(StorageError::Io(error)) => wait_for_room(error, clock.as_ref()).await?,
                opened => break opened?,
            }
        };
        append(&mut journal, record::Kind::Identity(identity), clock.as_ref()).await?;
        let (inbox, deliveries) = Inbox::new();
        let catalog = watch::Sender::default();
        let peer_clocks = watch::Sender::default();
        let client = Client::new(
            profile.clone(),
            inbox.clone(),
            catalog.subscribe(),
            WallClock::new(clock.clone(), peer_clocks.subscribe()),
            workers.clone(),
            counters.clone(),
            rng.random(),
        );
        let engine = Self {
            config,
            profile,
            journal,
            recovered,
            network,
            listener,
            clock,
            table,
            shelf,
            workers,
            client: client.clone(),
            rng,
            counters,
            inbox,
            deliveries,
            catalog,
            peer_clocks,
        };
        Ok((engine, client))
    }

    /// The node's table, for tests that compare the copies on several nodes.
    pub fn table(&self) -> Arc<Table> {
        self.table.clone()
    }

    /// Runs the node until it has left its cluster or cannot go on. To stop it, drop this: a node
    /// that ends at any moment loses nothing.
    pub async fn run(mut self) -> Result<(), Halt> {
        let directory = Arc::new(Directory::new(self.profile.clone()));
        let mut tasks = JoinSet::new();
        let mut listen =
            Some(transport::listen(self.listener, directory.clone(), self.inbox.clone()));
        let mut contacts = Vec::new();
        // A node that has a cluster must not greet anyone before it can say so.
        if self.recovered.raft.is_empty() {
            tasks.spawn(listen.take().expect("it was just made"));
            match transport::discover(&self.config, self.network.as_ref(), &directory).await {
                Discovery::Found { awaited } => {
                    let cluster = ClusterId(self.rng.random());
                    let charter =
                        Charter { cluster, awaited, lock_types: self.config.lock_types.clone() };
                    let genesis = record::Kind::Raft(charter.genesis(&self.profile));
                    append(&mut self.journal, genesis.clone(), self.clock.as_ref()).await?;
                    self.recovered.replay(genesis.into())?;
                    tracing::info!(%cluster, "founded a cluster");
                }
                Discovery::Join { cluster, contacts: members } => {
                    directory.set_goal(Some(cluster));
                    contacts = members;
                    let (config, network) = (self.config.clone(), self.network.clone());
                    tasks.spawn(transport::persevere(
                        config,
                        network,
                        directory.clone(),
                        self.inbox.clone(),
                    ));
                }
            }
        }
        let sizes = self.config.sizes;
        let me = (self.profile.id, self.profile.boot);
        let env = Env::new(me, self.rng.random(), sizes, self.table.clone(), self.counters.clone());
        let stores = self.recovered.copies.values().filter(|it| it.is_whole()).map(|it| it.store());
        let (table, workers) = (self.table.clone(), self.workers.as_ref());
        let finder =
            Finder::start(self.client, table, self.shelf, sizes, workers, &stores.collect())
                .map_err(StorageError::from)?;
        let genesis = Genesis {
            profile: self.profile,
            raft: self.recovered.raft,
            copies: self.recovered.copies.into_values().collect(),
            contacts,
            rebuild_delay: Ticks::covering(self.config.rebuild_delay),
        };
        let machine = Machine::new(genesis, env)?;
        let disk =
            Disk::start(self.journal, self.table, sizes, self.counters, self.workers.as_ref())?;
        let transport = Transport::new(self.network.clone(), directory.clone(), self.inbox.clone());
        let mut driver = Driver::new(
            machine,
            disk,
            finder,
            transport,
            directory.clone(),
            self.catalog,
            self.peer_clocks,
        );
        driver.publish();
        tasks.extend(listen);
        tasks.spawn(transport::introduce(self.config, self.network.clone(), directory.clone()));
        let conflict = transport::await_conflict(self.network.as_ref(), &directory, &self.inbox);
        tokio::select! {
            // The conflict comes first, so that no write is acknowledged after it has seen none.
            biased;
            conflict = conflict => Err(conflict.into()),
            ended = driver.run(self.deliveries, self.clock) => ended,
        }
    }
}

/// A number for this run that no earlier one has had, even one that the journal has lost. The clock
/// makes it the highest too, as a rule; where it does not, see [`Halt::OutdatedBoot`].
fn next_boot(last: Boot, wall_ms: u64, random: u16) -> Boot {
    Boot((last.0 + 1).max(wall_ms << u16::BITS) + u64::from(random))
}

async fn append(
    journal: &mut Journal,
    record: record::Kind,
    clock: &dyn Clock,
) -> storage::Result<()> {
    let frame = Frame { records: vec![record.into()] };
    while let Err(error) = journal.append(&frame).await {
        wait_for_room(error, clock).await?;
    }
    Ok(())
}

/// Pauses before a retry if a write failed for lack of space, and returns any other error.
async fn wait_for_room(error: io::Error, clock: &dyn Clock) -> storage::Result<()> {
    if !is_out_of_space(&error) {
        return Err(StorageError::Io(error));
    }
    tracing::warn!("the disk is full; the node starts once there is room");
    clock.sleep(START_RETRY).await;
    Ok(())
}
