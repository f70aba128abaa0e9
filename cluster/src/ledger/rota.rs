//! Shares the work of a turn among lanes.
//!
//! Scripts run on the machine's own thread. With an allowance for each lane, a thousand shards
//! with slow scripts would make a turn a thousand times as long, and the node would miss its
//! heartbeats. So lanes share one allowance, and the lane that uses it up goes last next time.

use crate::limits::TURN_STEPS;

#[derive(Debug)]
pub(crate) struct Rota<K> {
    turn: u64,
    steps: u64,
    /// The lane that last used the allowance up.
    last: Option<K>,
}

impl<K> Default for Rota<K> {
    fn default() -> Self {
        Self { turn: 0, steps: 0, last: None }
    }
}

impl<K: Copy + Ord> Rota<K> {
    /// Puts lanes, which come in ascending order, in the order to serve them in.
    pub fn order(&mut self, lanes: impl IntoIterator<Item = K>, turn: u64) -> Vec<K> {
        if self.turn != turn {
            (self.turn, self.steps) = (turn, 0);
        }
        let mut lanes: Vec<K> = lanes.into_iter().collect();
        let served = lanes.partition_point(|lane| Some(*lane) <= self.last);
        lanes.rotate_left(served);
        lanes
    }

    /// Lets a lane work. It is given the steps that this turn has taken, and adds its own.
    pub fn serve<T>(&mut self, lane: K, work: impl FnOnce(&mut u64) -> T) -> T {
        let had_room = self.steps < TURN_STEPS;
        let result = work(&mut self.steps);
        if had_room && self.steps >= TURN_STEPS {
            self.last = Some(lane);
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn greedy_lanes_get_one_turn_each_however_often_a_turn_looks_at_them() {
        let (mut rota, mut served) = (Rota::default(), Vec::new());
        for turn in [1, 1, 2, 2, 3, 4] {
            for lane in rota.order(['a', 'b', 'c'], turn) {
                rota.serve(lane, |steps| {
                    if *steps < TURN_STEPS {
                        *steps += TURN_STEPS;
                        served.push((turn, lane));
                    }
                });
            }
        }
        assert_eq!(served, [(1, 'a'), (2, 'b'), (3, 'c'), (4, 'a')]);
    }
}
