//! A wrong wall clock purges nothing, and changes no answer.

use pawl_cluster::limits::Sizes;
use serde_json::json;

use crate::scene::Scene;

const DAYS_MS: i64 = 2 * 24 * 3_600_000;

/// Increments a counter under one key, and returns the version in the answer.
fn increment(scene: &mut Scene) -> u64 {
    let body = json!({ "script": "ctx._source.n++", "upsert": { "n": 1 } });
    scene.run(async move |mut nodes| {
        let (request, key) = (format!("POST /docs/_update/n {body}"), [("idempotency-key", "k")]);
        let answer = nodes.insist_with(&request, &key, |it| it.status < 300).await;
        answer.json["_version"].as_u64().unwrap()
    })
}

#[test]
fn keys_and_tombstones_outlast_a_clock_that_jumps_or_is_wrong_at_a_start() {
    let mut scene = Scene::new(1, Sizes::default());
    scene.cluster.move_clock(0, -DAYS_MS);
    assert_eq!(increment(&mut scene), 1);
    scene.delete(0..2);
    for restarts in [false, true] {
        scene.cluster.move_clock(0, DAYS_MS);
        if restarts {
            scene.restart();
        }
        scene.wait(5);
        assert_eq!(increment(&mut scene), 1);
    }
    assert_eq!(scene.ask("PUT /docs/_doc/0 {}").json["_version"], 2);
    scene.wait(65);
    assert_eq!(scene.ask("PUT /docs/_doc/1 {}").json["_version"], 1);
}

#[test]
fn a_node_whose_clock_is_outvoted_gives_now_the_others_time() {
    let mut scene = Scene::new(3, Sizes::default());
    scene.insist(r#"PUT /docs/_mapping {"properties":{"at":{"type":"date"}}}"#.into());
    let stamp =
        json!({ "script": "ctx._source.at = ctx._now", "upsert": {}, "scripted_upsert": true });
    for node in 0..3 {
        scene.cluster.move_clock(node, DAYS_MS);
        scene.wait(1);
        scene.insist(format!("POST /docs/_update/{node} {stamp}"));
        let near = json!({ "query": { "range": { "at": { "gt": "now-1h", "lt": "now+1h" } } } });
        let count = async move |mut nodes: pawl_tests::http::Nodes| {
            nodes.0[node].ask(&format!("POST /docs/_count {near}")).await.json["count"].take()
        };
        assert_eq!(scene.run(count), node + 1);
        scene.cluster.move_clock(node, -DAYS_MS);
        // The others remember the wrong clock for a moment.
        scene.wait(4);
    }
}

#[test]
fn a_result_that_its_client_has_seen_expires_by_elapsed_time() {
    let mut scene = Scene::new(1, Sizes::default());
    scene.write(0..2);
    let kept = |scene: &mut Scene| {
        let listed = scene.ask("GET /_tasks?include_completed&group_by=none");
        listed.json["tasks"].as_array().unwrap().len()
    };
    scene.insist("POST /docs/_update_by_query?scroll_size=1&requests_per_second=1".into());
    scene.insist("POST /docs/_update_by_query?wait_for_completion=false".into());
    scene.cluster.move_clock(0, DAYS_MS);
    for minutes in 0..11 {
        assert!(minutes >= 10 || kept(&mut scene) == 2, "after {minutes} minutes");
        scene.wait(60);
    }
    assert_eq!(kept(&mut scene), 1);
}
