//! The copy that decides: it runs operations, sends their results, and works out the commit point.

use pawl_proto::reconfigure::Change;
use pawl_proto::{
    Ack, CopyId, ForwardRequest, NodeId, PullRows, Reconfigure, ReplicaLag, ShardConfig, Term,
    command,
};

use super::copy::ShardCopy;
use super::in_sync::{InSyncTracker, SyncState};
use super::progress::{CurrentRound, ReplicaProgress};
use crate::counters::Counter;
use crate::document::PartitionKind;
use crate::env::{Env, MemoryAllowance, SearchEvent};
use crate::log::term_history;
use crate::metadata::Catalog;
use crate::partition::{
    DiskSpace, ExecContext, Executor, LeadershipRounds, PartitionProgress, TurnBudget,
};
use crate::storage::{self, Store};
use crate::timing::Ticks;

/// A primary, for one term. It never outlives the process: one that restarts may have sent
/// entries that its own disk lost, so it needs a new term like any other copy.
#[derive(Debug)]
pub(super) struct Primary {
    executor: Executor,
    rounds: LeadershipRounds,
    replicas: Vec<ReplicaProgress>,
    in_sync_tracker: InSyncTracker,
}

impl Primary {
    /// Promotes a copy. It keeps its log up to the first gap, which holds every committed entry,
    /// and its term begins there. Entries beyond the gap cannot have been acknowledged.
    pub fn promote(copy: &mut ShardCopy, term: Term, env: &mut Env) -> Self {
        assert!(
            copy.is_verified && copy.has_all_committed(),
            "only a copy with every committed entry leads"
        );
        let gap = copy.log.end();
        env.counters.add(Counter::Failovers, (!copy.header.history.is_empty()).into());
        copy.enter_term(term, term_history::with_new_term(&copy.header.history, term, gap), env);
        env.counters.increment(Counter::Promotions);
        Self {
            executor: Executor::new(&copy.applied_state, &copy.log, &env.budgets),
            rounds: LeadershipRounds::default(),
            replicas: Vec::new(),
            in_sync_tracker: InSyncTracker::new(gap),
        }
    }

    pub fn apply_config(&mut self, shard: &ShardConfig, min_in_sync: usize, env: &Env) {
        self.in_sync_tracker.apply_config(shard, min_in_sync, &mut self.replicas, env);
    }

    pub fn submit(&mut self, request: ForwardRequest, env: &mut Env) {
        self.executor.submit(request, env);
    }

    pub fn on_ack(&mut self, copy: &ShardCopy, ack: &Ack, env: &Env) {
        if let Some(replica) = self.replica_mut(ack.session.copy) {
            replica.on_ack(ack, copy, env);
        }
    }

    pub fn on_pull_rows(&mut self, copy: &mut ShardCopy, pull: PullRows) {
        if let Some(replica) = self.replica_mut(pull.session.copy) {
            replica.on_pull_rows(pull, copy);
        }
    }

    pub fn on_reconnect(&mut self, node: NodeId, now: Ticks) {
        let on_node = self.replicas.iter_mut().filter(|replica| replica.placement.node == node);
        on_node.for_each(|replica| replica.rewind(now));
    }

    pub fn lags(&self, copy: &ShardCopy) -> Vec<ReplicaLag> {
        let lag = |replica: &ReplicaProgress| ReplicaLag {
            copy: replica.placement.copy,
            entries: copy.log.end().0.saturating_sub(replica.durable.0),
        };
        self.replicas.iter().map(lag).collect()
    }

    /// Does what has become possible, and returns whether there is more to do without being told.
    pub fn advance(
        &mut self,
        copy: &mut ShardCopy,
        catalog: &Catalog,
        backlog: MemoryAllowance,
        turn_budget: &mut TurnBudget,
        env: &mut Env,
    ) -> storage::Result<bool> {
        assert!(copy.has_all_committed(), "a primary has every committed entry");
        assert_eq!(copy.log.entries_from(copy.log.end()).count(), 0, "a primary's log has no gap");
        copy.poll_disk(env);
        self.execute_queued(copy, catalog, backlog, turn_budget, env)?;
        self.advance_commit_point(copy, env);
        let is_new = self.rounds.is_requested() && !self.rounds.is_in_flight();
        if is_new {
            self.rounds.start();
            // With no other copy to ask, it is confirmed already.
            self.advance_commit_point(copy, env);
        }
        let round = CurrentRound { latest: self.rounds.started(), is_new };
        for replica in &mut self.replicas {
            replica.replicate(copy, round, env)?;
        }
        // A copy that it brought into the set could be promoted. If a crash then took this copy
        // back to the old term, it would help the old primary to commit behind that one's back.
        if copy.is_header_durable(env)
            && let Some(in_sync) = self.in_sync_tracker.next_proposal(&mut self.replicas, copy, env)
        {
            let (partition, config_version) =
                (copy.header.partition, self.in_sync_tracker.config_version());
            let change = Some(Change::InSync(in_sync));
            env.propose(command::Kind::Reconfigure(Reconfigure {
                partition,
                config_version,
                change,
            }));
        }
        copy.apply_committed(env);
        Ok(copy.awaits_disk(env) || env.wants_another_turn)
    }

    /// Runs queued operations, and journals the entries that they make.
    fn execute_queued(
        &mut self,
        copy: &mut ShardCopy,
        catalog: &Catalog,
        backlog: MemoryAllowance,
        turn_budget: &mut TurnBudget,
        env: &mut Env,
    ) -> storage::Result<()> {
        let is_full = env.peers.is_disk_full(env.me)
            || self
                .awaited_replicas()
                .any(|replica| env.peers.is_disk_full(replica.placement.node));
        let (first_new, table) = (copy.log.end(), env.table.clone());
        let (index, mapping) = catalog
            .index_with_mapping(copy.header.partition.index)
            .expect("a copy goes with its index");
        let mut context = ExecContext {
            catalog,
            index,
            mapping,
            log: &mut copy.log,
            rows: &Store::new(&table, copy.header.store),
            rounds: &mut self.rounds,
            term: copy.header.term,
            kind: PartitionKind::Shard,
            disk_space: if is_full { DiskSpace::Full } else { DiskSpace::Available },
            backlog,
            quota: None,
        };
        self.executor.run_queued(&mut context, turn_budget, env)?;
        if env.is_tick {
            self.executor.tick(&mut context, env)?;
        }
        let entries =
            copy.log.entries_from(first_new).map(|logged| logged.encoded.clone()).collect();
        copy.journal_entries(entries, env);
        Ok(())
    }

    /// Moves the commit point to the lowest disk among the copies that are waited for, and sends
    /// the answers that this makes safe.
    fn advance_commit_point(&mut self, copy: &mut ShardCopy, env: &mut Env) {
        if !copy.is_header_durable(env) {
            return;
        }

        // Nothing counts as committed in this term before every copy has reached its start. Else a
        // copy with a committed entry could seem to have an older log than one without it, as in
        // figure 8 of the Raft paper.
        let min_durable =
            self.awaited_replicas().map(ReplicaProgress::match_point).fold(copy.durable, Ord::min);
        if min_durable >= self.in_sync_tracker.term_start() {
            copy.commit = copy.commit.max(min_durable);
        }

        let round = self.awaited_replicas().map(|replica| replica.round).fold(u64::MAX, Ord::min);
        self.rounds.confirm(round);
        let existing = self.replicas.iter().filter(|replica| replica.exists);
        let needed_from = self.executor.backup_retain_point(env.now).unwrap_or(copy.commit);
        copy.retain_from = existing.map(|replica| replica.durable).fold(needed_from, Ord::min);
        let confirmed_round = self.rounds.confirmed();
        let progress =
            PartitionProgress { commit: copy.commit, durable: copy.durable, confirmed_round };
        for search in self.executor.release_replies(progress, env) {
            copy.apply_target = copy.apply_target.max(search.point);
            env.notify_search_service(SearchEvent::Search(search.into()));
        }
    }

    fn awaited_replicas(&self) -> impl Iterator<Item = &ReplicaProgress> {
        self.replicas.iter().filter(|replica| replica.sync_state != SyncState::OutOfSync)
    }

    fn replica_mut(&mut self, copy: CopyId) -> Option<&mut ReplicaProgress> {
        self.replicas.iter_mut().find(|replica| replica.placement.copy == copy)
    }
}
