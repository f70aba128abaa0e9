//! Applies changes to a shard's configuration: its primary, term, copies and in-sync set.
//!
//! The Raft leader's planner and the shard's primary propose changes independently, each from a
//! view that may be stale. This file orders them with a compare-and-set on `config_version`, and
//! ignores any change that would be unsafe:
//!
//! - Only an in-sync copy becomes the primary, and always in a new term.
//! - The primary stays in the in-sync set, and its copy is not dropped.
//! - The in-sync set does not shrink below `min_in_sync`.
//! - A node has at most one copy of a shard.
//!
//! `consensus/placement/promotion.rs` explains a promotion from end to end.

use pawl_proto::reconfigure::Change;
use pawl_proto::{CopyId, InSync, Promote, Reconfigure, ShardConfig, Term};

use super::Catalog;

/// Applies a change if it is current and safe. Otherwise the configuration stays as it is, and the
/// proposer decides again from the catalog.
pub(super) fn reconfigure(catalog: &mut Catalog, command: Reconfigure) {
    let Reconfigure { partition, config_version, change } = command;
    let (Some(index), Some(shard)) = (catalog.index(partition.index), catalog.shard(partition))
    else {
        return;
    };

    // The proposer based its decision on the version that it names. A later version may hold
    // something that it did not know of: a newer primary, or a copy that has fallen behind.
    if shard.config_version != config_version {
        return;
    }

    // The set may already be below the minimum, for example after the replica count was raised. It
    // may then stay at its size, but not shrink.
    let min_in_sync = catalog.min_in_sync(index).min(shard.in_sync.len());

    // Each change edits a clone, which is stored only if the change is allowed.
    let mut shard = shard.clone();
    let is_allowed = match change {
        Some(Change::Promote(promotion)) => apply_promotion(catalog, &mut shard, promotion),
        Some(Change::InSync(in_sync)) => set_in_sync(&mut shard, in_sync, min_in_sync),
        Some(Change::Unassign(copy)) => unassign(&mut shard, copy, min_in_sync),
        Some(Change::Assign(node)) => {
            let is_free = shard.assigned.iter().all(|placement| placement.node != node);
            shard.assigned.push(catalog.new_placement(node));
            is_free && catalog.non_leaving_members().any(|member| member == node)
        }
        None => false,
    };
    if is_allowed
        && let (Some(index), Some(number)) = (catalog.index_mut(partition.index), partition.shard)
    {
        index.shards[number as usize] = ShardConfig { config_version: config_version + 1, ..shard };
    }
}

/// Makes `copy` the primary in a new term. Returns whether that is allowed: the copy must be in
/// sync, and `incarnation` must be its node's current one.
fn apply_promotion(
    catalog: &Catalog,
    shard: &mut ShardConfig,
    Promote { copy, incarnation }: Promote,
) -> bool {
    let Some(&primary) = shard.assigned.iter().find(|it| it.copy == copy) else { return false };
    shard.term = Term(shard.term.0 + 1);
    shard.primary = primary;
    shard.primary_incarnation = incarnation;
    shard.resigned = false;
    let member = catalog.members.get(&primary.node);
    shard.in_sync.contains(&primary)
        && member.is_some_and(|member| member.info.incarnation == incarnation)
}

/// Replaces the in-sync set at the primary's request. Returns whether that is allowed.
fn set_in_sync(
    shard: &mut ShardConfig,
    InSync { copies, resigned }: InSync,
    min_in_sync: usize,
) -> bool {
    let is_known = |copy| shard.assigned.contains(copy) || shard.in_sync.contains(copy);
    let is_allowed = copies.len() >= min_in_sync
        && copies.contains(&shard.primary)
        && copies.iter().all(is_known);
    shard.in_sync = copies;
    shard.resigned = resigned;
    is_allowed
}

/// Drops a copy. Returns whether that is allowed.
fn unassign(shard: &mut ShardConfig, copy: CopyId, min_in_sync: usize) -> bool {
    shard.assigned.retain(|placement| placement.copy != copy);
    shard.in_sync.retain(|placement| placement.copy != copy);
    shard.primary.copy != copy && shard.in_sync.len() >= min_in_sync
}
