//! The file system interface of the journal and the table. The simulator has its own
//! implementation, so it can inject disk faults under the production storage code.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use futures::future::BoxFuture;
use rustix::io::Errno;

/// The unit in which a disk loses or damages data. Redundant copies never share a page.
pub(crate) const PAGE_BYTES: usize = 4096;

/// A directory without subdirectories. A power cut may undo any change since its last sync.
pub trait Directory: Send + Sync {
    /// Returns the names of the files.
    fn list(&self) -> io::Result<Vec<String>>;

    /// Opens an existing file.
    fn open(&self, name: &str) -> io::Result<Arc<dyn File>>;

    /// Opens a file, creating it if it does not exist. An existing file is not truncated.
    fn create(&self, name: &str) -> io::Result<Arc<dyn File>>;

    /// Removes a file.
    fn remove(&self, name: &str) -> io::Result<()>;

    /// Renames a file.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;

    /// Makes all earlier creations, removals and renames durable.
    fn sync(&self) -> BoxFuture<'_, io::Result<()>>;

    /// Returns the free space on the directory's disk.
    fn free_bytes(&self) -> io::Result<u64>;
}

/// An open file. A power cut may lose or tear any write since its last sync.
pub trait File: Send + Sync {
    /// Returns the length in bytes.
    fn length(&self) -> io::Result<u64>;

    /// Reads exactly `length` bytes.
    fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>>;

    /// Like [`Self::read`], but returns `None` rather than wait for the device, or if it fails.
    fn read_if_cached(&self, offset: u64, length: usize) -> Option<Vec<u8>>;

    /// Evicts the file from the page cache, so that the next read of each byte is from the device.
    ///
    /// A part cannot be evicted reliably. Linux caches a large write in units of up to several
    /// megabytes, and keeps any unit that extends beyond the given range.
    fn evict(&self);

    /// Writes all the bytes. After an error, some of them may have been written.
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;

    /// Truncates the file to `length` bytes.
    fn truncate(&self, length: u64) -> io::Result<()>;

    /// Makes the file's contents and length durable.
    fn sync(&self) -> BoxFuture<'_, io::Result<()>>;
}

/// Whether `error` means that the disk is full, or that a quota is used up.
pub fn is_out_of_space(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

/// Returns `None` if a read failed because the data is missing or unreadable. Any other error, such
/// as running out of file descriptors, says nothing about the data and is passed on.
pub(super) fn none_if_damaged<T>(read: io::Result<T>) -> io::Result<Option<T>> {
    // File systems with checksums of their own report a mismatch with one of these.
    let is_bad_sector =
        |error| matches!(Errno::from_io_error(error), Some(Errno::IO | Errno::BADMSG));
    match &read {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::UnexpectedEof) => {
            Ok(None)
        }
        Err(error) if is_bad_sector(error) => Ok(None),
        _ => read.map(Some),
    }
}

/// Reads a whole file, substituting zeros for unreadable pages. A missing file reads as empty.
pub(super) fn read_all(directory: &dyn Directory, name: &str) -> io::Result<Vec<u8>> {
    let Some(file) = none_if_damaged(directory.open(name))? else { return Ok(Vec::new()) };
    let length = file.length()? as usize;
    if let Some(bytes) = none_if_damaged(file.read(0, length))? {
        return Ok(bytes);
    }

    // One bad sector fails the whole read. Retry page by page to recover the rest.
    let mut bytes = Vec::with_capacity(length);
    for offset in (0..length).step_by(PAGE_BYTES) {
        let page_bytes = PAGE_BYTES.min(length - offset);
        let page = none_if_damaged(file.read(offset as u64, page_bytes))?;
        bytes.extend(page.unwrap_or_else(|| vec![0; page_bytes]));
    }
    Ok(bytes)
}

/// Replaces a file's contents in place, and syncs it. The name of a new file is durable only once
/// the directory is synced too.
pub(super) async fn write_all(
    directory: &dyn Directory,
    name: &str,
    bytes: &[u8],
) -> io::Result<()> {
    let file = directory.create(name)?;
    file.write(0, bytes)?;
    file.truncate(bytes.len() as u64)?;
    file.sync().await
}

/// Removes a file. A missing file is not an error.
pub(super) fn remove_if_present(directory: &dyn Directory, name: &str) -> io::Result<()> {
    match directory.remove(name) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}
