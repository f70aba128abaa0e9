//! The cluster that is measured: its indices before and after a load.

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use indicatif::ProgressBar;
use serde_json::{Value, json};

use super::load::{self, BULK_DOCUMENTS, Load};
use super::round::check;
use crate::remote::{Answer, Connection, Endpoint, printable};

const SHARDS: u64 = 3;
const COPIES: u64 = 3;
const STOCKING_BULKS: usize = 6;
/// The fewest documents that a cluster is expected to index before a refresh times out.
const INDEXED_IN_A_REFRESH: u64 = 100_000;

pub(super) struct Target {
    pub nodes: Vec<Endpoint>,
    /// What it is, and how large.
    pub title: String,
    copies: u64,
    is_pawl: bool,
}

impl Target {
    pub async fn greet(nodes: Vec<Endpoint>) -> Result<Self> {
        let mut about = Value::Null;
        for node in &nodes {
            about = Connection::to(node).ask("GET", "/", "").await?.json()?;
            ensure!(about["version"]["number"].is_string(), "{node} is not like Elasticsearch");
        }
        let first = nodes.first().context("no node is named")?;
        let health = Connection::to(first).ask("GET", "/_cluster/health", "").await?.json()?;
        let count = health["number_of_data_nodes"].as_u64().context("the health names no nodes")?;
        let (copies, is_pawl) = (count.clamp(1, COPIES), about["version"]["product"] == "pawl");
        let (name, version) = match about["version"]["distribution"].as_str() {
            _ if is_pawl => ("Pawl", &about["version"]["pawl_version"]),
            name => (name.unwrap_or("Elasticsearch"), &about["version"]["number"]),
        };
        let version = version.as_str().unwrap_or_default();
        let title = format!("{name} {version}; nodes: {count}, shards: {SHARDS}, copies: {copies}");
        Ok(Self { nodes, title: printable(&title), copies, is_pawl })
    }

    /// An index that is there already is someone's, unless the user says that it was kept.
    pub async fn create(&self, load: Load, may_exist: bool) -> Result<()> {
        let mut settings =
            json!({ "number_of_shards": SHARDS, "number_of_replicas": self.copies - 1 });
        if load == Load::LockCycle && self.is_pawl {
            settings["lock_documents"] = true.into();
        }
        let mappings = json!({ "enabled": load != Load::BulkStored });
        let (index, body) = (load.index(), json!({ "settings": settings, "mappings": mappings }));
        match self.ask("PUT", &format!("/{index}"), body.to_string()).await? {
            answer if !answer.text.contains("already_exists_exception") => {
                answer.success().map(drop)
            }
            _ if may_exist => Ok(()),
            _ => bail!("the index {index} exists; delete it, or use it with --keep"),
        }
    }

    /// Waits for the index's copies, and gives it those of the first `documents` that it lacks.
    pub async fn stock(&self, index: &str, documents: u64, bar: &ProgressBar) -> Result<()> {
        let health = format!("/_cluster/health/{index}?wait_for_status=green&timeout=120s");
        self.ask("GET", &health, "").await?.success().context("the index does not turn green")?;
        bar.set_length(documents);
        let store = async |(turn, first): (usize, u64)| {
            let last = documents.min(first + BULK_DOCUMENTS - 1);
            let mut node = Connection::to(&self.nodes[turn % self.nodes.len()]);
            if !node.ask("HEAD", &format!("/{index}/_doc/{last}"), "").await?.is_success() {
                let path = format!("/{index}/_bulk");
                check(node.ask("POST", &path, load::stock(first..=last)).await?)?;
            }
            bar.inc(last + 1 - first);
            anyhow::Ok(())
        };
        let bulks = stream::iter((1..=documents).step_by(BULK_DOCUMENTS as usize).enumerate());
        bulks.map(store).buffer_unordered(STOCKING_BULKS).try_collect::<()>().await?;
        // Pawl stores documents faster than it indexes them, and may be minutes behind by now.
        let refresh = format!("/{index}/_refresh");
        let mut answer = self.ask("POST", &refresh, "").await?;
        for _ in 0..documents / INDEXED_IN_A_REFRESH {
            if answer.status == 503 {
                answer = self.ask("POST", &refresh, "").await?;
            }
        }
        answer.success().map(drop)
    }

    pub async fn refresh(&self, index: &str) -> Result<()> {
        self.ask("POST", &format!("/{index}/_refresh"), "").await?.success().map(drop)
    }

    pub async fn hits(&self, index: &str) -> Result<u64> {
        let answer = self.ask("POST", &format!("/{index}/_count"), load::QUERY).await?.json()?;
        answer["count"].as_u64().context("the answer has no count")
    }

    pub async fn delete(&self, index: &str) -> Result<()> {
        let deleted = self.ask("DELETE", &format!("/{index}"), "").await.and_then(Answer::success);
        deleted.map(drop).with_context(|| format!("cannot delete the index {index}"))
    }

    async fn ask(&self, method: &str, path: &str, body: impl Into<bytes::Bytes>) -> Result<Answer> {
        Connection::to(&self.nodes[0]).ask(method, path, body).await
    }
}
