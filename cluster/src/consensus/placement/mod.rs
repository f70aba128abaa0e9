//! Plans, on the Raft leader, where each shard's copies go and which of them is the primary.
//!
//! The planner compares the catalog with the leader's view of which nodes are healthy, and proposes
//! at most one change for each shard. In order of priority, it:
//!
//! 1. Replaces a failed or impaired primary. `promotion.rs` explains this from end to end.
//! 2. Adds a copy, if the shard has too few on nodes that are still counted on. A node that is down
//!    counts until the rebuild delay has passed, so that a quick restart moves no data.
//! 3. Drops a surplus copy.
//!
//! If no shard needs any of these and all nodes are stable, it evens out the copies across the
//! nodes, and after that the primaries. A copy is moved by adding a new one, and dropping the
//! surplus in a later plan. The planner also removes members that have drained, and finishes index
//! deletions (`deletions.rs`). It never adds a copy to an in-sync set: only the primary knows when
//! a copy has caught up.
//!
//! Every plan is computed from scratch, so a new leader needs no handover and a lost proposal is
//! simply planned again. Each change to a shard is a compare-and-set, which
//! `metadata/shard_config.rs` validates when it is applied. A plan made from a stale view is
//! therefore at worst useless. If indices were only created or deleted since the last plan, the
//! next one looks at the new indices alone, and the others wait for the periodic plan.

mod deletions;
mod promotion;

use std::sync::Arc;

use pawl_proto::command::Kind;
use pawl_proto::copy_fault::Kind as Fault;
use pawl_proto::reconfigure::Change;
use pawl_proto::{Index, IndexId, NodeId, Placement, Reconfigure, ShardConfig};

use self::deletions::finishable_deletions;
use super::Consensus;
use crate::env::{Env, Peers};
use crate::limits::MAX_RECOVERIES_PER_NODE;
use crate::metadata::{Catalog, NodeLoad, TotalsCache, members};
use crate::timing::{MIN_UPTIME_FOR_REBALANCE, RETRY_INTERVAL, Ticks};

/// Decides when to plan, and proposes the resulting commands.
#[derive(Debug)]
pub(crate) struct PlacementPlanner {
    rebuild_delay: Ticks,
    /// The revisions of the catalog and of the peers that the last plan was made from.
    planned_from: (u64, u64),
    planned_catalog: Arc<Catalog>,
    /// The deletions that the last plan proposed to finish.
    planned_deletions: Vec<u64>,
    totals: TotalsCache,
    next_plan_at: Ticks,
}

impl PlacementPlanner {
    pub fn new(rebuild_delay: Ticks) -> Self {
        Self {
            rebuild_delay,
            planned_from: (0, 0),
            planned_catalog: Arc::default(),
            planned_deletions: Vec::new(),
            totals: TotalsCache::default(),
            next_plan_at: Ticks(0),
        }
    }

    /// Plans if the catalog or a peer's state has changed, a deletion can be finished, or the retry
    /// interval has passed. Called only on the leader.
    pub fn advance(&mut self, consensus: &Consensus, env: &mut Env) {
        let state = &consensus.state;
        let catalog = &consensus.state.catalog;
        let revisions = (state.revision, env.peers.revision());
        let deletions = finishable_deletions(catalog, &env.peers);
        let is_due = revisions != self.planned_from
            || env.now >= self.next_plan_at
            || deletions != self.planned_deletions;

        // Wait until the log is fully applied, or the plan would repeat the previous one. Under
        // steady lock traffic that may never happen, so one plan per tick is always allowed.
        if is_due && (consensus.is_idle() || env.is_tick) {
            let is_complete = env.now >= self.next_plan_at || revisions.1 != self.planned_from.1;
            let new_indices = self.new_indices(catalog).filter(|_| !is_complete);
            self.planned_from = revisions;
            self.planned_catalog = catalog.clone();

            let load = self.totals.of(&catalog.indices).load.clone();
            let mut plan = PlacementPlan {
                catalog,
                peers: &env.peers,
                rebuild_delay: self.rebuild_delay,
                load,
            };
            let mut commands = match new_indices {
                Some(indices) => plan.repair_commands(&indices),
                None => {
                    self.next_plan_at = env.now + RETRY_INTERVAL;
                    plan.commands()
                }
            };
            let voters = consensus.voters();
            let is_removable =
                |node: &NodeId| members::is_drained(catalog, *node) && !voters.contains(node);
            commands.extend(
                catalog.members.keys().copied().filter(is_removable).map(Kind::RemoveDrainedMember),
            );
            commands.extend(deletions.iter().copied().map(Kind::FinishDeletion));
            self.planned_deletions = deletions;

            commands.into_iter().for_each(|command| env.propose(command));
        }
    }

    /// Returns the indices that were created since the last plan, unless something else has changed
    /// that could affect an existing shard.
    fn new_indices(&self, catalog: &Catalog) -> Option<Vec<IndexId>> {
        let earlier = &self.planned_catalog;
        let is_same_cluster = catalog.members == earlier.members
            && Arc::ptr_eq(&catalog.configuration, &earlier.configuration);
        let existing = catalog.changed_indices(earlier).filter(|id| catalog.index(*id).is_some());
        let new = existing.map(|id| earlier.index(id).is_none().then_some(id));
        is_same_cluster.then(|| new.collect())?
    }
}

/// One pass over all shards. The load and recovery counts are updated with each planned change, so
/// that the shards do not all choose the same node.
struct PlacementPlan<'a> {
    catalog: &'a Catalog,
    peers: &'a Peers,
    rebuild_delay: Ticks,
    load: NodeLoad,
}

impl PlacementPlan<'_> {
    /// Plans the promotions and the copies that these indices need.
    fn repair_commands(&mut self, indices: &[IndexId]) -> Vec<Kind> {
        self.for_each_shard(indices, |plan, index, shard| {
            let target_copies = plan.catalog.target_copies(index);
            let change =
                plan.plan_promotion(shard).or_else(|| plan.plan_add_copy(shard, target_copies));
            change.or_else(|| plan.plan_drop_copy(shard, target_copies))
        })
    }

    fn commands(&mut self) -> Vec<Kind> {
        let all = self.catalog.index_ids();
        let mut commands = self.repair_commands(&all);
        if commands.is_empty() && self.can_rebalance() {
            commands = self.for_each_shard(&all, |plan, _, shard| plan.plan_copy_rebalance(shard));
        }
        if commands.is_empty() && self.can_rebalance() {
            commands =
                self.for_each_shard(&all, |plan, _, shard| plan.plan_primary_rebalance(shard));
        }
        commands
    }

    fn for_each_shard(
        &mut self,
        indices: &[IndexId],
        plan_shard: impl Fn(&mut Self, &Index, &ShardConfig) -> Option<Change>,
    ) -> Vec<Kind> {
        let catalog = self.catalog;
        let indices = indices.iter().filter_map(|id| catalog.index(*id));
        let shards =
            indices.flat_map(|it| it.partitions().zip(&it.shards).zip(std::iter::repeat(it)));
        let commands = shards.filter_map(|((partition, shard), index)| {
            let change = Some(plan_shard(self, index, shard)?);
            Some(Kind::Reconfigure(Reconfigure {
                partition,
                config_version: shard.config_version,
                change,
            }))
        });
        commands.collect()
    }

    /// Assigns a new copy to the least loaded eligible node, if the shard has too few.
    fn plan_add_copy(&mut self, shard: &ShardConfig, target_copies: usize) -> Option<Change> {
        let retained = shard.assigned.iter().filter(|it| self.keeps_copies(it.node)).count();
        if !self.catalog.allows_allocation() {
            return None;
        }
        // A new copy is built from the primary, so that must be healthy.
        if retained >= target_copies || !self.healthy_copies(shard).contains(&shard.primary) {
            return None;
        }
        let node = self.eligible_nodes(shard).min_by_key(|node| self.load.copies(*node))?;
        Some(self.assign(node))
    }

    /// Drops a surplus copy, once the shard can do without it. If that copy is the primary,
    /// promotes another instead and leaves the drop to a later plan.
    fn plan_drop_copy(&mut self, shard: &ShardConfig, target_copies: usize) -> Option<Change> {
        if shard.assigned.len() <= target_copies {
            return None;
        }

        let mut healthy = self.healthy_copies(shard);
        // A copy with damaged rows does not count, since it may need the surplus copy for repair.
        healthy.retain(|copy| {
            self.keeps_copies(copy.node) && self.peers.fault(*copy) != Some(Fault::DamagedRows)
        });

        // Prefer a copy on a node that is down or leaving. Otherwise choose the busiest node.
        let is_surplus = |it: &&Placement| {
            if healthy.len() >= target_copies {
                !self.keeps_copies(it.node) || self.peers.is_down(it.node)
            } else {
                // There are too few healthy copies, so drop only an out-of-sync copy on a leaving
                // node. A copy that is merely down stays, since the new copy may need it for a
                // repair.
                self.catalog.non_leaving_members().all(|node| node != it.node)
                    && !shard.in_sync.contains(it)
            }
        };
        let busiest = || {
            let busiest =
                healthy.iter().max_by_key(|it| (self.load.copies(it.node), **it != shard.primary));
            busiest.filter(|_| healthy.len() > target_copies)
        };
        let surplus = *shard.assigned.iter().find(is_surplus).or_else(busiest)?;

        if surplus == shard.primary {
            let new_primary =
                self.pick_new_primary(healthy.into_iter().filter(|it| *it != surplus))?;
            return Some(self.promotion_to(shard, new_primary));
        }
        self.load.move_copy(Some(surplus.node), None);
        Some(Change::Unassign(surplus.copy))
    }

    /// Starts moving a copy from a busy node to an idle one, by adding the new copy.
    /// [`Self::plan_drop_copy`] finishes the move.
    fn plan_copy_rebalance(&mut self, shard: &ShardConfig) -> Option<Change> {
        let from =
            shard.assigned.iter().map(|it| it.node).max_by_key(|it| self.load.copies(*it))?;
        let to = self.eligible_nodes(shard).min_by_key(|node| self.load.copies(*node))?;

        // With a difference of one, the move would only reverse the imbalance.
        if self.load.copies(from) < self.load.copies(to) + 2 {
            return None;
        }
        self.load.move_copy(Some(from), None);
        Some(self.assign(to))
    }

    fn plan_primary_rebalance(&mut self, shard: &ShardConfig) -> Option<Change> {
        let new_primary = self.pick_new_primary(self.healthy_copies(shard).into_iter())?;
        let is_unbalanced =
            self.load.primaries(shard.primary.node) >= self.load.primaries(new_primary.node) + 2;
        let is_ready = !self.peers.is_index_lagging(new_primary);
        (is_unbalanced && is_ready).then(|| self.promotion_to(shard, new_primary))
    }

    /// Whether the cluster is stable enough to move copies or primaries just to balance the load.
    fn can_rebalance(&self) -> bool {
        let is_stable = |node: &NodeId| {
            let is_healthy =
                self.peers.faults(*node).iter().all(|fault| fault.kind() < Fault::UnreadableRange);
            is_healthy
                && !self.peers.is_disk_stalled(*node)
                && self.is_serving(*node)
                && self.peers.up_for(*node) >= MIN_UPTIME_FOR_REBALANCE
        };
        self.catalog.allows_rebalancing()
            && !self.load.has_recoveries()
            && self.catalog.members.keys().all(is_stable)
    }

    /// Whether a node is up in the incarnation that the catalog records, and is not shutting down.
    fn is_serving(&self, node: NodeId) -> bool {
        let member = self.catalog.members.get(&node);
        member.is_some_and(|it| self.peers.is_running(&it.info)) && !self.peers.is_stopping(node)
    }

    /// Whether a node's copies still count: it is not leaving, and has not been down for the
    /// rebuild delay.
    fn keeps_copies(&self, node: NodeId) -> bool {
        self.catalog.members.get(&node).is_some_and(|member| !member.leaving)
            && self.peers.down_for(node).is_none_or(|down| down < self.rebuild_delay)
    }

    /// The nodes that could take a new copy of a shard.
    fn eligible_nodes(&self, shard: &ShardConfig) -> impl Iterator<Item = NodeId> {
        self.catalog.non_leaving_members().filter(move |node| {
            self.is_serving(*node)
                && !self.peers.is_disk_full(*node)
                && !self.peers.is_disk_stalled(*node)
                && self.load.recoveries(*node) < MAX_RECOVERIES_PER_NODE
                && shard.assigned.iter().all(|placement| placement.node != *node)
        })
    }

    fn assign(&mut self, node: NodeId) -> Change {
        self.load.move_copy(None, Some(node));
        self.load.add_recovery(node);
        Change::Assign(node)
    }
}
