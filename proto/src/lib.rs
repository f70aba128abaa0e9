//! Every message between Pawl's nodes and every record on their disks, as Protocol Buffers.
//!
//! The types are generated from the files in `schema/`, which document them:
//!
//! | file | contents |
//! | --- | --- |
//! | `ids.proto` | Newtypes for ids, positions and versions. |
//! | `document.proto` | Documents, operations, transactions, outcomes and log entries. |
//! | `changes.proto` | The records, pages and cursors of the change feed. |
//! | `sequencer.proto` | The messages between the sequencer of transactions and the shards. |
//! | `peer.proto` | The messages between nodes. |
//! | `metadata.proto` | The cluster metadata, and the Raft commands that change it. |
//! | `lease.proto` | The requests and state of the lock service. |
//! | `account.proto` | Users, roles and API keys. |
//! | `search.proto` | The phases of a search, and their results. |
//! | `storage.proto` | The records of the journal. |
//! | `table.proto` | The metadata of the table's files. |
//! | `backup.proto` | The rows of a backup, an export or an import. |

mod ids;
mod shards;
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

/// The format version of the data directory, recorded in each journal segment.
pub const DISK_FORMAT: u32 = 3;

/// The oldest disk format that can still be read. Its journal merely lacks newer fields, and its
/// table is converted.
pub const OLDEST_DISK_FORMAT: u32 = 2;

/// The format version of the messages between nodes, sent at the start of each connection.
pub const WIRE_FORMAT: u32 = 3;

/// The format version of a backup, recorded in its manifest.
pub const BACKUP_FORMAT: u32 = 1;
