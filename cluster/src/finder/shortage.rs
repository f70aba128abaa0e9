//! What a follower has left out of its view because there was no room for a segment.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use bytes::Bytes;
use pawl_proto::Stored;
use tokio::time::Instant;

use super::space::{Purpose, Reservation, Space};
use crate::document::key;
use crate::timing::INDEX_RETRY;

/// The room for the keys of such documents, which all copies on a node share.
pub(super) struct KeyBudget {
    pub used_bytes: Arc<AtomicUsize>,
    pub max_bytes: usize,
}

pub(super) struct Shortage {
    /// Of the segment that had no room.
    purpose: Purpose,
    bytes: usize,
    retry_at: Instant,
    /// The keys of the documents. If those are too many, a scan has to find them.
    left_out: Option<Vec<(Vec<Bytes>, Reservation)>>,
}

impl Shortage {
    /// It came after `work` had been done, which a retry may have to repeat. So retries take at most
    /// half of the time.
    pub fn new(purpose: Purpose, bytes: usize, work: Duration) -> Self {
        let retry_at = Instant::now() + work.max(INDEX_RETRY);
        Self { purpose, bytes, retry_at, left_out: Some(Vec::new()) }
    }

    pub fn leave_out(&mut self, documents: &[Stored], budget: &KeyBudget) {
        self.left_out = self.left_out.take().and_then(|mut left_out| {
            let keys: Vec<Bytes> =
                documents.iter().map(|it| key::document(&it.doc_type, &it.id)).collect();
            let bytes = keys.iter().map(|key| size_of::<Bytes>() + key.len()).sum();
            let fits = |total| total <= budget.max_bytes;
            left_out.push((keys, Reservation::new(&budget.used_bytes, bytes, fits)?));
            Some(left_out)
        });
    }

    /// Whether to try again for this `purpose`. A waiting search is worth a try even without room:
    /// what was left out may have been deleted since.
    pub fn may_be_over(&self, purpose: Purpose, space: &Space) -> bool {
        let is_worth_a_try = purpose == Purpose::Urgent || space.has_room(purpose, self.bytes);
        purpose > self.purpose || (is_worth_a_try && self.retry_at <= Instant::now())
    }

    /// The keys of the documents that were left out, if they are known.
    pub fn into_keys(self) -> Option<Vec<Bytes>> {
        Some(self.left_out?.into_iter().flat_map(|(keys, _)| keys).collect())
    }
}
