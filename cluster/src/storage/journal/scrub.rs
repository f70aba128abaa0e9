//! Reads the journal's files in the background, and compares them with what was written.
//!
//! A running node has all that its journal means in memory and in the table. So the repair of any
//! damage is a checkpoint, which writes new files and removes the old ones.

use std::io;

use super::pair::FilePair;
use super::{FileDigest, JournalFiles};
use crate::storage::directory::none_if_damaged;
use crate::storage::lock;

const STEP_BYTES: u64 = 256 << 10;

/// One pass over the journal.
#[derive(Debug)]
pub struct JournalScrub {
    /// Each with the position of one of its two files, and what it held when the pass began.
    unchecked: Vec<(FilePair, usize, FileDigest)>,
    /// How much of the last of them has been read.
    read: FileDigest,
    /// The name of a file that does not hold what was written to it.
    pub damaged: Option<String>,
    /// Whether a mirror had to go when the disk was full.
    pub lacks_mirror: bool,
}

impl JournalScrub {
    /// Starts a pass.
    pub fn start(files: &JournalFiles) -> Self {
        let written = lock(&files.digests);
        let copies =
            written.iter().flat_map(|(pair, it)| [0, 1].map(|copy| (*pair, copy, it.clone())));
        Self {
            unchecked: copies.collect(),
            read: FileDigest::default(),
            damaged: None,
            lacks_mirror: false,
        }
    }

    /// Checks a piece of a file, and returns its size, or `None` at the end of the pass.
    pub fn step(&mut self, files: &JournalFiles) -> io::Result<Option<u64>> {
        let Some((pair, copy, expected)) = self.unchecked.last() else { return Ok(None) };
        let name = pair.names()[*copy].clone();
        let (offset, length) =
            (self.read.length, (expected.length - self.read.length).min(STEP_BYTES));
        let chunk = none_if_damaged(files.directory.open(&name).and_then(|file| {
            file.evict(offset, length as usize);
            file.read(offset, length as usize)
        }))?;
        if let Some(chunk) = &chunk {
            self.read.extend(chunk);
        }
        if chunk.is_some() && self.read.length < expected.length {
            return Ok(Some(length));
        }
        let checksum = std::mem::take(&mut self.read).checksum.finalize();
        let is_healthy = chunk.is_some() && checksum == expected.checksum.clone().finalize();
        // Asked after the read, since a checkpoint or a full disk may have removed the file.
        match lock(&files.digests).get(pair) {
            Some(current) if *copy == 1 && !current.has_mirror => self.lacks_mirror = true,
            Some(_) if !is_healthy => self.damaged = Some(name),
            _ => {}
        }
        self.unchecked.pop();
        Ok(Some(length))
    }
}
