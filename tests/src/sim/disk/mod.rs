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

use pawl_cluster::storage::Folder;
use rand::{RngExt, SeedableRng};

use self::calls::SimFolder;
use self::volatile::{Names, SharedInode, Volatile};
use super::shelf::SimShelf;
use crate::Rng;

const PAGE_BYTES: usize = 4096;

/// One of a node's two folders.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is what its name says")]
pub enum Part {
    Journal,
    Table,
}

/// How long a disk's syncs take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Speed {
    /// No longer than its plan says.
    Normal,
    /// So much longer.
    Slow(Duration),
    /// Until its speed is set again.
    Hung,
}

/// What a disk can do to a file, at some byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harm {
    /// One bit changes.
    Flip,
    /// The page holds zeros.
    Zero,
    /// The page cannot be read.
    BadSector,
    /// The file ends there.
    Truncate,
    /// The file is gone.
    Remove,
}

/// What a disk had made durable at some moment.
#[derive(Clone, Debug)]
pub struct Image([BTreeMap<String, Vec<u8>>; 2]);

#[derive(Debug)]
struct Device {
    folders: [Volatile<Names>; 2],
    shelf: SimShelf,
    rng: Rng,
    max_latency_ms: u64,
    speed: Speed,
    capacity_bytes: Option<u64>,
    fails_next_sync: bool,
    /// The calls so far that change something, syncs included.
    calls: u64,
    calls_until_power_cut: Option<u64>,
    garbled_text: Option<&'static [u8]>,
}

impl Device {
    fn folder(&mut self, part: Part) -> &mut Volatile<Names> {
        &mut self.folders[part as usize]
    }

    fn used_bytes(&self) -> u64 {
        let files = self.folders.iter().flat_map(|folder| folder.current.values());
        files.map(|inode| inode.lock().bytes.current.len() as u64).sum()
    }

    fn free_bytes(&self) -> u64 {
        self.capacity_bytes.map_or(u64::MAX, |bytes| bytes.saturating_sub(self.used_bytes()))
    }
}

/// One node's disk. It outlives the node's crashes.
#[derive(Clone, Debug)]
pub struct Disk(Arc<Mutex<Device>>);

impl Disk {
    /// An empty disk whose syncs take up to `max_latency_ms`, and now and then ten times that.
    pub fn new(seed: u64, max_latency_ms: u64) -> Self {
        Self(Arc::new(Mutex::new(Device {
            folders: Default::default(),
            shelf: SimShelf::new(seed),
            rng: Rng::seed_from_u64(seed),
            max_latency_ms,
            speed: Speed::Normal,
            capacity_bytes: None,
            fails_next_sync: false,
            calls: 0,
            calls_until_power_cut: None,
            garbled_text: None,
        })))
    }

    /// A folder on it.
    pub fn folder(&self, part: Part) -> Arc<dyn Folder> {
        Arc::new(SimFolder { disk: self.clone(), part })
    }

    /// Its search files.
    pub fn shelf(&self) -> SimShelf {
        self.device().shelf.clone()
    }

    /// How long the next operation takes.
    pub(super) fn latency(&self) -> Duration {
        let disk = &mut *self.device();
        let factor = if disk.rng.random_ratio(1, 50) { 10 } else { 1 };
        Duration::from_millis(disk.rng.random_range(0..=disk.max_latency_ms * factor))
    }

    /// Loses or tears what is not synced. The disk works again afterwards.
    pub fn lose_power(&self) {
        let Device { folders, shelf, rng, calls_until_power_cut, .. } = &mut *self.device();
        *calls_until_power_cut = None;
        shelf.lose_power();
        for folder in folders {
            folder.lose_power(rng);
            folder.current.values().for_each(|inode| inode.lock().bytes.lose_power(rng));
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
    pub fn set_speed(&self, speed: Speed) {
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
    pub fn files(&self, part: Part) -> BTreeMap<String, Vec<u8>> {
        let mut device = self.device();
        let folder = device.folder(part);
        let durable = folder.synced.iter().filter(|(name, _)| folder.current.contains_key(*name));
        durable.map(|(name, inode)| (name.clone(), inode.lock().bytes.synced.clone())).collect()
    }

    /// Damages a file that exists, at a byte that it has.
    pub fn harm(&self, part: Part, name: &str, at: usize, harm: Harm) {
        let mut device = self.device();
        let folder = device.folder(part);
        let inode = folder.current[name].clone();
        let inode = &mut *inode.lock();
        for bytes in [&mut inode.bytes.current, &mut inode.bytes.synced] {
            match harm {
                Harm::Flip => bytes.iter_mut().skip(at).take(1).for_each(|it| *it ^= 1 << (at % 8)),
                Harm::Zero => bytes
                    .chunks_mut(PAGE_BYTES)
                    .skip(at / PAGE_BYTES)
                    .take(1)
                    .for_each(|it| it.fill(0)),
                Harm::Truncate => bytes.truncate(at),
                Harm::BadSector => drop(inode.bad_pages.insert(at / PAGE_BYTES)),
                Harm::Remove => drop((folder.current.remove(name), folder.synced.remove(name))),
            }
        }
    }

    /// Flips a bit wherever a file in a folder has this text, and returns in how many files.
    pub fn flip_text(&self, part: Part, text: &str) -> usize {
        let found =
            |(name, bytes): (String, Vec<u8>)| Some((name, position(&bytes, text.as_bytes())?));
        let places: Vec<_> = self.files(part).into_iter().filter_map(found).collect();
        places.iter().for_each(|(name, at)| self.harm(part, name, *at, Harm::Flip));
        places.len()
    }

    /// What a power cut would leave at the least.
    pub fn image(&self) -> Image {
        let durable = |(name, inode): (&String, &SharedInode)| {
            (name.clone(), inode.lock().bytes.synced.clone())
        };
        Image(
            self.device()
                .folders
                .each_ref()
                .map(|folder| folder.synced.iter().map(durable).collect()),
        )
    }

    /// Takes a folder back to an image, as if every sync since had been acknowledged and not done.
    pub fn roll_back(&self, part: Part, image: &Image) {
        let file = |(name, bytes): (&String, &Vec<u8>)| {
            (name.clone(), SharedInode::durable(bytes.clone(), Default::default()))
        };
        *self.device().folder(part) =
            Volatile::durable(image.0[part as usize].iter().map(file).collect());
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
        let folder =
            |folder: &Volatile<Names>| Volatile::durable(folder.current.iter().map(file).collect());
        let duplicate = Self::new(seed, 0);
        duplicate.device().folders = self.device().folders.each_ref().map(folder);
        duplicate
    }

    pub(super) fn wipe(&self) {
        self.device().folders = Default::default();
    }

    fn device(&self) -> MutexGuard<'_, Device> {
        self.0.lock().expect("nothing panics on the disk")
    }
}

fn position(bytes: &[u8], text: &[u8]) -> Option<usize> {
    bytes.windows(text.len()).position(|window| window == text)
}
