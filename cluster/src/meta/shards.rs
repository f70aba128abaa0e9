//! Applies changes to a shard's configuration, and refuses those that would break a promise.

use pawl_proto::reconfigure::Step;
use pawl_proto::{CopyId, InSync, Promote, Reconfigure, Shard, Term};

use super::Catalog;

pub(super) fn reconfigure(catalog: &mut Catalog, change: Reconfigure) {
    let Reconfigure { lane, config, step } = change;
    let (Some(index), Some(shard)) = (catalog.index(lane.index), catalog.shard(lane)) else {
        return;
    };
    // Whoever asked decided on the configuration that it named. Any other may hold what it did
    // not know: a newer primary, or a copy that has since fallen behind.
    if shard.config != config {
        return;
    }
    let (floor, mut shard) = (catalog.floor(index).min(shard.in_sync.len()), shard.clone());
    let is_allowed = match step {
        Some(Step::Promote(promotion)) => promote(catalog, &mut shard, promotion),
        Some(Step::InSync(in_sync)) => set_in_sync(&mut shard, in_sync, floor),
        Some(Step::Unassign(copy)) => unassign(&mut shard, copy, floor),
        Some(Step::Assign(node)) => {
            let is_free = shard.assigned.iter().all(|placement| placement.node != node);
            shard.assigned.push(catalog.place(node));
            is_free && catalog.staying().any(|staying| staying == node)
        }
        None => false,
    };
    if is_allowed
        && let (Some(index), Some(number)) = (catalog.indices.get_mut(&lane.index), lane.shard)
    {
        index.shards[number as usize] = Shard { config: config + 1, ..shard };
    }
}

/// Only an in-sync copy is promoted, always with a new term, and for one run of its node.
fn promote(catalog: &Catalog, shard: &mut Shard, Promote { copy, boot }: Promote) -> bool {
    let Some(&primary) = shard.assigned.iter().find(|it| it.copy == copy) else { return false };
    shard.term = Term(shard.term.0 + 1);
    (shard.primary, shard.primary_boot, shard.resigned) = (primary, boot, false);
    let member = catalog.members.get(&primary.node);
    shard.in_sync.contains(&primary) && member.is_some_and(|member| member.profile.boot == boot)
}

fn set_in_sync(shard: &mut Shard, InSync { copies, resigned }: InSync, floor: usize) -> bool {
    let is_known = |copy| shard.assigned.contains(copy) || shard.in_sync.contains(copy);
    let is_allowed =
        copies.len() >= floor && copies.contains(&shard.primary) && copies.iter().all(is_known);
    (shard.in_sync, shard.resigned) = (copies, resigned);
    is_allowed
}

fn unassign(shard: &mut Shard, copy: CopyId, floor: usize) -> bool {
    shard.assigned.retain(|placement| placement.copy != copy);
    shard.in_sync.retain(|placement| placement.copy != copy);
    shard.primary.copy != copy && shard.in_sync.len() >= floor
}
