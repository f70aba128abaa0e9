//! Sorted runs, and point lookups in them.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::block::POSSIBLY_STALE;
use super::file::{ReadSource, RowRef, TableFile};
use super::filter::KeyHash;
use super::keys;

/// The key range of a file that is still in use. Merge steps and discards shrink it, without
/// rewriting the file.
#[derive(Clone)]
pub(super) struct FileSlice {
    pub file: Arc<TableFile>,
    pub keys: Range<Bytes>,
}

/// The rows that one flush or one merge has written.
#[derive(Clone, Default)]
pub(super) struct SortedRun {
    /// Unique until the table is closed.
    pub id: u64,
    /// In key order, without overlap.
    pub slices: Vec<FileSlice>,
    /// Ranges whose keys a merge could not read. A row that this run does have in such a range is
    /// valid. Any other key in it may have had a row, so a lookup must not fall back to older runs.
    pub unreadable_ranges: Vec<Range<Bytes>>,
}

/// What a lookup or a scan finds in a run.
pub(super) enum RunItem {
    Row(RowRef),
    /// A range in which it is unknown which keys have rows.
    Unreadable(Range<Bytes>),
}

impl SortedRun {
    pub fn is_empty(&self) -> bool {
        self.slices.is_empty() && self.unreadable_ranges.is_empty()
    }

    pub fn size_bytes(&self) -> u64 {
        self.slices.iter().map(|slice| slice.file.size_bytes()).sum()
    }

    pub fn overlaps(&self, keys: &Range<Bytes>) -> bool {
        self.slices_in(keys).next().is_some()
            || self
                .unreadable_ranges
                .iter()
                .any(|unreadable| keys::intersection(unreadable, keys).is_some())
    }

    /// Returns the slices that overlap `keys`, clipped to that range.
    pub fn slices_in(&self, keys: &Range<Bytes>) -> impl Iterator<Item = FileSlice> {
        let first = self.slices.partition_point(|slice| slice.keys.end <= keys.start);
        self.slices[first..].iter().map_while(|slice| {
            Some(FileSlice {
                keys: keys::intersection(&slice.keys, keys)?,
                file: slice.file.clone(),
            })
        })
    }

    /// Removes a key range from the run's slices and from its unreadable ranges.
    pub fn remove_range(&mut self, removed: &Range<Bytes>) {
        let rest = |slice: FileSlice| {
            keys::subtract(&slice.keys, removed)
                .map(move |keys| FileSlice { keys, file: slice.file.clone() })
        };
        self.slices = std::mem::take(&mut self.slices).into_iter().flat_map(rest).collect();
        self.unreadable_ranges = self
            .unreadable_ranges
            .iter()
            .flat_map(|unreadable| keys::subtract(unreadable, removed))
            .collect();
    }

    /// Returns the slice whose range contains `key`.
    pub fn slice_of(&self, key: &[u8]) -> Option<&FileSlice> {
        let position = self.slices.partition_point(|slice| &slice.keys.end[..] <= key);
        self.slices.get(position).filter(|slice| &slice.keys.start[..] <= key)
    }

    fn find(&self, key: &[u8], hash: KeyHash, source: ReadSource) -> io::Result<Option<RunItem>> {
        let found = self.slice_of(key).map_or(Ok(None), |slice| slice.find(key, hash, source))?;
        let unreadable = || {
            self.unreadable_ranges
                .iter()
                .find(|unreadable| keys::contains(unreadable, key))
                .cloned()
        };
        Ok(found.or_else(|| unreadable().map(RunItem::Unreadable)))
    }
}

impl FileSlice {
    fn find(&self, key: &[u8], hash: KeyHash, source: ReadSource) -> io::Result<Option<RunItem>> {
        let Some(index) = self.file.index(source)? else {
            return Ok(Some(RunItem::Unreadable(self.keys.clone())));
        };
        let section = index.may_contain(hash).then(|| index.section_from(key)).flatten();
        let Some(section) = section.filter(|it| index.first_key(*it) <= key) else {
            return Ok(None);
        };
        let Some(block) = self.file.key_block(&index.sections()[section], source)? else {
            return Ok(
                keys::intersection(&self.keys, &index.keys(section)).map(RunItem::Unreadable)
            );
        };

        // A possibly stale row is never served. The lookup reports its unreadable range instead.
        let position = block.lower_bound(key);
        let is_found = position < block.row_count()
            && block.key(position) == key
            && !block.has_flag(position, POSSIBLY_STALE);
        Ok(is_found.then(|| RunItem::Row(RowRef { file: self.file.clone(), block, position })))
    }
}

/// Looks `key` up in `runs`, newest first, and returns the first row or unreadable range found.
pub(super) fn find(
    runs: &[SortedRun],
    key: &[u8],
    hash: KeyHash,
    source: ReadSource,
) -> io::Result<Option<RunItem>> {
    runs.iter().find_map(|run| run.find(key, hash, source).transpose()).transpose()
}
