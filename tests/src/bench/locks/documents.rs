//! Measures a cluster whose lock documents have reached their total size limit.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use pawl_cluster::limits::Sizes;
use serde_json::json;

use crate::bench::CounterLoad;
use crate::bench::failover::{FailoverCounts, finish_and_check};
use crate::http::HttpClient;
use crate::process::Cluster;

/// The approximate size of one bulk request, unless [`MAX_BULK_ITEMS`] limits it first.
const BULK_BYTES: usize = 1 << 20;
const MAX_BULK_ITEMS: usize = 1000;

/// Writes lock documents of about `bytes` each until they are rejected, overwrites them all twice,
/// and adds a node, which receives them as a Raft snapshot. Meanwhile, a client's writes to a shard
/// are timed.
pub async fn documents(program: &Path, bytes: usize) -> Result<()> {
    let mut cluster = Cluster::start(program, 3, &[]).await;
    let mut http = cluster.client(0);
    http.request("PUT /counter").await;
    http.request(r#"PUT /held {"settings":{"index.lock_documents":true}}"#).await;
    cluster.wait_until_green().await;
    let load = CounterLoad::start(&cluster, "counter", &[0], 1);
    load.wait_for(1).await;
    let before = FailoverCounts::read(&cluster).await;
    let mut start = Instant::now();
    let mut report = |step: &str, cluster: &Cluster, nodes: usize| {
        let peaks: Vec<u64> = (0..nodes).map(|node| cluster.peak_mib(node)).collect();
        println!("{step}: {:.1?}; peak memory {peaks:?} MiB", start.elapsed());
        start = Instant::now();
    };

    let count = write_until_rejected(&mut http, bytes).await?;
    report(&format!("wrote {count} lock documents of {bytes} bytes, up to 429"), &cluster, 3);
    for _ in 0..2 {
        ensure!(
            write_until_rejected(&mut http, bytes).await? == count,
            "an overwrite was rejected"
        );
    }
    report("overwrote them twice", &cluster, 3);

    let snapshots_before = cluster.sum_counter("raft", "snapshots_installed").await;
    let new_node = cluster.reserve_node();
    cluster.start_node(new_node);
    cluster.wait_until_green().await;
    let installed = cluster.sum_counter("raft", "snapshots_installed").await - snapshots_before;
    ensure!(installed > 0, "the new node got no snapshot");
    report(&format!("a fourth node joined through {installed} snapshot"), &cluster, 4);

    let totals = finish_and_check(&cluster, "counter", load).await?;
    println!("{}; concurrent writes to a shard: {totals:?}", before.format_since(&cluster).await);

    for node in 0..4 {
        cluster.kill(node);
        cluster.start_node(node);
    }
    cluster.wait_until_green().await;
    report("killed and restarted every node", &cluster, 4);
    Ok(())
}

/// Writes the documents 0, 1, 2 and so on, and returns the first that gets 429.
async fn write_until_rejected(http: &mut HttpClient, bytes: usize) -> Result<usize> {
    let source = json!({ "pad": "x".repeat(bytes) });
    let items = (BULK_BYTES / bytes.max(1)).clamp(1, MAX_BULK_ITEMS);
    for first in (0..=Sizes::default().total_lock_document_bytes / bytes.max(1)).step_by(items) {
        let line = |id| format!("{{\"index\":{{\"_id\":\"{id:08}\"}}}}\n{source}\n");
        let lines: String = (first..first + items).map(line).collect();
        let response = http.request(&format!("POST /held/_bulk {lines}")).await;
        for position in 0..items {
            match response.json["items"][position]["index"]["status"].as_u64() {
                Some(429) => return Ok(first + position),
                status => ensure!(matches!(status, Some(200 | 201)), "{:.500}", response.text),
            }
        }
    }
    anyhow::bail!("the cluster accepted more lock documents than their limit")
}
