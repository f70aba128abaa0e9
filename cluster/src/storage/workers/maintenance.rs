//! The work that no request waits for: snapshots, merges, scrubbing and the journal's mirror.

use std::io;
use std::sync::Arc;

use pawl_proto::{Record, record};
use tokio::sync::mpsc::UnboundedReceiver;

use super::scrubber::Scrubber;
use super::{DiskEvent, PollTimer, next_poll, none_if_disk_full};
use crate::counters::{Counter, Counters};
use crate::limits::DISK_RESERVE_BYTES;
use crate::storage::journal::JournalFiles;
use crate::storage::raft_snapshot::CapturedState;
use crate::storage::table::{MergeUrgency, Table};
use crate::timing::{TABLE_IDLE_TIMEOUT, Ticks};

#[derive(Debug)]
pub(crate) enum MaintenanceJob {
    /// See [`JournalFiles::finish_checkpoint`].
    FinishCheckpoint(Box<CapturedState>),
    /// For a Raft follower.
    EncodeSnapshot(Box<CapturedState>),
    RemoveUnlistedFiles,
}

pub(crate) struct Maintenance {
    journal: Arc<JournalFiles>,
    table: Arc<Table>,
    counters: Arc<Counters>,
    scrubber: Scrubber,
    /// The snapshot that a checkpoint waits for, until there is room to store it.
    snapshot: Option<Record>,
    /// The journal's position at the last pulse, and when its mirror was last synced.
    seen_position: (u64, u64),
    synced_position: (u64, u64),
    /// The table's count of flushes, and when that last rose.
    flushes: (u64, Ticks),
    urgency: MergeUrgency,
}

impl Maintenance {
    pub fn new(
        journal: Arc<JournalFiles>,
        table: Arc<Table>,
        scrub_interval: Ticks,
        counters: Arc<Counters>,
    ) -> Self {
        Self {
            journal,
            table,
            counters,
            scrubber: Scrubber::new(scrub_interval),
            snapshot: None,
            seen_position: (0, 0),
            synced_position: (0, 0),
            flushes: (0, Ticks(0)),
            urgency: MergeUrgency::Busy,
        }
    }

    /// Jobs and pulses come first, and a merge takes the time that is left, step by step.
    pub async fn run(
        mut self,
        mut jobs: UnboundedReceiver<MaintenanceJob>,
        mut timer: PollTimer,
        report: impl Fn(DiskEvent),
    ) -> io::Result<()> {
        let mut may_merge = false;
        loop {
            tokio::select! {
                biased;
                Some(job) = jobs.recv() => self.handle_job(job, &report).await?,
                now = next_poll(&mut timer) => {
                    self.on_poll(now?, &report).await?;
                    may_merge = true;
                }
                () = std::future::ready(()), if may_merge => {}
            }
            if let Some(snapshot) = &self.snapshot {
                let finished = self.journal.finish_checkpoint(snapshot.clone()).await;
                if none_if_disk_full(finished, &self.counters)?.is_some() {
                    self.snapshot = None;
                    report(DiskEvent::CheckpointFinished);
                }
            }
            if may_merge {
                let stepped = self.table.merge_step(self.urgency).await;
                may_merge = none_if_disk_full(stepped, &self.counters)? == Some(true);
            }
        }
    }

    async fn handle_job(
        &mut self,
        job: MaintenanceJob,
        report: &impl Fn(DiskEvent),
    ) -> io::Result<()> {
        match job {
            MaintenanceJob::FinishCheckpoint(state) => {
                self.snapshot = Some(record::Kind::Raft(state.into_record()).into());
            }
            MaintenanceJob::EncodeSnapshot(state) => {
                report(DiskEvent::SnapshotEncoded(state.into_snapshot()))
            }
            MaintenanceJob::RemoveUnlistedFiles => self.table.remove_unlisted_files().await?,
        }
        Ok(())
    }

    async fn on_poll(&mut self, now: Ticks, report: &impl Fn(DiskEvent)) -> io::Result<()> {
        let flushes = self.counters.get(Counter::TableFlushes);
        if flushes != self.flushes.0 {
            self.flushes = (flushes, now);
        }
        self.urgency = if self.journal.free_bytes()? < DISK_RESERVE_BYTES {
            MergeUrgency::LowOnSpace
        } else if now - self.flushes.1 >= TABLE_IDLE_TIMEOUT {
            MergeUrgency::Idle
        } else {
            MergeUrgency::Busy
        };

        // A busy journal soon replaces its segment, and the system writes the rest back by itself.
        let position = self.journal.position();
        let is_idle = std::mem::replace(&mut self.seen_position, position) == position;
        if is_idle && std::mem::replace(&mut self.synced_position, position) != position {
            none_if_disk_full(self.journal.sync_mirror().await, &self.counters)?;
        }

        let scrubbed = self.scrubber.advance(now, &self.journal, &self.table, &self.counters).await;
        let findings = none_if_disk_full(scrubbed, &self.counters)?.unwrap_or_default();
        if findings.is_damaged
            || (findings.lacks_mirror && self.urgency != MergeUrgency::LowOnSpace)
        {
            report(DiskEvent::CheckpointNeeded);
        }
        Ok(())
    }
}
