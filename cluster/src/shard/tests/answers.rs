//! When an answer may be given, and that a request has only one.

use pawl_proto::Version;
use pawl_proto::operation::Condition;
use pawl_proto::peer_message::Kind;

use super::rig::*;

const AT_1: Condition = Condition::Version(Version(1));

#[test]
fn a_write_waits_for_every_in_sync_disk() {
    for slow in [A, B, C] {
        let mut rig = Rig::new(&[A, B, C]);
        rig.nodes[slow].is_disk_stalled = true;
        let write = rig.send(A, vec![put("x")]);
        assert_eq!(rig.answer(&write), "waiting");
        rig.nodes[slow].is_disk_stalled = false;
        rig.settle();
        assert_eq!(rig.answer(&write), "wrote 1");
    }
}

#[test]
fn a_read_or_a_refusal_waits_only_for_the_writes_that_it_saw() {
    let mut rig = Rig::new(&[A, B, C]);
    rig.nodes[C].is_disk_stalled = true;
    rig.send(A, vec![put("x")]);
    assert_eq!(rig.ask(A, get("x")), "waiting");
    assert_eq!(rig.ask(A, when(Condition::Version(Version(9)), put("x"))), "waiting");
    assert_eq!(rig.ask(A, get("y")), "missing");
}

#[test]
fn a_read_does_not_ride_on_a_round_that_began_before_it() {
    let mut rig = Rig::new(&[A, B, C]);
    rig.cut(A, B);
    let early = rig.send(A, vec![get("x")]);
    let (.., round) = rig.wire.remove(0);
    rig.hand(A, B, round);
    rig.settle();
    // B's confirmation is still on its way when B takes over.
    rig.promote(B);
    rig.lose_sight(B, A);
    rig.commit_proposals();
    rig.tell(&[B]);
    assert_eq!(rig.ask(B, put("x")), "wrote 1");
    let late = rig.send(A, vec![get("x")]);
    rig.wire.retain(|(.., message)| matches!(message, Kind::Ack(_)));
    rig.mend(A, B);
    assert_eq!([rig.answer(&early), rig.answer(&late)], ["missing", "waiting"]);
}

#[test]
fn a_retry_at_a_new_primary_gets_the_first_answer_from_the_log_or_the_table() {
    for ticks_to_apply in [0, 5] {
        let mut rig = Rig::new(&[A, B, C]);
        let write = rig.send(A, vec![put("x")]);
        rig.pass(ticks_to_apply);
        rig.flush(B);
        rig.restart(B);
        rig.promote(B);
        rig.retry(B, &write);
        assert_eq!([rig.answer(&write), rig.ask(B, get("x"))], ["wrote 1", "found 1"]);
    }
}

#[test]
fn a_late_attempt_does_not_run_once_its_request_is_closed() {
    let mut rig = Rig::new(&[A, B, C]);
    let write = rig.send(A, vec![put("x")]);
    rig.oldest_open = 1;
    rig.send(A, vec![put("y")]);
    rig.deliver(A, write);
    assert_eq!(rig.ask(A, get("x")), "found 1");
}

#[test]
fn a_refused_write_stays_refused_in_its_term_and_in_the_next() {
    let mut rig = Rig::new(&[A, B, C]);
    let write = rig.send(A, vec![when(AT_1, put("x"))]);
    assert_eq!([rig.answer(&write), rig.ask(A, put("x"))], ["refused", "wrote 1"]);
    rig.deliver(A, write.clone());
    assert_eq!(rig.ask(A, get("x")), "found 1");
    rig.promote(A);
    rig.deliver(A, write);
    assert_eq!(rig.ask(A, get("x")), "found 1");
}

#[test]
fn a_retried_bulk_does_not_run_a_refused_item_after_the_one_that_followed_it() {
    let mut rig = Rig::new(&[A, B, C]);
    let bulk = rig.send(A, vec![when(AT_1, put("x")), put("x")]);
    rig.promote(B);
    rig.retry(B, &bulk);
    assert_eq!(rig.answer(&bulk), "refused, wrote 1");
}
