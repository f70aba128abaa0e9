//! `pawl import` and `pawl export`.

mod between_clusters;
mod files;
mod from_elasticsearch;
mod mock;
mod permissions;

use std::process::Stdio;

use pawl_tests::process::Cluster;
use serde_json::Value;
use tokio::io::AsyncWriteExt;

/// Runs a `pawl` subcommand against the cluster. Returns whether it succeeded, and its output.
async fn run_tool(arguments: &[&str], cluster: &Cluster) -> (bool, String) {
    let (status, output) = crate::run_command(&mut cluster.cli(arguments)).await;
    (status == 0, output)
}

/// Like [`run_tool`], but pipes `input` to the command's stdin, and returns only its stderr.
async fn run_tool_piped(arguments: &[&str], input: &[u8], cluster: &Cluster) -> (bool, String) {
    let mut command = cluster.cli(arguments);
    let mut child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).await.unwrap();
    let output = child.wait_with_output().await.unwrap();
    (output.status.success(), String::from_utf8(output.stderr).unwrap())
}

/// Asserts that a command succeeded or failed as expected, and that its output contains each of
/// `texts`. Returns the output.
#[track_caller]
fn assert_output(
    (succeeded, output): (bool, String),
    should_succeed: bool,
    texts: &[&str],
) -> String {
    assert_eq!(succeeded, should_succeed, "{output}");
    texts.iter().for_each(|text| assert!(output.contains(text), "{text} is not in:\n{output}"));
    output
}

/// Sends requests that must succeed.
async fn prepare(cluster: &Cluster, requests: &[&str]) {
    for request in requests {
        let response = cluster.client(0).request(request).await;
        assert!(response.json["error"].is_null(), "{request}: {}", response.text);
    }
}

async fn get(cluster: &Cluster, path: &str) -> Value {
    cluster.client(0).request(&format!("GET {path}")).await.json
}

async fn index_names(cluster: &Cluster) -> Vec<String> {
    get(cluster, "/_alias").await.as_object().unwrap().keys().cloned().collect()
}
