//! Decides whether there is space for a new segment, on disk or else in memory.
//!
//! A node rejects new documents once less than [`DISK_RESERVE_BYTES`] is free. The journal and the
//! table need that reserve too, so how much of it a segment may use depends on the segment's
//! [`WritePriority`].

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use tokio::sync::Notify;
use tokio::time::sleep;

use super::Shared;
use crate::host::BlobStore;
use crate::limits::{DISK_RESERVE_BYTES, Sizes};
use crate::timing::SEARCH_SPACE_CHECK_INTERVAL;

/// Why a segment is written. Each priority may use more space than the one before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum WritePriority {
    /// No search is waiting for the segment. It stays clear of the reserve, so it never causes the
    /// node to reject writes.
    Background,
    /// The segment replaces files of about its own size.
    Merge,
    /// A search is waiting for the segment, or it replaces segments that are in memory.
    Urgent,
    /// The segment replaces a larger file. It may be kept in memory, and so can free space even on
    /// a completely full disk.
    Reclaim,
}

impl WritePriority {
    /// The disk space that must remain free after a write of this priority.
    fn min_free_bytes(self) -> u64 {
        match self {
            Self::Background => DISK_RESERVE_BYTES + DISK_RESERVE_BYTES / 16,
            Self::Merge | Self::Urgent => DISK_RESERVE_BYTES / 2,
            Self::Reclaim => DISK_RESERVE_BYTES / 4,
        }
    }
}

/// A segment could be stored neither on disk nor in memory.
pub(super) struct OutOfSpace {
    pub bytes: usize,
    pub reason: String,
}

/// Bytes that count towards a total until this is dropped.
#[derive(Debug)]
pub(super) struct SpaceReservation {
    total: Arc<AtomicUsize>,
    bytes: usize,
}

impl SpaceReservation {
    /// Adds `bytes` to `total`, or returns `None` if `fits` rejects the new total.
    fn new(total: &Arc<AtomicUsize>, bytes: usize, fits: impl Fn(usize) -> bool) -> Option<Self> {
        let add = |total: usize| total.checked_add(bytes).filter(|total| fits(*total));
        total.fetch_update(Relaxed, Relaxed, add).ok()?;
        Some(Self { total: total.clone(), bytes })
    }
}

impl Drop for SpaceReservation {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Relaxed);
    }
}

/// A limit on memory that all copies on a node share.
pub(super) struct ByteBudget {
    used_bytes: Arc<AtomicUsize>,
    max_bytes: usize,
}

impl ByteBudget {
    pub fn new(max_bytes: usize) -> Self {
        Self { used_bytes: Arc::default(), max_bytes }
    }

    pub fn is_half_full(&self) -> bool {
        self.used_bytes.load(Relaxed) >= self.max_bytes / 2
    }

    pub fn reserve(&self, bytes: usize) -> Option<SpaceReservation> {
        SpaceReservation::new(&self.used_bytes, bytes, |total| total <= self.max_bytes)
    }
}

pub(super) struct SpaceTracker {
    blob_store: Arc<dyn BlobStore>,
    /// The free disk space at the last measurement.
    free_bytes: AtomicU64,
    /// The total size of the files that are being written.
    writing_bytes: Arc<AtomicUsize>,
    /// The total size of the segments that are in memory for lack of disk space.
    unwritten_bytes: Arc<AtomicUsize>,
    max_unwritten_bytes: usize,
    max_buffered_bytes: usize,
    became_low: Notify,
}

impl SpaceTracker {
    pub fn new(blob_store: Arc<dyn BlobStore>, sizes: &Sizes) -> Self {
        Self {
            blob_store,
            free_bytes: u64::MAX.into(),
            writing_bytes: Arc::default(),
            unwritten_bytes: Arc::default(),
            max_unwritten_bytes: sizes.search_unwritten_bytes,
            max_buffered_bytes: sizes.buffered_segment_bytes,
            became_low: Notify::new(),
        }
    }

    /// The largest segment that is put together in memory. A larger one goes through
    /// [temporary files](super::chunk_files), and cannot do without the disk.
    pub fn max_buffered_bytes(&self) -> usize {
        self.max_buffered_bytes
    }

    /// Whether free space is so low that the node rejects documents, or soon will.
    pub fn is_low(&self) -> bool {
        !self.fits_disk(WritePriority::Background, 0)
    }

    /// Waits until [`Self::is_low`] next changes to true.
    pub async fn became_low(&self) {
        self.became_low.notified().await;
    }

    /// Whether a reservation is likely to succeed. This does not touch the disk.
    pub fn has_space(&self, priority: WritePriority, bytes: usize) -> bool {
        self.fits_disk(priority, self.writing_bytes.load(Relaxed).saturating_add(bytes))
            || (bytes <= self.max_buffered_bytes()
                && self.fits_memory(priority, self.unwritten_bytes.load(Relaxed) + bytes))
    }

    /// Reserves disk space, after a blocking call to measure it. Hold the reservation until the
    /// file is written.
    pub fn reserve_disk(&self, priority: WritePriority, bytes: usize) -> Option<SpaceReservation> {
        self.measure();
        SpaceReservation::new(&self.writing_bytes, bytes, |total| self.fits_disk(priority, total))
    }

    /// Reserves memory for a segment. Hold the reservation for the lifetime of the segment.
    pub fn reserve_memory(
        &self,
        priority: WritePriority,
        bytes: usize,
    ) -> Option<SpaceReservation> {
        SpaceReservation::new(&self.unwritten_bytes, bytes, |total| {
            self.fits_memory(priority, total)
        })
    }

    fn fits_disk(&self, priority: WritePriority, bytes: usize) -> bool {
        self.free_bytes.load(Relaxed) >= priority.min_free_bytes().saturating_add(bytes as u64)
    }

    fn fits_memory(&self, priority: WritePriority, bytes: usize) -> bool {
        match priority {
            WritePriority::Background | WritePriority::Merge => false,
            WritePriority::Urgent => bytes <= self.max_unwritten_bytes,
            WritePriority::Reclaim => bytes <= self.max_unwritten_bytes + self.max_buffered_bytes(),
        }
    }

    /// Measures the free space. If that fails, assumes that there is enough, and leaves it to the
    /// next write to find out.
    fn measure(&self) {
        let free_bytes = self.blob_store.free_bytes().unwrap_or(u64::MAX);
        let was_low = self.is_low();
        self.free_bytes.store(free_bytes, Relaxed);
        if self.is_low() && !was_low {
            self.became_low.notify_waiters();
        }
    }
}

/// Measures the free space periodically, so that it is current while nothing is being written.
/// Never returns.
pub(super) async fn monitor(shared: Arc<Shared>) {
    loop {
        let storage = shared.storage.clone();
        let measured = shared.file_pool.run(move || {
            storage.space.measure();
            Ok(())
        });
        measured.await.ok();
        sleep(SEARCH_SPACE_CHECK_INTERVAL).await;
    }
}
