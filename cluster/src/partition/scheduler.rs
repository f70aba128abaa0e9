//! Shares the work of a turn fairly among partitions.
//!
//! Scripts run on a state machine's own thread. If each partition had its own budget, a thousand
//! shards with slow scripts would make a turn a thousand times as long, and the machine would count
//! as stuck. So the partitions share one budget, and the one that exhausts it goes last in the next
//! turn.

use crate::limits::{MAX_EXPIRED_DOCUMENTS_PER_TICK, MAX_STEPS_PER_TURN};

/// The steps spent so far in a turn. Reads and writes have separate budgets, so that neither
/// starves the other.
#[derive(Debug, Default)]
pub(crate) struct TurnBudget {
    pub read_steps: u64,
    pub write_steps: u64,
    /// The overdue documents that have been deleted without a request asking for them.
    pub expired_documents: usize,
}

impl TurnBudget {
    fn has_room(&self) -> bool {
        self.read_steps.max(self.write_steps) < MAX_STEPS_PER_TURN
            && self.expired_documents < MAX_EXPIRED_DOCUMENTS_PER_TICK
    }
}

/// A round-robin scheduler of partitions, which are identified by `K`.
#[derive(Debug)]
pub(crate) struct FairScheduler<K> {
    turn: u64,
    budget: TurnBudget,
    /// The partition that first exhausted a budget, in the latest turn in which one did.
    last_exhausted_by: Option<K>,
}

impl<K> Default for FairScheduler<K> {
    fn default() -> Self {
        Self { turn: 0, budget: TurnBudget::default(), last_exhausted_by: None }
    }
}

impl<K: Copy + Ord> FairScheduler<K> {
    /// Returns `partitions` in the order in which to run them. They must be given in ascending
    /// order.
    pub fn run_order(&self, partitions: impl IntoIterator<Item = K>) -> Vec<K> {
        let mut partitions: Vec<K> = partitions.into_iter().collect();
        let served =
            partitions.partition_point(|partition| Some(*partition) <= self.last_exhausted_by);
        partitions.rotate_left(served);
        partitions
    }

    /// Runs a partition's `work`, which receives the steps spent so far in this turn and adds its
    /// own.
    pub fn run<T>(
        &mut self,
        partition: K,
        turn: u64,
        work: impl FnOnce(&mut TurnBudget) -> T,
    ) -> T {
        if self.turn != turn {
            self.turn = turn;
            self.budget = TurnBudget::default();
        }
        let had_room = self.budget.has_room();
        let result = work(&mut self.budget);
        if had_room && !self.budget.has_room() {
            self.last_exhausted_by = Some(partition);
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn greedy_partitions_get_one_turn_each_however_often_they_are_polled() {
        let (mut scheduler, mut served) = (FairScheduler::default(), Vec::new());
        for turn in [1, 1, 2, 2, 3, 4] {
            for partition in scheduler.run_order(['a', 'b', 'c']) {
                scheduler.run(partition, turn, |budget| {
                    budget.read_steps += if partition == 'c' { MAX_STEPS_PER_TURN } else { 0 };
                    if budget.write_steps < MAX_STEPS_PER_TURN {
                        budget.write_steps += MAX_STEPS_PER_TURN;
                        served.push((turn, partition));
                    }
                });
            }
        }
        assert_eq!(served, [(1, 'a'), (2, 'b'), (3, 'c'), (4, 'a')]);
    }
}
