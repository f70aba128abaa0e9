//! How far an import has come. It is kept in the cluster that is filled, so it cannot outlive the
//! documents that it speaks of.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::loader::ImportBatch;
use crate::remote::{RemoteCluster, escape_segment};

/// It is there only while some import is unfinished.
pub(super) const PROGRESS_INDEX: &str = ".pawl-import";

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct ImportProgress {
    /// The UUID of the index that is filled.
    #[serde(skip)]
    id: String,
    /// What it is filled from.
    source: String,
    /// Makes this import's idempotency keys differ from those of any other.
    pub nonce: u64,
    /// For each shard of the source the last `_seq_no` that is done, or for a file the last line.
    pub positions: BTreeMap<u32, u64>,
    /// The documents up to there.
    pub documents: u64,
    /// Those of them that were refused.
    pub refused: u64,
    /// With `--add`, the last `_seq_no` that each shard here had before the import.
    pub baseline: BTreeMap<u32, u64>,
}

impl ImportProgress {
    /// That of an unfinished import from `source` into an index that exists, and whether there is one.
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
            let definition = json!({ "mappings": { "enabled": false } }).to_string();
            target.request("PUT", &format!("/{PROGRESS_INDEX}"), &definition)?;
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

    /// So that the next run looks at every document again.
    pub fn rewind(self, target: &RemoteCluster) -> Result<()> {
        Self { positions: BTreeMap::new(), documents: 0, refused: 0, ..self }.save(target)
    }

    /// Forgets some imports, which can then no longer be resumed.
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
