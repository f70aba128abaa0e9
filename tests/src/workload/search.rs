//! Checks that a search index holds exactly the documents that are in the table.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::is_complete;
use crate::http::NodeClients;

const PAGE_SIZE: usize = 500;
const FIELDS: [&str; 4] = ["_version", "_seq_no", "_primary_term", "_source"];

/// Compares every search hit in `index` with a get of the same document, and returns the number of
/// documents. Clients must have stopped writing.
///
/// The `known` ids are compared too, and may include deleted documents. They reveal a document that
/// search has missed altogether.
pub async fn agrees_with_get(
    nodes: &mut NodeClients,
    index: &str,
    mut known: BTreeSet<String>,
) -> Result<usize, String> {
    // A task goes on after its client has given up. So the search must lie between two rounds of
    // gets that agree.
    loop {
        let before = get_all(nodes, index, &known).await;
        let hits = hits(nodes, index).await?;
        if hits.keys().all(|id| known.contains(id)) && before == get_all(nodes, index, &known).await
        {
            return compare(index, &hits, &before).map(|()| hits.len());
        }
        known.extend(hits.into_keys());
    }
}

/// Pages through all the hits of an index, and returns them by id.
pub(super) async fn hits(
    nodes: &mut NodeClients,
    index: &str,
) -> Result<BTreeMap<String, Value>, String> {
    let (mut hits, mut after) = (BTreeMap::<String, Value>::new(), Value::Null);
    // A write whose outcome was unknown can still take effect, so later pages may count more.
    let mut first_total = None;
    let total = loop {
        let body = json!({ "size": PAGE_SIZE, "sort": "_id", "search_after": after, "track_total_hits": true });
        let request =
            format!("POST /{index}/_search?timeout=2s&version&seq_no_primary_term {body}");
        let page = nodes.retry_until(&request, is_complete).await.json["hits"].take();
        let total = first_total.get_or_insert_with(|| page["total"]["value"].clone());
        let Some(found @ [.., last]) = page["hits"].as_array().map(Vec::as_slice) else {
            break total.clone();
        };
        after = last["sort"].clone();
        hits.extend(
            found.iter().map(|hit| (hit["_id"].as_str().unwrap_or("").into(), hit.clone())),
        );
    };
    if total != hits.len() {
        return Err(format!(
            "search counts {total} documents in {index}, but returns {} ids",
            hits.len()
        ));
    }
    Ok(hits)
}

pub(super) async fn compare_with_get(
    nodes: &mut NodeClients,
    index: &str,
    hits: &BTreeMap<String, Value>,
    mut known: BTreeSet<String>,
) -> Result<(), String> {
    known.extend(hits.keys().cloned());
    compare(index, hits, &get_all(nodes, index, &known).await)
}

async fn get_all(
    nodes: &mut NodeClients,
    index: &str,
    ids: &BTreeSet<String>,
) -> BTreeMap<String, Value> {
    let mut documents = BTreeMap::new();
    for ids in Vec::from_iter(ids).chunks(PAGE_SIZE) {
        let request = format!("POST /{index}/_mget?timeout=2s {}", json!({ "ids": ids }));
        let mut response = nodes.retry_until(&request, is_complete).await.json;
        for (position, id) in ids.iter().enumerate() {
            documents.insert((*id).clone(), response["docs"][position].take());
        }
    }
    documents
}

fn compare(
    index: &str,
    hits: &BTreeMap<String, Value>,
    documents: &BTreeMap<String, Value>,
) -> Result<(), String> {
    for (id, got) in documents {
        let found = hits.get(id).unwrap_or(&Value::Null);
        if FIELDS.iter().any(|field| got[field] != found[field]) {
            return Err(format!("a get of {index}/{id} returns {got}, but search returns {found}"));
        }
    }
    Ok(())
}
