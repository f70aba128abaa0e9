//! Finds the tombstones and idempotency keys whose retention period has ended.
//!
//! Each such row is listed in a purge queue, a range of keys ordered by time. Only the partition's
//! leader reads the [retention clock](super::retention). It logs each purge as an entry, so every
//! copy purges the same rows at the same point in the log. A row that is
//! [held](super::holds) for a transaction stays as it is, and is purged later.

use pawl_proto::{IndexSettings, RowChange};

use super::holds::Holds;
use super::retention::RetentionClock;
use crate::limits::MAX_PURGED_ROWS_PER_ENTRY;
use crate::log::Overlay;
use crate::storage::{self, PurgeItem, PurgeQueue};
use crate::timing::{GC_DELETES, IDEMPOTENCY_WINDOW, Ticks};

/// For each purge queue, a lower bound on the time of its oldest item, or `u64::MAX` if the queue
/// is known to be empty. This saves scanning a queue in which nothing can be due.
#[derive(Debug, Default)]
pub(super) struct Sweeper([u64; PurgeQueue::ALL.len()]);

impl Sweeper {
    /// Lowers the bound of a queue for an item that has been added to it.
    pub fn track(&mut self, item: &PurgeItem) {
        let oldest_ms = &mut self.0[item.queue as usize];
        *oldest_ms = item.at_ms.min(*oldest_ms);
    }

    /// Whether any row may be waiting to be purged.
    pub fn has_pending_rows(&self, settings: &IndexSettings) -> bool {
        purged_queues(settings).any(|queue| self.0[queue as usize] != u64::MAX)
    }

    /// Returns the changes that purge the rows that are due. There are two for each row: one
    /// removes the row, and one its queue item. The caller must log them.
    pub fn sweep(
        &mut self,
        overlay: &mut Overlay<'_>,
        settings: &IndexSettings,
        clock: &RetentionClock,
        holds: &Holds,
        now: Ticks,
    ) -> storage::Result<Vec<RowChange>> {
        // A later queue may fail to be read, so the bounds change only at the end.
        let mut bounds = self.0;
        let mut changes = Vec::new();
        for queue in PurgeQueue::ALL {
            let Some(retention_period_ms) = retention_period_ms(queue, settings) else { continue };
            let is_due = |at_ms: u64| clock.has_elapsed(retention_period_ms, at_ms, now);
            let oldest_ms = &mut bounds[queue as usize];
            if !is_due(*oldest_ms) {
                continue;
            }

            let rows =
                overlay.scan(&PurgeItem::since(queue, *oldest_ms), MAX_PURGED_ROWS_PER_ENTRY);
            // A queue with an unreadable range is skipped until the copy is rebuilt.
            let Ok(rows) = storage::catch_damage(rows)? else { continue };

            let has_more = rows.len() == MAX_PURGED_ROWS_PER_ENTRY;
            let mut items = rows.iter().filter_map(|(key, _)| PurgeItem::from_key(key)).peekable();
            let mut first_held = None;
            while let Some(item) = items.next_if(|item| is_due(item.at_ms)) {
                *oldest_ms = item.at_ms;
                if holds.contains(&item.row) {
                    first_held.get_or_insert(item);
                    continue;
                }
                changes.extend([item.key(), item.row].map(|key| RowChange { key, value: None }));
            }
            match first_held.or(items.next()) {
                Some(remaining) => *oldest_ms = remaining.at_ms,
                None if has_more => {}
                None => *oldest_ms = u64::MAX,
            }
        }
        self.0 = bounds;
        Ok(changes)
    }
}

/// Returns the queues whose rows have a limited retention period.
pub(super) fn purged_queues(settings: &IndexSettings) -> impl Iterator<Item = PurgeQueue> {
    PurgeQueue::ALL.into_iter().filter(|queue| retention_period_ms(*queue, settings).is_some())
}

/// Returns how long a queue's rows are kept, or `None` if they are kept forever.
fn retention_period_ms(queue: PurgeQueue, settings: &IndexSettings) -> Option<u64> {
    match queue {
        PurgeQueue::Tombstones => settings.gc_deletes_ms.or(Some(GC_DELETES.as_millis() as u64)),
        // External versions mirror another system, whose delayed write can arrive at any time. Only
        // the tombstone stops it from reviving the document, so there is no default period.
        PurgeQueue::ExternalTombstones => settings.gc_deletes_ms,
        PurgeQueue::IdempotencyRecords => {
            settings.idempotency_window_ms.or(Some(IDEMPOTENCY_WINDOW.as_millis() as u64))
        }
        // These are deleted rather than purged, and by another clock: see `expirer.rs`.
        PurgeQueue::ExpiringDocuments => None,
    }
}
