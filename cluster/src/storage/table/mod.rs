//! The table: an ordered map on disk that holds the rows of all shard copies on a node.
//!
//! It is a log-structured merge tree with tiered compaction. Changes collect in a [`memtable`]. A
//! flush writes the buffer out as a sorted [`run`] of files, and a lookup takes the newest run that
//! has its key. A [`merge`] combines runs, and drops the rows that newer ones have replaced. The
//! table has no log of its own, since the journal holds all that is not flushed.
//!
//! # Damage
//!
//! The format is made so that damage stays small and can be repaired from another node:
//!
//! - Each value has its own checksum, and the keys with those checksums are stored twice
//!   ([`builder`]). So a fault damages single rows, whose keys and right checksums stay known.
//! - Reading a damaged row fails, and puts it on the [`damage`] list. All other rows are served,
//!   and merges go on. The row is repaired by writing a value that matches its checksum.
//! - If both copies of some keys are unreadable, as when a whole file is gone, their range is a
//!   *hole*. Reads there fail, unless a newer run has the key. Only discarding the range ends that.
//! - The [`scrub`]ber finds damage that nobody reads.
//!
//! # Space
//!
//! A merge works in small steps and checks for room before each. When sampling shows that enough of
//! the table is garbage, all runs are merged, whether or not anything is being written
//! ([`policy`]). A flush or merge that runs out of space removes its files and changes nothing.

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

/// The values of keys that begin with this byte are stored twice, whatever their size.
pub(super) const MIRRORED_PREFIX: u8 = 0;
/// The rows that are written or copied while the buffer is locked.
const MAX_ROWS_PER_LOCK: usize = 256;

/// A row's value, or why it cannot be read.
type LookupResult = std::result::Result<Option<Bytes>, Damage>;

/// Any thread may read it. One task at a time may write, repair, discard and flush, and another may
/// merge. Keys begin with a byte below 0xFF.
pub struct Table {
    memtable: RwLock<Memtable>,
    files: FileSet,
    merges: tokio::sync::Mutex<ActiveMerges>,
    damage: Mutex<DamageList>,
    sizes: Sizes,
    counters: Arc<Counters>,
}

impl Table {
    /// Opens the table in a folder, or an empty one.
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

    /// Changes rows. A reader may see some changes before others. A crash keeps exactly those up to
    /// some flush.
    pub fn write(&self, changes: &[(Bytes, RowValue)]) {
        for chunk in changes.chunks(MAX_ROWS_PER_LOCK) {
            let mut memtable = self.memtable_mut();
            for (key, value) in chunk {
                assert!(keys::ALL.contains(key), "a key begins with a byte below 0xFF");
                memtable.put(key, value);
            }
        }
        let mut damage = lock(&self.damage);
        if !damage.is_empty() {
            changes.iter().for_each(|(key, _)| damage.remove_row(key));
        }
    }

    /// Replaces a damaged row, if `value` is the one that it has lost. Returns whether it was.
    pub fn repair(&self, key: Bytes, value: Bytes) -> io::Result<bool> {
        let is_match =
            self.lookup(&key)?.is_err_and(|it| it.extent == DamageExtent::Row(checksum(&value)));
        if is_match {
            self.write(&[(key, RowValue::Present(value))]);
            self.counters.increment(Counter::RowsRepaired);
        }
        Ok(is_match)
    }

    /// Removes all rows in some ranges, durably and in one step. Files that hold nothing else go at
    /// once, and the rest of the space comes back with a merge.
    pub async fn discard(&self, ranges: &[Range<Bytes>]) -> io::Result<()> {
        // A step of a merge that is under way would bring the rows back.
        let _merges = self.merges.lock().await;
        let is_stored = |keys| self.files.runs().iter().any(|run| run.overlaps(keys));
        if ranges.iter().any(is_stored) {
            let remove_ranges =
                |run: &mut SortedRun| ranges.iter().for_each(|keys| run.remove_range(keys));
            self.files.commit(&[], |runs| runs.iter_mut().for_each(remove_ranges)).await?;
        }
        for keys in ranges {
            let buffered = self.memtable_mut().remove(keys);
            drop(buffered);
            lock(&self.damage).remove_range(keys);
        }
        self.files.remove_obsolete().await
    }

    /// Whether the buffer has reached its size, and should be flushed before the next write.
    pub fn is_memtable_full(&self) -> bool {
        self.memtable().size_bytes() >= self.sizes.memtable_bytes
    }

    /// Makes all changes so far durable. Readers go on meanwhile.
    pub async fn flush(&self) -> io::Result<()> {
        if self.memtable().is_empty() {
            return Ok(());
        }
        // Lookups slow down with each run, so a writer that outruns the merges must help them.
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
        // Readers look at the buffer first, so they find each row in one place or the other.
        let flushed = std::mem::take(&mut *self.memtable_mut());
        drop(flushed);
        self.counters.increment(Counter::TableFlushes);
        Ok(())
    }

    /// Removes the files that earlier steps have replaced, and takes one step of a merge, if one is
    /// due and has room. Returns whether it did.
    pub async fn merge_step(&self, urgency: MergeUrgency) -> io::Result<bool> {
        self.files.remove_obsolete().await?;
        self.merges.lock().await.step(self, urgency).await
    }

    /// Whether the folder holds any rows, listed in the manifest or not.
    pub async fn has_files(&self) -> bool {
        !self.files.runs().is_empty() || self.files.has_unlisted().await
    }

    /// Removes the files that the manifest did not list at the start. The caller must know that no
    /// shard depends on them.
    pub async fn remove_unlisted_files(&self) -> io::Result<()> {
        self.files.remove_unlisted().await
    }

    /// The size of its files.
    pub fn size_bytes(&self) -> u64 {
        files_of(&self.files.runs()).values().map(|file| file.size_bytes()).sum()
    }

    /// Whether any damage has been found and not repaired.
    pub fn has_damage(&self) -> bool {
        !lock(&self.damage).is_empty()
    }

    /// That damage, within a range.
    pub fn damage(&self, keys: &Range<Bytes>) -> Vec<Damage> {
        lock(&self.damage).within(keys)
    }

    /// Records whether any other copy can repair some damage. Later reads report that.
    pub(super) fn set_lost(&self, damage: &Damage) {
        lock(&self.damage).set_lost(damage);
    }

    /// Reads a damaged place again, and returns whether it is still damaged.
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

    /// Notes a hole that a reader has met at `key`.
    fn record_unreadable(&self, unreadable: Range<Bytes>, key: &[u8]) -> Damage {
        let mut damage = lock(&self.damage);
        self.counters
            .add(Counter::UnreadableRangesFound, damage.record_unreadable(&unreadable).into());
        damage.damage_at(key, DamageExtent::RangeUntil(unreadable.end))
    }

    /// The rows of a range in which the buffer had `buffered` a moment ago. Any others that it has
    /// let go of are in the files by now.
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

    /// A file with the first buffered rows of a range.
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

    /// It goes piece by piece, so that a slow reader holds no writer up.
    fn range(&self, keys: Range<Bytes>) -> RowIter<'_> {
        let mut rest = keys;
        let chunks = std::iter::from_fn(move || {
            if rest.is_empty() {
                return None;
            }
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
