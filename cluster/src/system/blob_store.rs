//! Stores the search files in a directory.
//!
//! The files are not memory-mapped, because a read error or a truncation would then kill the
//! process. Nor are they held open: a node may have more files than file descriptors, and the
//! segment cache serves most reads.

use std::fs;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use pawl_search::ChunkedBytes;

use super::private;
use crate::host::BlobStore;

/// A directory of search files. It may be deleted at any time, and is recreated on demand.
#[derive(Debug)]
pub struct OsBlobStore(pub PathBuf);

impl BlobStore for OsBlobStore {
    fn list(&self) -> io::Result<Vec<String>> {
        private::create_dir(&self.0)?;
        fs::read_dir(&self.0)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect()
    }

    fn size_bytes(&self, name: &str) -> io::Result<usize> {
        fs::metadata(self.0.join(name))?.len().try_into().map_err(io::Error::other)
    }

    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        fs::read(self.0.join(name))
    }

    fn read_range(&self, name: &str, range: Range<usize>) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; range.len()];
        fs::File::open(self.0.join(name))?.read_exact_at(&mut bytes, range.start as u64)?;
        Ok(bytes)
    }

    /// Writes to a temporary name and then renames the file, so that a killed process does not
    /// leave a truncated file that looks damaged.
    fn write(&self, name: &str, bytes: ChunkedBytes) -> io::Result<()> {
        private::create_dir(&self.0)?;
        let partial = self.0.join(format!("{name}.partial"));
        let write = || {
            let mut file = private::create_file(&partial)?;
            bytes.into_chunks().try_for_each(|chunk| file.write_all(&chunk?))?;
            fs::rename(&partial, self.0.join(name))
        };
        write().inspect_err(|_| drop(fs::remove_file(&partial)))
    }

    fn free_bytes(&self) -> io::Result<u64> {
        let disk = rustix::fs::statvfs(&self.0)?;
        Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.0.join(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_write_leaves_nothing_behind() {
        let directory = tempfile::tempdir().unwrap();
        let blob_store = OsBlobStore(directory.path().into());
        // Renaming a file over a directory fails.
        fs::create_dir(directory.path().join("taken")).unwrap();
        assert!(blob_store.write("taken", vec![1, 2, 3].into()).is_err());
        assert_eq!(blob_store.list().unwrap(), ["taken"]);
    }
}
