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
//! - The [`clerk`] of each node sees its own clients' requests through, and takes back those whose
//!   time or client is gone.
//! - The [`keeper`] on the Raft leader times the leases, and clears the queue of lost nodes.
//!
//! Both only propose. Nothing has happened until the table has applied it.

mod clerk;
mod keeper;
mod listing;
mod lock;
mod table;
#[cfg(test)]
mod tests;
mod timers;

use pawl_proto::lease_request::Action;
use pawl_proto::outcome::Kind;
use pawl_proto::{
    Asker, Boot, Evict, Expire, LeaseRequest, LeaseRequests, LeaseSnapshot, NodeId, Origin,
    Outcome, Term, Token,
};

pub use clerk::Verdict;
pub(crate) use clerk::{Clerk, Errand};
pub(crate) use keeper::Keeper;
pub(crate) use listing::Listings;
pub use listing::{Listed, LockPage, LockQuery, LockState};
pub use table::Grant;
pub(crate) use timers::Timers;

use self::table::Table;
use crate::ledger::Requests;

/// What applying a command has done that a clerk or the keeper must hear of.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Event {
    /// A request was decided, or one that was queued has left the queue.
    Answered(Asker, Outcome),
    /// A lease began, was renewed or ended.
    Changed(Token),
    /// A snapshot has replaced the table, in place of any number of other events.
    Restored,
}

impl Event {
    /// Whether the clerk or the keeper of this run of a node would act on it.
    pub fn concerns(&self, run: (NodeId, Boot), is_reigning: bool) -> bool {
        match self {
            Self::Answered(asker, _) => (asker.node, asker.boot) == run,
            Self::Changed(_) => is_reigning,
            Self::Restored => true,
        }
    }
}

/// How much the lock service holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Census {
    /// The leases that are held.
    pub leases: usize,
    /// The places in the queue.
    pub waiters: usize,
    /// The highest token so far.
    pub last_token: Token,
}

/// The service's part of the Raft state.
#[derive(Debug, Default)]
pub(crate) struct Leases {
    table: Table,
    requests: Requests,
}

impl Leases {
    /// Decides each request that has not been decided before.
    pub fn apply(&mut self, LeaseRequests { origin, requests }: LeaseRequests) {
        self.requests.advance(&origin);
        for LeaseRequest { number, action } in requests {
            if self.requests.is_closed(&origin, number) || self.outcome(&origin, number).is_some() {
                continue;
            }
            let asker = Asker { node: origin.node, boot: origin.boot, number };
            let outcome = action.map(|action| self.decide(asker, action)).unwrap_or_default();
            self.requests.insert(&origin, number, outcome.clone());
            self.table.events.push(Event::Answered(asker, outcome));
        }
    }

    /// Ends leases on the word of the leader that made the entry of `term`. Raft passes a deposed
    /// leader's proposals on to its successor, whose clocks are the only ones that count.
    pub fn expire(&mut self, expire: Expire, term: Term) {
        if expire.term == term {
            expire.leases.into_iter().for_each(|lapse| self.table.lapse(lapse));
        }
    }

    pub fn evict(&mut self, Evict { node, boot }: Evict) {
        self.table.evict(node, boot);
    }

    /// The nodes that may have open requests.
    pub fn senders(&self) -> impl Iterator<Item = NodeId> {
        self.requests.senders()
    }

    /// Drops the outcomes of a removed node, and runs none of its requests from now on.
    pub fn forget(&mut self, node: NodeId) {
        self.requests.close_all(node);
    }

    /// Leaves out tokens that may have been given by nodes that this one will not hear from again.
    pub fn skip_tokens(&mut self, count: u64) {
        self.table.skip_tokens(count);
    }

    pub fn census(&self) -> Census {
        self.table.census()
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.table.events)
    }

    pub fn to_snapshot(&self) -> LeaseSnapshot {
        LeaseSnapshot { requests: self.requests.to_replies(), ..self.table.to_snapshot() }
    }

    pub fn from_snapshot(snapshot: LeaseSnapshot) -> Self {
        let mut requests = Requests::default();
        requests.extend(&snapshot.requests);
        let mut table = Table::from_snapshot(snapshot);
        table.events.push(Event::Restored);
        Self { table, requests }
    }

    fn outcome(&self, origin: &Origin, number: u64) -> Option<&Outcome> {
        self.requests.get(origin, number)
    }

    fn decide(&mut self, asker: Asker, action: Action) -> Outcome {
        let table = &mut self.table;
        let decided = match action {
            Action::Acquire(acquire) => table.acquire(asker, acquire),
            Action::Renew(held) => table.renew(&held).map(Kind::Held),
            Action::Release(held) => table.release(&held).map(Kind::Released),
            Action::Force(force) => table.force(&force).map(Kind::Released),
            Action::Abandon(token) => Ok(Kind::Released(table.abandon(token))),
            Action::Withdraw(number) => {
                table.withdraw(&[Asker { number, ..asker }]);
                Ok(Kind::Released(0))
            }
        };
        decided.map_or_else(Outcome::from, Outcome::from)
    }
}
