//! What a node keeps on disk: a journal and a table.
//!
//! The **journal** is the one thing that an answer waits for. Raft and every shard append to it,
//! and one sync serves them all. The **table** holds the rows of committed entries. It is written
//! in the background, and synced only when the journal wants to forget those entries. After a
//! crash the table may be behind, and the journal makes up the difference.

mod frame;
mod journal;
#[cfg(test)]
mod memory;
mod recovery;
mod store;
mod workers;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::ops::Range;

use bytes::Bytes;
use futures::future::BoxFuture;
use pawl_proto::{Change, DISK_FORMAT};
use prost::Message;

pub(crate) use frame::format_of;
pub(crate) use journal::Journal;
#[cfg(test)]
pub(crate) use memory::MemoryTable;
pub(crate) use recovery::Recovered;
pub(crate) use store::Store;
pub(crate) use workers::{
    DiskEvent, JournalJob, TableJob, TableTicket, Ticket, run_journal, run_table,
};

/// A failure of the disk. A node stops at the first: after a failed sync nobody knows what is on
/// the disk, and damaged data must not be served.
#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    /// A read, write or sync failed.
    #[error("disk error: {0}")]
    Io(#[from] io::Error),
    /// The journal does not hold what was written to it.
    #[error("the journal is damaged: {0}")]
    JournalDamaged(String),
    /// The table does not hold what was written to it.
    #[error("the document table is damaged: {0}")]
    TableDamaged(String),
    /// A record is as it was written, and still makes no sense. That is no fault of the disk, so
    /// other nodes' records would be no better.
    #[error("a record cannot be understood: {0}")]
    Unintelligible(String),
    /// The data is another release's.
    #[error("the data has format {0}, and this release reads up to {DISK_FORMAT}")]
    UnknownFormat(u32),
}

impl StorageError {
    pub(crate) fn unintelligible(cause: impl Display) -> Self {
        Self::Unintelligible(cause.to_string())
    }
}

/// The result of using the disk.
pub type Result<T> = std::result::Result<T, StorageError>;

/// Rows in the order of their keys.
pub type RowIter<'a> = Box<dyn Iterator<Item = Result<(Bytes, Bytes)>> + 'a>;

/// An ordered map that can be read.
pub trait Rows {
    /// The value of a key.
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>>;

    /// The rows whose keys are in a range.
    fn range(&self, keys: Range<Bytes>) -> RowIter<'_>;
}

/// An ordered map on disk, with one writer.
pub trait Table: Rows + Send + Sync {
    /// Makes changes to distinct keys. A reader may see some before others. A crash may lose
    /// changes that were not synced, but only the latest ones.
    fn write(&self, changes: Vec<Change>) -> Result<()>;

    /// Says that nobody will use these keys again, so their rows may go at any time.
    fn discard(&self, keys: Range<Bytes>) -> Result<()>;

    /// Makes all changes so far durable.
    fn sync(&self) -> BoxFuture<'_, Result<()>>;
}

/// The numbered, append-only files of the journal.
pub trait Segments: Send {
    /// Their numbers, in order.
    fn list(&self) -> io::Result<Vec<u64>>;

    /// The whole of one. Zeros may follow what was appended to the one that was opened last.
    fn read(&self, number: u64) -> io::Result<Vec<u8>>;

    /// Makes a segment the one that is appended to, after creating it or cutting it to `length`.
    fn open(&mut self, number: u64, length: u64) -> io::Result<()>;

    /// Appends to the open segment, and makes all of it durable.
    fn append<'a>(&'a mut self, bytes: &'a [u8]) -> BoxFuture<'a, io::Result<()>>;

    /// Removes one for good.
    fn remove(&mut self, number: u64) -> io::Result<()>;

    /// The free space on their disk.
    fn free_bytes(&self) -> io::Result<u64>;
}

impl Rows for BTreeMap<Bytes, Bytes> {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        Ok(BTreeMap::get(self, key).cloned())
    }

    fn range(&self, keys: Range<Bytes>) -> RowIter<'_> {
        Box::new(BTreeMap::range(self, keys).map(|(key, value)| Ok((key.clone(), value.clone()))))
    }
}

/// Decodes the value of a row.
pub(crate) fn decode<M: Message + Default>(value: Bytes) -> Result<M> {
    M::decode(value).map_err(|error| StorageError::TableDamaged(error.to_string()))
}
