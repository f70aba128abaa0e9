//! Decides when the deletion of an index is finished.
//!
//! Deleting an index removes it from the catalog at once, but a primary that is cut off from Raft
//! could continue to serve it. So the deletion stays *pending* until that is impossible. Meanwhile
//! the delete is not acknowledged, no client is told that the index is missing, and its name cannot
//! be reused.
//!
//! The deletion also waits for the sequencer to learn of it. Otherwise a transaction could combine
//! what it had read from the index with writes that clients made after the deletion.

use pawl_proto::{PartitionId, PendingDeletion};

use crate::env::Peers;
use crate::metadata::Catalog;

/// Returns the Raft indices of the pending deletions that can be finished. One entry may have
/// deleted several indices, which then finish together.
pub(super) fn finishable_deletions(catalog: &Catalog, peers: &Peers) -> Vec<u64> {
    let entries =
        catalog.pending_deletions.chunk_by(|one, other| one.raft_index == other.raft_index);
    let finishable = entries.filter(|deletions| {
        deletions.iter().all(|deletion| can_finish_deletion(deletion, catalog, peers))
            && has_reached_sequencer(deletions[0].raft_index, catalog, peers)
    });
    finishable.map(|deletions| deletions[0].raft_index).collect()
}

/// Whether every shard of a deleted index has permanently lost an in-sync copy: its node has
/// durably applied the deletion, or all nodes with such a copy have been removed. A primary needs
/// every in-sync copy in order to reply, so this stops even one that is unaware of the deletion.
fn can_finish_deletion(deletion: &PendingDeletion, catalog: &Catalog, peers: &Peers) -> bool {
    deletion.holders.iter().all(|holders| {
        holders.nodes.iter().any(|node| peers.durable_applied_index(*node) >= deletion.raft_index)
            || holders.nodes.iter().all(|node| !catalog.members.contains_key(node))
    })
}

/// Whether no sequencer that can still commit or confirm a round lacks the metadata at
/// `raft_index`. Any such primary is in the in-sync set, since only a successor can remove it.
fn has_reached_sequencer(raft_index: u64, catalog: &Catalog, peers: &Peers) -> bool {
    let Some(sequencer) = catalog.shard(PartitionId::SEQUENCER) else { return true };
    let nodes = || sequencer.in_sync.iter().map(|copy| copy.node);
    nodes().all(|node| peers.durable_applied_index(node) >= raft_index)
        || nodes().all(|node| !catalog.members.contains_key(&node))
}

#[cfg(test)]
mod tests {
    use pawl_proto::{
        Heartbeat, Incarnation, Index, IndexId, Member, NodeId, NodeSet, Placement, ShardConfig,
    };

    use super::*;

    #[test]
    fn a_deletion_finishes_only_once_every_node_of_the_sequencer_has_seen_it() {
        let nodes = [NodeId(2), NodeId(3)];
        let in_sync = nodes.map(|node| Placement { node, ..Placement::default() }).into();
        let shards = vec![ShardConfig { in_sync, ..ShardConfig::default() }];
        let mut catalog = Catalog::default();
        catalog.indices.insert(IndexId::SEQUENCER, Index { shards, ..Index::default() }.into());
        catalog.members.extend(nodes.map(|node| (node, Member::default())));
        catalog.pending_deletions = vec![PendingDeletion { raft_index: 7, ..Default::default() }];

        let mut peers = Peers::new(NodeId(1), Incarnation(1));
        peers.track(nodes.into_iter().zip(["b", "c"]));
        for node in nodes {
            assert!(finishable_deletions(&catalog, &peers).is_empty());
            let heartbeat =
                Heartbeat { durable_applied_index: 7, hears_you: true, ..Heartbeat::default() };
            peers.on_heartbeat(node, heartbeat);
        }
        assert_eq!(finishable_deletions(&catalog, &peers), [7]);
    }

    #[test]
    fn indices_that_were_deleted_together_finish_deletion_only_together() {
        let (unresponsive, gone) = (NodeId(2), NodeId(3));
        let deletion = |raft_index, node| PendingDeletion {
            raft_index,
            holders: vec![NodeSet { nodes: vec![node] }],
            ..PendingDeletion::default()
        };
        let mut catalog = Catalog::default();
        catalog.members.insert(unresponsive, Member::default());
        catalog.pending_deletions =
            vec![deletion(7, gone), deletion(7, unresponsive), deletion(8, gone)];
        assert_eq!(finishable_deletions(&catalog, &Peers::new(NodeId(1), Incarnation(1))), [8]);
    }
}
