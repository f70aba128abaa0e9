//! Which copies a primary waits for, and what it asks Raft to make of the in-sync set.
//!
//! One invariant carries every promise through a failover: **the primary waits for every copy
//! that could be promoted**. So it starts waiting before it asks for a copy to be added, and
//! stops only when it has seen that the copy is out and that no request of its own can still add
//! it. Each request is a compare-and-set on the configuration number, so the second holds as soon
//! as that number has moved on.

use pawl_proto::{InSync, Placement, SeqNo, ShardConfig};

use super::copy::ShardCopy;
use super::progress::ReplicaProgress;
use crate::counters::Counter;
use crate::env::Env;
use crate::timing::{RESIGN_TIMEOUT, RETRY_INTERVAL, Ticks};

/// Where a copy stands with the in-sync set. The primary waits for all but those outside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SyncState {
    OutOfSync,
    /// It is nearly current, and is waited for so that it can close the gap.
    CatchingUp,
    /// The primary has asked for it to be added, under the present configuration number.
    Proposed,
    InSync,
}

/// A primary's dealings with the in-sync set.
#[derive(Debug)]
pub(super) struct InSyncTracker {
    /// The configuration as last committed.
    shard: ShardConfig,
    min_in_sync: usize,
    /// Where this term began. All below may have been acknowledged by an earlier primary, however
    /// low this one's own commit point still is.
    term_start: SeqNo,
    next_proposal_at: Ticks,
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

    /// Brings `replicas` into line with a committed configuration.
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
        let listed = || shard.assigned.iter().chain(&shard.in_sync);
        replicas.retain(|replica| listed().any(|listed| *listed == replica.placement));
        for &placement in listed().filter(|listed| **listed != shard.primary) {
            if !replicas.iter().any(|replica| replica.placement == placement) {
                replicas.push(ReplicaProgress::new(placement, env.now));
            }
        }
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
        (self.shard, self.next_proposal_at) = (shard.clone(), env.now);
    }

    /// Looks at how each copy is doing, and returns the change to ask for, if one is due.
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
        let mut healthy = vec![self.shard.primary];
        let (mut degraded, mut failed) = (Vec::new(), Vec::new());
        let (mut is_recovering, mut has_proposal) = (false, false);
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
        // An impaired copy that the floor needs still lets the shard commit, if slowly or later.
        degraded.truncate(self.min_in_sync.saturating_sub(healthy.len()));
        healthy.extend(degraded);
        let desired = self.desired_set(healthy, failed, is_recovering, env.now);
        let is_unchanged = desired.resigned == self.shard.resigned
            && desired.copies.len() == self.shard.in_sync.len()
            && desired.copies.iter().all(|placement| self.shard.in_sync.contains(placement));
        // A proposed copy that has failed is shaken off by asking for the set as it is: that
        // moves the configuration number on.
        if (is_unchanged && !has_proposal) || env.now < self.next_proposal_at {
            return None;
        }
        self.next_proposal_at = env.now + RETRY_INTERVAL;
        Some(desired)
    }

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

    /// The sound copies, and as many failed ones as the floor demands. With those the primary is
    /// stuck, and unless a copy is on its way it resigns, in case another can do better.
    fn desired_set(
        &mut self,
        mut healthy: Vec<Placement>,
        mut failed: Vec<Placement>,
        is_recovering: bool,
        now: Ticks,
    ) -> InSync {
        // One that still exists may come back.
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
