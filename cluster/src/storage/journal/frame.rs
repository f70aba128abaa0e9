//! The byte format of a journal segment. Numbers are little-endian, and checksums are CRC-32.
//!
//! ```text
//! segment = "PAWL" format:u32 checksum:u32 frame* zero*
//! frame   = length:u32 payload-checksum:u32 header-checksum:u32 payload
//! ```
//!
//! A frame's header checksum also covers the segment's number and the frame's offset. So a frame is
//! valid only where it was written: neither a misdirected write nor a document that contains the
//! bytes of a frame can be mistaken for one.
//!
//! A snapshot file has the same format, with a single frame.

use std::ops::Range;

use pawl_proto::{DISK_FORMAT, Frame, OLDEST_DISK_FORMAT};
use prost::Message;

use crate::storage::{Result, StorageError};

const MAGIC: [u8; 4] = *b"PAWL";
const HEADER_BYTES: usize = 12;

/// A segment's frames, up to the first that is invalid in both the file and its mirror.
#[derive(Debug, Default)]
pub(super) struct SegmentScan {
    /// The bytes that both files should contain.
    pub bytes: Vec<u8>,
    /// The position of each frame's payload in `bytes`.
    pub payloads: Vec<Range<usize>>,
    /// Whether anything other than zeros follows `bytes` in either file.
    pub is_torn: bool,
    /// Whether a valid frame follows an invalid one. Each frame is synced before the next is
    /// written, so a crash can tear only the last frame, and a gap means damage.
    pub has_gap: bool,
    /// Whether the segment has the format of an earlier release.
    pub is_old_format: bool,
}

/// Encodes a frame for appending to a segment of length `offset`. The first frame is preceded by
/// the segment's header.
pub(super) fn encode(segment: u64, offset: u64, frame: &Frame) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(2 * HEADER_BYTES + frame.encoded_len());
    if offset == 0 {
        bytes.extend(segment_header(DISK_FORMAT));
    }

    // The header contains the payload's checksum, so it is filled in afterwards.
    let start = bytes.len();
    bytes.extend([0; HEADER_BYTES]);
    frame.encode(&mut bytes).expect("encoding into a Vec cannot fail");
    let payload = &bytes[start + HEADER_BYTES..];
    let length = payload.len().try_into().expect("no record comes near 4 GiB");
    let header = frame_header(segment, offset + start as u64, length, crc32fast::hash(payload));
    bytes[start..start + HEADER_BYTES].copy_from_slice(&header);
    bytes
}

/// Returns the format in a segment's header, or `None` if the header is damaged. Fails if this
/// release cannot read that format.
pub(super) fn format_of(bytes: &[u8]) -> Result<Option<u32>> {
    let format = header_fields(bytes, 0).map(|[_, format, _]| format);
    match format.filter(|format| bytes.starts_with(&segment_header(*format))) {
        Some(format) if !(OLDEST_DISK_FORMAT..=DISK_FORMAT).contains(&format) => {
            Err(StorageError::UnknownFormat(format))
        }
        format => Ok(format),
    }
}

/// Scans a segment and its mirror, taking each frame from whichever has it intact.
pub(super) fn scan(segment: u64, copies: &[Vec<u8>; 2]) -> Result<SegmentScan> {
    let format = format_of(&copies[0])?.or(format_of(&copies[1])?);
    // Each frame has its own checksums, so a segment with a damaged header can still be read.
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

    // Classify whatever follows the valid frames. The length in an invalid frame cannot be trusted,
    // so the search for a later frame has to try every offset.
    for copy in copies {
        let written_end = copy.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
        // At a few offsets, twelve zeros are the valid header of an empty frame. A torn write can
        // leave such zeros, so they do not count.
        let mut later_offsets = (search_start..written_end)
            .filter(|offset| header_fields(copy, *offset) != Some([0; 3]));
        scan.has_gap |= later_offsets.any(|offset| frame_at(segment, copy, offset).is_some());
        scan.is_torn |= scan.bytes.len() < written_end;
    }
    Ok(scan)
}

/// Returns the frame at `offset`, including its header, if it is complete and valid.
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
    fields.as_flattened().try_into().expect("a header is three u32 fields")
}

fn header_fields(bytes: &[u8], offset: usize) -> Option<[u32; 3]> {
    let fields: &[[u8; 4]; 3] = bytes.get(offset..)?.as_chunks().0.first_chunk()?;
    Some(fields.map(u32::from_le_bytes))
}

#[cfg(test)]
mod tests {
    use pawl_proto::{CopyId, record};

    use super::*;

    /// Returns a segment of three frames, and the offset at which each ends.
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
