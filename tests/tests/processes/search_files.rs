//! Search files that are damaged while their node runs, or that an earlier release wrote.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use pawl_tests::process::{Cluster, TEST_TIMEOUT};
use pawl_tests::workload::search::agrees_with_get;
use serde_json::{Value, json};

use crate::{PAWL, fill, wait_for_log};

const KEY: &str = "quartz";
const BATCH_SIZE: usize = 3000;

/// Returns n0's segment files. Leaves out the checkpoint, whose name ends in `-0`.
fn segments(cluster: &Cluster) -> Vec<PathBuf> {
    let paths =
        fs::read_dir(cluster.data_dir(0).join("search")).unwrap().map(|it| it.unwrap().path());
    paths
        .filter(|path| path.extension().is_none() && !path.to_str().unwrap().ends_with("-0"))
        .collect()
}

/// Writes documents that all have [`KEY`], and waits until they are indexed.
async fn write_batch(cluster: &Cluster, batch: usize) {
    let line =
        |id| format!("{}\n{}\n", json!({ "index": { "_id": id } }), json!({ "k": KEY, "id": id }));
    let lines: String = (batch * BATCH_SIZE..(batch + 1) * BATCH_SIZE).map(line).collect();
    let mut http = cluster.client(0);
    assert_eq!(http.request(&format!("POST /kept/_bulk {lines}")).await.json["errors"], false);
    assert_eq!(http.request("POST /kept/_count").await.json["count"], (batch + 1) * BATCH_SIZE);
}

/// Starts a node, and flips a bit in every occurrence of [`KEY`] in its search files. No search has
/// read those bytes yet.
async fn node_with_flipped_keys() -> Cluster {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let index = json!({
        "settings": { "number_of_shards": 1 },
        "mappings": { "properties": { "k": { "type": "keyword" } } },
    });
    cluster.client(0).request(&format!("PUT /kept {index}")).await;
    write_batch(&cluster, 0).await;
    let mut flipped = 0;
    for path in segments(&cluster) {
        let bytes = fs::read(&path).unwrap();
        let file = fs::File::options().write(true).open(path).unwrap();
        for at in (0..bytes.len()).filter(|at| bytes[*at..].starts_with(KEY.as_bytes())) {
            file.write_all_at(&[bytes[at] ^ 1], at as u64).unwrap();
            flipped += 1;
        }
    }
    assert!(flipped > 0);
    cluster
}

async fn assert_buckets(cluster: &Cluster, documents: usize) {
    let body = json!({ "size": 0, "aggs": { "k": { "terms": { "field": "k" } } } });
    let response = cluster.client(0).request(&format!("POST /kept/_search {body}")).await;
    let buckets: &Value = &response.json["aggregations"]["k"]["buckets"];
    assert_eq!(*buckets, json!([{ "key": KEY, "doc_count": documents }]), "{}", response.text);
}

async fn assert_search_matches_get(cluster: &Cluster, documents: usize) {
    let mut nodes = cluster.clients(TEST_TIMEOUT);
    let agrees = tokio::time::timeout(TEST_TIMEOUT, agrees_with_get(&mut nodes, "kept", [].into()));
    assert_eq!(agrees.await, Ok(Ok(documents)));
}

#[tokio::test]
async fn a_flipped_bit_under_a_running_node_changes_no_aggregation() {
    let cluster = node_with_flipped_keys().await;
    assert_buckets(&cluster, BATCH_SIZE).await;
    assert!(cluster.sum_counter("search", "files_damaged").await > 0);
    wait_for_log(&cluster, 0, "a search file is damaged").await;
}

#[tokio::test]
async fn a_flipped_bit_does_not_survive_a_merge() {
    let mut cluster = node_with_flipped_keys().await;
    let damaged = segments(&cluster);
    let mut batches = 1;
    // Write enough segments that the first one is merged.
    while batches < 8 {
        write_batch(&cluster, batches).await;
        batches += 1;
    }
    let replaced = async {
        while damaged.iter().any(|path| path.exists()) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(TEST_TIMEOUT, replaced).await.unwrap();
    cluster.kill_and_restart_all();
    cluster.wait_until_green().await;
    assert_buckets(&cluster, batches * BATCH_SIZE).await;
}

#[tokio::test]
async fn files_that_are_truncated_or_deleted_under_a_running_node_are_rebuilt() {
    let faults: [fn(&Path); 2] = [
        |path| fs::File::options().write(true).open(path).unwrap().set_len(100).unwrap(),
        |path| drop(fs::remove_dir_all(path.parent().unwrap())),
    ];
    for fault in faults {
        let cluster = Cluster::start(PAWL, 1, &[]).await;
        fill(&cluster, BATCH_SIZE).await;
        assert_eq!(cluster.client(0).request("POST /kept/_count").await.json["count"], BATCH_SIZE);
        segments(&cluster).iter().for_each(|path| fault(path));
        assert_search_matches_get(&cluster, BATCH_SIZE).await;
        assert!(cluster.sum_counter("search", "files_damaged").await > 0);
    }
}

/// The fixtures are a segment and a checkpoint of format 1. Their documents differ from the node's,
/// so a search would show it if the node used them.
#[tokio::test]
async fn files_of_an_earlier_format_are_replaced_and_do_not_count_as_damaged() {
    let mut cluster = Cluster::start(PAWL, 1, &[]).await;
    fill(&cluster, BATCH_SIZE).await;
    assert_search_matches_get(&cluster, BATCH_SIZE).await;
    cluster.kill(0);
    let segment = segments(&cluster).remove(0);
    let (store, _) = segment.to_str().unwrap().rsplit_once('-').unwrap();
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures");
    fs::copy(fixtures.join("search-1.segment"), &segment).unwrap();
    fs::copy(fixtures.join("search-1.bookmark"), format!("{store}-0")).unwrap();
    cluster.start_node(0);
    cluster.wait_until_green().await;
    assert_search_matches_get(&cluster, BATCH_SIZE).await;
    assert_eq!(cluster.sum_counter("search", "files_damaged").await, 0);
    assert!(!segment.exists() && !cluster.log(0).contains("damaged"));
}
