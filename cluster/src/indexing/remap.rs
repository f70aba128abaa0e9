//! Builds the search index for a new mapping, while searches use the old one.
//!
//! 1. The catalog gets a [remap](crate::metadata), and the Raft leader asks the primary of every
//!    partition to prepare it.
//! 2. Unless its segments suit the new mapping as they are, the primary starts a *successor*: a
//!    second backlog and indexer for the same rows, which gets the same changes. If the remap may
//!    change types, the successor checks each document as a write would be checked.
//! 3. Once every partition has caught up, the leader has Raft end the remap. Each node then
//!    replaces its backlogs with their successors. If a document did not fit, it drops them
//!    instead.
//!
//! A new leader simply asks again, and so does the leader after a shard's failover. Replicas have
//! no successor, and fetch the new segments after the switch.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use pawl_proto::admin_request::Change;
use pawl_proto::search_failure::Cause;
use pawl_proto::{
    EndRemap, IndexId, PartitionId, Remap, SearchFailure, SearchResult, SeqNo, StoredDocument,
};
use pawl_search::{CandidateDocument, Mapping};
use tokio::time::sleep;

use super::backlog::Backlog;
use super::{Shared, indexer};
use crate::client::{Client, SearchError};
use crate::metadata::Catalog;
use crate::timing::{REMAP_POLL_TIMEOUT, REMAP_RETRY_PAUSE};

/// Sees every remap through to its end, whenever this node is the Raft leader. Never returns.
pub(super) async fn coordinate(client: Client) {
    let mut active = BTreeSet::new();
    let mut running = FuturesUnordered::new();
    let mut known = Arc::<Catalog>::default();
    loop {
        tokio::select! {
            biased;
            Some(id) = running.next() => drop(active.remove(&id)),
            () = client.wait_for_catalog_forever(|catalog| !std::ptr::eq(catalog, &*known)) => {}
        }
        let catalog = client.catalog();
        let is_remapped = |id: &IndexId| catalog.index(*id).is_some_and(|it| it.remap.is_some());
        let new =
            catalog.changed_indices(&known).filter(|id| is_remapped(id) && active.insert(*id));
        running.extend(new.map(|id| coordinate_index(&client, id)));

        // The wait also ends when the node stops.
        if Arc::ptr_eq(&std::mem::replace(&mut known, catalog), &known) {
            sleep(REMAP_RETRY_PAUSE).await;
        }
    }
}

/// Returns once the index has no remap.
async fn coordinate_index(client: &Client, id: IndexId) -> IndexId {
    while let Some(remap) = client.catalog().index(id).and_then(|index| index.remap.clone()) {
        let failure = match prepare_all(client, id, &remap).await {
            Some(Ok(())) => None,
            Some(Err(SearchError::Rejected(failure))) if failure.cause() == Cause::Invalid => {
                Some(failure)
            }
            Some(Err(_)) | None => {
                sleep(REMAP_RETRY_PAUSE).await;
                continue;
            }
        };
        let end = Change::EndRemap(EndRemap { index: id, remap, failure });
        client.change(end, REMAP_POLL_TIMEOUT).await.ok();
    }
    id
}

/// Has every partition of an index prepare a remap. Returns `None` unless this node is the leader.
async fn prepare_all(
    client: &Client,
    id: IndexId,
    remap: &Remap,
) -> Option<Result<(), SearchError>> {
    // A primary may learn of the remap only during the first round, after it has chosen which
    // writes to wait for. The second round covers every write that it did not check against the new
    // mapping.
    for _ in 0..if remap.may_fail { 2 } else { 1 } {
        let status = client.local_status().await.ok()?;
        let index =
            status.catalog.index(id).filter(|_| status.leader == Some(client.node_info().id))?;
        let locks =
            status.lock_documents.contains_key(&id).then(|| PartitionId::lock_documents(id));
        if let Err(error) =
            client.prepare_remap(index.partitions().chain(locks), remap, REMAP_POLL_TIMEOUT).await
        {
            return Some(Err(error));
        }
    }
    Some(Ok(()))
}

/// Waits until a partition has an index for the remap with this id that has reached `point`.
/// Returns `None` if this copy cannot serve the request.
pub(super) async fn prepare(
    partition: PartitionId,
    id: u64,
    point: SeqNo,
    backlog: &Backlog,
    shared: &Arc<Shared>,
) -> Option<SearchResult> {
    let client = &shared.client;
    let has_learned = |catalog: &Catalog| {
        catalog.index(partition.index).is_none_or(|index| {
            let ended = index.ended_remap.as_ref().map(|it| it.id);
            index.remap.as_ref().map(|it| it.id).max(ended) >= Some(id)
        })
    };
    client.wait_for_catalog_forever(has_learned).await;
    let catalog = client.catalog();
    let remap = catalog.index(partition.index)?.remap.as_ref().filter(|it| it.id == id)?;
    let next = catalog.remap_mapping(partition.index, id)?;

    // Most changes add fields that no document has. And an index whose mapping stays disabled has
    // nothing to build before its first search.
    if backlog.successor(id).is_none() {
        if next.is_disabled() && backlog.latest().is_none() {
            return Some(SearchResult::default());
        }
        if !remap.may_fail && backlog.await_indexed(point).await?.snapshot.is_compatible(next) {
            return Some(SearchResult::default());
        }
    }

    let successor = backlog.successor(id).or_else(|| {
        let successor = backlog.start_successor(id)?;
        tokio::spawn(indexer::run_successor(point, successor.clone(), shared.clone()));
        Some(successor)
    })?;
    let has_caught_up = successor.catch_up(point).await.is_some();
    let failure = successor.failure();
    (has_caught_up || failure.is_some())
        .then(|| SearchResult { failure, ..SearchResult::default() })
}

/// Returns the failure of a remap, if one of the documents does not fit its mapping.
pub(super) fn find_misfit(
    documents: &[StoredDocument],
    mapping: &Mapping,
) -> Option<SearchFailure> {
    documents.iter().filter(|_| mapping.is_enforced()).find_map(|document| {
        let StoredDocument { doc_type, id, source, .. } = document;
        let error = mapping.check(CandidateDocument { doc_type, source, previous: None }).err()?;
        Some(SearchFailure {
            cause: Cause::Invalid.into(),
            kind: "mapper_parsing_exception".into(),
            reason: format!("document [{id}] does not fit the new mapping: {error}"),
        })
    })
}
