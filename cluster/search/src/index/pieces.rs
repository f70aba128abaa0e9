//! Bytes that are kept in pieces, so that a large segment is never moved or held twice.

use std::io::{self, Write};

use tantivy::directory::OwnedBytes;

const PIECE_BYTES: usize = 1 << 20;

/// The contents of a file.
#[derive(Clone, Debug, Default)]
pub struct Pieces {
    done: Vec<OwnedBytes>,
    /// What was written last, while it is less than a piece.
    open: Vec<u8>,
}

impl Pieces {
    /// The pieces, in order.
    pub fn slices(&self) -> impl Iterator<Item = &[u8]> {
        self.done.iter().map(OwnedBytes::as_slice).chain([&self.open[..]])
    }

    /// The size of them all.
    pub fn size_bytes(&self) -> usize {
        self.slices().map(<[u8]>::len).sum()
    }

    /// All in one run, which is a copy unless they are one already.
    pub fn joined(&self) -> OwnedBytes {
        match &self.done[..] {
            [whole] if self.open.is_empty() => whole.clone(),
            _ => OwnedBytes::new(self.slices().collect::<Vec<_>>().concat()),
        }
    }

    pub(super) fn append(&mut self, other: Self) {
        self.close_piece();
        self.done.extend(other.done);
        self.open = other.open;
    }

    fn close_piece(&mut self) {
        self.done.push(OwnedBytes::new(std::mem::take(&mut self.open)));
    }
}

impl From<OwnedBytes> for Pieces {
    fn from(whole: OwnedBytes) -> Self {
        Self { done: vec![whole], open: Vec::new() }
    }
}

impl From<Vec<u8>> for Pieces {
    fn from(whole: Vec<u8>) -> Self {
        OwnedBytes::new(whole).into()
    }
}

impl Write for Pieces {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.open.len() == PIECE_BYTES {
            self.close_piece();
            self.open.reserve_exact(PIECE_BYTES);
        }
        self.open.write(&bytes[..bytes.len().min(PIECE_BYTES - self.open.len())])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_written_and_appended_comes_back_in_order() {
        let bytes: Vec<u8> = (0..3 * PIECE_BYTES + 7).map(|at| (at % 251) as u8).collect();
        for cut in [0, 1, PIECE_BYTES, PIECE_BYTES + 1, bytes.len()] {
            let (mut first, mut second) = (Pieces::default(), Pieces::default());
            first.write_all(&bytes[..cut]).unwrap();
            second.write_all(&bytes[cut..]).unwrap();
            first.append(second);
            assert!(first.slices().all(|piece| piece.len() <= PIECE_BYTES));
            assert!(first.size_bytes() == bytes.len() && first.joined() == bytes[..]);
        }
    }
}
