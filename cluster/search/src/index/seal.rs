//! The CRC-32 that ends a bookmark, and the trailer of a segment's file.

use super::Pieces;

pub(super) fn add(mut contents: Pieces) -> Pieces {
    let mut hasher = crc32fast::Hasher::new();
    contents.slices().for_each(|piece| hasher.update(piece));
    contents.append(hasher.finalize().to_le_bytes().to_vec().into());
    contents
}

/// What comes before the seal, if that matches it.
pub(super) fn check(file: &[u8]) -> Option<&[u8]> {
    let (contents, seal) = file.split_last_chunk()?;
    (crc32fast::hash(contents) == u32::from_le_bytes(*seal)).then_some(contents)
}

/// The seal of a file that is whole.
pub(super) fn of(file: &[u8]) -> u32 {
    file.last_chunk().map_or(0, |seal| u32::from_le_bytes(*seal))
}
