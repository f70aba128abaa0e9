//! Scans several runs as one sorted sequence, with a k-way merge.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use itertools::{Either, Itertools};

use super::block::{FileIndex, KeyBlock, POSSIBLY_STALE};
use super::file::{ReadSource, RowRef};
use super::keys;
use super::run::{FileSlice, RunItem, SortedRun};

/// An item that a scan yields.
pub(super) enum ScanItem {
    /// The newest state of a row.
    Row(RowRef),
    /// A row that may have been replaced in an unreadable range of a newer run.
    PossiblyStale(RowRef),
    /// An unreadable range. It is yielded before any rows that lie in it.
    Unreadable(Range<Bytes>),
}

/// Scans a key range of `runs`, which are ordered newest first. Yields only the newest row for each
/// key, which may be a deletion marker.
pub(super) fn scan(
    runs: &[SortedRun],
    keys: &Range<Bytes>,
    source: ReadSource,
) -> impl Iterator<Item = io::Result<ScanItem>> + use<> {
    // Each run contributes two sorted inputs, its rows and its unreadable ranges. Both are tagged
    // with the run's age, which is 0 for the newest.
    let mut inputs = Vec::new();
    for (age, run) in runs.iter().enumerate() {
        let slices = run.slices_in(keys).collect_vec().into_iter();
        let rows = slices.flat_map(move |slice| SliceScan::new(slice, source));
        let unreadable_ranges = run
            .unreadable_ranges
            .iter()
            .filter_map(|unreadable| keys::intersection(unreadable, keys));
        let unreadable_ranges = unreadable_ranges
            .sorted_by_key(|unreadable| unreadable.start.clone())
            .map(RunItem::Unreadable)
            .map(Ok);
        for input in [Either::Left(rows), Either::Right(unreadable_ranges)] {
            inputs.push(input.map_ok(move |item| (item, age)));
        }
    }

    // Errors sort first, so that they are reported before any further row.
    let merged = inputs.into_iter().kmerge_by(|one, other| match (one, other) {
        (Ok(one), Ok(other)) => sort_key(one) < sort_key(other),
        (one, _) => one.is_err(),
    });

    let mut last_key: Option<Vec<u8>> = None;
    // The end and the age of each unreadable range that covers the current position.
    let mut unreadable_ranges: Vec<(Bytes, usize)> = Vec::new();
    merged.filter_map_ok(move |(item, age)| match item {
        RunItem::Unreadable(unreadable) => {
            unreadable_ranges.push((unreadable.end.clone(), age));
            Some(ScanItem::Unreadable(unreadable))
        }
        RunItem::Row(row) if last_key.as_deref() == Some(row.key()) => None,
        RunItem::Row(row) => {
            row.key().clone_into(last_key.get_or_insert_default());
            unreadable_ranges.retain(|(end, _)| row.key() < &end[..]);
            let is_possibly_stale = row.has_flag(POSSIBLY_STALE)
                || unreadable_ranges.iter().any(|(_, range_age)| *range_age < age);
            Some(if is_possibly_stale { ScanItem::PossiblyStale(row) } else { ScanItem::Row(row) })
        }
    })
}

/// Sorts by key, then unreadable ranges before rows, then newer before older.
fn sort_key((item, age): &(RunItem, usize)) -> (&[u8], bool, usize) {
    match item {
        RunItem::Unreadable(unreadable) => (&unreadable.start, false, *age),
        RunItem::Row(row) => (row.key(), true, *age),
    }
}

/// Yields the rows and unreadable ranges of one slice. The start of the slice's range advances as
/// sections are read.
struct SliceScan {
    slice: FileSlice,
    source: ReadSource,
    index: Option<Arc<FileIndex>>,
    /// The current key block, and the positions in it that remain to be yielded.
    block: Option<(Arc<KeyBlock>, Range<usize>)>,
}

impl SliceScan {
    fn new(slice: FileSlice, source: ReadSource) -> Self {
        Self { slice, source, index: None, block: None }
    }

    /// Advances to the next section, and returns its key range if it is unreadable.
    fn next_section(&mut self) -> io::Result<Option<Range<Bytes>>> {
        let FileSlice { file, keys: rest } = &mut self.slice;

        // Mark the slice as finished, so that the early returns end the scan. If a section is
        // found, `rest` is moved back to the end of that section.
        let unread = std::mem::replace(rest, rest.end.clone()..rest.end.clone());
        if self.index.is_none() {
            self.index = file.index(self.source)?;
        }
        let Some(index) = &self.index else { return Ok(Some(unread)) };
        let Some(section) = index.section_from(&unread.start) else { return Ok(None) };
        let Some(overlap) = keys::intersection(&unread, &index.keys(section)) else {
            return Ok(None);
        };
        rest.start = overlap.end.clone();

        let block = file.key_block(&index.sections()[section], self.source)?;
        let Some(block) = block else { return Ok(Some(overlap)) };
        let positions = block.lower_bound(&overlap.start)..block.lower_bound(&overlap.end);
        self.block = Some((block, positions));
        Ok(None)
    }
}

impl Iterator for SliceScan {
    type Item = io::Result<RunItem>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some((block, positions)) = &mut self.block
                && let Some(position) = positions.next()
            {
                let (file, block) = (self.slice.file.clone(), block.clone());
                return Some(Ok(RunItem::Row(RowRef { file, block, position })));
            }
            if self.slice.keys.is_empty() {
                return None;
            }
            if let Some(unreadable) = self.next_section().transpose() {
                return Some(unreadable.map(RunItem::Unreadable));
            }
        }
    }
}
