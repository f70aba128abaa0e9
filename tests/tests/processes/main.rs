//! Tests on real processes, real sockets and real disks.

mod api;
mod command;
mod concurrency;
mod disks;
mod failures;
mod limits;
mod membership;

use pawl_tests::process::Cluster;
use serde_json::json;

/// A fresh build of `pawl`.
const PAWL: &str = env!("CARGO_BIN_EXE_harness");

/// Writes `count` documents to the index `kept`.
async fn fill(cluster: &Cluster, count: usize) {
    let padding = "x".repeat(200);
    let lines: String = (0..count)
        .map(|id| {
            format!("{{\"index\":{{\"_id\":{id}}}}}\n{{\"id\":{id},\"pad\":\"{padding}\"}}\n")
        })
        .collect();
    assert_eq!(
        cluster.client(0).ask(&format!("POST /kept/_bulk {lines}")).await.json["errors"],
        false
    );
}

/// Checks that a node's own copy has all that [`fill`] wrote.
async fn assert_filled(cluster: &Cluster, node: usize, count: usize) {
    let request = format!(
        "POST /kept/_mget?preference=_local {}",
        json!({ "ids": (0..count).collect::<Vec<_>>() })
    );
    let answer = cluster.client(node).ask(&request).await.json;
    (0..count).for_each(|id| assert_eq!(answer["docs"][id]["_source"]["id"], id, "on n{node}"));
}
