//! The table, in fjall.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use fjall::{Database, Keyspace, KeyspaceCreateOptions, LsmError, PersistMode};
use futures::FutureExt;
use futures::future::BoxFuture;
use pawl_proto::Change;

use crate::limits::{TABLE_CACHE_BYTES, TABLE_MEMORY_BYTES};
use crate::storage::{Result, RowIter, Rows, StorageError, Table};

/// The least that fjall allows. Its journal is replayed at every start.
const FJALL_JOURNAL_BYTES: u64 = 64 * 1024 * 1024;

/// One keyspace for all copies, so that an idle shard costs nothing.
pub struct FjallTable {
    database: Database,
    rows: Keyspace,
}

impl FjallTable {
    /// Opens the table in `folder`, or makes one.
    pub fn open(folder: &Path) -> Result<Self> {
        let database = Database::builder(folder)
            .cache_size(TABLE_CACHE_BYTES)
            .max_journaling_size(FJALL_JOURNAL_BYTES)
            .manual_journal_persist(true)
            .open()?;
        let options = || KeyspaceCreateOptions::default().max_memtable_size(TABLE_MEMORY_BYTES);
        Ok(Self { rows: database.keyspace("rows", options)?, database })
    }
}

impl Rows for FjallTable {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        Ok(self.rows.get(key)?.map(Bytes::from))
    }

    fn range(&self, keys: Range<Bytes>) -> RowIter<'_> {
        Box::new(self.rows.range(keys).map(|row| {
            let (key, value) = row.into_inner()?;
            Ok((key.into(), value.into()))
        }))
    }
}

impl Table for FjallTable {
    fn write(&self, changes: Vec<Change>) -> Result<()> {
        let mut batch = self.database.batch();
        for Change { key, value } in changes {
            match value {
                // Copied, or a small row would pin the whole frame that it came in until the flush.
                Some(value) => batch.insert(&self.rows, key, &value[..]),
                None => batch.remove(&self.rows, key),
            }
        }
        Ok(batch.commit()?)
    }

    fn sync(&self) -> BoxFuture<'_, Result<()>> {
        std::future::ready(self.database.persist(PersistMode::SyncData).map_err(Into::into)).boxed()
    }
}

impl From<fjall::Error> for StorageError {
    fn from(error: fjall::Error) -> Self {
        let is_about_data = |error: &io::Error| {
            matches!(
                error.kind(),
                ErrorKind::UnexpectedEof | ErrorKind::InvalidData | ErrorKind::NotFound
            )
        };
        match error {
            fjall::Error::Io(error) | fjall::Error::Storage(LsmError::Io(error))
                if !is_about_data(&error) =>
            {
                Self::Io(error)
            }
            fjall::Error::Poisoned | fjall::Error::Locked => Self::Io(io::Error::other(error)),
            error => Self::TableDamaged(error.to_string()),
        }
    }
}
