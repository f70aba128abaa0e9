//! Measures a populated cluster under load as it grows, permanently loses a node, and shrinks.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::CounterLoad;
use super::failover::finish_and_check;
use crate::process::{Cluster, TEST_TIMEOUT, node_number};

const BULK_SIZE: u64 = 1000;
const SHARDS: u32 = 5;
/// The nodes that stay to the end.
const REMAINING_NODES: [usize; 3] = [0, 3, 4];

/// Grows from 3 nodes to 5, drops to 4 through a failure and to 3 through a removal, and then reads
/// every document from every copy.
pub async fn growth(program: &Path, documents: u64) -> Result<()> {
    let mut cluster = Cluster::start(program, 3, &["--rebuild-delay", "5s"]).await;
    let mut http = cluster.client(0);
    let mut start = Instant::now();
    let mut report = |step: &str, cluster: &Cluster, nodes: &[usize]| {
        let peaks: Vec<String> =
            nodes.iter().map(|it| format!("n{it} {} MiB", cluster.peak_mib(*it))).collect();
        println!("{step}: {:.1?}; peak memory {}", start.elapsed(), peaks.join(", "));
        start = Instant::now();
    };

    http.request(&format!(r#"PUT /big {{"settings":{{"number_of_shards":{SHARDS}}}}}"#)).await;
    for ids in id_batches(documents) {
        let response = http.request(&bulk_request("big", ids, "")).await;
        ensure!(response.json["errors"] == false, "{:.500}", response.text);
    }
    report(&format!("wrote {documents} documents"), &cluster, &[0, 1, 2]);

    http.request("PUT /counter").await;
    let loads =
        ["big", "counter"].map(|index| (index, CounterLoad::start(&cluster, index, &[0], 2)));
    for _ in 0..2 {
        let node = cluster.reserve_node();
        cluster.start_node(node);
    }
    wait_until_balanced(&cluster, &[0, 1, 2, 3, 4]).await;
    report("grew to 5 nodes", &cluster, &[0, 1, 2, 3, 4]);

    cluster.kill(1);
    std::fs::remove_dir_all(cluster.data_dir(1))?;
    wait_until_balanced(&cluster, &[0, 2, 3, 4]).await;
    ensure!(http.request("DELETE /_nodes/n1").await.status == 200, "cannot remove the dead node");
    report("lost a node and rebuilt its copies", &cluster, &[0, 2, 3, 4]);

    ensure!(
        http.request("DELETE /_nodes/n2?timeout=80s").await.status < 300,
        "cannot remove the running node"
    );
    wait_until_balanced(&cluster, &REMAINING_NODES).await;
    ensure!(cluster.wait_for_exit(2).await, "the removed node did not exit cleanly");
    report("shrank to 3 nodes", &cluster, &REMAINING_NODES);

    for (index, load) in loads {
        println!(
            "concurrent writes to {index}: {:?}",
            finish_and_check(&cluster, index, load).await?
        );
    }
    for node in REMAINING_NODES {
        let mut http = cluster.client(node);
        for ids in id_batches(documents) {
            let request = format!(
                "POST /big/_mget?preference=_local {}",
                json!({ "ids": ids.clone().collect::<Vec<_>>() })
            );
            let found = http.request(&request).await.json;
            for (position, id) in ids.enumerate() {
                ensure!(
                    found["docs"][position]["_source"] == source(id),
                    "n{node} has lost document {id}"
                );
            }
        }
    }
    report("read every document from every copy", &cluster, &REMAINING_NODES);
    Ok(())
}

/// Returns the ids for each bulk request. They start at 2, because the counter load uses document
/// 1.
pub(super) fn id_batches(documents: u64) -> impl Iterator<Item = std::ops::Range<u64>> {
    (2..documents + 2)
        .step_by(BULK_SIZE as usize)
        .map(move |first| first..(first + BULK_SIZE).min(documents + 2))
}

/// Returns a request that writes these documents. `fields` is appended to those of each action.
pub(super) fn bulk_request(index: &str, ids: std::ops::Range<u64>, fields: &str) -> String {
    let item = |id| format!("{{\"index\":{{\"_id\":{id}{fields}}}}}\n{}\n", source(id));
    format!("POST /{index}/_bulk {}", ids.map(item).collect::<String>())
}

/// Returns a document of about 300 bytes.
pub(super) fn source(id: u64) -> Value {
    json!({ "id": id, "text": format!("{:016x} ", id.wrapping_mul(0x9E37_79B9_7F4A_7C15)).repeat(16) })
}

/// Waits until the copies are all started, and spread evenly over exactly these nodes.
async fn wait_until_balanced(cluster: &Cluster, nodes: &[usize]) {
    let start = Instant::now();
    loop {
        let copies = cluster.cat("shards").await;
        let copies_on = |node: &usize| {
            copies
                .iter()
                .filter(|it| it["state"] == "STARTED" && node_number(&it["node"]) == *node)
                .count()
        };
        let counts: Vec<usize> = nodes.iter().map(copies_on).collect();
        let is_even =
            counts.iter().all(|count| counts.iter().all(|other| count.abs_diff(*other) <= 1));
        if is_even
            && counts.iter().sum::<usize>() == copies.len()
            && copies.len() == 3 * (SHARDS as usize + 1)
        {
            return;
        }
        assert!(
            start.elapsed() < 10 * TEST_TIMEOUT,
            "the copies were not balanced in time: {copies:?}"
        );
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
