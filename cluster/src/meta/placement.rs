//! The Raft leader's plan for shards: which copy to promote, where to put one, which to drop.
//!
//! Each step is a compare-and-set that [`super::shards`] checks again, so a plan made from a stale
//! view is at worst useless.

use std::collections::BTreeMap;

use pawl_proto::command::Kind;
use pawl_proto::copy_fault::Kind as Fault;
use pawl_proto::reconfigure::Step;
use pawl_proto::{Index, NodeId, Placement, Promote, Reconfigure, Seal, Shard};

use super::catalog::Load;
use super::{Catalog, Consensus, members};
use crate::limits::RECOVERIES_PER_NODE;
use crate::machine::{Env, Peers};
use crate::timing::{RETRY, STEADY, Ticks};

/// Decides when to plan.
#[derive(Debug)]
pub(crate) struct Planner {
    rebuild_delay: Ticks,
    /// The revisions of the catalog and of the peers that the last plan was made from.
    planned_from: (u64, u64),
    plan_at: Ticks,
}

impl Planner {
    pub fn new(rebuild_delay: Ticks) -> Self {
        Self { rebuild_delay, planned_from: (0, 0), plan_at: Ticks(0) }
    }

    /// Plans on the leader, when something has changed or some time has passed.
    pub fn advance(&mut self, consensus: &Consensus, env: &mut Env) {
        let (state, catalog) = (&consensus.state, &consensus.state.catalog);
        let revisions = (state.revision, env.peers.revision());
        let is_due = revisions != self.planned_from
            || env.now >= self.plan_at
            || (env.is_tick && !catalog.seals.is_empty());
        // A plan made while the last is still in the log would repeat it. A log that is never
        // idle, as under a load of locks, gets one plan a tick.
        if is_due && (consensus.is_idle() || env.is_tick) {
            (self.planned_from, self.plan_at) = (revisions, env.now + RETRY);
            let mut commands = Plan::new(catalog, &env.peers, self.rebuild_delay).commands();
            let voters = consensus.voters();
            let is_done =
                |node: &NodeId| members::is_drained(catalog, *node) && !voters.contains(node);
            commands.extend(catalog.members.keys().copied().filter(is_done).map(Kind::Dismiss));
            commands.extend(sealed(catalog, &env.peers).into_iter().map(Kind::Sealed));
            commands.into_iter().for_each(|command| env.propose(command));
        }
    }
}

/// The Raft indices of the deletions that are sealed. One entry may have deleted several indices.
fn sealed(catalog: &Catalog, peers: &Peers) -> Vec<u64> {
    let entries = catalog.seals.chunk_by(|one, other| one.raft_index == other.raft_index);
    let sealed = entries.filter(|seals| seals.iter().all(|seal| is_sealed(seal, catalog, peers)));
    sealed.map(|seals| seals[0].raft_index).collect()
}

/// Whether each shard of a deleted index has lost an in-sync copy for good. No primary can answer
/// without that copy, not even one that has not heard of the deletion.
fn is_sealed(seal: &Seal, catalog: &Catalog, peers: &Peers) -> bool {
    seal.holders.iter().all(|holders| {
        holders.nodes.iter().any(|node| peers.settled_index(*node) >= seal.raft_index)
            || holders.nodes.iter().all(|node| !catalog.members.contains_key(node))
    })
}

struct Plan<'a> {
    catalog: &'a Catalog,
    peers: &'a Peers,
    rebuild_delay: Ticks,
    load: Load,
    /// For each node, its copies that are not in sync yet.
    recoveries: BTreeMap<NodeId, usize>,
}

impl<'a> Plan<'a> {
    fn new(catalog: &'a Catalog, peers: &'a Peers, rebuild_delay: Ticks) -> Self {
        let mut recoveries = BTreeMap::new();
        for (.., shard) in catalog.shards() {
            for placement in shard.assigned.iter().filter(|it| !shard.in_sync.contains(it)) {
                *recoveries.entry(placement.node).or_default() += 1;
            }
        }
        Self { catalog, peers, rebuild_delay, load: Load::of(catalog), recoveries }
    }

    fn commands(mut self) -> Vec<Kind> {
        let catalog = self.catalog;
        let mut commands = self.for_each_shard(|plan, index, shard| {
            let wanted = catalog.copies_wanted(index);
            let step = plan.fail_over(shard).or_else(|| plan.add_copy(shard, wanted));
            step.or_else(|| plan.drop_copy(shard, wanted))
        });
        if commands.is_empty() && self.is_calm() {
            commands = self.for_each_shard(|plan, _, shard| plan.even_copies(shard));
        }
        if commands.is_empty() && self.is_calm() {
            commands = self.for_each_shard(|plan, _, shard| plan.even_primaries(shard));
        }
        commands
    }

    fn for_each_shard(
        &mut self,
        step: impl Fn(&mut Self, &Index, &Shard) -> Option<Step>,
    ) -> Vec<Kind> {
        let catalog = self.catalog;
        let commands = catalog.shards().filter_map(|(lane, index, shard)| {
            let step = Some(step(self, index, shard)?);
            Some(Kind::Reconfigure(Reconfigure { lane, config: shard.config, step }))
        });
        commands.collect()
    }

    /// Replaces a primary that cannot serve, or that another copy would serve better than.
    fn fail_over(&mut self, shard: &Shard) -> Option<Step> {
        let (primary, fault) = (shard.primary, self.peers.fault(shard.primary));
        let is_gone = !shard.assigned.contains(&primary)
            || !self.catalog.has_admitted(primary.node, shard.primary_boot)
            || self.peers.is_down(primary.node)
            || fault >= Some(Fault::Incomplete);
        let is_impaired = shard.resigned
            || self.peers.is_stopping(primary.node)
            || self.peers.is_disk_stalled(primary.node)
            || fault == Some(Fault::Hole);
        if !is_gone && !is_impaired {
            return None;
        }
        let others = |it: &Placement| is_gone || *it != primary;
        let sound = self.least_busy(self.sound(shard).into_iter().filter(others));
        // A slow disk, or a copy that can serve most of its rows, is better than no primary.
        let heir = sound.or_else(|| self.least_busy(self.promotable(shard)).filter(|_| is_gone))?;
        Some(self.promote(shard, heir))
    }

    fn add_copy(&mut self, shard: &Shard, wanted: usize) -> Option<Step> {
        let keepers = shard.assigned.iter().filter(|it| self.is_keeper(it.node)).count();
        // A copy can be built only from a primary.
        if keepers >= wanted || !self.sound(shard).contains(&shard.primary) {
            return None;
        }
        let node = self.free_nodes(shard).min_by_key(|node| self.load.copies(*node))?;
        Some(self.assign(node))
    }

    /// Drops a copy beyond those wanted, once the others can do without it.
    fn drop_copy(&mut self, shard: &Shard, wanted: usize) -> Option<Step> {
        if shard.assigned.len() <= wanted {
            return None;
        }
        let mut sound = self.sound(shard);
        // A copy with damage may need the spare one for its repair.
        sound.retain(|copy| {
            self.is_keeper(copy.node) && self.peers.fault(*copy) != Some(Fault::DamagedRows)
        });
        let is_spare = |it: &&Placement| {
            if sound.len() >= wanted {
                !self.is_keeper(it.node) || self.peers.is_down(it.node)
            } else {
                // One that is merely down stays, since the new copy may need it for a repair.
                self.catalog.staying().all(|node| node != it.node) && !shard.in_sync.contains(it)
            }
        };
        let busiest = || {
            let busiest =
                sound.iter().max_by_key(|it| (self.load.copies(it.node), **it != shard.primary));
            busiest.filter(|_| sound.len() > wanted)
        };
        let spare = *shard.assigned.iter().find(is_spare).or_else(busiest)?;
        if spare == shard.primary {
            let heir = self.least_busy(sound.into_iter().filter(|it| *it != spare))?;
            return Some(self.promote(shard, heir));
        }
        self.load.move_copy(Some(spare.node), None);
        Some(Step::Unassign(spare.copy))
    }

    /// Starts a move from a busy node to an idle one. [`Self::drop_copy`] finishes it.
    fn even_copies(&mut self, shard: &Shard) -> Option<Step> {
        let from =
            shard.assigned.iter().map(|it| it.node).max_by_key(|it| self.load.copies(*it))?;
        let to = self.free_nodes(shard).min_by_key(|node| self.load.copies(*node))?;
        if self.load.copies(from) < self.load.copies(to) + 2 {
            return None;
        }
        self.load.move_copy(Some(from), None);
        Some(self.assign(to))
    }

    fn even_primaries(&mut self, shard: &Shard) -> Option<Step> {
        let heir = self.least_busy(self.sound(shard).into_iter())?;
        let is_uneven =
            self.load.primaries(shard.primary.node) >= self.load.primaries(heir.node) + 2;
        is_uneven.then(|| self.promote(shard, heir))
    }

    /// Whether work may be moved just to even the load.
    fn is_calm(&self) -> bool {
        let is_steady = |node: &NodeId| {
            let is_sound = self.peers.faults(*node).iter().all(|fault| fault.kind() < Fault::Hole);
            is_sound
                && !self.peers.is_disk_stalled(*node)
                && self.is_serving(*node)
                && self.peers.up_for(*node) >= STEADY
        };
        self.recoveries.is_empty() && self.catalog.members.keys().all(is_steady)
    }

    /// Whether a node is up in the run that the catalog knows, and means to stay up.
    fn is_serving(&self, node: NodeId) -> bool {
        let member = self.catalog.members.get(&node);
        member.is_some_and(|it| self.peers.is_running(&it.profile)) && !self.peers.is_stopping(node)
    }

    /// Whether a node's copies are still counted on.
    fn is_keeper(&self, node: NodeId) -> bool {
        self.catalog.members.get(&node).is_some_and(|member| !member.leaving)
            && self.peers.down_for(node).is_none_or(|down| down < self.rebuild_delay)
    }

    /// The copies that could be primary now.
    fn promotable(&self, shard: &Shard) -> impl Iterator<Item = Placement> {
        shard.in_sync.iter().copied().filter(|copy| {
            shard.assigned.contains(copy)
                && self.is_serving(copy.node)
                && self.peers.fault(*copy) < Some(Fault::Incomplete)
        })
    }

    /// Those of them that would serve well.
    fn sound(&self, shard: &Shard) -> Vec<Placement> {
        let is_sound = |copy: &Placement| {
            !self.peers.is_disk_stalled(copy.node) && self.peers.fault(*copy) != Some(Fault::Hole)
        };
        self.promotable(shard).filter(is_sound).collect()
    }

    /// The nodes that could take a new copy of a shard.
    fn free_nodes(&self, shard: &Shard) -> impl Iterator<Item = NodeId> {
        self.catalog.staying().filter(move |node| {
            self.is_serving(*node)
                && !self.peers.is_disk_full(*node)
                && !self.peers.is_disk_stalled(*node)
                && self.recoveries.get(node).is_none_or(|count| *count < RECOVERIES_PER_NODE)
                && shard.assigned.iter().all(|placement| placement.node != *node)
        })
    }

    fn least_busy(&self, copies: impl Iterator<Item = Placement>) -> Option<Placement> {
        copies.min_by_key(|it| {
            (self.peers.fault(*it), !self.is_keeper(it.node), self.load.primaries(it.node))
        })
    }

    fn promote(&mut self, shard: &Shard, heir: Placement) -> Step {
        self.load.move_primary(Some(shard.primary.node), heir.node);
        Step::Promote(Promote {
            copy: heir.copy,
            boot: self.catalog.members[&heir.node].profile.boot,
        })
    }

    fn assign(&mut self, node: NodeId) -> Step {
        self.load.move_copy(None, Some(node));
        *self.recoveries.entry(node).or_default() += 1;
        Step::Assign(node)
    }
}

#[cfg(test)]
mod tests {
    use pawl_proto::{Boot, Member, NodeSet};

    use super::*;

    #[test]
    fn indices_that_were_deleted_together_are_sealed_only_together() {
        let (silent, gone) = (NodeId(2), NodeId(3));
        let seal = |raft_index, node| Seal {
            raft_index,
            holders: vec![NodeSet { nodes: vec![node] }],
            ..Seal::default()
        };
        let catalog = Catalog {
            members: [(silent, Member::default())].into(),
            seals: vec![seal(7, gone), seal(7, silent), seal(8, gone)],
            ..Catalog::default()
        };
        assert_eq!(sealed(&catalog, &Peers::new(NodeId(1), Boot(1))), [8]);
    }
}
