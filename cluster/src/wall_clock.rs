//! Unix time that one node's wrong clock cannot change.
//!
//! Heartbeats carry their sender's wall clock. A node goes by its own as long as that agrees with
//! the others, and by theirs if it is the odd one out. This is the time of `now` in a query, of
//! `ctx._now` and of API keys. Purges and leases use no wall clock at all.

use std::ops::RangeInclusive;
use std::sync::Arc;

use tokio::sync::watch;

use crate::host::Clock;
use crate::timing::CLOCK_TOLERANCE;

/// A node's wall clock, checked against those of the other members.
pub(crate) struct WallClock {
    own: Arc<dyn Clock>,
    peers: watch::Receiver<PeerClocks>,
}

impl WallClock {
    pub fn new(own: Arc<dyn Clock>, peers: watch::Receiver<PeerClocks>) -> Self {
        Self { own, peers }
    }

    pub fn now_ms(&self) -> u64 {
        self.peers.borrow().corrected(self.own.wall_ms())
    }

    pub fn possible_ms(&self) -> RangeInclusive<u64> {
        self.peers.borrow().possible(self.own.wall_ms())
    }
}

/// What the clocks of the other running members said at the last tick.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct PeerClocks {
    /// The middle reading, or the two middle ones.
    middle: Option<RangeInclusive<u64>>,
    /// Whether there are enough of them to outvote this node.
    can_outvote: bool,
}

impl PeerClocks {
    pub fn new(mut readings_ms: Vec<u64>) -> Self {
        readings_ms.sort_unstable();
        let count = readings_ms.len();
        let middle = (count > 0).then(|| readings_ms[(count - 1) / 2]..=readings_ms[count / 2]);
        Self { middle, can_outvote: count >= 2 }
    }

    /// The time that this node goes by, where its own clock says `own_ms`.
    pub fn corrected(&self, own_ms: u64) -> u64 {
        self.objection(own_ms).filter(|_| self.can_outvote).unwrap_or(own_ms)
    }

    /// The times that it may be. They are more than one if two clocks disagree and there is no third.
    fn possible(&self, own_ms: u64) -> RangeInclusive<u64> {
        let (one, other) = (self.corrected(own_ms), self.objection(own_ms).unwrap_or(own_ms));
        one.min(other)..=one.max(other)
    }

    /// What the others say the time is, if that is not about `own_ms`.
    pub fn objection(&self, own_ms: u64) -> Option<u64> {
        let middle = self.middle.as_ref()?;
        let nearest = own_ms.clamp(*middle.start(), *middle.end());
        (u128::from(nearest.abs_diff(own_ms)) > CLOCK_TOLERANCE.as_millis()).then_some(nearest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: u64 = 1_000_000;

    #[test]
    fn one_wrong_clock_among_three_or_more_changes_the_time_of_no_node() {
        for wrong in [0, 2 * NOW, u64::MAX] {
            for sound in 2..6 {
                assert_eq!(PeerClocks::new(vec![NOW; sound]).possible(wrong), NOW..=NOW);
                let others = PeerClocks::new([vec![wrong], vec![NOW; sound - 1]].concat());
                assert_eq!(others.possible(NOW + 7), NOW + 7..=NOW + 7);
            }
        }
    }

    #[test]
    fn of_two_clocks_either_may_be_right() {
        let other = PeerClocks::new(vec![NOW]);
        assert_eq!((other.corrected(5), other.possible(5)), (5, 5..=NOW));
        assert_eq!(PeerClocks::default().possible(5), 5..=5);
    }
}
