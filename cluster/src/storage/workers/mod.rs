//! The background tasks that use the disk, so that no state machine ever waits for it.
//!
//! The machines send jobs, and the workers report [`DiskEvent`]s. Each worker has its own thread,
//! so a long merge does not delay a commit:
//!
//! - [`journal`] appends records and syncs them, with one group commit for all machines.
//! - [`table`] applies rows to the memtable, and has a second thread that flushes it.
//! - [`reader`] prefetches blocks, on several threads.
//! - [`maintenance`] finishes checkpoints, merges the table's runs and drives the [`scrubber`].
//! - [`space`] reports how full the disk is.
//!
//! A full disk never stops a worker: it waits for the next tick of the [`PollTimer`] and retries.
//! Any other error ends the task, and with it the node, because after a failed sync the state of
//! the disk is unknown.

mod journal;
mod maintenance;
mod reader;
mod scrubber;
mod space;
mod table;

use std::io;

use pawl_proto::PartitionId;
use tokio::sync::watch;

pub(crate) use journal::{JournalJob, JournalTicket, run_journal};
pub(crate) use maintenance::{Maintenance, MaintenanceJob};
pub(crate) use reader::run_prefetches;
pub(crate) use space::watch_space;
pub(crate) use table::{FlushTicket, StoreWrite, TableJob, TableTicket, TableWorker, run_flushes};

use super::{JournalSize, is_out_of_space};
use crate::counters::{Counter, Counters};
use crate::timing::Ticks;

/// One of a node's state machines. Each numbers its own jobs, and gets the events for them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct MachineId(pub u32);

impl MachineId {
    /// The data machines are numbered from 1.
    pub const CONTROL: Self = Self(0);
}

/// A report from a worker. Jobs of one kind finish in order, so a ticket also covers all earlier
/// tickets.
#[derive(Debug)]
pub(crate) enum DiskEvent {
    /// The journal is durable up to this ticket.
    Synced(JournalTicket),
    /// For the control machine: the journal's size has changed noticeably.
    JournalSize(JournalSize),
    /// The table has finished a write. It is now readable, but durable only after a later flush.
    Written(TableTicket),
    Flushed(FlushTicket),
    /// One job of a prefetch is done.
    Prefetched(PartitionId),
    /// The free space has crossed the reserve, or a power of two.
    Space {
        free_bytes: u64,
    },
    /// A journal file is damaged or missing, and a checkpoint would replace it.
    CheckpointNeeded,
    CheckpointFinished,
    SnapshotEncoded(raft::eraftpb::Snapshot),
}

/// The workers' clock. It publishes the control machine's time every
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
