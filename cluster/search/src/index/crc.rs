//! The CRC-32 at the end of a checkpoint, and at the end of a segment file's trailer.

pub(super) fn append(mut contents: Vec<u8>) -> Vec<u8> {
    contents.extend(crc32fast::hash(&contents).to_le_bytes());
    contents
}

/// Returns the contents before the checksum, if they match it.
pub(super) fn verify(file: &[u8]) -> Option<&[u8]> {
    let (contents, checksum) = file.split_last_chunk()?;
    (crc32fast::hash(contents) == u32::from_le_bytes(*checksum)).then_some(contents)
}

/// Returns the checksum at the end of an intact file, without verifying it.
pub(super) fn stored(file: &[u8]) -> u32 {
    file.last_chunk().map_or(0, |checksum| u32::from_le_bytes(*checksum))
}
