//! Tests a group of three voters, one of which has a stalled disk.

use bytes::Bytes;
use pawl_proto::peer_message::Kind;
use pawl_proto::*;
use prost::Message as _;
use raft::eraftpb::{ConfState, Snapshot};

use super::Consensus;
use crate::env::Env;
use crate::limits::{MAX_PARTITION_BACKLOG_BYTES, Sizes};
use crate::storage::raft_log::{decode, encode};
use crate::storage::{DiskEvent, JournalTicket, RaftLog, memory_table};
use crate::timing::{HEARTBEAT_INTERVAL, Ticks};

const IDS: [NodeId; 3] = [NodeId(1), NodeId(2), NodeId(3)];
const A: usize = 0;
const B: usize = 1;
const C: usize = 2;
/// The ticks that a sync takes on a hung disk.
const HUNG_SYNC_TICKS: u64 = 1 << 40;
const LARGE_BYTES: usize = 1 << 20;

struct Node {
    env: Env,
    consensus: Consensus,
    is_disconnected: bool,
    sync_ticks: u64,
    issued: JournalTicket,
    synced: JournalTicket,
    /// The sync in progress, and when it finishes.
    syncing: Option<(JournalTicket, Ticks)>,
    received: Vec<Bytes>,
}

impl Node {
    fn new(me: NodeId) -> Self {
        let member = |id: NodeId| Member {
            info: NodeInfo { id, name: id.0.to_string(), ..NodeInfo::default() },
            leaving: false,
        };
        let state = MetaSnapshot { members: IDS.map(member).into(), ..MetaSnapshot::default() };
        let mut record = Consensus::initial_record(me, 10, 2, state.encode_to_vec().into());
        let mut snapshot: Snapshot = decode(record.snapshot.as_ref().unwrap()).unwrap();
        snapshot.mut_metadata().set_conf_state(ConfState::from((IDS.map(|id| id.0), [])));
        record.snapshot = Some(encode(&snapshot));
        let mut log = RaftLog::default();
        log.replay(&record).unwrap();
        let mut env = Env::for_test((me, Incarnation(1)), 0, Sizes::default(), memory_table());
        env.peers.track(IDS.into_iter().zip(["a", "b", "c"]));
        let mut consensus = Consensus::open(log, &mut env).unwrap();
        for other in IDS.into_iter().filter(|id| *id != me) {
            let heartbeat =
                Heartbeat { incarnation: Incarnation(1), hears_you: true, ..Heartbeat::default() };
            env.peers.on_heartbeat(other, heartbeat);
            consensus.on_status(other, Incarnation(1), consensus.status(), &env.peers);
        }
        let (issued, synced, received) = Default::default();
        let (is_disconnected, sync_ticks, syncing) = (false, 0, None);
        Self { env, consensus, is_disconnected, sync_ticks, issued, synced, syncing, received }
    }

    fn stall(&mut self, sync_ticks: u64) {
        self.sync_ticks = sync_ticks;
        self.env.peers.set_own_health(true, Vec::new());
    }

    fn turn(&mut self) -> Vec<(NodeId, Kind)> {
        self.consensus.advance(&mut self.env).unwrap();
        let (effects, now) = (self.env.take_effects(), self.env.now);
        self.issued = effects.disk.journal.last().map_or(self.issued, |job| job.ticket);
        if self.syncing.is_none() && self.synced < self.issued {
            self.syncing = Some((self.issued, now + Ticks(self.sync_ticks)));
        }
        if let Some((ticket, _)) = self.syncing.take_if(|(_, end)| *end <= now) {
            self.synced = ticket;
            self.env.disk.on_event(&DiskEvent::Synced(ticket));
        }
        effects.messages
    }
}

struct Group([Node; 3]);

impl Group {
    /// Creates a group with A as its leader.
    fn new() -> Self {
        let mut group = Self(IDS.map(Node::new));
        group.run_ticks(10);
        assert!(group.0[A].consensus.leader_term().is_some());
        group
    }

    fn run_until_idle(&mut self) {
        let mut quiet_rounds = 0;
        while quiet_rounds < 2 {
            quiet_rounds += 1;
            for from in [A, B, C] {
                for (to, message) in self.0[from].turn() {
                    let is_sent = !self.0[from].is_disconnected;
                    let to = &mut self.0[to.0 as usize - 1];
                    let Kind::Raft(message) = message else { panic!("Raft sent {message:?}") };
                    if is_sent && !to.is_disconnected {
                        to.consensus.on_message(IDS[from], &message, &to.env);
                        to.received.push(message.encoded);
                        quiet_rounds = 0;
                    }
                }
            }
        }
    }

    fn run_ticks(&mut self, ticks: u64) {
        for _ in 0..ticks {
            for Node { env, consensus, .. } in &mut self.0 {
                env.now = env.now + Ticks(1);
                consensus.tick(env);
            }
            self.run_until_idle();
        }
    }

    fn propose(&mut self, leader: usize) {
        assert!(self.0[leader].consensus.propose(command::Kind::CloseSessions(NodeId(u64::MAX))));
    }

    /// Proposes an entry of [`LARGE_BYTES`] that changes nothing.
    fn propose_large(&mut self, leader: usize) {
        let entries = vec![vec![0; LARGE_BYTES].into()];
        let command = command::Kind::LockDocuments(LockDocumentEntries {
            entries,
            ..LockDocumentEntries::default()
        });
        assert!(self.0[leader].consensus.propose(command));
    }

    /// Makes A transfer its leadership to B, by briefly stalling A's disk.
    fn transfer_leadership(&mut self) {
        let heartbeat = |disk_stalled| Heartbeat {
            incarnation: Incarnation(1),
            hears_you: true,
            disk_stalled,
            ..Heartbeat::default()
        };
        self.0[A].env.peers.on_heartbeat(IDS[C], heartbeat(true));
        self.0[A].env.peers.set_own_health(true, Vec::new());
        self.run_ticks(1);
        self.0[A].env.peers.set_own_health(false, Vec::new());
        self.run_ticks(4);
        assert!(self.0[B].consensus.leader_term().is_some());
    }

    fn applied(&self, node: usize) -> u64 {
        self.0[node].consensus.applied()
    }
}

#[test]
fn a_stalled_follower_keeps_no_resent_entries_in_memory() {
    let mut group = Group::new();
    group.0[C].stall(HUNG_SYNC_TICKS);
    group.transfer_leadership();
    for _ in 0..1000 {
        group.propose(B);
        group.run_ticks(HEARTBEAT_INTERVAL.0);
    }
    assert!(group.applied(C) + 1 >= group.applied(B));
    let retained = group.0[C].received.iter().filter(|message| !message.is_unique());
    let retained_bytes: usize = retained.map(Bytes::len).sum();
    assert!(
        retained_bytes < 1000 * 100,
        "1,000 entries keep {retained_bytes} bytes of messages alive"
    );
}

#[test]
fn reads_do_not_make_the_leader_resend_its_log_to_a_stalled_follower() {
    let mut group = Group::new();
    group.0[C].stall(HUNG_SYNC_TICKS);
    group.transfer_leadership();
    (0..5000).for_each(|_| group.propose(B));
    group.run_ticks(10);
    assert_eq!(group.applied(C), group.applied(B));
    group.0[C].received.clear();
    for _ in 0..100 {
        group.0[B].consensus.rounds.request_next();
        group.run_until_idle();
    }
    let sent: usize = group.0[C].received.iter().map(Bytes::len).sum();
    assert!(sent < 100 * 200, "100 reads in one tick sent {sent} bytes to the stalled follower");
}

#[test]
fn a_stalled_follower_that_is_a_little_behind_follows_a_new_leader() {
    let mut group = Group::new();
    group.0[C].stall(HUNG_SYNC_TICKS);
    group.propose(A);
    group.run_ticks(2);
    group.0[C].is_disconnected = true;
    (0..10).for_each(|_| group.propose(A));
    group.run_until_idle();
    assert!(group.applied(C) < group.applied(A));
    group.transfer_leadership();
    group.0[C].is_disconnected = false;
    group.propose(B);
    group.run_ticks(10);
    assert_eq!(group.applied(C), group.applied(B));
}

#[test]
fn a_slow_follower_that_the_majority_needs_acknowledges_under_a_steady_load() {
    let mut group = Group::new();
    group.0[B].is_disconnected = true;
    group.0[C].stall(80);
    let before = group.applied(A);
    for _ in 0..240 {
        group.propose(A);
        group.run_ticks(5);
    }
    let (under_load, synced) = (group.applied(A) - before, group.0[C].synced);
    group.run_ticks(200);
    assert_eq!(group.applied(A) - before, 240, "everything commits once the load stops");
    assert!(under_load > 0, "nothing committed in a minute, though C synced up to {synced:?}");
}

#[test]
fn an_unsynced_ack_commits_nothing_and_the_synced_one_does_once_the_disk_recovers() {
    let mut group = Group::new();
    group.0[B].is_disconnected = true;
    group.0[C].stall(HUNG_SYNC_TICKS);
    let before = group.applied(A);
    for _ in 0..200 {
        group.propose(A);
        group.run_ticks(1);
    }
    assert_eq!(group.0[C].consensus.status().last.unwrap().index, before + 200);
    assert_eq!(group.applied(A), before);
    (group.0[C].sync_ticks, group.0[C].syncing) = (0, None);
    group.run_ticks(10);
    assert_eq!(group.applied(A), before + 200);
}

#[test]
fn a_stalled_follower_follows_up_to_its_limit_and_catches_up_once_the_disk_recovers() {
    let mut group = Group::new();
    group.0[C].stall(HUNG_SYNC_TICKS);
    let before = group.applied(A);
    let limit = (MAX_PARTITION_BACKLOG_BYTES / LARGE_BYTES) as u64;
    for _ in 0..3 * limit {
        group.propose_large(A);
        group.run_until_idle();
    }
    group.run_ticks(10);
    assert_eq!(group.applied(A), before + 3 * limit);
    assert!((limit - 1..=limit + 1).contains(&(group.applied(C) - before)));
    (group.0[C].sync_ticks, group.0[C].syncing) = (0, None);
    group.0[C].env.peers.set_own_health(false, Vec::new());
    group.run_ticks(10);
    assert_eq!(group.applied(C), group.applied(A));
}
