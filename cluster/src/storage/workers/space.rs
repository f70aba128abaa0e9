//! The worker that monitors free disk space. It is a separate task because the other workers can be
//! busy for a long time.

use std::io;
use std::sync::Arc;

use super::{DiskEvent, PollTimer, next_poll};
use crate::limits::DISK_RESERVE_BYTES;
use crate::storage::journal::JournalFiles;

/// Reports each time that the free space crosses [`DISK_RESERVE_BYTES`].
pub(crate) async fn watch_space(
    journal: Arc<JournalFiles>,
    mut timer: PollTimer,
    report: impl Fn(DiskEvent),
) -> io::Result<()> {
    let mut was_low = false;
    loop {
        let free_bytes = journal.free_bytes()?;
        let is_low = free_bytes < DISK_RESERVE_BYTES;
        if std::mem::replace(&mut was_low, is_low) != is_low {
            let status = if is_low { "is nearly full" } else { "has enough free space again" };
            tracing::warn!(free_bytes, "the disk {status}");
            report(DiskEvent::Space { is_low });
        }
        next_poll(&mut timer).await?;
    }
}
