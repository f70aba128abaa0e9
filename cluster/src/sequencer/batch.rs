//! One batch of transactions, from the requests for its holds to its decisions.
//!
//! # Large documents
//!
//! The size of a batch's rows is not known in advance, and many shards might each return a lot. So
//! each shard is first allowed an equal share of [`MAX_TRANSACTION_ROW_BYTES`], and reports only a
//! size if its rows exceed that. If the sizes fit together, those shards are asked again. If not,
//! the batch is split in two, until the transaction that is too large is alone and is rejected.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use pawl_proto::{BatchId, Decision, HeldRow, HeldState, HoldRequest, Outcome, PartitionId};
use prost::Message;
use rand::RngExt;

use super::links::ShardLinks;
use super::queue::{QueuedTransaction, TransactionQueue};
use crate::document::ScriptInputs;
use crate::document::transaction::{self, Executed, TransactionContext, Workspace};
use crate::env::Env;
use crate::limits::{MAX_BATCH_BYTES, MAX_STEPS_PER_TURN, MAX_TRANSACTION_ROW_BYTES};
use crate::metadata::Catalog;
use crate::partition::{DiskSpace, ExecContext};
use crate::timing::Ticks;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum BatchProgress {
    Unfinished,
    ReadyToDecide,
}

/// A transaction that has been executed.
#[derive(Debug)]
pub(super) struct FinishedTransaction {
    pub queued: QueuedTransaction,
    pub outcome: Outcome,
    pub has_changes: bool,
}

/// A batch that has been executed.
#[derive(Debug)]
pub(super) struct DecidedBatch {
    pub id: BatchId,
    /// Every shard that holds rows for the batch, with its decision if it has any changes.
    pub shards: Vec<(PartitionId, Option<Decision>)>,
    pub finished: Vec<FinishedTransaction>,
}

/// A shard whose rows have not all arrived.
#[derive(Debug)]
struct AwaitedShard {
    request: HoldRequest,
    /// The size of its rows, if it has reported that they exceed what it may return.
    total_bytes: Option<u64>,
    /// Whether it has replied that it has no room for a hold.
    has_refused: bool,
}

#[derive(Debug)]
pub(super) struct TransactionBatch {
    id: BatchId,
    /// The transactions that have not been executed.
    waiting: VecDeque<QueuedTransaction>,
    /// How many transactions the rows were requested for.
    initial_size: usize,
    awaited: BTreeMap<PartitionId, AwaitedShard>,
    workspaces: BTreeMap<PartitionId, Workspace>,
    /// The size of the rows that have arrived.
    row_bytes: u64,
    finished: Vec<FinishedTransaction>,
    /// The size of the changes and outcomes so far.
    output_bytes: usize,
}

impl TransactionBatch {
    /// Starts a batch, and asks its shards for holds.
    pub fn start(waiting: VecDeque<QueuedTransaction>, links: &mut ShardLinks, now: Ticks) -> Self {
        let mut needs = BTreeMap::<PartitionId, (BTreeMap<Bytes, bool>, u32)>::new();
        for QueuedTransaction { transaction, .. } in &waiting {
            for item in &transaction.items {
                let (rows, stamps) = needs.entry(item.partition).or_default();
                *stamps += u32::from(transaction::may_change_document(transaction, item));
                for HeldRow { key, is_exclusive } in transaction::needed_rows(transaction, item) {
                    *rows.entry(key).or_default() |= is_exclusive;
                }
            }
        }

        let id = links.next_batch_id();
        let max_bytes = (MAX_TRANSACTION_ROW_BYTES / needs.len()) as u64;
        let awaited = needs.into_iter().map(|(shard, (rows, stamps))| {
            let rows = rows.into_iter().map(|(key, is_exclusive)| HeldRow { key, is_exclusive });
            let request = HoldRequest { rows: rows.collect(), stamps, max_bytes };
            links.hold(shard, id, request.clone(), now);
            (shard, AwaitedShard { request, total_bytes: None, has_refused: false })
        });
        Self {
            id,
            initial_size: waiting.len(),
            waiting,
            awaited: awaited.collect(),
            workspaces: BTreeMap::new(),
            row_bytes: 0,
            finished: Vec::new(),
            output_bytes: 0,
        }
    }

    /// Records a shard's reply to this batch's request for a hold.
    pub fn on_reply(&mut self, shard: PartitionId, state: Option<HeldState>) {
        let Some(awaited) = self.awaited.get_mut(&shard) else { return };
        let Some(state) = state else {
            awaited.has_refused = true;
            return;
        };
        if state.rows.is_empty() && state.total_bytes > 0 {
            awaited.total_bytes = Some(state.total_bytes);
        } else {
            self.awaited.remove(&shard);
            self.row_bytes = self.row_bytes.saturating_add(state.total_bytes);
            self.workspaces.insert(shard, state.into());
        }
    }

    /// Removes and returns the transactions that cannot run: one of their shards is down, late or
    /// full, or its index has been deleted. Shards that only they needed are released.
    pub fn drop_unavailable(
        &mut self,
        links: &mut ShardLinks,
        catalog: &Catalog,
        env: &Env,
    ) -> VecDeque<QueuedTransaction> {
        let late = self.awaited.iter().filter_map(|(shard, awaited)| {
            (awaited.has_refused || links.give_up_if_late(*shard, catalog, env)).then_some(shard)
        });
        let deleted = self.workspaces.keys().filter(|shard| catalog.shard(**shard).is_none());
        let unavailable: Vec<PartitionId> = late.chain(deleted).copied().collect();
        if unavailable.is_empty() {
            return VecDeque::new();
        }

        let dropped;
        (dropped, self.waiting) = std::mem::take(&mut self.waiting)
            .into_iter()
            .partition(|queued| queued.shards().any(|shard| unavailable.contains(&shard)));
        let is_unused = |shard: &PartitionId, _: &mut _| {
            !self.waiting.iter().flat_map(QueuedTransaction::shards).any(|it| it == *shard)
        };
        self.awaited.extract_if(.., is_unused).for_each(|(shard, _)| links.release(shard, None));
        dropped
    }

    /// Executes transactions once all rows have arrived, as far as the turn's budget allows.
    pub fn advance(
        &mut self,
        links: &mut ShardLinks,
        queue: &mut TransactionQueue,
        context: &ExecContext<'_>,
        steps: &mut u64,
        env: &mut Env,
    ) -> BatchProgress {
        if !self.awaited.is_empty() {
            return self.handle_large_rows(links, env.now);
        }

        // The changes pass through the sequencer's own disks too.
        if context.disk_space == DiskSpace::Full {
            self.workspaces.values_mut().for_each(|workspace| workspace.is_disk_full = true);
        }

        // Once the batch's entry or its replies are large, the rest waits for the next batch.
        while self.output_bytes < MAX_BATCH_BYTES && !self.waiting.is_empty() {
            if *steps >= MAX_STEPS_PER_TURN {
                env.wants_another_turn = true;
                return BatchProgress::Unfinished;
            }
            self.execute_next(queue, context.catalog, steps, env);
        }
        BatchProgress::ReadyToDecide
    }

    /// Once every awaited shard has reported that its rows exceed its share, asks for them again
    /// or ends the batch.
    fn handle_large_rows(&mut self, links: &mut ShardLinks, now: Ticks) -> BatchProgress {
        let sizes = self.awaited.values().map(|awaited| awaited.total_bytes);
        let Some(sizes) = sizes.collect::<Option<Vec<u64>>>() else {
            return BatchProgress::Unfinished;
        };

        if sizes.into_iter().fold(self.row_bytes, u64::saturating_add)
            <= MAX_TRANSACTION_ROW_BYTES as u64
        {
            for (shard, awaited) in &mut self.awaited {
                awaited.request.max_bytes = awaited.total_bytes.take().unwrap_or_default();
                links.hold(*shard, self.id, awaited.request.clone(), now);
            }
            return BatchProgress::Unfinished;
        }

        // The rows include those of the transactions that have left the batch.
        let half = self.initial_size / 2;
        if half == 0 {
            let reject = |queued| FinishedTransaction {
                queued,
                outcome: transaction::too_large("reads").into(),
                has_changes: false,
            };
            self.finished.extend(self.waiting.pop_front().map(reject));
        }
        self.waiting.iter_mut().for_each(|queued| queued.max_batch_size = half);
        BatchProgress::ReadyToDecide
    }

    fn execute_next(
        &mut self,
        queue: &mut TransactionQueue,
        catalog: &Catalog,
        steps: &mut u64,
        env: &mut Env,
    ) {
        let Some(mut queued) = self.waiting.pop_front() else { return };
        let inputs = *queued
            .script_inputs
            .get_or_insert_with(|| ScriptInputs { now_ms: env.wall_ms, seed: env.rng.random() });
        let context = TransactionContext {
            max_source_bytes: env.sizes.document_bytes,
            workspaces: &mut self.workspaces,
            indices: &|index| catalog.index_for_writes(index),
            scripts: &mut env.scripts,
            inputs,
            ttl_start_ms: env.time_bounds.latest_ms,
            steps,
            counters: &env.counters,
        };
        match transaction::execute(&queued.transaction, context) {
            Executed::NeedsFields(fields) => queue.await_fields(queued, fields, catalog, env),
            Executed::Finished { outcome, changed_bytes } => {
                self.output_bytes += changed_bytes + outcome.encoded_len();
                let has_changes = changed_bytes > 0;
                self.finished.push(FinishedTransaction { queued, outcome, has_changes });
            }
        }
    }

    /// Ends the batch. Transactions that it has not executed return to the queue.
    pub fn decide(self, queue: &mut TransactionQueue) -> DecidedBatch {
        queue.put_back(self.waiting.into_iter());
        let decided = self.workspaces.into_iter().map(|(shard, workspace)| {
            let decision = Decision {
                batch: self.id,
                changes: workspace.changes(),
                docs_delta: workspace.docs_delta,
                refresh: workspace.needs_refresh,
                writes: workspace.writes(),
            };
            (shard, Some(decision).filter(|it| !it.changes.is_empty()))
        });
        let unread = self.awaited.into_keys().map(|shard| (shard, None));
        DecidedBatch {
            id: self.id,
            shards: decided.chain(unread).collect(),
            finished: self.finished,
        }
    }
}
