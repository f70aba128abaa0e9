//! Promotions, and which entries survive them.

use pawl_proto::reconfigure::Change;
use pawl_proto::{Incarnation, Promote, SeqNo, Term};

use super::harness::*;

#[test]
fn only_an_in_sync_copy_in_its_current_incarnation_is_promoted() {
    let mut cluster = TestCluster::new(&[A, B]);
    cluster.restart(B);
    for node in [C, B] {
        cluster.reconfigure(Change::Promote(Promote {
            copy: placement(node).copy,
            incarnation: Incarnation(1),
        }));
    }
    assert_eq!(cluster.shard().term, Term(1));
    cluster.promote(B);
    assert_eq!(cluster.shard().term, Term(2));
}

#[test]
fn a_restarted_primary_needs_a_new_term_which_truncates_what_its_disk_lost() {
    let mut cluster = TestCluster::new(&[A, B, C]);
    cluster.nodes[A].is_disk_stalled = true;
    cluster.cut_link(A, C);
    cluster.send(A, vec![put("lost")]);
    cluster.restart(A);
    assert_eq!([cluster.execute(A, put("x")), cluster.read_local(B, "lost")], ["", "found 1"]);
    // B has the longest log, so A becomes primary only if it gets no report from B.
    cluster.in_flight.clear();
    cluster.heal_link(A, C);
    cluster.cut_link(A, B);
    cluster.promote(A);
    cluster.heal_link(A, B);
    assert_eq!(cluster.execute(A, put("x")), "wrote 1");
    assert_eq!([cluster.read_local(B, "lost"), cluster.read_local(B, "x")], ["missing", "found 1"]);
}

#[test]
fn a_new_primary_drops_what_lies_beyond_its_first_gap() {
    let mut cluster = TestCluster::new(&[A, B, C]);
    cluster.cut_link(A, B);
    cluster.send(A, vec![put("first"), put("second")]);
    cluster.in_flight.remove(0);
    cluster.heal_link(A, B);
    assert_eq!(cluster.read_local(B, "second"), "found 1");
    cluster.promote(B);
    assert_eq!(
        [cluster.execute(B, get("second")), cluster.execute(B, put("x"))],
        ["missing", "wrote 1"]
    );
    for node in [A, B, C] {
        assert_eq!(
            ["first", "second", "x"].map(|id| cluster.read_local(node, id)),
            ["missing", "missing", "found 1"]
        );
    }
}

#[test]
fn an_acknowledged_write_survives_two_failovers_in_a_row() {
    let mut cluster = TestCluster::new(&[A, B, C]);
    // The replicas never learn that this write is committed.
    assert_eq!(cluster.execute(A, put("x")), "wrote 1");
    [(A, B), (A, C), (B, C)].into_iter().for_each(|(one, other)| cluster.cut_link(one, other));
    cluster.promote(B);
    let (.., session_start) = cluster.in_flight.pop().unwrap();
    cluster.deliver_message(B, C, session_start);
    cluster.promote(C);
    assert_eq!(cluster.read_local(C, "x"), "found 1");
}

#[test]
fn the_commit_point_is_resent_to_an_idle_replica_that_missed_it() {
    let mut cluster = TestCluster::new(&[A, B, C]);
    cluster.execute(A, put("x"));
    cluster.cut_link(A, B);
    cluster.run_ticks(2);
    cluster.in_flight.clear();
    cluster.heal_link(A, B);
    cluster.run_ticks(10);
    assert_eq!(cluster.nodes[B].shards.stats()[0].commit, SeqNo(1));
}

#[test]
fn a_copy_in_the_new_term_rejects_a_deposed_primary() {
    let mut cluster = TestCluster::new(&[A, B, C]);
    cluster.cut_link(A, B);
    cluster.promote(B);
    assert_eq!(
        [cluster.execute(A, put("x")), cluster.execute(A, get("y"))],
        ["waiting", "waiting"]
    );
    assert_eq!(cluster.read_local(C, "x"), "missing");
}

#[test]
fn a_replica_confirms_a_term_only_once_that_is_on_its_disk() {
    let mut cluster = TestCluster::new(&[A, B, C]);
    cluster.nodes[C].is_disk_stalled = true;
    cluster.promote(B);
    assert_eq!(cluster.execute(B, get("x")), "waiting");
}

/// If C were added and B then crashed back to term 1, A and B could commit entries that a promotion
/// of C would truncate.
#[test]
fn a_new_primary_adds_no_copy_until_its_term_is_on_its_disk() {
    let mut cluster = TestCluster::new(&[A, B]);
    cluster.proposals.clear();
    cluster.cut_link(A, B);
    cluster.nodes[B].is_disk_stalled = true;
    cluster.promote(B);
    cluster.run_ticks(10);
    assert!(cluster.proposals.iter().all(|it| it.config_version < cluster.shard().config_version));
    cluster.nodes[B].is_disk_stalled = false;
    cluster.run_until_idle();
    cluster.commit_proposals();
    assert!(cluster.in_sync().contains(&C));
}
