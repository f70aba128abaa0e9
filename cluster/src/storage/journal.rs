//! The journal: frames in numbered segments.
//!
//! Every segment but the first begins with a checkpoint, which repeats all that the earlier ones
//! still mean. They are removed once the table has synced what the checkpoint leaves out. Until
//! then both are replayed, which does no harm.

use std::ops::Range;

use bytes::Bytes;
use pawl_proto::{Frame, Record};
use prost::Message;

use super::{Result, Segments, StorageError, frame};
use crate::counters::{Counter, Counters};

const FIRST_SEGMENT: u64 = 1;

/// The writing end.
pub(crate) struct Journal {
    segments: Box<dyn Segments>,
    /// The segments before the current one.
    old: Range<u64>,
    length: u64,
    checkpoint_bytes: u64,
    is_outdated: bool,
}

impl Journal {
    /// Hands every record to `replay`, and cuts a torn tail.
    pub fn open(
        mut segments: Box<dyn Segments>,
        counters: &Counters,
        mut replay: impl FnMut(Record) -> Result<()>,
    ) -> Result<Self> {
        let numbers = segments.list()?;
        let first = numbers.first().copied().unwrap_or(FIRST_SEGMENT);
        let (mut current, mut length, mut is_outdated) = (first, 0, false);
        for (expected, &number) in (first..).zip(&numbers) {
            let bytes = Bytes::from(segments.read(number)?);
            let scan = frame::scan(number, &bytes)?;
            let is_last = Some(&number) == numbers.last();
            let is_unfinished = scan.length < bytes.len() || scan.payloads.is_empty();
            let is_headless = scan.payloads.is_empty() && number == first && first != FIRST_SEGMENT;
            if number != expected || (is_unfinished && !is_last) || is_headless {
                return Err(StorageError::JournalDamaged(format!(
                    "segment {expected} is incomplete"
                )));
            }
            counters.add(Counter::TornTailsCut, scan.is_torn.into());
            if scan.payloads.is_empty() {
                segments.remove(number)?;
                break;
            }
            (current, length, is_outdated) = (number, scan.length as u64, scan.is_outdated);
            for payload in scan.payloads {
                // Copied, so that what stays in memory does not pin the whole segment.
                let frame = Frame::decode(&payload[..]).map_err(StorageError::unintelligible)?;
                frame.records.into_iter().try_for_each(&mut replay)?;
            }
        }
        segments.open(current, length)?;
        Ok(Self { segments, old: first..current, length, checkpoint_bytes: 0, is_outdated })
    }

    /// Makes records durable, all or none.
    pub async fn append(&mut self, records: Vec<Record>) -> Result<()> {
        let bytes = frame::encode(self.old.end, self.length, &Frame { records });
        self.segments.append(&bytes).await?;
        if self.length == 0 {
            self.checkpoint_bytes = bytes.len() as u64;
        }
        self.length += bytes.len() as u64;
        Ok(())
    }

    /// The next append must be a checkpoint.
    pub fn start_segment(&mut self) -> Result<()> {
        (self.old.end, self.length, self.is_outdated) = (self.old.end + 1, 0, false);
        Ok(self.segments.open(self.old.end, 0)?)
    }

    pub fn free_old_segments(&mut self) -> Result<()> {
        Ok(self.old.try_for_each(|number| self.segments.remove(number))?)
    }

    /// A segment grows to twice its checkpoint at least, so that checkpoints take at most half of
    /// all that is written. One of an older format ends at once, so that its release refuses the
    /// folder rather than skip the fields that it does not know.
    pub fn is_segment_full(&self, segment_bytes: u64) -> bool {
        self.is_outdated || self.length >= segment_bytes.max(2 * self.checkpoint_bytes)
    }

    pub fn free_bytes(&self) -> Result<u64> {
        Ok(self.segments.free_bytes()?)
    }
}
