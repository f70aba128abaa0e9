//! Limits the indexing of replicas to a node's spare time.
//!
//! One replica works at a time, and each period of work is followed by a pause. The pause is as
//! long as the work on an idle node, and up to [`REPLICA_THROTTLE_FACTOR`] times as long on a node
//! that is serving writes or searches.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep_until};

use crate::timing::{REPLICA_THROTTLE_FACTOR, REPLICA_THROTTLE_IDLE_TIMEOUT};

/// The limits that all indexers on a node share.
#[derive(Debug, Default)]
pub(super) struct Throttle {
    /// Counts writes and searches. A change shows that the node is busy.
    pub activity: AtomicU64,
    /// The memory that the keys in all backlogs use.
    pub backlog_bytes: AtomicUsize,
    /// The latest period of work. Holding this lock is what grants the permit.
    last: Mutex<Option<WorkPeriod>>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct WorkPeriod {
    start: Instant,
    end: Instant,
    activity: u64,
}

/// Permission to work on a replica, which one indexer holds at a time.
pub(super) struct ThrottlePermit<'a> {
    last: MutexGuard<'a, Option<WorkPeriod>>,
    start: Instant,
    activity: u64,
}

impl Throttle {
    /// Waits for the permit, and for the pause after the previous period of work. The pause is
    /// skipped or cut short if `is_urgent` returns true.
    pub async fn acquire(&self, is_urgent: impl Fn() -> bool) -> ThrottlePermit<'_> {
        let last = self.last.lock().await;
        if let Some(WorkPeriod { start, end, mut activity }) = last.filter(|_| !is_urgent()) {
            sleep_until(end + (end - start)).await;

            // Extend the pause for as long as the node keeps serving writes or searches.
            let resume_at = end + (end - start) * REPLICA_THROTTLE_FACTOR;
            while self.activity.load(Relaxed) != activity
                && Instant::now() < resume_at
                && !is_urgent()
            {
                activity = self.activity.load(Relaxed);
                sleep_until(resume_at.min(Instant::now() + REPLICA_THROTTLE_IDLE_TIMEOUT)).await;
            }
        }
        ThrottlePermit { last, start: Instant::now(), activity: self.activity.load(Relaxed) }
    }
}

impl Drop for ThrottlePermit<'_> {
    fn drop(&mut self) {
        *self.last =
            Some(WorkPeriod { start: self.start, end: Instant::now(), activity: self.activity });
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::sleep;

    use super::*;

    /// Returns the seconds that a second permit waits after 2 s of work, on a node that is busy for
    /// `busy_seconds`.
    async fn wait_seconds(busy_seconds: u64, is_urgent: bool) -> u64 {
        let throttle = Throttle::default();
        let other_work = async {
            for _ in 0..2 * busy_seconds {
                sleep(Duration::from_millis(499)).await;
                throttle.activity.fetch_add(1, Relaxed);
            }
        };
        let permits = async {
            let first = throttle.acquire(|| is_urgent).await;
            sleep(Duration::from_secs(2)).await;
            drop(first);
            let start = Instant::now();
            drop(throttle.acquire(|| is_urgent).await);
            start.elapsed().as_secs()
        };
        tokio::join!(permits, other_work).0
    }

    #[tokio::test(start_paused = true)]
    async fn a_replica_backs_off_only_while_the_node_is_busy_and_nothing_is_urgent() {
        assert_eq!(wait_seconds(0, false).await, 2);
        assert_eq!(wait_seconds(100, false).await, 2 * u64::from(REPLICA_THROTTLE_FACTOR));
        assert_eq!(wait_seconds(10, false).await, 9);
        assert_eq!(wait_seconds(100, true).await, 0);
    }
}
