//! Tests one of three voters, which has just restarted and may have lost the end of its journal.

use pawl_proto::peer_message::Kind;
use pawl_proto::*;
use prost::Message as _;
use raft::eraftpb::{self, ConfState, Message, MessageType, Snapshot};

use super::Consensus;
use crate::consensus::admission::Admission;
use crate::env::Env;
use crate::limits::Sizes;
use crate::storage::raft_log::{decode, encode};
use crate::storage::{DiskEvent, JournalJob, RaftLog, memory_table};
use crate::timing::{PEER_TIMEOUT, REJOIN_TIMEOUT, Ticks};

const ME: NodeId = NodeId(1);
const B: NodeId = NodeId(2);
const C: NodeId = NodeId(3);
const INCARNATION: Incarnation = Incarnation(7);
/// The term and index of this node's last entry.
const OWN_LOG_END: RaftPosition = RaftPosition { term: 2, index: 10 };
const LONGER_LOG_END: RaftPosition = RaftPosition { term: 2, index: 12 };

struct Voter {
    env: Env,
    consensus: Consensus,
}

impl Voter {
    fn new() -> Self {
        let member = |id: NodeId| Member {
            info: NodeInfo {
                id,
                name: id.0.to_string(),
                transport_address: id.0.to_string(),
                ..NodeInfo::default()
            },
            leaving: false,
        };
        let state =
            MetaSnapshot { members: [ME, B, C].map(member).into(), ..MetaSnapshot::default() };
        let mut record = Consensus::initial_record(
            ME,
            OWN_LOG_END.index,
            OWN_LOG_END.term,
            state.encode_to_vec().into(),
        );
        let mut snapshot: Snapshot = decode(record.snapshot.as_ref().unwrap()).unwrap();
        snapshot.mut_metadata().set_conf_state(ConfState::from(([ME.0, B.0, C.0], [])));
        record.snapshot = Some(encode(&snapshot));
        let mut log = RaftLog::default();
        log.replay(&record).unwrap();
        let mut env = Env::for_test((ME, INCARNATION), 0, Sizes::default(), memory_table());
        env.peers.track([(B, "b"), (C, "c")].into_iter());
        Self { consensus: Consensus::open(log, &mut env).unwrap(), env }
    }

    /// A voter that has heard from both peers, whose logs match its own.
    fn with_peers_heard() -> Self {
        let mut voter = Self::new();
        [B, C].into_iter().for_each(|node| {
            voter.receive_heartbeat(node, OWN_LOG_END.term, OWN_LOG_END, OWN_LOG_END)
        });
        voter
    }

    fn receive_heartbeat(
        &mut self,
        from: NodeId,
        term: u64,
        committed: RaftPosition,
        last: RaftPosition,
    ) {
        self.env.peers.on_heartbeat(
            from,
            Heartbeat { incarnation: Incarnation(1), hears_you: true, ..Heartbeat::default() },
        );
        let status = RaftStatus { term, committed, last: Some(last) };
        self.consensus.on_status(from, Incarnation(1), status, &self.env.peers);
    }

    /// Returns the messages that the node sends.
    fn run_until_idle(&mut self) -> Vec<Message> {
        let mut sent = Vec::new();
        for _ in 0..3 {
            self.consensus.advance(&mut self.env).unwrap();
            let effects = self.env.take_effects();
            for JournalJob { ticket, .. } in effects.disk.journal {
                self.env.disk.on_event(&DiskEvent::Synced(ticket));
            }
            for (_, message) in effects.messages {
                let Kind::Raft(message) = message else { panic!("Raft sent {message:?}") };
                sent.push(decode(&message.encoded).unwrap());
            }
        }
        sent
    }

    fn run_ticks(&mut self, ticks: u64) -> Vec<Message> {
        let tick = |_| {
            self.env.now = self.env.now + Ticks(1);
            self.consensus.tick(&mut self.env);
            self.run_until_idle()
        };
        (0..ticks).flat_map(tick).collect()
    }

    fn receive_between(
        &mut self,
        from_incarnation: Incarnation,
        to_incarnation: Incarnation,
        message: &Message,
    ) -> Vec<Message> {
        let wrapped = RaftMessage {
            encoded: encode(message),
            from_incarnation,
            to_incarnation,
            is_unsynced_ack: false,
        };
        self.consensus.on_message(NodeId(message.from), &wrapped, &self.env);
        self.run_until_idle()
    }

    fn receive(&mut self, message: &Message) -> Vec<Message> {
        self.receive_between(Incarnation(1), INCARNATION, message)
    }

    fn votes_for(&mut self, term: u64, last: RaftPosition) -> bool {
        let request = Message {
            log_term: last.term,
            index: last.index,
            ..message(MessageType::MsgRequestVote, C, term)
        };
        self.receive(&request).iter().any(|reply| !reply.reject)
    }
}

fn message(msg_type: MessageType, from: NodeId, term: u64) -> Message {
    Message { msg_type, from: from.0, to: ME.0, term, ..Message::default() }
}

#[test]
fn it_does_not_participate_until_every_member_is_heard_or_down() {
    let mut voter = Voter::new();
    voter.receive_heartbeat(C, OWN_LOG_END.term, OWN_LOG_END, OWN_LOG_END);
    assert!(!voter.votes_for(3, OWN_LOG_END) && voter.run_ticks(40).is_empty());
    voter.env.peers.on_gone(B);
    voter.run_ticks(1);
    assert!(voter.votes_for(3, OWN_LOG_END));
}

/// B may be up, but still sending on a dead connection to this node's previous incarnation.
#[test]
fn it_waits_for_a_silent_member_until_that_must_have_reconnected() {
    let mut voter = Voter::new();
    voter.receive_heartbeat(C, OWN_LOG_END.term, OWN_LOG_END, OWN_LOG_END);
    voter.env.peers.tick(PEER_TIMEOUT);
    voter.run_ticks(1);
    assert!(voter.env.peers.is_down(B) && !voter.votes_for(3, OWN_LOG_END));
    voter.env.peers.tick(PEER_TIMEOUT + REJOIN_TIMEOUT);
    voter.run_ticks(1);
    assert!(voter.votes_for(3, OWN_LOG_END));
}

#[test]
fn it_gives_no_vote_in_a_term_that_it_may_have_voted_in() {
    let mut voter = Voter::with_peers_heard();
    assert!(voter.votes_for(3, OWN_LOG_END));
    let mut voter = Voter::new();
    [B, C].into_iter().for_each(|node| voter.receive_heartbeat(node, 3, OWN_LOG_END, OWN_LOG_END));
    assert!(!voter.votes_for(3, OWN_LOG_END) && voter.votes_for(4, OWN_LOG_END));
}

#[test]
fn it_helps_no_leader_of_a_term_before_the_highest_that_it_has_heard_of() {
    let entries = vec![eraftpb::Entry { term: 2, index: 11, ..Default::default() }].into();
    let append =
        Message { log_term: 2, index: 10, entries, ..message(MessageType::MsgAppend, C, 2) };
    let acknowledges =
        |voter: &mut Voter| voter.receive(&append).iter().any(|reply| reply.index == 11);
    let mut voter = Voter::with_peers_heard();
    voter.receive_heartbeat(B, 3, OWN_LOG_END, OWN_LOG_END);
    assert!(!acknowledges(&mut voter) && acknowledges(&mut Voter::with_peers_heard()));
}

#[test]
fn it_supports_no_log_behind_that_of_a_voter_that_could_lead() {
    let mut voter = Voter::new();
    voter.receive_heartbeat(B, OWN_LOG_END.term, OWN_LOG_END, LONGER_LOG_END);
    voter.receive_heartbeat(C, OWN_LOG_END.term, OWN_LOG_END, OWN_LOG_END);
    assert!(!voter.votes_for(3, OWN_LOG_END) && voter.run_ticks(40).is_empty());
    voter.env.peers.on_gone(B);
    assert!(!voter.run_ticks(40).is_empty() && voter.votes_for(3, OWN_LOG_END));
}

#[test]
fn it_never_supports_a_log_that_lacks_what_was_known_to_be_committed() {
    let mut voter = Voter::new();
    voter.receive_heartbeat(B, OWN_LOG_END.term, LONGER_LOG_END, LONGER_LOG_END);
    voter.receive_heartbeat(C, OWN_LOG_END.term, OWN_LOG_END, OWN_LOG_END);
    voter.env.peers.on_gone(B);
    assert!(!voter.votes_for(3, OWN_LOG_END) && voter.votes_for(3, LONGER_LOG_END));
}

/// Raft panics on a commit index beyond the log.
#[test]
fn a_heartbeat_for_an_earlier_incarnation_or_another_member_commits_nothing() {
    let mut voter = Voter::with_peers_heard();
    let heartbeat =
        Message { commit: LONGER_LOG_END.index, ..message(MessageType::MsgHeartbeat, B, 2) };
    assert_eq!(voter.receive_between(Incarnation(1), Incarnation(6), &heartbeat).len(), 1);
    assert_eq!(voter.receive(&Message { to: 99, ..heartbeat }), []);
    assert_eq!(voter.consensus.status().committed, OWN_LOG_END);
}

#[test]
fn a_leader_sends_a_restarted_follower_what_it_had_acknowledged_and_lost() {
    let mut voter = Voter::with_peers_heard();
    voter.run_ticks(3);
    voter.receive(&message(MessageType::MsgRequestPreVoteResponse, B, 3));
    voter.receive(&message(MessageType::MsgRequestVoteResponse, B, 3));
    let acknowledgement = Message { index: 11, ..message(MessageType::MsgAppendResponse, B, 3) };
    voter.receive(&acknowledgement);
    assert!(voter.consensus.leader_term().is_some());

    let probe = voter.receive_between(
        Incarnation(2),
        INCARNATION,
        &message(MessageType::MsgHeartbeatResponse, B, 3),
    );
    assert_eq!(
        probe.iter().map(|it| (it.msg_type, it.index)).collect::<Vec<_>>(),
        [(MessageType::MsgAppend, 11)]
    );
    // A delayed acknowledgement from the previous incarnation must be ignored.
    voter.receive(&acknowledgement);
    let rejection = Message { reject: true, reject_hint: 10, log_term: 2, ..acknowledgement };
    let resent = voter.receive_between(Incarnation(2), INCARNATION, &rejection);
    assert!(resent.iter().flat_map(|it| &it.entries).any(|entry| entry.index == 11));
}

/// The receiving node may have been paused, and so still consider the old member up.
#[test]
fn a_wiped_node_replaces_the_member_with_its_name_and_address_at_once() {
    let Voter { mut env, consensus } = Voter::with_peers_heard();
    let catalog = &consensus.state.catalog;
    for (address, proposals) in [("2", 1), ("elsewhere", 0)] {
        let info = NodeInfo {
            id: NodeId(9),
            transport_address: address.into(),
            ..catalog.members[&B].info.clone()
        };
        Admission::on_announce(Announce { info, ..Announce::default() }, catalog, &mut env);
        assert_eq!(env.take_proposals().len(), proposals);
    }
}
