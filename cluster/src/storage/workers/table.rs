//! The worker that writes to the table and flushes it.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use pawl_proto::{AppliedSummary, StoreId};
use tokio::sync::mpsc::UnboundedReceiver;

use super::{DiskEvent, PollTimer, next_poll, none_if_disk_full};
use crate::counters::Counters;
use crate::storage::store::Store;
use crate::storage::table::{RowValue, Table};

/// The sequence number of a [`TableJob`] whose completion is reported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TableTicket(pub u64);

/// Rows to write to one store.
#[derive(Debug)]
pub(crate) struct StoreWrite {
    pub store: StoreId,
    pub rows: Vec<(Bytes, RowValue)>,
    pub summary: Option<AppliedSummary>,
}

#[derive(Debug)]
pub(crate) enum TableJob {
    /// The table is flushed only between two jobs, so a crash keeps all these writes or none. A
    /// summary therefore always matches its rows.
    Write(TableTicket, Vec<StoreWrite>),
    /// Removes a range of a store's rows, durably.
    DiscardRows(StoreId, Range<Bytes>),
    /// Replaces a damaged row, if the value matches its checksum.
    Repair { store: StoreId, key: Bytes, value: Bytes },
    /// Flushes the memtable, which makes all earlier writes durable.
    Sync(TableTicket),
    /// Removes all of a store's rows.
    Purge(StoreId),
    /// Removes ranges of keys that belong to no store.
    Discard(Vec<Range<Bytes>>),
}

/// Runs the table's jobs in order.
pub(crate) async fn run_table(
    table: Arc<Table>,
    jobs: UnboundedReceiver<TableJob>,
    timer: PollTimer,
    counters: Arc<Counters>,
    report: impl Fn(DiskEvent),
) -> io::Result<()> {
    let mut worker = TableWorker { table, jobs, queued: VecDeque::new(), timer, counters };
    while let Some(job) = worker.next_job().await {
        match job {
            TableJob::DiscardRows(store, keys) => worker.discard_rows(store, &keys).await?,
            TableJob::Write(ticket, writes) => {
                for StoreWrite { store, rows, summary } in writes {
                    Store::new(&worker.table, store).write(rows, summary.as_ref());
                }
                if worker.table.is_memtable_full() {
                    worker.flush().await?;
                }
                report(DiskEvent::Written(ticket));
            }
            TableJob::Repair { store, key, value } => {
                Store::new(&worker.table, store).repair(&key, value)?
            }
            TableJob::Sync(ticket) => {
                worker.flush().await?;
                report(DiskEvent::Written(ticket));
            }
            TableJob::Purge(store) => worker.purge(store).await?,
            // No retry is needed on a full disk, because the state machine requests it again.
            TableJob::Discard(ranges) => {
                none_if_disk_full(worker.table.discard(&ranges).await, &worker.counters)?;
            }
        }
    }
    Ok(())
}

struct TableWorker {
    table: Arc<Table>,
    jobs: UnboundedReceiver<TableJob>,
    /// Jobs that `look_ahead` has taken from the channel, and that have not run yet.
    queued: VecDeque<TableJob>,
    timer: PollTimer,
    counters: Arc<Counters>,
}

impl TableWorker {
    async fn next_job(&mut self) -> Option<TableJob> {
        match self.queued.pop_front() {
            None => self.jobs.recv().await,
            queued => queued,
        }
    }

    fn look_ahead(&mut self) {
        self.queued.extend(std::iter::from_fn(|| self.jobs.try_recv().ok()));
    }

    /// Flushes the memtable, retrying for as long as the disk is full.
    async fn flush(&mut self) -> io::Result<()> {
        while none_if_disk_full(self.table.flush().await, &self.counters)?.is_none() {
            // A purge further back in the queue may free the space that this flush needs, so run it
            // early. It also stays queued, to remove the rows of writes ahead of it.
            self.look_ahead();
            let purged: Vec<StoreId> = self.queued.iter().filter_map(purged_store).collect();
            none_if_disk_full(Store::purge(&self.table, &purged).await, &self.counters)?;
            next_poll(&mut self.timer).await?;
        }
        Ok(())
    }

    async fn discard_rows(&mut self, store: StoreId, keys: &Range<Bytes>) -> io::Result<()> {
        let store = Store::new(&self.table, store);
        while none_if_disk_full(store.discard(keys).await, &self.counters)?.is_none() {
            next_poll(&mut self.timer).await?;
        }
        Ok(())
    }

    /// Purges `first` and the stores of any purges directly behind it, in one manifest update.
    async fn purge(&mut self, first: StoreId) -> io::Result<()> {
        self.look_ahead();
        let mut stores = vec![first];
        while let Some(store) = self.queued.front().and_then(purged_store) {
            stores.push(store);
            self.queued.pop_front();
        }

        while none_if_disk_full(Store::purge(&self.table, &stores).await, &self.counters)?.is_none()
        {
            next_poll(&mut self.timer).await?;
        }
        Ok(())
    }
}

fn purged_store(job: &TableJob) -> Option<StoreId> {
    if let TableJob::Purge(store) = job { Some(*store) } else { None }
}
