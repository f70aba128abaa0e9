//! A node's data folder.
//!
//! ```text
//! lock        held by the running node
//! journal/    Raft's log, the shards' logs, and whose folder this is
//! table/      the documents
//! search/     the search indices, which are made again from the table if they are lost
//! damaged-N/  what was found damaged and set aside
//! before-salvage-N/
//! ```

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::files::{Directory, sync_folder};
use super::private;
use crate::storage::Folder;

const JOURNAL: &str = "journal";
const TABLE: &str = "table";
const SEARCH: &str = "search";
const LOCK: &str = "lock";
/// The mode bit of a directory that is shared by design, such as `/tmp`.
const STICKY: u32 = 0o1000;

/// Why a data folder cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum FolderError {
    /// Another process holds its lock.
    #[error("another process is using it")]
    InUse,
    /// It cannot be made or written.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// What is damaged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    /// A table of the last format. The node stays the member that it is, and its copies are rebuilt.
    Table,
    /// The node may have forgotten a vote or a promise, so it must join as a new member.
    Journal,
}

/// A data folder that this process alone uses.
#[derive(Debug)]
pub struct DataFolder {
    path: PathBuf,
    _lock: File,
}

impl DataFolder {
    /// Takes the folder at `path`, creates it if need be, and makes it private to its owner.
    pub fn lock(path: &Path) -> Result<Self, FolderError> {
        private::create_dir(path)?;
        let path = path.canonicalize()?;
        path.parent().map_or(Ok(()), sync_folder)?;
        let lock = private::options().write(true).create(true).open(path.join(LOCK))?;
        match lock.try_lock() {
            Ok(()) => {
                make_private(&path)?;
                Ok(Self { path, _lock: lock })
            }
            Err(TryLockError::WouldBlock) => Err(FolderError::InUse),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    /// Moves damaged data out of the way, and returns where to. Nothing is deleted.
    pub fn set_aside(&self, damage: Damage) -> io::Result<PathBuf> {
        let place = self.asides().find(|place| !place.exists()).expect("some number is free");
        private::create_dir(&place)?;
        let parts: &[&str] = if damage == Damage::Journal { &[TABLE, JOURNAL] } else { &[TABLE] };
        for part in parts.iter().filter(|part| self.path.join(part).exists()) {
            fs::rename(self.path.join(part), place.join(part))?;
        }
        sync_folder(&self.path)?;
        Ok(place)
    }

    /// Keeps the journal and the table as they are now, and returns where. That takes little space,
    /// since the table's files never change, and are linked rather than copied.
    pub fn keep_before_salvage(&self) -> io::Result<PathBuf> {
        let mut places = (1..).map(|number| self.path.join(format!("before-salvage-{number}")));
        let place = places.find(|place| !place.exists()).expect("some number is free");
        for part in [JOURNAL, TABLE].into_iter().filter(|part| self.path.join(part).exists()) {
            keep(&self.path.join(part), &place.join(part))?;
        }
        sync_folder(&self.path)?;
        Ok(place)
    }

    /// Whether a journal was ever set aside, which shows that the node has had a cluster.
    pub fn has_damaged_journal(&self) -> bool {
        self.asides().take_while(|place| place.exists()).any(|place| place.join(JOURNAL).exists())
    }

    fn asides(&self) -> impl Iterator<Item = PathBuf> {
        (1..).map(|number| self.path.join(format!("damaged-{number}")))
    }

    /// The journal's files.
    pub fn journal(&self) -> io::Result<Arc<dyn Folder>> {
        Ok(Arc::new(Directory::new(self.path.join(JOURNAL))?))
    }

    pub(super) fn search(&self) -> PathBuf {
        self.path.join(SEARCH)
    }

    pub(super) fn table(&self) -> PathBuf {
        self.path.join(TABLE)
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
    let mut is_shared = path.metadata()?.permissions().mode() & STICKY != 0;
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        match entry.file_name().to_str() {
            Some(name) if is_own(name) => {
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

/// Whether Pawl gives an entry this name. The nodes of `pawl dev` are `n0`, `n1` and so on.
fn is_own(name: &str) -> bool {
    let is_numbered =
        |prefix| name.strip_prefix(prefix).is_some_and(|it| it.parse::<u32>().is_ok());
    [JOURNAL, TABLE, SEARCH, LOCK].contains(&name)
        || ["damaged-", "before-salvage-", "n"].into_iter().any(is_numbered)
}

fn keep(from: &Path, to: &Path) -> io::Result<()> {
    private::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let (from, to) = entry.map(|entry| (entry.path(), to.join(entry.file_name())))?;
        if from.is_dir() {
            keep(&from, &to)?;
        } else if from.extension().is_some_and(|extension| extension == "rows") {
            fs::hard_link(&from, &to)?;
        } else {
            fs::copy(&from, &to)?;
            File::open(&to)?.sync_all()?;
        }
    }
    sync_folder(to)?;
    to.parent().map_or(Ok(()), sync_folder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_kept_before_a_salvage_outlasts_every_later_change() {
        let path = tempfile::tempdir().unwrap();
        let folder = DataFolder::lock(path.path()).unwrap();
        let names = ["journal/1.segment", "table/manifest-1", "table/1.rows"];
        for name in names {
            fs::create_dir_all(path.path().join(name).parent().unwrap()).unwrap();
            fs::write(path.path().join(name), name).unwrap();
        }
        let kept = folder.keep_before_salvage().unwrap();
        names[..2].iter().for_each(|name| fs::write(path.path().join(name), "").unwrap());
        fs::remove_file(path.path().join(names[2])).unwrap();
        assert_eq!(names.map(|name| fs::read_to_string(kept.join(name)).unwrap()), names);
    }
}
