//! Search contexts: snapshots that are kept for a later request. A context belongs to a scroll, a
//! point in time, or a search that has yet to fetch its documents.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use pawl_proto::{ContextId, PartitionId, Scroll};
use tokio::time::{Instant, sleep};

use super::Shared;
use super::snapshots::PublishedSnapshot;
use super::usage::Measurement;
use crate::counters::Counter;
use crate::limits::MAX_SEARCH_CONTEXTS;
use crate::timing::{CONTEXT_SWEEP_INTERVAL, FETCH_CONTEXT_TTL, MAX_KEEP_ALIVE, MIN_KEEP_ALIVE};

/// What a context is kept for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ContextKind {
    /// Only the fetch of one search, which restarts if the context is gone.
    Transient,
    /// A client's scroll.
    Scroll,
    /// A point in time, or a task that pages through its matches.
    Other,
}

#[derive(Debug)]
pub(super) struct SearchContext {
    partition: PartitionId,
    pub published: Arc<PublishedSnapshot>,
    pub scroll: Option<Scroll>,
    kind: ContextKind,
    expires_at: Instant,
    _measurement: Option<Measurement>,
}

#[derive(Debug, Default)]
pub(super) struct SearchContexts(Mutex<BTreeMap<ContextId, SearchContext>>);

impl SearchContexts {
    /// Opens a context, and returns whether there was capacity for it. Transient contexts have a
    /// separate limit, so scrolls cannot crowd out ordinary searches.
    pub fn open(
        &self,
        id: ContextId,
        partition: PartitionId,
        published: Arc<PublishedSnapshot>,
        keep_alive: Duration,
        kind: ContextKind,
        measurement: Option<Measurement>,
    ) -> bool {
        let mut contexts = self.lock();
        let is_transient = kind == ContextKind::Transient;
        let same_kind = || {
            contexts.iter().filter(|(_, it)| (it.kind == ContextKind::Transient) == is_transient)
        };
        let mut has_capacity = same_kind().count() < MAX_SEARCH_CONTEXTS;
        // Evict the transient context that expires first. The ones that accumulate belong to
        // clients that have disconnected.
        if is_transient && !has_capacity {
            let oldest = same_kind().min_by_key(|(_, it)| it.expires_at).map(|(id, _)| *id);
            has_capacity = oldest.and_then(|id| contexts.remove(&id)).is_some();
        }

        let max_keep_alive = if is_transient { FETCH_CONTEXT_TTL } else { MAX_KEEP_ALIVE };
        let keep_alive = keep_alive.clamp(MIN_KEEP_ALIVE, max_keep_alive);
        if has_capacity {
            contexts.insert(
                id,
                SearchContext {
                    partition,
                    published,
                    scroll: None,
                    kind,
                    expires_at: deadline(keep_alive),
                    _measurement: measurement,
                },
            );
        }
        has_capacity
    }

    /// Returns a context's snapshot and scroll, unless it has expired. Extends its life to at least
    /// `keep_alive` from now.
    pub fn get(
        &self,
        id: ContextId,
        partition: PartitionId,
        keep_alive: Duration,
    ) -> Option<(Arc<PublishedSnapshot>, Option<Scroll>)> {
        let mut contexts = self.lock();
        let context = contexts
            .get_mut(&id)
            .filter(|it| it.partition == partition && it.expires_at > Instant::now())?;
        context.expires_at = context.expires_at.max(deadline(keep_alive));
        Some((context.published.clone(), context.scroll.clone()))
    }

    /// Stores a scroll's position in its context, and returns whether there was capacity for it. A
    /// delayed duplicate of an earlier update is ignored.
    pub fn set_scroll(&self, id: ContextId, scroll: Scroll, max_bytes: usize) -> bool {
        let mut contexts = self.lock();
        let others = contexts
            .iter()
            .filter(|(other, _)| **other != id)
            .filter_map(|(_, it)| it.scroll.as_ref());
        let has_capacity =
            others.chain([&scroll]).map(prost::Message::encoded_len).sum::<usize>() <= max_bytes;
        if let Some(context) = contexts.get_mut(&id).filter(|_| has_capacity)
            && context.scroll.as_ref().is_none_or(|known| known.pages < scroll.pages)
        {
            context.scroll = Some(scroll);
        }
        has_capacity
    }

    pub fn release(&self, id: ContextId) {
        self.lock().remove(&id);
    }

    /// Releases the contexts of all scrolls, and returns their number.
    pub fn release_scrolls(&self) -> u64 {
        self.lock().extract_if(.., |_, it| it.kind == ContextKind::Scroll).count() as u64
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<ContextId, SearchContext>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn deadline(keep_alive: Duration) -> Instant {
    Instant::now() + keep_alive.min(MAX_KEEP_ALIVE)
}

/// Periodically drops the contexts and offers that have expired or whose index is deleted. Never
/// returns.
pub(super) async fn expire(shared: Arc<Shared>) {
    loop {
        sleep(CONTEXT_SWEEP_INTERVAL).await;
        let catalog = shared.client.catalog();
        let now = Instant::now();
        let is_expired = |_: &ContextId, it: &mut SearchContext| {
            it.expires_at <= now || catalog.index(it.partition.index).is_none()
        };
        let count = shared.contexts.lock().extract_if(.., is_expired).count();
        shared.client.counters().add(Counter::ContextsExpired, count);
        shared.offers.expire(&catalog);
    }
}
