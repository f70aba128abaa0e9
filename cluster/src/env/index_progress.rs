//! How far a copy's search index is behind. The indexer sets it, and the copy's machine reads it in
//! every turn, which is why it is shared rather than sent.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use tokio::sync::Notify;

#[derive(Debug, Default)]
pub(crate) struct IndexProgress {
    lag_bytes: AtomicUsize,
    is_working: AtomicBool,
    is_behind: AtomicBool,
    steps: AtomicU64,
    is_hurried: AtomicBool,
    hurried: Notify,
}

impl IndexProgress {
    /// The size of the applied writes that a primary's indexer has yet to make up for. `None` if
    /// it cannot work at the moment, or has nothing to index, so that writers should not wait.
    pub fn lag_bytes(&self) -> Option<usize> {
        self.is_working.load(Relaxed).then(|| self.lag_bytes.load(Relaxed))
    }

    pub fn set_lag_bytes(&self, bytes: Option<usize>) {
        self.lag_bytes.store(bytes.unwrap_or(0), Relaxed);
        self.is_working.store(bytes.is_some(), Relaxed);
    }

    /// Whether a search on this copy would have to wait for more than the last moments' writes.
    pub fn is_behind(&self) -> bool {
        self.is_behind.load(Relaxed)
    }

    pub fn set_behind(&self, is_behind: bool) {
        self.is_behind.store(is_behind, Relaxed);
    }

    /// A number that increases whenever the indexer has finished a batch.
    pub fn steps(&self) -> u64 {
        self.steps.load(Relaxed)
    }

    pub fn record_step(&self) {
        self.steps.fetch_add(1, Relaxed);
    }

    /// Tells the indexer that writers will soon wait for it.
    pub fn hurry(&self) {
        if !self.is_hurried.swap(true, Relaxed) {
            self.hurried.notify_one();
        }
    }

    /// Waits for a call of [`Self::hurry`] since the last [`Self::clear_hurry`].
    pub async fn hurried(&self) {
        while !self.is_hurried.load(Relaxed) {
            self.hurried.notified().await;
        }
    }

    pub fn clear_hurry(&self) {
        self.is_hurried.store(false, Relaxed);
    }
}
