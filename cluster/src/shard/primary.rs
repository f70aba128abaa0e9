//! The copy that decides: it runs operations, sends their results, and works out the commit point.

use pawl_proto::reconfigure::Step;
use pawl_proto::{Ack, CopyId, Forward, Lag, NodeId, PullRows, Reconfigure, Shard, Term, command};

use super::copy::ShardCopy;
use super::follower::{Follower, Round};
use super::history;
use super::in_sync::{Standing, Warden};
use crate::counters::Counter;
use crate::document::LaneKind;
use crate::finder::Notice;
use crate::ledger::{Allowance, Desk, Gate, Progress, Rounds, Spent, Workplace};
use crate::machine::Env;
use crate::meta::Catalog;
use crate::storage::{self, Store};
use crate::timing::Ticks;

/// A primary, for one term. It never outlives the process: one that restarts may have sent
/// entries that its own disk lost, so it needs a new term like any other copy.
#[derive(Debug)]
pub(super) struct Primary {
    desk: Desk,
    rounds: Rounds,
    followers: Vec<Follower>,
    warden: Warden,
}

impl Primary {
    /// Promotes a copy. It keeps its log up to the first gap, which holds every committed entry,
    /// and its term begins there. Entries beyond the gap cannot have been acknowledged.
    pub fn promote(copy: &mut ShardCopy, term: Term, env: &mut Env) -> Self {
        assert!(
            copy.is_verified && copy.is_complete(),
            "only a copy with every committed entry leads"
        );
        let gap = copy.log.end();
        env.counters.add(Counter::Failovers, (!copy.header.history.is_empty()).into());
        copy.enter_term(term, history::extended(&copy.header.history, term, gap), env);
        env.counters.count(Counter::Promotions);
        Self {
            desk: Desk::new(&copy.settled, &copy.log, &env.budgets),
            rounds: Rounds::default(),
            followers: Vec::new(),
            warden: Warden::new(gap),
        }
    }

    pub fn configure(&mut self, shard: &Shard, floor: usize, env: &Env) {
        self.warden.configure(shard, floor, &mut self.followers, env);
    }

    pub fn submit(&mut self, forward: Forward, env: &mut Env) {
        self.desk.submit(forward, env);
    }

    pub fn on_ack(&mut self, copy: &ShardCopy, ack: &Ack, env: &Env) {
        if let Some(follower) = self.follower(ack.session.copy) {
            follower.on_ack(ack, copy, env);
        }
    }

    pub fn on_pull(&mut self, copy: &mut ShardCopy, pull: PullRows) {
        if let Some(follower) = self.follower(pull.session.copy) {
            follower.on_pull(pull, copy);
        }
    }

    pub fn on_reconnect(&mut self, node: NodeId, now: Ticks) {
        let there = self.followers.iter_mut().filter(|follower| follower.placement.node == node);
        there.for_each(|follower| follower.rewind(now));
    }

    pub fn lags(&self, copy: &ShardCopy) -> Vec<Lag> {
        let lag = |follower: &Follower| Lag {
            copy: follower.placement.copy,
            entries: copy.log.end().0.saturating_sub(follower.durable.0),
        };
        self.followers.iter().map(lag).collect()
    }

    /// Does what has become possible, and returns whether there is more to do without being told.
    pub fn advance(
        &mut self,
        copy: &mut ShardCopy,
        catalog: &Catalog,
        backlog: Allowance,
        spent: &mut Spent,
        env: &mut Env,
    ) -> storage::Result<bool> {
        assert!(copy.is_complete(), "a primary has every committed entry");
        assert_eq!(copy.log.since(copy.log.end()).count(), 0, "a primary's log has no gap");
        copy.follow_disk(env);
        self.decide(copy, catalog, backlog, spent, env)?;
        self.commit(copy, env);
        let is_new = self.rounds.is_wanted() && !self.rounds.is_under_way();
        if is_new {
            self.rounds.start();
            // With no other copy to ask, it is confirmed already.
            self.commit(copy, env);
        }
        let round = Round { latest: self.rounds.started(), is_new };
        for follower in &mut self.followers {
            follower.advance(copy, round, env)?;
        }
        // A copy that it brought into the set could be promoted. If a crash then took this copy
        // back to the old term, it would help the old primary to commit behind that one's back.
        if copy.is_header_durable(env)
            && let Some(in_sync) = self.warden.review(&mut self.followers, copy, env)
        {
            let (lane, config) = (copy.header.lane, self.warden.config());
            let step = Some(Step::InSync(in_sync));
            env.propose(command::Kind::Reconfigure(Reconfigure { lane, config, step }));
        }
        copy.feed(env);
        Ok(copy.awaits_disk(env) || env.wants_another_turn)
    }

    /// Runs queued operations, and journals the entries that they make.
    fn decide(
        &mut self,
        copy: &mut ShardCopy,
        catalog: &Catalog,
        backlog: Allowance,
        spent: &mut Spent,
        env: &mut Env,
    ) -> storage::Result<()> {
        let is_full = env.peers.is_disk_full(env.me)
            || self.awaited().any(|follower| env.peers.is_disk_full(follower.placement.node));
        let (first_new, table) = (copy.log.end(), env.table.clone());
        let (index, mapping) =
            catalog.mapped(copy.header.lane.index).expect("a copy goes with its index");
        let mut place = Workplace {
            catalog,
            index,
            mapping,
            log: &mut copy.log,
            rows: &Store::new(&table, copy.header.store),
            rounds: &mut self.rounds,
            term: copy.header.term,
            kind: LaneKind::Shard,
            gate: if is_full { Gate::DiskFull } else { Gate::Open },
            backlog,
            quota: None,
        };
        self.desk.work(&mut place, spent, env)?;
        if env.is_tick {
            self.desk.tick(&mut place, env)?;
        }
        let entries = copy.log.since(first_new).map(|logged| logged.encoded.clone()).collect();
        copy.journal(entries, env);
        Ok(())
    }

    /// Moves the commit point to the lowest disk among the copies that are waited for, and sends
    /// the answers that this makes safe.
    fn commit(&mut self, copy: &mut ShardCopy, env: &mut Env) {
        if !copy.is_header_durable(env) {
            return;
        }

        // Nothing counts as committed in this term before every copy has reached its start. Else a
        // copy with a committed entry could seem to have an older log than one without it, as in
        // figure 8 of the Raft paper.
        let lowest = self.awaited().map(Follower::confirmed).fold(copy.durable, Ord::min);
        if lowest >= self.warden.term_start() {
            copy.commit = copy.commit.max(lowest);
        }

        let round = self.awaited().map(|follower| follower.round).fold(u64::MAX, Ord::min);
        self.rounds.confirm(round);
        let existing = self.followers.iter().filter(|follower| follower.exists);
        let needed = self.desk.needed_by_backups(env.now).unwrap_or(copy.commit);
        copy.retain_from = existing.map(|follower| follower.durable).fold(needed, Ord::min);
        let confirmed_round = self.rounds.confirmed();
        let progress = Progress { commit: copy.commit, durable: copy.durable, confirmed_round };
        for ask in self.desk.release(progress, env) {
            copy.awaited = copy.awaited.max(ask.point);
            env.tell_finder(Notice::Ask(ask.into()));
        }
    }

    fn awaited(&self) -> impl Iterator<Item = &Follower> {
        self.followers.iter().filter(|follower| follower.standing != Standing::Outside)
    }

    fn follower(&mut self, copy: CopyId) -> Option<&mut Follower> {
        self.followers.iter_mut().find(|follower| follower.placement.copy == copy)
    }
}
