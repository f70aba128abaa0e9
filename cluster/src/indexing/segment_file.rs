//! The storage behind a segment: a file, or memory while the disk has no space for one.

use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pawl_search::{OwnedBytes, RandomAccessFile};

use super::files::CopyFiles;
use super::space::SpaceReservation;

/// A segment's file. It is removed when the last snapshot drops it, unless it is retained for the
/// next startup.
pub(super) struct SegmentFile {
    name: String,
    size_bytes: usize,
    files: CopyFiles,
    is_retained: AtomicBool,
    is_damage_reported: AtomicBool,
}

impl SegmentFile {
    /// The file is not retained initially.
    pub fn new(name: String, size_bytes: usize, files: &CopyFiles) -> Self {
        Self {
            name,
            size_bytes,
            files: files.clone(),
            is_retained: false.into(),
            is_damage_reported: false.into(),
        }
    }

    pub fn set_retained(&self, is_retained: bool) {
        self.is_retained.store(is_retained, Relaxed);
    }
}

impl RandomAccessFile for SegmentFile {
    fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    fn read(&self, range: Range<usize>) -> io::Result<OwnedBytes> {
        self.files.storage.blob_store.read_range(&self.name, range).map(OwnedBytes::new)
    }

    fn report_damage(&self, reason: &str) {
        if !self.is_damage_reported.swap(true, Relaxed) {
            self.files.storage.report_damage(&self.name, reason);
            self.files.on_damage.notify_one();
        }
    }
}

impl Drop for SegmentFile {
    fn drop(&mut self) {
        if !*self.is_retained.get_mut() {
            self.files.storage.remove_later(std::mem::take(&mut self.name));
        }
    }
}

/// A segment that is held in memory because the disk had no space for it.
pub(super) struct UnwrittenSegment {
    pub bytes: OwnedBytes,
    pub _reservation: SpaceReservation,
}

impl RandomAccessFile for UnwrittenSegment {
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
