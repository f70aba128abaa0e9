//! `pawl bench`. These tests check its behaviour, not the performance that it measures.

use pawl_tests::process::Cluster;
use pawldb::BenchResult;
use tokio::process::Command;

use crate::PAWL;

/// Runs a short benchmark. Returns its stdout on success, and its stderr on failure.
async fn bench(cluster: &Cluster, flags: &str) -> Result<String, String> {
    let mut command = Command::new(PAWL);
    command.args(["bench", cluster.address(0), "--warm", "0", "--rounds", "1", "--seconds", "1"]);
    let output = command.args(flags.split(' ')).output().await.unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    if output.status.success() { Ok(stdout) } else { Err(stderr) }
}

#[tokio::test]
async fn every_load_runs_and_leaves_no_index_behind() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let loads = "index,index-alone,get,hot-counter,lock-cycle,bulk,bulk-stored,overwrite,transfer";
    let flags = format!("--json --connections 2 --documents 10 --loads {loads}");
    let stdout = bench(&cluster, &flags).await.unwrap();
    let all: Vec<BenchResult> =
        stdout.lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    assert_eq!(all.iter().map(|it| it.load.as_str()).collect::<Vec<_>>().join(","), loads);
    assert!(all.iter().all(|it| it.per_second > 0.0 && it.p50_ms <= it.p99_ms && it.failed == 0));
    assert!(cluster.cat("indices").await.is_empty());
}

#[tokio::test]
async fn an_index_of_its_name_is_left_alone_and_failed_requests_fail_the_run() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let mut http = cluster.client(0);
    http.request(r#"PUT /pawl-bench {"mappings":{"dynamic":"strict"}}"#).await;
    assert!(bench(&cluster, "--loads index").await.unwrap_err().contains("pawl-bench exists"));
    assert_eq!(http.request("HEAD /pawl-bench").await.status, 200);
    for load in ["index", "bulk"] {
        let stderr = bench(&cluster, &format!("--keep --loads {load}")).await.unwrap_err();
        assert!(stderr.contains("requests failed") && stderr.contains("strict"), "{stderr}");
    }
}
