//! Converts a table from disk format 2, which used the lsm-tree crate.
//!
//! The new table's files are written beside the old ones. The conversion commits when the old
//! tree's directory is renamed. After a crash before that point, the next startup discards the new
//! files and starts again. After a later crash, it only finishes removing the old files.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use lsm_tree::{AbstractTree, Config, Guard, SeqNo, SequenceNumberCounter};
use pawl_proto::Frame;
use xxhash_rust::xxh3::xxh3_128;

use super::OsDirectory;
use super::files::sync_directory;
use crate::counters::Counters;
use crate::limits::{MIN_MEMORY_BYTES, Sizes};
use crate::storage::{Directory, Journal, OnGap, Replay, Result, RowValue, StorageError, Table};
use crate::timing::START_RETRY_INTERVAL;

/// The file that names the old tree's manifest.
const CURRENT: &str = "current";
/// The directory that holds the old tree's rows.
const TABLES: &str = "tables";
/// The name of that directory once the rows are converted. It is removed last.
const CONVERTED: &str = "converted";

/// Converts the table in `path`, if it has the old format.
pub(super) async fn convert_if_old_format(path: &Path, journal: &Arc<dyn Directory>) -> Result<()> {
    if path.join(TABLES).try_exists()? {
        tracing::info!("converting the document table from format 2");
        remove_files(path, is_new_format_file)?;
        let old_bytes = size_bytes(&path.join(TABLES))?;
        wait_for_space(old_bytes, journal.as_ref()).await?;
        if old_bytes > 0
            && let Err(error) = copy_rows(path).await
        {
            remove_files(path, is_new_format_file)?;
            return Err(error);
        }

        mark_new_format(journal).await?;
        fs::rename(path.join(TABLES), path.join(CONVERTED))?;
        sync_directory(path)?;
    }

    if path.join(CONVERTED).try_exists()? {
        remove_files(path, |name| !is_new_format_file(name))?;
        fs::remove_dir_all(path.join(CONVERTED))?;
    }
    Ok(())
}

fn size_bytes(path: &Path) -> io::Result<u64> {
    fs::read_dir(path)?.map(|entry| Ok(entry?.metadata()?.len())).sum()
}

/// Waits until twice the old table's size is free. The new table stores its keys twice, so it is
/// larger than the old one if the documents are small.
async fn wait_for_space(old_bytes: u64, directory: &dyn Directory) -> io::Result<()> {
    let needed_bytes = 2 * old_bytes;
    while directory.free_bytes()? < needed_bytes {
        tracing::warn!(needed_bytes, "waiting for enough free disk space to convert the table");
        tokio::time::sleep(START_RETRY_INTERVAL).await;
    }
    Ok(())
}

async fn copy_rows(path: &Path) -> Result<()> {
    check_manifest(path)?;
    let old = Config::new(path, SequenceNumberCounter::default(), SequenceNumberCounter::default());
    let old = old.open().map_err(map_old_table_error)?;
    let new = Table::open(
        Arc::new(OsDirectory::new(path.into())?),
        Sizes::for_memory(MIN_MEMORY_BYTES),
        Arc::default(),
    )
    .await?;
    for row in old.iter(SeqNo::MAX, None) {
        let (key, value) = row.into_inner().map_err(map_old_table_error)?;
        new.write(&[(Bytes::from(key), RowValue::Present(value.into()))]);
        if new.memtable_bytes() >= Sizes::for_memory(MIN_MEMORY_BYTES).memtable_bytes {
            new.flush().await?;
        }
    }
    Ok(new.flush().await?)
}

/// Appends a segment of the new format to the journal. The old release then rejects the data
/// directory, where it would otherwise start with an empty table.
async fn mark_new_format(directory: &Arc<dyn Directory>) -> Result<()> {
    let replay = Replay::read(directory.as_ref(), OnGap::Fail)?;
    let mut journal = Journal::open(directory.clone(), &replay, 0, &Counters::default()).await?;
    Ok(journal.append(&Frame::default()).await?)
}

fn is_new_format_file(name: &str) -> bool {
    name.starts_with("manifest-") || name.contains(".rows")
}

fn remove_files(path: &Path, should_remove: impl Fn(&str) -> bool) -> io::Result<()> {
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        if should_remove(&entry.file_name().to_string_lossy()) && entry.file_type()?.is_file() {
            fs::remove_file(entry.path())?;
        }
    }
    sync_directory(path)
}

/// Verifies the old tree's manifest. lsm-tree records the manifest's number and checksum in
/// `current`, but never checks the checksum itself.
fn check_manifest(path: &Path) -> Result<()> {
    let current =
        fs::read(path.join(CURRENT)).map_err(|error| map_old_table_error(error.into()))?;
    if let Some((number, rest)) = current.split_first_chunk() {
        let manifest = fs::read(path.join(format!("v{}", u64::from_le_bytes(*number))));
        let manifest = manifest.map_err(|error| map_old_table_error(error.into()))?;
        if rest.starts_with(&xxh3_128(&manifest).to_le_bytes()) {
            return Ok(());
        }
    }
    Err(StorageError::OldTableDamaged("its manifest fails its checksum".into()))
}

fn map_old_table_error(error: lsm_tree::Error) -> StorageError {
    let is_damage = |error: &io::Error| {
        matches!(
            error.kind(),
            ErrorKind::UnexpectedEof | ErrorKind::InvalidData | ErrorKind::NotFound
        )
    };
    match error {
        lsm_tree::Error::Io(error) if !is_damage(&error) => StorageError::Io(error),
        error => StorageError::OldTableDamaged(error.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Format 2 left a tombstone for the summary of each copy that it dropped.
    #[test]
    fn a_table_whose_rows_were_all_removed_is_converted() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("table");
        let old = Config::new(&path, Default::default(), Default::default()).open().unwrap();
        old.remove("summary", 0);
        old.flush_active_memtable(0).unwrap();
        drop(old);
        let journal: Arc<dyn Directory> =
            Arc::new(OsDirectory::new(directory.path().join("journal")).unwrap());
        futures::executor::block_on(convert_if_old_format(&path, &journal)).unwrap();
        assert_eq!(fs::read_dir(&path).unwrap().count(), 0);
    }
}
