//! Rebuilds of a copy that cannot catch up from the primary's log.

use pawl_proto::ForwardRequest;
use pawl_proto::peer_message::Kind;

use super::harness::*;
use crate::counters::Counter;

/// Returns a cluster in which C is starting a rebuild, and the write that C missed: `x` with fence
/// 7, which A's log no longer has. The link from C to A is cut, with C's first pull in flight.
fn rebuilding() -> (TestCluster, ForwardRequest) {
    let mut cluster = TestCluster::new(&[A, B, C]);
    cluster.nodes[A].env.sizes.retained_bytes = 0;
    cluster.cut_and_mark_down(A, C);
    cluster.commit_proposals();
    cluster.publish_catalog(&[A]);
    let write = cluster.send(A, vec![fenced(7, put("x"))]);
    cluster.run_ticks(2);
    cluster.nodes[A].env.sizes.retained_bytes = usize::MAX;
    let heartbeat = pawl_proto::Heartbeat { hears_you: true, ..Default::default() };
    cluster.nodes[A].env.peers.on_heartbeat(placement(C).node, heartbeat);
    cluster.run_ticks(1);
    deliver_matching(&mut cluster, |_| true);
    assert!(cluster.in_flight.iter().any(|(.., message)| is_pull(message)));
    (cluster, write)
}

/// Delivers the waiting messages that match, across the cut link. Replies to them wait in turn.
fn deliver_matching(cluster: &mut TestCluster, should_deliver: impl Fn(&Kind) -> bool) {
    let matching: Vec<_> =
        cluster.in_flight.extract_if(.., |(.., message)| should_deliver(message)).collect();
    matching.into_iter().for_each(|(from, to, message)| cluster.deliver_message(from, to, message));
    cluster.run_until_idle();
}

fn is_pull(message: &Kind) -> bool {
    matches!(message, Kind::PullRows(_))
}

fn is_row_chunk(message: &Kind) -> bool {
    matches!(message, Kind::RowChunk(_))
}

#[test]
fn a_rebuild_copies_client_sessions_and_fences() {
    let (mut cluster, write) = rebuilding();
    cluster.heal_link(A, C);
    cluster.commit_proposals();
    cluster.promote(C);
    cluster.retry(C, &write);
    assert_eq!(cluster.nodes[C].env.counters.get(Counter::CopiesRebuilt), 1);
    assert_eq!([cluster.reply_to(&write), cluster.execute(C, get("x"))], ["wrote 1", "found 1"]);
    assert_eq!(cluster.execute(C, fenced(6, put("x"))), "refused");
}

#[test]
fn a_slow_chunk_does_not_undo_a_later_write() {
    let (mut cluster, _) = rebuilding();
    deliver_matching(&mut cluster, |_| true);
    assert_eq!(cluster.execute(A, put("x")), "wrote 2");
    for _ in 0..4 {
        cluster.run_ticks(1);
        deliver_matching(&mut cluster, |message| !is_row_chunk(message));
    }
    cluster.heal_link(A, C);
    cluster.run_ticks(2);
    assert_eq!(cluster.read_local(C, "x"), "found 2");
}

/// If the copy were complete sooner, its table would have the second write of `x` while its log
/// ended before that write.
#[test]
fn a_copy_is_complete_only_when_it_has_applied_all_that_its_chunks_reflect() {
    let (mut cluster, _) = rebuilding();
    cluster.execute(A, put("x"));
    cluster.run_ticks(2);
    for _ in 0..10 {
        deliver_matching(&mut cluster, is_pull);
        deliver_matching(&mut cluster, is_row_chunk);
    }
    assert_eq!(cluster.nodes[C].env.counters.get(Counter::CopiesRebuilt), 0);
    cluster.heal_link(A, C);
    cluster.run_ticks(2);
    assert_eq!(cluster.read_local(C, "x"), "found 2");
}

#[test]
fn a_rebuild_interrupted_by_a_new_term_starts_again() {
    let (mut cluster, _) = rebuilding();
    cluster.promote(B);
    cluster.run_ticks(10);
    assert_eq!(cluster.read_local(C, "x"), "found 1");
}

#[test]
fn a_rebuild_interrupted_by_a_crash_starts_again() {
    let (mut cluster, _) = rebuilding();
    cluster.restart(C);
    assert_eq!(cluster.fault(C), Some(Fault::Incomplete));
    cluster.heal_and_mark_up(A, C);
    assert_eq!((cluster.read_local(C, "x"), cluster.fault(C)), ("found 1".into(), None));
}

#[test]
fn a_table_rolled_back_to_mid_rebuild_is_not_treated_as_complete() {
    let (mut cluster, _) = rebuilding();
    deliver_matching(&mut cluster, is_pull);
    deliver_matching(&mut cluster, is_row_chunk);
    cluster.flush(C);
    let partial = cluster.nodes[C].directory.duplicate();
    cluster.heal_link(A, C);
    assert_eq!(cluster.nodes[C].env.counters.get(Counter::CopiesRebuilt), 1);
    cluster.nodes[C].directory = partial;
    cluster.restart(C);
    assert_eq!(cluster.fault(C), Some(Fault::Incomplete));
}

#[test]
fn a_copy_whose_table_is_ahead_of_a_salvaged_primary_is_rebuilt() {
    let mut cluster = TestCluster::new(&[A, B, C]);
    cluster.execute(A, put("kept"));
    cluster.cut_and_mark_down(A, B);
    cluster.commit_proposals();
    cluster.publish_catalog(&[A]);
    cluster.send(A, vec![put("disowned"), put("disowned")]);
    cluster.run_ticks(2);
    assert_eq!(cluster.read_local(C, "disowned"), "found 2");
    cluster.cut_link(A, C);
    cluster.salvage(&[A, B]);
    cluster.promote(B);
    cluster.run_ticks(10);
    assert_eq!(
        [cluster.read_local(C, "kept"), cluster.read_local(C, "disowned")],
        ["found 1", "missing"]
    );
}
