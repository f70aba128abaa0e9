//! A node's data directory.
//!
//! ```text
//! lock                locked by the running node
//! journal/            Raft's log, the shards' logs, and the node's identity
//! table/              the documents
//! search/             the search indices, which are rebuilt from the table if they are lost
//! damaged-N/          data that was found damaged and quarantined
//! before-salvage-N/   the journal and the table as they were before a salvage
//! ```

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::files::sync_directory;
use super::{OsDirectory, private};
use crate::storage::Directory;

const JOURNAL_DIR: &str = "journal";
const TABLE_DIR: &str = "table";
const SEARCH_DIR: &str = "search";
const LOCK_FILE: &str = "lock";
/// The mode bit of a directory that is shared by design, such as `/tmp`.
const STICKY_BIT: u32 = 0o1000;

/// Why a data directory cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum DataDirectoryError {
    /// Another process holds its lock.
    #[error("another process is using it")]
    InUse,
    /// The directory cannot be created or written.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The damaged component, which decides what [`DataDirectory::quarantine`] moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DamagedComponent {
    /// A table in the previous disk format. The node keeps its identity, and its copies are
    /// rebuilt.
    Table,
    /// The journal. The node may have forgotten a vote or an acknowledgement, so it must join as a
    /// new member.
    Journal,
}

/// A data directory that this process has locked for its exclusive use.
#[derive(Debug)]
pub struct DataDirectory {
    path: PathBuf,
    _lock: File,
}

impl DataDirectory {
    /// Locks the directory at `path`, creating it if necessary, and makes it private to its owner.
    pub fn lock(path: &Path) -> Result<Self, DataDirectoryError> {
        private::create_dir(path)?;
        let path = path.canonicalize()?;
        path.parent().map_or(Ok(()), sync_directory)?;

        let lock = private::options().write(true).create(true).open(path.join(LOCK_FILE))?;
        match lock.try_lock() {
            Ok(()) => {
                make_private(&path)?;
                Ok(Self { path, _lock: lock })
            }
            Err(TryLockError::WouldBlock) => Err(DataDirectoryError::InUse),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    /// Moves damaged data into a new `damaged-N` directory, and returns its path. Nothing is
    /// deleted.
    pub fn quarantine(&self, damage: DamagedComponent) -> io::Result<PathBuf> {
        let target =
            self.quarantine_paths().find(|target| !target.exists()).expect("some number is free");
        private::create_dir(&target)?;

        // The table is meaningless without its journal, so it is moved in either case.
        let subdirs: &[&str] = if damage == DamagedComponent::Journal {
            &[TABLE_DIR, JOURNAL_DIR]
        } else {
            &[TABLE_DIR]
        };
        for subdir in subdirs.iter().filter(|subdir| self.path.join(subdir).exists()) {
            fs::rename(self.path.join(subdir), target.join(subdir))?;
        }
        sync_directory(&self.path)?;
        Ok(target)
    }

    /// Backs up the journal and the table, and returns the backup's path. This needs little space,
    /// because the table's files are immutable, and are hard-linked rather than copied.
    pub fn back_up_before_salvage(&self) -> io::Result<PathBuf> {
        let mut candidates = (1..).map(|number| self.path.join(format!("before-salvage-{number}")));
        let target = candidates.find(|target| !target.exists()).expect("some number is free");
        for subdir in
            [JOURNAL_DIR, TABLE_DIR].into_iter().filter(|subdir| self.path.join(subdir).exists())
        {
            back_up_tree(&self.path.join(subdir), &target.join(subdir))?;
        }
        sync_directory(&self.path)?;
        Ok(target)
    }

    /// Whether a journal was ever quarantined, which shows that the node has belonged to a cluster.
    pub fn has_damaged_journal(&self) -> bool {
        self.quarantine_paths()
            .take_while(|target| target.exists())
            .any(|target| target.join(JOURNAL_DIR).exists())
    }

    fn quarantine_paths(&self) -> impl Iterator<Item = PathBuf> {
        (1..).map(|number| self.path.join(format!("damaged-{number}")))
    }

    /// Opens the journal's directory, creating it if necessary.
    pub fn journal(&self) -> io::Result<Arc<dyn Directory>> {
        Ok(Arc::new(OsDirectory::new(self.path.join(JOURNAL_DIR))?))
    }

    pub(super) fn search_path(&self) -> PathBuf {
        self.path.join(SEARCH_DIR)
    }

    pub(super) fn table_path(&self) -> PathBuf {
        self.path.join(TABLE_DIR)
    }
}

/// Restricts Pawl's own entries, and the directory itself unless it also has other uses. A failure
/// is only logged, since a mounted volume may belong to another user or have no modes.
fn make_private(path: &Path) -> io::Result<()> {
    let warn = |path: &Path, result: io::Result<()>| {
        if let Err(error) = result {
            tracing::warn!("cannot make {} private to its owner: {error}", path.display());
        }
    };
    let mut is_shared = path.metadata()?.permissions().mode() & STICKY_BIT != 0;
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        match entry.file_name().to_str() {
            Some(name) if is_pawl_entry(name) => {
                warn(&entry.path(), private::restrict_tree(&entry.path()))
            }
            Some("lost+found") => {}
            _ => is_shared = true,
        }
    }
    if !is_shared {
        warn(path, private::restrict(path));
    }
    Ok(())
}

/// Whether Pawl creates directory entries with this name. That includes `n0`, `n1` and so on, for
/// the nodes of `pawl dev`.
fn is_pawl_entry(name: &str) -> bool {
    let is_numbered =
        |prefix| name.strip_prefix(prefix).is_some_and(|it| it.parse::<u32>().is_ok());
    [JOURNAL_DIR, TABLE_DIR, SEARCH_DIR, LOCK_FILE].contains(&name)
        || ["damaged-", "before-salvage-", "n"].into_iter().any(is_numbered)
}

fn back_up_tree(from: &Path, to: &Path) -> io::Result<()> {
    private::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let (from, to) = entry.map(|entry| (entry.path(), to.join(entry.file_name())))?;
        if from.is_dir() {
            back_up_tree(&from, &to)?;
        } else if from.extension().is_some_and(|extension| extension == "rows") {
            fs::hard_link(&from, &to)?;
        } else {
            fs::copy(&from, &to)?;
            File::open(&to)?.sync_all()?;
        }
    }
    sync_directory(to)?;
    to.parent().map_or(Ok(()), sync_directory)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_backup_before_a_salvage_is_unaffected_by_later_changes() {
        let path = tempfile::tempdir().unwrap();
        let directory = DataDirectory::lock(path.path()).unwrap();
        let names = ["journal/1.segment", "table/manifest-1", "table/1.rows"];
        for name in names {
            fs::create_dir_all(path.path().join(name).parent().unwrap()).unwrap();
            fs::write(path.path().join(name), name).unwrap();
        }
        let backup = directory.back_up_before_salvage().unwrap();
        names[..2].iter().for_each(|name| fs::write(path.path().join(name), "").unwrap());
        fs::remove_file(path.path().join(names[2])).unwrap();
        assert_eq!(names.map(|name| fs::read_to_string(backup.join(name)).unwrap()), names);
    }
}
