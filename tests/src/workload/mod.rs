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
mod ledger;
mod locks;
mod register;
pub mod search;
mod span;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use anyhow::{Result, bail};
use serde_json::{Value, json};
use tokio::time::Instant;

pub use client::{Client, Pace, Role};

use self::span::{Moment, Span};
use crate::http::{Answer, Nodes};

/// The indices that [`prepare`] makes.
pub const INDICES: &str = "docs,locks,brief";

/// For each document, the sequence number of each version that a write was acknowledged with.
type Acknowledged = BTreeMap<String, BTreeMap<u64, u64>>;

/// What the clients have seen.
#[derive(Debug, Default)]
struct Record {
    /// Orders the starts and ends of all requests.
    clock: i64,
    /// Steps begun. It also numbers the values that are written, and picks the documents in use.
    steps: u64,
    registers: BTreeMap<String, register::History>,
    ledgers: BTreeMap<String, ledger::History>,
    fields: fields::Record,
    locks: locks::Record,
    by_query: Vec<by_query::Round>,
    backups: Vec<backup::Taken>,
    acknowledged: Acknowledged,
    /// How often each case of the workload was reached.
    reached: BTreeMap<&'static str, u64>,
    /// Answers that no promise allows, whatever else happened.
    surprises: Vec<String>,
    /// How often each status came, with 0 for none.
    statuses: BTreeMap<u16, u64>,
}

/// The record, shared by the clients.
#[derive(Clone, Debug)]
pub struct History {
    record: Arc<Mutex<Record>>,
    /// The first moment. It is read where the clients run, whose clock may be simulated.
    epoch: Arc<OnceLock<Instant>>,
    /// How much of its time to live a lease is sure to last.
    lease_share: f64,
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
        let lease_share = (1.01 / (1.0 + drift)).min(1.0);
        Self { record: Arc::default(), epoch: Arc::default(), lease_share }
    }

    fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().expect("no client panics")
    }

    fn now(&self) -> i64 {
        let mut record = self.record();
        record.clock += 1;
        record.clock
    }

    fn next_step(&self) -> u64 {
        let mut record = self.record();
        record.steps += 1;
        record.steps
    }

    fn moment(&self) -> Moment {
        Moment { order: self.now(), at: self.epoch.get_or_init(Instant::now).elapsed() }
    }

    /// How often each status came, with 0 for a request that got no answer.
    pub fn statuses(&self) -> BTreeMap<u16, u64> {
        self.record().statuses.clone()
    }

    /// How often each case of backups, restores and requests by query was reached.
    pub fn reached(&self) -> BTreeMap<&'static str, u64> {
        self.record().reached.clone()
    }

    fn count(&self, case: &'static str, times: u64) {
        *self.record().reached.entry(case).or_default() += times;
    }

    /// Notes the version in the answer to a write, or in those to the items of a bulk.
    fn note_acknowledged(&self, answer: &Value) {
        let items = answer["items"].as_array().into_iter().flatten();
        let items = items.filter_map(|item| item.as_object()?.values().next());
        for written in items.chain([answer]).filter(|it| it["result"].is_string()) {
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
    pub async fn read_back(&self, nodes: &mut Nodes) {
        let (registers, ledgers): (Vec<String>, Vec<String>) = {
            let record = self.record();
            (record.registers.keys().cloned().collect(), record.ledgers.keys().cloned().collect())
        };
        let paths: Vec<&String> = registers.iter().chain(&ledgers).collect();
        let start = self.now();
        let documents = get_all(nodes, &paths).await;
        let end = self.now();
        for (path, found) in paths.iter().zip(&documents) {
            let mut record = self.record();
            if let Some(register) = record.registers.get_mut(*path) {
                register.push(start, end, register::Call::Get, register::Seen::read(found));
            } else if let Some(ledger) = record.ledgers.get_mut(*path) {
                ledger.last = ledger::entries(found);
            }
        }
        fields::read_back(self, nodes).await;
        locks::read_back(self, nodes).await;
        by_query::read_back(self, nodes).await;
        backup::read_back(self, nodes).await;
        for index in ["docs", "locks"] {
            let ids = paths.iter().filter_map(|path| path.strip_prefix(&format!("/{index}/_doc/")));
            let compared =
                search::agrees_with_get(nodes, index, ids.map(String::from).collect()).await;
            self.record().surprises.extend(compared.err());
        }
    }

    /// Runs every checker. The error names the first promise that was broken.
    pub fn check(&self) -> Result<()> {
        let record = self.record();
        if let Some(surprise) = record.surprises.first() {
            bail!("an answer that no promise allows: {surprise}");
        }
        for (path, ledger) in &record.ledgers {
            ledger.check().map_err(|broken| anyhow::anyhow!("{broken}, in {path}: {ledger:?}"))?;
        }
        for (path, register) in &record.registers {
            register
                .check()
                .map_err(|broken| anyhow::anyhow!("{broken}, in {path}:\n{register}"))?;
        }
        for round in &record.by_query {
            round.check().map_err(|broken| anyhow::anyhow!("{broken}, in {round:?}"))?;
        }
        for (number, backup) in record.backups.iter().enumerate() {
            backup
                .check(&record.acknowledged)
                .map_err(|broken| anyhow::anyhow!("{broken}, in backup {number}"))?;
        }
        record.locks.check(self.lease_share)
    }
}

/// What the record calls a document.
fn path(index: &str, id: &str) -> String {
    format!("/{index}/_doc/{id}")
}

/// Whether a search or an mget succeeded in all its parts.
fn is_whole(answer: &Answer) -> bool {
    answer.status == 200 && !answer.text.contains("\"error\"")
}

/// Gets documents by their paths, and repeats the request until it has an answer for each.
async fn get_all(nodes: &mut Nodes, paths: &[&String]) -> Vec<Value> {
    let address = |path: &&String| {
        let (index, id) = path[1..].split_once("/_doc/").expect("a path names a document");
        json!({ "_index": index, "_id": id })
    };
    let mut documents = Vec::new();
    for paths in paths.chunks(500) {
        let body = json!({ "docs": paths.iter().map(address).collect::<Vec<_>>() });
        let mut answer = nodes.insist(&format!("POST /_mget?timeout=2s {body}"), is_whole).await;
        documents.append(answer.json["docs"].as_array_mut().expect("an mget lists documents"));
    }
    assert_eq!(documents.len(), paths.len(), "an mget answers for each document");
    documents
}

/// Makes the indices, and waits until they are green.
pub async fn prepare(nodes: &mut Nodes, shards: u32, replicas: u32) {
    for (name, more) in [
        ("docs", r#""gc_deletes":"1d""#),
        ("locks", r#""gc_deletes":"1d","lock_documents":true"#),
        ("brief", r#""gc_deletes":"300ms","idempotency_window":"500ms""#),
    ] {
        let shards = if name == "docs" { shards } else { 1 };
        let settings =
            format!(r#""number_of_shards":{shards},"number_of_replicas":{replicas},{more}"#);
        let request = format!(r#"PUT /{name}?timeout=5s {{"settings":{{{settings}}}}}"#);
        nodes.insist(&request, |it| it.status == 200 || it.text.contains("already_exists")).await;
    }
    nodes
        .insist("GET /_cluster/health?wait_for_status=green&timeout=1s", |it| it.status == 200)
        .await;
}
