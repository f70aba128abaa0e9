//! Executes the transactions that span several shards, in batches.
//!
//! A store that locks or aborts for each transaction manages only a few hundred a second on a hot
//! document, because each holds the document for a round of commits. Here, as in Calvin and
//! TigerBeetle, one such round serves every transaction that is waiting, and none is aborted
//! because of another.
//!
//! The *sequencer* is the only shard of an internal index. It is replicated, fails over and
//! deduplicates retries like any shard, but its primary runs a [`Sequencer`] in place of an
//! executor. The protocol is two-phase commit with a replicated coordinator, for one *batch* of
//! transactions at a time:
//!
//! 1. **Hold.** The sequencer takes the queued transactions, and asks each of their shards to hold
//!    the rows that they need. A shard logs the hold, and returns the rows once that is committed.
//!    Other operations on those documents wait (`partition/holds.rs`).
//! 2. **Execute.** The sequencer runs the transactions one after another, on its copies of the
//!    rows. One that is rejected drops only its own changes.
//! 3. **Decide.** It logs one entry with the outcomes, and with a *decision* for each shard that
//!    has changes. The commit of that entry is the commit of the batch.
//! 4. **Apply.** Each shard logs its decision and releases the rows. Under load, the same message
//!    begins the next batch's hold.
//! 5. **Reply.** A client gets its reply once its shards have committed their decisions.
//!
//! Between steps 1 and 4, all the batch's documents are held at once. Its transactions take effect
//! at that instant, in the order in which they ran. That instant lies between each transaction's
//! request and its response, so transactions and plain operations together are strictly
//! serializable. A batch that changes nothing skips step 3.
//!
//! # Failover
//!
//! A new sequencer first commits an entry of its own term. Its log then has exactly the decisions
//! that were or ever will be committed, and it sends those to their shards again. A shard whose
//! hold is from an earlier term asks the new sequencer to end it, and no decision means that
//! nothing changes. Coordinators retry their transactions, and get the logged outcome if there is
//! one.
//!
//! | rule | without it |
//! | --- | --- |
//! | A new sequencer sends nothing until it has committed in its term. | After a second failover, some shards have applied a batch that others have released. |
//! | A decision is sent only once it is committed. | The same, after one failover. |
//! | A batch that logs nothing replies after a round that began after its last hold. | A deposed sequencer returns rows that were never held at the same time. |
//! | A rejection waits for its batch to commit. | It rests on a write that never happens. |
//! | Every check, even for disk space, comes before the decision. | A shard cannot apply its part. |
//! | A shard that is down or late leaves the batch, with its transactions. | One shard stalls all transactions. |
//! | Messages go through a third node if the direct link is broken. | Documents stay held, since that fault causes no failover. |
//! | Transactions name indices by id, and a deletion waits for the sequencer's nodes. | A transaction reads an index after its deletion, or writes to its successor. |
//!
//! Nothing waits here for a shard that is unavailable. Its transactions are rejected, and their
//! coordinating nodes retry them (`client/transactions.rs`). So they neither fill the queue, nor
//! keep the outcomes of all later requests in the client sessions.
//!
//! # Where to find what
//!
//! | file | contents |
//! | --- | --- |
//! | [`queue`] | The transactions that wait for a batch, and the limits on them. |
//! | [`batch`] | One batch: collecting its rows, and executing it. |
//! | [`links`] | The requests to each shard, their retries and their timeouts. |
//! | [`decisions`] | The rows in which decisions survive a failover. |
//! | [`replies`] | When a client gets its reply. |
//!
//! [`crate::document::transaction`] defines what a transaction does, and
//! `partition/snapshot_gate.rs` explains how a search sees it whole. The tests in
//! `replication/tests/transactions/` play the schedules that the rules exist for.

mod batch;
mod decisions;
mod links;
mod queue;
mod replies;

use pawl_proto::limit_reached::Limit;
use pawl_proto::rejection::Reason;
use pawl_proto::{
    BatchId, Empty, Entry, ForwardRequest, NodeId, Outcome, ParticipantReply, PartitionId, SeqNo,
    Term, TransactionInfo,
};

use self::batch::{BatchProgress, DecidedBatch, TransactionBatch};
use self::links::ShardLinks;
use self::queue::{QueuedTransaction, TransactionQueue};
use self::replies::Replies;
use crate::counters::Counter;
use crate::document::transaction;
use crate::env::{Env, PendingRead};
use crate::log::{AppliedState, Log, is_salvage_between};
use crate::partition::{ExecContext, PartitionProgress, TurnBudget, limit_reached};
use crate::storage;
use crate::timing::Ticks;

/// The reason that makes a coordinating node retry its transaction.
const UNAVAILABLE: Reason = Reason::ShardUnavailable(Empty {});

#[derive(Debug)]
enum Phase {
    /// The term has just begun.
    Starting,
    /// The term's first entry must be committed, which takes the log to this point.
    Recovering(SeqNo),
    Idle,
    /// A batch is collecting its rows, or executing.
    Running(TransactionBatch),
    /// A batch's entry must be committed, which takes the log to this point.
    Committing(DecidedBatch, SeqNo),
}

/// The state of the sequencer's primary, for one term.
#[derive(Debug)]
pub(crate) struct Sequencer {
    phase: Phase,
    /// Requests that have arrived since the last turn.
    incoming: Vec<ForwardRequest>,
    queue: TransactionQueue,
    links: ShardLinks,
    replies: Replies,
    commit: SeqNo,
    decisions_read: PendingRead,
    /// Whether this is the first term after a salvage.
    is_salvaged: bool,
}

impl Sequencer {
    /// Creates the sequencer of a new term, which inherits the logged outcomes.
    pub fn new(
        partition: PartitionId,
        term: Term,
        applied_state: &AppliedState,
        log: &Log,
        env: &Env,
    ) -> Self {
        let unapplied = log.entries_from(applied_state.applied).last();
        let last_term = unapplied.map(|it| it.entry.stamp.term).or(applied_state.last_term);
        Self {
            phase: Phase::Starting,
            incoming: Vec::new(),
            queue: TransactionQueue::default(),
            links: ShardLinks::new(BatchId { sequencer: partition.shard(), term, number: 0 }),
            replies: Replies::new(applied_state, log, env),
            commit: SeqNo(0),
            decisions_read: PendingRead::default(),
            is_salvaged: last_term.is_some_and(|last| is_salvage_between(last, term)),
        }
    }

    /// Accepts a transaction. The caller must have checked that it is addressed to this term.
    pub fn submit(&mut self, request: ForwardRequest) {
        self.incoming.push(request);
    }

    pub fn on_participant_reply(&mut self, reply: ParticipantReply, is_relayed: bool, now: Ticks) {
        if self.links.on_reply(&reply, is_relayed, now)
            && let Phase::Running(batch) = &mut self.phase
        {
            batch.on_reply(reply.partition, reply.state);
        }
    }

    /// Ends a shard's hold from an earlier term.
    pub fn on_decision_query(&mut self, shard: PartitionId) {
        // Until the inherited decisions are known, the hold might have one.
        if !matches!(self.phase, Phase::Starting | Phase::Recovering(_)) {
            self.links.release_if_idle(shard);
        }
    }

    pub fn on_reconnect(&mut self, node: NodeId) {
        self.links.on_reconnect(node);
    }

    /// Records how far the sequencer's own log has got, and sends the replies that waited for that.
    pub fn release_replies(&mut self, progress: PartitionProgress, env: &mut Env) {
        self.commit = progress.commit;
        self.replies.release(progress, env);
    }

    /// Does one turn's work, and leaves any new entries at the end of the log for the caller to
    /// replicate.
    pub fn advance(
        &mut self,
        context: &mut ExecContext<'_>,
        turn_budget: &mut TurnBudget,
        env: &mut Env,
    ) -> storage::Result<()> {
        for request in std::mem::take(&mut self.incoming) {
            self.admit(request, context, env);
        }
        for timed_out in self.queue.resume_awaiting_fields(context.catalog, env.now) {
            self.defer(timed_out, context, env);
        }

        while self.advance_phase(context, &mut turn_budget.write_steps, env)? {}
        if env.is_tick {
            self.tick(context, env)?;
        }
        self.links.send_due(context.catalog, env);
        self.replies.send_applied(&self.links, env);
        Ok(())
    }

    /// Queues a transaction, unless it is a retry or cannot be accepted.
    fn admit(&mut self, request: ForwardRequest, context: &mut ExecContext<'_>, env: &mut Env) {
        let Some(queued) = QueuedTransaction::new(request) else { return };
        if !self.replies.is_new(&queued, context, env) {
            return;
        }
        let rejection = match self.replies.reserve(&queued, env) {
            true => transaction::validate(&queued.transaction).err(),
            false => Some(limit_reached(Limit::QueuedWrites, env.sizes.queued_write_bytes)),
        };
        match rejection {
            Some(reason) => self.replies.finish_unlogged(queued, reason.into(), context, env),
            None => self.queue.push(queued),
        }
    }

    /// Has a transaction retried by its coordinating node.
    fn defer(&mut self, queued: QueuedTransaction, context: &mut ExecContext<'_>, env: &mut Env) {
        env.counters.increment(Counter::TransactionsDeferred);
        self.replies.finish_unlogged(queued, Outcome::from(UNAVAILABLE), context, env);
    }

    /// Moves to the next phase if possible, and returns whether it did.
    fn advance_phase(
        &mut self,
        context: &mut ExecContext<'_>,
        steps: &mut u64,
        env: &mut Env,
    ) -> storage::Result<bool> {
        let (phase, has_moved) = match std::mem::replace(&mut self.phase, Phase::Idle) {
            Phase::Starting => {
                append(Entry::default(), context)?;
                (Phase::Recovering(context.log.end()), true)
            }
            Phase::Recovering(point)
                if point <= self.commit && !self.decisions_read.is_waiting() =>
            {
                let loaded = decisions::load(context, self.is_salvaged, env);
                match self.decisions_read.complete(loaded, context.partition, env)?.flatten() {
                    Some(decisions) => {
                        env.counters.add(Counter::DecisionsInherited, decisions.len());
                        decisions.into_iter().for_each(|(shard, it)| self.links.release(shard, it));
                        (Phase::Idle, true)
                    }
                    None => (Phase::Recovering(point), false),
                }
            }
            Phase::Idle => match self.start_batch(context, env) {
                Some(batch) => (Phase::Running(batch), true),
                None => (Phase::Idle, false),
            },
            Phase::Running(batch) => self.run_batch(batch, context, steps, env)?,
            Phase::Committing(decided, point) if point <= self.commit => {
                let DecidedBatch { id, shards, finished } = decided;
                shards
                    .into_iter()
                    .for_each(|(shard, decision)| self.links.release(shard, decision));
                self.replies.on_commit(id, finished, env.now);
                (Phase::Idle, true)
            }
            waiting @ (Phase::Recovering(_) | Phase::Committing(..)) => (waiting, false),
        };
        self.phase = phase;
        Ok(has_moved)
    }

    /// Takes the next transactions from the queue, and asks their shards for holds.
    fn start_batch(
        &mut self,
        context: &mut ExecContext<'_>,
        env: &mut Env,
    ) -> Option<TransactionBatch> {
        let is_available = |shard| self.links.is_available(shard, context.catalog, env);
        for unavailable in self.queue.take_unless(is_available) {
            unavailable.shards().for_each(|it| self.links.probe_if_down(it, context.catalog, env));
            self.defer(unavailable, context, env);
        }
        if !context.has_room() || !self.replies.has_room() {
            return None;
        }
        let transactions = self.queue.take_batch();
        (!transactions.is_empty())
            .then(|| TransactionBatch::start(transactions, &mut self.links, env.now))
    }

    /// Takes a batch as far as it can go in this turn. Returns the next phase, and whether that
    /// is a new one.
    fn run_batch(
        &mut self,
        mut batch: TransactionBatch,
        context: &mut ExecContext<'_>,
        steps: &mut u64,
        env: &mut Env,
    ) -> storage::Result<(Phase, bool)> {
        for unavailable in batch.drop_unavailable(&mut self.links, context.catalog, env) {
            self.defer(unavailable, context, env);
        }
        if batch.advance(&mut self.links, &mut self.queue, context, steps, env)
            == BatchProgress::Unfinished
        {
            return Ok((Phase::Running(batch), false));
        }

        let decided = batch.decide(&mut self.queue);
        env.counters.increment(Counter::TransactionBatches);
        env.counters.add(Counter::TransactionsSequenced, decided.finished.len());
        let changes = decisions::row_changes(&decided.shards);
        if changes.is_empty() {
            decided.shards.into_iter().for_each(|(shard, _)| self.links.release(shard, None));
            self.replies.on_unlogged_batch(decided.finished, context, env);
            return Ok((Phase::Idle, true));
        }

        let outcomes = self.replies.record(&decided.finished);
        let info = TransactionInfo { outcomes, ..TransactionInfo::default() };
        append(
            Entry { changes, transaction_info: Some(info.into()), ..Entry::default() },
            context,
        )?;
        Ok((Phase::Committing(decided, context.log.end()), true))
    }

    /// Does periodic cleanup: removes applied decisions, and the sessions of removed nodes.
    fn tick(&mut self, context: &mut ExecContext<'_>, env: &Env) -> storage::Result<()> {
        let changes = decisions::removals(self.links.take_obsolete(context.catalog));
        let removed_nodes = self.replies.tick(context.catalog, env.now);
        if !changes.is_empty() || !removed_nodes.is_empty() {
            append(Entry { changes, removed_nodes, ..Entry::default() }, context)?;
        }
        Ok(())
    }
}

fn append(entry: Entry, context: &mut ExecContext<'_>) -> storage::Result<()> {
    context.append(&Entry { stamp: context.next_stamp(), ..entry })
}
