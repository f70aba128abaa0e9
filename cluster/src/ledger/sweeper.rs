//! Finds the tombstones and idempotency keys that have been kept long enough. Only a lane's leader
//! looks at the [retention clock](super::retention): its decision is an entry, so every copy purges
//! at the same point.

use pawl_proto::{Change, Settings};

use super::View;
use super::retention::RetentionClock;
use crate::document::key::{Due, Queue};
use crate::limits::PURGE_ROWS;
use crate::storage;
use crate::timing::{GC_DELETES, IDEMPOTENCY_WINDOW, Ticks};

/// For each queue, a time that nothing in it is older than. It spares an idle lane every scan.
#[derive(Debug, Default)]
pub(super) struct Sweeper([u64; Queue::ALL.len()]);

impl Sweeper {
    /// Notes the rows that `changes` put into a queue.
    pub fn note(&mut self, changes: &[Change]) {
        let queued = changes.iter().filter(|change| change.value.is_some());
        for due in queued.filter_map(|change| Due::from_key(&change.key)) {
            let oldest_ms = &mut self.0[due.queue as usize];
            *oldest_ms = due.at_ms.min(*oldest_ms);
        }
    }

    /// Whether a row may be waiting for its time.
    pub fn has_waiting_rows(&self, settings: &Settings) -> bool {
        purged_queues(settings).any(|queue| self.0[queue as usize] != u64::MAX)
    }

    /// The changes that purge what is due: two for each row. The caller must log them.
    pub fn sweep(
        &mut self,
        view: &mut View<'_>,
        settings: &Settings,
        clock: &RetentionClock,
        now: Ticks,
    ) -> storage::Result<Vec<Change>> {
        let mut changes = Vec::new();
        for queue in Queue::ALL {
            let Some(kept_ms) = kept_ms(queue, settings) else { continue };
            let is_due = |at_ms: u64| clock.has_passed(kept_ms, at_ms, now);
            let oldest_ms = &mut self.0[queue as usize];
            if !is_due(*oldest_ms) {
                continue;
            }
            let rows = view.scan(&Due::since(queue, *oldest_ms), PURGE_ROWS);
            // A queue with a hole in it waits for the copy to be rebuilt.
            let Ok(rows) = storage::catch_damage(rows)? else { continue };
            let more = rows.len() == PURGE_ROWS;
            let mut dues = rows.iter().filter_map(|(key, _)| Due::from_key(key)).peekable();
            while let Some(due) = dues.next_if(|due| is_due(due.at_ms)) {
                *oldest_ms = due.at_ms;
                changes.extend([due.key(), due.row].map(|key| Change { key, value: None }));
            }
            match dues.next() {
                Some(young) => *oldest_ms = young.at_ms,
                None if more => {}
                None => *oldest_ms = u64::MAX,
            }
        }
        Ok(changes)
    }
}

/// The queues whose rows are not kept for good.
pub(super) fn purged_queues(settings: &Settings) -> impl Iterator<Item = Queue> {
    Queue::ALL.into_iter().filter(|queue| kept_ms(*queue, settings).is_some())
}

/// How long a queue's rows are kept, unless that is for good.
fn kept_ms(queue: Queue, settings: &Settings) -> Option<u64> {
    match queue {
        Queue::Tombstones => settings.gc_deletes_ms.or(Some(GC_DELETES.as_millis() as u64)),
        // A mirror's late write can come at any time, and only the tombstone keeps it out.
        Queue::ExternalTombstones => settings.gc_deletes_ms,
        Queue::Receipts => {
            settings.idempotency_window_ms.or(Some(IDEMPOTENCY_WINDOW.as_millis() as u64))
        }
    }
}
