//! A cluster full of documents grows, loses a node for good and shrinks, under load.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::Counting;
use super::failover::checked;
use crate::process::{Cluster, PATIENCE, number};

const BATCH: u64 = 1000;
const SHARDS: u32 = 5;
/// The nodes that stay to the end.
const STAYING: [usize; 3] = [0, 3, 4];

/// Goes from 3 nodes to 5, to 4 by a death and to 3 by a removal, then reads every document from
/// every copy.
pub async fn growth(program: &Path, documents: u64) -> Result<()> {
    let mut cluster = Cluster::start(program, 3, &["--rebuild-delay", "5s"]).await;
    let (mut http, mut start) = (cluster.client(0), Instant::now());
    let mut report = |step: &str, cluster: &Cluster, nodes: &[usize]| {
        let peaks: Vec<String> =
            nodes.iter().map(|it| format!("n{it} {} MiB", cluster.peak_mib(*it))).collect();
        println!("{step}: {:.1?}; peak memory {}", start.elapsed(), peaks.join(", "));
        start = Instant::now();
    };
    http.ask(&format!(r#"PUT /big {{"settings":{{"number_of_shards":{SHARDS}}}}}"#)).await;
    for ids in batches(documents) {
        let lines = ids.map(|id| format!("{{\"index\":{{\"_id\":{id}}}}}\n{}\n", source(id)));
        let answer = http.ask(&format!("POST /big/_bulk {}", lines.collect::<String>())).await;
        ensure!(answer.json["errors"] == false, "{:.500}", answer.text);
    }
    report(&format!("wrote {documents} documents"), &cluster, &[0, 1, 2]);

    http.ask("PUT /counter").await;
    let loads = ["big", "counter"].map(|index| (index, Counting::start(&cluster, index, &[0], 2)));
    for _ in 0..2 {
        let node = cluster.reserve();
        cluster.start_node(node);
    }
    settle(&cluster, &[0, 1, 2, 3, 4]).await;
    report("grew to 5 nodes", &cluster, &[0, 1, 2, 3, 4]);

    cluster.kill(1);
    std::fs::remove_dir_all(cluster.data(1))?;
    settle(&cluster, &[0, 2, 3, 4]).await;
    ensure!(http.ask("DELETE /_nodes/n1").await.status == 200, "the dead node is removed");
    report("lost a node and rebuilt its copies", &cluster, &[0, 2, 3, 4]);

    ensure!(
        http.ask("DELETE /_nodes/n2?timeout=80s").await.status < 300,
        "the node is told to leave"
    );
    settle(&cluster, &STAYING).await;
    ensure!(cluster.wait_for_exit(2).await, "the node leaves cleanly");
    report("shrank to 3 nodes", &cluster, &STAYING);

    for (index, load) in loads {
        println!("meanwhile, on {index}: {:?}", checked(&cluster, index, load).await?);
    }
    for node in STAYING {
        let mut http = cluster.client(node);
        for ids in batches(documents) {
            let request = format!(
                "POST /big/_mget?preference=_local {}",
                json!({ "ids": ids.clone().collect::<Vec<_>>() })
            );
            let found = http.ask(&request).await.json;
            for (position, id) in ids.enumerate() {
                ensure!(
                    found["docs"][position]["_source"] == source(id),
                    "n{node} has lost document {id}"
                );
            }
        }
    }
    report("read every document from every copy", &cluster, &STAYING);
    Ok(())
}

/// Ids start at 2, since the load counts in document 1.
pub(super) fn batches(documents: u64) -> impl Iterator<Item = std::ops::Range<u64>> {
    (2..documents + 2)
        .step_by(BATCH as usize)
        .map(move |first| first..(first + BATCH).min(documents + 2))
}

/// About 300 bytes.
pub(super) fn source(id: u64) -> Value {
    json!({ "id": id, "text": format!("{:016x} ", id.wrapping_mul(0x9E37_79B9_7F4A_7C15)).repeat(16) })
}

/// Waits until the copies are all started, and spread evenly over exactly these nodes.
async fn settle(cluster: &Cluster, nodes: &[usize]) {
    let start = Instant::now();
    loop {
        let copies = cluster.cat("shards").await;
        let held = |node: &usize| {
            copies
                .iter()
                .filter(|it| it["state"] == "STARTED" && number(&it["node"]) == *node)
                .count()
        };
        let counts: Vec<usize> = nodes.iter().map(held).collect();
        let is_even =
            counts.iter().all(|count| counts.iter().all(|other| count.abs_diff(*other) <= 1));
        if is_even
            && counts.iter().sum::<usize>() == copies.len()
            && copies.len() == 3 * (SHARDS as usize + 1)
        {
            return;
        }
        assert!(start.elapsed() < 10 * PATIENCE, "the copies settle: {copies:?}");
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
