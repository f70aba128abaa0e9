//! Converts the table of disk format 2, which was a tree of the lsm-tree crate.
//!
//! The new table's files are written beside the old ones. The conversion takes effect when the old
//! tree's folder is renamed, and a start after a crash before that begins it anew.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use lsm_tree::{AbstractTree, Config, Guard, SeqNo, SequenceNumberCounter};
use pawl_proto::Frame;
use xxhash_rust::xxh3::xxh3_128;

use super::files::{Directory, sync_folder};
use crate::counters::Counters;
use crate::limits::Sizes;
use crate::storage::{Folder, Journal, OnGap, Replay, Result, StorageError, Table, Value};
use crate::timing::START_RETRY;

/// Names the old tree's manifest.
const CURRENT: &str = "current";
/// Holds the old tree's rows.
const TABLES: &str = "tables";
/// Its name once they are converted. It is removed last.
const CONVERTED: &str = "converted";

/// Converts the table in `path`, if it has the old format.
pub(super) async fn if_outdated(path: &Path, journal: &Arc<dyn Folder>) -> Result<()> {
    if path.join(TABLES).try_exists()? {
        tracing::info!("converting the document table from format 2");
        remove_files(path, is_new)?;
        let old_bytes = size_bytes(&path.join(TABLES))?;
        wait_for_room(old_bytes, journal.as_ref()).await?;
        if old_bytes > 0
            && let Err(error) = copy(path).await
        {
            remove_files(path, is_new)?;
            return Err(error);
        }
        stamp(journal).await?;
        fs::rename(path.join(TABLES), path.join(CONVERTED))?;
        sync_folder(path)?;
    }
    if path.join(CONVERTED).try_exists()? {
        remove_files(path, |name| !is_new(name))?;
        fs::remove_dir_all(path.join(CONVERTED))?;
    }
    Ok(())
}

fn size_bytes(path: &Path) -> io::Result<u64> {
    fs::read_dir(path)?.map(|entry| Ok(entry?.metadata()?.len())).sum()
}

/// The new table stores its keys twice, so that of small documents is larger than the old.
async fn wait_for_room(old_bytes: u64, folder: &dyn Folder) -> io::Result<()> {
    let needed_bytes = 2 * old_bytes;
    while folder.free_bytes()? < needed_bytes {
        tracing::warn!(needed_bytes, "waiting for enough free disk space to convert the table");
        tokio::time::sleep(START_RETRY).await;
    }
    Ok(())
}

async fn copy(path: &Path) -> Result<()> {
    check_manifest(path)?;
    let old = Config::new(path, SequenceNumberCounter::default(), SequenceNumberCounter::default());
    let old = old.open().map_err(old_error)?;
    let new = Table::open(Arc::new(Directory::new(path.into())?), Sizes::default(), Arc::default())
        .await?;
    for row in old.iter(SeqNo::MAX, None) {
        let (key, value) = row.into_inner().map_err(old_error)?;
        new.write(&[(Bytes::from(key), Value::Present(value.into()))]);
        if new.is_buffer_full() {
            new.flush().await?;
        }
    }
    Ok(new.flush().await?)
}

/// Ends the journal with a segment of the new format. The old release then refuses the folder,
/// rather than start with an empty table.
async fn stamp(folder: &Arc<dyn Folder>) -> Result<()> {
    let replay = Replay::read(folder.as_ref(), OnGap::Fail)?;
    let mut journal = Journal::open(folder.clone(), &replay, 0, &Counters::default()).await?;
    Ok(journal.append(&Frame::default()).await?)
}

fn is_new(name: &str) -> bool {
    name.starts_with("manifest-") || name.contains(".rows")
}

fn remove_files(path: &Path, is_wanted: impl Fn(&str) -> bool) -> io::Result<()> {
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        if is_wanted(&entry.file_name().to_string_lossy()) && entry.file_type()?.is_file() {
            fs::remove_file(entry.path())?;
        }
    }
    sync_folder(path)
}

/// lsm-tree notes its manifest's number and checksum in `current`, and never compares the checksum.
fn check_manifest(path: &Path) -> Result<()> {
    let current = fs::read(path.join(CURRENT)).map_err(|error| old_error(error.into()))?;
    if let Some((number, rest)) = current.split_first_chunk() {
        let manifest = fs::read(path.join(format!("v{}", u64::from_le_bytes(*number))));
        let manifest = manifest.map_err(|error| old_error(error.into()))?;
        if rest.starts_with(&xxh3_128(&manifest).to_le_bytes()) {
            return Ok(());
        }
    }
    Err(StorageError::OldTableDamaged("the list of its files fails its checksum".into()))
}

fn old_error(error: lsm_tree::Error) -> StorageError {
    let is_about_data = |error: &io::Error| {
        matches!(
            error.kind(),
            ErrorKind::UnexpectedEof | ErrorKind::InvalidData | ErrorKind::NotFound
        )
    };
    match error {
        lsm_tree::Error::Io(error) if !is_about_data(&error) => StorageError::Io(error),
        error => StorageError::OldTableDamaged(error.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Format 2 left a tombstone for the summary of each copy that it dropped.
    #[test]
    fn a_table_whose_rows_were_all_removed_is_converted() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("table");
        let old = Config::new(&path, Default::default(), Default::default()).open().unwrap();
        old.remove("summary", 0);
        old.flush_active_memtable(0).unwrap();
        drop(old);
        let journal: Arc<dyn Folder> =
            Arc::new(Directory::new(folder.path().join("journal")).unwrap());
        futures::executor::block_on(if_outdated(&path, &journal)).unwrap();
        assert_eq!(fs::read_dir(&path).unwrap().count(), 0);
    }
}
