//! Merges (compacts) runs incrementally, one output file at a time.
//!
//! Each step moves one key range from the input runs to the output run, and commits the change.
//! This has three benefits:
//!
//! - A merge needs little free space however large it is, because each input file is removed as
//!   soon as it has been read completely.
//! - A crash loses at most one step.
//! - Newer runs can be merged between the steps of a long merge, so they do not pile up.
//!
//! Damage does not stop a merge. A damaged row is copied with its original checksum, so it can
//! still be repaired, and an unreadable range is carried over to the output run.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Weak};

use bytes::Bytes;

use super::block::DAMAGED;
use super::builder::{BuiltFile, FileBuilder};
use super::file::{ReadSource, RowRef, TableFile, ValueReader};
use super::files::SortedRuns;
use super::run::SortedRun;
use super::scan::{ScanItem, scan};
use super::{MergeUrgency, RowValue, Table, checksum, keys, policy};
use crate::counters::Counter;
use crate::limits::MAX_MERGE_READ_ATTEMPTS;

/// The merges in progress.
#[derive(Default)]
pub(super) struct ActiveMerges {
    /// Each merge covers newer runs than the one below it. Only the top merge makes progress.
    stack: Vec<RunMerge>,
    /// The latest estimate of the garbage ratio, and the runs for which it was made. The reference
    /// is weak, so that it does not keep their files from being removed.
    garbage_ratio: Option<(Weak<[SortedRun]>, f64)>,
}

struct RunMerge {
    /// The ids of the input runs, which are consecutive in age.
    inputs: Vec<u64>,
    output: u64,
    /// The keys below this have been merged.
    from: Bytes,
    /// Whether the inputs include the oldest run. If so, deletion markers have nothing left to
    /// hide, and can be dropped.
    is_bottommost: bool,
    /// The number of attempts at the current step that have found new damage.
    failed_attempts: u32,
}

/// The result of one step, not yet written.
struct MergeStep {
    keys: Range<Bytes>,
    file: Option<BuiltFile>,
    unreadable_ranges: Vec<Range<Bytes>>,
    /// Whether the step found damage that no earlier merge had already copied.
    found_new_damage: bool,
    /// The input files with rows that the step had to copy as damaged.
    damaged_files: Vec<Arc<TableFile>>,
}

impl ActiveMerges {
    /// Performs one step, and returns whether it made progress, in which case another step may be
    /// possible at once.
    pub async fn step(&mut self, table: &Table, urgency: MergeUrgency) -> io::Result<bool> {
        let free_bytes = table.files.directory().free_bytes()?;
        self.start_if_due(table, urgency, free_bytes)?;
        let Some(merge) = self.stack.last_mut() else { return Ok(false) };
        let inputs: Vec<SortedRun> = table
            .files
            .runs()
            .iter()
            .filter(|run| merge.inputs.contains(&run.id))
            .cloned()
            .collect();

        let input_bytes: u64 = inputs.iter().map(SortedRun::size_bytes).sum();
        // Require space for the output file, and as much again for the journal and the next flush.
        if free_bytes < 2 * input_bytes.min(table.sizes.table_file_bytes) {
            table.counters.increment(Counter::MergesPostponed);
            return Ok(false);
        }

        let step = merge.build(&inputs, table)?;
        drop(inputs);

        // Retry a few times before making new damage permanent in the output. The read error may be
        // transient, or a repair may be about to arrive.
        merge.failed_attempts += u32::from(step.found_new_damage);
        if step.found_new_damage && merge.failed_attempts < MAX_MERGE_READ_ATTEMPTS {
            return Ok(false);
        }
        step.damaged_files.into_iter().for_each(|file| file.preserve());

        let slice = match step.file {
            Some(file) => Some(table.files.write(file).await?),
            None => None,
        };

        // Move the step's key range from the inputs to the output. The output run is placed just
        // before the inputs, so it keeps their age relative to all other runs.
        let change = |runs: &mut Vec<SortedRun>| {
            let Some(first) = runs.iter().position(|run| merge.owns(run)) else { return };
            if runs[first].id != merge.output {
                runs.insert(first, SortedRun { id: merge.output, ..SortedRun::default() });
            }
            runs[first].slices.extend(slice.clone());
            runs[first].unreadable_ranges.extend(step.unreadable_ranges);
            let inputs = runs.iter_mut().filter(|run| merge.inputs.contains(&run.id));
            inputs.for_each(|run| run.remove_range(&step.keys));
        };
        table.files.commit(slice.as_slice(), change).await?;

        merge.from = step.keys.end;
        merge.failed_attempts = 0;
        if merge.from == keys::ALL.end {
            self.stack.pop();
            table.counters.increment(Counter::TableMerges);
        }
        Ok(true)
    }

    /// Starts a merge if there are too many runs of one size, or if there is too much garbage.
    fn start_if_due(
        &mut self,
        table: &Table,
        urgency: MergeUrgency,
        free_bytes: u64,
    ) -> io::Result<()> {
        let runs = table.files.runs();
        // Only runs that are newer than every merge in progress can start another.
        let is_free = |run: &&SortedRun| !self.stack.iter().any(|merge| merge.owns(run));
        let free_runs = &runs[..runs.iter().take_while(is_free).count()];
        let desired_count = match policy::pick_tiered_runs(free_runs, table.sizes.table_file_bytes)
        {
            Some(count) => count,
            None if self.stack.is_empty()
                && self.garbage_ratio(&runs)? >= urgency.garbage_threshold() =>
            {
                runs.len()
            }
            None => return Ok(()),
        };

        // If space is short, merge only the newest runs. That makes the full merge fit later.
        let count = policy::runs_that_fit(&runs[..desired_count], free_bytes);
        if count < desired_count.min(2) {
            table.counters.increment(Counter::MergesPostponed);
            return Ok(());
        }

        self.stack.push(RunMerge {
            inputs: runs[..count].iter().map(|run| run.id).collect(),
            output: table.files.new_number(),
            from: keys::ALL.start,
            is_bottommost: count == runs.len(),
            failed_attempts: 0,
        });
        Ok(())
    }

    /// Returns the estimated garbage ratio, sampling again only if the runs have changed.
    fn garbage_ratio(&mut self, runs: &SortedRuns) -> io::Result<f64> {
        let current = Arc::downgrade(runs);
        let ratio = match &self.garbage_ratio {
            Some((estimated, ratio)) if estimated.ptr_eq(&current) => *ratio,
            _ => policy::estimate_garbage_ratio(runs)?,
        };
        self.garbage_ratio = Some((current, ratio));
        Ok(ratio)
    }
}

impl RunMerge {
    fn owns(&self, run: &SortedRun) -> bool {
        run.id == self.output || self.inputs.contains(&run.id)
    }

    /// Reads the inputs from `self.from` until one output file is full, or the inputs end.
    fn build(&self, inputs: &[SortedRun], table: &Table) -> io::Result<MergeStep> {
        let mut keys = self.from.clone()..keys::ALL.end;
        let mut builder = FileBuilder::new(table.sizes.table_block_bytes);
        let mut readers = ValueReaders::default();
        let mut unreadable_ranges: Vec<Range<Bytes>> = Vec::new();
        let mut found_new_damage = false;
        let mut damaged_files = Vec::new();

        for item in scan(inputs, &keys, ReadSource::File) {
            if builder.is_full(table.sizes.table_file_bytes) {
                keys.end = keys::after(builder.last_key());
                break;
            }
            match item? {
                ScanItem::Unreadable(unreadable) => {
                    table.record_unreadable(unreadable.clone(), &unreadable.start);
                    let mut copied = inputs.iter().flat_map(|run| &run.unreadable_ranges);
                    found_new_damage |=
                        !copied.any(|it| it.start <= unreadable.start && unreadable.end <= it.end);
                    unreadable_ranges.push(unreadable);
                }
                ScanItem::PossiblyStale(row) if row.is_removed() => {}
                ScanItem::PossiblyStale(row) => {
                    builder.add_possibly_stale(row.key(), &readers.for_row(&row).read(&row)?);
                }
                // The bottommost merge drops deletion markers, except in an unreadable range. There
                // the marker is the only evidence that its key has no value.
                ScanItem::Row(row)
                    if row.is_removed()
                        && self.is_bottommost
                        && !unreadable_ranges.iter().any(|it| keys::contains(it, row.key())) => {}
                ScanItem::Row(row) => {
                    let mut value = readers.for_row(&row).read(&row)?;
                    if let RowValue::Damaged { checksum: expected, .. } = value {
                        // A repair is written as a newer row, so look for the value there.
                        match table.lookup(row.key(), ReadSource::Cache)? {
                            Ok(Some(repaired)) if checksum(&repaired) == expected => {
                                value = RowValue::Present(repaired)
                            }
                            Err(_) if !row.has_flag(DAMAGED) => {
                                found_new_damage = true;
                                damaged_files.push(row.file.clone());
                            }
                            // Either a newer row has replaced this one, or an earlier merge copied
                            // it as damaged and has already preserved the original file.
                            Ok(_) | Err(_) => {}
                        }
                    }
                    builder.add(row.key(), &value, row.checksum());
                }
            }
        }

        // The step may have ended inside an unreadable range. The next step copies the rest.
        let unreadable_ranges = unreadable_ranges
            .iter()
            .filter_map(|unreadable| keys::intersection(unreadable, &keys))
            .collect();
        Ok(MergeStep {
            keys,
            file: builder.finish(),
            unreadable_ranges,
            found_new_damage,
            damaged_files,
        })
    }
}

/// One reader per input file. Rows from different files interleave, so a shared reader would keep
/// losing its block.
#[derive(Default)]
struct ValueReaders(BTreeMap<u64, ValueReader>);

impl ValueReaders {
    fn for_row(&mut self, row: &RowRef) -> &mut ValueReader {
        self.0.entry(row.file.info.number).or_insert_with(|| ValueReader::new(ReadSource::File))
    }
}
