//! Restarts of copies whose disks have lost acknowledged writes.

use pawl_proto::peer_message::Kind;
use pawl_proto::reconfigure::Change;
use pawl_proto::{InSync, SeqNo, Term};

use super::harness::*;
use crate::counters::Counter;

/// Three copies have acknowledged two writes of `x`, and B has restarted with only the first.
fn with_copy_missing_an_entry() -> TestCluster {
    let mut cluster = TestCluster::new(&[A, B, C]);
    cluster.execute(A, put("x"));
    let kept = cluster.nodes[B].journal.len();
    assert_eq!(cluster.execute(A, put("x")), "wrote 2");
    cluster.nodes[B].journal.truncate(kept);
    cluster.cut_link(A, B);
    cluster.restart(B);
    assert_eq!(cluster.read_local(B, "x"), "found 1");
    cluster
}

/// Delivers A's latest message to B across the cut link.
fn deliver_last_to_b(cluster: &mut TestCluster) {
    let (.., message) = cluster.in_flight.pop().unwrap();
    cluster.deliver_message(A, B, message);
    cluster.run_until_idle();
}

#[test]
fn a_primary_sends_a_restarted_copy_what_its_disk_has_lost() {
    let mut cluster = with_copy_missing_an_entry();
    assert_eq!(cluster.fault(B), Some(Fault::Unverified));
    cluster.heal_and_mark_up(A, B);
    assert_eq!((cluster.read_local(B, "x"), cluster.fault(B)), ("found 2".into(), None));
    assert_eq!(cluster.nodes[A].env.counters.get(Counter::CopiesMissingEntries), 1);
}

#[test]
fn a_restarted_copy_is_verified_only_once_it_has_every_committed_entry() {
    let mut cluster = with_copy_missing_an_entry();
    cluster.deliver_heartbeat(A, B);
    cluster.run_ticks(1);
    deliver_last_to_b(&mut cluster);
    assert_eq!(cluster.fault(B), Some(Fault::Unverified));
}

/// The primary may still count the earlier incarnation's acknowledgements, and commit more entries
/// on the strength of them.
#[test]
fn a_message_for_an_earlier_incarnation_verifies_nothing() {
    let mut cluster = TestCluster::new(&[A, B, C]);
    cluster.cut_link(A, B);
    cluster.send(A, vec![get("x")]);
    cluster.restart(B);
    deliver_last_to_b(&mut cluster);
    assert_eq!(cluster.fault(B), Some(Fault::Unverified));
}

/// The copy acknowledges a message for its earlier incarnation, which leaves the primary with
/// nothing more to send. The primary must probe it anyway.
#[test]
fn a_restarted_copy_of_an_idle_shard_is_still_verified() {
    let mut cluster = TestCluster::new(&[A, B, C]);
    cluster.cut_link(A, B);
    cluster.send(A, vec![get("x")]);
    cluster.restart(B);
    cluster.heal_link(A, B);
    assert_eq!(cluster.fault(B), Some(Fault::Unverified));
    cluster.deliver_heartbeat(A, B);
    cluster.run_ticks(30);
    assert_eq!(cluster.fault(B), None);
}

#[test]
fn an_ack_from_an_earlier_incarnation_commits_nothing() {
    let mut cluster = TestCluster::new(&[A, B, C]);
    cluster.cut_link(A, B);
    let write = cluster.send(A, vec![put("x")]);
    let (.., entries) = cluster.in_flight.pop().unwrap();
    let kept = cluster.nodes[B].journal.len();
    cluster.deliver_message(A, B, entries);
    cluster.run_until_idle();
    let (.., late_ack) = cluster.in_flight.pop().unwrap();
    assert!(matches!(&late_ack, Kind::Ack(ack) if ack.durable == SeqNo(1)));
    cluster.nodes[B].journal.truncate(kept);
    cluster.restart(B);
    cluster.deliver_heartbeat(A, B);
    cluster.run_ticks(1);
    cluster.deliver_message(B, A, late_ack);
    cluster.run_until_idle();
    assert_eq!(cluster.reply_to(&write), "waiting");
}

#[test]
fn a_promoted_copy_that_lost_entries_yields_the_promotion() {
    let mut cluster = with_copy_missing_an_entry();
    cluster.cut_link(A, C);
    cluster.promote(B);
    assert_eq!(cluster.execute(B, get("x")), "");
    cluster.commit_proposals();
    assert_eq!(cluster.shard().primary, placement(C));
    cluster.publish_catalog(&[B, C]);
    cluster.cut_and_mark_down(C, A);
    cluster.commit_proposals();
    cluster.publish_catalog(&[C]);
    assert_eq!([cluster.execute(C, get("x")), cluster.read_local(B, "x")], ["found 2", "found 2"]);
}

#[test]
fn after_all_have_restarted_a_candidate_waits_for_every_copy_that_is_up() {
    let mut cluster = with_copy_missing_an_entry();
    cluster.restart(A);
    cluster.restart(C);
    cluster.cut_link(B, C);
    cluster.promote(C);
    cluster.run_ticks(5);
    assert_eq!(cluster.execute(C, get("x")), "");
    cluster.heal_link(B, C);
    assert_eq!(cluster.execute(C, get("x")), "found 2");
}

#[test]
fn a_restarted_copy_does_not_become_primary_without_log_reports() {
    let mut cluster = with_copy_missing_an_entry();
    cluster.cut_and_mark_down(B, A);
    cluster.cut_and_mark_down(B, C);
    cluster.promote(B);
    cluster.run_ticks(5);
    assert_eq!(
        (cluster.execute(B, get("x")), cluster.fault(B)),
        ("".into(), Some(Fault::Unverified))
    );
}

#[test]
fn two_restarted_copies_that_agree_proceed_without_the_third() {
    let mut cluster = TestCluster::new(&[A, B, C]);
    cluster.execute(A, put("x"));
    for node in [B, C] {
        cluster.cut_and_mark_down(node, A);
        cluster.restart(node);
    }
    cluster.cut_and_mark_down(B, A);
    cluster.promote(B);
    cluster.commit_proposals();
    cluster.publish_catalog(&[B]);
    assert_eq!(cluster.execute(B, get("x")), "found 1");
}

/// A still counts B's old acknowledgement, so one from C would commit a write that B then
/// truncates.
#[test]
fn a_copy_that_has_replied_to_a_candidate_rejects_earlier_primaries() {
    let mut cluster = TestCluster::new(&[A, B, C]);
    cluster.cut_link(A, C);
    let kept = cluster.nodes[B].journal.len();
    let write = cluster.send(A, vec![put("x")]);
    cluster.nodes[B].journal.truncate(kept);
    cluster.cut_link(A, B);
    cluster.restart(B);
    cluster.nodes[B].is_disk_stalled = true;
    cluster.promote_without_running(B);
    cluster.turn(B);
    let query = cluster
        .in_flight
        .iter()
        .position(|(_, to, it)| *to == C && matches!(it, Kind::LogQuery(_)));
    let (.., query) = cluster.in_flight.remove(query.unwrap());
    cluster.cut_link(B, C);
    cluster.deliver_message(B, C, query);
    cluster.heal_link(A, C);
    assert_eq!(cluster.reply_to(&write), "waiting");
}

/// B could have forgotten a later term, and would then help A to commit after A was deposed.
#[test]
fn a_restarted_copy_accepts_no_entries_until_its_metadata_is_current() {
    let mut cluster = TestCluster::new(&[A, B, C]);
    cluster.restart_with_stale_catalog(B);
    let write = cluster.send(A, vec![put("x")]);
    assert_eq!([cluster.reply_to(&write), cluster.read_local(B, "x")], ["waiting", "missing"]);
    cluster.publish_catalog(&[B]);
    cluster.run_ticks(30);
    assert_eq!(cluster.reply_to(&write), "wrote 1");
}

#[test]
fn a_copy_missing_from_its_journal_is_not_treated_as_new() {
    let mut cluster = TestCluster::new(&[A, B, C]);
    cluster.execute(A, put("x"));
    cluster.nodes[B].journal.clear();
    cluster.cut_link(A, B);
    cluster.restart(B);
    assert_eq!(cluster.fault(B), Some(Fault::Unverified));
}

#[test]
fn a_longer_log_of_an_earlier_term_is_not_more_up_to_date() {
    let mut cluster = TestCluster::new(&[A, B, C]);
    [B, C].into_iter().for_each(|node| cluster.cut_link(A, node));
    cluster.send(A, vec![put("never committed"), put("never committed")]);
    cluster.in_flight.clear();
    let old_journal = cluster.nodes[A].journal.clone();
    cluster.promote(B);
    [B, C].into_iter().for_each(|node| cluster.heal_link(A, node));
    assert_eq!(cluster.execute(B, put("x")), "wrote 1");
    cluster.nodes[A].journal = old_journal;
    [A, B, C].into_iter().for_each(|node| cluster.restart(node));
    cluster.promote(A);
    cluster.commit_proposals();
    cluster.publish_catalog(&[A, B, C]);
    let primary = cluster.shard().primary.node.0 as usize - 1;
    assert_eq!(
        [cluster.execute(primary, get("x")), cluster.execute(primary, get("never committed"))],
        ["found 1", "missing"]
    );
}

#[test]
fn a_new_primary_commits_nothing_until_every_copy_has_reached_its_term() {
    let mut cluster = TestCluster::new(&[A, B, C]);
    cluster.cut_link(A, C);
    cluster.send(A, vec![put("x"), put("y")]);
    cluster.in_flight.clear();
    cluster.cut_link(B, C);
    cluster.promote(B);
    // Deliver the session start, its acknowledgement, and the first entry.
    for _ in 0..3 {
        let (from, to, message) = cluster.in_flight.remove(0);
        cluster.in_flight.clear();
        cluster.deliver_message(from, to, message);
        cluster.run_until_idle();
    }
    let (.., ack) = cluster.in_flight.pop().unwrap();
    assert!(matches!(&ack, Kind::Ack(ack) if ack.durable == SeqNo(1)));
    cluster.deliver_message(C, B, ack);
    cluster.run_until_idle();
    let [b, c] = [B, C].map(|node| cluster.nodes[node].shards.stats().remove(0));
    assert_eq!((c.durable, b.commit), (SeqNo(1), SeqNo(0)));
}

#[test]
fn no_copy_drops_a_committed_entry_for_a_primary_that_lacks_it() {
    let mut cluster = TestCluster::new(&[A, B, C]);
    cluster.cut_and_mark_down(A, B);
    cluster.commit_proposals();
    cluster.publish_catalog(&[A]);
    assert_eq!(cluster.execute(A, put("x")), "wrote 1");
    cluster.run_ticks(2);
    cluster.cut_link(A, C);
    // Put B back in the set without `x`. No single fault can cause this.
    cluster.reconfigure(Change::InSync(InSync {
        copies: [A, B].map(placement).into(),
        resigned: false,
    }));
    cluster.promote(B);
    cluster.run_ticks(10);
    assert_eq!(
        (cluster.read_local(C, "x"), cluster.fault(C)),
        ("found 1".into(), Some(Fault::Diverged))
    );
    assert_eq!(cluster.shard().term, Term(2));
}

#[test]
fn a_copy_whose_table_knows_a_term_that_its_journal_has_lost_is_rebuilt() {
    let mut cluster = TestCluster::new(&[A, B, C]);
    let kept = cluster.nodes[C].journal.len();
    cluster.promote(B);
    cluster.execute(B, put("x"));
    cluster.run_ticks(2);
    cluster.flush(C);
    cluster.nodes[C].journal.truncate(kept);
    cluster.restart(C);
    assert_eq!(cluster.fault(C), Some(Fault::Incomplete));
    cluster.heal_and_mark_up(B, C);
    assert_eq!((cluster.read_local(C, "x"), cluster.fault(C)), ("found 1".into(), None));
}

/// Promotes B, which commits `x` and `y`. C then restarts with both in its table, but with a
/// journal that has lost the new term.
fn lose_a_term(cluster: &mut TestCluster) {
    let kept = cluster.nodes[C].journal.len();
    cluster.promote(B);
    cluster.cut_and_mark_down(B, A);
    cluster.commit_proposals();
    cluster.publish_catalog(&[B]);
    assert_eq!([cluster.execute(B, put("x")), cluster.execute(B, put("y"))], ["wrote 1"; 2]);
    cluster.run_ticks(2);
    cluster.flush(C);
    cluster.nodes[C].journal.truncate(kept);
    cluster.restart(C);
    assert_eq!(cluster.fault(C), Some(Fault::Incomplete));
    cluster.heal_and_mark_up(B, C);
}

#[test]
fn a_copy_that_lost_a_term_does_not_spread_a_guessed_term_history() {
    let mut cluster = TestCluster::new(&[A, B, C]);
    [B, C].into_iter().for_each(|node| cluster.cut_link(A, node));
    cluster.send(A, vec![put("never committed")]);
    lose_a_term(&mut cluster);
    assert_eq!((cluster.fault(C), cluster.in_sync()), (None, [B, C].into()));
    for node in [C, B] {
        cluster.promote(node);
        cluster.publish_catalog(&[B, C]);
        cluster.run_ticks(3);
    }
    cluster.in_flight.clear();
    cluster.publish_catalog(&[A]);
    cluster.heal_link(A, C);
    cluster.heal_and_mark_up(B, A);
    cluster.commit_proposals();
    assert_eq!(cluster.in_sync(), [A, B, C].into());
    cluster.promote(A);
    cluster.run_ticks(3);
    assert_eq!(
        [cluster.execute(A, get("x")), cluster.execute(A, get("never committed"))],
        ["found 1", "missing"]
    );
}

#[test]
fn a_copy_that_lost_a_term_is_rebuilt_though_it_was_rebuilt_in_the_term_before() {
    let mut cluster = TestCluster::new(&[A, B, C]);
    cluster.execute(A, put("w"));
    cluster.run_ticks(2);
    cluster.checkpoint(C);
    cluster.nodes[C].directory = Default::default();
    cluster.restart(C);
    cluster.heal_and_mark_up(A, C);
    assert_eq!(cluster.fault(C), None);
    lose_a_term(&mut cluster);
    for _ in 0..20 {
        cluster.commit_proposals();
        cluster.publish_catalog(&[B, C]);
        cluster.run_ticks(100);
    }
    assert_eq!(cluster.fault(C), None);
}
