//! A cluster, normally of three nodes, that runs the loads of `pawl bench`.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use pawldb::BenchResult;
use serde_json::{Value, json};

use super::growth::{bulk_request, id_batches};
use crate::process::{Cluster, TEST_TIMEOUT};

pub(super) const NODES: [usize; 3] = [0, 1, 2];

pub(super) struct BenchCluster {
    pub cluster: Cluster,
    pub nodes: usize,
}

impl BenchCluster {
    pub async fn start(program: &Path) -> Self {
        Self::start_with(program, NODES.len(), &[]).await
    }

    pub async fn start_with(program: &Path, nodes: usize, flags: &[&str]) -> Self {
        Self { cluster: Cluster::start(program, nodes, flags).await, nodes }
    }

    /// Creates the index of `pawl bench --keep` afresh, with these settings.
    pub async fn recreate_bench_index(&self, mut settings: Value) -> Result<()> {
        settings["number_of_shards"] = 3.into();
        let mut http = self.cluster.client(0);
        http.request("DELETE /pawl-bench").await;
        let body = json!({ "settings": settings });
        let response = http.request(&format!("PUT /pawl-bench {body}")).await;
        ensure!(response.status == 200, "{}", response.text);
        Ok(())
    }

    /// Writes documents of about 300 bytes with the ids 2 and up, through all nodes. `fields`
    /// is appended to the fields of each action.
    pub async fn fill(&self, index: &str, documents: u64, fields: &str) -> Result<()> {
        let fill_through = async |node: usize| {
            let mut http = self.cluster.client(node).without_json();
            for ids in id_batches(documents).skip(node).step_by(NODES.len()) {
                let response = http.request(&bulk_request(index, ids, fields)).await;
                ensure!(response.text.contains(r#""errors":false"#), "{:.500}", response.text);
            }
            Ok(())
        };
        try_join_all(NODES.map(fill_through)).await.map(drop)
    }

    /// Sums all series of a metric over the running nodes.
    pub async fn sum_metric(&self, name: &str) -> u64 {
        let mut sum = 0;
        for node in NODES.into_iter().take(self.nodes).filter(|it| self.cluster.is_running(*it)) {
            let metrics = self.cluster.client(node).request("GET /_metrics").await.text;
            let series = metrics
                .lines()
                .filter_map(|it| it.strip_prefix(name))
                .filter(|it| it.starts_with([' ', '{']));
            let values = series.filter_map(|it| it.rsplit(' ').next()?.parse::<u64>().ok());
            sum +=
                values.reduce(|a, b| a + b).unwrap_or_else(|| panic!("there is no metric {name}"));
        }
        sum
    }

    /// Waits until the search index of every copy has all writes, so that a measurement does not
    /// include that work.
    pub async fn wait_until_indexed(&self) {
        while self.sum_metric("pawl_search_lag_seconds").await > 0 {
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    /// Waits until searches see every write, and returns the number of documents.
    pub async fn count(&self, index: &str) -> u64 {
        let request = format!("GET /{index}/_count");
        let mut nodes = self.cluster.clients(TEST_TIMEOUT);
        let response = nodes.retry_until(&request, |it| it.status == 200).await;
        response.json["count"].as_u64().unwrap_or_default()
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
