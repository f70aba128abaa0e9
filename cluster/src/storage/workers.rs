//! The two tasks that write to the disk, so that the state machine never waits for it.

use std::sync::Arc;

use pawl_proto::{Change, Record, StoreId, Summary};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::Instant;

use super::{Journal, Result, Store, Table};
use crate::counters::{Counter, Counters};
use crate::limits::DISK_RESERVE_BYTES;

/// A place in the journal's order of work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(pub u64);

/// A place in the table's order of work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TableTicket(pub u64);

#[derive(Debug)]
pub(crate) enum JournalJob {
    Append { ticket: Ticket, records: Vec<Record>, starts_segment: bool },
    FreeOldSegments,
    CheckSpace,
}

#[derive(Debug)]
pub(crate) enum TableJob {
    Write { ticket: TableTicket, store: StoreId, rows: Vec<Change>, summary: Summary },
    Sync(TableTicket),
    Purge(StoreId),
}

/// Each ticket stands for all before it.
#[derive(Debug)]
pub(crate) enum DiskEvent {
    Synced { ticket: Ticket, is_segment_full: bool },
    Written(TableTicket),
    Space { is_low: bool },
}

/// Group commit: all that was asked for during one sync goes into the next.
pub(crate) async fn run_journal(
    mut journal: Journal,
    mut jobs: UnboundedReceiver<JournalJob>,
    segment_bytes: u64,
    counters: Arc<Counters>,
    report: impl Fn(DiskEvent),
) -> Result<()> {
    let (mut queued, mut was_low) = (Vec::new(), false);
    while jobs.recv_many(&mut queued, usize::MAX).await > 0 {
        let mut queued = queued.drain(..).peekable();
        while let Some(job) = queued.next() {
            match job {
                JournalJob::Append { mut ticket, mut records, starts_segment } => {
                    let can_join = |job: &JournalJob| {
                        matches!(job, JournalJob::Append { starts_segment: false, .. })
                    };
                    while let Some(JournalJob::Append { ticket: later, records: more, .. }) =
                        queued.next_if(can_join)
                    {
                        ticket = later;
                        records.extend(more);
                    }
                    if starts_segment {
                        journal.start_segment()?;
                        counters.count(Counter::Checkpoints);
                    }
                    let start = Instant::now();
                    journal.append(records).await?;
                    counters.sync_time.observe(start.elapsed().as_secs_f64());
                    counters.count(Counter::Syncs);
                    let is_segment_full = journal.is_segment_full(segment_bytes);
                    report(DiskEvent::Synced { ticket, is_segment_full });
                }
                JournalJob::FreeOldSegments => journal.free_old_segments()?,
                JournalJob::CheckSpace => {
                    let free_bytes = journal.free_bytes()?;
                    let is_low = free_bytes < DISK_RESERVE_BYTES;
                    if std::mem::replace(&mut was_low, is_low) != is_low {
                        let verdict = if is_low { "is nearly full" } else { "has room again" };
                        tracing::warn!(free_bytes, "the disk {verdict}");
                        report(DiskEvent::Space { is_low });
                    }
                }
            }
        }
    }
    Ok(())
}

/// Does the table's jobs in order.
pub(crate) async fn run_table(
    table: Arc<dyn Table>,
    mut jobs: UnboundedReceiver<TableJob>,
    report: impl Fn(DiskEvent),
) -> Result<()> {
    while let Some(job) = jobs.recv().await {
        match job {
            TableJob::Write { ticket, store, rows, summary } => {
                Store::new(&table, store).write(rows, &summary)?;
                report(DiskEvent::Written(ticket));
            }
            TableJob::Sync(ticket) => {
                table.sync().await?;
                report(DiskEvent::Written(ticket));
            }
            TableJob::Purge(store) => Store::new(&table, store).purge()?,
        }
    }
    Ok(())
}
