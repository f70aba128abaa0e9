//! Measures the throughput cost of TLS and authentication.

use std::path::Path;

use anyhow::Result;

use super::bench_cluster::{BenchCluster, NODES};
use crate::process::Cluster;

/// Runs the same loads on a cluster without TLS and authentication, and on one with both.
pub async fn security(program: &Path) -> Result<()> {
    let insecure = BenchCluster::start(program).await;
    let secure = BenchCluster {
        cluster: Cluster::start_secure(program, NODES.len(), &[]).await,
        nodes: NODES.len(),
    };
    for load in ["index", "get"] {
        let insecure_rate = insecure.bench(load, "--warm 5").await?.per_second;
        let secure_rate = secure.bench(load, "--warm 5").await?.per_second;
        println!(
            "with TLS and a password, {load} keeps {:.0}% of its rate",
            100.0 * secure_rate / insecure_rate
        );
    }
    Ok(())
}
