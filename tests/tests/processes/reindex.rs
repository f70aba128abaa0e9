//! `_reindex`.

use std::collections::BTreeSet;

use pawl_tests::http::{HttpClient, basic_auth};
use pawl_tests::process::Cluster;
use serde_json::{Value, json};

use crate::transcript::replay;
use crate::{PAWL, retry_until};

/// Writes documents with `n` from 0 to `count` to the index `from`.
async fn fill(client: &mut HttpClient, count: usize) {
    let lines: String =
        (0..count).map(|n| format!("{{\"index\":{{\"_id\":{n}}}}}\n{{\"n\":{n}}}\n")).collect();
    assert_eq!(client.request(&format!("POST /from/_bulk {lines}")).await.json["errors"], false);
}

/// Starts a reindex that gives each copy a new id, so that a repeated write would show. It copies
/// one page, and then pauses for longer than any test runs.
async fn start_paused(
    cluster: &Cluster,
    client: &mut HttpClient,
    page: usize,
    sort: Value,
) -> String {
    let body = json!({
        "source": { "index": "from", "size": page, "sort": sort },
        "dest": { "index": "to" },
        "script": "ctx._id = null",
    });
    let request =
        format!("POST /_reindex?wait_for_completion=false&requests_per_second=0.001 {body}");
    let response = client.request(&request).await;
    let task = response.json["task"].as_str().expect(&response.text).to_owned();
    let status = format!("GET /_tasks/{task}");
    retry_until(cluster, &status, |it| it.json["task"]["status"]["created"] == page).await;
    task
}

async fn wait_for_result(client: &mut HttpClient, task: &str) -> Value {
    client.request(&format!("GET /_tasks/{task}?wait_for_completion&timeout=80s")).await.json
}

#[tokio::test]
async fn options_scripts_and_idempotency_keys() {
    replay(include_str!("transcripts/reindex.txt")).await;
}

#[tokio::test]
async fn each_document_is_copied_once_through_a_failover() {
    let mut cluster = Cluster::start(PAWL, 3, &[]).await;
    let mut client = cluster.client(0);
    for index in ["from", "to"] {
        // Every node has a primary of each index.
        client.request(&format!(r#"PUT /{index} {{"settings":{{"number_of_shards":3}}}}"#)).await;
    }
    cluster.wait_until_green().await;
    fill(&mut client, 2000).await;
    let task = start_paused(&cluster, &mut client, 20, json!("_doc")).await;

    let rethrottle =
        format!("POST /_reindex/{task}/_rethrottle?requests_per_second=500&group_by=none");
    let changed = cluster.client(1).request(&rethrottle).await.json;
    assert_eq!(changed["tasks"][0]["status"]["requests_per_second"], 500.0, "{changed}");
    retry_until(&cluster, "GET /to/_count", |it| it.json["count"].as_u64() > Some(100)).await;
    cluster.kill(2);

    let result = wait_for_result(&mut cluster.client(1), &task).await;
    let response = &result["response"];
    assert_eq!(
        (&response["created"], &response["failures"]),
        (&json!(2000), &json!([])),
        "{result}"
    );
    assert_eq!(response["requests_per_second"], 500.0);
    let found = client.request("GET /to/_search?size=10000").await.json;
    let hits = found["hits"]["hits"].as_array().unwrap();
    let numbers: BTreeSet<_> = hits.iter().map(|hit| hit["_source"]["n"].as_u64()).collect();
    assert_eq!((hits.len(), numbers.len()), (2000, 2000));

    let ended = client.request(&rethrottle).await.json;
    assert_eq!(ended["node_failures"][0]["type"], "failed_node_exception");
}

#[tokio::test]
async fn a_failover_skips_no_document_that_has_moved_in_the_sort_order() {
    for sort in [json!([{ "_doc": "asc" }]), json!([{ "n": "asc" }]), json!(["same", "_doc"])] {
        let mut cluster = Cluster::start(PAWL, 3, &[]).await;
        let mut client = cluster.client(0);
        let mappings = json!({ "properties": { "same": { "type": "long" } } });
        let definition = json!({ "settings": { "number_of_shards": 3 }, "mappings": mappings });
        client.request(&format!("PUT /from {definition}")).await;
        cluster.wait_until_green().await;
        fill(&mut client, 200).await;
        let task = start_paused(&cluster, &mut client, 50, sort.clone()).await;

        let lowered: String = (180..200)
            .map(|n| format!("{{\"index\":{{\"_id\":{n}}}}}\n{{\"n\":-{n},\"same\":0}}\n"))
            .collect();
        client.request(&format!("POST /from/_bulk {lowered}")).await;
        cluster.kill(2);
        client.request(&format!("POST /_reindex/{task}/_rethrottle?requests_per_second=-1")).await;

        let result = wait_for_result(&mut client, &task).await;
        assert_eq!(result["response"]["created"], 200, "{sort}: {result}");
        let found = client.request("GET /to/_search?size=1000").await.json;
        let hits = found["hits"]["hits"].as_array().unwrap();
        let numbers: BTreeSet<_> =
            hits.iter().map(|hit| hit["_source"]["n"].as_i64().map(i64::abs)).collect();
        assert_eq!(numbers.len(), 200, "{sort}");
    }
}

#[tokio::test]
async fn slices_copy_disjoint_parts_of_the_matches() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let mut client = cluster.client(0);
    fill(&mut client, 200).await;
    for id in 0..3 {
        let query = json!({ "range": { "n": { "lt": 150 } } });
        let source = json!({ "index": "from", "query": query, "slice": { "id": id, "max": 3 } });
        let body = json!({ "source": source, "dest": { "index": "to" } });
        let response = client.request(&format!("POST /_reindex {body}")).await.json;
        assert!(response["created"].as_u64() > Some(20) && response["updated"] == 0, "{response}");
    }
    assert_eq!(client.request("GET /to/_count").await.json["count"], 150);
}

#[tokio::test]
async fn large_documents_are_read_in_smaller_pages() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let mut client = cluster.client(0);
    for index in ["from", "to"] {
        client.request(&format!(r#"PUT /{index} {{"mappings":{{"dynamic":false}}}}"#)).await;
    }
    let document = json!({ "text": "x".repeat(4 << 20) });
    for id in 0..30 {
        assert_eq!(client.request(&format!("PUT /from/_doc/{id} {document}")).await.status, 201);
    }
    let request = r#"POST /_reindex {"source":{"index":"from"},"dest":{"index":"to"}}"#;
    let response = client.request(request).await;
    assert_eq!(response.json["created"], 30, "{}", response.text);
    assert!(response.json["batches"].as_u64() > Some(1));
}

#[tokio::test]
async fn the_caller_must_keep_read_on_the_source_and_write_on_each_destination() {
    let cluster = Cluster::start_secure(PAWL, 1, &[]).await;
    let mut admin = cluster.client(0);
    let role = |source: &str| {
        let indices = json!([
            { "names": source, "privileges": "read" },
            { "names": "to", "privileges": "write" },
        ]);
        format!("PUT /_security/role/copier {}", json!({ "indices": indices }))
    };
    admin.request(&role("from")).await;
    admin.request(r#"PUT /_security/user/sam {"password":"long enough","roles":"copier"}"#).await;
    admin.request("PUT /secret/_doc/1 {}").await;
    fill(&mut admin, 3).await;

    let mut sam = cluster.client(0).with_authorization(basic_auth("sam", "long enough"));
    for (source, dest, script, status) in [
        ("secret", "to", "", 403),
        ("to", "from", "", 403),
        ("from", "secret", "", 403),
        ("from", "to", "ctx._index = 'secret'", 403),
        ("f*,s*", "to", "", 200),
    ] {
        let script = format!("{script}; ctx._source.copied = true");
        let script = script.trim_start_matches("; ");
        let body =
            json!({ "source": { "index": source }, "dest": { "index": dest }, "script": script });
        sam.request("PUT /to/_doc/0 {}").await;
        let response = sam.request(&format!("POST /_reindex {body}")).await;
        assert_eq!(response.status, status, "{body}: {}", response.text);
    }
    assert_eq!(admin.request("GET /to,secret/_count").await.json["count"], 4);

    let task = start_paused(&cluster, &mut sam, 1, json!("_doc")).await;
    admin.request(&role("other")).await;
    let result = wait_for_result(&mut admin, &task).await;
    assert_eq!(result["error"]["type"], "security_exception", "{result}");
    assert_eq!(result["response"]["created"], 1);
}
