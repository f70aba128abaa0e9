//! Saves a snapshot's segments and live documents, so that a restart does not have to compare every
//! stamp with the table.
//!
//! ```text
//! StoredCheckpoint | its CRC-32
//! ```

use std::sync::Arc;

use pawl_proto::{CheckpointSegment, SeqNo, StoredCheckpoint, Term};
use prost::Message;
use tantivy::directory::OwnedBytes;

use super::{ChunkedBytes, FORMAT_VERSION, IndexSnapshot, LeafSegment, Segment, SegmentCache, crc};
use crate::{Error, Result};

/// A saved [`IndexSnapshot`].
#[derive(Debug)]
pub struct IndexCheckpoint(StoredCheckpoint);

/// Which writes of a partition's log a snapshot reflects. Writes between `point` and `horizon` may
/// or may not be included.
#[derive(Clone, Copy, Debug, Default)]
pub struct LogCoverage {
    /// The snapshot has every write below this position.
    pub point: SeqNo,
    /// The snapshot has no write at or above this position.
    pub horizon: SeqNo,
    /// The term of the last entry below `horizon`, which distinguishes this log from one that has
    /// diverged.
    pub term: Option<Term>,
}

impl IndexCheckpoint {
    /// Encodes a checkpoint of `snapshot`. Segments that have no file are embedded in it.
    pub fn encode(snapshot: &IndexSnapshot, coverage: LogCoverage) -> ChunkedBytes {
        let to_checkpoint_segment = |leaf: &LeafSegment| CheckpointSegment {
            name: leaf.segment.name(),
            checksum: leaf.segment.checksum(),
            alive: leaf.encode_alive(),
            contents: leaf.segment.bytes_in_memory().map(|bytes| bytes.to_vec().into()),
        };
        let segments = snapshot.leaves.iter().map(to_checkpoint_segment).collect();
        let LogCoverage { point, horizon, term } = coverage;
        let checkpoint =
            StoredCheckpoint { format: FORMAT_VERSION, point, horizon, term, segments };
        crc::append(checkpoint.encode_to_vec()).into()
    }

    /// Decodes a checkpoint. Fails if the bytes are damaged, and returns `None` if they have
    /// another format version.
    pub fn decode(bytes: &[u8]) -> Result<Option<Self>> {
        let bytes = crc::verify(bytes)
            .ok_or_else(|| Error::unreadable("the checkpoint fails its checksum"))?;
        let checkpoint = StoredCheckpoint::decode(bytes).ok();
        Ok(checkpoint.filter(|it| it.format == FORMAT_VERSION).map(Self))
    }

    /// The names of the segments whose files the checkpoint needs.
    pub fn segment_names(&self) -> impl Iterator<Item = u64> {
        self.0.segments.iter().filter(|it| it.contents.is_none()).map(|it| it.name)
    }

    /// Which writes the saved snapshot reflects.
    pub fn coverage(&self) -> LogCoverage {
        LogCoverage { point: self.0.point, horizon: self.0.horizon, term: self.0.term }
    }

    /// Restores the saved snapshot from the segments in `on_disk_snapshot`. Returns `None` if a
    /// segment that it needs is missing or has been replaced.
    pub fn restore(
        &self,
        on_disk_snapshot: &IndexSnapshot,
        cache: &SegmentCache,
    ) -> Option<IndexSnapshot> {
        let restore_leaf = |saved: &CheckpointSegment| {
            let segment = match &saved.contents {
                Some(bytes) => {
                    let file = Arc::new(OwnedBytes::new(bytes.to_vec()));
                    Segment::open(saved.name, file, cache).ok()?.into()
                }
                None => on_disk_snapshot.segments().find(|it| it.name() == saved.name)?.clone(),
            };

            // The name alone is not proof: an incarnation that had lost the file may have reused
            // it.
            let leaf = LeafSegment::decode(segment, &saved.alive)?;
            (leaf.segment.checksum() == saved.checksum).then_some(leaf)
        };
        Some(IndexSnapshot {
            leaves: self.0.segments.iter().map(restore_leaf).collect::<Option<_>>()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use pawl_proto::StoredDocument;

    use super::*;
    use crate::index::document_key;
    use crate::tests::FakeDiskFile;
    use crate::{BuildResult, Mapping, RandomAccessFile, build};

    fn disk_snapshot(segments: &[&[&str]]) -> IndexSnapshot {
        snapshot_with(segments, |bytes| Arc::new(FakeDiskFile::new(&bytes)))
    }

    fn snapshot_with(
        segments: &[&[&str]],
        file: fn(ChunkedBytes) -> Arc<dyn RandomAccessFile>,
    ) -> IndexSnapshot {
        let mut snapshot = IndexSnapshot::default();
        for (name, ids) in (1..).zip(segments) {
            let document = |id: &&str| StoredDocument {
                id: id.to_string(),
                source: "{}".into(),
                ..StoredDocument::default()
            };
            let documents: Vec<StoredDocument> = ids.iter().map(document).collect();
            let Ok(BuildResult::Segment(bytes)) = build(&documents, &Mapping::default()) else {
                panic!("an empty document needs no field")
            };
            snapshot.push(Segment::open(name, file(bytes), &SegmentCache::new(0)).unwrap().into());
        }
        snapshot
    }

    fn checkpoint_of(snapshot: &IndexSnapshot) -> IndexCheckpoint {
        IndexCheckpoint::decode(
            &IndexCheckpoint::encode(snapshot, LogCoverage::default()).to_contiguous().unwrap(),
        )
        .unwrap()
        .unwrap()
    }

    fn live_docs(snapshot: &IndexSnapshot) -> Vec<(u64, Vec<u64>, u32)> {
        snapshot
            .leaves
            .iter()
            .map(|it| (it.segment.name(), it.alive.to_vec(), it.live_count))
            .collect()
    }

    #[test]
    fn a_restored_snapshot_has_the_same_deleted_documents() {
        let on_disk = disk_snapshot(&[&["a", "b"], &["c"]]);
        let in_memory =
            snapshot_with(&[&["a", "b"], &["c"]], |bytes| Arc::new(bytes.to_contiguous().unwrap()));
        let on_disk_snapshot = disk_snapshot(&[&["a", "b"], &["c"], &["later"]]);
        for (mut original, on_disk_snapshot) in
            [(on_disk, on_disk_snapshot), (in_memory, IndexSnapshot::default())]
        {
            original.update(&mut [(document_key("a", ""), None)]).unwrap();
            let restored =
                checkpoint_of(&original).restore(&on_disk_snapshot, &SegmentCache::new(0)).unwrap();
            assert_eq!(live_docs(&restored), [(1, vec![0b10], 1), (2, vec![0b1], 1)]);
        }
    }

    #[test]
    fn restore_fails_if_a_segment_is_missing_or_replaced() {
        let checkpoint = checkpoint_of(&disk_snapshot(&[&["a"], &["b"]]));
        assert!(checkpoint.restore(&disk_snapshot(&[&["a"]]), &SegmentCache::new(0)).is_none());
        assert!(
            checkpoint.restore(&disk_snapshot(&[&["a"], &["c"]]), &SegmentCache::new(0)).is_none()
        );
    }

    #[test]
    fn any_damage_is_detected() {
        let bytes = IndexCheckpoint::encode(&disk_snapshot(&[&["a"]]), LogCoverage::default())
            .to_contiguous()
            .unwrap();
        for at in 0..bytes.len() {
            let mut flipped = bytes.to_vec();
            flipped[at] ^= 1;
            assert!(
                IndexCheckpoint::decode(&flipped).is_err()
                    && IndexCheckpoint::decode(&bytes[..at]).is_err()
            );
        }
    }
}
