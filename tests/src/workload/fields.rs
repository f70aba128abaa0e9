//! Checks that all shards agree on the type of an inferred field.
//!
//! Clients race to write values of different types to fields that no mapping declares. At the end,
//! every acknowledged value must be compatible with its field's final type and be found by a
//! search, and every rejected value must be incompatible with that type.

use std::collections::BTreeMap;

use rand::seq::IndexedRandom;
use serde_json::{Value, json};

use super::client::Completion;
use super::{History, WorkloadClient, is_complete};
use crate::http::NodeClients;

/// The number of steps after which the clients move on to a new field.
const STEPS_PER_FIELD: u64 = 100;
/// Long runs reuse field names, to stay below an index's limit on fields.
const MAX_FIELDS: u64 = 200;

/// The writes that got a definite response, by index and field.
pub(super) type FieldHistory = BTreeMap<(String, String), Vec<FieldWrite>>;

#[derive(Clone, Debug)]
pub(super) struct FieldWrite {
    id: String,
    value: Value,
    is_acknowledged: bool,
}

impl WorkloadClient {
    pub(super) async fn write_field(&mut self, index: &str, step: u64) {
        let values = [json!(7), json!(7), json!(7.5), json!(true), json!("seven")];
        let value = values.choose(&mut self.rng).expect("there are values").clone();
        let (id, field) = (format!("f{step}"), format!("f{}", step / STEPS_PER_FIELD % MAX_FIELDS));
        let request = format!("PUT /{index}/_doc/{id}? {}", json!({ &field: value }));
        let Completion::Definite(json) = self.send(&request, &[]).await else { return };
        let is_acknowledged = json["result"] == "created";
        if !is_acknowledged && json["error"]["type"] != "mapper_parsing_exception" {
            return self.record_anomaly(&request, &json);
        }
        let write = FieldWrite { id, value, is_acknowledged };
        self.history.record().fields.entry((index.into(), field)).or_default().push(write);
    }
}

/// Checks each write against its field's final type, and searches for the acknowledged values.
pub(super) async fn final_read(history: &History, nodes: &mut NodeClients) {
    let fields = history.record().fields.clone();
    for ((index, field), writes) in fields {
        let mapping =
            nodes.retry_until(&format!("GET /{index}/_mapping?timeout=2s"), is_complete).await;
        let field_type = mapping.json[&index]["mappings"]["properties"][&field]["type"].clone();
        history.count_coverage("inferred fields widened", u64::from(field_type == "double"));
        let rejected = writes.iter().filter(|write| !write.is_acknowledged).count();
        history.count_coverage("values rejected by an inferred field", rejected as u64);

        for FieldWrite { id, value, is_acknowledged } in &writes {
            if is_compatible(value, &field_type) != *is_acknowledged {
                let outcome = if *is_acknowledged { "acknowledged" } else { "rejected" };
                let anomaly =
                    format!("{value} in {index}/{id} was {outcome}, but {field} is {field_type}");
                history.record().anomalies.push(anomaly);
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
            let response = nodes.retry_until(&request, |it| it.status < 429).await;
            if response.json["count"] != ids.len() {
                history.record().anomalies.push(format!("{request} -> {}", response.text));
            }
        }
    }
}

fn is_compatible(value: &Value, field_type: &Value) -> bool {
    match field_type.as_str() {
        Some("text") => true,
        Some("long") => value.is_i64(),
        Some("float" | "double") => value.is_number(),
        Some("boolean") => value.is_boolean(),
        _ => false,
    }
}
