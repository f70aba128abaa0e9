//! One client of the workload, and the steps that it performs on documents.
//!
//! The steps on locks are in `locks/steps.rs`, those on new fields in `fields.rs`, and transactions
//! in `transactions/`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rand::RngExt;
use serde_json::{Value, json};

use super::History;
use super::list_append::{self, AppendOutcome};
use super::register::{RegisterOp, RegisterResult};
use crate::Rng;
use crate::http::{HttpResponse, NoResponse, NodeClients};

/// The number of steps after which the clients move on to new documents, which keeps each
/// document's history short enough to check.
pub(super) const STEPS_PER_GENERATION: u64 = 100;
/// The distance between the values of consecutive steps, so that increments never turn one step's
/// value into another's.
pub(super) const VALUE_SPACING: u64 = 1000;

/// How the clients behave.
#[derive(Clone, Copy, Debug)]
pub struct ClientOptions {
    /// The longest pause between two requests.
    pub max_think_ms: u64,
    /// The `timeout` of each request.
    pub timeout_ms: u64,
    /// The fraction of steps that use lock documents.
    pub lock_document_ratio: f64,
    /// The probability that a client switches to a random node before a step.
    pub node_switch_probability: f64,
}

/// What a client does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Reads and writes documents.
    Writer,
    /// Takes locks, and writes with their fencing tokens.
    Locker,
    /// Lists the holders and waiters of the locks.
    Watcher,
    /// Runs transactions, and reads and writes their documents in other ways too.
    Transactor,
    /// Only reads and writes the documents of transactions one at a time. So it keeps going while
    /// the transactions are stuck halfway.
    Bystander,
}

/// What a response, or the lack of one, says about whether a request took effect.
pub(super) enum Completion {
    /// The request was executed, with this response. That includes 404 and 409.
    Definite(Value),
    /// The request had no effect, and never will.
    Rejected,
    /// The request may take effect at any time, or never.
    Unknown,
}

/// A client that sends one request at a time, and records each in the history.
pub struct WorkloadClient {
    nodes: NodeClients,
    node: usize,
    pub(super) history: History,
    pub(super) options: ClientOptions,
    pub(super) rng: Rng,
    /// The latest read of each register in use. Conditional writes take their conditions from it.
    reads: BTreeMap<String, Value>,
}

impl WorkloadClient {
    /// Creates a client whose random choices come from `rng`.
    pub fn new(nodes: NodeClients, history: History, options: ClientOptions, mut rng: Rng) -> Self {
        Self {
            node: rng.random_range(0..nodes.0.len()),
            nodes,
            history,
            options,
            rng,
            reads: BTreeMap::new(),
        }
    }

    /// Performs the steps of `role` until `stop` is set.
    pub async fn run(mut self, role: Role, stop: Arc<AtomicBool>) {
        while !stop.load(Ordering::Relaxed) {
            match role {
                Role::Writer => self.document_step(self.history.next_step()).await,
                Role::Locker => self.lock_step(self.history.next_step()).await,
                Role::Watcher => self.watch().await,
                Role::Bystander => self.bystander_step(self.history.next_step()).await,
                Role::Transactor => self.transaction_step(self.history.next_step()).await,
            }
            let pause = self.rng.random_range(0..=self.options.max_think_ms);
            tokio::time::sleep(Duration::from_millis(pause)).await;
        }
    }

    async fn document_step(&mut self, step: u64) {
        if self.rng.random_bool(self.options.node_switch_probability) {
            self.switch_node();
        }
        let index =
            if self.rng.random_bool(self.options.lock_document_ratio) { "locks" } else { "docs" };
        let id = format!("{}-{}", step / STEPS_PER_GENERATION, self.rng.random_range(0..2));
        let register_id = format!("r{id}");
        let list_id = format!("l{id}");
        let value = step * VALUE_SPACING;

        match self.rng.random_range(0..208) {
            0..96 => self.register_step(index, &register_id, value).await,
            96..104 => self.search_register(index, &register_id).await,
            104..110 => self.read_list(index, &list_id, true).await,
            110..140 => self.append(index, &list_id, value, false).await,
            140..146 => self.append(index, &list_id, value, true).await,
            146..160 => self.append_with_retries(index, &list_id, value).await,
            160..170 => self.read_list(index, &list_id, false).await,
            170..188 => self.bulk(index, &list_id, value).await,
            188..197 => self.write_short_lived(value).await,
            197..205 => self.write_field(index, step).await,
            _ => self.delete_index(step).await,
        }
    }

    /// Performs a random operation on a register, and records it.
    async fn register_step(&mut self, index: &str, id: &str, value: u64) {
        let (path, update) = (format!("/{index}/_doc/{id}"), format!("/{index}/_update/{id}"));
        let read = self.reads.get(&path).cloned().unwrap_or_default();
        let version = read["_version"].as_u64();
        let body = self.document(value);
        let put = |query: &str| format!("PUT {path}?{query} {body}");
        let (op, request) = match (self.rng.random_range(0..14), version) {
            (0, _) => (RegisterOp::Put(value), put("")),
            (1, _) => (RegisterOp::Create(value), put("op_type=create")),
            (2, _) => (RegisterOp::Delete, format!("DELETE {path}?")),
            (3, _) => {
                // Sometimes request `_source`, because an update that returns its document must
                // wait for memory for the response.
                let body = json!({ "script": "ctx._source.value++", "_source": version.is_some() });
                (RegisterOp::Increment, format!("POST {update}? {body}"))
            }
            (4, _) => {
                let value = read["_source"]["value"].as_u64().unwrap_or(value);
                (
                    RegisterOp::Patch(value),
                    format!("POST {update}? {}", json!({ "doc": { "value": value } })),
                )
            }
            (5, Some(version)) => {
                (RegisterOp::PutIfVersion { version, value }, put(&format!("version={version}")))
            }
            (6, Some(version)) => {
                let query = format!(
                    "if_seq_no={}&if_primary_term={}",
                    read["_seq_no"], read["_primary_term"]
                );
                (RegisterOp::PutIfStamp { version, value }, put(&query))
            }
            (7, _) => {
                let version = version.unwrap_or(0) + self.rng.random_range(1..4);
                (
                    RegisterOp::PutExternal { version, value },
                    put(&format!("version={version}&version_type=external")),
                )
            }
            _ => (RegisterOp::Get, format!("GET {path}?")),
        };

        // A rejected operation, or a read without a result, constrains nothing and is not recorded.
        let start = self.history.logical_time();
        let observed = match (self.send(&request, &[]).await, op) {
            (Completion::Rejected, _) | (Completion::Unknown, RegisterOp::Get) => return,
            (Completion::Unknown, _) => RegisterResult::Unknown,
            (Completion::Definite(json), RegisterOp::Get) if json["found"].is_boolean() => {
                let observed = RegisterResult::read(&json);
                if self.reads.len() > 16 {
                    self.reads.clear();
                }
                self.reads.insert(path.clone(), json);
                observed
            }
            (Completion::Definite(json), _) => match RegisterResult::written(&json) {
                Some(observed) => observed,
                None => return self.record_anomaly(&request, &json),
            },
        };
        let end = self.history.logical_time();
        self.history.record().registers.entry(path).or_default().push(start, end, op, observed);
    }

    /// Half of the documents are padded, because the table stores small and large values
    /// differently.
    fn document(&mut self, value: u64) -> Value {
        match self.rng.random() {
            true => json!({ "value": value, "padding": format!("{value:064}") }),
            false => json!({ "value": value }),
        }
    }

    async fn append(&mut self, index: &str, id: &str, entry: u64, is_async: bool) {
        let query = if is_async { "replication=async" } else { "" };
        let request = format!("POST /{index}/_update/{id}?{query} {}", append_body(entry));
        let completion = self.send(&request, &[]).await;
        let outcome = match self.append_outcome(&request, completion) {
            // A failover may lose an asynchronous write even after it was acknowledged.
            AppendOutcome::Acknowledged { .. } if is_async => AppendOutcome::Unknown,
            outcome => outcome,
        };
        self.with_list(index, id, |list| list.appends.push((entry, outcome)));
    }

    /// Sends an append up to three times with the same idempotency key, like a queue consumer that
    /// is unsure of its last offset. The entry must still be appended at most once.
    async fn append_with_retries(&mut self, index: &str, id: &str, entry: u64) {
        let request = format!("POST /{index}/_update/{id}? {}", append_body(entry));
        for _ in 0..3 {
            let completion = self.send(&request, &[("idempotency-key", &entry.to_string())]).await;
            // The rejection of one attempt does not mean that the others had no effect.
            let outcome = Some(self.append_outcome(&request, completion))
                .filter(|it| *it != AppendOutcome::Rejected)
                .unwrap_or(AppendOutcome::Unknown);
            self.with_list(index, id, |list| list.appends.push((entry, outcome)));
            if outcome != AppendOutcome::Unknown && self.rng.random_bool(0.6) {
                break;
            }
            self.switch_node();
        }
    }

    /// Reads a register through a search, which must be linearizable just like a get.
    async fn search_register(&mut self, index: &str, id: &str) {
        let start = self.history.logical_time();
        let Some(found) = self.search(index, id).await else { return };
        let end = self.history.logical_time();
        let path = format!("/{index}/_doc/{id}");
        self.history.record().registers.entry(path).or_default().push(
            start,
            end,
            RegisterOp::Get,
            RegisterResult::read(&found),
        );
    }

    /// Searches for one document, and returns the result in the format of a get. Some of these
    /// searches have to fetch their hit in a second phase, and leave a scroll to expire.
    async fn search(&mut self, index: &str, id: &str) -> Option<Value> {
        let scroll = if self.rng.random_bool(0.3) { "scroll=2s&size=100" } else { "" };
        let body = json!({ "query": { "ids": { "values": [id] } }, "version": true });
        let request = format!("POST /{index}/_search?{scroll} {body}");
        let json = self.search_hits(&request).await?;
        match json["hits"]["hits"].as_array().map(Vec::as_slice) {
            Some([]) => return Some(json!({ "found": false })),
            Some([hit]) => {
                return Some(
                    json!({ "found": true, "_version": hit["_version"], "_source": hit["_source"] }),
                );
            }
            _ => self.record_anomaly(&request, &json),
        }
        None
    }

    /// Sends a search, and returns its response if that has hits. It may have none because a node
    /// that held its search context has failed.
    pub(super) async fn search_hits(&mut self, request: &str) -> Option<Value> {
        let Completion::Definite(json) = self.send(request, &[]).await else { return None };
        if json["hits"]["hits"].is_array() {
            return Some(json);
        }
        if json["error"]["type"] != "search_context_missing_exception" {
            self.record_anomaly(request, &json);
        }
        None
    }

    /// Reads a list. The read must include every append that was acknowledged before it started.
    async fn read_list(&mut self, index: &str, id: &str, by_search: bool) {
        let mut acknowledged = 0;
        self.with_list(index, id, |list| acknowledged = list.highest_acknowledged());
        let request = format!("GET /{index}/_doc/{id}?");
        let completion = match by_search {
            true => self.search(index, id).await.map_or(Completion::Unknown, Completion::Definite),
            false => self.send(&request, &[]).await,
        };

        let Completion::Definite(json) = completion else { return };
        let entries = list_append::entries(&json);
        if !json["found"].is_boolean() || (entries.len() as u64) < acknowledged {
            self.record_anomaly(
                &format!("{request}, after version {acknowledged} was acknowledged"),
                &json,
            );
        }
        self.with_list(index, id, |list| list.reads.push(entries));
    }

    /// Sends a bulk request that tests the order of its items.
    ///
    /// The first item updates a document that only the second creates, so they must return 404 and
    /// 201. The other two append to a list, where they must appear in order. A bulk request with
    /// idempotency keys is sent twice, and must return the same statuses both times.
    async fn bulk(&mut self, index: &str, id: &str, entry: u64) {
        let has_keys = self.rng.random_bool(0.3);
        let items = [
            ("update", format!("b{entry}"), json!({ "doc": { "value": 1 } })),
            ("create", format!("b{entry}"), self.document(entry)),
            ("update", id.into(), append_body(entry)),
            ("update", id.into(), append_body(entry + 1)),
        ];
        let mut request = format!("POST /{index}/_bulk? ");
        for (position, (verb, id, body)) in items.into_iter().enumerate() {
            let mut action = json!({ "_id": id });
            if has_keys {
                action["idempotency_key"] = format!("{entry}-{position}").into();
            }
            request += &format!("{}\n{body}\n", json!({ verb: action }));
        }

        self.send_bulk(&request, index, id, entry, has_keys).await;
        if has_keys {
            self.switch_node();
            self.send_bulk(&request, index, id, entry, has_keys).await;
        }
    }

    async fn send_bulk(
        &mut self,
        request: &str,
        index: &str,
        id: &str,
        entry: u64,
        has_keys: bool,
    ) {
        let completion = self.send(request, &[]).await;
        let item = |position: usize| match &completion {
            Completion::Definite(json) => {
                let item =
                    json["items"][position].as_object().and_then(|it| it.values().next().cloned());
                let item = item.unwrap_or_default();
                classify(item["status"].as_u64().unwrap_or(0) as u16, item)
            }
            Completion::Rejected => Completion::Rejected,
            Completion::Unknown => Completion::Unknown,
        };

        for (position, status) in [(0, 404), (1, 201)] {
            if let Completion::Definite(item) = item(position)
                && item["status"] != status
            {
                self.record_anomaly("bulk items out of order", &item);
            }
        }

        let outcomes = [2, 3].map(|position| match self.append_outcome(request, item(position)) {
            // The rejection of one attempt does not mean that the other had no effect.
            AppendOutcome::Rejected if has_keys => AppendOutcome::Unknown,
            outcome => outcome,
        });
        self.with_list(index, id, |list| {
            list.appends.extend([(entry, outcomes[0]), (entry + 1, outcomes[1])]);
            list.ordered.push((entry, entry + 1));
        });
    }

    /// Creates tombstones and idempotency keys that are soon purged. Every copy must purge the same
    /// ones.
    async fn write_short_lived(&mut self, value: u64) {
        let path = format!("/brief/_doc/{}", self.rng.random_range(0..20));
        let request = match self.rng.random_bool(0.5) {
            true => format!("PUT {path}? {}", json!({ "value": value })),
            false => format!("DELETE {path}?"),
        };
        if let Completion::Definite(json) =
            self.send(&request, &[("idempotency-key", &value.to_string())]).await
            && !json["result"].is_string()
        {
            self.record_anomaly(&request, &json);
        }
    }

    /// Writes to a scratch index, deletes the index, and then tries to read from it on every node.
    ///
    /// Once the deletion is acknowledged, no node may serve the index, even one that is cut off
    /// from the others. The clients share two index names, so writes also race with deletions and
    /// with indices that have been recreated.
    async fn delete_index(&mut self, step: u64) {
        let index = format!("scratch-{}", step % 2);
        let request = format!("PUT /{index}/_create/{step}? {{}}");
        let Completion::Definite(created) = self.send(&request, &[]).await else { return };
        if created["result"] != "created" {
            return self.record_anomaly(&request, &created);
        }

        self.switch_node();
        let Completion::Definite(deleted) = self.send(&format!("DELETE /{index}?"), &[]).await
        else {
            return;
        };

        for node in (0..self.nodes.0.len()).filter(|_| deleted["acknowledged"] == true) {
            self.node = node;
            if let Completion::Definite(json) =
                self.send(&format!("GET /{index}/_doc/{step}?"), &[]).await
                && json["found"] == true
            {
                self.record_anomaly("a read of a deleted index", &json);
            }
        }
    }

    /// Sends a request to the current node, and classifies and counts its response. The path must
    /// contain a `?`, after which the timeout is inserted.
    pub(super) async fn send(&mut self, request: &str, headers: &[(&str, &str)]) -> Completion {
        let request = request.replacen('?', &format!("?timeout={}ms&", self.options.timeout_ms), 1);
        let (status, completion) = match self.nodes.0[self.node].send(&request, headers).await {
            Ok(HttpResponse { status, json, .. }) => (status, classify(status, json)),
            Err(NoResponse::NotSent(_)) => {
                self.switch_node();
                return Completion::Rejected;
            }
            Err(NoResponse::Lost(_)) => (0, Completion::Unknown),
        };

        *self.history.record().statuses.entry(status).or_default() += 1;
        if let Completion::Definite(json) = &completion
            && !request.contains("replication=async")
        {
            self.history.record_acknowledged(json);
        }
        completion
    }

    fn append_outcome(&self, request: &str, completion: Completion) -> AppendOutcome {
        match completion {
            Completion::Definite(json) => match json["_version"].as_u64() {
                Some(version) => AppendOutcome::Acknowledged { version },
                None => {
                    self.record_anomaly(request, &json);
                    AppendOutcome::Unknown
                }
            },
            Completion::Rejected => AppendOutcome::Rejected,
            Completion::Unknown => AppendOutcome::Unknown,
        }
    }

    fn with_list(&self, index: &str, id: &str, change: impl FnOnce(&mut list_append::ListHistory)) {
        change(self.history.record().lists.entry(format!("/{index}/_doc/{id}")).or_default());
    }

    pub(super) fn record_anomaly(&self, request: &str, json: &Value) {
        self.history.record().anomalies.push(format!("{request} -> {json}"));
    }

    pub(super) fn switch_node(&mut self) {
        self.node = self.rng.random_range(0..self.nodes.0.len());
    }
}

/// Classifies a response by the status table in `docs/promises.md`.
fn classify(status: u16, json: Value) -> Completion {
    match status {
        429 | 503 => Completion::Rejected,
        500 => Completion::Unknown,
        _ => Completion::Definite(json),
    }
}

pub(super) fn append_body(entry: u64) -> Value {
    let script =
        json!({ "source": "ctx._source.entries.add(params.entry)", "params": { "entry": entry } });
    json!({ "script": script, "upsert": { "entries": [entry] } })
}
