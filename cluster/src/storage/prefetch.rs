//! Reads from the disk what a state machine has not found in memory.
//!
//! A prefetch does the machine's read on a worker, and discards the result. What it keeps are the
//! blocks of the table's files, pinned in memory. The machine then repeats its read. So it always
//! sees the rows as they are now, and nothing that was prefetched can be out of date.

use std::fmt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Weak};

use pawl_proto::PartitionId;

use super::table::{PinSet, ReadSource};
use super::{MissedRead, Result, RowReader, Store, Table, catch_damage};
use crate::limits::{MAX_PREFETCH_BYTES, MIN_READ_AHEAD_BYTES, ROWS_PER_PREFETCH_JOB};

/// A prefetch, whose blocks stay pinned until it is dropped.
pub(crate) struct Prefetch(Arc<State>);

struct State {
    table: Arc<Table>,
    read: MissedRead,
    pins: PinSet,
    unfinished_jobs: AtomicUsize,
}

/// A part of a prefetch. Workers run the parts in parallel.
#[derive(Debug)]
pub(crate) struct PrefetchJob {
    /// The partition to wake when the job is done.
    pub partition: PartitionId,
    state: Weak<State>,
    number: usize,
}

impl Prefetch {
    pub fn new(
        table: Arc<Table>,
        partition: PartitionId,
        read: MissedRead,
    ) -> (Self, Vec<PrefetchJob>) {
        let count = read.keys.len().div_ceil(ROWS_PER_PREFETCH_JOB).max(1);
        let pins = table.new_pin_set();
        let state = Arc::new(State { table, read, pins, unfinished_jobs: count.into() });
        let job = |number| PrefetchJob { partition, state: Arc::downgrade(&state), number };
        let jobs = (0..count).map(job).collect();
        (Self(state), jobs)
    }

    pub fn is_done(&self) -> bool {
        self.0.unfinished_jobs.load(Acquire) == 0
    }
}

impl fmt::Debug for Prefetch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.read.fmt(f)
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.table.release_pins(self.pins);
    }
}

impl PrefetchJob {
    /// Does the reads, unless the prefetch has been dropped. Damage is left for the machine to
    /// find.
    pub fn run(self) -> Result<()> {
        let Some(state) = self.state.upgrade() else { return Ok(()) };
        let State { table, read, pins, unfinished_jobs } = &*state;
        let store = Store::with_source(table, read.store, ReadSource::Prefetch(*pins));

        // Read ahead as much as the scan has returned, so that it is repeated only a few times. The
        // range starts with the last row that it returned, which does not count.
        if let Some((keys, read_bytes)) = read.range.as_ref().filter(|_| self.number == 0) {
            let mut remaining = MIN_READ_AHEAD_BYTES.max(*read_bytes);
            for (position, row) in store.range(keys.clone()).enumerate() {
                let bytes = catch_damage(row)?.map_or(0, |(key, value)| key.len() + value.len());
                remaining = remaining.saturating_sub(if position == 0 { 0 } else { bytes });
                if remaining == 0 {
                    break;
                }
            }
        }

        // The first row is the one that was missed. The others are read while there is room.
        let rows = read.keys.iter().enumerate().skip(self.number * ROWS_PER_PREFETCH_JOB);
        for (position, key) in rows.take(ROWS_PER_PREFETCH_JOB) {
            if position == 0 || table.pin_set_bytes(*pins) < MAX_PREFETCH_BYTES {
                catch_damage(store.get(key))?.ok();
            }
        }
        unfinished_jobs.fetch_sub(1, Release);
        Ok(())
    }
}
