//! Nested fields, the less common queries, and the options that shape hits.

use std::collections::BTreeSet;

use pawl_tests::process::Cluster;
use serde_json::json;

use crate::PAWL;
use crate::transcript::replay;

#[tokio::test]
async fn nested_objects_are_searched_as_documents_of_their_own() {
    replay(include_str!("transcripts/nested.txt")).await;
}

#[tokio::test]
async fn templates_copies_aliases_and_the_less_common_types_are_mapped() {
    replay(include_str!("transcripts/field_types.txt")).await;
}

#[tokio::test]
async fn queries_score_and_hits_carry_what_was_asked_for() {
    replay(include_str!("transcripts/queries.txt")).await;
}

#[tokio::test]
async fn slices_cover_every_document_once_and_all_scrolls_can_be_cleared() {
    let cluster = Cluster::start(PAWL, 3, &[]).await;
    let mut http = cluster.client(0);
    http.request(r#"PUT /i {"settings":{"number_of_shards":2}}"#).await;
    let lines: String =
        (0..200).map(|id| format!("{}\n{{}}\n", json!({ "index": { "_id": id } }))).collect();
    http.request(&format!("POST /i/_bulk {lines}")).await;

    let mut ids = Vec::new();
    let mut scrolls = Vec::new();
    for id in 0..5 {
        let body = json!({ "size": 200, "slice": { "id": id, "max": 5 } });
        let page = http.request(&format!("POST /i/_search?scroll=5m {body}")).await.json;
        let hits = page["hits"]["hits"].as_array().unwrap();
        assert!(!hits.is_empty(), "{page}");
        ids.extend(hits.iter().map(|hit| hit["_id"].to_string()));
        scrolls.push(page["_scroll_id"].clone());
    }
    assert_eq!((ids.len(), BTreeSet::from_iter(&ids).len()), (200, 200));

    let pit = http.request("POST /i/_pit?keep_alive=5m").await.json["id"].take();
    let cleared = cluster.client(1).request("DELETE /_search/scroll/_all").await.json;
    assert_eq!(cleared, json!({ "succeeded": true, "num_freed": 5 }));
    for scroll_id in scrolls {
        let next = http
            .request(&format!("POST /_search/scroll {}", json!({ "scroll_id": scroll_id })))
            .await;
        assert_eq!(next.status, 404);
    }
    let search = json!({ "size": 0, "pit": { "id": pit } });
    assert_eq!(
        http.request(&format!("POST /_search {search}")).await.json["hits"]["total"]["value"],
        200
    );
}
