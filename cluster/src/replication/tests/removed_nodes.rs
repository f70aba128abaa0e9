//! Requests from a coordinating node that has been removed from the cluster.

use std::sync::Arc;

use pawl_proto::{Announce, ForwardRequest, Incarnation, NodeId, NodeInfo, command};

use super::harness::*;
use crate::storage::Store;

/// Makes a request's coordinating node a member, and then replaces it with another node.
fn remove_coordinating_node(cluster: &mut TestCluster, request: &ForwardRequest) {
    let coordinating_node = request.origin.node;
    for (id, replaces) in [(coordinating_node, None), (NodeId(100), Some(coordinating_node))] {
        let info = NodeInfo {
            id,
            name: "sender".into(),
            incarnation: Incarnation(1),
            ..NodeInfo::default()
        };
        cluster.commit(command::Kind::Announce(Announce { info, lost: Vec::new(), replaces }));
    }
    cluster.publish_catalog(&[A, B, C]);
}

/// Returns the number of client sessions in the summary in each node's table.
fn session_counts(cluster: &TestCluster) -> [usize; 3] {
    [A, B, C].map(|node| {
        let table = Arc::clone(&cluster.nodes[node].env.table);
        let store = Store::all(&table).unwrap().into_iter().next().unwrap();
        Store::new(&table, store).summary().unwrap().unwrap().sessions.len()
    })
}

#[test]
fn every_copy_drops_the_session_of_a_removed_node_and_no_primary_reruns_its_request() {
    let mut cluster = TestCluster::new(&[A, B, C]);
    let write = cluster.send(A, vec![put("x")]);
    cluster.run_ticks(5);
    assert_eq!(session_counts(&cluster), [1; 3]);
    remove_coordinating_node(&mut cluster, &write);
    cluster.run_ticks(5);
    assert_eq!(session_counts(&cluster), [0; 3]);
    cluster.retry(A, &write);
    cluster.promote(B);
    cluster.retry(B, &write);
    assert_eq!(cluster.read_local(B, "x"), "found 1");
}
