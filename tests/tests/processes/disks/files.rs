//! Finds and edits a node's files, with no knowledge of their format.

use std::fs;
use std::path::{Path, PathBuf};

use pawl_tests::process::Cluster;

/// Returns the paths of a node's journal segments, oldest first.
pub fn journal_segments(cluster: &Cluster, node: usize) -> Vec<PathBuf> {
    let mut files = files_under(&cluster.data_dir(node).join("journal"));
    files.retain(|path| path.extension().is_some_and(|it| it == "segment"));
    files.sort();
    files
}

pub fn table_files(cluster: &Cluster, node: usize) -> Vec<PathBuf> {
    files_under(&cluster.data_dir(node).join("table"))
}

pub fn table_bytes(cluster: &Cluster, node: usize) -> usize {
    let files = table_files(cluster, node);
    files.iter().filter_map(|path| path.metadata().ok()).map(|it| it.len() as usize).sum()
}

/// Returns whether any of the files contains `text`. Skips files that cannot be read, because a
/// running node may have removed them.
pub fn any_contains(files: &[PathBuf], text: &str) -> bool {
    let mut contents = files.iter().filter_map(|path| fs::read(path).ok());
    contents.any(|bytes| memchr::memmem::find(&bytes, text.as_bytes()).is_some())
}

pub fn edit_file(path: &Path, edit: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    edit(&mut bytes);
    fs::write(path, bytes).unwrap();
}

fn files_under(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}
