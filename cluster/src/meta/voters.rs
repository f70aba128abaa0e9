//! Keeps Raft's voters and learners in step with the members, one change at a time.

use pawl_proto::NodeId;
use raft::Raft;
use raft::eraftpb::ConfChangeType;

use super::{Catalog, RaftLog};
use crate::limits::VOTERS;
use crate::machine::Peers;

/// What a leader should do next.
#[derive(Debug)]
pub(super) enum Duty {
    Change(ConfChangeType, NodeId),
    HandOver(NodeId),
}

pub(super) fn next_duty(raft: &Raft<RaftLog>, catalog: &Catalog, peers: &Peers) -> Option<Duty> {
    let conf = &raft.store().conf_state;
    let voters = || conf.voters.iter().copied().map(NodeId);
    let learners = || conf.learners.iter().copied().map(NodeId);
    let is_staying = |node: &NodeId| catalog.staying().any(|staying| staying == *node);
    let matched = |node: &NodeId| raft.prs().get(node.0).map_or(0, |progress| progress.matched);
    let is_fit = |node: &NodeId| {
        is_staying(node)
            && peers.is_up(*node)
            && !peers.is_stopping(*node)
            && !peers.is_disk_stalled(*node)
    };
    let me = NodeId(raft.id);

    if !is_fit(&me)
        && let Some(heir) = voters().filter(is_fit).max_by_key(|node| (matched(node), *node))
    {
        return Some(Duty::HandOver(heir));
    }
    // A leaving member gives up its vote while it still runs. After its removal it stops, and
    // might take the majority with it.
    if let Some(node) = voters().filter(|node| *node != me && !is_staying(node)).min() {
        let is_member = catalog.members.contains_key(&node);
        let change =
            if is_member { ConfChangeType::AddLearnerNode } else { ConfChangeType::RemoveNode };
        return Some(Duty::Change(change, node));
    }
    if let Some(node) = learners().filter(|node| !catalog.members.contains_key(node)).min() {
        return Some(Duty::Change(ConfChangeType::RemoveNode, node));
    }
    let is_in_raft = |node: &NodeId| voters().chain(learners()).any(|known| known == *node);
    if let Some(node) = catalog.members.keys().find(|node| !is_in_raft(node)) {
        return Some(Duty::Change(ConfChangeType::AddLearnerNode, *node));
    }
    let is_current = |node: &NodeId| matched(node) + CURRENT_ENTRIES >= raft.raft_log.committed;
    let learner =
        learners().filter(|node| is_fit(node) && matched(node) > 0 && is_current(node)).min();
    learner
        .filter(|_| conf.voters.len() < VOTERS)
        .map(|node| Duty::Change(ConfChangeType::AddNode, node))
}

/// A learner that is this few entries behind will not hold commits up once it votes.
const CURRENT_ENTRIES: u64 = 64;
