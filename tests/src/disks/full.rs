//! Fills the small disks of real nodes, deletes half of the documents, and checks that writes
//! resume.
//!
//! Each disk is a tmpfs in its node's own mount namespace, and disappears with the node. Without
//! root, this needs a kernel that allows user namespaces.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;
use tokio::time::sleep;

use super::{DOCUMENT_BYTES, Documents};
use crate::process::Cluster;

const BULK_DOCUMENTS: usize = 50;
/// The disks count as full once no write has been accepted for this long. A merge in progress can
/// cause a shorter run of 429s.
const FULL_AFTER: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// The result of [`fill_and_free`].
#[derive(Debug)]
pub struct FullDiskReport {
    /// The number of documents that the cluster accepted before it was full.
    pub documents: usize,
    /// The time from the last delete to the first accepted write.
    pub resumed_after: Duration,
}

/// Fills disks of `mib` MiB until writes get 429, and then deletes every second document. Fails if
/// a node exits, if writes do not resume within `timeout`, or if a remaining document cannot be
/// read.
pub async fn fill_and_free(
    program: impl AsRef<Path>,
    nodes: usize,
    mib: u64,
    timeout: Duration,
) -> Result<FullDiskReport> {
    let probe = TempDir::with_prefix("pawl-")?;
    let mounted = on_tmpfs(probe.path(), mib).arg("true").output().context("cannot run unshare")?;
    ensure!(
        mounted.status.success(),
        "cannot mount a tmpfs, which needs root or user namespaces: {}",
        String::from_utf8_lossy(&mounted.stderr)
    );

    let launcher = Box::new(move |data: &Path| on_tmpfs(data, mib));
    let mut cluster = Cluster::start_with_launcher(launcher, program, nodes).await;
    let report = exercise(&cluster, nodes, mib, timeout).await;
    if report.is_err() {
        // A node closes its connections a moment before it exits.
        sleep(Duration::from_secs(1)).await;
    }

    if let Some(node) = cluster.exited_node().or((0..nodes).find(|it| cluster.start_count(*it) > 1))
    {
        bail!("n{node} exited ({report:?}). Its log:\n{}", cluster.log(node));
    }
    report.with_context(|| format!("the log of n0:\n{}", cluster.log(0)))
}

/// Returns a command for a [launcher](crate::process::Launcher), which mounts a tmpfs of `mib` MiB
/// on `directory`.
pub fn on_tmpfs(directory: &Path, mib: u64) -> Command {
    let script =
        format!(r#"mkdir -p "$0" && mount -t tmpfs -o size={mib}m tmpfs "$0" && exec "$@""#);
    let mut command = Command::new("unshare");
    command.args((!rustix::process::geteuid().is_root()).then_some("--map-root-user"));
    command.args(["--mount", "sh", "-c", &script]).arg(directory);
    command
}

async fn exercise(
    cluster: &Cluster,
    nodes: usize,
    mib: u64,
    timeout: Duration,
) -> Result<FullDiskReport> {
    let mut index = Documents::create(cluster.client(0), "large").await?;
    let mut last_accepted = Instant::now();
    while last_accepted.elapsed() < FULL_AFTER {
        match index.add(BULK_DOCUMENTS).await.context("while the disks were filled")? {
            0 => sleep(RETRY_PAUSE).await,
            _ => last_accepted = Instant::now(),
        }
        ensure!(
            index.count() * DOCUMENT_BYTES <= (mib as usize) << 20,
            "the disks accepted more than their size"
        );
    }
    let documents = index.count();
    ensure!(documents >= BULK_DOCUMENTS, "the disks accepted only {documents} documents");

    index.delete_every(2).await.context("while the disks were full")?;
    let deleted_at = Instant::now();
    let mut resumed_after = None;
    // A single write could fit into space that was never used. Write enough to need the space of
    // the deleted documents.
    let target = index.count() + documents / 8;
    while index.count() < target {
        ensure!(
            deleted_at.elapsed() < timeout,
            "writes still get 429, {timeout:?} after the deletes"
        );
        match index.add(BULK_DOCUMENTS).await.context("after the deletes")? {
            0 => sleep(RETRY_PAUSE).await,
            _ => resumed_after = resumed_after.or(Some(deleted_at.elapsed())),
        }
    }

    cluster.wait_until_green().await;
    for node in 0..nodes {
        index.check(cluster.client(node)).await.with_context(|| format!("on n{node}"))?;
    }
    Ok(FullDiskReport { documents, resumed_after: resumed_after.expect("a write was accepted") })
}
