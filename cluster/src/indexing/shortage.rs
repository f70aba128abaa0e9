//! What a follower has left out of its view because there was no room for a segment.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use bytes::Bytes;
use pawl_proto::StoredDocument;
use tokio::time::Instant;

use super::space::{SpaceReservation, SpaceTracker, WritePriority};
use crate::storage::key;
use crate::timing::INDEXING_RETRY_INTERVAL;

/// The room for the keys of such documents, which all copies on a node share.
pub(super) struct KeyBudget {
    pub used_bytes: Arc<AtomicUsize>,
    pub max_bytes: usize,
}

pub(super) struct SpaceShortage {
    /// Of the segment that had no room.
    priority: WritePriority,
    bytes: usize,
    retry_at: Instant,
    /// The keys of the documents. If those are too many, a scan has to find them.
    skipped: Option<Vec<(Vec<Bytes>, SpaceReservation)>>,
}

impl SpaceShortage {
    /// It came after `elapsed` had been done, which a retry may have to repeat. So retries take at most
    /// half of the time.
    pub fn new(priority: WritePriority, bytes: usize, elapsed: Duration) -> Self {
        let retry_at = Instant::now() + elapsed.max(INDEXING_RETRY_INTERVAL);
        Self { priority, bytes, retry_at, skipped: Some(Vec::new()) }
    }

    pub fn skip(&mut self, documents: &[StoredDocument], budget: &KeyBudget) {
        self.skipped = self.skipped.take().and_then(|mut skipped| {
            let keys: Vec<Bytes> =
                documents.iter().map(|it| key::document(&it.doc_type, &it.id)).collect();
            let bytes = keys.iter().map(|key| size_of::<Bytes>() + key.len()).sum();
            let fits = |total| total <= budget.max_bytes;
            skipped.push((keys, SpaceReservation::new(&budget.used_bytes, bytes, fits)?));
            Some(skipped)
        });
    }

    /// Whether to try again for this `priority`. A waiting search is worth a try even without room:
    /// what was left out may have been deleted since.
    pub fn may_be_over(&self, priority: WritePriority, space: &SpaceTracker) -> bool {
        let should_retry =
            priority == WritePriority::Urgent || space.has_space(priority, self.bytes);
        priority > self.priority || (should_retry && self.retry_at <= Instant::now())
    }

    /// The keys of the documents that were left out, if they are known.
    pub fn into_keys(self) -> Option<Vec<Bytes>> {
        Some(self.skipped?.into_iter().flat_map(|(keys, _)| keys).collect())
    }
}
