//! What TLS and credentials cost.

use std::path::Path;

use anyhow::Result;

use super::subject::{NODES, Subject};
use crate::process::Cluster;

/// Runs the same loads on an open cluster and on a secure one.
pub async fn security(program: &Path) -> Result<()> {
    let open = Subject::start(program).await;
    let secure = Subject { cluster: Cluster::start_secure(program, NODES.len(), &[]).await };
    for load in ["index", "get"] {
        let without = open.bench(load, "--warm 5").await?.per_second;
        let with = secure.bench(load, "--warm 5").await?.per_second;
        println!(
            "with TLS and a password, {load} keeps {:.0}% of its rate",
            100.0 * with / without
        );
    }
    Ok(())
}
