//! Tracks the documents that an indexer has skipped because there was no space for their segment,
//! and decides when to retry.

use std::time::Duration;

use bytes::Bytes;
use pawl_proto::StoredDocument;
use tokio::time::Instant;

use super::changes::key_memory;
use super::space::{ByteBudget, SpaceReservation, SpaceTracker, WritePriority};
use crate::storage::key;
use crate::timing::INDEXING_RETRY_INTERVAL;

pub(super) struct SpaceShortage {
    /// The priority and size of the segment that did not fit.
    priority: WritePriority,
    bytes: usize,
    retry_at: Instant,
    /// The keys of the skipped documents. `None` if they exceeded the budget, in which case a scan
    /// has to find them.
    skipped: Option<Vec<(Vec<Bytes>, SpaceReservation)>>,
}

impl SpaceShortage {
    /// `elapsed` is how long the refresh had run, which is work that a retry may have to repeat.
    /// Waiting at least that long limits retries to half of the time.
    pub fn new(priority: WritePriority, bytes: usize, elapsed: Duration) -> Self {
        let retry_at = Instant::now() + elapsed.max(INDEXING_RETRY_INTERVAL);
        Self { priority, bytes, retry_at, skipped: Some(Vec::new()) }
    }

    pub fn skip(&mut self, documents: &[StoredDocument], budget: &ByteBudget) {
        self.skipped = self.skipped.take().and_then(|mut skipped| {
            let keys: Vec<Bytes> =
                documents.iter().map(|it| key::document(&it.doc_type, &it.id)).collect();
            let reservation = budget.reserve(key_memory(keys.iter()))?;
            skipped.push((keys, reservation));
            Some(skipped)
        });
    }

    /// Whether to retry at this `priority`. A waiting search justifies a retry even without more
    /// space, because the skipped documents may have been deleted since.
    pub fn may_be_over(&self, priority: WritePriority, space: &SpaceTracker) -> bool {
        let should_retry =
            priority == WritePriority::Urgent || space.has_space(priority, self.bytes);
        priority > self.priority || (should_retry && self.retry_at <= Instant::now())
    }

    /// Returns the keys of the skipped documents, if they are known.
    pub fn into_keys(self) -> Option<Vec<(Vec<Bytes>, SpaceReservation)>> {
        self.skipped
    }
}
