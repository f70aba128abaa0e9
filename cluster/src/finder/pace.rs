//! Keeps the indexing of replicas to a node's spare time.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep_until};

use crate::timing::STANDBY_REST;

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
    /// Waits as long as the last turn took, or many times that if the node has had other work since
    /// that began.
    pub async fn turn(&self) -> Turn<'_> {
        let last = self.last.lock().await;
        if let Some(Stint { start, end, activity }) = *last {
            sleep_until(end + (end - start)).await;
            if self.activity.load(Relaxed) != activity {
                sleep_until(end + (end - start) * STANDBY_REST).await;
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
