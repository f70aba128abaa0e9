//! A copy that the log no longer reaches.

use pawl_proto::Forward;
use pawl_proto::peer_message::Kind;

use super::rig::*;
use crate::counters::Counter;

/// A rig in which C has missed a write of `x` with fence 7, the log has let go of it, and C has been told to
/// start over. Its link to A is cut, with its first pull on the wire.
fn rebuilding() -> (Rig, Forward) {
    let mut rig = Rig::new(&[A, B, C]);
    rig.nodes[A].env.sizes.retained_bytes = 0;
    rig.lose_sight(A, C);
    rig.commit_proposals();
    rig.tell(&[A]);
    let write = rig.send(A, vec![fenced(7, put("x"))]);
    rig.pass(2);
    rig.nodes[A].env.sizes.retained_bytes = usize::MAX;
    let heartbeat = pawl_proto::Heartbeat { hears_you: true, ..Default::default() };
    rig.nodes[A].env.peers.on_heartbeat(placement(C).node, heartbeat);
    rig.pass(1);
    carry(&mut rig, |_| true);
    assert!(rig.wire.iter().any(|(.., message)| is_pull(message)));
    (rig, write)
}

/// Carries some of the messages that wait across the cut, once.
fn carry(rig: &mut Rig, is_carried: impl Fn(&Kind) -> bool) {
    let carried: Vec<_> = rig.wire.extract_if(.., |(.., message)| is_carried(message)).collect();
    carried.into_iter().for_each(|(from, to, message)| rig.hand(from, to, message));
    rig.settle();
}

fn is_pull(message: &Kind) -> bool {
    matches!(message, Kind::PullRows(_))
}

fn is_rows(message: &Kind) -> bool {
    matches!(message, Kind::Rows(_))
}

#[test]
fn request_ids_and_marks_travel_with_a_rebuild() {
    let (mut rig, write) = rebuilding();
    rig.mend(A, C);
    rig.commit_proposals();
    rig.promote(C);
    rig.retry(C, &write);
    assert_eq!(rig.nodes[C].env.counters.get(Counter::CopiesRebuilt), 1);
    assert_eq!([rig.answer(&write), rig.ask(C, get("x"))], ["wrote 1", "found 1"]);
    assert_eq!(rig.ask(C, fenced(6, put("x"))), "refused");
}

#[test]
fn a_slow_chunk_does_not_undo_a_later_write() {
    let (mut rig, _) = rebuilding();
    carry(&mut rig, |_| true);
    assert_eq!(rig.ask(A, put("x")), "wrote 2");
    for _ in 0..4 {
        rig.pass(1);
        carry(&mut rig, |message| !is_rows(message));
    }
    rig.mend(A, C);
    rig.pass(2);
    assert_eq!(rig.peek(C, "x"), "found 2");
}

/// Were it whole sooner, its table would show the second `x` and its log stop before it.
#[test]
fn a_copy_is_whole_only_when_it_has_applied_all_that_its_chunks_reflect() {
    let (mut rig, _) = rebuilding();
    rig.ask(A, put("x"));
    rig.pass(2);
    for _ in 0..10 {
        carry(&mut rig, is_pull);
        carry(&mut rig, is_rows);
    }
    assert_eq!(rig.nodes[C].env.counters.get(Counter::CopiesRebuilt), 0);
    rig.mend(A, C);
    rig.pass(2);
    assert_eq!(rig.peek(C, "x"), "found 2");
}

#[test]
fn a_rebuild_that_a_new_term_cuts_short_starts_again() {
    let (mut rig, _) = rebuilding();
    rig.promote(B);
    rig.pass(10);
    assert_eq!(rig.peek(C, "x"), "found 1");
}

#[test]
fn a_rebuild_that_a_crash_cuts_short_starts_again() {
    let (mut rig, _) = rebuilding();
    rig.restart(C);
    assert_eq!(rig.fault(C), Some(Fault::Incomplete));
    rig.regain_sight(A, C);
    assert_eq!((rig.peek(C, "x"), rig.fault(C)), ("found 1".into(), None));
}

#[test]
fn a_table_that_goes_back_into_its_rebuild_is_not_taken_for_whole() {
    let (mut rig, _) = rebuilding();
    carry(&mut rig, is_pull);
    carry(&mut rig, is_rows);
    rig.flush(C);
    let partial = rig.nodes[C].folder.duplicate();
    rig.mend(A, C);
    assert_eq!(rig.nodes[C].env.counters.get(Counter::CopiesRebuilt), 1);
    rig.nodes[C].folder = partial;
    rig.restart(C);
    assert_eq!(rig.fault(C), Some(Fault::Incomplete));
}

#[test]
fn a_copy_whose_table_is_ahead_of_a_salvaged_primary_is_rebuilt() {
    let mut rig = Rig::new(&[A, B, C]);
    rig.ask(A, put("kept"));
    rig.lose_sight(A, B);
    rig.commit_proposals();
    rig.tell(&[A]);
    rig.send(A, vec![put("disowned"), put("disowned")]);
    rig.pass(2);
    assert_eq!(rig.peek(C, "disowned"), "found 2");
    rig.cut(A, C);
    rig.salvage(&[A, B]);
    rig.promote(B);
    rig.pass(10);
    assert_eq!([rig.peek(C, "kept"), rig.peek(C, "disowned")], ["found 1", "missing"]);
}
