//! Decides which replicas the primary waits for, and which changes to the in-sync set it proposes.
//!
//! Every guarantee survives a failover because of one invariant: **the primary waits for every copy
//! that could be promoted**. The set lives in Raft, and the primary learns of changes late, so it
//! errs on the side of waiting. It starts waiting for a copy before it proposes to add it. It stops
//! only when it has seen that the copy is out of the set, and that none of its own proposals can
//! still add it. Each proposal is a compare-and-set on the configuration version, so older
//! proposals are void as soon as that version changes.
//!
//! A recovering replica passes through each [`SyncState`] in turn:
//!
//! | state | awaited | moves on when |
//! | --- | --- | --- |
//! | `OutOfSync` | no | it is healthy and complete, and has been sent all committed entries |
//! | `CatchingUp` | yes | it has synced up to the commit point and the start of the term |
//! | `Proposed` | yes | Raft commits a configuration that includes it |
//! | `InSync` | yes | Raft commits a configuration that excludes it |
//!
//! The set never shrinks below `min_in_sync`. If that leaves a failed copy in it, the primary
//! cannot commit. Unless another copy is recovering, it resigns after [`RESIGN_TIMEOUT`], which
//! asks the Raft leader to promote another in-sync copy if there is one.

use pawl_proto::{InSync, Placement, SeqNo, ShardConfig};

use super::copy::ShardCopy;
use super::progress::ReplicaProgress;
use crate::counters::Counter;
use crate::env::Env;
use crate::timing::{RESIGN_TIMEOUT, RETRY_INTERVAL, Ticks};

/// A replica's relation to the in-sync set. The primary waits for it in every state but
/// `OutOfSync`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SyncState {
    OutOfSync,
    /// The replica is nearly caught up. Waiting for it holds the commit point back, so that it can
    /// reach that point even under constant writes.
    CatchingUp,
    /// The primary has proposed to add the replica, under the current configuration version.
    Proposed,
    InSync,
}

/// Tracks the in-sync set on behalf of a primary.
#[derive(Debug)]
pub(super) struct InSyncTracker {
    /// The latest committed configuration.
    shard: ShardConfig,
    min_in_sync: usize,
    /// Where this term began. An earlier primary may have committed any entry below this, however
    /// low this primary's own commit point still is.
    term_start: SeqNo,
    next_proposal_at: Ticks,
    /// Since when a failed copy has blocked commits, with no other copy recovering.
    stuck_since: Option<Ticks>,
}

impl InSyncTracker {
    pub fn new(term_start: SeqNo) -> Self {
        Self {
            shard: ShardConfig::default(),
            min_in_sync: 1,
            term_start,
            next_proposal_at: Ticks(0),
            stuck_since: None,
        }
    }

    pub fn term_start(&self) -> SeqNo {
        self.term_start
    }

    pub fn config_version(&self) -> u64 {
        self.shard.config_version
    }

    /// Updates `replicas` to match a committed configuration.
    pub fn apply_config(
        &mut self,
        shard: &ShardConfig,
        min_in_sync: usize,
        replicas: &mut Vec<ReplicaProgress>,
        env: &Env,
    ) {
        self.min_in_sync = min_in_sync;
        if shard.config_version == self.shard.config_version {
            return;
        }

        // Track every listed copy. One that is in sync but no longer assigned is gone, yet it
        // counts as a member of the set until it is replaced.
        let listed = || shard.assigned.iter().chain(&shard.in_sync);
        replicas.retain(|replica| listed().any(|listed| *listed == replica.placement));
        for &placement in listed().filter(|listed| **listed != shard.primary) {
            if !replicas.iter().any(|replica| replica.placement == placement) {
                replicas.push(ReplicaProgress::new(placement, env.now));
            }
        }

        // The version has changed, so no earlier proposal can succeed any more. A proposed replica
        // that was not added goes back to catching up, from where it may be given up.
        for replica in replicas {
            replica.exists = shard.assigned.contains(&replica.placement);
            replica.sync_state =
                match (shard.in_sync.contains(&replica.placement), replica.sync_state) {
                    (true, SyncState::Proposed) => {
                        env.counters.increment(Counter::CopiesCaughtUp);
                        SyncState::InSync
                    }
                    (true, _) => SyncState::InSync,
                    (false, SyncState::CatchingUp | SyncState::Proposed) if replica.exists => {
                        SyncState::CatchingUp
                    }
                    (false, _) => SyncState::OutOfSync,
                };
        }

        if shard.resigned && !self.shard.resigned {
            env.counters.increment(Counter::Resignations);
        }
        self.shard = shard.clone();
        self.next_proposal_at = env.now;
    }

    /// Updates the sync state of each replica, and returns the in-sync set to propose, if a
    /// proposal is due.
    pub fn next_proposal(
        &mut self,
        replicas: &mut [ReplicaProgress],
        copy: &ShardCopy,
        env: &Env,
    ) -> Option<InSync> {
        let is_healthy_in_sync = |it: &ReplicaProgress| {
            it.sync_state == SyncState::InSync
                && !it.has_failed(copy, env)
                && !it.is_degraded(copy, env)
        };
        if replicas.iter().all(is_healthy_in_sync) && !self.shard.resigned {
            self.stuck_since = None;
            return None;
        }

        // Sort the members of the set, and the replicas that are ready to join it, by health.
        let mut healthy = vec![self.shard.primary];
        let mut degraded = Vec::new();
        let mut failed = Vec::new();
        let mut is_recovering = false;
        let mut has_proposal = false;
        for replica in replicas {
            let has_failed = replica.has_failed(copy, env);
            let is_unhealthy = has_failed || replica.is_degraded(copy, env);
            replica.sync_state = self.next_sync_state(replica, is_unhealthy, copy);
            has_proposal |= replica.sync_state == SyncState::Proposed;
            match replica.sync_state {
                SyncState::InSync if has_failed => failed.push(replica.placement),
                SyncState::InSync if is_unhealthy => degraded.push(replica.placement),
                SyncState::InSync | SyncState::Proposed if !is_unhealthy => {
                    healthy.push(replica.placement);
                }
                _ => is_recovering |= !has_failed,
            }
        }

        // If `min_in_sync` needs more than the healthy copies, keep degraded ones before failed
        // ones. They still let the shard commit, if slowly or later.
        degraded.truncate(self.min_in_sync.saturating_sub(healthy.len()));
        healthy.extend(degraded);
        let desired = self.desired_set(healthy, failed, is_recovering, env.now);

        let is_unchanged = desired.resigned == self.shard.resigned
            && desired.copies.len() == self.shard.in_sync.len()
            && desired.copies.iter().all(|placement| self.shard.in_sync.contains(placement));
        // If a proposed replica has failed, propose the set even though it is unchanged. That
        // raises the configuration version, which voids the earlier proposal and lets the primary
        // stop waiting for the replica.
        if (is_unchanged && !has_proposal) || env.now < self.next_proposal_at {
            return None;
        }
        self.next_proposal_at = env.now + RETRY_INTERVAL;
        Some(desired)
    }

    /// Returns a replica's next state. Only a committed configuration takes a replica out of
    /// `Proposed` or `InSync`, because it could be promoted in either.
    fn next_sync_state(
        &self,
        replica: &ReplicaProgress,
        is_unhealthy: bool,
        copy: &ShardCopy,
    ) -> SyncState {
        match replica.sync_state {
            SyncState::OutOfSync | SyncState::CatchingUp if is_unhealthy => SyncState::OutOfSync,
            SyncState::OutOfSync if !replica.is_nearly_caught_up(copy) => SyncState::OutOfSync,
            SyncState::OutOfSync | SyncState::CatchingUp => {
                let is_caught_up = replica.match_point() >= copy.commit.max(self.term_start);
                if is_caught_up { SyncState::Proposed } else { SyncState::CatchingUp }
            }
            sync_state @ (SyncState::Proposed | SyncState::InSync) => sync_state,
        }
    }

    /// Returns the healthy copies, plus as many failed ones as `min_in_sync` requires.
    ///
    /// With a failed copy in the set, the primary cannot commit. Unless a copy is recovering, it
    /// eventually resigns, in case another copy can reach more of the set.
    fn desired_set(
        &mut self,
        mut healthy: Vec<Placement>,
        mut failed: Vec<Placement>,
        is_recovering: bool,
        now: Ticks,
    ) -> InSync {
        // Prefer to keep a copy that is still assigned, because it may come back.
        failed.sort_by_key(|placement| !self.shard.assigned.contains(placement));
        failed.truncate(self.min_in_sync.saturating_sub(healthy.len()));

        let is_stuck = !failed.is_empty() && !is_recovering;
        self.stuck_since = is_stuck.then(|| self.stuck_since.unwrap_or(now));
        healthy.extend(failed);
        InSync {
            copies: healthy,
            resigned: self.stuck_since.is_some_and(|at| now - at >= RESIGN_TIMEOUT),
        }
    }
}
