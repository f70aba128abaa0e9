//! Decides which runs to merge: to keep their number low, or to give space back.

use std::io;
use std::sync::Arc;

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::file::{ReadSource, RowRef, TableFile};
use super::files::files_of;
use super::keys;
use super::run::{self, RunItem, SortedRun};
use crate::limits::TABLE_RUNS_PER_MERGE;

/// The rows that are looked at to estimate the garbage.
const GARBAGE_SAMPLES: usize = 128;

/// How much a merge of the whole table is worth, which depends on what else is going on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MergeUrgency {
    /// Rows are being written.
    Busy,
    /// None have been written for a while.
    Idle,
    /// The disk is nearly full.
    LowOnSpace,
}

impl MergeUrgency {
    /// The share of garbage at which the whole table is merged.
    pub(super) fn garbage_threshold(self) -> f64 {
        match self {
            Self::Busy => 1.0 / 3.0,
            Self::Idle => 1.0 / 10.0,
            Self::LowOnSpace => 1.0 / 40.0,
        }
    }
}

/// How many of the newest runs should become one, if there are too many of one size. Each level of
/// size is [`TABLE_RUNS_PER_MERGE`] times the last, so a row is rewritten about once for each level.
pub(super) fn pick_tiered_runs(runs: &[SortedRun], file_bytes: u64) -> Option<usize> {
    let level = |run: &SortedRun| {
        (run.size_bytes() * 2 / file_bytes).max(1).ilog(TABLE_RUNS_PER_MERGE as u64)
    };
    let levels: Vec<u32> = runs.iter().map(level).collect();
    (0..=levels.iter().copied().max()?).find_map(|level| {
        let newest = levels.iter().take_while(|other| **other <= level);
        let (count, same_level) =
            (newest.clone().count(), newest.filter(|other| **other == level).count());
        // Small runs can pile up between large ones, where no level's count would notice.
        let is_level_full = same_level >= TABLE_RUNS_PER_MERGE
            || count >= TABLE_RUNS_PER_MERGE * (level as usize + 1);
        is_level_full.then_some(count)
    })
}

/// How many of the newest runs a merge has room for. It frees an input file only once it has read
/// all of it, so it may need one file's worth for each run. Half of the space is left to others.
pub(super) fn runs_that_fit(runs: &[SortedRun], free_bytes: u64) -> usize {
    let mut needed_bytes = 0;
    let fits = |run: &&SortedRun| {
        needed_bytes += run.slices.iter().map(|slice| slice.file.size_bytes()).max().unwrap_or(0);
        needed_bytes <= free_bytes / 2
    };
    runs.iter().take_while(fits).count()
}

/// Estimates the share of the table's bytes that a merge of all runs would free, from rows that are
/// drawn with a chance in proportion to their size.
pub(super) fn estimate_garbage_ratio(runs: &[SortedRun]) -> io::Result<f64> {
    let files: Vec<Arc<TableFile>> = files_of(runs).into_values().collect();
    let Some(newest) = files.last() else { return Ok(0.0) };
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(newest.info.number);
    let mut garbage = 0;
    for _ in 0..GARBAGE_SAMPLES {
        if let Some(row) = sample(&files, &mut rng)? {
            garbage += usize::from(is_garbage(runs, &row)?);
        }
    }
    Ok(garbage as f64 / GARBAGE_SAMPLES as f64)
}

fn sample(files: &[Arc<TableFile>], rng: &mut Xoshiro256PlusPlus) -> io::Result<Option<RowRef>> {
    let Ok(file) = files.choose_weighted(rng, |file| file.size_bytes()) else { return Ok(None) };
    let sections = file.sections()?.unwrap_or_default();
    let Ok(section) = sections.choose_weighted(rng, |section| section.row_bytes) else {
        return Ok(None);
    };
    let Some(block) = file.key_block(section, ReadSource::Cache)? else { return Ok(None) };
    let (target, mut cumulative_bytes) = (rng.random_range(0..section.row_bytes), 0);
    let mut rows = (0..block.rows.len()).map(|position| RowRef {
        file: file.clone(),
        block: block.clone(),
        position,
    });
    Ok(rows.find(|row| {
        cumulative_bytes += row.size_bytes() as u64;
        cumulative_bytes > target
    }))
}

fn is_garbage(runs: &[SortedRun], row: &RowRef) -> io::Result<bool> {
    let is_in_unreadable_range = || {
        runs.iter()
            .flat_map(|run| &run.unreadable_ranges)
            .any(|unreadable| keys::contains(unreadable, row.key()))
    };
    Ok(match run::find(runs, row.key())? {
        Some(RunItem::Row(newest)) if Arc::ptr_eq(&newest.file, &row.file) => {
            row.is_removed() && !is_in_unreadable_range()
        }
        Some(RunItem::Unreadable(_)) => false,
        Some(RunItem::Row(_)) | None => true,
    })
}
