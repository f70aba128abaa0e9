//! Tracks which changes to a file or directory are durable, and which a power cut may lose.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};

use rand::RngExt;

use crate::Rng;

/// The content of a file or directory, and the changes to it that are not durable yet.
#[derive(Debug)]
pub(super) struct Volatile<S: VolatileState> {
    /// What reads see: `synced` with every pending change applied.
    pub current: S,
    /// What is certain to survive a power cut.
    pub synced: S,
    pending: VecDeque<S::Change>,
    /// The number of changes that are no longer pending.
    resolved_count: usize,
}

pub(super) trait VolatileState: Clone + Default {
    type Change: std::fmt::Debug;

    fn apply(&mut self, change: &Self::Change);

    /// Returns the portion of `change` that reaches the disk if a power cut interrupts it.
    fn tear(change: Self::Change, rng: &mut Rng) -> Self::Change;
}

impl<S: VolatileState> Default for Volatile<S> {
    fn default() -> Self {
        Self::durable(S::default())
    }
}

impl<S: VolatileState> Volatile<S> {
    pub fn durable(state: S) -> Self {
        Self { current: state.clone(), synced: state, pending: VecDeque::new(), resolved_count: 0 }
    }

    pub fn change(&mut self, change: S::Change) {
        self.current.apply(&change);
        self.pending.push_back(change);
    }

    /// The number of changes so far. A sync reads this when it starts, because it makes only the
    /// earlier changes durable.
    pub fn change_count(&self) -> usize {
        self.resolved_count + self.pending.len()
    }

    /// Makes the first `change_count` changes durable.
    pub fn sync(&mut self, change_count: usize) {
        while self.resolved_count < change_count
            && let Some(change) = self.pending.pop_front()
        {
            self.synced.apply(&change);
            self.resolved_count += 1;
        }
    }

    /// Loses, tears or keeps each unsynced change, independently of the others. A later write can
    /// therefore survive an earlier one, as on a disk that reorders writes.
    pub fn lose_power(&mut self, rng: &mut Rng) {
        self.resolved_count = self.change_count();
        for change in self.pending.drain(..) {
            match rng.random_range(0..4) {
                0 | 1 => {}
                2 => self.synced.apply(&S::tear(change, rng)),
                _ => self.synced.apply(&change),
            }
        }
        self.current = self.synced.clone();
    }
}

#[derive(Debug)]
pub(super) enum FileChange {
    Write(usize, Vec<u8>),
    Truncate(usize),
}

impl VolatileState for Vec<u8> {
    type Change = FileChange;

    fn apply(&mut self, change: &FileChange) {
        match change {
            FileChange::Write(offset, bytes) => {
                self.resize(self.len().max(offset + bytes.len()), 0);
                self[*offset..offset + bytes.len()].copy_from_slice(bytes);
            }
            FileChange::Truncate(length) => self.resize(*length, 0),
        }
    }

    /// Keeps either a prefix or a suffix of a write.
    fn tear(change: FileChange, rng: &mut Rng) -> FileChange {
        let FileChange::Write(offset, mut bytes) = change else { return change };
        let at = rng.random_range(0..=bytes.len());
        match rng.random() {
            true => FileChange::Write(offset + at, bytes.split_off(at)),
            false => FileChange::Write(offset, bytes[..at].to_vec()),
        }
    }
}

/// A file's content, independent of its name.
#[derive(Debug, Default)]
pub(super) struct Inode {
    pub bytes: Volatile<Vec<u8>>,
    /// The pages that cannot be read until they are written again.
    pub bad_pages: BTreeSet<usize>,
    /// If set, reads return this content until the file is evicted, and so miss later damage.
    pub page_cache: Option<Vec<u8>>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct SharedInode(Arc<Mutex<Inode>>);

impl SharedInode {
    pub fn durable(bytes: Vec<u8>, bad_pages: BTreeSet<usize>) -> Self {
        let inode = Inode { bytes: Volatile::durable(bytes), bad_pages, ..Inode::default() };
        Self(Arc::new(inode.into()))
    }

    pub fn lock(&self) -> MutexGuard<'_, Inode> {
        self.0.lock().expect("the inode's mutex is not poisoned")
    }
}

pub(super) type DirectoryEntries = BTreeMap<String, SharedInode>;

/// An atomic change to a directory. A rename removes one name and adds another.
#[derive(Debug)]
pub(super) struct DirectoryChange {
    pub removed: Option<String>,
    pub added: Option<(String, SharedInode)>,
}

impl VolatileState for DirectoryEntries {
    type Change = DirectoryChange;

    fn apply(&mut self, DirectoryChange { removed, added }: &DirectoryChange) {
        removed.iter().for_each(|name| drop(self.remove(name)));
        self.extend(added.clone());
    }

    fn tear(change: DirectoryChange, _: &mut Rng) -> DirectoryChange {
        change
    }
}
