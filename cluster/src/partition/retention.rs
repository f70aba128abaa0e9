//! The clock by which a lane's tombstones and idempotency keys grow old.
//!
//! A wall clock may jump, or differ between one leader and the next, so it cannot say how long a
//! row has been kept. This clock only counts the ticks of the lane's leaders. Every entry records
//! its reading, and a new leader goes on from the last reading in its log.
//!
//! So between any two entries it advances by no more than the time that has really passed, and no
//! row is purged early. It stands still while the lane has no leader, which only keeps rows longer.

use crate::env::Env;
use crate::log::Overlay;
use crate::storage::{self, PurgeItem, PurgeQueue};
use crate::timing::{RETENTION_RECORD_INTERVAL, TICK, Ticks};

/// A tick in milliseconds.
const TICK_MS: u64 = TICK.as_millis() as u64;

/// A lane's retention clock, on its leader.
#[derive(Debug)]
pub(super) struct RetentionClock {
    /// What it read when this leader took over. A lane that has never recorded it has none yet.
    start_ms: Option<u64>,
    started_at: Option<Ticks>,
    /// When an entry last recorded it.
    recorded_at: Ticks,
}

impl RetentionClock {
    /// A clock that stands at the last reading in the log.
    pub fn new(recorded_ms: Option<u64>) -> Self {
        Self { start_ms: recorded_ms, started_at: None, recorded_at: Ticks(0) }
    }

    /// Lets the clock run, unless it does already.
    ///
    /// Rows of disk format 2 carry Unix times, and no entry has recorded the clock. It then starts
    /// from the oldest row in `queues`, which gives each of them at least its whole time again.
    pub fn start(
        &mut self,
        queues: impl Iterator<Item = PurgeQueue>,
        overlay: &mut Overlay<'_>,
        env: &Env,
    ) -> storage::Result<()> {
        if self.started_at.is_some() {
            return Ok(());
        }
        if self.start_ms.is_none() {
            let mut oldest = Vec::new();
            for queue in queues {
                let rows = storage::catch_damage(overlay.scan(&PurgeItem::since(queue, 0), 1))?;
                oldest
                    .extend(rows.iter().flatten().filter_map(|(key, _)| PurgeItem::from_key(key)));
            }
            self.start_ms = oldest.iter().map(|due| due.at_ms).min().or(Some(env.wall_ms));
        }
        (self.started_at, self.recorded_at) = (Some(env.now), env.now);
        Ok(())
    }

    pub fn reading_ms(&self, now: Ticks) -> u64 {
        let (start_ms, started_at) = self.start_ms.zip(self.started_at).expect("it was started");
        // The first tick may follow the start at once, so it does not count.
        start_ms.saturating_add((now - started_at).0.saturating_sub(1) * TICK_MS)
    }

    /// Whether a row with the reading `at_ms` is surely `age_ms` old. It may have been written just
    /// before the clock moved on, so it gets one tick more.
    pub fn has_elapsed(&self, age_ms: u64, at_ms: u64, now: Ticks) -> bool {
        at_ms.saturating_add(age_ms).saturating_add(TICK_MS) <= self.reading_ms(now)
    }

    /// The reading for a new entry.
    pub fn record(&mut self, now: Ticks) -> u64 {
        self.recorded_at = now;
        self.reading_ms(now)
    }

    /// Whether a failover would set the clock back by much. An idle lane whose leaders change often
    /// would then never purge a row.
    pub fn needs_recording(&self, now: Ticks) -> bool {
        now - self.recorded_at >= RETENTION_RECORD_INTERVAL
    }
}
