//! Transactions on the shards of `partitions.rs`.

mod cuts;
mod failover;
mod holds;
mod limits;

use pawl_proto::operation::Action;
use pawl_proto::peer_message::Kind;
use pawl_proto::reconfigure::Change;
use pawl_proto::*;

use super::harness::*;
use super::partitions::*;

/// A transaction that writes `a` on `X` and `b` on `Y`.
fn write_both() -> Operation {
    transaction([(X, put("a")), (Y, put("b"))])
}

fn check(id: &str, exists: Option<bool>) -> Operation {
    Operation { action: Some(Action::Check(Check { exists })), ..get(id) }
}

fn create(id: &str) -> Operation {
    with_condition(operation::Condition::Absent(Empty {}), put(id))
}

/// Whether a message is a request of the sequencer to `shard`.
fn is_request_to(shard: PartitionId, message: &Kind) -> bool {
    matches!(message, Kind::ParticipantRequest(it) if it.partition == shard)
}

fn is_decision_for(shard: PartitionId, message: &Kind) -> bool {
    matches!(message, Kind::ParticipantRequest(it) if it.partition == shard && it.decision.is_some())
}

impl TestCluster {
    /// Describes `a` on `X` and `b` on `Y`.
    fn read_both(&mut self) -> [String; 2] {
        [self.run(X, get("a")), self.run(Y, get("b"))]
    }
}

#[test]
fn a_transaction_is_applied_on_all_its_shards_or_on_none() {
    let mut cluster = new_cluster();
    assert_eq!(cluster.run(SEQUENCER, write_both()), "wrote 1 + wrote 1");
    let conflicting = transaction([(X, put("a")), (Y, create("b"))]);
    assert_eq!(cluster.run(SEQUENCER, conflicting), "item 1 refused");
    assert_eq!(cluster.read_both(), ["found 1", "found 1"]);
}

#[test]
fn every_write_of_a_batch_has_its_own_stamp() {
    let mut cluster = new_cluster();
    let requests: Vec<_> = (0..50).map(|_| cluster.submit(SEQUENCER, write_both())).collect();
    cluster.run_until_idle();
    assert_eq!(cluster.nodes[C].env.counters.get(crate::counters::Counter::TransactionBatches), 1);
    let on_one_shard = cluster.start(X, transaction([(X, put("a")), (X, put("a"))]));
    let plain = cluster.start(X, put("a"));

    let mut stamps: Vec<Stamp> = requests.iter().map(|it| cluster.stamps(it)[0]).collect();
    stamps.extend([on_one_shard, plain].iter().flat_map(|it| cluster.stamps(it)));
    assert!(stamps.len() == 53 && stamps.is_sorted_by(|one, next| one < next), "{stamps:?}");

    let if_stamp = |stamp| with_condition(operation::Condition::Stamp(stamp), put("b"));
    let [stale, last] = [48, 49].map(|it| cluster.stamps(&requests[it])[1]);
    assert_eq!(cluster.run(Y, if_stamp(stale)), "refused");
    assert_eq!(cluster.run(Y, if_stamp(last)), "wrote 51");
}

fn keyed(mut operation: Operation) -> Operation {
    if let Some(Action::Transaction(transaction)) = &mut operation.action {
        transaction.idempotency = Some(Idempotency { key: "k".into(), ..Idempotency::default() });
    }
    operation
}

#[test]
fn an_idempotency_record_lies_beside_the_first_document_and_the_sequencer_keeps_no_row() {
    let mut cluster = new_cluster();
    assert_eq!(cluster.run(SEQUENCER, keyed(write_both())), "wrote 1 + wrote 1");
    cluster.run_ticks(30);
    let first_bytes =
        |partition| cluster.keys(C, partition).iter().map(|it| it[0]).collect::<Vec<_>>();
    assert_eq!([X, Y, SEQUENCER].map(first_bytes), [&b"drx"[..], b"d", b""]);
}

/// A split, or a change of an alias, can put a retry's documents on other shards.
#[test]
fn a_retry_that_takes_the_other_path_is_not_applied_again() {
    let on_one_shard = || (X, keyed(transaction([(X, put("a")), (X, put("b"))])));
    let on_two_shards = || (SEQUENCER, keyed(write_both()));
    for attempts in [[on_one_shard(), on_two_shards()], [on_two_shards(), on_one_shard()]] {
        let mut cluster = new_cluster();
        for (partition, attempt) in attempts {
            assert_eq!(cluster.run(partition, attempt), "wrote 1 + wrote 1");
        }
        assert_eq!(cluster.run(X, get("a")), "found 1");
    }
}
