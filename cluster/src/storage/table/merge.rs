//! Merges runs, one output file at a time.
//!
//! Each step moves a range of keys from the input runs to the output run, and commits that. So a
//! merge needs little spare room however large it is, an input file goes as soon as it has been
//! read, and a crash loses at most one step. While a long merge is under way, newer runs can be
//! merged between its steps.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Weak};

use bytes::Bytes;

use super::builder::{BuiltFile, FileBuilder};
use super::file::{RowRef, Source, TableFile, ValueReader};
use super::files::Runs;
use super::policy::{self, Urgency};
use super::run::Run;
use super::scan::{Scanned, scan};
use super::value::checksum;
use super::{Table, Value, keys};
use crate::counters::Counter;
use crate::limits::MERGE_READ_ATTEMPTS;

/// The merges that are under way.
#[derive(Default)]
pub(super) struct Merges {
    /// Each is of newer runs than the one before it.
    stack: Vec<Merge>,
    /// The latest estimate of the share of garbage, and the runs that it is for. The reference is
    /// weak, so that it keeps none of their files.
    garbage_share: Option<(Weak<[Run]>, f64)>,
}

struct Merge {
    /// The ids of consecutive runs.
    inputs: Vec<u64>,
    output: u64,
    /// The keys below this are done.
    from: Bytes,
    /// No run is older than its inputs, so a removed row has nothing left to hide.
    is_bottom: bool,
    /// The attempts at this step that have met new damage.
    failed_attempts: u32,
}

/// The result of one step, not yet written.
struct Step {
    keys: Range<Bytes>,
    file: Option<BuiltFile>,
    holes: Vec<Range<Bytes>>,
    /// Whether it met damage that no earlier merge had copied.
    has_met_damage: bool,
    /// The files with rows that it could copy only as damaged.
    damaged_files: Vec<Arc<TableFile>>,
}

impl Merges {
    /// Takes one step, and returns whether another may be possible right away.
    pub async fn step(&mut self, table: &Table, urgency: Urgency) -> io::Result<bool> {
        let free_bytes = table.files.folder().free_bytes()?;
        self.start_if_due(table, urgency, free_bytes)?;
        let Some(merge) = self.stack.last_mut() else { return Ok(false) };
        let inputs: Vec<Run> = table
            .files
            .runs()
            .iter()
            .filter(|run| merge.inputs.contains(&run.id))
            .cloned()
            .collect();
        let input_bytes: u64 = inputs.iter().map(Run::size_bytes).sum();
        // The step's own file, and as much again for the journal and the next flush.
        if free_bytes < 2 * input_bytes.min(table.sizes.table_file_bytes) {
            table.counters.count(Counter::MergesPostponed);
            return Ok(false);
        }

        let step = merge.build(&inputs, table)?;
        drop(inputs);
        // A read can fail for a while and then succeed, and a repair may be on its way.
        merge.failed_attempts += u32::from(step.has_met_damage);
        if step.has_met_damage && merge.failed_attempts < MERGE_READ_ATTEMPTS {
            return Ok(false);
        }
        step.damaged_files.into_iter().for_each(|file| file.keep());

        let slice = match step.file {
            Some(file) => Some(table.files.write(file).await?),
            None => None,
        };
        let change = |runs: &mut Vec<Run>| {
            let Some(first) = runs.iter().position(|run| merge.owns(run)) else { return };
            if runs[first].id != merge.output {
                runs.insert(first, Run { id: merge.output, ..Run::default() });
            }
            runs[first].slices.extend(slice.clone());
            runs[first].holes.extend(step.holes);
            let inputs = runs.iter_mut().filter(|run| merge.inputs.contains(&run.id));
            inputs.for_each(|run| run.cut(&step.keys));
        };
        table.files.commit(slice.as_slice(), change).await?;

        (merge.from, merge.failed_attempts) = (step.keys.end, 0);
        if merge.from == keys::ALL.end {
            self.stack.pop();
            table.counters.count(Counter::TableMerges);
        }
        Ok(true)
    }

    fn start_if_due(&mut self, table: &Table, urgency: Urgency, free_bytes: u64) -> io::Result<()> {
        let runs = table.files.runs();
        let is_free = |run: &&Run| !self.stack.iter().any(|merge| merge.owns(run));
        let free_runs = &runs[..runs.iter().take_while(is_free).count()];
        let wanted = match policy::crowded_runs(free_runs, table.sizes.table_file_bytes) {
            Some(count) => count,
            None if self.stack.is_empty()
                && self.garbage_share(&runs)? >= urgency.garbage_share() =>
            {
                runs.len()
            }
            None => return Ok(()),
        };
        // With little room, merging the newest runs first makes the whole merge affordable later.
        let count = policy::affordable_runs(&runs[..wanted], free_bytes);
        if count < wanted.min(2) {
            table.counters.count(Counter::MergesPostponed);
            return Ok(());
        }
        self.stack.push(Merge {
            inputs: runs[..count].iter().map(|run| run.id).collect(),
            output: table.files.new_number(),
            from: keys::ALL.start,
            is_bottom: count == runs.len(),
            failed_attempts: 0,
        });
        Ok(())
    }

    fn garbage_share(&mut self, runs: &Runs) -> io::Result<f64> {
        let current = Arc::downgrade(runs);
        let share = match &self.garbage_share {
            Some((estimated, share)) if estimated.ptr_eq(&current) => *share,
            _ => policy::garbage_share(runs)?,
        };
        self.garbage_share = Some((current, share));
        Ok(share)
    }
}

impl Merge {
    fn owns(&self, run: &Run) -> bool {
        run.id == self.output || self.inputs.contains(&run.id)
    }

    fn build(&self, inputs: &[Run], table: &Table) -> io::Result<Step> {
        let mut keys = self.from.clone()..keys::ALL.end;
        let mut builder = FileBuilder::new(table.sizes.table_block_bytes);
        let mut readers = ValueReaders::default();
        let mut holes: Vec<Range<Bytes>> = Vec::new();
        let mut has_met_damage = false;
        let mut damaged_files = Vec::new();
        let mut last_key = None;
        for scanned in scan(inputs, &keys, Source::File) {
            if builder.size_bytes() >= table.sizes.table_file_bytes {
                keys.end =
                    last_key.map(|key: Bytes| keys::after(&key)).expect("a full file has rows");
                break;
            }
            match scanned? {
                Scanned::Hole(hole) => {
                    table.note_hole(hole.clone(), &hole.start);
                    let mut copied = inputs.iter().flat_map(|run| &run.holes);
                    has_met_damage |=
                        !copied.any(|it| it.start <= hole.start && hole.end <= it.end);
                    holes.push(hole);
                }
                Scanned::Doubtful(row) if row.is_removed() => {}
                Scanned::Doubtful(row) => {
                    builder.add_doubtful(row.key().clone(), &readers.of(&row).read(&row)?);
                    last_key = Some(row.key().clone());
                }
                // A marker in a hole stays, as the one thing that is known of its key.
                Scanned::Row(row)
                    if row.is_removed()
                        && self.is_bottom
                        && !holes.iter().any(|it| it.contains(row.key())) => {}
                Scanned::Row(row) => {
                    let mut value = readers.of(&row).read(&row)?;
                    if let Value::Damaged { checksum: wanted, .. } = value {
                        match table.lookup(row.key())? {
                            Ok(Some(repaired)) if checksum(&repaired) == wanted => {
                                value = Value::Present(repaired)
                            }
                            Err(_) if !row.row().is_damaged() => {
                                has_met_damage = true;
                                damaged_files.push(row.file.clone());
                            }
                            // A newer row has replaced it, or its file was kept the first time.
                            Ok(_) | Err(_) => {}
                        }
                    }
                    builder.add(row.key().clone(), &value);
                    last_key = Some(row.key().clone());
                }
            }
        }
        let holes = holes.iter().filter_map(|hole| keys::intersection(hole, &keys)).collect();
        Ok(Step { keys, file: builder.finish(), holes, has_met_damage, damaged_files })
    }
}

/// A reader for each input file, since the rows of the files take turns.
#[derive(Default)]
struct ValueReaders(BTreeMap<u64, ValueReader>);

impl ValueReaders {
    fn of(&mut self, row: &RowRef) -> &mut ValueReader {
        self.0.entry(row.file.info.number).or_insert_with(|| ValueReader::new(Source::File))
    }
}
