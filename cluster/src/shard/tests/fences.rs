//! A fence's mark is as safe as a write.

use pawl_proto::Token;

use super::rig::*;

#[test]
fn a_fenced_read_is_answered_only_when_its_mark_is_on_every_disk() {
    let mut rig = Rig::new(&[A, B, C]);
    rig.nodes[C].is_disk_stalled = true;
    let [first, second] = [(); 2].map(|()| rig.send(A, vec![fenced(7, get("x"))]));
    assert_eq!([rig.answer(&first), rig.answer(&second)], ["waiting", "waiting"]);
    rig.nodes[C].is_disk_stalled = false;
    rig.settle();
    assert_eq!([rig.answer(&first), rig.answer(&second)], ["missing", "missing"]);
}

#[test]
fn a_mark_outlives_a_failover_and_a_restart() {
    let mut rig = Rig::new(&[A, B, C]);
    rig.ask(A, fenced(7, get("x")));
    rig.restart(B);
    rig.promote(B);
    assert_eq!([6, 7].map(|fence| rig.ask(B, fenced(fence, put("x")))), ["refused", "wrote 1"]);
}

#[test]
fn a_lower_fence_does_not_lower_the_mark() {
    let mut rig = Rig::new(&[A, B, C]);
    for fence in [Token::MAX.0, 0] {
        assert_eq!(rig.ask(A, fenced(fence, get("x"))), "missing");
    }
    assert_eq!([rig.ask(A, fenced(1, delete("x"))), rig.ask(A, put("x"))], ["refused", "wrote 1"]);
}
