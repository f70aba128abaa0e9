//! Decides when the deletion of an index is finished.

use pawl_proto::PendingDeletion;

use crate::env::Peers;
use crate::metadata::Catalog;

/// The Raft indices of the deletions that are sealed. One entry may have deleted several indices.
pub(super) fn finishable_deletions(catalog: &Catalog, peers: &Peers) -> Vec<u64> {
    let entries =
        catalog.pending_deletions.chunk_by(|one, other| one.raft_index == other.raft_index);
    let finishable = entries.filter(|deletions| {
        deletions.iter().all(|deletion| can_finish_deletion(deletion, catalog, peers))
    });
    finishable.map(|deletions| deletions[0].raft_index).collect()
}

/// Whether each shard of a deleted index has lost an in-sync copy for good. No primary can answer
/// without that copy, not even one that has not heard of the deletion.
fn can_finish_deletion(deletion: &PendingDeletion, catalog: &Catalog, peers: &Peers) -> bool {
    deletion.holders.iter().all(|holders| {
        holders.nodes.iter().any(|node| peers.durable_applied_index(*node) >= deletion.raft_index)
            || holders.nodes.iter().all(|node| !catalog.members.contains_key(node))
    })
}

#[cfg(test)]
mod tests {
    use pawl_proto::{Incarnation, Member, NodeId, NodeSet};

    use super::*;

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
