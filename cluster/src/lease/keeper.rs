//! What the Raft leader does for the lock service: it ends the leases whose time has run out, and
//! clears the queue of requests whose node is lost.

use pawl_proto::{Asker, Evict, Expire, Lapse, Term, Token, command};

use super::table::Table;
use super::{Event, Timers};
use crate::counters::Counter;
use crate::limits::EXPIRED_LEASES;
use crate::machine::Env;
use crate::meta::Consensus;
use crate::timing::{RETRY, Ticks};

/// The clocks of one reign. A new leader cannot know how much of a lease has passed, so it gives
/// each all of its time again.
#[derive(Debug, Default)]
pub(crate) struct Keeper {
    reign: Option<Term>,
    timers: Timers<Token>,
    /// No eviction is proposed before this, so that the last has time to be applied.
    evict_at: Ticks,
}

impl Keeper {
    pub fn advance(&mut self, events: &[Event], consensus: &mut Consensus, env: &mut Env) {
        let table = &consensus.state.leases.table;
        if self.reign != consensus.reign() {
            *self = Self { reign: consensus.reign(), ..Self::default() };
            for (token, lease) in table.leases.iter().take_while(|_| self.reign.is_some()) {
                self.timers.start(*token, lease.ttl_ms, env.now);
            }
        }
        let Some(term) = self.reign else { return };
        for event in events {
            let Event::Changed(token) = event else { continue };
            match table.leases.get(token) {
                Some(lease) => self.timers.start(*token, lease.ttl_ms, env.now),
                None => self.timers.stop(token),
            }
        }
        if env.is_tick {
            self.evict(consensus, env);
            self.expire(term, consensus, env);
        }
    }

    fn expire(&mut self, term: Term, consensus: &mut Consensus, env: &Env) {
        let table = &consensus.state.leases.table;
        let lapse = |&token| Lapse { token, renewals: table.leases[&token].renewals };
        let due: Vec<Lapse> = self.timers.due(env.now).take(EXPIRED_LEASES).map(lapse).collect();
        // Once it is in the log, it is applied or the reign is over.
        if !due.is_empty()
            && consensus.propose(command::Kind::Expire(Expire { term, leases: due.clone() }))
        {
            due.iter().for_each(|lapse| self.timers.stop(&lapse.token));
            env.counters.add(Counter::LeasesExpired, due.len());
        }
    }

    /// Otherwise each of a lost node's waiters would be granted the lock in turn, and keep it for
    /// a whole lease. If the node was only cut off, it asks again.
    fn evict(&mut self, consensus: &mut Consensus, env: &Env) {
        if env.now < self.evict_at {
            return;
        }
        let state = &consensus.state;
        let is_lost = |run: &Evict| {
            let member = state.catalog.members.get(&run.node);
            env.peers.is_down(run.node) || member.is_none_or(|it| it.profile.boot > run.boot)
        };
        for run in waiting_runs(&state.leases.table).filter(is_lost).collect::<Vec<_>>() {
            if consensus.propose(command::Kind::Evict(run)) {
                self.evict_at = env.now + RETRY;
                env.counters.count(Counter::Evictions);
            }
        }
    }
}

/// Each run of a node that has requests in the queue.
fn waiting_runs(table: &Table) -> impl Iterator<Item = Evict> {
    let next_run = |asker: &&Asker| {
        let mut later = table.askers.range(Asker { number: u64::MAX, ..**asker }..);
        later.find(|(it, _)| (it.node, it.boot) != (asker.node, asker.boot)).map(|(it, _)| it)
    };
    let firsts = std::iter::successors(table.askers.keys().next(), next_run);
    firsts.map(|asker| Evict { node: asker.node, boot: asker.boot })
}
