//! The partition that an executor works on, and the limits on what may be added to its log.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use pawl_proto::limit_reached::Limit;
use pawl_proto::outcome::Kind;
use pawl_proto::rejection::Reason;
use pawl_proto::{
    BatchId, Dump, Empty, Entry, FeedState, HeldState, Index, IndexId, LimitReached, Operation,
    PartitionId, ReadChanges, RowChange, SeqNo, Stamp, Term, Transaction,
};
use pawl_script::limits::BYTES_PER_STEP;
use pawl_search::Mapping;
use prost::Message;

use super::job::BatchJob;
use super::{IndexAllowance, LeadershipRounds, LockDocumentQuota, quota};
use crate::counters::Counter;
use crate::document::changes::{self, FeedSource};
use crate::document::transaction::{self, Executed, TransactionContext, Workspace};
use crate::document::{self, ExecResult, Initiator, OperationContext, PartitionKind, ScriptInputs};
use crate::env::{Env, MemoryAllowance};
use crate::limits::{MAX_PARTITION_BACKLOG_BYTES, MAX_TRANSACTION_ROW_BYTES};
use crate::log::{Log, LoggedEntry, Overlay};
use crate::metadata::Catalog;
use crate::storage::{self, RowReader};

/// Whether the disks that store a partition have free space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DiskSpace {
    Available,
    /// Writes that store a document are rejected. Deletes are still accepted, because they are how
    /// a client frees space.
    Full,
}

/// Everything that an executor borrows from its partition for one turn.
pub(crate) struct ExecContext<'a> {
    pub catalog: &'a Catalog,
    pub partition: PartitionId,
    pub index: &'a Index,
    pub mapping: &'a Mapping,
    pub log: &'a mut Log,
    pub rows: &'a dyn RowReader,
    /// The change feed as of the last entry that has gone to `rows`.
    pub applied_feed: Option<FeedState>,
    pub rounds: &'a mut LeadershipRounds,
    /// The term in the stamps of new entries.
    pub term: Term,
    pub kind: PartitionKind,
    pub disk_space: DiskSpace,
    /// How much of the node's backlog limit this partition may use.
    pub backlog: MemoryAllowance,
    pub index_allowance: IndexAllowance,
    /// The size limit of lock documents. `None` for a shard.
    pub quota: Option<&'a mut LockDocumentQuota>,
}

impl ExecContext<'_> {
    pub fn next_stamp(&self) -> Stamp {
        Stamp { term: self.term, seq_no: self.log.end() }
    }

    /// Returns the disk space as it applies to this partition. The internal index is exempt.
    pub(super) fn disk_space(&self) -> DiskSpace {
        if self.index.id == IndexId::INTERNAL { DiskSpace::Available } else { self.disk_space }
    }

    /// Whether the log can accept another write: its backlog of unapplied entries is small enough,
    /// and it is not sealed.
    pub fn has_room(&self) -> bool {
        self.log.backlog_bytes() < self.max_backlog_bytes() && !self.is_sealed()
    }

    /// Whether a job of writes may run. A job that a hold has delayed does not wait for the search
    /// index too, because the next hold waits for that job.
    pub(super) fn accepts(&self, job: &BatchJob) -> bool {
        self.has_room()
            && (self.log.backlog_bytes() < self.index_allowance.write_bytes
                || job.has_waited_for_hold)
    }

    /// Whether writes wait because of the unapplied entries alone.
    pub fn is_log_full(&self) -> bool {
        !self.has_room() || self.log.backlog_bytes() >= self.index_allowance.limit_bytes
    }

    /// Whether the log can accept purges and expiries. They have room of their own, because clients
    /// can keep the rest full indefinitely.
    pub(super) fn has_room_for_cleanup(&self) -> bool {
        self.log.backlog_bytes() / 2 < self.max_backlog_bytes()
    }

    /// Whether the shard is about to be replaced by a split. Its log then takes no entry, except
    /// the one that ends a hold.
    pub(super) fn is_sealed(&self) -> bool {
        self.kind == PartitionKind::Shard
            && self.index.split.as_ref().is_some_and(|it| it.is_sealed)
    }

    pub(super) fn max_backlog_bytes(&self) -> usize {
        MAX_PARTITION_BACKLOG_BYTES.min(self.backlog.partition_bytes)
    }

    /// Returns the rejection for a client's write, if logging its result would exceed a limit.
    pub(super) fn exceeded_limit(
        &self,
        ExecResult { changes, docs_delta, .. }: &ExecResult,
        env: &Env,
    ) -> storage::Result<Option<Reason>> {
        if changes.is_empty() {
            return Ok(None);
        }

        let entry_bytes = || changes.iter().map(RowChange::encoded_len).sum::<usize>();
        if self.backlog.item_bytes.is_some_and(|limit| entry_bytes() > limit) {
            return Ok(Some(limit_reached(Limit::NodeBacklog, env.sizes.node_backlog_bytes)));
        }

        // The internal index has a fixed number of lock documents, so it needs no quota.
        let is_limited = self.index.id != IndexId::INTERNAL;
        let Some(quota) = self.quota.as_ref().filter(|_| is_limited) else { return Ok(None) };
        let is_admitted = quota.admits(quota::growth(changes, self.log, self.rows)?, *docs_delta);
        Ok((!is_admitted).then(|| limit_reached(Limit::LockDocuments, quota.limit_bytes)))
    }

    /// Appends an entry to the log.
    pub fn append(&mut self, entry: &Entry) -> storage::Result<()> {
        assert_eq!(entry.stamp, self.next_stamp(), "a leader's log has no gap");
        if let Some(quota) = &mut self.quota {
            quota.record(quota::growth(&entry.changes, self.log, self.rows)?);
        }
        self.log.insert_dropping_stale(LoggedEntry::new(entry));
        Ok(())
    }

    /// Executes an operation against the newest state, without logging anything. Returns the
    /// result, and the point up to which the log must be committed before the result is final.
    pub(super) fn execute(
        &self,
        operation: &Operation,
        initiator: Initiator,
        inputs: ScriptInputs,
        retention_ms: u64,
        steps: &mut u64,
        env: &mut Env,
    ) -> storage::Result<(ExecResult, SeqNo)> {
        let mut overlay = Overlay::new(self.log, self.rows);
        let mut context = OperationContext {
            max_source_bytes: env.sizes.document_bytes,
            index: self.index,
            mapping: self.mapping,
            stamp: self.next_stamp(),
            initiator,
            now_ms: env.wall_ms,
            ttl_start_ms: env.time_bounds.latest_ms,
            retention_ms,
            kind: self.kind,
            scripts: &mut env.scripts,
            inputs,
            steps,
            counters: &env.counters,
        };
        let result = document::execute(operation, &mut overlay, &mut context);
        let result = document::reject_if_lost(result, ExecResult::from_outcome)?;
        *steps += (overlay.read_bytes() / BYTES_PER_STEP) as u64;
        // A client that learns of a block may conclude that the documents no longer change.
        let is_blocked = document::blocks::is_blocked(&result.outcome);
        Ok((result, if is_blocked { self.log.end() } else { overlay.observed_point() }))
    }

    /// Like [`Self::execute`], for a page of a backup.
    pub(super) fn dump(
        &self,
        dump: &Dump,
        last_batch: BatchId,
        steps: &mut u64,
    ) -> storage::Result<(ExecResult, SeqNo)> {
        let mut overlay = Overlay::new(self.log, self.rows);
        let page = document::read_page(dump, last_batch, &mut overlay);
        let outcome = document::reject_if_lost(page, Into::into)?;
        *steps += (overlay.read_bytes() / BYTES_PER_STEP) as u64;
        Ok((ExecResult::from_outcome(outcome), overlay.observed_point()))
    }

    /// Like [`Self::execute`], for a page of the change feed, which starts at `start`.
    pub(super) fn read_changes(
        &self,
        request: &ReadChanges,
        start: Option<SeqNo>,
        steps: &mut u64,
        env: &Env,
    ) -> storage::Result<(ExecResult, SeqNo)> {
        let source = FeedSource { log: self.log, rows: self.rows, term: self.term, start };
        let page = changes::read_page(request, &source);
        let (outcome, read_bytes) = document::reject_if_lost(page, |reason| (reason.into(), 0))?;
        *steps += (read_bytes / BYTES_PER_STEP) as u64;
        if let Some(Kind::Changes(page)) = &outcome.kind {
            env.counters.add(Counter::ChangesRead, page.changes.len());
        }
        Ok((ExecResult::from_outcome(outcome), self.log.end()))
    }

    /// Like [`Self::execute`], for a transaction on this shard alone.
    pub(super) fn execute_transaction(
        &self,
        transaction: &Transaction,
        inputs: ScriptInputs,
        retention_ms: u64,
        has_feed: bool,
        steps: &mut u64,
        env: &mut Env,
    ) -> storage::Result<(ExecResult, SeqNo)> {
        let rejected = |reason| Ok((ExecResult::from_outcome(reason), self.log.end()));
        if let Err(reason) = transaction::validate(transaction) {
            return rejected(reason);
        }

        // The transaction was meant for a shard that has been split, and has no outcome from there.
        // Its coordinating node will assign the items again.
        if transaction.items.iter().any(|item| self.catalog.is_split(item.partition)) {
            return rejected(Reason::ShardUnavailable(Empty {}));
        }
        if transaction.items.iter().any(|item| item.partition != self.partition) {
            return rejected(Reason::Malformed("an item belongs to another shard".into()));
        }

        let rows =
            transaction.items.iter().flat_map(|it| transaction::needed_rows(transaction, it));
        let keys: BTreeSet<Bytes> = rows.map(|row| row.key).collect();
        let max_bytes = MAX_TRANSACTION_ROW_BYTES as u64;
        let (state, observed_point) =
            self.read_held_state(keys.iter(), max_bytes, retention_ms, steps)?;
        if state.total_bytes > max_bytes {
            return rejected(transaction::too_large("reads"));
        }

        let mut workspaces =
            BTreeMap::from([(self.partition, Workspace::from(HeldState { has_feed, ..state }))]);
        let context = TransactionContext {
            max_source_bytes: env.sizes.document_bytes,
            workspaces: &mut workspaces,
            indices: &|_| Some((self.index, self.mapping)),
            scripts: &mut env.scripts,
            inputs,
            ttl_start_ms: env.time_bounds.latest_ms,
            steps,
            counters: &env.counters,
        };
        let result = match transaction::execute(transaction, context) {
            Executed::NeedsFields(fields) => ExecResult {
                missing_fields: fields.into_values().flatten().collect(),
                ..ExecResult::default()
            },
            Executed::Finished { outcome, .. } => {
                let workspace = &workspaces[&self.partition];
                ExecResult {
                    changes: workspace.changes(),
                    docs_delta: workspace.docs_delta,
                    transaction_writes: workspace.writes(),
                    transaction_stamps: Some(workspace.next_stamp.seq_no.0 - self.log.end().0),
                    ..ExecResult::from_outcome(outcome)
                }
            }
        };
        Ok((result, observed_point))
    }

    /// Reads the rows that transactions need. Also returns the point up to which the log must be
    /// committed before those are final.
    pub(super) fn read_held_state<'k>(
        &self,
        keys: impl Iterator<Item = &'k Bytes>,
        max_bytes: u64,
        retention_ms: u64,
        steps: &mut u64,
    ) -> storage::Result<(HeldState, SeqNo)> {
        let mut overlay = Overlay::new(self.log, self.rows);
        let state = HeldState {
            first_stamp: self.next_stamp(),
            retention_ms,
            is_disk_full: self.disk_space() == DiskSpace::Full,
            ..transaction::read_held_state(keys, max_bytes, &mut overlay)?
        };
        *steps += (overlay.read_bytes() / BYTES_PER_STEP) as u64;
        Ok((state, overlay.observed_point()))
    }
}

pub(crate) fn limit_reached(limit: Limit, limit_bytes: usize) -> Reason {
    Reason::LimitReached(LimitReached { limit: limit.into(), limit_bytes: limit_bytes as u64 })
}
