//! Chooses the node to which a batch is sent.

use pawl_proto::forward_request::Mode;
use pawl_proto::{NodeId, Placement, ShardConfig, Term};
use rand::seq::IndexedRandom;

use super::OpenBatch;
use crate::env::{CopyCounts, Env, RequestFailure, ServedBy, Target};
use crate::metadata::Catalog;

/// What a coordinator routes by.
pub(in crate::machine) struct Routes<'a> {
    pub catalog: &'a Catalog,
    /// The Raft leader and the number of voters. Only lock documents need them, so only the control
    /// machine supplies them.
    pub leader: Option<Target>,
    pub voters: usize,
}

/// Chooses the current receiver of a batch, and the mode in which it should execute the batch.
pub(super) fn route(
    open: &OpenBatch,
    routes: &Routes<'_>,
    env: &mut Env,
) -> Result<(Target, Mode, CopyCounts), RequestFailure> {
    let catalog = routes.catalog;
    let batch = &open.batch;

    // A search context exists on one node only, so there is no failover to wait for.
    if let ServedBy::Node(node) = batch.served_by {
        let is_lost = !catalog.members.contains_key(&node) || env.peers.is_down(node);
        let route = (Target { node, term: Term(0) }, Mode::Local, CopyCounts::default());
        return if is_lost { Err(RequestFailure::SearchContextLost) } else { Ok(route) };
    }

    if catalog.is_split(batch.partition) {
        return Err(RequestFailure::ShardSplit);
    }

    // A partition that is not a shard holds lock documents, which the Raft leader serves.
    let (Some(index), Some(shard)) =
        (catalog.index(batch.partition.index), catalog.shard(batch.partition))
    else {
        let leader = routes.leader.ok_or(RequestFailure::NoLeader)?;
        let members = catalog.members.keys();
        open.check_active_copies(members.filter(|member| !env.peers.is_down(**member)).count())?;
        let total = routes.voters;
        return Ok((leader, Mode::Safe, CopyCounts { total, successful: total / 2 + 1 }));
    };

    let is_active =
        |copy: &&Placement| shard.assigned.contains(copy) && !env.peers.is_down(copy.node);
    let active = shard.in_sync.iter().filter(is_active);
    let copies =
        CopyCounts { total: catalog.configured_copies(index), successful: active.clone().count() };

    let (node, mode) = match batch.served_by {
        ServedBy::Local | ServedBy::Replica => {
            let nodes: Vec<NodeId> = active.map(|copy| copy.node).collect();
            (
                choose_read_copy(open, shard, &nodes, env).ok_or(RequestFailure::NoPrimary)?,
                Mode::Local,
            )
        }
        _ if !has_primary(catalog, shard, env) => return Err(RequestFailure::NoPrimary),
        ServedBy::Primary | ServedBy::Node(_) => (shard.primary.node, Mode::Safe),
        ServedBy::PrimaryAsync => (shard.primary.node, Mode::Async),
    };

    open.check_active_copies(copies.successful)?;
    let successful = if mode == Mode::Async { 1 } else { copies.successful };
    Ok((Target { node, term: shard.term }, mode, CopyCounts { successful, ..copies }))
}

fn has_primary(catalog: &Catalog, shard: &ShardConfig, env: &Env) -> bool {
    catalog.is_primary_current(shard) && !env.peers.is_down(shard.primary.node)
}

/// Chooses one of the `nodes` with an active copy, for a read that may be stale.
fn choose_read_copy(
    open: &OpenBatch,
    shard: &ShardConfig,
    nodes: &[NodeId],
    env: &mut Env,
) -> Option<NodeId> {
    // Keep the choice while an attempt is outstanding. A new target would trigger a resend, and the
    // reply from the previous target would be ignored.
    let awaited_node = open
        .resend
        .target()
        .filter(|_| !open.resend.has_elapsed(env.now))
        .map(|target| target.node);
    if let Some(node) = awaited_node.filter(|node| nodes.contains(node)) {
        return Some(node);
    }

    let is_preferred = |node: &NodeId| match open.batch.served_by {
        ServedBy::Local => *node == env.me,
        _ => *node != shard.primary.node,
    };
    let preferred: Vec<NodeId> = nodes.iter().copied().filter(is_preferred).collect();
    preferred.choose(&mut env.rng).or(nodes.first()).copied()
}
