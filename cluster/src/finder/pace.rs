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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::sleep;

    use super::*;

    /// The seconds that the second turn waits after one of 2 s, on a node that is busy for so long.
    async fn rest(busy_seconds: u64, is_urgent: bool) -> u64 {
        let pace = Pace::default();
        let other_work = async {
            for _ in 0..2 * busy_seconds {
                sleep(Duration::from_millis(499)).await;
                pace.activity.fetch_add(1, Relaxed);
            }
        };
        let turns = async {
            let first = pace.turn(|| is_urgent).await;
            sleep(Duration::from_secs(2)).await;
            drop(first);
            let start = Instant::now();
            drop(pace.turn(|| is_urgent).await);
            start.elapsed().as_secs()
        };
        tokio::join!(turns, other_work).0
    }

    #[tokio::test(start_paused = true)]
    async fn a_replica_rests_long_only_while_the_node_is_busy_and_nothing_is_urgent() {
        assert_eq!(rest(0, false).await, 2);
        assert_eq!(rest(100, false).await, 2 * u64::from(STANDBY_REST));
        assert_eq!(rest(10, false).await, 9);
        assert_eq!(rest(100, true).await, 0);
    }
}
