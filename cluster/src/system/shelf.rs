//! The search files, in a folder, mapped into memory.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use pawl_search::{OwnedBytes, Pieces};
use tantivy::Directory;
use tantivy::directory::MmapDirectory;

use crate::host::Shelf;

/// Linux caches a file in pieces as large as its writes, and maps a whole piece when a byte of it is
/// read. After one large write, merely opening a segment would make 2 MiB of it resident.
const WRITE_BYTES: usize = 64 << 10;

/// It may be deleted at any time.
#[derive(Debug)]
pub struct SearchFiles(pub PathBuf);

impl Shelf for SearchFiles {
    fn list(&self) -> io::Result<Vec<String>> {
        fs::create_dir_all(&self.0)?;
        fs::read_dir(&self.0)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect()
    }

    fn read(&self, name: &str) -> io::Result<OwnedBytes> {
        let folder = MmapDirectory::open(&self.0).map_err(io::Error::other)?;
        folder.open_read(Path::new(name)).map_err(io::Error::other)?.read_bytes()
    }

    /// A file is never written over, since a search may have it mapped.
    fn write(&self, name: &str, bytes: &Pieces) -> io::Result<()> {
        fs::create_dir_all(&self.0)?;
        let mut file = fs::File::create_new(self.0.join(name))?;
        let mut chunks = bytes.slices().flat_map(|piece| piece.chunks(WRITE_BYTES));
        chunks.try_for_each(|chunk| file.write_all(chunk))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.0.join(name))
    }
}
