//! Imports a file. It is read three times: to hash it, to [`check`] it, and to write.

mod action;
mod addresses;
mod check;
mod entry;
mod input;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use self::check::Checked;
use self::entry::Entry;
use self::input::Input;
use super::completion::{self, Loaded};
use super::loader::{BATCH_BYTES, Batch};
use super::progress::Progress;
use super::record::Record;
use super::report::{Report, say};
use crate::cli::ImportArgs;
use crate::remote::Remote;

pub(super) fn import(args: &ImportArgs, target: &Remote) -> Result<()> {
    let input = Input::open(&args.source)?;
    let mut report = Report::default();
    let checked = check::run(args, &input, target, &mut report)?;
    if !report.decide(args)? {
        return Ok(());
    }
    let mut writers = BTreeMap::new();
    for (index, checked) in checked {
        writers.insert(index, Writer::open(target, checked, &input.origin)?);
    }
    let mut pending_bytes = 0;
    entry::each(&input, args, &input.name, |index, number, entry| {
        // An index that the check has not seen means that the file has changed, which is an error.
        let Some(writer) = writers.get_mut(index) else { return Ok(()) };
        pending_bytes -= writer.batch.bytes();
        writer.take(number, entry)?;
        pending_bytes += writer.batch.bytes();
        if pending_bytes >= BATCH_BYTES {
            writers.values_mut().try_for_each(Writer::flush)?;
            pending_bytes = 0;
        }
        Ok(())
    })?;
    let loaded = writers.into_values().map(Writer::finish).collect::<Result<_>>()?;
    completion::finish(target, loaded, BTreeSet::new(), &report)
}

/// Fills one index.
struct Writer<'a> {
    target: &'a Remote,
    checked: Checked,
    progress: Progress,
    batch: Batch,
    /// The last line in the batch, unless it is empty.
    last_line: Option<u64>,
    /// The ids of the batch's actions.
    ids: BTreeSet<Option<String>>,
}

impl<'a> Writer<'a> {
    fn open(target: &'a Remote, checked: Checked, origin: &str) -> Result<Self> {
        checked.plan.apply(target)?;
        let progress = Progress::open(target, &checked.plan.index, origin)?;
        if progress.documents > 0 {
            say(&checked.plan.index, format!("going on after {} documents", progress.documents));
        }
        Ok(Self {
            target,
            checked,
            progress,
            batch: Batch::default(),
            last_line: None,
            ids: BTreeSet::new(),
        })
    }

    fn take(&mut self, number: u64, entry: Entry<'_>) -> Result<()> {
        if self.progress.positions.get(&0).is_some_and(|done| number <= *done) {
            return Ok(());
        }
        match entry {
            Entry::Definition { .. } | Entry::End => return Ok(()),
            Entry::Record(mut record) => {
                if let Record::Document(document) = &mut record {
                    self.checked.plan.adapt(document);
                }
                self.batch.add(&record)?;
            }
            Entry::Action(action, body) => {
                // A batch may be sent again, in whole or in part. With one action for each document,
                // that cannot change their order.
                if self.ids.contains(&action.id) {
                    self.flush()?;
                }
                let key = format!("import-{:x}-{number}", self.progress.nonce);
                self.batch.add_action(&action.to_json(&key), body);
                self.ids.insert(action.id);
            }
        }
        self.last_line = Some(number);
        if self.batch.is_full() { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        let Some(number) = self.last_line.take() else { return Ok(()) };
        self.ids.clear();
        self.progress.write(
            self.target,
            &self.checked.plan.index,
            std::mem::take(&mut self.batch),
        )?;
        self.progress.positions.insert(0, number);
        self.progress.save(self.target)
    }

    /// The check has found no two documents with one id, and each write was acknowledged. So the
    /// count can only fall short if someone else deletes.
    fn finish(mut self) -> Result<Loaded> {
        self.flush()?;
        let Self { target, checked: Checked { plan, has_actions, expiring, .. }, progress, .. } =
            self;
        target.refresh(&plan.index)?;
        let ours = target.count(&plan.index)?;
        let Progress { documents, refused, .. } = progress;
        let unit = if has_actions { "actions" } else { "documents" };
        let written = documents.saturating_sub(refused);
        say(
            &plan.index,
            format!(
                "{written} of the file's {documents} {unit} written, {refused} refused; {ours} documents here"
            ),
        );
        let is_verified = has_actions || ours + expiring >= documents;
        Ok(Loaded { plan, progress, is_verified, is_repeatable: !has_actions })
    }
}
