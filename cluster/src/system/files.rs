//! The journal's segments as files in one folder.
//!
//! A sync takes half as long when the file has not grown, since only its data must be written. So
//! small appends go into zeros that were written ahead of them.

use std::fs::{self, File, OpenOptions};
use std::io::ErrorKind::{QuotaExceeded, StorageFull};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use futures::FutureExt;
use futures::future::BoxFuture;

use crate::limits::JOURNAL_PADDING_BYTES;
use crate::storage::{self, Segments};

const EXTENSION: &str = ".segment";
/// The start of a segment that is sure to hold its format.
const STAMP_BYTES: u64 = 512;

/// Files named by their numbers.
#[derive(Debug)]
pub struct SegmentFiles {
    folder: PathBuf,
    open: Option<OpenSegment>,
}

#[derive(Debug)]
struct OpenSegment {
    file: File,
    length: u64,
    /// Where the zeros end, if there are any left.
    padded_length: u64,
}

impl OpenSegment {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, self.length)?;
        self.length += bytes.len() as u64;
        // Large appends would gain little, and be written twice.
        if self.length > self.padded_length && bytes.len() <= JOURNAL_PADDING_BYTES / 16 {
            match self.file.write_all_at(&vec![0; JOURNAL_PADDING_BYTES], self.length) {
                // The append itself has found room, and may be a delete that makes more.
                Err(error) if matches!(error.kind(), StorageFull | QuotaExceeded) => {}
                padded => padded?,
            }
            self.padded_length = self.length + JOURNAL_PADDING_BYTES as u64;
        }
        self.file.sync_data()
    }

    /// Drops all that follows its length, and makes the rest durable.
    fn cut(&self) -> io::Result<()> {
        self.file.set_len(self.length)?;
        self.file.sync_all()
    }
}

impl SegmentFiles {
    /// Uses `folder`, and makes it if need be.
    pub fn new(folder: PathBuf) -> io::Result<Self> {
        fs::create_dir_all(&folder)?;
        folder.parent().map_or(Ok(()), sync_folder)?;
        Ok(Self { folder, open: None })
    }

    /// Refuses a journal that this release cannot read, and changes nothing.
    pub(super) fn check_format(&self) -> storage::Result<()> {
        for number in self.list()? {
            let mut start = Vec::new();
            File::open(self.path(number))?.take(STAMP_BYTES).read_to_end(&mut start)?;
            storage::format_of(&start)?;
        }
        Ok(())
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
        self.open.take().map_or(Ok(()), |last| last.cut())?;
        let path = self.path(number);
        let file = OpenOptions::new().create(true).truncate(false).write(true).open(path)?;
        // What a killed process left unsynced must be durable before a frame follows it, or a
        // power cut could leave a hole that looks like damage.
        self.open.insert(OpenSegment { file, length, padded_length: length }).cut()?;
        sync_folder(&self.folder)
    }

    fn append<'a>(&'a mut self, bytes: &'a [u8]) -> BoxFuture<'a, io::Result<()>> {
        let open = self.open.as_mut().expect("a segment is opened before it is appended to");
        std::future::ready(open.append(bytes)).boxed()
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
