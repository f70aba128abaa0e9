//! The machine's side of the disk: what it has asked for, and how much of that is done.
//!
//! The journal and the table each work in order, so one number says how far each has come.

use std::collections::VecDeque;
use std::mem::{replace, take};

use pawl_proto::{Change, Record, StoreId, Summary, record};

use crate::storage::{DiskEvent, JournalJob, TableJob, TableTicket, Ticket};
use crate::timing::{SPACE_CHECK, Ticks};

#[derive(Debug, Default, PartialEq)]
enum Checkpoint {
    #[default]
    NotDue,
    Due,
    /// The old segments can go once the new one is synced, and the table has synced all that the
    /// new one leaves out.
    Writing(Ticket, TableTicket),
}

/// Jobs for the journal and the table.
#[derive(Debug, Default)]
pub(crate) struct DiskQueue {
    records: Vec<Record>,
    must_sync: bool,
    starts_segment: bool,
    issued: Ticket,
    synced: Ticket,
    table_issued: TableTicket,
    table_written: TableTicket,
    journal_jobs: Vec<JournalJob>,
    table_jobs: Vec<TableJob>,
    purges: VecDeque<(Ticket, StoreId)>,
    checkpoint: Checkpoint,
    issued_at_last_tick: Ticket,
    sealed: Ticket,
}

impl DiskQueue {
    /// Adds a record to this turn's group commit.
    pub fn journal(&mut self, record: record::Kind) -> Ticket {
        self.journal_later(record);
        self.barrier()
    }

    /// Adds a record that can wait for the next group commit.
    pub fn journal_later(&mut self, record: record::Kind) {
        self.records.push(record.into());
    }

    /// A ticket that is synced when every record so far is.
    pub fn barrier(&mut self) -> Ticket {
        self.must_sync = !self.records.is_empty();
        Ticket(self.issued.0 + u64::from(self.must_sync))
    }

    pub fn is_synced(&self, ticket: Ticket) -> bool {
        ticket <= self.synced
    }

    /// Writes rows and their summary to the table, where they can be read but are not yet durable.
    pub fn write_rows(
        &mut self,
        store: StoreId,
        rows: Vec<Change>,
        summary: Summary,
    ) -> TableTicket {
        self.table_issued.0 += 1;
        self.table_jobs.push(TableJob::Write { ticket: self.table_issued, store, rows, summary });
        self.table_issued
    }

    pub fn sync_table(&mut self) -> TableTicket {
        self.table_issued.0 += 1;
        self.table_jobs.push(TableJob::Sync(self.table_issued));
        self.table_issued
    }

    pub fn is_written(&self, ticket: TableTicket) -> bool {
        ticket <= self.table_written
    }

    /// Removes a store's rows, once the records that disown it are durable.
    pub fn purge_when_synced(&mut self, store: StoreId) {
        let ticket = self.barrier();
        self.purges.push_back((ticket, store));
    }

    pub fn on_event(&mut self, event: DiskEvent) {
        match event {
            DiskEvent::Synced { ticket, is_segment_full } => {
                self.synced = ticket;
                if is_segment_full && self.checkpoint == Checkpoint::NotDue {
                    self.checkpoint = Checkpoint::Due;
                }
            }
            DiskEvent::Written(ticket) => self.table_written = ticket,
            DiskEvent::Space { .. } => {}
        }
    }

    pub(super) fn tick(&mut self, now: Ticks) {
        if now.is_every(SPACE_CHECK) {
            self.journal_jobs.push(JournalJob::CheckSpace);
        }
        // A damaged last frame looks like one that was never finished, and would be cut in
        // silence. So when the journal falls idle, an empty frame becomes the last.
        let is_idle = self.issued == replace(&mut self.issued_at_last_tick, self.issued);
        if is_idle && self.sealed < self.issued && !self.must_sync {
            self.issued.0 += 1;
            let (ticket, records) = (self.issued, Vec::new());
            self.journal_jobs.push(JournalJob::Append { ticket, records, starts_segment: false });
            self.sealed = self.issued;
        }
    }

    pub(super) fn is_checkpoint_due(&self) -> bool {
        self.checkpoint == Checkpoint::Due
    }

    /// The records from here to the end of the turn are the first frame of a new segment.
    pub(super) fn begin_checkpoint(&mut self) {
        self.barrier();
        self.close_batch();
        self.starts_segment = true;
        self.checkpoint = Checkpoint::Writing(Ticket(self.issued.0 + 1), self.sync_table());
    }

    pub(super) fn take_jobs(&mut self) -> (Vec<JournalJob>, Vec<TableJob>) {
        self.close_batch();
        while let Some((_, store)) = self.purges.pop_front_if(|(it, _)| *it <= self.synced) {
            self.table_jobs.push(TableJob::Purge(store));
        }
        if let Checkpoint::Writing(ticket, table_ticket) = self.checkpoint
            && self.is_synced(ticket)
            && self.is_written(table_ticket)
        {
            self.journal_jobs.push(JournalJob::FreeOldSegments);
            self.checkpoint = Checkpoint::NotDue;
        }
        (take(&mut self.journal_jobs), take(&mut self.table_jobs))
    }

    fn close_batch(&mut self) {
        if take(&mut self.must_sync) {
            self.issued.0 += 1;
            let (records, starts_segment) =
                (take(&mut self.records), take(&mut self.starts_segment));
            self.journal_jobs.push(JournalJob::Append {
                ticket: self.issued,
                records,
                starts_segment,
            });
        }
    }
}
