//! Tombstones are purged when their retention period ends, whatever the wall clocks say.

use std::time::Duration;

use pawl_proto::operation::{Action, Condition};
use pawl_proto::{Deletion, Document, Idempotency, Operation, Row, Version};
use prost::Message;

use super::harness::*;
use crate::timing::{GC_DELETES, IDEMPOTENCY_WINDOW, RETENTION_RECORD_INTERVAL, TICK};

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn a_tombstone_is_purged_after_a_minute_unless_its_version_is_external() {
    let mut cluster = TestCluster::new(&[A, B, C]);
    let external = |version| Condition::External(Version(version));
    cluster.send(
        A,
        vec![delete("early"), delete("late"), with_condition(external(7), delete("mirror"))],
    );
    cluster.skip_time(GC_DELETES - TICK);
    assert_eq!(cluster.execute(A, put("early")), "wrote 2");
    cluster.skip_time(SECOND);
    cluster.promote(B);
    assert_eq!(
        [cluster.execute(B, put("late")), cluster.execute(B, get("early"))],
        ["wrote 1", "found 2"]
    );
    assert_eq!(cluster.execute(B, with_condition(external(6), put("mirror"))), "refused");
}

#[test]
fn no_wall_clock_purges_a_tombstone_on_its_primary_or_on_the_next() {
    let mut cluster = TestCluster::new(&[A, B, C]);
    cluster.send(A, vec![delete("a"), delete("b"), delete("c")]);
    cluster.nodes.iter_mut().for_each(|node| node.env.wall_ms = u64::MAX / 2);
    cluster.run_ticks(3);
    assert_eq!(cluster.execute(A, put("a")), "wrote 2");
    cluster.promote(B);
    cluster.run_ticks(3);
    assert_eq!(cluster.execute(B, put("b")), "wrote 2");
    cluster.skip_time(GC_DELETES);
    assert_eq!(cluster.execute(B, put("c")), "wrote 1");
}

#[test]
fn the_next_primary_resumes_the_retention_clock() {
    let mut cluster = TestCluster::new(&[A, B, C]);
    cluster.execute(A, delete("a"));
    cluster.skip_time(GC_DELETES / 2);
    cluster.execute(A, delete("b"));
    // Let B apply the last entry, so that the clock's reading must come from its applied state.
    cluster.skip_time(SECOND);
    cluster.checkpoint(B);
    cluster.promote(B);
    cluster.skip_time(GC_DELETES / 2 + SECOND);
    // The purge queue is on disk, so the first tick only prefetches it.
    cluster.run_ticks(1);
    assert_eq!(
        [cluster.execute(B, put("a")), cluster.execute(B, put("b"))],
        ["wrote 1", "wrote 2"]
    );
}

#[test]
fn an_idle_shard_logs_its_clock_only_while_a_row_waits() {
    let mut cluster = TestCluster::new(&[A, B, C]);
    let entries_in = |cluster: &mut TestCluster, time| {
        let before = cluster.nodes[B].shards.stats()[0].durable;
        cluster.skip_time(time);
        cluster.nodes[B].shards.stats()[0].durable.0 - before.0
    };
    let period = TICK * RETENTION_RECORD_INTERVAL.0 as u32;
    assert_eq!(entries_in(&mut cluster, IDEMPOTENCY_WINDOW * 2), 0);
    let idempotency = Some(Idempotency { key: "k".into(), ..Default::default() });
    cluster.execute(A, Operation { idempotency, ..put("a") });
    assert_eq!([period / 2, period].map(|time| entries_in(&mut cluster, time)), [0, 1]);
}

#[test]
fn a_restored_tombstone_is_kept_for_the_full_period_whatever_its_date() {
    let mut cluster = TestCluster::new(&[A, B, C]);
    cluster.skip_time(GC_DELETES * 2);
    let restore = |id: &str, at_ms| {
        let deletion = Some(Deletion { at_ms, external: false, is_expiry: None });
        let tombstone = Document { version: Version(5), deletion, ..Document::default() };
        let row =
            Row { id: id.into(), value: Some(tombstone.encode_to_vec().into()), ..Row::default() };
        Operation { action: Some(Action::Restore(row.into())), ..put("") }
    };
    cluster.send(A, vec![restore("past", 0), restore("future", u64::MAX)]);
    cluster.skip_time(GC_DELETES - SECOND);
    assert_eq!(cluster.execute(A, put("past")), "wrote 6");
    cluster.skip_time(SECOND * 2);
    assert_eq!(cluster.execute(A, put("future")), "wrote 1");
}
