//! Tests `pawl import` from OpenSearch, by killing it halfway and running it again.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use tokio::process::Command;

use super::{INDEX, connect, load_corpus, request_ok};
use crate::process::{Cluster, peak_mib};

const PAGE_SIZE: u64 = 2000;

/// Fails unless every document ends up with the same source and version in both systems.
pub async fn import(program: &Path, opensearch: &str, documents: u64) -> Result<()> {
    let mut theirs = connect(opensearch);
    let cluster = Cluster::start(program, 3, &[]).await;
    load_corpus(&mut theirs, documents, |number| 1 + number % 7).await?;

    let mut command = Command::new(program);
    command
        .args(["import", &format!("{opensearch}/{INDEX}"), "--url", cluster.address(0)])
        .kill_on_drop(true);
    let mut ours = cluster.client(1);
    let start = Instant::now();
    let mut max_mib = 0;
    for is_killed in [true, false] {
        let mut child = command.spawn()?;
        let status = loop {
            tokio::time::sleep(Duration::from_millis(250)).await;
            max_mib = max_mib.max(child.id().and_then(peak_mib).unwrap_or(0));
            if is_killed && cluster.sum_counter("documents", "writes").await > documents / 2 {
                child.kill().await?;
            }
            if let Some(status) = child.try_wait()? {
                break status;
            }
        };
        ensure!(status.success() != is_killed, "the import ended with {status}");
    }

    let writes = cluster.sum_counter("documents", "writes").await;
    let nodes_mib = [0, 1, 2].map(|it| cluster.peak_mib(it));
    println!(
        "imported in {:.1?}, with {writes} writes; peak memory {max_mib} MiB, nodes {nodes_mib:?} MiB",
        start.elapsed()
    );

    for first in (0..documents).step_by(PAGE_SIZE as usize) {
        let ids: Vec<u64> = (first..documents.min(first + PAGE_SIZE)).collect();
        let request = format!(
            "POST /{INDEX}/_mget?filter_path=docs._id,docs._version,docs._source {}",
            json!({ "ids": ids })
        );
        let (ours, theirs) =
            (request_ok(&mut ours, &request).await?, request_ok(&mut theirs, &request).await?);
        ensure!(
            ours == theirs && ours["docs"][ids.len() - 1]["_source"].is_object(),
            "documents from {first} on differ"
        );
    }
    println!("all {documents} sources and versions are equal");
    Ok(())
}
