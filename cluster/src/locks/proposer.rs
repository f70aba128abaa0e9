//! Proposes local clients' lease requests to Raft, and retries until they are applied.
//!
//! A request is *open* until the lease table has executed it, and is proposed as often as that
//! takes. If the outcome is a position in the queue, the request is then *queued* until the table
//! grants or rejects it.
//!
//! Only the table rejects a queued request. When the wait times out, the proposer proposes a
//! withdrawal, and reports whichever is applied first: the withdrawal or a grant. So no client
//! holds a lock that it was told it did not get.
//!
//! An acquire request is tracked to the end even if its client has disconnected, or has been told
//! that the outcome is unknown. If it is granted after all, the proposer *abandons* the grant, so
//! that the lock is not held unused until it expires.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Weak;

use pawl_proto::lease_request::Action;
use pawl_proto::outcome::Kind;
use pawl_proto::{
    Acquire, FencingToken, LeaseRequest, LeaseRequests, NodeId, Outcome, Rejection, RequestId,
    RequestOrigin,
};
use prost::Message;

use crate::counters::Counter;
use crate::env::{
    CallId, Env, LeaseCall, LeaseOutcome, Reply, RequestDeadline, RequestFailure, ResendTimer,
    Target,
};
use crate::limits::{ENTRY_BATCH_BYTES, MAX_OPEN_LOCK_REQUESTS};
use crate::metadata::{LeaseEvent, Leases, NOT_HELD};
use crate::timing::Ticks;

/// A client that is waiting for a reply.
#[derive(Debug)]
struct Caller {
    call: CallId,
    /// Alive while the client is connected.
    client_handle: Weak<()>,
    /// Alive while the client is willing to wait in the queue.
    wait_handle: Weak<()>,
    timeout: Ticks,
    /// Shared by all requests made for this caller, including retries under a new number.
    deadline: RequestDeadline,
}

#[derive(Debug)]
struct OpenRequest {
    /// `None` cancels the request: it uses up the request number, so that an earlier attempt has no
    /// effect unless it has already been applied.
    action: Option<Action>,
    caller: Option<Caller>,
    resend: ResendTimer,
}

#[derive(Debug)]
struct QueuedRequest {
    /// The original request, kept in case it has to be submitted again.
    acquire: Option<Acquire>,
    caller: Option<Caller>,
    is_withdrawing: bool,
}

/// This node's unfinished lease requests, by request number.
#[derive(Debug, Default)]
pub(crate) struct LeaseProposer {
    open: BTreeMap<u64, OpenRequest>,
    queued: BTreeMap<u64, QueuedRequest>,
    next_number: u64,
    /// The open requests to propose as soon as there is a leader.
    unsent: Vec<u64>,
    /// The leader to which the open requests that are not in `unsent` were proposed.
    leader: Option<Target>,
}

impl LeaseProposer {
    pub fn submit(&mut self, call: CallId, lease_call: LeaseCall, leases: &Leases, env: &mut Env) {
        // The table's own limit is the same on all nodes, and may be more than this one can hold.
        let max_bytes = env.sizes.lease_bytes;
        if matches!(lease_call.action, Action::Acquire(_)) && leases.stats().bytes >= max_bytes {
            return env.reply(call, Reply::Lease(Err(RequestFailure::TooManyLeases(max_bytes))));
        }
        if self.open.len() + self.queued.len() >= MAX_OPEN_LOCK_REQUESTS {
            return env.reply(call, Reply::Lease(Err(RequestFailure::Overloaded)));
        }
        let LeaseCall { action, timeout, wait_handle, client_handle } = lease_call;
        let deadline = RequestDeadline::new(env.now + timeout);
        let caller = Caller { call, client_handle, wait_handle, timeout, deadline };
        self.open_request(action, Some(caller));
    }

    /// Proposes all open requests again if `peer` is the leader, since a broken connection may have
    /// lost them.
    pub fn on_reconnect(&mut self, peer: NodeId) {
        self.leader.take_if(|leader| leader.node == peer);
    }

    /// Handles the events of newly applied commands.
    pub fn on_events(&mut self, events: Vec<LeaseEvent>, leases: &Leases, env: &mut Env) {
        for event in events {
            match event {
                LeaseEvent::Outcome(RequestId { node, incarnation, number }, outcome)
                    if (node, incarnation) == (env.me, env.incarnation) =>
                {
                    self.on_outcome(number, outcome, leases, env);
                }
                LeaseEvent::SnapshotRestored => self.on_snapshot_restored(leases, env),
                LeaseEvent::Outcome(..) | LeaseEvent::LeaseChanged(_) => {}
            }
        }
    }

    /// Handles timeouts, and proposes the requests that are due if there is a live `leader`.
    /// `propose` returns whether Raft accepted the batch.
    pub fn advance(
        &mut self,
        leader: Option<Target>,
        mut propose: impl FnMut(LeaseRequests) -> bool,
        env: &mut Env,
    ) {
        if env.is_tick {
            self.tick_open(env);
            self.tick_queued(leader.is_some(), env);
        }

        // Proposals to the previous leader may have been lost, so resend them all at once.
        if std::mem::replace(&mut self.leader, leader) != leader {
            self.unsent = self.open.keys().copied().collect();
        }

        let Some(leader) = leader else { return };
        while !self.unsent.is_empty() {
            let (count, batch) = self.next_batch(env);
            if !batch.requests.is_empty() && !propose(batch) {
                return;
            }
            for number in self.unsent.drain(..count) {
                let Some(open) = self.open.get_mut(&number) else { continue };
                open.resend.record_send(leader, env.now);
                if let Some(caller) = &mut open.caller {
                    caller.deadline.record_send(env.now);
                }
            }
        }
    }

    fn open_request(&mut self, action: Action, caller: Option<Caller>) {
        self.open.insert(
            self.next_number,
            OpenRequest { action: Some(action), caller, resend: ResendTimer::fixed() },
        );
        self.unsent.push(self.next_number);
        self.next_number += 1;
    }

    fn origin(&self, env: &Env) -> RequestOrigin {
        let oldest_open = self.open.keys().next().copied().unwrap_or(self.next_number);
        RequestOrigin { node: env.me, incarnation: env.incarnation, oldest_open }
    }

    /// Builds a batch from the front of `unsent`. Also returns how many numbers it consumed,
    /// including those of requests that have since finished.
    fn next_batch(&self, env: &Env) -> (usize, LeaseRequests) {
        let mut requests = Vec::new();
        let mut count = 0;
        let mut bytes = 0;
        while let Some(&number) = self.unsent.get(count).filter(|_| bytes < ENTRY_BATCH_BYTES) {
            count += 1;
            if let Some(open) = self.open.get(&number) {
                let request = LeaseRequest { number, action: open.action.clone() };
                bytes += request.encoded_len();
                requests.push(request);
            }
        }
        (count, LeaseRequests { origin: self.origin(env), requests })
    }

    /// Fails the open requests whose caller has left or timed out, and schedules resends.
    fn tick_open(&mut self, env: &mut Env) {
        self.unsent.clear();
        self.open.retain(|&number, open| {
            if let Some(caller) = open.caller.take_if(|caller| caller.is_gone_or_timed_out(env.now))
            {
                caller.fail(env);
                // Keep tracking only an acquire that has been sent, since it may be granted and
                // then has to be abandoned.
                if open.resend.target().is_none()
                    || !matches!(open.action, Some(Action::Acquire(_)))
                {
                    return false;
                }
                open.action = None;
            }
            if open.resend.has_elapsed(env.now) {
                self.unsent.push(number);
            }
            true
        });
    }

    /// Withdraws the queued requests whose caller has stopped waiting, or all of them if this node
    /// is shutting down.
    fn tick_queued(&mut self, has_leader: bool, env: &mut Env) {
        let is_stopping = env.peers.is_stopping(env.me);
        let mut to_withdraw = Vec::new();
        for (&number, queued) in &mut self.queued {
            // The timeout limits the wait for Raft, not the wait for the lock. So it runs only
            // while there is no leader or a withdrawal is outstanding.
            if let Some(caller) = &mut queued.caller
                && has_leader
                && !queued.is_withdrawing
            {
                caller.deadline.move_to(env.now + caller.timeout);
            }
            if let Some(caller) =
                queued.caller.take_if(|caller| caller.is_gone_or_timed_out(env.now))
            {
                caller.fail(env);
            }

            let keeps_waiting = queued.caller.as_ref().is_some_and(Caller::may_wait);
            if (is_stopping || !keeps_waiting) && !queued.is_withdrawing {
                queued.is_withdrawing = true;
                to_withdraw.push(number);
            }
        }

        env.counters.add(Counter::WaitersWithdrawn, to_withdraw.len());
        to_withdraw
            .into_iter()
            .for_each(|number| self.open_request(Action::Withdraw(number), None));
    }

    fn on_outcome(&mut self, number: u64, outcome: Outcome, leases: &Leases, env: &mut Env) {
        // A queued request has left the queue.
        if !matches!(outcome.kind, Some(Kind::Queued(_)))
            && let Some(QueuedRequest { acquire, caller, .. }) = self.queued.remove(&number)
        {
            return match (outcome.kind, caller) {
                (Some(Kind::Granted(token)), caller) => {
                    self.on_grant(token, acquire, caller, leases, env);
                }
                (Some(Kind::Rejected(rejection)), Some(caller)) if !caller.may_wait() => {
                    caller.reply(Ok(LeaseOutcome::Rejected(rejection)), env);
                }
                (_, Some(caller)) if env.peers.is_stopping(env.me) => {
                    caller.reply(Err(RequestFailure::Stopping), env);
                }
                // The caller is still waiting, so the request was evicted by a leader that
                // considered this node lost.
                (_, caller) => self.retry_acquire(acquire, caller, env),
            };
        }

        // Otherwise this is the first outcome of an open request.
        let Some(OpenRequest { action, caller, .. }) = self.open.remove(&number) else { return };
        let is_renewal = matches!(action, Some(Action::Renew(_)));
        let acquire =
            action.and_then(|it| if let Action::Acquire(it) = it { Some(it) } else { None });
        let lease_outcome = match outcome.kind {
            Some(Kind::Granted(token)) if is_renewal => match leases.table.grant_for(token) {
                Some(grant) => LeaseOutcome::Granted(grant),
                None => LeaseOutcome::Rejected(Rejection { reason: Some(NOT_HELD) }),
            },
            Some(Kind::Granted(token)) => {
                return self.on_grant(token, acquire, caller, leases, env);
            }
            Some(Kind::Queued(_)) => {
                env.counters.increment(Counter::LockWaits);
                self.queued
                    .insert(number, QueuedRequest { acquire, caller, is_withdrawing: false });
                return;
            }
            Some(Kind::Released(count)) => LeaseOutcome::Released(count),
            Some(Kind::Rejected(rejection)) => LeaseOutcome::Rejected(rejection),
            _ => return,
        };
        if let Some(caller) = caller {
            caller.reply(Ok(lease_outcome), env);
        }
    }

    /// Reports a grant to its caller, or abandons it if the caller has gone.
    fn on_grant(
        &mut self,
        token: FencingToken,
        acquire: Option<Acquire>,
        caller: Option<Caller>,
        leases: &Leases,
        env: &mut Env,
    ) {
        match (leases.table.grant_for(token), caller) {
            // This node lagged so far behind that the lease has already ended.
            (None, caller) => self.retry_acquire(acquire, caller, env),
            (Some(grant), Some(caller)) if caller.is_connected() => {
                env.counters.increment(Counter::LocksGranted);
                caller.reply(Ok(LeaseOutcome::Granted(grant)), env);
            }
            (Some(_), caller) => {
                caller.into_iter().for_each(|caller| caller.fail(env));
                env.counters.increment(Counter::GrantsAbandoned);
                self.open_request(Action::Abandon(token), None);
            }
        }
    }

    /// Recovers the outcomes that this node missed by catching up from a snapshot.
    ///
    /// The snapshot's sessions hold the outcomes of open requests. A queued request is either named
    /// by the lease that it was granted, or still in the queue. If neither, it holds nothing and
    /// can safely be submitted again.
    fn on_snapshot_restored(&mut self, leases: &Leases, env: &mut Env) {
        let origin = self.origin(env);
        for number in self.open.keys().copied().collect::<Vec<_>>() {
            if let Some(outcome) = leases.outcome(&origin, number) {
                self.on_outcome(number, outcome.clone(), leases, env);
            }
        }

        for (token, lease) in &leases.table.leases {
            for request_id in &lease.request_ids {
                if (request_id.node, request_id.incarnation) == (env.me, env.incarnation) {
                    self.on_outcome(request_id.number, Kind::Granted(*token).into(), leases, env);
                }
            }
        }

        for (number, queued) in take(&mut self.queued) {
            if leases.table.request_ids.contains_key(&RequestId {
                node: env.me,
                incarnation: env.incarnation,
                number,
            }) {
                self.queued.insert(number, queued);
            } else {
                self.retry_acquire(queued.acquire, queued.caller, env);
            }
        }
    }

    fn retry_acquire(&mut self, acquire: Option<Acquire>, caller: Option<Caller>, env: &Env) {
        if let Some((acquire, mut caller)) = acquire.zip(caller) {
            let may_wait = caller.may_wait();
            caller.deadline.move_to(env.now + caller.timeout);
            self.open_request(Action::Acquire(Acquire { may_wait, ..acquire }), Some(caller));
        }
    }
}

impl Caller {
    fn is_connected(&self) -> bool {
        self.client_handle.strong_count() > 0
    }

    fn may_wait(&self) -> bool {
        self.wait_handle.strong_count() > 0
    }

    fn is_gone_or_timed_out(&self, now: Ticks) -> bool {
        self.deadline.has_passed(now) || !self.is_connected()
    }

    fn fail(self, env: &mut Env) {
        let failure = self.deadline.write_failure(RequestFailure::NoLeader);
        self.reply(Err(failure), env);
    }

    fn reply(self, result: Result<LeaseOutcome, RequestFailure>, env: &mut Env) {
        env.reply(self.call, Reply::Lease(result));
    }
}
