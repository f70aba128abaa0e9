//! Unix time that tolerates one node's wrong clock.
//!
//! Heartbeats carry their sender's wall clock. A node uses its own clock while that is within
//! [`CLOCK_TOLERANCE`] of the median of its peers' clocks. Otherwise it uses the median, provided
//! that at least two peers contribute to it: a single peer is as likely to be wrong as this node.
//!
//! The result is the time of `now` in a query, of `ctx._now` in a script, and of API keys. Purges
//! and leases use no wall clock at all.
//!
//! The expiry of documents cannot tolerate even a few seconds of error. It uses [`TimeBounds`],
//! between which the true time lies if at most one clock is wrong. A ttl counts from the upper
//! bound, and ends when the lower bound has passed it.
//!
//! A peer's clock is stored as an offset from the local monotonic clock, so the estimate stays
//! valid while this process is paused.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use pawl_proto::NodeId;
use smallvec::SmallVec;
use tokio::sync::watch;

use crate::host::Clock;
use crate::timing::{CLOCK_TOLERANCE, PEER_TIMEOUT, Ticks};

/// This node's wall clock and monotonic clock, read at the same moment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ClockReading {
    pub wall_ms: u64,
    pub monotonic_ms: u64,
}

impl ClockReading {
    pub fn read(clock: &dyn Clock) -> Self {
        Self { wall_ms: clock.wall_ms(), monotonic_ms: clock.monotonic_ms() }
    }

    /// The reading of a wall clock that is `offset` ahead of the monotonic clock.
    fn with_offset(self, offset: i128) -> u64 {
        (i128::from(self.monotonic_ms) + offset).clamp(0, u64::MAX.into()) as u64
    }
}

/// Bounds on the Unix time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct TimeBounds {
    pub earliest_ms: u64,
    pub latest_ms: u64,
}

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
        self.peers.borrow().corrected(ClockReading::read(&*self.own))
    }

    pub fn possible_range_ms(&self) -> RangeInclusive<u64> {
        self.peers.borrow().possible_range(ClockReading::read(&*self.own))
    }
}

/// Estimates how far each peer's wall clock is ahead of the local monotonic clock.
///
/// A delayed heartbeat makes the offset look smaller than it is, and nothing makes it look larger.
/// So the estimate is the highest sample of the current and the previous period, each
/// [`PEER_TIMEOUT`] long.
#[derive(Clone, Debug, Default)]
pub(crate) struct ClockOffsets {
    current: BTreeMap<NodeId, i128>,
    previous: BTreeMap<NodeId, i128>,
    /// The estimate of each member when it was last heard from, however long ago.
    last_known: BTreeMap<NodeId, i128>,
}

impl ClockOffsets {
    /// Records the wall clock in a heartbeat that has just arrived.
    pub fn record(&mut self, node: NodeId, wall_ms: u64, monotonic_ms: u64) {
        keep_highest(&mut self.current, node, i128::from(wall_ms) - i128::from(monotonic_ms));
        let current = self.current[&node];
        self.last_known
            .insert(node, self.previous.get(&node).map_or(current, |it| current.max(*it)));
    }

    /// Starts a new period if one is due, and forgets the nodes that are no longer members.
    pub fn tick(&mut self, now: Ticks, is_member: impl Fn(NodeId) -> bool) {
        if now.is_multiple_of(PEER_TIMEOUT) {
            self.previous = std::mem::take(&mut self.current);
        }
        self.last_known.retain(|node, _| is_member(*node));
    }

    /// Returns the estimate for the peers that have been heard from recently.
    pub fn peer_clocks(&self) -> PeerClocks {
        let mut highest = self.previous.clone();
        self.current.iter().for_each(|(node, offset)| keep_highest(&mut highest, *node, *offset));
        PeerClocks::new(highest.into_values().collect())
    }

    /// Returns the two middle clocks of all members, which are the same clock if their number is
    /// odd. Members that are down count too, so a node that is cut off does not trust itself alone.
    pub fn bounds(&self, own: ClockReading) -> TimeBounds {
        let peers = self.last_known.values().map(|offset| own.with_offset(*offset));
        let mut clocks: SmallVec<[u64; 8]> = peers.chain([own.wall_ms]).collect();
        clocks.sort_unstable();
        let upper_ms = clocks[clocks.len() / 2];

        // The network's delay makes the peers seem behind. So if this node's clock is only a little
        // ahead of them, it may be the right one.
        let is_plausible =
            u128::from(own.wall_ms.abs_diff(upper_ms)) <= CLOCK_TOLERANCE.as_millis();
        TimeBounds {
            earliest_ms: clocks[(clocks.len() - 1) / 2],
            latest_ms: if is_plausible { upper_ms.max(own.wall_ms) } else { upper_ms },
        }
    }
}

fn keep_highest(offsets: &mut BTreeMap<NodeId, i128>, node: NodeId, offset: i128) {
    offsets.entry(node).and_modify(|known| *known = offset.max(*known)).or_insert(offset);
}

/// A summary of the other running members' clocks.
#[derive(Clone, Debug, Default)]
pub(crate) struct PeerClocks {
    /// The two middle offsets, which are the same offset if the number of peers is odd.
    median: Option<[i128; 2]>,
    /// Whether there are enough peers to outvote this node's clock.
    can_outvote: bool,
}

impl PeerClocks {
    fn new(mut offsets: Vec<i128>) -> Self {
        offsets.sort_unstable();
        let count = offsets.len();
        let median = (count > 0).then(|| [offsets[(count - 1) / 2], offsets[count / 2]]);
        Self { median, can_outvote: count >= 2 }
    }

    /// The time that this node uses.
    pub fn corrected(&self, own: ClockReading) -> u64 {
        self.peer_time_if_skewed(own).filter(|_| self.can_outvote).unwrap_or(own.wall_ms)
    }

    /// The range in which the true time lies. It is a single value, unless two clocks disagree and
    /// there is no third to break the tie.
    fn possible_range(&self, own: ClockReading) -> RangeInclusive<u64> {
        let corrected = self.corrected(own);
        let peer_time = self.peer_time_if_skewed(own).unwrap_or(own.wall_ms);
        corrected.min(peer_time)..=corrected.max(peer_time)
    }

    /// The peers' time, if this node's clock differs from it by more than [`CLOCK_TOLERANCE`].
    pub fn peer_time_if_skewed(&self, own: ClockReading) -> Option<u64> {
        // Any time between the two middle clocks counts as the median. So with two peers, one wrong
        // clock cannot pull this node away from the other peer.
        let [earlier, later] = self.median?.map(|offset| own.with_offset(offset));
        let nearest = own.wall_ms.clamp(earlier, later);
        (u128::from(nearest.abs_diff(own.wall_ms)) > CLOCK_TOLERANCE.as_millis()).then_some(nearest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: u64 = 1_000_000;

    fn at(wall_ms: u64) -> ClockReading {
        ClockReading { wall_ms, monotonic_ms: 0 }
    }

    fn peers(wall_ms: &[u64]) -> PeerClocks {
        PeerClocks::new(wall_ms.iter().copied().map(i128::from).collect())
    }

    #[test]
    fn one_wrong_clock_among_three_or_more_changes_the_time_of_no_node() {
        for wrong in [0, 2 * NOW, u64::MAX] {
            for correct in 2..6 {
                assert_eq!(peers(&vec![NOW; correct]).possible_range(at(wrong)), NOW..=NOW);
                let others = peers(&[vec![wrong], vec![NOW; correct - 1]].concat());
                assert_eq!(others.possible_range(at(NOW + 7)), NOW + 7..=NOW + 7);
            }
        }
    }

    #[test]
    fn of_two_clocks_either_may_be_right() {
        let other = peers(&[NOW]);
        assert_eq!((other.corrected(at(5)), other.possible_range(at(5))), (5, 5..=NOW));
        assert_eq!(peers(&[]).possible_range(at(5)), 5..=5);
    }

    fn offsets(wall_ms: &[u64]) -> ClockOffsets {
        let mut offsets = ClockOffsets::default();
        (1..).zip(wall_ms).for_each(|(node, it)| offsets.record(NodeId(node), *it, 0));
        offsets
    }

    #[test]
    fn heartbeats_that_waited_during_a_pause_do_not_outvote_the_local_clock() {
        let after = ClockReading { wall_ms: NOW + 60_000, monotonic_ms: 60_000 };
        for tick in 0..2 * PEER_TIMEOUT.0 {
            let mut offsets = offsets(&[NOW, NOW]);
            offsets.tick(Ticks(tick), |_| true);
            (1..3).for_each(|node| offsets.record(NodeId(node), NOW, after.monotonic_ms));
            assert_eq!(offsets.peer_clocks().peer_time_if_skewed(after), None);
            assert_eq!(offsets.bounds(after).earliest_ms, after.wall_ms);
        }
    }

    #[test]
    fn the_true_time_lies_within_the_bounds_however_little_one_clock_is_wrong() {
        for wrong in [0, NOW - 4000, NOW - 1, NOW + 1, NOW + 4000, 2 * NOW, u64::MAX] {
            for correct in 1..6 {
                let others = [vec![wrong], vec![NOW; correct - 1]].concat();
                for bounds in [
                    offsets(&vec![NOW; correct]).bounds(at(wrong)),
                    offsets(&others).bounds(at(NOW)),
                ] {
                    assert!((bounds.earliest_ms..=bounds.latest_ms).contains(&NOW), "{bounds:?}");
                    if correct > 1 {
                        assert_eq!(bounds.earliest_ms, NOW);
                        assert!(bounds.latest_ms <= NOW + 4000);
                    }
                }
            }
        }
    }

    #[test]
    fn a_silent_member_still_outvotes_a_clock_that_jumps_and_a_removed_one_does_not() {
        let mut offsets = offsets(&[NOW, NOW]);
        (0..4 * PEER_TIMEOUT.0).for_each(|tick| offsets.tick(Ticks(tick), |_| true));
        assert_eq!(offsets.bounds(at(2 * NOW)), TimeBounds { earliest_ms: NOW, latest_ms: NOW });
        offsets.tick(Ticks(1), |_| false);
        assert_eq!(offsets.bounds(at(2 * NOW)).earliest_ms, 2 * NOW);
    }
}
