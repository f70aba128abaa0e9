//! The memory limits that the partitions of a node share. A `MemoryUsage` stands in for other
//! partitions that are stuck.

use pawl_proto::operation::Action;
use pawl_proto::peer_message::Kind;
use pawl_proto::{ForwardRequest, Operation};

use super::harness::*;
use crate::env::{MemoryBudget, MemoryUsage};

const LIMIT: usize = 4000;

fn put_bytes(id: &str, bytes: usize) -> Operation {
    let source = format!(r#"{{"a":"{}"}}"#, "x".repeat(bytes));
    Operation { action: Some(Action::Index(source.into())), ..put(id) }
}

fn stuck_partition(budget: &MemoryBudget, bytes: usize) -> MemoryUsage {
    let mut usage = budget.register();
    usage.set(bytes);
    usage
}

fn limited_cluster() -> TestCluster {
    let mut cluster = TestCluster::new(&[A, B, C]);
    cluster.nodes.iter_mut().for_each(|node| node.env.sizes.node_backlog_bytes = LIMIT);
    cluster
}

fn count(cluster: &TestCluster, requests: &[ForwardRequest], reply: &str) -> usize {
    requests.iter().filter(|request| cluster.reply_to(request) == reply).count()
}

#[test]
fn a_primary_stops_at_the_node_backlog_limit_even_within_a_bulk() {
    let mut cluster = limited_cluster();
    let _others = stuck_partition(&cluster.nodes[A].env.budgets.backlog, LIMIT / 2);
    cluster.nodes[C].is_disk_stalled = true;
    let bulk = cluster.send(A, (0..50).map(|_| put_bytes("x", 200)).collect());
    assert!((LIMIT..LIMIT + 400).contains(&cluster.nodes[A].env.budgets.backlog.total()));
    cluster.nodes[C].is_disk_stalled = false;
    cluster.run_ticks(200);
    assert!(cluster.reply_to(&bulk).ends_with("wrote 49, wrote 50"));
    assert_eq!(cluster.nodes[A].env.budgets.backlog.total(), LIMIT / 2);
}

#[test]
fn a_healthy_shard_accepts_small_writes_however_much_stuck_ones_hold() {
    let mut cluster = limited_cluster();
    let budgets = [A, B, C].map(|node| &cluster.nodes[node].env.budgets.backlog);
    let _others = budgets.map(|budget| stuck_partition(budget, 3 * LIMIT));
    assert_eq!(cluster.execute(A, put_bytes("large", LIMIT)), "refused");
    let writes: Vec<_> = (0..30).map(|id| cluster.send(A, vec![put(&id.to_string())])).collect();
    cluster.run_ticks(100);
    assert_eq!(count(&cluster, &writes, "wrote 1"), 30);
}

#[test]
fn a_replica_on_a_full_node_is_congested_only_while_its_table_can_make_room() {
    let mut cluster = TestCluster::new(&[A, B, C]);
    cluster.nodes[B].env.sizes.node_backlog_bytes = LIMIT;
    cluster.nodes[B].env.sizes.apply_batch_bytes = 1 << 20;
    let _others = stuck_partition(&cluster.nodes[B].env.budgets.backlog, LIMIT);
    cluster.cut_link(A, B);
    let mut is_congested_after = |write| {
        cluster.send(A, vec![write]);
        let mut is_congested = None;
        while !cluster.in_flight.is_empty() {
            let (from, to, message) = cluster.in_flight.remove(0);
            if let Kind::Ack(ack) = &message {
                is_congested = Some(ack.congested);
            }
            cluster.deliver_message(from, to, message);
            cluster.run_until_idle();
        }
        is_congested
    };
    // B learns that the first write is committed only when the second arrives.
    assert_eq!(is_congested_after(put_bytes("x", LIMIT / 2)), Some(false));
    assert_eq!(is_congested_after(put("y")), Some(true));
    cluster.heal_link(A, B);
    let write = cluster.send(A, vec![put("z")]);
    cluster.run_ticks(20);
    assert_eq!(cluster.reply_to(&write), "wrote 1");
}

#[test]
fn a_replica_on_an_exhausted_node_accepts_no_more_uncommitted_entries() {
    let mut cluster = TestCluster::new(&[A, B, C]);
    cluster.nodes[B].env.sizes.node_backlog_bytes = LIMIT;
    let _others = stuck_partition(&cluster.nodes[B].env.budgets.backlog, 3 * LIMIT);
    cluster.nodes[C].is_disk_stalled = true;
    let writes: Vec<_> =
        (0..20).map(|id| cluster.send(A, vec![put_bytes(&id.to_string(), LIMIT / 2)])).collect();
    assert!(cluster.nodes[B].env.budgets.backlog.total() < 4 * LIMIT);
    cluster.nodes[C].is_disk_stalled = false;
    cluster.run_ticks(100);
    assert_eq!(count(&cluster, &writes, "wrote 1"), 20);
}

#[test]
fn writes_past_the_node_queue_limit_are_rejected_and_an_empty_queue_accepts_one() {
    let mut cluster = limited_cluster();
    cluster.nodes[A].env.sizes.queued_write_bytes = LIMIT;
    let _others = stuck_partition(&cluster.nodes[A].env.budgets.queued_writes, LIMIT);
    cluster.nodes[C].is_disk_stalled = true;
    let writes = ["x", "y", "z"].map(|id| cluster.send(A, vec![put_bytes(id, LIMIT)]));
    assert_eq!(writes.each_ref().map(|it| cluster.reply_to(it)), ["waiting", "waiting", "refused"]);
    cluster.nodes[C].is_disk_stalled = false;
    cluster.run_ticks(20);
    assert_eq!(count(&cluster, &writes, "wrote 1"), 2);
    assert_eq!(cluster.nodes[A].env.budgets.queued_writes.total(), LIMIT);
}

#[test]
fn a_stuck_shard_bounds_its_pending_replies_and_then_its_queued_reads() {
    const MIB: usize = 1 << 20;
    let mut cluster = TestCluster::new(&[A, B, C]);
    cluster.send(A, vec![put_bytes("x", MIB)]);
    cluster.cut_link(A, C);
    let reads: Vec<_> = (0..200).map(|_| cluster.send(A, vec![get("x")])).collect();
    assert_eq!(cluster.nodes[A].env.budgets.pending_replies.total() / MIB, 64);
    let wide: Vec<_> = (0..5).map(|_| cluster.send(A, vec![get(&"y".repeat(16 * MIB))])).collect();
    assert_eq!([count(&cluster, &wide, "waiting"), count(&cluster, &wide, "refused")], [4, 1]);
    cluster.heal_link(A, C);
    cluster.run_ticks(100);
    assert_eq!(count(&cluster, &reads, "found 1"), 200);
    let budgets = &cluster.nodes[A].env.budgets;
    assert_eq!([budgets.pending_replies.total(), budgets.queued_reads.total()], [0, 0]);
}
