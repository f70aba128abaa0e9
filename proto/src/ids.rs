//! Newtypes for ids, positions and versions, so that the compiler keeps them apart.
//!
//! Each one implements the message of the same name in `schema/ids.proto`.

use std::fmt;

use crate::PartitionId;

macro_rules! id {
    ($(#[$doc:meta])* $name:ident, $format:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, prost::Message)]
        pub struct $name(#[prost(uint64, tag = "1")] pub u64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, $format, self.0)
            }
        }
    };
}

id! {
    /// Identifies one lifetime of a node's process. It increases with each start.
    Incarnation, "{}"
}
id! {
    /// Identifies a cluster. Chosen at random when the cluster is bootstrapped.
    ClusterId, "{:016x}"
}
id! {
    /// Identifies a search context: a snapshot of a search index that a node keeps for later
    /// requests. Chosen at random.
    ContextId, "{}"
}
id! {
    /// Identifies one copy of one shard. Never reused within a cluster.
    CopyId, "{}"
}
id! {
    /// The UUID of an index. An index that is deleted and created again gets a new one.
    IndexId, "{:016x}"
}
id! {
    /// Identifies a node, and is also its Raft id. Chosen at random when the data directory is
    /// created, so a node that has lost its data cannot be mistaken for the member that it was.
    NodeId, "{:016x}"
}
id! {
    /// A waiter's position in the single queue that all locks share. Later waiters have higher
    /// positions.
    QueuePosition, "{}"
}
id! {
    /// A position in a log, counted from 0. As a *point* (the commit point, the applied point) it
    /// is the first position that is not included.
    SeqNo, "{}"
}
id! {
    /// Identifies a store: the rows of one copy in its node's table.
    StoreId, "{:016x}"
}
id! {
    /// The epoch of one primary, or of one Raft leader.
    Term, "{}"
}
id! {
    /// Identifies a lease, and increases with every grant in a cluster. A document rejects a write
    /// whose token is lower than one that it has already seen.
    FencingToken, "{}"
}
id! {
    /// The `_version` of a document.
    Version, "{}"
}

impl IndexId {
    /// The index in which the nodes keep their own records. It is reachable only by this id, and
    /// appears in no listing or backup. It accepts writes on a full disk, so that a delete which
    /// must first be recorded here can still free space.
    pub const INTERNAL: Self = Self(u64::from_be_bytes(*b"internal"));

    /// The index whose only shard is the sequencer of transactions. It holds no documents.
    pub const SEQUENCER: Self = Self(u64::from_be_bytes(*b"sequence"));

    /// Whether the index belongs to the cluster itself, and so is hidden from clients.
    pub fn is_internal(self) -> bool {
        self == Self::INTERNAL || self == Self::SEQUENCER
    }
}

impl PartitionId {
    /// The sequencer of transactions.
    pub const SEQUENCER: Self = Self::new(IndexId::SEQUENCER, 0, 0);

    /// A shard that was created by an index's split number `generation`, or with the index if that
    /// is 0.
    pub const fn new(index: IndexId, generation: u32, shard: u32) -> Self {
        let generation = if generation == 0 { None } else { Some(generation) };
        Self { index, shard: Some(shard), generation }
    }

    /// The lock documents of an index.
    pub const fn lock_documents(index: IndexId) -> Self {
        Self { index, shard: None, generation: None }
    }
}

impl SeqNo {
    /// The position after this one.
    #[must_use]
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl FencingToken {
    /// The largest integer that JavaScript represents safely, `Number.MAX_SAFE_INTEGER`.
    pub const MAX: Self = Self((1 << 53) - 1);
}

impl Version {
    /// The highest version. Clients hold versions in signed 64-bit integers.
    pub const MAX: Self = Self(i64::MAX as u64);
}
