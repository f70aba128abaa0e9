//! Executes one step of a search on one partition: a query, a fetch, or an operation on a search
//! context.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use pawl_proto::search::Phase;
use pawl_proto::search_failure::Cause;
use pawl_proto::{
    AliasNames, ContextId, Fetch, PartitionId, Query, Search, SearchFailure, SearchResult,
};
use pawl_search::ParsedSearch;
use prost::Message;
use tokio::time::{sleep, timeout};

use super::backlog::Backlog;
use super::contexts::ContextKind;
use super::snapshots::PublishedSnapshot;
use super::{Shared, remap};
use crate::counters::Counter;
use crate::env::ShardSearch;
use crate::limits::{MAX_BATCH_BYTES, MAX_SEARCH_CONTEXTS};
use crate::timing::SEARCH_STALL_MARGIN;

/// Cancels a running query when the task that waits for it is dropped.
#[derive(Default)]
struct CancelOnDrop(Arc<AtomicBool>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Executes a step within its timeout. If the step times out or cannot run on this copy, there is
/// no result, and the coordinator retries until its deadline.
pub(super) async fn serve(
    mut request: ShardSearch,
    backlog: Option<Arc<Backlog>>,
    shared: Arc<Shared>,
) -> Option<SearchResult> {
    let time_limit = Duration::from_millis(request.search.timeout_ms);
    timeout(time_limit, search(&mut request, backlog.as_deref(), &shared)).await.ok().flatten()
}

pub(super) fn failure_result(cause: Cause, kind: &str, reason: String) -> SearchResult {
    SearchResult {
        failure: Some(SearchFailure { cause: cause.into(), kind: kind.into(), reason }),
        ..SearchResult::default()
    }
}

async fn search(
    request: &mut ShardSearch,
    backlog: Option<&Backlog>,
    shared: &Arc<Shared>,
) -> Option<SearchResult> {
    let handle = request.handle.take();
    let ShardSearch { search, point, may_lag, cut, .. } = &*request;
    let partition = request.reply.partition;
    let keep_alive = Duration::from_millis(search.keep_alive_ms());

    // This takes long and searches nothing, so transactions need not wait for it.
    if let Some(Phase::PrepareRemap(id)) = search.phase {
        drop(handle);
        return remap::prepare(partition, id, *point, backlog?, shared).await;
    }

    // Use the snapshot of the request's context, or wait for one that is recent enough.
    let (published, scroll) = match search.context {
        Some(id) => match shared.contexts.get(id, partition, keep_alive) {
            Some(context) => context,
            None => return Some(context_missing(id, "")),
        },
        None => {
            // First let this node's catalog catch up with the mapping that the request requires.
            let has_mapping = |catalog: &crate::metadata::Catalog| {
                catalog
                    .mapping(partition.index)
                    .is_none_or(|it| it.version() >= search.mapping_version)
            };
            shared.client.wait_for_catalog_forever(has_mapping).await;
            let mapping = || shared.client.catalog().mapping(partition.index).cloned();

            // A refresh has already been recorded by the primary, and a disabled mapping has no
            // fields to infer. So leave the indexing until a search needs it. Until the first
            // search, there is nothing to merge either.
            let can_skip_indexing = match search.phase {
                Some(Phase::ForceMerge(_)) => backlog?.latest().is_none(),
                Some(_) => false,
                None => true,
            };
            if can_skip_indexing && search.keep_alive_ms.is_none() && mapping()?.is_disabled() {
                return Some(SearchResult::default());
            }

            let backlog = backlog?;
            tokio::select! {
                biased;
                published = backlog.await_snapshot(*point, *may_lag) => (published?, None),
                rejection = await_stall(backlog, search) => return Some(rejection),
            }
        }
    };

    // The primary may apply further transactions now. If it has already gone past the cut, the
    // coordinating node must choose a later one.
    drop(handle);
    let last_batch = published.transactions.last_batch;
    if cut.is_some_and(|cut| last_batch > cut) {
        return Some(SearchResult { last_batch: Some(last_batch), ..SearchResult::default() });
    }

    let result = match (search.phase.clone(), search.context) {
        (Some(Phase::Query(query)), _) => {
            let _measurement = backlog.map(|it| it.meters.queries.start());
            self::query(query, partition, published.clone(), shared).await?
        }
        (Some(Phase::Fetch(fetch)), _) => {
            let _measurement = backlog.map(|it| it.meters.fetches.start());
            self::fetch(fetch, partition, published.clone(), shared).await?
        }
        (Some(Phase::Scroll(scroll)), Some(id)) => {
            match shared.contexts.set_scroll(id, scroll, shared.sizes.search_context_bytes) {
                true => Ok(SearchResult::default()),
                false => return Some(too_many_contexts(shared)),
            }
        }
        (Some(Phase::Release(_)), Some(id)) => {
            shared.contexts.release(id);
            Ok(SearchResult::default())
        }
        (Some(Phase::ForceMerge(request)), None) => {
            // The snapshot would keep the files of the merged segments on disk.
            drop(published);
            let max_segments = request.max_segments.map_or(usize::MAX, |it| it as usize);
            return backlog?.force_merge(max_segments).await.map(|()| SearchResult::default());
        }
        _ => Ok(SearchResult { scroll, ..SearchResult::default() }),
    };

    // Discard any result from a damaged snapshot, even a successful one, so that correctness does
    // not depend on every read error having been propagated. A search without a context is retried,
    // but a context cannot be recovered.
    if published.snapshot.is_damaged() && !matches!(search.phase, Some(Phase::Release(_))) {
        let id = search.context?;
        shared.contexts.release(id);
        return Some(context_missing(id, ", because one of its search files was damaged"));
    }

    let mapping_version = published.mapping.version();
    let result = match result {
        Ok(result) => open_context_if_needed(result, search, partition, published, backlog, shared),
        Err(error) => SearchResult { failure: Some(error.into()), ..SearchResult::default() },
    };
    Some(SearchResult { mapping_version, ..result })
}

/// Returns a failure if indexing is stalled shortly before the search's timeout, so that the client
/// learns the reason. Otherwise never returns.
async fn await_stall(backlog: &Backlog, search: &Search) -> SearchResult {
    sleep(Duration::from_millis(search.timeout_ms).saturating_sub(SEARCH_STALL_MARGIN)).await;
    let Some(reason) = backlog.stall_reason() else { return std::future::pending().await };
    let reason = format!("the search index of a shard cannot catch up: {reason}");
    failure_result(Cause::Stalled, "no_shard_available_action_exception", reason)
}

async fn query(
    mut query: Query,
    partition: PartitionId,
    published: Arc<PublishedSnapshot>,
    shared: &Shared,
) -> Option<pawl_search::Result<SearchResult>> {
    let catalog = shared.client.catalog();
    let index = catalog.index(partition.index)?;

    // A filter on `_index` may name an alias. The coordinator supplies the aliases only for the
    // request's own query, not for the filter of an alias, so add them here.
    if str::from_utf8(&query.filters).is_ok_and(|filters| filters.contains("_index")) {
        let names = || AliasNames { names: index.aliases.keys().cloned().collect() };
        query.spec.aliases.entry(index.name.clone()).or_insert_with(names);
    }

    query.spec.max_memory_bytes =
        Some((shared.sizes.aggregation_bytes / shared.client.workers().cores()) as u64);
    let index = index.name.clone();
    let current = catalog.mapping(partition.index)?.clone();
    let cancel = CancelOnDrop::default();
    let is_cancelled = cancel.0.clone();
    shared.client.counters().increment(Counter::Searches);
    let max_bytes = shared.sizes.response_bytes;
    let run = move || {
        let PublishedSnapshot { snapshot, mapping, .. } = &*published;
        let mapping = mapping.for_old_snapshot(&current);
        let result = ParsedSearch::run(&query, &index, &mapping, snapshot, &is_cancelled)?;
        if result.encoded_len() > max_bytes + query.spec.inline_bytes as usize {
            return Err(pawl_search::Error::illegal(format!(
                "the hits and buckets of a shard exceed the limit of {max_bytes} bytes"
            )));
        }
        Ok(result)
    };
    Some(shared.search_pool.run(run).await)
}

async fn fetch(
    fetch: Fetch,
    partition: PartitionId,
    published: Arc<PublishedSnapshot>,
    shared: &Shared,
) -> Option<pawl_search::Result<SearchResult>> {
    let index = shared.client.catalog().index(partition.index)?.name.clone();
    let cancel = CancelOnDrop::default();
    let is_cancelled = cancel.0.clone();
    let run = move || {
        let PublishedSnapshot { snapshot, mapping, .. } = &*published;
        let hits =
            ParsedSearch::fetch(&fetch, &index, mapping, snapshot, MAX_BATCH_BYTES, &is_cancelled)?;
        Ok(SearchResult { hits, ..SearchResult::default() })
    };
    Some(shared.search_pool.run(run).await)
}

/// Opens a context if the search requests one, or if a later step must fetch some of its hits.
fn open_context_if_needed(
    result: SearchResult,
    search: &Search,
    partition: PartitionId,
    published: Arc<PublishedSnapshot>,
    backlog: Option<&Backlog>,
    shared: &Shared,
) -> SearchResult {
    let is_transient = search.keep_alive_ms.is_none();
    if search.context.is_some()
        || (is_transient && result.hits.iter().all(|hit| hit.stored.is_some()))
    {
        return SearchResult { context: search.context, ..result };
    }
    let id = ContextId(shared.client.random());
    let keep_alive = Duration::from_millis(search.keep_alive_ms.unwrap_or(search.timeout_ms));
    let measurement = backlog.filter(|_| !is_transient).map(|it| it.meters.scrolls.start());
    let kind = match &search.phase {
        _ if is_transient => ContextKind::Transient,
        Some(Phase::Query(query)) if query.spec.is_scroll() => ContextKind::Scroll,
        _ => ContextKind::Other,
    };
    match shared.contexts.open(id, partition, published, keep_alive, kind, measurement) {
        true => SearchResult { context: Some(id), ..result },
        false => too_many_contexts(shared),
    }
}

fn context_missing(id: ContextId, cause: &str) -> SearchResult {
    let reason = format!("No search context found for id [{id}]{cause}");
    failure_result(Cause::ContextMissing, "search_context_missing_exception", reason)
}

fn too_many_contexts(shared: &Shared) -> SearchResult {
    let max_bytes = shared.sizes.search_context_bytes;
    let reason = format!(
        "a node has reached its limit of {MAX_SEARCH_CONTEXTS} shards, or {max_bytes} bytes of queries, in \
         open scrolls and points in time; close the ones that are no longer needed, or let them expire"
    );
    failure_result(Cause::TooManyContexts, "too_many_scroll_contexts_exception", reason)
}
