//! Keeps Raft's voters and learners in line with the catalog's members, one change at a time.
//!
//! The catalog says who should be in the group. On each tick the leader compares that with Raft's
//! configuration and takes one step towards it, so a new leader continues where the last stopped.

use pawl_proto::NodeId;
use raft::Raft;
use raft::eraftpb::ConfChangeType;

use crate::env::Peers;
use crate::limits::MAX_VOTERS;
use crate::metadata::Catalog;
use crate::storage::RaftLog;

/// What a leader should do next.
#[derive(Debug)]
pub(super) enum LeaderAction {
    ConfChange(ConfChangeType, NodeId),
    TransferLeadership(NodeId),
}

/// Returns the leader's most urgent action, or `None` if there is nothing to do now.
pub(super) fn next_action(
    raft: &Raft<RaftLog>,
    catalog: &Catalog,
    peers: &Peers,
) -> Option<LeaderAction> {
    let conf = &raft.store().conf_state;
    let voters = || conf.voters.iter().copied().map(NodeId);
    let learners = || conf.learners.iter().copied().map(NodeId);
    let is_non_leaving =
        |node: &NodeId| catalog.non_leaving_members().any(|member| member == *node);
    let matched = |node: &NodeId| raft.prs().get(node.0).map_or(0, |progress| progress.matched);
    let is_healthy = |node: &NodeId| {
        is_non_leaving(node)
            && peers.is_up(*node)
            && !peers.is_stopping(*node)
            && !peers.is_disk_stalled(*node)
    };
    let me = NodeId(raft.id);

    // A leader that is leaving, stopping or stalled hands over to the most up-to-date healthy
    // voter.
    if !is_healthy(&me)
        && let Some(transferee) =
            voters().filter(is_healthy).max_by_key(|node| (matched(node), *node))
    {
        return Some(LeaderAction::TransferLeadership(transferee));
    }

    // Demote a leaving member while it is still running. It stops once it is removed, and if it
    // were still a voter then, the group could lose its majority.
    if let Some(node) = voters().filter(|node| *node != me && !is_non_leaving(node)).min() {
        let is_member = catalog.members.contains_key(&node);
        let change =
            if is_member { ConfChangeType::AddLearnerNode } else { ConfChangeType::RemoveNode };
        return Some(LeaderAction::ConfChange(change, node));
    }

    if let Some(node) = learners().filter(|node| !catalog.members.contains_key(node)).min() {
        return Some(LeaderAction::ConfChange(ConfChangeType::RemoveNode, node));
    }

    // A new member starts as a learner, so that commits do not wait while it catches up.
    let is_in_raft = |node: &NodeId| voters().chain(learners()).any(|known| known == *node);
    if let Some(node) = catalog.members.keys().find(|node| !is_in_raft(node)) {
        return Some(LeaderAction::ConfChange(ConfChangeType::AddLearnerNode, *node));
    }

    let is_caught_up =
        |node: &NodeId| matched(node) + MAX_LEARNER_LAG_ENTRIES >= raft.raft_log.committed;
    let learner =
        learners().filter(|node| is_healthy(node) && matched(node) > 0 && is_caught_up(node)).min();
    learner
        .filter(|_| conf.voters.len() < MAX_VOTERS)
        .map(|node| LeaderAction::ConfChange(ConfChangeType::AddNode, node))
}

/// A learner that is at most this many entries behind will not delay commits once it votes.
const MAX_LEARNER_LAG_ENTRIES: u64 = 64;
