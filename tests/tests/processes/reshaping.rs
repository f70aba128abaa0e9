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
