//! Applies the commands that add, restart and remove members.

use pawl_proto::refusal::Reason;
use pawl_proto::{Absent, Announce, Member, NodeId, Placement, RemoveMember};
use raft::eraftpb::ConfState;

use super::Catalog;
use crate::limits::VOTERS;

/// Records a node's run.
pub(super) fn announce(catalog: &mut Catalog, announce: Announce) {
    let Announce { profile, lost, replaces } = announce;
    let known = catalog.members.get(&profile.id);
    if catalog.was_removed(profile.id) || known.is_some_and(|it| it.profile.boot >= profile.boot) {
        return;
    }
    let leaving = known.is_some_and(|member| member.leaving);
    match catalog.member_named(&profile.name).map(|member| member.profile.id) {
        Some(namesake) if namesake == profile.id => {}
        Some(namesake) if Some(namesake) == replaces => expel(catalog, namesake),
        Some(_) => return,
        None => {}
    }
    unassign(catalog, |placement| placement.node == profile.id && lost.contains(&placement.copy));
    catalog.members.insert(profile.id, Member { profile, leaving });
}

/// Stops waiting for the initial members that Raft has fully taken in.
pub(super) fn seat(catalog: &mut Catalog, conf: &ConfState) {
    let learners: &[u64] = if conf.voters.len() >= VOTERS { &conf.learners } else { &[] };
    for member in
        conf.voters.iter().chain(learners).filter_map(|id| catalog.members.get(&NodeId(*id)))
    {
        catalog.awaited.retain(|name| *name != member.profile.name);
    }
}

pub(super) fn remove(catalog: &mut Catalog, remove: RemoveMember) -> Result<(), Reason> {
    let is_last = catalog.staying().all(|node| node == remove.node);
    match catalog.members.get_mut(&remove.node) {
        None => return Err(Reason::NotFound(Absent {})),
        Some(_) if is_last => return Err(Reason::LastMember(Absent {})),
        // Even one that seems dead only begins to leave. If it runs after all, it would stop on
        // being expelled, and its vote may be needed to take its vote away.
        Some(member) => member.leaving = true,
    }
    if !remove.drain {
        unassign(catalog, |placement| placement.node == remove.node);
    }
    Ok(())
}

/// Removes a leaving member, if it holds nothing.
pub(super) fn dismiss(catalog: &mut Catalog, node: NodeId) {
    if is_drained(catalog, node) {
        expel(catalog, node);
    }
}

pub(super) fn is_drained(catalog: &Catalog, node: NodeId) -> bool {
    catalog.members.get(&node).is_some_and(|member| member.leaving)
        && catalog.shards().flat_map(|(.., shard)| &shard.assigned).all(|it| it.node != node)
}

pub(super) fn expel(catalog: &mut Catalog, node: NodeId) {
    catalog.members.remove(&node);
    catalog.removed.insert(node);
    unassign(catalog, |placement| placement.node == node);
}

/// Unassigns copies that are gone. They stay in the in-sync sets, where a dead copy counts until
/// it is replaced.
fn unassign(catalog: &mut Catalog, is_gone: impl Fn(&Placement) -> bool) {
    for shard in catalog.indices.values_mut().flat_map(|index| &mut index.shards) {
        if shard.assigned.iter().any(&is_gone) {
            shard.assigned.retain(|placement| !is_gone(placement));
            shard.config += 1;
        }
    }
}
