//! The documents that a request by query works on, a page at a time.
//!
//! They come from views that are kept, in an order that ends with their names. If a view is lost with
//! its node, new ones are taken and the pages go on after the last name.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use pawl_cluster::search::DOC_TYPE;
use pawl_cluster::search::Sort;
use pawl_cluster::{Claim, Failure, Found, Manner, Place};
use pawl_proto::search::Freshness;
use pawl_proto::{Hit, Lane, Question, Stored};
use serde_json::{Value, json};

use super::order::{Conflicts, Order};
use crate::http::Api;
use crate::http::document::DEFAULT_TYPE;
use crate::http::error::Result;
use crate::http::search::body::{self, Given};
use crate::http::search::scope::Scope;

/// A view that expires all the same is simply taken again.
const KEEP_ALIVE: Duration = Duration::from_secs(300);

/// A document in the state that matched, without its source.
#[derive(Debug)]
pub(super) struct Match {
    pub index: Arc<str>,
    pub stored: Stored,
    pub lane: Lane,
}

type Name = (Lane, String, String);

pub(super) struct Matches<'a> {
    api: &'a Api,
    claim: &'a Arc<Claim>,
    places: Vec<Place>,
    question: Question,
    sort: Sort,
    manner: Manner,
    /// Known after the first page.
    total: Option<u64>,
    is_exhausted: bool,
    /// Under a sort of the client's, a write may move its document to a later page of a new view.
    written: Option<BTreeSet<Name>>,
}

impl Match {
    /// Its type, unless it is typeless.
    pub fn doc_type(&self) -> Option<&str> {
        Some(self.stored.doc_type.as_str()).filter(|name| *name != DEFAULT_TYPE)
    }

    fn name(&self) -> Name {
        (self.lane, self.stored.doc_type.clone(), self.stored.id.clone())
    }
}

impl<'a> Matches<'a> {
    pub async fn open(
        api: &'a Api,
        scope: Scope<'_>,
        mut given: Given,
        order: &Order,
        claim: &'a Arc<Claim>,
    ) -> Result<Self> {
        let timeout = order.search_timeout;
        let (catalog, places) = scope.resolve(api, timeout).await?;
        // A page beyond `max_docs` is of use only where others take some of it first.
        let size = order.page.min(order.max_docs.saturating_mul(10).max(1));
        body::check_window(&catalog, &places, size, true)?;
        given.0.retain(|key, value| {
            key != "sort" || ![json!("_doc"), json!(["_doc"])].contains(value)
        });
        let written = given.0.contains_key("sort").then(BTreeSet::new);
        ["_id", DOC_TYPE, "_index"].into_iter().for_each(|key| given.add_sort(key.into()));
        let mut question = Question {
            size: size as u32,
            count_to: u64::MAX,
            is_for_write: Some(true),
            ..given.into_question(api)
        };
        let sort = body::prepare(&mut question, api, timeout, claim).await?.sort;
        body::check_sort(&catalog, &places, &sort)?;
        let freshness =
            if order.conflicts == Conflicts::Retry { Freshness::Refresh } else { Freshness::Usual };
        let manner = Manner { freshness, keep_alive: Some(KEEP_ALIVE), timeout };
        Ok(Self {
            api,
            claim,
            places,
            question,
            sort,
            manner,
            total: None,
            is_exhausted: false,
            written,
        })
    }

    /// The lanes that the query covers.
    pub fn lanes(&self) -> Vec<Lane> {
        self.places.iter().map(|place| place.lane).collect()
    }

    /// The indices that the query covers.
    pub fn index_names(&self) -> Vec<String> {
        let catalog = self.api.client.catalog();
        let ids: BTreeSet<_> = self.places.iter().map(|place| place.lane.index).collect();
        ids.into_iter().filter_map(|id| Some(catalog.index(id)?.name.clone())).collect()
    }

    /// How many matched at the start.
    pub fn total(&self) -> u64 {
        self.total.unwrap_or(0)
    }

    /// It is empty at the end.
    pub async fn next_page(&mut self) -> Result<VecDeque<Match>> {
        while !self.is_exhausted {
            let (client, claim) = (&self.api.client, self.api.client.claim());
            let found = match client
                .search(&self.places, &self.question, &self.sort, 0, self.manner, &claim)
                .await
            {
                Err(error) if error.is_view_lost() => {
                    self.release();
                    // A position means nothing in another view, but for its lane.
                    self.question
                        .after
                        .iter_mut()
                        .for_each(|after| after.position |= u64::from(u32::MAX));
                    continue;
                }
                found => found?,
            };
            self.total.get_or_insert(found.total);
            self.is_exhausted = found.hits.len() < self.question.size as usize;
            self.question.after = found.hits.last().map(|hit| Hit { stored: None, ..hit.clone() });
            (self.question.count_to, self.places) = (0, found.places.clone());
            let mut page = self.matches(found)?;
            page.retain(|it| {
                self.written.as_ref().is_none_or(|written| !written.contains(&it.name()))
            });
            if self.written.is_some() {
                self.claim
                    .grow(page.iter().map(|it| size_of::<Name>() + it.stored.id.len()).sum())?;
            }
            if !page.is_empty() {
                return Ok(page);
            }
        }
        Ok(VecDeque::new())
    }

    /// Goes back to the first page, of new views.
    pub fn start_again(&mut self) {
        self.release();
        (self.question.after, self.question.count_to) = (None, u64::MAX);
        (self.total, self.is_exhausted) = (None, false);
    }

    /// Those of some documents that match now, in their present states and their old order.
    pub async fn test_again(&self, documents: Vec<Match>) -> Result<VecDeque<Match>> {
        let narrow = |place: &Place| {
            let ids: Vec<&str> = documents
                .iter()
                .filter(|it| it.lane == place.lane)
                .map(|it| &*it.stored.id)
                .collect();
            let mut filters: Vec<Value> =
                serde_json::from_slice(&place.filters).unwrap_or_default();
            filters.push(json!({ "ids": { "values": ids } }));
            let filters = Value::from(filters).to_string().into();
            (!ids.is_empty()).then_some(Place { lane: place.lane, filters, kept: None })
        };
        let places: Vec<Place> = self.places.iter().filter_map(narrow).collect();
        // Documents of other types may have the same ids.
        let question = Question { size: u32::MAX, after: None, ..self.question.clone() };
        let (manner, client) = (Manner { keep_alive: None, ..self.manner }, &self.api.client);
        let found =
            client.search(&places, &question, &self.sort, 0, manner, &client.claim()).await?;
        let mut now: BTreeMap<Name, Match> =
            self.matches(found)?.into_iter().map(|it| (it.name(), it)).collect();
        Ok(documents.iter().filter_map(|it| now.remove(&it.name())).collect())
    }

    pub fn note_written(&mut self, document: &Match) {
        if let Some(written) = &mut self.written {
            written.insert(document.name());
        }
    }

    fn matches(&self, found: Found) -> Result<VecDeque<Match>> {
        let catalog = self.api.client.catalog();
        let one = |hit: &Hit| {
            let lane = found.lane_of(hit);
            let index = catalog.index(lane.index).ok_or(Failure::NoIndex)?.name.as_str().into();
            Ok(Match { index, stored: hit.stored.clone().unwrap_or_default(), lane })
        };
        found.hits.iter().map(one).collect()
    }

    fn release(&mut self) {
        self.api.client.release_later(self.places.clone());
        self.places.iter_mut().for_each(|place| place.kept = None);
    }
}

impl Drop for Matches<'_> {
    fn drop(&mut self) {
        self.release();
    }
}
