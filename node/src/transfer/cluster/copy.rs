//! Copies one index from a cluster, and verifies the copy.

use std::sync::mpsc;

use anyhow::Result;
use indicatif::ProgressBar;
use serde_json::{Value, json};

use super::coverage;
use super::scroll::{self, Read, ShardReader};
use crate::cli::ImportArgs;
use crate::progress::bar;
use crate::remote::{Remote, escape};
use crate::transfer::completion::Loaded;
use crate::transfer::loader::{Batch, count_refusal};
use crate::transfer::plan::Plan;
use crate::transfer::progress::Progress;
use crate::transfer::record::Record;
use crate::transfer::report::{Report, say};
use crate::transfer::snapshot::PawlIndex;

pub(super) struct IndexCopy<'a> {
    pub source: &'a Remote,
    pub target: &'a Remote,
    pub plan: Plan,
    /// Tells this source from any other, for resuming.
    pub origin: String,
    /// The source's shards to scroll through.
    pub shards: u32,
    pub drops_types: bool,
    /// Of a Pawl source: all that a scroll does not show.
    pub rows: Option<PawlIndex<'a>>,
    /// The fields whose [coverage] is compared at the end.
    pub compared_fields: Vec<String>,
}

pub(super) struct Copied {
    progress: Progress,
    /// The documents with a ttl.
    expiring: u64,
}

impl IndexCopy<'_> {
    pub fn run(&self, args: &ImportArgs) -> Result<Copied> {
        let index = self.plan.index.as_str();
        self.plan.apply(self.target)?;
        let mut progress = Progress::open(self.target, index, &self.origin)?;
        if progress.documents > 0 {
            say(index, format!("going on after {} documents", progress.documents));
        } else if args.add {
            self.record_baseline(&mut progress)?;
        }
        let count = self.source.count(index)?;
        let bar = bar(index, count, "{human_pos} of {human_len}");
        // Elasticsearch cannot sort by `_seq_no` in an index that has never had a mapping.
        for shard in (0..self.shards).filter(|_| count > 0) {
            self.copy_shard(shard, &mut progress, &bar)?;
        }
        let expiring =
            self.rows.as_ref().map_or(Ok(0), |rows| self.copy_rows(rows, &mut progress))?;
        bar.finish_and_clear();
        Ok(Copied { progress, expiring })
    }

    pub fn verify(self, args: &ImportArgs, copied: Copied) -> Result<Loaded> {
        let (index, Copied { progress, expiring }) = (self.plan.index.as_str(), copied);
        if !args.refreshed {
            // So that writes during the import show in the count. The check has reported a failure.
            self.source.refresh(index).ok();
        }
        let counts_agree = self.compare_counts(&progress, expiring)?;
        let has_changed = self.has_source_changed(&progress)?;
        if has_changed {
            say(
                index,
                "the source has changed during the import. Stop its writers and run the import again",
            );
        }
        let is_verified = counts_agree && !has_changed && self.compare_fields(args, &progress)?;
        Ok(Loaded { plan: self.plan, progress, is_verified, is_repeatable: true })
    }

    /// Whether each field is found in as many documents as in the source, or the user accepts it.
    fn compare_fields(&self, args: &ImportArgs, progress: &Progress) -> Result<bool> {
        // Documents that were there before would count too.
        if !progress.baseline.is_empty() {
            return Ok(true);
        }
        let index = self.plan.index.as_str();
        let found = coverage::differences(self.source, self.target, index, &self.compared_fields)?;
        if !found.is_empty() {
            let advice = "Probably they were mapped after documents had them. Run _update_by_query \
                          on the source and import again, or accept this with --allow-changes";
            let fields = found.join(", ");
            say(
                index,
                format!("searches find these fields in other documents: {fields}. {advice}"),
            );
        }
        Ok(found.is_empty() || args.allow_changes)
    }

    /// Whether a document was written after its shard was read. The counts do not show an update.
    fn has_source_changed(&self, progress: &Progress) -> Result<bool> {
        if self.source.count(&self.plan.index)? > 0 {
            for shard in 0..self.shards {
                if self.reader(shard, progress).has_more()? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn reader(&self, shard: u32, progress: &Progress) -> ShardReader<'_> {
        let position = progress.positions.get(&shard).copied();
        ShardReader { source: self.source, index: &self.plan.index, shard, position }
    }

    /// Reads all documents, but only if the plan has a field whose fractions would matter.
    pub fn check_fractions(&self, report: &mut Report) -> Result<()> {
        for shard in (0..self.shards).filter(|_| self.plan.may_truncate()) {
            self.reader(shard, &Progress::default()).run(|read, _| {
                if let Read::Documents(documents) = read {
                    documents.iter().for_each(|it| self.plan.check_fractions(it, report));
                }
                true
            })?;
        }
        Ok(())
    }

    /// Reads a page while it writes the one before.
    fn copy_shard(&self, shard: u32, progress: &mut Progress, bar: &ProgressBar) -> Result<()> {
        let (index, drops_types) = (self.plan.index.as_str(), self.drops_types);
        let reader = self.reader(shard, progress);
        let to_batch = move |read: Read<'_>| match read {
            Read::Unreadable(message) => Err(message),
            Read::Documents(documents) => {
                let mut batch = Batch::default();
                for mut document in documents {
                    document.doc_type.take_if(|_| drops_types);
                    batch.add_document(&document);
                }
                Ok(batch)
            }
        };
        let (sender, batches) = mpsc::sync_channel(1);
        std::thread::scope(|scope| {
            let reader = scope.spawn(move || {
                reader.run(|read, position| sender.send((to_batch(read), position)).is_ok())
            });
            for (batch, position) in batches {
                match batch {
                    Ok(batch) => progress.write(self.target, index, batch)?,
                    Err(message) => count_refusal(index, &mut progress.refused, &message),
                }
                progress.positions.extend(position.map(|position| (shard, position)));
                progress.save(self.target)?;
                bar.set_position(progress.documents);
            }
            reader.join().expect("a panic ends the process")
        })
    }

    /// Brings each shard to one committed point of the source: adds the documents that changed
    /// after the scroll, and all other rows. Returns how many documents have a ttl.
    fn copy_rows(&self, rows: &PawlIndex<'_>, progress: &mut Progress) -> Result<u64> {
        let index = self.plan.index.as_str();
        let (mut batch, mut expiring) = (Batch::default(), 0);
        for shard in rows.shards() {
            let scrolled = shard.and_then(|shard| progress.positions.get(&shard).copied());
            rows.read(shard, scrolled, |mut record| {
                if self.drops_types {
                    record.drop_type();
                }
                if let Record::Document(document) = &mut record {
                    expiring += u64::from(document.ttl_ms.is_some());
                    self.plan.adapt(document);
                }
                batch.add(&record)?;
                if batch.is_full() {
                    progress.write(self.target, index, std::mem::take(&mut batch))?;
                }
                Ok(())
            })?;
        }
        progress.write(self.target, index, batch).map(|()| expiring)
    }

    /// Notes where each shard here stands, so that the imported documents can be told from others.
    fn record_baseline(&self, progress: &mut Progress) -> Result<()> {
        self.target.refresh(&self.plan.index)?;
        for shard in 0..=self.plan.shards() {
            let newest = self.search_here(
                shard,
                &json!({ "size": 1, "_source": false, "sort": { "_seq_no": "desc" } }),
            )?;
            progress
                .baseline
                .extend(scroll::seq_no(&newest["hits"][0]["sort"]).map(|it| (shard, it)));
        }
        progress.save(self.target)
    }

    /// `expiring` documents may be gone from either side by now.
    fn compare_counts(&self, progress: &Progress, expiring: u64) -> Result<bool> {
        let index = self.plan.index.as_str();
        self.target.refresh(index)?;
        let (theirs, ours) = (self.source.count(index)?, self.target.count(index)?);
        let mut older = 0;
        for (shard, last) in &progress.baseline {
            let query = json!({ "range": { "_seq_no": { "lte": last } } });
            let hits = self.search_here(
                *shard,
                &json!({ "size": 0, "track_total_hits": true, "query": query }),
            )?;
            older += hits["total"]["value"].as_u64().unwrap_or(0);
        }
        let arrived = ours.saturating_sub(older);
        let Progress { documents, refused, .. } = *progress;
        let others = if older > 0 {
            format!(" beside {older} that were there before")
        } else {
            String::new()
        };
        say(
            index,
            format!(
                "{arrived} documents here{others}, and {theirs} in the source; {refused} refused"
            ),
        );
        // An index that is added to may have writers of its own.
        let has_other_writers =
            !progress.baseline.is_empty() && arrived > theirs && documents == theirs;
        let agree = arrived.abs_diff(theirs) <= expiring || has_other_writers;
        if !agree && refused == 0 {
            let advice = "stop the source's writers and run the import again. If documents were deleted \
                          there meanwhile, delete this copy first. Documents with the same id but \
                          different routing may also have replaced each other";
            say(index, advice);
        }
        Ok(agree)
    }

    /// The `hits` of a search on one shard of the target. The lock documents are one shard more.
    fn search_here(&self, shard: u32, search: &Value) -> Result<Value> {
        let path = format!("/{}/_search?preference=_shards:{shard}", escape(&self.plan.index));
        Ok(self.target.ask("POST", &path, &search.to_string())?.json()?["hits"].take())
    }
}
