//! Splits of `X` in two, with the test in the role of Raft.

use bytes::Bytes;
use pawl_proto::operation::{Condition, Ttl};
use pawl_proto::*;

use super::harness::*;
use super::partitions::*;
use crate::counters::Counter;
use crate::document::shard_of;
use crate::env::SearchEvent;
use crate::storage::RowReader;
use crate::timing::SEAL_TIMEOUT;

const IDS: [&str; 6] = ["a", "b", "c", "d", "e", "f"];
/// More ticks than any phase needs.
const PHASE_TICKS: u64 = 6;

/// The shard that has a document after the split.
fn child(routing: &str) -> PartitionId {
    PartitionId::new(X.index, 1, shard_of(routing, 2))
}

impl TestCluster {
    fn set_shard_count(&mut self, shards: u32) {
        let shard_count = Some(ShardCount { shards, now_ms: 0 });
        self.update_settings(UpdateSettings { shard_count, ..UpdateSettings::default() });
    }

    fn phase(&self) -> &'static str {
        match self.state.catalog.index(X.index).unwrap() {
            Index { split: Some(Split { is_sealed: true, .. }), .. } => "sealed",
            Index { split: Some(_), .. } => "copying",
            Index { shards, .. } if shards.len() == 1 => "not split",
            _ => "switched",
        }
    }

    /// Lets the copies work, with search indices that catch up at once. Returns their proposals.
    fn work_on_split(&mut self) -> Vec<command::Kind> {
        for _ in 0..PHASE_TICKS {
            self.nodes.iter_mut().for_each(|node| node.search_events.clear());
            self.run_ticks(1);
        }
        std::mem::take(&mut self.split_proposals)
    }

    fn commit_all(&mut self, proposals: Vec<command::Kind>) {
        proposals.into_iter().for_each(|proposal| self.commit(proposal));
    }

    /// Commits what the copies propose, tells every node, and returns the phase.
    fn step_split(&mut self) -> &'static str {
        let proposals = self.work_on_split();
        self.commit_all(proposals);
        self.publish_catalog(&[A, B, C]);
        self.phase()
    }

    fn seal(&mut self) {
        self.set_shard_count(2);
        assert_eq!(self.step_split(), "sealed");
    }

    fn split(&mut self) {
        self.seal();
        assert_eq!(self.step_split(), "switched");
    }

    fn run_on_child(&mut self, operation: Operation) -> String {
        self.run(child(operation.routing.as_ref().unwrap_or(&operation.id)), operation)
    }

    fn put_all(&mut self) {
        IDS.iter().for_each(|id| drop(self.run(X, put(id))));
    }

    /// Checks that every copy of the children has these documents, and no others.
    fn assert_divided(&mut self, version: u64) {
        assert!(IDS.iter().any(|id| child(id) != child(IDS[0])));
        for id in IDS {
            assert_eq!(self.run_on_child(get(id)), format!("found {version}"));
            let rows = IDS.iter().filter(|other| child(other) == child(id)).count();
            assert_eq!([A, B, C].map(|node| self.keys(node, child(id)).len()), [rows; 3]);
        }
    }
}

#[test]
fn the_children_have_the_writes_from_before_during_and_after_the_copying() {
    let mut cluster = new_cluster();
    cluster.put_all();
    cluster.set_shard_count(2);
    cluster.put_all();
    let reports = cluster.work_on_split();
    cluster.put_all();
    cluster.commit_all(reports);
    cluster.publish_catalog(&[A, B, C]);
    assert_eq!(cluster.step_split(), "switched");
    cluster.assert_divided(3);
}

#[test]
fn tombstones_fences_keys_stamps_and_ttls_carry_on() {
    let mut cluster = new_cluster();
    let external = |version, it| with_condition(Condition::External(Version(version)), it);
    let routed = |it| Operation { routing: Some("r".into()), ..it };
    let keyed = |id: &str| {
        let idempotency = Some(Idempotency { key: id.into(), ..Idempotency::default() });
        Operation { idempotency, ..put(id) }
    };
    let mut stamps = Vec::new();
    for id in IDS {
        let request = cluster.start(X, keyed(id));
        stamps.extend(cluster.stamps(&request));
        cluster.run(X, external(7, delete(&format!("dead-{id}"))));
        cluster.run(X, fenced(9, routed(put(&format!("fenced-{id}")))));
        cluster.run(X, Operation { ttl: Some(Ttl::AtMs(5)), ..put(&format!("cart-{id}")) });
    }
    cluster.split();

    cluster.nodes.iter_mut().for_each(|node| node.env.time_bounds.earliest_ms = 5);
    for (id, stamp) in IDS.into_iter().zip(stamps) {
        let replies = [
            keyed(id),
            with_condition(Condition::Stamp(stamp), put(id)),
            external(6, put(&format!("dead-{id}"))),
            fenced(8, routed(put(&format!("fenced-{id}")))),
            routed(get(&format!("fenced-{id}"))),
            get(&format!("cart-{id}")),
        ];
        assert_eq!(
            replies.map(|operation| cluster.run_on_child(operation)),
            ["wrote 1", "wrote 2", "refused", "refused", "found 1", "missing"]
        );
    }
}

#[test]
fn a_retry_after_the_switch_gets_the_outcome_from_before_it() {
    let mut cluster = new_cluster();
    let requests = IDS.map(|id| cluster.start(X, put(id)));
    cluster.split();
    for (id, request) in IDS.into_iter().zip(requests) {
        assert_eq!(
            cluster.run_again(&ForwardRequest { partition: child(id), ..request }),
            "wrote 1"
        );
    }
    cluster.assert_divided(1);
}

#[test]
fn a_sealed_shard_takes_no_write_until_it_has_the_seal_lifted() {
    let mut cluster = new_cluster();
    cluster.seal();
    let write = cluster.start(X, put("a"));
    let late_reports = cluster.work_on_split();
    assert_eq!(cluster.reply_to(&write), "waiting");

    cluster.run_ticks(SEAL_TIMEOUT.0);
    let mut unseals = std::mem::take(&mut cluster.split_proposals);
    unseals.retain(|proposal| matches!(proposal, command::Kind::Unseal(_)));
    cluster.commit_all(unseals);
    cluster.publish_catalog(&[A, B, C]);
    cluster.run_ticks(1);
    assert_eq!(cluster.reply_to(&write), "wrote 1");

    // The reports of the failed seal name a log that has grown since.
    cluster.commit_all(late_reports.clone());
    assert_eq!(cluster.phase(), "copying");
    cluster.run_ticks(SEAL_TIMEOUT.0);
    assert_eq!(cluster.step_split(), "sealed");
    cluster.commit_all(late_reports);
    assert_eq!(cluster.phase(), "sealed");
    assert_eq!(cluster.step_split(), "switched");
    assert_eq!(cluster.run_on_child(get("a")), "found 1");
}

#[test]
fn reports_from_before_a_failover_do_not_count() {
    let mut cluster = new_cluster();
    cluster.put_all();
    cluster.seal();
    let reports = cluster.work_on_split();
    cluster.fail_over(X, B, &[A, B, C]);
    cluster.commit_all(reports);
    assert_eq!(cluster.phase(), "sealed");
}

#[test]
fn a_split_waits_for_the_decision_of_a_transaction() {
    let mut cluster = new_cluster();
    cluster.set_shard_count(2);
    let reports = cluster.work_on_split();
    let request = cluster.hold_for(transaction([(X, put("a")), (Y, put("b"))]));
    cluster.commit_all(reports);
    cluster.publish_catalog(&[A, B, C]);
    assert_eq!(cluster.step_split(), "sealed");

    cluster.deliver_all();
    assert_eq!(cluster.reply_to(&request), "wrote 1 + wrote 1");
    assert_eq!(cluster.step_split(), "switched");
    assert_eq!(cluster.run_on_child(get("a")), "found 1");
}

#[test]
fn a_copy_reports_only_children_that_are_durable() {
    let mut cluster = new_cluster();
    cluster.put_all();
    cluster.set_shard_count(2);
    let reports = cluster.work_on_split();
    cluster.commit_all(reports);
    cluster.nodes[C].is_table_stalled = true;
    cluster.publish_catalog(&[A, B, C]);
    assert_eq!(cluster.step_split(), "sealed");
}

#[test]
fn a_node_that_restarts_before_it_hears_of_the_switch_keeps_its_children() {
    let mut cluster = new_cluster();
    cluster.put_all();
    cluster.seal();
    let reports = cluster.work_on_split();
    cluster.commit_all(reports);
    cluster.publish_catalog(&[A, B]);
    cluster.restart(C);
    cluster.publish_catalog(&[A, B, C]);
    cluster.run_ticks(30);

    assert_eq!(cluster.nodes[C].env.counters.get(Counter::CopiesSplit), 1);
    cluster.assert_divided(1);
}

#[test]
fn a_cancelled_split_lifts_its_seal_and_can_begin_again() {
    let mut cluster = new_cluster();
    cluster.put_all();
    cluster.seal();
    let reports = cluster.work_on_split();
    cluster.set_shard_count(1);
    cluster.commit_all(reports);
    assert_eq!(cluster.phase(), "not split");
    cluster.put_all();
    cluster.split();
    cluster.assert_divided(2);
}

#[test]
fn a_hold_that_never_ends_causes_only_one_seal() {
    let mut cluster = new_cluster();
    cluster.hold_for(transaction([(X, put("a")), (Y, put("b"))]));
    cluster.seal();
    cluster.run_ticks(SEAL_TIMEOUT.0);
    for _ in 0..3 {
        assert_eq!(cluster.step_split(), "copying");
        cluster.run_ticks(SEAL_TIMEOUT.0);
    }
    cluster.deliver_all();
    assert_eq!([cluster.step_split(), cluster.step_split()], ["sealed", "switched"]);
}

#[test]
fn a_tombstone_goes_where_its_routing_leads_even_after_a_delete_without_one() {
    let mut cluster = new_cluster();
    let routed = |it| Operation { routing: Some("r".into()), ..it };
    for id in IDS {
        for operation in [routed(put(id)), delete(id), delete(id)] {
            cluster.run(X, operation);
        }
    }
    cluster.split();
    assert_eq!(IDS.map(|id| cluster.run_on_child(routed(put(id)))), ["wrote 4"; 6]);
}

#[test]
fn the_index_of_a_child_hears_of_a_document_that_came_and_went_in_one_batch() {
    let mut cluster = new_cluster();
    cluster.set_shard_count(2);
    cluster.work_on_split();
    cluster.nodes[A].search_events.clear();
    cluster.nodes[A].env.sizes.apply_batch_bytes = 1 << 20;

    let first = IDS[0];
    let second = IDS.into_iter().find(|it| child(it) != child(first)).unwrap();
    for routing in [first, second] {
        cluster.run(X, Operation { routing: Some(routing.into()), ..put("moved") });
    }
    cluster.run_ticks(PHASE_TICKS);

    let has_row_after_each_change = |child| {
        let changes = cluster.nodes[A].search_events.iter().flat_map(|event| match event {
            SearchEvent::Applied { partition, changes, .. } if *partition == child => &changes[..],
            _ => &[],
        });
        changes.map(|it| it.row.value.is_some()).collect::<Vec<_>>()
    };
    assert_eq!(has_row_after_each_change(child(first)), [false]);
    assert_eq!(has_row_after_each_change(child(second)), [true]);
}

#[test]
fn cancelled_children_are_removed_only_once_no_durable_summary_names_them() {
    let mut cluster = new_cluster();
    cluster.put_all();
    cluster.set_shard_count(2);
    cluster.work_on_split();
    let rows = |cluster: &TestCluster| {
        cluster.nodes[A].env.table.range(Bytes::new()..vec![0xff].into()).count()
    };
    let with_children = rows(&cluster);

    cluster.nodes[A].is_table_stalled = true;
    cluster.set_shard_count(1);
    cluster.work_on_split();
    assert_eq!(rows(&cluster), with_children);
    cluster.nodes[A].is_table_stalled = false;
    cluster.work_on_split();
    assert_eq!(rows(&cluster), with_children - IDS.len());
}
