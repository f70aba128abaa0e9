//! Sees this node's clients' requests for leases through.
//!
//! A request is *open* until the table has decided it, and is proposed as often as that takes. If
//! the decision is a place in the queue, it is then *queued* until the table grants or refuses it.
//!
//! Only the table says no to a queued request. When its time is up the clerk proposes to withdraw
//! it, and passes on whichever comes first: the withdrawal, or a grant. So no client holds a lock that
//! it was refused. A request whose client has left, or has been told that its fate is unknown, is
//! followed to its end all the same, and whatever it has won is given back.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Weak;

use pawl_proto::lease_request::Action;
use pawl_proto::outcome::Kind;
use pawl_proto::{
    Acquire, Asker, LeaseRequest, LeaseRequests, NodeId, Origin, Outcome, Refusal, Term, Token,
};
use prost::Message;

use super::table::NOT_HELD;
use super::{Event, Grant, Leases};
use crate::counters::Counter;
use crate::limits::{BATCH_BYTES, OPEN_LOCK_REQUESTS};
use crate::machine::{CallId, Env, Failure, Reply};
use crate::timing::{ANSWER_GRACE, RESEND, Ticks};

/// What a client wants of the lock service.
#[derive(Debug)]
pub(crate) struct Errand {
    pub action: Action,
    /// How long it may go without a Raft leader's word.
    pub timeout: Ticks,
    /// Lives for as long as it may stand in the queue. Ticks would overrun a long wait by minutes.
    pub patience: Weak<()>,
    /// Lives for as long as the client listens.
    pub presence: Weak<()>,
}

/// What the lock service has decided.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// A lease was granted or renewed.
    Held(Grant),
    /// This many leases were ended.
    Released(u64),
    /// Nothing was changed.
    Refused(Refusal),
}

/// Someone who is owed an answer.
#[derive(Debug)]
struct Caller {
    call: CallId,
    presence: Weak<()>,
    patience: Weak<()>,
    timeout: Ticks,
    deadline: Ticks,
    /// Whether anything has been proposed for it, under any number.
    is_exposed: bool,
}

#[derive(Debug)]
struct Open {
    /// With none, it asks only that an earlier attempt be void if it has not been applied.
    action: Option<Action>,
    caller: Option<Caller>,
    sent_at: Option<Ticks>,
}

#[derive(Debug)]
struct Queued {
    /// To ask again with.
    acquire: Option<Acquire>,
    caller: Option<Caller>,
    is_withdrawing: bool,
}

/// This node's requests, by their numbers.
#[derive(Debug, Default)]
pub(crate) struct Clerk {
    open: BTreeMap<u64, Open>,
    queued: BTreeMap<u64, Queued>,
    next_number: u64,
    /// The open requests to propose as soon as there is a leader.
    unsent: Vec<u64>,
    /// The leader that all others have been proposed to.
    leader: Option<(NodeId, Term)>,
}

impl Clerk {
    pub fn submit(&mut self, call: CallId, errand: Errand, env: &mut Env) {
        if self.open.len() + self.queued.len() >= OPEN_LOCK_REQUESTS {
            return env.reply(call, Reply::Decided(Err(Failure::Overloaded)));
        }
        let Errand { action, timeout, patience, presence } = errand;
        let deadline = env.now + timeout;
        let caller = Caller { call, presence, patience, timeout, deadline, is_exposed: false };
        self.start(action, Some(caller));
    }

    /// What was proposed through `peer` may be lost.
    pub fn on_reconnect(&mut self, peer: NodeId) {
        self.leader.take_if(|(leader, _)| *leader == peer);
    }

    /// Acts on what the table has done.
    pub fn follow(&mut self, events: Vec<Event>, leases: &Leases, env: &mut Env) {
        for event in events {
            match event {
                Event::Answered(Asker { node, boot, number }, outcome)
                    if (node, boot) == (env.me, env.boot) =>
                {
                    self.on_outcome(number, outcome, leases, env);
                }
                Event::Restored => self.on_restored(leases, env),
                Event::Answered(..) | Event::Changed(_) => {}
            }
        }
    }

    /// Proposes what is due, if there is a `leader` that is up. `propose` says whether it could.
    pub fn advance(
        &mut self,
        leader: Option<(NodeId, Term)>,
        mut propose: impl FnMut(LeaseRequests) -> bool,
        env: &mut Env,
    ) {
        if env.is_tick {
            self.watch_open(env);
            self.watch_queued(leader.is_some(), env);
        }
        if std::mem::replace(&mut self.leader, leader) != leader {
            self.unsent = self.open.keys().copied().collect();
        }
        while leader.is_some() && !self.unsent.is_empty() {
            let (count, batch) = self.next_batch(env);
            if !batch.requests.is_empty() && !propose(batch) {
                return;
            }
            for number in self.unsent.drain(..count) {
                let Some(open) = self.open.get_mut(&number) else { continue };
                open.sent_at = Some(env.now);
                if let Some(caller) = open.caller.as_mut().filter(|caller| !caller.is_exposed) {
                    caller.is_exposed = true;
                    caller.deadline = caller.deadline.max(env.now + ANSWER_GRACE);
                }
            }
        }
    }

    fn start(&mut self, action: Action, caller: Option<Caller>) {
        self.open.insert(self.next_number, Open { action: Some(action), caller, sent_at: None });
        self.unsent.push(self.next_number);
        self.next_number += 1;
    }

    fn origin(&self, env: &Env) -> Origin {
        let oldest_open = self.open.keys().next().copied().unwrap_or(self.next_number);
        Origin { node: env.me, boot: env.boot, oldest_open }
    }

    /// A command for the first of the unsent numbers, and how many of them it deals with.
    fn next_batch(&self, env: &Env) -> (usize, LeaseRequests) {
        let (mut requests, mut count, mut bytes) = (Vec::new(), 0, 0);
        while let Some(&number) = self.unsent.get(count).filter(|_| bytes < BATCH_BYTES) {
            count += 1;
            if let Some(open) = self.open.get(&number) {
                let request = LeaseRequest { number, action: open.action.clone() };
                bytes += request.encoded_len();
                requests.push(request);
            }
        }
        (count, LeaseRequests { origin: self.origin(env), requests })
    }

    fn watch_open(&mut self, env: &mut Env) {
        self.unsent.clear();
        self.open.retain(|&number, open| {
            if let Some(caller) = open.caller.take_if(|caller| caller.is_lost(env.now)) {
                caller.give_up(env);
                // Only a lease that may have been won is worth following.
                if open.sent_at.is_none() || !matches!(open.action, Some(Action::Acquire(_))) {
                    return false;
                }
                open.action = None;
            }
            if open.sent_at.is_none_or(|at| env.now - at >= RESEND) {
                self.unsent.push(number);
            }
            true
        });
    }

    fn watch_queued(&mut self, has_leader: bool, env: &mut Env) {
        let (is_stopping, mut leaving) = (env.peers.is_stopping(env.me), Vec::new());
        for (&number, queued) in &mut self.queued {
            if let Some(caller) = &mut queued.caller
                && has_leader
                && !queued.is_withdrawing
            {
                caller.deadline = env.now + caller.timeout;
            }
            if let Some(caller) = queued.caller.take_if(|caller| caller.is_lost(env.now)) {
                caller.give_up(env);
            }
            let stays = queued.caller.as_ref().is_some_and(Caller::is_patient);
            if (is_stopping || !stays) && !queued.is_withdrawing {
                queued.is_withdrawing = true;
                leaving.push(number);
            }
        }
        env.counters.add(Counter::WaitersWithdrawn, leaving.len());
        leaving.into_iter().for_each(|number| self.start(Action::Withdraw(number), None));
    }

    fn on_outcome(&mut self, number: u64, outcome: Outcome, leases: &Leases, env: &mut Env) {
        if !matches!(outcome.kind, Some(Kind::Queued(_)))
            && let Some(Queued { acquire, caller, .. }) = self.queued.remove(&number)
        {
            return match (outcome.kind, caller) {
                (Some(Kind::Held(token)), caller) => {
                    self.on_grant(token, acquire, caller, leases, env);
                }
                (Some(Kind::Refused(refusal)), Some(caller)) if !caller.is_patient() => {
                    caller.tell(Ok(Verdict::Refused(refusal)), env);
                }
                (_, Some(caller)) if env.peers.is_stopping(env.me) => {
                    caller.tell(Err(Failure::Stopping), env);
                }
                // The leader took this node for lost.
                (_, caller) => self.ask_again(acquire, caller, env),
            };
        }
        let Some(Open { action, caller, .. }) = self.open.remove(&number) else { return };
        let is_renewal = matches!(action, Some(Action::Renew(_)));
        let acquire =
            action.and_then(|it| if let Action::Acquire(it) = it { Some(it) } else { None });
        let verdict = match outcome.kind {
            Some(Kind::Held(token)) if is_renewal => match leases.table.grant(token) {
                Some(grant) => Verdict::Held(grant),
                None => Verdict::Refused(Refusal { reason: Some(NOT_HELD) }),
            },
            Some(Kind::Held(token)) => return self.on_grant(token, acquire, caller, leases, env),
            Some(Kind::Queued(_)) => {
                env.counters.count(Counter::LockWaits);
                self.queued.insert(number, Queued { acquire, caller, is_withdrawing: false });
                return;
            }
            Some(Kind::Released(count)) => Verdict::Released(count),
            Some(Kind::Refused(refusal)) => Verdict::Refused(refusal),
            _ => return,
        };
        if let Some(caller) = caller {
            caller.tell(Ok(verdict), env);
        }
    }

    fn on_grant(
        &mut self,
        token: Token,
        acquire: Option<Acquire>,
        caller: Option<Caller>,
        leases: &Leases,
        env: &mut Env,
    ) {
        match (leases.table.grant(token), caller) {
            // This node was behind for so long that the lease is over.
            (None, caller) => self.ask_again(acquire, caller, env),
            (Some(grant), Some(caller)) if caller.is_present() => {
                env.counters.count(Counter::LocksGranted);
                caller.tell(Ok(Verdict::Held(grant)), env);
            }
            (Some(_), caller) => {
                caller.into_iter().for_each(|caller| caller.give_up(env));
                env.counters.count(Counter::GrantsAbandoned);
                self.start(Action::Abandon(token), None);
            }
        }
    }

    /// The snapshot has the outcomes of open requests. A queued one is still in the queue, or is
    /// named by the lease that it was granted, or else has nothing and can ask again.
    fn on_restored(&mut self, leases: &Leases, env: &mut Env) {
        let origin = self.origin(env);
        for number in self.open.keys().copied().collect::<Vec<_>>() {
            if let Some(outcome) = leases.outcome(&origin, number) {
                self.on_outcome(number, outcome.clone(), leases, env);
            }
        }
        for (token, lease) in &leases.table.leases {
            for asker in &lease.askers {
                if (asker.node, asker.boot) == (env.me, env.boot) {
                    self.on_outcome(asker.number, Kind::Held(*token).into(), leases, env);
                }
            }
        }
        for (number, queued) in take(&mut self.queued) {
            if leases.table.askers.contains_key(&Asker { node: env.me, boot: env.boot, number }) {
                self.queued.insert(number, queued);
            } else {
                self.ask_again(queued.acquire, queued.caller, env);
            }
        }
    }

    fn ask_again(&mut self, acquire: Option<Acquire>, caller: Option<Caller>, env: &Env) {
        if let Some((acquire, caller)) = acquire.zip(caller) {
            let may_wait = caller.is_patient();
            let caller = Caller { deadline: env.now + caller.timeout, ..caller };
            self.start(Action::Acquire(Acquire { may_wait, ..acquire }), Some(caller));
        }
    }
}

impl Caller {
    fn is_present(&self) -> bool {
        self.presence.strong_count() > 0
    }

    fn is_patient(&self) -> bool {
        self.patience.strong_count() > 0
    }

    fn is_lost(&self, now: Ticks) -> bool {
        now >= self.deadline || !self.is_present()
    }

    fn give_up(self, env: &mut Env) {
        let failure = if self.is_exposed { Failure::Unknown } else { Failure::NoLeader };
        self.tell(Err(failure), env);
    }

    fn tell(self, result: Result<Verdict, Failure>, env: &mut Env) {
        env.reply(self.call, Reply::Decided(result));
    }
}
