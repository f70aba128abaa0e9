//! The change feed and `pawl watch` on real nodes. The simulator tests the feed under faults.

use std::collections::BTreeSet;
use std::process::Stdio;

use pawl_tests::bench::CounterLoad;
use pawl_tests::process::{Cluster, TEST_TIMEOUT};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::transcript::replay;
use crate::{PAWL, fill, retry_until, run_command};

async fn cluster_with_feed(nodes: usize) -> Cluster {
    let cluster = Cluster::start(PAWL, nodes, &[]).await;
    let create = r#"PUT /kept {"settings":{"number_of_shards":3,"changes.retention":"1h"}}"#;
    assert_eq!(cluster.client(0).request(create).await.status, 200);
    cluster
}

async fn current_cursor(cluster: &Cluster) -> String {
    let page = cluster.client(0).request("GET /kept/_changes?since=now").await;
    page.json["cursor"].as_str().unwrap().to_owned()
}

/// Runs `pawl watch` until it has caught up, and returns the ids that it printed.
async fn watch(cluster: &Cluster, flags: &[&str]) -> Vec<String> {
    let (status, output) =
        run_command(cluster.cli(&["watch", "kept", "--no-follow"]).args(flags)).await;
    assert_eq!(status, 0, "{output}");
    output.lines().map(id_of).collect()
}

fn id_of(line: &str) -> String {
    line.parse::<Value>().unwrap()["_id"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn requests_for_changes() {
    replay(include_str!("transcripts/changes.txt")).await;
}

#[tokio::test]
async fn slices_cover_every_document_once() {
    let cluster = cluster_with_feed(1).await;
    fill(&cluster, 2500).await;
    let mut ids = Vec::new();
    for slice in ["0/3", "1/3", "2/3"] {
        let part = watch(&cluster, &["--slice", slice]).await;
        assert!(part.len() > 600, "slice {slice} has only {} documents", part.len());
        ids.extend(part);
    }
    assert_eq!((ids.len(), ids.iter().collect::<BTreeSet<_>>().len()), (2500, 2500));
}

#[tokio::test]
async fn watch_continues_from_its_cursor_file_and_prints_one_line_for_each_change() {
    let cluster = cluster_with_feed(1).await;
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("cursor");
    let flags = ["--cursor-file", file.to_str().unwrap()];
    for id in ["a", "b"] {
        cluster.client(0).request(&format!("PUT /kept/_doc/{id} {{\r\n \"n\": 1\n}}")).await;
        assert_eq!(watch(&cluster, &flags).await, [id]);
    }
    assert_eq!(watch(&cluster, &flags).await, [""; 0]);

    std::fs::write(&file, "damaged").unwrap();
    let (status, output) = run_command(cluster.cli(&["watch", "kept"]).args(flags)).await;
    assert!(status == 1 && output.contains("[damaged]"), "{output}");
}

#[tokio::test]
async fn watch_follows_an_index_through_the_death_of_its_node() {
    let mut cluster = cluster_with_feed(3).await;
    let mut command = cluster.cli(&["watch", "kept", "--since", &current_cursor(&cluster).await]);
    let mut watcher = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(watcher.stdout.take().unwrap()).lines();
    for id in 0..6 {
        if id == 3 {
            cluster.kill(0);
        }
        assert_eq!(
            cluster.client(1).request(&format!("PUT /kept/_doc/{id} {{}}")).await.status,
            201
        );
        let line = tokio::time::timeout(TEST_TIMEOUT, lines.next_line()).await.unwrap();
        assert_eq!(id_of(&line.unwrap().unwrap()), id.to_string());
    }
}

#[tokio::test]
async fn a_reader_that_falls_behind_the_size_limit_is_told_so() {
    let cluster = cluster_with_feed(1).await;
    let cursor = current_cursor(&cluster).await;
    cluster.client(0).request(r#"PUT /kept/_settings {"changes.max_size":"10kb"}"#).await;
    fill(&cluster, 500).await;
    retry_until(&cluster, &format!("GET /kept/_changes?since={cursor}"), |it| it.status == 410)
        .await;
    assert_eq!(watch(&cluster, &[]).await.len(), 500);
}

#[tokio::test]
async fn a_waiting_reader_learns_that_its_index_is_deleted() {
    let cluster = cluster_with_feed(1).await;
    let request = format!("GET /kept/_changes?wait=1h&since={}", current_cursor(&cluster).await);
    let [mut reader, mut other] = [0, 0].map(|node| cluster.client(node));
    let delete = async {
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        other.request("DELETE /kept").await
    };
    let (page, _) = tokio::join!(reader.request(&request), delete);
    assert_eq!(page.status, 404, "{}", page.text);
}

#[tokio::test]
async fn a_busy_shard_does_not_keep_a_filtered_reader_from_the_changes_of_another() {
    let cluster = cluster_with_feed(3).await;
    cluster.wait_until_green().await;
    let load = CounterLoad::start(&cluster, "kept", &[0], 4);
    let is_quiet = |id: &String| pawl_cluster::shard_of(id, 3) != pawl_cluster::shard_of("1", 3);
    let id = (2..).map(|it: u32| it.to_string()).find(is_quiet).unwrap();
    for node in 0..3 {
        let cursor = current_cursor(&cluster).await;
        let read = format!("GET /kept/_changes?wait=1h&ids={id}&since={cursor}");
        let write = async {
            load.wait_for(50).await;
            cluster.client(0).request(&format!("PUT /kept/_doc/{id} {{}}")).await
        };
        let mut reader = cluster.client(node);
        let (page, _) = tokio::join!(reader.request(&read), write);
        assert_eq!(page.json["changes"][0]["_id"], *id);
    }
}
