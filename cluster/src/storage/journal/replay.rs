//! Reads the journal at startup, and repairs each file from its mirror.
//!
//! These are separate steps. [`Replay::read`] only reads, so a node that cannot start, or a dry run
//! of a salvage, leaves the files as they are.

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
    /// End the journal at the gap, for a salvage. Files with later frames are preserved under other
    /// names.
    Truncate,
}

/// The journal's current contents, loaded into memory. Reading them changes nothing on disk.
pub struct Replay {
    /// The first segment's snapshot, if it has one, followed by the segments in order.
    contents: Vec<PairContents>,
    /// The segments from the gap onwards. Empty if there is no gap.
    damaged: Vec<FilePair>,
}

impl Replay {
    /// Reads the journal, starting at its newest valid snapshot.
    pub fn read(directory: &dyn Directory, on_gap: OnGap) -> Result<Self> {
        let pairs = FilePair::list(directory)?;
        let mut replay = Self { contents: Vec::new(), damaged: Vec::new() };

        // A snapshot may be torn by a crash. In that case its checkpoint has not removed the
        // previous snapshot yet.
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
            let number = first + position as u64;
            let segment = pair.read(directory)?;
            let scan = &segment.scan;

            // Unless this is the node's very first segment, it needs a snapshot and a checkpoint to
            // stand for the earlier ones. The previous format stored the snapshot in the segment.
            let begins_journal = snapshot.is_some() || scan.is_old_format;
            if position == 0
                && first != FIRST_SEGMENT
                && (!begins_journal || scan.payloads.is_empty())
            {
                return damaged(format!("the start of segment {first} is lost"));
            }

            // Segment numbers must be consecutive, and only the last segment can be unfinished,
            // because a segment is synced before the next is started.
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

    /// Calls `visit` with every record, in order.
    pub fn for_each(&self, mut visit: impl FnMut(Record) -> Result<()>) -> Result<()> {
        for PairContents { scan, .. } in &self.contents {
            for payload in &scan.payloads {
                // Decoding from a slice copies the bytes, so a record that stays in memory does not
                // keep the whole segment alive.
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

    /// Whether the replay ends early, at a gap.
    pub fn is_truncated(&self) -> bool {
        !self.damaged.is_empty()
    }

    pub(super) fn is_old_format(&self) -> bool {
        self.contents.last().is_some_and(|last| last.scan.is_old_format)
    }

    /// Makes the files match the replay exactly, and returns the digest of each remaining pair.
    pub(super) async fn restore(
        &self,
        directory: &dyn Directory,
        counters: &Counters,
    ) -> Result<Vec<(FilePair, FileDigest)>> {
        // For a salvage: preserve the segments from the gap onwards, then remove those that were
        // not replayed at all.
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
                tracing::warn!("repairing journal file {} from its mirror", pair.names()[0]);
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
