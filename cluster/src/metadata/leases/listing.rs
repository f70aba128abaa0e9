//! Shows who holds and who waits, as of a moment after the question.

use std::ops::Bound;
use std::sync::Arc;

use pawl_proto::{FencingToken, LeaseSpec, QueuePosition};

use super::LeaseTable;
use super::lock::Lock;
use crate::limits::{MAX_LISTED_LOCKS, MAX_LISTED_ROWS};

/// Which locks to show, of those that are held or waited for.
#[derive(Clone, Debug)]
pub enum LockQuery {
    /// The one with this name.
    Named(String),
    /// A page of them, in the order of their names.
    Page {
        /// What their names begin with.
        prefix: String,
        /// The last name of the page before.
        after: Option<String>,
        /// The most to show.
        size: usize,
    },
}

/// The answer to a [`LockQuery`].
#[derive(Debug, Default)]
pub struct LockPage {
    /// The locks. There may be fewer than were asked for, if they have many holders and waiters.
    pub locks: Vec<LockState>,
    /// Whether another page follows.
    pub has_more: bool,
}

/// One lock.
#[derive(Debug)]
pub struct LockState {
    /// Its name.
    pub name: String,
    /// The first of its holders, oldest first.
    pub holders: Vec<LockParticipant<FencingToken>>,
    /// How many it has.
    pub holder_count: usize,
    /// The first of its waiters, in their order.
    pub waiters: Vec<LockParticipant<QueuePosition>>,
    /// How many it has.
    pub waiter_count: usize,
}

/// A holder or a waiter.
#[derive(Debug)]
pub struct LockParticipant<Id> {
    /// Its token or its place.
    pub id: Id,
    /// Its owner, and all its locks.
    pub spec: Arc<LeaseSpec>,
    /// Its mode on this lock.
    pub shared: bool,
    /// Its time to live.
    pub ttl_ms: u64,
}

pub(crate) fn list_page(table: &LeaseTable, query: &LockQuery) -> LockPage {
    let (prefix, after, size) = match query {
        LockQuery::Page { prefix, after, size } => (prefix, after, *size),
        LockQuery::Named(name) => {
            let found = table.locks.get(name).map(|lock| LockState::new(name, lock, table));
            return LockPage { locks: found.into_iter().collect(), has_more: false };
        }
    };
    let start = match after {
        Some(after) if after >= prefix => Bound::Excluded(after),
        _ => Bound::Included(prefix),
    };
    let locks = table.locks.range::<String, _>((start, Bound::Unbounded));
    let (mut page, mut rows) = (LockPage::default(), 0);
    for (name, lock) in locks.take_while(|(name, _)| name.starts_with(prefix)) {
        if page.locks.len() == size || rows >= MAX_LISTED_ROWS {
            page.has_more = true;
            break;
        }
        let state = LockState::new(name, lock, table);
        rows += state.rows();
        page.locks.push(state);
    }
    page
}

impl LockState {
    fn new(name: &str, lock: &Lock, table: &LeaseTable) -> Self {
        let holders = lock.holders.iter().take(MAX_LISTED_LOCKS).map(|&id| {
            let lease = &table.leases[&id];
            LockParticipant {
                id,
                spec: lease.spec.clone(),
                shared: lock.is_shared,
                ttl_ms: lease.ttl_ms,
            }
        });
        let waiters = lock.waiters(MAX_LISTED_LOCKS).into_iter().map(|(id, shared)| {
            let waiter = &table.waiters[&id];
            LockParticipant { id, spec: waiter.spec.clone(), shared, ttl_ms: waiter.ttl_ms }
        });
        Self {
            name: name.to_owned(),
            holders: holders.collect(),
            holder_count: lock.holders.len(),
            waiters: waiters.collect(),
            waiter_count: lock.waiter_count(),
        }
    }

    pub(crate) fn rows(&self) -> usize {
        self.holders.len() + self.waiters.len()
    }
}
