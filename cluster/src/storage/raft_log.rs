//! The Raft log in memory, which implements the raft crate's [`Storage`] trait. It does no I/O: the
//! journal makes it durable, and a replay rebuilds it at startup.

use std::cell::Cell;
use std::collections::VecDeque;

use bytes::Bytes;
use pawl_proto::RaftRecord;
use protobuf::{Message, ProtobufResult};
use raft::eraftpb::{ConfState, Entry, HardState, Snapshot, SnapshotMetadata};
use raft::{GetEntriesContext, RaftState, Storage, StorageError};

use crate::storage;

/// The memory that an entry uses in addition to its data.
const ENTRY_OVERHEAD_BYTES: usize = size_of::<Entry>();

/// Raft's durable state.
#[derive(Debug, Default)]
pub(crate) struct RaftLog {
    pub(crate) hard_state: HardState,
    /// The voters and learners as of the applied entries.
    pub(crate) conf_state: ConfState,
    /// The index and term of the entry just before `entries`: the last one that was compacted.
    base: (u64, u64),
    entries: VecDeque<Entry>,
    bytes: usize,
    /// The data of a newly installed snapshot, until the metadata state is restored from it.
    pub(crate) installed_snapshot: Option<Bytes>,
    /// A snapshot for followers that are behind. It is encoded in the background, on demand.
    pub(crate) offered_snapshot: Option<Snapshot>,
    /// Set when raft has requested a snapshot and `offered_snapshot` was absent or unsuitable.
    pub(crate) wants_snapshot: Cell<bool>,
}

impl RaftLog {
    pub fn is_empty(&self) -> bool {
        self.last() == 0
    }

    /// Applies a record from the journal: first its snapshot, then its entries, then its hard
    /// state.
    pub fn replay(&mut self, record: &RaftRecord) -> storage::Result<()> {
        let decode_error = storage::StorageError::malformed;
        if let Some(snapshot) = &record.snapshot {
            self.install(&decode(snapshot).map_err(decode_error)?);
        }

        let entries = record.entries.iter().map(decode).collect::<ProtobufResult<_>>();
        let entries: Vec<Entry> = entries.map_err(decode_error)?;
        if entries
            .first()
            .is_some_and(|first| first.index <= self.base.0 || first.index > self.last() + 1)
        {
            return Err(missing_entries_error());
        }
        self.append(entries);

        if let Some(hard_state) = &record.hard_state {
            self.hard_state = decode(hard_state).map_err(decode_error)?;
        }
        Ok(())
    }

    /// Rejects a replayed log that ends before its commit index, since Raft cannot start from it.
    pub fn check_replayed(&self) -> storage::Result<()> {
        if self.hard_state.commit <= self.last() { Ok(()) } else { Err(missing_entries_error()) }
    }

    pub(crate) fn base_index(&self) -> u64 {
        self.base.0
    }

    /// Replaces the whole log with a snapshot.
    pub(crate) fn install(&mut self, snapshot: &Snapshot) {
        let metadata = snapshot.get_metadata();
        self.base = (metadata.index, metadata.term);
        self.conf_state = metadata.get_conf_state().clone();
        (self.entries, self.bytes) = (VecDeque::new(), 0);
        self.installed_snapshot = Some(snapshot.data.clone());
    }

    /// Appends entries, first truncating any existing entries from the first new index on.
    pub(crate) fn append(&mut self, entries: Vec<Entry>) {
        let Some(first) = entries.first().map(|entry| entry.index) else { return };
        assert!(self.base.0 < first && first <= self.last() + 1, "the Raft log has no gaps");
        assert!(
            entries.iter().map(|entry| entry.index).eq(first..first + entries.len() as u64),
            "appended entries have consecutive indices"
        );

        while let Some(replaced) = self.entries.pop_back_if(|entry| entry.index >= first) {
            self.bytes -= size(&replaced);
        }
        self.bytes += entries.iter().map(size).sum::<usize>();
        self.entries.extend(entries);
    }

    /// Drops the oldest entries until the log fits in `max_bytes`, but none beyond `applied`.
    pub(crate) fn compact(&mut self, applied: u64, max_bytes: usize) {
        while self.bytes > max_bytes
            && let Some(oldest) = self.entries.pop_front_if(|entry| entry.index <= applied)
        {
            self.bytes -= size(&oldest);
            self.base = (oldest.index, oldest.term);
        }

        // A replay loads many times more entries than are retained. A ring buffer cycles through
        // its whole capacity, so that memory would stay resident unless it is released.
        let max_entries = max_bytes / ENTRY_OVERHEAD_BYTES;
        if self.entries.capacity() > 4 * self.entries.len().max(max_entries) {
            self.entries.shrink_to(max_entries);
        }
    }

    pub(crate) fn entries_after(&self, index: u64) -> impl Iterator<Item = &Entry> {
        self.entries.range((index - self.base.0) as usize..)
    }

    /// Returns the metadata for a snapshot of the state after the entry at `applied`.
    pub(crate) fn metadata_at(&self, applied: u64) -> SnapshotMetadata {
        let term = self.term(applied).expect("the last applied entry's term is retained");
        let mut metadata = SnapshotMetadata { index: applied, term, ..Default::default() };
        metadata.set_conf_state(self.conf_state.clone());
        metadata
    }

    fn last(&self) -> u64 {
        self.base.0 + self.entries.len() as u64
    }
}

impl Storage for RaftLog {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(RaftState::new(self.hard_state.clone(), self.conf_state.clone()))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        if low <= self.base.0 {
            return Err(StorageError::Compacted.into());
        }

        // The trait requires at least one entry, even if that entry exceeds `max_size`.
        let max_bytes = max_size.into().unwrap_or(u64::MAX);
        let mut bytes = 0;
        let entries = self.entries_after(low - 1).take_while(|entry| {
            bytes += u64::from(entry.compute_size());
            entry.index < high && (entry.index == low || bytes <= max_bytes)
        });
        Ok(entries.cloned().collect())
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        match index.checked_sub(self.base.0) {
            None => Err(StorageError::Compacted.into()),
            Some(0) => Ok(self.base.1),
            Some(after) => match self.entries.get(after as usize - 1) {
                Some(entry) => Ok(entry.term),
                None => Err(StorageError::Unavailable.into()),
            },
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.base.0 + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.last())
    }

    /// Returns the offered snapshot if it is recent enough and lists `to` as a member. Otherwise it
    /// requests a new one and returns `SnapshotTemporarilyUnavailable`, and raft asks again after
    /// the next heartbeat. Any other error would make raft panic.
    fn snapshot(&self, request_index: u64, to: u64) -> raft::Result<Snapshot> {
        let usable = self.offered_snapshot.as_ref().filter(|snapshot| {
            let metadata = snapshot.get_metadata();
            let members = snapshot.get_metadata().get_conf_state();
            metadata.index >= request_index.max(self.base.0)
                && (members.voters.contains(&to) || members.learners.contains(&to))
        });
        self.wants_snapshot.set(self.wants_snapshot.get() || usable.is_none());
        usable.cloned().ok_or(StorageError::SnapshotTemporarilyUnavailable.into())
    }
}

fn missing_entries_error() -> storage::StorageError {
    storage::StorageError::JournalDamaged("entries are missing from the Raft log".into())
}

fn size(entry: &Entry) -> usize {
    ENTRY_OVERHEAD_BYTES + entry.data.len()
}

pub(crate) fn encode(message: &impl Message) -> Bytes {
    message.write_to_bytes().expect("raft's messages have no required fields").into()
}

pub(crate) fn decode<M: Message>(encoded: &Bytes) -> ProtobufResult<M> {
    M::parse_from_carllerche_bytes(encoded)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compaction_frees_the_capacity_that_a_replay_allocated() {
        let mut log = RaftLog::default();
        log.append((1..=10_000).map(|index| Entry { index, ..Entry::default() }).collect());
        log.compact(10_000, 100 * ENTRY_OVERHEAD_BYTES);
        assert!(log.entries_after(log.base_index()).map(|entry| entry.index).eq(9901..=10_000));
        assert!(log.entries.capacity() <= 400);
    }
}
