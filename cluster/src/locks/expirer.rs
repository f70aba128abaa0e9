//! Lease expiry: ends the leases that were not renewed in time, and evicts lost nodes' waiters.
//!
//! A lease must end if its holder stops renewing it, but never before its time to live (TTL) has
//! passed. The replicated lease table cannot decide that, because it has no clock: it stores each
//! lease's TTL and renewal count, but no deadline. So the Raft leader alone times the leases, in
//! memory, and a lease expires only when Raft commits the leader's command to end it.
//!
//! # How a lease expires
//!
//! 1. **Timing.** When the leader applies a grant or a renewal, it starts or restarts the lease's
//!    timer. That is after the client sent the request, so the client may count the TTL from when
//!    it sent it. Timers count this node's ticks and not wall time, so a pause only delays them.
//! 2. **Margin.** The timer runs for the TTL plus
//!    [`LEASE_MARGIN_PERCENT`](crate::timing::LEASE_MARGIN_PERCENT) (1%), in case the leader's
//!    clock runs faster than the holder's. That is rounded up to whole ticks, plus one for the tick
//!    in progress (`timers.rs`).
//! 3. **Proposal.** On each tick, the leader proposes one `ExpireLeases` command for the timers
//!    that are due, up to [`MAX_EXPIRED_LEASES_PER_TICK`]. It holds the leader's term, and each
//!    lease's token and current renewal count.
//!    The leases are still held at this point, and can still be renewed.
//! 4. **Checks.** Once the command is committed, every node applies it (`metadata/leases/`), with
//!    the two checks below. A lease that passes both is removed, and later renewals are rejected.
//! 5. **Waiters.** In the same step, the table grants the freed locks to the waiters that are no
//!    longer blocked, in queue order and with new, higher fencing tokens. Each waiter's node sees
//!    the grant when it applies the entry, and replies to its client. The leader starts their
//!    timers.
//!
//! | check | without it |
//! | --- | --- |
//! | The command's term must equal the term of its log entry. | If a deposed leader's command ever reached its successor's log, an outdated timer would end a lease. |
//! | The lease's renewal count must be unchanged. | A renewal that commits just before the expiry is acknowledged, and the lease ends anyway. |
//!
//! If a renewal wins that race, applying it restarts the timer as usual.
//!
//! # A new leader
//!
//! Timers are not replicated, and a new leader cannot know how much of a TTL has passed. Once it
//! has applied everything that its predecessors committed, it starts a full timer for every lease.
//! Nothing expires while there is no leader. So a failover can lengthen a lease, but never shorten
//! it.
//!
//! The holder is not notified of an expiry, and may be paused and unaware of it. Its fencing token
//! is what keeps it from overwriting the next holder's work.
//!
//! # Waiters on lost nodes
//!
//! A waiter is normally withdrawn by the node that its client is connected to. If that node is
//! down, has restarted or was removed, the leader proposes `EvictWaiters` instead. Eviction affects
//! only queued requests. Leases that were granted through the node last until they are released or
//! expire, since their holders can renew them through any other node.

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

/// The lease timers for one term of this node's leadership. Empty on a follower.
#[derive(Debug, Default)]
pub(crate) struct LeaseExpirer {
    leader_term: Option<Term>,
    timers: ExpiryTimers<FencingToken>,
    /// The earliest time for the next eviction, which gives the previous one time to be applied.
    next_eviction_at: Ticks,
}

impl LeaseExpirer {
    /// Updates the timers from newly applied `events`. On a tick, also proposes the evictions and
    /// expiries that are due.
    pub fn advance(&mut self, events: &[LeaseEvent], consensus: &mut Consensus, env: &mut Env) {
        let table = &consensus.state.leases.table;

        // Timers are valid for one term. A new leader gives every lease its full TTL again.
        if self.leader_term != consensus.leader_term() {
            *self = Self { leader_term: consensus.leader_term(), ..Self::default() };
            for (token, lease) in table.leases.iter().take_while(|_| self.leader_term.is_some()) {
                self.timers.start(*token, lease.ttl_ms, env.now);
            }
        }
        let Some(term) = self.leader_term else { return };

        // A changed lease that still exists was granted or renewed. Otherwise it has ended.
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

        // The proposal needs no retry. Once it is in the leader's log, either it is applied or the
        // leader loses its term, and the next leader restarts the timers.
        if !due.is_empty()
            && consensus
                .propose(command::Kind::ExpireLeases(ExpireLeases { term, leases: due.clone() }))
        {
            due.iter().for_each(|expired| self.timers.stop(&expired.token));
            env.counters.add(Counter::LeasesExpired, due.len());
        }
    }

    /// Proposes to evict the waiters of lost nodes. Otherwise each of them would be granted the
    /// lock in turn, and hold it unused for a full TTL. A node that was only cut off submits its
    /// requests again.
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

/// Returns an eviction for each node incarnation that has queued requests. It seeks from one
/// incarnation to the next instead of scanning the queue.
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
