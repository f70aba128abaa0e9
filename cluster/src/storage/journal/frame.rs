//! The bytes of a journal segment. Numbers are little-endian, and checksums are CRC-32.
//!
//! ```text
//! segment = "PAWL" format:u32 checksum:u32 frame* zero*
//! frame   = length:u32 payload-checksum:u32 header-checksum:u32 payload
//! ```
//!
//! A frame's header checksum also covers the segment's number and the frame's offset. So neither
//! a misplaced block nor a document that holds a frame can be taken for one.

use std::ops::Range;

use pawl_proto::{DISK_FORMAT, Frame, OLDEST_DISK_FORMAT};
use prost::Message;

use crate::storage::{Result, StorageError};

const MAGIC: [u8; 4] = *b"PAWL";
const HEADER_BYTES: usize = 12;

/// The frames of a segment, up to the first that neither of its copies has whole.
#[derive(Debug, Default)]
pub(super) struct SegmentScan {
    /// What both copies should hold.
    pub bytes: Vec<u8>,
    /// Where the payloads are in that.
    pub payloads: Vec<Range<usize>>,
    /// Whether anything but zeros follows the last whole frame.
    pub is_torn: bool,
    /// Whether a whole frame does. Each frame is synced before the next is written, so a crash can
    /// tear only the last, and this is damage.
    pub has_gap: bool,
    /// Whether an earlier release began the segment.
    pub is_old_format: bool,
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
    let length = payload.len().try_into().expect("no record comes near 4 GiB");
    let header = frame_header(segment, offset + start as u64, length, crc32fast::hash(payload));
    bytes[start..start + HEADER_BYTES].copy_from_slice(&header);
    bytes
}

/// The format that a segment begins with, if its header is whole.
pub(super) fn format_of(bytes: &[u8]) -> Result<Option<u32>> {
    let format = header_fields(bytes, 0).map(|[_, format, _]| format);
    match format.filter(|format| bytes.starts_with(&segment_header(*format))) {
        Some(format) if !(OLDEST_DISK_FORMAT..=DISK_FORMAT).contains(&format) => {
            Err(StorageError::UnknownFormat(format))
        }
        format => Ok(format),
    }
}

/// Reads a segment, and takes each frame from whichever copy has it whole.
pub(super) fn scan(segment: u64, copies: &[Vec<u8>; 2]) -> Result<SegmentScan> {
    let format = format_of(&copies[0])?.or(format_of(&copies[1])?);
    // Frames vouch for themselves, so a segment whose header is damaged is still read.
    let mut scan = SegmentScan {
        bytes: segment_header(format.unwrap_or(DISK_FORMAT)),
        is_old_format: format.is_some_and(|format| format < DISK_FORMAT),
        ..SegmentScan::default()
    };
    while let Some(frame) = copies.iter().find_map(|copy| frame_at(segment, copy, scan.bytes.len()))
    {
        scan.payloads.push(scan.bytes.len() + HEADER_BYTES..scan.bytes.len() + frame.len());
        scan.bytes.extend_from_slice(frame);
    }
    let search_start = scan.bytes.len() + 1;
    // The segment's header is written with its first frame, so the two are torn together.
    if scan.payloads.is_empty() {
        (scan.bytes, scan.is_old_format) = (Vec::new(), false);
    }
    for copy in copies {
        let written_end = copy.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
        // At a few offsets, the zeros that a tear has left spell an empty frame.
        let mut later_offsets = (search_start..written_end)
            .filter(|offset| header_fields(copy, *offset) != Some([0; 3]));
        scan.has_gap |= later_offsets.any(|offset| frame_at(segment, copy, offset).is_some());
        scan.is_torn |= scan.bytes.len() < written_end;
    }
    Ok(scan)
}

/// The frame at an offset, with its header, if it is whole.
fn frame_at(segment: u64, bytes: &[u8], offset: usize) -> Option<&[u8]> {
    let [length, checksum, _] = header_fields(bytes, offset)?;
    let frame = bytes.get(offset..offset + HEADER_BYTES + length as usize)?;
    let (header, payload) = frame.split_at(HEADER_BYTES);
    let is_valid = header == frame_header(segment, offset as u64, length, checksum)
        && crc32fast::hash(payload) == checksum;
    is_valid.then_some(frame)
}

fn segment_header(format: u32) -> Vec<u8> {
    let prefix = [MAGIC, format.to_le_bytes()].concat();
    [&prefix[..], &crc32fast::hash(&prefix).to_le_bytes()].concat()
}

fn frame_header(segment: u64, offset: u64, length: u32, checksum: u32) -> [u8; HEADER_BYTES] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update([segment, offset].map(u64::to_le_bytes).as_flattened());
    hasher.update([length, checksum].map(u32::to_le_bytes).as_flattened());
    let fields = [length, checksum, hasher.finalize()].map(u32::to_le_bytes);
    fields.as_flattened().try_into().expect("three words make a header")
}

fn header_fields(bytes: &[u8], offset: usize) -> Option<[u32; 3]> {
    let fields: &[[u8; 4]; 3] = bytes.get(offset..)?.as_chunks().0.first_chunk()?;
    Some(fields.map(u32::from_le_bytes))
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

    fn scan_without_mirror(segment: u64, bytes: &[u8]) -> SegmentScan {
        scan(segment, &[bytes.to_vec(), Vec::new()]).unwrap()
    }

    #[test]
    fn a_segment_truncated_anywhere_keeps_its_complete_frames() {
        let (bytes, ends) = segment();
        for cut in 0..=bytes.len() {
            let scan = scan_without_mirror(7, &bytes[..cut]);
            assert_eq!(scan.payloads.len(), ends.iter().filter(|end| **end <= cut).count());
            assert_eq!((scan.is_torn, scan.has_gap), (cut != 0 && !ends.contains(&cut), false));
        }
    }

    #[test]
    fn trailing_zeros_are_not_a_torn_write_and_earlier_zeros_are_a_gap() {
        let (mut bytes, ends) = segment();
        bytes.extend([0; 100]);
        let complete = scan_without_mirror(7, &bytes);
        assert!(!complete.is_torn && complete.bytes.len() == ends[2]);
        bytes[ends[0]..ends[1]].fill(0);
        assert!(scan_without_mirror(7, &bytes).has_gap);
    }

    #[test]
    fn zeros_within_a_torn_frame_are_not_mistaken_for_a_later_frame() {
        let (segment, offset) = (545, 3_759_455);
        assert_eq!(frame_header(segment, offset as u64, 0, 0), [0; HEADER_BYTES]);
        let mut bytes = encode(segment, 0, &Frame::default());
        bytes.resize(offset + HEADER_BYTES, 0);
        bytes.push(1);
        let scan = scan_without_mirror(segment, &bytes);
        assert!(scan.is_torn && !scan.has_gap && scan.payloads.len() == 1);
    }

    #[test]
    fn two_copies_damaged_in_different_frames_recover_the_complete_segment() {
        let (bytes, ends) = segment();
        let frame_of = |at: usize| ends.partition_point(|end| *end <= at);
        for (one, other) in itertools::iproduct!(0..bytes.len(), HEADER_BYTES..bytes.len()) {
            let mut copies = [bytes.clone(), bytes.clone()];
            copies[0][one] ^= 0x10;
            copies[1][other] ^= 0x10;
            let scan = scan(7, &copies).unwrap();
            if one < HEADER_BYTES || frame_of(one) != frame_of(other) {
                assert!(scan.bytes == bytes && !scan.is_torn);
            } else {
                assert_eq!((scan.payloads.len(), scan.has_gap), (frame_of(one), frame_of(one) < 2));
            }
        }
    }

    #[test]
    fn frames_of_another_segment_are_rejected() {
        assert!(scan_without_mirror(8, &segment().0).payloads.is_empty());
    }

    #[test]
    fn a_newer_format_is_reported_and_not_mistaken_for_damage() {
        let error = scan(1, &[segment_header(99), Vec::new()]).unwrap_err();
        assert_eq!(error.to_string(), "the data has format 99, and this release reads 2 to 3");
    }

    #[test]
    fn an_older_format_is_read_completely() {
        let (mut bytes, ends) = segment();
        assert!(!scan_without_mirror(7, &bytes).is_old_format);
        bytes[..HEADER_BYTES].copy_from_slice(&segment_header(OLDEST_DISK_FORMAT));
        let scan = scan_without_mirror(7, &bytes);
        assert!(scan.is_old_format && !scan.is_torn && scan.payloads.len() == ends.len());
    }
}
