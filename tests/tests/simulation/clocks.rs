//! A wrong wall clock purges nothing early, and changes no response.

use pawl_cluster::limits::Sizes;
use serde_json::json;

use crate::scenario::Scenario;

const TWO_DAYS_MS: i64 = 2 * 24 * 3_600_000;

/// Increments a counter, always with the same idempotency key, and returns the version in the
/// response.
fn increment(scenario: &mut Scenario) -> u64 {
    let body = json!({ "script": "ctx._source.n++", "upsert": { "n": 1 } });
    scenario.run(async move |mut nodes| {
        let (request, key) = (format!("POST /docs/_update/n {body}"), [("idempotency-key", "k")]);
        let response = nodes.retry_with_headers(&request, &key, |it| it.status < 300).await;
        response.json["_version"].as_u64().unwrap()
    })
}

#[test]
fn keys_and_tombstones_outlast_a_clock_that_jumps_or_is_wrong_at_a_start() {
    let mut scenario = Scenario::new(1, Sizes::default());
    scenario.cluster.bump_clock(0, -TWO_DAYS_MS);
    assert_eq!(increment(&mut scenario), 1);
    scenario.delete(0..2);
    for restarts in [false, true] {
        scenario.cluster.bump_clock(0, TWO_DAYS_MS);
        if restarts {
            scenario.restart();
        }
        scenario.wait(5);
        assert_eq!(increment(&mut scenario), 1);
    }

    // A tombstone that survived the jumps continues its version. Once enough time has really
    // elapsed, tombstones are purged and versions start again.
    assert_eq!(scenario.request("PUT /docs/_doc/0 {}").json["_version"], 2);
    scenario.wait(65);
    assert_eq!(scenario.request("PUT /docs/_doc/1 {}").json["_version"], 1);
}

#[test]
fn a_node_whose_clock_is_outvoted_uses_the_majority_time_for_now() {
    let mut scenario = Scenario::new(3, Sizes::default());
    scenario.retry_until_ok(r#"PUT /docs/_mapping {"properties":{"at":{"type":"date"}}}"#.into());
    let update =
        json!({ "script": "ctx._source.at = ctx._now", "upsert": {}, "scripted_upsert": true });
    for node in 0..3 {
        scenario.cluster.bump_clock(node, TWO_DAYS_MS);
        scenario.wait(1);
        scenario.retry_until_ok(format!("POST /docs/_update/{node} {update}"));
        let near = json!({ "query": { "range": { "at": { "gt": "now-1h", "lt": "now+1h" } } } });
        let count = async move |mut nodes: pawl_tests::http::NodeClients| {
            nodes.0[node].request(&format!("POST /docs/_count {near}")).await.json["count"].take()
        };
        assert_eq!(scenario.run(count), node + 1);
        scenario.cluster.bump_clock(node, -TWO_DAYS_MS);
        // The other nodes remember the wrong clock for a moment.
        scenario.wait(4);
    }
}

#[test]
fn a_result_that_its_client_has_seen_expires_by_elapsed_time() {
    let mut scenario = Scenario::new(1, Sizes::default());
    scenario.write(0..2);
    let task_count = |scenario: &mut Scenario| {
        let listed = scenario.request("GET /_tasks?include_completed&group_by=none");
        listed.json["tasks"].as_array().unwrap().len()
    };
    scenario
        .retry_until_ok("POST /docs/_update_by_query?scroll_size=1&requests_per_second=1".into());
    scenario.retry_until_ok("POST /docs/_update_by_query?wait_for_completion=false".into());
    scenario.cluster.bump_clock(0, TWO_DAYS_MS);
    for minutes in 0..11 {
        assert!(minutes >= 10 || task_count(&mut scenario) == 2, "after {minutes} minutes");
        scenario.wait(60);
    }
    assert_eq!(task_count(&mut scenario), 1);
}
