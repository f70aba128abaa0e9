//! Finds where a request body ends, and so where the next head begins.
//!
//! This does not validate chunked encoding. hyper does, and closes the connection at the first
//! error.

/// The position within a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Framing {
    /// In a body with a `Content-Length`, with this many bytes left.
    Sized(u64),
    /// In the digits of a chunk's size, with their value so far.
    ChunkSize(u64),
    /// In the rest of a chunk's size line, with the size.
    ChunkExtension(u64),
    /// In a chunk, with this many bytes left, including the CRLF after it.
    Chunk(u64),
    /// In a trailer line, after the last chunk. An empty line ends the body.
    Trailer {
        is_empty: bool,
    },
    Ended,
}

impl Framing {
    pub const CHUNKED: Self = Self::ChunkSize(0);

    pub fn sized(bytes: u64) -> Self {
        if bytes == 0 { Self::Ended } else { Self::Sized(bytes) }
    }

    /// Moves past the bytes of `input` that belong to the body, and returns how many do.
    pub fn advance(&mut self, input: &[u8]) -> usize {
        let mut at = 0;
        while let Some(&byte) = input.get(at) {
            let available = (input.len() - at) as u64;
            let (next, used) = match (*self, byte) {
                (Self::Ended, _) => break,
                (Self::Sized(remaining), _) => {
                    (Self::sized(remaining.saturating_sub(available)), remaining.min(available))
                }
                (Self::Chunk(remaining), _) if remaining <= available => (Self::CHUNKED, remaining),
                (Self::Chunk(remaining), _) => (Self::Chunk(remaining - available), available),
                (Self::ChunkSize(size), _) => match char::from(byte).to_digit(16) {
                    Some(digit) => (Self::ChunkSize(size.saturating_mul(16) | u64::from(digit)), 1),
                    None => (Self::ChunkExtension(size), 0),
                },
                (Self::ChunkExtension(0), b'\n') => (Self::Trailer { is_empty: true }, 1),
                (Self::ChunkExtension(size), b'\n') => (Self::Chunk(size.saturating_add(2)), 1),
                (Self::ChunkExtension(_), _) | (Self::Trailer { .. }, b'\r') => (*self, 1),
                (Self::Trailer { is_empty: true }, b'\n') => (Self::Ended, 1),
                (Self::Trailer { .. }, _) => (Self::Trailer { is_empty: byte == b'\n' }, 1),
            };
            *self = next;
            at += used as usize;
        }
        at
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_ends_at_the_same_byte_however_it_is_split() {
        for (start, body) in [
            (Framing::sized(5), "0\r\n\r\n"),
            (Framing::CHUNKED, "0\r\n\r\n"),
            (Framing::CHUNKED, "5\r\n0\r\n\r\n\r\n0A ;a=1\r\n0123456789\r\n00\r\nx: y\r\n\r\n"),
        ] {
            let input = format!("{body}GET / HTTP/1.1\r\n\r\n");
            for piece in 1..input.len() {
                let mut framing = start;
                let used: usize =
                    input.as_bytes().chunks(piece).map(|it| framing.advance(it)).sum();
                assert_eq!((framing, used), (Framing::Ended, body.len()), "{body:?} by {piece}");
            }
        }
    }
}
