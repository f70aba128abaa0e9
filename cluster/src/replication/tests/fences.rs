//! A document's fence is replicated as safely as a write.

use pawl_proto::FencingToken;

use super::harness::*;

#[test]
fn a_fenced_read_returns_only_when_its_fence_is_on_every_disk() {
    let mut cluster = TestCluster::new(&[A, B, C]);
    cluster.nodes[C].is_disk_stalled = true;
    let [first, second] = [(); 2].map(|()| cluster.send(A, vec![fenced(7, get("x"))]));
    assert_eq!([cluster.reply_to(&first), cluster.reply_to(&second)], ["waiting", "waiting"]);
    cluster.nodes[C].is_disk_stalled = false;
    cluster.run_until_idle();
    assert_eq!([cluster.reply_to(&first), cluster.reply_to(&second)], ["missing", "missing"]);
}

#[test]
fn a_fence_survives_a_failover_and_a_restart() {
    let mut cluster = TestCluster::new(&[A, B, C]);
    cluster.execute(A, fenced(7, get("x")));
    cluster.restart(B);
    cluster.promote(B);
    assert_eq!(
        [6, 7].map(|fence| cluster.execute(B, fenced(fence, put("x")))),
        ["refused", "wrote 1"]
    );
}

#[test]
fn a_lower_token_does_not_lower_the_fence() {
    let mut cluster = TestCluster::new(&[A, B, C]);
    for fence in [FencingToken::MAX.0, 0] {
        assert_eq!(cluster.execute(A, fenced(fence, get("x"))), "missing");
    }
    assert_eq!(
        [cluster.execute(A, fenced(1, delete("x"))), cluster.execute(A, put("x"))],
        ["refused", "wrote 1"]
    );
}
