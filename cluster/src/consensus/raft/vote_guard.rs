//! Keeps Raft safe when a node may have lost the end of its journal.
//!
//! Raft assumes that a node remembers its term, its vote and the entries that it has acknowledged.
//! A disk that reports syncs without performing them breaks that assumption, and the node cannot
//! detect it. But another node knows whatever was forgotten: the candidate that received the vote,
//! or the leader that sent the entries. So after every start, a node stays out of Raft until it has
//! heard from every other member or found it unreachable. It then follows three rules:
//!
//! | rule | without it |
//! | --- | --- |
//! | It moves to the highest term that it has heard of. | It helps a deposed leader to commit. |
//! | It does not vote in that term. | It votes twice, and the term has two leaders. |
//! | It votes for no log, even its own, that is behind what another voter had. | An entry that it helped to commit is lost. |
//!
//! If the voter with the longer log goes down or its disk stalls, the last rule covers only the
//! entries that it knew to be committed. Otherwise no election could succeed without that voter.
//! One case remains unprotected: a disk loses the end of its journal, and the only other node with
//! those entries goes down before it has been heard from.

use std::collections::BTreeMap;

use pawl_proto::{NodeId, RaftPosition, RaftStatus};

use crate::env::Peers;
use crate::metadata::Catalog;
use crate::timing::REJOIN_TIMEOUT;

#[derive(Debug, Default)]
pub(super) struct VoteGuard {
    /// The end of each member's log when this node first heard from it, or `None` for a non-voter.
    peer_log_ends: BTreeMap<NodeId, Option<RaftPosition>>,
    /// The highest term in the members' first reports.
    term: u64,
    /// The highest commit position in the members' first reports.
    committed: RaftPosition,
    has_heard_from_peers: bool,
}

impl VoteGuard {
    /// Records a member's status, which must have been sent after this incarnation started.
    pub fn on_status(&mut self, from: NodeId, status: RaftStatus) {
        if let Some(last) = self.peer_log_ends.get_mut(&from) {
            // A later leader may have overwritten the reported entries. No candidate could match
            // them then, so the requirement follows the log down. It never rises.
            *last = status.last.min(*last);
            return;
        }

        self.peer_log_ends.insert(from, status.last);
        self.term = self.term.max(status.term);
        self.committed = self.committed.max(status.committed);
    }

    /// Whether this node has heard from enough members to take part in Raft.
    pub fn has_heard_from_peers(&self) -> bool {
        self.has_heard_from_peers
    }

    /// Checks whether every member has now been heard from or is unreachable. Once that has been
    /// true, it stays true.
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
