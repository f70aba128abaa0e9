//! The bounds on the memory that transactions use.

use super::*;
use crate::limits::{MAX_PARTITION_BACKLOG_BYTES, MAX_TRANSACTION_BYTES};
use crate::timing::MIN_HOLD_TIMEOUT;

#[test]
fn a_full_queue_rejects_new_transactions_for_good_and_keeps_the_others() {
    let mut cluster = new_cluster();
    cluster.nodes[C].env.sizes.queued_write_bytes = 1;
    let requests = [write_both(), write_both()].map(|it| cluster.submit(SEQUENCER, it));
    cluster.run_until_idle();
    assert_eq!(
        requests.each_ref().map(|it| cluster.reply_to(it)),
        ["wrote 1 + wrote 1", "refused"]
    );
    assert_eq!(cluster.run_again(&requests[1]), "refused");
}

/// Returns a write of a document of exactly `bytes`.
fn padded(id: &str, bytes: usize) -> Operation {
    let source = format!(r#"{{"pad":"{}"}}"#, "x".repeat(bytes - 10));
    Operation { action: Some(Action::Index(source.into())), ..put(id) }
}

/// `X` and `Y` each have a document `large`. No transaction may read both.
fn with_large_documents() -> TestCluster {
    let mut cluster = new_cluster();
    for shard in [X, Y] {
        assert_eq!(cluster.run(shard, padded("large", MAX_TRANSACTION_BYTES * 3 / 4)), "wrote 1");
    }
    cluster
}

#[test]
fn only_the_transaction_that_reads_too_much_is_rejected() {
    let mut cluster = with_large_documents();
    let read = |on_x, on_y| transaction([(X, check(on_x, None)), (Y, check(on_y, None))]);
    let transactions =
        [read("large", "b"), read("large", "large"), read("a", "large"), write_both()];
    let requests = transactions.map(|it| cluster.submit(SEQUENCER, it));
    cluster.run_until_idle();
    assert_eq!(
        requests.map(|it| cluster.reply_to(&it)),
        ["found 1 + missing", "refused", "missing + found 1", "wrote 1 + wrote 1"]
    );
}

#[test]
fn a_malformed_transaction_is_rejected_on_either_path() {
    let mut cluster = new_cluster();
    let too_long = "x".repeat(70_000);
    for partition in [X, SEQUENCER] {
        for malformed in [
            transaction([]),
            transaction([(X, get("a"))]),
            transaction([(X, put(&too_long))]),
            transaction([(X, write_both())]),
            transaction([(X, put("a")), (SEQUENCER, put("b"))]),
        ] {
            assert_eq!(cluster.run(partition, malformed), "refused");
        }
    }
    assert_eq!(cluster.run(X, write_both()), "refused");
}

#[test]
fn a_transaction_is_not_rejected_for_the_rows_of_others_that_have_left_its_batch() {
    let mut cluster = with_large_documents();
    cluster.delay(|_, message| is_request_to(Z, message));
    let read = |shard| transaction([(shard, check("large", None)), (Z, check("c", None))]);
    let requests = [read(X), read(Y), write_both()].map(|it| cluster.submit(SEQUENCER, it));
    cluster.run_until_idle();
    cluster.run_ticks(MIN_HOLD_TIMEOUT.0 + 1);
    assert_eq!(cluster.reply_to(&requests[2]), "wrote 1 + wrote 1");
}

/// Stalls the table of `Y`, and runs an operation that is large enough to fill its log.
fn fill_log_of_y(cluster: &mut TestCluster, (partition, operation): (PartitionId, Operation)) {
    cluster.nodes[B].is_table_stalled = true;
    assert!(cluster.run(partition, operation).starts_with("wrote 1"));
    assert_eq!(cluster.run(Y, put("other")), "waiting");
}

/// Returns the reply to a transaction on `X` and `Y`, after `earlier` has filled the log of `Y`. A
/// transaction on other shards is in the same batch, and must not wait.
fn after_filling_the_log(earlier: (PartitionId, Operation)) -> String {
    let mut cluster = new_cluster();
    fill_log_of_y(&mut cluster, earlier);
    let elsewhere = transaction([(X, put("c")), (Z, put("d"))]);
    let requests = [write_both(), elsewhere].map(|it| cluster.submit(SEQUENCER, it));
    cluster.run_until_idle();
    assert_eq!(cluster.reply_to(&requests[1]), "wrote 1 + wrote 1");
    cluster.reply_to(&requests[0])
}

#[test]
fn plain_writes_that_fill_a_log_do_not_stop_transactions() {
    let write = padded("large", MAX_PARTITION_BACKLOG_BYTES);
    assert_eq!(after_filling_the_log((Y, write)), "wrote 1 + wrote 1");
}

fn large_transaction_on_y() -> Operation {
    transaction([(Y, padded("large", MAX_PARTITION_BACKLOG_BYTES)), (Z, check("c", None))])
}

#[test]
fn a_shard_whose_log_is_full_of_transactions_refuses_a_hold_at_once() {
    assert_eq!(after_filling_the_log((SEQUENCER, large_transaction_on_y())), "unavailable");
}

#[test]
fn refused_holds_add_nothing_to_a_full_log() {
    let mut cluster = new_cluster();
    fill_log_of_y(&mut cluster, (SEQUENCER, large_transaction_on_y()));
    let log_end = |cluster: &TestCluster| {
        let copies = cluster.nodes[B].shards.stats();
        copies.iter().find(|it| it.copy == CopyId(20 + B as u64)).unwrap().durable
    };
    let before = log_end(&cluster);
    for _ in 0..10 {
        assert_eq!(cluster.run(SEQUENCER, write_both()), "unavailable");
    }
    assert_eq!(log_end(&cluster), before);

    cluster.nodes[B].is_table_stalled = false;
    cluster.run_ticks(10);
    assert_eq!(cluster.run(SEQUENCER, write_both()), "wrote 1 + wrote 1");
}

#[test]
fn a_full_log_does_not_keep_a_decision_waiting() {
    let mut cluster = new_cluster();
    let request = cluster.hold_for(write_both());
    fill_log_of_y(&mut cluster, (Y, padded("large", MAX_PARTITION_BACKLOG_BYTES)));
    cluster.deliver_all();
    assert_eq!(cluster.reply_to(&request), "wrote 1 + wrote 1");
    assert_eq!(cluster.read_both(), ["found 1", "found 1"]);
}
