//! A cluster of three nodes, in which the test controls the network, the disks, the clock and Raft.
//! It has one shard, unless the test supplies its own indices.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::executor::block_on;
use pawl_proto::peer_message::Kind;
use pawl_proto::reconfigure::Change;
use pawl_proto::*;
use prost::Message;

pub use pawl_proto::copy_fault::Kind as Fault;

use crate::env::{Env, MachineMessage, SearchEvent};
use crate::limits::Sizes;
use crate::metadata::{Catalog, MetaState};
use crate::replication::local_shards::LocalShards;
use crate::replication::recovered::RecoveredState;
use crate::storage::{
    DiskEvent, JournalJob, MemoryDirectory, RowReader, Store, StoreOwners, StoreWrite, Table,
    TableJob, key,
};
use crate::timing::Ticks;

pub const A: usize = 0;
pub const B: usize = 1;
pub const C: usize = 2;
const CLIENT: NodeId = NodeId(99);
const PARTITION: PartitionId = PartitionId::new(IndexId(1), 0, 0);

pub struct TestNode {
    pub env: Env,
    pub shards: LocalShards,
    catalog: Arc<Catalog>,
    /// Holds the table.
    pub directory: Arc<MemoryDirectory>,
    /// The journal records that are durable.
    pub journal: Vec<Record>,
    unsynced: Vec<JournalJob>,
    /// While this is set, no new journal record becomes durable.
    pub is_disk_stalled: bool,
    /// While this is set, writes to the table wait in `stalled_writes`.
    pub is_table_stalled: bool,
    stalled_writes: Vec<TableJob>,
    owners: StoreOwners,
    /// What the node has sent to its search service.
    pub search_events: Vec<SearchEvent>,
}

/// Selects messages by their receiver and content.
type MessageFilter = Box<dyn Fn(usize, &Kind) -> bool>;

pub struct TestCluster {
    pub nodes: Vec<TestNode>,
    pub state: MetaState,
    /// Messages between these pairs of nodes, in either direction, wait in `in_flight`.
    cut_links: BTreeSet<(usize, usize)>,
    /// These messages wait there too.
    pub is_delayed: MessageFilter,
    pub in_flight: Vec<(usize, usize, Kind)>,
    pub delivered: Vec<Kind>,
    /// Proposed configuration changes. They take effect only when the test commits them.
    pub proposals: Vec<Reconfigure>,
    pub proposed_fields: Vec<InferFields>,
    /// Proposed steps of splits.
    pub split_proposals: Vec<command::Kind>,
    raft_index: u64,
    replies: BTreeMap<u64, Vec<Outcome>>,
    next_number: u64,
    /// The oldest open request number that the client's requests carry.
    pub oldest_open: u64,
}

pub fn placement(node: usize) -> Placement {
    Placement { copy: CopyId(node as u64 + 1), node: NodeId(node as u64 + 1) }
}

fn new_env(node: usize, incarnation: u64, table: Arc<Table>) -> Env {
    // Every row is a chunk of its own, and every entry a batch.
    let sizes = Sizes { apply_batch_bytes: 1, entry_batch_bytes: 1, ..Sizes::default() };
    let mut env =
        Env::for_test((placement(node).node, Incarnation(incarnation)), incarnation, sizes, table);
    env.peers.track([A, B, C].into_iter().map(|node| placement(node).node).zip(["a", "b", "c"]));
    env
}

/// Returns the owners of a table whose orphans count as removed.
fn new_owners(directory: &Arc<MemoryDirectory>) -> StoreOwners {
    let mut owners = StoreOwners::new(&directory.table()).unwrap();
    owners.take_orphans();
    owners
}

impl TestCluster {
    /// Creates three copies, with the primary on A. The mapping is disabled, so no write waits for
    /// new fields.
    pub fn new(in_sync: &[usize]) -> Self {
        Self::with_mapping(in_sync, r#"{"enabled":false}"#)
    }

    pub fn with_mapping(in_sync: &[usize], mapping: &'static str) -> Self {
        let shard = ShardConfig {
            config_version: 1,
            term: Term(1),
            primary: placement(A),
            primary_incarnation: Incarnation(1),
            assigned: [A, B, C].map(placement).into(),
            in_sync: in_sync.iter().copied().map(placement).collect(),
            resigned: false,
        };
        let index = Index {
            id: PARTITION.index,
            shards: vec![shard],
            mapping: mapping.into(),
            ..Index::default()
        };
        Self::with_indices(vec![index])
    }

    pub fn with_indices(indices: Vec<Index>) -> Self {
        let member = |node| Member { info: node_info(node, 1), leaving: false };
        let snapshot = MetaSnapshot {
            members: [A, B, C].map(member).into(),
            indices,
            last_copy: CopyId(100),
            ..MetaSnapshot::default()
        };
        let mut state = MetaState::default();
        state.restore(&snapshot.encode_to_vec()).unwrap();
        let node = |(node, directory): (usize, Arc<MemoryDirectory>)| TestNode {
            env: new_env(node, 1, directory.table()),
            owners: new_owners(&directory),
            directory,
            shards: LocalShards::default(),
            catalog: state.catalog.clone(),
            journal: Vec::new(),
            unsynced: Vec::new(),
            is_disk_stalled: false,
            is_table_stalled: false,
            stalled_writes: Vec::new(),
            search_events: Vec::new(),
        };
        let mut cluster = Self {
            nodes: [A, B, C].map(|it| node((it, Arc::default()))).into(),
            state,
            cut_links: BTreeSet::new(),
            is_delayed: Box::new(|_, _| false),
            in_flight: Vec::new(),
            delivered: Vec::new(),
            proposals: Vec::new(),
            proposed_fields: Vec::new(),
            split_proposals: Vec::new(),
            raft_index: 0,
            replies: BTreeMap::new(),
            next_number: 0,
            oldest_open: 0,
        };
        // Admit the nodes before the index exists, so that their copies count as new and verified.
        let mut members = MetaState::default();
        members.restore(&MetaSnapshot { indices: Vec::new(), ..snapshot }.encode_to_vec()).unwrap();
        cluster
            .nodes
            .iter_mut()
            .for_each(|node| node.shards.apply_catalog(&members.catalog, &mut node.env).unwrap());
        cluster.publish_catalog(&[A, B, C]);
        cluster
    }

    pub fn shard(&self) -> &ShardConfig {
        self.state.catalog.shard(PARTITION).unwrap()
    }

    pub fn in_sync(&self) -> BTreeSet<usize> {
        self.shard().in_sync.iter().map(|it| it.node.0 as usize - 1).collect()
    }

    /// Commits a Raft command. No node sees it until the catalog is published to that node.
    pub fn commit(&mut self, command: command::Kind) {
        let data = Command::from(command).encode_to_vec().into();
        self.raft_index += 1;
        self.state
            .apply(&raft::eraftpb::Entry { data, index: self.raft_index, ..Default::default() })
            .unwrap();
    }

    pub fn commit_proposals(&mut self) {
        std::mem::take(&mut self.proposals)
            .into_iter()
            .for_each(|it| self.commit(command::Kind::Reconfigure(it)));
    }

    pub fn reconfigure(&mut self, change: Change) {
        let proposal = Reconfigure {
            partition: PARTITION,
            config_version: self.shard().config_version,
            change: Some(change),
        };
        self.commit(command::Kind::Reconfigure(proposal));
    }

    /// Commits a promotion, publishes it only to the new primary, and runs until idle.
    pub fn promote(&mut self, node: usize) {
        self.promote_without_running(node);
        self.run_until_idle();
    }

    /// Like [`Self::promote`], but runs no turn.
    pub fn promote_without_running(&mut self, node: usize) {
        self.reconfigure(Change::Promote(Promote {
            copy: placement(node).copy,
            incarnation: self.nodes[node].env.incarnation,
        }));
        self.install_catalog(node);
    }

    /// Gives `nodes` the latest catalog, and runs until idle.
    pub fn publish_catalog(&mut self, nodes: &[usize]) {
        nodes.iter().for_each(|node| self.install_catalog(*node));
        self.run_until_idle();
    }

    fn install_catalog(&mut self, node: usize) {
        let TestNode { env, shards, catalog, .. } = &mut self.nodes[node];
        *catalog = self.state.catalog.clone();
        shards.apply_catalog(catalog, env).unwrap();
    }

    /// Changes the shard's configuration as a salvage would that keeps the copies in `in_sync`.
    pub fn salvage(&mut self, in_sync: &[usize]) {
        let mut snapshot = self.state.to_snapshot();
        let shard = &mut snapshot.indices[0].shards[0];
        shard.term.0 += 1 << 32;
        let is_kept =
            |copy: &&Placement| in_sync.iter().any(|node| placement(*node).node == copy.node);
        shard.in_sync = shard.assigned.iter().filter(is_kept).copied().collect();
        self.state.restore(&snapshot.encode_to_vec()).unwrap();
    }

    /// Returns the fault that a node's heartbeats report for its copy.
    pub fn fault(&self, node: usize) -> Option<Fault> {
        self.nodes[node].shards.faults().first().map(CopyFault::kind)
    }

    pub fn flush(&self, node: usize) {
        block_on(self.nodes[node].env.table.flush()).unwrap();
    }

    /// Replaces a node's journal with a checkpoint.
    pub fn checkpoint(&mut self, node: usize) {
        self.flush(node);
        let TestNode { env, shards, journal, .. } = &mut self.nodes[node];
        journal.clear();
        shards.checkpoint(env);
        self.run_until_idle();
    }

    pub fn cut_link(&mut self, one: usize, other: usize) {
        self.cut_links.extend([(one, other), (other, one)]);
    }

    /// Restores a link, and delivers the messages that were waiting on it.
    pub fn heal_link(&mut self, one: usize, other: usize) {
        self.cut_links.retain(|link| *link != (one, other) && *link != (other, one));
        self.run_until_idle();
    }

    /// Cuts a link, and makes `one` regard `other` as down.
    pub fn cut_and_mark_down(&mut self, one: usize, other: usize) {
        self.cut_link(one, other);
        self.nodes[one].env.peers.on_gone(placement(other).node);
        self.run_ticks(1);
    }

    /// Delivers a heartbeat from `other` to `one`.
    pub fn deliver_heartbeat(&mut self, one: usize, other: usize) {
        let (incarnation, faults) =
            (self.nodes[other].env.incarnation, self.nodes[other].shards.faults());
        let heartbeat = Heartbeat { incarnation, faults, hears_you: true, ..Heartbeat::default() };
        self.nodes[one].env.peers.on_heartbeat(placement(other).node, heartbeat);
        self.run_until_idle();
    }

    pub fn heal_and_mark_up(&mut self, one: usize, other: usize) {
        self.deliver_heartbeat(one, other);
        self.heal_link(one, other);
        self.run_ticks(30);
    }

    /// Simulates a power failure, restarts the node, and gives it the latest catalog.
    pub fn restart(&mut self, number: usize) {
        self.restart_with_stale_catalog(number);
        self.publish_catalog(&[number]);
    }

    /// Like [`Self::restart`], but the node keeps the catalog that it had before.
    pub fn restart_with_stale_catalog(&mut self, number: usize) {
        let node = &mut self.nodes[number];
        let mut recovered = RecoveredState::default();
        node.journal.iter().for_each(|record| recovered.replay(record.clone()).unwrap());
        node.env = new_env(number, node.env.incarnation.0 + 1, node.directory.table());
        node.shards = LocalShards::open(recovered.copies.into_values(), &mut node.env).unwrap();
        node.shards.apply_catalog(&node.catalog, &mut node.env).unwrap();
        (node.unsynced, node.is_disk_stalled) = (Vec::new(), false);
        node.stalled_writes.clear();
        let info = node_info(number, node.env.incarnation.0);
        self.commit(command::Kind::Announce(Announce { info, ..Announce::default() }));
    }

    /// Advances time by `ticks`, and runs until idle after each.
    pub fn run_ticks(&mut self, ticks: u64) {
        for _ in 0..ticks {
            for TestNode { env, shards, catalog, .. } in &mut self.nodes {
                (env.now, env.is_tick) = (env.now + Ticks(1), true);
                shards.tick(catalog, env).unwrap();
                env.peers.set_own_health(false, shards.faults());
            }
            self.run_until_idle();
        }
    }

    /// Advances time by a long interval in a single tick.
    pub fn skip_time(&mut self, time: Duration) {
        self.nodes.iter_mut().for_each(|node| node.env.now = node.env.now + Ticks::at_least(time));
        self.run_ticks(1);
    }

    /// Sends operations to a node, addressed to the term in that node's catalog. Returns the
    /// request.
    pub fn send(&mut self, node: usize, operations: Vec<Operation>) -> ForwardRequest {
        let request = self.new_request(PARTITION, operations);
        self.retry(node, &request)
    }

    /// Returns a request with the next request ids, and without a term.
    pub fn new_request(
        &mut self,
        partition: PartitionId,
        operations: Vec<Operation>,
    ) -> ForwardRequest {
        let origin = RequestOrigin {
            node: CLIENT,
            incarnation: Incarnation(1),
            oldest_open: self.oldest_open,
        };
        let number = self.next_number;
        self.next_number += operations.len() as u64;
        ForwardRequest { partition, origin, number, operations, ..ForwardRequest::default() }
    }

    /// Sends another attempt with the same request id, addressed to the term in the node's catalog.
    pub fn retry(&mut self, node: usize, first: &ForwardRequest) -> ForwardRequest {
        let attempt = ForwardRequest {
            term: self.nodes[node].catalog.shard(PARTITION).unwrap().term,
            ..first.clone()
        };
        self.deliver_request(node, attempt.clone());
        attempt
    }

    /// Delivers an attempt unchanged.
    pub fn deliver_request(&mut self, node: usize, attempt: ForwardRequest) {
        self.submit_request(node, attempt);
        self.run_until_idle();
    }

    /// Like [`Self::deliver_request`], but runs no turn.
    pub fn submit_request(&mut self, node: usize, attempt: ForwardRequest) {
        self.replies.remove(&attempt.number);
        let TestNode { env, shards, .. } = &mut self.nodes[node];
        shards.on_forward_request(attempt, env);
    }

    pub fn outcomes(&self, request: &ForwardRequest) -> Option<&[Outcome]> {
        self.replies.get(&request.number).map(Vec::as_slice)
    }

    /// Returns the stamp of each write in the reply to a write or a transaction.
    pub fn stamps(&self, request: &ForwardRequest) -> Vec<Stamp> {
        let outcomes = match self.outcomes(request).unwrap() {
            [Outcome { kind: Some(outcome::Kind::TransactionResult(result)) }] => &result.outcomes,
            outcomes => outcomes,
        };
        let stamp = |outcome: &Outcome| match &outcome.kind {
            Some(outcome::Kind::Written(written)) => written.stamp,
            _ => None,
        };
        outcomes.iter().filter_map(stamp).collect()
    }

    /// Returns the keys in a node's table of a partition.
    pub fn keys(&self, node: usize, partition: PartitionId) -> Vec<Bytes> {
        let header = self.nodes[node].journal.iter().rev().find_map(|record| match &record.kind {
            Some(record::Kind::CopyHeader(header)) if header.partition == partition => Some(header),
            _ => None,
        });
        let store = Store::new(&self.nodes[node].env.table, header.unwrap().store);
        store.range(key::range_from(Bytes::new())).map(|row| row.unwrap().0).collect()
    }

    /// Describes the reply to a request, in a word or two for each outcome. Returns "waiting" if
    /// there is no reply yet, and an empty string if the node asked for a retry.
    pub fn reply_to(&self, request: &ForwardRequest) -> String {
        self.outcomes(request).map_or("waiting".to_owned(), |outcomes| describe_all(outcomes, ", "))
    }

    /// Sends one operation, runs until idle, and describes the reply.
    pub fn execute(&mut self, node: usize, operation: Operation) -> String {
        let request = self.send(node, vec![operation]);
        self.reply_to(&request)
    }

    /// Reads a document from a node's own copy, whatever its role.
    pub fn read_local(&mut self, node: usize, id: &str) -> String {
        let request = ForwardRequest {
            partition: PARTITION,
            number: u64::MAX,
            mode: forward_request::Mode::Local.into(),
            operations: vec![get(id)],
            origin: RequestOrigin { node: CLIENT, ..RequestOrigin::default() },
            ..ForwardRequest::default()
        };
        self.deliver_request(node, request.clone());
        self.reply_to(&request)
    }

    /// Runs turns and delivers messages until nothing more happens. No time passes.
    pub fn run_until_idle(&mut self) {
        loop {
            let busy = [A, B, C].map(|node| self.turn(node));
            let arrives = |(from, to, message): &mut (usize, usize, Kind)| {
                !self.cut_links.contains(&(*from, *to)) && !(self.is_delayed)(*to, message)
            };
            let arrived: Vec<_> = self.in_flight.extract_if(.., arrives).collect();
            if arrived.is_empty() && busy == [false; 3] {
                return;
            }
            arrived
                .into_iter()
                .for_each(|(from, to, message)| self.deliver_message(from, to, message));
        }
    }

    /// Delivers a message, even across a cut link.
    pub fn deliver_message(&mut self, from: usize, to: usize, message: Kind) {
        self.delivered.push(message.clone());
        let TestNode { env, shards, .. } = &mut self.nodes[to];
        match message {
            Kind::ParticipantRequest(_)
            | Kind::ParticipantReply(_)
            | Kind::DecisionQuery(_)
            | Kind::Relay(_) => shards.on_sequencer_message(placement(from).node, message, env),
            Kind::Replicate(it) => shards.on_replicate(placement(from).node, it, env),
            Kind::Ack(it) => shards.on_ack(&it, env),
            Kind::PullRows(it) => shards.on_pull_rows(it),
            Kind::RowChunk(it) => shards.on_row_chunk(it, env),
            Kind::LogQuery(it) => shards.on_log_query(placement(from).node, it, env),
            Kind::LogReport(it) => shards.on_log_report(it),
            Kind::RowRequest(it) => shards.on_row_request(placement(from).node, it),
            Kind::RowReply(it) => shards.on_row_reply(it, env),
            other => panic!("a shard sent {other:?}"),
        }
    }

    /// Runs one turn on a node and carries out its effects. Returns whether its disk did any work.
    pub fn turn(&mut self, number: usize) -> bool {
        let TestNode {
            env,
            shards,
            catalog,
            journal,
            unsynced,
            is_disk_stalled,
            is_table_stalled,
            stalled_writes,
            owners,
            search_events,
            ..
        } = &mut self.nodes[number];
        shards.advance(catalog, env).unwrap();
        env.is_tick = false;
        for proposal in env.take_proposals() {
            match proposal {
                command::Kind::Reconfigure(change) => self.proposals.push(change),
                command::Kind::InferFields(fields) => self.proposed_fields.push(fields),
                command::Kind::SplitReport(_) | command::Kind::Unseal(_) => {
                    self.split_proposals.push(proposal)
                }
                other => panic!("a shard proposed {other:?}"),
            }
        }

        self.in_flight.extend(env.take_loopback().into_iter().map(|it| (number, number, it)));
        let effects = env.take_effects();
        search_events.extend(effects.search_events);
        for (to, message) in effects.messages {
            match message {
                Kind::ForwardReply(reply) => {
                    drop(self.replies.insert(reply.number, reply.outcomes))
                }
                message => self.in_flight.push((number, to.0 as usize - 1, message)),
            }
        }

        unsynced.extend(effects.disk.journal);
        let syncs: Vec<_> = unsynced.extract_if(.., |_| !*is_disk_stalled).collect();
        let is_busy = !syncs.is_empty()
            || !effects.disk.table.is_empty()
            || !effects.disk.prefetches.is_empty()
            || !effects.machine_messages.is_empty();
        for job in effects.disk.prefetches {
            let partition = job.partition;
            job.run().unwrap();
            env.disk.on_event(&DiskEvent::Prefetched(partition));
            shards.activate(partition);
        }
        for (_, message) in effects.machine_messages {
            let MachineMessage::ChildCopy(child) = message else {
                panic!("a shard sent {message:?}")
            };
            shards.on_child_copy(child, catalog, env).unwrap();
        }
        for JournalJob { ticket, records, .. } in syncs {
            journal.extend(records);
            env.disk.on_event(&DiskEvent::Synced(ticket));
        }
        for job in std::mem::take(stalled_writes).into_iter().chain(effects.disk.table) {
            match job {
                TableJob::Write(..) | TableJob::Flush(_) if *is_table_stalled => {
                    stalled_writes.push(job)
                }
                TableJob::DiscardRows(store, keys) => {
                    block_on(Store::new(&env.table, store).discard(&keys)).unwrap()
                }
                TableJob::Write(ticket, writes) => {
                    for StoreWrite { store, rows, summary } in writes {
                        Store::new(&env.table, store).write(rows, summary.as_ref());
                    }
                    env.disk.on_event(&DiskEvent::Written(ticket));
                }
                TableJob::Flush(ticket) => {
                    block_on(env.table.flush()).unwrap();
                    env.disk.on_event(&DiskEvent::Flushed(ticket));
                }
                TableJob::Repair { store, key, value } => {
                    Store::new(&env.table, store).repair(&key, value).unwrap()
                }
                TableJob::Claim(store) => owners.claim(store),
                TableJob::RepairTable => block_on(owners.repair_table(&env.table)).unwrap(),
                TableJob::RemoveOrphans => unreachable!("only the control machine asks for this"),
                TableJob::Create(store) => {
                    block_on(Store::purge(&env.table, &[store])).unwrap();
                    owners.claim(store);
                }
                TableJob::Purge(store) => {
                    block_on(Store::purge(&env.table, &[store])).unwrap();
                    owners.release(store);
                }
            }
        }
        is_busy
    }
}

fn describe_all(outcomes: &[Outcome], separator: &str) -> String {
    outcomes.iter().map(describe).collect::<Vec<_>>().join(separator)
}

fn describe(outcome: &Outcome) -> String {
    match outcome.kind.as_ref().unwrap() {
        outcome::Kind::Written(written) => format!("wrote {}", written.version.unwrap()),
        outcome::Kind::Found(found) => format!("found {}", found.document.version),
        outcome::Kind::Missing(_) => "missing".to_owned(),
        outcome::Kind::TransactionResult(result) => {
            let suffix = if result.may_be_unapplied() { ", unconfirmed" } else { "" };
            describe_all(&result.outcomes, " + ") + suffix
        }
        outcome::Kind::Changes(page) => {
            let changes: Vec<String> = page.changes.iter().map(describe_change).collect();
            format!("[{}]", changes.join(" "))
        }
        outcome::Kind::ItemRejected(rejected) => format!("item {} refused", rejected.item),
        outcome::Kind::Rejected(Rejection { reason: Some(reason) }) => match reason {
            rejection::Reason::Damaged(message) => message.clone(),
            rejection::Reason::ShardUnavailable(_) => "unavailable".to_owned(),
            rejection::Reason::CursorExpired(_) => "cursor expired".to_owned(),
            _ => "refused".to_owned(),
        },
        _ => "refused".to_owned(),
    }
}

/// Describes a change as its id and version, after a minus sign if it is a delete.
fn describe_change(change: &DocumentChange) -> String {
    let document = Document::decode(change.document.clone()).unwrap();
    let sign = if document.source.is_some() { "" } else { "-" };
    format!("{sign}{}{}", key::id_and_type(&change.key).unwrap().0, document.version)
}

fn node_info(node: usize, incarnation: u64) -> NodeInfo {
    NodeInfo {
        id: placement(node).node,
        name: node.to_string(),
        incarnation: Incarnation(incarnation),
        ..NodeInfo::default()
    }
}

fn operation(id: &str, action: operation::Action) -> Operation {
    Operation { id: id.into(), action: Some(action), ..Operation::default() }
}

pub fn get(id: &str) -> Operation {
    operation(id, operation::Action::Get(Get::default()))
}

pub fn put(id: &str) -> Operation {
    put_source(id, "{}")
}

pub fn put_source(id: &str, source: &'static str) -> Operation {
    operation(id, operation::Action::Index(source.into()))
}

pub fn delete(id: &str) -> Operation {
    operation(id, operation::Action::Delete(Delete {}))
}

pub fn with_condition(condition: operation::Condition, operation: Operation) -> Operation {
    Operation { condition: Some(condition), ..operation }
}

pub fn fenced(fence: u64, operation: Operation) -> Operation {
    Operation { fence: Some(FencingToken(fence)), ..operation }
}
