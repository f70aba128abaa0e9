//! Keeps a node that may have lost the end of its journal from breaking Raft's promises.
//!
//! Raft assumes that a node remembers its term, its vote and the entries that it has acknowledged.
//! A disk that acknowledges syncs which it has not done breaks that, and the node cannot tell. But
//! whatever it has forgotten, another node knows: the candidate that it voted for, or the leader
//! whose entries it took. So after every start, a node first hears from the other members, or sees
//! that they are down, and then keeps three rules:
//!
//! | rule | without it |
//! | --- | --- |
//! | It moves to the highest term that it has heard of. | It helps a deposed leader to commit. |
//! | It gives no vote in that term. | It votes twice, and the term has two leaders. |
//! | It votes for no log, its own included, that is behind what another voter had. | An entry that it helped to commit is lost. |
//!
//! The last rule ends for a voter that goes down, except for what that voter knew to be committed.
//! Otherwise no election could be held without it. That leaves one gap: a disk loses its journal's
//! end, and the only other node with those entries is down before it has been heard.

use std::collections::BTreeMap;

use pawl_proto::{NodeId, RaftPosition, RaftStatus};

use super::Catalog;
use crate::machine::Peers;
use crate::timing::REJOIN_PATIENCE;

#[derive(Debug, Default)]
pub(super) struct VoteGuard {
    /// The end of each member's log when it was first heard, if it is a voter.
    heard: BTreeMap<NodeId, Option<RaftPosition>>,
    term: u64,
    committed: RaftPosition,
    is_informed: bool,
}

impl VoteGuard {
    /// Takes a status that was sent after this run began.
    pub fn on_status(&mut self, from: NodeId, status: RaftStatus) {
        if let Some(last) = self.heard.get_mut(&from) {
            // A later leader may have replaced those entries, and then nobody has them any more.
            *last = status.last.min(*last);
            return;
        }
        self.heard.insert(from, status.last);
        self.term = self.term.max(status.term);
        self.committed = self.committed.max(status.committed);
    }

    /// Whether the node has heard enough to take part in Raft.
    pub fn is_informed(&self) -> bool {
        self.is_informed
    }

    /// Looks at whether it has heard enough by now.
    pub fn review(&mut self, me: NodeId, catalog: &Catalog, peers: &Peers) {
        let is_away = |node| peers.is_gone(node) || peers.down_for(node) >= Some(REJOIN_PATIENCE);
        let is_settled =
            |node: &NodeId| *node == me || self.heard.contains_key(node) || is_away(*node);
        self.is_informed = self.is_informed || catalog.members.keys().all(is_settled);
    }

    /// Whether this node may support a candidate for `term` whose log ends at `last`.
    pub fn allows_vote(&self, term: u64, last: RaftPosition, peers: &Peers) -> bool {
        let could_lead = |node: NodeId| !peers.is_down(node) && !peers.is_disk_stalled(node);
        let mut rivals = self.heard.iter().filter(|(node, _)| could_lead(**node));
        term > self.term
            && last >= self.committed
            && rivals.all(|(_, theirs)| Some(last) >= *theirs)
    }
}
