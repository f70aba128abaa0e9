//! The workload: concurrent clients that record a history, and checkers that verify it.
//!
//! The approach is Jepsen's. The clients use only the HTTP API, and record when each request
//! started, when it ended and what it returned. Afterwards, the checkers decide whether a correct
//! store could have produced that history. Neither looks inside a node, so the
//! [simulator](crate::sim) and the [chaos run](crate::chaos) share them.
//!
//! # Three outcomes
//!
//! Under faults, a client often does not learn whether its write took effect. Every request
//! therefore completes in one of three ways, which Jepsen calls `ok`, `fail` and `info`:
//!
//! | completion | when | the checkers require |
//! | --- | --- | --- |
//! | definite | any other status, even 404 or 409 | The response was true during the request. |
//! | rejected | 429, 503, or no connection | The write never takes effect. |
//! | unknown | 500, or no response | The write takes effect at most once, at any later time. |
//!
//! A response that is wrong regardless of what else happened, such as an unexpected error, is
//! recorded as an *anomaly* and fails the run.
//!
//! # The checkers
//!
//! Each kind of data is designed so that some class of bug leaves evidence in it.
//!
//! - A **register** (`register.rs`) is a document that gets every operation and condition. The
//!   checker searches for an order of its operations that respects real time, and in which a
//!   sequential model of a document returns the same responses. If there is none, the history is
//!   not linearizable. Searches count as reads, and so must be as consistent as gets.
//! - A **list** (`list_append.rs`) is a document that is only appended to, with a unique entry for
//!   each write. A register forgets an overwritten value, but a list's final content shows exactly
//!   which writes took effect, how often and in what order. This finds lost writes, duplicated
//!   writes, and rejected writes that were applied.
//! - Clients race to decide the types of new **fields** (`fields.rs`). Every acknowledged value
//!   must be searchable, and every rejected value must be incompatible with the final type.
//! - Other clients take **locks** (`locks/`), stall while they hold them, and write with their
//!   fencing tokens. The checkers cover exclusion, expiry, queue order and fencing.
//! - Others run [`transactions`] on lists and bank accounts. A cycle checker verifies that they are
//!   strictly serializable, and every way of reading the accounts must find the same total.
//! - In the simulator, one more client updates and deletes [by query](by_query), and another takes
//!   [backups](backup).
//! - There, readers also follow the change [`feed`], which must give them every version once and
//!   end in the final state. Documents with a ttl must [expire](expiry) neither early nor late, and
//!   stay gone. Meanwhile the indices are [split and remapped](reshaping), which no checker may
//!   notice.
//! - At the end, [`search`] must agree with get on every document.
//!
//! Checking linearizability takes exponential time in the worst case. So the clients contend for
//! only a few documents at a time, and regularly move on to new ones, which keeps each history
//! short. Most checkers have unit tests with invalid histories, to show that they can fail.
//!
//! # The indices
//!
//! | index | purpose |
//! | --- | --- |
//! | `docs` | Ordinary documents, replicated by primary-backup. |
//! | `locks` | Lock documents, replicated by Raft. They get the same operations and checks. |
//! | `brief` | Tombstones and idempotency keys that expire quickly, to exercise purging. |
//! | `scratch-*` | Created and deleted repeatedly. A deleted index must never serve a read. |
//!
//! # Using the workload
//!
//! 1. Call [`create_indices`].
//! 2. Run several [`WorkloadClient`]s that share one [`History`], and inject faults.
//! 3. Stop the clients, heal the cluster, and call [`History::final_read`].
//! 4. Call [`History::check`].

pub mod backup;
pub mod by_query;
mod client;
pub mod expiry;
pub mod feed;
mod fields;
mod list_append;
mod locks;
mod register;
pub mod reshaping;
pub mod search;
mod span;
pub mod transactions;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use anyhow::{Result, bail};
use serde_json::{Value, json};
use tokio::time::Instant;

pub use client::{ClientOptions, Role, WorkloadClient};

use self::span::{TimeSpan, Timestamp};
use crate::http::{HttpResponse, NodeClients};

/// The indices that [`create_indices`] creates.
pub const INDICES: &str = "docs,locks,brief";

/// The acknowledged writes of each document: a map from version to sequence number.
type AcknowledgedWrites = BTreeMap<String, BTreeMap<u64, u64>>;

/// What the clients have seen.
#[derive(Debug, Default)]
struct HistoryData {
    /// Orders the starts and ends of all requests.
    logical_clock: i64,
    /// The number of steps that the clients have started. A step's number determines the values
    /// that it writes, which makes them unique, and the documents that it uses.
    steps: u64,
    registers: BTreeMap<String, register::RegisterHistory>,
    lists: BTreeMap<String, list_append::ListHistory>,
    fields: fields::FieldHistory,
    locks: locks::LockHistory,
    appends: transactions::AppendHistory,
    /// Whether the bank's accounts have been created.
    has_accounts: bool,
    by_query: Vec<by_query::ByQueryTrial>,
    backups: Vec<backup::BackupRecord>,
    feed: feed::FeedHistory,
    acknowledged: AcknowledgedWrites,
    /// How often each case of the workload was reached.
    coverage: BTreeMap<&'static str, u64>,
    /// Responses that are wrong regardless of the rest of the history.
    anomalies: Vec<String>,
    /// How often each HTTP status was received. Status 0 counts requests without a response.
    statuses: BTreeMap<u16, u64>,
}

/// The history of a run. All clients record into clones of the same value.
#[derive(Clone, Debug)]
pub struct History {
    record: Arc<Mutex<HistoryData>>,
    /// The time of the first timestamp. It is set lazily, because it must be read where the clients
    /// run, whose clock may be simulated.
    epoch: Arc<OnceLock<Instant>>,
    /// The fraction of its time to live that a lease is guaranteed to last, on the clients' clock.
    min_ttl_fraction: f64,
}

impl Default for History {
    fn default() -> Self {
        Self::with_drift(0.0)
    }
}

impl History {
    /// Creates a history for nodes whose clocks may run faster than the clients' clock by the
    /// fraction `drift`. Pawl adds 1% to every lease, so a drift of up to 1% must not shorten any.
    pub fn with_drift(drift: f64) -> Self {
        let min_ttl_fraction = (1.01 / (1.0 + drift)).min(1.0);
        Self { record: Arc::default(), epoch: Arc::default(), min_ttl_fraction }
    }

    fn record(&self) -> MutexGuard<'_, HistoryData> {
        self.record.lock().expect("the history is not poisoned")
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

    /// How often each HTTP status was received. Status 0 counts requests without a response.
    pub fn statuses(&self) -> BTreeMap<u16, u64> {
        self.record().statuses.clone()
    }

    /// How often each case of the workload was reached.
    pub fn coverage(&self) -> BTreeMap<&'static str, u64> {
        self.record().coverage.clone()
    }

    fn count_coverage(&self, case: &'static str, times: u64) {
        *self.record().coverage.entry(case).or_default() += times;
    }

    /// Records the version and sequence number in the response to a write, or in each item of a
    /// bulk response or a transaction.
    fn record_acknowledged(&self, response: &Value) {
        let items = response["items"].as_array().into_iter().flatten();
        let items = items.filter_map(|item| item.as_object()?.values().next());
        let documents = response["documents"].as_object().into_iter().flat_map(|it| it.values());
        for written in
            items.chain(documents).chain([response]).filter(|it| it["result"].is_string())
        {
            if let [Some(index), Some(id)] = ["_index", "_id"].map(|key| written[key].as_str())
                && let Some(version) = written["_version"].as_u64()
                && let Some(seq_no) = written["_seq_no"].as_u64()
            {
                let mut record = self.record();
                record.acknowledged.entry(path(index, id)).or_default().insert(version, seq_no);
            }
        }
    }

    /// Returns the complete history as text, for comparing two runs.
    pub fn transcript(&self) -> String {
        format!("{:?}", self.record())
    }

    /// Reads the final state of every document, which the checkers need. The clients must have
    /// stopped.
    pub async fn final_read(&self, nodes: &mut NodeClients) {
        let (registers, lists): (Vec<String>, Vec<String>) = {
            let record = self.record();
            (record.registers.keys().cloned().collect(), record.lists.keys().cloned().collect())
        };
        let paths: Vec<&String> = registers.iter().chain(&lists).collect();

        // The final read is one more get in each register's history, so the linearizability check
        // also finds a last write that was lost.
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
        transactions::final_read(self, nodes).await;
        by_query::final_read(self, nodes).await;
        backup::final_read(self, nodes).await;

        for index in ["docs", "locks"] {
            let ids = paths.iter().filter_map(|path| path.strip_prefix(&format!("/{index}/_doc/")));
            let compared =
                search::agrees_with_get(nodes, index, ids.map(String::from).collect()).await;
            self.record().anomalies.extend(compared.err());
        }
    }

    /// Runs every checker. The error describes the first violation.
    pub fn check(&self) -> Result<()> {
        let record = self.record();
        if let Some(anomaly) = record.anomalies.first() {
            bail!("a response that no guarantee allows: {anomaly}");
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
        record.appends.check().map_err(anyhow::Error::msg)?;
        record.feed.check().map_err(anyhow::Error::msg)?;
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

/// The path of a document, which is also its key in the history.
fn path(index: &str, id: &str) -> String {
    format!("/{index}/_doc/{id}")
}

/// Whether a search or an mget succeeded for every shard and document.
fn is_complete(response: &HttpResponse) -> bool {
    response.status == 200 && !response.text.contains("\"error\"")
}

/// Gets documents by their paths, and retries until it has a result for each.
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
    assert_eq!(documents.len(), paths.len(), "an mget returns a result for each document");
    documents
}

/// Creates the indices, and waits until they are green.
pub async fn create_indices(nodes: &mut NodeClients, shards: u32, replicas: u32) {
    // `docs` and `locks` keep their tombstones for the whole run, because the register model
    // expects versions to continue after a delete.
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
