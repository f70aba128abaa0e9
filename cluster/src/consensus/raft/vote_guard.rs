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

use crate::env::Peers;
use crate::metadata::Catalog;
use crate::timing::REJOIN_TIMEOUT;

#[derive(Debug, Default)]
pub(super) struct VoteGuard {
    /// The end of each member's log when it was first heard, if it is a voter.
    peer_log_ends: BTreeMap<NodeId, Option<RaftPosition>>,
    term: u64,
    committed: RaftPosition,
    has_heard_from_peers: bool,
}

impl VoteGuard {
    /// Takes a status that was sent after this run began.
    pub fn on_status(&mut self, from: NodeId, status: RaftStatus) {
        if let Some(last) = self.peer_log_ends.get_mut(&from) {
            // A later leader may have replaced those entries, and then nobody has them any more.
            *last = status.last.min(*last);
            return;
        }
        self.peer_log_ends.insert(from, status.last);
        self.term = self.term.max(status.term);
        self.committed = self.committed.max(status.committed);
    }

    /// Whether the node has heard enough to take part in Raft.
    pub fn has_heard_from_peers(&self) -> bool {
        self.has_heard_from_peers
    }

    /// Looks at whether it has heard enough by now.
    pub fn check_peers(&mut self, me: NodeId, catalog: &Catalog, peers: &Peers) {
        let is_unreachable =
            |node| peers.is_gone(node) || peers.down_for(node) >= Some(REJOIN_TIMEOUT);
        let is_accounted_for = |node: &NodeId| {
            *node == me || self.peer_log_ends.contains_key(node) || is_unreachable(*node)
        };
        self.has_heard_from_peers =
            self.has_heard_from_peers || catalog.members.keys().all(is_accounted_for);
    }

    /// Whether this node may support a candidate for `term` whose log ends at `last`.
    pub fn allows_vote(&self, term: u64, last: RaftPosition, peers: &Peers) -> bool {
        let could_lead = |node: NodeId| !peers.is_down(node) && !peers.is_disk_stalled(node);
        let mut possible_leaders = self.peer_log_ends.iter().filter(|(node, _)| could_lead(**node));
        term > self.term
            && last >= self.committed
            && possible_leaders.all(|(_, theirs)| Some(last) >= *theirs)
    }
}
