//! Executes operations on lock documents, on the Raft leader.
//!
//! The lock documents of an index form one partition, which uses the same [`Executor`] as a shard,
//! and so has the same rules for versions, scripts and retries. Only replication differs: Raft
//! commits its entries instead of replicas, and its leadership rounds are read-index requests.
//!
//! The leader executes each operation against the applied rows plus its own unapplied entries. It
//! proposes the resulting entries in order, and replies once they are applied. Followers only apply
//! those results, and never run an operation themselves.
//!
//! A document with a `ttl` is timed like a lease (`expirer.rs`), and deleted when its timer
//! expires.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use bytes::Bytes;
use pawl_proto::{
    Expiry, ForwardRequest, IndexId, LockDocumentEntries, PartitionId, SeqNo, Term, command,
};

use super::timers::ExpiryTimers;
use crate::consensus::Consensus;
use crate::counters::Counter;
use crate::document::{PartitionKind, expiry};
use crate::env::{Env, MemoryUsage, SearchEvent};
use crate::limits::{ENTRY_BATCH_BYTES, MAX_PARTITION_BACKLOG_BYTES, MAX_STEPS_PER_TURN};
use crate::log::{Log, Overlay};
use crate::metadata::{FIRST_TERM, LockDocumentTable};
use crate::partition::{
    self, DiskSpace, ExecContext, Executor, FairScheduler, IndexAllowance, LockDocumentQuota,
    PartitionProgress, TurnBudget,
};
use crate::storage::{self, key};
use crate::timing::Ticks;

/// The leader's working state for one index's lock documents.
#[derive(Debug)]
struct LockDocumentPartition {
    executor: Executor,
    /// The entries that have been executed but not yet applied.
    log: Log,
    backlog: MemoryUsage,
    quota: LockDocumentQuota,
    /// The first entry that has not been proposed to Raft.
    proposed: SeqNo,
    expirer: DocumentExpirer,
    /// The applied point at which the search service was last sent the rows.
    rows_sent_at: Option<SeqNo>,
}

impl LockDocumentPartition {
    /// Starts from the applied state. Every document with a `ttl` gets its full time again.
    fn new(table: Option<&LockDocumentTable>, env: &Env) -> storage::Result<Self> {
        let empty = LockDocumentTable::default();
        let LockDocumentTable { applied_state, rows } = table.unwrap_or(&empty);
        let log = Log::new(applied_state.applied, BTreeMap::new());
        let mut expirer = DocumentExpirer::default();
        for (key, value) in rows.range(key::expiries()) {
            expirer.update_timer(key, Some(value), env.now)?;
        }
        Ok(Self {
            executor: Executor::new(applied_state, &log, env),
            backlog: env.budgets.backlog.register(),
            quota: LockDocumentQuota::new(
                rows,
                &env.budgets.lock_documents,
                env.sizes.total_lock_document_bytes,
            ),
            proposed: log.end(),
            log,
            expirer,
            rows_sent_at: None,
        })
    }
}

/// A timer for each [`Expiry`] row, as of the latest executed entry.
#[derive(Debug, Default)]
struct DocumentExpirer(ExpiryTimers<Bytes>);

impl DocumentExpirer {
    fn update_timer(
        &mut self,
        key: &Bytes,
        value: Option<&Bytes>,
        now: Ticks,
    ) -> storage::Result<()> {
        match value.cloned().map(storage::decode::<Expiry>).transpose()? {
            // Copy the key, so that the timer does not keep the entire entry in memory.
            Some(expiry) => self.0.start(key.to_vec().into(), expiry.ttl_ms, now),
            None => self.0.stop(key),
        }
        Ok(())
    }

    /// Updates the timers from the log entries at and after `first`.
    fn on_entries(&mut self, log: &Log, first: SeqNo, now: Ticks) -> storage::Result<()> {
        let changes = log.entries_from(first).flat_map(|it| &it.entry.changes);
        let keys = key::expiries();
        let mut expiries = changes.filter(|change| keys.contains(&change.key));
        expiries.try_for_each(|change| self.update_timer(&change.key, change.value.as_ref(), now))
    }

    /// Deletes the expired documents. The deletes are ordinary entries, so they are ordered after
    /// every renewal that this leader has executed, and a deposed leader cannot add more.
    fn delete_expired(
        &mut self,
        executor: &mut Executor,
        context: &mut ExecContext<'_>,
        env: &mut Env,
    ) -> storage::Result<()> {
        let mut steps = 0;
        while steps < MAX_STEPS_PER_TURN && context.has_room() {
            let Some(key) = self.0.due(env.now).next().cloned() else { break };
            self.0.stop(&key);
            let delete =
                expiry::delete_operation(&key, &mut Overlay::new(context.log, context.rows))?;
            executor.execute_internal(&delete, context, &mut steps, env)?;
            env.counters.increment(Counter::LockDocumentsExpired);
        }
        Ok(())
    }
}

/// A partition for each index with lock documents. They exist only on the leader, for one term.
#[derive(Debug, Default)]
pub(crate) struct LockDocumentPartitions {
    leader_term: Option<Term>,
    partitions: BTreeMap<IndexId, LockDocumentPartition>,
    scheduler: FairScheduler<IndexId>,
}

impl LockDocumentPartitions {
    pub fn on_forward_request(
        &mut self,
        request: ForwardRequest,
        consensus: &Consensus,
        env: &mut Env,
    ) -> storage::Result<()> {
        self.update_leader_term(consensus, env)?;
        let index = request.partition.index;
        let state = &consensus.state;
        if self.leader_term != Some(request.term) || state.catalog.index(index).is_none() {
            partition::reply_retry_later(&request, env);
            return Ok(());
        }

        let partition = match self.partitions.entry(index) {
            Entry::Occupied(occupied) => occupied.into_mut(),
            Entry::Vacant(vacant) => {
                vacant.insert(LockDocumentPartition::new(state.lock_documents.get(&index), env)?)
            }
        };
        partition.executor.submit(request, env);
        Ok(())
    }

    /// Gives each partition a turn, and proposes the entries that it has produced.
    pub fn advance(&mut self, consensus: &mut Consensus, env: &mut Env) -> storage::Result<()> {
        self.update_leader_term(consensus, env)?;
        self.partitions.retain(|index, _| consensus.state.catalog.index(*index).is_some());

        for index in self.scheduler.run_order(self.partitions.keys().copied()) {
            let partition = self.partitions.get_mut(&index).expect("the index is a key of the map");
            self.scheduler.run(index, env.turn, |budget| {
                Self::execute(index, partition, consensus, budget, env)
            })?;

            // Raft drops proposals during a leadership transfer. Stop at the first failure, so that
            // the entries are retried in order.
            while partition.proposed < partition.log.end() {
                let batch = partition
                    .log
                    .range_limited(partition.proposed..partition.log.end(), ENTRY_BATCH_BYTES);
                let entries: Vec<_> = batch.map(|logged| logged.encoded.clone()).collect();
                let proposed = SeqNo(partition.proposed.0 + entries.len() as u64);
                if !consensus.propose_without_commit_broadcast(command::Kind::LockDocuments(
                    LockDocumentEntries { index, entries },
                )) {
                    break;
                }
                partition.proposed = proposed;
            }
        }
        Ok(())
    }

    /// Runs one partition's queued operations and expiries, and releases the replies that are now
    /// safe to send.
    fn execute(
        index: IndexId,
        LockDocumentPartition { executor, log, backlog, quota, expirer, rows_sent_at, .. }: &mut LockDocumentPartition,
        Consensus { state, rounds, .. }: &mut Consensus,
        budget: &mut TurnBudget,
        env: &mut Env,
    ) -> storage::Result<()> {
        let empty = LockDocumentTable::default();
        let table = state.lock_documents.get(&index).unwrap_or(&empty);
        let commit = table.applied_state.applied;
        log.mark_applied(commit);
        log.trim(
            executor.backup_retain_point(env.now).unwrap_or(commit),
            MAX_PARTITION_BACKLOG_BYTES,
        );

        let (index, mapping) = state
            .catalog
            .index_for_writes(index)
            .expect("partitions of deleted indices are dropped");
        let mut context = ExecContext {
            catalog: &state.catalog,
            partition: PartitionId::lock_documents(index.id),
            index,
            mapping,
            log,
            rows: &table.rows,
            applied_feed: None,
            rounds,
            // Clients see a lock document's state only once it is committed, so they never see a
            // sequence number reused. Every stamp can therefore have the same term.
            term: index.first_term.unwrap_or(FIRST_TERM),
            kind: PartitionKind::LockDocuments,
            disk_space: if env.peers.is_any_disk_full() {
                DiskSpace::Full
            } else {
                DiskSpace::Available
            },
            backlog: backlog.allowance(env.sizes.node_backlog_bytes),
            index_allowance: IndexAllowance::UNLIMITED,
            quota: Some(quota),
        };

        let first_new = context.log.end();
        executor.run_queued(&mut context, budget, env)?;
        expirer.on_entries(context.log, first_new, env.now)?;
        // Nothing expires during a restore, since a later page of the backup may still bring a
        // newer state of the document.
        if env.is_tick && !state.catalog.is_restoring {
            expirer.delete_expired(executor, &mut context, env)?;
            executor.tick(&mut context, budget, env)?;
        }
        backlog.set(log.backlog_bytes());

        let progress =
            PartitionProgress { commit, durable: commit, confirmed_round: rounds.confirmed() };
        for search in executor.release_replies(progress, env) {
            // The search service cannot read the Raft state, so send it the rows if those that it
            // has are too old for this search. A clone shares the rows, and copies none.
            if rows_sent_at.is_none_or(|point| point < search.point) {
                let partition = search.reply.partition;
                let rows = table.rows.clone();
                env.notify_search_service(SearchEvent::LockDocuments {
                    partition,
                    rows,
                    point: commit,
                });
                *rows_sent_at = Some(commit);
            }
            env.notify_search_service(SearchEvent::Search(search.into()));
        }
        Ok(())
    }

    /// Discards all partitions when this node's leadership changes, including their pending
    /// replies, which the coordinators retry. A new leader creates them again from the applied
    /// state.
    fn update_leader_term(&mut self, consensus: &Consensus, env: &Env) -> storage::Result<()> {
        if self.leader_term != consensus.leader_term() {
            self.leader_term = consensus.leader_term();
            let tables =
                consensus.state.lock_documents.iter().filter(|_| self.leader_term.is_some());
            let partitions = tables
                .map(|(index, table)| Ok((*index, LockDocumentPartition::new(Some(table), env)?)));
            self.partitions = partitions.collect::<storage::Result<_>>()?;
        }
        Ok(())
    }
}
