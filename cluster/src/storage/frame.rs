//! The bytes of a journal segment. Numbers are little-endian, and checksums are CRC-32.
//!
//! ```text
//! segment = "PAWL" format:u32 checksum:u32 frame* zero*
//! frame   = length:u32 payload-checksum:u32 header-checksum:u32 payload
//! ```
//!
//! A frame's header checksum also covers the segment's number and the frame's offset. So neither
//! a misplaced block nor a document that holds a frame can be taken for one.

use bytes::Bytes;
use pawl_proto::{DISK_FORMAT, Frame, OLDEST_DISK_FORMAT};
use prost::Message;

use super::{Result, StorageError};

const MAGIC: [u8; 4] = *b"PAWL";
const HEADER_BYTES: usize = 12;

/// The frames of a segment, up to the first that is not whole.
#[derive(Debug, Default)]
pub(super) struct Scan {
    pub payloads: Vec<Bytes>,
    /// Where the last whole frame ends.
    pub length: usize,
    /// Whether anything but zeros follows it.
    pub is_torn: bool,
    /// Whether an earlier release began the segment.
    pub is_outdated: bool,
}

/// The bytes that append a frame to a segment of length `offset`.
pub(super) fn encode(segment: u64, offset: u64, frame: &Frame) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(2 * HEADER_BYTES + frame.encoded_len());
    if offset == 0 {
        bytes.extend(segment_header(DISK_FORMAT));
    }
    let start = bytes.len();
    bytes.extend([0; HEADER_BYTES]);
    frame.encode(&mut bytes).expect("a vector grows");
    let payload = &bytes[start + HEADER_BYTES..];
    let length = payload.len().try_into().expect("a node's backlog is far below 4 GiB");
    let header = frame_header(segment, offset + start as u64, length, crc32fast::hash(payload));
    bytes[start..start + HEADER_BYTES].copy_from_slice(&header);
    bytes
}

/// The format that a segment begins with, if its header is whole.
pub(crate) fn format_of(bytes: &[u8]) -> Result<Option<u32>> {
    let format = words(bytes, 0).map(|[_, format, _]| format);
    match format.filter(|format| bytes.starts_with(&segment_header(*format))) {
        Some(format) if !(OLDEST_DISK_FORMAT..=DISK_FORMAT).contains(&format) => {
            Err(StorageError::UnknownFormat(format))
        }
        format => Ok(format),
    }
}

/// Reads a segment.
///
/// Each frame is synced before the next is written, so a crash can tear only the last. A bad
/// frame with a good one after it is therefore damage.
pub(super) fn scan(segment: u64, bytes: &Bytes) -> Result<Scan> {
    let mut scan = Scan::default();
    if let Some(format) = format_of(bytes)? {
        scan.is_outdated = format < DISK_FORMAT;
        while let Some(payload) = payload_at(segment, bytes, scan.length.max(HEADER_BYTES)) {
            scan.length = scan.length.max(HEADER_BYTES) + HEADER_BYTES + payload.len();
            scan.payloads.push(payload);
        }
    }
    // The segment's header is written with its first frame, so the two are torn together.
    let first_later = scan.length.max(HEADER_BYTES) + 1;
    let written = bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
    // At a few offsets, the zeros that a tear has left spell an empty frame.
    let mut later = (first_later..written).filter(|offset| words(bytes, *offset) != Some([0; 3]));
    if later.any(|offset| payload_at(segment, bytes, offset).is_some()) {
        let place = format!("segment {segment} fails its checksum at byte {}", scan.length);
        return Err(StorageError::JournalDamaged(place));
    }
    scan.is_torn = scan.length < written;
    Ok(scan)
}

fn payload_at(segment: u64, bytes: &Bytes, offset: usize) -> Option<Bytes> {
    let [length, checksum, _] = words(bytes, offset)?;
    let start = offset + HEADER_BYTES;
    let payload = bytes.get(start..start + length as usize)?;
    let is_whole = bytes[offset..start] == frame_header(segment, offset as u64, length, checksum)
        && crc32fast::hash(payload) == checksum;
    is_whole.then(|| bytes.slice_ref(payload))
}

fn segment_header(format: u32) -> Vec<u8> {
    let stamp = [MAGIC, format.to_le_bytes()].concat();
    [&stamp[..], &crc32fast::hash(&stamp).to_le_bytes()].concat()
}

fn frame_header(segment: u64, offset: u64, length: u32, checksum: u32) -> [u8; HEADER_BYTES] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update([segment, offset].map(u64::to_le_bytes).as_flattened());
    hasher.update([length, checksum].map(u32::to_le_bytes).as_flattened());
    let words = [length, checksum, hasher.finalize()].map(u32::to_le_bytes);
    words.as_flattened().try_into().expect("three words make a header")
}

fn words(bytes: &[u8], offset: usize) -> Option<[u32; 3]> {
    let words: &[[u8; 4]; 3] = bytes.get(offset..)?.as_chunks().0.first_chunk()?;
    Some(words.map(u32::from_le_bytes))
}

#[cfg(test)]
mod tests {
    use pawl_proto::{CopyId, record};

    use super::*;

    /// A segment of three frames, and where each ends.
    fn segment() -> (Vec<u8>, Vec<usize>) {
        let (mut bytes, mut ends) = (Vec::new(), Vec::new());
        for copy in 1..=3 {
            let frame = Frame { records: vec![record::Kind::CopyDropped(CopyId(copy)).into()] };
            bytes.extend(encode(7, bytes.len() as u64, &frame));
            ends.push(bytes.len());
        }
        (bytes, ends)
    }

    #[test]
    fn a_segment_cut_anywhere_keeps_its_whole_frames() {
        let (bytes, ends) = segment();
        for cut in 0..=bytes.len() {
            let scan = scan(7, &bytes[..cut].to_vec().into()).unwrap();
            assert_eq!(scan.payloads.len(), ends.iter().filter(|end| **end <= cut).count());
            assert_eq!(scan.is_torn, cut != 0 && !ends.contains(&cut));
        }
    }

    #[test]
    fn zeros_after_the_last_frame_are_no_tear_and_zeros_before_it_are_damage() {
        let (mut bytes, ends) = segment();
        bytes.extend([0; 100]);
        let whole = scan(7, &bytes.clone().into()).unwrap();
        assert!(!whole.is_torn && whole.length == ends[2]);
        bytes[ends[0]..ends[1]].fill(0);
        assert!(matches!(scan(7, &bytes.into()), Err(StorageError::JournalDamaged(_))));
    }

    #[test]
    fn zeros_within_a_torn_frame_are_not_taken_for_a_later_one() {
        let (segment, offset) = (545, 3_759_455);
        assert_eq!(frame_header(segment, offset as u64, 0, 0), [0; HEADER_BYTES]);
        let mut bytes = encode(segment, 0, &Frame::default());
        bytes.resize(offset + HEADER_BYTES, 0);
        bytes.push(1);
        let scan = scan(segment, &bytes.into()).unwrap();
        assert!(scan.is_torn && scan.payloads.len() == 1);
    }

    #[test]
    fn a_flipped_bit_before_the_last_frame_is_damage() {
        let (bytes, ends) = segment();
        for at in 0..bytes.len() {
            let mut flipped = bytes.clone();
            flipped[at] ^= 0x10;
            match scan(7, &flipped.into()) {
                Err(StorageError::JournalDamaged(_)) => assert!(at < ends[1]),
                Ok(scan) => assert!(at >= ends[1] && scan.is_torn && scan.payloads.len() == 2),
                Err(error) => panic!("{error}"),
            }
        }
    }

    #[test]
    fn frames_of_another_segment_are_not_taken() {
        assert!(scan(8, &segment().0.into()).unwrap().payloads.is_empty());
    }

    #[test]
    fn a_newer_format_is_named_and_not_taken_for_damage() {
        let error = scan(1, &segment_header(DISK_FORMAT + 1).into()).unwrap_err();
        assert_eq!(error.to_string(), "the data has format 3, and this release reads up to 2");
    }

    #[test]
    fn an_older_format_is_read_whole() {
        let (mut bytes, ends) = segment();
        assert!(!scan(7, &bytes.clone().into()).unwrap().is_outdated);
        bytes[..HEADER_BYTES].copy_from_slice(&segment_header(OLDEST_DISK_FORMAT));
        let scan = scan(7, &bytes.into()).unwrap();
        assert!(scan.is_outdated && !scan.is_torn && scan.payloads.len() == ends.len());
    }
}
