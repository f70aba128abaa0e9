//! Implements [`Directory`] and [`File`] on the real file system.

use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use futures::FutureExt;
use futures::future::BoxFuture;

use super::private;
use crate::storage::{Directory, File};

/// A directory on the real file system. All of its methods block, including the futures of syncs,
/// so they belong on a worker thread.
#[derive(Debug)]
pub struct OsDirectory(PathBuf);

impl OsDirectory {
    /// Opens the directory at `path`, creating it if necessary.
    pub fn new(path: PathBuf) -> io::Result<Self> {
        private::create_dir(&path)?;
        path.parent().map_or(Ok(()), sync_directory)?;
        Ok(Self(path))
    }

    fn open_file(&self, name: &str, creates: bool) -> io::Result<Arc<dyn File>> {
        let mut options = private::options();
        Ok(Arc::new(options.read(true).write(true).create(creates).open(self.0.join(name))?))
    }
}

impl Directory for OsDirectory {
    fn list(&self) -> io::Result<Vec<String>> {
        let entries = fs::read_dir(&self.0)?;
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.open_file(name, false)
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.open_file(name, true)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.0.join(name))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.0.join(from), self.0.join(to))
    }

    fn sync(&self) -> BoxFuture<'_, io::Result<()>> {
        async { sync_directory(&self.0) }.boxed()
    }

    fn free_bytes(&self) -> io::Result<u64> {
        let disk = rustix::fs::statvfs(&self.0)?;
        Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
    }
}

impl File for fs::File {
    fn length(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }

    /// Only Linux can tell. Elsewhere, every block that the table has not cached is prefetched.
    fn read_if_cached(&self, offset: u64, length: usize) -> Option<Vec<u8>> {
        #[cfg(target_os = "linux")]
        {
            let mut bytes = vec![0; length];
            let buffers = &mut [io::IoSliceMut::new(&mut bytes)];
            let flags = rustix::io::ReadWriteFlags::NOWAIT;
            (rustix::io::preadv2(self, buffers, offset, flags) == Ok(length)).then_some(bytes)
        }
        #[cfg(not(target_os = "linux"))]
        {
            let _ = (offset, length);
            None
        }
    }

    /// On systems other than Linux this does nothing, and the scrubber verifies the cached pages
    /// until the system evicts them.
    fn evict(&self) {
        #[cfg(target_os = "linux")]
        rustix::fs::fadvise(self, 0, None, rustix::fs::Advice::DontNeed).ok();
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.set_len(length)
    }

    fn sync(&self) -> BoxFuture<'_, io::Result<()>> {
        async { self.sync_data() }.boxed()
    }
}

/// Makes a directory's entries durable.
pub(super) fn sync_directory(directory: &Path) -> io::Result<()> {
    fs::File::open(directory)?.sync_all()
}
