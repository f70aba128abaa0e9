//! Appends to the journal.

use std::io;
use std::sync::Arc;

use pawl_proto::{Frame, Record};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::Instant;

use super::{DiskEvent, Pulse, next_pulse, unless_full};
use crate::counters::{Counter, Counters};
use crate::storage::Journal;

/// A place in the journal's order of work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(pub u64);

#[derive(Debug)]
pub(crate) struct JournalJob {
    pub ticket: Ticket,
    pub records: Vec<Record>,
    pub starts_segment: bool,
}

/// Group commit: all that was asked for during one sync goes into the next.
pub(crate) async fn run_journal(
    mut journal: Journal,
    mut jobs: UnboundedReceiver<JournalJob>,
    mut pulse: Pulse,
    counters: Arc<Counters>,
    report: impl Fn(DiskEvent),
) -> io::Result<()> {
    let mut queued = Vec::new();
    while jobs.recv_many(&mut queued, usize::MAX).await > 0 {
        let mut queued = queued.drain(..).peekable();
        while let Some(JournalJob { mut ticket, records, starts_segment }) = queued.next() {
            let mut frame = Frame { records };
            while let Some(later) = queued.next_if(|job| !job.starts_segment) {
                ticket = later.ticket;
                frame.records.extend(later.records);
            }
            if starts_segment {
                while unless_full(journal.start_segment().await, &counters)?.is_none() {
                    next_pulse(&mut pulse).await?;
                }
                counters.count(Counter::Checkpoints);
            }
            let start = Instant::now();
            while unless_full(journal.append(&frame).await, &counters)?.is_none() {
                next_pulse(&mut pulse).await?;
            }
            counters.sync_time.observe(start.elapsed().as_secs_f64());
            counters.count(Counter::Syncs);
            report(DiskEvent::Synced { ticket, size: journal.size() });
        }
    }
    Ok(())
}
