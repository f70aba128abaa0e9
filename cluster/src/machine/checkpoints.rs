//! Checkpoints the journal, so that it can drop its old segments, and flushes the table.
//!
//! Only one checkpoint runs at a time, and no machine pauses for it:
//!
//! 1. The control machine starts a new segment, and repeats its own records in it.
//! 2. A token goes round the data machines. Each repeats the header and the unapplied entries of
//!    every copy that it has.
//! 3. The token goes round again. A split may have sent a copy to a machine that the token had
//!    already left. That machine journals the copy on arrival, which is before the second visit.
//! 4. The control machine waits for a sync of all these records. It also flushes the table, because
//!    the records omit the entries that were applied to it.
//! 5. A maintenance job stores the Raft snapshot, and removes the old segments.

use std::mem::take;

use crate::env::{CheckpointToken, Env, MachineMessage};
use crate::storage::{
    CapturedState, DiskEvent, FlushTicket, JournalSize, JournalTicket, MaintenanceJob,
};
use crate::timing::{TABLE_FLUSH_INTERVAL, Ticks};

/// An idle journal is checkpointed once it has this size, or that of a 32nd of a full segment.
const MAX_IDLE_SEGMENT_BYTES: u64 = 1 << 20;

#[derive(Debug, Default)]
enum Stage {
    #[default]
    Done,
    /// The token is going round.
    Collecting(Box<CapturedState>),
    /// Waiting for the records to be synced, and for the table to flush everything that they omit.
    Writing(JournalTicket, FlushTicket, Box<CapturedState>),
    /// The Raft snapshot is being stored, and the old segments removed.
    Finishing,
}

#[derive(Debug, Default)]
pub(super) struct Checkpoints {
    stage: Stage,
    is_requested: bool,
    size: JournalSize,
    /// The size of the data machines' records in the latest checkpoint.
    copy_bytes: u64,
    free_bytes: u64,
    /// The data machines' table writes so far, at the last flush, and at the last checkpoint.
    writes: u64,
    writes_at_flush: u64,
    writes_at_checkpoint: u64,
    flushed_at: Ticks,
}

impl Checkpoints {
    pub fn on_event(&mut self, event: &DiskEvent) {
        match *event {
            DiskEvent::JournalSize(size) => self.size = size,
            DiskEvent::Space { free_bytes } => self.free_bytes = free_bytes,
            DiskEvent::CheckpointNeeded => self.is_requested = true,
            DiskEvent::CheckpointFinished => {
                assert!(
                    matches!(take(&mut self.stage), Stage::Finishing),
                    "only a checkpoint that is finishing can be reported as finished"
                );
                // An estimate, until the journal reports how much has followed the checkpoint.
                self.size.segment_bytes = self.size.checkpoint_bytes + self.copy_bytes;
            }
            _ => {}
        }
    }

    /// Deletes free no space until the table is flushed, and the journal keeps the deleted
    /// documents until the next checkpoint. Both must happen even if no more writes arrive.
    pub fn tick(&mut self, table_writes: u64, env: &mut Env) {
        self.writes = table_writes;
        if env.now - self.flushed_at < TABLE_FLUSH_INTERVAL || !matches!(self.stage, Stage::Done) {
            return;
        }
        self.flushed_at = env.now;

        let idle_bytes = (env.sizes.journal_segment_bytes / 32).min(MAX_IDLE_SEGMENT_BYTES);
        let is_worthwhile = self.size.segment_bytes >= idle_bytes.max(2 * self.size.snapshot_bytes)
            && self.writes > self.writes_at_checkpoint;
        let is_dirty = self.writes > self.writes_at_flush;
        if is_worthwhile && (env.peers.is_disk_full(env.me) || !is_dirty) {
            self.is_requested = true;
        } else if is_dirty {
            self.flush(env);
        }
    }

    pub fn is_due(&self, env: &Env) -> bool {
        // Let the segment grow to twice the cost of a checkpoint, so that checkpoints are at most
        // half of what a busy journal writes.
        let cost_bytes = self.size.checkpoint_bytes + self.copy_bytes + self.size.snapshot_bytes;
        let max_bytes = env.sizes.max_segment_bytes(self.free_bytes).max(2 * cost_bytes);
        matches!(self.stage, Stage::Done)
            && (self.is_requested || self.size.segment_bytes >= max_bytes)
    }

    /// Begins a checkpoint. The caller must journal its own records in the same turn.
    pub fn begin(&mut self, state: CapturedState, env: &mut Env) {
        assert!(matches!(self.stage, Stage::Done), "only one checkpoint runs at a time");
        self.stage = Stage::Collecting(state.into());
        self.is_requested = false;
        env.disk.start_segment();
        pass_on(CheckpointToken::Write { bytes: 0 }, env);
    }

    /// Handles the token when it has returned from the last data machine.
    pub fn on_token(&mut self, token: CheckpointToken, env: &mut Env) {
        if let CheckpointToken::Write { bytes } = token {
            self.copy_bytes = bytes;
            return pass_on(CheckpointToken::Confirm, env);
        }
        let Stage::Collecting(state) = take(&mut self.stage) else {
            unreachable!("a token belongs to a checkpoint")
        };
        self.writes_at_checkpoint = self.writes;
        self.stage = Stage::Writing(env.disk.node_barrier(), self.flush(env), state);
    }

    pub fn advance(&mut self, env: &mut Env) {
        self.stage = match take(&mut self.stage) {
            Stage::Writing(ticket, flush, state)
                if env.disk.is_synced(ticket) && env.disk.is_flushed(flush) =>
            {
                env.disk.queue_maintenance(MaintenanceJob::FinishCheckpoint(state));
                Stage::Finishing
            }
            unchanged => unchanged,
        };
    }

    fn flush(&mut self, env: &mut Env) -> FlushTicket {
        self.writes_at_flush = self.writes;
        self.flushed_at = env.now;
        env.disk.flush_table()
    }
}

/// Sends the token to the next machine.
pub(super) fn pass_on(token: CheckpointToken, env: &mut Env) {
    env.send_to_machine(env.layout.next(env.machine), MachineMessage::Checkpoint(token));
}
