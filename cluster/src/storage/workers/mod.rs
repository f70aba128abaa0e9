//! The tasks that write to the disk, so that the state machine never waits for it.
//!
//! None of them gives up for lack of space. It waits for the next [`PollTimer`] and tries again. Any
//! other error ends the task, and with it the node: after a failed sync, nobody knows what is on
//! the disk.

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
pub(crate) use table::{TableJob, TableTicket, run_table};

use super::{JournalSize, is_out_of_space};
use crate::counters::{Counter, Counters};
use crate::timing::Ticks;

/// What the workers report. Each ticket stands for all before it.
#[derive(Debug)]
pub(crate) enum DiskEvent {
    Synced {
        ticket: JournalTicket,
        size: JournalSize,
    },
    Written(TableTicket),
    Space {
        is_low: bool,
    },
    /// A file of the journal is damaged or missing, and a checkpoint would replace it.
    CheckpointNeeded,
    CheckpointFinished,
    SnapshotEncoded(raft::eraftpb::Snapshot),
}

/// The workers' clock: the state machine's time, every [`crate::timing::DISK_POLL_INTERVAL`].
pub(crate) type PollTimer = watch::Receiver<Ticks>;

/// Waits for the next pulse, and returns its time. It fails once the node has stopped.
async fn next_poll(timer: &mut PollTimer) -> io::Result<Ticks> {
    timer.changed().await.map_err(io::Error::other)?;
    Ok(*timer.borrow())
}

/// Turns a failure for lack of space into `None`.
fn none_if_disk_full<T>(result: io::Result<T>, counters: &Counters) -> io::Result<Option<T>> {
    match result {
        Err(error) if is_out_of_space(&error) => {
            counters.increment(Counter::WritesOutOfSpace);
            Ok(None)
        }
        result => result.map(Some),
    }
}
