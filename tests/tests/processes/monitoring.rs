//! Metrics, logs, and the reasons that the cluster gives for its health status.

use pawl_tests::process::Cluster;
use serde_json::{Value, json};

use crate::{PAWL, retry_until, run_command};

async fn metric(cluster: &Cluster, node: usize, series: &str) -> f64 {
    let text = cluster.client(node).request("GET /metrics").await.text;
    let value = text
        .lines()
        .find_map(|line| line.strip_prefix("pawl_")?.strip_prefix(series)?.strip_prefix(' '));
    value.unwrap_or_else(|| panic!("no {series} in {text}")).parse().unwrap()
}

#[tokio::test]
async fn metrics_status_and_health_follow_a_failover_and_a_healthy_cluster_logs_nothing() {
    let mut cluster = Cluster::start(PAWL, 3, &[]).await;
    cluster.client(0).request("PUT /i").await;
    let (primary, logs) = (cluster.primary("i").await, [0, 1, 2].map(|node| cluster.log(node)));
    let (other, mut http) = ((primary + 1) % 3, cluster.client((primary + 1) % 3));
    for _ in 0..3 {
        http.request("PUT /i/_create/a%1B%5B2J {}").await;
    }
    for owner in ["holder", "waiter"] {
        http.request(&format!("POST /_lock/l?owner={owner}&wait=100ms")).await;
    }
    assert_eq!(
        metric(&cluster, other, r#"http_requests_total{route="index",status="409"}"#).await,
        2.0
    );
    assert_eq!(
        metric(&cluster, other, r#"http_request_duration_seconds_count{route="index"}"#).await,
        3.0
    );
    assert_eq!(metric(&cluster, other, "locks_wait_duration_seconds_count").await, 2.0);
    assert_eq!(metric(&cluster, other, "locks_leases").await, 1.0);
    assert_eq!(metric(&cluster, primary, "documents_conflicts_total").await, 2.0);
    assert_eq!(metric(&cluster, primary, "replication_failovers_total").await, 0.0);
    assert!(metric(&cluster, primary, "journal_sync_duration_seconds_sum").await > 0.0);
    let (status, output) = run_command(&mut cluster.cli(&["status"])).await;
    assert!(
        status == 0 && output.starts_with("green") && output.contains("a\u{fffd}[2J"),
        "{output}"
    );
    assert_eq!(http.request("GET /_cluster/health").await.json["reasons"], Value::Null);
    assert_eq!([0, 1, 2].map(|node| cluster.log(node)), logs);

    cluster.kill(primary);
    assert_eq!(http.request("PUT /i/_doc/b {}").await.status, 201);
    let reason = format!("[i][0] has a copy on n{primary}, which is down");
    retry_until(&cluster, "GET /_cluster/health", |it| it.json["reasons"] == json!([reason])).await;
    let (status, output) = run_command(&mut cluster.cli(&["status"])).await;
    assert!(status == 3 && output.contains(&reason), "{output}");
    let new_primary = cluster.primary("i").await;
    assert_eq!(metric(&cluster, new_primary, "replication_failovers_total").await, 1.0);
    assert_eq!(metric(&cluster, new_primary, r#"cluster_health{status="yellow"}"#).await, 1.0);
    let lag = format!(r#"replication_lag_writes{{index="i",replica="n{primary}",shard="0"}}"#);
    assert!(metric(&cluster, new_primary, &lag).await >= 1.0);

    cluster.kill(other);
    retry_until(&cluster, "GET /_cluster/health?timeout=1s", |it| {
        it.json["error"]["reasons"][0]
            .as_str()
            .is_some_and(|it| it.starts_with("Raft has no leader; down: n"))
    })
    .await;
    assert_eq!(run_command(&mut cluster.cli(&["status"])).await.0, 4);
    // The shard cannot commit, whether or not its primary is the survivor.
    retry_until(&cluster, "GET /_overview", |it| it.json["indices"][0]["status"] == "red").await;
}

#[tokio::test]
async fn an_opaque_id_is_echoed_and_logged_on_each_node_as_json() {
    let cluster = Cluster::start(PAWL, 2, &["--log", "pawl=debug", "--log-format", "json"]).await;
    cluster.client(0).request("PUT /i").await;
    let (primary, id) = (cluster.primary("i").await, r#"job "7" \ {x}"#);
    let mut http = cluster.client(1 - primary);
    assert_eq!(
        http.send("PUT /i/_doc/1 {}", &[("x-opaque-id", id)]).await.unwrap().headers["x-opaque-id"],
        id
    );
    for (node, message) in [(1 - primary, "request completed"), (primary, "received operations")] {
        let log = cluster.log(node);
        let mut events = log.lines().map(|line| line.parse::<Value>().expect(line));
        assert_eq!(events.find(|event| event["opaque_id"] == id).expect(&log)["message"], message);
    }
    assert_eq!(http.send("GET /", &[("x-opaque-id", &"x".repeat(513))]).await.unwrap().status, 400);
}

#[tokio::test]
async fn an_index_may_be_named_metrics() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let mut http = cluster.client(0);
    assert_eq!(http.request("HEAD /metrics").await.status, 404);
    assert_eq!(
        http.send("GET /metrics", &[("accept", "application/json")]).await.unwrap().status,
        404
    );
    assert_eq!(http.request("PUT /metrics").await.status, 200);
    assert!(http.request("GET /metrics").await.json["metrics"].is_object());
    for (path, accepted) in
        [("/metrics", "text/plain;version=0.0.4;q=0.5,*/*;q=0.1"), ("/_metrics", "*/*")]
    {
        let response = http.send(&format!("GET {path}"), &[("accept", accepted)]).await.unwrap();
        assert!(response.text.contains("pawl_raft_is_leader 1"), "{}", response.text);
    }
    assert_eq!(http.request("POST /_dev/n0/kill").await.status, 400);
}
