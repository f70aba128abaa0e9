//! Decides where a shard's change feed starts: turns it on and off, and keeps it within its limits
//! on age and size.
//!
//! Only the primary decides, and it logs each decision, so every copy drops the same records. No
//! reader has a say. A slow one therefore cannot fill a disk, and is told when it has missed
//! something.
//!
//! Dropping records costs a write of the table's manifest, so it is done in steps of an eighth.

use pawl_proto::{Entry, FeedRecord, FeedStart, SeqNo};

use super::ExecContext;
use super::retention::RetentionClock;
use crate::document::PartitionKind;
use crate::limits::DEFAULT_FEED_BYTES;
use crate::storage::{self, RowReader, key};
use crate::timing::{MAX_FEED_TRIM_DELAY, Ticks};

const TRIM_STEPS: u64 = 8;

/// A record without its changes.
#[derive(Clone, Copy, Debug)]
struct RecordHeader {
    position: SeqNo,
    at_ms: u64,
    offset: u64,
}

#[derive(Debug)]
pub(super) struct FeedTrimmer {
    /// Where the feed starts, as of the end of the log. `None` if it is off.
    start: Option<SeqNo>,
    /// The first record from `start` on, if it is known.
    oldest: Option<RecordHeader>,
    /// The feed's `total_bytes` when it was last found to have no record.
    empty_at_bytes: Option<u64>,
}

impl FeedTrimmer {
    pub fn new(start: Option<SeqNo>) -> Self {
        Self { start, oldest: None, empty_at_bytes: None }
    }

    pub fn start(&self) -> Option<SeqNo> {
        self.start
    }

    pub fn has_records(&self) -> bool {
        self.oldest.is_some()
    }

    /// Records an entry that has been appended to the log.
    pub fn record_entry(&mut self, entry: &Entry) {
        if let Some(start) = &entry.feed_start {
            *self = Self::new(start.position);
        }
    }

    /// Returns the change that turns the feed on or off, if the index's settings ask for one.
    pub fn follow_settings(&self, context: &ExecContext<'_>) -> Option<FeedStart> {
        let is_wanted = context.kind == PartitionKind::Shard
            && context.index.settings.changes_retention_ms.is_some();
        (is_wanted != self.start.is_some())
            .then(|| FeedStart { position: is_wanted.then(|| context.log.end().next()) })
    }

    /// Returns the change that drops the oldest records, if they are too old or too many.
    pub fn trim(
        &mut self,
        context: &ExecContext<'_>,
        clock: &RetentionClock,
        now: Ticks,
    ) -> storage::Result<Option<FeedStart>> {
        let settings = &context.index.settings;
        let (Some(start), Some(feed), Some(retention_ms)) =
            (self.start, context.applied_feed, settings.changes_retention_ms)
        else {
            return Ok(None);
        };

        // The table must have caught up with the last change of the start.
        let applied = context.log.applied();
        if feed.start != start || applied < start {
            return Ok(None);
        }
        if self.oldest.is_none() && self.empty_at_bytes != Some(feed.total_bytes) {
            self.oldest = first_record(context.rows, start, applied)?;
            self.empty_at_bytes = (applied == context.log.end()).then_some(feed.total_bytes);
        }

        let exceeds = |record: RecordHeader, age_ms: u64, bytes: u64| {
            clock.has_elapsed(age_ms, record.at_ms, now)
                || feed.total_bytes.saturating_sub(record.offset) > bytes
        };
        let max_bytes = settings.changes_max_bytes.unwrap_or(DEFAULT_FEED_BYTES);
        let delay_ms = (retention_ms / TRIM_STEPS).min(MAX_FEED_TRIM_DELAY.as_millis() as u64);
        if !self
            .oldest
            .is_some_and(|it| exceeds(it, retention_ms.saturating_add(delay_ms), max_bytes))
        {
            return Ok(None);
        }

        // Search for the position just after the last record to drop. Any later start would turn
        // away a reader that has missed nothing.
        let mut low = start;
        let mut high = applied;
        while low < high {
            let middle = SeqNo(low.0.midpoint(high.0));
            match first_record(context.rows, middle, high)? {
                Some(record)
                    if exceeds(record, retention_ms, max_bytes - max_bytes / TRIM_STEPS) =>
                {
                    low = record.position.next();
                }
                _ => high = middle,
            }
        }
        Ok((low > start).then_some(FeedStart { position: Some(low) }))
    }
}

/// Returns the first record from `start` up to `end`. Damaged records are passed over, so that they
/// are dropped with their successors.
fn first_record(
    rows: &dyn RowReader,
    start: SeqNo,
    end: SeqNo,
) -> storage::Result<Option<RecordHeader>> {
    for row in rows.range(key::feed_records(start..end)) {
        if let Ok((key, value)) = storage::catch_damage(row)?
            && let Some(position) = key::feed_position(&key)
        {
            let FeedRecord { at_ms, offset, .. } = storage::decode(value)?;
            return Ok(Some(RecordHeader { position, at_ms, offset }));
        }
    }
    Ok(None)
}
