//! A cursor over the documents that match an update by query, a delete by query or a reindex.
//!
//! The cursor pages through search contexts, like a scroll. Its sort ends with the id, type and
//! index of each document, so the sort values of the last hit identify a position in any snapshot.
//! If a context is lost with its node, the cursor opens new contexts and resumes from that
//! position. With a sort of the client's, a write can move a document to either side of the
//! position, so the cursor starts again instead, and skips the documents that have been handled.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use pawl_cluster::search::{DOC_TYPE, Sort};
use pawl_cluster::{
    MemoryReservation, MergedResults, RequestFailure, SearchError, SearchOptions, SearchTarget,
};
use pawl_proto::search::Freshness;
use pawl_proto::{Hit, IndexId, PartitionId, SearchSpec, StoredDocument};
use serde_json::{Value, json};

use super::options::{ConflictPolicy, JobKind, JobOptions};
use crate::http::api::search::{RawSearchBody, SearchScope, validation};
use crate::http::context::Api;
use crate::http::wire::error::Result;
use crate::http::wire::names::DEFAULT_TYPE;

/// The keep-alive of the search contexts. If one expires anyway, the cursor opens new ones.
const KEEP_ALIVE: Duration = Duration::from_secs(300);

/// A document at the time when it matched. Only a reindex fetches the source.
#[derive(Debug)]
pub(crate) struct Match {
    pub index: Arc<str>,
    pub stored: StoredDocument,
    pub partition: PartitionId,
}

/// An index, a type, an id and a routing value. Unlike its shard, these stay the same in a split.
type DocumentKey = (IndexId, String, String, Option<String>);

pub(crate) struct MatchCursor<'a> {
    api: &'a Api,
    reservation: &'a Arc<MemoryReservation>,
    /// The memory of the current page.
    page_reservation: Arc<MemoryReservation>,
    targets: Vec<SearchTarget>,
    spec: SearchSpec,
    sort: Sort,
    options: SearchOptions,
    /// Known after the first page.
    total: Option<u64>,
    is_exhausted: bool,
    /// The documents that the job is done with, tracked only if the client specified a sort.
    handled: Option<BTreeSet<DocumentKey>>,
}

impl Match {
    /// The document's type, or `None` if it is typeless.
    pub fn doc_type(&self) -> Option<&str> {
        Some(self.stored.doc_type.as_str()).filter(|name| *name != DEFAULT_TYPE)
    }

    fn key(&self) -> DocumentKey {
        let StoredDocument { doc_type, id, routing, .. } = &self.stored;
        (self.partition.index, doc_type.clone(), id.clone(), routing.clone().filter(|it| it != id))
    }
}

impl<'a> MatchCursor<'a> {
    pub async fn open(
        api: &'a Api,
        scope: SearchScope<'_>,
        mut raw_body: RawSearchBody,
        config: &JobOptions,
        reservation: &'a Arc<MemoryReservation>,
    ) -> Result<Self> {
        let timeout = config.search_timeout;
        let (catalog, targets) = scope.resolve(api, timeout).await?;
        // Hits beyond `max_docs` are useful only if earlier ones conflict or are skipped, so a
        // small multiple is enough.
        let size = config.scroll_size.min(config.max_docs.saturating_mul(10).max(1));
        validation::check_window(&catalog, &targets, size, true)?;

        // `_doc` order differs between snapshots, and only means that any order will do.
        raw_body.0.retain(|key, value| key != "sort" || !is_only_doc_order(value));
        let handled = raw_body.0.contains_key("sort").then(BTreeSet::new);
        ["_id", DOC_TYPE, "_index"].into_iter().for_each(|key| raw_body.add_sort(key.into()));
        let mut spec = SearchSpec {
            size: size as u32,
            count_limit: u64::MAX,
            is_for_write: Some(true),
            with_sources: config.kind == JobKind::Reindex,
            ..raw_body.into_spec(api)
        };
        let sort = validation::prepare(&mut spec, api, timeout, reservation).await?.sort;
        validation::check_sort(&catalog, &targets, &sort)?;

        let freshness =
            if config.conflicts == ConflictPolicy::Retry || config.kind == JobKind::Reindex {
                Freshness::Refresh
            } else {
                Freshness::Default
            };
        let options = SearchOptions { freshness, keep_alive: Some(KEEP_ALIVE), timeout };
        Ok(Self {
            api,
            reservation,
            page_reservation: api.client.new_reservation(),
            targets,
            spec,
            sort,
            options,
            total: None,
            is_exhausted: false,
            handled,
        })
    }

    /// The partitions that the query covers.
    pub fn partitions(&self) -> Vec<PartitionId> {
        self.targets.iter().map(|target| target.partition).collect()
    }

    /// The indices that the query covers.
    pub fn index_names(&self) -> Vec<String> {
        let catalog = self.api.client.catalog();
        let ids: BTreeSet<_> = self.targets.iter().map(|target| target.partition.index).collect();
        ids.into_iter().filter_map(|id| Some(catalog.index(id)?.name.clone())).collect()
    }

    /// The number of matches when the first page was read.
    pub fn total(&self) -> u64 {
        self.total.unwrap_or(0)
    }

    /// Returns the next page, which is empty when there are no more matches.
    pub async fn next_page(&mut self) -> Result<VecDeque<Match>> {
        while !self.is_exhausted {
            let client = &self.api.client;
            self.page_reservation = client.new_reservation();
            let results = match client
                .search(
                    &self.targets,
                    &self.spec,
                    &self.sort,
                    0,
                    self.options,
                    &self.page_reservation,
                )
                .await
            {
                Err(error) if error.is_context_lost() => {
                    self.release();
                    self.spec.after.take_if(|_| self.handled.is_some());
                    // The low 32 bits of a position are meaningless in another snapshot. Keep the
                    // partition in the high bits, and move past all its ties.
                    self.spec
                        .after
                        .iter_mut()
                        .for_each(|after| after.position |= u64::from(u32::MAX));
                    continue;
                }
                // The documents are large, so read fewer at a time.
                Err(SearchError::Failed(RequestFailure::ReplyTooLarge(_)))
                    if self.spec.size > 1 =>
                {
                    self.spec.size /= 2;
                    continue;
                }
                results => results?,
            };

            self.total.get_or_insert(results.total);
            self.is_exhausted = results.hits.len() < self.spec.size as usize;
            self.spec.after = results.hits.last().map(|hit| Hit { stored: None, ..hit.clone() });
            self.spec.count_limit = 0;
            self.targets = results.targets.clone();

            let mut page = self.to_matches(results)?;
            page.retain(|it| {
                self.handled.as_ref().is_none_or(|handled| !handled.contains(&it.key()))
            });
            if self.handled.is_some() {
                self.reservation.grow(
                    page.iter().map(|it| size_of::<DocumentKey>() + it.stored.id.len()).sum(),
                )?;
            }
            if !page.is_empty() {
                return Ok(page);
            }
        }
        Ok(VecDeque::new())
    }

    /// Returns to the first page, with new search contexts.
    pub(super) fn restart(&mut self) {
        self.release();
        self.spec.after = None;
        self.spec.count_limit = u64::MAX;
        self.total = None;
        self.is_exhausted = false;
    }

    /// Runs the query again on `documents`. Returns those that still match, with their current
    /// stamps and in their original order.
    pub(super) async fn recheck(&self, documents: Vec<Match>) -> Result<VecDeque<Match>> {
        let catalog = self.api.client.catalog();
        let narrow = |target: &SearchTarget| {
            let ids: Vec<&str> = documents
                .iter()
                .filter(|it| {
                    it.partition == target.partition
                        || catalog.successors(it.partition).contains(&target.partition)
                })
                .map(|it| &*it.stored.id)
                .collect();
            let mut filters: Vec<Value> =
                serde_json::from_slice(&target.filters).unwrap_or_default();
            filters.push(json!({ "ids": { "values": ids } }));
            let filters = Value::from(filters).to_string().into();
            (!ids.is_empty()).then_some(SearchTarget {
                partition: target.partition,
                filters,
                context: None,
            })
        };
        let targets: Vec<SearchTarget> = self.targets.iter().filter_map(narrow).collect();

        // Do not limit the size to the number of ids: documents of other types may share them.
        let spec = SearchSpec { size: u32::MAX, after: None, ..self.spec.clone() };
        let options = SearchOptions { keep_alive: None, ..self.options };
        let client = &self.api.client;
        let results = client
            .search(&targets, &spec, &self.sort, 0, options, &client.new_reservation())
            .await?;
        let mut still_matching: BTreeMap<DocumentKey, Match> =
            self.to_matches(results)?.into_iter().map(|it| (it.key(), it)).collect();
        Ok(documents.iter().filter_map(|it| still_matching.remove(&it.key())).collect())
    }

    pub fn record_handled(&mut self, document: &Match) {
        if let Some(handled) = &mut self.handled {
            handled.insert(document.key());
        }
    }

    fn to_matches(&self, results: MergedResults) -> Result<VecDeque<Match>> {
        let catalog = self.api.client.catalog();
        let to_match = |hit: &Hit| {
            let partition = results.partition_of(hit);
            let index =
                catalog.index(partition.index).ok_or(RequestFailure::NoIndex)?.name.as_str().into();
            Ok(Match { index, stored: hit.stored.clone().unwrap_or_default(), partition })
        };
        results.hits.iter().map(to_match).collect()
    }

    fn release(&mut self) {
        self.api.client.release_contexts_in_background(self.targets.clone());
        self.targets.iter_mut().for_each(|target| target.context = None);
    }
}

fn is_only_doc_order(sort: &Value) -> bool {
    match sort {
        Value::Array(keys) => keys.iter().all(is_only_doc_order),
        Value::Object(keys) => keys.keys().all(|key| key == "_doc"),
        _ => sort == "_doc",
    }
}

impl Drop for MatchCursor<'_> {
    fn drop(&mut self) {
        self.release();
    }
}
