//! Replays the journal at startup, to recover the node's identity, its Raft log and its copies.

use std::collections::BTreeMap;

use pawl_proto::record::Kind;
use pawl_proto::{CopyId, NodeIdentity, Record};

use super::StoredCopy;
use crate::storage::{RaftLog, Replay, Result, StorageError};

/// A node's durable state, apart from its table.
#[derive(Debug, Default)]
pub(crate) struct RecoveredState {
    /// `None` in a new data directory.
    pub identity: Option<NodeIdentity>,
    pub raft: RaftLog,
    pub copies: BTreeMap<CopyId, StoredCopy>,
}

impl RecoveredState {
    pub fn from_replay(journal: &Replay) -> Result<Self> {
        let mut recovered = Self::default();
        journal.for_each(|record| recovered.replay(record))?;
        recovered.raft.check_replayed()?;
        Ok(recovered)
    }

    /// Applies one journal record. Records must be replayed in the order in which they were
    /// written.
    pub fn replay(&mut self, record: Record) -> Result<()> {
        match record.kind.ok_or_else(|| StorageError::malformed("a record of an unknown kind"))? {
            Kind::Identity(identity) => self.identity = Some(identity),
            Kind::Raft(record) => self.raft.replay(&record)?,
            Kind::CopyHeader(header) => {
                self.copies.entry(header.copy).or_default().replay_header(header)
            }
            // A replay can begin with a segment in which some entries precede their machine's part
            // of the checkpoint. That part repeats them, after the copy's header.
            Kind::CopyEntries(record) => {
                if let Some(copy) = self.copies.get_mut(&record.copy) {
                    copy.replay_entries(record.entries).map_err(StorageError::malformed)?;
                }
            }
            Kind::CopyDropped(copy) => drop(self.copies.remove(&copy)),
        }
        Ok(())
    }
}
