//! Updates and deletes by query, while a second client changes the matching documents.
//!
//! A request by query finds its matches with a search and writes them afterwards, so a document can
//! stop matching in between, and a failover can interrupt the request at any point. Each *trial*
//! creates a new group of documents and sends one request by query, so the documents' final state
//! shows exactly what that request did. The checkers (`trial.rs`) require that:
//!
//! - a document is written at most once, and only while it matches;
//! - no match is missed;
//! - the counts in the response are exact.
//!
//! Half of the requests have an idempotency key, and are resent through other nodes.

mod trial;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rand::RngExt;
use rand::seq::IndexedRandom;
use serde_json::{Value, json};
use tokio::time::sleep;

pub(super) use self::trial::ByQueryTrial;
use self::trial::{ByQueryAction, ByQueryOutcome, ConcurrentWrite, TrialDocument};
use super::client::Completion;
use super::{History, WorkloadClient, get_all, path};
use crate::http::NodeClients;

/// The update script. It records whether the document matched when the script ran. It also moves
/// the document to a later page of a sort by `rank`, where a faulty scan would find it again.
const SCRIPT: &str = "ctx._source.updates.add(ctx._source.open); ctx._source.rank += 100";
/// The maximum number of times that a request with an idempotency key is sent.
const MAX_ATTEMPTS: usize = 4;
const MAX_PAUSE_MS: u64 = 1000;
/// Spreads the concurrent writes over about the time that a request by query takes.
const MAX_WRITER_PAUSE_MS: u64 = 150;

/// Runs one trial after another until `stop` is set. `client` sends the requests by query, and
/// `writer` the concurrent writes.
pub async fn run(mut client: WorkloadClient, mut writer: WorkloadClient, stop: Arc<AtomicBool>) {
    for group in 0.. {
        sleep(Duration::from_millis(client.rng.random_range(0..MAX_PAUSE_MS))).await;
        if stop.load(Ordering::Relaxed) {
            return;
        }

        let index = if client.rng.random_bool(client.options.lock_document_ratio) {
            "locks"
        } else {
            "docs"
        };
        let open: Vec<bool> = (0..6).map(|_| client.rng.random_bool(0.7)).collect();
        if !create(&mut client, index, group, &open).await {
            continue;
        }
        let action =
            if client.rng.random_bool(0.6) { ByQueryAction::Update } else { ByQueryAction::Delete };
        let (outcome, concurrent_writes) = tokio::join!(
            request(&mut client, index, group, action),
            write_concurrently(&mut writer, index, group, open.len())
        );

        let document = |(number, (is_open, concurrent_write))| TrialDocument {
            path: path(index, &id(group, number)),
            is_open,
            concurrent_write,
            updates: None,
        };
        let documents = open.into_iter().zip(concurrent_writes).enumerate().map(document).collect();
        client.history.record().by_query.push(ByQueryTrial { action, outcome, documents });
    }
}

/// Reads the final state of every trial's documents.
pub(super) async fn final_read(history: &History, nodes: &mut NodeClients) {
    let mut trials = std::mem::take(&mut history.record().by_query);
    let paths: Vec<&String> =
        trials.iter().flat_map(|it| &it.documents).map(|it| &it.path).collect();
    let found = get_all(nodes, &paths).await;
    for (document, found) in trials.iter_mut().flat_map(|it| &mut it.documents).zip(found) {
        let updates = found["_source"]["updates"].as_array();
        document.updates = updates.map(|all| all.iter().map(|it| *it == true).collect());
    }
    history.record().by_query = trials;
}

fn id(group: u64, number: usize) -> String {
    format!("q{group}-{number}")
}

/// Creates a trial's documents, and returns whether all of them are known to exist.
async fn create(client: &mut WorkloadClient, index: &str, group: u64, open: &[bool]) -> bool {
    let item = |(number, is_open)| {
        let action = json!({ "create": { "_id": id(group, number) } });
        let source = json!({ "group": group, "open": is_open, "rank": number, "updates": [] });
        format!("{action}\n{source}\n")
    };
    let lines: String = open.iter().enumerate().map(item).collect();
    client.switch_node();
    let completion = client.send(&format!("POST /{index}/_bulk? {lines}"), &[]).await;
    matches!(completion, Completion::Definite(json) if json["errors"] == false)
}

/// Sends a trial's request by query, with random options, and returns its outcome.
async fn request(
    client: &mut WorkloadClient,
    index: &str,
    group: u64,
    action: ByQueryAction,
) -> ByQueryOutcome {
    let filter = json!([{ "term": { "group": group } }, { "term": { "open": true } }]);
    let mut body = json!({ "query": { "bool": { "filter": filter } } });
    if client.rng.random() {
        body["sort"] = json!({ "rank": { "unmapped_type": "long" } });
    }
    let (endpoint, counter, case) = match action {
        ByQueryAction::Update => {
            body["script"] = SCRIPT.into();
            ("_update_by_query", "updated", "documents updated by query")
        }
        ByQueryAction::Delete => ("_delete_by_query", "deleted", "documents deleted by query"),
    };
    let conflicts =
        *["abort", "proceed", "retry"].choose(&mut client.rng).expect("there are modes");
    let page = client.rng.random_range(1..=4);
    let request =
        format!("POST /{index}/{endpoint}?conflicts={conflicts}&scroll_size={page} {body}");

    let completion = match client.rng.random() {
        true => send_with_key(client, &request, &format!("round-{group}")).await,
        false => client.send(&request, &[]).await,
    };
    let json = match completion {
        Completion::Definite(json) => json,
        Completion::Rejected => return ByQueryOutcome::Rejected,
        Completion::Unknown => {
            client.history.count_coverage("requests by query with an unknown outcome", 1);
            return ByQueryOutcome::Unknown;
        }
    };
    let Some(written) = json[counter].as_u64() else {
        client.record_anomaly(&request, &json);
        return ByQueryOutcome::Unknown;
    };

    let number = |value: &Value| value.as_u64().unwrap_or(0);
    let skipped = number(&json["version_conflicts"]);
    client.history.count_coverage(case, written);
    client.history.count_coverage(
        "conflicts in requests by query",
        skipped + number(&json["retries"]["bulk"]),
    );
    match json["failures"].as_array().is_some_and(Vec::is_empty) {
        true => ByQueryOutcome::Finished { written, skipped },
        false => ByQueryOutcome::Aborted { written },
    }
}

/// Resends a request with an idempotency key until it gets a definite response, and sometimes again
/// after that. Returns the most informative completion.
async fn send_with_key(client: &mut WorkloadClient, request: &str, key: &str) -> Completion {
    let mut best_completion = Completion::Rejected;
    let mut may_be_in_flight = false;
    for _ in 0..MAX_ATTEMPTS {
        match client.send(request, &[("idempotency-key", key)]).await {
            Completion::Rejected => {}
            // A request that failed without changing anything does not consume its key. So an
            // earlier attempt that is still in flight may yet run.
            Completion::Definite(json) if has_failed_without_effect(&json) => {
                return if may_be_in_flight {
                    Completion::Unknown
                } else {
                    Completion::Definite(json)
                };
            }
            Completion::Definite(json) => {
                if !matches!(best_completion, Completion::Rejected) {
                    client
                        .history
                        .count_coverage("resent requests by query that got a response", 1);
                }
                best_completion = Completion::Definite(json);
                if client.rng.random() {
                    break;
                }
            }
            Completion::Unknown if matches!(best_completion, Completion::Definite(_)) => {}
            Completion::Unknown => {
                (best_completion, may_be_in_flight) = (Completion::Unknown, true)
            }
        }
        client.switch_node();
    }
    best_completion
}

fn has_failed_without_effect(response: &Value) -> bool {
    let wrote = |counter| response[counter].as_u64().is_some_and(|count| count > 0);
    response["failures"][0].is_object() && !wrote("updated") && !wrote("deleted")
}

/// Updates three of a trial's documents. About half of the updates make the document stop matching.
async fn write_concurrently(
    writer: &mut WorkloadClient,
    index: &str,
    group: u64,
    documents: usize,
) -> Vec<ConcurrentWrite> {
    let mut concurrent_writes = vec![ConcurrentWrite::None; documents];
    for number in rand::seq::index::sample(&mut writer.rng, documents, 3) {
        sleep(Duration::from_millis(writer.rng.random_range(0..MAX_WRITER_PAUSE_MS))).await;
        let closes = writer.rng.random();
        let change = if closes { json!({ "open": false }) } else { json!({ "touched": true }) };
        let request =
            format!("POST /{index}/_update/{}? {}", id(group, number), json!({ "doc": change }));
        writer.switch_node();
        concurrent_writes[number] = match (writer.send(&request, &[]).await, closes) {
            (Completion::Rejected, _) => ConcurrentWrite::None,
            (_, false) => ConcurrentWrite::Touched,
            (Completion::Definite(json), true) if json["result"].is_string() => {
                ConcurrentWrite::Closed
            }
            (_, true) => ConcurrentWrite::MaybeClosed,
        };
    }
    concurrent_writes
}
