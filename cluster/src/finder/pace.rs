//! Keeps the indexing of replicas to a node's spare time.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep_until};

use crate::timing::{STANDBY_QUIET, STANDBY_REST};

/// What the followers of a node share out among them.
#[derive(Debug, Default)]
pub(super) struct Pace {
    /// Counts writes and searches.
    pub activity: AtomicU64,
    /// The keys in all backlogs.
    pub backlog_bytes: AtomicUsize,
    last: Mutex<Option<Stint>>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Stint {
    start: Instant,
    end: Instant,
    activity: u64,
}

/// The right to work for a replica, which one follower has at a time.
pub(super) struct Turn<'a> {
    last: MutexGuard<'a, Option<Stint>>,
    start: Instant,
    activity: u64,
}

impl Pace {
    /// Waits as long as the last turn took, or many times that while the node has other work. It does
    /// not wait once it `is_urgent`.
    pub async fn turn(&self, is_urgent: impl Fn() -> bool) -> Turn<'_> {
        let last = self.last.lock().await;
        if let Some(Stint { start, end, mut activity }) = last.filter(|_| !is_urgent()) {
            sleep_until(end + (end - start)).await;
            let rested = end + (end - start) * STANDBY_REST;
            while self.activity.load(Relaxed) != activity && Instant::now() < rested && !is_urgent()
            {
                activity = self.activity.load(Relaxed);
                sleep_until(rested.min(Instant::now() + STANDBY_QUIET)).await;
            }
        }
        Turn { last, start: Instant::now(), activity: self.activity.load(Relaxed) }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        *self.last =
            Some(Stint { start: self.start, end: Instant::now(), activity: self.activity });
    }
}
