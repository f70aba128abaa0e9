//! The worker for disk work that no request waits for: Raft snapshots, table merges, scrubbing, and
//! syncing the journal's mirror.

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
    /// Encodes a snapshot for a Raft follower that is behind.
    EncodeSnapshot(Box<CapturedState>),
    /// See [`Table::remove_unlisted_files`].
    RemoveUnlistedFiles,
}

pub(crate) struct Maintenance {
    journal: Arc<JournalFiles>,
    table: Arc<Table>,
    counters: Arc<Counters>,
    scrubber: Scrubber,
    /// The snapshot that finishes the current checkpoint, kept until there is space to store it.
    snapshot: Option<Record>,
    /// The journal's position at the previous poll.
    seen_position: (u64, u64),
    /// The journal's position when its mirror was last synced.
    synced_position: (u64, u64),
    /// The number of table flushes, and the time at which it last increased.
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

    /// Runs until a disk operation fails. Jobs and polls have priority, and merges use the
    /// remaining time, one step at a time.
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

            // Keep merging while there is progress. Otherwise wait for the next poll.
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

        // Sync the mirror only when the journal is idle. A busy journal soon replaces its segment,
        // and until then the operating system writes the mirror back by itself.
        let position = self.journal.position();
        let is_idle = std::mem::replace(&mut self.seen_position, position) == position;
        if is_idle && std::mem::replace(&mut self.synced_position, position) != position {
            none_if_disk_full(self.journal.sync_mirror().await, &self.counters)?;
        }

        let scrubbed = self.scrubber.advance(now, &self.journal, &self.table, &self.counters).await;
        let findings = none_if_disk_full(scrubbed, &self.counters)?.unwrap_or_default();

        // A checkpoint rewrites the journal's files and their mirrors. A mirror that was removed to
        // free space is not worth restoring while the disk is still nearly full.
        if findings.is_damaged
            || (findings.lacks_mirror && self.urgency != MergeUrgency::LowOnSpace)
        {
            report(DiskEvent::CheckpointNeeded);
        }
        Ok(())
    }
}
