//! Data directories, backups, exports and keys are private to their owner.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use pawl_cluster::system::DataDirectory;
use pawl_tests::process::Cluster;
use tokio::process::Command;

use super::{assert_output, get, run_tool};
use crate::{PAWL, fill};

fn tree(path: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(path).into_iter().flatten();
    entries.flat_map(|entry| tree(&entry.unwrap().path())).chain([path.into()]).collect()
}

/// Returns the paths at and below `path` that grant any permission to the group or to others.
fn exposed(path: &Path) -> Vec<PathBuf> {
    assert!(path.exists());
    let is_exposed =
        |it: &PathBuf| it.metadata().is_ok_and(|it| it.permissions().mode() & 0o077 != 0);
    tree(path).into_iter().filter(is_exposed).collect()
}

fn expose(path: &Path) {
    tree(path)
        .iter()
        .for_each(|it| fs::set_permissions(it, Permissions::from_mode(0o755)).unwrap());
}

const NONE: [PathBuf; 0] = [];

#[tokio::test]
async fn a_data_directory_is_private_also_if_it_was_not() {
    let mut cluster = Cluster::start(PAWL, 1, &[]).await;
    fill(&cluster, 10).await;
    assert_eq!(get(&cluster, "/kept/_count").await["count"], 10);
    assert_eq!(exposed(&cluster.data_dir(0)), NONE);
    cluster.kill(0);
    expose(&cluster.data_dir(0));
    cluster.start_node(0);
    cluster.wait_until_green().await;
    assert_eq!(exposed(&cluster.data_dir(0)), NONE);
    cluster.kill(0);
    let kept = DataDirectory::lock(&cluster.data_dir(0)).unwrap().back_up_before_salvage().unwrap();
    assert_eq!(exposed(&kept), NONE);
}

#[test]
fn a_directory_with_other_uses_keeps_its_mode_and_hides_the_data() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path();
    fs::create_dir(path.join("journal")).unwrap();
    fs::write(path.join("notes.txt"), "").unwrap();
    expose(path);
    DataDirectory::lock(path).unwrap();
    assert_eq!(exposed(path), [path.join("notes.txt"), path.into()]);
}

#[tokio::test]
async fn exports_backups_and_keys_are_private() {
    let (cluster, directory) = (Cluster::start(PAWL, 1, &[]).await, tempfile::tempdir().unwrap());
    fill(&cluster, 10).await;
    let [export, redirected, backup, key] =
        ["export", "redirected", "backup", "node.key"].map(|name| directory.path().join(name));
    fs::create_dir(&backup).unwrap();
    for path in [&export, &export.with_extension("partial"), &redirected, &key] {
        File::create(path).unwrap();
    }
    expose(directory.path());
    assert_output(run_tool(&["export", "-o", export.to_str().unwrap()], &cluster).await, true, &[]);
    assert_output(run_tool(&["backup", backup.to_str().unwrap()], &cluster).await, true, &[]);
    let mut to_stdout = cluster.cli(&["export"]);
    assert!(to_stdout.stdout(File::create(&redirected).unwrap()).status().await.unwrap().success());
    let mut certs = Command::new(PAWL);
    assert_eq!(
        crate::run_command(certs.args(["certs", "node=localhost", "--out"]).arg(directory.path()))
            .await
            .0,
        0
    );
    for path in [export, redirected, backup, key, directory.path().join("ca.key")] {
        assert_eq!(exposed(&path), NONE);
    }
}
