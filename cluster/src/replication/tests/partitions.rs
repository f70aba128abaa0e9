//! A cluster with three shards, each the only one of its index, and a sequencer. Every node has a
//! copy of all four. The primaries of `X` and `Z` are on A, that of `Y` on B, and the sequencer's
//! on C.

use pawl_proto::operation::Action;
use pawl_proto::peer_message::Kind;
use pawl_proto::reconfigure::Change;
use pawl_proto::*;

use super::harness::*;

pub const X: PartitionId = PartitionId::new(IndexId(1), 0, 0);
pub const Y: PartitionId = PartitionId::new(IndexId(2), 0, 0);
pub const Z: PartitionId = PartitionId::new(IndexId(3), 0, 0);
pub const SEQUENCER: PartitionId = PartitionId::SEQUENCER;

pub fn new_index(partition: PartitionId, first_copy: u64, nodes: &[usize]) -> Index {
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

pub fn new_cluster() -> TestCluster {
    with_sequencer_on(&[C, A, B])
}

pub fn with_sequencer_on(nodes: &[usize]) -> TestCluster {
    TestCluster::with_indices(vec![
        new_index(X, 10, &[A, B, C]),
        new_index(Y, 20, &[B, A, C]),
        new_index(Z, 30, &[A, B, C]),
        new_index(SEQUENCER, 40, nodes),
    ])
}

pub fn transaction<const N: usize>(items: [(PartitionId, Operation); N]) -> Operation {
    let item =
        |(partition, operation)| TransactionItem { partition, operation, ..Default::default() };
    let transaction = Transaction { items: items.map(item).into(), ..Transaction::default() };
    Operation { action: Some(Action::Transaction(transaction.into())), ..Operation::default() }
}

pub fn replicates(partition: PartitionId, message: &Kind) -> bool {
    matches!(message, Kind::Replicate(it) if it.session.partition == partition)
}

impl TestCluster {
    pub fn config(&self, partition: PartitionId) -> &ShardConfig {
        self.state.catalog.shard(partition).unwrap()
    }

    /// Passes an operation to a partition's primary, without running a turn.
    pub fn submit(&mut self, partition: PartitionId, operation: Operation) -> ForwardRequest {
        let request = self.new_request(partition, vec![operation]);
        self.resubmit(&request)
    }

    /// Passes another attempt to the partition's current primary, without running a turn.
    pub fn resubmit(&mut self, first: &ForwardRequest) -> ForwardRequest {
        let ShardConfig { term, primary, .. } = *self.config(first.partition);
        let attempt = ForwardRequest { term, ..first.clone() };
        self.submit_request(primary.node.0 as usize - 1, attempt.clone());
        attempt
    }

    pub fn start(&mut self, partition: PartitionId, operation: Operation) -> ForwardRequest {
        let request = self.submit(partition, operation);
        self.run_until_idle();
        request
    }

    /// Sends an operation, runs until idle, and describes the reply.
    pub fn run(&mut self, partition: PartitionId, operation: Operation) -> String {
        let request = self.start(partition, operation);
        self.reply_to(&request)
    }

    pub fn run_again(&mut self, first: &ForwardRequest) -> String {
        let attempt = self.resubmit(first);
        self.run_until_idle();
        self.reply_to(&attempt)
    }

    pub fn change_config(&mut self, partition: PartitionId, change: Change) {
        let config_version = self.config(partition).config_version;
        self.commit(command::Kind::Reconfigure(Reconfigure {
            partition,
            config_version,
            change: Some(change),
        }));
    }

    /// Promotes a node's copy of a partition, and tells only the `informed` nodes.
    pub fn fail_over(&mut self, partition: PartitionId, node: usize, informed: &[usize]) {
        let mut copies = self.config(partition).assigned.iter();
        let copy = copies.find(|it| it.node == placement(node).node).unwrap().copy;
        let incarnation = self.nodes[node].env.incarnation;
        self.change_config(partition, Change::Promote(Promote { copy, incarnation }));
        self.publish_catalog(informed);
    }

    /// Keeps the messages for which `is_delayed(to, message)` is true in flight, and delivers all
    /// others.
    pub fn delay(&mut self, is_delayed: impl Fn(usize, &Kind) -> bool + 'static) {
        self.is_delayed = Box::new(is_delayed);
        self.run_until_idle();
    }

    pub fn deliver_all(&mut self) {
        self.delay(|_, _| false);
    }

    /// Starts a transaction, and stops it once all its shards hold their rows. Its decision is
    /// logged, but is not replicated until [`Self::deliver_all`].
    pub fn hold_for(&mut self, transaction: Operation) -> ForwardRequest {
        self.delay(|_, message| replicates(SEQUENCER, message));
        self.start(SEQUENCER, transaction)
    }

    /// Commits a change to the settings of `X`'s index, and tells every node.
    pub fn update_settings(&mut self, update: UpdateSettings) {
        let ForwardRequest { origin, number, .. } = self.new_request(X, vec![get("")]);
        let update = UpdateSettings { index: X.index, ..update };
        let change = Some(admin_request::Change::UpdateSettings(update));
        self.commit(command::Kind::Admin(AdminRequest { origin, number, change }));
        self.publish_catalog(&[A, B, C]);
    }

    /// Sets the limits of the change feed of `X`'s index. Without a retention time, it is off.
    pub fn set_feed(&mut self, changes_retention_ms: Option<u64>, changes_max_bytes: Option<u64>) {
        self.update_settings(UpdateSettings {
            names: vec!["changes.retention".into(), "changes.max_size".into()],
            values: IndexSettings { changes_retention_ms, changes_max_bytes, ..Default::default() },
            ..UpdateSettings::default()
        });
    }
}
