//! Updates and deletes by query, while a second client changes the documents that they match.
//!
//! Each [`Round`] has a group of documents of its own and one request by query, so the documents'
//! final state shows exactly what that request did. Half of the requests have an idempotency key,
//! and are sent again through other nodes.

mod round;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rand::RngExt;
use rand::seq::IndexedRandom;
use serde_json::{Value, json};
use tokio::time::sleep;

pub(super) use self::round::Round;
use self::round::{Action, Document, Outcome, Race};
use super::client::Told;
use super::{Client, History, get_all, path};
use crate::http::Nodes;

/// It records whether the document matched, and moves it to a later page of a sort by `rank`.
const SCRIPT: &str = "ctx._source.updates.add(ctx._source.open); ctx._source.rank += 100";
/// How often a request with a key is sent at most.
const SENDS: usize = 4;
const PAUSE_MS: u64 = 1000;
/// The rival's writes are spread over about the time that a request by query takes.
const RIVAL_PAUSE_MS: u64 = 150;

/// Runs one round after another, until `stop` is set.
pub async fn run(mut client: Client, mut rival: Client, stop: Arc<AtomicBool>) {
    for group in 0.. {
        sleep(Duration::from_millis(client.rng.random_range(0..PAUSE_MS))).await;
        if stop.load(Ordering::Relaxed) {
            return;
        }
        let index = if client.rng.random_bool(client.pace.lock_share) { "locks" } else { "docs" };
        let open: Vec<bool> = (0..6).map(|_| client.rng.random_bool(0.7)).collect();
        if !create(&mut client, index, group, &open).await {
            continue;
        }
        let action = if client.rng.random_bool(0.6) { Action::Update } else { Action::Delete };
        let (outcome, races) = tokio::join!(
            request(&mut client, index, group, action),
            race(&mut rival, index, group, open.len())
        );
        let document = |(number, (is_open, race))| Document {
            path: path(index, &id(group, number)),
            is_open,
            race,
            updates: None,
        };
        let documents = open.into_iter().zip(races).enumerate().map(document).collect();
        client.history.record().by_query.push(Round { action, outcome, documents });
    }
}

/// Reads the final state of every round's documents.
pub(super) async fn read_back(history: &History, nodes: &mut Nodes) {
    let mut rounds = std::mem::take(&mut history.record().by_query);
    let paths: Vec<&String> =
        rounds.iter().flat_map(|it| &it.documents).map(|it| &it.path).collect();
    let found = get_all(nodes, &paths).await;
    for (document, found) in rounds.iter_mut().flat_map(|it| &mut it.documents).zip(found) {
        let updates = found["_source"]["updates"].as_array();
        document.updates = updates.map(|all| all.iter().map(|it| *it == true).collect());
    }
    history.record().by_query = rounds;
}

fn id(group: u64, number: usize) -> String {
    format!("q{group}-{number}")
}

/// Returns whether all the documents are known to exist.
async fn create(client: &mut Client, index: &str, group: u64, open: &[bool]) -> bool {
    let item = |(number, is_open)| {
        let action = json!({ "create": { "_id": id(group, number) } });
        let source = json!({ "group": group, "open": is_open, "rank": number, "updates": [] });
        format!("{action}\n{source}\n")
    };
    let lines: String = open.iter().enumerate().map(item).collect();
    client.roam();
    let told = client.send(&format!("POST /{index}/_bulk? {lines}"), &[]).await;
    matches!(told, Told::Definite(json) if json["errors"] == false)
}

async fn request(client: &mut Client, index: &str, group: u64, action: Action) -> Outcome {
    let filter = json!([{ "term": { "group": group } }, { "term": { "open": true } }]);
    let mut body = json!({ "query": { "bool": { "filter": filter } } });
    if client.rng.random() {
        body["sort"] = json!({ "rank": { "unmapped_type": "long" } });
    }
    let (endpoint, counter, case) = match action {
        Action::Update => {
            body["script"] = SCRIPT.into();
            ("_update_by_query", "updated", "documents updated by query")
        }
        Action::Delete => ("_delete_by_query", "deleted", "documents deleted by query"),
    };
    let conflicts =
        *["abort", "proceed", "retry"].choose(&mut client.rng).expect("there are modes");
    let page = client.rng.random_range(1..=4);
    let request =
        format!("POST /{index}/{endpoint}?conflicts={conflicts}&scroll_size={page} {body}");
    let told = match client.rng.random() {
        true => send_with_key(client, &request, &format!("round-{group}")).await,
        false => client.send(&request, &[]).await,
    };
    let json = match told {
        Told::Definite(json) => json,
        Told::Refused => return Outcome::Refused,
        Told::Unknown => {
            client.history.count("requests by query with an unknown outcome", 1);
            return Outcome::Unknown;
        }
    };
    let Some(written) = json[counter].as_u64() else {
        client.surprise(&request, &json);
        return Outcome::Unknown;
    };
    let number = |value: &Value| value.as_u64().unwrap_or(0);
    let skipped = number(&json["version_conflicts"]);
    client.history.count(case, written);
    client
        .history
        .count("conflicts in requests by query", skipped + number(&json["retries"]["bulk"]));
    match json["failures"].as_array().is_some_and(Vec::is_empty) {
        true => Outcome::Finished { written, skipped },
        false => Outcome::Aborted { written },
    }
}

/// Sends a request until it is answered, and sometimes again after that.
async fn send_with_key(client: &mut Client, request: &str, key: &str) -> Told {
    let mut known = Told::Refused;
    let mut may_be_in_flight = false;
    for _ in 0..SENDS {
        match client.send(request, &[("idempotency-key", key)]).await {
            Told::Refused => {}
            // A request that failed and changed nothing does not use up its key.
            Told::Definite(json) if has_failed_without_effect(&json) => {
                return if may_be_in_flight { Told::Unknown } else { Told::Definite(json) };
            }
            Told::Definite(json) => {
                if !matches!(known, Told::Refused) {
                    client.history.count("repeated requests by query that were answered", 1);
                }
                known = Told::Definite(json);
                if client.rng.random() {
                    break;
                }
            }
            Told::Unknown if matches!(known, Told::Definite(_)) => {}
            Told::Unknown => (known, may_be_in_flight) = (Told::Unknown, true),
        }
        client.roam();
    }
    known
}

fn has_failed_without_effect(answer: &Value) -> bool {
    let wrote = |counter| answer[counter].as_u64().is_some_and(|count| count > 0);
    answer["failures"][0].is_object() && !wrote("updated") && !wrote("deleted")
}

/// Changes some documents, in such a way that some of them no longer match.
async fn race(rival: &mut Client, index: &str, group: u64, documents: usize) -> Vec<Race> {
    let mut races = vec![Race::None; documents];
    for number in rand::seq::index::sample(&mut rival.rng, documents, 3) {
        sleep(Duration::from_millis(rival.rng.random_range(0..RIVAL_PAUSE_MS))).await;
        let closes = rival.rng.random();
        let change = if closes { json!({ "open": false }) } else { json!({ "touched": true }) };
        let request =
            format!("POST /{index}/_update/{}? {}", id(group, number), json!({ "doc": change }));
        rival.roam();
        races[number] = match (rival.send(&request, &[]).await, closes) {
            (Told::Refused, _) => Race::None,
            (_, false) => Race::Touched,
            (Told::Definite(json), true) if json["result"].is_string() => Race::Closed,
            (_, true) => Race::MaybeClosed,
        };
    }
    races
}
