//! What a node keeps on disk: a journal and a table.
//!
//! The **[`journal`]** is the one thing that an answer waits for. Raft and every shard append to
//! it, and one sync serves them all. The **[`table`]** holds the rows of committed entries. It is
//! written in the background, and the journal forgets those entries only once it is flushed. After
//! a crash the table may be behind, and the journal makes up the difference.
//!
//! Both reach the disk through [`Directory`] alone, and expect it to tear and lose unsynced writes, to
//! return wrong or old bytes, to fill up and to hang. Neither serves a byte that fails its checksum.

mod directory;
mod journal;
pub(crate) mod key;
#[cfg(test)]
mod memory;
pub(crate) mod raft_log;
mod raft_snapshot;
mod store;
mod table;
mod workers;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use pawl_proto::{DISK_FORMAT, OLDEST_DISK_FORMAT};
use prost::Message;

pub(crate) use directory::PAGE_BYTES;
pub use directory::{Directory, File, is_out_of_space};
pub use journal::{Journal, JournalFiles, JournalScrub, JournalSize, OnGap, Replay};
pub(crate) use key::{PurgeItem, PurgeQueue};
#[cfg(test)]
pub(crate) use memory::{MemoryDirectory, memory_table};
pub(crate) use raft_log::RaftLog;
pub(crate) use raft_snapshot::CapturedState;
pub(crate) use store::Store;
pub(crate) use table::checksum;
pub use table::{Damage, DamageExtent, MergeUrgency, RowValue, Table, TableScrub};
pub(crate) use workers::{
    DiskEvent, JournalJob, JournalTicket, Maintenance, MaintenanceJob, TableJob, TableTicket,
    run_journal, run_table, watch_space,
};

/// A failure of the disk. A node stops at any but [`Self::Damaged`].
#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    /// A write or sync failed, so nobody knows what is on the disk.
    #[error("disk error: {0}")]
    Io(#[from] io::Error),
    /// Some rows cannot be read. The rest can, and the table has noted these for repair.
    #[error("{0}")]
    Damaged(Damage),
    /// Records are lost from both copies of the journal.
    #[error("the journal is damaged: {0}")]
    JournalDamaged(String),
    /// A table of the last format is damaged, and so cannot be converted.
    #[error("the document table is damaged: {0}")]
    OldTableDamaged(String),
    /// A record is as it was written, and still makes no sense. That is no fault of the disk, so
    /// other nodes' records would be no better.
    #[error("a record cannot be understood: {0}")]
    Malformed(String),
    /// The data is another release's.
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

/// The result of using the disk.
pub type Result<T> = std::result::Result<T, StorageError>;

/// Rows in the order of their keys. It goes on after [`StorageError::Damaged`].
pub type RowIter<'a> = Box<dyn Iterator<Item = Result<(Bytes, Bytes)>> + 'a>;

/// An ordered map that can be read.
pub trait RowReader {
    /// The value of a key.
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>>;

    /// The rows whose keys are in a range.
    fn range(&self, keys: Range<Bytes>) -> RowIter<'_>;
}

impl RowReader for BTreeMap<Bytes, Bytes> {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        Ok(BTreeMap::get(self, key).cloned())
    }

    fn range(&self, keys: Range<Bytes>) -> RowIter<'_> {
        Box::new(BTreeMap::range(self, keys).map(|(key, value)| Ok((key.clone(), value.clone()))))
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

/// A panic ends the process, so nobody meets a poisoned lock.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
