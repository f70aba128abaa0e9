//! Starts the disk workers, and connects them to the state machines.

use std::io;
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::{Mutex, watch};

use crate::env::{DiskJobs, Inbox, Input, NodeContext};
use crate::host::Workers;
use crate::storage::{
    self, Journal, JournalJob, MachineId, Maintenance, MaintenanceJob, PrefetchJob, StorageError,
    StoreOwners, TableJob, TableWorker,
};
use crate::timing::{DISK_POLL_INTERVAL, Ticks};

/// A disk serves several reads at once, so there are this many readers for each core.
const READERS_PER_CORE: usize = 4;
const MAX_READERS: usize = 32;

/// The queues to the disk workers. They are unbounded, because each machine limits its outstanding
/// jobs.
pub(super) struct DiskWorkers {
    journal: UnboundedSender<(MachineId, JournalJob)>,
    table: UnboundedSender<(MachineId, TableJob)>,
    prefetches: UnboundedSender<(MachineId, PrefetchJob)>,
    maintenance: UnboundedSender<MaintenanceJob>,
    timer: watch::Sender<Ticks>,
}

impl DiskWorkers {
    /// Starts the workers. One that fails sends its error to `failures`.
    pub fn start(
        journal: Journal,
        owners: StoreOwners,
        node: &NodeContext,
        inbox: &Inbox,
        failures: &UnboundedSender<StorageError>,
        workers: &dyn Workers,
    ) -> storage::Result<Self> {
        let NodeContext { table, counters, .. } = node;
        let reporter = || {
            let inbox = inbox.clone();
            move |machine, event| inbox.notify(machine, Input::Disk(event))
        };
        let control_reporter = || {
            let report = reporter();
            move |event| report(MachineId::CONTROL, event)
        };

        // The node cannot run without any of its workers. So a worker that ends, even without an
        // error, reports a failure that stops the node.
        let spawn = |name: &'static str, work: BoxFuture<'static, storage::Result<()>>| {
            let failures = failures.clone();
            let report_end = move |result: storage::Result<()>| {
                let ended = || io::Error::other(format!("the {name} worker has ended")).into();
                failures.send(result.err().unwrap_or_else(ended)).ok();
            };
            workers.spawn(name, work.map(report_end).boxed())
        };

        let timer = watch::Sender::default();
        let files = journal.files();
        let (journal_jobs, jobs) = unbounded_channel();
        let work =
            storage::run_journal(journal, jobs, timer.subscribe(), counters.clone(), reporter());
        spawn("journal", work.err_into().boxed())?;

        let (flusher, requests) = unbounded_channel();
        spawn("flush", storage::run_flushes(table.clone(), requests).map(Ok).boxed())?;
        let (table_jobs, jobs) = unbounded_channel();

        let worker =
            TableWorker::new(table.clone(), owners, jobs, flusher, timer.subscribe(), reporter());
        spawn("table", worker.run().err_into().boxed())?;

        let (prefetches, jobs) = unbounded_channel();
        let readers = MAX_READERS.min(READERS_PER_CORE * workers.cores());
        for jobs in std::iter::repeat_n(Arc::new(Mutex::new(jobs)), readers) {
            spawn("read", storage::run_prefetches(jobs, reporter()).boxed())?;
        }

        let (maintenance_jobs, jobs) = unbounded_channel();
        let scrub_pause = Ticks::at_least(node.sizes.scrub_pause);
        let maintenance =
            Maintenance::new(files.clone(), table.clone(), scrub_pause, counters.clone());
        let work = maintenance.run(jobs, timer.subscribe(), control_reporter());
        spawn("maintenance", work.err_into().boxed())?;

        let work = storage::watch_space(files, timer.subscribe(), control_reporter());
        spawn("space", work.err_into().boxed())?;
        Ok(Self {
            journal: journal_jobs,
            table: table_jobs,
            prefetches,
            maintenance: maintenance_jobs,
            timer,
        })
    }

    /// Queues one turn's journal jobs. Send errors are ignored: a worker whose queue is closed has
    /// failed, and its error is already on the way to the engine.
    pub fn submit_journal_jobs(&self, machine: MachineId, jobs: &mut DiskJobs) {
        jobs.journal.drain(..).for_each(|job| drop(self.journal.send((machine, job))));
    }

    /// Likewise for all other jobs.
    pub fn submit_other_jobs(&self, machine: MachineId, jobs: DiskJobs) {
        jobs.table.into_iter().for_each(|job| drop(self.table.send((machine, job))));
        jobs.prefetches.into_iter().for_each(|job| drop(self.prefetches.send((machine, job))));
        jobs.maintenance.into_iter().for_each(|job| drop(self.maintenance.send(job)));
    }

    pub fn tick(&self, now: Ticks) {
        if now.is_multiple_of(DISK_POLL_INTERVAL) {
            self.timer.send_if_modified(|last| std::mem::replace(last, now) != now);
        }
    }
}
