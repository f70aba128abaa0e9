//! One client of the workload.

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

/// Steps after which the clients move on to fresh documents, which keeps each history short.
const STEPS_PER_GENERATION: u64 = 100;
/// Values lie this far apart, so that increments never make two alike.
const VALUE_SPACING: u64 = 1000;

/// How the clients behave.
#[derive(Clone, Copy, Debug)]
pub struct ClientOptions {
    /// The longest pause between two requests.
    pub max_think_ms: u64,
    /// The `timeout` of each request.
    pub timeout_ms: u64,
    /// The share of steps that are on lock documents.
    pub lock_document_ratio: f64,
    /// The chance that a client moves to another node before a step.
    pub node_switch_probability: f64,
}

/// What a client does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It reads and writes documents.
    Writer,
    /// It takes locks, and writes under them.
    Locker,
    /// It lists who holds them and who waits.
    Watcher,
}

/// What an answer, or its absence, says of a write.
pub(super) enum Completion {
    Definite(Value),
    Rejected,
    Unknown,
}

/// Sends one request at a time, and records it.
pub struct WorkloadClient {
    nodes: NodeClients,
    node: usize,
    pub(super) history: History,
    pub(super) options: ClientOptions,
    pub(super) rng: Rng,
    /// The last read of each register that is in use.
    reads: BTreeMap<String, Value>,
}

impl WorkloadClient {
    /// A client whose choices come from `rng`.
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

    /// Works until `stop` is set.
    pub async fn run(mut self, role: Role, stop: Arc<AtomicBool>) {
        while !stop.load(Ordering::Relaxed) {
            match role {
                Role::Writer => self.document_step(self.history.next_step()).await,
                Role::Locker => self.lock_step(self.history.next_step()).await,
                Role::Watcher => self.watch().await,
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
        let (register_id, list_id, value) =
            (format!("r{id}"), format!("l{id}"), step * VALUE_SPACING);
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

    async fn register_step(&mut self, index: &str, id: &str, value: u64) {
        let (path, update) = (format!("/{index}/_doc/{id}"), format!("/{index}/_update/{id}"));
        let read = self.reads.get(&path).cloned().unwrap_or_default();
        let (version, body) = (read["_version"].as_u64(), self.document(value));
        let put = |query: &str| format!("PUT {path}?{query} {body}");
        let (op, request) = match (self.rng.random_range(0..14), version) {
            (0, _) => (RegisterOp::Put(value), put("")),
            (1, _) => (RegisterOp::Create(value), put("op_type=create")),
            (2, _) => (RegisterOp::Delete, format!("DELETE {path}?")),
            (3, _) => {
                // An update that returns its document has to wait for room for the answer.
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
            AppendOutcome::Acknowledged { .. } if is_async => AppendOutcome::Unknown,
            outcome => outcome,
        };
        self.with_list(index, id, |list| list.appends.push((entry, outcome)));
    }

    /// Repeats a write under one key, as a consumer does that is not sure of its last offset.
    async fn append_with_retries(&mut self, index: &str, id: &str, entry: u64) {
        let request = format!("POST /{index}/_update/{id}? {}", append_body(entry));
        for _ in 0..3 {
            let completion = self.send(&request, &[("idempotency-key", &entry.to_string())]).await;
            // One attempt's refusal says nothing of the others.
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

    /// A search must be as linearizable as a get.
    async fn search_register(&mut self, index: &str, id: &str) {
        let start = self.history.logical_time();
        let Some(found) = self.search(index, id).await else { return };
        let (end, path) = (self.history.logical_time(), format!("/{index}/_doc/{id}"));
        self.history.record().registers.entry(path).or_default().push(
            start,
            end,
            RegisterOp::Get,
            RegisterResult::read(&found),
        );
    }

    /// Looks for one document, and words what it finds as a get would. Some of these searches have
    /// to fetch their hit in a second step, and leave a scroll to expire.
    async fn search(&mut self, index: &str, id: &str) -> Option<Value> {
        let scroll = if self.rng.random_bool(0.3) { "scroll=2s&size=100" } else { "" };
        let body = json!({ "query": { "ids": { "values": [id] } }, "version": true });
        let request = format!("POST /{index}/_search?{scroll} {body}");
        let Completion::Definite(json) = self.send(&request, &[]).await else { return None };
        match json["hits"]["hits"].as_array().map(Vec::as_slice) {
            Some([]) => return Some(json!({ "found": false })),
            Some([hit]) => {
                return Some(
                    json!({ "found": true, "_version": hit["_version"], "_source": hit["_source"] }),
                );
            }
            None if json["error"]["type"] == "search_context_missing_exception" => {}
            _ => self.record_anomaly(&request, &json),
        }
        None
    }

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

    /// Two appends, and an update of a document that only the item after it creates. A bulk with
    /// idempotency keys is sent twice.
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
            // One attempt's refusal says nothing of the other.
            AppendOutcome::Rejected if has_keys => AppendOutcome::Unknown,
            outcome => outcome,
        });
        self.with_list(index, id, |list| {
            list.appends.extend([(entry, outcomes[0]), (entry + 1, outcomes[1])]);
            list.ordered.push((entry, entry + 1));
        });
    }

    /// Makes tombstones and idempotency keys that are soon purged, which every copy must do alike.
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

    /// Once a deletion is acknowledged, no node may serve the index, however cut off it is. The
    /// clients share the names, so writes also meet deletions and indices that were made again.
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

    /// Sends a request whose path has a `?`, with the timeout added.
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

fn classify(status: u16, json: Value) -> Completion {
    match status {
        429 | 503 => Completion::Rejected,
        500 => Completion::Unknown,
        _ => Completion::Definite(json),
    }
}

fn append_body(entry: u64) -> Value {
    let script =
        json!({ "source": "ctx._source.entries.add(params.entry)", "params": { "entry": entry } });
    json!({ "script": script, "upsert": { "entries": [entry] } })
}
