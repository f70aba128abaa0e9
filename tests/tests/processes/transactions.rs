//! Transactions on real nodes. Their behaviour under faults is tested by the simulator, and by the
//! chaos run.

use pawl_tests::http::HttpResponse;
use pawl_tests::process::Cluster;
use serde_json::{Map, json};

use crate::PAWL;
use crate::transcript::replay;

fn create_bank(shards: u32) -> String {
    format!("PUT /bank {}", json!({ "settings": { "number_of_shards": shards } }))
}

#[tokio::test]
async fn the_same_rules_hold_on_one_shard_and_on_several() {
    for shards in [1, 5] {
        let transcript = include_str!("transcripts/transactions.txt");
        replay(&format!("{}\n-> 200\n{transcript}", create_bank(shards))).await;
    }
}

/// Starts one node with an index that maps no field, so that large documents are cheap to store.
async fn start_with_unmapped_bank(shards: u32) -> Cluster {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let mut http = cluster.client(0);
    http.request(&create_bank(shards)).await;
    http.request(r#"PUT /bank/_mapping {"dynamic":false}"#).await;
    cluster
}

#[track_caller]
fn assert_exceeds(response: HttpResponse, limit: &str) {
    assert!(response.status == 400 && response.text.contains(limit), "{}", response.text);
}

#[tokio::test]
async fn a_transaction_is_allowed_up_to_its_limits() {
    for shards in [1, 5] {
        let cluster = start_with_unmapped_bank(shards).await;
        let mut http = cluster.client(0);
        let bulk = |ids: std::ops::Range<usize>, action: &str, body: &str| {
            let items = ids.map(|id| format!("{}\n{body}\n", json!({ action: { "_id": id } })));
            format!("POST /bank/_bulk?atomic=true {}", items.collect::<String>())
        };
        let script = |count: usize, script: &str| {
            let documents: Map<_, _> =
                (0..count).map(|id| (format!("d{id}"), json!({ "_id": id }))).collect();
            format!(
                "POST /bank/_transaction {}",
                json!({ "documents": documents, "script": script })
            )
        };

        assert_exceeds(http.request(&bulk(0..1001, "index", "{}")).await, "1000 items");
        assert_exceeds(http.request(&script(1001, "1")).await, "1000 items");
        assert_eq!(http.request(&bulk(0..1000, "index", "{}")).await.status, 200);
        assert_eq!(http.request(&script(1000, "ctx.d999._version")).await.json["result"], 1);

        let slow = r#"{"script":"for (int i = 0; i < 100000; i++) {} ctx._source.n = 1"}"#;
        assert_exceeds(http.request(&bulk(0..1000, "update", slow)).await, "5000000 steps");
        let large_result = "def s = 'x'; for (int i = 0; i < 20; i++) { s += s } return s";
        assert_exceeds(http.request(&script(2, large_result)).await, "1048576");

        let four_mib = format!(r#"{{"t":"{}"}}"#, "x".repeat((4 << 20) - 8));
        assert_exceeds(http.request(&bulk(0..5, "index", &four_mib)).await, "writes more than");
        assert_eq!(http.request(&bulk(0..4, "index", &four_mib)).await.status, 200);
        assert_eq!(http.request(&script(4, "ctx.d3._source.t.length()")).await.status, 200);
        assert_exceeds(http.request(&script(5, "1")).await, "reads more than");
        assert_eq!(http.request("GET /bank/_doc/4").await.json["_version"], 1);
        assert_exceeds(http.request(&bulk(0..9, "index", &four_mib)).await, "33554432");
    }
}

#[tokio::test]
async fn a_repeat_gets_its_result_even_if_its_documents_are_now_too_large_to_read() {
    for shards in [1, 5] {
        let cluster = start_with_unmapped_bank(shards).await;
        let mut http = cluster.client(0);
        let transaction = r#"POST /bank/_transaction {"documents":{"a":{"_id":0},"b":{"_id":1}},
            "script":"ctx.a._source = [:]; ctx.b._source = [:]; return 7"}"#;
        let key = |key| [("idempotency-key", key)];
        assert_eq!(http.send(transaction, &key("k")).await.unwrap().json["result"], 7);

        for id in 0..2 {
            let put = format!(r#"PUT /bank/_doc/{id} {{"t":"{}"}}"#, "x".repeat(11 << 20));
            assert_eq!(http.request(&put).await.status, 200);
        }
        assert_eq!(http.send(transaction, &key("k")).await.unwrap().json["result"], 7);
        assert_exceeds(http.send(transaction, &key("new")).await.unwrap(), "reads more than");
    }
}

#[tokio::test]
async fn a_repeat_with_keys_on_its_items_gets_its_result_however_large_its_rows_are() {
    for shards in [1, 5] {
        let cluster = start_with_unmapped_bank(shards).await;
        let mut http = cluster.client(0);
        let put = |id, mib: usize| {
            format!(r#"PUT /bank/_doc/{id} {{"n":0,"t":"{}"}}"#, "x".repeat(mib << 20))
        };
        let bulk = |keys: [&str; 2]| {
            let updates = keys.iter().enumerate().map(|(id, key)| {
                let action = json!({ "update": { "_id": id, "idempotency_key": key } });
                format!("{action}\n{}\n", json!({ "script": "ctx._source.n++", "_source": ["n"] }))
            });
            let check = json!({ "check": { "_id": "absent", "exists": false } });
            format!("POST /bank/_bulk?atomic=true {check}\n{}", updates.collect::<String>())
        };
        for id in 0..2 {
            assert_eq!(http.request(&put(id, 6)).await.status, 201);
        }

        // Each item's record has a copy of its document, so a repeat has twice the rows.
        let first = http.request(&bulk(["a", "b"])).await;
        assert_eq!(first.json["items"][2]["update"]["get"]["_source"], json!({ "n": 1 }));
        assert_eq!(http.request(&bulk(["a", "b"])).await.json["items"], first.json["items"]);

        for id in 0..2 {
            assert_eq!(http.request(&put(id, 9)).await.status, 200);
        }
        assert_eq!(http.request(&bulk(["a", "b"])).await.json["items"], first.json["items"]);
        assert_exceeds(http.request(&bulk(["a", "new"])).await, "reads more than");
        assert_eq!(http.request("GET /bank/_doc/1?_source=n").await.json["_source"]["n"], 0);
    }
}
