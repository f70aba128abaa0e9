//! Shares the work of a turn among lanes.
//!
//! Scripts run on the machine's own thread. With an allowance for each lane, a thousand shards
//! with slow scripts would make a turn a thousand times as long, and the node would miss its
//! heartbeats. So lanes share one allowance, and the lane that uses it up goes last next time.

use crate::limits::TURN_STEPS;

/// The steps that a turn has taken. Each kind has its own allowance, so neither starves the other.
#[derive(Debug, Default)]
pub(crate) struct Spent {
    pub reads: u64,
    pub writes: u64,
}

impl Spent {
    fn has_room(&self) -> bool {
        self.reads.max(self.writes) < TURN_STEPS
    }
}

#[derive(Debug)]
pub(crate) struct Rota<K> {
    turn: u64,
    spent: Spent,
    /// The lane that was first to use an allowance up, the last time that one was.
    last: Option<K>,
}

impl<K> Default for Rota<K> {
    fn default() -> Self {
        Self { turn: 0, spent: Spent::default(), last: None }
    }
}

impl<K: Copy + Ord> Rota<K> {
    /// Puts lanes, which come in ascending order, in the order to serve them in.
    pub fn order(&self, lanes: impl IntoIterator<Item = K>) -> Vec<K> {
        let mut lanes: Vec<K> = lanes.into_iter().collect();
        let served = lanes.partition_point(|lane| Some(*lane) <= self.last);
        lanes.rotate_left(served);
        lanes
    }

    /// Lets a lane work. It is given the steps that this turn has taken, and adds its own.
    pub fn serve<T>(&mut self, lane: K, turn: u64, work: impl FnOnce(&mut Spent) -> T) -> T {
        if self.turn != turn {
            (self.turn, self.spent) = (turn, Spent::default());
        }
        let had_room = self.spent.has_room();
        let result = work(&mut self.spent);
        if had_room && !self.spent.has_room() {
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
            for lane in rota.order(['a', 'b', 'c']) {
                rota.serve(lane, turn, |spent| {
                    spent.reads += if lane == 'c' { TURN_STEPS } else { 0 };
                    if spent.writes < TURN_STEPS {
                        spent.writes += TURN_STEPS;
                        served.push((turn, lane));
                    }
                });
            }
        }
        assert_eq!(served, [(1, 'a'), (2, 'b'), (3, 'c'), (4, 'a')]);
    }
}
