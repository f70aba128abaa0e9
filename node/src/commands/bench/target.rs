//! The cluster under test: identifies it, and creates, preloads and deletes the benchmark's
//! indices.

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use indicatif::ProgressBar;
use serde_json::{Value, json};

use super::load;
use super::round::check_response;
use crate::cli::{BULK_DOCUMENTS, Load};
use crate::remote::{Connection, Endpoint, Response, printable};

const SHARDS: u64 = 3;
const MAX_COPIES: u64 = 3;
const PRELOAD_CONCURRENCY: usize = 6;
pub(super) struct TargetCluster {
    pub nodes: Vec<Endpoint>,
    /// The product, version and size of the cluster, for the report's heading.
    pub description: String,
    copies: u64,
    is_pawl: bool,
}

impl TargetCluster {
    pub async fn connect(nodes: Vec<Endpoint>) -> Result<Self> {
        let mut info = Value::Null;
        for node in &nodes {
            info = Connection::new(node).request("GET", "/", "").await?.json()?;
            ensure!(
                info["version"]["number"].is_string(),
                "{node} does not speak the Elasticsearch API"
            );
        }

        let first = nodes.first().context("no node URL was given")?;
        let health = Connection::new(first).request("GET", "/_cluster/health", "").await?.json()?;
        let count = health["number_of_data_nodes"]
            .as_u64()
            .context("the health response has no number_of_data_nodes")?;
        let copies = count.clamp(1, MAX_COPIES);

        let is_pawl = info["version"]["product"] == "pawl";
        let (name, version) = match info["version"]["distribution"].as_str() {
            _ if is_pawl => ("Pawl", &info["version"]["pawl_version"]),
            name => (name.unwrap_or("Elasticsearch"), &info["version"]["number"]),
        };
        let version = version.as_str().unwrap_or_default();
        let description =
            format!("{name} {version}; nodes: {count}, shards: {SHARDS}, copies: {copies}");
        Ok(Self { nodes, description: printable(&description), copies, is_pawl })
    }

    /// Creates the workload's index. An existing index may hold someone's data, so it is an error
    /// unless `may_exist` is set, by `--keep`.
    pub async fn create_index(&self, load: Load, may_exist: bool) -> Result<()> {
        ensure!(self.is_pawl || load != Load::Transfer, "only Pawl has transactions");
        let mut settings =
            json!({ "number_of_shards": SHARDS, "number_of_replicas": self.copies - 1 });
        if load == Load::LockCycle && self.is_pawl {
            settings["lock_documents"] = true.into();
        }
        let mappings = json!({ "enabled": load != Load::BulkStored });
        let index = load.index();
        let body = json!({ "settings": settings, "mappings": mappings });
        match self.request("PUT", &format!("/{index}"), body.to_string()).await? {
            response if !response.text.contains("already_exists_exception") => {
                response.success_body().map(drop)
            }
            _ if may_exist => Ok(()),
            _ => bail!("the index {index} exists; delete it, or reuse it with --keep"),
        }
    }

    /// Waits for the index to turn green, and then writes the documents with ids 1 to `documents`.
    /// A batch is skipped if its last document exists, as in an index that was kept.
    pub async fn preload(&self, load: Load, documents: u64, bar: &ProgressBar) -> Result<()> {
        let index = load.index();
        let health = format!("/_cluster/health/{index}?wait_for_status=green&timeout=120s");
        self.request("GET", &health, "")
            .await?
            .success_body()
            .context("the index did not turn green")?;

        bar.set_length(documents);
        let send_bulk = async |(bulk_number, first): (usize, u64)| {
            let last = documents.min(first + BULK_DOCUMENTS - 1);
            let mut node = Connection::new(&self.nodes[bulk_number % self.nodes.len()]);
            if !node.request("HEAD", &format!("/{index}/_doc/{last}"), "").await?.is_success() {
                let path = format!("/{index}/_bulk");
                check_response(
                    node.request("POST", &path, load::preload_bulk(load, first..=last)).await?,
                )?;
            }
            bar.inc(last + 1 - first);
            anyhow::Ok(())
        };
        let bulks = stream::iter((1..=documents).step_by(BULK_DOCUMENTS as usize).enumerate());
        bulks.map(send_bulk).buffer_unordered(PRELOAD_CONCURRENCY).try_collect::<()>().await?;

        self.refresh(index).await
    }

    pub async fn refresh(&self, index: &str) -> Result<()> {
        self.request("POST", &format!("/{index}/_refresh"), "").await?.success_body().map(drop)
    }

    pub async fn count_hits(&self, index: &str) -> Result<u64> {
        let response =
            self.request("POST", &format!("/{index}/_count"), load::QUERY).await?.json()?;
        response["count"].as_u64().context("the response has no count")
    }

    /// Checks that the balances of an index's accounts still add up to what they started with.
    pub async fn check_total_balance(&self, index: &str) -> Result<()> {
        let query =
            r#"{"size":0,"track_total_hits":true,"aggs":{"total":{"sum":{"field":"balance"}}}}"#;
        let found = self.request("POST", &format!("/{index}/_search"), query).await?.json()?;
        let total = &found["aggregations"]["total"]["value"];
        let expected = found["hits"]["total"]["value"].as_f64().map(|it| it * load::BALANCE as f64);
        ensure!(
            expected.is_some() && total.as_f64() == expected,
            "the transfers changed the total balance to {total}"
        );
        Ok(())
    }

    pub async fn delete_index(&self, index: &str) -> Result<()> {
        let deleted =
            self.request("DELETE", &format!("/{index}"), "").await.and_then(Response::success_body);
        deleted.map(drop).with_context(|| format!("cannot delete the index {index}"))
    }

    async fn request(
        &self,
        method: &str,
        path: &str,
        body: impl Into<bytes::Bytes>,
    ) -> Result<Response> {
        Connection::new(&self.nodes[0]).request(method, path, body).await
    }
}
