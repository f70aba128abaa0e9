//! The primary of a shard: its promotion, and its work in each turn.
//!
//! The primary executes every operation, appends the resulting entries to its log, and sends them
//! to the replicas while its own journal syncs. Each replica acknowledges its *durable point*,
//! below which its journal is synced and has no gap. The lowest of those is the commit point
//! (see [`commit`]).
//!
//! # Promotion
//!
//! A copy becomes primary only when Raft commits its promotion:
//!
//! 1. The Raft leader notices that the primary is down, restarted or impaired, and chooses an
//!    in-sync copy to replace it (`consensus/placement/promotion.rs`). It need not compare logs,
//!    because the commit rule has put every committed entry on every in-sync copy.
//! 2. Raft commits the choice with a new term, for one incarnation of the chosen node
//!    (`metadata/shard_config.rs`).
//! 3. That node sees the change in its catalog (`hosted_copy.rs`). If the copy has restarted and is
//!    still unverified, its disk may have lost writes, so it first compares logs with the other
//!    copies, and proposes the promotion of one that is more up to date (`candidate.rs`).
//! 4. [`Primary::promote`] starts the new term at the first gap in the copy's log.
//! 5. The new primary sends its term history to the replicas, which truncate the entries that
//!    conflict with it and receive those that they lack. It commits nothing until every in-sync
//!    replica has reached the start of the term.
//!
//! The old primary may still be running, but it can commit nothing that its successor lacks, and
//! confirm no new read. It needs an acknowledgement from every in-sync copy, and one of those is
//! its successor, which now rejects the old term.

mod commit;
mod service;

use pawl_proto::reconfigure::Change;
use pawl_proto::{
    Ack, CopyId, NodeId, PullRows, Reconfigure, ReplicaLag, SeqNo, ShardConfig, Term, command,
};

pub(super) use self::service::Service;
use super::copy::ShardCopy;
use super::in_sync::InSyncTracker;
use super::progress::{CurrentRound, ReplicaProgress};
use crate::counters::Counter;
use crate::document::PartitionKind;
use crate::env::{Env, MemoryAllowance};
use crate::log::term_history;
use crate::metadata::Catalog;
use crate::partition::{DiskSpace, ExecContext, IndexThrottle, LeadershipRounds, TurnBudget};
use crate::storage::{self, Store};
use crate::timing::Ticks;

/// The state of a primary, for one term.
///
/// It is never persisted. A primary sends entries before they are on its own disk, so after a
/// restart it could write different entries under the same stamps. It therefore needs a new term,
/// like any other copy.
#[derive(Debug)]
pub(super) struct Primary {
    pub service: Service,
    /// The rounds in which the replicas confirm that this term is still current.
    rounds: LeadershipRounds,
    /// Every other copy of the shard, whether in sync or not.
    replicas: Vec<ReplicaProgress>,
    in_sync_tracker: InSyncTracker,
    index_throttle: IndexThrottle,
}

impl Primary {
    /// Makes `copy` the primary for `term`, after Raft has committed its promotion.
    ///
    /// The copy keeps its log up to the first gap, and the new term begins there. For example, a
    /// copy with entries 0 to 7 and 9 keeps 0 to 7, drops 9, and writes its first new entry at 8.
    ///
    /// The caller must then call [`Self::apply_config`], which tells the primary its replicas.
    pub fn promote(copy: &mut ShardCopy, term: Term, env: &mut Env) -> Self {
        assert!(
            copy.is_verified && copy.has_all_committed(),
            "only a verified copy with every committed entry is promoted"
        );

        // This copy is in sync, so nothing was committed without its acknowledgement, and it never
        // acknowledged past a gap. Entries beyond the gap are therefore uncommitted, and safe to
        // drop. Every entry before the gap must stay, even above the commit point that this copy
        // knows: the old primary may have committed it and replied to the client.
        let gap = copy.log.end();

        // The promotion of a shard's first primary is not a failover. It has no history, except for
        // the last term of the shard that was split into this one.
        let inherited_terms = usize::from(copy.header.partition.generation.is_some());
        env.counters.add(Counter::Failovers, (copy.header.history.len() > inherited_terms).into());

        // Record that the term begins at the gap, which truncates the entries beyond it. The same
        // history later makes each replica drop its own old entries from that position on.
        copy.enter_term(term, term_history::with_new_term(&copy.header.history, term, gap), env);
        env.counters.increment(Counter::Promotions);

        Self {
            service: Service::new(copy, env),
            rounds: LeadershipRounds::default(),
            replicas: Vec::new(),
            in_sync_tracker: InSyncTracker::new(gap),
            index_throttle: IndexThrottle::new(copy.index_progress.clone(), env),
        }
    }

    /// Adopts a configuration of the shard that Raft has committed.
    pub fn apply_config(&mut self, shard: &ShardConfig, min_in_sync: usize, env: &Env) {
        self.in_sync_tracker.apply_config(shard, min_in_sync, &mut self.replicas, env);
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

    /// Resends what a broken connection to `node` may have lost.
    pub fn on_reconnect(&mut self, node: NodeId, now: Ticks) {
        let on_node = self.replicas.iter_mut().filter(|replica| replica.placement.node == node);
        on_node.for_each(|replica| replica.rewind(now));
        if let Service::Sequencer(sequencer) = &mut self.service {
            sequencer.on_reconnect(node);
        }
    }

    /// Returns the number of entries that each replica has yet to acknowledge.
    pub fn lags(&self, copy: &ShardCopy) -> Vec<ReplicaLag> {
        let lag = |replica: &ReplicaProgress| ReplicaLag {
            copy: replica.placement.copy,
            entries: copy.log.end().0.saturating_sub(replica.durable.0),
        };
        self.replicas.iter().map(lag).collect()
    }

    /// Does one turn's work: executes, commits, replicates, reviews the in-sync set, and applies.
    ///
    /// Returns whether the primary must be polled again even if no message arrives for it.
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

        // The sequencer's next step waits for a commit, so it must learn of that first.
        if matches!(self.service, Service::Sequencer(_)) {
            self.advance_commit_point(copy, env);
        }
        let apply_limit = self.execute_queued(copy, catalog, backlog, turn_budget, env)?;
        self.advance_commit_point(copy, env);

        // Only one round is in flight at a time. All reads that arrive meanwhile share the next.
        let is_new = self.rounds.is_requested() && !self.rounds.is_in_flight();
        if is_new {
            self.rounds.start();
            // A primary that waits for no replica confirms the round at once.
            self.advance_commit_point(copy, env);
        }

        let round = CurrentRound { latest: self.rounds.started(), is_new };
        for replica in &mut self.replicas {
            replica.replicate(copy, round, env)?;
        }

        // Sync this term before proposing a change to the in-sync set. Otherwise a crash could
        // return this copy to the old term, where it would help the old primary to commit entries
        // that a newly added, promotable copy lacks.
        if copy.is_header_durable(env)
            && let Some(in_sync) = self.in_sync_tracker.next_proposal(&mut self.replicas, copy, env)
        {
            let partition = copy.header.partition;
            let config_version = self.in_sync_tracker.config_version();
            let change = Some(Change::InSync(in_sync));
            env.propose(command::Kind::Reconfigure(Reconfigure {
                partition,
                config_version,
                change,
            }));
        }

        copy.apply_committed(apply_limit, env)?;
        Ok(copy.awaits_disk(env) || env.wants_another_turn || apply_limit.is_some())
    }

    /// Executes queued operations, and journals the entries that they produce. Returns the first
    /// entry that must stay out of the table while searches take their snapshots, if any.
    fn execute_queued(
        &mut self,
        copy: &mut ShardCopy,
        catalog: &Catalog,
        backlog: MemoryAllowance,
        turn_budget: &mut TurnBudget,
        env: &mut Env,
    ) -> storage::Result<Option<SeqNo>> {
        // A write must reach every awaited copy, so one full disk among them blocks it.
        let is_full = env.peers.is_disk_full(env.me)
            || self
                .awaited_replicas()
                .any(|replica| env.peers.is_disk_full(replica.placement.node));

        let first_new = copy.log.end();
        let table = env.table.clone();
        let (index, mapping) = catalog
            .index_for_writes(copy.header.partition.index)
            .expect("a copy is dropped when its index is deleted");
        let mut context = ExecContext {
            catalog,
            partition: copy.header.partition,
            index,
            mapping,
            log: &mut copy.log,
            rows: &Store::non_blocking(&table, copy.header.store),
            applied_feed: copy.applied_state.feed,
            rounds: &mut self.rounds,
            term: copy.header.term,
            kind: PartitionKind::Shard,
            disk_space: if is_full { DiskSpace::Full } else { DiskSpace::Available },
            backlog,
            index_allowance: self.index_throttle.allowance(env),
            quota: None,
        };

        self.service.run(&mut context, turn_budget, env)?;
        self.index_throttle.update(context.log.backlog_bytes(), context.index_allowance, env);
        let apply_limit = match &mut self.service {
            Service::Documents(executor) => {
                executor.apply_limit(copy.applied_state.applied, context.is_log_full(), env.now)
            }
            Service::Sequencer(_) => None,
        };

        let entries =
            copy.log.entries_from(first_new).map(|logged| logged.encoded.clone()).collect();
        copy.journal_entries(entries, env);
        Ok(apply_limit)
    }

    fn replica_mut(&mut self, copy: CopyId) -> Option<&mut ReplicaProgress> {
        self.replicas.iter_mut().find(|replica| replica.placement.copy == copy)
    }
}
