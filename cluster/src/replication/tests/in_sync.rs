//! Copies that leave and enter the in-sync set.

use pawl_proto::InSync;
use pawl_proto::reconfigure::Change;

use super::harness::*;

/// Returns a cluster in which C has been removed from the in-sync set and has missed a write of
/// `x`.
fn without_c() -> TestCluster {
    let mut cluster = TestCluster::new(&[A, B, C]);
    cluster.cut_and_mark_down(A, C);
    cluster.commit_proposals();
    cluster.publish_catalog(&[A]);
    assert_eq!(cluster.execute(A, put("x")), "wrote 1");
    cluster
}

#[test]
fn a_failed_copy_is_waited_for_until_its_removal_is_committed() {
    let mut cluster = TestCluster::new(&[A, B, C]);
    cluster.cut_and_mark_down(A, C);
    let write = cluster.send(A, vec![put("x")]);
    cluster.run_ticks(10);
    assert_eq!(cluster.reply_to(&write), "waiting");
    cluster.commit_proposals();
    cluster.publish_catalog(&[A]);
    assert_eq!((cluster.reply_to(&write).as_str(), cluster.in_sync()), ("wrote 1", [A, B].into()));
}

#[test]
fn a_copy_is_waited_for_as_long_as_a_request_to_add_it_can_win() {
    let mut cluster = without_c();
    cluster.heal_and_mark_up(A, C);
    let delayed = std::mem::take(&mut cluster.proposals);
    assert!(!delayed.is_empty());
    cluster.cut_and_mark_down(A, C);
    let write = cluster.send(A, vec![put("y")]);
    cluster.run_ticks(10);
    assert_eq!(cluster.reply_to(&write), "waiting");
    cluster.commit_proposals();
    cluster.publish_catalog(&[A]);
    cluster.run_ticks(1);
    assert_eq!(cluster.reply_to(&write), "wrote 1");
    cluster.proposals = delayed;
    cluster.commit_proposals();
    assert_eq!(cluster.in_sync(), [A, B].into());
}

#[test]
fn a_copy_is_added_only_when_its_disk_has_all_that_is_committed() {
    let mut cluster = without_c();
    cluster.nodes[C].is_disk_stalled = true;
    cluster.heal_and_mark_up(A, C);
    assert_eq!(cluster.proposals, []);
    cluster.nodes[C].is_disk_stalled = false;
    cluster.run_until_idle();
    cluster.commit_proposals();
    assert_eq!(cluster.in_sync(), [A, B, C].into());
}

/// B never learned that `x` was committed, and with A down it cannot commit anything itself.
#[test]
fn a_stuck_new_primary_recovers_a_copy_but_only_with_all_that_it_inherited() {
    let mut cluster = without_c();
    cluster.cut_link(A, B);
    cluster.cut_link(B, C);
    cluster.promote(B);
    cluster.cut_and_mark_down(B, A);
    let position =
        cluster.in_flight.iter().position(|(from, to, _)| (*from, *to) == (B, C)).unwrap();
    let (.., session_start) = cluster.in_flight.remove(position);
    cluster.deliver_message(B, C, session_start);
    cluster.run_until_idle();
    cluster.nodes[C].is_disk_stalled = true;
    cluster.heal_link(B, C);
    cluster.run_ticks(10);
    assert_eq!(cluster.proposals, []);
    cluster.nodes[C].is_disk_stalled = false;
    cluster.run_until_idle();
    cluster.commit_proposals();
    cluster.publish_catalog(&[B]);
    assert_eq!(
        (cluster.in_sync(), cluster.execute(B, put("x")).as_str()),
        ([B, C].into(), "wrote 2")
    );
}

#[test]
fn a_primary_below_min_in_sync_acknowledges_nothing_and_resigns_until_a_copy_is_back() {
    let mut cluster = without_c();
    cluster.cut_and_mark_down(A, B);
    let write = cluster.send(A, vec![put("y")]);
    cluster.run_ticks(50);
    cluster.commit_proposals();
    cluster.reconfigure(Change::InSync(InSync { copies: vec![placement(A)], resigned: false }));
    cluster.publish_catalog(&[A]);
    assert_eq!(
        (cluster.reply_to(&write).as_str(), cluster.in_sync(), cluster.shard().resigned),
        ("waiting", [A, B].into(), true)
    );
    cluster.heal_and_mark_up(A, B);
    cluster.commit_proposals();
    assert_eq!((cluster.reply_to(&write).as_str(), cluster.shard().resigned), ("wrote 1", false));
}
