//! Lists locks with their holders and waiters, a page at a time.
//!
//! This only reads the table. `locks/listing.rs` first makes sure that the table is current.

use std::ops::Bound;
use std::sync::Arc;

use pawl_proto::{FencingToken, LeaseSpec, QueuePosition};

use super::LeaseTable;
use super::lock::Lock;
use crate::limits::{MAX_LISTED_LOCKS, MAX_LISTED_ROWS};

/// Which locks to list. A lock exists only while it is held or waited for.
#[derive(Clone, Debug)]
pub enum LockQuery {
    /// The lock with this name.
    Named(String),
    /// A page of locks, in order of name.
    Page {
        /// The prefix that their names must have.
        prefix: String,
        /// The last name on the previous page.
        after: Option<String>,
        /// The maximum number of locks.
        size: usize,
    },
}

/// The result of a [`LockQuery`].
#[derive(Debug, Default)]
pub struct LockPage {
    /// The locks. There may be fewer than requested if they have many holders and waiters.
    pub locks: Vec<LockState>,
    /// Whether another page follows.
    pub has_more: bool,
}

/// One lock.
#[derive(Debug)]
pub struct LockState {
    /// Its name.
    pub name: String,
    /// Its holders, oldest first. A long list is truncated.
    pub holders: Vec<LockParticipant<FencingToken>>,
    /// The total number of holders.
    pub holder_count: usize,
    /// Its waiters, in queue order. A long list is truncated.
    pub waiters: Vec<LockParticipant<QueuePosition>>,
    /// The total number of waiters.
    pub waiter_count: usize,
}

/// A holder or a waiter.
#[derive(Debug)]
pub struct LockParticipant<Id> {
    /// A holder's fencing token, or a waiter's queue position.
    pub id: Id,
    /// Its owner, and all its locks.
    pub spec: Arc<LeaseSpec>,
    /// Whether it holds or wants this lock in shared mode.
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

    let mut page = LockPage::default();
    let mut rows = 0;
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
