//! A simulated disk and file system, on which the production journal and table run.
//!
//! Storage code is correct only if it assumes no more than a file system guarantees: a write is
//! durable once its file has been synced, and a creation, rename or removal once its directory has
//! been synced. This disk guarantees exactly that. A power cut can occur at any call. It loses,
//! tears or keeps each unsynced write, and loses or keeps each unsynced directory change,
//! independently of the others. A missing sync therefore soon shows up as lost data.
//!
//! The disk can also be slow, hung or full, fail a sync, corrupt its files, and roll back to an
//! earlier state.
//!
//! This file has the controls that tests and the nemesis use. `calls.rs` implements the storage
//! traits, and `volatile.rs` tracks what is durable.

mod calls;
mod volatile;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use pawl_cluster::storage::Directory;
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;

use self::calls::SimDirectory;
use self::volatile::{DirectoryEntries, SharedInode, Volatile};
use super::blob_store::SimBlobStore;
use crate::Rng;

const PAGE_BYTES: usize = 4096;

/// One of a node's two storage directories.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the variant names are self-explanatory")]
pub enum DirectoryKind {
    Journal,
    Table,
}

/// How long a disk's syncs or reads take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskSpeed {
    /// They take the disk's usual latency.
    Normal,
    /// They take this much longer than usual.
    Slow(Duration),
    /// They block until the speed is changed.
    Hung,
}

/// A kind of damage to a file, at some offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileDamage {
    /// One bit is flipped.
    BitFlip,
    /// The page that contains the offset is zeroed.
    ZeroPage,
    /// The page that contains the offset cannot be read until it is rewritten.
    BadSector,
    /// The file is truncated at the offset.
    Truncate,
    /// The file is removed.
    Remove,
}

/// The durable content of a disk at one moment.
#[derive(Clone, Debug)]
pub struct DiskImage([BTreeMap<String, Vec<u8>>; 2]);

#[derive(Debug)]
struct Device {
    directories: [Volatile<DirectoryEntries>; 2],
    blob_store: SimBlobStore,
    rng: Rng,
    max_latency_ms: u64,
    speed: DiskSpeed,
    read_speed: DiskSpeed,
    indexing_delay: Duration,
    /// The probability that a range of a file is in the operating system's cache.
    cache_hit_ratio: f64,
    capacity_bytes: Option<u64>,
    fails_next_sync: bool,
    /// The number of mutating calls so far, including syncs.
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

/// One node's disk, which outlives the node's crashes. Clones refer to the same disk.
#[derive(Clone, Debug)]
pub struct SimDisk(Arc<Mutex<Device>>);

impl SimDisk {
    /// Creates an empty disk whose syncs take up to `max_latency_ms`, or occasionally up to ten
    /// times as long.
    pub fn new(seed: u64, max_latency_ms: u64) -> Self {
        Self(Arc::new(Mutex::new(Device {
            directories: Default::default(),
            blob_store: SimBlobStore::new(seed),
            rng: Rng::seed_from_u64(seed),
            max_latency_ms,
            speed: DiskSpeed::Normal,
            read_speed: DiskSpeed::Normal,
            indexing_delay: Duration::ZERO,
            cache_hit_ratio: [0.0, 0.6, 0.95][(seed % 3) as usize],
            capacity_bytes: None,
            fails_next_sync: false,
            calls: 0,
            calls_until_power_cut: None,
            garbled_text: None,
        })))
    }

    /// Returns one of the disk's directories.
    pub fn directory(&self, kind: DirectoryKind) -> Arc<dyn Directory> {
        Arc::new(SimDirectory { disk: self.clone(), kind })
    }

    /// Returns the store of the node's search files.
    pub fn blob_store(&self) -> SimBlobStore {
        self.device().blob_store.clone()
    }

    /// Draws a random latency for one operation.
    pub(super) fn latency(&self) -> Duration {
        let disk = &mut *self.device();
        let factor = if disk.rng.random_ratio(1, 50) { 10 } else { 1 };
        Duration::from_millis(disk.rng.random_range(0..=disk.max_latency_ms * factor))
    }

    /// Simulates a power cut, which may lose or tear anything unsynced. The disk works again
    /// afterwards.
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

    /// Allows `calls` more mutating calls, and then fails every further one until
    /// [`lose_power`](Self::lose_power) is called. `None` cancels this.
    pub fn cut_power_after(&self, calls: Option<u64>) {
        self.device().calls_until_power_cut = calls;
    }

    /// Whether the calls that [`cut_power_after`](Self::cut_power_after) allowed are used up.
    pub fn is_power_cut(&self) -> bool {
        self.device().calls_until_power_cut == Some(0)
    }

    /// The number of mutating calls so far, including syncs.
    pub fn calls(&self) -> u64 {
        self.device().calls
    }

    /// The total size of the journal's and the table's files.
    pub fn used_bytes(&self) -> u64 {
        self.device().used_bytes()
    }

    /// Sets the capacity so that `bytes` are free for the journal and the table. `None` removes the
    /// limit.
    pub fn set_free_bytes(&self, bytes: Option<u64>) {
        let mut device = self.device();
        device.capacity_bytes = bytes.map(|bytes| device.used_bytes() + bytes);
    }

    /// Changes how long its syncs take.
    pub fn set_speed(&self, speed: DiskSpeed) {
        self.device().speed = speed;
    }

    /// Changes how long the table's prefetches take. Unless that is normal, every read needs one.
    pub fn set_read_speed(&self, speed: DiskSpeed) {
        self.device().read_speed = speed;
    }

    /// Makes each job of the threads that build search segments take this much longer.
    pub fn delay_indexing(&self, delay: Duration) {
        self.device().indexing_delay = delay;
    }

    /// The speed of the worker threads of this name.
    pub(super) fn worker_speed(&self, name: &str) -> DiskSpeed {
        match name {
            "read" => self.device().read_speed,
            "index" | "reshape" => DiskSpeed::Slow(self.device().indexing_delay),
            _ => DiskSpeed::Normal,
        }
    }

    /// Waits for as long as one operation takes at the given speed.
    pub(super) async fn wait(&self, speed: impl Fn(&Self) -> DiskSpeed) {
        let extra_latency =
            if let DiskSpeed::Slow(time) = speed(self) { time } else { Duration::ZERO };
        let latency = self.latency() + extra_latency;
        if !latency.is_zero() {
            sleep(latency).await;
        }
        while speed(self) == DiskSpeed::Hung {
            sleep(Duration::from_millis(50)).await;
        }
    }

    pub(super) fn fail_next_sync(&self, fails: bool) {
        self.device().fails_next_sync = fails;
    }

    /// Flips a bit in the result of every read that contains `text`. The stored bytes stay intact.
    pub fn garble_reads_of(&self, text: Option<&'static str>) {
        self.device().garbled_text = text.map(str::as_bytes);
    }

    /// Returns the durable content of each file in a directory.
    pub fn files(&self, kind: DirectoryKind) -> BTreeMap<String, Vec<u8>> {
        let mut device = self.device();
        let directory = device.directory(kind);
        let durable =
            directory.synced.iter().filter(|(name, _)| directory.current.contains_key(*name));
        durable.map(|(name, inode)| (name.clone(), inode.lock().bytes.synced.clone())).collect()
    }

    /// Serves the reads of a file from its present content until it is evicted, as the page cache
    /// would. The file must exist, and must not be written before the eviction.
    pub fn cache(&self, kind: DirectoryKind, name: &str) {
        let inode = self.device().directory(kind).current[name].clone();
        let inode = &mut *inode.lock();
        inode.page_cache = Some(inode.bytes.current.clone());
    }

    /// Damages a file at the offset `at`, in both its current and its durable content. The file
    /// must exist.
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

    /// Flips a bit in the first occurrence of `text` in each file of a directory. Returns the
    /// number of files that it damaged.
    pub fn flip_text(&self, kind: DirectoryKind, text: &str) -> usize {
        let found =
            |(name, bytes): (String, Vec<u8>)| Some((name, find_bytes(&bytes, text.as_bytes())?));
        let occurrences: Vec<_> = self.files(kind).into_iter().filter_map(found).collect();
        occurrences.iter().for_each(|(name, at)| self.damage(kind, name, *at, FileDamage::BitFlip));
        occurrences.len()
    }

    /// Returns the synced state, which is what a power cut would leave if it lost every unsynced
    /// change.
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

    /// Rolls a directory back to `image`, as if every later sync had been acknowledged but not
    /// performed.
    pub fn roll_back(&self, kind: DirectoryKind, image: &DiskImage) {
        let file = |(name, bytes): (&String, &Vec<u8>)| {
            (name.clone(), SharedInode::durable(bytes.clone(), Default::default()))
        };
        *self.device().directory(kind) =
            Volatile::durable(image.0[kind as usize].iter().map(file).collect());
    }

    /// Returns an independent disk with the same files, all of them durable, and with no latency.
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
        self.0.lock().expect("the disk's mutex is not poisoned")
    }
}

fn find_bytes(bytes: &[u8], text: &[u8]) -> Option<usize> {
    bytes.windows(text.len()).position(|window| window == text)
}
