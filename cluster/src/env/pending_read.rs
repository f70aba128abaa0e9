//! A read of the table that is repeated until its blocks are in memory.
//!
//! A state machine never waits for the disk. A read that would have to fails instead, and the work
//! that it belongs to is set aside while a worker [prefetches](crate::storage) the blocks. The
//! partition is woken when that is done, and the work starts again. So it must not have changed
//! anything before it reads.
//!
//! The work may not start again soon, for example because its log is full or its replica is down.
//! Its blocks are then released after [`IDLE_PREFETCH_TIMEOUT`], so that they cannot use up the
//! limit that other reads share.

use std::sync::{Arc, Mutex, Weak};

use pawl_proto::PartitionId;

use super::Env;
use crate::counters::Counter;
use crate::storage::{self, MissedRead, Prefetch, StorageError, lock};
use crate::timing::{IDLE_PREFETCH_TIMEOUT, Ticks};

/// The prefetches of one piece of work. All are kept until it has succeeded, since each attempt
/// repeats the reads of the earlier ones.
#[derive(Debug, Default)]
pub(crate) struct PendingRead(Option<Arc<Mutex<Prefetches>>>);

#[derive(Debug, Default)]
struct Prefetches {
    all: Vec<Prefetch>,
    /// When the last of them was last known to be running.
    active_at: Ticks,
}

/// The pending reads of one machine that have blocks pinned.
#[derive(Debug, Default)]
pub(crate) struct PendingReads(Vec<Weak<Mutex<Prefetches>>>);

impl PendingRead {
    pub fn has_started(&self) -> bool {
        self.0.as_ref().is_some_and(|prefetches| !lock(prefetches).all.is_empty())
    }

    /// Whether another attempt would only miss again.
    pub fn is_waiting(&self) -> bool {
        self.0.as_ref().is_some_and(|prefetches| lock(prefetches).is_running())
    }

    pub fn prefetch(&mut self, partition: PartitionId, read: MissedRead, env: &mut Env) {
        env.counters.increment(Counter::Prefetches);
        let (prefetch, jobs) = Prefetch::new(env.table.clone(), partition, read);
        env.disk.prefetch(jobs);

        let shared = self.0.get_or_insert_default();
        let mut prefetches = lock(shared);
        if prefetches.all.is_empty() {
            env.pending_reads.0.push(Arc::downgrade(shared));
        }
        prefetches.all.push(prefetch);
        prefetches.active_at = env.now;
    }

    /// Takes the result of an attempt. Returns `None` if it has missed, and must be repeated.
    pub fn complete<T>(
        &mut self,
        result: storage::Result<T>,
        partition: PartitionId,
        env: &mut Env,
    ) -> storage::Result<Option<T>> {
        if let Err(StorageError::NotInMemory(read)) = result {
            self.prefetch(partition, read, env);
            return Ok(None);
        }
        self.0 = None;
        result.map(Some)
    }
}

impl Prefetches {
    fn is_running(&self) -> bool {
        self.all.last().is_some_and(|prefetch| !prefetch.is_done())
    }
}

impl PendingReads {
    /// Releases the blocks of the reads that have not been repeated in time.
    pub fn tick(&mut self, now: Ticks) {
        self.0.retain(|read| {
            let Some(read) = read.upgrade() else { return false };
            let mut prefetches = lock(&read);
            if prefetches.is_running() {
                prefetches.active_at = now;
            } else if now - prefetches.active_at >= IDLE_PREFETCH_TIMEOUT {
                prefetches.all.clear();
            }
            !prefetches.all.is_empty()
        });
    }
}
