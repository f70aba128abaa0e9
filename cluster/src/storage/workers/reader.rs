//! The workers that read blocks for the state machines.

use std::sync::Arc;

use tokio::sync::Mutex;
use tokio::sync::mpsc::UnboundedReceiver;

use super::{DiskEvent, MachineId};
use crate::storage::{PrefetchJob, Result};

/// Runs jobs from a queue that several of these workers share.
pub(crate) async fn run_prefetches(
    jobs: Arc<Mutex<UnboundedReceiver<(MachineId, PrefetchJob)>>>,
    report: impl Fn(MachineId, DiskEvent),
) -> Result<()> {
    loop {
        let Some((machine, job)) = jobs.lock().await.recv().await else { return Ok(()) };
        let partition = job.partition;
        job.run()?;
        report(machine, DiskEvent::Prefetched(partition));
    }
}
