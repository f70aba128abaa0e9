//! Finds the overdue documents of a shard, in the queue that lists them by their expiry.
//!
//! The primary deletes them in the background, a limited number in each tick, so that a mass expiry
//! leaves room for other writes. A document that a request asks for cannot wait for that, and is
//! deleted first (`executor/expiry.rs`).

use std::ops::Range;

use bytes::Bytes;

use crate::log::Overlay;
use crate::storage::{self, PurgeItem, PurgeQueue};

#[derive(Debug)]
pub(super) struct Expirer {
    /// No item of the queue precedes this one. `None` if the queue is empty. A scan starts here, so
    /// that it need not step over the deletion markers of earlier items.
    first: Option<PurgeItem>,
    /// How many items were added, and have not paid for a delete yet.
    added: usize,
}

impl Default for Expirer {
    fn default() -> Self {
        let first = PurgeItem { queue: PurgeQueue::ExpiringDocuments, at_ms: 0, row: Bytes::new() };
        Self { first: Some(first), added: 0 }
    }
}

impl Expirer {
    /// Accounts for an item that has been added to any of the purge queues.
    pub fn track(&mut self, item: PurgeItem) {
        if item.queue == PurgeQueue::ExpiringDocuments {
            self.added += 1;
            self.put_back(item);
        }
    }

    pub fn added(&self) -> usize {
        self.added
    }

    pub fn spend_added(&mut self, count: usize) {
        self.added = self.added.saturating_sub(count);
    }

    /// Whether any document may be overdue. While none is, an operation pays only for this test.
    pub fn may_have_overdue(&self, now_ms: u64) -> bool {
        self.first.as_ref().is_some_and(|first| first.at_ms <= now_ms)
    }

    /// Returns the first `limit` overdue items. The caller must remove each from the queue, or put
    /// it or an earlier one back.
    pub fn take_overdue(
        &mut self,
        overlay: &mut Overlay<'_>,
        now_ms: u64,
        limit: usize,
    ) -> storage::Result<Vec<PurgeItem>> {
        let Some(first) = self.first.as_ref().filter(|first| first.at_ms <= now_ms) else {
            return Ok(Vec::new());
        };
        let keys = Range { start: first.key(), ..PurgeItem::since(first.queue, 0) };

        let mut overdue = Vec::new();
        let mut next = None;
        for row in overlay.range(&keys) {
            // A queue with an unreadable range is skipped until the copy is rebuilt.
            let Ok((key, _)) = storage::catch_damage(row)? else { return Ok(Vec::new()) };
            let Some(item) = PurgeItem::from_key(&key) else { continue };
            if item.at_ms > now_ms || overdue.len() == limit {
                next = Some(item);
                break;
            }
            overdue.push(item);
        }
        self.first = next;
        Ok(overdue)
    }

    /// Records that an item is in the queue.
    pub fn put_back(&mut self, item: PurgeItem) {
        if self.first.as_ref().is_none_or(|it| (item.at_ms, &item.row) < (it.at_ms, &it.row)) {
            self.first = Some(item);
        }
    }
}
