//! Detects that the node's own disk is slow or hung.
//!
//! A node whose syncs hang still sends heartbeats, so its peers cannot detect the fault. The node
//! therefore times its own writes, and reports a stall in its heartbeats.

use std::ops::Range;

use crate::storage::JournalTicket;
use crate::timing::{
    DISK_RECOVERY_PERIOD, JOURNAL_STALL_TIMEOUT, READ_STALL_TIMEOUT, TABLE_STALL_TIMEOUT, Ticks,
};

#[derive(Debug, Default)]
pub(super) struct StallDetector {
    /// The journal write that is being timed, and when it was first seen outstanding.
    journal: Option<(JournalTicket, Ticks)>,
    table: ProgressTimer,
    reads: ProgressTimer,
    /// While the disk counts as stalled: when it was last seen to be slow.
    slow_at: Option<Ticks>,
}

/// While a queue has outstanding jobs: how many it had completed, and when that was first seen. The
/// timer restarts on any progress, so a long queue that moves is not a stall.
#[derive(Debug, Default)]
struct ProgressTimer(Option<(u64, Ticks)>);

impl ProgressTimer {
    /// Returns since when the queue has not moved. `jobs` are the numbers of its outstanding jobs.
    fn sample(&mut self, now: Ticks, jobs: Range<u64>) -> Option<Ticks> {
        let unchanged = self.0.filter(|(completed, _)| *completed == jobs.start);
        self.0 = unchanged.or(Some((jobs.start, now))).filter(|_| !jobs.is_empty());
        self.0.map(|(_, since)| since)
    }
}

impl StallDetector {
    pub fn is_stalled(&self) -> bool {
        self.slow_at.is_some()
    }

    /// Samples the disk's progress. `journal` runs from the last synced ticket to the last issued
    /// ticket, and the others from the number of completed jobs to the number issued.
    pub fn tick(
        &mut self,
        now: Ticks,
        journal: Range<JournalTicket>,
        table: Range<u64>,
        reads: Range<u64>,
    ) {
        // Time one journal write until it is synced, and then the newest outstanding write.
        let timed = self.journal.filter(|(ticket, _)| *ticket > journal.start);
        self.journal = timed.or((!journal.is_empty()).then_some((journal.end, now)));

        let table_since = self.table.sample(now, table);
        let reads_since = self.reads.sample(now, reads);

        // Hysteresis: a stalled disk must meet half the timeouts to recover. Otherwise a disk near
        // the threshold would flap between the two states.
        let divisor = if self.is_stalled() { 2 } else { 1 };
        let exceeds = |since: Ticks, limit: Ticks| (now - since).0 >= limit.0 / divisor;
        let is_slow = self.journal.is_some_and(|(_, since)| exceeds(since, JOURNAL_STALL_TIMEOUT))
            || table_since.is_some_and(|since| exceeds(since, TABLE_STALL_TIMEOUT))
            || reads_since.is_some_and(|since| exceeds(since, READ_STALL_TIMEOUT));
        self.slow_at = if is_slow {
            Some(now)
        } else {
            self.slow_at.filter(|at| now - *at < DISK_RECOVERY_PERIOD)
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs one phase for each element, in which every sync takes that many ticks. Returns whether
    /// the disk counts as stalled at the end of each phase.
    fn stall_states<const N: usize>(sync_ticks: [u64; N]) -> [bool; N] {
        let (mut detector, mut now, mut synced) = (StallDetector::default(), 0, 0);
        sync_ticks.map(|sync_ticks| {
            for _ in 0..300 / sync_ticks {
                for _ in 0..sync_ticks {
                    now += 1;
                    detector.tick(
                        Ticks(now),
                        JournalTicket(synced)..JournalTicket(synced + 1),
                        0..0,
                        0..0,
                    );
                }
                synced += 1;
            }
            detector.is_stalled()
        })
    }

    #[test]
    fn a_disk_is_stalled_past_the_limit_and_recovers_only_well_below_it() {
        assert_eq!(stall_states([1, 50, 70, 50, 20]), [false, false, true, true, false]);
    }

    #[test]
    fn a_queue_that_makes_no_progress_is_a_stall_and_a_busy_one_is_not() {
        for (step, is_stalled) in [(0, true), (1, false)] {
            let mut table = StallDetector::default();
            let mut reads = StallDetector::default();
            for now in 0..=TABLE_STALL_TIMEOUT.0 {
                let idle = || JournalTicket(0)..JournalTicket(0);
                table.tick(Ticks(now), idle(), now * step..1000, 0..0);
                reads.tick(Ticks(now), idle(), 0..0, now * step..1000);
            }
            assert_eq!([table.is_stalled(), reads.is_stalled()], [is_stalled; 2]);
        }
    }
}
