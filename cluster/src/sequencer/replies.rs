//! Gives each transaction one outcome, and holds its reply until that outcome is final.
//!
//! Retries are deduplicated as on a shard (`partition/executor/mod.rs`). The outcome of a
//! transaction with changes is logged in the entry of its batch. Any other outcome is only
//! remembered for the term.
//!
//! | a transaction | gets its reply |
//! | --- | --- |
//! | that is rejected before it runs, or whose batch changes nothing | after a round |
//! | that is rejected or only reads, in any other batch | once the batch is committed |
//! | that succeeds | once its shards have committed their decisions too |
//!
//! If a shard is slow to confirm, the reply says so instead, and the coordinating node waits for
//! that shard. A request that stayed open here would keep all later outcomes of its node in the
//! sessions.

use std::collections::{BTreeSet, VecDeque};

use pawl_proto::outcome::Kind;
use pawl_proto::{BatchId, Entry, NodeId, Outcome, RequestOutcome, SessionOutcomes, peer_message};
use prost::Message;

use super::batch::FinishedTransaction;
use super::links::ShardLinks;
use super::queue::{QueuedTransaction, RequestId};
use crate::counters::Counter;
use crate::document::transaction;
use crate::env::{Env, MemoryUsage};
use crate::log::{AppliedState, ClientSessions, Log};
use crate::metadata::Catalog;
use crate::partition::{
    ExecContext, PartitionProgress, PendingPayload, PendingReplies, PendingReply, ReleaseCondition,
    build_reply,
};
use crate::timing::{APPLY_CONFIRMATION_TIMEOUT, RESEND_INTERVAL, Ticks};

/// A transaction of a committed batch.
#[derive(Debug)]
struct AwaitingApply {
    finished: FinishedTransaction,
    batch: BatchId,
    deadline: Ticks,
    outcome_bytes: usize,
}

#[derive(Debug)]
pub(super) struct Replies {
    sessions: ClientSessions,
    /// The transactions that have been accepted and have no reply yet. Their retries are ignored.
    open: BTreeSet<RequestId>,
    /// The memory that those transactions use.
    open_usage: MemoryUsage,
    awaiting_round: PendingReplies,
    awaiting_apply: VecDeque<AwaitingApply>,
    awaiting_apply_usage: MemoryUsage,
    max_reply_bytes: usize,
}

impl Replies {
    pub fn new(applied_state: &AppliedState, log: &Log, env: &Env) -> Self {
        let mut sessions = applied_state.sessions.clone();
        log.entries_from(applied_state.applied).for_each(|it| sessions.record_entry(&it.entry));
        Self {
            sessions,
            open: BTreeSet::new(),
            open_usage: env.budgets.queued_writes.register(),
            awaiting_round: PendingReplies::new(env),
            max_reply_bytes: env.sizes.pending_reply_bytes,
            awaiting_apply: VecDeque::new(),
            awaiting_apply_usage: env.budgets.pending_replies.register(),
        }
    }

    /// Whether there is memory for the replies of another batch.
    pub fn has_room(&self) -> bool {
        self.awaiting_round.has_room() && self.awaiting_apply_usage.admits(0, self.max_reply_bytes)
    }

    /// Whether a request has yet to be executed. If it already has an outcome, repeats that.
    pub fn is_new(
        &mut self,
        queued: &QueuedTransaction,
        context: &mut ExecContext<'_>,
        env: &Env,
    ) -> bool {
        let (origin, number) = (&queued.request.origin, queued.request.number);
        if context.catalog.was_removed(origin.node) {
            return false;
        }
        self.sessions.advance_oldest_open(origin);
        if self.sessions.is_closed(origin, number) || self.open.contains(&queued.id()) {
            return false;
        }
        let Some(recorded) = self.sessions.get(origin, number) else { return true };
        env.counters.increment(Counter::RetriesReplayed);
        self.reply_after_round(queued, maybe_unapplied(recorded.clone()), context, env);
        false
    }

    /// Opens a request, and returns whether the queue has room for it. Either way it must get an
    /// outcome.
    pub fn reserve(&mut self, queued: &QueuedTransaction, env: &Env) -> bool {
        let has_room = self.open_usage.admits(queued.bytes, env.sizes.queued_write_bytes);
        self.open.insert(queued.id());
        self.open_usage.add(queued.bytes);
        has_room
    }

    /// Gives a transaction an outcome that needs no entry.
    pub fn finish_unlogged(
        &mut self,
        queued: QueuedTransaction,
        outcome: Outcome,
        context: &mut ExecContext<'_>,
        env: &Env,
    ) {
        self.remember(&queued, &outcome);
        self.close(&queued);
        self.reply_after_round(&queued, outcome, context, env);
    }

    /// Replies to the transactions of a batch that changed nothing. Without a commit to prove that
    /// the term lasted until the batch's last hold, a round must do so.
    pub fn on_unlogged_batch(
        &mut self,
        finished: Vec<FinishedTransaction>,
        context: &mut ExecContext<'_>,
        env: &Env,
    ) {
        for FinishedTransaction { queued, outcome, .. } in finished {
            self.finish_unlogged(queued, outcome, context, env);
        }
    }

    /// Remembers the outcomes of a batch with changes, and returns those that its entry must have.
    pub fn record(&mut self, finished: &[FinishedTransaction]) -> Vec<SessionOutcomes> {
        let mut logged = Vec::new();
        for FinishedTransaction { queued, outcome, has_changes } in finished {
            self.remember(queued, outcome);
            // A read that raised a fence can simply run again.
            if *has_changes && !transaction::is_read(&queued.transaction) {
                let outcome =
                    RequestOutcome { number: queued.request.number, outcome: outcome.clone() };
                logged.push(SessionOutcomes {
                    origin: queued.request.origin,
                    outcomes: vec![outcome],
                });
            }
        }
        logged
    }

    pub fn on_commit(&mut self, batch: BatchId, finished: Vec<FinishedTransaction>, now: Ticks) {
        for finished in finished {
            let outcome_bytes = finished.outcome.encoded_len();
            self.awaiting_apply_usage.add(outcome_bytes);
            let deadline = now + APPLY_CONFIRMATION_TIMEOUT;
            self.awaiting_apply.push_back(AwaitingApply {
                finished,
                batch,
                deadline,
                outcome_bytes,
            });
        }
    }

    /// Replies to the transactions of committed batches that need not wait for a shard any longer.
    pub fn send_applied(&mut self, links: &ShardLinks, env: &mut Env) {
        for _ in 0..self.awaiting_apply.len() {
            let Some(awaiting) = self.awaiting_apply.pop_front() else { break };
            let FinishedTransaction { queued, outcome, .. } = &awaiting.finished;
            let is_applied = !matches!(outcome.kind, Some(Kind::TransactionResult(_)))
                || transaction::is_read(&queued.transaction)
                || queued.shards().all(|shard| links.has_applied(shard, awaiting.batch));
            if !is_applied && env.now < awaiting.deadline {
                self.awaiting_apply.push_back(awaiting);
                continue;
            }

            self.awaiting_apply_usage.subtract(awaiting.outcome_bytes);
            let FinishedTransaction { queued, outcome, .. } = awaiting.finished;
            self.close(&queued);
            let outcome = if is_applied { outcome } else { maybe_unapplied(outcome) };
            let reply = build_reply(&queued.request, vec![outcome]);
            env.send(queued.request.origin.node, peer_message::Kind::ForwardReply(reply));
        }
    }

    pub fn release(&mut self, progress: PartitionProgress, env: &mut Env) {
        let searches = self.awaiting_round.release(progress, env);
        assert!(searches.is_empty(), "the sequencer serves no search");
    }

    /// Expires old replies, and drops the sessions of removed nodes. Returns those nodes, which the
    /// caller must log.
    pub fn tick(&mut self, catalog: &Catalog, now: Ticks) -> Vec<NodeId> {
        if now.is_multiple_of(RESEND_INTERVAL) {
            self.awaiting_round.expire(now);
        }
        let removed_nodes =
            self.sessions.open_nodes().filter(|it| catalog.was_removed(*it)).collect();
        let entry = Entry { removed_nodes, ..Entry::default() };
        self.sessions.record_entry(&entry);
        entry.removed_nodes
    }

    fn remember(&mut self, queued: &QueuedTransaction, outcome: &Outcome) {
        if !transaction::is_read(&queued.transaction) {
            self.sessions.insert(&queued.request.origin, queued.request.number, outcome.clone());
        }
    }

    fn close(&mut self, queued: &QueuedTransaction) {
        self.open.remove(&queued.id());
        self.open_usage.subtract(queued.bytes);
    }

    /// Holds a reply until the next round is confirmed, and the log so far is committed. Without
    /// memory for it, there is no reply, and the coordinator retries.
    fn reply_after_round(
        &mut self,
        queued: &QueuedTransaction,
        outcome: Outcome,
        context: &mut ExecContext<'_>,
        env: &Env,
    ) {
        let bytes = size_of::<PendingReply>() + outcome.encoded_len();
        if self.awaiting_round.admits(bytes) {
            let reply = build_reply(&queued.request, vec![outcome]);
            let payload = PendingPayload::Reply(queued.request.origin.node, reply);
            let condition =
                ReleaseCondition::Round(context.rounds.request_next(), context.log.end());
            self.awaiting_round
                .push(PendingReply { payload, bytes, held_since: env.now }, condition);
        }
    }
}

/// Marks a result as one whose shards may not have applied it yet.
fn maybe_unapplied(mut outcome: Outcome) -> Outcome {
    if let Some(Kind::TransactionResult(result)) = &mut outcome.kind {
        result.may_be_unapplied = Some(true);
    }
    outcome
}
