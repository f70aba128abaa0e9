//! The table: an ordered map on disk that holds the rows of all shard copies on a node.
//!
//! It is a log-structured merge (LSM) tree with tiered compaction, comparable to RocksDB's
//! universal compaction. Compactions are called *merges* here. The table has no write-ahead log of
//! its own, because the journal holds everything that has not been flushed.
//!
//! Pawl has its own LSM tree because repair needs three things that storage libraries do not offer:
//! the key and the correct checksum of a damaged value, merges that continue around damage, and a
//! file system that the simulator can replace.
//!
//! # Writes and reads
//!
//! 1. A write goes into the [`memtable`]. A removal is written as a deletion marker.
//! 2. A flush writes the memtable out as a sorted [`run`] of immutable files, and commits the run
//!    by replacing the [`manifest`].
//! 3. A lookup checks the memtable, and then the runs from newest to oldest. The first that has the
//!    key decides the result. A Bloom [`filter`] rules out most runs without reading a block.
//! 4. A [`merge`] combines consecutive runs, and drops the rows that newer ones have replaced.
//!
//! The table has no multi-version reads. A range read can see writes that were made after it began.
//! A reader does hold a reference to the runs that it is reading, so a merge cannot remove their
//! files from under it.
//!
//! # Damage
//!
//! The format confines damage to a few rows, which can then be repaired from another node:
//!
//! - Each value has its own checksum, and the keys are stored twice together with those checksums
//!   (see [`builder`]). So a single fault damages individual rows, whose keys and correct checksums
//!   remain known.
//! - Reading a damaged row fails, and adds the row to the [`damage`] list. All other rows are
//!   served, and merges continue. The row is repaired by writing a value that matches its checksum,
//!   so any other copy can supply the value, whatever its role.
//! - If both copies of some keys are unreadable, for example because a whole file is missing, their
//!   key range is an *unreadable range*. Reads in it fail, unless a newer run has the key. Falling
//!   back to an older run would risk returning a stale value. The range stays unreadable until it
//!   is discarded.
//! - The [scrubber](scrub) finds damage in rows that are not otherwise read.
//!
//! # Space
//!
//! A merge proceeds in small steps, and checks for free space before each. When sampling shows that
//! enough of the table is garbage, all runs are merged, even if nothing is being written (see
//! [`policy`]). A flush or merge that runs out of space removes its new files and leaves the table
//! unchanged.
//!
//! # Files
//!
//! | module                                | contents                                           |
//! | ------------------------------------- | -------------------------------------------------- |
//! | [`value`], [`keys`]                   | The state of a row, and helpers for key ranges.    |
//! | [`memtable`]                          | The changes since the last flush.                  |
//! | [`builder`], [`mod@file`], [`filter`] | The file format, its writer and its reader.        |
//! | [`cache`]                             | The block cache and the open files.                |
//! | [`run`], [`scan`]                     | Point lookups and range scans across runs.         |
//! | [`files`], [`manifest`]               | The current set of runs, and atomic changes to it. |
//! | [`policy`], [`merge`]                 | Which runs to merge, and how.                      |
//! | [`damage`], [`scrub`]                 | The list of known damage, and the search for more. |
//! | [`usage`]                             | The space that a range of keys takes.              |

mod builder;
mod cache;
mod damage;
mod file;
mod files;
mod filter;
mod keys;
mod manifest;
mod memtable;
mod merge;
mod policy;
mod run;
mod scan;
mod scrub;
mod usage;
mod value;

use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use bytes::Bytes;
use itertools::{EitherOrBoth, Itertools};

pub use damage::{Damage, DamageExtent};
pub use policy::MergeUrgency;
pub use scrub::TableScrub;
pub use value::RowValue;
pub(crate) use value::checksum;

use self::builder::{BuiltFile, FileBuilder};
use self::cache::TableCache;
use self::damage::DamageList;
use self::file::{ReadSource, ValueReader};
use self::files::{FileSet, files_of};
use self::memtable::Memtable;
use self::merge::ActiveMerges;
use self::run::{FileSlice, RunItem, SortedRun};
use self::scan::ScanItem;
use super::{Directory, Result, RowIter, RowReader, StorageError, lock};
use crate::counters::{Counter, Counters};
use crate::limits::{MAX_TABLE_RUNS, Sizes};

/// Values whose keys begin with this byte are stored inline, and so twice, whatever their size.
pub(super) const MIRRORED_PREFIX: u8 = 0;
/// The most rows that are written or copied per acquisition of the memtable's lock.
const MAX_ROWS_PER_LOCK: usize = 256;

/// A row's value, or the damage that prevents reading it.
type LookupResult = std::result::Result<Option<Bytes>, Damage>;

/// An LSM tree that holds the rows of all shard copies on a node.
///
/// Any thread may read it. Only one task at a time may write, repair, discard and flush, while
/// another may merge. Keys must begin with a byte below 0xFF.
pub struct Table {
    memtable: RwLock<Memtable>,
    files: FileSet,
    merges: tokio::sync::Mutex<ActiveMerges>,
    damage: Mutex<DamageList>,
    sizes: Sizes,
    counters: Arc<Counters>,
}

impl Table {
    /// Opens the table in `directory`. If there is no valid manifest, the table is empty.
    pub async fn open(
        directory: Arc<dyn Directory>,
        sizes: Sizes,
        counters: Arc<Counters>,
    ) -> Result<Self> {
        let cache = Arc::new(TableCache::new(directory, sizes.table_cache_bytes, counters.clone()));
        Ok(Self {
            memtable: RwLock::default(),
            files: FileSet::open(cache).await?,
            merges: Default::default(),
            damage: Mutex::default(),
            sizes,
            counters,
        })
    }

    /// Writes rows to the memtable. A concurrent reader may see some of the changes before others.
    /// A crash keeps exactly the changes up to some flush.
    pub fn write(&self, changes: &[(Bytes, RowValue)]) {
        for chunk in changes.chunks(MAX_ROWS_PER_LOCK) {
            let mut memtable = self.memtable_mut();
            for (key, value) in chunk {
                assert!(keys::ALL.contains(key), "a key begins with a byte below 0xFF");
                memtable.put(key, value);
            }
        }

        // A new value supersedes a damaged one.
        let mut damage = lock(&self.damage);
        if !damage.is_empty() {
            changes.iter().for_each(|(key, _)| damage.remove_row(key));
        }
    }

    /// Writes `value` if the row is damaged and `value` matches its checksum. Returns whether the
    /// row was repaired.
    pub fn repair(&self, key: Bytes, value: Bytes) -> io::Result<bool> {
        let is_match =
            self.lookup(&key)?.is_err_and(|it| it.extent == DamageExtent::Row(checksum(&value)));
        if is_match {
            self.write(&[(key, RowValue::Present(value))]);
            self.counters.increment(Counter::RowsRepaired);
        }
        Ok(is_match)
    }

    /// Removes all rows in `ranges`, atomically and durably. Files that hold no other rows are
    /// removed at once. A later merge reclaims the rest of the space.
    pub async fn discard(&self, ranges: &[Range<Bytes>]) -> io::Result<()> {
        // Exclude merges: a step in progress has already read the rows, and would restore them.
        let _merges = self.merges.lock().await;
        let is_stored = |keys| self.files.runs().iter().any(|run| run.overlaps(keys));
        if ranges.iter().any(is_stored) {
            let remove_ranges =
                |run: &mut SortedRun| ranges.iter().for_each(|keys| run.remove_range(keys));
            self.files.commit(&[], |runs| runs.iter_mut().for_each(remove_ranges)).await?;
        }

        for keys in ranges {
            // Free the rows only after the memtable's lock is released.
            let buffered = self.memtable_mut().remove(keys);
            drop(buffered);
            lock(&self.damage).remove_range(keys);
        }
        self.files.remove_obsolete().await
    }

    /// Whether the memtable has reached its size limit, and should be flushed before the next
    /// write.
    pub fn is_memtable_full(&self) -> bool {
        self.memtable().size_bytes() >= self.sizes.memtable_bytes
    }

    /// Writes the memtable out as a new run, which makes all changes so far durable. Reads continue
    /// during the flush.
    pub async fn flush(&self) -> io::Result<()> {
        if self.memtable().is_empty() {
            return Ok(());
        }

        // Every run slows lookups down, so a writer that outpaces the merges must help with them.
        while self.files.runs().len() >= MAX_TABLE_RUNS
            && self.merge_step(MergeUrgency::Busy).await?
        {}

        let mut slices = Vec::new();
        if let Err(error) = self.write_memtable(&mut slices).await {
            slices.iter().try_for_each(|slice| self.files.remove(&slice.file))?;
            return Err(error);
        }
        let run = SortedRun {
            id: self.files.new_number(),
            slices: slices.clone(),
            unreadable_ranges: Vec::new(),
        };
        self.files.commit(&slices, |runs| runs.insert(0, run)).await?;

        // Clear the memtable only after the commit. Readers check the memtable before the runs, so
        // they find each row in at least one of the two.
        let flushed = std::mem::take(&mut *self.memtable_mut());
        drop(flushed);
        self.counters.increment(Counter::TableFlushes);
        Ok(())
    }

    /// Removes the files that earlier steps have made obsolete. Then performs one merge step, if a
    /// merge is due and there is space for it. Returns whether it performed a step.
    pub async fn merge_step(&self, urgency: MergeUrgency) -> io::Result<bool> {
        self.files.remove_obsolete().await?;
        self.merges.lock().await.step(self, urgency).await
    }

    /// Whether the directory holds any rows, including in files that the manifest does not list.
    pub async fn has_files(&self) -> bool {
        !self.files.runs().is_empty() || self.files.has_unlisted().await
    }

    /// Removes the files that the manifest did not list at startup. The caller must be sure that
    /// they are not the last copy of any shard's rows.
    pub async fn remove_unlisted_files(&self) -> io::Result<()> {
        self.files.remove_unlisted().await
    }

    /// The total size of the table's files.
    pub fn size_bytes(&self) -> u64 {
        files_of(&self.files.runs()).values().map(|file| file.size_bytes()).sum()
    }

    /// Whether any damage has been found and not repaired.
    pub fn has_damage(&self) -> bool {
        !lock(&self.damage).is_empty()
    }

    /// Returns the known, unrepaired damage within `keys`.
    pub fn damage(&self, keys: &Range<Bytes>) -> Vec<Damage> {
        lock(&self.damage).within(keys)
    }

    /// Records whether `damage` is lost, meaning that no other copy can repair it. Later reads
    /// report this in [`Damage::is_lost`].
    pub(super) fn set_lost(&self, damage: &Damage) {
        lock(&self.damage).set_lost(damage);
    }

    /// Reads a damaged row or range again, and returns whether it is still damaged. If it is not,
    /// it is removed from the damage list.
    pub(super) fn confirm_damage(&self, damage: &Damage) -> Result<bool> {
        let error = match damage.extent {
            DamageExtent::Row(_) => self.get(&damage.key).err(),
            DamageExtent::RangeUntil(_) => self.range(damage.keys()).next().and_then(Result::err),
        };
        match error {
            Some(StorageError::Damaged(_)) => return Ok(true),
            Some(error) => return Err(error),
            None if damage.is_unreadable_range() => lock(&self.damage).remove_range(&damage.keys()),
            None => lock(&self.damage).remove_row(&damage.key),
        }
        Ok(false)
    }

    fn lookup(&self, key: &[u8]) -> io::Result<LookupResult> {
        let buffered = self.memtable().get(key);
        let value = match buffered {
            Some(value) => value,
            None => match run::find(&self.files.runs(), key)? {
                None => RowValue::Removed,
                Some(RunItem::Row(row)) => ValueReader::new(ReadSource::Cache).read(&row)?,
                Some(RunItem::Unreadable(unreadable)) => {
                    return Ok(Err(self.record_unreadable(unreadable, key)));
                }
            },
        };
        Ok(self.check_value(key, value))
    }

    fn check_value(&self, key: &[u8], value: RowValue) -> LookupResult {
        match value {
            RowValue::Present(value) => Ok(Some(value)),
            RowValue::Removed => Ok(None),
            RowValue::Damaged { checksum, .. } => Err(self.record_damaged_row(key, checksum)),
        }
    }

    fn record_damaged_row(&self, key: &[u8], checksum: u64) -> Damage {
        let mut damage = lock(&self.damage);
        self.counters.add(Counter::RowsDamaged, damage.record_row(key, checksum).into());
        damage.damage_at(key, DamageExtent::Row(checksum))
    }

    /// Records an unreadable range that a reader has encountered at `key`.
    fn record_unreadable(&self, unreadable: Range<Bytes>, key: &[u8]) -> Damage {
        let mut damage = lock(&self.damage);
        self.counters
            .add(Counter::UnreadableRangesFound, damage.record_unreadable(&unreadable).into());
        damage.damage_at(key, DamageExtent::RangeUntil(unreadable.end))
    }

    /// Merges `buffered`, a recent copy of the memtable's rows in `keys`, with the rows in the
    /// runs.
    ///
    /// The runs must be fetched after the copy was made. Any row that had left the memtable by then
    /// is already in a run, so a concurrent flush cannot hide it.
    fn merge_with_memtable(
        &self,
        keys: &Range<Bytes>,
        buffered: Vec<(Bytes, RowValue)>,
    ) -> RowIter<'_> {
        let stored = scan::scan(&self.files.runs(), keys, ReadSource::Cache);
        let rows = stored.merge_join_by(buffered, |stored, (key, _)| match stored {
            Ok(ScanItem::Row(row) | ScanItem::PossiblyStale(row)) => row.key().cmp(key),
            Ok(ScanItem::Unreadable(unreadable)) if unreadable.start > key => {
                std::cmp::Ordering::Greater
            }
            Ok(ScanItem::Unreadable(_)) | Err(_) => std::cmp::Ordering::Less,
        });

        // The memtable's row wins over a stored row with the same key.
        let mut reader = ValueReader::new(ReadSource::Cache);
        let mut read = move |row| -> Result<Option<(Bytes, Bytes)>> {
            let (key, value) = match row {
                EitherOrBoth::Right(newer) | EitherOrBoth::Both(_, newer) => newer,
                EitherOrBoth::Left(Err(error)) => return Err(StorageError::Io(error)),
                EitherOrBoth::Left(Ok(ScanItem::Row(row))) => {
                    (row.key().clone(), reader.read(&row)?)
                }
                EitherOrBoth::Left(Ok(ScanItem::PossiblyStale(_))) => return Ok(None),
                EitherOrBoth::Left(Ok(ScanItem::Unreadable(unreadable))) => {
                    return Err(self
                        .record_unreadable(unreadable.clone(), &unreadable.start)
                        .into());
                }
            };
            Ok(self.check_value(&key, value)?.map(|value| (key, value)))
        };
        Box::new(rows.filter_map(move |row| read(row).transpose()))
    }

    async fn write_memtable(&self, slices: &mut Vec<FileSlice>) -> io::Result<()> {
        let mut rest = keys::ALL;
        while let Some(file) = self.build_file(&rest) {
            rest.start = file.keys.end.clone();
            slices.push(self.files.write(file).await?);
        }
        Ok(())
    }

    /// Builds one file from the first of the memtable's rows in `keys`, if there are any.
    fn build_file(&self, keys: &Range<Bytes>) -> Option<BuiltFile> {
        let mut builder = FileBuilder::new(self.sizes.table_block_bytes);
        for (key, value) in self.memtable().range(keys) {
            builder.add(Bytes::copy_from_slice(key), value);
            if builder.size_bytes() >= self.sizes.table_file_bytes {
                break;
            }
        }
        builder.finish()
    }

    fn memtable(&self) -> RwLockReadGuard<'_, Memtable> {
        self.memtable.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn memtable_mut(&self) -> RwLockWriteGuard<'_, Memtable> {
        self.memtable.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl RowReader for Table {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        Ok(self.lookup(key)??)
    }

    /// Copies the memtable's rows in chunks, so that a slow reader never blocks the writer.
    fn range(&self, keys: Range<Bytes>) -> RowIter<'_> {
        let mut rest = keys;
        let chunks = std::iter::from_fn(move || {
            if rest.is_empty() {
                return None;
            }

            // One extra row is copied, because its key is where this chunk ends.
            let copy =
                |(key, value): (&[u8], &RowValue)| (Bytes::copy_from_slice(key), value.clone());
            let mut buffered: Vec<_> =
                self.memtable().range(&rest).take(MAX_ROWS_PER_LOCK + 1).map(copy).collect();
            let end = match buffered.len() > MAX_ROWS_PER_LOCK {
                true => buffered.pop()?.0,
                false => rest.end.clone(),
            };
            let start = std::mem::replace(&mut rest.start, end.clone());
            Some(self.merge_with_memtable(&(start..end), buffered))
        });
        Box::new(chunks.flatten())
    }
}
