//! Transactions while a shard or the sequencer fails.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::*;
use crate::consensus::{SalvageOptions, salvage_catalog};
use crate::timing::{APPLY_CONFIRMATION_TIMEOUT, MIN_HOLD_TIMEOUT, RESEND_INTERVAL};

#[test]
fn a_hold_survives_the_failover_of_its_shard() {
    // After some ticks the hold has left the log, and is in the table's summary.
    for ticks in [0, 30] {
        let mut cluster = new_cluster();
        let request = cluster.hold_for(write_both());
        cluster.run_ticks(ticks);
        cluster.fail_over(X, B, &[A, B, C]);
        let plain = cluster.start(X, put("a"));
        assert_eq!(cluster.reply_to(&plain), "waiting");
        cluster.deliver_all();
        assert_eq!(
            [request, plain].map(|it| cluster.reply_to(&it)),
            ["wrote 1 + wrote 1", "wrote 2"]
        );
    }
}

#[test]
fn a_new_sequencer_finishes_a_committed_batch_and_does_not_repeat_it() {
    let mut cluster = new_cluster();
    cluster.delay(|_, message| is_decision_for(Y, message));
    let request = cluster.start(SEQUENCER, write_both());
    cluster.run_ticks(2);
    cluster.in_flight.clear();
    cluster.deliver_all();
    cluster.fail_over(SEQUENCER, A, &[A, B, C]);
    assert_eq!(cluster.run_again(&request), "wrote 1 + wrote 1, unconfirmed");
    assert_eq!(cluster.read_both(), ["found 1", "found 1"]);
}

#[test]
fn a_new_sequencer_releases_a_hold_without_a_decision() {
    let mut cluster = new_cluster();
    let request = cluster.hold_for(write_both());
    cluster.in_flight.clear();
    cluster.fail_over(SEQUENCER, A, &[A, B, C]);
    cluster.deliver_all();
    cluster.run_ticks(1);
    assert_eq!(cluster.read_both(), ["missing", "missing"]);
    assert_eq!(cluster.run_again(&request), "wrote 1 + wrote 1");
}

/// A has the decision and B lacks it, so it is not committed. Had A or C sent it to `X`, B would
/// release `Y` alone.
#[test]
fn a_second_failover_of_the_sequencer_leaves_no_half_batch() {
    let mut cluster = new_cluster();
    cluster.delay(|to, message| {
        (to == B && replicates(SEQUENCER, message)) || is_decision_for(Y, message)
    });
    cluster.start(SEQUENCER, write_both());
    cluster.fail_over(SEQUENCER, A, &[A]);
    cluster.in_flight.clear();
    cluster.fail_over(SEQUENCER, B, &[A, B, C]);
    cluster.deliver_all();
    cluster.run_ticks(10);
    assert_eq!(cluster.read_both(), ["missing", "missing"]);
}

/// C reads `a` before a client writes it, and `b` after the same client has then written that.
#[test]
fn a_deposed_sequencer_does_not_return_what_it_read() {
    let mut cluster = new_cluster();
    cluster.delay(|_, message| is_request_to(Y, message));
    let read =
        cluster.start(SEQUENCER, transaction([(X, check("a", None)), (Y, check("b", None))]));

    cluster.delay(|to, message| {
        is_request_to(Y, message) || (to == C && replicates(SEQUENCER, message))
    });
    cluster.fail_over(SEQUENCER, A, &[]);
    let copies = cluster.config(SEQUENCER).in_sync[1..].to_vec();
    cluster.change_config(SEQUENCER, Change::InSync(InSync { copies, resigned: false }));
    cluster.publish_catalog(&[A, B]);
    cluster.run_ticks(1);
    assert_eq!([cluster.run(X, put("a")), cluster.run(Y, put("b"))], ["wrote 1", "wrote 1"]);

    cluster.delay(|to, message| to == C && replicates(SEQUENCER, message));
    assert_eq!(cluster.reply_to(&read), "waiting");
}

#[test]
fn a_rejection_waits_for_the_write_that_caused_it() {
    let mut cluster = new_cluster();
    cluster.delay(|_, it| matches!(it, Kind::Replicate(it) if it.session.partition == SEQUENCER && !it.entries.is_empty()));
    let create_both = || transaction([(X, create("a")), (Y, create("b"))]);
    let requests = [create_both(), create_both()].map(|it| cluster.submit(SEQUENCER, it));
    // A probe lets rounds be confirmed, although the entry is not.
    cluster.run_ticks(10);
    assert_eq!(requests.each_ref().map(|it| cluster.reply_to(it)), ["waiting"; 2]);

    cluster.in_flight.clear();
    cluster.fail_over(SEQUENCER, A, &[A, B, C]);
    cluster.deliver_all();
    assert_eq!(cluster.run_again(&requests[1]), "wrote 1 + wrote 1");
}

#[test]
fn a_dead_shard_delays_other_transactions_once_and_briefly() {
    let mut cluster = new_cluster();
    let elsewhere = || transaction([(X, put("c")), (Z, put("d"))]);
    cluster.delay(|_, message| is_request_to(Y, message));
    let requests = [write_both(), elsewhere()].map(|it| cluster.submit(SEQUENCER, it));
    cluster.run_until_idle();
    cluster.run_ticks(MIN_HOLD_TIMEOUT.0 + 1);
    assert_eq!(requests.map(|it| cluster.reply_to(&it)), ["unavailable", "wrote 1 + wrote 1"]);

    assert_eq!(cluster.run(X, put("a")), "wrote 1");
    assert_eq!(cluster.run(SEQUENCER, write_both()), "unavailable");
    assert_eq!(cluster.run(SEQUENCER, elsewhere()), "wrote 2 + wrote 2");
    cluster.deliver_all();
    assert_eq!(cluster.run(SEQUENCER, write_both()), "wrote 2 + wrote 1");
}

#[test]
fn a_slow_shard_gets_more_time_until_it_can_take_part() {
    let mut cluster = new_cluster();
    let replies = [(); 3].map(|()| {
        cluster.delay(|_, message| is_request_to(Y, message));
        let request = cluster.start(SEQUENCER, write_both());
        cluster.run_ticks(3 * MIN_HOLD_TIMEOUT.0);
        cluster.deliver_all();
        cluster.reply_to(&request)
    });
    assert_eq!(replies, ["unavailable", "unavailable", "wrote 1 + wrote 1"]);
}

#[test]
fn a_row_that_awaits_repair_delays_only_the_transactions_that_need_it() {
    let mut cluster = new_cluster();
    let source = r#"{"b-marker":"0123456789 abcdefghijklmnopqrstuvwxyz ABCDEFGHIJKLMNOPQRSTUVW"}"#;
    cluster.run(Y, put_source("b", source));
    cluster.run_ticks(30);
    cluster.flush(B);
    assert!(cluster.nodes[B].directory.corrupt(b"b-marker") >= 1);
    cluster.delay(|_, message| matches!(message, Kind::RowReply(_)));

    let beside = transaction([(X, put("c")), (Y, put("d"))]);
    let requests = [write_both(), beside].map(|it| cluster.submit(SEQUENCER, it));
    cluster.run_until_idle();
    assert_eq!(requests.map(|it| cluster.reply_to(&it)), ["unavailable", "wrote 1 + wrote 1"]);
    cluster.deliver_all();
    cluster.run_ticks(5);
    assert_eq!(cluster.run(SEQUENCER, write_both()), "wrote 1 + wrote 2");
}

/// Cuts the link between the sequencer and the primary of `Y`, and lets the in-sync sets adapt.
fn cut_y_from_sequencer(cluster: &mut TestCluster) {
    cluster.cut_and_mark_down(B, C);
    cluster.cut_and_mark_down(C, B);
    cluster.deliver_all();
    for _ in 0..5 {
        cluster.run_ticks(10);
        cluster.commit_proposals();
        cluster.publish_catalog(&[A, B, C]);
    }
}

#[test]
fn a_decision_goes_around_a_broken_link() {
    let mut cluster = new_cluster();
    cluster.delay(|_, message| is_decision_for(Y, message));
    cluster.start(SEQUENCER, write_both());
    cut_y_from_sequencer(&mut cluster);
    assert_eq!(cluster.read_both(), ["found 1", "found 1"]);
    assert_eq!(cluster.run(SEQUENCER, write_both()), "wrote 2 + wrote 2");
}

#[test]
fn a_shard_behind_a_broken_link_takes_part_from_the_second_attempt() {
    let mut cluster = new_cluster();
    cut_y_from_sequencer(&mut cluster);
    assert_eq!(cluster.run(SEQUENCER, write_both()), "unavailable");
    cluster.run_ticks(10);
    assert_eq!(cluster.run(SEQUENCER, write_both()), "wrote 1 + wrote 1");
}

#[test]
fn a_shard_that_dies_before_it_applies_keeps_no_request_open() {
    let mut cluster = new_cluster();
    cluster.delay(|_, message| is_decision_for(Y, message));
    let request = cluster.start(SEQUENCER, write_both());
    cluster.run_ticks(APPLY_CONFIRMATION_TIMEOUT.0);
    assert_eq!(cluster.reply_to(&request), "wrote 1 + wrote 1, unconfirmed");

    cluster.in_flight.clear();
    cluster.deliver_all();
    cluster.run_ticks(2 * RESEND_INTERVAL.0);
    assert_eq!(cluster.read_both(), ["found 1", "found 1"]);
}

fn delete_index(cluster: &mut TestCluster, partition: PartitionId) {
    let change = Some(admin_request::Change::DeleteIndex(partition.index));
    cluster.commit(command::Kind::Admin(AdminRequest { change, ..AdminRequest::default() }));
    cluster.publish_catalog(&[A, B, C]);
}

#[test]
fn an_index_that_is_deleted_before_the_decision_stops_its_transactions() {
    let mut cluster = new_cluster();
    cluster.delay(|_, message| is_request_to(X, message));
    let request = cluster.start(SEQUENCER, write_both());
    delete_index(&mut cluster, Y);
    cluster.deliver_all();
    assert_eq!([cluster.reply_to(&request), cluster.run(X, get("a"))], ["unavailable", "missing"]);
}

#[test]
fn an_index_that_is_deleted_after_the_decision_does_not_stop_the_other_shards() {
    let mut cluster = new_cluster();
    let request = cluster.hold_for(write_both());
    delete_index(&mut cluster, Y);
    cluster.deliver_all();
    cluster.run_ticks(30);
    assert_eq!(
        [cluster.reply_to(&request), cluster.run(X, get("a"))],
        ["wrote 1 + wrote 1", "found 1"]
    );
    assert_eq!(cluster.keys(C, SEQUENCER).len(), 0);
}

#[test]
fn a_salvage_replaces_a_lost_sequencer_which_releases_the_holds() {
    salvage_during_a_hold(true);
}

#[test]
fn a_salvage_releases_the_holds_of_a_sequencer_that_its_metadata_lacks() {
    salvage_during_a_hold(false);
}

fn salvage_during_a_hold(is_sequencer_known: bool) {
    let mut cluster = with_sequencer_on(&[C, B]);
    cluster.hold_for(write_both());
    cluster.in_flight.clear();
    cluster.delay(|to, _| to != A);

    let options = SalvageOptions { lost: vec![B.to_string(), C.to_string()], ..Default::default() };
    let local_copies = BTreeMap::from([10, 20, 30].map(|it| (CopyId(it + A as u64), true)));
    let catalog = Arc::make_mut(&mut cluster.state.catalog);
    if !is_sequencer_known {
        catalog.indices.remove(&SEQUENCER.index);
    }
    let report = salvage_catalog(catalog, placement(A).node, &options, &local_copies).unwrap();
    assert!(report.has_lost_decisions == is_sequencer_known && report.lost.is_empty());

    cluster.restart(A);
    [X, Y].into_iter().for_each(|partition| cluster.fail_over(partition, A, &[A]));
    let read = cluster.start(X, get("a"));
    assert_eq!(cluster.reply_to(&read), "waiting");
    cluster.fail_over(SEQUENCER, A, &[A]);
    cluster.run_ticks(10);
    assert_eq!(cluster.reply_to(&read), "missing");
    assert_eq!(cluster.run(SEQUENCER, write_both()), "wrote 1 + wrote 1");
}
