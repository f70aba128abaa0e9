//! Times the node's own disk. A node whose syncs hang still answers heartbeats, so no peer can tell.

use std::ops::Range;

use crate::storage::{JournalTicket, TableTicket};
use crate::timing::{DISK_RECOVERY_PERIOD, JOURNAL_STALL_TIMEOUT, TABLE_STALL_TIMEOUT, Ticks};

#[derive(Debug, Default)]
pub(super) struct StallDetector {
    /// A write to the journal that is being timed, and when it was first seen open.
    journal: Option<(JournalTicket, Ticks)>,
    /// How far the table had come when it was first seen there with work to do.
    table: Option<(TableTicket, Ticks)>,
    /// While the disk counts as stalled: when it was last seen to be slow.
    slow_at: Option<Ticks>,
}

impl StallDetector {
    pub fn is_stalled(&self) -> bool {
        self.slow_at.is_some()
    }

    /// `journal` runs from the last ticket that is synced to the last that is issued. `table` is the
    /// last that is written, if more are open.
    pub fn tick(&mut self, now: Ticks, journal: Range<JournalTicket>, table: Option<TableTicket>) {
        let timed = self.journal.filter(|(ticket, _)| *ticket > journal.start);
        self.journal = timed.or((!journal.is_empty()).then_some((journal.end, now)));
        let unchanged = self.table.filter(|(ticket, _)| Some(*ticket) == table);
        self.table = unchanged.or(table.map(|ticket| (ticket, now)));

        // A disk must do better to recover than to stay sound, or one near the limit would flap.
        let divisor = if self.is_stalled() { 2 } else { 1 };
        let exceeds = |since: Ticks, limit: Ticks| (now - since).0 >= limit.0 / divisor;
        let is_slow = self.journal.is_some_and(|(_, since)| exceeds(since, JOURNAL_STALL_TIMEOUT))
            || self.table.is_some_and(|(_, since)| exceeds(since, TABLE_STALL_TIMEOUT));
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

    /// Whether the disk counts as stalled after each of these phases of syncs that take some ticks.
    fn stall_states<const N: usize>(sync_ticks: [u64; N]) -> [bool; N] {
        let (mut detector, mut now, mut synced) = (StallDetector::default(), 0, 0);
        sync_ticks.map(|sync_ticks| {
            for _ in 0..300 / sync_ticks {
                for _ in 0..sync_ticks {
                    now += 1;
                    detector.tick(
                        Ticks(now),
                        JournalTicket(synced)..JournalTicket(synced + 1),
                        None,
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
    fn a_table_that_makes_no_progress_is_a_stall_and_a_busy_one_is_not() {
        for (step, is_stalled) in [(0, true), (1, false)] {
            let mut detector = StallDetector::default();
            for now in 0..=TABLE_STALL_TIMEOUT.0 {
                detector.tick(
                    Ticks(now),
                    JournalTicket(0)..JournalTicket(0),
                    Some(TableTicket(now * step)),
                );
            }
            assert_eq!(detector.is_stalled(), is_stalled);
        }
    }
}
