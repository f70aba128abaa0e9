//! The table: a [`Buffer`] in memory, over a log-structured merge tree.
//!
//! It has no log of its own, since the journal holds all that is not synced. A sync writes the
//! buffer out as sorted files, which the tree adopts in one step. A [`Compactor`] merges them.

mod buffer;
mod compactor;
mod upgrade;

use std::fs;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use itertools::{EitherOrBoth, Itertools};
use lsm_tree::config::{PartitioningPolicy, PinningPolicy};
use lsm_tree::{
    AbstractTree, AnyTree, Cache, Config, Guard, InternalValue, SeqNo, SequenceNumberCounter,
    ValueType,
};
use pawl_proto::Change;
use xxhash_rust::xxh3::xxh3_128;

use self::buffer::Buffer;
use self::compactor::{Compactor, Discarded};
use crate::limits::{TABLE_CACHE_BYTES, TABLE_MEMORY_BYTES};
use crate::storage::{Result, RowIter, Rows, StorageError, Table};

/// The tree keeps no old states for readers: each reads the newest, and merges drop the rest.
const NEWEST: SeqNo = SeqNo::MAX;
/// The rows that are written or copied while the buffer is locked.
const ROWS_AT_A_TIME: usize = 256;

/// One tree for all copies, so that an idle shard costs nothing.
pub struct TableFiles {
    buffer: RwLock<Buffer>,
    tree: AnyTree,
    /// Says which of two files has the newer row.
    flushes: SequenceNumberCounter,
    compactor: Compactor,
}

impl TableFiles {
    /// Opens the table in `folder`, or makes one.
    pub fn open(folder: &Path) -> Result<Self> {
        upgrade::if_outdated(folder)?;
        upgrade::keep_fjall_out(folder)?;
        check_manifest(folder)?;
        let (flushes, discarded) = (SequenceNumberCounter::default(), Discarded::default());
        // Fresh files are few, so their filters can stay in memory. All else goes through the cache
        // in small blocks.
        let tree = Config::new(folder, flushes.clone(), SequenceNumberCounter::default())
            .use_cache(Arc::new(Cache::with_capacity_bytes(TABLE_CACHE_BYTES)))
            .filter_block_pinning_policy(PinningPolicy::new([true, false]))
            .filter_block_partitioning_policy(PartitioningPolicy::new([false, true]))
            .index_block_pinning_policy(PinningPolicy::all(false))
            .index_block_partitioning_policy(PartitioningPolicy::all(true))
            .with_compaction_filter_factory(Some(Arc::new(discarded.clone())))
            .open()?;
        folder.parent().map_or(Ok(()), super::files::sync_folder)?;
        flushes.set(tree.get_highest_persisted_seqno().map_or(0, |last| last + 1));
        let compactor = Compactor::start(tree.clone(), flushes.clone(), discarded)?;
        Ok(Self { buffer: RwLock::default(), tree, flushes, compactor })
    }

    /// Readers go on meanwhile, and the buffer is emptied only once the tree has its rows.
    fn flush(&self) -> Result<()> {
        let buffer = self.buffer();
        if buffer.is_empty() {
            return Ok(());
        }
        let number = self.flushes.next();
        let rows = buffer.rows().map(|(key, value)| {
            let kind = if value.is_some() { ValueType::Value } else { ValueType::Tombstone };
            Ok(InternalValue::from_components(key, value.unwrap_or_default(), number, kind))
        });
        if let Some((files, _)) = self.tree.flush_to_tables(rows)? {
            self.tree.register_tables(&files, None, None, &[], NEWEST)?;
        }
        drop(buffer);
        let written = std::mem::take(&mut *self.buffer_mut());
        drop(written);
        self.compactor.note_flush()
    }

    /// The rows of a range in which the buffer had `buffered` a moment ago. Any others that it has
    /// let go of are in the tree by now.
    fn merged(&self, keys: Range<Bytes>, buffered: Vec<Change>) -> RowIter<'_> {
        let stored = self.tree.range(keys, NEWEST, None).map(|row| row.into_inner());
        let rows = stored.merge_join_by(buffered, |stored, buffered| match stored {
            Ok((key, _)) => key[..].cmp(&buffered.key),
            Err(_) => std::cmp::Ordering::Less,
        });
        Box::new(rows.filter_map(|row| match row {
            EitherOrBoth::Left(Ok((key, value))) => Some(Ok((key.into(), value.into()))),
            EitherOrBoth::Left(Err(error)) => Some(Err(error.into())),
            EitherOrBoth::Right(newer) | EitherOrBoth::Both(_, newer) => {
                Some(Ok((newer.key, newer.value?)))
            }
        }))
    }

    fn buffer(&self) -> RwLockReadGuard<'_, Buffer> {
        self.buffer.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn buffer_mut(&self) -> RwLockWriteGuard<'_, Buffer> {
        self.buffer.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Rows for TableFiles {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        let buffered = self.buffer().get(key);
        buffered.map_or_else(|| Ok(self.tree.get(key, NEWEST)?.map(Bytes::from)), Ok)
    }

    /// It goes piece by piece, so that a slow reader holds no writer up.
    fn range(&self, keys: Range<Bytes>) -> RowIter<'_> {
        let mut rest = keys;
        let pieces = std::iter::from_fn(move || {
            let mut buffered: Vec<Change> = match rest.is_empty() {
                true => return None,
                false => self.buffer().range(&rest).take(ROWS_AT_A_TIME + 1).collect(),
            };
            let end = match buffered.len() > ROWS_AT_A_TIME {
                true => buffered.pop()?.key,
                false => rest.end.clone(),
            };
            let start = std::mem::replace(&mut rest.start, end.clone());
            Some(self.merged(start..end, buffered))
        });
        Box::new(pieces.flatten())
    }
}

impl Table for TableFiles {
    fn write(&self, changes: Vec<Change>) -> Result<()> {
        for some in changes.chunks(ROWS_AT_A_TIME) {
            let mut buffer = self.buffer_mut();
            some.iter().for_each(|change| buffer.put(change));
        }
        let is_full = self.buffer().size_bytes() >= TABLE_MEMORY_BYTES;
        if is_full { self.flush() } else { Ok(()) }
    }

    fn discard(&self, keys: Range<Bytes>) -> Result<()> {
        let buffered = self.buffer_mut().remove(&keys);
        drop(buffered);
        self.compactor.discard(keys);
        Ok(())
    }

    fn sync(&self) -> BoxFuture<'_, Result<()>> {
        std::future::ready(self.flush()).boxed()
    }
}

impl From<lsm_tree::Error> for StorageError {
    fn from(error: lsm_tree::Error) -> Self {
        match error {
            lsm_tree::Error::Io(error) if !is_about_data(&error) => Self::Io(error),
            error => Self::TableDamaged(error.to_string()),
        }
    }
}

/// The manifest lists the tree's files. lsm-tree notes its number and checksum in `current`, and
/// never compares the checksum.
fn check_manifest(folder: &Path) -> Result<()> {
    let current = match fs::read(folder.join("current")) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        current => current?,
    };
    if let Some((number, rest)) = current.split_first_chunk() {
        let path = folder.join(format!("v{}", u64::from_le_bytes(*number)));
        let manifest = fs::read(path).map_err(lsm_tree::Error::Io)?;
        if rest.starts_with(&xxh3_128(&manifest).to_le_bytes()) {
            return Ok(());
        }
    }
    Err(StorageError::TableDamaged("the list of its files fails its checksum".into()))
}

fn is_about_data(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::InvalidData | ErrorKind::NotFound)
}

#[cfg(test)]
mod tests;
