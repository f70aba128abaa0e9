//! One shard on a few nodes, with the network, the disks and Raft in the test's hands.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::executor::block_on;
pub use pawl_proto::copy_fault::Kind as Fault;
use pawl_proto::peer_message::Kind;
use pawl_proto::reconfigure::Step;
use pawl_proto::*;
use prost::Message;

use crate::limits::Sizes;
use crate::machine::Env;
use crate::meta::{Catalog, State};
use crate::shard::Shards;
use crate::storage::{DiskEvent, JournalJob, MemoryFolder, Recovered, Store, Table, TableJob};
use crate::timing::Ticks;

pub const A: usize = 0;
pub const B: usize = 1;
pub const C: usize = 2;
const CLIENT: NodeId = NodeId(99);
const LANE: Lane = Lane { index: IndexId(1), shard: Some(0) };

pub struct Node {
    pub env: Env,
    pub shards: Shards,
    catalog: Arc<Catalog>,
    /// Holds the table.
    pub folder: Arc<MemoryFolder>,
    /// What is durable.
    pub journal: Vec<Record>,
    unsynced: Vec<JournalJob>,
    /// While this is set, nothing that it journals becomes durable.
    pub is_disk_stalled: bool,
}

pub struct Rig {
    pub nodes: Vec<Node>,
    pub state: State,
    /// Messages between these nodes, either way, wait in `wire`.
    cuts: BTreeSet<(usize, usize)>,
    pub wire: Vec<(usize, usize, Kind)>,
    /// What primaries have asked of Raft, which does nothing until it is told to.
    pub proposals: Vec<Reconfigure>,
    pub proposed_fields: Vec<Infer>,
    answers: BTreeMap<u64, Vec<Outcome>>,
    next_number: u64,
    /// The mark that the client's requests carry.
    pub oldest_open: u64,
}

pub fn placement(node: usize) -> Placement {
    Placement { copy: CopyId(node as u64 + 1), node: NodeId(node as u64 + 1) }
}

fn new_env(node: usize, boot: u64, table: Arc<Table>) -> Env {
    // Every row is a chunk of its own, and every entry a batch.
    let sizes = Sizes { feed_bytes: 1, batch_bytes: 1, ..Sizes::default() };
    let mut env = Env::new((placement(node).node, Boot(boot)), boot, sizes, table, Arc::default());
    env.peers.track([A, B, C].into_iter().map(|node| placement(node).node));
    env
}

impl Rig {
    /// Three copies, with the primary on A. No write waits for new fields.
    pub fn new(in_sync: &[usize]) -> Self {
        Self::with_mapping(in_sync, r#"{"enabled":false}"#)
    }

    pub fn with_mapping(in_sync: &[usize], mapping: &'static str) -> Self {
        let shard = Shard {
            config: 1,
            term: Term(1),
            primary: placement(A),
            primary_boot: Boot(1),
            assigned: [A, B, C].map(placement).into(),
            in_sync: in_sync.iter().copied().map(placement).collect(),
            resigned: false,
        };
        let member = |node| Member { profile: profile(node, 1), leaving: false };
        let index = Index {
            id: LANE.index,
            shards: vec![shard],
            mapping: mapping.into(),
            ..Index::default()
        };
        let snapshot = MetaSnapshot {
            members: [A, B, C].map(member).into(),
            indices: vec![index],
            ..MetaSnapshot::default()
        };
        let mut state = State::default();
        state.restore(&snapshot.encode_to_vec()).unwrap();
        let node = |(node, folder): (usize, Arc<MemoryFolder>)| Node {
            env: new_env(node, 1, folder.table()),
            folder,
            shards: Shards::default(),
            catalog: state.catalog.clone(),
            journal: Vec::new(),
            unsynced: Vec::new(),
            is_disk_stalled: false,
        };
        let mut rig = Self {
            nodes: [A, B, C].map(|it| node((it, Arc::default()))).into(),
            state,
            cuts: BTreeSet::new(),
            wire: Vec::new(),
            proposals: Vec::new(),
            proposed_fields: Vec::new(),
            answers: BTreeMap::new(),
            next_number: 0,
            oldest_open: 0,
        };
        // The nodes are members before the index is made.
        let mut members = State::default();
        members.restore(&MetaSnapshot { indices: Vec::new(), ..snapshot }.encode_to_vec()).unwrap();
        rig.nodes
            .iter_mut()
            .for_each(|node| node.shards.configure(&members.catalog, &mut node.env).unwrap());
        rig.tell(&[A, B, C]);
        rig
    }

    pub fn shard(&self) -> &Shard {
        self.state.catalog.shard(LANE).unwrap()
    }

    pub fn in_sync(&self) -> BTreeSet<usize> {
        self.shard().in_sync.iter().map(|it| it.node.0 as usize - 1).collect()
    }

    /// Has Raft commit a command. No node hears of it until it is told.
    pub fn commit(&mut self, command: command::Kind) {
        let data = Command::from(command).encode_to_vec().into();
        self.state.apply(&raft::eraftpb::Entry { data, ..Default::default() }).unwrap();
    }

    pub fn commit_proposals(&mut self) {
        std::mem::take(&mut self.proposals)
            .into_iter()
            .for_each(|it| self.commit(command::Kind::Reconfigure(it)));
    }

    pub fn reconfigure(&mut self, step: Step) {
        let change = Reconfigure { lane: LANE, config: self.shard().config, step: Some(step) };
        self.commit(command::Kind::Reconfigure(change));
    }

    /// Commits a promotion, and tells only the new primary.
    pub fn promote(&mut self, node: usize) {
        self.promote_unsettled(node);
        self.settle();
    }

    /// The same, but nothing follows from it yet.
    pub fn promote_unsettled(&mut self, node: usize) {
        self.reconfigure(Step::Promote(Promote {
            copy: placement(node).copy,
            boot: self.nodes[node].env.boot,
        }));
        self.show_catalog(node);
    }

    /// Shows these nodes the metadata.
    pub fn tell(&mut self, nodes: &[usize]) {
        nodes.iter().for_each(|node| self.show_catalog(*node));
        self.settle();
    }

    fn show_catalog(&mut self, node: usize) {
        let Node { env, shards, catalog, .. } = &mut self.nodes[node];
        *catalog = self.state.catalog.clone();
        shards.configure(catalog, env).unwrap();
    }

    /// Does to the shard what a salvage does that keeps these copies.
    pub fn salvage(&mut self, in_sync: &[usize]) {
        let mut snapshot = self.state.to_snapshot();
        let shard = &mut snapshot.indices[0].shards[0];
        shard.term.0 += 1 << 32;
        shard.in_sync = in_sync.iter().copied().map(placement).collect();
        self.state.restore(&snapshot.encode_to_vec()).unwrap();
    }

    /// What a node's heartbeats say of its copy.
    pub fn fault(&self, node: usize) -> Option<Fault> {
        self.nodes[node].shards.faults().first().map(CopyFault::kind)
    }

    pub fn flush(&self, node: usize) {
        block_on(self.nodes[node].env.table.flush()).unwrap();
    }

    /// Replaces a node's journal with a checkpoint.
    pub fn checkpoint(&mut self, node: usize) {
        self.flush(node);
        let Node { env, shards, journal, .. } = &mut self.nodes[node];
        journal.clear();
        shards.checkpoint(env);
        self.settle();
    }

    pub fn cut(&mut self, one: usize, other: usize) {
        self.cuts.extend([(one, other), (other, one)]);
    }

    /// Mends a link. What waited for it is delivered.
    pub fn mend(&mut self, one: usize, other: usize) {
        self.cuts.retain(|cut| *cut != (one, other) && *cut != (other, one));
        self.settle();
    }

    /// Cuts a link, and has `one` notice.
    pub fn lose_sight(&mut self, one: usize, other: usize) {
        self.cut(one, other);
        self.nodes[one].env.peers.on_gone(placement(other).node);
        self.pass(1);
    }

    /// Gives `one` a heartbeat of `other`.
    pub fn hear(&mut self, one: usize, other: usize) {
        let (boot, faults) = (self.nodes[other].env.boot, self.nodes[other].shards.faults());
        let heartbeat = Heartbeat { boot, faults, hears_you: true, ..Heartbeat::default() };
        self.nodes[one].env.peers.on_heartbeat(placement(other).node, heartbeat);
        self.settle();
    }

    pub fn regain_sight(&mut self, one: usize, other: usize) {
        self.hear(one, other);
        self.mend(one, other);
        self.pass(30);
    }

    /// Cuts the power, starts the node again, and lets it catch up with the metadata.
    pub fn restart(&mut self, number: usize) {
        self.restart_uninformed(number);
        self.tell(&[number]);
    }

    /// The same, but the node has only the metadata that it had before.
    pub fn restart_uninformed(&mut self, number: usize) {
        let node = &mut self.nodes[number];
        let mut recovered = Recovered::default();
        node.journal.iter().for_each(|record| recovered.replay(record.clone()).unwrap());
        node.env = new_env(number, node.env.boot.0 + 1, node.folder.table());
        node.shards = Shards::open(recovered.copies.into_values(), &mut node.env).unwrap();
        node.shards.configure(&node.catalog, &mut node.env).unwrap();
        (node.unsynced, node.is_disk_stalled) = (Vec::new(), false);
        let profile = profile(number, node.env.boot.0);
        self.commit(command::Kind::Announce(Announce { profile, ..Announce::default() }));
    }

    /// Lets ticks pass.
    pub fn pass(&mut self, ticks: u64) {
        for _ in 0..ticks {
            for Node { env, shards, catalog, .. } in &mut self.nodes {
                (env.now, env.is_tick) = (env.now + Ticks(1), true);
                shards.tick(catalog, env).unwrap();
                env.peers.report(false, shards.faults());
            }
            self.settle();
        }
    }

    /// Lets a long time pass in one tick.
    pub fn skip(&mut self, time: Duration) {
        self.nodes.iter_mut().for_each(|node| node.env.now = node.env.now + Ticks::covering(time));
        self.pass(1);
    }

    /// Sends operations to a node, for the term that it last heard of. Returns the attempt.
    pub fn send(&mut self, node: usize, operations: Vec<Operation>) -> Forward {
        let origin = Origin { node: CLIENT, boot: Boot(1), oldest_open: self.oldest_open };
        let number = self.next_number;
        self.next_number += operations.len() as u64;
        self.retry(node, &Forward { lane: LANE, origin, number, operations, ..Forward::default() })
    }

    /// Makes another attempt under the same request id.
    pub fn retry(&mut self, node: usize, first: &Forward) -> Forward {
        let attempt =
            Forward { term: self.nodes[node].catalog.shard(LANE).unwrap().term, ..first.clone() };
        self.deliver(node, attempt.clone());
        attempt
    }

    /// Delivers an attempt as it is.
    pub fn deliver(&mut self, node: usize, attempt: Forward) {
        self.answers.remove(&attempt.number);
        let Node { env, shards, .. } = &mut self.nodes[node];
        shards.on_forward(attempt, env).unwrap();
        self.settle();
    }

    /// The answer so far, in a word or two for each operation.
    pub fn answer(&self, request: &Forward) -> String {
        let word = |outcome: &Outcome| match outcome.kind.as_ref().unwrap() {
            outcome::Kind::Written(written) => format!("wrote {}", written.version.unwrap()),
            outcome::Kind::Found(found) => format!("found {}", found.document.version),
            outcome::Kind::Missing(_) => "missing".to_owned(),
            outcome::Kind::Refused(Refusal { reason: Some(refusal::Reason::Damaged(what)) }) => {
                what.clone()
            }
            _ => "refused".to_owned(),
        };
        let words =
            |outcomes: &Vec<Outcome>| outcomes.iter().map(word).collect::<Vec<_>>().join(", ");
        self.answers.get(&request.number).map_or("waiting".to_owned(), words)
    }

    /// Sends one operation, and returns the answer that comes without further ado.
    pub fn ask(&mut self, node: usize, operation: Operation) -> String {
        let request = self.send(node, vec![operation]);
        self.answer(&request)
    }

    /// Reads a node's own copy.
    pub fn peek(&mut self, node: usize, id: &str) -> String {
        let request = Forward {
            lane: LANE,
            number: u64::MAX,
            mode: forward::Mode::Local.into(),
            operations: vec![get(id)],
            origin: Origin { node: CLIENT, ..Origin::default() },
            ..Forward::default()
        };
        self.deliver(node, request.clone());
        self.answer(&request)
    }

    /// Runs until nothing more happens.
    pub fn settle(&mut self) {
        loop {
            let busy = [A, B, C].map(|node| self.turn(node));
            let cuts = &self.cuts;
            let arrived: Vec<_> =
                self.wire.extract_if(.., |(from, to, _)| !cuts.contains(&(*from, *to))).collect();
            if arrived.is_empty() && busy == [false; 3] {
                return;
            }
            arrived.into_iter().for_each(|(from, to, message)| self.hand(from, to, message));
        }
    }

    /// Hands a node a message, whatever is cut.
    pub fn hand(&mut self, from: usize, to: usize, message: Kind) {
        let Node { env, shards, .. } = &mut self.nodes[to];
        match message {
            Kind::Replicate(it) => shards.on_replicate(placement(from).node, it, env),
            Kind::Ack(it) => shards.on_ack(&it, env),
            Kind::PullRows(it) => shards.on_pull(it),
            Kind::Rows(it) => shards.on_rows(it, env),
            Kind::LogQuery(it) => shards.on_log_query(placement(from).node, it, env),
            Kind::LogReport(it) => shards.on_log_report(it),
            Kind::RowRequest(it) => shards.on_row_request(placement(from).node, it, env).unwrap(),
            Kind::RowReply(it) => shards.on_row_reply(it, env),
            other => panic!("a shard sent {other:?}"),
        }
    }

    /// Returns whether the node's disk did anything.
    pub fn turn(&mut self, number: usize) -> bool {
        let Node { env, shards, catalog, journal, unsynced, is_disk_stalled, .. } =
            &mut self.nodes[number];
        shards.advance(catalog, env).unwrap();
        env.is_tick = false;
        for proposal in env.take_proposals() {
            match proposal {
                command::Kind::Reconfigure(change) => self.proposals.push(change),
                command::Kind::Infer(fields) => self.proposed_fields.push(fields),
                other => panic!("a shard proposed {other:?}"),
            }
        }
        let effects = env.take_effects();
        for (to, message) in effects.messages {
            match message {
                Kind::Answer(answer) => drop(self.answers.insert(answer.number, answer.outcomes)),
                message => self.wire.push((number, to.0 as usize - 1, message)),
            }
        }
        unsynced.extend(effects.disk.journal);
        let syncs: Vec<_> = unsynced.extract_if(.., |_| !*is_disk_stalled).collect();
        let is_busy = !syncs.is_empty() || !effects.disk.table.is_empty();
        for JournalJob { ticket, records, .. } in syncs {
            journal.extend(records);
            env.disk.on_event(&DiskEvent::Synced { ticket, size: Default::default() });
        }
        for job in effects.disk.table {
            match job {
                TableJob::Write { ticket, store, rows, summary } => {
                    Store::new(&env.table, store).write(rows, &summary);
                    env.disk.on_event(&DiskEvent::Written(ticket));
                }
                TableJob::Sync(ticket) => {
                    block_on(env.table.flush()).unwrap();
                    env.disk.on_event(&DiskEvent::Written(ticket));
                }
                TableJob::Repair { store, key, value } => {
                    Store::new(&env.table, store).repair(&key, value).unwrap()
                }
                TableJob::Discard(ranges) => block_on(env.table.discard(&ranges)).unwrap(),
                TableJob::Purge(store) => block_on(Store::purge(&env.table, &[store])).unwrap(),
            }
        }
        is_busy
    }
}

fn profile(node: usize, boot: u64) -> Profile {
    Profile {
        id: placement(node).node,
        name: node.to_string(),
        boot: Boot(boot),
        ..Profile::default()
    }
}

fn operation(id: &str, action: operation::Action) -> Operation {
    Operation { id: id.into(), action: Some(action), ..Operation::default() }
}

pub fn get(id: &str) -> Operation {
    operation(id, operation::Action::Get(Get::default()))
}

pub fn put(id: &str) -> Operation {
    store(id, "{}")
}

pub fn store(id: &str, source: &'static str) -> Operation {
    operation(id, operation::Action::Index(source.into()))
}

pub fn delete(id: &str) -> Operation {
    operation(id, operation::Action::Delete(Delete {}))
}

pub fn when(condition: operation::Condition, operation: Operation) -> Operation {
    Operation { condition: Some(condition), ..operation }
}

pub fn fenced(fence: u64, operation: Operation) -> Operation {
    Operation { fence: Some(Token(fence)), ..operation }
}
