//! The journal's segments as files in one folder.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use futures::FutureExt;
use futures::future::BoxFuture;

use crate::storage::Segments;

const EXTENSION: &str = ".segment";

/// Files named by their numbers.
#[derive(Debug)]
pub struct SegmentFiles {
    folder: PathBuf,
    open: Option<File>,
}

impl SegmentFiles {
    /// Uses `folder`, and makes it if need be.
    pub fn new(folder: PathBuf) -> io::Result<Self> {
        fs::create_dir_all(&folder)?;
        folder.parent().map_or(Ok(()), sync_folder)?;
        Ok(Self { folder, open: None })
    }

    fn path(&self, number: u64) -> PathBuf {
        self.folder.join(format!("{number:012}{EXTENSION}"))
    }
}

impl Segments for SegmentFiles {
    fn list(&self) -> io::Result<Vec<u64>> {
        let mut numbers = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            let name = entry?.file_name();
            numbers.extend(
                name.to_str().and_then(|it| it.strip_suffix(EXTENSION)?.parse::<u64>().ok()),
            );
        }
        numbers.sort_unstable();
        Ok(numbers)
    }

    fn read(&self, number: u64) -> io::Result<Vec<u8>> {
        fs::read(self.path(number))
    }

    fn open(&mut self, number: u64, length: u64) -> io::Result<()> {
        let file = OpenOptions::new().create(true).append(true).open(self.path(number))?;
        file.set_len(length)?;
        // What a killed process left unsynced must be durable before a frame follows it, or a
        // power cut could leave a hole that looks like damage.
        file.sync_all()?;
        self.open = Some(file);
        sync_folder(&self.folder)
    }

    fn append<'a>(&'a mut self, bytes: &'a [u8]) -> BoxFuture<'a, io::Result<()>> {
        let file = self.open.as_mut().expect("a segment is opened before it is appended to");
        std::future::ready(file.write_all(bytes).and_then(|()| file.sync_data())).boxed()
    }

    fn remove(&mut self, number: u64) -> io::Result<()> {
        fs::remove_file(self.path(number))?;
        sync_folder(&self.folder)
    }

    fn free_bytes(&self) -> io::Result<u64> {
        let disk = rustix::fs::statvfs(&self.folder)?;
        Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
    }
}

/// Makes the names in a folder durable.
pub(super) fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}
