//! Keeps the indexing of replicas to a node's spare time.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep_until};

use crate::timing::{REPLICA_THROTTLE_FACTOR, REPLICA_THROTTLE_IDLE_TIMEOUT};

/// What the followers of a node share out among them.
#[derive(Debug, Default)]
pub(super) struct Throttle {
    /// Counts writes and searches.
    pub activity: AtomicU64,
    /// The keys in all backlogs.
    pub backlog_bytes: AtomicUsize,
    last: Mutex<Option<WorkPeriod>>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct WorkPeriod {
    start: Instant,
    end: Instant,
    activity: u64,
}

/// The right to work for a replica, which one follower has at a time.
pub(super) struct ThrottlePermit<'a> {
    last: MutexGuard<'a, Option<WorkPeriod>>,
    start: Instant,
    activity: u64,
}

impl Throttle {
    /// Waits as long as the last turn took, or many times that while the node has other work. It does
    /// not wait once it `is_urgent`.
    pub async fn acquire(&self, is_urgent: impl Fn() -> bool) -> ThrottlePermit<'_> {
        let last = self.last.lock().await;
        if let Some(WorkPeriod { start, end, mut activity }) = last.filter(|_| !is_urgent()) {
            sleep_until(end + (end - start)).await;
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

    /// The seconds that the second turn waits after one of 2 s, on a node that is busy for so long.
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
