//! A fixed sample of the simulator's seeds.

use pawl_cluster::counters::Counter;
use pawl_tests::sim::{self, Workload, Workload::*};

const FAULTS_AND_ANSWERS: &str = "kills, power cuts, power cuts of the whole cluster, pauses, \
    crashes of one new primary after another, graceful stops, partitions of one node, \
    partitions of two nodes, partial partitions, one-way partitions, frames lost, frames delayed, \
    frames duplicated, nodes stopped by a failed sync, full disks, lost disks, damaged tables, \
    damaged journals noticed, joins, removals of a running node, removals of a dead node, \
    changes of number_of_replicas, status 404, status 409, status 429, status 500, status 503";

/// Seeds that once failed, with what they showed. A change to the nodes or the workload may make
/// one take another course.
const REGRESSIONS: &[(Workload, u64, &str)] = &[
    (
        Documents,
        27,
        "a paused node turned a replacement away, since it still thought the old one up",
    ),
    (Documents, 160, "a crash in a dropped copy's first batch left rows that nothing purged"),
    (
        Documents,
        4493,
        "an idle replica never heard the last commit point, so its table stayed behind",
    ),
    (Documents, 5263, "raft panicked on a heartbeat for the member that a wiped node had been"),
    (Locks, 1506, "a change of settings that got a 500 took effect after a later one"),
    (Locks, 3600, "the same, before the faults were over"),
    (Locks, 4484, "the same, after a lost connection"),
];

#[test]
fn a_sample_of_seeds_keeps_every_promise_and_reaches_the_rare_paths() {
    // A primary resigns in only one run of some hundred.
    let samples = [(Documents, 0..120), (Documents, 469..470), (Locks, 0..20)];
    let reached = samples.map(|(workload, seeds)| sim::swarm(workload, seeds, 2, 1).unwrap());
    let counters = Counter::ALL.iter().map(|counter| counter.name());
    let expected = counters.chain(FAULTS_AND_ANSWERS.split(", "));
    let is_missed =
        |name: &&str| reached.iter().all(|it| it.get(*name).is_none_or(|runs| *runs == 0));
    let missed: Vec<&str> = expected.filter(is_missed).collect();
    assert!(missed.is_empty(), "no run reached {missed:?}");
}

#[test]
fn seeds_that_once_failed_pass() {
    for (workload, seed, cause) in REGRESSIONS {
        sim::run(*workload, *seed)
            .unwrap_or_else(|error| panic!("seed {seed} ({cause}): {error:#}"));
    }
}

#[test]
fn the_same_seed_gives_the_same_run() {
    let runs = [(Documents, 1), (Documents, 2), (Documents, 3), (Locks, 1)];
    let [reports, again] = [(); 2].map(|()| runs.map(|(it, seed)| sim::run(it, seed).unwrap()));
    assert!(reports == again);
    assert!(reports[0] != reports[1]);
}
