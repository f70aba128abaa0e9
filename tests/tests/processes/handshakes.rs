//! What clients check before they start, and index statistics.

use pawl_tests::process::Cluster;
use serde_json::{Value, json};

use crate::PAWL;
use crate::transcript::{replay, replay_on};

fn number(json: &Value, pointer: &str) -> u64 {
    json.pointer(pointer).and_then(Value::as_u64).unwrap_or_else(|| panic!("{pointer}: {json}"))
}

#[tokio::test]
async fn versions_licence_and_nodes() {
    replay(include_str!("transcripts/handshakes.txt")).await;
}

#[tokio::test]
async fn statistics_and_maintenance() {
    replay(include_str!("transcripts/statistics.txt")).await;
}

#[tokio::test]
async fn a_node_that_reports_version_7_includes_types() {
    let cluster = Cluster::start(PAWL, 1, &["--reported-version", "7.17.3"]).await;
    replay_on(&cluster, include_str!("transcripts/version_7.txt")).await;
}

#[tokio::test]
async fn only_the_pages_of_allowed_origins_may_send_requests() {
    const ORIGIN: &str = "https://app.example";
    let flags = ["--allowed-origins", "http://localhost:8080,https://App.example:443/"];
    let cluster = Cluster::start_secure(PAWL, 1, &flags).await;
    let mut anonymous = cluster.client(0).with_authorization(None);
    let preflight = |origin| {
        [
            ("origin", origin),
            ("sec-fetch-site", "cross-site"),
            ("access-control-request-method", "PUT"),
            ("access-control-request-headers", "authorization,content-type"),
        ]
    };

    let response = anonymous.send("OPTIONS /i/_doc/1", &preflight(ORIGIN)).await.unwrap();
    assert_eq!((response.status, response.text.as_str()), (200, ""));
    assert_eq!(response.headers["access-control-allow-origin"], ORIGIN);
    assert_eq!(response.headers["access-control-allow-headers"], "authorization,content-type");
    assert!(response.headers["access-control-allow-methods"].to_str().unwrap().contains("PUT"));

    // The page still needs credentials, and can read the error that says so.
    for (mut client, status) in [(anonymous, 401), (cluster.client(0), 201)] {
        let response = client.send("PUT /i/_doc/1 {}", &preflight(ORIGIN)).await.unwrap();
        assert_eq!(response.status, status);
        assert_eq!(response.headers["access-control-allow-origin"], ORIGIN);
        assert_eq!(response.headers["vary"], "Origin");
    }

    for origin in ["https://app.example.test", "http://app.example", "http://localhost", "null"] {
        for request in ["OPTIONS /i/_doc/1", "DELETE /i/_doc/1"] {
            let response = cluster.client(0).send(request, &preflight(origin)).await.unwrap();
            assert_eq!(response.status, 403, "{origin}");
            assert!(!response.headers.contains_key("access-control-allow-origin"));
        }
    }
}

#[tokio::test]
async fn sizes_follow_the_data_through_a_flush_and_a_forced_merge() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let mut client = cluster.client(0);
    let document = |id: u64| {
        let word = |n: u64| format!("{:016x} ", (id * 16 + n).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let text: String = (0..16).map(word).collect();
        format!("{{\"index\":{{\"_id\":{id}}}}}\n{{\"text\":\"{text}\"}}\n")
    };
    for (index, count) in [("small", 100), ("large", 1000)] {
        let lines: String = (0..count).map(document).collect();
        assert_eq!(client.request(&format!("POST /{index}/_bulk {lines}")).await.status, 200);
    }
    client.request("POST /_refresh").await;
    assert_eq!(client.request("POST /_flush").await.json["_shards"]["successful"], 2);

    // The sizes add up to the table's files and the search segments, which are of similar size.
    let stats = client.request("GET /_stats").await.json;
    let size = |index| number(&stats, &format!("/indices/{index}/total/store/size_in_bytes"));
    let files = std::fs::read_dir(cluster.data_dir(0).join("table")).unwrap();
    let table_bytes: u64 = files.filter_map(|it| Some(it.ok()?.metadata().ok()?.len())).sum();
    let (small, large) = (size("small"), size("large"));
    assert!((5 * small..12 * small).contains(&large), "{small} and {large}");
    assert!((table_bytes..5 * table_bytes).contains(&(small + large)), "{table_bytes}: {stats}");

    // One deleted document is too few for a merge to start on its own.
    client.request("DELETE /large/_doc/7?refresh=true").await;
    let merges = |stats: &Value| number(stats, "/indices/large/total/merges/total");
    for expected in [merges(&stats) + 1; 2] {
        assert_eq!(client.request("POST /large/_forcemerge").await.json["_shards"]["failed"], 0);
        assert_eq!(merges(&client.request("GET /_stats").await.json), expected);
    }
    assert_eq!(client.request("GET /large/_count").await.json["count"], 999);

    let nodes = client.request("GET /_nodes").await.json;
    let (id, node) = nodes["nodes"].as_object().unwrap().iter().next().unwrap();
    assert_eq!(node["process"]["id"].as_u64(), cluster.pid(0).map(u64::from));
    let stats = &client.request("GET /_nodes/stats").await.json["nodes"][id];
    assert_eq!(number(stats, "/indices/docs/count"), 1099);
    assert_eq!(number(stats, "/indices/indexing/index_total"), 1100);
    assert!(number(stats, "/fs/total/total_in_bytes") >= number(stats, "/fs/total/free_in_bytes"));
}

#[tokio::test]
async fn statistics_report_the_shards_that_they_lack() {
    let mut cluster = Cluster::start(PAWL, 3, &[]).await;
    let create = r#"PUT /i {"settings":{"number_of_shards":3,"number_of_replicas":0}}"#;
    cluster.client(0).request(create).await;
    cluster.kill(2);
    let mut client = cluster.client(0);
    let health = client.request("GET /_cluster/health?wait_for_nodes=2&timeout=80s").await.json;
    assert_eq!(health["unassigned_primary_shards"], 1, "{health}");
    let shards = &client.request("GET /i/_stats").await.json["_shards"];
    assert_eq!(shards, &json!({ "total": 3, "successful": 2, "failed": 1 }));
    let stats = client.request("GET /_cluster/stats").await.json;
    assert_eq!((number(&stats, "/_nodes/failed"), &stats["status"]), (1, &"red".into()));
}

/// Programs that are too large to install for a test. Their requests are derived from their source.
mod derived {
    use super::*;

    macro_rules! programs {
        ($($name:ident $flags:expr,)*) => {$(
            #[tokio::test]
            async fn $name() {
                let transcript =
                    include_str!(concat!("transcripts/derived/", stringify!($name), ".txt"));
                replay_on(&Cluster::start(PAWL, 1, &$flags).await, transcript).await;
            }
        )*};
    }

    programs! {
        elasticvue ["--allowed-origins", "http://localhost:8080"],
        flink ["--reported-version", "7.17.0"],
        go_client [],
        hibernate_search [],
        java_client [],
        kafka_connect [],
        logstash [],
        spring_data [],
        temporal [],
    }
}
