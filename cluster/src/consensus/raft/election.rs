//! Decides when this node stands for election.

use pawl_proto::NodeId;
use raft::Raft;
use rand::RngExt;

use crate::env::Env;
use crate::storage::RaftLog;
use crate::timing::{ELECTION_STAGGER, MAX_ELECTION_TIMEOUT, MIN_ELECTION_TIMEOUT};

/// Overrides the `raft` crate's election timeout before each tick, for two reasons.
///
/// First, the crate draws its timeouts from the thread's random generator, which the simulator
/// cannot seed. Second, this node sometimes knows that there is no leader to wait for, because it
/// has just started or the leader's process is gone. The voters then skip the timeout and stand in
/// order of their ids, [`ELECTION_STAGGER`] apart. If a leader exists after all, pre-vote keeps
/// them from disrupting it.
#[derive(Debug)]
pub(super) struct ElectionTimer {
    timeout: u64,
    /// The Raft term in which the leader is known to be missing. The short timeout applies only in
    /// that term, so that later elections get their full time on a slow network or disk.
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
            // Skip the minimum timeout. This also lets the node vote, which the crate does not
            // allow within that time of hearing from a leader.
            raft.election_elapsed = raft.election_elapsed.max(MIN_ELECTION_TIMEOUT.0 as usize);
        } else if raft.election_elapsed == 0 {
            self.timeout = env.rng.random_range(MIN_ELECTION_TIMEOUT.0..MAX_ELECTION_TIMEOUT.0);
        }
        raft.set_randomized_election_timeout(self.timeout as usize);
    }
}
