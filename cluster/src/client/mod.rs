//! What a node offers to the code that serves its users.

mod backup;
mod claim;
mod documents;
mod locks;
mod metadata;
mod requester;
mod search;

use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use pawl_proto::Profile;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tokio::sync::watch;
use tokio::time::Instant;

pub use claim::Claim;
pub use documents::{ActiveCopies, Meant, Options, Request, Response};
pub use locks::{Mode, Wish};
pub use requester::Requester;
pub use search::{Found, Manner, Place, SearchError};

use crate::counters::Counters;
use crate::engine::Inbox;
use crate::host::Workers;
use crate::machine::{Call, Failure};
use crate::meta::Catalog;
use crate::timing::Ticks;
use crate::wall_clock::WallClock;

struct Shared {
    profile: Profile,
    inbox: Inbox,
    catalog: watch::Receiver<Arc<Catalog>>,
    clock: WallClock,
    workers: Arc<dyn Workers>,
    counters: Arc<Counters>,
    rng: Mutex<Xoshiro256PlusPlus>,
    pool: claim::Pool,
}

/// A handle to the local node, through which the whole cluster is reached.
#[derive(Clone)]
pub struct Client(Arc<Shared>, Option<Arc<Requester>>);

impl Client {
    pub(crate) fn new(
        profile: Profile,
        inbox: Inbox,
        catalog: watch::Receiver<Arc<Catalog>>,
        clock: WallClock,
        workers: Arc<dyn Workers>,
        counters: Arc<Counters>,
        seed: u64,
    ) -> Self {
        let rng = Mutex::new(Xoshiro256PlusPlus::seed_from_u64(seed));
        let pool = Default::default();
        Self(
            Arc::new(Shared { profile, inbox, catalog, clock, workers, counters, rng, pool }),
            None,
        )
    }

    /// An empty share of the node's memory, for one request.
    pub fn claim(&self) -> Arc<Claim> {
        self.0.pool.claim()
    }

    /// The local node.
    pub fn profile(&self) -> &Profile {
        &self.0.profile
    }

    /// The local node's counters.
    pub fn counters(&self) -> &Arc<Counters> {
        &self.0.counters
    }

    /// The local node's catalog, which may be behind.
    pub fn catalog(&self) -> Arc<Catalog> {
        self.0.catalog.borrow().clone()
    }

    /// Unix time on the local node, or on the other members if they outvote its clock.
    pub fn wall_ms(&self) -> u64 {
        self.0.clock.now_ms()
    }

    /// The earliest and the latest that Unix time may be. They differ if two members' clocks
    /// disagree and there is no third.
    pub fn possible_wall_ms(&self) -> RangeInclusive<u64> {
        self.0.clock.possible_ms()
    }

    /// Bits for an id. They are no secret.
    pub fn random(&self) -> u64 {
        self.0.rng.lock().unwrap_or_else(PoisonError::into_inner).random()
    }

    /// Where the local node does long computations.
    pub fn workers(&self) -> Arc<dyn Workers> {
        self.0.workers.clone()
    }

    /// Has other nodes take over this one's primaries and Raft leadership, before it stops. It
    /// goes on serving meanwhile, and afterwards.
    pub async fn hand_over(&self) {
        if self.catalog().cluster.is_some() {
            self.0.inbox.call(Call::HandOver).await;
        }
    }

    /// The local node's catalog, as soon as it meets a condition that only a Raft leader can bring
    /// about.
    pub async fn catalog_when(
        &self,
        is_met: impl Fn(&Catalog) -> bool,
        timeout: Duration,
    ) -> Result<Arc<Catalog>, Failure> {
        self.catalog_where(is_met, Deadline::after(timeout), Failure::NoLeader).await
    }

    /// Waits until the cluster has formed.
    async fn formed(&self, deadline: Deadline) -> Result<(), Failure> {
        self.catalog_where(Catalog::is_formed, deadline, Failure::NoLeader).await.map(drop)
    }

    /// Waits until the catalog meets a condition, or the node stops.
    pub(crate) async fn catalog_changed(&self, is_met: impl Fn(&Catalog) -> bool) {
        self.0.catalog.clone().wait_for(|it| is_met(it)).await.ok();
    }

    /// The first catalog from now on that meets a condition, or else `late`.
    async fn catalog_where(
        &self,
        is_met: impl Fn(&Catalog) -> bool,
        deadline: Deadline,
        late: Failure,
    ) -> Result<Arc<Catalog>, Failure> {
        let mut catalog = self.0.catalog.clone();
        match tokio::time::timeout(deadline.left(), catalog.wait_for(|it| is_met(it))).await {
            Ok(Ok(catalog)) => Ok(catalog.clone()),
            Ok(Err(_)) => Err(Failure::Stopping),
            Err(_) => Err(late),
        }
    }
}

/// The end of a request's patience, shared by its steps.
#[derive(Clone, Copy, Debug)]
struct Deadline {
    start: Instant,
    timeout: Duration,
}

impl Deadline {
    fn after(timeout: Duration) -> Self {
        Self { start: Instant::now(), timeout }
    }

    fn left(self) -> Duration {
        self.timeout.saturating_sub(self.start.elapsed())
    }

    fn ticks(self) -> Ticks {
        Ticks::covering(self.left())
    }
}
