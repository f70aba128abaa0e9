//! Where the bytes of a segment are: in a file, or in memory until the disk has room.

use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pawl_search::{File, OwnedBytes};

use super::files::Files;
use super::space::Reservation;

/// A file that is removed when the last view has let go of it, unless it is kept for the next start.
pub(super) struct SegmentFile {
    name: String,
    size_bytes: usize,
    files: Files,
    is_kept: AtomicBool,
    is_damage_reported: AtomicBool,
}

impl SegmentFile {
    /// It is not kept at first.
    pub fn new(name: String, size_bytes: usize, files: &Files) -> Self {
        Self {
            name,
            size_bytes,
            files: files.clone(),
            is_kept: false.into(),
            is_damage_reported: false.into(),
        }
    }

    pub fn set_kept(&self, is_kept: bool) {
        self.is_kept.store(is_kept, Relaxed);
    }
}

impl File for SegmentFile {
    fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    fn read(&self, range: Range<usize>) -> io::Result<OwnedBytes> {
        self.files.all.shelf.read_range(&self.name, range).map(OwnedBytes::new)
    }

    fn report_damage(&self, reason: &str) {
        if !self.is_damage_reported.swap(true, Relaxed) {
            self.files.all.report_damage(&self.name, reason);
            self.files.on_damage.notify_one();
        }
    }
}

impl Drop for SegmentFile {
    /// This may run on the node's main thread, which must not wait for a disk. A file that stays is
    /// found to be of no use at the next start.
    fn drop(&mut self) {
        if !*self.is_kept.get_mut() {
            let shelf = self.files.all.shelf.clone();
            let name = std::mem::take(&mut self.name);
            self.files.all.removing.start_job(move || drop(shelf.remove(&name)));
        }
    }
}

/// A segment that the disk had no room for.
pub(super) struct Unwritten {
    pub bytes: OwnedBytes,
    pub _reservation: Reservation,
}

impl File for Unwritten {
    fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    fn read(&self, range: Range<usize>) -> io::Result<OwnedBytes> {
        Ok(self.bytes.slice(range))
    }

    fn is_in_memory(&self) -> bool {
        true
    }
}
