//! Tracks one state machine's outstanding disk jobs.
//!
//! A machine never waits for the disk. It queues a job for a worker thread, gets a *ticket*, and
//! checks in later turns whether that ticket is done. Journal writes, table writes and flushes each
//! complete in order, so the latest completed ticket describes all of their progress.
//!
//! All the records of one turn form one journal job, and the worker combines the jobs of all
//! machines. This is the group commit: one sync serves them all.

use std::collections::VecDeque;
use std::mem::take;
use std::ops::Range;

use bytes::Bytes;
use pawl_proto::{Record, StoreId, record};

use super::stall::StallDetector;
use crate::storage::{
    DiskEvent, FlushTicket, JournalJob, JournalTicket, MaintenanceJob, PrefetchJob, StoreWrite,
    TableJob, TableTicket,
};
use crate::timing::{DISK_POLL_INTERVAL, Ticks};

/// The disk jobs of one turn.
#[derive(Debug, Default)]
pub(crate) struct DiskJobs {
    pub journal: Vec<JournalJob>,
    pub table: Vec<TableJob>,
    pub prefetches: Vec<PrefetchJob>,
    pub maintenance: Vec<MaintenanceJob>,
}

/// Collects jobs for the disk workers, and tracks their completion.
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
    repairs: u64,
    flush_issued: FlushTicket,
    flushed: FlushTicket,
    /// From the number of prefetch jobs that are done to the number issued.
    prefetches: Range<u64>,
    jobs: DiskJobs,
    /// Stores to purge, each once its journal ticket is synced.
    purges: VecDeque<(JournalTicket, StoreId)>,
    /// Stores to purge, each once its flush is done.
    purges_after_flush: VecDeque<(FlushTicket, StoreId)>,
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

    /// Like [`Self::barrier`], but also covers the records that other machines have queued so far.
    pub fn node_barrier(&mut self) -> JournalTicket {
        self.must_sync = true;
        self.barrier()
    }

    /// Makes the records from here to the end of the turn the first frame of a new segment.
    pub fn start_segment(&mut self) {
        self.barrier();
        self.close_group_commit();
        self.starts_segment = true;
    }

    pub fn is_synced(&self, ticket: JournalTicket) -> bool {
        ticket <= self.synced
    }

    /// Writes rows to the table atomically. They can then be read, but are not yet durable.
    pub fn write_rows(&mut self, writes: Vec<StoreWrite>) -> TableTicket {
        self.table_issued.0 += 1;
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
        self.repairs += 1;
        self.jobs.table.push(TableJob::Repair { store, key, value });
    }

    /// The number of table jobs so far that only a flush makes durable.
    pub fn table_writes(&self) -> u64 {
        self.table_issued.0 + self.repairs
    }

    /// Makes the table's writes so far durable, including those of other machines.
    pub fn flush_table(&mut self) -> FlushTicket {
        self.flush_issued.0 += 1;
        self.jobs.table.push(TableJob::Flush(self.flush_issued));
        self.flush_issued
    }

    pub fn is_flushed(&self, ticket: FlushTicket) -> bool {
        ticket <= self.flushed
    }

    pub fn is_written(&self, ticket: TableTicket) -> bool {
        ticket <= self.table_written
    }

    /// Removes a store's rows, before any later write.
    fn purge(&mut self, store: StoreId) {
        self.jobs.table.push(TableJob::Purge(store));
    }

    /// Queues a table job whose completion is not reported.
    pub fn queue_table_job(&mut self, job: TableJob) {
        self.jobs.table.push(job);
    }

    /// Removes a store's rows once the journal records that drop the store are durable. If the rows
    /// went first, a crash could bring the copy back without them.
    pub fn purge_when_synced(&mut self, store: StoreId) {
        let ticket = self.barrier();
        self.purges.push_back((ticket, store));
    }

    /// Removes stores once the table's writes so far are durable. A purge that is merely queued
    /// behind a flush could overtake it, if the disk is full.
    pub fn purge_when_flushed(&mut self, stores: impl Iterator<Item = StoreId>) {
        let ticket = self.flush_table();
        self.purges_after_flush.extend(stores.map(|store| (ticket, store)));
    }

    pub fn queue_maintenance(&mut self, job: MaintenanceJob) {
        self.jobs.maintenance.push(job);
    }

    pub(super) fn prefetch(&mut self, jobs: Vec<PrefetchJob>) {
        self.prefetches.end += jobs.len() as u64;
        self.jobs.prefetches.extend(jobs);
    }

    pub(super) fn outstanding_prefetches(&self) -> usize {
        (self.prefetches.end - self.prefetches.start) as usize
    }

    pub fn on_event(&mut self, event: &DiskEvent) {
        match *event {
            DiskEvent::Synced(ticket) => {
                assert!(
                    self.synced < ticket && ticket <= self.issued,
                    "journal jobs must complete in order"
                );
                self.synced = ticket;
            }
            DiskEvent::Written(ticket) => {
                assert!(
                    self.table_written < ticket && ticket <= self.table_issued,
                    "table writes must complete in order"
                );
                self.table_written = ticket;
            }
            DiskEvent::Flushed(ticket) => {
                assert!(
                    self.flushed < ticket && ticket <= self.flush_issued,
                    "flushes must complete in order"
                );
                self.flushed = ticket;
            }
            DiskEvent::Prefetched(_) => self.prefetches.start += 1,
            DiskEvent::JournalSize(_)
            | DiskEvent::Space { .. }
            | DiskEvent::CheckpointNeeded
            | DiskEvent::CheckpointFinished
            | DiskEvent::SnapshotEncoded(_) => {}
        }
    }

    /// Whether the disk is slow or hung.
    pub fn is_stalled(&self) -> bool {
        self.stall.is_stalled()
    }

    pub fn tick(&mut self, now: Ticks) {
        let completed = self.table_written.0 + self.flushed.0;
        let table = completed..self.table_issued.0 + self.flush_issued.0;
        self.stall.tick(now, self.synced..self.issued, table, self.prefetches.clone());

        // A stalled node gives up its roles and may have nothing left to write. Probe the disk with
        // empty syncs, or the node could not tell whether it has recovered.
        if self.is_stalled() && self.synced == self.issued && now.is_multiple_of(DISK_POLL_INTERVAL)
        {
            self.must_sync = true;
        }
    }

    /// Ends the turn, and returns its jobs, including any that were waiting for a completed write.
    pub(super) fn take_jobs(&mut self) -> DiskJobs {
        self.close_group_commit();
        assert!(!self.starts_segment, "a checkpoint must be journalled in the turn that begins it");
        while let Some((_, store)) = self.purges.pop_front_if(|(it, _)| *it <= self.synced) {
            self.purge(store);
        }
        while let Some((_, store)) =
            self.purges_after_flush.pop_front_if(|(it, _)| *it <= self.flushed)
        {
            self.purge(store);
        }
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
