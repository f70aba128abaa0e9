//! What the state machines of one node tell each other. Unlike messages between nodes, these are
//! never lost, and arrive in the order in which they were sent. They leave only after the disk jobs
//! of their turn have been queued.

use std::sync::Arc;

use pawl_proto::{CopyFault, CopyId, NodeId, NodeStats, PartitionId, StoreId, Term, command};

use super::Peers;
use crate::metadata::Catalog;
use crate::storage::MachineId;
use crate::wall_clock::{ClockOffsets, PeerClocks};

/// What the control machine knows, and the data machines act on.
#[derive(Debug)]
pub(crate) struct NodeStatus {
    pub catalog: Arc<Catalog>,
    /// The Raft index of the last command that may have changed the catalog.
    pub applied_index: u64,
    pub peers: Peers,
    pub clock_offsets: ClockOffsets,
    pub peer_clocks: PeerClocks,
}

#[derive(Debug)]
pub(crate) enum MachineMessage {
    /// To the data machines: the [`NodeStatus`] has changed in a way that cannot wait for a tick.
    StatusChanged,
    /// To the control machine: a command for Raft.
    Propose(Box<command::Kind>),
    /// To the control machine, at every tick.
    Health(MachineId, MachineHealth),
    /// To the control machine: the sender has durably acted on the catalog up to this Raft index.
    Applied(MachineId, u64),
    /// From machine to machine, and back to the control machine.
    Checkpoint(CheckpointToken),
    /// From machine to machine, each adding its part. The last sends it to this node.
    CollectStats(NodeId, Box<NodeStats>),
    /// From the machine of a shard that has been split, to the machine of one of its children.
    ChildCopy(ChildCopy),
    /// From the search service: the index of a primary has caught up, so writes may continue.
    Indexed(PartitionId),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct MachineHealth {
    pub is_disk_stalled: bool,
    pub faults: Vec<CopyFault>,
    pub lagging_indices: Vec<CopyId>,
    /// The number of table jobs so far that need a flush.
    pub table_writes: u64,
}

/// Goes round the data machines twice: see `machine/checkpoints.rs`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum CheckpointToken {
    /// Each machine journals its copies again, and adds the size of those records.
    Write { bytes: u64 },
    /// Each machine only passes the token on.
    Confirm,
}

/// A copy that the catalog assigns to this node, of a shard that came from a split.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ChildCopy {
    pub partition: PartitionId,
    pub copy: CopyId,
    pub inheritance: Option<Inheritance>,
}

/// A store that a node has built for a shard that a split has created.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Inheritance {
    pub store: StoreId,
    /// The term and the verification of the copy that built it.
    pub term: Term,
    pub is_verified: bool,
}
