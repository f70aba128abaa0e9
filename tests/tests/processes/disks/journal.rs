//! Journals that are torn, damaged or truncated.

use pawl_tests::process::Cluster;
use rustix::process::Signal;
use serde_json::json;

use super::files::{edit_file, journal_segments};
use crate::{PAWL, assert_filled, fill};

/// Applies the same edit to a node's latest journal segment and to its mirror, so that the node
/// cannot repair one from the other.
fn edit_journal(cluster: &Cluster, node: usize, edit: impl Fn(&mut Vec<u8>)) {
    let segment = journal_segments(cluster, node).pop().unwrap();
    let mirror = segment.with_extension("segment.mirror");
    [segment, mirror].iter().filter(|path| path.exists()).for_each(|path| edit_file(path, &edit));
}

#[tokio::test]
async fn a_single_node_repairs_its_journal_from_the_mirror() {
    let mut cluster = Cluster::start(PAWL, 1, &[]).await;
    fill(&cluster, 100).await;
    cluster.kill(0);
    edit_file(&journal_segments(&cluster, 0)[0], |bytes| bytes[30..].fill(0));
    cluster.start_node(0);
    cluster.wait_until_green().await;
    assert_eq!(cluster.sum_counter("journal", "files_repaired").await, 1);
    assert_filled(&cluster, 0, 100).await;
}

#[tokio::test]
async fn a_torn_tail_is_truncated() {
    let mut cluster = Cluster::start(PAWL, 1, &[]).await;
    fill(&cluster, 100).await;
    cluster.kill(0);
    edit_journal(&cluster, 0, |bytes| bytes.extend_from_within(12..50));
    cluster.start_node(0);
    cluster.wait_until_green().await;
    assert_eq!(cluster.sum_counter("journal", "torn_tails_cut").await, 1);
    assert_filled(&cluster, 0, 100).await;
}

#[tokio::test]
async fn a_node_with_a_damaged_journal_is_rebuilt_from_its_peers() {
    let mut cluster = Cluster::start(PAWL, 3, &[]).await;
    fill(&cluster, 500).await;
    cluster.kill(0);
    edit_journal(&cluster, 0, |bytes| bytes[30] ^= 1);
    cluster.start_node(0);
    cluster.wait_until_green().await;
    assert!(
        cluster.log(0).contains("the journal is damaged")
            && cluster.data_dir(0).join("damaged-1/journal").exists()
    );
    assert_filled(&cluster, 0, 500).await;
}

#[tokio::test]
async fn a_single_node_with_a_damaged_journal_stays_down_and_keeps_its_files() {
    let mut cluster = Cluster::start(PAWL, 1, &[]).await;
    fill(&cluster, 10).await;
    cluster.kill(0);
    edit_journal(&cluster, 0, |bytes| bytes[30] ^= 1);
    cluster.start_node(0);
    assert!(!cluster.wait_for_exit(0).await);
    assert!(cluster.log(0).contains("the journal is damaged: segment 1 fails its checksum"));
    assert!(!cluster.data_dir(0).join("damaged-1").exists());
}

/// A disk may lose a block that it has reported as synced. The journal then looks valid, but lacks
/// entries that the node has acknowledged.
#[tokio::test]
async fn a_replica_that_lost_the_end_of_its_journal_costs_no_acknowledged_write() {
    const WRITES: usize = 200;
    for damaged_first in [true, false] {
        let mut cluster = Cluster::start(PAWL, 3, &[]).await;
        let mut http = cluster.client(0);
        for id in 0..WRITES {
            let source = json!({ "id": id, "pad": "x".repeat(200) });
            assert_eq!(http.request(&format!("PUT /kept/_doc/{id} {source}")).await.status, 201);
        }
        cluster.wait_until_green().await;
        // Each replica is damaged in one of the two runs, because a promotion may prefer either.
        let primary = cluster.primary("kept").await;
        let [damaged, healthy] =
            if damaged_first { [1, 2] } else { [2, 1] }.map(|it| (primary + it) % 3);

        cluster.kill(damaged);
        edit_journal(&cluster, damaged, |bytes| {
            let end = bytes.iter().rposition(|byte| *byte != 0).unwrap() + 1;
            bytes[end - 4096..end].fill(0);
        });
        cluster.start_node(damaged);
        cluster.wait_until_green().await;
        cluster.restart_gracefully(healthy).await;
        cluster.signal(primary, Signal::TERM);
        assert!(cluster.wait_for_exit(primary).await);
        // The damaged node may be the primary now, and the other copies would follow its log.
        assert_filled(&cluster, damaged, WRITES).await;
        cluster.start_node(primary);
        cluster.wait_until_green().await;

        for node in 0..3 {
            assert_filled(&cluster, node, WRITES).await;
        }
    }
}

#[tokio::test]
async fn a_directory_of_a_newer_format_is_rejected_and_left_as_it_is() {
    let mut cluster = Cluster::start(PAWL, 3, &[]).await;
    cluster.kill(1);
    edit_journal(&cluster, 1, |bytes| {
        bytes[4..8].copy_from_slice(&99u32.to_le_bytes());
        let checksum = crc32fast::hash(&bytes[..8]);
        bytes[8..12].copy_from_slice(&checksum.to_le_bytes());
    });
    std::fs::write(cluster.data_dir(1).join("table/manifest-1"), "as a later release writes it")
        .unwrap();
    cluster.start_node(1);
    assert!(!cluster.wait_for_exit(1).await);
    assert!(cluster.log(1).contains("the data has format 99, and this release reads 2 to 3"));
    assert!(!cluster.data_dir(1).join("damaged-1").exists());
}
