//! The worker that appends to the journal.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use pawl_proto::record::Kind;
use pawl_proto::{Frame, Record};
use prost::Message;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::Instant;

use super::{DiskEvent, MachineId, PollTimer, next_poll, none_if_disk_full};
use crate::counters::{Counter, Counters};
use crate::limits::JOURNAL_FRAME_BYTES;
use crate::storage::journal::Journal;

/// The sequence number of a [`JournalJob`] among those of its machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct JournalTicket(pub u64);

#[derive(Debug)]
pub(crate) struct JournalJob {
    pub ticket: JournalTicket,
    pub records: Vec<Record>,
    /// Whether `records` are a checkpoint, and so must begin a new segment.
    pub starts_segment: bool,
}

/// Runs the journal's jobs in order, with group commit: all jobs that arrive during one sync share
/// the next.
pub(crate) async fn run_journal(
    mut journal: Journal,
    mut jobs: UnboundedReceiver<(MachineId, JournalJob)>,
    mut timer: PollTimer,
    counters: Arc<Counters>,
    report: impl Fn(MachineId, DiskEvent),
) -> io::Result<()> {
    let mut queued = Vec::new();
    let mut reported_bytes = 0;
    while jobs.recv_many(&mut queued, usize::MAX).await > 0 {
        let mut queued = queued.drain(..).peekable();
        while let Some((machine, JournalJob { ticket, mut records, starts_segment })) =
            queued.next()
        {
            let mut tickets = BTreeMap::from([(machine, ticket)]);
            // Combine the following jobs with this one, up to the next that begins a segment.
            while let Some((machine, later)) = queued.next_if(|(_, job)| !job.starts_segment) {
                tickets.insert(machine, later.ticket);
                records.extend(later.records);
            }

            if starts_segment {
                while none_if_disk_full(journal.start_segment().await, &counters)?.is_none() {
                    next_poll(&mut timer).await?;
                }
                counters.increment(Counter::Checkpoints);
                reported_bytes = 0;
            }

            let start = Instant::now();
            for frame in split_into_frames(records, JOURNAL_FRAME_BYTES) {
                while none_if_disk_full(journal.append(&frame).await, &counters)?.is_none() {
                    next_poll(&mut timer).await?;
                }
            }
            counters.sync_time.observe(start.elapsed().as_secs_f64());
            counters.increment(Counter::Syncs);
            for (machine, ticket) in tickets {
                report(machine, DiskEvent::Synced(ticket));
            }

            // Reporting every sync would wake the control machine for every write.
            let size = journal.size();
            if size.segment_bytes.abs_diff(reported_bytes) > reported_bytes / 16 {
                reported_bytes = size.segment_bytes;
                report(MachineId::CONTROL, DiskEvent::JournalSize(size));
            }
        }
    }
    Ok(())
}

/// Splits records into frames of about `frame_bytes`. Returns at least one frame, and usually
/// exactly one. A crash may keep only the first few frames. That is safe unless a split has dropped
/// a copy and the headers of its successors are lost. So a frame ends only before entries or a Raft
/// record, the two kinds that can be large.
fn split_into_frames(records: Vec<Record>, frame_bytes: usize) -> Vec<Frame> {
    let mut frames = Vec::new();
    let (mut frame, mut bytes) = (Frame::default(), 0);
    for record in records {
        let may_be_large = matches!(record.kind, Some(Kind::CopyEntries(_) | Kind::Raft(_)));
        if bytes >= frame_bytes && may_be_large {
            frames.push(std::mem::take(&mut frame));
            bytes = 0;
        }
        bytes += record.encoded_len();
        frame.records.push(record);
    }
    frames.push(frame);
    frames
}

#[cfg(test)]
mod tests {
    use pawl_proto::{CopyEntries, CopyHeader, CopyId};

    use super::*;

    #[test]
    fn a_large_batch_is_split_between_records() {
        let records: Vec<Record> = vec![Kind::CopyEntries(CopyEntries::default()).into(); 5];
        let split = split_into_frames(records.clone(), 2 * records[0].encoded_len());
        assert!(split.iter().map(|frame| &frame.records[..]).eq(records.chunks(2)));
        assert_eq!(split_into_frames(Vec::new(), 1), [Frame::default()]);
    }

    #[test]
    fn a_dropped_copy_stays_in_one_frame_with_the_headers_that_replace_it() {
        let header = || Kind::CopyHeader(CopyHeader::default()).into();
        let records = vec![Kind::CopyDropped(CopyId(1)).into(), header(), header()];
        assert_eq!(split_into_frames(records, 1).len(), 1);
    }
}
