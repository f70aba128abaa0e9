//! Real files that are torn and damaged.

use std::fs;
use std::path::{Path, PathBuf};

use pawl_tests::process::{Cluster, PATIENCE};

use crate::{PAWL, assert_filled, fill};

/// The largest file under a folder that `is_wanted`.
fn largest(folder: &Path, is_wanted: &dyn Fn(&Path) -> bool) -> Option<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = paths.filter_map(|path| {
        if path.is_dir() {
            largest(&path, is_wanted)
        } else {
            Some(path).filter(|it| is_wanted(it))
        }
    });
    files.max_by_key(|file| file.metadata().unwrap().len())
}

fn edit_journal(cluster: &Cluster, node: usize, edit: impl FnOnce(&mut Vec<u8>)) {
    edit_file(&largest(&cluster.data(node).join("journal"), &|_| true).unwrap(), edit);
}

fn edit_file(path: &Path, edit: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    edit(&mut bytes);
    fs::write(path, bytes).unwrap();
}

#[tokio::test]
async fn a_torn_tail_is_cut() {
    let mut cluster = Cluster::start(PAWL, 1, &[]).await;
    fill(&cluster, 100).await;
    cluster.kill(0);
    edit_journal(&cluster, 0, |bytes| bytes.extend_from_within(12..50));
    cluster.start_node(0);
    cluster.wait_until_green().await;
    assert_eq!(cluster.count("journal", "torn_tails_cut").await, 1);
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
            && cluster.data(0).join("damaged-1/journal").exists()
    );
    assert_filled(&cluster, 0, 500).await;
}

#[tokio::test]
async fn a_lone_node_with_a_damaged_journal_stays_down_and_keeps_its_files() {
    let mut cluster = Cluster::start(PAWL, 1, &[]).await;
    fill(&cluster, 10).await;
    cluster.kill(0);
    edit_journal(&cluster, 0, |bytes| bytes[30] ^= 1);
    cluster.start_node(0);
    assert!(!cluster.wait_for_exit(0).await);
    assert!(cluster.log(0).contains("the journal is damaged: segment 1 fails its checksum"));
    assert!(!cluster.data(0).join("damaged-1").exists());
}

/// Writes enough that the journal has let go of the first documents, and the table has them in a
/// file.
#[tokio::test]
async fn a_damaged_table_is_never_served_and_is_rebuilt_from_peers() {
    let mut cluster = Cluster::start(PAWL, 3, &[]).await;
    let source = format!(r#"{{"text":"{}"}}"#, "precious ".repeat(100_000));
    let is_table_file = |path: &Path| {
        path.parent().is_some_and(|folder| folder.ends_with("tables"))
            && path.metadata().is_ok_and(|it| it.len() > 1 << 20)
    };
    let (table, mut written) = (cluster.data(1).join("table"), 0);
    while written < 50 || largest(&table, &is_table_file).is_none() {
        assert_eq!(
            cluster.client(0).ask(&format!("PUT /large/_doc/{written} {source}")).await.status,
            201
        );
        written += 1;
    }
    cluster.kill(1);
    edit_file(&largest(&table, &is_table_file).unwrap(), |bytes| {
        (0..bytes.len()).step_by(300_000).for_each(|at| bytes[at] ^= 1)
    });
    cluster.start_node(1);
    let mut node = cluster.clients(PATIENCE);
    node.0 = vec![cluster.client(1)];
    for _pass in 0..2 {
        cluster.wait_until_green().await;
        for id in 0..written {
            let answer = node
                .insist(&format!("GET /large/_source/{id}?preference=_local"), |it| it.status < 500)
                .await;
            assert!(answer.text == source, "document {id} was served damaged");
        }
    }
    assert!(cluster.log(1).contains("the document table is damaged"));
    assert_eq!(cluster.count("replication", "copies_rebuilt").await, 1);
}

#[tokio::test]
async fn a_folder_of_a_newer_format_is_refused_and_left_as_it_is() {
    let mut cluster = Cluster::start(PAWL, 3, &[]).await;
    cluster.kill(1);
    edit_journal(&cluster, 1, |bytes| {
        bytes[4..8].copy_from_slice(&99u32.to_le_bytes());
        let checksum = crc32fast::hash(&bytes[..8]);
        bytes[8..12].copy_from_slice(&checksum.to_le_bytes());
    });
    std::fs::write(cluster.data(1).join("table/current"), "as a later release writes it").unwrap();
    cluster.start_node(1);
    assert!(!cluster.wait_for_exit(1).await);
    assert!(cluster.log(1).contains("the data has format 99, and this release reads up to"));
    assert!(!cluster.data(1).join("damaged-1").exists());
}
