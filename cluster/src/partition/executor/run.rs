//! Runs one job: executes its operations in order, logs their changes, and decides what its reply
//! must wait for.

use pawl_proto::forward_request::Mode;
use pawl_proto::limit_reached::Limit;
use pawl_proto::operation::Action;
use pawl_proto::outcome::Kind;
use pawl_proto::rejection::Reason;
use pawl_proto::written::Effect;
use pawl_proto::{
    BatchId, Empty, Entry, InferredField, Operation, Outcome, RequestOutcome, SeqNo,
    SessionOutcomes, TransactionInfo,
};
use rand::RngExt;

use super::{Executor, StopReason, build_reply, reply_retry_later};
use crate::counters::Counter;
use crate::document::{self, ExecResult, Initiator, STEPS_PER_OPERATION, ScriptInputs};
use crate::env::Env;
use crate::limits::MAX_STEPS_PER_TURN;
use crate::partition::exec_context::limit_reached;
use crate::partition::job::BatchJob;
use crate::partition::pending_replies::{PendingPayload, PendingReply, ReleaseCondition};
use crate::partition::{DiskSpace, ExecContext};
use crate::storage::{self, StorageError};

impl Executor {
    /// Runs a job as far as it can go in this turn. If it finishes, its reply becomes pending.
    pub(super) fn run_job(
        &mut self,
        job: &mut BatchJob,
        context: &mut ExecContext<'_>,
        steps: &mut u64,
        env: &mut Env,
    ) -> storage::Result<StopReason> {
        // A removed node's outcomes may have been dropped, so this could be an undetectable retry
        // of a write that has already run.
        if context.catalog.was_removed(job.request.origin.node) {
            return Ok(StopReason::Finished);
        }
        if !self.pending_replies.has_room() {
            self.awaits_release = true;
            return Ok(StopReason::Yielded);
        }

        if let Some(search) = document::as_search(&job.request.operations) {
            return Ok(self.run_search(job, search, context, env));
        }

        // This reply only prompts a read of the change feed, so it needs no round.
        if let [Operation { action: Some(Action::AwaitCommit(position)), .. }] =
            job.request.operations[..]
        {
            let reply = build_reply(&job.request, vec![Kind::Committed(Empty {}).into()]);
            let payload = PendingPayload::Reply(job.request.origin.node, reply);
            let condition = ReleaseCondition::Commit(SeqNo(position.0.saturating_add(1)));
            self.hold_reply(job, payload, job.bytes, condition, env);
            return Ok(StopReason::Finished);
        }

        // Ignore a delayed attempt of a request that its coordinator has finished with.
        self.sessions.advance_oldest_open(&job.request.origin);
        if self.sessions.is_closed(&job.request.origin, job.request.number) {
            return Ok(StopReason::Finished);
        }

        while !job.is_done() {
            if job.needs_log() && !context.has_room() {
                return Ok(StopReason::Yielded);
            }
            if *steps >= MAX_STEPS_PER_TURN {
                env.wants_another_turn = true;
                return Ok(StopReason::Yielded);
            }
            *steps += STEPS_PER_OPERATION;
            if !job.overloaded && self.holds.blocks(job.next_operation()) {
                return Ok(StopReason::Held);
            }
            if job.needs_log() && self.awaiting_fields.blocks(job.next_operation()) {
                return Ok(StopReason::NeedsFields(Vec::new()));
            }
            match self.run_operation(job, context, steps, env) {
                Ok(None) => {}
                Ok(Some(reason)) => return Ok(reason),
                // A row is being repaired. The reply ends before this operation, and the
                // coordinator resends the rest.
                Err(StorageError::Damaged(_)) => break,
                Err(StorageError::NotInMemory(read)) => {
                    job.prefetch(read, env);
                    return Ok(StopReason::Prefetching);
                }
                Err(error) => return Err(error),
            }
        }
        if job.outcomes.is_empty() {
            reply_retry_later(&job.request, env);
            return Ok(StopReason::Finished);
        }

        if job.request.operations.iter().any(Operation::refresh) {
            self.visibility.refresh(context.log.end(), env.now);
        }

        // Asynchronous replication applies only if every operation took effect. Any other outcome
        // reports on existing state, and waits as usual.
        let condition = if job.request.mode() == Mode::Async && job.outcomes.iter().all(took_effect)
        {
            ReleaseCondition::LocalDisk(job.observed_point)
        } else if job.wrote {
            ReleaseCondition::Commit(job.observed_point)
        } else {
            ReleaseCondition::Round(context.rounds.request_next(), job.observed_point)
        };
        let reply = build_reply(&job.request, std::mem::take(&mut job.outcomes));
        let bytes = size_of::<PendingReply>() + size_of_val(&*reply.outcomes) + job.reply_bytes;
        self.hold_reply(
            job,
            PendingPayload::Reply(job.request.origin.node, reply),
            bytes,
            condition,
            env,
        );
        Ok(StopReason::Finished)
    }

    /// Runs the job's next operation, or returns why it must wait.
    fn run_operation(
        &mut self,
        job: &mut BatchJob,
        context: &mut ExecContext<'_>,
        steps: &mut u64,
        env: &mut Env,
    ) -> storage::Result<Option<StopReason>> {
        if !job.overloaded
            && let Some(reason) = self.expire_before(job.next_operation(), context, steps, env)?
        {
            return Ok(Some(reason));
        }
        let fields = self.execute_next(job, context, steps, env)?;
        Ok((!fields.is_empty()).then_some(StopReason::NeedsFields(fields)))
    }

    /// Executes the job's next operation, records its outcome, and logs its changes.
    ///
    /// If the operation needs fields that the mapping lacks, this returns them and records no
    /// outcome. Otherwise it returns an empty list.
    fn execute_next(
        &mut self,
        job: &mut BatchJob,
        context: &mut ExecContext<'_>,
        steps: &mut u64,
        env: &mut Env,
    ) -> storage::Result<Vec<InferredField>> {
        let origin = job.request.origin;
        let number = job.request_number(job.outcomes.len());
        let operation = &job.request.operations[job.outcomes.len()];
        let inputs = job.script_inputs.take().unwrap_or_else(|| match operation.action {
            Some(Action::Update(_) | Action::Transaction(_)) => {
                ScriptInputs { now_ms: env.wall_ms, seed: env.rng.random() }
            }
            _ => ScriptInputs::default(),
        });

        let result = if let Some(recorded) = self.sessions.get(&origin, number) {
            // This is a retry. The first attempt's entry may still be uncommitted, and its position
            // is not recorded, so the reply waits for the entire log.
            env.counters.increment(Counter::RetriesReplayed);
            job.observed_point = context.log.end();
            ExecResult::from_outcome(recorded.clone())
        } else {
            let retention_ms = self.retention.reading_ms(env.now);
            let rejection = early_rejection(operation, job.overloaded, context.disk_space(), env);
            let (mut result, observed_point) = match (rejection, &operation.action) {
                (Some(reason), _) => (ExecResult::from_outcome(reason), SeqNo(0)),
                (None, Some(Action::Dump(dump))) => context.dump(dump, self.last_batch, steps)?,
                (None, Some(Action::ReadChanges(request))) => {
                    context.read_changes(request, self.feed.start(), steps, env)?
                }
                (None, Some(Action::Transaction(transaction))) => {
                    let has_feed = self.feed.start().is_some();
                    context.execute_transaction(
                        transaction,
                        inputs,
                        retention_ms,
                        has_feed,
                        steps,
                        env,
                    )?
                }
                (None, _) => context.execute(
                    operation,
                    Initiator::Client,
                    inputs,
                    retention_ms,
                    steps,
                    env,
                )?,
            };
            if !result.missing_fields.is_empty() {
                job.script_inputs = Some(inputs);
                return Ok(result.missing_fields);
            }
            if let Some(reason) = context.exceeded_limit(&result, env)? {
                result = ExecResult::from_outcome(reason);
            }

            job.observed_point = job.observed_point.max(observed_point);
            if !document::is_read(operation) {
                self.sessions.insert(&origin, number, result.outcome.clone());
            }
            result
        };

        let ExecResult {
            outcome, changes, docs_delta, transaction_stamps, transaction_writes, ..
        } = result;
        // After its last page, a backup follows a shard that takes part in batches of transactions.
        let is_followed = self.last_batch != BatchId::default();
        if matches!(&outcome.kind, Some(Kind::Page(page)) if page.next.is_some() || is_followed) {
            self.last_dump_at = Some(env.now);
        }
        let is_read = document::is_read(operation);
        job.push(outcome);
        if changes.is_empty() {
            return Ok(Vec::new());
        }

        // The entry carries this outcome and all earlier ones of the batch that are not logged yet.
        // A read that raised a fence can simply run again, so its outcome is not logged.
        let outcomes = (!is_read).then(|| {
            let request_outcome = |at| RequestOutcome {
                number: job.request_number(at),
                outcome: job.outcomes[at].clone(),
            };
            SessionOutcomes {
                origin,
                outcomes: (job.logged_outcomes..job.outcomes.len()).map(request_outcome).collect(),
            }
        });
        let transaction_info = transaction_stamps.map(|_| {
            TransactionInfo {
                is_atomic: true,
                writes: transaction_writes,
                ..TransactionInfo::default()
            }
            .into()
        });
        let entry = Entry { changes, docs_delta, outcomes, transaction_info, ..Entry::default() };
        self.append_with_stamps(entry, transaction_stamps.unwrap_or(1), context, env)?;
        job.logged_outcomes = job.outcomes.len();
        job.observed_point = context.log.end();
        job.wrote = true;
        Ok(Vec::new())
    }
}

/// Returns the reason to reject an operation without reading its document, if there is one.
fn early_rejection(
    operation: &Operation,
    overloaded: bool,
    disk_space: DiskSpace,
    env: &Env,
) -> Option<Reason> {
    match operation.action {
        _ if overloaded => Some(limit_reached(Limit::QueuedWrites, env.sizes.queued_write_bytes)),
        Some(Action::Index(_) | Action::Update(_) | Action::Restore(_))
            if disk_space == DiskSpace::Full =>
        {
            Some(Reason::DiskFull(Empty {}))
        }
        _ => None,
    }
}

fn took_effect(outcome: &Outcome) -> bool {
    matches!(&outcome.kind, Some(Kind::Written(written))
        if matches!(written.effect(), Effect::Created | Effect::Updated | Effect::Deleted))
}
