//! The limits that the lanes of a node share. A `Usage` stands in for other lanes that are stuck.

use pawl_proto::operation::Action;
use pawl_proto::peer_message::Kind;
use pawl_proto::{Forward, Operation};

use super::rig::*;
use crate::ledger::{Budget, Usage};

const LIMIT: usize = 4000;

fn put_bytes(id: &str, bytes: usize) -> Operation {
    let source = format!(r#"{{"a":"{}"}}"#, "x".repeat(bytes));
    Operation { action: Some(Action::Index(source.into())), ..put(id) }
}

fn stuck_lane(budget: &Budget, bytes: usize) -> Usage {
    let mut usage = budget.join();
    usage.set(bytes);
    usage
}

fn limited_rig() -> Rig {
    let mut rig = Rig::new(&[A, B, C]);
    rig.nodes.iter_mut().for_each(|node| node.env.sizes.node_backlog_bytes = LIMIT);
    rig
}

fn count(rig: &Rig, requests: &[Forward], answer: &str) -> usize {
    requests.iter().filter(|request| rig.answer(request) == answer).count()
}

#[test]
fn a_primary_stops_at_the_backlog_of_its_node_even_within_a_bulk() {
    let mut rig = limited_rig();
    let _others = stuck_lane(&rig.nodes[A].env.budgets.backlog, LIMIT / 2);
    rig.nodes[C].is_disk_stalled = true;
    let bulk = rig.send(A, (0..50).map(|_| put_bytes("x", 200)).collect());
    assert!((LIMIT..LIMIT + 400).contains(&rig.nodes[A].env.budgets.backlog.total()));
    rig.nodes[C].is_disk_stalled = false;
    rig.pass(200);
    assert!(rig.answer(&bulk).ends_with("wrote 49, wrote 50"));
    assert_eq!(rig.nodes[A].env.budgets.backlog.total(), LIMIT / 2);
}

#[test]
fn a_healthy_shard_takes_small_writes_however_much_stuck_ones_hold() {
    let mut rig = limited_rig();
    let budgets = [A, B, C].map(|node| &rig.nodes[node].env.budgets.backlog);
    let _others = budgets.map(|budget| stuck_lane(budget, 3 * LIMIT));
    assert_eq!(rig.ask(A, put_bytes("large", LIMIT)), "refused");
    let writes: Vec<_> = (0..30).map(|id| rig.send(A, vec![put(&id.to_string())])).collect();
    rig.pass(100);
    assert_eq!(count(&rig, &writes, "wrote 1"), 30);
}

#[test]
fn a_replica_on_a_full_node_is_congested_only_while_its_table_can_make_room() {
    let mut rig = Rig::new(&[A, B, C]);
    rig.nodes[B].env.sizes.node_backlog_bytes = LIMIT;
    rig.nodes[B].env.sizes.feed_bytes = 1 << 20;
    let _others = stuck_lane(&rig.nodes[B].env.budgets.backlog, LIMIT);
    rig.cut(A, B);
    let mut is_congested_after = |write| {
        rig.send(A, vec![write]);
        let mut is_congested = None;
        while !rig.wire.is_empty() {
            let (from, to, message) = rig.wire.remove(0);
            if let Kind::Ack(ack) = &message {
                is_congested = Some(ack.congested);
            }
            rig.hand(from, to, message);
            rig.settle();
        }
        is_congested
    };
    // It learns that the first write is committed only with the second.
    assert_eq!(is_congested_after(put_bytes("x", LIMIT / 2)), Some(false));
    assert_eq!(is_congested_after(put("y")), Some(true));
    rig.mend(A, B);
    let write = rig.send(A, vec![put("z")]);
    rig.pass(20);
    assert_eq!(rig.answer(&write), "wrote 1");
}

#[test]
fn a_replica_on_an_exhausted_node_takes_no_more_uncommitted_entries() {
    let mut rig = Rig::new(&[A, B, C]);
    rig.nodes[B].env.sizes.node_backlog_bytes = LIMIT;
    let _others = stuck_lane(&rig.nodes[B].env.budgets.backlog, 3 * LIMIT);
    rig.nodes[C].is_disk_stalled = true;
    let writes: Vec<_> =
        (0..20).map(|id| rig.send(A, vec![put_bytes(&id.to_string(), LIMIT / 2)])).collect();
    assert!(rig.nodes[B].env.budgets.backlog.total() < 4 * LIMIT);
    rig.nodes[C].is_disk_stalled = false;
    rig.pass(100);
    assert_eq!(count(&rig, &writes, "wrote 1"), 20);
}

#[test]
fn writes_past_the_queue_of_the_node_are_refused_and_an_empty_queue_takes_one() {
    let mut rig = limited_rig();
    rig.nodes[A].env.sizes.queued_write_bytes = LIMIT;
    let _others = stuck_lane(&rig.nodes[A].env.budgets.queued_writes, LIMIT);
    rig.nodes[C].is_disk_stalled = true;
    let writes = ["x", "y", "z"].map(|id| rig.send(A, vec![put_bytes(id, LIMIT)]));
    assert_eq!(writes.each_ref().map(|it| rig.answer(it)), ["waiting", "waiting", "refused"]);
    rig.nodes[C].is_disk_stalled = false;
    rig.pass(20);
    assert_eq!(count(&rig, &writes, "wrote 1"), 2);
    assert_eq!(rig.nodes[A].env.budgets.queued_writes.total(), LIMIT);
}

#[test]
fn a_stuck_shard_holds_a_bounded_amount_of_answers_and_then_of_reads() {
    const MIB: usize = 1 << 20;
    let mut rig = Rig::new(&[A, B, C]);
    rig.send(A, vec![put_bytes("x", MIB)]);
    rig.cut(A, C);
    let reads: Vec<_> = (0..200).map(|_| rig.send(A, vec![get("x")])).collect();
    assert_eq!(rig.nodes[A].env.budgets.held_answers.total() / MIB, 128);
    let wide: Vec<_> = (0..5).map(|_| rig.send(A, vec![get(&"y".repeat(16 * MIB))])).collect();
    assert_eq!([count(&rig, &wide, "waiting"), count(&rig, &wide, "refused")], [4, 1]);
    rig.mend(A, C);
    rig.pass(100);
    assert_eq!(count(&rig, &reads, "found 1"), 200);
    let budgets = &rig.nodes[A].env.budgets;
    assert_eq!([budgets.held_answers.total(), budgets.queued_reads.total()], [0, 0]);
}
