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
//! 2. A flush freezes the memtable, writes it out as a sorted [`run`] of immutable files, and
//!    commits the run by replacing the [`manifest`]. Writes continue meanwhile.
//! 3. A lookup checks the memtable, and then the runs from newest to oldest. The first that has the
//!    key decides the result. A Bloom [`filter`] rules out most runs without reading a block.
//! 4. A [`merge`] combines consecutive runs, and drops the rows that newer ones have replaced.
//!
//! The table has no multi-version reads. A range read can see writes that were made after it began.
//! A reader does hold a reference to the runs that it is reading, so a merge cannot remove their
//! files from under it.
//!
//! A state machine must not wait for the disk, so it reads with [`ReadSource::Memory`]. If a block
//! is not in memory, a worker does the same read and [`pins`] its blocks, and the machine repeats
//! the read. The rows whose keys begin with [`SUMMARY_PREFIX`] are always in memory.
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
//! | [`builder`], [`mod@file`]             | The file format, its writer and its reader.        |
//! | [`block`], [`filter`]                 | A file's index, key blocks and Bloom filter.       |
//! | [`cache`], [`pins`]                   | The blocks in memory, and the open files.          |
//! | [`run`], [`scan`]                     | Point lookups and range scans across runs.         |
//! | [`files`], [`manifest`]               | The current set of runs, and atomic changes to it. |
//! | [`policy`], [`merge`]                 | Which runs to merge, and how.                      |
//! | [`damage`], [`scrub`]                 | The list of known damage, and the search for more. |
//! | [`usage`]                             | The space that a range of keys takes.              |

mod block;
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
mod pins;
mod policy;
mod run;
mod scan;
mod scrub;
mod usage;
mod value;

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use itertools::{EitherOrBoth, Itertools};

pub use damage::{Damage, DamageExtent};
pub(super) use file::ReadSource;
pub(super) use pins::PinSet;
pub use policy::MergeUrgency;
pub use scrub::TableScrub;
pub use value::RowValue;
pub(crate) use value::checksum;

use self::builder::{BuiltFile, FileBuilder};
use self::cache::TableCache;
use self::damage::DamageList;
use self::file::ValueReader;
use self::files::{FileSet, files_of};
use self::filter::KeyHash;
use self::memtable::{Memtable, Memtables};
use self::merge::ActiveMerges;
use self::run::{FileSlice, RunItem, SortedRun};
use self::scan::ScanItem;
use super::{Directory, Result, RowIter, RowReader, StorageError, catch_damage, lock};
use crate::counters::{Counter, Counters};
use crate::limits::{MAX_TABLE_RUNS, Sizes};

/// The first byte of the key of a store's summary. Such a row is stored with its key, and so twice,
/// whatever its size. It is also kept in memory.
pub(super) const SUMMARY_PREFIX: u8 = 0;
const SUMMARY_KEYS: Range<Bytes> =
    Bytes::from_static(&[SUMMARY_PREFIX])..Bytes::from_static(&[SUMMARY_PREFIX + 1]);

/// A row's value, or the damage that prevents reading it.
type LookupResult = std::result::Result<Option<Bytes>, Damage>;

/// An LSM tree that holds the rows of all shard copies on a node.
///
/// Any thread may read it. Only one task at a time may write, repair, discard and freeze. Another
/// may flush, though not during a discard, and a third may merge. Keys must begin with a byte below
/// 0xFF.
pub struct Table {
    memtables: Memtables,
    summaries: Mutex<BTreeMap<Bytes, Bytes>>,
    files: FileSet,
    merges: tokio::sync::Mutex<ActiveMerges>,
    damage: Mutex<DamageList>,
    pub(super) sizes: Sizes,
    pub(super) counters: Arc<Counters>,
}

impl Table {
    /// Opens the table in `directory`. If there is no valid manifest, the table is empty.
    pub async fn open(
        directory: Arc<dyn Directory>,
        sizes: Sizes,
        counters: Arc<Counters>,
    ) -> Result<Self> {
        let cache = Arc::new(TableCache::new(directory, &sizes, counters.clone()));
        let table = Self {
            memtables: Memtables::new(sizes.memtable_bytes, counters.clone()),
            summaries: Mutex::default(),
            files: FileSet::open(cache).await?,
            merges: Default::default(),
            damage: Mutex::default(),
            sizes,
            counters,
        };
        for row in table.range(SUMMARY_KEYS) {
            // Copy the value, so that it does not keep its whole key block in memory.
            let row = catch_damage(row)?.map(|(key, value)| (key, value.to_vec().into()));
            lock(&table.summaries).extend(row);
        }
        Ok(table)
    }

    /// Writes rows to the memtable. A concurrent reader may see some of the changes before others.
    /// A crash keeps exactly the changes up to some flush.
    pub fn write(&self, changes: &[(Bytes, RowValue)]) {
        self.write_under(&[], changes);
    }

    /// Like [`Self::write`], with `prefix` before every key.
    pub(super) fn write_under(&self, prefix: &[u8], changes: &[(Bytes, RowValue)]) {
        self.memtables.write(prefix, changes);

        // A new value supersedes a damaged one.
        let mut damage = lock(&self.damage);
        if !damage.is_empty() {
            changes.iter().for_each(|(key, _)| damage.remove_row(&[prefix, key].concat()));
        }
    }

    pub(super) fn write_summary(&self, key: Bytes, summary: Bytes) {
        self.write(&[(key.clone(), RowValue::Present(summary.clone()))]);
        lock(&self.summaries).insert(key, summary);
    }

    /// Returns a summary from memory. Fails if it may have been in a range that is unreadable.
    pub(super) fn summary(&self, key: &Bytes) -> Result<Option<Bytes>> {
        if let Some(summary) = lock(&self.summaries).get(key) {
            return Ok(Some(summary.clone()));
        }
        let damage = self.damage(&(key.clone()..keys::after(key))).pop();
        damage.map_or(Ok(None), |damage| Err(damage.into()))
    }

    /// Writes again the summaries that are unreadable on disk. The next start needs them.
    pub(super) fn repair_summaries(&self) -> io::Result<()> {
        if self.damage(&SUMMARY_KEYS).is_empty() {
            return Ok(());
        }
        let summaries = lock(&self.summaries).clone();
        for (key, summary) in summaries {
            if self.lookup(&key, ReadSource::File)?.is_err() {
                self.write_summary(key, summary);
            }
        }
        Ok(())
    }

    /// Writes `value` if the row is damaged and `value` matches its checksum. Returns whether the
    /// row was repaired.
    pub fn repair(&self, key: Bytes, value: Bytes) -> io::Result<bool> {
        let is_match = self
            .lookup(&key, ReadSource::Cache)?
            .is_err_and(|it| it.extent == DamageExtent::Row(checksum(&value)));
        if is_match {
            self.write(&[(key, RowValue::Present(value))]);
            self.counters.increment(Counter::RowsRepaired);
        }
        Ok(is_match)
    }

    /// Removes all rows in `ranges`, atomically and durably. Files that hold no other rows are
    /// removed at once. A later merge reclaims the rest of the space.
    pub async fn discard(&self, ranges: &[Range<Bytes>]) -> io::Result<()> {
        let is_stored = |keys| self.files.runs().iter().any(|run| run.overlaps(keys));
        if ranges.iter().any(is_stored) {
            // Exclude merges: a step in progress has already read the rows, and would restore them.
            let _merges = self.merges.lock().await;
            let remove_ranges =
                |run: &mut SortedRun| ranges.iter().for_each(|keys| run.remove_range(keys));
            self.files.commit(&[], |runs| runs.iter_mut().for_each(remove_ranges)).await?;
        }

        for keys in ranges {
            self.memtables.remove(keys);
            lock(&self.summaries).extract_if(keys.clone(), |_, _| true).for_each(drop);
            lock(&self.damage).remove_range(keys);
        }
        self.files.remove_obsolete().await
    }

    /// The memory that the rows since the last [freeze](Self::freeze) take.
    pub fn memtable_bytes(&self) -> usize {
        self.memtables.active_bytes()
    }

    /// Makes all changes so far durable.
    pub async fn flush(&self) -> io::Result<()> {
        self.flush_frozen().await?;
        self.freeze();
        self.flush_frozen().await
    }

    /// Sets the changes so far aside for [`Self::flush_frozen`], unless others still wait for it.
    pub(super) fn freeze(&self) {
        self.memtables.freeze();
    }

    /// Writes the frozen memtable out as a new run. Reads and writes continue meanwhile.
    pub(super) async fn flush_frozen(&self) -> io::Result<()> {
        let Some(frozen) = self.memtables.frozen() else { return Ok(()) };
        if frozen.range(&keys::ALL).next().is_some() {
            self.write_run(&frozen).await?;
            self.counters.increment(Counter::TableFlushes);
        }

        // Drop the memtable only after the commit. Readers check the memtables before the runs, so
        // they find each row in at least one of the two.
        self.memtables.drop_frozen();
        Ok(())
    }

    async fn write_run(&self, memtable: &Memtable) -> io::Result<()> {
        // Every run slows lookups down, so a writer that outpaces the merges must help with them.
        while self.files.runs().len() >= MAX_TABLE_RUNS
            && self.merge_step(MergeUrgency::Busy).await?
        {}

        let mut slices = Vec::new();
        if let Err(error) = self.write_files(memtable, &mut slices).await {
            slices.iter().try_for_each(|slice| self.files.remove(&slice.file))?;
            return Err(error);
        }
        let run = SortedRun {
            id: self.files.new_number(),
            slices: slices.clone(),
            unreadable_ranges: Vec::new(),
        };
        self.files.commit(&slices, |runs| runs.insert(0, run)).await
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

    pub(super) fn free_bytes(&self) -> io::Result<u64> {
        self.files.directory().free_bytes()
    }

    pub(super) fn new_pin_set(&self) -> PinSet {
        self.files.cache().pinned.new_set()
    }

    pub(super) fn release_pins(&self, set: PinSet) {
        self.files.cache().pinned.release(set);
    }

    pub(super) fn pin_set_bytes(&self, set: PinSet) -> usize {
        self.files.cache().pinned.set_bytes(set)
    }

    /// The memory that the blocks of all prefetches take.
    pub(crate) fn pinned_bytes(&self) -> usize {
        self.files.cache().pinned.total_bytes()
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

    /// Removes damage from the list, because its rows have been read successfully since.
    pub(super) fn forget_damage(&self, damage: &Damage) {
        match damage.extent {
            DamageExtent::Row(_) => lock(&self.damage).remove_row(&damage.key),
            DamageExtent::RangeUntil(_) => lock(&self.damage).remove_range(&damage.keys()),
        }
    }

    pub(super) fn lookup(&self, key: &[u8], source: ReadSource) -> io::Result<LookupResult> {
        let hash = KeyHash::of(key);
        let value = match self.memtables.get(key, hash) {
            Some(value) => value,
            None => match run::find(&self.files.runs(), key, hash, source)? {
                None => RowValue::Removed,
                Some(RunItem::Row(row)) => ValueReader::new(source).read(&row)?,
                Some(RunItem::Unreadable(unreadable)) => {
                    return Ok(Err(self.record_unreadable(unreadable, key)));
                }
            },
        };
        Ok(self.check_value(key, value))
    }

    /// Copies the memtables' rows in chunks, so that a slow reader never blocks the writer.
    pub(super) fn scan(&self, keys: Range<Bytes>, source: ReadSource) -> RowIter<'_> {
        let mut rest = keys;
        let chunks = std::iter::from_fn(move || {
            let (keys, buffered) =
                (!rest.is_empty()).then(|| self.memtables.copy_chunk(&mut rest))?;
            Some(self.merge_with_memtable(&keys, buffered, source))
        });
        Box::new(chunks.flatten())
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
        source: ReadSource,
    ) -> RowIter<'_> {
        let stored = scan::scan(&self.files.runs(), keys, source);
        let rows = stored.merge_join_by(buffered, |stored, (key, _)| match stored {
            Ok(ScanItem::Row(row) | ScanItem::PossiblyStale(row)) => row.key().cmp(key),
            Ok(ScanItem::Unreadable(unreadable)) if unreadable.start > key => {
                std::cmp::Ordering::Greater
            }
            Ok(ScanItem::Unreadable(_)) | Err(_) => std::cmp::Ordering::Less,
        });

        // The memtable's row wins over a stored row with the same key.
        let mut reader = ValueReader::new(source);
        let mut read = move |row| -> Result<Option<(Bytes, Bytes)>> {
            let (key, value) = match row {
                EitherOrBoth::Right(newer) | EitherOrBoth::Both(_, newer) => newer,
                EitherOrBoth::Left(Err(error)) => return Err(StorageError::Io(error)),
                EitherOrBoth::Left(Ok(ScanItem::Row(row))) => {
                    (Bytes::copy_from_slice(row.key()), reader.read(&row)?)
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

    async fn write_files(
        &self,
        memtable: &Memtable,
        slices: &mut Vec<FileSlice>,
    ) -> io::Result<()> {
        let mut rest = keys::ALL;
        while let Some(file) = self.build_file(memtable, &rest) {
            rest.start = file.keys.end.clone();
            slices.push(self.files.write(file).await?);
        }
        Ok(())
    }

    /// Builds one file from the first of the memtable's rows in `keys`, if there are any.
    fn build_file(&self, memtable: &Memtable, keys: &Range<Bytes>) -> Option<BuiltFile> {
        let mut builder = FileBuilder::new(self.sizes.table_block_bytes);
        for (key, value) in memtable.range(keys) {
            builder.add(key, value, None);
            if builder.is_full(self.sizes.table_file_bytes) {
                break;
            }
        }
        builder.finish()
    }
}

impl RowReader for Table {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        Ok(self.lookup(key, ReadSource::Cache)??)
    }

    fn range(&self, keys: Range<Bytes>) -> RowIter<'_> {
        self.scan(keys, ReadSource::Cache)
    }
}
