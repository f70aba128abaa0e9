//! A compact map from request number to outcome, for one client session.

use std::collections::{BTreeMap, VecDeque};

use pawl_proto::Outcome;

/// The operations of a batch have consecutive request numbers, so each run of consecutive numbers
/// is stored as one deque, keyed by its first number.
#[derive(Clone, Debug, Default)]
pub(super) struct OutcomeMap(BTreeMap<u64, VecDeque<Outcome>>);

impl OutcomeMap {
    pub fn len(&self) -> usize {
        self.0.values().map(VecDeque::len).sum()
    }

    pub fn get(&self, number: u64) -> Option<&Outcome> {
        let (first, run) = self.0.range(..=number).next_back()?;
        run.get(usize::try_from(number - first).ok()?)
    }

    pub fn insert(&mut self, number: u64, outcome: Outcome) {
        let before = self.0.range_mut(..=number).next_back();
        match before.map(|(first, run)| (number - first, run)) {
            Some((at, run)) if at < run.len() as u64 => run[at as usize] = outcome,
            Some((at, run)) if at == run.len() as u64 => run.push_back(outcome),
            _ => drop(self.0.insert(number, [outcome].into())),
        }
    }

    /// Removes the outcomes of all requests numbered below `oldest_open`.
    pub fn remove_below(&mut self, oldest_open: u64) {
        while let Some(oldest) = self.0.first_entry()
            && *oldest.key() < oldest_open
        {
            let (first, mut run) = oldest.remove_entry();
            if oldest_open - first < run.len() as u64 {
                run.drain(..(oldest_open - first) as usize);
                run.shrink_to(4 * run.len());
                self.0.insert(oldest_open, run);
            }
        }
    }

    /// Returns the outcomes in order of request number.
    pub fn iter(&self) -> impl Iterator<Item = (u64, &Outcome)> {
        self.0.iter().flat_map(|(&first, run)| (first..=u64::MAX).zip(run))
    }
}

#[cfg(test)]
mod tests {
    use pawl_proto::rejection::Reason;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn it_behaves_like_a_plain_map(
            base in prop::sample::select(vec![0, u64::MAX - 19]),
            steps in prop::collection::vec((0..20u64, prop::bool::weighted(0.1)), 0..60),
        ) {
            let (mut outcomes, mut map) = (OutcomeMap::default(), BTreeMap::new());
            for (step, (offset, removes)) in steps.into_iter().enumerate() {
                let (number, outcome) = (base + offset, Reason::Malformed(step.to_string()));
                if removes {
                    outcomes.remove_below(number);
                    map = map.split_off(&number);
                } else {
                    outcomes.insert(number, outcome.clone().into());
                    map.insert(number, Outcome::from(outcome));
                }
                prop_assert!(outcomes.iter().eq(map.iter().map(|(number, it)| (*number, it))));
                prop_assert!((base..=base + 19).all(|it| outcomes.get(it) == map.get(&it)));
                prop_assert_eq!(outcomes.len(), map.len());
            }
        }
    }
}
