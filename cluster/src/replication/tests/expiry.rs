//! A document never expires early, is never seen once it is overdue, and never returns.

use pawl_proto::Operation;
use pawl_proto::operation::{Condition, Ttl};

use super::harness::*;
use super::partitions::*;
use crate::counters::Counter;
use crate::limits::MAX_EXPIRED_DOCUMENTS_PER_TICK;
use crate::timing::GC_DELETES;
use crate::wall_clock::TimeBounds;

fn put_for(id: &str, ttl_ms: u64) -> Operation {
    Operation { ttl: Some(Ttl::AfterMs(ttl_ms)), ..put(id) }
}

impl TestCluster {
    fn set_time(&mut self, node: usize, earliest_ms: u64, latest_ms: u64) {
        self.nodes[node].env.time_bounds = TimeBounds { earliest_ms, latest_ms };
    }

    fn expired_on(&self, node: usize) -> usize {
        self.nodes[node].env.counters.get(Counter::Expired) as usize
    }
}

#[test]
fn a_ttl_starts_at_the_latest_possible_time_and_ends_at_the_earliest() {
    let mut cluster = new_cluster();
    cluster.set_time(A, 900, 1000);
    cluster.run(X, put_for("a", 500));
    cluster.set_time(A, 1499, 9000);
    cluster.run_ticks(2);
    assert_eq!(cluster.run(X, get("a")), "found 1");
    cluster.set_time(A, 1500, 9000);
    assert_eq!(cluster.run(X, get("a")), "missing");
}

#[test]
fn every_operation_finds_an_overdue_document_deleted() {
    let create = with_condition(Condition::Absent(Default::default()), put("a"));
    let cases = [
        (X, get("a"), "missing"),
        (X, create.clone(), "wrote 3"),
        (X, with_condition(Condition::Version(pawl_proto::Version(1)), put("a")), "refused"),
        (X, transaction([(X, create.clone())]), "wrote 3"),
        (SEQUENCER, transaction([(X, create), (Y, put("b"))]), "wrote 3 + wrote 1"),
    ];
    for (partition, operation, expected) in cases {
        let mut cluster = new_cluster();
        cluster.run(X, put_for("a", 500));
        cluster.set_time(A, 500, 500);
        assert_eq!(cluster.run(partition, operation), expected);
    }
}

#[test]
fn a_document_that_was_reported_missing_does_not_return_on_a_primary_with_a_slower_clock() {
    let mut cluster = new_cluster();
    cluster.run(X, put_for("a", 500));
    cluster.set_time(A, 500, 500);
    cluster.nodes[B].is_disk_stalled = true;
    let read = cluster.start(X, get("a"));
    assert_eq!(cluster.reply_to(&read), "waiting");
    cluster.nodes[B].is_disk_stalled = false;
    cluster.run_until_idle();
    assert_eq!(cluster.reply_to(&read), "missing");

    cluster.fail_over(X, B, &[A, B, C]);
    assert_eq!(cluster.run(X, get("a")), "missing");
}

#[test]
fn the_next_primary_deletes_what_its_predecessor_had_not() {
    let mut cluster = new_cluster();
    cluster.run(X, put_for("applied", 500));
    cluster.run_ticks(30);
    cluster.run(X, put_for("logged", 500));
    cluster.run(X, put_for("renewed", 500));
    cluster.run(X, put_for("renewed", 501));
    cluster.fail_over(X, B, &[A, B, C]);
    cluster.set_time(B, 500, 500);
    cluster.run_ticks(1);
    assert_eq!(cluster.expired_on(B), 2);
    assert_eq!(cluster.run(X, get("renewed")), "found 2");
}

#[test]
fn a_mass_expiry_is_spread_over_ticks() {
    let mut cluster = TestCluster::new(&[A, B, C]);
    let documents = MAX_EXPIRED_DOCUMENTS_PER_TICK + 10;
    for id in 0..documents {
        cluster.execute(A, put_for(&id.to_string(), 500));
    }
    cluster.run_ticks(1);
    cluster.set_time(A, 500, 500);
    for expected in [MAX_EXPIRED_DOCUMENTS_PER_TICK, documents] {
        cluster.run_ticks(1);
        assert_eq!(cluster.expired_on(A), expected);
    }
}

#[test]
fn a_held_document_does_not_expire_under_its_transaction() {
    let mut cluster = new_cluster();
    cluster.run(X, put_for("a", 500));
    let request = cluster.hold_for(transaction([(X, put("a")), (Y, put("b"))]));
    cluster.set_time(A, 500, 500);
    cluster.run_ticks(1);
    let read = cluster.start(X, get("a"));
    cluster.deliver_all();
    cluster.run_ticks(1);
    assert_eq!([request, read].map(|it| cluster.reply_to(&it)), ["wrote 2 + wrote 1", "found 2"]);
    assert_eq!(cluster.expired_on(A), 0);
}

#[test]
fn an_expiry_leaves_the_next_external_version_to_its_source_and_keeps_out_older_ones() {
    let mut cluster = new_cluster();
    let external =
        |version, it| with_condition(Condition::External(pawl_proto::Version(version)), it);
    cluster.run(X, external(5, put_for("a", 500)));
    cluster.set_time(A, 500, 500);
    cluster.run_ticks(1);
    cluster.skip_time(2 * GC_DELETES);
    assert_eq!(cluster.expired_on(A), 1);
    assert_eq!(
        [4, 5, 6].map(|it| cluster.run(X, external(it, put("a")))),
        ["refused", "refused", "wrote 6"]
    );
}

#[test]
fn expiry_goes_on_while_clients_keep_the_log_full() {
    let mut cluster = TestCluster::new(&[A, B, C]);
    cluster.execute(A, put_for("a", 500));
    cluster.nodes[A].env.sizes.node_backlog_bytes = 4000;
    let mut other_partitions = cluster.nodes[A].env.budgets.backlog.register();
    other_partitions.set(2000);
    cluster.nodes[C].is_disk_stalled = true;
    cluster.send(A, (0..500).map(|_| put("other")).collect());
    cluster.set_time(A, 500, 500);
    cluster.run_ticks(1);
    assert_eq!(cluster.expired_on(A), 1);
}
