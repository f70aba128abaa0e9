//! The machine's side of the disk: what it has asked for, and how much of that is done.
//!
//! The journal and the table each work in order, so one number says how far each has come.

use std::collections::VecDeque;
use std::mem::{replace, take};
use std::ops::Range;

use bytes::Bytes;
use pawl_proto::{AppliedSummary, Record, StoreId, record};

use super::stall::StallDetector;
use crate::storage::{
    CapturedState, DiskEvent, JournalJob, JournalSize, JournalTicket, MaintenanceJob, RowValue,
    TableJob, TableTicket,
};
use crate::timing::{DISK_POLL_INTERVAL, TABLE_FLUSH_INTERVAL, Ticks};

/// An idle journal is replaced once it has this fraction of a full segment.
const IDLE_SEGMENT_DIVISOR: u64 = 32;

/// How far the latest checkpoint has come.
#[derive(Debug, Default)]
enum Checkpoint {
    #[default]
    Done,
    /// It waits for its frame to be synced, and for the table to flush all that the frame leaves out.
    Writing(JournalTicket, TableTicket, Box<CapturedState>),
    /// Its snapshot is being stored, and the old segments removed.
    Finishing,
}

/// The jobs of one turn.
#[derive(Debug, Default)]
pub(crate) struct DiskJobs {
    pub journal: Vec<JournalJob>,
    pub table: Vec<TableJob>,
    pub maintenance: Vec<MaintenanceJob>,
}

/// Jobs for the journal and the table.
#[derive(Debug, Default)]
pub(crate) struct DiskQueue {
    records: Vec<Record>,
    must_sync: bool,
    starts_segment: bool,
    issued: JournalTicket,
    synced: JournalTicket,
    table_issued: TableTicket,
    table_written: TableTicket,
    /// Whether the table has been written to since its last sync was asked for.
    is_table_dirty: bool,
    jobs: DiskJobs,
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

    /// A ticket that is synced when every record so far is.
    pub fn barrier(&mut self) -> JournalTicket {
        self.must_sync |= !self.records.is_empty();
        JournalTicket(self.issued.0 + u64::from(self.must_sync))
    }

    pub fn is_synced(&self, ticket: JournalTicket) -> bool {
        ticket <= self.synced
    }

    /// Writes rows and their summary to the table, where they can be read but are not yet durable.
    pub fn write_rows(
        &mut self,
        store: StoreId,
        rows: Vec<(Bytes, RowValue)>,
        summary: AppliedSummary,
    ) -> TableTicket {
        self.table_issued.0 += 1;
        self.is_table_dirty = true;
        self.jobs.table.push(TableJob::Write { ticket: self.table_issued, store, rows, summary });
        self.table_issued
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

    /// Removes ranges of keys that belong to no store, before any later write.
    pub fn discard(&mut self, ranges: Vec<Range<Bytes>>) {
        self.jobs.table.push(TableJob::Discard(ranges));
    }

    /// The stores that have been given up, and wait for that to be durable.
    pub fn pending_purges(&self) -> impl Iterator<Item = StoreId> {
        self.purges.iter().map(|(_, store)| *store)
    }

    /// Removes a store's rows, once the records that disown it are durable.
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
                    "the journal works in order"
                );
                (self.synced, self.size) = (ticket, size);
            }
            DiskEvent::Written(ticket) => {
                assert!(
                    self.table_written < ticket && ticket <= self.table_issued,
                    "the table works in order"
                );
                self.table_written = ticket;
            }
            DiskEvent::CheckpointNeeded => self.is_checkpoint_requested = true,
            DiskEvent::CheckpointFinished => {
                assert!(
                    matches!(self.checkpoint, Checkpoint::Finishing),
                    "one checkpoint at a time"
                );
                self.checkpoint = Checkpoint::Done;
                // Until the next sync says how much has followed the checkpoint.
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
        // A node that has given up its work writes nothing, and would never see its disk recover.
        if self.is_stalled() && self.synced == self.issued && now.is_multiple_of(DISK_POLL_INTERVAL)
        {
            self.must_sync = true;
        }

        // Deletes free no space until they are flushed, and the journal keeps what they deleted
        // until it is replaced. Neither may wait for further writes.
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
        // Checkpoints take at most half of all that a busy journal writes.
        let cost_bytes = self.size.checkpoint_bytes + self.size.snapshot_bytes;
        let is_full = self.size.segment_bytes >= segment_bytes.max(2 * cost_bytes);
        matches!(self.checkpoint, Checkpoint::Done) && (self.is_checkpoint_requested || is_full)
    }

    /// The records from here to the end of the turn are the first frame of a new segment.
    pub(crate) fn begin_checkpoint(&mut self, state: CapturedState) {
        self.barrier();
        self.close_group_commit();
        (self.starts_segment, self.is_checkpoint_requested) = (true, false);
        self.table_at_checkpoint = self.sync_table();
        let writing = Checkpoint::Writing(
            JournalTicket(self.issued.0 + 1),
            self.table_at_checkpoint,
            state.into(),
        );
        assert!(
            matches!(replace(&mut self.checkpoint, writing), Checkpoint::Done),
            "one checkpoint at a time"
        );
    }

    pub(super) fn take_jobs(&mut self) -> DiskJobs {
        self.close_group_commit();
        assert!(!self.starts_segment, "a checkpoint is journalled in the turn that begins it");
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
