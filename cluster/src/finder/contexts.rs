//! The views that are kept for a later request: of a scroll, a point in time, or a search that has
//! yet to fetch its documents.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use pawl_proto::{ContextId, Lane, Scroll};
use tokio::time::{Instant, sleep};

use super::Shared;
use super::views::Published;
use crate::counters::Counter;
use crate::limits::{CONTEXT_BYTES, CONTEXTS};
use crate::timing::{BRIEF_CONTEXT, CONTEXT_SWEEP, KEEP_ALIVE_MAX, KEEP_ALIVE_MIN};

#[derive(Debug)]
pub(super) struct Context {
    lane: Lane,
    pub published: Arc<Published>,
    pub scroll: Option<Scroll>,
    /// Only for one search, which starts again if it is gone.
    is_brief: bool,
    until: Instant,
}

#[derive(Debug, Default)]
pub(super) struct Contexts(Mutex<BTreeMap<ContextId, Context>>);

impl Contexts {
    /// Returns whether there was room.
    pub fn open(
        &self,
        id: ContextId,
        lane: Lane,
        published: Arc<Published>,
        keep: Duration,
        is_brief: bool,
    ) -> bool {
        let mut all = self.all();
        let alike = || all.iter().filter(|(_, it)| it.is_brief == is_brief);
        let mut has_room = alike().count() < CONTEXTS;
        // Those of clients that have hung up are the ones that pile up.
        if is_brief && !has_room {
            let oldest = alike().min_by_key(|(_, it)| it.until).map(|(id, _)| *id);
            has_room = oldest.and_then(|id| all.remove(&id)).is_some();
        }
        let most = if is_brief { BRIEF_CONTEXT } else { KEEP_ALIVE_MAX };
        let keep = keep.clamp(KEEP_ALIVE_MIN, most);
        if has_room {
            all.insert(
                id,
                Context { lane, published, scroll: None, is_brief, until: deadline(keep) },
            );
        }
        has_room
    }

    /// What a context holds, if it is still there. It is kept for at least `keep` from now.
    pub fn get(
        &self,
        id: ContextId,
        lane: Lane,
        keep: Duration,
    ) -> Option<(Arc<Published>, Option<Scroll>)> {
        let mut all = self.all();
        let context = all.get_mut(&id).filter(|it| it.lane == lane && it.until > Instant::now())?;
        context.until = context.until.max(deadline(keep));
        Some((context.published.clone(), context.scroll.clone()))
    }

    /// Returns whether there was room. One that was sent twice and comes late changes nothing.
    pub fn set_scroll(&self, id: ContextId, scroll: Scroll) -> bool {
        let mut all = self.all();
        let others =
            all.iter().filter(|(other, _)| **other != id).filter_map(|(_, it)| it.scroll.as_ref());
        let has_room = others.chain([&scroll]).map(prost::Message::encoded_len).sum::<usize>()
            <= CONTEXT_BYTES;
        if let Some(context) = all.get_mut(&id).filter(|_| has_room)
            && context.scroll.as_ref().is_none_or(|known| known.pages < scroll.pages)
        {
            context.scroll = Some(scroll);
        }
        has_room
    }

    pub fn release(&self, id: ContextId) {
        self.all().remove(&id);
    }

    fn all(&self) -> MutexGuard<'_, BTreeMap<ContextId, Context>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn deadline(keep: Duration) -> Instant {
    Instant::now() + keep.min(KEEP_ALIVE_MAX)
}

/// Drops the contexts whose time or index is gone. It never ends.
pub(super) async fn expire(shared: Arc<Shared>) {
    loop {
        sleep(CONTEXT_SWEEP).await;
        let (catalog, now) = (shared.client.catalog(), Instant::now());
        let is_over = |_: &ContextId, it: &mut Context| {
            it.until <= now || catalog.index(it.lane.index).is_none()
        };
        let count = shared.contexts.all().extract_if(.., is_over).count();
        shared.client.counters().add(Counter::ContextsExpired, count);
    }
}
