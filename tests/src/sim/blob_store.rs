//! The simulated store of a node's search files, which are never synced, and can be damaged or run
//! out of space.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use pawl_cluster::host::BlobStore;
use pawl_cluster::search::ChunkedBytes;
use rand::seq::IteratorRandom;
use rand::{RngExt, SeedableRng};

use crate::Rng;

const BLOCK_BYTES: usize = 4 << 10;

/// A kind of damage to a search file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlobDamage {
    /// One bit is flipped.
    BitFlip,
    /// One block reads as zeros.
    ZeroBlock,
    /// The file is truncated.
    Truncate,
    /// The file is removed.
    Remove,
    /// Every read of the file fails.
    Unreadable,
}

impl BlobDamage {
    /// Every kind of damage.
    pub const ALL: [Self; 5] =
        [Self::BitFlip, Self::ZeroBlock, Self::Truncate, Self::Remove, Self::Unreadable];
}

#[derive(Debug)]
struct Blob {
    bytes: Vec<u8>,
    is_readable: bool,
}

#[derive(Debug)]
struct BlobStoreState {
    files: BTreeMap<String, Blob>,
    rng: Rng,
    capacity_bytes: u64,
    /// Whether writes fail regardless of the free space, as they do under a quota.
    rejects_writes: bool,
    write_count: u64,
}

/// One node's search files, which outlive the node's crashes. Clones refer to the same files.
#[derive(Clone, Debug)]
pub struct SimBlobStore(Arc<Mutex<BlobStoreState>>);

impl SimBlobStore {
    pub(super) fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(BlobStoreState {
            files: BTreeMap::new(),
            rng: Rng::seed_from_u64(seed),
            capacity_bytes: u64::MAX,
            rejects_writes: false,
            write_count: 0,
        })))
    }

    /// Truncates about a third of the files. Search files are never synced, so a power cut can
    /// affect any of them.
    pub(super) fn lose_power(&self) {
        let BlobStoreState { files, rng, .. } = &mut *self.state();
        for Blob { bytes, .. } in files.values_mut() {
            if rng.random_ratio(1, 3) {
                bytes.truncate(rng.random_range(0..=bytes.len()));
            }
        }
    }

    /// Damages up to three random files in random ways. Returns `false` if there are no files.
    pub(super) fn damage_some(&self) -> bool {
        let chosen: Vec<(String, BlobDamage)> = {
            let BlobStoreState { files, rng, .. } = &mut *self.state();
            let count = rng.random_range(1..=3);
            let names = files.keys().cloned().sample(rng, count).into_iter();
            names
                .map(|name| (name, BlobDamage::ALL[rng.random_range(0..BlobDamage::ALL.len())]))
                .collect()
        };
        chosen.iter().for_each(|(name, damage)| self.damage(name, *damage));
        !chosen.is_empty()
    }

    /// Damages a file at a random offset.
    pub fn damage(&self, name: &str, damage: BlobDamage) {
        let BlobStoreState { files, rng, .. } = &mut *self.state();
        let file = files.get_mut(name).expect("the file exists");
        let at = rng.random_range(0..file.bytes.len().max(1));
        match damage {
            BlobDamage::BitFlip => {
                file.bytes.iter_mut().skip(at).take(1).for_each(|it| *it ^= 1 << (at % 8))
            }
            BlobDamage::ZeroBlock => file
                .bytes
                .chunks_mut(BLOCK_BYTES)
                .skip(at / BLOCK_BYTES)
                .take(1)
                .for_each(|it| it.fill(0)),
            BlobDamage::Truncate => file.bytes.truncate(at),
            BlobDamage::Remove => drop(files.remove(name)),
            BlobDamage::Unreadable => file.is_readable = false,
        }
    }

    /// Makes the disk full, or frees it. A full disk always fails writes, but only half of the time
    /// does it also report that no space is free.
    pub(super) fn set_full(&self, is_full: bool) {
        let state = &mut *self.state();
        state.rejects_writes = is_full;
        state.capacity_bytes = if is_full && state.rng.random() { 0 } else { u64::MAX };
    }

    /// Sets the total size that the files may have.
    pub fn set_capacity(&self, bytes: u64) {
        self.state().capacity_bytes = bytes;
    }

    /// Makes writes fail as out of space, however much free space the store reports.
    pub fn reject_writes(&self, rejects: bool) {
        self.state().rejects_writes = rejects;
    }

    /// The number of files that have been written.
    pub fn write_count(&self) -> u64 {
        self.state().write_count
    }

    /// The total size of the files.
    pub fn used_bytes(&self) -> u64 {
        self.state().files.values().map(|file| file.bytes.len() as u64).sum()
    }

    fn with_file<T>(&self, name: &str, read: impl FnOnce(&[u8]) -> Option<T>) -> io::Result<T> {
        let state = self.state();
        let file = state.files.get(name).ok_or(io::ErrorKind::NotFound)?;
        if !file.is_readable {
            return Err(io::Error::other("the simulated read failed"));
        }
        read(&file.bytes).ok_or(io::ErrorKind::UnexpectedEof.into())
    }

    fn state(&self) -> MutexGuard<'_, BlobStoreState> {
        self.0.lock().expect("the blob store's mutex is not poisoned")
    }
}

impl BlobStore for SimBlobStore {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.state().files.keys().cloned().collect())
    }

    fn size_bytes(&self, name: &str) -> io::Result<usize> {
        self.with_file(name, |bytes| Some(bytes.len()))
    }

    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        self.with_file(name, |bytes| Some(bytes.to_vec()))
    }

    fn read_range(&self, name: &str, range: Range<usize>) -> io::Result<Vec<u8>> {
        self.with_file(name, |bytes| bytes.get(range).map(<[u8]>::to_vec))
    }

    fn write(&self, name: &str, bytes: ChunkedBytes) -> io::Result<()> {
        if self.state().rejects_writes || self.free_bytes()? < bytes.size_bytes() as u64 {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let file = Blob { bytes: bytes.to_contiguous()?.to_vec(), is_readable: true };
        self.state().write_count += 1;
        let is_new = self.state().files.insert(name.into(), file).is_none();
        assert!(is_new, "a search file is never overwritten");
        Ok(())
    }

    fn free_bytes(&self) -> io::Result<u64> {
        let used_bytes = self.used_bytes();
        Ok(self.state().capacity_bytes.saturating_sub(used_bytes))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.state().files.remove(name).map(drop).ok_or(io::ErrorKind::NotFound.into())
    }
}
