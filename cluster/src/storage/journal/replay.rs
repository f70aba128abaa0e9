//! Reads the journal at a start, and repairs each file from its mirror.

use pawl_proto::{Frame, Record};
use prost::Message;

use super::pair::{FileKind, FilePair, PairContents};
use super::{FIRST_SEGMENT, FileDigest};
use crate::counters::{Counter, Counters};
use crate::storage::directory::Directory;
use crate::storage::{Result, StorageError};

/// What to do about frames that both a file and its mirror have lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnGap {
    /// Fail with [`StorageError::JournalDamaged`], and change nothing.
    Fail,
    /// End the journal there, for a salvage. The files with later frames are kept under other names.
    Truncate,
}

/// The part of a journal that counts. Reading it changes nothing on the disk.
pub struct Replay {
    /// The snapshot of the first segment, if that has one, and then the segments.
    contents: Vec<PairContents>,
    /// Those from the gap on, if there is one.
    damaged: Vec<FilePair>,
}

impl Replay {
    /// Reads the journal from its newest snapshot on.
    pub fn read(directory: &dyn Directory, on_gap: OnGap) -> Result<Self> {
        let pairs = FilePair::list(directory)?;
        let mut replay = Self { contents: Vec::new(), damaged: Vec::new() };
        for pair in pairs.iter().rev().filter(|pair| pair.kind == FileKind::Snapshot) {
            let snapshot = pair.read(directory)?;
            if !snapshot.scan.payloads.is_empty() {
                replay.contents.push(snapshot);
                break;
            }
        }

        let snapshot = replay.contents.first().map(|snapshot| snapshot.pair.number);
        let is_needed =
            |pair: &&FilePair| pair.kind == FileKind::Segment && Some(pair.number) >= snapshot;
        let segments: Vec<FilePair> = pairs.iter().filter(is_needed).copied().collect();
        let first = snapshot.or(segments.first().map(|pair| pair.number)).unwrap_or(FIRST_SEGMENT);
        let damaged = |reason: String| Err(StorageError::JournalDamaged(reason));
        if segments.first().is_none_or(|pair| pair.number != first) && !pairs.is_empty() {
            return damaged(format!("segment {first} is missing"));
        }
        for (position, &pair) in segments.iter().enumerate() {
            let (number, segment) = (first + position as u64, pair.read(directory)?);
            let scan = &segment.scan;
            // Segments of the last format had their snapshot inside.
            let begins_journal = snapshot.is_some() || scan.is_old_format;
            if position == 0
                && first != FIRST_SEGMENT
                && (!begins_journal || scan.payloads.is_empty())
            {
                return damaged(format!("the start of segment {first} is lost"));
            }
            let is_last = position + 1 == segments.len();
            let is_unfinished = scan.is_torn || scan.payloads.is_empty();
            let is_damaged = pair.number != number || scan.has_gap || (is_unfinished && !is_last);
            if is_damaged && on_gap == OnGap::Fail {
                let at = scan.bytes.len();
                return damaged(format!(
                    "segment {number} fails its checksum at byte {at}, and so does its mirror"
                ));
            }
            if pair.number == number {
                replay.contents.push(segment);
            }
            if is_damaged {
                replay.damaged = segments[position..].to_vec();
                break;
            }
        }
        Ok(replay)
    }

    /// Hands every record to `visit`, in order.
    pub fn for_each(&self, mut visit: impl FnMut(Record) -> Result<()>) -> Result<()> {
        for PairContents { scan, .. } in &self.contents {
            for payload in &scan.payloads {
                // Decoded from a slice, so that what stays in memory does not pin the whole segment.
                let frame = Frame::decode(&scan.bytes[payload.clone()]);
                frame
                    .map_err(StorageError::malformed)?
                    .records
                    .into_iter()
                    .try_for_each(&mut visit)?;
            }
        }
        Ok(())
    }

    /// Whether it ends early, at a gap.
    pub fn is_truncated(&self) -> bool {
        !self.damaged.is_empty()
    }

    pub(super) fn is_old_format(&self) -> bool {
        self.contents.last().is_some_and(|last| last.scan.is_old_format)
    }

    /// Makes the disk hold exactly what was read, and returns the files that are left.
    pub(super) async fn restore(
        &self,
        directory: &dyn Directory,
        counters: &Counters,
    ) -> Result<Vec<(FilePair, FileDigest)>> {
        for pair in &self.damaged {
            pair.preserve_damaged(directory).await?;
        }
        let is_read =
            |pair: &&FilePair| self.contents.iter().any(|contents| contents.pair == **pair);
        self.damaged
            .iter()
            .rev()
            .filter(|pair| !is_read(pair))
            .try_for_each(|pair| pair.remove(directory))?;
        let mut restored = Vec::new();
        for contents in &self.contents {
            let PairContents { pair, scan, .. } = contents;
            if contents.is_file_damaged() {
                tracing::warn!("repairing {} of the journal from its mirror", pair.names()[0]);
                counters.increment(Counter::JournalFilesRepaired);
            }
            counters.add(Counter::TornTailsTruncated, scan.is_torn.into());
            let has_mirror = contents.restore(directory).await?;
            restored.push((*pair, FileDigest::from_bytes(&scan.bytes, has_mirror)));
        }
        directory.sync().await?;
        Ok(restored)
    }
}
