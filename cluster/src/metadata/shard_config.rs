//! Applies changes to a shard's configuration, and refuses those that would break a promise.

use pawl_proto::reconfigure::Change;
use pawl_proto::{CopyId, InSync, Promote, Reconfigure, ShardConfig, Term};

use super::Catalog;

pub(super) fn reconfigure(catalog: &mut Catalog, command: Reconfigure) {
    let Reconfigure { partition, config_version, change } = command;
    let (Some(index), Some(shard)) = (catalog.index(partition.index), catalog.shard(partition))
    else {
        return;
    };
    // Whoever asked decided on the configuration that it named. Any other may hold what it did
    // not know: a newer primary, or a copy that has since fallen behind.
    if shard.config_version != config_version {
        return;
    }
    let (min_in_sync, mut shard) =
        (catalog.min_in_sync(index).min(shard.in_sync.len()), shard.clone());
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
        && let (Some(index), Some(number)) =
            (catalog.indices.get_mut(&partition.index), partition.shard)
    {
        index.shards[number as usize] = ShardConfig { config_version: config_version + 1, ..shard };
    }
}

/// Only an in-sync copy is promoted, always with a new term, and for one run of its node.
fn apply_promotion(
    catalog: &Catalog,
    shard: &mut ShardConfig,
    Promote { copy, incarnation }: Promote,
) -> bool {
    let Some(&primary) = shard.assigned.iter().find(|it| it.copy == copy) else { return false };
    shard.term = Term(shard.term.0 + 1);
    (shard.primary, shard.primary_incarnation, shard.resigned) = (primary, incarnation, false);
    let member = catalog.members.get(&primary.node);
    shard.in_sync.contains(&primary)
        && member.is_some_and(|member| member.info.incarnation == incarnation)
}

fn set_in_sync(
    shard: &mut ShardConfig,
    InSync { copies, resigned }: InSync,
    min_in_sync: usize,
) -> bool {
    let is_known = |copy| shard.assigned.contains(copy) || shard.in_sync.contains(copy);
    let is_allowed = copies.len() >= min_in_sync
        && copies.contains(&shard.primary)
        && copies.iter().all(is_known);
    (shard.in_sync, shard.resigned) = (copies, resigned);
    is_allowed
}

fn unassign(shard: &mut ShardConfig, copy: CopyId, min_in_sync: usize) -> bool {
    shard.assigned.retain(|placement| placement.copy != copy);
    shard.in_sync.retain(|placement| placement.copy != copy);
    shard.primary.copy != copy && shard.in_sync.len() >= min_in_sync
}
