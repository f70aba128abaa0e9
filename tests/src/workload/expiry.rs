//! Checks that a document with a ttl expires neither early nor late, and stays gone.
//!
//! Each document has one client, which creates it and then keeps reading, updating and renewing it
//! on random nodes. No update creates it, so after its expiry nothing may bring it back.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rand::RngExt;
use serde_json::{Value, json};

use super::client::Completion;
use super::{History, WorkloadClient, search};
use crate::http::NodeClients;

pub(super) const ID_PREFIX: &str = "expiring-";
const MAX_TTL_MS: u64 = 2000;
const STEPS_PER_DOCUMENT: usize = 20;

/// How far the nodes' idea of the time may be from the truth.
#[derive(Clone, Copy, Debug)]
pub struct ClockAccuracy {
    /// Returns the true Unix time.
    pub now_ms: fn() -> u64,
    /// The error of comparing clocks over the network.
    pub error_ms: u64,
    /// Whether one clock may be far off. A node that knows only one other may then expire late.
    pub has_wrong_clock: bool,
}

/// What a client knows about its document.
#[derive(Debug)]
struct Lifetime {
    /// The document must exist until this time.
    earliest_end_ms: u64,
    /// Or until this one, if a renewal with an unknown outcome takes effect.
    limit_ms: u64,
    is_gone: bool,
}

/// A response, and when its request began and ended.
struct Observation {
    is_found: bool,
    expires_at_ms: Option<u64>,
    start_ms: u64,
    end_ms: u64,
}

impl Lifetime {
    fn observe(&mut self, seen: &Observation, clocks: ClockAccuracy) -> Result<(), String> {
        if !seen.is_found {
            self.is_gone = true;
            let early_ms = self.earliest_end_ms.min(self.limit_ms).saturating_sub(seen.end_ms);
            return if early_ms > clocks.error_ms {
                Err(format!("it expired {early_ms} ms early"))
            } else {
                Ok(())
            };
        }
        if self.is_gone {
            return Err("it came back after it had expired".into());
        }

        // Heartbeats can be held up for as long as a connection may be silent.
        let late_ms = seen.expires_at_ms.map_or(0, |at_ms| seen.start_ms.saturating_sub(at_ms));
        if late_ms > 10 * clocks.error_ms && !clocks.has_wrong_clock {
            return Err(format!("it was returned {late_ms} ms after its expiry"));
        }
        Ok(())
    }
}

/// Follows one document after another through its life, until `stop` is set.
pub async fn run(mut client: WorkloadClient, clocks: ClockAccuracy, stop: Arc<AtomicBool>) {
    while !stop.load(Ordering::Relaxed) {
        let id = format!("{ID_PREFIX}{}", client.history.next_step());
        let ttl_ms = client.rng.random_range(100..MAX_TTL_MS);
        let earliest_end_ms = (clocks.now_ms)() + ttl_ms;
        let request = format!(r#"PUT /brief/_create/{id}?ttl={ttl_ms}ms {{"value":0}}"#);
        let created = client.send(&request, &[]).await;

        // Some documents are left to expire in the background.
        let is_followed =
            matches!(created, Completion::Definite(_)) && client.rng.random_ratio(2, 3);
        let mut lifetime = Lifetime { earliest_end_ms, limit_ms: u64::MAX, is_gone: false };
        let mut steps_left = if is_followed { STEPS_PER_DOCUMENT } else { 0 };
        loop {
            tokio::time::sleep(Duration::from_millis(client.rng.random_range(0..200))).await;
            if steps_left == 0 || stop.load(Ordering::Relaxed) {
                break;
            }
            step(&mut client, &id, &mut lifetime, clocks).await;
            steps_left = if lifetime.is_gone { steps_left.min(4) } else { steps_left } - 1;
        }
    }
}

async fn step(
    client: &mut WorkloadClient,
    id: &str,
    lifetime: &mut Lifetime,
    clocks: ClockAccuracy,
) {
    client.switch_node();
    let start_ms = (clocks.now_ms)();
    let named =
        json!({ "it": { "_index": "brief", "_id": id }, "other": { "_index": "docs", "_id": id } });
    let script = "if (ctx.it._source == null) { return false } ctx.it._source.value++; return true";

    let mut renewed_until_ms = None;
    let request = match client.rng.random_range(0..10) {
        0 => format!(r#"POST /brief/_update/{id}? {{"script":"ctx._source.value++"}}"#),
        1 => {
            let ttl_ms = client.rng.random_range(100..MAX_TTL_MS);
            renewed_until_ms = Some(start_ms + ttl_ms);
            format!(r#"POST /brief/_update/{id}?ttl={ttl_ms}ms {{"doc":{{}}}}"#)
        }
        2 => format!("POST /_transaction? {}", json!({ "documents": named })),
        3 => format!("POST /_transaction? {}", json!({ "documents": named, "script": script })),
        _ => format!("GET /brief/_doc/{id}?"),
    };

    let json = match client.send(&request, &[]).await {
        Completion::Definite(json) => json,
        Completion::Rejected => return,
        Completion::Unknown => {
            // A renewal may shorten the life, and may take effect after later ones.
            lifetime.limit_ms = renewed_until_ms.into_iter().fold(lifetime.limit_ms, u64::min);
            return;
        }
    };
    let read = if json["documents"].is_object() { &json["documents"]["it"] } else { &json };
    let is_found = match (json["result"].as_bool(), read["found"].as_bool(), &json["result"]) {
        (Some(is_found), ..) | (_, Some(is_found), _) => is_found,
        (.., Value::String(_)) => true,
        _ if json["error"]["type"] == "document_missing_exception" => false,
        _ => return client.record_anomaly(&request, &json),
    };

    let expires_at_ms = read["_expires_at"].as_u64();
    if read["found"] == true && expires_at_ms.is_none() {
        client.record_anomaly(&format!("{request}: it has lost its ttl"), &json);
    }
    let was_gone = lifetime.is_gone;
    let seen = Observation { is_found, expires_at_ms, start_ms, end_ms: (clocks.now_ms)() };
    if let Err(violation) = lifetime.observe(&seen, clocks) {
        client.record_anomaly(&format!("{request}: {violation}"), &json);
    }
    lifetime.earliest_end_ms =
        renewed_until_ms.filter(|_| is_found).unwrap_or(lifetime.earliest_end_ms);
    client
        .history
        .count_coverage("expiries seen by a client", (lifetime.is_gone && !was_gone).into());
}

/// Checks that the documents expire without being asked for.
pub async fn final_read(history: &History, nodes: &mut NodeClients, clocks: ClockAccuracy) {
    tokio::time::sleep(Duration::from_millis(MAX_TTL_MS)).await;
    let mut remaining = Vec::new();
    for _ in 0..10 {
        let hits = search::hits(nodes, "brief").await.unwrap_or_default();
        remaining = hits.into_keys().filter(|id| id.starts_with(ID_PREFIX)).collect();
        if remaining.is_empty() || clocks.has_wrong_clock {
            return;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    history.record().anomalies.push(format!("these documents never expired: {remaining:?}"));
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLOCKS: ClockAccuracy =
        ClockAccuracy { now_ms: || 0, error_ms: 10, has_wrong_clock: false };

    fn check(reads: &[(bool, u64)]) -> Result<(), String> {
        let mut lifetime = Lifetime { earliest_end_ms: 1000, limit_ms: u64::MAX, is_gone: false };
        reads.iter().try_for_each(|&(is_found, at_ms)| {
            let seen =
                Observation { is_found, expires_at_ms: Some(1000), start_ms: at_ms, end_ms: at_ms };
            lifetime.observe(&seen, CLOCKS)
        })
    }

    #[test]
    fn an_early_or_late_expiry_and_a_return_are_violations() {
        assert_eq!(check(&[(true, 900), (false, 1001), (false, 1500)]), Ok(()));
        assert!(check(&[(false, 900)]).unwrap_err().contains("early"));
        assert!(check(&[(true, 1500)]).unwrap_err().contains("after its expiry"));
        assert!(check(&[(false, 1001), (true, 1002)]).unwrap_err().contains("came back"));
    }
}
