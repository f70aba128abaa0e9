//! Backs up a cluster under load and through a failover, and restores it into a smaller cluster.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tokio::process::Command;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::growth::{id_batches, source};
use crate::http::HttpClient;
use crate::process::{Cluster, peak_mib};

const WRITERS: usize = 8;

/// Measures a backup and a restore. Fails unless every document is restored with its version, and
/// each shard as it was at one moment.
pub async fn backup(program: &Path, documents: u64) -> Result<()> {
    let mut old = Cluster::start(program, 3, &[]).await;
    let mut http = old.client(0);
    let temp_dir = tempfile::tempdir()?;
    http.request(r#"PUT /big {"settings":{"number_of_shards":3},"mappings":{"enabled":false}}"#)
        .await;
    for ids in id_batches(documents) {
        let action = |id| json!({ "index": { "_id": id, "version": version(id), "version_type": "external" } });
        let lines: String = ids.map(|id| format!("{}\n{}\n", action(id), source(id))).collect();
        let response = http.request(&format!("POST /big/_bulk {lines}")).await;
        ensure!(response.json["errors"] == false, "{:.500}", response.text);
    }

    // Start the writers on a node that will survive the failover.
    let victim = old.primary("big").await;
    let mut writers = JoinSet::new();
    let acknowledged: [Arc<AtomicU64>; WRITERS] = Default::default();
    for (writer, count) in acknowledged.iter().enumerate() {
        writers.spawn(write_pairs(old.client((victim + 1) % 3), writer, count.clone()));
    }
    let counts = || acknowledged.each_ref().map(|count| count.load(Relaxed));
    while counts().contains(&0) {
        sleep(Duration::from_millis(10)).await;
    }

    // Kill a primary's node once the backup is under way, which is when one of its files exceeds 1
    // MiB.
    let before = counts();
    let directory = temp_dir.path().to_str().context("a path is text")?;
    let backing_up = measure("backup", old.cli(&["backup", directory]));
    let failover = async {
        while !temp_dir
            .path()
            .read_dir()?
            .flatten()
            .any(|it| it.metadata().is_ok_and(|it| it.len() > 1 << 20))
        {
            sleep(Duration::from_millis(1)).await;
        }
        old.kill(victim);
        anyhow::Ok(())
    };
    tokio::try_join!(backing_up, failover)?;
    ensure!(writers.try_join_next().is_none(), "a writer failed");
    let concurrent_writes = 2 * (counts().iter().sum::<u64>() - before.iter().sum::<u64>());
    let peaks = [0, 1, 2].map(|node| old.peak_mib(node));
    println!(
        "{concurrent_writes} concurrent writes, and a node killed; nodes peak at {peaks:?} MiB"
    );
    drop((writers, old));

    let new = Cluster::start(program, 2, &[]).await;
    measure("restore", new.cli(&["restore", directory])).await?;
    println!("nodes peak at {:?} MiB", [0, 1].map(|node| new.peak_mib(node)));
    check_restored(new.client(1), documents, before).await
}

fn version(id: u64) -> u64 {
    id % 1000 + 1
}

/// Returns the URLs of two documents in the same shard. A backup reads one at its start and the
/// other at its end.
fn pair(writer: usize) -> [String; 2] {
    [char::from(b'a' + writer as u8).into(), format!("the-last-of-all-{writer}")]
        .map(|id: String| format!("/big/_doc/{id}?routing={writer}"))
}

/// Writes the two documents of a pair alternately. At any moment, the version of the first is equal
/// to that of the second or one higher, so any other difference reveals an inconsistent backup.
async fn write_pairs(mut http: HttpClient, writer: usize, acknowledged: Arc<AtomicU64>) {
    loop {
        for url in pair(writer) {
            let response = http.request(&format!("PUT {url} {}", source(0))).await;
            assert!(response.status < 300, "{}", response.text);
        }
        acknowledged.fetch_add(1, Relaxed);
    }
}

/// Runs a command, and prints its duration and peak memory.
async fn measure(name: &str, mut command: Command) -> Result<()> {
    let start = Instant::now();
    let mut child = command.spawn()?;
    let mut peak = 0;
    let status = loop {
        peak = child.id().and_then(peak_mib).unwrap_or(peak);
        if let Ok(status) = tokio::time::timeout(Duration::from_millis(10), child.wait()).await {
            break status?;
        }
    };
    ensure!(status.success(), "the {name} failed");
    println!("{name}: {:.1?}, in {peak} MiB", start.elapsed());
    Ok(())
}

async fn check_restored(
    mut http: HttpClient,
    documents: u64,
    before: [u64; WRITERS],
) -> Result<()> {
    for (writer, before) in before.into_iter().enumerate() {
        let mut versions = Vec::new();
        for url in pair(writer) {
            versions.push(
                http.request(&format!("GET {url}")).await.json["_version"].as_u64().context(url)?,
            );
        }
        ensure!(
            versions[1] >= before,
            "writer {writer} had reached version {before}, but the backup has {versions:?}"
        );
        ensure!(
            (versions[1]..=versions[1] + 1).contains(&versions[0]),
            "the versions {versions:?} never existed together"
        );
    }

    for ids in id_batches(documents) {
        let body = json!({ "ids": ids.clone().collect::<Vec<_>>() });
        let found = http.request(&format!("POST /big/_mget {body}")).await.json;
        for (position, id) in ids.enumerate() {
            let found = &found["docs"][position];
            ensure!(
                found["_source"] == source(id) && found["_version"] == version(id),
                "{id} is {found}"
            );
        }
    }

    let document_count =
        http.request("GET /_overview").await.json["indices"][0]["documents"].clone();
    ensure!(
        document_count == documents + 2 * WRITERS as u64,
        "the index has {document_count} documents"
    );
    println!("all {document_count} documents were restored correctly");
    Ok(())
}
