//! Which copies a primary waits for, and what it asks Raft to make of the in-sync set.
//!
//! One invariant carries every promise through a failover: **the primary waits for every copy
//! that could be promoted**. So it starts waiting before it asks for a copy to be added, and
//! stops only when it has seen that the copy is out and that no request of its own can still add
//! it. Each request is a compare-and-set on the configuration number, so the second holds as soon
//! as that number has moved on.

use pawl_proto::{InSync, Placement, SeqNo, Shard};

use super::copy::ShardCopy;
use super::follower::Follower;
use crate::counters::Counter;
use crate::machine::Env;
use crate::timing::{RESIGN, RETRY, Ticks};

/// Where a copy stands with the in-sync set. The primary waits for all but those outside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Outside,
    /// It is nearly current, and is waited for so that it can close the gap.
    Closing,
    /// The primary has asked for it to be added, under the present configuration number.
    Proposed,
    Inside,
}

/// A primary's dealings with the in-sync set.
#[derive(Debug)]
pub(super) struct Warden {
    /// The configuration as last committed.
    shard: Shard,
    floor: usize,
    /// Where this term began. All below may have been acknowledged by an earlier primary, however
    /// low this one's own commit point still is.
    term_start: SeqNo,
    ask_at: Ticks,
    stuck_since: Option<Ticks>,
}

impl Warden {
    pub fn new(term_start: SeqNo) -> Self {
        Self { shard: Shard::default(), floor: 1, term_start, ask_at: Ticks(0), stuck_since: None }
    }

    pub fn term_start(&self) -> SeqNo {
        self.term_start
    }

    pub fn config(&self) -> u64 {
        self.shard.config
    }

    /// Brings `followers` into line with a committed configuration.
    pub fn configure(
        &mut self,
        shard: &Shard,
        floor: usize,
        followers: &mut Vec<Follower>,
        env: &Env,
    ) {
        self.floor = floor;
        if shard.config == self.shard.config {
            return;
        }
        let listed = || shard.assigned.iter().chain(&shard.in_sync);
        followers.retain(|follower| listed().any(|listed| *listed == follower.placement));
        for &placement in listed().filter(|listed| **listed != shard.primary) {
            if !followers.iter().any(|follower| follower.placement == placement) {
                followers.push(Follower::new(placement, env.now));
            }
        }
        for follower in followers {
            follower.exists = shard.assigned.contains(&follower.placement);
            follower.standing =
                match (shard.in_sync.contains(&follower.placement), follower.standing) {
                    (true, Standing::Proposed) => {
                        env.counters.count(Counter::CopiesCaughtUp);
                        Standing::Inside
                    }
                    (true, _) => Standing::Inside,
                    (false, Standing::Closing | Standing::Proposed) if follower.exists => {
                        Standing::Closing
                    }
                    (false, _) => Standing::Outside,
                };
        }
        if shard.resigned && !self.shard.resigned {
            env.counters.count(Counter::Resignations);
        }
        (self.shard, self.ask_at) = (shard.clone(), env.now);
    }

    /// Looks at how each copy is doing, and returns the change to ask for, if one is due.
    pub fn review(
        &mut self,
        followers: &mut [Follower],
        copy: &ShardCopy,
        env: &Env,
    ) -> Option<InSync> {
        let is_settled = |it: &Follower| {
            it.standing == Standing::Inside
                && !it.has_failed(copy, env)
                && !it.is_impaired(copy, env)
        };
        if followers.iter().all(is_settled) && !self.shard.resigned {
            self.stuck_since = None;
            return None;
        }
        let mut sound = vec![self.shard.primary];
        let (mut impaired, mut failed) = (Vec::new(), Vec::new());
        let (mut is_recovering, mut has_proposal) = (false, false);
        for follower in followers {
            let has_failed = follower.has_failed(copy, env);
            let is_unfit = has_failed || follower.is_impaired(copy, env);
            follower.standing = self.next_standing(follower, is_unfit, copy);
            has_proposal |= follower.standing == Standing::Proposed;
            match follower.standing {
                Standing::Inside if has_failed => failed.push(follower.placement),
                Standing::Inside if is_unfit => impaired.push(follower.placement),
                Standing::Inside | Standing::Proposed if !is_unfit => {
                    sound.push(follower.placement);
                }
                _ => is_recovering |= !has_failed,
            }
        }
        // An impaired copy that the floor needs still lets the shard commit, if slowly or later.
        impaired.truncate(self.floor.saturating_sub(sound.len()));
        sound.extend(impaired);
        let wanted = self.wanted(sound, failed, is_recovering, env.now);
        let is_as_wanted = wanted.resigned == self.shard.resigned
            && wanted.copies.len() == self.shard.in_sync.len()
            && wanted.copies.iter().all(|wanted| self.shard.in_sync.contains(wanted));
        // A proposed copy that has failed is shaken off by asking for the set as it is: that
        // moves the configuration number on.
        if (is_as_wanted && !has_proposal) || env.now < self.ask_at {
            return None;
        }
        self.ask_at = env.now + RETRY;
        Some(wanted)
    }

    fn next_standing(&self, follower: &Follower, is_unfit: bool, copy: &ShardCopy) -> Standing {
        match follower.standing {
            Standing::Outside | Standing::Closing if is_unfit => Standing::Outside,
            Standing::Outside if !follower.is_nearly_current(copy) => Standing::Outside,
            Standing::Outside | Standing::Closing => {
                let has_all = follower.confirmed() >= copy.commit.max(self.term_start);
                if has_all { Standing::Proposed } else { Standing::Closing }
            }
            standing @ (Standing::Proposed | Standing::Inside) => standing,
        }
    }

    /// The sound copies, and as many failed ones as the floor demands. With those the primary is
    /// stuck, and unless a copy is on its way it resigns, in case another can do better.
    fn wanted(
        &mut self,
        mut sound: Vec<Placement>,
        mut failed: Vec<Placement>,
        is_recovering: bool,
        now: Ticks,
    ) -> InSync {
        // One that still exists may come back.
        failed.sort_by_key(|placement| !self.shard.assigned.contains(placement));
        failed.truncate(self.floor.saturating_sub(sound.len()));
        let is_stuck = !failed.is_empty() && !is_recovering;
        self.stuck_since = is_stuck.then(|| self.stuck_since.unwrap_or(now));
        sound.extend(failed);
        InSync { copies: sound, resigned: self.stuck_since.is_some_and(|at| now - at >= RESIGN) }
    }
}
