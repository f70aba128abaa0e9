//! Full disks, and the reclamation of space after deletes.

use std::time::{Duration, Instant};

use pawl_tests::disks::{DOCUMENT_BYTES, Documents, full};
use pawl_tests::process::Cluster;

use super::files::table_bytes;
use crate::PAWL;

/// How soon the space of deleted data must be reclaimed.
const RECLAIM_TIMEOUT: Duration = Duration::from_secs(60);
/// The size that the table's files must reach before a test deletes anything.
const MIN_TABLE_BYTES: usize = 60 << 20;

/// Returns whether the table's files are large and hold nearly all of the written data. Until they
/// do, they could meet the target size without any space being reclaimed.
fn is_table_ready(cluster: &Cluster, documents: usize) -> bool {
    let written = documents * DOCUMENT_BYTES;
    assert!(written < 8 * MIN_TABLE_BYTES, "the documents do not reach the table's files");
    table_bytes(cluster, 0) >= MIN_TABLE_BYTES.max(written / 100 * 85)
}

/// Waits until the table's files shrink to the size of `documents` documents. Sends no requests,
/// so the node must reclaim the space while it is idle.
async fn assert_table_shrinks_to(cluster: &Cluster, documents: usize) {
    let start = Instant::now();
    let max_bytes = documents * DOCUMENT_BYTES;
    loop {
        let bytes = table_bytes(cluster, 0);
        if bytes <= max_bytes {
            return;
        }
        assert!(start.elapsed() < RECLAIM_TIMEOUT, "the table has {bytes} bytes, not {max_bytes}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

#[tokio::test]
async fn the_space_of_deleted_documents_is_reclaimed_without_further_writes() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let mut index = Documents::create(cluster.client(0), "large").await.unwrap();
    while !is_table_ready(&cluster, index.count()) {
        assert_eq!(index.add(25).await.unwrap(), 25);
    }
    let written = index.count();
    index.delete_every(1).await.unwrap();
    assert_table_shrinks_to(&cluster, written / 4).await;
}

#[tokio::test]
async fn a_deleted_index_frees_the_space_that_it_shared_with_a_larger_one() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let mut kept = Documents::create(cluster.client(0), "kept").await.unwrap();
    let mut to_delete = Documents::create(cluster.client(0), "doomed").await.unwrap();
    while !is_table_ready(&cluster, kept.count() + to_delete.count()) {
        assert_eq!(kept.add(15).await.unwrap(), 15);
        assert_eq!(to_delete.add(10).await.unwrap(), 10);
    }
    assert_eq!(cluster.client(0).request("DELETE /doomed").await.status, 200);
    assert_table_shrinks_to(&cluster, kept.count() + to_delete.count() / 4).await;
    kept.check(cluster.client(0)).await.unwrap();
}

/// The disk is sized so that the data is larger than the free space by the time it is merged.
#[tokio::test]
async fn a_node_whose_disk_fills_stays_up_and_accepts_writes_again_after_deletes() {
    full::fill_and_free(PAWL, 1, 690, RECLAIM_TIMEOUT).await.unwrap();
}
