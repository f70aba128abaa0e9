//! The HTTP API. Most cases are [transcripts](crate::transcript).

use pawl_tests::process::Cluster;

use crate::PAWL;
use crate::transcript::replay;

#[tokio::test]
async fn documents() {
    replay(include_str!("transcripts/documents.txt")).await;
}

#[tokio::test]
async fn the_same_rules_hold_for_lock_documents() {
    let settings = "PUT /shop {\"settings\":{\"lock_documents\":true}}\n-> 200\n";
    for transcript in
        [include_str!("transcripts/documents.txt"), include_str!("transcripts/fences.txt")]
    {
        replay(&format!("{settings}{transcript}")).await;
    }
}

#[tokio::test]
async fn the_lock_service() {
    replay(include_str!("transcripts/locks.txt")).await;
}

#[tokio::test]
async fn users_and_their_roles() {
    replay(include_str!("transcripts/accounts.txt")).await;
}

#[tokio::test]
async fn fences() {
    replay(include_str!("transcripts/fences.txt")).await;
}

#[tokio::test]
async fn the_typed_api_style() {
    replay(include_str!("transcripts/typed.txt")).await;
}

#[tokio::test]
async fn responses_that_were_compared_with_opensearch() {
    replay(include_str!("transcripts/compared.txt")).await;
}

#[tokio::test]
async fn indices_and_the_cluster() {
    replay(include_str!("transcripts/cluster.txt")).await;
}

#[tokio::test]
async fn bad_input_is_reported_and_writes_nothing() {
    replay(include_str!("transcripts/bad_input.txt")).await;
}

#[tokio::test]
async fn a_source_comes_back_byte_for_byte_and_updates_keep_its_numbers() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let (mut http, source) = (cluster.client(0), "{ \"z\": 1.50,\n\"a\": 1E5, \"n\": 1 }\n");
    http.request(&format!("PUT /raw/_doc/1 \u{feff}{source}")).await;
    assert_eq!(http.request("GET /raw/_source/1").await.text, source);
    http.request(r#"POST /raw/_update/1 {"doc":{"m":2.0}}"#).await;
    http.request(r#"POST /raw/_update/1 {"script":"ctx._source.n++"}"#).await;
    assert_eq!(
        http.request("GET /raw/_source/1").await.text,
        r#"{"z":1.50,"a":1E5,"n":2,"m":2.0}"#
    );
    assert!(
        http.request("GET /raw/_source/1?pretty").await.text.starts_with("{\n  \"z\" : 1.50,\n")
    );
}

#[tokio::test]
async fn sizes_are_allowed_up_to_their_limits() {
    let cluster = Cluster::start(PAWL, 3, &[]).await;
    let mut http = cluster.client(0);
    let source = |bytes: usize| format!(r#"{{"t":"{}"}}"#, "x".repeat(bytes - 8));
    let requests: [(usize, &dyn Fn(usize) -> String); 3] = [
        (512, &|bytes| format!("PUT /sizes/_doc/{} {{}}", "i".repeat(bytes))),
        (64 << 10, &|bytes| format!("PUT /sizes/lock/1 {}", source(bytes))),
        (16 << 20, &|bytes| format!("PUT /sizes/_doc/1 {}", source(bytes))),
    ];
    for (limit, request) in requests {
        let rejected = http.request(&request(limit + 1)).await;
        assert!(
            rejected.status == 400 && rejected.text.contains(&limit.to_string()),
            "{rejected:?}"
        );
        assert_eq!(http.request(&request(limit)).await.status, 201);
    }
    assert_eq!(http.request(r#"POST /sizes/_update/1 {"doc":{"more":1}}"#).await.status, 400);
    let many = http
        .request(&format!("POST /sizes/_mget?preference=_local {{\"ids\":{:?}}}", [1; 1000]))
        .await
        .json;
    assert_eq!(many["docs"][6]["found"], true);
    assert!(many["docs"][7]["error"]["reason"].as_str().unwrap().contains("limit"));
    assert_eq!(
        http.request(&format!(r#"PUT /named {{"settings":{{"analysis.{}":1}}}}"#, "n".repeat(200)))
            .await
            .status,
        400
    );
    // A reply that is too large for one message between nodes is split into several.
    let response = http.request(r#"POST /sizes/_mget {"ids":[1,2,1]}"#).await.json;
    assert_eq!(
        [0, 1, 2].map(|at| response["docs"][at]["_source"]["t"].as_str().map(str::len)),
        [Some((16 << 20) - 8), None, Some((16 << 20) - 8)]
    );
}

#[tokio::test]
async fn a_bulk_of_many_batches_keeps_the_order_of_one_document() {
    let cluster = Cluster::start(PAWL, 3, &[]).await;
    let lines = (1..=2500).map(|version| format!("{{\"index\":{{\"_id\":1,\"version\":{version},\"version_type\":\"external\"}}}}\n{{}}\n"));
    let response = cluster
        .client(1)
        .request(&format!("POST /order/_bulk {}", lines.collect::<String>()))
        .await
        .json;
    assert_eq!(
        (&response["errors"], &response["items"][2499]["index"]["_version"]),
        (&false.into(), &2500.into())
    );
}

#[tokio::test]
async fn search() {
    replay(include_str!("transcripts/search.txt")).await;
}

#[tokio::test]
async fn resent_bulks() {
    replay(include_str!("transcripts/resends.txt")).await;
}

fn keyed_item(action: &str, id: &str, body: &str) -> String {
    format!("{{\"{action}\":{{\"_id\":\"{id}\",\"idempotency_key\":\"{action}\"}}}}\n{body}\n")
}

#[tokio::test]
async fn a_resent_bulk_keeps_its_order_wherever_it_is_split() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let mut client = cluster.client(0);
    let many: String = (0..1500).map(|id| keyed_item("index", &id.to_string(), "{}")).collect();
    // The large updates return their source, which makes the reply too large for one message.
    let upsert = serde_json::json!({ "doc": { "pad": " ".repeat(1 << 20) }, "doc_as_upsert": true, "_source": true });
    let large = "{\"update\":{\"_id\":\"large\"}}\n{\"doc\":{},\"_source\":true}\n".repeat(6);
    assert_eq!(client.request(&format!("POST /r/_update/large {upsert}")).await.status, 201);
    for (id, between) in [("a", many), ("b", large)] {
        let first = keyed_item("update", id, r#"{"doc":{"n":1}}"#);
        let last = keyed_item("index", id, r#"{"n":0}"#);
        for _ in 0..2 {
            let response = client.request(&format!("POST /r/_bulk {first}{between}{last}")).await;
            assert_eq!(response.json["items"][0]["update"]["status"], 404);
            assert_eq!(client.request(&format!("GET /r/_source/{id}")).await.json["n"], 0);
        }
    }
}
