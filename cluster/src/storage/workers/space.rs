//! The worker that monitors free disk space. It is a separate task because the other workers can be
//! busy for a long time.

use std::io;
use std::sync::Arc;

use super::{DiskEvent, PollTimer, next_poll};
use crate::limits::DISK_RESERVE_BYTES;
use crate::storage::journal::JournalFiles;

/// Reports the free space whenever it crosses [`DISK_RESERVE_BYTES`] or a power of two.
pub(crate) async fn watch_space(
    journal: Arc<JournalFiles>,
    mut timer: PollTimer,
    report: impl Fn(DiskEvent),
) -> io::Result<()> {
    let mut was_low = false;
    let mut reported = None;
    loop {
        let free_bytes = journal.free_bytes()?;
        let is_low = free_bytes < DISK_RESERVE_BYTES;
        if std::mem::replace(&mut was_low, is_low) != is_low {
            let status = if is_low { "is nearly full" } else { "has enough free space again" };
            tracing::warn!(free_bytes, "the disk {status}");
        }
        let level = (is_low, free_bytes.checked_ilog2());
        if reported.replace(level) != Some(level) {
            report(DiskEvent::Space { free_bytes });
        }
        next_poll(&mut timer).await?;
    }
}
