//! Reads the journal's files in the background, and verifies them against what was written.
//!
//! A running node has all of its journal's state in memory or in the table. So any damage is
//! repaired by a checkpoint, which writes new files and removes the old ones.

use std::io;

use super::pair::FilePair;
use super::{FileDigest, JournalFiles};
use crate::storage::directory::none_if_damaged;
use crate::storage::lock;

const STEP_BYTES: u64 = 256 << 10;

/// One pass over the journal.
#[derive(Debug)]
pub struct JournalScrub {
    /// The files still to check, last first: the pair, 0 for the main file or 1 for the mirror, and
    /// the expected digest as of the start of the pass.
    unchecked: Vec<(FilePair, usize, FileDigest)>,
    /// The digest of what has been read so far of the current file.
    read: FileDigest,
    /// The name of a file whose contents differ from what was written.
    pub damaged: Option<String>,
    /// Whether a mirror is missing because the disk was full.
    pub lacks_mirror: bool,
}

impl JournalScrub {
    /// Starts a pass.
    pub fn start(files: &JournalFiles) -> Self {
        let digests = lock(&files.digests);
        let copies =
            digests.iter().flat_map(|(pair, it)| [0, 1].map(|copy| (*pair, copy, it.clone())));
        Self {
            unchecked: copies.collect(),
            read: FileDigest::default(),
            damaged: None,
            lacks_mirror: false,
        }
    }

    /// Checks the next chunk of a file. Returns its size, or `None` at the end of the pass.
    pub fn step(&mut self, files: &JournalFiles) -> io::Result<Option<u64>> {
        let Some((pair, copy, expected)) = self.unchecked.last() else { return Ok(None) };
        let name = pair.names()[*copy].clone();
        let offset = self.read.length;
        let length = (expected.length - self.read.length).min(STEP_BYTES);
        let chunk = none_if_damaged(files.directory.open(&name).and_then(|file| {
            if offset == 0 {
                file.evict();
            }
            file.read(offset, length as usize)
        }))?;
        if let Some(chunk) = &chunk {
            self.read.extend(chunk);
        }
        if chunk.is_some() && self.read.length < expected.length {
            return Ok(Some(length));
        }

        // The file has been read to its end, or is unreadable.
        let checksum = std::mem::take(&mut self.read).checksum.finalize();
        let is_healthy = chunk.is_some() && checksum == expected.checksum.clone().finalize();
        // Look the pair up after the read: a checkpoint or a full disk may have removed the file
        // meanwhile, and that is not damage.
        match lock(&files.digests).get(pair) {
            Some(current) if *copy == 1 && !current.has_mirror => self.lacks_mirror = true,
            Some(_) if !is_healthy => self.damaged = Some(name),
            _ => {}
        }
        self.unchecked.pop();
        Ok(Some(length))
    }
}
