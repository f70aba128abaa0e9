//! Imports a file of documents, of bulk actions, or from `pawl export`.
//!
//! The file is read three times:
//!
//! 1. To hash it. A document without an id gets one from this hash and its line number.
//! 2. To [`check`] every line, so that problems are found before anything is written.
//! 3. To write the lines, in one batch for each index. The last line of each batch is saved as that
//!    index's position, and a resumed import skips the lines up to it.
//!
//! | file | contents |
//! | --- | --- |
//! | `input.rs` | Reads the file or pipe as a sequence of JSON texts. |
//! | `parser.rs` | Interprets each text as a definition, a record or an action. |
//! | `action.rs` | Recognises and parses bulk action lines. |
//! | `check.rs` | Checks the lines against the planned indices. |
//! | `collisions.rs` | Finds lines that would overwrite each other. |

mod action;
mod check;
mod collisions;
mod input;
mod parser;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use self::check::CheckedIndex;
use self::input::Input;
use self::parser::ParsedLine;
use super::completion::{self, LoadedIndex};
use super::loader::{ImportBatch, MAX_BATCH_BYTES};
use super::progress::ImportProgress;
use super::report::{ImportReport, print_status};
use crate::cli::ImportArgs;
use crate::remote::RemoteCluster;

pub(super) fn import(args: &ImportArgs, target: &RemoteCluster) -> Result<()> {
    let input = Input::open(&args.source)?;
    let mut report = ImportReport::default();
    let checked = check::run(args, &input, target, &mut report)?;
    if !report.print_and_check(args)? {
        return Ok(());
    }

    let mut loaders = BTreeMap::new();
    for (index, checked) in checked {
        loaders.insert(index, IndexLoader::open(target, checked, &input.source_id)?);
    }

    // The size limit covers all batches together, so that memory stays bounded however many indices
    // the file interleaves.
    let mut pending_bytes = 0;
    parser::for_each_line(&input, args, &input.name, |index, line_number, parsed| {
        // If the check did not see this index, the file has changed. `Input` reports that at the
        // end of the pass.
        let Some(loader) = loaders.get_mut(index) else { return Ok(()) };
        pending_bytes -= loader.batch.bytes();
        loader.add_line(line_number, parsed)?;
        pending_bytes += loader.batch.bytes();
        if pending_bytes >= MAX_BATCH_BYTES {
            loaders.values_mut().try_for_each(IndexLoader::flush)?;
            pending_bytes = 0;
        }
        Ok(())
    })?;

    let loaded = loaders.into_values().map(IndexLoader::finish).collect::<Result<_>>()?;
    completion::finish(target, loaded, BTreeSet::new(), &report)
}

/// Writes the file's lines for one index.
struct IndexLoader<'a> {
    target: &'a RemoteCluster,
    checked: CheckedIndex,
    progress: ImportProgress,
    batch: ImportBatch,
    /// The number of the last line in the batch, or `None` if the batch is empty.
    last_line: Option<u64>,
    /// The ids of the batch's actions.
    ids: BTreeSet<Option<String>>,
}

impl<'a> IndexLoader<'a> {
    fn open(target: &'a RemoteCluster, checked: CheckedIndex, source_id: &str) -> Result<Self> {
        checked.plan.apply(target)?;
        let progress = ImportProgress::open(target, &checked.plan.index, source_id)?;
        if progress.documents > 0 {
            print_status(
                &checked.plan.index,
                format!("resuming after {} documents", progress.documents),
            );
        }
        Ok(Self {
            target,
            checked,
            progress,
            batch: ImportBatch::default(),
            last_line: None,
            ids: BTreeSet::new(),
        })
    }

    fn add_line(&mut self, line_number: u64, parsed: ParsedLine<'_>) -> Result<()> {
        if self.progress.positions.get(&0).is_some_and(|done| line_number <= *done) {
            return Ok(());
        }

        match parsed {
            ParsedLine::Definition { .. } | ParsedLine::End => return Ok(()),
            ParsedLine::Record(record) => {
                self.batch.add(&record)?;
            }
            ParsedLine::Action(action, body) => {
                // A batch, or part of it, may be resent. That cannot reorder the actions on a
                // document if the batch has at most one of them.
                if self.ids.contains(&action.id) {
                    self.flush()?;
                }
                let key = format!("import-{:x}-{line_number}", self.progress.nonce);
                self.batch.add_action(&action.to_json(&key), body);
                self.ids.insert(action.id);
            }
        }
        self.last_line = Some(line_number);
        if self.batch.is_full() { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        let Some(line_number) = self.last_line.take() else { return Ok(()) };
        self.ids.clear();
        self.progress.write_batch(
            self.target,
            &self.checked.plan.index,
            std::mem::take(&mut self.batch),
        )?;
        self.progress.positions.insert(0, line_number);
        self.progress.save(self.target)
    }

    /// Writes the last batch, and compares the counts. The check has reported any duplicate ids,
    /// and each write was acknowledged, so the target can otherwise be short only if another client
    /// deletes documents. The count after bulk actions is unpredictable, and is not compared.
    fn finish(mut self) -> Result<LoadedIndex> {
        self.flush()?;
        let Self {
            target,
            checked: CheckedIndex { plan, has_actions, expiring, .. },
            progress,
            ..
        } = self;
        target.refresh(&plan.index)?;
        let target_count = target.count(&plan.index)?;

        let ImportProgress { documents, refused: rejected, .. } = progress;
        let unit = if has_actions { "actions" } else { "documents" };
        let written = documents.saturating_sub(rejected);
        print_status(
            &plan.index,
            format!(
                "{written} of the file's {documents} {unit} written, {rejected} rejected; \
                 {target_count} documents in the target"
            ),
        );
        let is_verified = has_actions || target_count + expiring >= documents;
        Ok(LoadedIndex { plan, progress, is_verified, is_idempotent: !has_actions })
    }
}
