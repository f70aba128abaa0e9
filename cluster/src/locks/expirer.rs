//! What the Raft leader does for the lock service: it ends the leases whose time has run out, and
//! clears the queue of requests whose node is lost.

use pawl_proto::{
    EvictWaiters, ExpireLeases, ExpiredLease, FencingToken, RequestId, Term, command,
};

use super::timers::ExpiryTimers;
use crate::consensus::Consensus;
use crate::counters::Counter;
use crate::env::Env;
use crate::limits::MAX_EXPIRED_LEASES_PER_TICK;
use crate::metadata::{LeaseEvent, LeaseTable};
use crate::timing::{RETRY_INTERVAL, Ticks};

/// The clocks of one reign. A new leader cannot know how much of a lease has passed, so it gives
/// each all of its time again.
#[derive(Debug, Default)]
pub(crate) struct LeaseExpirer {
    leader_term: Option<Term>,
    timers: ExpiryTimers<FencingToken>,
    /// No eviction is proposed before this, so that the last has time to be applied.
    next_eviction_at: Ticks,
}

impl LeaseExpirer {
    pub fn advance(&mut self, events: &[LeaseEvent], consensus: &mut Consensus, env: &mut Env) {
        let table = &consensus.state.leases.table;
        if self.leader_term != consensus.leader_term() {
            *self = Self { leader_term: consensus.leader_term(), ..Self::default() };
            for (token, lease) in table.leases.iter().take_while(|_| self.leader_term.is_some()) {
                self.timers.start(*token, lease.ttl_ms, env.now);
            }
        }
        let Some(term) = self.leader_term else { return };
        for event in events {
            let LeaseEvent::LeaseChanged(token) = event else { continue };
            match table.leases.get(token) {
                Some(lease) => self.timers.start(*token, lease.ttl_ms, env.now),
                None => self.timers.stop(token),
            }
        }
        if env.is_tick {
            self.evict_lost_waiters(consensus, env);
            self.expire_due_leases(term, consensus, env);
        }
    }

    fn expire_due_leases(&mut self, term: Term, consensus: &mut Consensus, env: &Env) {
        let table = &consensus.state.leases.table;
        let to_expired = |&token| ExpiredLease { token, renewals: table.leases[&token].renewals };
        let due: Vec<ExpiredLease> =
            self.timers.due(env.now).take(MAX_EXPIRED_LEASES_PER_TICK).map(to_expired).collect();
        // Once it is in the log, it is applied or the reign is over.
        if !due.is_empty()
            && consensus
                .propose(command::Kind::ExpireLeases(ExpireLeases { term, leases: due.clone() }))
        {
            due.iter().for_each(|expired| self.timers.stop(&expired.token));
            env.counters.add(Counter::LeasesExpired, due.len());
        }
    }

    /// Otherwise each of a lost node's waiters would be granted the lock in turn, and keep it for
    /// a whole lease. If the node was only cut off, it asks again.
    fn evict_lost_waiters(&mut self, consensus: &mut Consensus, env: &Env) {
        if env.now < self.next_eviction_at {
            return;
        }
        let state = &consensus.state;
        let is_lost = |eviction: &EvictWaiters| {
            let member = state.catalog.members.get(&eviction.node);
            env.peers.is_down(eviction.node)
                || member.is_none_or(|it| it.info.incarnation > eviction.incarnation)
        };
        for eviction in
            waiting_incarnations(&state.leases.table).filter(is_lost).collect::<Vec<_>>()
        {
            if consensus.propose(command::Kind::EvictWaiters(eviction)) {
                self.next_eviction_at = env.now + RETRY_INTERVAL;
                env.counters.increment(Counter::Evictions);
            }
        }
    }
}

/// Each run of a node that has requests in the queue.
fn waiting_incarnations(table: &LeaseTable) -> impl Iterator<Item = EvictWaiters> {
    let next_incarnation = |request_id: &&RequestId| {
        let mut later = table.request_ids.range(RequestId { number: u64::MAX, ..**request_id }..);
        later
            .find(|(it, _)| (it.node, it.incarnation) != (request_id.node, request_id.incarnation))
            .map(|(it, _)| it)
    };
    let first_requests = std::iter::successors(table.request_ids.keys().next(), next_incarnation);
    first_requests.map(|request_id| EvictWaiters {
        node: request_id.node,
        incarnation: request_id.incarnation,
    })
}
