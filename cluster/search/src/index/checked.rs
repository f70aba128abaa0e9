//! Verifies every block that is read from a segment file, before any byte of it is returned.
//!
//! ```text
//! contents | CRC-32 of each block | length of the contents, as a u64 | CRC-32 of those two
//! ```
//!
//! Everything after the contents is the *trailer*. It is read once and kept in memory, so a block
//! that is overwritten later is detected, even if it is a valid block of another file.

use std::fmt::{self, Debug};
use std::io;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use tantivy::HasLen;
use tantivy::directory::{FileHandle, OwnedBytes};

use super::{ChunkedBytes, crc};

/// The unit of reading and of verification.
pub(super) const BLOCK_BYTES: usize = 4 << 10;
const CHECKSUM_BYTES: usize = size_of::<u32>();
/// The size of the trailer's last two fields: the content length and the trailer's own checksum.
const FOOTER_BYTES: usize = size_of::<u64>() + CHECKSUM_BYTES;

/// An open file. Any read may fail, or return different bytes from those that were written.
pub trait RandomAccessFile: Send + Sync {
    /// The size of the file when it was opened.
    fn size_bytes(&self) -> usize;

    /// Reads exactly the bytes of `range`, which lies within that size. A short read must be
    /// returned as an error.
    fn read(&self, range: Range<usize>) -> io::Result<OwnedBytes>;

    /// Whether the file is held in memory. Its reads are then neither verified nor cached.
    fn is_in_memory(&self) -> bool {
        false
    }

    /// Called on the first failed read, after the segment has been marked as damaged.
    fn report_damage(&self, _reason: &str) {}
}

impl RandomAccessFile for OwnedBytes {
    fn size_bytes(&self) -> usize {
        self.len()
    }

    fn read(&self, range: Range<usize>) -> io::Result<OwnedBytes> {
        Ok(self.slice(range))
    }

    fn is_in_memory(&self) -> bool {
        true
    }
}

/// Appends the trailer.
pub(super) fn add_checksums(mut contents: ChunkedBytes) -> io::Result<ChunkedBytes> {
    let mut trailer = Vec::new();
    let mut block = crc32fast::Hasher::new();
    let mut length = 0;
    contents.close_chunk();
    for chunk in contents.clone().into_chunks() {
        let chunk = chunk?;
        let mut chunk = chunk.as_slice();
        while !chunk.is_empty() {
            let (head, rest) = chunk.split_at(chunk.len().min(BLOCK_BYTES - length % BLOCK_BYTES));
            block.update(head);
            length += head.len();
            chunk = rest;
            if length % BLOCK_BYTES == 0 {
                trailer.extend(std::mem::take(&mut block).finalize().to_le_bytes());
            }
        }
    }
    if length % BLOCK_BYTES != 0 {
        trailer.extend(block.finalize().to_le_bytes());
    }
    trailer.extend((length as u64).to_le_bytes());
    contents.append(crc::append(trailer).into());
    Ok(contents)
}

pub(super) struct CheckedFile {
    file: Arc<dyn RandomAccessFile>,
    content_bytes: usize,
    trailer: Vec<u8>,
    /// The reason for the first failed read.
    damage: OnceLock<String>,
}

impl Debug for CheckedFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CheckedFile({} bytes)", self.size_bytes())
    }
}

impl CheckedFile {
    pub fn open(file: Arc<dyn RandomAccessFile>) -> io::Result<Self> {
        let damaged = || invalid_data("the checksums at the end of the file are damaged".into());
        let size = file.size_bytes();
        let footer = file.read(size.saturating_sub(FOOTER_BYTES)..size)?;
        let length = u64::from_le_bytes(*footer.first_chunk().ok_or_else(damaged)?);

        // The length has not been verified yet, so check it against the file size before using it.
        let matches_size = |length: &usize| {
            let checksums = length.div_ceil(BLOCK_BYTES) * CHECKSUM_BYTES;
            size.checked_sub(*length) == Some(checksums + FOOTER_BYTES)
        };
        let content_bytes =
            usize::try_from(length).ok().filter(matches_size).ok_or_else(damaged)?;

        let trailer = file.read(content_bytes..size)?.to_vec();
        crc::verify(&trailer).ok_or_else(damaged)?;
        Ok(Self { file, content_bytes, trailer, damage: OnceLock::new() })
    }

    pub fn content_bytes(&self) -> usize {
        self.content_bytes
    }

    pub fn size_bytes(&self) -> usize {
        self.content_bytes + self.trailer.len()
    }

    /// The trailer's checksum, which covers every block checksum and so identifies the contents.
    pub fn checksum(&self) -> u32 {
        crc::stored(&self.trailer)
    }

    pub fn is_in_memory(&self) -> bool {
        self.file.is_in_memory()
    }

    pub fn damage(&self) -> Option<&str> {
        self.damage.get().map(String::as_str)
    }

    /// Widens `range` to block boundaries. The trailer counts as part of the last block.
    pub fn covering_blocks(&self, range: &Range<usize>) -> Range<usize> {
        let start = range.start.min(self.content_bytes) / BLOCK_BYTES * BLOCK_BYTES;
        let end = range.end.next_multiple_of(BLOCK_BYTES);
        start..if end >= self.content_bytes { self.size_bytes() } else { end }
    }

    /// Reads and verifies a range. A failure marks the file as damaged, but its other blocks stay
    /// readable.
    pub fn read(&self, range: Range<usize>) -> io::Result<OwnedBytes> {
        assert!(range.start <= range.end && range.end <= self.size_bytes(), "read out of bounds");
        if self.is_in_memory() {
            return self.file.read(range);
        }
        let blocks = self.covering_blocks(&range);
        let bytes = self.read_blocks(blocks.clone()).inspect_err(|error| {
            if self.damage.set(error.to_string()).is_ok() {
                self.file.report_damage(&error.to_string());
            }
        })?;
        Ok(bytes.slice(range.start - blocks.start..range.end - blocks.start))
    }

    fn read_blocks(&self, blocks: Range<usize>) -> io::Result<OwnedBytes> {
        let bytes = self.file.read(blocks.clone())?;
        assert_eq!(bytes.len(), blocks.len(), "the file returned a short read instead of an error");
        let (contents, trailer) = bytes.split_at(blocks.end.min(self.content_bytes) - blocks.start);
        let (checksums, _) = self.trailer.as_chunks::<CHECKSUM_BYTES>();
        for (block_index, block) in (blocks.start / BLOCK_BYTES..).zip(contents.chunks(BLOCK_BYTES))
        {
            if crc32fast::hash(block) != u32::from_le_bytes(checksums[block_index]) {
                let offset = block_index * BLOCK_BYTES;
                return Err(invalid_data(format!("the block at byte {offset} fails its checksum")));
            }
        }
        if !trailer.is_empty() && trailer != self.trailer {
            return Err(invalid_data("the checksums at the end of the file have changed".into()));
        }
        Ok(bytes)
    }
}

fn invalid_data(reason: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason)
}

impl HasLen for CheckedFile {
    fn len(&self) -> usize {
        self.content_bytes
    }
}

impl FileHandle for CheckedFile {
    fn read_bytes(&self, range: Range<usize>) -> io::Result<OwnedBytes> {
        self.read(range)
    }
}
