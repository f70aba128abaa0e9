//! A read of the table that is repeated until its blocks are in memory.
//!
//! A state machine never waits for the disk. A read that would have to fails instead, and the work
//! that it belongs to is set aside while a worker [prefetches](crate::storage) the blocks. The
//! partition is woken when that is done, and the work starts again. So it must not have changed
//! anything before it reads.

use pawl_proto::PartitionId;

use super::Env;
use crate::counters::Counter;
use crate::storage::{self, MissedRead, Prefetch, StorageError};

/// The prefetches of one piece of work. All are kept until it has succeeded, since each attempt
/// repeats the reads of the earlier ones.
#[derive(Debug, Default)]
pub(crate) struct PendingRead(Vec<Prefetch>);

impl PendingRead {
    pub fn has_started(&self) -> bool {
        !self.0.is_empty()
    }

    /// Whether another attempt would only miss again.
    pub fn is_waiting(&self) -> bool {
        self.0.last().is_some_and(|prefetch| !prefetch.is_done())
    }

    pub fn prefetch(&mut self, partition: PartitionId, read: MissedRead, env: &mut Env) {
        env.counters.increment(Counter::Prefetches);
        let (prefetch, jobs) = Prefetch::new(env.table.clone(), partition, read);
        env.disk.prefetch(jobs);
        self.0.push(prefetch);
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
        self.0.clear();
        result.map(Some)
    }
}
