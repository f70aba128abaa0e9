//! How far an import has come. It is kept in the cluster that is filled, so it cannot outlive the
//! documents that it speaks of.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::remote::{Remote, escape};

/// It is there only while some import is unfinished.
pub(super) const INDEX: &str = ".pawl-import";

#[derive(Debug, Default, Deserialize, Serialize)]
pub(super) struct Progress {
    /// The UUID of the index that is filled.
    #[serde(skip)]
    id: String,
    /// What it is filled from.
    source: String,
    /// For each shard of the source the last `_seq_no` that is done, or for a file the last line.
    pub positions: BTreeMap<u32, u64>,
    /// The documents up to there.
    pub documents: u64,
    /// Those of them that were refused.
    pub refused: u64,
}

impl Progress {
    /// An index with other documents in it is refused, unless `may_add`.
    pub fn open(target: &Remote, index: &str, source: &str, may_add: bool) -> Result<Self> {
        let settings = target.ask("GET", &format!("/{}/_settings", escape(index)), "")?.json()?;
        let id = settings[index]["settings"]["index"]["uuid"]
            .as_str()
            .context("the index has no UUID")?
            .into();
        let answer = target.ask("GET", &format!("/{INDEX}/_source/{id}"), "")?;
        let earlier = if answer.status == 404 {
            None
        } else {
            Some(serde_json::from_str::<Self>(&answer.success()?)?)
        };
        if let Some(earlier) = earlier.filter(|earlier| earlier.source == source) {
            return Ok(Self { id, ..earlier });
        }
        ensure!(
            may_add || target.count(index)? == 0,
            "{index} has documents already; --add imports into it all the same"
        );
        target.ask(
            "PUT",
            &format!("/{INDEX}"),
            &json!({ "mappings": { "enabled": false } }).to_string(),
        )?;
        let progress = Self { id, source: source.into(), ..Self::default() };
        progress.save(target).map(|()| progress)
    }

    pub fn save(&self, target: &Remote) -> Result<()> {
        target
            .ask("PUT", &format!("/{INDEX}/_doc/{}", self.id), &serde_json::to_string(self)?)?
            .success()
            .map(drop)
    }

    /// So that the next run looks at every document again.
    pub fn rewind(self, target: &Remote) -> Result<()> {
        Self { id: self.id, source: self.source, ..Self::default() }.save(target)
    }

    /// Forgets some imports that are complete.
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
