//! Clients that use every kind of request at once and write down what they are told, and checkers
//! that hold the record against the promises.
//!
//! Two kinds of document are used, each as a shard document and as a lock document. A *register*
//! takes every operation and condition, and its history must be linearizable. A *ledger* is only
//! appended to, so its final content shows exactly which writes took effect, and how often.
//!
//! They also race to decide the types of new [`fields`].
//!
//! Other clients take [`locks`], and write under them. In the simulator, one more updates and
//! deletes [`by_query`], and one takes [`backup`]s.

pub mod backup;
pub mod by_query;
mod client;
mod fields;
mod list_append;
mod locks;
mod register;
pub mod search;
mod span;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use anyhow::{Result, bail};
use serde_json::{Value, json};
use tokio::time::Instant;

pub use client::{ClientOptions, Role, WorkloadClient};

use self::span::{TimeSpan, Timestamp};
use crate::http::{HttpResponse, NodeClients};

/// The indices that [`create_indices`] makes.
pub const INDICES: &str = "docs,locks,brief";

/// For each document, the sequence number of each version that a write was acknowledged with.
type AcknowledgedWrites = BTreeMap<String, BTreeMap<u64, u64>>;

/// What the clients have seen.
#[derive(Debug, Default)]
struct HistoryData {
    /// Orders the starts and ends of all requests.
    logical_clock: i64,
    /// Steps begun. It also numbers the values that are written, and picks the documents in use.
    steps: u64,
    registers: BTreeMap<String, register::RegisterHistory>,
    lists: BTreeMap<String, list_append::ListHistory>,
    fields: fields::FieldHistory,
    locks: locks::LockHistory,
    by_query: Vec<by_query::ByQueryTrial>,
    backups: Vec<backup::BackupRecord>,
    acknowledged: AcknowledgedWrites,
    /// How often each case of the workload was reached.
    coverage: BTreeMap<&'static str, u64>,
    /// Answers that no promise allows, whatever else happened.
    anomalies: Vec<String>,
    /// How often each status came, with 0 for none.
    statuses: BTreeMap<u16, u64>,
}

/// The record, shared by the clients.
#[derive(Clone, Debug)]
pub struct History {
    record: Arc<Mutex<HistoryData>>,
    /// The first moment. It is read where the clients run, whose clock may be simulated.
    epoch: Arc<OnceLock<Instant>>,
    /// How much of its time to live a lease is sure to last.
    min_ttl_fraction: f64,
}

impl Default for History {
    fn default() -> Self {
        Self::with_drift(0.0)
    }
}

impl History {
    /// For nodes whose clocks may be faster than the clients' by the fraction `drift`. Up to 1%,
    /// that must shorten no lease.
    pub fn with_drift(drift: f64) -> Self {
        let min_ttl_fraction = (1.01 / (1.0 + drift)).min(1.0);
        Self { record: Arc::default(), epoch: Arc::default(), min_ttl_fraction }
    }

    fn record(&self) -> MutexGuard<'_, HistoryData> {
        self.record.lock().expect("no client panics")
    }

    fn logical_time(&self) -> i64 {
        let mut record = self.record();
        record.logical_clock += 1;
        record.logical_clock
    }

    fn next_step(&self) -> u64 {
        let mut record = self.record();
        record.steps += 1;
        record.steps
    }

    fn timestamp(&self) -> Timestamp {
        Timestamp { order: self.logical_time(), at: self.epoch.get_or_init(Instant::now).elapsed() }
    }

    /// How often each status came, with 0 for a request that got no answer.
    pub fn statuses(&self) -> BTreeMap<u16, u64> {
        self.record().statuses.clone()
    }

    /// How often each case of backups, restores and requests by query was reached.
    pub fn coverage(&self) -> BTreeMap<&'static str, u64> {
        self.record().coverage.clone()
    }

    fn count_coverage(&self, case: &'static str, times: u64) {
        *self.record().coverage.entry(case).or_default() += times;
    }

    /// Notes the version in the answer to a write, or in those to the items of a bulk.
    fn record_acknowledged(&self, response: &Value) {
        let items = response["items"].as_array().into_iter().flatten();
        let items = items.filter_map(|item| item.as_object()?.values().next());
        for written in items.chain([response]).filter(|it| it["result"].is_string()) {
            if let [Some(index), Some(id)] = ["_index", "_id"].map(|key| written[key].as_str())
                && let Some(version) = written["_version"].as_u64()
                && let Some(seq_no) = written["_seq_no"].as_u64()
            {
                let mut record = self.record();
                record.acknowledged.entry(path(index, id)).or_default().insert(version, seq_no);
            }
        }
    }

    /// The whole record as text, to compare two runs.
    pub fn transcript(&self) -> String {
        format!("{:?}", self.record())
    }

    /// Reads every document once more. The clients must have stopped.
    pub async fn final_read(&self, nodes: &mut NodeClients) {
        let (registers, lists): (Vec<String>, Vec<String>) = {
            let record = self.record();
            (record.registers.keys().cloned().collect(), record.lists.keys().cloned().collect())
        };
        let paths: Vec<&String> = registers.iter().chain(&lists).collect();
        let start = self.logical_time();
        let documents = get_all(nodes, &paths).await;
        let end = self.logical_time();
        for (path, found) in paths.iter().zip(&documents) {
            let mut record = self.record();
            if let Some(register) = record.registers.get_mut(*path) {
                register.push(
                    start,
                    end,
                    register::RegisterOp::Get,
                    register::RegisterResult::read(found),
                );
            } else if let Some(list) = record.lists.get_mut(*path) {
                list.final_entries = list_append::entries(found);
            }
        }
        fields::final_read(self, nodes).await;
        locks::final_read(self, nodes).await;
        by_query::final_read(self, nodes).await;
        backup::final_read(self, nodes).await;
        for index in ["docs", "locks"] {
            let ids = paths.iter().filter_map(|path| path.strip_prefix(&format!("/{index}/_doc/")));
            let compared =
                search::agrees_with_get(nodes, index, ids.map(String::from).collect()).await;
            self.record().anomalies.extend(compared.err());
        }
    }

    /// Runs every checker. The error names the first promise that was broken.
    pub fn check(&self) -> Result<()> {
        let record = self.record();
        if let Some(anomaly) = record.anomalies.first() {
            bail!("an answer that no promise allows: {anomaly}");
        }
        for (path, list) in &record.lists {
            list.check()
                .map_err(|violation| anyhow::anyhow!("{violation}, in {path}: {list:?}"))?;
        }
        for (path, register) in &record.registers {
            register
                .check()
                .map_err(|violation| anyhow::anyhow!("{violation}, in {path}:\n{register}"))?;
        }
        for trial in &record.by_query {
            trial.check().map_err(|violation| anyhow::anyhow!("{violation}, in {trial:?}"))?;
        }
        for (number, backup) in record.backups.iter().enumerate() {
            backup
                .check(&record.acknowledged)
                .map_err(|violation| anyhow::anyhow!("{violation}, in backup {number}"))?;
        }
        record.locks.check(self.min_ttl_fraction)
    }
}

/// What the record calls a document.
fn path(index: &str, id: &str) -> String {
    format!("/{index}/_doc/{id}")
}

/// Whether a search or an mget succeeded in all its parts.
fn is_complete(response: &HttpResponse) -> bool {
    response.status == 200 && !response.text.contains("\"error\"")
}

/// Gets documents by their paths, and repeats the request until it has an answer for each.
async fn get_all(nodes: &mut NodeClients, paths: &[&String]) -> Vec<Value> {
    let address = |path: &&String| {
        let (index, id) = path[1..].split_once("/_doc/").expect("a path names a document");
        json!({ "_index": index, "_id": id })
    };
    let mut documents = Vec::new();
    for paths in paths.chunks(500) {
        let body = json!({ "docs": paths.iter().map(address).collect::<Vec<_>>() });
        let mut response =
            nodes.retry_until(&format!("POST /_mget?timeout=2s {body}"), is_complete).await;
        documents.append(response.json["docs"].as_array_mut().expect("an mget lists documents"));
    }
    assert_eq!(documents.len(), paths.len(), "an mget answers for each document");
    documents
}

/// Makes the indices, and waits until they are green.
pub async fn create_indices(nodes: &mut NodeClients, shards: u32, replicas: u32) {
    for (name, extra_settings) in [
        ("docs", r#""gc_deletes":"1d""#),
        ("locks", r#""gc_deletes":"1d","lock_documents":true"#),
        ("brief", r#""gc_deletes":"300ms","idempotency_window":"500ms""#),
    ] {
        let shards = if name == "docs" { shards } else { 1 };
        let settings = format!(
            r#""number_of_shards":{shards},"number_of_replicas":{replicas},{extra_settings}"#
        );
        let request = format!(r#"PUT /{name}?timeout=5s {{"settings":{{{settings}}}}}"#);
        nodes
            .retry_until(&request, |it| it.status == 200 || it.text.contains("already_exists"))
            .await;
    }
    nodes
        .retry_until("GET /_cluster/health?wait_for_status=green&timeout=1s", |it| it.status == 200)
        .await;
}
