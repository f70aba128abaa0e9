//! Computes cluster health from the catalog and one node's view of its peers.
//!
//! Unlike the rest of this module, a [`ClusterStatus`] is not replicated: nodes can disagree about
//! which members are up.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use pawl_proto::copy_fault::Kind as Fault;
use pawl_proto::{CopyId, Index, IndexId, NodeId, Placement, ShardConfig};

use super::{Catalog, LeaseStats};
use crate::limits::MAX_VOTERS;

/// Health, as Elasticsearch reports it. Greater values are healthier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HealthColor {
    /// Some shard cannot serve.
    Red,
    /// Every shard can serve, but some lack a copy or have damage, or a disk is stalled.
    Yellow,
    /// Every copy is in sync.
    Green,
}

/// The state of an assigned copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyState {
    /// It is in sync, and its node is up.
    Started,
    /// Its node is up, and it is catching up.
    Initializing,
    /// Its node is down.
    Down,
}

/// A reason why the cluster is not green.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HealthIssue<'a> {
    /// This node knows of no Raft leader.
    NoLeader,
    /// The initial member of this name has not joined.
    MemberNotJoined(&'a str),
    /// A restore is in progress.
    Restoring,
    /// A member has joined but is not a voter yet, so it cannot help to commit a promotion.
    NotYetVoter(NodeId),
    /// An index is configured with this many copies, which is more than there are nodes.
    TooFewNodes(&'a Index, usize),
    /// The shard with this number has no primary that can commit.
    NoPrimary(&'a Index, usize),
    /// The shard with this number has a copy that is not started.
    CopyNotStarted(&'a Index, usize, NodeId, CopyState),
    /// The shard with this number is waiting for another copy to be assigned.
    Unassigned(&'a Index, usize),
    /// The shard with this number has a copy with a fault.
    Fault(&'a Index, usize, NodeId, Fault),
    /// A member's disk is slow or hung, or one of its data machines is stuck.
    DiskStalled(NodeId),
}

/// The catalog, together with one node's view of the members' health.
#[derive(Clone, Debug)]
pub struct ClusterStatus {
    /// The metadata.
    pub catalog: Arc<Catalog>,
    /// The Raft leader.
    pub leader: Option<NodeId>,
    /// The members that vote in Raft.
    pub voters: BTreeSet<NodeId>,
    /// The members that are up, in the incarnation that the catalog records.
    pub running: BTreeSet<NodeId>,
    /// The running members whose disk is slow or hung.
    pub stalled: BTreeSet<NodeId>,
    /// The faults that running members report for their copies.
    pub faults: BTreeMap<CopyId, Fault>,
    /// The copies on running members whose search index is far behind.
    pub lagging_indices: BTreeSet<CopyId>,
    /// How many live lock documents each index has, if it ever had one.
    pub lock_documents: BTreeMap<IndexId, u64>,
    /// The size of the lease table.
    pub leases: LeaseStats,
}

impl ClusterStatus {
    /// The health of the whole cluster.
    pub fn color(&self) -> HealthColor {
        self.catalog
            .indices()
            .map(|index| self.index_color(index))
            .fold(self.raft_color(), Ord::min)
    }

    /// The health of the cluster apart from its clients' indices.
    ///
    /// It is red without a leader, before the cluster has formed, and during a restore. It is
    /// yellow while a member is waiting to become a voter or has a stalled disk: that member's
    /// copies may be in sync, but it could not help to commit their promotion. It is also yellow
    /// while an internal index is not green, so that a rolling restart waits for that index. It is
    /// red while the sequencer cannot serve, because documents may be held until it does.
    pub fn raft_color(&self) -> HealthColor {
        let is_ready =
            self.catalog.is_formed() && !self.catalog.is_restoring && self.leader.is_some();
        let color = match is_ready {
            false => HealthColor::Red,
            true if self.pending_voters().next().is_some() => HealthColor::Yellow,
            true if !self.stalled.is_empty() => HealthColor::Yellow,
            true => HealthColor::Green,
        };
        let internal = self.catalog.internal_indices().map(|index| match index.id {
            IndexId::SEQUENCER => self.index_color(index),
            _ => self.index_color(index).max(HealthColor::Yellow),
        });
        internal.fold(color, Ord::min)
    }

    /// Every issue that keeps Raft or one of `indices` from being green, with the red issues first.
    pub fn health_issues<'a>(&'a self, indices: &[&'a Index]) -> Vec<HealthIssue<'a>> {
        let mut red = Vec::from_iter(self.leader.is_none().then_some(HealthIssue::NoLeader));
        red.extend(
            self.catalog.awaited_members.iter().map(|name| HealthIssue::MemberNotJoined(name)),
        );
        red.extend(self.catalog.is_restoring.then_some(HealthIssue::Restoring));

        let mut yellow: Vec<_> =
            self.stalled.iter().copied().map(HealthIssue::DiskStalled).collect();
        yellow.extend(self.pending_voters().map(HealthIssue::NotYetVoter));

        for index in indices.iter().copied().chain(self.catalog.internal_indices()) {
            let configured = self.catalog.configured_copies(index);
            let target = self.catalog.target_copies(index);
            let is_under_replicated = |shard| self.started_copies(shard) < configured;
            if configured > target && index.shards.iter().any(is_under_replicated) {
                yellow.push(HealthIssue::TooFewNodes(index, configured));
            }

            for (number, shard) in index.shards.iter().enumerate() {
                red.extend(
                    (!self.is_serving(shard)).then_some(HealthIssue::NoPrimary(index, number)),
                );
                let faults = self
                    .faults_of(shard)
                    .map(|(node, it)| HealthIssue::Fault(index, number, node, it));
                (if self.is_serving(shard) { &mut yellow } else { &mut red }).extend(faults);
                if is_under_replicated(shard) {
                    let states =
                        shard.assigned.iter().map(|it| (it.node, self.copy_state(shard, it)));
                    let not_started = states.filter(|(_, state)| *state != CopyState::Started);
                    yellow.extend(not_started.map(|(node, state)| {
                        HealthIssue::CopyNotStarted(index, number, node, state)
                    }));
                    let has_unassigned = shard.assigned.len() < target;
                    yellow.extend(has_unassigned.then_some(HealthIssue::Unassigned(index, number)));
                }
            }
        }
        [red, yellow].concat()
    }

    fn pending_voters(&self) -> impl Iterator<Item = NodeId> {
        self.catalog.non_leaving_members().filter(|node| {
            self.voters.len() < MAX_VOTERS
                && self.running.contains(node)
                && !self.voters.contains(node)
        })
    }

    /// The health of one index.
    pub fn index_color(&self, index: &Index) -> HealthColor {
        let color = |shard: &ShardConfig| match self.started_copies(shard) {
            _ if !self.is_serving(shard) => HealthColor::Red,
            started if started < self.catalog.configured_copies(index) => HealthColor::Yellow,
            _ if self.faults_of(shard).next().is_some() => HealthColor::Yellow,
            _ => HealthColor::Green,
        };
        index.shards.iter().map(color).fold(HealthColor::Green, Ord::min)
    }

    /// Whether a shard has a primary that can commit.
    pub fn is_serving(&self, shard: &ShardConfig) -> bool {
        // The primary waits for an in-sync copy that is down until Raft has removed it.
        let is_blocked = self.leader.is_none()
            && shard.in_sync.iter().any(|it| !self.running.contains(&it.node));
        !is_blocked
            && self.catalog.is_primary_current(shard)
            && self.running.contains(&shard.primary.node)
            && self.is_verified(&shard.primary)
    }

    /// Whether a copy reports no fault that could mean missing entries.
    fn is_verified(&self, copy: &Placement) -> bool {
        self.faults.get(&copy.copy).is_none_or(|fault| *fault < Fault::Unverified)
    }

    /// The faults of a shard's copies. A copy outside the in-sync set is expected to be unverified
    /// or incomplete, so that is not reported.
    fn faults_of(&self, shard: &ShardConfig) -> impl Iterator<Item = (NodeId, Fault)> {
        shard.assigned.iter().filter_map(|copy| {
            let fault = *self.faults.get(&copy.copy)?;
            let is_behind = matches!(fault, Fault::Unverified | Fault::Incomplete);
            (!is_behind || shard.in_sync.contains(copy)).then_some((copy.node, fault))
        })
    }

    /// The state of one copy of a shard.
    pub fn copy_state(&self, shard: &ShardConfig, copy: &Placement) -> CopyState {
        match (
            self.running.contains(&copy.node),
            shard.in_sync.contains(copy) && self.is_verified(copy),
        ) {
            (true, true) => CopyState::Started,
            (true, false) => CopyState::Initializing,
            (false, _) => CopyState::Down,
        }
    }

    /// How many copies of a shard are started.
    pub fn started_copies(&self, shard: &ShardConfig) -> usize {
        shard.assigned.iter().filter(|it| self.copy_state(shard, it) == CopyState::Started).count()
    }
}
