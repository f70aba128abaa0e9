//! Every message between Pawl's nodes and every record on their disks.
//!
//! The types are generated from `schema/`, which is where to read about them.

mod ids;
mod wrap;

#[allow(missing_docs, clippy::large_enum_variant)]
mod schema {
    include!(concat!(env!("OUT_DIR"), "/pawl.rs"));
}

pub use ids::{
    ClusterId, ContextId, CopyId, FencingToken, Incarnation, IndexId, NodeId, QueuePosition, SeqNo,
    StoreId, Term, Version,
};
pub use schema::*;

/// The format of the data folder, stamped on each journal segment.
pub const DISK_FORMAT: u32 = 3;

/// The oldest that is still read. Its journal only lacks fields, and its table is converted.
pub const OLDEST_DISK_FORMAT: u32 = 2;

/// The format of the messages between nodes, stamped on each connection.
pub const WIRE_FORMAT: u32 = 3;

/// The format of a backup, stamped on its manifest.
pub const BACKUP_FORMAT: u32 = 1;
