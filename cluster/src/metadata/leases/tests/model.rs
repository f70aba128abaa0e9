//! Compares the lease table with a naive model, which rescans every waiter after every step.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[derive(Default)]
struct Model {
    holders: Vec<(u64, LeaseSpec)>,
    /// Each waiter with its request number. Holders are paired with their tokens.
    waiters: Vec<(u64, LeaseSpec)>,
    tokens: u64,
}

impl Model {
    fn grant_waiters(&mut self) {
        let conflict = |a: &LeaseSpec, b: &LeaseSpec| {
            let clash = |x: &LockSpec, y: &LockSpec| x.name == y.name && !(x.shared && y.shared);
            a.locks.iter().any(|x| b.locks.iter().any(|y| clash(x, y)))
        };
        for waiter in std::mem::take(&mut self.waiters) {
            if self.holders.iter().chain(&self.waiters).any(|(_, it)| conflict(it, &waiter.1)) {
                self.waiters.push(waiter);
            } else {
                self.tokens += 1;
                self.holders.push((self.tokens, waiter.1));
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn the_table_grants_what_the_model_does_through_any_snapshot(
        steps in prop::collection::vec((0..8, any::<[u8; 3]>()), 0..80),
    ) {
        let (mut service, mut model) = (TestService::default(), Model::default());
        for (step, random) in steps {
            let pick = |count: usize| usize::from(random[0]) % count;
            match step {
                0..4 => {
                    let names = [["", "x", "x", "X"], ["", "", "y", "Y"], ["", "", "z", "Z"]];
                    let names = [0, 1, 2].map(|at| names[at][usize::from(random[at]) % 4]);
                    let names: Vec<&str> = names.into_iter().filter(|it| !it.is_empty()).collect();
                    if !names.is_empty() {
                        let text = format!("o{}: {}", service.number, names.join(" "));
                        service.apply(acquire_or_wait(&text));
                        model.waiters.push((service.number, spec(&text)));
                    }
                }
                4 | 5 if !model.holders.is_empty() => {
                    service.apply(release(model.holders.remove(pick(model.holders.len())).0));
                }
                6 if !model.waiters.is_empty() => {
                    service.apply(Action::Withdraw(model.waiters.remove(pick(model.waiters.len())).0));
                }
                _ => service.leases = Leases::from_snapshot(service.leases.to_snapshot()),
            }
            model.grant_waiters();
            let table = &service.leases.table;
            let holders = table.leases.iter().map(|(token, it)| (token.0, LeaseSpec::clone(&it.spec)));
            prop_assert_eq!(&holders.collect::<Vec<_>>(), &model.holders);
            prop_assert_eq!(table.request_ids.len(), model.waiters.len());
            prop_assert_eq!(table.locks.is_empty(), model.holders.is_empty());
        }
    }
}
