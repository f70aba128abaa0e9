//! Membership changes: nodes that join, leave, change address, or are lost for good.

use pawl_tests::http::NodeClients;
use pawl_tests::process::{Cluster, TEST_TIMEOUT};
use serde_json::Value;

use crate::{PAWL, assert_filled, fill};

#[tokio::test]
async fn a_cluster_grows_loses_a_node_and_shrinks_under_load() {
    pawl_tests::bench::growth(PAWL.as_ref(), 3000).await.unwrap();
}

#[tokio::test]
async fn a_cluster_of_one_grows_to_three_and_its_indices_get_copies() {
    let mut cluster = Cluster::start(PAWL, 1, &[]).await;
    fill(&cluster, 500).await;
    for _ in 0..2 {
        let node = cluster.reserve_node();
        cluster.start_node(node);
    }
    cluster.wait_until_green().await;
    assert_eq!(cluster.cat("shards").await.len(), 3);
    cluster.kill(0);
    assert_filled(&cluster, 2, 500).await;
    assert_eq!(cluster.client(1).request("PUT /kept/_doc/new {}").await.status, 201);
}

#[tokio::test]
async fn the_number_of_replicas_can_fall_and_rise() {
    let cluster = Cluster::start(PAWL, 3, &[]).await;
    fill(&cluster, 500).await;
    // Wait for a tick to apply the writes to the table. Until then, a new copy could catch up from
    // the log and would not be rebuilt.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    for replicas in [0, 2] {
        cluster
            .client(1)
            .request(&format!(
                r#"PUT /kept/_settings {{"index":{{"number_of_replicas":{replicas}}}}}"#
            ))
            .await;
        cluster.wait_until_green().await;
        assert_eq!(cluster.cat("shards").await.len(), replicas + 1);
    }
    assert_eq!(cluster.sum_counter("replication", "copies_rebuilt").await, 2);
    for node in 0..3 {
        assert_filled(&cluster, node, 500).await;
    }
}

#[tokio::test]
async fn the_bootstrap_node_with_an_empty_directory_is_a_new_member_of_the_old_cluster() {
    let mut cluster = Cluster::start(PAWL, 3, &[]).await;
    fill(&cluster, 500).await;
    let before = cluster.cat("nodes").await;
    cluster.kill(0);
    std::fs::remove_dir_all(cluster.data_dir(0)).unwrap();
    cluster.start_node(0);
    cluster.wait_until_green().await;
    let after = cluster.cat("nodes").await;
    assert_eq!([0, 1, 2].map(|node| after[node]["id"] == before[node]["id"]), [false, true, true]);
    assert_filled(&cluster, 0, 500).await;
}

/// The seed node has missed Raft entries and cannot be elected. So the other nodes must discover
/// each other's new addresses, not only the seed's.
#[tokio::test]
async fn a_cluster_whose_addresses_all_changed_forms_again_when_its_seed_starts_last() {
    let mut cluster = crate::grown_cluster(5).await;
    let has_five_voters = |nodes: &[Value]| nodes.iter().all(|it| it["node.role"] == "dm");
    while !has_five_voters(&cluster.cat("nodes").await) {}
    cluster.kill(0);
    crate::retry_until(&cluster, "PUT /fs/lock/held {}", |it| it.status < 300).await;
    (0..5).for_each(|node| cluster.kill(node));
    (0..5).for_each(|node| cluster.move_node(node));
    for node in 1..5 {
        cluster.start_node(node);
        let mut http = NodeClients(vec![cluster.client(node)]);
        http.retry_until("GET /_nodes/stats", |it| it.status == 200).await;
    }
    cluster.start_node(0);
    crate::retry_until(&cluster, "HEAD /fs/lock/held", |it| it.status == 200).await;
    cluster.wait_until_green().await;
}

#[tokio::test]
async fn a_dead_node_with_the_only_copy_is_removed_only_by_force_and_cannot_return() {
    let mut cluster = Cluster::start(PAWL, 3, &[]).await;
    cluster.client(0).request(r#"PUT /lonely {"settings":{"number_of_replicas":0}}"#).await;
    let victim = cluster.primary("lonely").await;
    let mut http = cluster.client((victim + 1) % 3);
    cluster.kill(victim);
    assert_eq!(http.request("GET /_cluster/health?wait_for_nodes=2").await.json["status"], "red");
    assert_eq!(http.request("PUT /lonely/_doc/1?timeout=100ms {}").await.status, 503);
    assert_eq!(http.request(&format!("DELETE /_nodes/n{victim}")).await.status, 409);
    // The delete cannot be acknowledged: the node might only be partitioned, and still be serving
    // the index.
    assert_eq!(http.request("DELETE /lonely?timeout=1s").await.json["acknowledged"], false);
    assert_eq!(http.request("GET /lonely/_doc/1?timeout=100ms").await.status, 503);
    assert_eq!(
        http.request(&format!("DELETE /_nodes/n{victim}?force")).await.json["removed"],
        true
    );
    assert_eq!(http.request("PUT /lonely/_doc/1 {}").await.status, 201);
    cluster.start_node(victim);
    cluster.wait_for_exit(victim).await;
    assert_eq!(cluster.cat("nodes").await.len(), 2);
}

#[tokio::test]
async fn one_survivor_of_three_is_salvaged_and_the_cluster_grows_back() {
    let mut cluster = Cluster::start(PAWL, 3, &[]).await;
    fill(&cluster, 500).await;
    cluster.client(0).request("PUT /fs/lock/held {}").await;
    (0..3).for_each(|node| cluster.kill(node));
    let salvage = |flags: &[&str]| {
        let output = std::process::Command::new(PAWL)
            .arg("salvage")
            .arg("--data")
            .arg(cluster.data_dir(0))
            .args(flags)
            .output()
            .unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    assert!(salvage(&["--lost", "n1,n9", "--yes"]).contains("n9 is not another member"));
    assert!(salvage(&["--lost", "n1,n2"]).contains("Nothing was changed"));
    assert!(
        salvage(&["--lost", "n1,n2", "--yes"])
            .starts_with("The cluster continues with these nodes: n0.")
    );
    cluster.start_node(0);
    cluster.clients(TEST_TIMEOUT).retry_until("PUT /kept/_doc/new {}", |it| it.status == 201).await;
    for node in [1, 2] {
        std::fs::remove_dir_all(cluster.data_dir(node)).unwrap();
        cluster.start_node(node);
    }
    cluster.wait_until_green().await;
    assert_filled(&cluster, 2, 500).await;
    assert_eq!(cluster.client(1).request("HEAD /fs/lock/held").await.status, 200);
}
