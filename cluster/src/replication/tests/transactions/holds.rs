//! What a hold keeps other operations from doing.

use std::time::Duration;

use super::*;
use crate::counters::Counter;

#[test]
fn no_outcome_shows_a_document_as_it_was_before_a_transaction_that_is_visible_elsewhere() {
    let mut cluster = new_cluster();
    cluster.run(Y, put("b"));
    cluster.delay(|_, message| is_decision_for(Y, message));
    let request =
        cluster.start(SEQUENCER, transaction([(X, put("a")), (Y, put("b")), (Y, put("c"))]));
    assert_eq!(cluster.run(X, get("a")), "found 1");
    assert_eq!(cluster.reply_to(&request), "waiting");

    let change = Some(update::Change::Doc("{}".into()));
    let noop = Action::Update(Update { change, detect_noop: true, ..Update::default() });
    let operations = [
        get("b"),
        get("c"),
        Operation { action: Some(Action::Get(Get { any_type: true })), ..get("c") },
        transaction([(Y, check("b", None))]),
        Operation { action: Some(noop), ..get("b") },
        with_condition(operation::Condition::Version(Version(2)), put("b")),
    ];
    let waiting = operations.map(|operation| cluster.start(Y, operation));
    assert_eq!(waiting.each_ref().map(|it| cluster.reply_to(it)), ["waiting"; 6]);
    assert_eq!(cluster.run(Y, put("other")), "wrote 1");

    cluster.deliver_all();
    assert_eq!(
        waiting.map(|it| cluster.reply_to(&it)),
        ["found 2", "found 1", "found 1", "found 2", "wrote 2", "wrote 3"]
    );
}

#[test]
fn a_document_that_is_only_checked_can_be_read_but_not_written_or_fenced() {
    let mut cluster = new_cluster();
    cluster.hold_for(transaction([(X, put("a")), (Y, check("absent", Some(false)))]));
    assert_eq!(cluster.run(Y, get("absent")), "missing");
    let waiting = [fenced(7, get("absent")), create("absent")].map(|it| cluster.start(Y, it));
    assert_eq!(waiting.each_ref().map(|it| cluster.reply_to(it)), ["waiting"; 2]);
    cluster.deliver_all();
    assert_eq!(waiting.map(|it| cluster.reply_to(&it)), ["missing", "wrote 1"]);
}

#[test]
fn a_held_tombstone_is_purged_only_after_the_hold() {
    let mut cluster = new_cluster();
    cluster.run(Y, delete("held"));
    cluster.run(Y, delete("other"));
    cluster.hold_for(transaction([(X, put("a")), (Y, check("held", Some(false)))]));
    let purged = |cluster: &TestCluster| cluster.nodes[B].env.counters.get(Counter::Purged);
    cluster.skip_time(Duration::from_secs(61));
    assert_eq!(purged(&cluster), 1);
    cluster.deliver_all();
    cluster.run_ticks(1);
    assert_eq!(purged(&cluster), 2);
}

#[test]
fn an_operation_that_has_waited_runs_before_the_next_batch() {
    let mut cluster = new_cluster();
    cluster.hold_for(write_both());
    let next = cluster.start(SEQUENCER, write_both());
    let plain = cluster.start(X, put("a"));
    cluster.deliver_all();
    assert_eq!([plain, next].map(|it| cluster.reply_to(&it)), ["wrote 2", "wrote 3 + wrote 2"]);
}

#[test]
fn a_late_hold_and_a_repeated_decision_are_ignored_even_by_a_new_primary() {
    let mut cluster = new_cluster();
    cluster.run(SEQUENCER, write_both());
    assert_eq!(cluster.run(X, put("a")), "wrote 2");
    cluster.run_ticks(30);
    cluster.fail_over(X, B, &[A, B, C]);

    let old: Vec<Kind> =
        cluster.delivered.iter().filter(|it| is_request_to(X, it)).cloned().collect();
    assert_eq!(old.len(), 2);
    for mut message in old {
        if let Kind::ParticipantRequest(request) = &mut message {
            request.term = cluster.config(X).term;
        }
        cluster.deliver_message(C, B, message);
        assert_eq!(cluster.run(X, get("a")), "found 2");
    }
}

#[test]
fn a_full_disk_rejects_a_transaction_before_its_decision_but_not_after() {
    let mut cluster = new_cluster();
    let request = cluster.hold_for(write_both());
    cluster.nodes[B].env.peers.own_heartbeat_mut().disk_full = true;
    cluster.deliver_all();
    assert_eq!(cluster.reply_to(&request), "wrote 1 + wrote 1");
    assert_eq!(cluster.run(SEQUENCER, write_both()), "item 1 refused");
    assert_eq!(
        cluster.run(SEQUENCER, transaction([(X, put("a")), (Y, delete("b"))])),
        "wrote 2 + wrote 2"
    );
}
