//! The clock that measures the age of a partition's tombstones and idempotency keys.
//!
//! A wall clock can jump, or differ from one leader to the next, so it cannot tell how long a row
//! has been kept. The retention clock counts only the ticks of the partition's leaders. Every entry
//! records its reading, and a new leader resumes from the last reading in its log.
//!
//! Between any two entries, the clock therefore advances by no more than the real time that has
//! passed, and no row is purged early. It stops while the partition has no leader, which only keeps
//! rows longer.

use crate::env::Env;
use crate::log::Overlay;
use crate::storage::{self, PurgeItem, PurgeQueue};
use crate::timing::{RETENTION_RECORD_INTERVAL, TICK, Ticks};

/// A tick in milliseconds.
const TICK_MS: u64 = TICK.as_millis() as u64;

/// A partition's retention clock, on its leader.
#[derive(Debug)]
pub(super) struct RetentionClock {
    /// The reading when this leader took over. If no entry has ever recorded one, this is `None`
    /// until the clock starts.
    start_ms: Option<u64>,
    started_at: Option<Ticks>,
    /// When an entry last recorded the clock.
    recorded_at: Ticks,
}

impl RetentionClock {
    /// Creates a stopped clock at the last reading in the log.
    pub fn new(recorded_ms: Option<u64>) -> Self {
        Self { start_ms: recorded_ms, started_at: None, recorded_at: Ticks(0) }
    }

    pub fn is_running(&self) -> bool {
        self.started_at.is_some()
    }

    /// Starts the clock.
    ///
    /// In disk format 2, rows carry Unix times and no entry records the clock. The clock then
    /// starts at the time of the oldest row in `queues`, so every row gets at least its full
    /// retention period again.
    pub fn start(
        &mut self,
        queues: impl Iterator<Item = PurgeQueue>,
        overlay: &mut Overlay<'_>,
        env: &Env,
    ) -> storage::Result<()> {
        if self.start_ms.is_none() {
            let mut oldest = Vec::new();
            for queue in queues {
                let rows = storage::catch_damage(overlay.scan(&PurgeItem::since(queue, 0), 1))?;
                oldest
                    .extend(rows.iter().flatten().filter_map(|(key, _)| PurgeItem::from_key(key)));
            }
            self.start_ms = oldest.iter().map(|item| item.at_ms).min().or(Some(env.wall_ms));
        }

        self.started_at = Some(env.now);
        self.recorded_at = env.now;
        Ok(())
    }

    pub fn reading_ms(&self, now: Ticks) -> u64 {
        let (start_ms, started_at) =
            self.start_ms.zip(self.started_at).expect("the clock was started");
        // The first tick may come immediately after the start, so it does not count.
        start_ms.saturating_add((now - started_at).0.saturating_sub(1) * TICK_MS)
    }

    /// Whether a row written at the reading `at_ms` is certainly `age_ms` old. It may have been
    /// written just before the clock advanced, so it gets one extra tick.
    pub fn has_elapsed(&self, age_ms: u64, at_ms: u64, now: Ticks) -> bool {
        at_ms.saturating_add(age_ms).saturating_add(TICK_MS) <= self.reading_ms(now)
    }

    /// Returns the reading to record in a new entry.
    pub fn record(&mut self, now: Ticks) -> u64 {
        self.recorded_at = now;
        self.reading_ms(now)
    }

    /// Whether so much time has gone unrecorded that the clock needs an entry of its own. A
    /// failover loses unrecorded time, so an idle partition whose leader changes often would
    /// otherwise never purge a row.
    pub fn needs_recording(&self, now: Ticks) -> bool {
        now - self.recorded_at >= RETENTION_RECORD_INTERVAL
    }
}
