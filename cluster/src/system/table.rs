//! The table, in fjall.
//!
//! fjall skips the rest of a journal file at the first damage, says nothing, and goes on with the
//! next file. Losing the latest batches is no worse than a crash, but a hole before them would go
//! unseen. So each batch adds a numbered mark and removes the one before, and a hole leaves one
//! mark too many.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use fjall::{Database, Keyspace, KeyspaceCreateOptions, LsmError, PersistMode};
use futures::FutureExt;
use futures::future::BoxFuture;
use pawl_proto::Change;

use crate::limits::{TABLE_CACHE_BYTES, TABLE_MEMORY_BYTES};
use crate::storage::{Result, RowIter, Rows, StorageError, Table};

/// The least that fjall allows. Its journal is replayed at every start.
const FJALL_JOURNAL_BYTES: u64 = 64 * 1024 * 1024;

/// Marks are this byte and a big-endian number. Mark 0 comes with mark 1, and is never removed.
const MARK: u8 = 0xFF;

/// One keyspace for all copies, so that an idle shard costs nothing.
pub struct FjallTable {
    database: Database,
    rows: Keyspace,
    next_mark: AtomicU64,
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
        let rows = database.keyspace("rows", options)?;
        let marks = rows.prefix([MARK]).take(3).map(|row| Ok(mark_number(&row.key()?)));
        let next_mark = match marks.collect::<Result<Vec<_>>>()?[..] {
            [] => 1,
            [Some(0), Some(last)] => last + 1,
            _ => {
                return Err(StorageError::TableDamaged(
                    "writes are missing from its middle".into(),
                ));
            }
        };
        Ok(Self { database, rows, next_mark: next_mark.into() })
    }

    /// A compaction that meets damage only poisons the database, as a failed sync does. Reading
    /// everything tells the two apart.
    fn explain(&self, error: fjall::Error) -> StorageError {
        let is_poisoned = matches!(error, fjall::Error::Poisoned);
        let damage = is_poisoned.then(|| self.rows.iter().find_map(|row| row.into_inner().err()));
        damage.flatten().unwrap_or(error).into()
    }
}

fn mark(number: u64) -> Vec<u8> {
    [&[MARK][..], &number.to_be_bytes()].concat()
}

fn mark_number(key: &[u8]) -> Option<u64> {
    Some(u64::from_be_bytes(key[1..].try_into().ok()?))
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
        let number = self.next_mark.fetch_add(1, Ordering::Relaxed);
        batch.insert(&self.rows, mark(number), []);
        match number {
            1 => batch.insert(&self.rows, mark(0), []),
            _ => batch.remove(&self.rows, mark(number - 1)),
        }
        batch.commit().map_err(|error| self.explain(error))
    }

    fn sync(&self) -> BoxFuture<'_, Result<()>> {
        std::future::ready(
            self.database.persist(PersistMode::SyncData).map_err(|it| self.explain(it)),
        )
        .boxed()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_missing_from_the_middle_are_noticed() {
        for (before, lost) in [(3, 0), (3, 1), (2, 5), (1, 2), (0, 2)] {
            let folder = tempfile::tempdir().unwrap();
            let table = FjallTable::open(folder.path()).unwrap();
            (0..before).for_each(|_| table.write(Vec::new()).unwrap());
            table.next_mark.fetch_add(lost, Ordering::Relaxed);
            table.write(Vec::new()).unwrap();
            drop(table);
            let opened = FjallTable::open(folder.path());
            assert_eq!(matches!(opened, Err(StorageError::TableDamaged(_))), lost > 0);
        }
    }
}
