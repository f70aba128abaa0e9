//! A byte buffer made of chunks, so that a large segment is never reallocated or held twice.

use std::io::{self, Write};

use tantivy::directory::OwnedBytes;

const CHUNK_BYTES: usize = 1 << 20;

/// The contents of a file.
#[derive(Clone, Debug, Default)]
pub struct ChunkedBytes {
    chunks: Vec<OwnedBytes>,
    /// The last chunk, which is still being filled.
    tail: Vec<u8>,
}

impl ChunkedBytes {
    /// The chunks, in order.
    pub fn slices(&self) -> impl Iterator<Item = &[u8]> {
        self.chunks.iter().map(OwnedBytes::as_slice).chain([&self.tail[..]])
    }

    /// The total size.
    pub fn size_bytes(&self) -> usize {
        self.slices().map(<[u8]>::len).sum()
    }

    /// Returns the bytes in one buffer. This copies them unless there is only one chunk.
    pub fn to_contiguous(&self) -> OwnedBytes {
        match &self.chunks[..] {
            [bytes] if self.tail.is_empty() => bytes.clone(),
            _ => OwnedBytes::new(self.slices().collect::<Vec<_>>().concat()),
        }
    }

    pub(super) fn append(&mut self, other: Self) {
        self.close_chunk();
        self.chunks.extend(other.chunks);
        self.tail = other.tail;
    }

    fn close_chunk(&mut self) {
        self.chunks.push(OwnedBytes::new(std::mem::take(&mut self.tail)));
    }
}

impl From<OwnedBytes> for ChunkedBytes {
    fn from(bytes: OwnedBytes) -> Self {
        Self { chunks: vec![bytes], tail: Vec::new() }
    }
}

impl From<Vec<u8>> for ChunkedBytes {
    fn from(bytes: Vec<u8>) -> Self {
        OwnedBytes::new(bytes).into()
    }
}

impl Write for ChunkedBytes {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.tail.len() == CHUNK_BYTES {
            self.close_chunk();
            self.tail.reserve_exact(CHUNK_BYTES);
        }
        self.tail.write(&bytes[..bytes.len().min(CHUNK_BYTES - self.tail.len())])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn written_and_appended_bytes_keep_their_order() {
        let bytes: Vec<u8> = (0..3 * CHUNK_BYTES + 7).map(|at| (at % 251) as u8).collect();
        for cut in [0, 1, CHUNK_BYTES, CHUNK_BYTES + 1, bytes.len()] {
            let (mut first, mut second) = (ChunkedBytes::default(), ChunkedBytes::default());
            first.write_all(&bytes[..cut]).unwrap();
            second.write_all(&bytes[cut..]).unwrap();
            first.append(second);
            assert!(first.slices().all(|chunk| chunk.len() <= CHUNK_BYTES));
            assert!(first.size_bytes() == bytes.len() && first.to_contiguous() == bytes[..]);
        }
    }
}
