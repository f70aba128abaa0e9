//! The asynchronous API of a node, which the HTTP layer calls.
//!
//! A [`Client`] is a cheap handle to the local node, and through it to the whole cluster. Its
//! methods run on the caller's task. They do the work that does not need the state machine:
//! checking privileges, resolving names, splitting a request by partition and merging the results.
//! Each remaining step becomes a [`Call`] in the machine's inbox, and the machine handles routing,
//! retries and failover.
//!
//! The client reads the local node's [`Catalog`], which may lag behind the Raft leader's. Where a
//! stale catalog would give a wrong result, such as "no such index", it first confirms the catalog
//! with the leader.
//!
//! | file | contents |
//! | --- | --- |
//! | `documents` | Reads and writes of documents, and the automatic creation of indices. |
//! | `transactions` | Transactions, and their retries while a shard is unavailable. |
//! | `search` | Distributed search, scrolls and points in time. |
//! | `changes`, `commit_watch` | The change feed, and waiting for the next change. |
//! | `locks` | Acquiring, renewing, releasing and listing leases. |
//! | `metadata` | Reading and changing the catalog, and statistics. |
//! | `maintenance` | Flushes, forced merges, and disk usage. |
//! | `backup` | Reading and writing raw rows, for backups, exports and imports. |
//! | `requester` | The caller's identity, and privilege checks. |

mod backup;
mod changes;
mod commit_watch;
mod documents;
mod locks;
mod maintenance;
mod metadata;
mod requester;
mod search;
mod transactions;

use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use pawl_proto::{BatchId, NodeInfo};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tokio::sync::watch;
use tokio::time::Instant;

pub use changes::{Change, ChangesError, ChangesPage, ChangesRequest, Since};
pub use documents::{
    ActiveCopies, DocumentOptions, DocumentRequest, DocumentResponse, IndexTarget,
};
pub use locks::{AcquireRequest, LockMode};
pub use requester::Requester;
pub use search::{MergedResults, SearchError, SearchOptions, SearchTarget};
pub use transactions::{TransactionError, TransactionRequest, TransactionResponse};

use crate::counters::Counters;
use crate::env::{Call, Inbox, MemoryReservation, RequestFailure, reservation};
use crate::host::Workers;
use crate::limits::Sizes;
use crate::metadata::Catalog;
use crate::timing::Ticks;
use crate::wall_clock::WallClock;

struct Shared {
    node_info: NodeInfo,
    inbox: Inbox,
    catalog: watch::Receiver<Arc<Catalog>>,
    clock: WallClock,
    workers: Arc<dyn Workers>,
    counters: Arc<Counters>,
    rng: Mutex<Xoshiro256PlusPlus>,
    sizes: Sizes,
    memory_pool: Arc<reservation::MemoryPool>,
    /// The latest batch of transactions that a shard has reported as applied.
    last_batch: watch::Sender<BatchId>,
    commit_watches: commit_watch::CommitWatches,
}

/// A handle to the local node, through which the whole cluster is reached.
#[derive(Clone)]
pub struct Client(Arc<Shared>, Option<Arc<Requester>>);

impl Client {
    #[allow(clippy::too_many_arguments, reason = "each is a separate part of the node")]
    pub(crate) fn new(
        node_info: NodeInfo,
        inbox: Inbox,
        catalog: watch::Receiver<Arc<Catalog>>,
        clock: WallClock,
        workers: Arc<dyn Workers>,
        counters: Arc<Counters>,
        sizes: Sizes,
        seed: u64,
    ) -> Self {
        let rng = Mutex::new(Xoshiro256PlusPlus::seed_from_u64(seed));
        let memory_pool = reservation::MemoryPool::new(&sizes);
        Self(
            Arc::new(Shared {
                node_info,
                inbox,
                catalog,
                clock,
                workers,
                counters,
                rng,
                sizes,
                memory_pool,
                last_batch: watch::Sender::default(),
                commit_watches: Default::default(),
            }),
            None,
        )
    }

    /// Creates an empty memory reservation for one request.
    pub fn new_reservation(&self) -> Arc<MemoryReservation> {
        self.0.memory_pool.new_reservation()
    }

    /// The local node's identity and addresses.
    pub fn node_info(&self) -> &NodeInfo {
        &self.0.node_info
    }

    /// The limits that depend on the local node's memory.
    pub fn sizes(&self) -> &Sizes {
        &self.0.sizes
    }

    /// The local node's counters.
    pub fn counters(&self) -> &Arc<Counters> {
        &self.0.counters
    }

    /// The local node's catalog, which may be out of date.
    pub fn catalog(&self) -> Arc<Catalog> {
        self.0.catalog.borrow().clone()
    }

    /// Unix time by the local clock, or by the other members' clocks if they outvote it.
    pub fn wall_ms(&self) -> u64 {
        self.0.clock.now_ms()
    }

    /// The earliest and latest possible Unix time. They differ if two members' clocks disagree and
    /// there is no third to break the tie.
    pub fn possible_wall_ms(&self) -> RangeInclusive<u64> {
        self.0.clock.possible_range_ms()
    }

    /// Returns random bits for an id. They are not suitable for secrets.
    pub fn random(&self) -> u64 {
        self.0.rng.lock().unwrap_or_else(PoisonError::into_inner).random()
    }

    /// The local node's threads for long computations.
    pub fn workers(&self) -> Arc<dyn Workers> {
        self.0.workers.clone()
    }

    /// Transfers this node's primaries and Raft leadership to other nodes, in preparation for a
    /// shutdown. The node keeps serving requests during and after the handover.
    pub async fn hand_over(&self) {
        if self.catalog().cluster.is_some() {
            self.0.inbox.call(Call::HandOver).await;
        }
    }

    /// Waits until the local catalog satisfies `predicate`, and returns it. Only a Raft leader can
    /// change the catalog, so a timeout is reported as [`RequestFailure::NoLeader`].
    pub async fn wait_for_catalog(
        &self,
        predicate: impl Fn(&Catalog) -> bool,
        timeout: Duration,
    ) -> Result<Arc<Catalog>, RequestFailure> {
        self.wait_for_catalog_until(predicate, Deadline::after(timeout), RequestFailure::NoLeader)
            .await
    }

    /// Waits until the cluster has formed.
    async fn wait_until_formed(&self, deadline: Deadline) -> Result<(), RequestFailure> {
        self.wait_for_catalog_until(Catalog::is_formed, deadline, RequestFailure::NoLeader)
            .await
            .map(drop)
    }

    /// Waits until the catalog satisfies `predicate`, or the node stops.
    pub(crate) async fn wait_for_catalog_forever(&self, predicate: impl Fn(&Catalog) -> bool) {
        self.0.catalog.clone().wait_for(|it| predicate(it)).await.ok();
    }

    /// Returns the first catalog that satisfies `predicate`, starting with the current one. Fails
    /// with `timeout_failure` at the deadline.
    async fn wait_for_catalog_until(
        &self,
        predicate: impl Fn(&Catalog) -> bool,
        deadline: Deadline,
        timeout_failure: RequestFailure,
    ) -> Result<Arc<Catalog>, RequestFailure> {
        let mut catalog = self.0.catalog.clone();
        match tokio::time::timeout(deadline.remaining(), catalog.wait_for(|it| predicate(it))).await
        {
            Ok(Ok(catalog)) => Ok(catalog.clone()),
            Ok(Err(_)) => Err(RequestFailure::Stopping),
            Err(_) => Err(timeout_failure),
        }
    }
}

/// A request's deadline, shared by all its steps.
#[derive(Clone, Copy, Debug)]
struct Deadline {
    start: Instant,
    timeout: Duration,
}

impl Deadline {
    fn after(timeout: Duration) -> Self {
        Self { start: Instant::now(), timeout }
    }

    fn remaining(self) -> Duration {
        self.timeout.saturating_sub(self.start.elapsed())
    }

    fn ticks(self) -> Ticks {
        Ticks::at_least(self.remaining())
    }
}
