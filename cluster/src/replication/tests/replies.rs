//! When a reply may be sent, and that all attempts of a request get the same outcome.

use pawl_proto::Version;
use pawl_proto::operation::Condition;
use pawl_proto::peer_message::Kind;

use super::harness::*;

const AT_1: Condition = Condition::Version(Version(1));

#[test]
fn a_write_waits_for_every_in_sync_disk() {
    for slow in [A, B, C] {
        let mut cluster = TestCluster::new(&[A, B, C]);
        cluster.nodes[slow].is_disk_stalled = true;
        let write = cluster.send(A, vec![put("x")]);
        assert_eq!(cluster.reply_to(&write), "waiting");
        cluster.nodes[slow].is_disk_stalled = false;
        cluster.run_until_idle();
        assert_eq!(cluster.reply_to(&write), "wrote 1");
    }
}

#[test]
fn a_read_or_a_rejection_waits_only_for_the_writes_that_it_saw() {
    let mut cluster = TestCluster::new(&[A, B, C]);
    cluster.nodes[C].is_disk_stalled = true;
    cluster.send(A, vec![put("x")]);
    assert_eq!(cluster.execute(A, get("x")), "waiting");
    assert_eq!(
        cluster.execute(A, with_condition(Condition::Version(Version(9)), put("x"))),
        "waiting"
    );
    assert_eq!(cluster.execute(A, get("y")), "missing");
}

#[test]
fn a_read_does_not_use_a_round_that_began_before_it() {
    let mut cluster = TestCluster::new(&[A, B, C]);
    cluster.cut_link(A, B);
    let early = cluster.send(A, vec![get("x")]);
    let (.., round) = cluster.in_flight.remove(0);
    cluster.deliver_message(A, B, round);
    cluster.run_until_idle();
    // B's confirmation of the round is still in flight when B takes over.
    cluster.promote(B);
    cluster.cut_and_mark_down(B, A);
    cluster.commit_proposals();
    cluster.publish_catalog(&[B]);
    assert_eq!(cluster.execute(B, put("x")), "wrote 1");
    let late = cluster.send(A, vec![get("x")]);
    cluster.in_flight.retain(|(.., message)| matches!(message, Kind::Ack(_)));
    cluster.heal_link(A, B);
    assert_eq!([cluster.reply_to(&early), cluster.reply_to(&late)], ["missing", "waiting"]);
}

#[test]
fn a_retry_at_a_new_primary_gets_the_first_reply_from_the_log_or_the_table() {
    for ticks_to_apply in [0, 5] {
        let mut cluster = TestCluster::new(&[A, B, C]);
        let write = cluster.send(A, vec![put("x")]);
        cluster.run_ticks(ticks_to_apply);
        cluster.flush(B);
        cluster.restart(B);
        cluster.promote(B);
        cluster.retry(B, &write);
        assert_eq!(
            [cluster.reply_to(&write), cluster.execute(B, get("x"))],
            ["wrote 1", "found 1"]
        );
    }
}

#[test]
fn a_late_attempt_does_not_run_once_its_request_is_closed() {
    let mut cluster = TestCluster::new(&[A, B, C]);
    let write = cluster.send(A, vec![put("x")]);
    cluster.oldest_open = 1;
    cluster.send(A, vec![put("y")]);
    cluster.deliver_request(A, write);
    assert_eq!(cluster.execute(A, get("x")), "found 1");
}

#[test]
fn a_rejected_write_stays_rejected_in_its_term_and_in_the_next() {
    let mut cluster = TestCluster::new(&[A, B, C]);
    let write = cluster.send(A, vec![with_condition(AT_1, put("x"))]);
    assert_eq!([cluster.reply_to(&write), cluster.execute(A, put("x"))], ["refused", "wrote 1"]);
    cluster.deliver_request(A, write.clone());
    assert_eq!(cluster.execute(A, get("x")), "found 1");
    cluster.promote(A);
    cluster.deliver_request(A, write);
    assert_eq!(cluster.execute(A, get("x")), "found 1");
}

#[test]
fn a_retried_bulk_does_not_run_a_rejected_item_after_the_one_that_followed_it() {
    let mut cluster = TestCluster::new(&[A, B, C]);
    let bulk = cluster.send(A, vec![with_condition(AT_1, put("x")), put("x")]);
    cluster.promote(B);
    cluster.retry(B, &bulk);
    assert_eq!(cluster.reply_to(&bulk), "refused, wrote 1");
}
