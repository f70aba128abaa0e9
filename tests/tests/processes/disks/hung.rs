//! Disks whose syncs do not return.

use std::time::Duration;

use pawl_tests::disks::hung;
use pawl_tests::http::NodeClients;
use pawl_tests::process::Cluster;
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::{PAWL, wait_for_log};

/// How soon the other nodes must have taken over.
const FAILOVER_TIMEOUT: Duration = Duration::from_secs(8);

/// Asserts that the hung disk is reported for as long as it hangs. Then unblocks the disk, and
/// asserts that the node catches up without a restart.
async fn assert_reported_until_it_ends(
    cluster: &mut Cluster,
    others: &mut NodeClients,
    victim: usize,
    index: &str,
) {
    wait_for_log(cluster, victim, "slow or hung").await;
    let log = cluster.log(victim);
    assert!(log.lines().any(|line| line.contains("slow or hung") && line.contains("disk")));
    for _ in 0..10 {
        let health = others.retry_until("GET /_cluster/health", |it| it.status == 200).await;
        assert_ne!(health.json["status"], "green");
        sleep(Duration::from_millis(300)).await;
    }

    hung::unblock_syncs(cluster, victim).unwrap();
    cluster.wait_until_green().await;
    for id in ["first", "second"] {
        let request = format!("GET /{index}/_doc/{id}?preference=_local");
        assert_eq!(cluster.client(victim).request(&request).await.status, 200);
    }
    assert_eq!((cluster.exited_node(), cluster.start_count(victim)), (None, 1));
}

#[tokio::test]
async fn a_primary_whose_syncs_block_is_replaced_and_rejoins() {
    let mut cluster = hung::start(PAWL).await.unwrap();
    let (index, victim) = hung::find_primary(&cluster, false).await.unwrap();
    let mut others = hung::block_syncs(&cluster, victim).unwrap();
    hung::time_write(&mut others, index, FAILOVER_TIMEOUT).await.unwrap();
    assert_eq!(others.0[0].request(&format!("GET /{index}/_doc/first")).await.status, 200);
    assert_reported_until_it_ends(&mut cluster, &mut others, victim, index).await;
}

#[tokio::test]
async fn a_raft_leader_whose_syncs_block_is_replaced_and_rejoins() {
    let mut cluster = hung::start(PAWL).await.unwrap();
    let (index, victim) = hung::find_primary(&cluster, true).await.unwrap();
    let mut others = hung::block_syncs(&cluster, victim).unwrap();
    hung::time_write(&mut others, index, FAILOVER_TIMEOUT).await.unwrap();
    assert_ne!(cluster.leader().await, victim);
    assert_reported_until_it_ends(&mut cluster, &mut others, victim, index).await;
}

/// The followers can commit the grant without the leader's disk. But a lease expires only if a
/// leader has applied the grant and started its timer.
#[tokio::test]
async fn a_lease_expires_although_the_syncs_of_the_raft_leader_block() {
    let cluster = hung::start(PAWL).await.unwrap();
    let leader = cluster.leader().await;
    let mut others = hung::block_syncs(&cluster, leader).unwrap();
    let ttl = Duration::from_secs(2);
    // A new leader restarts the lease's timer, so the second owner may wait a full ttl longer.
    for (owner, limit) in [("first", FAILOVER_TIMEOUT), ("second", FAILOVER_TIMEOUT + ttl)] {
        let body = json!({ "owner": owner, "ttl": format!("{}s", ttl.as_secs()) });
        let request = format!("POST /_lock/job?timeout=1s {body}");
        let granted = timeout(limit, others.retry_until(&request, |it| it.status < 300)).await;
        assert!(granted.is_ok(), "the {owner} owner did not get the lock within {limit:?}");
    }
    wait_for_log(&cluster, leader, "slow or hung").await;
}
