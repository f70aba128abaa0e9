//! The file system, as the journal and the table use it. The simulator has one of its own, so it
//! runs the storage code that ships.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use futures::future::BoxFuture;
use rustix::io::Errno;

/// The unit in which a disk loses or damages data. Two copies of anything never share a page.
pub(crate) const PAGE_BYTES: usize = 4096;

/// A directory without subdirectories. A power cut may undo any change to it since its last sync.
pub trait Directory: Send + Sync {
    /// The names of its files.
    fn list(&self) -> io::Result<Vec<String>>;

    /// Opens a file that exists.
    fn open(&self, name: &str) -> io::Result<Arc<dyn File>>;

    /// Opens a file, and first creates it empty if it does not exist.
    fn create(&self, name: &str) -> io::Result<Arc<dyn File>>;

    /// Removes a file.
    fn remove(&self, name: &str) -> io::Result<()>;

    /// Gives a file another name.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;

    /// Makes the names durable.
    fn sync(&self) -> BoxFuture<'_, io::Result<()>>;

    /// The free space on its disk.
    fn free_bytes(&self) -> io::Result<u64>;
}

/// An open file. A power cut may lose or tear any write since its last sync.
pub trait File: Send + Sync {
    /// Its length.
    fn length(&self) -> io::Result<u64>;

    /// Reads exactly `length` bytes.
    fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>>;

    /// Makes the next read of a range come from the device, not from the system's cache.
    fn evict(&self, offset: u64, length: usize);

    /// Writes all the bytes. After an error, some of them may have been written.
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;

    /// Cuts it to a length.
    fn truncate(&self, length: u64) -> io::Result<()>;

    /// Makes its content and length durable.
    fn sync(&self) -> BoxFuture<'_, io::Result<()>>;
}

/// Whether an error only says that the disk is full.
pub fn is_out_of_space(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

/// Turns a read that failed because the data is gone or unreadable into `None`. Any other error,
/// such as a lack of file descriptors, says nothing about the data and stays an error.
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

/// Reads a whole file, with zeros for each page that is unreadable. A missing file is empty.
pub(super) fn read_all(directory: &dyn Directory, name: &str) -> io::Result<Vec<u8>> {
    let Some(file) = none_if_damaged(directory.open(name))? else { return Ok(Vec::new()) };
    let length = file.length()? as usize;
    if let Some(bytes) = none_if_damaged(file.read(0, length))? {
        return Ok(bytes);
    }
    let mut bytes = Vec::with_capacity(length);
    for offset in (0..length).step_by(PAGE_BYTES) {
        let page_bytes = PAGE_BYTES.min(length - offset);
        let page = none_if_damaged(file.read(offset as u64, page_bytes))?;
        bytes.extend(page.unwrap_or_else(|| vec![0; page_bytes]));
    }
    Ok(bytes)
}

/// Gives a file this content, durably. Its name is durable only once the folder is synced.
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

/// Removes a file, unless it is gone already.
pub(super) fn remove_if_present(directory: &dyn Directory, name: &str) -> io::Result<()> {
    match directory.remove(name) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}
