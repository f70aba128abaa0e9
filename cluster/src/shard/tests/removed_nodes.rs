//! What becomes of the requests of a node that has been removed.

use std::sync::Arc;

use pawl_proto::{Announce, Boot, Forward, NodeId, Profile, command};

use super::rig::*;
use crate::storage::Store;

/// Makes the sender of a request a member, and then replaces it with another node.
fn remove_sender(rig: &mut Rig, request: &Forward) {
    let sender = request.origin.node;
    for (id, replaces) in [(sender, None), (NodeId(100), Some(sender))] {
        let profile = Profile { id, name: "sender".into(), boot: Boot(1), ..Profile::default() };
        rig.commit(command::Kind::Announce(Announce { profile, lost: Vec::new(), replaces }));
    }
    rig.tell(&[A, B, C]);
}

/// How many senders the summary in each node's table names.
fn senders(rig: &Rig) -> [usize; 3] {
    [A, B, C].map(|node| {
        let table = Arc::clone(&rig.nodes[node].env.table);
        let store = Store::all(&table).unwrap().into_iter().next().unwrap();
        Store::new(&table, store).summary().unwrap().unwrap().requests.len()
    })
}

#[test]
fn every_copy_forgets_a_removed_node_and_no_primary_runs_its_request_again() {
    let mut rig = Rig::new(&[A, B, C]);
    let write = rig.send(A, vec![put("x")]);
    rig.pass(5);
    assert_eq!(senders(&rig), [1; 3]);
    remove_sender(&mut rig, &write);
    rig.pass(5);
    assert_eq!(senders(&rig), [0; 3]);
    rig.retry(A, &write);
    rig.promote(B);
    rig.retry(B, &write);
    assert_eq!(rig.peek(B, "x"), "found 1");
}
