//! The background tasks that write to the disk, so that the state machine never waits for a write.
//!
//! The state machine sends jobs, and the workers report [`DiskEvent`]s. Each worker has its own
//! thread, so a long merge does not delay a commit:
//!
//! - [`journal`] appends records and syncs them, with group commit.
//! - [`table`] applies rows to the memtable, and flushes it.
//! - [`maintenance`] finishes checkpoints, merges the table's runs and drives the [`scrubber`].
//! - [`space`] reports when the disk is nearly full.
//!
//! A full disk never stops a worker: it waits for the next tick of the [`PollTimer`] and retries.
//! Any other error ends the task, and with it the node, because after a failed sync the state of
//! the disk is unknown.

mod journal;
mod maintenance;
mod scrubber;
mod space;
mod table;

use std::io;

use tokio::sync::watch;

pub(crate) use journal::{JournalJob, JournalTicket, run_journal};
pub(crate) use maintenance::{Maintenance, MaintenanceJob};
pub(crate) use space::watch_space;
pub(crate) use table::{StoreWrite, TableJob, TableTicket, run_table};

use super::{JournalSize, is_out_of_space};
use crate::counters::{Counter, Counters};
use crate::timing::Ticks;

/// A report from a worker. Jobs finish in order, so a ticket also covers all earlier tickets.
#[derive(Debug)]
pub(crate) enum DiskEvent {
    /// The journal is durable up to `ticket`.
    Synced {
        ticket: JournalTicket,
        size: JournalSize,
    },
    /// The table has finished a job. A write is now readable, but durable only after a later sync.
    Written(TableTicket),
    /// The free space has crossed the reserve, in either direction.
    Space {
        is_low: bool,
    },
    /// A journal file is damaged or missing, and a checkpoint would replace it.
    CheckpointNeeded,
    CheckpointFinished,
    SnapshotEncoded(raft::eraftpb::Snapshot),
}

/// The workers' clock. It publishes the state machine's time every
/// [`crate::timing::DISK_POLL_INTERVAL`].
pub(crate) type PollTimer = watch::Receiver<Ticks>;

/// Waits for the timer's next tick, and returns its time. Fails once the node has stopped.
async fn next_poll(timer: &mut PollTimer) -> io::Result<Ticks> {
    timer.changed().await.map_err(io::Error::other)?;
    Ok(*timer.borrow())
}

/// Returns `None` if the operation failed because the disk is full.
fn none_if_disk_full<T>(result: io::Result<T>, counters: &Counters) -> io::Result<Option<T>> {
    match result {
        Err(error) if is_out_of_space(&error) => {
            counters.increment(Counter::WritesOutOfSpace);
            Ok(None)
        }
        result => result.map(Some),
    }
}
