//! The bounds on the sequencer's memory.

use super::*;
use crate::limits::MAX_TRANSACTION_BYTES;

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

#[test]
fn only_the_transaction_that_reads_too_much_is_rejected() {
    let mut cluster = new_cluster();
    let source = format!(r#"{{"pad":"{}"}}"#, "x".repeat(MAX_TRANSACTION_BYTES * 3 / 4));
    let large = Operation { action: Some(Action::Index(source.into())), ..put("large") };
    for shard in [X, Y] {
        assert_eq!(cluster.run(shard, large.clone()), "wrote 1");
    }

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
