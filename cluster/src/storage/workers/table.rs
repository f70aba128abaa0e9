//! The worker that writes to the table, and the one that flushes it.
//!
//! A flush runs beside later writes, until the next memtable is full too. Removing a range of rows
//! is durable at once, so it first waits for every flush that was requested before it.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use pawl_proto::{AppliedSummary, StoreId};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::sync::oneshot;

use super::{DiskEvent, MachineId, PollTimer, next_poll, none_if_disk_full};
use crate::counters::Counters;
use crate::limits::Sizes;
use crate::storage::StoreOwners;
use crate::storage::store::Store;
use crate::storage::table::{RowValue, Table};

/// The sequence number of a write among those of its machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TableTicket(pub u64);

/// The sequence number of a flush among those that its machine has requested.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FlushTicket(pub u64);

/// Rows to write to one store.
#[derive(Debug)]
pub(crate) struct StoreWrite {
    pub store: StoreId,
    pub rows: Vec<(Bytes, RowValue)>,
    pub summary: Option<AppliedSummary>,
}

#[derive(Debug)]
pub(crate) enum TableJob {
    /// The memtable is frozen only between two jobs, so a crash keeps all these writes or none. A
    /// summary therefore always matches its rows.
    Write(TableTicket, Vec<StoreWrite>),
    /// Removes a range of a store's rows, durably.
    DiscardRows(StoreId, Range<Bytes>),
    /// Replaces a damaged row, if the value matches its checksum.
    Repair {
        store: StoreId,
        key: Bytes,
        value: Bytes,
    },
    /// Makes all earlier writes durable.
    Flush(FlushTicket),
    /// Records that a copy owns this store, with whatever it holds.
    Claim(StoreId),
    /// Claims a new store. An unreadable range may span its keys, and is removed from them.
    Create(StoreId),
    /// Removes all of a store's rows.
    Purge(StoreId),
    RemoveOrphans,
    /// See [`StoreOwners::repair_table`].
    RepairTable,
}

/// Asks for the frozen memtable to be flushed, and receives the result.
pub(crate) type FlushRequest = oneshot::Sender<io::Result<()>>;

pub(crate) async fn run_flushes(table: Arc<Table>, mut requests: UnboundedReceiver<FlushRequest>) {
    while let Some(request) = requests.recv().await {
        request.send(table.flush_frozen().await).ok();
    }
}

/// The machines that wait for a flush.
type FlushWaiters = Vec<(MachineId, FlushTicket)>;

pub(crate) struct TableWorker<R> {
    table: Arc<Table>,
    owners: StoreOwners,
    jobs: UnboundedReceiver<(MachineId, TableJob)>,
    /// Jobs that have been taken from the channel, and that have not run yet.
    queued: VecDeque<(MachineId, TableJob)>,
    flusher: UnboundedSender<FlushRequest>,
    running_flush: Option<(oneshot::Receiver<io::Result<()>>, FlushWaiters)>,
    next_flush: FlushWaiters,
    sizes: Sizes,
    timer: PollTimer,
    counters: Arc<Counters>,
    report: R,
}

impl<R: Fn(MachineId, DiskEvent)> TableWorker<R> {
    pub fn new(
        table: Arc<Table>,
        owners: StoreOwners,
        jobs: UnboundedReceiver<(MachineId, TableJob)>,
        flusher: UnboundedSender<FlushRequest>,
        timer: PollTimer,
        report: R,
    ) -> Self {
        Self {
            sizes: table.sizes,
            counters: table.counters.clone(),
            table,
            owners,
            jobs,
            queued: VecDeque::new(),
            flusher,
            running_flush: None,
            next_flush: Vec::new(),
            timer,
            report,
        }
    }

    /// Runs the table's jobs in order.
    pub async fn run(mut self) -> io::Result<()> {
        let mut max_memtable_bytes = self.max_memtable_bytes()?;
        while let Some((machine, job)) = self.next_job().await? {
            match job {
                TableJob::Write(ticket, writes) => {
                    for StoreWrite { store, rows, summary } in writes {
                        Store::new(&self.table, store).write(rows, summary.as_ref());
                    }
                    (self.report)(machine, DiskEvent::Written(ticket));
                    if self.table.memtable_bytes() >= max_memtable_bytes {
                        self.finish_flush(&[]).await?;
                        self.start_flush();
                    }
                }
                TableJob::Repair { store, key, value } => {
                    Store::new(&self.table, store).repair(&key, value)?;
                }
                TableJob::Flush(ticket) => {
                    self.next_flush.push((machine, ticket));
                    self.start_flush();
                    max_memtable_bytes = self.max_memtable_bytes()?;
                }
                TableJob::DiscardRows(store, keys) => self.discard_rows(store, &keys).await?,
                TableJob::Claim(store) => self.owners.claim(store),
                TableJob::Create(store) => {
                    if self.table.has_damage() {
                        self.purge(vec![store]).await?;
                    }
                    self.owners.claim(store);
                }
                TableJob::Purge(store) => self.purge(vec![store]).await?,
                TableJob::RemoveOrphans => {
                    let orphans = self.owners.take_orphans();
                    self.purge(orphans).await?;
                }
                // No retry is needed on a full disk, because the control machine requests it again.
                TableJob::RepairTable => {
                    self.finish_all_flushes(&[]).await?;
                    none_if_disk_full(self.owners.repair_table(&self.table).await, &self.counters)?;
                }
            }
        }
        Ok(())
    }

    fn max_memtable_bytes(&self) -> io::Result<usize> {
        Ok(self.sizes.max_memtable_bytes(self.table.free_bytes()?))
    }

    /// Waits for the next job, and handles the flushes that end meanwhile.
    async fn next_job(&mut self) -> io::Result<Option<(MachineId, TableJob)>> {
        loop {
            if let Some(queued) = self.queued.pop_front() {
                return Ok(Some(queued));
            }
            let Some((flush, _)) = &mut self.running_flush else {
                return Ok(self.jobs.recv().await);
            };
            tokio::select! {
                biased;
                result = flush => self.on_flush_end(result.map_err(io::Error::other)?, &[]).await?,
                job = self.jobs.recv() => return Ok(job),
            }
        }
    }

    fn look_ahead(&mut self) {
        self.queued.extend(std::iter::from_fn(|| self.jobs.try_recv().ok()));
    }

    /// Starts a flush of all writes so far, unless one is running.
    fn start_flush(&mut self) {
        if self.running_flush.is_none() {
            self.table.freeze();
            let (request, result) = oneshot::channel();
            self.flusher.send(request).ok();
            self.running_flush = Some((result, std::mem::take(&mut self.next_flush)));
        }
    }

    /// Waits for the running flush. `purged` are the stores that the current job will purge.
    async fn finish_flush(&mut self, purged: &[StoreId]) -> io::Result<()> {
        let Some((flush, _)) = &mut self.running_flush else { return Ok(()) };
        let result = flush.await.map_err(io::Error::other)?;
        self.on_flush_end(result, purged).await
    }

    async fn finish_all_flushes(&mut self, purged: &[StoreId]) -> io::Result<()> {
        while self.running_flush.is_some() {
            self.finish_flush(purged).await?;
        }
        Ok(())
    }

    /// Repeats the flush for as long as the disk is full. Then reports it, and starts the next.
    async fn on_flush_end(
        &mut self,
        mut result: io::Result<()>,
        purged: &[StoreId],
    ) -> io::Result<()> {
        while none_if_disk_full(result, &self.counters)?.is_none() {
            // A purge further back in the queue may free the space that this flush needs, so run it
            // early. It also stays queued, to remove the rows of writes ahead of it.
            self.look_ahead();
            let queued = self.queued.iter().filter_map(|(_, job)| purged_store(job));
            let purged: Vec<StoreId> = queued.chain(purged.iter().copied()).collect();
            none_if_disk_full(Store::purge(&self.table, &purged).await, &self.counters)?;
            next_poll(&mut self.timer).await?;
            result = self.table.flush_frozen().await;
        }

        let (_, waiters) = self.running_flush.take().expect("a flush was running");
        for (machine, ticket) in waiters {
            (self.report)(machine, DiskEvent::Flushed(ticket));
        }
        if !self.next_flush.is_empty() {
            self.start_flush();
        }
        Ok(())
    }

    async fn discard_rows(&mut self, store: StoreId, keys: &Range<Bytes>) -> io::Result<()> {
        self.finish_all_flushes(&[]).await?;
        let store = Store::new(&self.table, store);
        while none_if_disk_full(store.discard(keys).await, &self.counters)?.is_none() {
            next_poll(&mut self.timer).await?;
        }
        Ok(())
    }

    /// Purges `stores` and those of any purges directly behind them, in one manifest update.
    async fn purge(&mut self, mut stores: Vec<StoreId>) -> io::Result<()> {
        self.finish_all_flushes(&stores).await?;
        self.look_ahead();
        while let Some(store) = self.queued.front().and_then(|(_, job)| purged_store(job)) {
            stores.push(store);
            self.queued.pop_front();
        }
        while none_if_disk_full(Store::purge(&self.table, &stores).await, &self.counters)?.is_none()
        {
            next_poll(&mut self.timer).await?;
        }
        stores.into_iter().for_each(|store| self.owners.release(store));
        Ok(())
    }
}

fn purged_store(job: &TableJob) -> Option<StoreId> {
    if let TableJob::Purge(store) = job { Some(*store) } else { None }
}
