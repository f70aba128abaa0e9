//! End-to-end tests, which run `pawl` as real processes on real sockets and disks.
//!
//! The simulator explores the protocol under faults. These tests cover what it replaces or leaves
//! out: the operating system, the command line, TLS and the details of the HTTP API.
//!
//! A test starts its own [`Cluster`] on loopback, and drives it as a client or an operator would.
//! Cases that are only a sequence of requests and responses are written as [transcripts], in
//! `transcripts/`. Each module covers one subject, and this file has the helpers that they share.
//!
//! [transcripts]: transcript

mod administration;
mod aggregations;
mod analysis;
mod api;
mod backup;
mod bench;
mod bootstrap;
mod changes;
mod command;
mod concurrency;
mod config;
mod dates;
mod disks;
mod expiry;
mod failures;
mod fencing;
mod fixtures;
mod handshakes;
mod limits;
mod lock_command;
mod locks;
mod mappings;
mod membership;
mod monitoring;
mod queries;
mod reindex;
mod releases;
mod requests;
mod reshaping;
mod search;
mod search_files;
mod security;
mod tasks;
mod transactions;
mod transcript;
mod transfer;

use std::process::Stdio;

use pawl_tests::http::HttpResponse;
use pawl_tests::process::{Cluster, TEST_TIMEOUT};
use serde_json::json;
use tokio::process::{Child, Command};

/// The path of a freshly built `pawl` binary.
const PAWL: &str = env!("CARGO_BIN_EXE_harness");

/// Retries a request until its response satisfies `is_expected`.
async fn retry_until(
    cluster: &Cluster,
    request: &str,
    is_expected: impl Fn(&HttpResponse) -> bool,
) {
    let mut nodes = cluster.clients(TEST_TIMEOUT);
    tokio::time::timeout(TEST_TIMEOUT, nodes.retry_until(request, is_expected))
        .await
        .expect(request);
}

/// Runs a command to completion. Returns its exit status, and its stdout followed by its stderr.
async fn run_command(command: &mut Command) -> (i32, String) {
    let output = tokio::time::timeout(TEST_TIMEOUT, command.kill_on_drop(true).output())
        .await
        .unwrap()
        .unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

/// Waits until a node's log contains `text`.
async fn wait_for_log(cluster: &Cluster, node: usize, text: &str) {
    let wait = async {
        while !cluster.log(node).contains(text) {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(TEST_TIMEOUT, wait).await.expect(text);
}

/// Restarts n0 with a limit on its open files. The node runs until the returned child is dropped.
async fn restart_with_open_files(cluster: &mut Cluster, files: usize) -> Child {
    cluster.kill(0);
    let mut limited = Command::new("sh");
    limited.args(["-c", &format!(r#"ulimit -n {files} && exec "$@""#), "sh", PAWL]);
    limited.args(cluster.command(0).get_args()).stdin(Stdio::piped()).stderr(Stdio::null());
    let process = limited.kill_on_drop(true).spawn().unwrap();
    retry_until(cluster, "GET /_cluster/health", |it| it.status == 200).await;
    process
}

/// Starts a cluster that n0 bootstraps alone and that the other nodes then join. Its index `kept`
/// has 100 documents.
async fn grown_cluster(nodes: usize) -> Cluster {
    let mut cluster = Cluster::start(PAWL, 1, &[]).await;
    fill(&cluster, 100).await;
    for _ in 1..nodes {
        let node = cluster.reserve_node();
        cluster.start_node(node);
    }
    cluster.wait_until_green().await;
    cluster
}

/// Writes `count` documents to the index `kept`.
async fn fill(cluster: &Cluster, count: usize) {
    let padding = "x".repeat(200);
    let lines: String = (0..count)
        .map(|id| {
            format!("{{\"index\":{{\"_id\":{id}}}}}\n{{\"id\":{id},\"pad\":\"{padding}\"}}\n")
        })
        .collect();
    assert_eq!(
        cluster.client(0).request(&format!("POST /kept/_bulk {lines}")).await.json["errors"],
        false
    );
}

/// Asserts that a node's local copy has every document that [`fill`] wrote.
async fn assert_filled(cluster: &Cluster, node: usize, count: usize) {
    let request = format!(
        "POST /kept/_mget?preference=_local {}",
        json!({ "ids": (0..count).collect::<Vec<_>>() })
    );
    let response = cluster.client(node).request(&request).await.json;
    (0..count).for_each(|id| assert_eq!(response["docs"][id]["_source"]["id"], id, "on n{node}"));
}
