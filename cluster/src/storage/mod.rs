//! A node's durable state: a write-ahead log, the *journal*, and an LSM tree, the *table*.
//!
//! A node hosts many shard copies and one Raft member. With a log for each, every commit would pay
//! for a sync of its own. So they all append to one [`Journal`], where one sync serves them all,
//! and the shard copies keep their rows in one [`Table`], each under its own key prefix.
//!
//! # The path of a write
//!
//! 1. The entry is appended to the journal and synced. This is the only disk write that a reply
//!    waits for.
//! 2. Once the entry is committed, its rows are applied to the table's memtable. The table holds
//!    only committed entries, so nothing in it is ever rolled back.
//! 3. The memtable is flushed in the background.
//! 4. A checkpoint starts a new journal segment. The old segments are removed only after the table
//!    has flushed the entries that the checkpoint omits.
//!
//! After a crash the table may be behind, and the missing entries are applied again from the
//! journal. Each copy's rows are stored with a summary that says how far they reach.
//!
//! # Fault model
//!
//! The journal and the table access the disk only through [`Directory`] and [`File`], so the
//! simulator can run them on a faulty disk. Neither ever returns a byte that fails its checksum.
//!
//! | the disk may                 | response                                                   |
//! | ---------------------------- | ---------------------------------------------------------- |
//! | tear or lose unsynced writes | Recovery keeps whole frames and whole flushes only.        |
//! | return wrong or old bytes    | The data is repaired from a mirror or from another node.   |
//! | fill up                      | The write is retried until there is space.                 |
//! | hang                         | Only a worker blocks. The state machine reports the stall. |
//! | fail a write or a sync       | The node stops, because the state of the disk is unknown.  |
//!
//! # Files
//!
//! | module          | contents                                                         |
//! | --------------- | ---------------------------------------------------------------- |
//! | `directory`     | The file system traits. `memory` implements them for unit tests. |
//! | `journal`       | The write-ahead log, its checkpoints and its mirrors.            |
//! | `table`         | The LSM tree, which knows only keys and values.                  |
//! | `store`         | The key range of one shard copy within the table.                |
//! | `key`           | The layout of the keys within a store.                           |
//! | `owners`        | Which stores belong to a copy.                                   |
//! | `prefetch`      | Reads from the disk on behalf of a state machine.                |
//! | `raft_log`      | The Raft log in memory, rebuilt from the journal at startup.     |
//! | `raft_snapshot` | Encodes Raft snapshots.                                          |
//! | `workers`       | The background tasks that perform the reads and writes.          |

mod directory;
mod journal;
pub(crate) mod key;
#[cfg(test)]
mod memory;
mod owners;
mod prefetch;
pub(crate) mod raft_log;
mod raft_snapshot;
mod store;
mod table;
mod workers;

use std::fmt::Display;
use std::io;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use imbl::OrdMap;
use pawl_proto::{DISK_FORMAT, OLDEST_DISK_FORMAT};
use prost::Message;

pub use directory::{Directory, File, is_out_of_space};
pub use journal::{Journal, JournalFiles, JournalScrub, JournalSize, OnGap, Replay};
pub(crate) use key::{PurgeItem, PurgeQueue};
#[cfg(test)]
pub(crate) use memory::{MemoryDirectory, memory_table};
pub(crate) use owners::StoreOwners;
pub(crate) use prefetch::{Prefetch, PrefetchJob};
pub(crate) use raft_log::RaftLog;
pub(crate) use raft_snapshot::CapturedState;
pub use store::MissedRead;
pub(crate) use store::Store;
pub(crate) use table::checksum;
pub use table::{Damage, DamageExtent, MergeUrgency, RowValue, Table, TableScrub};
pub(crate) use workers::{
    DiskEvent, FlushTicket, JournalJob, JournalTicket, MachineId, Maintenance, MaintenanceJob,
    StoreWrite, TableJob, TableTicket, TableWorker, run_flushes, run_journal, run_prefetches,
    watch_space,
};

/// A storage failure. Every variant except [`Self::Damaged`] and [`Self::NotInMemory`] stops the
/// node.
#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    /// A write or sync failed, so the state of the disk is unknown.
    #[error("disk error: {0}")]
    Io(#[from] io::Error),
    /// Some rows cannot be read. The table has recorded them for repair, and still serves the rest.
    #[error("{0}")]
    Damaged(Damage),
    /// A state machine's read would have to wait for the disk. It is repeated after a prefetch.
    #[error("a read of the table was not prefetched")]
    NotInMemory(MissedRead),
    /// Records are lost from both a journal file and its mirror.
    #[error("the journal is damaged: {0}")]
    JournalDamaged(String),
    /// A table in the previous disk format is damaged, and so cannot be converted.
    #[error("the document table is damaged: {0}")]
    OldTableDamaged(String),
    /// A record passes its checksum but is invalid. The disk is not at fault, so fetching the
    /// record from another node would not help.
    #[error("a stored record is malformed: {0}")]
    Malformed(String),
    /// The data was written in a disk format that this release cannot read.
    #[error(
        "the data has format {0}, and this release reads {OLDEST_DISK_FORMAT} to {DISK_FORMAT}"
    )]
    UnknownFormat(u32),
}

impl StorageError {
    pub(crate) fn malformed(cause: impl Display) -> Self {
        Self::Malformed(cause.to_string())
    }
}

impl From<Damage> for StorageError {
    fn from(damage: Damage) -> Self {
        Self::Damaged(damage)
    }
}

/// The result of a storage operation.
pub type Result<T> = std::result::Result<T, StorageError>;

/// Yields rows in key order. Iteration can continue after a [`StorageError::Damaged`].
pub type RowIter<'a> = Box<dyn Iterator<Item = Result<(Bytes, Bytes)>> + 'a>;

/// Read access to an ordered map of rows.
pub trait RowReader {
    /// Returns the value of `key`, if it has one.
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>>;

    /// Returns the rows whose keys are in `keys`.
    fn range(&self, keys: Range<Bytes>) -> RowIter<'_>;
}

impl RowReader for OrdMap<Bytes, Bytes> {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        Ok(OrdMap::get(self, key).cloned())
    }

    fn range(&self, keys: Range<Bytes>) -> RowIter<'_> {
        Box::new(OrdMap::range(self, keys).map(|(key, value)| Ok((key.clone(), value.clone()))))
    }
}

/// Decodes the value of a row.
pub(crate) fn decode<M: Message + Default>(value: Bytes) -> Result<M> {
    M::decode(value).map_err(StorageError::malformed)
}

/// Separates damage, which a reader must handle, from the errors that stop the node.
pub(crate) fn catch_damage<T>(result: Result<T>) -> Result<std::result::Result<T, Damage>> {
    match result {
        Err(StorageError::Damaged(damage)) => Ok(Err(damage)),
        result => result.map(Ok),
    }
}

/// Locks `mutex`. Poisoning can be ignored, because a panic ends the process.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
