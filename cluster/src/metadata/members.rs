//! Applies the commands that add, restart and remove members.

use pawl_proto::rejection::Reason;
use pawl_proto::{Announce, Empty, Member, NodeId, Placement, RemoveMember, ShardConfig};
use raft::eraftpb::ConfState;

use super::Catalog;
use crate::limits::MAX_VOTERS;

/// Records a new member, or a new incarnation of an existing one. Ignores an announcement that is
/// outdated or from a removed node, or that takes another member's name without replacing it.
pub(crate) fn announce(catalog: &mut Catalog, announce: Announce) {
    let Announce { info, lost, replaces } = announce;
    let known = catalog.members.get(&info.id);
    if catalog.was_removed(info.id)
        || known.is_some_and(|it| it.info.incarnation >= info.incarnation)
    {
        return;
    }

    let leaving = known.is_some_and(|member| member.leaving);
    match catalog.member_named(&info.name).map(|member| member.info.id) {
        Some(same_name) if same_name == info.id => {}
        Some(same_name) if Some(same_name) == replaces => force_remove(catalog, same_name),
        Some(_) => return,
        None => {}
    }

    unassign(catalog, |placement| placement.node == info.id && lost.contains(&placement.copy));
    catalog.members.insert(info.id, Member { info, leaving });
}

/// Stops waiting for the initial members that have become voters. Learners count too once the group
/// has all the voters that it may have.
pub(super) fn mark_joined(catalog: &mut Catalog, conf: &ConfState) {
    let learners: &[u64] = if conf.voters.len() >= MAX_VOTERS { &conf.learners } else { &[] };
    for member in
        conf.voters.iter().chain(learners).filter_map(|id| catalog.members.get(&NodeId(*id)))
    {
        catalog.awaited_members.retain(|name| *name != member.info.name);
    }
}

/// Starts removing a member. Unless it is to be drained, its copies are unassigned at once.
pub(super) fn remove(catalog: &mut Catalog, remove: RemoveMember) -> Result<(), Reason> {
    let is_last = catalog.non_leaving_members().all(|node| node == remove.node);
    match catalog.members.get_mut(&remove.node) {
        None => return Err(Reason::NotFound(Empty {})),
        Some(_) if is_last => return Err(Reason::LastMember(Empty {})),
        // Even a member that seems dead is only marked as leaving. If it is in fact running, it
        // would stop as soon as it was removed, and its vote may be needed to commit its own
        // demotion from voter.
        Some(member) => member.leaving = true,
    }
    if !remove.drain {
        unassign(catalog, |placement| placement.node == remove.node);
    }
    Ok(())
}

/// Removes a leaving member, if it has no copies left.
pub(super) fn remove_if_drained(catalog: &mut Catalog, node: NodeId) {
    if is_drained(catalog, node) {
        force_remove(catalog, node);
    }
}

pub(crate) fn is_drained(catalog: &Catalog, node: NodeId) -> bool {
    catalog.members.get(&node).is_some_and(|member| member.leaving)
        && catalog.shards().flat_map(|(.., shard)| &shard.assigned).all(|it| it.node != node)
}

pub(crate) fn force_remove(catalog: &mut Catalog, node: NodeId) {
    catalog.members.remove(&node);
    catalog.removed.insert(node);
    unassign(catalog, |placement| placement.node == node);
}

/// Unassigns copies that no longer exist. They stay in their in-sync sets, where a lost copy counts
/// until it is replaced.
fn unassign(catalog: &mut Catalog, is_gone: impl Fn(&Placement) -> bool) {
    for id in catalog.index_ids() {
        let is_affected = |shard: &ShardConfig| shard.assigned.iter().any(&is_gone);
        if !catalog.indices[&id].shards.iter().any(is_affected) {
            continue;
        }
        let shards = catalog.index_mut(id).into_iter().flat_map(|index| &mut index.shards);
        for shard in shards.filter(|shard| is_affected(shard)) {
            shard.assigned.retain(|placement| !is_gone(placement));
            shard.config_version += 1;
        }
    }
}
