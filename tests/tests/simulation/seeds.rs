//! Runs a fixed sample of simulator seeds, and checks both their results and their coverage.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::LazyLock;

use pawl_cluster::counters::Counter;
use pawl_tests::sim;
use pawl_tests::sim::Workload::{self, Changes, Documents, Locks, Transactions};

/// How often each fault and rare path was reached.
type Coverage = BTreeMap<String, u64>;

// Each of these samples runs once, for its own test and for the test of coverage.
static TRANSACTIONS: LazyLock<Coverage> = LazyLock::new(|| run_sample(Transactions, 44..84));
static CHANGES: LazyLock<Coverage> = LazyLock::new(|| run_sample(Changes, 32..62));

/// Coverage labels that at least one run must reach, separated by a comma and a space.
const FAULTS_AND_STATUSES: &str = "kills, power cuts, power cuts of the whole cluster, pauses, \
    crashes of one new primary after another, graceful stops, partitions of one node, \
    partitions of two nodes, partial partitions, one-way partitions, \
    primaries cut off from their replicas, frames lost, frames delayed, \
    frames duplicated, nodes stopped by a failed sync, full disks, lost disks, hung disks, slow disks, \
    stuck data machines, slow or hung reads, \
    power cuts at a system call, lost table files, lost manifests, damage to one table, \
    damage to the tables of several nodes, damage to one copy of a journal, \
    journal tails silently lost, tables silently rolled back, disks silently rolled back, \
    damaged search files, jumps of one wall clock, jumps of all wall clocks, \
    damaged journals detected, joins, removals of a running node, removals of a dead node, \
    changes of number_of_replicas, status 404, status 409, status 429, status 500, status 503";

const WORKLOAD_CASES: &str = "backups, backup pages after the first of a shard, \
    backups during which a write was acknowledged, backup pages requested again, \
    restores, faults during restores, documents restored, \
    documents updated by query, documents deleted by query, conflicts in requests by query, \
    requests by query with an unknown outcome, resent requests by query that got a response, \
    values rejected by an inferred field, inferred fields widened, \
    transaction scripts, transactions repeated under their key, atomic bulks, \
    atomic bulks rejected by a check, searches of transactions' lists, transfers, \
    transfers rejected for lack of money, totals read by a transaction, totals read by a search, \
    totals read by a scroll, totals read at a point in time, backups of a shard brought to a cut, \
    splits requested, remaps requested, backups restarted by a split, expiries seen by a client, \
    documents in a feed's snapshot, expiries in a feed, writes of transactions in a feed, \
    readers that fell behind the feed";

/// The counters that may stay at zero. No fault in a run damages a row on every copy, and a
/// resignation is too rare for a small sample. Directed tests cover both. The others count waits
/// between threads, and a simulation has only one.
const UNCOVERED: [Counter; 7] = [
    Counter::RowsLost,
    Counter::Resignations,
    Counter::InboxWaits,
    Counter::MemtableLockWaits,
    Counter::CacheLockWaits,
    Counter::LinkLockWaits,
    Counter::SearchLockWaits,
];

/// Panics if any seed breaks a guarantee.
fn run_sample(workload: Workload, seeds: Range<u64>) -> Coverage {
    sim::run_seeds(workload, seeds, 2, 1, false).unwrap()
}

#[test]
fn a_sample_of_seeds_upholds_every_guarantee_and_covers_the_rare_paths() {
    let documents = run_sample(Documents, 0..120);
    let locks = run_sample(Locks, 0..20);
    let coverage = [&documents, &locks, &*TRANSACTIONS, &*CHANGES];

    let counters =
        Counter::ALL.iter().filter(|it| !UNCOVERED.contains(it)).map(|counter| counter.name());
    let expected =
        counters.chain(FAULTS_AND_STATUSES.split(", ")).chain(WORKLOAD_CASES.split(", "));
    let is_missed =
        |name: &&str| coverage.iter().all(|it| it.get(*name).is_none_or(|runs| *runs == 0));
    let missed: Vec<&str> = expected.filter(is_missed).collect();
    assert!(missed.is_empty(), "no run reached {missed:?}");
}

/// These seeds are a test of their own, so that a planted bug in transactions is caught quickly.
#[test]
fn transactions_are_strictly_serializable_and_whole_in_every_snapshot() {
    assert!(TRANSACTIONS["transfers"] > 0);
}

#[test]
fn feeds_are_complete_and_ttls_are_kept_while_shards_split() {
    assert!(CHANGES["splits requested"] > 0);
}

#[test]
fn the_same_seed_gives_the_same_run() {
    // Run in parallel, so that anything that depends on real timing is likely to differ.
    sim::run_seeds(Documents, 120..136, 4, 1, true).unwrap();
    sim::run_seeds(Locks, 20..22, 2, 1, true).unwrap();
    sim::run_seeds(Transactions, 40..44, 2, 1, true).unwrap();
    sim::run_seeds(Changes, 30..32, 2, 1, true).unwrap();
    assert!(sim::run(Documents, 1).unwrap() != sim::run(Documents, 2).unwrap());
}
