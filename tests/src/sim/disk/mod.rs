//! A disk with a file system, on which the shipped journal and table run.
//!
//! A power cut can strike at any call, and then loses, tears or keeps each unsynced write and each
//! unsynced change of a name. The disk can also be slow, hung or full, fail a sync, damage what it
//! holds, and go back to an earlier state.

mod calls;
mod volatile;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use pawl_cluster::storage::Directory;
use rand::{RngExt, SeedableRng};

use self::calls::SimDirectory;
use self::volatile::{DirectoryEntries, SharedInode, Volatile};
use super::blob_store::SimBlobStore;
use crate::Rng;

const PAGE_BYTES: usize = 4096;

/// One of a node's two folders.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is what its name says")]
pub enum DirectoryKind {
    Journal,
    Table,
}

/// How long a disk's syncs take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyncSpeed {
    /// No longer than its plan says.
    Normal,
    /// So much longer.
    Slow(Duration),
    /// Until its speed is set again.
    Hung,
}

/// What a disk can do to a file, at some byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileDamage {
    /// One bit changes.
    BitFlip,
    /// The page holds zeros.
    ZeroPage,
    /// The page cannot be read.
    BadSector,
    /// The file ends there.
    Truncate,
    /// The file is gone.
    Remove,
}

/// What a disk had made durable at some moment.
#[derive(Clone, Debug)]
pub struct DiskImage([BTreeMap<String, Vec<u8>>; 2]);

#[derive(Debug)]
struct Device {
    directories: [Volatile<DirectoryEntries>; 2],
    blob_store: SimBlobStore,
    rng: Rng,
    max_latency_ms: u64,
    speed: SyncSpeed,
    capacity_bytes: Option<u64>,
    fails_next_sync: bool,
    /// The calls so far that change something, syncs included.
    calls: u64,
    calls_until_power_cut: Option<u64>,
    garbled_text: Option<&'static [u8]>,
}

impl Device {
    fn directory(&mut self, kind: DirectoryKind) -> &mut Volatile<DirectoryEntries> {
        &mut self.directories[kind as usize]
    }

    fn used_bytes(&self) -> u64 {
        let files = self.directories.iter().flat_map(|directory| directory.current.values());
        files.map(|inode| inode.lock().bytes.current.len() as u64).sum()
    }

    fn free_bytes(&self) -> u64 {
        self.capacity_bytes.map_or(u64::MAX, |bytes| bytes.saturating_sub(self.used_bytes()))
    }
}

/// One node's disk. It outlives the node's crashes.
#[derive(Clone, Debug)]
pub struct SimDisk(Arc<Mutex<Device>>);

impl SimDisk {
    /// An empty disk whose syncs take up to `max_latency_ms`, and now and then ten times that.
    pub fn new(seed: u64, max_latency_ms: u64) -> Self {
        Self(Arc::new(Mutex::new(Device {
            directories: Default::default(),
            blob_store: SimBlobStore::new(seed),
            rng: Rng::seed_from_u64(seed),
            max_latency_ms,
            speed: SyncSpeed::Normal,
            capacity_bytes: None,
            fails_next_sync: false,
            calls: 0,
            calls_until_power_cut: None,
            garbled_text: None,
        })))
    }

    /// A folder on it.
    pub fn directory(&self, kind: DirectoryKind) -> Arc<dyn Directory> {
        Arc::new(SimDirectory { disk: self.clone(), kind })
    }

    /// Its search files.
    pub fn blob_store(&self) -> SimBlobStore {
        self.device().blob_store.clone()
    }

    /// How long the next operation takes.
    pub(super) fn latency(&self) -> Duration {
        let disk = &mut *self.device();
        let factor = if disk.rng.random_ratio(1, 50) { 10 } else { 1 };
        Duration::from_millis(disk.rng.random_range(0..=disk.max_latency_ms * factor))
    }

    /// Loses or tears what is not synced. The disk works again afterwards.
    pub fn lose_power(&self) {
        let Device { directories, blob_store, rng, calls_until_power_cut, .. } =
            &mut *self.device();
        *calls_until_power_cut = None;
        blob_store.lose_power();
        for directory in directories {
            directory.lose_power(rng);
            directory.current.values().for_each(|inode| inode.lock().bytes.lose_power(rng));
        }
    }

    /// Makes every call that changes something fail, after so many more, until the power is lost.
    pub fn cut_power_after(&self, calls: Option<u64>) {
        self.device().calls_until_power_cut = calls;
    }

    /// Whether that has happened.
    pub fn is_power_cut(&self) -> bool {
        self.device().calls_until_power_cut == Some(0)
    }

    /// How many such calls there have been.
    pub fn calls(&self) -> u64 {
        self.device().calls
    }

    /// The size of the files of the journal and the table.
    pub fn used_bytes(&self) -> u64 {
        self.device().used_bytes()
    }

    /// Leaves so much room for the journal and the table, or with `None` any amount.
    pub fn set_free_bytes(&self, bytes: Option<u64>) {
        let mut device = self.device();
        device.capacity_bytes = bytes.map(|bytes| device.used_bytes() + bytes);
    }

    /// Changes how long its syncs take.
    pub fn set_speed(&self, speed: SyncSpeed) {
        self.device().speed = speed;
    }

    pub(super) fn fail_next_sync(&self, fails: bool) {
        self.device().fails_next_sync = fails;
    }

    /// Makes each read that covers this text return it wrongly, though it is stored as it should be.
    pub fn garble_reads_of(&self, text: Option<&'static str>) {
        self.device().garbled_text = text.map(str::as_bytes);
    }

    /// The durable content of each file in a folder.
    pub fn files(&self, kind: DirectoryKind) -> BTreeMap<String, Vec<u8>> {
        let mut device = self.device();
        let directory = device.directory(kind);
        let durable =
            directory.synced.iter().filter(|(name, _)| directory.current.contains_key(*name));
        durable.map(|(name, inode)| (name.clone(), inode.lock().bytes.synced.clone())).collect()
    }

    /// Damages a file that exists, at a byte that it has.
    pub fn damage(&self, kind: DirectoryKind, name: &str, at: usize, damage: FileDamage) {
        let mut device = self.device();
        let directory = device.directory(kind);
        let inode = directory.current[name].clone();
        let inode = &mut *inode.lock();
        for bytes in [&mut inode.bytes.current, &mut inode.bytes.synced] {
            match damage {
                FileDamage::BitFlip => {
                    bytes.iter_mut().skip(at).take(1).for_each(|it| *it ^= 1 << (at % 8))
                }
                FileDamage::ZeroPage => bytes
                    .chunks_mut(PAGE_BYTES)
                    .skip(at / PAGE_BYTES)
                    .take(1)
                    .for_each(|it| it.fill(0)),
                FileDamage::Truncate => bytes.truncate(at),
                FileDamage::BadSector => drop(inode.bad_pages.insert(at / PAGE_BYTES)),
                FileDamage::Remove => {
                    drop((directory.current.remove(name), directory.synced.remove(name)))
                }
            }
        }
    }

    /// Flips a bit wherever a file in a folder has this text, and returns in how many files.
    pub fn flip_text(&self, kind: DirectoryKind, text: &str) -> usize {
        let found =
            |(name, bytes): (String, Vec<u8>)| Some((name, find_bytes(&bytes, text.as_bytes())?));
        let occurrences: Vec<_> = self.files(kind).into_iter().filter_map(found).collect();
        occurrences.iter().for_each(|(name, at)| self.damage(kind, name, *at, FileDamage::BitFlip));
        occurrences.len()
    }

    /// What a power cut would leave at the least.
    pub fn image(&self) -> DiskImage {
        let durable = |(name, inode): (&String, &SharedInode)| {
            (name.clone(), inode.lock().bytes.synced.clone())
        };
        DiskImage(
            self.device()
                .directories
                .each_ref()
                .map(|directory| directory.synced.iter().map(durable).collect()),
        )
    }

    /// Takes a folder back to an image, as if every sync since had been acknowledged and not done.
    pub fn roll_back(&self, kind: DirectoryKind, image: &DiskImage) {
        let file = |(name, bytes): (&String, &Vec<u8>)| {
            (name.clone(), SharedInode::durable(bytes.clone(), Default::default()))
        };
        *self.device().directory(kind) =
            Volatile::durable(image.0[kind as usize].iter().map(file).collect());
    }

    /// Another disk with the same files, on which a sync takes no time.
    pub fn duplicate(&self, seed: u64) -> Self {
        let file = |(name, inode): (&String, &SharedInode)| {
            let inode = inode.lock();
            (
                name.clone(),
                SharedInode::durable(inode.bytes.current.clone(), inode.bad_pages.clone()),
            )
        };
        let directory = |directory: &Volatile<DirectoryEntries>| {
            Volatile::durable(directory.current.iter().map(file).collect())
        };
        let duplicate = Self::new(seed, 0);
        duplicate.device().directories = self.device().directories.each_ref().map(directory);
        duplicate
    }

    pub(super) fn wipe(&self) {
        self.device().directories = Default::default();
    }

    fn device(&self) -> MutexGuard<'_, Device> {
        self.0.lock().expect("nothing panics on the disk")
    }
}

fn find_bytes(bytes: &[u8], text: &[u8]) -> Option<usize> {
    bytes.windows(text.len()).position(|window| window == text)
}
