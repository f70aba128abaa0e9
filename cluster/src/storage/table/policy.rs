//! Decides which runs to merge, either to keep their number low or to reclaim space.

use std::io;
use std::sync::Arc;

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::file::{ReadSource, RowRef, TableFile};
use super::files::files_of;
use super::filter::KeyHash;
use super::keys;
use super::run::{self, RunItem, SortedRun};
use crate::limits::TABLE_RUNS_PER_MERGE;

/// The number of rows that are sampled to estimate the garbage ratio.
const GARBAGE_SAMPLES: usize = 128;

/// The node's situation, which sets how much garbage justifies a merge of the whole table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MergeUrgency {
    /// Rows are being written.
    Busy,
    /// No rows have been written for a while.
    Idle,
    /// The disk is nearly full.
    LowOnSpace,
}

impl MergeUrgency {
    /// The garbage ratio at which the whole table is merged.
    pub(super) fn garbage_threshold(self) -> f64 {
        match self {
            Self::Busy => 1.0 / 3.0,
            Self::Idle => 1.0 / 10.0,
            Self::LowOnSpace => 1.0 / 40.0,
        }
    }
}

/// Returns how many of the newest runs to merge, if there are too many of a similar size.
///
/// Runs are grouped into levels by size. Each level is [`TABLE_RUNS_PER_MERGE`] times larger than
/// the one below, so a row is rewritten about once per level.
pub(super) fn pick_tiered_runs(runs: &[SortedRun], file_bytes: u64) -> Option<usize> {
    let level = |run: &SortedRun| {
        (run.size_bytes() * 2 / file_bytes).max(1).ilog(TABLE_RUNS_PER_MERGE as u64)
    };
    let levels: Vec<u32> = runs.iter().map(level).collect();

    // Only runs of consecutive age can be merged. So for each level, from the smallest, consider
    // the newest runs up to the first that is larger.
    (0..=levels.iter().copied().max()?).find_map(|level| {
        let newest = levels.iter().take_while(|other| **other <= level);
        let count = newest.clone().count();
        let same_level = newest.filter(|other| **other == level).count();
        // Also limit the total. Small runs can accumulate between large ones without filling any
        // single level.
        let is_level_full = same_level >= TABLE_RUNS_PER_MERGE
            || count >= TABLE_RUNS_PER_MERGE * (level as usize + 1);
        is_level_full.then_some(count)
    })
}

/// Returns how many of the newest runs can be merged in the free space. A merge removes an input
/// file only after reading all of it, so it may need the size of one file for each run. Half of the
/// free space is left for other writers.
pub(super) fn runs_that_fit(runs: &[SortedRun], free_bytes: u64) -> usize {
    let mut needed_bytes = 0;
    let fits = |run: &&SortedRun| {
        needed_bytes += run.slices.iter().map(|slice| slice.file.size_bytes()).max().unwrap_or(0);
        needed_bytes <= free_bytes / 2
    };
    runs.iter().take_while(fits).count()
}

/// Estimates the fraction of the table's bytes that a merge of all runs would free. It samples rows
/// with a probability in proportion to their size.
pub(super) fn estimate_garbage_ratio(runs: &[SortedRun]) -> io::Result<f64> {
    let files: Vec<Arc<TableFile>> = files_of(runs).into_values().collect();
    let Some(newest) = files.last() else { return Ok(0.0) };
    // A fixed seed for each set of files keeps simulations deterministic.
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(newest.info.number);
    let mut garbage = 0;
    for _ in 0..GARBAGE_SAMPLES {
        if let Some(row) = sample(&files, &mut rng)? {
            garbage += usize::from(is_garbage(runs, &row)?);
        }
    }
    Ok(garbage as f64 / GARBAGE_SAMPLES as f64)
}

/// Picks a file, a section in that file, and a row in that section, each weighted by size.
fn sample(files: &[Arc<TableFile>], rng: &mut Xoshiro256PlusPlus) -> io::Result<Option<RowRef>> {
    let Ok(file) = files.choose_weighted(rng, |file| file.size_bytes()) else { return Ok(None) };
    let Some(index) = file.index(ReadSource::File)? else { return Ok(None) };
    let Ok(section) = index.sections().choose_weighted(rng, |section| section.row_bytes) else {
        return Ok(None);
    };
    let Some(block) = file.key_block(section, ReadSource::File)? else { return Ok(None) };

    let target = rng.random_range(0..section.row_bytes);
    let mut cumulative_bytes = 0;
    let mut rows = (0..block.row_count()).map(|position| RowRef {
        file: file.clone(),
        block: block.clone(),
        position,
    });
    Ok(rows.find(|row| {
        cumulative_bytes += row.size_bytes() as u64;
        cumulative_bytes > target
    }))
}

/// Whether a merge of all runs would drop `row`.
fn is_garbage(runs: &[SortedRun], row: &RowRef) -> io::Result<bool> {
    let is_in_unreadable_range = || {
        runs.iter()
            .flat_map(|run| &run.unreadable_ranges)
            .any(|unreadable| keys::contains(unreadable, row.key()))
    };
    Ok(match run::find(runs, row.key(), KeyHash::of(row.key()), ReadSource::File)? {
        Some(RunItem::Row(newest)) if Arc::ptr_eq(&newest.file, &row.file) => {
            row.is_removed() && !is_in_unreadable_range()
        }
        Some(RunItem::Unreadable(_)) => false,
        Some(RunItem::Row(_)) | None => true,
    })
}
