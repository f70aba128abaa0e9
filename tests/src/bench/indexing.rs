//! Measures how long searches wait during bulks at full speed, and after a failover.

use std::cell::Cell;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use serde_json::json;
use tokio::time::sleep;

use super::bench_cluster::{BenchCluster, NODES};

use super::growth::{bulk_request, id_batches};

const CONNECTIONS: usize = 6;
const SEARCH_PAUSE: Duration = Duration::from_secs(2);

/// Sends bulks for `duration`, and kills the node of a primary as soon as the last is acknowledged.
pub async fn indexing(program: &Path, duration: Duration, shards: u32) -> Result<()> {
    let mut target = BenchCluster::start(program).await;
    let cluster = &target.cluster;
    cluster
        .client(0)
        .request(&format!("PUT /load {}", json!({ "settings": { "number_of_shards": shards } })))
        .await;
    let victim = cluster.primary("load").await;

    let start = Instant::now();
    let acknowledged = Cell::new(0);
    let write = async |connection: usize| {
        let mut http = cluster.client(connection % NODES.len()).without_json();
        let batches = id_batches(u32::MAX.into()).skip(connection).step_by(CONNECTIONS);
        for ids in batches.take_while(|_| start.elapsed() < duration) {
            let count = ids.clone().count() as u64;
            let response = http.request(&bulk_request("load", ids, "")).await;
            ensure!(response.text.contains(r#""errors":false"#), "{:.500}", response.text);
            acknowledged.set(acknowledged.get() + count);
        }
        Ok(())
    };
    let search = async {
        let mut waits = Vec::new();
        while start.elapsed() + 2 * SEARCH_PAUSE < duration {
            sleep(SEARCH_PAUSE).await;
            let (expected, sent) = (acknowledged.get(), Instant::now());
            let response = cluster.client(victim).request("GET /load/_count").await;
            ensure!(response.json["count"].as_u64() >= Some(expected), "{}", response.text);
            waits.push(sent.elapsed());
        }
        waits.sort();
        Ok(waits)
    };
    let (_, waits) = tokio::try_join!(try_join_all((0..CONNECTIONS).map(write)), search)?;
    let (documents, elapsed) = (acknowledged.get(), start.elapsed());

    let memory = target.memory();
    let killed = Instant::now();
    target.cluster.kill(victim);
    let response =
        target.cluster.client((victim + 1) % NODES.len()).request("GET /load/_count").await;
    let wait = killed.elapsed();
    ensure!(response.json["count"] == documents, "{documents} were written: {}", response.text);

    println!(
        "{documents} documents, {:.0} a second; {memory}",
        documents as f64 / elapsed.as_secs_f64()
    );
    if let Some(slowest) = waits.last() {
        println!(
            "{} searches during the load: median {:.2?}, slowest {slowest:.2?}",
            waits.len(),
            waits[waits.len() / 2]
        );
    }
    println!("the first search after the kill found all of them after {wait:.2?}");
    Ok(())
}
