//! Answers one step of a search.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use pawl_proto::search::Step;
use pawl_proto::search_fault::Cause;
use pawl_proto::{
    AliasNames, Answer, ContextId, Lane, NodeId, Query, Search, SearchFault, Searched, outcome,
};
use pawl_search::Request;
use prost::Message;
use tokio::time::{sleep, timeout};

use super::backlog::Backlog;
use super::views::Published;
use super::{Ask, Shared};
use crate::counters::Counter;
use crate::limits::{ANSWER_BYTES, CONTEXT_BYTES, CONTEXTS, PART_BYTES};
use crate::timing::STALL_NOTICE;

/// Stops a query when nobody waits for it any more.
#[derive(Default)]
struct Cancel(Arc<AtomicBool>);

impl Drop for Cancel {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// An answer with no outcome makes its sender ask again, for as long as it has time.
pub(super) async fn serve(
    ask: Ask,
    backlog: Option<Arc<Backlog>>,
    shared: Arc<Shared>,
) -> (NodeId, Answer) {
    let patience = Duration::from_millis(ask.search.timeout_ms);
    let searched =
        timeout(patience, search(&ask, backlog.as_deref(), &shared)).await.ok().flatten();
    let searched = searched.map(|it| Searched { node: shared.client.profile().id, ..it });
    answer(ask.to, ask.answer, searched)
}

pub(super) fn answer(to: NodeId, answer: Answer, searched: Option<Searched>) -> (NodeId, Answer) {
    let outcomes =
        searched.map(|it| outcome::Kind::Searched(it.into()).into()).into_iter().collect();
    (to, Answer { outcomes, ..answer })
}

pub(super) fn refusal(cause: Cause, kind: &str, reason: String) -> Searched {
    Searched {
        fault: Some(SearchFault { cause: cause.into(), kind: kind.into(), reason }),
        ..Searched::default()
    }
}

async fn search(ask: &Ask, backlog: Option<&Backlog>, shared: &Shared) -> Option<Searched> {
    let (Ask { search, point, may_lag, .. }, lane) = (ask, ask.answer.lane);
    let keep = Duration::from_millis(search.keep_alive_ms());
    let (published, scroll) = match search.context {
        Some(id) => match shared.contexts.get(id, lane, keep) {
            Some(context) => context,
            None => return Some(context_missing(id, "")),
        },
        None => {
            let knows_enough = |catalog: &crate::Catalog| {
                catalog
                    .index(lane.index)
                    .is_none_or(|it| it.inferred.len() >= search.inferred as usize)
            };
            shared.client.catalog_changed(knows_enough).await;
            let mapping = || shared.client.catalog().mapping(lane.index).cloned();
            // A refresh has been noted, and there are no fields to find: let a search wait instead.
            if search.step.is_none() && search.keep_alive_ms.is_none() && mapping()?.is_disabled() {
                return Some(Searched::default());
            }
            let backlog = backlog?;
            tokio::select! {
                biased;
                published = backlog.reach(*point, *may_lag, mapping) => (published?, None),
                refusal = stalled(backlog, search) => return Some(refusal),
            }
        }
    };
    let searched = match (search.step.clone(), search.context) {
        (Some(Step::Query(query)), _) => {
            self::query(query, lane, published.clone(), shared).await?
        }
        (Some(Step::Fetch(fetch)), _) => {
            let published = published.clone();
            let fetch =
                move || published.view.fetch(fetch.positions, fetch.with_sources, PART_BYTES);
            shared
                .searching
                .run(fetch)
                .await
                .map(|fetched| Searched { fetched, ..Searched::default() })
        }
        (Some(Step::Scroll(scroll)), Some(id)) => match shared.contexts.set_scroll(id, scroll) {
            true => Ok(Searched::default()),
            false => return Some(no_room()),
        },
        (Some(Step::Release(_)), Some(id)) => {
            shared.contexts.release(id);
            Ok(Searched::default())
        }
        _ => Ok(Searched { scroll, ..Searched::default() }),
    };
    // Not even a success is passed on, so no answer relies on every read error having been noticed.
    if published.view.is_damaged() && !matches!(search.step, Some(Step::Release(_))) {
        let id = search.context?;
        shared.contexts.release(id);
        return Some(context_missing(id, ", because one of its search files was damaged"));
    }
    let inferred = published.mapping.inferred_count() as u32;
    let searched = match searched {
        Ok(searched) => keep_view(searched, search, lane, published, shared),
        Err(error) => Searched { fault: Some(error.into()), ..Searched::default() },
    };
    Some(Searched { inferred, ..searched })
}

/// Ends if the index is stalled shortly before the search's sender stops waiting for the answer.
async fn stalled(backlog: &Backlog, search: &Search) -> Searched {
    sleep(Duration::from_millis(search.timeout_ms).saturating_sub(STALL_NOTICE)).await;
    let Some(reason) = backlog.stall() else { return std::future::pending().await };
    let reason = format!("the search index of a shard cannot catch up: {reason}");
    refusal(Cause::Stalled, "no_shard_available_action_exception", reason)
}

async fn query(
    mut query: Query,
    lane: Lane,
    published: Arc<Published>,
    shared: &Shared,
) -> Option<pawl_search::Result<Searched>> {
    let catalog = shared.client.catalog();
    let index = catalog.index(lane.index)?;
    // The sender adds the aliases only for the request's own query, not for the filter of an alias.
    if str::from_utf8(&query.filters).is_ok_and(|filters| filters.contains("_index")) {
        let names = || AliasNames { names: index.aliases.keys().cloned().collect() };
        query.question.aliases.entry(index.name.clone()).or_insert_with(names);
    }
    let index = index.name.clone();
    let cancel = Cancel::default();
    let is_cancelled = cancel.0.clone();
    shared.client.counters().count(Counter::Searches);
    let run = move || {
        let (Published { view, mapping, .. }, question) = (&*published, &query.question);
        let mut searched = Request::run(&query, &index, mapping, view, &is_cancelled)?;
        if searched.encoded_len() > ANSWER_BYTES {
            return Err(pawl_search::Error::illegal(format!(
                "the hits and buckets of a shard have more than the limit of {ANSWER_BYTES} bytes"
            )));
        }
        let positions =
            searched.hits.iter().map(|hit| hit.position).filter(|_| question.inline_bytes > 0);
        let inline =
            view.fetch(positions, question.with_sources, question.inline_bytes as usize)?;
        searched.hits.iter_mut().zip(inline).for_each(|(hit, stored)| hit.stored = Some(stored));
        Ok(searched)
    };
    Some(shared.searching.run(run).await)
}

/// Opens a context if the search asks for one, or will need one to fetch from.
fn keep_view(
    searched: Searched,
    search: &Search,
    lane: Lane,
    published: Arc<Published>,
    shared: &Shared,
) -> Searched {
    let is_brief = search.keep_alive_ms.is_none();
    if search.context.is_some()
        || (is_brief && searched.hits.iter().all(|hit| hit.stored.is_some()))
    {
        return Searched { context: search.context, ..searched };
    }
    let id = ContextId(shared.client.random());
    let keep = Duration::from_millis(search.keep_alive_ms.unwrap_or(search.timeout_ms));
    match shared.contexts.open(id, lane, published, keep, is_brief) {
        true => Searched { context: Some(id), ..searched },
        false => no_room(),
    }
}

fn context_missing(id: ContextId, cause: &str) -> Searched {
    let reason = format!("No search context found for id [{id}]{cause}");
    refusal(Cause::ContextMissing, "search_context_missing_exception", reason)
}

fn no_room() -> Searched {
    let reason = format!(
        "a node has reached its limit of {CONTEXTS} shards, or {CONTEXT_BYTES} bytes of queries, in \
         open scrolls and points in time; clear those that are done, or let them expire"
    );
    refusal(Cause::TooManyContexts, "too_many_scroll_contexts_exception", reason)
}
