//! The lock service.
//!
//! A *lease* holds one or more named locks for one owner, under one token. Leases and their waiters
//! are a [`table`] in the Raft state. Every request is a Raft command, which each node applies for
//! itself with the same result, so the node that a client asked learns the answer from its own
//! log. A release and the grant that follows from it are one step of that table: a hand-over costs
//! one commit, and nobody polls.
//!
//! The table has no clock and knows of no connection. Two parts beside it do:
//!
//! - The [`proposer`] of each node sees its own clients' requests through, and takes back those whose
//!   time or client is gone.
//! - The [`expirer`] on the Raft leader times the leases, and clears the queue of lost nodes.
//!
//! Both only propose. Nothing has happened until the table has applied it.

mod listing;
mod lock;
mod table;
#[cfg(test)]
pub(crate) mod tests;

use pawl_proto::lease_request::Action;
use pawl_proto::outcome::Kind;
use pawl_proto::{
    EvictWaiters, ExpireLeases, FencingToken, Incarnation, LeaseRequest, LeaseRequests,
    LeaseSnapshot, NodeId, Outcome, RequestId, RequestOrigin, Term,
};

pub(crate) use listing::list_page;
pub use listing::{LockPage, LockParticipant, LockQuery, LockState};
pub use table::Grant;
pub(crate) use table::{LeaseTable, NOT_HELD};

use crate::log::ClientSessions;

/// What applying a command has done that a clerk or the keeper must hear of.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum LeaseEvent {
    /// A request was decided, or one that was queued has left the queue.
    Outcome(RequestId, Outcome),
    /// A lease began, was renewed or ended.
    LeaseChanged(FencingToken),
    /// A snapshot has replaced the table, in place of any number of other events.
    SnapshotRestored,
}

impl LeaseEvent {
    /// Whether the clerk or the keeper of this run of a node would act on it.
    pub fn is_relevant_to(&self, this_incarnation: (NodeId, Incarnation), is_leader: bool) -> bool {
        match self {
            Self::Outcome(request_id, _) => {
                (request_id.node, request_id.incarnation) == this_incarnation
            }
            Self::LeaseChanged(_) => is_leader,
            Self::SnapshotRestored => true,
        }
    }
}

/// How much the lock service holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LeaseStats {
    /// The leases that are held.
    pub leases: usize,
    /// The places in the queue.
    pub waiters: usize,
    /// The highest token so far.
    pub last_token: FencingToken,
}

/// The service's part of the Raft state.
#[derive(Debug, Default)]
pub(crate) struct Leases {
    pub table: LeaseTable,
    sessions: ClientSessions,
}

impl Leases {
    /// Decides each request that has not been decided before.
    pub fn apply(&mut self, LeaseRequests { origin, requests }: LeaseRequests) {
        self.sessions.advance_oldest_open(&origin);
        for LeaseRequest { number, action } in requests {
            if self.sessions.is_closed(&origin, number) || self.outcome(&origin, number).is_some() {
                continue;
            }
            let request_id =
                RequestId { node: origin.node, incarnation: origin.incarnation, number };
            let outcome = action.map(|action| self.execute(request_id, action)).unwrap_or_default();
            self.sessions.insert(&origin, number, outcome.clone());
            self.table.events.push(LeaseEvent::Outcome(request_id, outcome));
        }
    }

    /// Ends leases on the word of the leader that made the entry of `term`. Raft passes a deposed
    /// leader's proposals on to its successor, whose clocks are the only ones that count.
    pub fn expire_leases(&mut self, expire_leases: ExpireLeases, term: Term) {
        if expire_leases.term == term {
            expire_leases.leases.into_iter().for_each(|expired| self.table.expire_lease(expired));
        }
    }

    pub fn evict_waiters(&mut self, EvictWaiters { node, incarnation }: EvictWaiters) {
        self.table.evict_waiters(node, incarnation);
    }

    /// The nodes that may have open requests.
    pub fn senders(&self) -> impl Iterator<Item = NodeId> {
        self.sessions.open_nodes()
    }

    /// Drops the outcomes of a removed node, and runs none of its requests from now on.
    pub fn close_sessions(&mut self, node: NodeId) {
        self.sessions.close_all(node);
    }

    /// Leaves out tokens that may have been given by nodes that this one will not hear from again.
    pub fn skip_tokens(&mut self, count: u64) {
        self.table.skip_tokens(count);
    }

    pub fn stats(&self) -> LeaseStats {
        self.table.stats()
    }

    pub fn take_events(&mut self) -> Vec<LeaseEvent> {
        std::mem::take(&mut self.table.events)
    }

    pub fn to_snapshot(&self) -> LeaseSnapshot {
        LeaseSnapshot { sessions: self.sessions.to_proto(), ..self.table.to_snapshot() }
    }

    pub fn from_snapshot(snapshot: LeaseSnapshot) -> Self {
        let mut sessions = ClientSessions::default();
        sessions.extend(&snapshot.sessions);
        let mut table = LeaseTable::from_snapshot(snapshot);
        table.events.push(LeaseEvent::SnapshotRestored);
        Self { table, sessions }
    }

    pub fn outcome(&self, origin: &RequestOrigin, number: u64) -> Option<&Outcome> {
        self.sessions.get(origin, number)
    }

    fn execute(&mut self, request_id: RequestId, action: Action) -> Outcome {
        let table = &mut self.table;
        let result = match action {
            Action::Acquire(acquire) => table.acquire(request_id, acquire),
            Action::Renew(lease_ref) => table.renew(&lease_ref).map(Kind::Granted),
            Action::Release(lease_ref) => table.release(&lease_ref).map(Kind::Released),
            Action::ForceRelease(force) => table.force_release(&force).map(Kind::Released),
            Action::Abandon(token) => Ok(Kind::Released(table.abandon(token))),
            Action::Withdraw(number) => {
                table.withdraw(&[RequestId { number, ..request_id }]);
                Ok(Kind::Released(0))
            }
        };
        result.map_or_else(Outcome::from, Outcome::from)
    }
}
