//! Raft snapshots. The state machine only captures the state, which shares its values with the live
//! one. A background task encodes it, so that shards do not wait for that.

use pawl_proto::{MetaSnapshot, RaftRecord};
use prost::Message;
use raft::eraftpb::{Snapshot, SnapshotMetadata};

use super::raft_log::encode;

/// The state after some entry of the Raft log.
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

    /// The record that stands for the log up to that entry. A node that has yet to join has none.
    pub fn into_record(self) -> RaftRecord {
        let snapshot = (self.metadata.index > 0).then(|| encode(&self.into_snapshot()));
        RaftRecord { snapshot, ..RaftRecord::default() }
    }
}
