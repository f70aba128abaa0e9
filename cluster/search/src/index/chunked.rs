//! A byte buffer made of chunks, so that a large segment is never reallocated or held twice. With a
//! [`ChunkStore`], the full chunks are on disk, and the segment is not held in memory at all.

use std::fmt::{self, Debug};
use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use tantivy::HasLen;
use tantivy::directory::{FileHandle, OwnedBytes};

use super::RandomAccessFile;

const MEMORY_CHUNK_BYTES: usize = 1 << 20;

/// Temporary files for the chunks of a segment that is being written.
pub trait ChunkStore: Send + Sync {
    /// The size of a full chunk.
    fn chunk_bytes(&self) -> usize;
    /// Writes a chunk to a file, which is removed when it is dropped.
    fn store(&self, bytes: Vec<u8>) -> io::Result<Arc<dyn RandomAccessFile>>;
}

#[derive(Clone)]
enum Chunk {
    Memory(OwnedBytes),
    Stored { file: Arc<dyn RandomAccessFile>, checksum: u32 },
}

impl Chunk {
    fn size_bytes(&self) -> usize {
        match self {
            Self::Memory(bytes) => bytes.len(),
            Self::Stored { file, .. } => file.size_bytes(),
        }
    }

    fn read(&self) -> io::Result<OwnedBytes> {
        let (file, checksum) = match self {
            Self::Memory(bytes) => return Ok(bytes.clone()),
            Self::Stored { file, checksum } => (file, *checksum),
        };
        let verify = |bytes: OwnedBytes| match crc32fast::hash(&bytes) == checksum {
            true => Ok(bytes),
            false => Err(io::Error::other("a temporary file fails its checksum")),
        };
        let bytes = file.read(0..file.size_bytes()).and_then(verify);
        bytes.inspect_err(|error| file.report_damage(&error.to_string()))
    }
}

/// The contents of a file.
#[derive(Clone, Default)]
pub struct ChunkedBytes {
    chunks: Vec<Chunk>,
    /// The last chunk, which is still being filled.
    tail: Vec<u8>,
    store: Option<Arc<dyn ChunkStore>>,
}

impl ChunkedBytes {
    /// Creates an empty buffer. Without a `store`, it stays in memory.
    pub fn new(store: Option<Arc<dyn ChunkStore>>) -> Self {
        Self { store, ..Self::default() }
    }

    /// Reads the chunks, in order. Each one's file is removed as soon as it has been read, unless a
    /// clone has it too.
    pub fn into_chunks(mut self) -> impl Iterator<Item = io::Result<OwnedBytes>> {
        self.close_chunk();
        self.chunks.into_iter().map(|chunk| chunk.read())
    }

    /// The total size.
    pub fn size_bytes(&self) -> usize {
        self.chunks.iter().map(Chunk::size_bytes).sum::<usize>() + self.tail.len()
    }

    /// Whether no chunk is in a file.
    pub fn is_in_memory(&self) -> bool {
        self.chunks.iter().all(|chunk| matches!(chunk, Chunk::Memory(_)))
    }

    /// Returns the bytes in one buffer. This copies them unless there is only one chunk.
    pub fn to_contiguous(&self) -> io::Result<OwnedBytes> {
        self.read_bytes(0..self.size_bytes())
    }

    pub(super) fn append(&mut self, other: Self) {
        self.close_chunk();
        self.chunks.extend(other.chunks);
        self.tail = other.tail;
    }

    /// Ends the last chunk, and keeps it in memory.
    pub(super) fn close_chunk(&mut self) {
        if !self.tail.is_empty() {
            self.chunks.push(Chunk::Memory(OwnedBytes::new(std::mem::take(&mut self.tail))));
        }
    }
}

impl Debug for ChunkedBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ChunkedBytes({} bytes)", self.size_bytes())
    }
}

impl From<OwnedBytes> for ChunkedBytes {
    fn from(bytes: OwnedBytes) -> Self {
        Self { chunks: vec![Chunk::Memory(bytes)], ..Self::default() }
    }
}

impl From<Vec<u8>> for ChunkedBytes {
    fn from(bytes: Vec<u8>) -> Self {
        OwnedBytes::new(bytes).into()
    }
}

impl Write for ChunkedBytes {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk_bytes = self.store.as_ref().map_or(MEMORY_CHUNK_BYTES, |it| it.chunk_bytes());
        if self.tail.len() >= chunk_bytes {
            if let Some(store) = &self.store {
                let checksum = crc32fast::hash(&self.tail);
                let file = store.store(std::mem::take(&mut self.tail))?;
                self.chunks.push(Chunk::Stored { file, checksum });
            }
            self.close_chunk();
            self.tail.reserve_exact(chunk_bytes);
        }
        self.tail.write(&bytes[..bytes.len().min(chunk_bytes - self.tail.len())])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl HasLen for ChunkedBytes {
    fn len(&self) -> usize {
        self.size_bytes()
    }
}

impl FileHandle for ChunkedBytes {
    fn read_bytes(&self, range: Range<usize>) -> io::Result<OwnedBytes> {
        let within = |start: usize, size: usize| {
            range.start.saturating_sub(start).min(size)..range.end.saturating_sub(start).min(size)
        };
        let mut bytes = Vec::new();
        let mut start = 0;
        for chunk in &self.chunks {
            let part = within(start, chunk.size_bytes());
            start += chunk.size_bytes();
            if part.len() == range.len() {
                return Ok(chunk.read()?.slice(part));
            } else if !part.is_empty() {
                bytes.reserve_exact(range.len() - bytes.len());
                bytes.extend_from_slice(&chunk.read()?[part]);
            }
        }
        bytes.extend_from_slice(&self.tail[within(start, self.tail.len())]);
        Ok(OwnedBytes::new(bytes))
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// Stores chunks of this size in memory, and flips a bit in each if asked to.
    pub struct TestChunks(pub usize, pub bool);

    impl ChunkStore for TestChunks {
        fn chunk_bytes(&self) -> usize {
            self.0
        }

        fn store(&self, mut bytes: Vec<u8>) -> io::Result<Arc<dyn RandomAccessFile>> {
            bytes[0] ^= u8::from(self.1);
            Ok(Arc::new(OwnedBytes::new(bytes)))
        }
    }

    #[test]
    fn written_and_appended_bytes_keep_their_order_in_every_range() {
        let bytes: Vec<u8> = (0..31).collect();
        for cut in 0..=bytes.len() {
            let mut first = ChunkedBytes::new(Some(Arc::new(TestChunks(8, false))));
            let mut second = first.clone();
            first.write_all(&bytes[..cut]).unwrap();
            second.write_all(&bytes[cut..]).unwrap();
            first.append(second);
            for start in 0..=bytes.len() {
                for end in start..=bytes.len() {
                    assert_eq!(first.read_bytes(start..end).unwrap(), bytes[start..end]);
                }
            }
            assert!(first.size_bytes() == bytes.len() && !first.is_in_memory());
            assert!(first.into_chunks().all(|chunk| chunk.unwrap().len() <= 8));
        }
    }

    #[test]
    fn a_damaged_chunk_is_an_error() {
        let mut bytes = ChunkedBytes::new(Some(Arc::new(TestChunks(8, true))));
        bytes.write_all(&[0; 9]).unwrap();
        assert!(bytes.to_contiguous().is_err());
    }
}
