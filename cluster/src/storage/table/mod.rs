//! The table: an ordered map on disk that holds the rows of all shard copies on a node.
//!
//! It is a log-structured merge tree with tiered compaction. Changes collect in a [`buffer`]. A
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

mod buffer;
mod builder;
mod cache;
mod damage;
mod file;
mod files;
mod filter;
mod keys;
mod manifest;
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

pub use damage::{Damage, Extent};
pub use policy::Urgency;
pub use scrub::TableScrub;
pub use value::Value;
pub(crate) use value::checksum;

use self::buffer::Buffer;
use self::builder::{BuiltFile, FileBuilder};
use self::cache::Cache;
use self::damage::DamageList;
use self::file::{Source, ValueReader};
use self::files::{Files, files_of};
use self::merge::Merges;
use self::run::{Found, Run, Slice};
use self::scan::Scanned;
use super::{Folder, Result, RowIter, Rows, StorageError, lock};
use crate::counters::{Counter, Counters};
use crate::limits::{Sizes, TABLE_RUNS};

/// The values of keys that begin with this byte are stored twice, whatever their size.
pub(super) const MIRRORED_PREFIX: u8 = 0;
/// The rows that are written or copied while the buffer is locked.
const ROWS_AT_A_TIME: usize = 256;

/// A row's value, or why it cannot be read.
type Lookup = std::result::Result<Option<Bytes>, Damage>;

/// Any thread may read it. One task at a time may write, repair, discard and flush, and another may
/// merge. Keys begin with a byte below 0xFF.
pub struct Table {
    buffer: RwLock<Buffer>,
    files: Files,
    merges: tokio::sync::Mutex<Merges>,
    damage: Mutex<DamageList>,
    sizes: Sizes,
    counters: Arc<Counters>,
}

impl Table {
    /// Opens the table in a folder, or an empty one.
    pub async fn open(
        folder: Arc<dyn Folder>,
        sizes: Sizes,
        counters: Arc<Counters>,
    ) -> Result<Self> {
        let cache = Arc::new(Cache::new(folder, sizes.table_cache_bytes, counters.clone()));
        Ok(Self {
            buffer: RwLock::default(),
            files: Files::open(cache).await?,
            merges: Default::default(),
            damage: Mutex::default(),
            sizes,
            counters,
        })
    }

    /// Changes rows. A reader may see some changes before others. A crash keeps exactly those up to
    /// some flush.
    pub fn write(&self, changes: &[(Bytes, Value)]) {
        for some in changes.chunks(ROWS_AT_A_TIME) {
            let mut buffer = self.buffer_mut();
            for (key, value) in some {
                assert!(keys::ALL.contains(key), "a key begins with a byte below 0xFF");
                buffer.put(key, value);
            }
        }
        let mut damage = lock(&self.damage);
        if !damage.is_empty() {
            changes.iter().for_each(|(key, _)| damage.forget_row(key));
        }
    }

    /// Replaces a damaged row, if `value` is the one that it has lost. Returns whether it was.
    pub fn repair(&self, key: Bytes, value: Bytes) -> io::Result<bool> {
        let is_wanted =
            self.lookup(&key)?.is_err_and(|it| it.extent == Extent::Row(checksum(&value)));
        if is_wanted {
            self.write(&[(key, Value::Present(value))]);
            self.counters.count(Counter::RowsRepaired);
        }
        Ok(is_wanted)
    }

    /// Removes all rows in some ranges, durably and in one step. Files that hold nothing else go at
    /// once, and the rest of the space comes back with a merge.
    pub async fn discard(&self, ranges: &[Range<Bytes>]) -> io::Result<()> {
        // A step of a merge that is under way would bring the rows back.
        let _merges = self.merges.lock().await;
        let is_stored = |keys| self.files.runs().iter().any(|run| run.overlaps(keys));
        if ranges.iter().any(is_stored) {
            let cut = |run: &mut Run| ranges.iter().for_each(|keys| run.cut(keys));
            self.files.commit(&[], |runs| runs.iter_mut().for_each(cut)).await?;
        }
        for keys in ranges {
            let buffered = self.buffer_mut().remove(keys);
            drop(buffered);
            lock(&self.damage).forget(keys);
        }
        self.files.remove_obsolete().await
    }

    /// Whether the buffer has reached its size, and should be flushed before the next write.
    pub fn is_buffer_full(&self) -> bool {
        self.buffer().size_bytes() >= self.sizes.table_memory_bytes
    }

    /// Makes all changes so far durable. Readers go on meanwhile.
    pub async fn flush(&self) -> io::Result<()> {
        if self.buffer().is_empty() {
            return Ok(());
        }
        // Lookups slow down with each run, so a writer that outruns the merges must help them.
        while self.files.runs().len() >= TABLE_RUNS && self.merge_step(Urgency::Busy).await? {}
        let mut slices = Vec::new();
        if let Err(error) = self.write_buffer(&mut slices).await {
            slices.iter().try_for_each(|slice| self.files.remove(&slice.file))?;
            return Err(error);
        }
        let run = Run { id: self.files.new_number(), slices: slices.clone(), holes: Vec::new() };
        self.files.commit(&slices, |runs| runs.insert(0, run)).await?;
        // Readers look at the buffer first, so they find each row in one place or the other.
        let flushed = std::mem::take(&mut *self.buffer_mut());
        drop(flushed);
        self.counters.count(Counter::TableFlushes);
        Ok(())
    }

    /// Removes the files that earlier steps have replaced, and takes one step of a merge, if one is
    /// due and has room. Returns whether it did.
    pub async fn merge_step(&self, urgency: Urgency) -> io::Result<bool> {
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
            Extent::Row(_) => self.get(&damage.key).err(),
            Extent::Until(_) => self.range(damage.keys()).next().and_then(Result::err),
        };
        match error {
            Some(StorageError::Damaged(_)) => return Ok(true),
            Some(error) => return Err(error),
            None if damage.is_hole() => lock(&self.damage).forget(&damage.keys()),
            None => lock(&self.damage).forget_row(&damage.key),
        }
        Ok(false)
    }

    fn lookup(&self, key: &[u8]) -> io::Result<Lookup> {
        let buffered = self.buffer().get(key);
        let value = match buffered {
            Some(value) => value,
            None => match run::find(&self.files.runs(), key)? {
                None => Value::Removed,
                Some(Found::Row(row)) => ValueReader::new(Source::Cache).read(&row)?,
                Some(Found::Hole(hole)) => return Ok(Err(self.note_hole(hole, key))),
            },
        };
        Ok(self.checked(key, value))
    }

    fn checked(&self, key: &[u8], value: Value) -> Lookup {
        match value {
            Value::Present(value) => Ok(Some(value)),
            Value::Removed => Ok(None),
            Value::Damaged { checksum, .. } => Err(self.note_row(key, checksum)),
        }
    }

    fn note_row(&self, key: &[u8], checksum: u64) -> Damage {
        let mut damage = lock(&self.damage);
        self.counters.add(Counter::RowsDamaged, damage.note_row(key, checksum).into());
        damage.report(key, Extent::Row(checksum))
    }

    /// Notes a hole that a reader has met at `key`.
    fn note_hole(&self, hole: Range<Bytes>, key: &[u8]) -> Damage {
        let mut damage = lock(&self.damage);
        self.counters.add(Counter::TableHolesFound, damage.note_hole(&hole).into());
        damage.report(key, Extent::Until(hole.end))
    }

    /// The rows of a range in which the buffer had `buffered` a moment ago. Any others that it has
    /// let go of are in the files by now.
    fn merged(&self, keys: &Range<Bytes>, buffered: Vec<(Bytes, Value)>) -> RowIter<'_> {
        let stored = scan::scan(&self.files.runs(), keys, Source::Cache);
        let rows = stored.merge_join_by(buffered, |stored, (key, _)| match stored {
            Ok(Scanned::Row(row) | Scanned::Doubtful(row)) => row.key().cmp(key),
            Ok(Scanned::Hole(hole)) if hole.start > key => std::cmp::Ordering::Greater,
            Ok(Scanned::Hole(_)) | Err(_) => std::cmp::Ordering::Less,
        });
        let mut reader = ValueReader::new(Source::Cache);
        let mut read = move |row| -> Result<Option<(Bytes, Bytes)>> {
            let (key, value) = match row {
                EitherOrBoth::Right(newer) | EitherOrBoth::Both(_, newer) => newer,
                EitherOrBoth::Left(Err(error)) => return Err(StorageError::Io(error)),
                EitherOrBoth::Left(Ok(Scanned::Row(row))) => {
                    (row.key().clone(), reader.read(&row)?)
                }
                EitherOrBoth::Left(Ok(Scanned::Doubtful(_))) => return Ok(None),
                EitherOrBoth::Left(Ok(Scanned::Hole(hole))) => {
                    return Err(self.note_hole(hole.clone(), &hole.start).into());
                }
            };
            Ok(self.checked(&key, value)?.map(|value| (key, value)))
        };
        Box::new(rows.filter_map(move |row| read(row).transpose()))
    }

    async fn write_buffer(&self, slices: &mut Vec<Slice>) -> io::Result<()> {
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
        for (key, value) in self.buffer().range(keys) {
            builder.add(Bytes::copy_from_slice(key), value);
            if builder.size_bytes() >= self.sizes.table_file_bytes {
                break;
            }
        }
        builder.finish()
    }

    fn buffer(&self) -> RwLockReadGuard<'_, Buffer> {
        self.buffer.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn buffer_mut(&self) -> RwLockWriteGuard<'_, Buffer> {
        self.buffer.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Rows for Table {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        Ok(self.lookup(key)??)
    }

    /// It goes piece by piece, so that a slow reader holds no writer up.
    fn range(&self, keys: Range<Bytes>) -> RowIter<'_> {
        let mut rest = keys;
        let pieces = std::iter::from_fn(move || {
            if rest.is_empty() {
                return None;
            }
            let copy = |(key, value): (&[u8], &Value)| (Bytes::copy_from_slice(key), value.clone());
            let mut buffered: Vec<_> =
                self.buffer().range(&rest).take(ROWS_AT_A_TIME + 1).map(copy).collect();
            let end = match buffered.len() > ROWS_AT_A_TIME {
                true => buffered.pop()?.0,
                false => rest.end.clone(),
            };
            let start = std::mem::replace(&mut rest.start, end.clone());
            Some(self.merged(&(start..end), buffered))
        });
        Box::new(pieces.flatten())
    }
}
