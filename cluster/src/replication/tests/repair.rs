//! Repair of rows that fail their checksum, and of unreadable ranges.

use pawl_proto::operation::{Action, Condition};
use pawl_proto::{Document, Operation, Row, Version};
use prost::Message;

use super::harness::*;
use crate::counters::Counter;
use crate::timing::GC_DELETES;

/// Returns a document that is too long to be stored with its key and does not compress, so that a
/// test can find its marker in a table file.
fn source(id: &str) -> String {
    format!(
        r#"{{"{id}-marker":"0123456789 abcdefghijklmnopqrstuvwxyz ABCDEFGHIJKLMNOPQRSTUVWXYZ"}}"#
    )
}

/// Returns a cluster in which every copy has these documents in table files, and none in its log.
fn with_flushed_documents(ids: &[&str]) -> TestCluster {
    let mut cluster = TestCluster::new(&[A, B, C]);
    for id in ids {
        cluster.execute(A, Operation { action: Some(Action::Index(source(id).into())), ..put(id) });
        cluster.run_ticks(2);
        [A, B, C].into_iter().for_each(|node| cluster.flush(node));
    }
    cluster
}

fn damage(cluster: &TestCluster, node: usize, id: &str) {
    assert_eq!(cluster.nodes[node].directory.corrupt(format!("{id}-marker").as_bytes()), 1);
}

/// Damages a newly written row on every copy, and lets the primary discover that it is lost.
fn lose_everywhere(cluster: &mut TestCluster, id: &str) {
    cluster.run_ticks(2);
    for node in [A, B, C] {
        cluster.flush(node);
        damage(cluster, node, id);
    }
    cluster.read_local(A, id);
    cluster.run_ticks(3);
}

fn count(cluster: &TestCluster, counter: Counter) -> [u64; 3] {
    [A, B, C].map(|node| cluster.nodes[node].env.counters.get(counter))
}

#[test]
fn each_copy_repairs_its_own_damaged_row_from_the_others() {
    let mut cluster = with_flushed_documents(&["x", "y", "z"]);
    for (node, id) in [(A, "x"), (B, "y"), (C, "z")] {
        damage(&cluster, node, id);
        assert_eq!(cluster.read_local(node, id), "");
    }
    cluster.run_ticks(3);
    for node in [A, B, C] {
        assert_eq!(["x", "y", "z"].map(|id| cluster.read_local(node, id)), ["found 1"; 3]);
        assert_eq!(cluster.fault(node), None);
    }
    assert_eq!(count(&cluster, Counter::CopiesRebuilt), [0; 3]);
}

#[test]
fn a_reply_ends_before_a_row_that_is_being_repaired() {
    let mut cluster = with_flushed_documents(&["x", "y"]);
    damage(&cluster, A, "y");
    let request = cluster.send(A, vec![put("x"), put("y"), put("x")]);
    assert_eq!(cluster.reply_to(&request), "wrote 2");
    cluster.run_ticks(2);
    cluster.retry(A, &request);
    assert_eq!(cluster.reply_to(&request), "wrote 2, wrote 2, wrote 3");
}

#[test]
fn a_row_is_not_lost_while_a_copy_has_yet_to_reply() {
    let mut cluster = with_flushed_documents(&["x"]);
    [A, B].into_iter().for_each(|node| damage(&cluster, node, "x"));
    cluster.cut_link(A, C);
    cluster.read_local(A, "x");
    cluster.run_ticks(3);
    assert_eq!(
        (cluster.read_local(A, "x"), cluster.fault(A)),
        ("".into(), Some(Fault::DamagedRows))
    );
    cluster.heal_link(A, C);
    assert_eq!(cluster.execute(A, get("x")), "found 1");
}

fn with_lost_row() -> TestCluster {
    let mut cluster = with_flushed_documents(&["x", "y"]);
    [A, B, C].into_iter().for_each(|node| damage(&cluster, node, "x"));
    cluster.read_local(A, "x");
    cluster.run_ticks(3);
    cluster
}

#[test]
fn a_row_that_is_damaged_everywhere_fails_by_name_until_it_is_overwritten() {
    let mut cluster = with_lost_row();
    let rejection = "document [x] is damaged, and no other copy has it intact";
    assert_eq!(
        [cluster.execute(A, get("x")), cluster.execute(A, get("y"))],
        [rejection, "found 1"]
    );
    assert_eq!(
        cluster.execute(A, with_condition(Condition::Version(Version(1)), put("x"))),
        rejection
    );
    assert_eq!(cluster.fault(A), Some(Fault::LostRows));
    assert_eq!(cluster.execute(A, put("x")), "wrote 3");
    cluster.run_ticks(3);
    assert_eq!(
        [A, B, C].map(|node| (cluster.read_local(node, "x"), cluster.fault(node))),
        [(); 3].map(|()| ("found 3".into(), None))
    );
    assert_eq!(cluster.nodes[A].shards.stats()[0].docs, 2);
}

#[test]
fn a_lost_tombstone_does_not_purge_the_document_that_replaces_it() {
    let mut cluster = TestCluster::new(&[A, B, C]);
    cluster.execute(A, Operation { routing: Some(source("x")), ..delete("x") });
    lose_everywhere(&mut cluster, "x");
    assert_eq!(cluster.execute(A, put("x")), "wrote 2");
    cluster.skip_time(GC_DELETES);
    cluster.run_ticks(3);
    assert_eq!(
        (cluster.execute(A, get("x")), cluster.nodes[A].shards.stats()[0].docs),
        ("found 2".into(), 1)
    );
}

/// Restarts C with an empty table, and a journal that has only what follows a checkpoint.
fn lose_table(cluster: &mut TestCluster) {
    cluster.checkpoint(C);
    cluster.nodes[C].directory = Default::default();
    cluster.restart(C);
    assert_eq!(cluster.fault(C), Some(Fault::Incomplete));
}

#[test]
fn a_rebuild_copies_a_lost_row_as_lost() {
    let mut cluster = with_lost_row();
    lose_table(&mut cluster);
    cluster.heal_and_mark_up(A, C);
    assert_eq!(
        (count(&cluster, Counter::CopiesRebuilt), cluster.read_local(C, "y")),
        ([0, 0, 1], "found 1".into())
    );
    cluster.read_local(C, "x");
    cluster.run_ticks(3);
    assert!(cluster.read_local(C, "x").starts_with("document [x] is damaged"));
}

#[test]
fn an_ack_from_a_copy_that_is_being_rebuilt_commits_nothing() {
    let mut cluster = with_flushed_documents(&["x"]);
    lose_table(&mut cluster);
    // The rebuild stops at this row for as long as B is unreachable.
    damage(&cluster, A, "x");
    cluster.cut_and_mark_down(A, B);
    cluster.commit_proposals();
    cluster.publish_catalog(&[A]);
    cluster.heal_and_mark_up(A, C);
    assert_eq!(
        (cluster.in_sync(), cluster.execute(A, put("y"))),
        ([A, C].into(), "waiting".into())
    );
}

#[test]
fn the_store_from_before_a_rebuild_still_repairs_a_row() {
    let mut cluster = with_flushed_documents(&["x"]);
    cluster.nodes[A].env.sizes.retained_bytes = 0;
    cluster.cut_and_mark_down(A, C);
    cluster.commit_proposals();
    cluster.publish_catalog(&[A]);
    cluster.execute(A, put("y"));
    cluster.run_ticks(2);
    [A, B].into_iter().for_each(|node| damage(&cluster, node, "x"));
    cluster.in_flight.clear();
    cluster.heal_and_mark_up(A, C);
    cluster.run_ticks(30);
    assert_eq!(
        [cluster.execute(A, get("x")), cluster.read_local(C, "x"), cluster.read_local(C, "y")],
        ["found 1"; 3]
    );
}

/// Empties the first file of a node's table, and lets the node find that out.
fn make_range_unreadable(cluster: &mut TestCluster, node: usize) {
    let files = &cluster.nodes[node].directory.0;
    files.lock().unwrap().first_entry().unwrap().get().0.lock().unwrap().clear();
    cluster.read_local(node, "x");
    cluster.run_ticks(3);
}

#[test]
fn an_idle_primary_learns_of_an_unreadable_range_even_if_the_acknowledgement_is_lost() {
    let mut cluster = with_flushed_documents(&["x", "y"]);
    // The probes end once the replicas have confirmed the commit point.
    cluster.run_ticks(20);
    cluster.cut_link(A, C);
    make_range_unreadable(&mut cluster, C);
    cluster.in_flight.clear();
    cluster.heal_link(A, C);
    cluster.deliver_heartbeat(A, C);
    cluster.run_ticks(20);
    cluster.commit_proposals();
    assert_eq!(cluster.in_sync(), [A, B].into());
}

#[test]
fn a_copy_with_an_unreadable_range_leaves_the_in_sync_set_before_it_is_rebuilt() {
    let mut cluster = with_flushed_documents(&["x", "y"]);
    make_range_unreadable(&mut cluster, C);
    assert_eq!(
        (cluster.fault(C), cluster.read_local(C, "y")),
        (Some(Fault::UnreadableRange), "found 1".into())
    );
    cluster.commit_proposals();
    cluster.publish_catalog(&[A]);
    cluster.run_ticks(3);
    assert_eq!(
        (cluster.fault(C), cluster.read_local(C, "x"), count(&cluster, Counter::CopiesRebuilt)),
        (None, "found 1".into(), [0, 0, 1])
    );
    cluster.nodes[C].env.disk.queue_table_job(crate::storage::TableJob::RepairTable);
    cluster.run_ticks(1);
    assert!(
        !cluster.nodes[C].env.table.has_damage(),
        "no unreadable range is left between the stores"
    );
}

#[test]
fn the_version_of_a_restored_document_rises_when_it_is_lost_and_overwritten() {
    let mut cluster = TestCluster::new(&[A, B, C]);
    let document =
        Document { version: Version(50), source: Some(source("x").into()), ..Document::default() };
    let row =
        Row { id: "x".into(), value: Some(document.encode_to_vec().into()), ..Row::default() };
    // The harness cannot describe the outcome of a restore, so check it with a read.
    cluster.send(A, vec![Operation { action: Some(Action::Restore(row.into())), ..put("x") }]);
    assert_eq!(cluster.execute(A, get("x")), "found 50");
    lose_everywhere(&mut cluster, "x");
    cluster.nodes[A].env.wall_ms = 1_700_000_000_000;
    let reply = cluster.execute(A, put("x"));
    assert!(reply.strip_prefix("wrote ").unwrap().parse::<u64>().unwrap() > 50, "{reply}");
}

#[test]
fn a_row_in_a_merged_unreadable_range_fails_by_name_when_every_copy_has_such_a_range() {
    let mut cluster = with_flushed_documents(&["a", "x", "b", "c", "d", "x"]);
    for (node, file) in [(A, 5), (B, 0), (C, 0)] {
        let files = cluster.nodes[node].directory.0.lock().unwrap();
        files.values().nth(file).unwrap().0.lock().unwrap().clear();
    }
    for _ in 0..=crate::limits::MAX_MERGE_READ_ATTEMPTS {
        let step = cluster.nodes[A].env.table.merge_step(crate::storage::MergeUrgency::Busy);
        futures::executor::block_on(step).unwrap();
    }
    [B, C].into_iter().for_each(|node| drop(cluster.read_local(node, "a")));
    cluster.run_ticks(3);
    for node in [B, C] {
        let (incarnation, faults) =
            (cluster.nodes[node].env.incarnation, cluster.nodes[node].shards.faults());
        let heartbeat =
            pawl_proto::Heartbeat { incarnation, faults, hears_you: true, ..Default::default() };
        cluster.nodes[A].env.peers.on_heartbeat(placement(node).node, heartbeat);
    }
    cluster.run_ticks(200);
    assert_eq!([A, B, C].map(|node| cluster.fault(node)), [Some(Fault::UnreadableRange); 3]);
    assert!(cluster.execute(A, get("e")).contains("is damaged"));
    let reply = cluster.execute(A, get("x"));
    assert!(reply.contains("is damaged") || reply == "found 2", "{reply:?}");
}
