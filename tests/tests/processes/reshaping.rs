//! Splits and changes of mappings on real nodes. The simulator tests them under faults.

use pawl_tests::disks::full::on_tmpfs;
use pawl_tests::process::Cluster;
use rustix::process::Signal;

use crate::transcript::{replay, replay_on};
use crate::{PAWL, assert_filled, fill, retry_until};

#[tokio::test]
async fn requests_that_reshape_an_index() {
    replay(include_str!("transcripts/reshaping.txt")).await;
}

#[tokio::test]
async fn a_split_goes_on_without_a_node_which_then_gets_the_new_shards() {
    let mut cluster = Cluster::start(PAWL, 3, &[]).await;
    fill(&cluster, 2000).await;
    cluster.wait_until_green().await;
    let victim = cluster.primary("kept").await;
    let mut http = cluster.client((victim + 1) % 3);

    // Paused first, the node cannot finish its part before it is killed.
    cluster.signal(victim, Signal::STOP);
    assert_eq!(http.request(r#"PUT /kept/_settings {"number_of_shards":6}"#).await.status, 200);
    cluster.kill(victim);
    let health = "GET /_cluster/health/kept";
    retry_until(&cluster, health, |it| it.json["active_primary_shards"] == 6).await;

    cluster.start_node(victim);
    cluster.wait_until_green().await;
    for node in 0..3 {
        assert_filled(&cluster, node, 2000).await;
    }
    assert_eq!(http.request("GET /kept/_count").await.json["count"], 2000);
}

#[tokio::test]
async fn a_split_that_would_fill_a_disk_is_refused() {
    let cluster = Cluster::start_with_launcher(Box::new(|data| on_tmpfs(data, 400)), PAWL, 1).await;
    let mut http = cluster.client(0);
    http.request(r#"PUT /i {"mappings":{"enabled":false}}"#).await;
    let split = r#"PUT /i/_settings {"number_of_shards":2}"#;

    // Random text does not compress. Of the 144 MiB above the reserve, the documents take more than
    // half.
    for id in 0..90 {
        let text: String = (0..1 << 20).map(|_| rand::random_range('a'..='z')).collect();
        let put = format!(r#"PUT /i/_doc/{id} {{"text":"{text}"}}"#);
        if http.request(&put).await.status != 201 {
            break;
        }
    }
    let response = http.request(split).await;
    assert_eq!(response.json["error"]["type"], "insufficient_disk_space_exception");
    replay_on(&cluster, "GET /_cluster/health\n-> 200 {\"relocating_shards\":0}").await;
}

#[tokio::test]
async fn only_a_search_that_needs_a_new_field_waits_for_its_remap() {
    let mut cluster = Cluster::start(PAWL, 3, &[]).await;
    let create = r#"PUT /i {"settings":{"number_of_shards":3,"number_of_replicas":0},"mappings":{"dynamic":false}}"#;
    cluster.client(0).request(create).await;
    cluster.wait_until_green().await;

    // The remap cannot end while a shard is down. The routing value leads to the first shard.
    let routing = (0..).find(|it: &u32| pawl_cluster::shard_of(&it.to_string(), 3) == 0).unwrap();
    let alive = cluster.primary("i").await;
    let victim = (alive + 1) % 3;
    cluster.kill(victim);
    let mut http = cluster.client(alive);
    let add =
        r#"PUT /i/_mapping?wait_for_completion=false {"properties":{"tag":{"type":"keyword"}}}"#;
    assert!(http.request(add).await.json["task"].is_string());
    let put = format!(r#"PUT /i/_doc/1?routing={routing} {{"tag":"keep"}}"#);
    assert_eq!(http.request(&put).await.status, 201);

    let count = |query: &str| format!("GET /i/_count?routing={routing}&{query}");
    assert_eq!(http.request(&count("")).await.json["count"], 1);
    let delete =
        |query| format!("POST /i/_delete_by_query?routing={routing}&search_timeout=1s&q={query}");
    for request in [count("q=tag:keep&timeout=1s"), delete("-tag:keep"), delete("-keep")] {
        let response = http.request(&request).await;
        assert!(
            response.status == 503 && response.text.contains("new field [tag]"),
            "{}",
            response.text
        );
    }

    let waiting = count("q=tag:keep&timeout=80s");
    let (response, ()) = tokio::join!(http.request(&waiting), async { cluster.start_node(victim) });
    assert_eq!(response.json["count"], 1, "{}", response.text);
}

#[tokio::test]
async fn the_new_shards_spread_to_nodes_that_had_no_copy() {
    let cluster = Cluster::start(PAWL, 5, &[]).await;
    fill(&cluster, 100).await;
    cluster.client(0).request(r#"PUT /kept/_settings {"number_of_shards":5}"#).await;
    retry_until(&cluster, "GET /_cat/shards/kept?h=node,state", |response| {
        (0..5).all(|node| response.text.matches(&format!("n{node} STARTED")).count() == 3)
    })
    .await;
    assert_eq!(cluster.client(0).request("GET /kept/_count").await.json["count"], 100);
}

/// A delete is acknowledged before it reaches the table, from which a remap reads. The other deletes
/// make that write to the table slow.
#[tokio::test]
async fn a_remap_does_not_fail_on_a_document_that_was_just_deleted() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let deletes: String = (0..900).map(|id| format!(r#"{{"delete":{{"_id":"{id}"}}}}⏎"#)).collect();
    let round = format!(
        r#"
PUT /i {{"mappings":{{"properties":{{"code":{{"type":"keyword"}}}}}}}}
-> 200
PUT /i/_doc/899 {{"code":"none"}}
-> 201
GET /i/_count
-> 200 {{"count":1}}
POST /i/_bulk {deletes}
-> 200
PUT /i/_mapping?reindex=true&wait_for_completion=true {{"properties":{{"code":{{"type":"long"}}}}}}
-> 200 {{"acknowledged":true}}
DELETE /i
-> 200"#
    );
    replay_on(&cluster, &round.repeat(20)).await;
}
