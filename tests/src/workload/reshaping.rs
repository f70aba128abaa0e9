//! Splits indices and changes their mappings while the other clients run.
//!
//! There is no checker here. Every other checker must hold as if none of this happened.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rand::RngExt;
use serde_json::{Value, json};

use super::WorkloadClient;
use super::client::Completion;

const MAX_PAUSE_MS: u64 = 2000;
const MAX_SHARDS: u64 = 8;

/// Requests splits and remaps until `stop` is set.
pub async fn run(mut client: WorkloadClient, stop: Arc<AtomicBool>) {
    loop {
        tokio::time::sleep(Duration::from_millis(client.rng.random_range(0..MAX_PAUSE_MS))).await;
        if stop.load(Ordering::Relaxed) {
            return;
        }
        client.switch_node();
        match client.rng.random_range(0..10) {
            0..5 => split(&mut client, "docs").await,
            5..7 => split(&mut client, "brief").await,
            _ => remap(&mut client).await,
        }
    }
}

/// Multiplies the shards of an index. A factor of 1 cancels a split that is in progress.
async fn split(client: &mut WorkloadClient, index: &str) {
    let request = format!("GET /{index}/_settings?flat_settings");
    let Completion::Definite(settings) = client.send(&request, &[]).await else { return };
    let current = settings[index]["settings"]["index.number_of_shards"].as_str();
    let Some(current) = current.and_then(|it| it.parse::<u64>().ok()) else {
        return client.record_anomaly(&request, &settings);
    };

    let shards = current * [1, 2, 2, 2, 3, 3][client.rng.random_range(0..6)];
    if shards <= MAX_SHARDS {
        let request = format!("PUT /{index}/_settings? {}", json!({ "number_of_shards": shards }));
        send_change(client, &request, &["is being split", "a multiple of", "to spare"]).await;
    }
}

/// Gives a field of `docs` another type or another sub-field. Every value of it fits them all.
async fn remap(client: &mut WorkloadClient) {
    let kind = if client.rng.random() { "keyword" } else { "text" };
    let fields = json!({ format!("sub{}", client.rng.random_range(0..4)): { "type": "keyword" } });
    let body = json!({ "properties": { "padding": { "type": kind, "fields": fields } } });
    let request = format!("PUT /docs/_mapping?reindex={} {body}", client.rng.random::<bool>());
    send_change(client, &request, &["cannot be changed from type", "still being indexed"]).await;
}

async fn send_change(client: &mut WorkloadClient, request: &str, expected_errors: &[&str]) {
    let Completion::Definite(json) = client.send(request, &[]).await else { return };
    let reason = json["error"]["reason"].as_str().unwrap_or_default();
    if json["acknowledged"] != Value::Null {
        let case =
            if request.contains("_mapping") { "remaps requested" } else { "splits requested" };
        client.history.count_coverage(case, 1);
    } else if !expected_errors.iter().any(|it| reason.contains(it)) {
        client.record_anomaly(request, &json);
    }
}
