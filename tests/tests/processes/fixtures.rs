//! Compatibility with the data directories and backups that earlier releases wrote.
//!
//! Every later release must open them, so a fixture is never regenerated. A new format adds a new
//! fixture. `written.txt` has the requests that filled each fixture, and `kept.txt` verifies them.

use std::path::{Path, PathBuf};

use pawl_proto::{BACKUP_FORMAT, DISK_FORMAT};
use pawl_tests::process::Cluster;
use tokio::process::Command;

use crate::transcript::replay_on;
use crate::{PAWL, run_command};

const VERIFY_TRANSCRIPT: &str = include_str!("../../fixtures/kept.txt");

fn fixture(kind: &str, format: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("fixtures/{kind}-{format}.tar.gz"))
}

async fn unpack(archive: &Path, directory: &Path) {
    std::fs::create_dir_all(directory).unwrap();
    assert_eq!(
        run_command(Command::new("tar").arg("-xzf").arg(archive).current_dir(directory)).await,
        (0, "".into())
    );
}

#[tokio::test]
async fn the_data_directory_of_each_format_opens_intact() {
    for format in 2..=DISK_FORMAT {
        let mut cluster = Cluster::start(PAWL, 1, &[]).await;
        cluster.kill(0);
        std::fs::remove_dir_all(cluster.data_dir(0)).unwrap();
        unpack(&fixture("data", format), &cluster.data_dir(0)).await;
        cluster.start_node(0);
        crate::retry_until(&cluster, "GET /_cluster/health", |it| it.status == 401).await;
        replay_on(&cluster, VERIFY_TRANSCRIPT).await;
        replay_on(&cluster, "@ keeper:kept-for-good\nPOST /_lock/report/_renew?token=1\n-> 200")
            .await;
    }
}

#[tokio::test]
async fn the_backup_of_each_format_is_restored_completely() {
    for format in 1..=BACKUP_FORMAT {
        let (cluster, directory) =
            (Cluster::start(PAWL, 2, &[]).await, tempfile::tempdir().unwrap());
        unpack(&fixture("backup", format), directory.path()).await;
        let (status, output) = run_command(cluster.cli(&["restore"]).arg(directory.path())).await;
        assert_eq!(status, 0, "{output}");
        replay_on(&cluster, VERIFY_TRANSCRIPT).await;
    }
}

/// Writes the fixtures of the current formats, if they are missing. Padding forces a journal
/// checkpoint halfway, so that the earlier writes are in the table's files and Raft's snapshot, and
/// the later ones in the journal.
#[tokio::test]
#[ignore = "not a test: it writes the fixtures of new formats"]
async fn write_missing_fixtures() {
    let (mut cluster, backup) =
        (Cluster::start(PAWL, 1, &["--memory=256MiB"]).await, tempfile::tempdir().unwrap());
    let written = include_str!("../../fixtures/written.txt");
    let (early, late) = written.split_at(written.find("GET /stock/_doc/fenced").unwrap());
    replay_on(&cluster, early).await;
    let (mut http, padding) = (cluster.client(0), "x".repeat(100_000));
    http.request(r#"PUT /padding {"mappings":{"enabled":false}}"#).await;
    while cluster.data_dir(0).join("journal/000000000001.segment").exists() {
        http.request(&format!(r#"PUT /padding/_doc/1 {{"text":"{padding}"}}"#)).await;
    }
    http.request("DELETE /padding").await;
    replay_on(&cluster, late).await;
    let url = format!("http://keeper:kept-for-good@{}", cluster.address(0));
    assert_eq!(run_command(cluster.cli(&["backup", "--url", &url]).arg(backup.path())).await.0, 0);
    cluster.kill(0);
    for (archive, directory) in [
        (fixture("data", DISK_FORMAT), cluster.data_dir(0)),
        (fixture("backup", BACKUP_FORMAT), backup.path().into()),
    ] {
        if !archive.exists() {
            let mut tar = Command::new("tar");
            assert_eq!(
                run_command(
                    tar.args(["--numeric-owner", "-czf"])
                        .arg(archive)
                        .arg(".")
                        .current_dir(directory)
                )
                .await
                .0,
                0
            );
        }
    }
}
