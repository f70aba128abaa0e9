//! Converts the table of disk format 1, which was a fjall database.
//!
//! The rows are copied to `table.new`. Then `table` becomes `table.old`, the new one takes its
//! place, and the old one is removed. A start after a crash goes on from whichever step it finds.

use std::fs;
use std::path::Path;

use fjall::{Database, Keyspace, KeyspaceCreateOptions};
use itertools::Itertools;
use pawl_proto::Change;

use super::{ROWS_AT_A_TIME, TableFiles, is_about_data};
use crate::storage::{Result, StorageError, Table};
use crate::system::files::sync_folder;

/// Only fjall has a file of this name.
const FJALL_FILE: &str = "version";
/// fjall makes a folder of this name before it makes that file.
const FJALL_FOLDER: &str = "keyspaces";
const KEYSPACE: &str = "rows";
/// Marks are this byte and a big-endian number.
const MARK: u8 = 0xFF;

pub(super) fn if_outdated(folder: &Path) -> Result<()> {
    let [new, old] = ["new", "old"].map(|ending| folder.with_extension(ending));
    let sync = || folder.parent().map_or(Ok(()), sync_folder);
    if folder.join(FJALL_FILE).try_exists()? {
        tracing::info!("converting the document table from format 1");
        if new.try_exists()? {
            fs::remove_dir_all(&new)?;
        }
        let copied = copy(folder, &TableFiles::open(&new)?);
        copied.inspect_err(|_| drop(fs::remove_dir_all(&new)))?;
        fs::rename(folder, &old)?;
        sync()?;
    }
    if old.try_exists()? {
        if new.try_exists()? {
            fs::rename(&new, folder)?;
        }
        sync()?;
        fs::remove_dir_all(&old)?;
    }
    Ok(())
}

/// An older release opens the table before it sees the journal's format. It would start an empty
/// database among these files, which would later be converted in their place. Now it fails instead.
pub(super) fn keep_fjall_out(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    fs::File::create(folder.join(FJALL_FOLDER))?;
    Ok(sync_folder(folder)?)
}

fn copy(folder: &Path, table: &TableFiles) -> Result<()> {
    let database = Database::builder(folder).open()?;
    let rows = database.keyspace(KEYSPACE, KeyspaceCreateOptions::default)?;
    check_marks(&rows)?;
    for some in &rows.range(..[MARK]).chunks(ROWS_AT_A_TIME) {
        let changes = some.map(|row| {
            let (key, value) = row.into_inner()?;
            Ok(Change { key: key.into(), value: Some(value.into()) })
        });
        table.write(changes.collect::<Result<_>>()?)?;
    }
    table.flush()
}

/// fjall skips the rest of a journal file at the first damage, and says nothing. So each batch added
/// a mark and removed the one before, all but mark 0, and a hole has left one mark too many.
fn check_marks(rows: &Keyspace) -> Result<()> {
    let marks: Vec<_> = rows.prefix([MARK]).take(3).map(|row| row.key()).try_collect()?;
    match &marks[..] {
        [] => Ok(()),
        [first, _] if first[1..] == [0; 8] => Ok(()),
        _ => Err(StorageError::TableDamaged("writes are missing from its middle".into())),
    }
}

impl From<fjall::Error> for StorageError {
    fn from(error: fjall::Error) -> Self {
        match error {
            fjall::Error::Storage(error) => error.into(),
            fjall::Error::Io(error) if !is_about_data(&error) => Self::Io(error),
            fjall::Error::Poisoned | fjall::Error::Locked => Self::Io(std::io::Error::other(error)),
            error => Self::TableDamaged(error.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::Rows;

    fn write_format_1(folder: &Path, marks: &[u64]) {
        let database = Database::builder(folder).open().unwrap();
        let rows = database.keyspace(KEYSPACE, KeyspaceCreateOptions::default).unwrap();
        (0..1000).for_each(|row| rows.insert(format!("row-{row:04}"), "kept").unwrap());
        rows.remove("row-0007").unwrap();
        for mark in marks {
            rows.insert([&[MARK][..], &mark.to_be_bytes()].concat(), []).unwrap();
        }
    }

    fn assert_converted(folder: &Path) {
        let table = TableFiles::open(folder).unwrap();
        let rows: Vec<_> = table.range("".into()..vec![MARK; 2].into()).try_collect().unwrap();
        let expected = (0..1000).filter(|row| *row != 7);
        let expected = expected.map(|row| (format!("row-{row:04}").into(), "kept".into()));
        assert_eq!(rows, expected.collect::<Vec<_>>());
        assert_eq!(fs::read_dir(folder.parent().unwrap()).unwrap().count(), 1);
    }

    #[test]
    fn a_table_of_format_1_opens_whole_after_a_crash_at_any_step() {
        for steps in 0..5 {
            let data = tempfile::tempdir().unwrap();
            let [folder, new, old] =
                ["table", "table.new", "table.old"].map(|it| data.path().join(it));
            write_format_1(&folder, &[0, 9]);
            match steps {
                0 => {}
                1 => fs::create_dir_all(new.join("half written")).unwrap(),
                _ => copy(&folder, &TableFiles::open(&new).unwrap()).unwrap(),
            }
            if steps > 2 {
                fs::rename(&folder, &old).unwrap();
            }
            if steps > 3 {
                fs::rename(&new, &folder).unwrap();
            }
            assert_converted(&folder);
            assert_converted(&folder);
        }
    }

    #[test]
    fn an_older_release_cannot_open_a_converted_table_and_does_it_no_harm() {
        let data = tempfile::tempdir().unwrap();
        let folder = data.path().join("table");
        write_format_1(&folder, &[0, 9]);
        for _ in 0..2 {
            assert_converted(&folder);
            assert!(Database::builder(&folder).open().is_err());
        }
        assert_converted(&folder);
    }

    #[test]
    fn batches_missing_from_its_middle_are_noticed() {
        for marks in [&[0, 3, 9][..], &[9], &[3, 9]] {
            let data = tempfile::tempdir().unwrap();
            let folder = data.path().join("table");
            write_format_1(&folder, marks);
            assert!(matches!(TableFiles::open(&folder), Err(StorageError::TableDamaged(_))));
            assert!(folder.join(FJALL_FILE).exists() && !folder.with_extension("new").exists());
        }
    }
}
