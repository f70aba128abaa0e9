//! Tests on real processes, real sockets and real disks.

mod api;
mod backup;
mod bench;
mod bootstrap;
mod command;
mod concurrency;
mod config;
mod dates;
mod disks;
mod failures;
mod fencing;
mod fixtures;
mod limits;
mod lock_command;
mod locks;
mod mappings;
mod membership;
mod monitoring;
mod releases;
mod requests;
mod search;
mod search_files;
mod security;
mod tasks;
mod transcript;
mod transfer;

use std::process::Stdio;

use pawl_tests::http::HttpResponse;
use pawl_tests::process::{Cluster, TEST_TIMEOUT};
use serde_json::json;
use tokio::process::{Child, Command};

/// A fresh build of `pawl`.
const PAWL: &str = env!("CARGO_BIN_EXE_harness");

/// Repeats a request until its answer is `is_expected`.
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

/// Runs a command to its end, and returns its status and all that it has printed.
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

/// Waits until a node has logged some text.
async fn wait_for_log(cluster: &Cluster, node: usize, text: &str) {
    let wait = async {
        while !cluster.log(node).contains(text) {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(TEST_TIMEOUT, wait).await.expect(text);
}

/// Runs the first node again, with a limit on its open files, until the result is dropped.
async fn restart_with_open_files(cluster: &mut Cluster, files: usize) -> Child {
    cluster.kill(0);
    let mut limited = Command::new("sh");
    limited.args(["-c", &format!(r#"ulimit -n {files} && exec "$@""#), "sh", PAWL]);
    limited.args(cluster.command(0).get_args()).stdin(Stdio::piped()).stderr(Stdio::null());
    let process = limited.kill_on_drop(true).spawn().unwrap();
    retry_until(cluster, "GET /_cluster/health", |it| it.status == 200).await;
    process
}

/// A cluster that n0 founded alone, and that the others joined. Its index `kept` has 100 documents.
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

/// Checks that a node's own copy has all that [`fill`] wrote.
async fn assert_filled(cluster: &Cluster, node: usize, count: usize) {
    let request = format!(
        "POST /kept/_mget?preference=_local {}",
        json!({ "ids": (0..count).collect::<Vec<_>>() })
    );
    let response = cluster.client(node).request(&request).await.json;
    (0..count).for_each(|id| assert_eq!(response["docs"][id]["_source"]["id"], id, "on n{node}"));
}
