//! The replicated state of the lock service: leases, waiters and the fencing token counter.
//!
//! A *lease* holds one or more named locks for one owner, under one fencing token. Every request is
//! a Raft command, which each node applies to its own [`LeaseTable`] with the same result. So the
//! node that received the request learns the outcome from its own log. A release and the grants
//! that it unblocks are one step, so handing over a lock costs one commit and no client polls.
//!
//! The table has no clock and knows nothing of connections. It reports what it has done as
//! [`LeaseEvent`]s to the two components that do: each node's lease proposer, and the leader's
//! lease expirer. Both can only propose commands, and nothing takes effect until the table applies
//! them. [`crate::locks`] has those components, and explains the service as a whole.
//!
//! | file | contents |
//! | --- | --- |
//! | `mod.rs` | [`Leases`], which deduplicates requests and dispatches them to the table. |
//! | `table.rs` | Granting, queueing, renewing and ending leases. |
//! | `lock.rs` | The holders and waiters of one lock, and whom it admits next. |
//! | `listing.rs` | Pages of locks, for clients that list them. |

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

/// An effect of a command that the lease proposer or the lease expirer must act on.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum LeaseEvent {
    /// A request was executed, or a queued request was granted or withdrawn.
    Outcome(RequestId, Outcome),
    /// A lease was created, renewed or ended.
    LeaseChanged(FencingToken),
    /// A snapshot has replaced the table, so any number of other events may have been skipped.
    SnapshotRestored,
}

impl LeaseEvent {
    /// Whether this node would act on the event. The proposer needs the outcomes of its own
    /// requests, and the expirer runs only on the leader.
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

/// The size of the lease table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LeaseStats {
    /// The number of leases.
    pub leases: usize,
    /// The number of occupied queue positions.
    pub waiters: usize,
    /// The memory that both are charged.
    pub bytes: usize,
    /// The highest fencing token issued so far.
    pub last_token: FencingToken,
}

/// The lease table, with the stored outcomes that make each request execute at most once.
#[derive(Debug, Default)]
pub(crate) struct Leases {
    pub table: LeaseTable,
    sessions: ClientSessions,
}

impl Leases {
    /// Executes each request in the batch, skipping those that were already executed or that their
    /// sender has closed.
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

    /// Ends expired leases, provided that the leader that timed them also appended the entry, whose
    /// term is `term`. The check is defensive: a leader appends its own expiries, but Raft can
    /// forward proposals, and only the current leader's timers may count. See `locks/expirer.rs`.
    pub fn expire_leases(&mut self, expire_leases: ExpireLeases, term: Term) {
        if expire_leases.term == term {
            expire_leases.leases.into_iter().for_each(|expired| self.table.expire_lease(expired));
        }
    }

    pub fn evict_waiters(&mut self, EvictWaiters { node, incarnation }: EvictWaiters) {
        self.table.evict_waiters(node, incarnation);
    }

    /// The nodes that may have open requests.
    pub fn open_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.sessions.open_nodes()
    }

    /// Drops the outcomes of a removed node, and ignores its requests from now on.
    pub fn close_sessions(&mut self, node: NodeId) {
        self.sessions.close_all(node);
    }

    /// Advances the token counter past tokens that may have been issued elsewhere: by lost nodes
    /// before a salvage, or by the cluster that restored or imported data came from.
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
