//! Writes values of different kinds to fields that no mapping declares, and checks at the end that
//! each field has one type: every acknowledged value is found, and every refused one does not fit.

use std::collections::BTreeMap;

use rand::seq::IndexedRandom;
use serde_json::{Value, json};

use super::client::Told;
use super::{Client, History, is_whole};
use crate::http::Nodes;

/// Steps after which the clients move on to a new field.
const STEPS_PER_FIELD: u64 = 100;
/// Long runs use the fields again, so that they stay below the limit of an index.
const FIELDS: u64 = 200;

/// The writes that got a definite answer, by index and field.
pub(super) type Record = BTreeMap<(String, String), Vec<Write>>;

#[derive(Clone, Debug)]
pub(super) struct Write {
    id: String,
    value: Value,
    is_acknowledged: bool,
}

impl Client {
    pub(super) async fn write_field(&mut self, index: &str, step: u64) {
        let values = [json!(7), json!(7), json!(7.5), json!(true), json!("seven")];
        let value = values.choose(&mut self.rng).expect("there are values").clone();
        let (id, field) = (format!("f{step}"), format!("f{}", step / STEPS_PER_FIELD % FIELDS));
        let request = format!("PUT /{index}/_doc/{id}? {}", json!({ &field: value }));
        let Told::Definite(json) = self.send(&request, &[]).await else { return };
        let is_acknowledged = json["result"] == "created";
        if !is_acknowledged && json["error"]["type"] != "mapper_parsing_exception" {
            return self.surprise(&request, &json);
        }
        let write = Write { id, value, is_acknowledged };
        self.history.record().fields.entry((index.into(), field)).or_default().push(write);
    }
}

/// Holds each write against the field's final type, and searches for its value.
pub(super) async fn read_back(history: &History, nodes: &mut Nodes) {
    let fields = history.record().fields.clone();
    for ((index, field), writes) in fields {
        let mapping = nodes.insist(&format!("GET /{index}/_mapping?timeout=2s"), is_whole).await;
        let kind = mapping.json[&index]["mappings"]["properties"][&field]["type"].clone();
        history.count("inferred fields widened", u64::from(kind == "double"));
        let refused = writes.iter().filter(|write| !write.is_acknowledged).count();
        history.count("values refused by an inferred field", refused as u64);
        for Write { id, value, is_acknowledged } in &writes {
            if fits(value, &kind) != *is_acknowledged {
                let told = if *is_acknowledged { "acknowledged" } else { "refused" };
                let surprise = format!("{value} in {index}/{id} was {told}, and {field} is {kind}");
                history.record().surprises.push(surprise);
            }
        }
        let mut ids_by_value: BTreeMap<String, Vec<&str>> = BTreeMap::new();
        for write in writes.iter().filter(|write| write.is_acknowledged) {
            ids_by_value.entry(write.value.to_string()).or_default().push(&write.id);
        }
        for (value, ids) in ids_by_value {
            let filter = json!([{ "ids": { "values": ids } }, { "match": { &field: value.trim_matches('"') } }]);
            let body = json!({ "query": { "bool": { "filter": filter } } });
            let request = format!("POST /{index}/_count?timeout=2s {body}");
            let answer = nodes.insist(&request, |it| it.status < 429).await;
            if answer.json["count"] != ids.len() {
                history.record().surprises.push(format!("{request} -> {}", answer.text));
            }
        }
    }
}

fn fits(value: &Value, kind: &Value) -> bool {
    match kind.as_str() {
        Some("text") => true,
        Some("long") => value.is_i64(),
        Some("float" | "double") => value.is_number(),
        Some("boolean") => value.is_boolean(),
        _ => false,
    }
}
