//! Records how far an import has got, so that it can resume.
//!
//! The record is stored in the target cluster under the target index's UUID, so it never describes
//! documents that have been lost or deleted with their index.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::loader::ImportBatch;
use crate::remote::{RemoteCluster, escape_segment};

/// The index that holds the records. It exists only while some import is unfinished.
pub(super) const PROGRESS_INDEX: &str = ".pawl-import";

/// The progress of importing one source into one index. It is stored as a JSON document.
#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct ImportProgress {
    /// The UUID of the target index, which is also this record's document id.
    #[serde(skip)]
    id: String,
    /// Identifies the source. Only an import from the same source resumes from this record.
    source: String,
    /// Makes this import's idempotency keys differ from those of any other.
    pub nonce: u64,
    /// The last `_seq_no` that was imported from each source shard. For a file, the last line that
    /// was imported, under shard 0.
    pub positions: BTreeMap<u32, u64>,
    /// The number of documents up to those positions.
    pub documents: u64,
    /// The number of rejected items, and of documents that could not be read from the source.
    pub refused: u64,
    /// With `--add`, the highest `_seq_no` in each target shard before the import.
    pub baseline: BTreeMap<u32, u64>,
}

impl ImportProgress {
    /// Returns the saved progress of an unfinished import from `source_id` into `index`, or else a
    /// new record. The flag is true if the progress was saved. The index must exist.
    #[allow(clippy::disallowed_methods, reason = "no node runs this")]
    fn load(target: &RemoteCluster, index: &str, source_id: &str) -> Result<(Self, bool)> {
        let settings =
            target.request("GET", &format!("/{}/_settings", escape_segment(index)), "")?.json()?;
        let id = settings[index]["settings"]["index"]["uuid"].as_str();
        let id: String = id.context("the index has no UUID")?.into();

        let response = target.request("GET", &format!("/{PROGRESS_INDEX}/_source/{id}"), "")?;
        if response.status != 404 {
            let earlier: Self = serde_json::from_str(&response.success_body()?)?;
            if earlier.source == source_id {
                return Ok((Self { id, ..earlier }, true));
            }
        }
        Ok((Self { id, source: source_id.into(), nonce: rand::random(), ..Self::default() }, false))
    }

    pub fn exists(target: &RemoteCluster, index: &str, source_id: &str) -> Result<bool> {
        Ok(Self::load(target, index, source_id)?.1)
    }

    /// Resumes an import, or records a new one.
    pub fn open(target: &RemoteCluster, index: &str, source_id: &str) -> Result<Self> {
        let (progress, exists) = Self::load(target, index, source_id)?;
        if !exists {
            // The status is ignored, because another import may have created the index.
            let definition = json!({ "mappings": { "enabled": false } }).to_string();
            target.request(
                "PUT",
                &format!("/{PROGRESS_INDEX}?use_templates=false"),
                &definition,
            )?;
            progress.save(target)?;
        }
        Ok(progress)
    }

    /// Writes a batch, and counts its documents. The caller saves the new position.
    pub fn write_batch(
        &mut self,
        target: &RemoteCluster,
        index: &str,
        batch: ImportBatch,
    ) -> Result<()> {
        self.documents += batch.document_count();
        batch.send(target, index, &mut self.refused)
    }

    pub fn save(&self, target: &RemoteCluster) -> Result<()> {
        target
            .request(
                "PUT",
                &format!("/{PROGRESS_INDEX}/_doc/{}", self.id),
                &serde_json::to_string(self)?,
            )?
            .success_body()
            .map(drop)
    }

    /// Resets the positions and counts, so that the next import processes every document again.
    pub fn rewind(self, target: &RemoteCluster) -> Result<()> {
        Self { positions: BTreeMap::new(), documents: 0, refused: 0, ..self }.save(target)
    }

    /// Deletes these records, so that their imports can no longer be resumed. Also deletes
    /// [`PROGRESS_INDEX`] if it is then empty.
    pub fn delete(all: &[Self], target: &RemoteCluster) -> Result<()> {
        for progress in all {
            target.request("DELETE", &format!("/{PROGRESS_INDEX}/_doc/{}", progress.id), "")?;
        }
        if target.count(PROGRESS_INDEX).is_ok_and(|count| count == 0) {
            target.request("DELETE", &format!("/{PROGRESS_INDEX}"), "")?;
        }
        Ok(())
    }
}
