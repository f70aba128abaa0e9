//! Slows a shard's writers when its search index falls behind.
//!
//! The *lag* of a primary is the size of the writes that its index does not have yet: those that
//! wait in the log, and those that wait for the indexer. Writes are accepted only while the lag is
//! below a limit. That bounds how long a search waits, and how much a successor has to index.
//!
//! The primaries of a node share its indexing threads, and so one
//! [budget](crate::env::MemoryUsage). A shard with few writes stays within its reserve, and never
//! waits for a busy one.
//!
//! Writes do not depend on the index, so a broken index must not stop them. An indexer that cannot
//! work reports no lag, and one that is silent for [`INDEXING_STALL_TIMEOUT`] is ignored.

use std::sync::Arc;

use crate::counters::Counter;
use crate::env::{Env, IndexProgress, MemoryUsage};
use crate::timing::{INDEXING_STALL_TIMEOUT, Ticks};

/// The backlog of a log at which writes wait for the search index.
#[derive(Clone, Copy, Debug)]
pub(crate) struct IndexAllowance {
    pub write_bytes: usize,
    /// For holds. It is higher, so that plain writes cannot starve transactions.
    pub hold_bytes: usize,
    /// What `write_bytes` would be if the indexer had caught up.
    pub limit_bytes: usize,
}

impl IndexAllowance {
    pub const UNLIMITED: Self =
        Self { write_bytes: usize::MAX, hold_bytes: usize::MAX, limit_bytes: usize::MAX };
}

#[derive(Debug)]
pub(crate) struct IndexThrottle {
    progress: Arc<IndexProgress>,
    usage: MemoryUsage,
    /// While writes wait: the indexer's count of steps, and since when it has had that value.
    blocked: Option<(u64, Ticks)>,
}

impl IndexThrottle {
    pub fn new(progress: Arc<IndexProgress>, env: &Env) -> Self {
        Self { progress, usage: env.budgets.index_lag.register(), blocked: None }
    }

    pub fn allowance(&self, env: &Env) -> IndexAllowance {
        let is_silent = self.blocked.is_some_and(|(steps, since)| {
            steps == self.progress.steps() && env.now - since >= INDEXING_STALL_TIMEOUT
        });
        let Some(lag_bytes) = self.progress.lag_bytes().filter(|_| !is_silent) else {
            return IndexAllowance::UNLIMITED;
        };

        // One shard is indexed by one thread at a time.
        let node_bytes = env.sizes.index_lag_bytes * env.index_threads;
        let node_bytes = node_bytes.min(env.sizes.memory_bytes / 48).max(env.sizes.index_lag_bytes);
        let limit_bytes =
            self.usage.allowance(node_bytes).partition_bytes.min(env.sizes.index_lag_bytes);
        IndexAllowance {
            write_bytes: limit_bytes.saturating_sub(lag_bytes),
            hold_bytes: (2 * limit_bytes).saturating_sub(lag_bytes),
            limit_bytes,
        }
    }

    /// Records the state of the log at the end of a turn.
    pub fn update(&mut self, backlog_bytes: usize, allowance: IndexAllowance, env: &Env) {
        if allowance.limit_bytes == usize::MAX {
            return self.usage.set(0);
        }
        let lag_bytes = self.progress.lag_bytes().unwrap_or(0);
        self.usage.set(lag_bytes + backlog_bytes);

        // The indexer normally waits for a full segment, which a small allowance never reaches.
        let is_blocked = backlog_bytes >= allowance.write_bytes && lag_bytes > 0;
        if 2 * (lag_bytes + backlog_bytes) >= allowance.limit_bytes && lag_bytes > 0 {
            self.progress.hurry();
        }

        let steps = self.progress.steps();
        let unchanged = self.blocked.filter(|(seen, _)| *seen == steps);
        self.blocked = unchanged.or(Some((steps, env.now))).filter(|_| is_blocked);
        if is_blocked && env.is_tick {
            env.counters.increment(Counter::ThrottledTicks);
        }
    }
}
