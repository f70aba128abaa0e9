//! Transactions on three shards, each the only one of its index, and a sequencer. Every node has a
//! copy of all four. The primaries of `X` and `Z` are on A, that of `Y` on B, and the sequencer's
//! on C.

mod cuts;
mod failover;
mod holds;
mod limits;

use pawl_proto::operation::Action;
use pawl_proto::peer_message::Kind;
use pawl_proto::reconfigure::Change;
use pawl_proto::*;

use super::harness::*;

const X: PartitionId = PartitionId::new(IndexId(1), 0, 0);
const Y: PartitionId = PartitionId::new(IndexId(2), 0, 0);
const Z: PartitionId = PartitionId::new(IndexId(3), 0, 0);
const SEQUENCER: PartitionId = PartitionId::SEQUENCER;

fn new_index(partition: PartitionId, first_copy: u64, nodes: &[usize]) -> Index {
    let copy =
        |node: &usize| Placement { copy: CopyId(first_copy + *node as u64), ..placement(*node) };
    let copies: Vec<Placement> = nodes.iter().map(copy).collect();
    let shard = ShardConfig {
        config_version: 1,
        term: Term(1),
        primary: copies[0],
        primary_incarnation: Incarnation(1),
        assigned: copies.clone(),
        in_sync: copies,
        resigned: false,
    };
    Index {
        id: partition.index,
        name: first_copy.to_string(),
        shards: vec![shard],
        mapping: r#"{"enabled":false}"#.into(),
        ..Index::default()
    }
}

fn new_cluster() -> TestCluster {
    with_sequencer_on(&[C, A, B])
}

fn with_sequencer_on(nodes: &[usize]) -> TestCluster {
    TestCluster::with_indices(vec![
        new_index(X, 10, &[A, B, C]),
        new_index(Y, 20, &[B, A, C]),
        new_index(Z, 30, &[A, B, C]),
        new_index(SEQUENCER, 40, nodes),
    ])
}

fn transaction<const N: usize>(items: [(PartitionId, Operation); N]) -> Operation {
    let item =
        |(partition, operation)| TransactionItem { partition, operation, ..Default::default() };
    let transaction = Transaction { items: items.map(item).into(), ..Transaction::default() };
    Operation { action: Some(Action::Transaction(transaction.into())), ..Operation::default() }
}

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

fn replicates(partition: PartitionId, message: &Kind) -> bool {
    matches!(message, Kind::Replicate(it) if it.session.partition == partition)
}

impl TestCluster {
    fn config(&self, partition: PartitionId) -> &ShardConfig {
        self.state.catalog.shard(partition).unwrap()
    }

    /// Passes an operation to a partition's primary, without running a turn.
    fn submit(&mut self, partition: PartitionId, operation: Operation) -> ForwardRequest {
        let request = self.new_request(partition, vec![operation]);
        self.resubmit(&request)
    }

    /// Passes another attempt to the partition's current primary, without running a turn.
    fn resubmit(&mut self, first: &ForwardRequest) -> ForwardRequest {
        let ShardConfig { term, primary, .. } = *self.config(first.partition);
        let attempt = ForwardRequest { term, ..first.clone() };
        self.submit_request(primary.node.0 as usize - 1, attempt.clone());
        attempt
    }

    fn start(&mut self, partition: PartitionId, operation: Operation) -> ForwardRequest {
        let request = self.submit(partition, operation);
        self.run_until_idle();
        request
    }

    /// Sends an operation, runs until idle, and describes the reply.
    fn run(&mut self, partition: PartitionId, operation: Operation) -> String {
        let request = self.start(partition, operation);
        self.reply_to(&request)
    }

    fn run_again(&mut self, first: &ForwardRequest) -> String {
        let attempt = self.resubmit(first);
        self.run_until_idle();
        self.reply_to(&attempt)
    }

    /// Describes `a` on `X` and `b` on `Y`.
    fn read_both(&mut self) -> [String; 2] {
        [self.run(X, get("a")), self.run(Y, get("b"))]
    }

    fn change_config(&mut self, partition: PartitionId, change: Change) {
        let config_version = self.config(partition).config_version;
        self.commit(command::Kind::Reconfigure(Reconfigure {
            partition,
            config_version,
            change: Some(change),
        }));
    }

    /// Promotes a node's copy of a partition, and tells only the `informed` nodes.
    fn fail_over(&mut self, partition: PartitionId, node: usize, informed: &[usize]) {
        let mut copies = self.config(partition).assigned.iter();
        let copy = copies.find(|it| it.node == placement(node).node).unwrap().copy;
        let incarnation = self.nodes[node].env.incarnation;
        self.change_config(partition, Change::Promote(Promote { copy, incarnation }));
        self.publish_catalog(informed);
    }

    /// Keeps the messages for which `is_delayed(to, message)` is true in flight, and delivers all
    /// others.
    fn delay(&mut self, is_delayed: impl Fn(usize, &Kind) -> bool + 'static) {
        self.is_delayed = Box::new(is_delayed);
        self.run_until_idle();
    }

    fn deliver_all(&mut self) {
        self.delay(|_, _| false);
    }

    /// Starts a transaction, and stops it once all its shards hold their rows. Its decision is
    /// logged, but is not replicated until [`Self::deliver_all`].
    fn hold_for(&mut self, transaction: Operation) -> ForwardRequest {
        self.delay(|_, message| replicates(SEQUENCER, message));
        self.start(SEQUENCER, transaction)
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
