//! The lease table: the rules for granting, queueing, renewing and ending leases.
//!
//! A request gets all its locks at once or none of them, and all waiters share one queue order,
//! whichever locks they want. So a waiter waits only for holders and for earlier waiters, and
//! waiters can never form a cycle.
//!
//! A lease is identified by its fencing token, and also by its *spec*: its owner and its locks.
//! Acquiring a spec that is already held renews that lease, and waiting for a spec that is already
//! queued shares that position. A client can therefore safely retry through any node.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use pawl_proto::outcome::Kind;
use pawl_proto::rejection::Reason;
use pawl_proto::{
    Acquire, Empty, ExpiredLease, FencingToken, ForceRelease, Holder, Incarnation, LeaseRef,
    LeaseSnapshot, LeaseSpec, LockConflict, LockSpec, NameList, NodeId, QueuePosition, RequestId,
    StoredLease, StoredWaiter,
};

use super::lock::{BACK, FRONT, Lock};
use super::{LeaseEvent, LeaseStats};
use crate::limits::{LOCK_ENTRY_OVERHEAD_BYTES, MAX_CONFLICT_HOLDERS, MAX_LOCK_TABLE_BYTES};
use crate::metadata::privileges::patterns_cover_locks;

pub(crate) const NOT_HELD: Reason = Reason::LockNotHeld(Empty {});

/// A lease as it is reported to its holder.
#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    /// The fencing token, which is higher than that of every earlier lease.
    pub token: FencingToken,
    /// The owner and the locks.
    pub spec: Arc<LeaseSpec>,
    /// The lease lasts at least this long after its grant and after each renewal.
    pub ttl_ms: u64,
}

#[derive(Debug)]
pub(crate) struct Lease {
    pub spec: Arc<LeaseSpec>,
    pub ttl_ms: u64,
    /// Counts renewals. An expiry names the count that it timed, and is ignored if that has
    /// changed.
    pub renewals: u64,
    /// The number of requests that were granted this lease, including renewals, minus those that
    /// abandoned it without telling their client. An abandoned lease ends only at zero, because the
    /// owner may have retried through another node and be using it.
    acquisitions: u64,
    /// The queued requests that were granted this lease. Their nodes need this to find the grant if
    /// they catch up from a snapshot.
    pub request_ids: Vec<RequestId>,
}

#[derive(Debug)]
pub(super) struct Waiter {
    pub spec: Arc<LeaseSpec>,
    pub ttl_ms: u64,
    /// Requests with the same spec share a position, so an owner that retries keeps its place.
    request_ids: BTreeSet<RequestId>,
}

/// Whether a spec holds a lease or is waiting for one.
#[derive(Clone, Copy, Debug)]
enum SpecState {
    Holding(FencingToken),
    Waiting(QueuePosition),
}

#[derive(Debug, Default)]
pub(crate) struct LeaseTable {
    pub leases: BTreeMap<FencingToken, Lease>,
    pub(super) waiters: BTreeMap<QueuePosition, Waiter>,
    pub(super) locks: BTreeMap<String, Lock>,
    /// The position of each queued request.
    pub request_ids: BTreeMap<RequestId, QueuePosition>,
    state_by_spec: BTreeMap<Arc<LeaseSpec>, SpecState>,
    last_token: FencingToken,
    last_position: QueuePosition,
    /// The size of the leases and waiters, as counted against [`MAX_LOCK_TABLE_BYTES`].
    bytes: usize,
    /// Events for the local node to drain after each command. They are not replicated state.
    pub events: Vec<LeaseEvent>,
}

impl LeaseTable {
    pub fn grant_for(&self, token: FencingToken) -> Option<Grant> {
        let Lease { spec, ttl_ms, .. } = self.leases.get(&token)?;
        Some(Grant { token, spec: spec.clone(), ttl_ms: *ttl_ms })
    }

    /// Grants a lease if nothing blocks it. Otherwise queues the request if it may wait, and
    /// rejects it if not.
    pub fn acquire(&mut self, request_id: RequestId, acquire: Acquire) -> Result<Kind, Reason> {
        self.assert_consistent();
        let Acquire { mut spec, ttl_ms, may_wait } = acquire;

        // A retry joins the existing lease or waiter with the same spec.
        match self.state_by_spec.get(&spec).copied() {
            Some(SpecState::Holding(token)) => {
                return Ok(Kind::Granted(self.extend_lease(token, ttl_ms)));
            }
            Some(SpecState::Waiting(position)) if may_wait => {
                return Ok(self.join_waiter(request_id, position, ttl_ms));
            }
            Some(SpecState::Waiting(_)) | None => {}
        }

        // A new request is behind every waiter, so it cannot overtake one that it conflicts with.
        let is_blocked = self.first_blocking_lock(&spec, BACK).is_some();
        if is_blocked && !may_wait {
            return Err(self.conflict(&spec, BACK));
        }
        if self.bytes + size_bytes(&spec) > MAX_LOCK_TABLE_BYTES {
            return Err(Reason::LocksFull(Empty {}));
        }
        spec.locks.shrink_to_fit();
        let spec = Arc::new(spec);
        if !is_blocked {
            return Ok(Kind::Granted(self.create_lease(spec, ttl_ms, Vec::new())));
        }
        self.last_position.0 += 1;
        self.insert_waiter(
            self.last_position,
            Waiter { spec, ttl_ms, request_ids: [request_id].into() },
        );
        Ok(Kind::Queued(self.last_position))
    }

    pub fn renew(&mut self, lease_ref: &LeaseRef) -> Result<FencingToken, Reason> {
        self.find_lease(lease_ref).map(|token| self.extend_lease(token, 0))
    }

    /// Ends a lease. Returns the number of leases ended.
    pub fn release(&mut self, lease_ref: &LeaseRef) -> Result<u64, Reason> {
        self.find_lease(lease_ref).map(|token| self.end_leases(&[token]))
    }

    /// Ends every lease that holds the named lock. Returns the number of leases ended.
    pub fn force_release(
        &mut self,
        ForceRelease { name, allowed_names }: &ForceRelease,
    ) -> Result<u64, Reason> {
        let holders = self.locks.get(name).into_iter().flat_map(|lock| &lock.holders);
        let holders: Vec<FencingToken> = holders.copied().collect();
        holders
            .iter()
            .try_for_each(|token| check_privileges(allowed_names, &self.leases[token].spec))?;
        if holders.is_empty() { Err(NOT_HELD) } else { Ok(self.end_leases(&holders)) }
    }

    /// Undoes one grant that never reached its client, and ends the lease if it was the only one.
    /// Returns the number of leases ended.
    pub fn abandon(&mut self, token: FencingToken) -> u64 {
        let Some(lease) = self.leases.get_mut(&token) else { return 0 };
        lease.acquisitions = lease.acquisitions.saturating_sub(1);
        if lease.acquisitions == 0 { self.end_leases(&[token]) } else { 0 }
    }

    /// Ends a lease, unless it was renewed after the leader proposed the expiry. Such a renewal is
    /// earlier in the log and may have been acknowledged, so it wins.
    pub fn expire_lease(&mut self, ExpiredLease { token, renewals }: ExpiredLease) {
        if self.leases.get(&token).is_some_and(|lease| lease.renewals == renewals) {
            self.end_leases(&[token]);
        }
    }

    /// Removes requests from the queue, and rejects each one that was still queued. All are removed
    /// before any waiter is granted, so that none of them is granted because another has left.
    pub fn withdraw(&mut self, request_ids: &[RequestId]) {
        let mut vacated = Vec::new();
        for request_id in request_ids {
            let Some(position) = self.request_ids.remove(request_id) else { continue };
            let rejection = self.conflict(&self.waiters[&position].spec, position);
            self.events.push(LeaseEvent::Outcome(*request_id, rejection.into()));
            let waiter =
                self.waiters.get_mut(&position).expect("a queued request must have a waiter");
            waiter.request_ids.remove(request_id);
            if waiter.request_ids.is_empty() {
                vacated.push((position, self.remove_waiter(position).spec));
            }
        }
        self.grant_unblocked_waiters(&vacated);
        self.assert_consistent();
    }

    /// Withdraws every queued request from one incarnation of a node.
    pub fn evict_waiters(&mut self, node: NodeId, incarnation: Incarnation) {
        let [first, last] = [0, u64::MAX].map(|number| RequestId { node, incarnation, number });
        let request_ids: Vec<RequestId> =
            self.request_ids.range(first..=last).map(|(request_id, _)| *request_id).collect();
        self.withdraw(&request_ids);
    }

    pub fn skip_tokens(&mut self, count: u64) {
        self.last_token.0 += count;
    }

    pub fn stats(&self) -> LeaseStats {
        LeaseStats {
            leases: self.leases.len(),
            waiters: self.waiters.len(),
            bytes: self.bytes,
            last_token: self.last_token,
        }
    }

    pub fn to_snapshot(&self) -> LeaseSnapshot {
        let leases = self.leases.iter().map(|(&token, lease)| {
            let Lease { ttl_ms, renewals, acquisitions, .. } = *lease;
            let spec = LeaseSpec::clone(&lease.spec);
            let request_ids = lease.request_ids.clone();
            StoredLease { token, spec, ttl_ms, renewals, acquisitions, request_ids }
        });
        let waiters = self.waiters.iter().map(|(&position, waiter)| StoredWaiter {
            position,
            spec: LeaseSpec::clone(&waiter.spec),
            ttl_ms: waiter.ttl_ms,
            request_ids: waiter.request_ids.iter().copied().collect(),
        });
        LeaseSnapshot {
            last_token: self.last_token,
            last_position: self.last_position,
            leases: leases.collect(),
            waiters: waiters.collect(),
            sessions: Vec::new(),
        }
    }

    pub fn from_snapshot(snapshot: LeaseSnapshot) -> Self {
        let LeaseSnapshot { last_token, last_position, leases, waiters, .. } = snapshot;
        let mut table = Self { last_token, last_position, ..Self::default() };
        for StoredLease { token, mut spec, ttl_ms, renewals, acquisitions, request_ids } in leases {
            spec.locks.shrink_to_fit();
            table.insert_lease(
                token,
                Lease { spec: spec.into(), ttl_ms, renewals, acquisitions, request_ids },
            );
        }
        for StoredWaiter { position, spec, ttl_ms, request_ids } in waiters {
            let request_ids = request_ids.into_iter().collect();
            table.insert_waiter(position, Waiter { spec: spec.into(), ttl_ms, request_ids });
        }

        // Raise the counters if the snapshot has them too low. The assertions are meant to catch
        // bugs in this table, and must not fire on bad input.
        table.last_token = table.leases.keys().copied().fold(last_token, Ord::max);
        table.last_position = table.waiters.keys().copied().fold(last_position, Ord::max);
        table
    }

    /// Asserts the invariants that can be checked without scanning the table.
    fn assert_consistent(&self) {
        let count = self.leases.len() + self.waiters.len();
        assert!(self.state_by_spec.len() <= count, "every spec must have a lease or a waiter");
        let last = self.waiters.last_key_value();
        assert!(
            last.is_none_or(|(position, _)| *position <= self.last_position),
            "queue positions must increase"
        );
        assert!(
            self.request_ids.is_empty() || !self.waiters.is_empty(),
            "a queued request must have a waiter"
        );
        assert!(self.locks.is_empty() || count > 0, "a lock must be held or waited for");
        assert!(
            self.bytes >= count * LOCK_ENTRY_OVERHEAD_BYTES,
            "the table's size must include every lease and waiter"
        );
    }

    fn find_lease(
        &self,
        LeaseRef { token, name, allowed_names }: &LeaseRef,
    ) -> Result<FencingToken, Reason> {
        let spec = &self.leases.get(token).ok_or(NOT_HELD)?.spec;
        // Tokens are easy to guess, so knowing one does not authorise the request.
        check_privileges(allowed_names, spec)?;
        let lock_specs = &spec.locks;
        let is_named =
            name.as_ref().is_none_or(|name| lock_specs.iter().any(|it| it.name == *name));
        if is_named { Ok(*token) } else { Err(NOT_HELD) }
    }

    /// The first of the spec's locks that does not admit a request at `position`.
    fn first_blocking_lock(
        &self,
        spec: &LeaseSpec,
        position: QueuePosition,
    ) -> Option<(&String, &Lock)> {
        spec.locks.iter().find_map(|LockSpec { name, shared }| {
            self.locks.get_key_value(name).filter(|(_, lock)| !lock.admits(*shared, position))
        })
    }

    fn conflict(&self, spec: &LeaseSpec, position: QueuePosition) -> Reason {
        let conflict = self.first_blocking_lock(spec, position).map(|(name, lock)| {
            let holders = lock.holders.iter().take(MAX_CONFLICT_HOLDERS).map(|&token| {
                let Lease { spec, ttl_ms, .. } = &self.leases[&token];
                Holder { owner: spec.owner.clone(), shared: lock.is_shared, token, ttl_ms: *ttl_ms }
            });
            LockConflict { name: name.clone(), holders: holders.collect() }
        });
        // The conflict is empty only if the waiter was blocked by an earlier waiter that was
        // evicted together with it.
        Reason::LockConflict(conflict.unwrap_or_default())
    }

    fn create_lease(
        &mut self,
        spec: Arc<LeaseSpec>,
        ttl_ms: u64,
        request_ids: Vec<RequestId>,
    ) -> FencingToken {
        for LockSpec { name, shared } in &spec.locks {
            let lock = self.locks.get(name);
            assert!(
                lock.is_none_or(|it| it.admits(*shared, FRONT)),
                "lock holders must not conflict"
            );
        }
        let newest = self.leases.last_key_value();
        assert!(newest.is_none_or(|(token, _)| *token <= self.last_token), "tokens must increase");

        let acquisitions = request_ids.len().max(1) as u64;
        self.last_token.0 += 1;
        self.insert_lease(
            self.last_token,
            Lease { spec, ttl_ms, renewals: 0, acquisitions, request_ids },
        );
        self.events.push(LeaseEvent::LeaseChanged(self.last_token));
        self.last_token
    }

    /// Renews a lease. Its time to live never shrinks, since an earlier request may rely on it.
    fn extend_lease(&mut self, token: FencingToken, ttl_ms: u64) -> FencingToken {
        let lease = self.leases.get_mut(&token).expect("the caller checked that it exists");
        lease.ttl_ms = lease.ttl_ms.max(ttl_ms);
        lease.renewals += 1;
        lease.acquisitions += 1;
        self.events.push(LeaseEvent::LeaseChanged(token));
        token
    }

    fn join_waiter(&mut self, request_id: RequestId, position: QueuePosition, ttl_ms: u64) -> Kind {
        let waiter = self.waiters.get_mut(&position).expect("the caller checked that it exists");
        waiter.ttl_ms = waiter.ttl_ms.max(ttl_ms);
        waiter.request_ids.insert(request_id);
        self.request_ids.insert(request_id, position);
        Kind::Queued(position)
    }

    fn end_leases(&mut self, tokens: &[FencingToken]) -> u64 {
        let vacated: Vec<_> =
            tokens.iter().map(|it| (FRONT, self.remove_lease(*it).spec)).collect();
        self.events.extend(tokens.iter().copied().map(LeaseEvent::LeaseChanged));
        self.grant_unblocked_waiters(&vacated);
        self.assert_consistent();
        tokens.len() as u64
    }

    /// Grants, in queue order, the waiters that were unblocked when these specs left these
    /// positions. One pass is enough: a waiter that becomes a holder still blocks the same
    /// requests, so a grant never enables another.
    fn grant_unblocked_waiters(&mut self, vacated: &[(QueuePosition, Arc<LeaseSpec>)]) {
        // For each lock and mode, the earliest vacated position unblocks every waiter that the
        // later ones do. Keeping only that position avoids scanning a queue repeatedly.
        let mut first_vacated = BTreeMap::<&LockSpec, QueuePosition>::new();
        for (position, spec) in vacated {
            for lock_spec in &spec.locks {
                first_vacated
                    .entry(lock_spec)
                    .and_modify(|it| *it = *position.min(it))
                    .or_insert(*position);
            }
        }

        let mut candidates = BTreeSet::new();
        for (LockSpec { name, shared }, position) in first_vacated {
            let lock = self.locks.get(name).into_iter();
            candidates.extend(lock.flat_map(|lock| lock.unblocked_by(*shared, position)));
        }

        // A candidate is admitted by one of its locks, but needs all of them.
        for position in candidates {
            if self.first_blocking_lock(&self.waiters[&position].spec, position).is_none() {
                let Waiter { spec, ttl_ms, request_ids } = self.remove_waiter(position);
                let token = self.create_lease(spec, ttl_ms, request_ids.iter().copied().collect());
                let granted_event =
                    |request_id| LeaseEvent::Outcome(request_id, Kind::Granted(token).into());
                self.events.extend(request_ids.into_iter().map(granted_event));
            }
        }
    }

    fn insert_lease(&mut self, token: FencingToken, lease: Lease) {
        self.add_to_locks(&lease.spec, SpecState::Holding(token), |lock, shared| {
            lock.holders.insert(token);
            lock.is_shared = shared;
        });
        self.leases.insert(token, lease);
    }

    fn remove_lease(&mut self, token: FencingToken) -> Lease {
        let lease = self.leases.remove(&token).expect("the caller checked that it exists");
        self.remove_from_locks(&lease.spec, |lock, _| lock.holders.remove(&token));
        lease
    }

    fn insert_waiter(&mut self, position: QueuePosition, waiter: Waiter) {
        self.add_to_locks(&waiter.spec, SpecState::Waiting(position), |lock, shared| {
            lock.queue(shared).insert(position);
        });
        self.request_ids
            .extend(waiter.request_ids.iter().map(|request_id| (*request_id, position)));
        self.waiters.insert(position, waiter);
    }

    fn remove_waiter(&mut self, position: QueuePosition) -> Waiter {
        let waiter = self.waiters.remove(&position).expect("the caller checked that it exists");
        self.remove_from_locks(&waiter.spec, |lock, shared| lock.queue(shared).remove(&position));
        for request_id in &waiter.request_ids {
            self.request_ids.remove(request_id);
        }
        waiter
    }

    fn add_to_locks(
        &mut self,
        spec: &Arc<LeaseSpec>,
        state: SpecState,
        add: impl Fn(&mut Lock, bool),
    ) {
        for LockSpec { name, shared } in &spec.locks {
            add(self.locks.entry(name.clone()).or_default(), *shared);
        }
        self.state_by_spec.insert(spec.clone(), state);
        self.bytes += size_bytes(spec);
    }

    fn remove_from_locks(&mut self, spec: &LeaseSpec, remove: impl Fn(&mut Lock, bool) -> bool) {
        for LockSpec { name, shared } in &spec.locks {
            if self.locks.get_mut(name).is_some_and(|it| remove(it, *shared) && it.is_free()) {
                self.locks.remove(name);
            }
        }
        self.state_by_spec.remove(spec);
        self.bytes -= size_bytes(spec);
    }
}

fn check_privileges(allowed_names: &Option<NameList>, spec: &LeaseSpec) -> Result<(), Reason> {
    let is_covered =
        allowed_names.as_ref().is_none_or(|patterns| patterns_cover_locks(patterns, &spec.locks));
    is_covered.then_some(()).ok_or(Reason::Forbidden(Empty {}))
}

/// The size that a lease or waiter counts for. Each name is stored twice: in the spec, and as the
/// key of its lock.
fn size_bytes(spec: &LeaseSpec) -> usize {
    let locks =
        spec.locks.iter().map(|lock_spec| LOCK_ENTRY_OVERHEAD_BYTES + 2 * lock_spec.name.len());
    LOCK_ENTRY_OVERHEAD_BYTES + spec.owner.len() + locks.sum::<usize>()
}
