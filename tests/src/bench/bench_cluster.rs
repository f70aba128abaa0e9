//! A three-node cluster that runs the loads of `pawl bench`.

use std::path::Path;
use std::process::Stdio;

use anyhow::{Result, ensure};
use pawldb::BenchResult;

use crate::process::Cluster;

pub(super) const NODES: [usize; 3] = [0, 1, 2];

pub(super) struct BenchCluster {
    pub cluster: Cluster,
}

impl BenchCluster {
    pub async fn start(program: &Path) -> Self {
        Self { cluster: Cluster::start(program, NODES.len(), &[]).await }
    }

    /// Runs one load, and prints its results.
    pub async fn bench(&self, load: &str, flags: &str) -> Result<BenchResult> {
        let mut command = self.cluster.cli(&["bench", "--json", "--loads", load]);
        command.args(flags.split_whitespace());
        let output = command.stdout(Stdio::piped()).spawn()?.wait_with_output().await?;
        ensure!(output.status.success(), "the load {load} failed");
        let results: BenchResult = serde_json::from_slice(&output.stdout)?;
        println!("{}", results.table_row());
        Ok(results)
    }

    /// Formats each node's current and peak resident memory.
    pub fn memory(&self) -> String {
        let now = NODES.map(|node| self.cluster.resident_mib(node));
        let mapped = NODES.map(|node| self.cluster.mapped_mib(node));
        let peak = NODES.map(|node| self.cluster.peak_mib(node));
        format!("{now:?} MiB resident, of which {mapped:?} mapped; peak {peak:?}")
    }

    /// The size of each node's data directory, in MiB.
    pub fn disk_mib(&self) -> [u64; 3] {
        NODES.map(|node| size_bytes(&self.cluster.data_dir(node)) >> 20)
    }
}

/// The total size of a file or directory. A file that is removed during the scan counts as empty.
fn size_bytes(path: &Path) -> u64 {
    match path.read_dir() {
        Ok(entries) => entries.flatten().map(|entry| size_bytes(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.len()),
    }
}
