//! The requests that restore a backup, and the check that a cluster then holds exactly its content.

use std::collections::BTreeMap;

use bytes::Bytes;
use pawl_proto::{Deletion, Document, EndRestore, IdempotencyRecord, Stamp, Term, row};
use prost::Message;
use serde_json::{Value, json};

use super::{Backup, INDICES, PartitionDump, RowKey, send, source, take};
use crate::http::{HttpResponse, NoResponse, NodeClients};
use crate::workload::{History, search};

/// Restores `backup` into an empty cluster, and returns the number of attempts. After any failure
/// it starts again from the beginning, as the manual tells an operator to.
pub async fn restore(nodes: &mut NodeClients, backup: &Backup) -> u64 {
    let mut may_have_ended = false;
    for attempt in 1.. {
        let started = match send_once(nodes, "PUT", "/_restore", &backup.metadata).await {
            Some(HttpResponse { status: 200, json, .. }) => json,
            // The cluster has indices, so the previous attempt finished after all.
            Some(it) if may_have_ended && it.text.contains("without indices") => {
                return attempt - 1;
            }
            _ => continue,
        };
        if write_pages(nodes, backup, &started).await.is_none() {
            continue;
        }

        let first_term = Term(started["first_term"].as_u64().expect("a restore has a first term"));
        let end = EndRestore {
            first_term,
            accounts: backup.metadata.accounts.clone(),
            ..EndRestore::default()
        };
        if send_once(nodes, "POST", "/_restore", &end).await.is_some_and(|it| it.status == 200) {
            return attempt;
        }
        may_have_ended = true;
    }
    unreachable!("the range of attempts is unbounded")
}

async fn write_pages(nodes: &mut NodeClients, backup: &Backup, started: &Value) -> Option<()> {
    for partition in &backup.partitions {
        let path =
            format!("/_restore/{}/{}", started["ids"][&partition.index].as_str()?, partition.name);
        for page in &partition.pages {
            send_once(nodes, "POST", &path, page).await.filter(|it| it.status == 200)?;
        }
    }
    Some(())
}

/// Sends a request, and retries it only while it is known to have had no effect.
async fn send_once(
    nodes: &mut NodeClients,
    method: &str,
    path: &str,
    body: &impl Message,
) -> Option<HttpResponse> {
    loop {
        match send(nodes, method, path, body).await {
            Ok(HttpResponse { status: 429 | 503, .. }) | Err(NoResponse::NotSent(_)) => {}
            result => return result.ok(),
        }
    }
}

/// Compares a cluster with the backup that it was restored from, and returns its number of
/// documents.
pub async fn check_restored(nodes: &mut NodeClients, backup: &Backup) -> Result<u64, String> {
    // Compare with a second backup, which also exposes tombstones and idempotency keys.
    let history = History::default();
    let second_backup = take::take(nodes, &history, 1 << 20).await;
    history.check().map_err(|error| error.to_string())?;
    let [expected, actual] = [backup, &second_backup].map(contents);

    // The timer of a lock document starts again in the new cluster, and may have ended since.
    let has_timer = |index: &str, id: &str| {
        expected
            .keys()
            .any(|(it, _, key)| *it == index && key.0 == row::Kind::Expiry && key.1 == id)
    };
    let has_expired = |(index, partition, key): &(&str, &str, RowKey)| {
        let document =
            actual.get(&(*index, *partition, (row::Kind::Document, key.1.clone(), None)));
        let document = document.and_then(|value| Document::decode(value.clone()).ok());
        has_timer(index, &key.1) && document.is_some_and(|it| it.deletion.is_some())
    };
    let differs = |key: &&_| expected.get(*key) != actual.get(*key) && !has_expired(key);
    if let Some(key) = expected.keys().chain(actual.keys()).find(differs) {
        let [expected, actual] = [expected.get(key), actual.get(key)];
        return Err(format!(
            "{key:?} is {expected:?} in the backup, but was restored as {actual:?}"
        ));
    }

    // Compare with what clients see through search and get.
    let mut total = 0;
    for index in INDICES {
        let partitions = backup.partitions.iter().filter(|partition| partition.index == index);
        let live = partitions
            .flat_map(PartitionDump::documents)
            .filter(|(id, it)| it.source.is_some() && !has_timer(index, id));
        let expected: BTreeMap<_, _> =
            live.map(|(id, it)| (id, json!([it.version.0, source(&it)]))).collect();
        let mut hits = search::hits(nodes, index).await?;
        hits.retain(|id, _| !has_timer(index, id));
        let actual: BTreeMap<_, _> = hits
            .iter()
            .map(|(id, hit)| (id.clone(), json!([hit["_version"], hit["_source"]])))
            .collect();
        if actual != expected {
            return Err(format!(
                "the backup has {expected:?} in {index}, but search returns {actual:?}"
            ));
        }
        search::compare_with_get(nodes, index, &hits, expected.into_keys().collect()).await?;
        total += hits.len() as u64;
    }
    Ok(total)
}

/// Returns every row by index, partition and key. Stamps and times are cleared, because a restore
/// replaces them.
fn contents(backup: &Backup) -> BTreeMap<(&str, &str, RowKey), Bytes> {
    let mut contents = BTreeMap::new();
    for partition in &backup.partitions {
        for (key, mut value) in partition.rows() {
            if key.0 == row::Kind::Document {
                let document = Document::decode(value).expect("a document decodes");
                let deletion = document.deletion.map(|it| Deletion { at_ms: 0, ..it });
                value = Document { stamp: Stamp::default(), deletion, ..document }
                    .encode_to_vec()
                    .into();
            } else if key.0 == row::Kind::IdempotencyRecord {
                let idempotency_record =
                    IdempotencyRecord::decode(value).expect("an idempotency record decodes");
                value = IdempotencyRecord { at_ms: 0, ..idempotency_record }.encode_to_vec().into();
            }
            contents.insert((partition.index.as_str(), partition.name.as_str(), key), value);
        }
    }
    contents
}
