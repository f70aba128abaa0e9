//! Measures how soon writes resume after disks have filled up, and after a disk has hung.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::disks::full::{FullDiskReport, fill_and_free};
use crate::disks::{DOCUMENT_BYTES, hung};
use crate::process::TEST_TIMEOUT;

/// Fills three disks of each size, and deletes every second document. If one size fails, the others
/// are still tested.
pub async fn full(program: &Path, sizes_mib: &[u64]) -> Result<()> {
    let mut failed = Vec::new();
    for &mib in sizes_mib {
        match fill_and_free(program, 3, mib, 2 * TEST_TIMEOUT).await {
            Ok(FullDiskReport { documents, resumed_after }) => println!(
                "{mib} MiB: full at {documents} documents ({} MiB); writes resumed {:.1} s after \
                 the deletes; no node exited, and every copy is readable",
                (documents * DOCUMENT_BYTES) >> 20,
                resumed_after.as_secs_f64()
            ),
            Err(error) => {
                println!("{mib} MiB FAILED: {error:#}");
                failed.push(mib);
            }
        }
    }
    ensure!(failed.is_empty(), "these sizes failed: {failed:?}");
    Ok(())
}

/// Blocks the syncs of a primary's node in `rounds` new clusters, and in as many clusters where
/// that node is also the Raft leader.
pub async fn hung(program: &Path, rounds: usize) -> Result<()> {
    for (role, is_leader) in [("primary", false), ("primary and Raft leader", true)] {
        let mut stalls = Vec::new();
        for _ in 0..rounds {
            let cluster = hung::start(program).await?;
            let (index, victim) = hung::find_primary(&cluster, is_leader).await?;
            let mut others = hung::block_syncs(&cluster, victim)?;
            stalls.push(hung::time_write(&mut others, index, TEST_TIMEOUT).await?);
            hung::unblock_syncs(&cluster, victim)?;
            cluster.wait_until_green().await;
        }
        stalls.sort();
        println!(
            "syncs of the {role} blocked: writes resumed after a median of {:.1} s, worst {:.1} s",
            stalls[rounds / 2].as_secs_f64(),
            stalls[rounds - 1].as_secs_f64()
        );
    }
    Ok(())
}
