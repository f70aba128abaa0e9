//! Renders tasks in the format of Elasticsearch's task API.

use pawl_cluster::Catalog;
use serde_json::{Map, Value, json};

use super::record::TaskRecord;

#[derive(Clone, Copy, Debug)]
pub(super) enum GroupBy {
    Nodes,
    Parents,
    None,
}

/// Renders the response to `GET /_tasks/{id}`. Unless `includes_errors` is set, errors are reduced
/// to their type, and failures to their status.
pub(super) fn result(record: &TaskRecord, includes_errors: bool) -> Value {
    let mut body = json!({ "completed": record.outcome.is_some(), "task": info(record, true) });
    if let Some(outcome) = &record.outcome {
        for (name, value) in [("response", &outcome.response), ("error", &outcome.error)] {
            if let Some(value) = value {
                body[name] = value.clone();
            }
        }
    }
    if !includes_errors {
        if let Some(error) = body.get_mut("error") {
            *error = json!({ "type": error["type"], "reason": "only the task's owner may see it" });
        }
        let failures = body.pointer_mut("/response/failures").and_then(Value::as_array_mut);
        failures.into_iter().flatten().for_each(|it| *it = json!({ "status": it["status"] }));
    }
    body
}

pub(super) fn listing(
    catalog: &Catalog,
    records: &[TaskRecord],
    group_by: GroupBy,
    is_detailed: bool,
) -> Value {
    let tasks = records.iter().map(|record| (record.id, info(record, is_detailed)));
    match group_by {
        GroupBy::None => json!({ "tasks": tasks.map(|(_, task)| task).collect::<Value>() }),
        GroupBy::Parents => {
            json!({ "tasks": tasks.map(|(id, task)| (id.to_string(), task)).collect::<Value>() })
        }
        GroupBy::Nodes => {
            let mut nodes = Map::new();
            for (id, task) in tasks {
                let node = nodes.entry(id.node().to_string()).or_insert_with(|| {
                    let Some(member) = catalog.members.get(&id.node()) else { return json!({}) };
                    let address = &member.info.transport_address;
                    json!({
                        "name": member.info.name,
                        "transport_address": address,
                        "host": crate::address::host(address),
                        "ip": address,
                        "attributes": {},
                    })
                });
                node["tasks"][id.to_string()] = task;
            }
            json!({ "nodes": nodes })
        }
    }
}

fn info(record: &TaskRecord, is_detailed: bool) -> Value {
    let headers: Map<_, _> =
        record.opaque_id.iter().map(|id| ("X-Opaque-Id".into(), id.as_str().into())).collect();
    let mut info = json!({
        "node": record.id.node().to_string(),
        "id": record.id.number,
        "type": "transport",
        "action": record.action,
        "start_time_in_millis": record.started_ms,
        "running_time_in_nanos": record.running_ms.saturating_mul(1_000_000),
        "cancellable": true,
        "cancelled": record.is_cancelled,
        "headers": headers,
    });
    if is_detailed {
        info["status"] = record.status.clone();
        info["description"] = record.description.as_str().into();
    }
    if record.outcome.is_some() {
        info["completed"] = true.into();
    }
    info
}
