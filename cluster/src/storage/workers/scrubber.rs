//! Schedules the scrubbing of the journal and the table, and limits its rate.
//!
//! A pass reads the journal and then the table, and is followed by a pause. Its purpose is to find
//! damage while a healthy copy of the data still exists.

use std::io;

use crate::counters::{Counter, Counters};
use crate::limits::SCRUB_BYTES_PER_SECOND;
use crate::storage::journal::{JournalFiles, JournalScrub};
use crate::storage::table::{Table, TableScrub};
use crate::timing::{DISK_POLL_INTERVAL, TICK, Ticks};

const BYTES_PER_POLL: u64 =
    SCRUB_BYTES_PER_SECOND * DISK_POLL_INTERVAL.0 * TICK.as_millis() as u64 / 1000;

enum Stage {
    IdleUntil(Ticks),
    Journal(JournalScrub),
    Table(TableScrub),
}

pub(super) struct Scrubber {
    stage: Stage,
    interval: Ticks,
    /// The bytes that have been read and not yet paid for. Each poll pays off [`BYTES_PER_POLL`],
    /// so a large step delays the following ones.
    debt_bytes: u64,
}

/// The faults that one poll has found in the journal. The table records its own damage.
#[derive(Debug, Default)]
pub(super) struct JournalFindings {
    pub is_damaged: bool,
    pub lacks_mirror: bool,
}

impl Scrubber {
    pub fn new(interval: Ticks) -> Self {
        Self { stage: Stage::IdleUntil(interval), interval, debt_bytes: 0 }
    }

    /// Scrubs as many bytes as the rate limit allows for one poll.
    pub async fn advance(
        &mut self,
        now: Ticks,
        journal: &JournalFiles,
        table: &Table,
        counters: &Counters,
    ) -> io::Result<JournalFindings> {
        self.debt_bytes = self.debt_bytes.saturating_sub(BYTES_PER_POLL);
        let mut findings = JournalFindings::default();
        while self.debt_bytes < BYTES_PER_POLL {
            let read_bytes = match &mut self.stage {
                Stage::IdleUntil(until) if now < *until => break,
                Stage::IdleUntil(_) => None,
                Stage::Journal(scrub) => {
                    let read_bytes = scrub.step(journal)?;
                    if let Some(name) = scrub.damaged.take() {
                        tracing::warn!("journal file {name} is damaged; replacing it");
                        counters.increment(Counter::JournalFilesRepaired);
                        findings.is_damaged = true;
                    }
                    findings.lacks_mirror |= std::mem::take(&mut scrub.lacks_mirror);
                    read_bytes
                }
                Stage::Table(scrub) => scrub.step(table).await?,
            };
            if let Some(read_bytes) = read_bytes {
                counters.add(Counter::BytesScrubbed, read_bytes as usize);
                self.debt_bytes += read_bytes;
                continue;
            }

            // The current stage is finished.
            self.stage = match self.stage {
                Stage::IdleUntil(_) => Stage::Journal(JournalScrub::start(journal)),
                Stage::Journal(_) => Stage::Table(TableScrub::start(table).await?),
                Stage::Table(_) => {
                    counters.increment(Counter::ScrubPasses);
                    Stage::IdleUntil(now + self.interval)
                }
            };
        }
        Ok(findings)
    }
}
