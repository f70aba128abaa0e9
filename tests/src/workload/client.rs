//! One client of the workload.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rand::RngExt;
use serde_json::{Value, json};

use super::History;
use super::ledger::{self, Fate};
use super::register::{Call, Seen};
use crate::Rng;
use crate::http::{Answer, Nodes, Silence};

/// Steps after which the clients move on to fresh documents, which keeps each history short.
const STEPS_PER_GENERATION: u64 = 100;
/// Values lie this far apart, so that increments never make two alike.
const VALUE_SPACING: u64 = 1000;

/// How the clients behave.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// The longest pause between two requests.
    pub think_ms: u64,
    /// The `timeout` of each request.
    pub timeout_ms: u64,
    /// The share of steps that are on lock documents.
    pub lock_share: f64,
    /// The chance that a client moves to another node before a step.
    pub roaming: f64,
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
pub(super) enum Told {
    Definite(Value),
    Refused,
    Unknown,
}

/// Sends one request at a time, and records it.
pub struct Client {
    nodes: Nodes,
    node: usize,
    pub(super) history: History,
    pub(super) pace: Pace,
    pub(super) rng: Rng,
    /// The last read of each register that is in use.
    reads: BTreeMap<String, Value>,
}

impl Client {
    /// A client whose choices come from `rng`.
    pub fn new(nodes: Nodes, history: History, pace: Pace, mut rng: Rng) -> Self {
        Self {
            node: rng.random_range(0..nodes.0.len()),
            nodes,
            history,
            pace,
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
            let pause = self.rng.random_range(0..=self.pace.think_ms);
            tokio::time::sleep(Duration::from_millis(pause)).await;
        }
    }

    async fn document_step(&mut self, step: u64) {
        if self.rng.random_bool(self.pace.roaming) {
            self.roam();
        }
        let index = if self.rng.random_bool(self.pace.lock_share) { "locks" } else { "docs" };
        let id = format!("{}-{}", step / STEPS_PER_GENERATION, self.rng.random_range(0..2));
        let (register, ledger, value) = (format!("r{id}"), format!("l{id}"), step * VALUE_SPACING);
        match self.rng.random_range(0..208) {
            0..96 => self.use_register(index, &register, value).await,
            96..104 => self.find_register(index, &register).await,
            104..110 => self.read_ledger(index, &ledger, true).await,
            110..140 => self.append(index, &ledger, value, false).await,
            140..146 => self.append(index, &ledger, value, true).await,
            146..160 => self.append_until_told(index, &ledger, value).await,
            160..170 => self.read_ledger(index, &ledger, false).await,
            170..188 => self.bulk(index, &ledger, value).await,
            188..197 => self.leave_litter(value).await,
            197..205 => self.write_field(index, step).await,
            _ => self.delete_an_index(step).await,
        }
    }

    async fn use_register(&mut self, index: &str, id: &str, value: u64) {
        let (path, update) = (format!("/{index}/_doc/{id}"), format!("/{index}/_update/{id}"));
        let read = self.reads.get(&path).cloned().unwrap_or_default();
        let (version, body) = (read["_version"].as_u64(), self.document(value));
        let put = |query: &str| format!("PUT {path}?{query} {body}");
        let (call, request) = match (self.rng.random_range(0..14), version) {
            (0, _) => (Call::Put(value), put("")),
            (1, _) => (Call::Create(value), put("op_type=create")),
            (2, _) => (Call::Delete, format!("DELETE {path}?")),
            (3, _) => {
                // An update that returns its document has to wait for room for the answer.
                let body = json!({ "script": "ctx._source.value++", "_source": version.is_some() });
                (Call::Increment, format!("POST {update}? {body}"))
            }
            (4, _) => {
                let value = read["_source"]["value"].as_u64().unwrap_or(value);
                (
                    Call::Patch(value),
                    format!("POST {update}? {}", json!({ "doc": { "value": value } })),
                )
            }
            (5, Some(version)) => {
                (Call::PutIfVersion { version, value }, put(&format!("version={version}")))
            }
            (6, Some(version)) => {
                let query = format!(
                    "if_seq_no={}&if_primary_term={}",
                    read["_seq_no"], read["_primary_term"]
                );
                (Call::PutIfStamp { version, value }, put(&query))
            }
            (7, _) => {
                let version = version.unwrap_or(0) + self.rng.random_range(1..4);
                (
                    Call::PutExternal { version, value },
                    put(&format!("version={version}&version_type=external")),
                )
            }
            _ => (Call::Get, format!("GET {path}?")),
        };
        let start = self.history.now();
        let seen = match (self.send(&request, &[]).await, call) {
            (Told::Refused, _) | (Told::Unknown, Call::Get) => return,
            (Told::Unknown, _) => Seen::Unknown,
            (Told::Definite(json), Call::Get) if json["found"].is_boolean() => {
                let seen = Seen::read(&json);
                if self.reads.len() > 16 {
                    self.reads.clear();
                }
                self.reads.insert(path.clone(), json);
                seen
            }
            (Told::Definite(json), _) => match Seen::written(&json) {
                Some(seen) => seen,
                None => return self.surprise(&request, &json),
            },
        };
        let end = self.history.now();
        self.history.record().registers.entry(path).or_default().push(start, end, call, seen);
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
        let request = format!("POST /{index}/_update/{id}?{query} {}", appending(entry));
        let told = self.send(&request, &[]).await;
        let fate = match self.fate(&request, told) {
            Fate::Acknowledged { .. } if is_async => Fate::Unknown,
            fate => fate,
        };
        self.with_ledger(index, id, |ledger| ledger.appends.push((entry, fate)));
    }

    /// Repeats a write under one key, as a consumer does that is not sure of its last offset.
    async fn append_until_told(&mut self, index: &str, id: &str, entry: u64) {
        let request = format!("POST /{index}/_update/{id}? {}", appending(entry));
        for _ in 0..3 {
            let told = self.send(&request, &[("idempotency-key", &entry.to_string())]).await;
            // One attempt's refusal says nothing of the others.
            let fate = Some(self.fate(&request, told))
                .filter(|it| *it != Fate::Refused)
                .unwrap_or(Fate::Unknown);
            self.with_ledger(index, id, |ledger| ledger.appends.push((entry, fate)));
            if fate != Fate::Unknown && self.rng.random_bool(0.6) {
                break;
            }
            self.roam();
        }
    }

    /// A search must be as linearizable as a get.
    async fn find_register(&mut self, index: &str, id: &str) {
        let start = self.history.now();
        let Some(found) = self.search(index, id).await else { return };
        let (end, path) = (self.history.now(), format!("/{index}/_doc/{id}"));
        self.history.record().registers.entry(path).or_default().push(
            start,
            end,
            Call::Get,
            Seen::read(&found),
        );
    }

    /// Looks for one document, and words what it finds as a get would. Some of these searches have
    /// to fetch their hit in a second step, and leave a scroll to expire.
    async fn search(&mut self, index: &str, id: &str) -> Option<Value> {
        let scroll = if self.rng.random_bool(0.3) { "scroll=2s&size=100" } else { "" };
        let body = json!({ "query": { "ids": { "values": [id] } }, "version": true });
        let request = format!("POST /{index}/_search?{scroll} {body}");
        let Told::Definite(json) = self.send(&request, &[]).await else { return None };
        match json["hits"]["hits"].as_array().map(Vec::as_slice) {
            Some([]) => return Some(json!({ "found": false })),
            Some([hit]) => {
                return Some(
                    json!({ "found": true, "_version": hit["_version"], "_source": hit["_source"] }),
                );
            }
            None if json["error"]["type"] == "search_context_missing_exception" => {}
            _ => self.surprise(&request, &json),
        }
        None
    }

    async fn read_ledger(&mut self, index: &str, id: &str, by_search: bool) {
        let mut acknowledged = 0;
        self.with_ledger(index, id, |ledger| acknowledged = ledger.highest_acknowledged());
        let request = format!("GET /{index}/_doc/{id}?");
        let told = match by_search {
            true => self.search(index, id).await.map_or(Told::Unknown, Told::Definite),
            false => self.send(&request, &[]).await,
        };
        let Told::Definite(json) = told else { return };
        let entries = ledger::entries(&json);
        if !json["found"].is_boolean() || (entries.len() as u64) < acknowledged {
            self.surprise(
                &format!("{request}, after version {acknowledged} was acknowledged"),
                &json,
            );
        }
        self.with_ledger(index, id, |ledger| ledger.reads.push(entries));
    }

    /// Two appends, and an update of a document that only the item after it creates. A bulk with
    /// idempotency keys is sent twice.
    async fn bulk(&mut self, index: &str, id: &str, entry: u64) {
        let has_keys = self.rng.random_bool(0.3);
        let items = [
            ("update", format!("b{entry}"), json!({ "doc": { "value": 1 } })),
            ("create", format!("b{entry}"), self.document(entry)),
            ("update", id.into(), appending(entry)),
            ("update", id.into(), appending(entry + 1)),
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
            self.roam();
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
        let told = self.send(request, &[]).await;
        let item = |position: usize| match &told {
            Told::Definite(json) => {
                let item =
                    json["items"][position].as_object().and_then(|it| it.values().next().cloned());
                let item = item.unwrap_or_default();
                classify(item["status"].as_u64().unwrap_or(0) as u16, item)
            }
            Told::Refused => Told::Refused,
            Told::Unknown => Told::Unknown,
        };
        for (position, status) in [(0, 404), (1, 201)] {
            if let Told::Definite(item) = item(position)
                && item["status"] != status
            {
                self.surprise("bulk items out of order", &item);
            }
        }
        let fates = [2, 3].map(|position| match self.fate(request, item(position)) {
            // One attempt's refusal says nothing of the other.
            Fate::Refused if has_keys => Fate::Unknown,
            fate => fate,
        });
        self.with_ledger(index, id, |ledger| {
            ledger.appends.extend([(entry, fates[0]), (entry + 1, fates[1])]);
            ledger.ordered.push((entry, entry + 1));
        });
    }

    /// Makes tombstones and idempotency keys that are soon purged, which every copy must do alike.
    async fn leave_litter(&mut self, value: u64) {
        let path = format!("/brief/_doc/{}", self.rng.random_range(0..20));
        let request = match self.rng.random_bool(0.5) {
            true => format!("PUT {path}? {}", json!({ "value": value })),
            false => format!("DELETE {path}?"),
        };
        if let Told::Definite(json) =
            self.send(&request, &[("idempotency-key", &value.to_string())]).await
            && !json["result"].is_string()
        {
            self.surprise(&request, &json);
        }
    }

    /// Once a deletion is acknowledged, no node may serve the index, however cut off it is. The
    /// clients share the names, so writes also meet deletions and indices that were made again.
    async fn delete_an_index(&mut self, step: u64) {
        let index = format!("scratch-{}", step % 2);
        let request = format!("PUT /{index}/_create/{step}? {{}}");
        let Told::Definite(created) = self.send(&request, &[]).await else { return };
        if created["result"] != "created" {
            return self.surprise(&request, &created);
        }
        self.roam();
        let Told::Definite(deleted) = self.send(&format!("DELETE /{index}?"), &[]).await else {
            return;
        };
        for node in (0..self.nodes.0.len()).filter(|_| deleted["acknowledged"] == true) {
            self.node = node;
            if let Told::Definite(json) =
                self.send(&format!("GET /{index}/_doc/{step}?"), &[]).await
                && json["found"] == true
            {
                self.surprise("a read of a deleted index", &json);
            }
        }
    }

    /// Sends a request whose path has a `?`, with the timeout added.
    pub(super) async fn send(&mut self, request: &str, headers: &[(&str, &str)]) -> Told {
        let request = request.replacen('?', &format!("?timeout={}ms&", self.pace.timeout_ms), 1);
        let (status, told) = match self.nodes.0[self.node].send(&request, headers).await {
            Ok(Answer { status, json, .. }) => (status, classify(status, json)),
            Err(Silence::NotSent(_)) => {
                self.roam();
                return Told::Refused;
            }
            Err(Silence::Lost(_)) => (0, Told::Unknown),
        };
        *self.history.record().statuses.entry(status).or_default() += 1;
        if let Told::Definite(json) = &told
            && !request.contains("replication=async")
        {
            self.history.note_acknowledged(json);
        }
        told
    }

    fn fate(&self, request: &str, told: Told) -> Fate {
        match told {
            Told::Definite(json) => match json["_version"].as_u64() {
                Some(version) => Fate::Acknowledged { version },
                None => {
                    self.surprise(request, &json);
                    Fate::Unknown
                }
            },
            Told::Refused => Fate::Refused,
            Told::Unknown => Fate::Unknown,
        }
    }

    fn with_ledger(&self, index: &str, id: &str, change: impl FnOnce(&mut ledger::History)) {
        change(self.history.record().ledgers.entry(format!("/{index}/_doc/{id}")).or_default());
    }

    pub(super) fn surprise(&self, request: &str, json: &Value) {
        self.history.record().surprises.push(format!("{request} -> {json}"));
    }

    pub(super) fn roam(&mut self) {
        self.node = self.rng.random_range(0..self.nodes.0.len());
    }
}

fn classify(status: u16, json: Value) -> Told {
    match status {
        429 | 503 => Told::Refused,
        500 => Told::Unknown,
        _ => Told::Definite(json),
    }
}

fn appending(entry: u64) -> Value {
    let script =
        json!({ "source": "ctx._source.entries.add(params.entry)", "params": { "entry": entry } });
    json!({ "script": script, "upsert": { "entries": [entry] } })
}
