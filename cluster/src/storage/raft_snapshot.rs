//! Encodes Raft snapshots. The state machine only captures the state, which is cheap because the
//! capture shares its values with the live state. A background task encodes it, so that shards do
//! not wait for the encoding.

use pawl_proto::{MetaSnapshot, RaftRecord};
use prost::Message;
use raft::eraftpb::{Snapshot, SnapshotMetadata};

use super::raft_log::encode;

/// The Raft group's state as of one applied entry, not yet encoded.
#[derive(Debug)]
pub(crate) struct CapturedState {
    pub(crate) metadata: SnapshotMetadata,
    pub(crate) state: MetaSnapshot,
}

impl CapturedState {
    pub fn into_snapshot(self) -> Snapshot {
        let mut snapshot =
            Snapshot { data: self.state.encode_to_vec().into(), ..Snapshot::default() };
        snapshot.set_metadata(self.metadata);
        snapshot
    }

    /// Returns the journal record that replaces the log up to the captured entry. On a node that
    /// has not joined a cluster yet, the record contains no snapshot.
    pub fn into_record(self) -> RaftRecord {
        let snapshot = (self.metadata.index > 0).then(|| encode(&self.into_snapshot()));
        RaftRecord { snapshot, ..RaftRecord::default() }
    }
}
