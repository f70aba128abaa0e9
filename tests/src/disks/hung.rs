//! A three-node cluster whose syncs can be blocked, by a preloaded library that is compiled with
//! `cc`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use crate::http::NodeClients;
use crate::process::Cluster;

const NODES: usize = 3;
/// Primaries are spread evenly, so each node has the primary of one of these indices.
const INDICES: [&str; NODES] = ["a", "b", "c"];

/// Starts the nodes, and creates one index for each node to be the primary of.
pub async fn start(program: impl AsRef<Path>) -> Result<Cluster> {
    let directory = TempDir::with_prefix("pawl-")?;
    fs::write(directory.path().join("block_syncs.c"), include_str!("block_syncs.c"))?;
    let compiled = Command::new("cc")
        .args(["-shared", "-fPIC", "-o", "block_syncs.so", "block_syncs.c"])
        .current_dir(&directory)
        .status();
    ensure!(compiled.context("cannot run cc")?.success(), "cc cannot compile block_syncs.c");

    let launcher = move |data: &Path| {
        let mut command = Command::new("env");
        command.env("LD_PRELOAD", directory.path().join("block_syncs.so"));
        command.env("BLOCK_SYNCS_WHILE", flag_file(data));
        command
    };
    let cluster = Cluster::start_with_launcher(Box::new(launcher), program, NODES).await;

    for index in INDICES {
        let created = cluster.client(0).request(&format!("PUT /{index}/_doc/first {{}}")).await;
        ensure!(created.status == 201, "cannot create an index: {}", created.text);
    }
    cluster.wait_until_green().await;
    Ok(cluster)
}

/// Returns an index and the node that has its primary. That node is the Raft leader if and only if
/// `is_leader`.
pub async fn find_primary(cluster: &Cluster, is_leader: bool) -> Result<(&'static str, usize)> {
    let leader = cluster.leader().await;
    for index in INDICES {
        let primary = cluster.primary(index).await;
        if is_leader == (primary == leader) {
            return Ok((index, primary));
        }
    }
    bail!("the primaries are not spread over the nodes")
}

/// Blocks a node's syncs, and returns clients for the other nodes.
pub fn block_syncs(cluster: &Cluster, node: usize) -> Result<NodeClients> {
    fs::write(flag_file(&cluster.data_dir(node)), "")?;
    Ok(NodeClients((0..NODES).filter(|it| *it != node).map(|it| cluster.client(it)).collect()))
}

/// Lets the waiting syncs, and all later ones, return.
pub fn unblock_syncs(cluster: &Cluster, node: usize) -> Result<()> {
    Ok(fs::remove_file(flag_file(&cluster.data_dir(node)))?)
}

/// Writes a document, and returns how long that took. Call this right after blocking a node's
/// syncs.
pub async fn time_write(
    nodes: &mut NodeClients,
    index: &str,
    timeout: Duration,
) -> Result<Duration> {
    let start = Instant::now();
    let request = format!("PUT /{index}/_doc/second?timeout=1s {{}}");
    let written =
        tokio::time::timeout(timeout, nodes.retry_until(&request, |it| it.status < 300)).await;
    written.with_context(|| format!("writes did not resume within {timeout:?}"))?;
    let stall = start.elapsed();
    // No node can tell a hung disk from a busy one this quickly, so a faster write means that the
    // fault was not injected.
    ensure!(stall > Duration::from_millis(500), "the write took {stall:?}, so no sync was blocked");
    Ok(stall)
}

fn flag_file(data: &Path) -> PathBuf {
    data.with_extension("blocked")
}
