//! When this node stands for election.

use pawl_proto::NodeId;
use raft::Raft;
use rand::RngExt;

use crate::env::Env;
use crate::storage::RaftLog;
use crate::timing::{ELECTION_STAGGER, MAX_ELECTION_TIMEOUT, MIN_ELECTION_TIMEOUT};

/// Sets raft's election timer before each tick.
///
/// The crate draws its timeouts from the thread's random source, which no seed controls. And it
/// cannot know what this node may: that there is no leader to wait for, because the node has just
/// started or the leader's process is gone. Then the voters stand one after the other, at once.
/// Pre-vote makes that harmless when it is wrong.
#[derive(Debug)]
pub(super) struct ElectionTimer {
    timeout: u64,
    /// The Raft term in which the leader is known to be missing. The hurry ends with that term, so
    /// that elections on a slow network or disk get their full time.
    leaderless_term: Option<u64>,
}

impl ElectionTimer {
    pub fn new(term: u64) -> Self {
        Self { timeout: MIN_ELECTION_TIMEOUT.0, leaderless_term: Some(term) }
    }

    pub fn before_tick(&mut self, raft: &mut Raft<RaftLog>, env: &mut Env) {
        if raft.leader_id != raft::INVALID_ID {
            self.leaderless_term = env.peers.is_gone(NodeId(raft.leader_id)).then_some(raft.term);
        }
        if self.leaderless_term == Some(raft.term) {
            let voters = &raft.store().conf_state.voters;
            let ahead =
                voters.iter().filter(|id| **id < raft.id && !env.peers.is_down(NodeId(**id)));
            let wait = 2 + ahead.count() as u64 * ELECTION_STAGGER.0;
            self.timeout = (MIN_ELECTION_TIMEOUT.0 + wait).min(MAX_ELECTION_TIMEOUT.0 - 1);
            // This also ends the old leader's lease, during which no vote would be given.
            raft.election_elapsed = raft.election_elapsed.max(MIN_ELECTION_TIMEOUT.0 as usize);
        } else if raft.election_elapsed == 0 {
            self.timeout = env.rng.random_range(MIN_ELECTION_TIMEOUT.0..MAX_ELECTION_TIMEOUT.0);
        }
        raft.set_randomized_election_timeout(self.timeout as usize);
    }
}
