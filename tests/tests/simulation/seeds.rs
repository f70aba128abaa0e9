//! A fixed sample of the simulator's seeds.

use pawl_tests::sim;

/// Seeds that once failed, with what they showed.
const REGRESSIONS: &[(u64, &str)] = &[
    (27, "a paused node turned a replacement away, since it still thought the old one up"),
    (160, "a crash in a dropped copy's first batch left rows that nothing purged"),
];

#[test]
fn a_sample_of_seeds_keeps_every_promise_and_reaches_the_rare_paths() {
    let reached = sim::swarm(0..120, 2, 1).unwrap();
    let missed: Vec<&String> =
        reached.iter().filter(|(_, runs)| **runs == 0).map(|it| it.0).collect();
    assert!(missed.is_empty(), "no run reached {missed:?}");
}

#[test]
fn seeds_that_once_failed_pass() {
    for (seed, cause) in REGRESSIONS {
        sim::run(*seed).unwrap_or_else(|error| panic!("seed {seed} ({cause}): {error:#}"));
    }
}

#[test]
fn the_same_seed_gives_the_same_run() {
    let reports = [1, 2, 3, 1, 2, 3].map(|seed| sim::run(seed).unwrap());
    assert!(reports[..3] == reports[3..]);
    assert!(reports[0] != reports[1]);
}
