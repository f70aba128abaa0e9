//! Tracks outstanding journal and table writes.
//!
//! The state machine never waits for a write. It queues a job for a worker thread, gets a *ticket*,
//! and checks in later turns whether that ticket is done. The journal and the table each complete
//! their jobs in order, so the latest completed ticket describes all of their progress.
//!
//! All the records of one turn, from Raft and from every shard, form one journal job. This is the
//! group commit: one sync serves them all.
//!
//! # Checkpoints
//!
//! A checkpoint lets the journal drop its old segments. Only one runs at a time:
//!
//! 1. The machine starts a new segment, whose first frame repeats every record that is still
//!    needed. It also flushes the table, because the frame omits entries that were applied to it.
//! 2. Once the frame is synced and the flush is done, a maintenance job stores the Raft snapshot
//!    and removes the old segments.

use std::collections::VecDeque;
use std::mem::{replace, take};
use std::ops::Range;

use bytes::Bytes;
use pawl_proto::{Record, StoreId, record};

use super::stall::StallDetector;
use crate::storage::{
    CapturedState, DiskEvent, JournalJob, JournalSize, JournalTicket, MaintenanceJob, StoreWrite,
    TableJob, TableTicket,
};
use crate::timing::{DISK_POLL_INTERVAL, TABLE_FLUSH_INTERVAL, Ticks};

/// An idle journal is checkpointed once it reaches the size of a full segment divided by this.
const IDLE_SEGMENT_DIVISOR: u64 = 32;

/// The progress of the latest checkpoint.
#[derive(Debug, Default)]
enum Checkpoint {
    #[default]
    Done,
    /// Waiting for the checkpoint's frame to be synced, and for the table to flush everything that
    /// the frame omits.
    Writing(JournalTicket, TableTicket, Box<CapturedState>),
    /// The Raft snapshot is being stored, and the old segments removed.
    Finishing,
}

/// The disk jobs of one turn.
#[derive(Debug, Default)]
pub(crate) struct DiskJobs {
    pub journal: Vec<JournalJob>,
    pub table: Vec<TableJob>,
    pub maintenance: Vec<MaintenanceJob>,
}

/// Collects jobs for the journal and the table, and tracks their completion.
#[derive(Debug, Default)]
pub(crate) struct DiskQueue {
    /// The records of the next group commit.
    records: Vec<Record>,
    /// Whether the next group commit must be issued in this turn.
    must_sync: bool,
    starts_segment: bool,
    issued: JournalTicket,
    synced: JournalTicket,
    table_issued: TableTicket,
    table_written: TableTicket,
    background_write: TableTicket,
    /// Whether the table has been written to since its last sync was requested.
    is_table_dirty: bool,
    jobs: DiskJobs,
    /// Stores to purge, each once its journal ticket is synced.
    purges: VecDeque<(JournalTicket, StoreId)>,
    checkpoint: Checkpoint,
    is_checkpoint_requested: bool,
    size: JournalSize,
    /// The table's last job when the latest checkpoint began.
    table_at_checkpoint: TableTicket,
    stall: StallDetector,
}

impl DiskQueue {
    /// Adds a record to this turn's group commit.
    pub fn journal(&mut self, record: record::Kind) -> JournalTicket {
        self.journal_later(record);
        self.barrier()
    }

    /// Adds a record that can wait for the next group commit.
    pub fn journal_later(&mut self, record: record::Kind) {
        self.records.push(record.into());
    }

    /// Returns a ticket that is synced once every record so far is durable.
    pub fn barrier(&mut self) -> JournalTicket {
        self.must_sync |= !self.records.is_empty();
        JournalTicket(self.issued.0 + u64::from(self.must_sync))
    }

    pub fn is_synced(&self, ticket: JournalTicket) -> bool {
        ticket <= self.synced
    }

    /// Writes rows to the table atomically. They can then be read, but are not yet durable.
    pub fn write_rows(&mut self, writes: Vec<StoreWrite>) -> TableTicket {
        self.table_issued.0 += 1;
        self.is_table_dirty = true;
        self.jobs.table.push(TableJob::Write(self.table_issued, writes));
        self.table_issued
    }

    /// Like [`Self::write_rows`], for work that no request waits for.
    pub fn write_rows_in_background(&mut self, writes: Vec<StoreWrite>) {
        self.background_write = self.write_rows(writes);
    }

    /// Whether a background write is in progress. Callers wait for it before they start another.
    pub fn has_background_write(&self) -> bool {
        !self.is_written(self.background_write)
    }

    /// Removes a range of a store's rows, before any later write.
    pub fn discard_rows(&mut self, store: StoreId, keys: Range<Bytes>) {
        self.jobs.table.push(TableJob::DiscardRows(store, keys));
    }

    /// Replaces a damaged row, if the value matches its checksum.
    pub fn repair_row(&mut self, store: StoreId, key: Bytes, value: Bytes) {
        self.is_table_dirty = true;
        self.jobs.table.push(TableJob::Repair { store, key, value });
    }

    pub fn sync_table(&mut self) -> TableTicket {
        self.table_issued.0 += 1;
        self.is_table_dirty = false;
        self.jobs.table.push(TableJob::Sync(self.table_issued));
        self.table_issued
    }

    pub fn is_written(&self, ticket: TableTicket) -> bool {
        ticket <= self.table_written
    }

    /// Removes a store's rows, before any later write.
    pub fn purge(&mut self, store: StoreId) {
        self.jobs.table.push(TableJob::Purge(store));
    }

    /// Removes key ranges that belong to no store, before any later write.
    pub fn discard(&mut self, ranges: Vec<Range<Bytes>>) {
        self.jobs.table.push(TableJob::Discard(ranges));
    }

    /// The stores that have been dropped, and will be purged once that is durable.
    pub fn pending_purges(&self) -> impl Iterator<Item = StoreId> {
        self.purges.iter().map(|(_, store)| *store)
    }

    /// Removes a store's rows once the journal records that drop the store are durable. If the rows
    /// went first, a crash could bring the copy back without them.
    pub fn purge_when_synced(&mut self, store: StoreId) {
        let ticket = self.barrier();
        self.purges.push_back((ticket, store));
    }

    pub fn queue_maintenance(&mut self, job: MaintenanceJob) {
        self.jobs.maintenance.push(job);
    }

    pub fn on_event(&mut self, event: &DiskEvent) {
        match *event {
            DiskEvent::Synced { ticket, size } => {
                assert!(
                    self.synced < ticket && ticket <= self.issued,
                    "journal jobs must complete in order"
                );
                self.synced = ticket;
                self.size = size;
            }
            DiskEvent::Written(ticket) => {
                assert!(
                    self.table_written < ticket && ticket <= self.table_issued,
                    "table jobs must complete in order"
                );
                self.table_written = ticket;
            }
            DiskEvent::CheckpointNeeded => self.is_checkpoint_requested = true,
            DiskEvent::CheckpointFinished => {
                assert!(
                    matches!(self.checkpoint, Checkpoint::Finishing),
                    "only a checkpoint that is finishing can be reported as finished"
                );
                self.checkpoint = Checkpoint::Done;
                // An estimate, until the next sync reports how much has followed the checkpoint.
                self.size.segment_bytes = self.size.checkpoint_bytes;
            }
            DiskEvent::Space { .. } | DiskEvent::SnapshotEncoded(_) => {}
        }
    }

    /// Whether the disk is slow or hung.
    pub(crate) fn is_stalled(&self) -> bool {
        self.stall.is_stalled()
    }

    pub(crate) fn tick(&mut self, now: Ticks, segment_bytes: u64, is_low_on_space: bool) {
        let table = (self.table_written < self.table_issued).then_some(self.table_written);
        self.stall.tick(now, self.synced..self.issued, table);

        // A stalled node gives up its roles and may have nothing left to write. Probe the disk with
        // empty syncs, or the node could not tell whether it has recovered.
        if self.is_stalled() && self.synced == self.issued && now.is_multiple_of(DISK_POLL_INTERVAL)
        {
            self.must_sync = true;
        }

        // Deletes free no space until the table is flushed, and the journal keeps the deleted
        // documents until the next checkpoint. Both must happen even if no more writes arrive.
        if now.is_multiple_of(TABLE_FLUSH_INTERVAL) && matches!(self.checkpoint, Checkpoint::Done) {
            let min_bytes =
                (segment_bytes / IDLE_SEGMENT_DIVISOR).max(2 * self.size.snapshot_bytes);
            let is_worthwhile = self.size.segment_bytes >= min_bytes
                && self.table_issued > self.table_at_checkpoint;
            if is_worthwhile && (is_low_on_space || !self.is_table_dirty) {
                self.is_checkpoint_requested = true;
            } else if self.is_table_dirty {
                self.sync_table();
            }
        }
    }

    pub(crate) fn is_checkpoint_due(&self, segment_bytes: u64) -> bool {
        // Let the segment grow to twice the cost of a checkpoint, so that checkpoints are at most
        // half of what a busy journal writes.
        let cost_bytes = self.size.checkpoint_bytes + self.size.snapshot_bytes;
        let is_full = self.size.segment_bytes >= segment_bytes.max(2 * cost_bytes);
        matches!(self.checkpoint, Checkpoint::Done) && (self.is_checkpoint_requested || is_full)
    }

    /// Begins a checkpoint. The records from here to the end of the turn form the first frame of a
    /// new segment.
    pub(crate) fn begin_checkpoint(&mut self, state: CapturedState) {
        // Earlier records of this turn belong to the old segment.
        self.barrier();
        self.close_group_commit();

        self.starts_segment = true;
        self.is_checkpoint_requested = false;
        self.table_at_checkpoint = self.sync_table();
        let writing = Checkpoint::Writing(
            JournalTicket(self.issued.0 + 1),
            self.table_at_checkpoint,
            state.into(),
        );
        assert!(
            matches!(replace(&mut self.checkpoint, writing), Checkpoint::Done),
            "a checkpoint must not begin before the previous one is done"
        );
    }

    /// Ends the turn, and returns its jobs, including any that were waiting for a completed write.
    pub(super) fn take_jobs(&mut self) -> DiskJobs {
        self.close_group_commit();
        assert!(!self.starts_segment, "a checkpoint must be journalled in the turn that begins it");

        while let Some((_, store)) = self.purges.pop_front_if(|(it, _)| *it <= self.synced) {
            self.purge(store);
        }

        self.checkpoint = match take(&mut self.checkpoint) {
            Checkpoint::Writing(ticket, table_ticket, state)
                if self.is_synced(ticket) && self.is_written(table_ticket) =>
            {
                self.queue_maintenance(MaintenanceJob::FinishCheckpoint(state));
                Checkpoint::Finishing
            }
            unchanged => unchanged,
        };
        take(&mut self.jobs)
    }

    fn close_group_commit(&mut self) {
        if take(&mut self.must_sync) {
            self.issued.0 += 1;
            self.jobs.journal.push(JournalJob {
                ticket: self.issued,
                records: take(&mut self.records),
                starts_segment: take(&mut self.starts_segment),
            });
        }
    }
}
