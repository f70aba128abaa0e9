//! Tests the Raft state and lock documents on a leader that is the only voter.

use pawl_proto::limit_reached::Limit;
use pawl_proto::operation::{Action, Ttl};
use pawl_proto::rejection::Reason;
use pawl_proto::*;
use prost::Message;
use prost::encoding::bytes::encode as encode_field;

use crate::consensus::{Consensus, close_removed_node_sessions};
use crate::env::Env;
use crate::limits::Sizes;
use crate::locks::documents::LockDocumentPartitions;
use crate::metadata::MetaState;
use crate::storage::{DiskEvent, JournalJob, RaftLog, memory_table};
use crate::timing::{GC_DELETES, Ticks};

const ME: NodeId = NodeId(1);
const SENDER: RequestOrigin =
    RequestOrigin { node: NodeId(2), incarnation: Incarnation(1), oldest_open: 0 };
const LIMIT: usize = 10_000;

struct Leader {
    env: Env,
    consensus: Consensus,
    partitions: LockDocumentPartitions,
    next_number: u64,
    outcomes: Vec<Outcome>,
}

impl Leader {
    /// Creates a leader with the indices 1 and 2.
    fn new() -> Self {
        let index = |id: u64| Index { id: IndexId(id), name: id.to_string(), ..Index::default() };
        let member = |id: NodeId| Member {
            info: NodeInfo { id, name: id.to_string(), ..NodeInfo::default() },
            leaving: id != ME,
        };
        let snapshot = MetaSnapshot {
            members: vec![member(ME), member(SENDER.node)],
            indices: vec![index(1), index(2)],
            ..MetaSnapshot::default()
        };
        Self::open(snapshot.encode_to_vec().into(), LIMIT)
    }

    fn open(snapshot: bytes::Bytes, total_lock_document_bytes: usize) -> Self {
        let mut log = RaftLog::default();
        log.replay(&Consensus::initial_record(ME, 1, 1, snapshot)).unwrap();
        let sizes = Sizes { total_lock_document_bytes, ..Sizes::default() };
        let mut env = Env::for_test((ME, Incarnation(1)), 0, sizes, memory_table());
        let consensus = Consensus::open(log, &mut env).unwrap();
        let mut leader = Self {
            env,
            consensus,
            partitions: LockDocumentPartitions::default(),
            next_number: 0,
            outcomes: Vec::new(),
        };
        leader.run_ticks(100);
        assert!(leader.consensus.leader_term().is_some());
        leader
    }

    fn run_ticks(&mut self, ticks: u64) {
        for _ in 0..ticks {
            (self.env.now, self.env.is_tick) = (self.env.now + Ticks(1), true);
            self.env.peers.tick(self.env.now);
            self.consensus.tick(&mut self.env);
            close_removed_node_sessions(&self.consensus, &mut self.env);
            self.run_until_idle();
        }
    }

    fn run_until_idle(&mut self) {
        let Self { env, consensus, partitions, outcomes, .. } = self;
        for _ in 0..5 {
            for command in env.take_proposals() {
                consensus.propose(command);
            }
            consensus.advance(env).unwrap();
            partitions.advance(consensus, env).unwrap();
            env.is_tick = false;
            let effects = env.take_effects();
            for JournalJob { ticket, .. } in effects.disk.journal {
                env.disk.on_event(&DiskEvent::Synced(ticket));
            }
            for (_, message) in effects.messages {
                if let peer_message::Kind::ForwardReply(reply) = message {
                    outcomes.extend(reply.outcomes);
                }
            }
        }
    }

    fn commit(&mut self, command: command::Kind) {
        self.env.propose(command);
        self.run_until_idle();
    }

    /// Executes the operations as one batch, and returns for each whether the quota admitted it.
    fn execute(&mut self, index: u64, operations: Vec<Operation>) -> Vec<bool> {
        let number = self.next_number;
        self.next_number += operations.len() as u64;
        let request = ForwardRequest {
            partition: PartitionId::lock_documents(IndexId(index)),
            term: self.consensus.leader_term().unwrap(),
            origin: SENDER,
            number,
            operations,
            ..ForwardRequest::default()
        };
        self.partitions.on_forward_request(request, &self.consensus, &mut self.env).unwrap();
        self.run_until_idle();
        let is_admitted = |outcome: Outcome| match outcome.kind {
            Some(outcome::Kind::Rejected(Rejection { reason: Some(Reason::LimitReached(it)) })) => {
                assert_eq!(it.limit(), Limit::LockDocuments);
                false
            }
            Some(outcome::Kind::Rejected(rejection)) => panic!("{rejection:?}"),
            _ => true,
        };
        self.outcomes.drain(..).map(is_admitted).collect()
    }

    /// Restarts from the same state, with a different limit.
    fn reopened(&self, lock_documents_bytes: usize) -> Self {
        let reopened = Self::open(self.consensus.state.encode(), lock_documents_bytes);
        Self { next_number: self.next_number, ..reopened }
    }
}

fn operation(id: &str, action: Action) -> Operation {
    Operation { id: id.into(), action: Some(action), ..Operation::default() }
}

fn put(id: &str, bytes: usize) -> Operation {
    operation(id, Action::Index(format!(r#"{{"a":"{}"}}"#, "x".repeat(bytes)).into()))
}

fn delete(id: &str) -> Operation {
    operation(id, Action::Delete(Delete {}))
}

#[test]
fn lock_documents_are_limited_across_indices_before_they_are_applied() {
    let mut leader = Leader::new();
    assert_eq!(leader.execute(1, vec![put("a", 4000)]), [true]);
    assert_eq!(leader.execute(2, vec![put("b", 4000), put("c", 4000)]), [true, false]);
    assert_eq!(leader.execute(1, vec![delete("a")]), [true]);
    assert_eq!(leader.execute(2, vec![put("c", 4000)]), [true]);
    let counted = leader.env.budgets.lock_documents.total();
    assert_eq!(leader.reopened(LIMIT).env.budgets.lock_documents.total(), counted);
}

#[test]
fn past_the_limit_only_writes_that_do_not_grow_lock_documents_are_accepted() {
    let mut leader = Leader::new();
    let renewal = Operation { ttl: Some(Ttl::AfterMs(60_000)), ..put("leased", 10) };
    leader.execute(1, vec![renewal.clone(), put("tiny", 0), put("other", 0)]);
    let mut leader = leader.reopened(100);
    let fenced_read =
        Operation { fence: Some(FencingToken(1)), ..operation("new", Action::Get(Get::default())) };
    let keyed = Operation { idempotency: Some(Idempotency::default()), ..put("other", 0) };
    let growing = vec![put("other", 1), delete("absent"), fenced_read, keyed];
    assert_eq!(leader.execute(1, growing), [false; 4]);
    assert_eq!(leader.execute(1, vec![delete("tiny"), put("tiny", 0)]), [true, false]);
    // The document's version passes 127, and so grows by one byte.
    assert_eq!(
        leader.execute(1, vec![Operation { ttl: Some(Ttl::AfterMs(100)), ..renewal }; 200]),
        [true; 200]
    );
    leader.run_ticks(10);
    assert_eq!(leader.consensus.state.lock_documents[&IndexId(1)].applied_state.docs, 1);
}

#[test]
fn purged_tombstones_make_room_and_a_restore_is_limited_too() {
    let mut leader = Leader::new();
    let admitted = leader.execute(1, (0..30).map(|id| delete(&id.to_string())).collect());
    assert!(admitted[0] && !admitted[29]);
    let document =
        Document { source: Some(format!("{{{}}}", " ".repeat(999)).into()), ..Document::default() };
    let row = Row { value: Some(document.encode_to_vec().into()), ..Row::default() };
    let restore = operation("", Action::Restore(row.into()));
    assert_eq!(leader.execute(2, vec![restore.clone()]), [false]);
    leader.env.now = leader.env.now + Ticks::at_least(GC_DELETES);
    leader.run_ticks(2);
    assert_eq!(leader.execute(2, vec![restore]), [true]);
}

#[test]
fn the_sessions_of_a_removed_node_are_closed_and_its_late_requests_do_not_run() {
    let change = Some(admin_request::Change::PutScript(StoredScript::default()));
    let put_script = command::Kind::Admin(AdminRequest { origin: SENDER, number: 0, change });
    let action = Some(lease_request::Action::Acquire(Acquire::default()));
    let requests = vec![LeaseRequest { number: 0, action }];
    let acquire = command::Kind::Leases(LeaseRequests { origin: SENDER, requests });
    let outcome_counts = |leader: &Leader| {
        let snapshot = MetaSnapshot::decode(leader.consensus.state.encode()).unwrap();
        [
            &snapshot.sessions,
            &snapshot.leases.sessions,
            &snapshot.lock_documents[0].summary.sessions,
        ]
        .map(|senders| senders.iter().map(|it| it.outcomes.len()).sum::<usize>())
    };
    let mut leader = Leader::new();
    leader.commit(put_script.clone());
    leader.commit(acquire.clone());
    leader.execute(1, vec![put("a", 0)]);
    leader.run_ticks(25);
    assert_eq!(outcome_counts(&leader), [1; 3]);
    leader.commit(command::Kind::RemoveDrainedMember(SENDER.node));
    leader.run_ticks(25);
    assert_eq!(outcome_counts(&leader), [0; 3]);
    let mut leader = Leader { next_number: 0, ..leader.reopened(LIMIT) };
    let before = leader.consensus.state.encode();
    leader.commit(put_script);
    leader.commit(acquire);
    leader.execute(1, vec![put("a", 0)]);
    assert_eq!(leader.consensus.state.encode(), before);
}

/// Encodes a message with one extra field.
fn with_field(message: &impl Message, tag: u32, field: Vec<u8>) -> Vec<u8> {
    let mut encoded = message.encode_to_vec();
    encode_field(tag, &field, &mut encoded);
    encoded
}

#[test]
fn an_unknown_command_is_an_error_at_any_depth_and_an_empty_entry_is_not() {
    let apply = |data: Vec<u8>| {
        let entry = raft::eraftpb::Entry { index: 7, data: data.into(), ..Default::default() };
        MetaState::default().apply(&entry).map(drop).map_err(|error| error.to_string())
    };
    let command = |tag, field| with_field(&(), tag, field);
    let leases = |request| command(7, with_field(&LeaseRequests::default(), 2, request));
    let admin = |tag, field| command(2, with_field(&AdminRequest::default(), tag, field));
    for (data, what) in [
        (command(99, vec![]), "a command"),
        (admin(99, vec![]), "a change of metadata"),
        (admin(12, with_field(&AccountChange::default(), 99, vec![])), "a change of an account"),
        (command(3, with_field(&Reconfigure::default(), 99, vec![])), "a change of a shard"),
        (leases(with_field(&LeaseRequest::default(), 99, vec![])), "a lease request"),
    ] {
        let error = apply(data).unwrap_err();
        assert!(error.starts_with(&format!("Raft entry 7 holds {what} that")), "{error}");
    }
    assert_eq!(apply(Vec::new()), Ok(()));
    assert_eq!(apply(leases(LeaseRequest::default().encode_to_vec())), Ok(()));
}
