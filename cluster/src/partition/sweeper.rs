//! Finds the tombstones and idempotency keys that have been kept long enough. Only a lane's leader
//! looks at the [retention clock](super::retention): its decision is an entry, so every copy purges
//! at the same point.

use pawl_proto::{IndexSettings, RowChange};

use super::retention::RetentionClock;
use crate::limits::MAX_PURGED_ROWS_PER_ENTRY;
use crate::log::Overlay;
use crate::storage::{self, PurgeItem, PurgeQueue};
use crate::timing::{GC_DELETES, IDEMPOTENCY_WINDOW, Ticks};

/// For each queue, a time that nothing in it is older than. It spares an idle lane every scan.
#[derive(Debug, Default)]
pub(super) struct Sweeper([u64; PurgeQueue::ALL.len()]);

impl Sweeper {
    /// Notes the rows that `changes` put into a queue.
    pub fn track(&mut self, changes: &[RowChange]) {
        let queued = changes.iter().filter(|change| change.value.is_some());
        for due in queued.filter_map(|change| PurgeItem::from_key(&change.key)) {
            let oldest_ms = &mut self.0[due.queue as usize];
            *oldest_ms = due.at_ms.min(*oldest_ms);
        }
    }

    /// Whether a row may be waiting for its time.
    pub fn has_pending_rows(&self, settings: &IndexSettings) -> bool {
        purged_queues(settings).any(|queue| self.0[queue as usize] != u64::MAX)
    }

    /// The changes that purge what is due: two for each row. The caller must log them.
    pub fn sweep(
        &mut self,
        overlay: &mut Overlay<'_>,
        settings: &IndexSettings,
        clock: &RetentionClock,
        now: Ticks,
    ) -> storage::Result<Vec<RowChange>> {
        let mut changes = Vec::new();
        for queue in PurgeQueue::ALL {
            let Some(retention_period_ms) = retention_period_ms(queue, settings) else { continue };
            let is_due = |at_ms: u64| clock.has_elapsed(retention_period_ms, at_ms, now);
            let oldest_ms = &mut self.0[queue as usize];
            if !is_due(*oldest_ms) {
                continue;
            }
            let rows =
                overlay.scan(&PurgeItem::since(queue, *oldest_ms), MAX_PURGED_ROWS_PER_ENTRY);
            // A queue with a hole in it waits for the copy to be rebuilt.
            let Ok(rows) = storage::catch_damage(rows)? else { continue };
            let has_more = rows.len() == MAX_PURGED_ROWS_PER_ENTRY;
            let mut dues = rows.iter().filter_map(|(key, _)| PurgeItem::from_key(key)).peekable();
            while let Some(due) = dues.next_if(|due| is_due(due.at_ms)) {
                *oldest_ms = due.at_ms;
                changes.extend([due.key(), due.row].map(|key| RowChange { key, value: None }));
            }
            match dues.next() {
                Some(unexpired) => *oldest_ms = unexpired.at_ms,
                None if has_more => {}
                None => *oldest_ms = u64::MAX,
            }
        }
        Ok(changes)
    }
}

/// The queues whose rows are not kept for good.
pub(super) fn purged_queues(settings: &IndexSettings) -> impl Iterator<Item = PurgeQueue> {
    PurgeQueue::ALL.into_iter().filter(|queue| retention_period_ms(*queue, settings).is_some())
}

/// How long a queue's rows are kept, unless that is for good.
fn retention_period_ms(queue: PurgeQueue, settings: &IndexSettings) -> Option<u64> {
    match queue {
        PurgeQueue::Tombstones => settings.gc_deletes_ms.or(Some(GC_DELETES.as_millis() as u64)),
        // A mirror's late write can come at any time, and only the tombstone keeps it out.
        PurgeQueue::ExternalTombstones => settings.gc_deletes_ms,
        PurgeQueue::IdempotencyRecords => {
            settings.idempotency_window_ms.or(Some(IDEMPOTENCY_WINDOW.as_millis() as u64))
        }
    }
}
