//! Numbers that must not be mixed up.

use std::fmt;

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
    /// Names one run of a node, and rises with each start.
    Incarnation, "{}"
}
id! {
    /// Drawn at random when a cluster is founded.
    ClusterId, "{:016x}"
}
id! {
    /// Names a view of a search index that a node keeps for later requests. Drawn at random.
    ContextId, "{}"
}
id! {
    /// Names one copy of one shard, and is never given out twice in a cluster.
    CopyId, "{}"
}
id! {
    /// The UUID of an index: one that is deleted and made again has another.
    IndexId, "{:016x}"
}
id! {
    /// Drawn at random when a data folder is made. It is the node's Raft id too, so a node that
    /// lost its folder cannot be taken for the member that it was.
    NodeId, "{:016x}"
}
id! {
    /// A waiter's place in the one order in which all locks are served. Later waiters have higher
    /// ones.
    QueuePosition, "{}"
}
id! {
    /// A position in a log, counted from 0. As a *point* (the commit point, the applied point) it
    /// is the first position that is not included.
    SeqNo, "{}"
}
id! {
    /// Names the rows of one copy in its node's table.
    StoreId, "{:016x}"
}
id! {
    /// The reign of one primary, or of one Raft leader.
    Term, "{}"
}
id! {
    /// Names a lease, and rises with every grant in a cluster. On a request about a document it is
    /// a *fence*.
    FencingToken, "{}"
}
id! {
    /// The `_version` of a document.
    Version, "{}"
}

impl IndexId {
    /// The index in which the nodes keep their own records. Only this id finds it: it is in no
    /// listing or backup. It takes writes on a full disk, so that a recorded delete can make room.
    pub const INTERNAL: Self = Self(u64::from_be_bytes(*b"internal"));
}

impl SeqNo {
    /// The position after this one.
    #[must_use]
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl FencingToken {
    /// The greatest whole number that JavaScript tells apart from the next.
    pub const MAX: Self = Self((1 << 53) - 1);
}

impl Version {
    /// Clients hold versions in signed 64-bit integers.
    pub const MAX: Self = Self(i64::MAX as u64);
}
