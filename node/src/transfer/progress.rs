//! How far an import has come. It is kept in the cluster that is filled, so it cannot outlive the
//! documents that it speaks of.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::loader::Batch;
use crate::remote::{Remote, escape};

/// It is there only while some import is unfinished.
pub(super) const INDEX: &str = ".pawl-import";

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Progress {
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

impl Progress {
    /// That of an unfinished import from `source` into an index that exists, and whether there is one.
    #[allow(clippy::disallowed_methods, reason = "no node runs this")]
    fn load(target: &Remote, index: &str, source: &str) -> Result<(Self, bool)> {
        let settings = target.ask("GET", &format!("/{}/_settings", escape(index)), "")?.json()?;
        let id = settings[index]["settings"]["index"]["uuid"].as_str();
        let id: String = id.context("the index has no UUID")?.into();
        let answer = target.ask("GET", &format!("/{INDEX}/_source/{id}"), "")?;
        if answer.status != 404 {
            let earlier: Self = serde_json::from_str(&answer.success()?)?;
            if earlier.source == source {
                return Ok((Self { id, ..earlier }, true));
            }
        }
        Ok((Self { id, source: source.into(), nonce: rand::random(), ..Self::default() }, false))
    }

    pub fn exists(target: &Remote, index: &str, source: &str) -> Result<bool> {
        Ok(Self::load(target, index, source)?.1)
    }

    /// Resumes an import, or records a new one.
    pub fn open(target: &Remote, index: &str, source: &str) -> Result<Self> {
        let (progress, exists) = Self::load(target, index, source)?;
        if !exists {
            let definition = json!({ "mappings": { "enabled": false } }).to_string();
            target.ask("PUT", &format!("/{INDEX}"), &definition)?;
            progress.save(target)?;
        }
        Ok(progress)
    }

    /// Writes a batch, and counts its documents. The caller saves the new position.
    pub fn write(&mut self, target: &Remote, index: &str, batch: Batch) -> Result<()> {
        self.documents += batch.documents();
        batch.load(target, index, &mut self.refused)
    }

    pub fn save(&self, target: &Remote) -> Result<()> {
        target
            .ask("PUT", &format!("/{INDEX}/_doc/{}", self.id), &serde_json::to_string(self)?)?
            .success()
            .map(drop)
    }

    /// So that the next run looks at every document again.
    pub fn rewind(self, target: &Remote) -> Result<()> {
        Self { positions: BTreeMap::new(), documents: 0, refused: 0, ..self }.save(target)
    }

    /// Forgets some imports, which can then no longer be resumed.
    pub fn close(all: &[Self], target: &Remote) -> Result<()> {
        for progress in all {
            target.ask("DELETE", &format!("/{INDEX}/_doc/{}", progress.id), "")?;
        }
        if target.count(INDEX).is_ok_and(|count| count == 0) {
            target.ask("DELETE", &format!("/{INDEX}"), "")?;
        }
        Ok(())
    }
}
