//! Requests of the lock service.
//!
//! Dropping one of these futures is how a client leaves: its place in the queue is given up, and so
//! is a lease that it has not been told of.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use pawl_proto::lease_request::Action;
use pawl_proto::{Acquire, Force, Held, Hold, Level, Terms};
use tokio::time::Instant;

use super::{Client, Deadline};
use crate::lease::{Errand, LockPage, LockQuery, Verdict};
use crate::machine::{Call, Failure, Reply};
use crate::meta::{Object, covers};
use crate::timing::{ANSWER_GRACE, Ticks};

/// How a lock is held. The stronger mode is the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    /// Beside any number of other shared holders.
    Shared,
    /// Alone.
    Exclusive,
}

/// A request for a lease.
#[derive(Clone, Debug)]
pub struct Wish {
    /// Who asks. The same owner asking for the same locks renews the lease that it has.
    pub owner: String,
    /// The locks, all of which are granted or none.
    pub locks: BTreeMap<String, Mode>,
    /// How long the lease lasts after its grant, and after each renewal.
    pub ttl_ms: u64,
    /// How long to stand in the queue.
    pub wait: Duration,
}

impl Client {
    /// Asks for a lease. `timeout` is how long each step may wait for a Raft leader's word.
    pub async fn acquire(&self, wish: Wish, timeout: Duration) -> Result<Verdict, Failure> {
        let Wish { owner, locks, ttl_ms, wait } = wish;
        let holds =
            locks.into_iter().map(|(name, mode)| Hold { name, shared: mode == Mode::Shared });
        let terms = Terms { owner, holds: holds.collect() };
        if self.lock_patterns(Level::Write).is_some_and(|it| !covers(&it, &terms.holds)) {
            return Err(Failure::Forbidden);
        }
        let (start, may_wait) = (Instant::now(), !wait.is_zero());
        let verdict =
            self.decide(Action::Acquire(Acquire { terms, ttl_ms, may_wait }), wait, timeout).await;
        if may_wait {
            self.counters().lock_wait.observe(start.elapsed().as_secs_f64());
        }
        verdict
    }

    /// Starts a lease's time again.
    pub async fn renew(&self, held: Held, timeout: Duration) -> Result<Verdict, Failure> {
        let held = Held { within: self.lock_patterns(Level::Write), ..held };
        self.decide(Action::Renew(held), Duration::ZERO, timeout).await
    }

    /// Ends a lease, with all its locks.
    pub async fn release(&self, held: Held, timeout: Duration) -> Result<Verdict, Failure> {
        let held = Held { within: self.lock_patterns(Level::Write), ..held };
        self.decide(Action::Release(held), Duration::ZERO, timeout).await
    }

    /// Ends every lease that holds the lock `name`.
    pub async fn force(&self, name: String, timeout: Duration) -> Result<Verdict, Failure> {
        self.check(Object::Lock(&name), Level::Admin)?;
        let within = self.lock_patterns(Level::Admin);
        self.decide(Action::Force(Force { name, within }), Duration::ZERO, timeout).await
    }

    /// Some locks, with every grant and release that was committed before this call.
    pub async fn locks(&self, query: LockQuery, timeout: Duration) -> Result<LockPage, Failure> {
        let object = match &query {
            LockQuery::Named(name) => Object::Lock(name),
            LockQuery::Page { prefix, .. } => Object::LocksUnder(prefix),
        };
        self.check(object, Level::Read)?;
        let deadline = Deadline::after(timeout);
        self.formed(deadline).await?;
        match self.0.inbox.call(Call::List(query, deadline.ticks().max(ANSWER_GRACE))).await {
            Some(Reply::Listed(result)) => result,
            _ => Err(Failure::Stopping),
        }
    }

    async fn decide(
        &self,
        action: Action,
        wait: Duration,
        timeout: Duration,
    ) -> Result<Verdict, Failure> {
        self.formed(Deadline::after(timeout)).await?;
        let (here, timeout) = (Arc::new(()), Ticks::covering(timeout).max(ANSWER_GRACE));
        let patient = (!wait.is_zero()).then(Arc::default);
        let patience = patient.as_ref().map(Arc::downgrade).unwrap_or_default();
        let errand = Errand { action, timeout, patience, presence: Arc::downgrade(&here) };
        let mut reply = pin!(self.0.inbox.call(Call::Lease(errand)));
        let in_time = match patient {
            Some(_patient) => tokio::time::timeout(wait, &mut reply).await.ok(),
            None => None,
        };
        let reply = match in_time {
            Some(reply) => reply,
            None => reply.await,
        };
        match reply {
            Some(Reply::Decided(result)) => result,
            _ => Err(Failure::Unknown),
        }
    }
}
