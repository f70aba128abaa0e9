//! The Raft leader's expiry timers for leases and lock documents.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::timing::{LEASE_MARGIN_PERCENT, Ticks};

/// A timer for each key. No timer fires early by any clock whose rate is within
/// [`LEASE_MARGIN_PERCENT`] of this node's.
#[derive(Debug)]
pub(crate) struct ExpiryTimers<K> {
    deadlines: BTreeMap<K, Ticks>,
    by_deadline: BTreeSet<(Ticks, K)>,
}

impl<K> Default for ExpiryTimers<K> {
    fn default() -> Self {
        Self { deadlines: BTreeMap::new(), by_deadline: BTreeSet::new() }
    }
}

impl<K: Clone + Ord> ExpiryTimers<K> {
    /// Starts a timer, or restarts it if it is running.
    pub fn start(&mut self, key: K, ttl_ms: u64, now: Ticks) {
        let margin_ms = ttl_ms.div_ceil(100) * LEASE_MARGIN_PERCENT;
        let ttl = Ticks::at_least(Duration::from_millis(ttl_ms.saturating_add(margin_ms)));
        // The current tick may be almost over, so it does not count towards the time to live.
        let deadline = now + Ticks(1) + ttl;
        self.stop(&key);
        self.deadlines.insert(key.clone(), deadline);
        self.by_deadline.insert((deadline, key));
    }

    pub fn stop(&mut self, key: &K) {
        if let Some((key, deadline)) = self.deadlines.remove_entry(key) {
            self.by_deadline.remove(&(deadline, key));
        }
    }

    /// The keys whose timers have expired, earliest first. Each stays due until it is stopped.
    pub fn due(&self, now: Ticks) -> impl Iterator<Item = &K> {
        self.by_deadline
            .iter()
            .take_while(move |(deadline, _)| *deadline <= now)
            .map(|(_, key)| key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::timing::TICK;

    #[test]
    fn a_timer_outlasts_its_ttl_on_a_clock_that_is_one_percent_slower() {
        for ttl_ms in [1, 49, 50, 1000, 30_000, 86_400_000] {
            let mut timers = ExpiryTimers::default();
            timers.start("lease", ttl_ms, Ticks(7));
            let deadline = timers.deadlines["lease"];
            let shortest_ms = (deadline - Ticks(8)).0 * TICK.as_millis() as u64;
            assert!(shortest_ms * 100 >= ttl_ms * 101, "{ttl_ms} ms");
            assert_eq!([deadline - Ticks(1), deadline].map(|now| timers.due(now).count()), [0, 1]);
        }
    }

    #[test]
    fn a_restarted_timer_drops_its_earlier_deadline() {
        let mut timers = ExpiryTimers::default();
        timers.start("renewed", 100, Ticks(0));
        timers.start("left", 100, Ticks(0));
        timers.start("renewed", 100, Ticks(50));
        assert!(timers.due(Ticks(50)).eq(&["left"]));
    }
}
