//! Requests to the lock service.
//!
//! Dropping one of these futures cancels the request. A waiter is withdrawn from the queue, and a
//! lease whose grant was not yet reported to the client is released.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use pawl_proto::lease_request::Action;
use pawl_proto::{Acquire, ForceRelease, LeaseRef, LeaseSpec, Level, LockSpec};
use tokio::time::Instant;

use super::{Client, Deadline};
use crate::env::{Call, LeaseCall, LeaseOutcome, Reply, RequestFailure};
use crate::metadata::{AccessTarget, LockPage, LockQuery, patterns_cover_locks};
use crate::timing::{REPLY_GRACE_PERIOD, Ticks};

/// How a lock is held. The stronger mode compares as greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LockMode {
    /// Together with any number of other shared holders.
    Shared,
    /// By a single holder.
    Exclusive,
}

/// A request for a lease.
#[derive(Clone, Debug)]
pub struct AcquireRequest {
    /// The lease's owner. If the same owner requests the same locks again, its existing lease is
    /// renewed.
    pub owner: String,
    /// The locks to acquire. Either all of them are granted, or none.
    pub locks: BTreeMap<String, LockMode>,
    /// How long the lease lasts after its grant, and after each renewal.
    pub ttl_ms: u64,
    /// How long to wait in the queue if the locks are not available.
    pub wait: Duration,
}

impl Client {
    /// Acquires a lease. `timeout` is how long each step may wait for a Raft leader to commit it.
    pub async fn acquire(
        &self,
        request: AcquireRequest,
        timeout: Duration,
    ) -> Result<LeaseOutcome, RequestFailure> {
        let AcquireRequest { owner, locks, ttl_ms, wait } = request;
        let lock_specs = locks
            .into_iter()
            .map(|(name, mode)| LockSpec { name, shared: mode == LockMode::Shared });
        let spec = LeaseSpec { owner, locks: lock_specs.collect() };
        if self
            .lock_patterns(Level::Write)
            .is_some_and(|it| !patterns_cover_locks(&it, &spec.locks))
        {
            return Err(RequestFailure::Forbidden);
        }

        let start = Instant::now();
        let may_wait = !wait.is_zero();
        let outcome = self
            .submit_lease_call(Action::Acquire(Acquire { spec, ttl_ms, may_wait }), wait, timeout)
            .await;
        if may_wait {
            self.counters().lock_wait.observe(start.elapsed().as_secs_f64());
        }
        outcome
    }

    /// Renews a lease, which restarts its time to live.
    pub async fn renew(
        &self,
        lease_ref: LeaseRef,
        timeout: Duration,
    ) -> Result<LeaseOutcome, RequestFailure> {
        let lease_ref = LeaseRef { allowed_names: self.lock_patterns(Level::Write), ..lease_ref };
        self.submit_lease_call(Action::Renew(lease_ref), Duration::ZERO, timeout).await
    }

    /// Releases a lease, with all its locks.
    pub async fn release(
        &self,
        lease_ref: LeaseRef,
        timeout: Duration,
    ) -> Result<LeaseOutcome, RequestFailure> {
        let lease_ref = LeaseRef { allowed_names: self.lock_patterns(Level::Write), ..lease_ref };
        self.submit_lease_call(Action::Release(lease_ref), Duration::ZERO, timeout).await
    }

    /// Releases every lease that holds the lock `name`, whoever owns it.
    pub async fn force_release(
        &self,
        name: String,
        timeout: Duration,
    ) -> Result<LeaseOutcome, RequestFailure> {
        self.check_privilege(AccessTarget::Lock(&name), Level::Admin)?;
        let allowed_names = self.lock_patterns(Level::Admin);
        self.submit_lease_call(
            Action::ForceRelease(ForceRelease { name, allowed_names }),
            Duration::ZERO,
            timeout,
        )
        .await
    }

    /// Lists locks. The result reflects every grant and release that was committed before this
    /// call.
    pub async fn list_locks(
        &self,
        query: LockQuery,
        timeout: Duration,
    ) -> Result<LockPage, RequestFailure> {
        let target = match &query {
            LockQuery::Named(name) => AccessTarget::Lock(name),
            LockQuery::Page { prefix, .. } => AccessTarget::LockPrefix(prefix),
        };
        self.check_privilege(target, Level::Read)?;
        let deadline = Deadline::after(timeout);
        self.wait_until_formed(deadline).await?;
        match self
            .0
            .inbox
            .call(Call::ListLocks(query, deadline.ticks().max(REPLY_GRACE_PERIOD)))
            .await
        {
            Some(Reply::LocksListed(result)) => result,
            _ => Err(RequestFailure::Stopping),
        }
    }

    async fn submit_lease_call(
        &self,
        action: Action,
        wait: Duration,
        timeout: Duration,
    ) -> Result<LeaseOutcome, RequestFailure> {
        self.wait_until_formed(Deadline::after(timeout)).await?;

        // The machine watches two weak references. `client_alive` is dropped with this future, and
        // `wait_alive` also when the wait is over.
        let client_alive = Arc::new(());
        let timeout = Ticks::at_least(timeout).max(REPLY_GRACE_PERIOD);
        let wait_alive = (!wait.is_zero()).then(Arc::default);
        let wait_handle = wait_alive.as_ref().map(Arc::downgrade).unwrap_or_default();
        let lease_call = LeaseCall {
            action,
            timeout,
            wait_handle,
            client_handle: Arc::downgrade(&client_alive),
        };

        // When the wait is over, drop `wait_alive` but keep listening. The machine withdraws the
        // request, and a grant may still be committed before the withdrawal.
        let mut reply = pin!(self.0.inbox.call(Call::Lease(lease_call)));
        let early_reply = match wait_alive {
            Some(_wait_alive) => tokio::time::timeout(wait, &mut reply).await.ok(),
            None => None,
        };
        let reply = match early_reply {
            Some(reply) => reply,
            None => reply.await,
        };
        match reply {
            Some(Reply::Lease(result)) => result,
            _ => Err(RequestFailure::OutcomeUnknown),
        }
    }
}
