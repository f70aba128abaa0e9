//! Aggregations: their responses, their shortcuts on large segments, and their limits.

use std::collections::BTreeMap;

use pawl_tests::process::Cluster;
use serde_json::{Value, json};

use crate::PAWL;
use crate::transcript::replay;

const DAY_MS: u64 = 86_400_000;

#[tokio::test]
async fn aggregations_agree_with_opensearch() {
    replay(include_str!("transcripts/aggregations.txt")).await;
}

/// Returns the key and the count of each bucket.
fn counts(aggregation: &Value) -> Vec<(Value, u64)> {
    let buckets = aggregation["buckets"].as_array().unwrap().iter();
    buckets.map(|it| (it["key"].clone(), it["doc_count"].as_u64().unwrap())).collect()
}

#[tokio::test]
async fn large_segments_with_deletes_give_exact_counts() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let mut http = cluster.client(0);
    let fields = json!({ "at": { "type": "date" }, "user": { "type": "keyword" } });
    let index =
        json!({ "settings": { "number_of_shards": 2 }, "mappings": { "properties": fields } });
    assert_eq!(http.request(&format!("PUT /visits {index}")).await.status, 200);

    // The dates are scattered over 30 days, and every 11th document has none.
    let at = |id: u64| (!id.is_multiple_of(11)).then(|| id * 7919 % 720 * DAY_MS / 24);
    let user = |id: u64| format!("u{:04}", id % 2500);
    let writes = (0..9000).map(|id| {
        let source = json!({ "id": id, "at": at(id), "user": user(id) });
        format!("{}\n{source}\n", json!({ "index": { "_id": id } }))
    });
    let deletes =
        (0..9000).step_by(50).map(|id| format!("{}\n", json!({ "delete": { "_id": id } })));
    for body in [writes.collect::<String>(), deletes.collect()] {
        assert_eq!(
            http.request(&format!("POST /visits/_bulk?refresh {body}")).await.json["errors"],
            false
        );
    }

    // A histogram subtracts the documents that do not match if they are few, and otherwise counts
    // those that do.
    for end in [9000, 8000, 2000] {
        let live = || (0..end).filter(|id: &u64| !id.is_multiple_of(50));
        let mut days = BTreeMap::new();
        live().filter_map(at).for_each(|at| *days.entry(at - at % DAY_MS).or_insert(0) += 1);
        let days: Vec<_> = days.into_iter().map(|(day, count)| (json!(day), count)).collect();
        let mut users = BTreeMap::new();
        live().for_each(|id| *users.entry(user(id)).or_insert(0) += 1);

        let query = json!({ "range": { "id": { "lt": end } } });
        let histogram = json!({ "field": "at", "calendar_interval": "day" });
        let cardinality = json!({ "cardinality": { "field": "user" } });
        let aggs = json!({
            "days": { "date_histogram": histogram },
            "with_subs": { "date_histogram": histogram, "aggs": { "users": cardinality } },
            "users": cardinality,
            "inner": { "missing": { "field": "absent" }, "aggs": { "users": cardinality } },
        });
        let body = json!({ "size": 0, "query": query, "aggs": aggs });
        let found =
            &http.request(&format!("POST /visits/_search {body}")).await.json["aggregations"];
        assert_eq!(counts(&found["days"]), days);
        assert_eq!(counts(&found["with_subs"]), days);
        assert_eq!(found["users"]["value"], users.len());
        assert_eq!(found["inner"]["users"]["value"], users.len());

        let sources = json!([{ "user": { "terms": { "field": "user", "order": "desc" } } }]);
        let mut composite = json!({ "size": 900, "sources": sources });
        let mut paged = Vec::new();
        loop {
            let body =
                json!({ "size": 0, "query": query, "aggs": { "a": { "composite": composite } } });
            let response = http.request(&format!("POST /visits/_search {body}")).await;
            let page = &response.json["aggregations"]["a"];
            paged.extend(counts(page));
            let Some(after) = page.get("after_key") else { break };
            composite["after"] = after.clone();
        }
        let users = users.into_iter().rev().map(|(user, count)| (json!({ "user": user }), count));
        assert_eq!(paged, users.collect::<Vec<_>>());
    }
}

#[tokio::test]
async fn a_document_with_many_values_meets_the_limits_of_a_shard() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let mut http = cluster.client(0);
    http.request(&format!("PUT /many/_doc/1 {}", json!({ "n": (0..2000).collect::<Vec<_>>() })))
        .await;
    let mut search = async |aggregation: Value| {
        let body = json!({ "size": 0, "aggs": { "a": aggregation } });
        http.request(&format!("POST /many/_search {body}")).await
    };
    let below_terms = |inner| json!({ "terms": { "field": "n" }, "aggs": { "b": inner } });

    let pairs = search(below_terms(json!({ "terms": { "field": "n" } }))).await;
    assert!(pairs.status == 400 && pairs.text.contains("[500000]"), "{:.300}", pairs.text);

    // Each of the 400,000 buckets would have a sketch of 1 KiB.
    let sketch =
        json!({ "c": { "cardinality": { "field": "m", "missing": 1, "precision_threshold": 0 } } });
    let histogram = json!({ "histogram": { "field": "n", "interval": 10 }, "aggs": sketch });
    let sketches = search(below_terms(histogram)).await;
    assert!(sketches.status == 400 && sketches.text.contains("memory"), "{:.300}", sketches.text);

    // A composite aggregation does not list the 8 billion combinations.
    let sources = ["x", "y", "z"].map(|name| json!({ name: { "terms": { "field": "n" } } }));
    let after = json!({ "x": 1000, "y": 1999, "z": 1999 });
    let page =
        search(json!({ "composite": { "size": 1, "sources": sources, "after": after } })).await;
    assert_eq!(
        counts(&page.json["aggregations"]["a"]),
        [(json!({ "x": 1001, "y": 0, "z": 0 }), 1)]
    );
}

#[tokio::test]
async fn top_hits_have_the_scores_of_the_query_and_the_exact_source() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let mut http = cluster.client(0);
    for (id, name) in ["lamp with a long name", "lamp", "red lamp"].iter().enumerate() {
        http.request(&format!(r#"PUT /items/_doc/{id} {{"name":"{name}","price":1.50}}"#)).await;
    }
    let top = json!({ "top_hits": { "size": 2 } });
    let aggs = json!({ "a": { "terms": { "field": "price" }, "aggs": { "top": top } } });
    let body = json!({ "size": 2, "query": { "match": { "name": "lamp" } }, "aggs": aggs });
    let expected = http.request(&format!("POST /items/_search {body}")).await.json["hits"].clone();
    let body = json!({ "size": 0, "query": body["query"], "aggs": aggs });
    let response = http.request(&format!("POST /items/_search {body}")).await;
    assert_eq!(response.json["aggregations"]["a"]["buckets"][0]["top"]["hits"], expected);
    assert!(response.text.contains(r#""price":1.50}"#), "{}", response.text);
}
