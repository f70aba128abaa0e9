//! New terms, and what they keep.

use pawl_proto::reconfigure::Step;
use pawl_proto::{Boot, Promote, SeqNo, Term};

use super::rig::*;

#[test]
fn only_an_in_sync_copy_in_its_present_run_is_promoted() {
    let mut rig = Rig::new(&[A, B]);
    rig.restart(B);
    for node in [C, B] {
        rig.reconfigure(Step::Promote(Promote { copy: placement(node).copy, boot: Boot(1) }));
    }
    assert_eq!(rig.shard().term, Term(1));
    rig.promote(B);
    assert_eq!(rig.shard().term, Term(2));
}

#[test]
fn a_restarted_primary_needs_a_new_term_which_disowns_what_its_disk_lost() {
    let mut rig = Rig::new(&[A, B, C]);
    rig.nodes[A].is_disk_stalled = true;
    rig.cut(A, C);
    rig.send(A, vec![put("lost")]);
    rig.restart(A);
    assert_eq!([rig.ask(A, put("x")), rig.peek(B, "lost")], ["", "found 1"]);
    // B's log is the longest, so A leads only if it does not hear of that.
    rig.wire.clear();
    rig.mend(A, C);
    rig.cut(A, B);
    rig.promote(A);
    rig.mend(A, B);
    assert_eq!(rig.ask(A, put("x")), "wrote 1");
    assert_eq!([rig.peek(B, "lost"), rig.peek(B, "x")], ["missing", "found 1"]);
}

#[test]
fn a_new_primary_drops_what_lies_beyond_its_first_gap() {
    let mut rig = Rig::new(&[A, B, C]);
    rig.cut(A, B);
    rig.send(A, vec![put("first"), put("second")]);
    rig.wire.remove(0);
    rig.mend(A, B);
    assert_eq!(rig.peek(B, "second"), "found 1");
    rig.promote(B);
    assert_eq!([rig.ask(B, get("second")), rig.ask(B, put("x"))], ["missing", "wrote 1"]);
    for node in [A, B, C] {
        assert_eq!(
            ["first", "second", "x"].map(|id| rig.peek(node, id)),
            ["missing", "missing", "found 1"]
        );
    }
}

#[test]
fn an_acknowledged_write_survives_two_failovers_in_a_row() {
    let mut rig = Rig::new(&[A, B, C]);
    // The replicas do not hear that this is committed.
    assert_eq!(rig.ask(A, put("x")), "wrote 1");
    [(A, B), (A, C), (B, C)].into_iter().for_each(|(one, other)| rig.cut(one, other));
    rig.promote(B);
    let (.., opening) = rig.wire.pop().unwrap();
    rig.hand(B, C, opening);
    rig.promote(C);
    assert_eq!(rig.peek(C, "x"), "found 1");
}

#[test]
fn an_idle_replica_that_missed_the_commit_point_is_told_again() {
    let mut rig = Rig::new(&[A, B, C]);
    rig.ask(A, put("x"));
    rig.cut(A, B);
    rig.pass(2);
    rig.wire.clear();
    rig.mend(A, B);
    rig.pass(10);
    assert_eq!(rig.nodes[B].shards.stats()[0].commit, SeqNo(1));
}

#[test]
fn a_deposed_primary_gets_nothing_into_a_copy_of_the_new_term() {
    let mut rig = Rig::new(&[A, B, C]);
    rig.cut(A, B);
    rig.promote(B);
    assert_eq!([rig.ask(A, put("x")), rig.ask(A, get("y"))], ["waiting", "waiting"]);
    assert_eq!(rig.peek(C, "x"), "missing");
}

#[test]
fn a_replica_confirms_a_term_only_once_that_is_on_its_disk() {
    let mut rig = Rig::new(&[A, B, C]);
    rig.nodes[C].is_disk_stalled = true;
    rig.promote(B);
    assert_eq!(rig.ask(B, get("x")), "waiting");
}

/// If C were added, and B then fell back to term 1, A and B could commit what C would disown.
#[test]
fn a_new_primary_adds_no_copy_until_its_term_is_on_its_disk() {
    let mut rig = Rig::new(&[A, B]);
    rig.proposals.clear();
    rig.cut(A, B);
    rig.nodes[B].is_disk_stalled = true;
    rig.promote(B);
    rig.pass(10);
    assert!(rig.proposals.iter().all(|it| it.config < rig.shard().config));
    rig.nodes[B].is_disk_stalled = false;
    rig.settle();
    rig.commit_proposals();
    assert!(rig.in_sync().contains(&C));
}
