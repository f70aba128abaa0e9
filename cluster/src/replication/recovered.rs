//! What the journal's records add up to.

use std::collections::BTreeMap;

use pawl_proto::record::Kind;
use pawl_proto::{CopyId, NodeIdentity, Record};

use super::StoredCopy;
use crate::storage::{RaftLog, Replay, Result, StorageError};

/// A node's durable state, beside its table.
#[derive(Debug, Default)]
pub(crate) struct RecoveredState {
    /// Absent in a new data folder.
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

    pub fn replay(&mut self, record: Record) -> Result<()> {
        match record.kind.ok_or_else(|| StorageError::malformed("a record of an unknown kind"))? {
            Kind::Identity(identity) => self.identity = Some(identity),
            Kind::Raft(record) => self.raft.replay(&record)?,
            Kind::CopyHeader(header) => {
                self.copies.entry(header.copy).or_default().replay_header(header)
            }
            Kind::CopyEntries(record) => {
                let copy = self.copies.get_mut(&record.copy);
                let copy =
                    copy.ok_or_else(|| StorageError::malformed("entries of an unknown copy"))?;
                copy.replay_entries(record.entries).map_err(StorageError::malformed)?;
            }
            Kind::CopyDropped(copy) => drop(self.copies.remove(&copy)),
        }
        Ok(())
    }
}
