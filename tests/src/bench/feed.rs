//! Measures the change feed: its delay, its speed, and its cost to writers and in memory.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::bench_cluster::{BenchCluster, NODES};
use super::feed_reader::FeedReader;

const INDEX: &str = "pawl-bench";
const DELAY_SAMPLES: usize = 1500;
const WAITING_READERS: usize = 1000;
/// How often the `index` load runs with the feed off, and then with it on.
const TURNS: usize = 3;
/// Long enough for a reader's request to reach its node and start to wait.
const READER_HEAD_START: Duration = Duration::from_millis(5);

/// Runs each measurement of the feed on one cluster.
pub async fn feed(program: &Path) -> Result<()> {
    let target = BenchCluster::start(program).await;
    target.recreate_bench_index(json!({ "changes.retention": "1h" })).await?;
    target.cluster.wait_until_green().await;
    waiting_readers(&target).await?;
    delay(&target).await?;
    cost_to_writers(&target).await?;
    catch_up(&target).await
}

/// Measures the memory of readers that all wait on one node, and how soon one write reaches them.
async fn waiting_readers(target: &BenchCluster) -> Result<()> {
    let cluster = &target.cluster;
    let resident_mib = || NODES.iter().map(|node| cluster.resident_mib(*node)).sum::<u64>();
    let before_mib = resident_mib();
    let mut readers = JoinSet::new();
    for _ in 0..WAITING_READERS {
        let mut reader = FeedReader::from_now(cluster.client(0), INDEX).await?;
        readers.spawn(async move { reader.next_page("wait=1m").await });
    }
    sleep(Duration::from_secs(5)).await;
    let cost_mib = resident_mib().saturating_sub(before_mib);

    let start = Instant::now();
    cluster.client(1).request(&format!("PUT /{INDEX}/_doc/first {{}}")).await;
    for page in readers.join_all().await {
        ensure!(page?.changes.len() == 1, "a waiting reader did not get the change");
    }
    println!(
        "{WAITING_READERS} waiting readers: {cost_mib} MiB on all nodes; all have a change after \
         {:.0?}",
        start.elapsed()
    );
    Ok(())
}

/// Measures the time from a write's response to the response of a waiting reader. The reader is
/// on each node in turn, and the documents fall on all shards.
async fn delay(target: &BenchCluster) -> Result<()> {
    let mut writer = target.cluster.client(0);
    let mut delays = Vec::new();
    for node in NODES {
        let mut reader = FeedReader::from_now(target.cluster.client(node), INDEX).await?;
        for sample in 0..DELAY_SAMPLES / NODES.len() {
            let id = format!("{node}-{sample}");
            let read = async { (reader.next_page("wait=1m").await, Instant::now()) };
            let write = async {
                sleep(READER_HEAD_START).await;
                writer.request(&format!(r#"PUT /{INDEX}/_doc/{id} {{"n":1}}"#)).await;
                Instant::now()
            };
            let ((page, delivered), acknowledged) = tokio::join!(read, write);
            ensure!(page?.changes.iter().map(|it| &it.id).eq([&id]), "the reader missed {id}");
            delays.push(delivered.saturating_duration_since(acknowledged));
        }
    }
    delays.sort();
    let [median, p99] = [50, 99].map(|percent| delays[delays.len() * percent / 100]);
    println!("from acknowledgement to a waiting reader: median {median:.2?}, p99 {p99:.2?}");
    Ok(())
}

/// Runs the `index` load with the feed off and on by turns, because a machine's speed drifts.
async fn cost_to_writers(target: &BenchCluster) -> Result<()> {
    let mut totals = [0.0; 2];
    for _ in 0..TURNS {
        for (retention, total) in ["-1", "1h"].into_iter().zip(&mut totals) {
            target.recreate_bench_index(json!({ "changes.retention": retention })).await?;
            *total += target.bench("index", "--keep --warm 2 --rounds 1").await?.per_second;
        }
    }
    let [off, on] = totals.map(|total| total / TURNS as f64);
    println!("index: {off:.0}/s with the feed off, {on:.0}/s with it on: {:.0}%", 100.0 * on / off);
    Ok(())
}

/// Runs the `bulk` load, and then reads all that it wrote: once as changes, and once as a snapshot.
async fn catch_up(target: &BenchCluster) -> Result<()> {
    target.recreate_bench_index(json!({ "changes.retention": "1h" })).await?;
    let changes = FeedReader::from_now(target.cluster.client(0), INDEX).await?;
    let snapshot = FeedReader::from_beginning(target.cluster.client(0), INDEX);
    let bulk_rate =
        target.bench("bulk", "--keep --warm 2 --rounds 1 --seconds 20").await?.per_second;
    let documents = target.count(INDEX).await;

    for (name, mut reader) in [("changes", changes), ("documents of a snapshot", snapshot)] {
        let start = Instant::now();
        let mut read = 0;
        loop {
            let page = reader.next_page("").await?;
            read += page.changes.len() as u64;
            if page.caught_up {
                break;
            }
        }
        ensure!(read == documents, "read {read} {name}, and the index has {documents} documents");
        let rate = read as f64 / start.elapsed().as_secs_f64();
        println!("one reader: {read} {name} at {rate:.0}/s, {:.1} times bulk", rate / bulk_rate);
    }
    Ok(())
}
