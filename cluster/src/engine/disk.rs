//! Starts the disk workers, and connects them to the driver.

use std::io;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::{mpsc, watch};

use crate::counters::Counters;
use crate::env::DiskJobs;
use crate::host::Workers;
use crate::limits::Sizes;
use crate::storage::{
    self, DiskEvent, Journal, JournalJob, Maintenance, MaintenanceJob, StorageError, Table,
    TableJob,
};
use crate::timing::{DISK_POLL_INTERVAL, Ticks};

/// The queues to and from the disk workers. The channels are unbounded, because the state machine
/// limits its outstanding jobs.
pub(super) struct DiskWorkers {
    journal: mpsc::UnboundedSender<JournalJob>,
    table: mpsc::UnboundedSender<TableJob>,
    maintenance: mpsc::UnboundedSender<MaintenanceJob>,
    timer: watch::Sender<Ticks>,
    pub events: mpsc::UnboundedReceiver<storage::Result<DiskEvent>>,
}

impl DiskWorkers {
    pub fn start(
        journal: Journal,
        table: Arc<Table>,
        sizes: Sizes,
        counters: Arc<Counters>,
        workers: &dyn Workers,
    ) -> storage::Result<Self> {
        let (sender, events) = mpsc::unbounded_channel();
        let reporter = || {
            let sender = sender.clone();
            move |event| drop(sender.send(Ok(event)))
        };
        // The node cannot run without any of its workers. So a worker that ends, even without an
        // error, reports a failure that stops the node.
        let spawn = |name: &'static str, work: BoxFuture<'static, io::Result<()>>| {
            let sender = sender.clone();
            let report_end = move |result: io::Result<()>| {
                let error = result
                    .err()
                    .unwrap_or(io::Error::other(format!("the {name} worker has ended")));
                sender.send(Err(StorageError::Io(error))).ok();
            };
            workers.spawn(name, work.map(report_end).boxed())
        };
        let timer = watch::Sender::default();
        let files = journal.files();

        let (journal_jobs, jobs) = mpsc::unbounded_channel();
        let work =
            storage::run_journal(journal, jobs, timer.subscribe(), counters.clone(), reporter());
        spawn("journal", work.boxed())?;

        let (table_jobs, jobs) = mpsc::unbounded_channel();
        let work = storage::run_table(
            table.clone(),
            jobs,
            timer.subscribe(),
            counters.clone(),
            reporter(),
        );
        spawn("table", work.boxed())?;

        let (maintenance_jobs, jobs) = mpsc::unbounded_channel();
        let maintenance =
            Maintenance::new(files.clone(), table, Ticks::at_least(sizes.scrub_pause), counters);
        spawn("maintenance", maintenance.run(jobs, timer.subscribe(), reporter()).boxed())?;

        spawn("space", storage::watch_space(files, timer.subscribe(), reporter()).boxed())?;
        Ok(Self {
            journal: journal_jobs,
            table: table_jobs,
            maintenance: maintenance_jobs,
            timer,
            events,
        })
    }

    /// Queues one turn's jobs. Send errors are ignored: a worker whose queue is closed has failed,
    /// and its error is already on the way to the driver.
    pub fn submit(&self, jobs: DiskJobs) {
        jobs.journal.into_iter().for_each(|job| drop(self.journal.send(job)));
        jobs.table.into_iter().for_each(|job| drop(self.table.send(job)));
        jobs.maintenance.into_iter().for_each(|job| drop(self.maintenance.send(job)));
    }

    pub fn tick(&self, now: Ticks) {
        if now.is_multiple_of(DISK_POLL_INTERVAL) {
            self.timer.send_replace(now);
        }
    }
}
