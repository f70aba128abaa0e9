//! Files and directories, each with what has been synced and what a power cut may lose.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};

use rand::RngExt;

use crate::Rng;

/// A state, and the changes to it that are not durable yet.
#[derive(Debug)]
pub(super) struct Volatile<S: VolatileState> {
    pub current: S,
    pub synced: S,
    pending: VecDeque<S::Change>,
    /// How many changes are no longer pending.
    resolved_count: usize,
}

pub(super) trait VolatileState: Clone + Default {
    type Change: std::fmt::Debug;

    fn apply(&mut self, change: &Self::Change);

    /// What a power cut makes of a change that reaches the disk.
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

    /// How many changes there have been. A sync covers those before its start.
    pub fn change_count(&self) -> usize {
        self.resolved_count + self.pending.len()
    }

    pub fn sync(&mut self, change_count: usize) {
        while self.resolved_count < change_count
            && let Some(change) = self.pending.pop_front()
        {
            self.synced.apply(&change);
            self.resolved_count += 1;
        }
    }

    /// Each unsynced change is lost, torn or kept, whatever becomes of the others.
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

    fn tear(change: FileChange, rng: &mut Rng) -> FileChange {
        let FileChange::Write(offset, mut bytes) = change else { return change };
        let at = rng.random_range(0..=bytes.len());
        match rng.random() {
            true => FileChange::Write(offset + at, bytes.split_off(at)),
            false => FileChange::Write(offset, bytes[..at].to_vec()),
        }
    }
}

/// A file, whatever its names.
#[derive(Debug, Default)]
pub(super) struct Inode {
    pub bytes: Volatile<Vec<u8>>,
    /// The pages that cannot be read until they are written again.
    pub bad_pages: BTreeSet<usize>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct SharedInode(Arc<Mutex<Inode>>);

impl SharedInode {
    pub fn durable(bytes: Vec<u8>, bad_pages: BTreeSet<usize>) -> Self {
        Self(Arc::new(Mutex::new(Inode { bytes: Volatile::durable(bytes), bad_pages })))
    }

    pub fn lock(&self) -> MutexGuard<'_, Inode> {
        self.0.lock().expect("nothing panics on the disk")
    }
}

pub(super) type DirectoryEntries = BTreeMap<String, SharedInode>;

/// A rename does both in one step.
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
