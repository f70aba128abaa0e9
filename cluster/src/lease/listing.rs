//! Shows who holds and who waits, as of a moment after the question.

use std::collections::VecDeque;
use std::ops::Bound;
use std::sync::Arc;

use pawl_proto::{Place, Terms, Token};

use super::lock::Lock;
use super::table::Table;
use crate::limits::{LISTED_LOCKS, LISTED_ROWS, OPEN_LOCK_REQUESTS};
use crate::machine::{CallId, Env, Failure, Reply};
use crate::meta::Consensus;
use crate::timing::Ticks;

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
    pub holders: Vec<Listed<Token>>,
    /// How many it has.
    pub holder_count: usize,
    /// The first of its waiters, in their order.
    pub waiters: Vec<Listed<Place>>,
    /// How many it has.
    pub waiter_count: usize,
}

/// A holder or a waiter.
#[derive(Debug)]
pub struct Listed<Id> {
    /// Its token or its place.
    pub id: Id,
    /// Its owner, and all its locks.
    pub terms: Arc<Terms>,
    /// Its mode on this lock.
    pub shared: bool,
    /// Its time to live.
    pub ttl_ms: u64,
}

#[derive(Debug)]
struct Question {
    call: CallId,
    query: LockQuery,
    round: u64,
    deadline: Ticks,
}

/// The open questions, oldest first.
#[derive(Debug, Default)]
pub(crate) struct Listings {
    open: VecDeque<Question>,
    /// A turn, and the holders and waiters that have been listed in it.
    spent: (u64, usize),
}

impl Listings {
    pub fn ask(
        &mut self,
        call: CallId,
        query: LockQuery,
        deadline: Ticks,
        consensus: &mut Consensus,
        env: &mut Env,
    ) {
        if self.open.len() >= OPEN_LOCK_REQUESTS {
            return env.reply(call, Reply::Listed(Err(Failure::Overloaded)));
        }
        self.open.push_back(Question { call, query, round: consensus.rounds.join(), deadline });
    }

    pub fn advance(&mut self, consensus: &Consensus, env: &mut Env) {
        let is_confirmed = |question: &Question| question.round <= consensus.rounds.confirmed();
        if self.spent.0 != env.turn {
            self.spent = (env.turn, 0);
        }
        while self.spent.1 < LISTED_ROWS
            && let Some(question) = self.open.pop_front_if(|it| is_confirmed(it))
        {
            let page = page(&consensus.state.leases.table, &question.query);
            self.spent.1 += 1 + page.locks.iter().map(LockState::rows).sum::<usize>();
            env.reply(question.call, Reply::Listed(Ok(page)));
        }
        env.wants_another_turn |= self.open.front().is_some_and(is_confirmed);
        if env.is_tick {
            self.open.retain(|question| {
                let is_late = env.now >= question.deadline && !is_confirmed(question);
                if is_late {
                    env.reply(question.call, Reply::Listed(Err(Failure::NoLeader)));
                }
                !is_late
            });
        }
    }
}

pub(super) fn page(table: &Table, query: &LockQuery) -> LockPage {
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
        if page.locks.len() == size || rows >= LISTED_ROWS {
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
    fn new(name: &str, lock: &Lock, table: &Table) -> Self {
        let holders = lock.holders.iter().take(LISTED_LOCKS).map(|&id| {
            let lease = &table.leases[&id];
            Listed { id, terms: lease.terms.clone(), shared: lock.is_shared, ttl_ms: lease.ttl_ms }
        });
        let waiters = lock.waiters(LISTED_LOCKS).into_iter().map(|(id, shared)| {
            let waiter = &table.waiters[&id];
            Listed { id, terms: waiter.terms.clone(), shared, ttl_ms: waiter.ttl_ms }
        });
        Self {
            name: name.to_owned(),
            holders: holders.collect(),
            holder_count: lock.holders.len(),
            waiters: waiters.collect(),
            waiter_count: lock.waiter_count(),
        }
    }

    fn rows(&self) -> usize {
        self.holders.len() + self.waiters.len()
    }
}
