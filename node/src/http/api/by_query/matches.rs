//! The documents that a request by query works on, a page at a time.
//!
//! They come from views that are kept, in an order that ends with their names. If a view is lost with
//! its node, new ones are taken and the pages go on after the last name.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use pawl_cluster::search::{DOC_TYPE, Sort};
use pawl_cluster::{MemoryReservation, MergedResults, RequestFailure, SearchOptions, SearchTarget};
use pawl_proto::search::Freshness;
use pawl_proto::{Hit, PartitionId, SearchSpec, StoredDocument};
use serde_json::{Value, json};

use super::config::{ByQueryConfig, ConflictPolicy};
use crate::http::api::search::{RawSearchBody, SearchScope, body};
use crate::http::context::Api;
use crate::http::wire::error::Result;
use crate::http::wire::names::DEFAULT_TYPE;

/// A view that expires all the same is simply taken again.
const KEEP_ALIVE: Duration = Duration::from_secs(300);

/// A document in the state that matched, without its source.
#[derive(Debug)]
pub(super) struct Match {
    pub index: Arc<str>,
    pub stored: StoredDocument,
    pub partition: PartitionId,
}

type DocumentKey = (PartitionId, String, String);

pub(super) struct MatchCursor<'a> {
    api: &'a Api,
    reservation: &'a Arc<MemoryReservation>,
    targets: Vec<SearchTarget>,
    spec: SearchSpec,
    sort: Sort,
    options: SearchOptions,
    /// Known after the first page.
    total: Option<u64>,
    is_exhausted: bool,
    /// Under a sort of the client's, a write may move its document to a later page of a new view.
    written: Option<BTreeSet<DocumentKey>>,
}

impl Match {
    /// Its type, unless it is typeless.
    pub fn doc_type(&self) -> Option<&str> {
        Some(self.stored.doc_type.as_str()).filter(|name| *name != DEFAULT_TYPE)
    }

    fn key(&self) -> DocumentKey {
        (self.partition, self.stored.doc_type.clone(), self.stored.id.clone())
    }
}

impl<'a> MatchCursor<'a> {
    pub async fn open(
        api: &'a Api,
        scope: SearchScope<'_>,
        mut raw_body: RawSearchBody,
        config: &ByQueryConfig,
        reservation: &'a Arc<MemoryReservation>,
    ) -> Result<Self> {
        let timeout = config.search_timeout;
        let (catalog, targets) = scope.resolve(api, timeout).await?;
        // A page beyond `max_docs` is of use only where others take some of it first.
        let size = config.scroll_size.min(config.max_docs.saturating_mul(10).max(1));
        body::check_window(&catalog, &targets, size, true)?;
        raw_body.0.retain(|key, value| {
            key != "sort" || ![json!("_doc"), json!(["_doc"])].contains(value)
        });
        let written = raw_body.0.contains_key("sort").then(BTreeSet::new);
        ["_id", DOC_TYPE, "_index"].into_iter().for_each(|key| raw_body.add_sort(key.into()));
        let mut spec = SearchSpec {
            size: size as u32,
            count_limit: u64::MAX,
            is_for_write: Some(true),
            ..raw_body.into_spec(api)
        };
        let sort = body::prepare(&mut spec, api, timeout, reservation).await?.sort;
        body::check_sort(&catalog, &targets, &sort)?;
        let freshness = if config.conflicts == ConflictPolicy::Retry {
            Freshness::Refresh
        } else {
            Freshness::Default
        };
        let options = SearchOptions { freshness, keep_alive: Some(KEEP_ALIVE), timeout };
        Ok(Self {
            api,
            reservation,
            targets,
            spec,
            sort,
            options,
            total: None,
            is_exhausted: false,
            written,
        })
    }

    /// The lanes that the query covers.
    pub fn partitions(&self) -> Vec<PartitionId> {
        self.targets.iter().map(|target| target.partition).collect()
    }

    /// The indices that the query covers.
    pub fn index_names(&self) -> Vec<String> {
        let catalog = self.api.client.catalog();
        let ids: BTreeSet<_> = self.targets.iter().map(|target| target.partition.index).collect();
        ids.into_iter().filter_map(|id| Some(catalog.index(id)?.name.clone())).collect()
    }

    /// How many matched at the start.
    pub fn total(&self) -> u64 {
        self.total.unwrap_or(0)
    }

    /// It is empty at the end.
    pub async fn next_page(&mut self) -> Result<VecDeque<Match>> {
        while !self.is_exhausted {
            let (client, reservation) = (&self.api.client, self.api.client.new_reservation());
            let results = match client
                .search(&self.targets, &self.spec, &self.sort, 0, self.options, &reservation)
                .await
            {
                Err(error) if error.is_context_lost() => {
                    self.release();
                    // A position means nothing in another view, but for its lane.
                    self.spec
                        .after
                        .iter_mut()
                        .for_each(|after| after.position |= u64::from(u32::MAX));
                    continue;
                }
                results => results?,
            };
            self.total.get_or_insert(results.total);
            self.is_exhausted = results.hits.len() < self.spec.size as usize;
            self.spec.after = results.hits.last().map(|hit| Hit { stored: None, ..hit.clone() });
            (self.spec.count_limit, self.targets) = (0, results.targets.clone());
            let mut page = self.to_matches(results)?;
            page.retain(|it| {
                self.written.as_ref().is_none_or(|written| !written.contains(&it.key()))
            });
            if self.written.is_some() {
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

    /// Goes back to the first page, of new views.
    pub fn restart(&mut self) {
        self.release();
        (self.spec.after, self.spec.count_limit) = (None, u64::MAX);
        (self.total, self.is_exhausted) = (None, false);
    }

    /// Those of some documents that match now, in their present states and their old order.
    pub async fn recheck(&self, documents: Vec<Match>) -> Result<VecDeque<Match>> {
        let narrow = |target: &SearchTarget| {
            let ids: Vec<&str> = documents
                .iter()
                .filter(|it| it.partition == target.partition)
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
        // Documents of other types may have the same ids.
        let spec = SearchSpec { size: u32::MAX, after: None, ..self.spec.clone() };
        let (options, client) =
            (SearchOptions { keep_alive: None, ..self.options }, &self.api.client);
        let results = client
            .search(&targets, &spec, &self.sort, 0, options, &client.new_reservation())
            .await?;
        let mut still_matching: BTreeMap<DocumentKey, Match> =
            self.to_matches(results)?.into_iter().map(|it| (it.key(), it)).collect();
        Ok(documents.iter().filter_map(|it| still_matching.remove(&it.key())).collect())
    }

    pub fn record_written(&mut self, document: &Match) {
        if let Some(written) = &mut self.written {
            written.insert(document.key());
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

impl Drop for MatchCursor<'_> {
    fn drop(&mut self) {
        self.release();
    }
}
