//! One of three voters, which has just started and may have lost the end of its journal.

use std::sync::Arc;

use pawl_proto::peer_message::Kind;
use pawl_proto::*;
use prost::Message as _;
use raft::eraftpb::{self, ConfState, Message, MessageType, Snapshot};

use super::raft_log::{decode, encode};
use super::{Admission, Consensus, RaftLog};
use crate::limits::Sizes;
use crate::machine::Env;
use crate::storage::{DiskEvent, JournalJob, memory_table};
use crate::timing::{REJOIN_PATIENCE, SILENCE, Ticks};

const ME: NodeId = NodeId(1);
const B: NodeId = NodeId(2);
const C: NodeId = NodeId(3);
const BOOT: Boot = Boot(7);
/// Where this node's log ends, and its term.
const OWN: RaftPosition = RaftPosition { term: 2, index: 10 };
const FURTHER: RaftPosition = RaftPosition { term: 2, index: 12 };

struct Voter {
    env: Env,
    consensus: Consensus,
}

impl Voter {
    fn new() -> Self {
        let member = |id: NodeId| Member {
            profile: Profile {
                id,
                name: id.0.to_string(),
                transport_address: id.0.to_string(),
                ..Profile::default()
            },
            leaving: false,
        };
        let state =
            MetaSnapshot { members: [ME, B, C].map(member).into(), ..MetaSnapshot::default() };
        let mut record = Consensus::genesis(ME, OWN.index, OWN.term, state.encode_to_vec().into());
        let mut snapshot: Snapshot = decode(record.snapshot.as_ref().unwrap()).unwrap();
        snapshot.mut_metadata().set_conf_state(ConfState::from(([ME.0, B.0, C.0], [])));
        record.snapshot = Some(encode(&snapshot));
        let mut log = RaftLog::default();
        log.replay(&record).unwrap();
        let mut env = Env::new((ME, BOOT), 0, Sizes::default(), memory_table(), Arc::default());
        env.peers.track([B, C].into_iter());
        Self { consensus: Consensus::open(log, &mut env).unwrap(), env }
    }

    /// Both others are where this node is.
    fn informed() -> Self {
        let mut voter = Self::new();
        [B, C].into_iter().for_each(|node| voter.hear(node, OWN.term, OWN, OWN));
        voter
    }

    fn hear(&mut self, from: NodeId, term: u64, committed: RaftPosition, last: RaftPosition) {
        self.env.peers.on_heartbeat(
            from,
            Heartbeat { boot: Boot(1), hears_you: true, ..Heartbeat::default() },
        );
        let status = RaftStatus { term, committed, last: Some(last) };
        self.consensus.on_status(from, Boot(1), status, &self.env.peers);
    }

    /// Returns all that the node sends.
    fn settle(&mut self) -> Vec<Message> {
        let mut sent = Vec::new();
        for _ in 0..3 {
            self.consensus.advance(&mut self.env).unwrap();
            let effects = self.env.take_effects();
            for JournalJob { ticket, .. } in effects.disk.journal {
                self.env.disk.on_event(&DiskEvent::Synced { ticket, size: Default::default() });
            }
            for (_, message) in effects.messages {
                let Kind::Raft(message) = message else { panic!("Raft sent {message:?}") };
                sent.push(decode(&message.encoded).unwrap());
            }
        }
        sent
    }

    fn pass(&mut self, ticks: u64) -> Vec<Message> {
        let tick = |_| {
            self.env.now = self.env.now + Ticks(1);
            self.consensus.tick(&mut self.env);
            self.settle()
        };
        (0..ticks).flat_map(tick).collect()
    }

    fn take_between(&mut self, from_boot: Boot, to_boot: Boot, message: &Message) -> Vec<Message> {
        let tagged =
            RaftMessage { encoded: encode(message), from_boot, to_boot, is_receipt: false };
        self.consensus.on_message(NodeId(message.from), &tagged, &self.env);
        self.settle()
    }

    fn take(&mut self, message: &Message) -> Vec<Message> {
        self.take_between(Boot(1), BOOT, message)
    }

    fn votes_for(&mut self, term: u64, last: RaftPosition) -> bool {
        let request = Message {
            log_term: last.term,
            index: last.index,
            ..message(MessageType::MsgRequestVote, C, term)
        };
        self.take(&request).iter().any(|answer| !answer.reject)
    }
}

fn message(msg_type: MessageType, from: NodeId, term: u64) -> Message {
    Message { msg_type, from: from.0, to: ME.0, term, ..Message::default() }
}

#[test]
fn it_takes_no_part_until_every_member_is_heard_or_down() {
    let mut voter = Voter::new();
    voter.hear(C, OWN.term, OWN, OWN);
    assert!(!voter.votes_for(3, OWN) && voter.pass(40).is_empty());
    voter.env.peers.on_gone(B);
    voter.pass(1);
    assert!(voter.votes_for(3, OWN));
}

/// B may be up, and still be sending to a connection that died with the last run.
#[test]
fn it_waits_for_a_silent_member_until_that_must_have_dialled_again() {
    let mut voter = Voter::new();
    voter.hear(C, OWN.term, OWN, OWN);
    voter.env.peers.tick(SILENCE);
    voter.pass(1);
    assert!(voter.env.peers.is_down(B) && !voter.votes_for(3, OWN));
    voter.env.peers.tick(SILENCE + REJOIN_PATIENCE);
    voter.pass(1);
    assert!(voter.votes_for(3, OWN));
}

#[test]
fn it_gives_no_vote_in_a_term_that_it_may_have_voted_in() {
    let mut voter = Voter::informed();
    assert!(voter.votes_for(3, OWN));
    let mut voter = Voter::new();
    [B, C].into_iter().for_each(|node| voter.hear(node, 3, OWN, OWN));
    assert!(!voter.votes_for(3, OWN) && voter.votes_for(4, OWN));
}

#[test]
fn it_helps_no_leader_of_a_term_before_the_highest_that_it_has_heard_of() {
    let entries = vec![eraftpb::Entry { term: 2, index: 11, ..Default::default() }].into();
    let append =
        Message { log_term: 2, index: 10, entries, ..message(MessageType::MsgAppend, C, 2) };
    let acknowledges =
        |voter: &mut Voter| voter.take(&append).iter().any(|answer| answer.index == 11);
    let mut voter = Voter::informed();
    voter.hear(B, 3, OWN, OWN);
    assert!(!acknowledges(&mut voter) && acknowledges(&mut Voter::informed()));
}

#[test]
fn it_supports_no_log_behind_that_of_a_voter_that_could_lead() {
    let mut voter = Voter::new();
    voter.hear(B, OWN.term, OWN, FURTHER);
    voter.hear(C, OWN.term, OWN, OWN);
    assert!(!voter.votes_for(3, OWN) && voter.pass(40).is_empty());
    voter.env.peers.on_gone(B);
    assert!(!voter.pass(40).is_empty() && voter.votes_for(3, OWN));
}

#[test]
fn it_never_supports_a_log_that_lacks_what_was_known_to_be_committed() {
    let mut voter = Voter::new();
    voter.hear(B, OWN.term, FURTHER, FURTHER);
    voter.hear(C, OWN.term, OWN, OWN);
    voter.env.peers.on_gone(B);
    assert!(!voter.votes_for(3, OWN) && voter.votes_for(3, FURTHER));
}

/// Raft panics on a commit index beyond the log.
#[test]
fn a_heartbeat_for_an_earlier_run_or_another_member_commits_nothing() {
    let mut voter = Voter::informed();
    let heartbeat = Message { commit: FURTHER.index, ..message(MessageType::MsgHeartbeat, B, 2) };
    assert_eq!(voter.take_between(Boot(1), Boot(6), &heartbeat).len(), 1);
    assert_eq!(voter.take(&Message { to: 99, ..heartbeat }), []);
    assert_eq!(voter.consensus.status().committed, OWN);
}

#[test]
fn a_leader_sends_a_restarted_follower_what_it_had_acknowledged_and_lost() {
    let mut voter = Voter::informed();
    voter.pass(3);
    voter.take(&message(MessageType::MsgRequestPreVoteResponse, B, 3));
    voter.take(&message(MessageType::MsgRequestVoteResponse, B, 3));
    let acknowledgement = Message { index: 11, ..message(MessageType::MsgAppendResponse, B, 3) };
    voter.take(&acknowledgement);
    assert!(voter.consensus.reign().is_some());

    let probe =
        voter.take_between(Boot(2), BOOT, &message(MessageType::MsgHeartbeatResponse, B, 3));
    assert_eq!(
        probe.iter().map(|it| (it.msg_type, it.index)).collect::<Vec<_>>(),
        [(MessageType::MsgAppend, 11)]
    );
    // It is late, and from the earlier run.
    voter.take(&acknowledgement);
    let rejection = Message { reject: true, reject_hint: 10, log_term: 2, ..acknowledgement };
    let resent = voter.take_between(Boot(2), BOOT, &rejection);
    assert!(resent.iter().flat_map(|it| &it.entries).any(|entry| entry.index == 11));
}

/// A node that was paused still takes the old member for up.
#[test]
fn a_wiped_node_replaces_its_namesake_at_the_same_address_at_once() {
    let Voter { mut env, consensus } = Voter::informed();
    let catalog = &consensus.state.catalog;
    for (address, proposals) in [("2", 1), ("elsewhere", 0)] {
        let profile = Profile {
            id: NodeId(9),
            transport_address: address.into(),
            ..catalog.members[&B].profile.clone()
        };
        Admission::on_announce(Announce { profile, ..Announce::default() }, catalog, &mut env);
        assert_eq!(env.take_proposals().len(), proposals);
    }
}
