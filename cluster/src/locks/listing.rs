//! Serves linearizable listings of locks from this node's lease table.
//!
//! Each query waits for a read-index round, so that it sees every grant and release that was
//! committed before it arrived. The rows listed in one turn are limited, so that large listings do
//! not stall the node.

use std::collections::VecDeque;

use crate::consensus::Consensus;
use crate::env::{CallId, Env, Reply, RequestFailure};
use crate::limits::{MAX_LISTED_ROWS, MAX_OPEN_LOCK_REQUESTS};
use crate::metadata::{LockQuery, LockState, list_page};
use crate::timing::Ticks;

#[derive(Debug)]
struct PendingQuery {
    call: CallId,
    query: LockQuery,
    round: u64,
    deadline: Ticks,
}

/// The pending queries, oldest first.
#[derive(Debug, Default)]
pub(crate) struct LockListings {
    open: VecDeque<PendingQuery>,
    /// The current turn, and the number of holders and waiters listed in it so far.
    rows_this_turn: (u64, usize),
}

impl LockListings {
    pub fn submit(
        &mut self,
        call: CallId,
        query: LockQuery,
        deadline: Ticks,
        consensus: &mut Consensus,
        env: &mut Env,
    ) {
        if self.open.len() >= MAX_OPEN_LOCK_REQUESTS {
            return env.reply(call, Reply::LocksListed(Err(RequestFailure::Overloaded)));
        }
        self.open.push_back(PendingQuery {
            call,
            query,
            round: consensus.rounds.request_next(),
            deadline,
        });
    }

    pub fn advance(&mut self, consensus: &Consensus, env: &mut Env) {
        let is_confirmed = |pending: &PendingQuery| pending.round <= consensus.rounds.confirmed();
        if self.rows_this_turn.0 != env.turn {
            self.rows_this_turn = (env.turn, 0);
        }
        while self.rows_this_turn.1 < MAX_LISTED_ROWS
            && let Some(pending) = self.open.pop_front_if(|it| is_confirmed(it))
        {
            let page = list_page(&consensus.state.leases.table, &pending.query);
            self.rows_this_turn.1 += 1 + page.locks.iter().map(LockState::rows).sum::<usize>();
            env.reply(pending.call, Reply::LocksListed(Ok(page)));
        }
        env.wants_another_turn |= self.open.front().is_some_and(is_confirmed);

        if env.is_tick {
            self.open.retain(|pending| {
                let is_timed_out = env.now >= pending.deadline && !is_confirmed(pending);
                if is_timed_out {
                    env.reply(pending.call, Reply::LocksListed(Err(RequestFailure::NoLeader)));
                }
                !is_timed_out
            });
        }
    }
}
