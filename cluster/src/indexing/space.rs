//! Decides whether there is room for a new segment, on the disk or else in memory.
//!
//! A node rejects documents once less than [`DISK_RESERVE_BYTES`] is free. The journal and the table
//! need that reserve too, so how far a segment may go into it depends on its [`WritePriority`].

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use pawl_search::limits::MAX_MERGED_SEGMENT_BYTES;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::Shared;
use crate::host::BlobStore;
use crate::limits::DISK_RESERVE_BYTES;
use crate::timing::SEARCH_SPACE_CHECK_INTERVAL;

/// Why a segment is made. Each may use more room than the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum WritePriority {
    /// No search waits for it. It stays clear of the reserve, so it never makes a node reject writes.
    Background,
    /// It replaces files of about its own size.
    Merge,
    /// A search waits for it, or it replaces segments that are in memory.
    Urgent,
    /// It replaces a larger file. If it goes to memory, it makes room even on a disk that has none.
    Reclaim,
}

impl WritePriority {
    /// The disk space that must be left after it.
    fn min_free_bytes(self) -> u64 {
        match self {
            Self::Background => DISK_RESERVE_BYTES + DISK_RESERVE_BYTES / 16,
            Self::Merge | Self::Urgent => DISK_RESERVE_BYTES / 2,
            Self::Reclaim => DISK_RESERVE_BYTES / 4,
        }
    }
}

/// A segment was not kept.
pub(super) struct OutOfSpace {
    pub bytes: usize,
    pub reason: String,
}

/// Bytes that count towards a total until this is dropped.
pub(super) struct SpaceReservation {
    total: Arc<AtomicUsize>,
    bytes: usize,
}

impl SpaceReservation {
    /// There is none unless the total with it `fits`.
    pub fn new(
        total: &Arc<AtomicUsize>,
        bytes: usize,
        fits: impl Fn(usize) -> bool,
    ) -> Option<Self> {
        let add = |total: usize| Some(total + bytes).filter(|total| fits(*total));
        total.fetch_update(Relaxed, Relaxed, add).ok()?;
        Some(Self { total: total.clone(), bytes })
    }
}

impl Drop for SpaceReservation {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Relaxed);
    }
}

pub(super) struct SpaceTracker {
    blob_store: Arc<dyn BlobStore>,
    /// As it was last measured.
    free_bytes: AtomicU64,
    /// Of the files that are being written.
    writing_bytes: Arc<AtomicUsize>,
    unwritten_bytes: Arc<AtomicUsize>,
    max_unwritten_bytes: usize,
    became_low: Notify,
}

impl SpaceTracker {
    pub fn new(blob_store: Arc<dyn BlobStore>, max_unwritten_bytes: usize) -> Self {
        Self {
            blob_store,
            free_bytes: u64::MAX.into(),
            writing_bytes: Arc::default(),
            unwritten_bytes: Arc::default(),
            max_unwritten_bytes,
            became_low: Notify::new(),
        }
    }

    /// Whether the node rejects documents, or is close to that.
    pub fn is_low(&self) -> bool {
        !self.fits_disk(WritePriority::Background, 0)
    }

    /// Ends the next time that this begins.
    pub async fn became_low(&self) {
        self.became_low.notified().await;
    }

    /// Whether a reservation is likely to succeed. This does not touch the disk.
    pub fn has_space(&self, priority: WritePriority, bytes: usize) -> bool {
        self.fits_disk(priority, self.writing_bytes.load(Relaxed) + bytes)
            || self.fits_memory(priority, self.unwritten_bytes.load(Relaxed) + bytes)
    }

    /// Measures the disk, which blocks. The result is to be held until the file is written.
    pub fn reserve_disk(&self, priority: WritePriority, bytes: usize) -> Option<SpaceReservation> {
        self.measure();
        SpaceReservation::new(&self.writing_bytes, bytes, |total| self.fits_disk(priority, total))
    }

    /// The result is to be held for as long as the segment.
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
        self.free_bytes.load(Relaxed) >= priority.min_free_bytes() + bytes as u64
    }

    fn fits_memory(&self, priority: WritePriority, bytes: usize) -> bool {
        match priority {
            WritePriority::Background | WritePriority::Merge => false,
            WritePriority::Urgent => bytes <= self.max_unwritten_bytes,
            WritePriority::Reclaim => bytes <= self.max_unwritten_bytes + MAX_MERGED_SEGMENT_BYTES,
        }
    }

    /// If the disk does not say, the next write finds out.
    fn measure(&self) {
        let free_bytes = self.blob_store.free_bytes().unwrap_or(u64::MAX);
        let was_low = self.is_low();
        self.free_bytes.store(free_bytes, Relaxed);
        if self.is_low() && !was_low {
            self.became_low.notify_waiters();
        }
    }
}

/// Keeps the measurement fresh while nothing is written. It never ends.
pub(super) async fn monitor(shared: Arc<Shared>) {
    loop {
        let storage = shared.storage.clone();
        let measured = shared.index_pool.run(move || {
            storage.space.measure();
            Ok(())
        });
        measured.await.ok();
        sleep(SEARCH_SPACE_CHECK_INTERVAL).await;
    }
}
