//! Copies that leave and enter the in-sync set.

use pawl_proto::InSync;
use pawl_proto::reconfigure::Step;

use super::rig::*;

/// A rig in which C has been put out of the set, and has missed the write of `x`.
fn without_c() -> Rig {
    let mut rig = Rig::new(&[A, B, C]);
    rig.lose_sight(A, C);
    rig.commit_proposals();
    rig.tell(&[A]);
    assert_eq!(rig.ask(A, put("x")), "wrote 1");
    rig
}

#[test]
fn a_failed_copy_is_waited_for_until_its_removal_is_committed() {
    let mut rig = Rig::new(&[A, B, C]);
    rig.lose_sight(A, C);
    let write = rig.send(A, vec![put("x")]);
    rig.pass(10);
    assert_eq!(rig.answer(&write), "waiting");
    rig.commit_proposals();
    rig.tell(&[A]);
    assert_eq!((rig.answer(&write).as_str(), rig.in_sync()), ("wrote 1", [A, B].into()));
}

#[test]
fn a_copy_is_waited_for_as_long_as_a_request_to_add_it_can_win() {
    let mut rig = without_c();
    rig.regain_sight(A, C);
    let delayed = std::mem::take(&mut rig.proposals);
    assert!(!delayed.is_empty());
    rig.lose_sight(A, C);
    let write = rig.send(A, vec![put("y")]);
    rig.pass(10);
    assert_eq!(rig.answer(&write), "waiting");
    rig.commit_proposals();
    rig.tell(&[A]);
    rig.pass(1);
    assert_eq!(rig.answer(&write), "wrote 1");
    rig.proposals = delayed;
    rig.commit_proposals();
    assert_eq!(rig.in_sync(), [A, B].into());
}

#[test]
fn a_copy_is_added_only_when_its_disk_has_all_that_is_committed() {
    let mut rig = without_c();
    rig.nodes[C].is_disk_stalled = true;
    rig.regain_sight(A, C);
    assert_eq!(rig.proposals, []);
    rig.nodes[C].is_disk_stalled = false;
    rig.settle();
    rig.commit_proposals();
    assert_eq!(rig.in_sync(), [A, B, C].into());
}

/// B never heard that `x` was committed, and with A gone it can commit nothing itself.
#[test]
fn a_stuck_new_primary_recovers_a_copy_but_only_with_all_that_it_inherited() {
    let mut rig = without_c();
    rig.cut(A, B);
    rig.cut(B, C);
    rig.promote(B);
    rig.lose_sight(B, A);
    let opening = rig.wire.iter().position(|(from, to, _)| (*from, *to) == (B, C)).unwrap();
    let (.., opening) = rig.wire.remove(opening);
    rig.hand(B, C, opening);
    rig.settle();
    rig.nodes[C].is_disk_stalled = true;
    rig.mend(B, C);
    rig.pass(10);
    assert_eq!(rig.proposals, []);
    rig.nodes[C].is_disk_stalled = false;
    rig.settle();
    rig.commit_proposals();
    rig.tell(&[B]);
    assert_eq!((rig.in_sync(), rig.ask(B, put("x")).as_str()), ([B, C].into(), "wrote 2"));
}

#[test]
fn a_primary_at_the_floor_acknowledges_nothing_and_resigns_until_a_copy_is_back() {
    let mut rig = without_c();
    rig.lose_sight(A, B);
    let write = rig.send(A, vec![put("y")]);
    rig.pass(50);
    rig.commit_proposals();
    rig.reconfigure(Step::InSync(InSync { copies: vec![placement(A)], resigned: false }));
    rig.tell(&[A]);
    assert_eq!(
        (rig.answer(&write).as_str(), rig.in_sync(), rig.shard().resigned),
        ("waiting", [A, B].into(), true)
    );
    rig.regain_sight(A, B);
    rig.commit_proposals();
    assert_eq!((rig.answer(&write).as_str(), rig.shard().resigned), ("wrote 1", false));
}
