//! Watches the free space. It has a task of its own, since the others can be busy for long.

use std::io;
use std::sync::Arc;

use super::{DiskEvent, PollTimer, next_poll};
use crate::limits::DISK_RESERVE_BYTES;
use crate::storage::journal::JournalFiles;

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
            let status = if is_low { "is nearly full" } else { "has room again" };
            tracing::warn!(free_bytes, "the disk {status}");
            report(DiskEvent::Space { is_low });
        }
        next_poll(&mut timer).await?;
    }
}
