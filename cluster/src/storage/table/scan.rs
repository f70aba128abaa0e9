//! Reads several runs as one, in the order of their keys.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use itertools::{Either, Itertools};
use pawl_proto::KeyBlock;

use super::file::{RowRef, Source};
use super::keys;
use super::run::{Found, Run, Slice};

/// What a scan meets.
pub(super) enum Scanned {
    /// The newest state of a row.
    Row(RowRef),
    /// A row under a hole of a newer run, which may have replaced it.
    Doubtful(RowRef),
    /// It comes before the rows in its range.
    Hole(Range<Bytes>),
}

/// Scans a range of some runs, of which the newest come first.
pub(super) fn scan(
    runs: &[Run],
    keys: &Range<Bytes>,
    source: Source,
) -> impl Iterator<Item = io::Result<Scanned>> + use<> {
    let mut inputs = Vec::new();
    for (age, run) in runs.iter().enumerate() {
        let slices = run.slices_in(keys).collect_vec().into_iter();
        let rows = slices.flat_map(move |slice| SliceScan::new(slice, source));
        let holes = run.holes.iter().filter_map(|hole| keys::intersection(hole, keys));
        let holes = holes.sorted_by_key(|hole| hole.start.clone()).map(Found::Hole).map(Ok);
        for input in [Either::Left(rows), Either::Right(holes)] {
            inputs.push(input.map_ok(move |found| (found, age)));
        }
    }
    let merged = inputs.into_iter().kmerge_by(|one, other| match (one, other) {
        (Ok(one), Ok(other)) => order(one) < order(other),
        (one, _) => one.is_err(),
    });

    let mut last_key = None;
    // The end and the age of each hole that the scan is in.
    let mut holes: Vec<(Bytes, usize)> = Vec::new();
    merged.filter_map_ok(move |(found, age)| match found {
        Found::Hole(hole) => {
            holes.push((hole.end.clone(), age));
            Some(Scanned::Hole(hole))
        }
        Found::Row(row) if last_key.as_ref() == Some(row.key()) => None,
        Found::Row(row) => {
            last_key = Some(row.key().clone());
            holes.retain(|(end, _)| row.key() < end);
            let is_doubtful =
                row.row().is_doubtful() || holes.iter().any(|(_, hole_age)| *hole_age < age);
            Some(if is_doubtful { Scanned::Doubtful(row) } else { Scanned::Row(row) })
        }
    })
}

/// By key, then holes before rows, then the newer first.
fn order((found, age): &(Found, usize)) -> (&[u8], bool, usize) {
    match found {
        Found::Hole(hole) => (&hole.start, false, *age),
        Found::Row(row) => (row.key(), true, *age),
    }
}

/// The rows and holes of one slice. The start of its range moves on as it is read.
struct SliceScan {
    slice: Slice,
    source: Source,
    /// The key block that is being read, and the positions that are left in it.
    block: Option<(Arc<KeyBlock>, Range<usize>)>,
}

impl SliceScan {
    fn new(slice: Slice, source: Source) -> Self {
        Self { slice, source, block: None }
    }

    /// Goes on to the next section, and returns its range if it is a hole.
    fn next_section(&mut self) -> io::Result<Option<Range<Bytes>>> {
        let Slice { file, keys: rest } = &mut self.slice;
        let unread = std::mem::replace(rest, rest.end.clone()..rest.end.clone());
        let Some(sections) = file.sections()? else { return Ok(Some(unread)) };
        let position = sections.partition_point(|section| section.keys.end <= unread.start);
        let Some(section) = sections.get(position) else { return Ok(None) };
        let Some(wanted) = keys::intersection(&unread, &keys::decode(&section.keys)) else {
            return Ok(None);
        };
        rest.start = wanted.end.clone();
        let Some(block) = file.key_block(section, self.source)? else { return Ok(Some(wanted)) };
        let position = |key: &Bytes| block.rows.partition_point(|row| row.key < key);
        let positions = position(&wanted.start)..position(&wanted.end);
        self.block = Some((block, positions));
        Ok(None)
    }
}

impl Iterator for SliceScan {
    type Item = io::Result<Found>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some((block, positions)) = &mut self.block
                && let Some(position) = positions.next()
            {
                let (file, block) = (self.slice.file.clone(), block.clone());
                return Some(Ok(Found::Row(RowRef { file, block, position })));
            }
            if self.slice.keys.is_empty() {
                return None;
            }
            if let Some(hole) = self.next_section().transpose() {
                return Some(hole.map(Found::Hole));
            }
        }
    }
}
