//! Chooses a new primary for a shard.

use pawl_proto::copy_fault::Kind as Fault;
use pawl_proto::reconfigure::Change;
use pawl_proto::{Placement, Promote, ShardConfig};

use super::PlacementPlan;

impl PlacementPlan<'_> {
    /// Replaces a primary that cannot serve, or that another copy would serve better than.
    pub(super) fn plan_promotion(&mut self, shard: &ShardConfig) -> Option<Change> {
        let (primary, fault) = (shard.primary, self.peers.fault(shard.primary));
        let is_gone = !shard.assigned.contains(&primary)
            || !self.catalog.has_admitted(primary.node, shard.primary_incarnation)
            || self.peers.is_down(primary.node)
            || fault >= Some(Fault::Incomplete);
        let is_impaired = shard.resigned
            || self.peers.is_stopping(primary.node)
            || self.peers.is_disk_stalled(primary.node)
            || fault == Some(Fault::UnreadableRange);
        if !is_gone && !is_impaired {
            return None;
        }
        let is_candidate = |it: &Placement| is_gone || *it != primary;
        let healthy =
            self.pick_new_primary(self.healthy_copies(shard).into_iter().filter(is_candidate));
        // A slow disk, or a copy that can serve most of its rows, is better than no primary.
        let new_primary = healthy
            .or_else(|| self.pick_new_primary(self.promotable_copies(shard)).filter(|_| is_gone))?;
        Some(self.promote(shard, new_primary))
    }

    /// The copies that could be primary now.
    fn promotable_copies(&self, shard: &ShardConfig) -> impl Iterator<Item = Placement> {
        shard.in_sync.iter().copied().filter(|copy| {
            shard.assigned.contains(copy)
                && self.is_serving(copy.node)
                && self.peers.fault(*copy) < Some(Fault::Incomplete)
        })
    }

    /// Those of them that would serve well.
    pub(super) fn healthy_copies(&self, shard: &ShardConfig) -> Vec<Placement> {
        let is_healthy = |copy: &Placement| {
            !self.peers.is_disk_stalled(copy.node)
                && self.peers.fault(*copy) != Some(Fault::UnreadableRange)
        };
        self.promotable_copies(shard).filter(is_healthy).collect()
    }

    pub(super) fn pick_new_primary(
        &self,
        copies: impl Iterator<Item = Placement>,
    ) -> Option<Placement> {
        copies.min_by_key(|it| {
            (self.peers.fault(*it), !self.is_retained(it.node), self.load.primaries(it.node))
        })
    }

    pub(super) fn promote(&mut self, shard: &ShardConfig, new_primary: Placement) -> Change {
        self.load.move_primary(Some(shard.primary.node), new_primary.node);
        Change::Promote(Promote {
            copy: new_primary.copy,
            incarnation: self.catalog.members[&new_primary.node].info.incarnation,
        })
    }
}
