//! The steps of the list-append workload.

use std::collections::BTreeSet;

use rand::RngExt;
use rand::seq::{IteratorRandom, SliceRandom};
use serde_json::{Map, Value, json};

use super::graph::{ListOp, RecordedTransaction, Status};
use crate::workload::client::{Completion, STEPS_PER_GENERATION, VALUE_SPACING, append_body};
use crate::workload::{WorkloadClient, list_append, path};

pub(super) const ID_PREFIX: &str = "t";
/// The index of each list of a generation.
const INDICES: [&str; 5] = ["docs", "docs", "docs", "docs", "brief"];

/// Appends `params[NAME]` to each document that has such a parameter, and returns the lengths that
/// all the lists had before.
const SCRIPT: &str = "def lengths = [:]; \
    for (name in params.names) { \
        def document = ctx[name]; \
        lengths[name] = document._source == null ? 0 : document._source.entries.size(); \
        if (params[name] == null) { continue } \
        if (document._source == null) { document._source = ['entries': []] } \
        document._source.entries.add(params[name]) \
    } \
    return lengths";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct List {
    index: &'static str,
    id: String,
}

impl List {
    fn path(&self) -> String {
        path(self.index, &self.id)
    }

    fn address(&self) -> Value {
        json!({ "_index": self.index, "_id": self.id })
    }
}

/// Returns the list in a document's source.
pub(super) fn entries(source: &Value) -> Vec<u64> {
    list_append::entries(&json!({ "_source": source }))
}

/// Returns the prefix of the lists that are in use at a step, and those lists.
fn generation(step: u64) -> (String, Vec<List>) {
    let prefix = format!("{ID_PREFIX}{}-", step / STEPS_PER_GENERATION);
    let list = |(number, index)| List { index, id: format!("{prefix}{number}") };
    let lists = INDICES.into_iter().enumerate().map(list).collect();
    (prefix, lists)
}

impl WorkloadClient {
    /// May append to a list, and then reads every list. That would show a transaction that is
    /// visible on only one of its shards, or one that has missed the append.
    pub(in crate::workload) async fn bystander_step(&mut self, step: u64) {
        self.switch_node();
        let (_, mut lists) = generation(step);
        lists.shuffle(&mut self.rng);
        if self.rng.random_bool(0.5) {
            self.plain_append(&lists[0], step * VALUE_SPACING).await;
        }
        for list in lists.iter().rev() {
            self.plain_get(list).await;
        }
    }

    pub(super) async fn list_step(&mut self, step: u64) {
        let (generation, all) = generation(step);
        let count = self.rng.random_range(2..=3);
        let mut lists = all.iter().cloned().sample(&mut self.rng, count);
        lists.rotate_left(self.rng.random_range(0..count));
        let entry = step * VALUE_SPACING;

        match self.rng.random_range(0..100) {
            0..28 => self.run_script(&lists, entry, false).await,
            28..37 => self.run_script(&lists, entry, true).await,
            37..65 => self.atomic_bulk(&lists, entry, step).await,
            65..78 => self.read_together(&lists).await,
            78..88 => self.plain_append(&lists[0], entry).await,
            _ => self.search_lists(&generation, all).await,
        }
    }

    /// Reads some lists in a script, and appends to some of them. With an idempotency key, sends
    /// the request up to three times.
    async fn run_script(&mut self, lists: &[List], entry: u64, has_key: bool) {
        // The record of a key lies beside the first document, and `brief` soon forgets its keys.
        let mut lists = lists.to_vec();
        lists.sort_by_key(|list| list.index != "docs");
        let names: Vec<String> = (0..lists.len()).map(|it| format!("d{it}")).collect();
        let mut params = json!({ "names": names });
        let mut appends = Vec::new();
        for (position, list) in lists.iter().enumerate() {
            if self.rng.random_bool(0.6) || (has_key && position == 0) {
                params[&names[position]] = (entry + position as u64).into();
                appends.push(ListOp::Append(list.path(), entry + position as u64));
            }
        }
        let documents: Map<_, _> =
            names.iter().cloned().zip(lists.iter().map(List::address)).collect();
        let body =
            json!({ "documents": documents, "script": { "source": SCRIPT, "params": params } });
        let request = format!("POST /_transaction? {body}");

        let key = entry.to_string();
        let headers = Vec::from_iter(has_key.then_some(("idempotency-key", &*key)));
        let mut recorded = self.start_transaction(appends);
        let mut first_response = None;
        for _ in 0..if has_key { 3 } else { 1 } {
            match (self.send(&request, &headers).await, &first_response) {
                (Completion::Definite(json), None) if json["result"].is_object() => {
                    let length =
                        |name: &String| json["result"][name].as_u64().unwrap_or(u64::MAX) as usize;
                    let reads = lists
                        .iter()
                        .zip(&names)
                        .map(|(it, name)| ListOp::Read(it.path(), length(name)));
                    recorded.ops.extend(reads);
                    recorded.status = Status::Succeeded;
                    recorded.end = self.history.logical_time();
                    self.history.count_coverage("transaction scripts", 1);
                    first_response = Some(json);
                }
                (Completion::Definite(json), Some(first)) if json == *first => {
                    self.history.count_coverage("transactions repeated under their key", 1);
                }
                (Completion::Definite(json), _) => self.record_anomaly(&request, &json),
                (Completion::Unknown, None) => recorded.status = Status::Unknown,
                (Completion::Unknown | Completion::Rejected, _) => {}
            }
            if has_key {
                self.switch_node();
            }
        }
        self.record_transaction(recorded);
    }

    /// Appends to some lists in an atomic bulk. Some bulks append to one list twice, write to an
    /// index that other clients keep deleting, or end with a check that may fail.
    async fn atomic_bulk(&mut self, lists: &[List], entry: u64, step: u64) {
        let checked = self.rng.random_bool(0.4).then(|| &lists[0]);
        let mut written: Vec<&List> = lists.iter().filter(|it| Some(*it) != checked).collect();
        written.extend(self.rng.random_bool(0.2).then_some(written[0]));

        let mut request = "POST /_bulk?atomic=true ".to_owned();
        let mut appends = Vec::new();
        for (list, entry) in written.iter().zip(entry..) {
            request +=
                &format!("{}\n{}\n", json!({ "update": list.address() }), append_body(entry));
            appends.push(ListOp::Append(list.path(), entry));
        }
        let mut expected_length = 0;
        if let Some(list) = checked {
            let mut check = list.address();
            expected_length = self.history.record().appends.longest_length(&list.path());
            match expected_length {
                0 => check["exists"] = false.into(),
                length => check["version"] = length.into(),
            }
            request += &format!("{}\n", json!({ "check": check }));
        }
        if self.rng.random_bool(0.1) {
            let address = json!({ "_index": format!("scratch-{}", step % 2), "_id": step });
            request += &format!("{}\n{{}}\n", json!({ "index": address }));
        }

        let mut recorded = self.start_transaction(appends);
        let completion = self.send(&request, &[]).await;
        recorded.end = self.history.logical_time();
        let read_checked = |length| checked.map(|list| ListOp::Read(list.path(), length));
        match completion {
            Completion::Definite(json) if json["errors"] == false => {
                // Each append creates one version, so the first shows how long the list was.
                let mut seen = BTreeSet::new();
                for (position, list) in
                    written.iter().enumerate().filter(|(_, it)| seen.insert(**it))
                {
                    let version = json["items"][position]["update"]["_version"].as_u64();
                    recorded
                        .ops
                        .push(ListOp::Read(list.path(), version.unwrap_or(u64::MAX) as usize - 1));
                }
                recorded.ops.extend(read_checked(expected_length));
                recorded.status = Status::Succeeded;
                self.history.count_coverage("atomic bulks", 1);
            }
            Completion::Definite(json)
                if json["status"] == 409 && json["error"]["item"] == written.len() =>
            {
                let length = json["error"]["current_version"].as_u64().unwrap_or(0) as usize;
                if length == expected_length {
                    self.record_anomaly(&request, &json);
                }
                recorded.ops.extend(read_checked(length));
                self.history.count_coverage("atomic bulks rejected by a check", 1);
            }
            Completion::Definite(json) => self.record_anomaly(&request, &json),
            Completion::Unknown => recorded.status = Status::Unknown,
            Completion::Rejected => {}
        }
        self.record_transaction(recorded);
    }

    async fn read_together(&mut self, lists: &[List]) {
        let documents: Map<_, _> = lists.iter().map(|it| (it.id.clone(), it.address())).collect();
        let request = format!("POST /_transaction? {}", json!({ "documents": documents }));
        let found =
            |json: &Value| lists.iter().map(|it| json["documents"][&it.id].clone()).collect();
        self.read(&request, lists, found).await;
    }

    async fn plain_get(&mut self, list: &List) {
        self.read(&format!("GET {}?", list.path()), std::slice::from_ref(list), |it| {
            vec![it.clone()]
        })
        .await;
    }

    /// Sends a read of `lists`. `found` extracts the result of a get for each from the response.
    async fn read(&mut self, request: &str, lists: &[List], found: impl Fn(&Value) -> Vec<Value>) {
        let mut recorded = self.start_transaction(Vec::new());
        let Completion::Definite(json) = self.send(request, &[]).await else { return };
        recorded.end = self.history.logical_time();
        recorded.status = Status::Succeeded;
        for (list, found) in lists.iter().zip(found(&json)) {
            if !found["found"].is_boolean() {
                return self.record_anomaly(request, &json);
            }
            let length =
                self.history.record().appends.observe(&list.path(), list_append::entries(&found));
            recorded.ops.push(ListOp::Read(list.path(), length));
        }
        self.record_transaction(recorded);
    }

    async fn plain_append(&mut self, list: &List, entry: u64) {
        let request = format!("POST /{}/_update/{}? {}", list.index, list.id, append_body(entry));
        let mut recorded = self.start_transaction(vec![ListOp::Append(list.path(), entry)]);
        let completion = self.send(&request, &[]).await;
        recorded.end = self.history.logical_time();
        match completion {
            Completion::Definite(json) if let Some(version) = json["_version"].as_u64() => {
                recorded.ops.push(ListOp::Read(list.path(), version as usize - 1));
                recorded.status = Status::Succeeded;
            }
            Completion::Definite(json) => self.record_anomaly(&request, &json),
            Completion::Unknown => recorded.status = Status::Unknown,
            Completion::Rejected => {}
        }
        self.record_transaction(recorded);
    }

    /// Searches both indices for all the lists of a generation.
    async fn search_lists(&mut self, generation: &str, lists: Vec<List>) {
        let ids: Vec<&String> = lists.iter().map(|list| &list.id).collect();
        let request = format!(
            "POST /docs,brief/_search? {}",
            json!({ "query": { "ids": { "values": ids } } })
        );
        let start = self.history.logical_time();
        let Some(hits) = self.search_hits(&request).await.map(|mut it| it["hits"]["hits"].take())
        else {
            return;
        };
        let found = hits.as_array().into_iter().flatten().map(|hit| {
            let [index, id] =
                ["_index", "_id"].map(|field| hit[field].as_str().unwrap_or_default());
            (path(index, id), list_append::entries(hit))
        });
        self.history.record().appends.record_snapshot(
            start,
            &format!("/_doc/{generation}"),
            found.collect(),
        );
        self.history.count_coverage("searches of transactions' lists", 1);
    }

    /// Returns the record of a transaction that starts now. It counts as rejected until a response
    /// says otherwise.
    fn start_transaction(&self, ops: Vec<ListOp>) -> RecordedTransaction {
        RecordedTransaction {
            start: self.history.logical_time(),
            end: i64::MAX,
            status: Status::Rejected,
            ops,
        }
    }

    fn record_transaction(&self, recorded: RecordedTransaction) {
        self.history.record().appends.transactions.push(recorded);
    }
}
