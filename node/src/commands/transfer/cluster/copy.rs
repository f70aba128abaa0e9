//! Copies one index from a cluster, and verifies the copy.

use std::sync::mpsc;

use anyhow::Result;
use indicatif::ProgressBar;
use serde_json::{Value, json};

use super::coverage;
use super::scroll::{self, ScrollResult, ShardReader};
use crate::cli::ImportArgs;
use crate::commands::transfer::completion::LoadedIndex;
use crate::commands::transfer::loader::{ImportBatch, count_rejection};
use crate::commands::transfer::plan::ImportPlan;
use crate::commands::transfer::progress::ImportProgress;
use crate::commands::transfer::record::{NEVER_EXPIRES, TransferRecord};
use crate::commands::transfer::report::{ImportReport, print_status};
use crate::commands::transfer::snapshot::PawlIndex;
use crate::progress::progress_bar;
use crate::remote::{RemoteCluster, escape_segment};

pub(super) struct IndexCopy<'a> {
    pub source: &'a RemoteCluster,
    pub target: &'a RemoteCluster,
    pub plan: ImportPlan,
    /// Identifies the source index, so that only an import from the same index resumes.
    pub source_id: String,
    /// The number of source shards to scroll through.
    pub shards: u32,
    pub drops_types: bool,
    /// For a Pawl source, reads the state that a scroll does not return.
    pub pawl_index: Option<PawlIndex<'a>>,
    /// The fields whose [coverage] is compared at the end.
    pub compared_fields: Vec<String>,
}

pub(super) struct CopyResult {
    progress: ImportProgress,
    /// The number of documents that have a ttl.
    expiring: u64,
}

impl IndexCopy<'_> {
    /// Creates the target index and copies the documents, resuming an earlier import if there is
    /// one.
    pub fn run(&self, args: &ImportArgs) -> Result<CopyResult> {
        let index = self.plan.index.as_str();
        self.plan.apply(self.target)?;
        let mut progress = ImportProgress::open(self.target, index, &self.source_id)?;
        if progress.documents > 0 {
            print_status(index, format!("resuming after {} documents", progress.documents));
        } else if args.add {
            self.record_baseline(&mut progress)?;
        }

        let count = self.source.count(index)?;
        let bar = progress_bar(index, count, "{human_pos} of {human_len}");
        // Elasticsearch cannot sort by `_seq_no` in an index that has never had a mapping.
        for shard in (0..self.shards).filter(|_| count > 0) {
            self.copy_shard(shard, &mut progress, &bar)?;
        }
        let expiring = self
            .pawl_index
            .as_ref()
            .map_or(Ok(0), |pawl_index| self.copy_rows(pawl_index, &mut progress))?;
        bar.finish_and_clear();
        Ok(CopyResult { progress, expiring })
    }

    /// Checks that the copy is complete, and that the source has not changed since it was read.
    pub fn verify(self, args: &ImportArgs, copied: CopyResult) -> Result<LoadedIndex> {
        let index = self.plan.index.as_str();
        let CopyResult { progress, expiring } = copied;
        if !args.refreshed {
            // Make writes during the import visible to the comparisons. If the refresh fails, the
            // check has already reported that.
            self.source.refresh(index).ok();
        }

        let counts_agree = self.compare_counts(&progress, expiring)?;
        let has_changed = self.has_source_changed(&progress)?;
        if has_changed {
            print_status(
                index,
                "the source has changed during the import. Stop its writers, and run the import \
                 again",
            );
        }
        let is_verified = counts_agree && !has_changed && self.compare_fields(args, &progress)?;
        Ok(LoadedIndex { plan: self.plan, progress, is_verified, is_idempotent: true })
    }

    /// Whether each field is found in as many documents as in the source, or the user has accepted
    /// the difference.
    fn compare_fields(&self, args: &ImportArgs, progress: &ImportProgress) -> Result<bool> {
        // Documents that were in the target before the import would distort the counts.
        if !progress.baseline.is_empty() {
            return Ok(true);
        }
        let index = self.plan.index.as_str();

        let differences =
            coverage::differences(self.source, self.target, index, &self.compared_fields)?;
        if !differences.is_empty() {
            let advice = "They were probably mapped after some documents already had them. Run \
                          _update_by_query on the source and import again, or accept this with \
                          --allow-changes";
            let fields = differences.join(", ");
            print_status(
                index,
                format!("these fields match a different number of documents: {fields}. {advice}"),
            );
        }
        Ok(differences.is_empty() || args.allow_changes)
    }

    /// Whether a source document was written after its shard was read. The counts alone would miss
    /// an update.
    fn has_source_changed(&self, progress: &ImportProgress) -> Result<bool> {
        if self.source.count(&self.plan.index)? > 0 {
            for shard in 0..self.shards {
                if self.shard_reader(shard, progress).has_more()? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn shard_reader(&self, shard: u32, progress: &ImportProgress) -> ShardReader<'_> {
        let position = progress.positions.get(&shard).copied();
        ShardReader { source: self.source, index: &self.plan.index, shard, position }
    }

    /// Reports fractions that the copy would truncate. This reads every document, so it runs only
    /// if the plan has a field that could be affected.
    pub fn check_fractions(&self, report: &mut ImportReport) -> Result<()> {
        for shard in (0..self.shards).filter(|_| self.plan.may_truncate()) {
            self.shard_reader(shard, &ImportProgress::default()).run(|result, _| {
                if let ScrollResult::Documents(documents) = result {
                    documents.iter().for_each(|it| self.plan.check_fractions(it, report));
                }
                true
            })?;
        }
        Ok(())
    }

    /// Copies one shard, saving the progress after each page. A second thread reads the next page
    /// while this one writes.
    fn copy_shard(
        &self,
        shard: u32,
        progress: &mut ImportProgress,
        bar: &ProgressBar,
    ) -> Result<()> {
        let index = self.plan.index.as_str();
        let drops_types = self.drops_types;
        // A hit does not show its ttl. Documents that have one are copied again with the rows.
        let expires_at = self.pawl_index.as_ref().map(|_| NEVER_EXPIRES);
        let reader = self.shard_reader(shard, progress);
        let into_batch = move |result: ScrollResult<'_>| match result {
            ScrollResult::Unreadable(message) => Err(message),
            ScrollResult::Documents(documents) => {
                let mut batch = ImportBatch::default();
                for mut document in documents {
                    document.doc_type.take_if(|_| drops_types);
                    document.expires_at = expires_at;
                    batch.add_document(&document);
                }
                Ok(batch)
            }
        };

        let (sender, batches) = mpsc::sync_channel(1);
        std::thread::scope(|scope| {
            let reader = scope.spawn(move || {
                reader.run(|result, position| sender.send((into_batch(result), position)).is_ok())
            });
            for (batch, position) in batches {
                match batch {
                    Ok(batch) => progress.write_batch(self.target, index, batch)?,
                    Err(message) => count_rejection(index, &mut progress.refused, &message),
                }
                progress.positions.extend(position.map(|position| (shard, position)));
                progress.save(self.target)?;
                bar.set_position(progress.documents);
            }
            reader.join().expect("a panic aborts the process")
        })
    }

    /// Brings each shard up to one committed point of a Pawl source, by copying the documents that
    /// changed after the scroll, the lock documents and all state rows. Returns how many documents
    /// have a ttl.
    fn copy_rows(&self, pawl_index: &PawlIndex<'_>, progress: &mut ImportProgress) -> Result<u64> {
        let index = self.plan.index.as_str();
        let mut batch = ImportBatch::default();
        let mut expiring = 0;
        for shard in pawl_index.shards() {
            let scrolled = shard.and_then(|shard| progress.positions.get(&shard).copied());
            pawl_index.read(shard, scrolled, |mut record| {
                if self.drops_types {
                    record.drop_type();
                }
                if let TransferRecord::Document(document) = &record {
                    expiring += u64::from(document.has_ttl());
                }
                batch.add(&record)?;
                if batch.is_full() {
                    progress.write_batch(self.target, index, std::mem::take(&mut batch))?;
                }
                Ok(())
            })?;
        }
        progress.write_batch(self.target, index, batch).map(|()| expiring)
    }

    /// Records the highest `_seq_no` of each target shard, to distinguish imported documents from
    /// existing ones.
    fn record_baseline(&self, progress: &mut ImportProgress) -> Result<()> {
        self.target.refresh(&self.plan.index)?;
        for shard in 0..=self.plan.shards() {
            let newest = self.search_target_shard(
                shard,
                &json!({ "size": 1, "_source": false, "sort": { "_seq_no": "desc" } }),
            )?;
            progress
                .baseline
                .extend(scroll::seq_no(&newest["hits"][0]["sort"]).map(|it| (shard, it)));
        }
        progress.save(self.target)
    }

    /// Prints the document counts of the source and the target, and returns whether they agree.
    /// They may differ by up to `expiring`, because documents with a ttl may have expired on either
    /// side.
    fn compare_counts(&self, progress: &ImportProgress, expiring: u64) -> Result<bool> {
        let index = self.plan.index.as_str();
        self.target.refresh(index)?;
        let (source_count, target_count) = (self.source.count(index)?, self.target.count(index)?);

        // An existing document that the import replaced is now above the baseline, and so counts as
        // imported.
        let mut preexisting = 0;
        for (shard, last) in &progress.baseline {
            let query = json!({ "range": { "_seq_no": { "lte": last } } });
            let hits = self.search_target_shard(
                *shard,
                &json!({ "size": 0, "track_total_hits": true, "query": query }),
            )?;
            preexisting += hits["total"]["value"].as_u64().unwrap_or(0);
        }
        let imported = target_count.saturating_sub(preexisting);

        let ImportProgress { documents, refused: rejected, .. } = *progress;
        let preexisting_note = if preexisting > 0 {
            format!(" (plus {preexisting} from before the import)")
        } else {
            String::new()
        };
        print_status(
            index,
            format!(
                "{imported} documents in the target{preexisting_note}, and {source_count} in the \
                 source; {rejected} rejected"
            ),
        );

        // With `--add`, other clients may be writing to the target index too.
        let has_other_writers =
            !progress.baseline.is_empty() && imported > source_count && documents == source_count;
        let agree = imported.abs_diff(source_count) <= expiring || has_other_writers;
        if !agree && rejected == 0 {
            let advice = "stop the source's writers and run the import again. If documents were \
                          deleted from the source during the import, delete the target index \
                          first. Documents with the same id but different routing may also have \
                          replaced each other";
            print_status(index, advice);
        }
        Ok(agree)
    }

    /// Searches one shard of the target, and returns the `hits` object. The lock documents count as
    /// one extra shard.
    fn search_target_shard(&self, shard: u32, search: &Value) -> Result<Value> {
        let path =
            format!("/{}/_search?preference=_shards:{shard}", escape_segment(&self.plan.index));
        Ok(self.target.request("POST", &path, &search.to_string())?.json()?["hits"].take())
    }
}
