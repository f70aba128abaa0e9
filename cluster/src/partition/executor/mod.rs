//! Executes the operations of one partition, for one term, on the node that leads it.
//!
//! # At most once
//!
//! A coordinator retries a batch until it gets a reply, so the same operation can arrive many
//! times, and at several leaders. It must take effect at most once, and never after its client has
//! been told that it was rejected.
//!
//! A request names the term that it is for, and only that term's executor runs it. The executor
//! remembers the outcome of every write, so all attempts within a term get the same outcome.
//!
//! Across terms, it is enough to log the outcomes of the writes that took effect. A later executor
//! either inherits the entry and repeats its outcome, or executes the operation anew and replies
//! only once its own term is confirmed. From then on the earlier attempt can never commit, so a
//! rejection is final without being logged.
//!
//! The exception is a rejection that precedes a write in the same batch. It is logged with that
//! write. Otherwise a retry would execute the rejected operation again, after the write and so out
//! of order.
//!
//! When a node is removed from the cluster, an entry drops its outcomes, and none of its requests
//! runs from then on. Every later executor knows of the removal too, because its term began later
//! in the Raft log.

mod expiry;
mod housekeeping;
mod participant;
mod search;

use std::collections::{BTreeSet, VecDeque};

use pawl_proto::forward_request::Mode;
use pawl_proto::limit_reached::Limit;
use pawl_proto::operation::Action;
use pawl_proto::outcome::Kind;
use pawl_proto::rejection::Reason;
use pawl_proto::written::Effect;
use pawl_proto::{
    BatchId, Empty, Entry, ForwardReply, ForwardRequest, Incarnation, InferredField, NodeId,
    Operation, Outcome, RequestOutcome, SeqNo, SessionOutcomes, TransactionInfo, peer_message,
};
use rand::RngExt;

pub(crate) use self::search::as_context_search;
use super::exec_context::limit_reached;
use super::expirer::Expirer;
use super::feed_trimmer::FeedTrimmer;
use super::holds::Holds;
use super::job::{AwaitingFields, BatchJob};
use super::pending_replies::{PendingPayload, PendingReplies, PendingReply, ReleaseCondition};
use super::retention::RetentionClock;
use super::snapshot_gate::SnapshotGate;
use super::sweeper::{self, Sweeper};
use super::visibility::SearchVisibility;
use super::{DiskSpace, ExecContext, PartitionProgress, TurnBudget};
use crate::counters::Counter;
use crate::document::{self, ExecResult, Initiator, STEPS_PER_OPERATION, ScriptInputs};
use crate::env::{Env, MemoryUsage, PendingRead, ShardSearch};
use crate::limits::MAX_STEPS_PER_TURN;
use crate::log::{AppliedState, ClientSessions, Log, Overlay, transactions};
use crate::storage::{self, PurgeItem, StorageError};
use crate::timing::{BACKUP_LOG_RETENTION, Ticks};

/// Why a job has stopped running.
enum StopReason {
    /// The job needs no more work, and leaves its queue.
    Finished,
    /// The turn's budget is spent, or there is no room in the log or for more replies. The job
    /// resumes in a later turn.
    Yielded,
    /// The job's next write needs these fields in the mapping. If there are none, it is blocked
    /// behind a write that needs some.
    NeedsFields(Vec<InferredField>),
    /// The job's next operation needs a document that is held for transactions.
    Held,
    /// The job's next operation needs rows that a worker must read from the disk.
    Prefetching,
}

/// The reads of the table that an executor makes on its own behalf.
#[derive(Debug, Default)]
struct OwnReads {
    retention: PendingRead,
    hold: PendingRead,
    feed: PendingRead,
    purge: PendingRead,
    expiry: PendingRead,
}

/// Queues batches, executes their operations, and holds the replies until they are safe.
#[derive(Debug)]
pub(crate) struct Executor {
    /// The outcomes of open requests, including uncommitted writes and unlogged rejections.
    sessions: ClientSessions,
    /// Jobs that log nothing, and so never wait for room in the log.
    read_queue: VecDeque<BatchJob>,
    write_queue: VecDeque<BatchJob>,
    awaiting_fields: AwaitingFields,
    prefetching: Vec<BatchJob>,
    reads: OwnReads,
    holds: Holds,
    gate: SnapshotGate,
    /// The last batch of transactions in the log.
    last_batch: BatchId,
    /// The ids of all unfinished jobs, by which retries of them are recognised.
    queued_ids: BTreeSet<(NodeId, Incarnation, u64)>,
    read_queue_usage: MemoryUsage,
    write_queue_usage: MemoryUsage,
    pending_replies: PendingReplies,
    /// Whether the last turn left jobs queued because too many replies were pending.
    awaits_release: bool,
    sweeper: Sweeper,
    expirer: Expirer,
    feed: FeedTrimmer,
    retention: RetentionClock,
    visibility: SearchVisibility,
    /// When a backup last read a page and may have more pages to read.
    last_dump_at: Option<Ticks>,
}

impl Executor {
    /// Creates an executor for a new term. It inherits the outcomes, the hold and the retention
    /// clock from the applied state and from the entries that follow it.
    pub fn new(applied_state: &AppliedState, log: &Log, env: &Env) -> Self {
        let mut sessions = applied_state.sessions.clone();
        let mut state = applied_state.transactions.clone();
        let mut gate = SnapshotGate::default();
        let mut feed = FeedTrimmer::new(applied_state.feed.map(|feed| feed.start));
        for logged in log.entries_from(applied_state.applied) {
            sessions.record_entry(&logged.entry);
            transactions::record_entry(&mut state, &logged.entry);
            gate.record_entry(&logged.entry);
            feed.record_entry(&logged.entry);
        }
        let mut holds = Holds::default();
        holds.set(state.hold);
        let readings =
            log.entries_from(applied_state.applied).filter_map(|logged| logged.entry.retention_ms);
        Self {
            retention: RetentionClock::new(readings.last().or(applied_state.retention_ms)),
            sessions,
            read_queue: VecDeque::new(),
            write_queue: VecDeque::new(),
            awaiting_fields: AwaitingFields::default(),
            prefetching: Vec::new(),
            reads: OwnReads::default(),
            holds,
            gate,
            last_batch: state.progress.last_batch,
            queued_ids: BTreeSet::new(),
            read_queue_usage: env.budgets.queued_reads.register(),
            write_queue_usage: env.budgets.queued_writes.register(),
            pending_replies: PendingReplies::new(env),
            awaits_release: false,
            sweeper: Sweeper::default(),
            expirer: Expirer::default(),
            feed,
            visibility: SearchVisibility::new(log.end()),
            last_dump_at: None,
        }
    }

    /// Queues a batch. The caller must have checked that it is addressed to this executor's term.
    pub fn submit(&mut self, request: ForwardRequest, env: &mut Env) {
        let mut job = BatchJob::new(request);
        let bytes = job.bytes;
        job.overloaded =
            job.may_log && !self.write_queue_usage.admits(bytes, env.sizes.queued_write_bytes);

        // A coordinator retries while it waits, and its retries must not lengthen the queue.
        if !self.queued_ids.insert(job.id()) {
            return;
        }

        // An overloaded batch goes to the read queue. It cannot simply be rejected, because an
        // earlier attempt may have run, and its outcomes must then be repeated.
        if job.needs_log() {
            self.write_queue_usage.add(bytes);
            self.write_queue.push_back(job);
        } else if self.read_queue_usage.admits(bytes, env.sizes.queued_read_bytes) {
            self.read_queue_usage.add(bytes);
            self.read_queue.push_back(job);
        } else {
            self.queued_ids.remove(&job.id());
            shed(&job, limit_reached(Limit::QueuedReads, env.sizes.queued_read_bytes), env);
        }
    }

    /// Runs queued jobs for one turn, and leaves their entries at the end of the log for the caller
    /// to replicate. `turn_budget` is shared with other partitions.
    pub fn run_queued(
        &mut self,
        context: &mut ExecContext<'_>,
        turn_budget: &mut TurnBudget,
        env: &mut Env,
    ) -> storage::Result<()> {
        self.awaits_release = false;
        if !self.start_retention_clock(context, env)? {
            return Ok(());
        }

        // Jobs that have waited resume first, in their original order.
        for job in self.awaiting_fields.take_ready(context.index, env.now).into_iter().rev() {
            self.write_queue.push_front(job);
        }
        let prefetched: Vec<_> =
            self.prefetching.extract_if(.., |it| !it.awaits_prefetch(env)).collect();
        prefetched.into_iter().rev().for_each(|job| self.resume(job));
        self.end_hold(context, env)?;
        self.switch_feed(context, env)?;

        while let Some(mut job) = self.read_queue.pop_front() {
            match self.run_job(&mut job, context, &mut turn_budget.read_steps, env)? {
                StopReason::Finished => self.remove_job(&job),
                StopReason::Held => self.wait_for_hold(job, env),
                StopReason::Prefetching => self.prefetching.push(job),
                StopReason::Yielded => {
                    self.read_queue.push_front(job);
                    break;
                }
                StopReason::NeedsFields(_) => unreachable!("read-queue jobs store no document"),
            }
        }

        loop {
            // A new hold goes before the queued writes, so that they cannot starve transactions.
            self.begin_hold(context, &mut turn_budget.write_steps, env)?;
            let Some(mut job) = self.write_queue.pop_front_if(|job| context.accepts(job)) else {
                break;
            };
            match self.run_job(&mut job, context, &mut turn_budget.write_steps, env)? {
                StopReason::Finished => self.remove_job(&job),
                StopReason::Held => self.wait_for_hold(job, env),
                StopReason::Prefetching => self.prefetching.push(job),
                StopReason::Yielded => {
                    self.write_queue.push_front(job);
                    break;
                }
                StopReason::NeedsFields(fields) => {
                    self.awaiting_fields.push(job, fields, context.mapping)
                }
            }
        }

        self.awaiting_fields.propose(context.index, env);
        Ok(())
    }

    /// Returns whether the clock is running. Nothing can be executed until it is.
    fn start_retention_clock(
        &mut self,
        context: &ExecContext<'_>,
        env: &mut Env,
    ) -> storage::Result<bool> {
        if !self.retention.is_running() && !self.reads.retention.is_waiting() {
            let queues = sweeper::purged_queues(&context.index.settings);
            let started =
                self.retention.start(queues, &mut Overlay::new(context.log, context.rows), env);
            self.reads.retention.complete(started, context.partition, env)?;
        }
        Ok(self.retention.is_running())
    }

    /// Puts a job that has waited at the front of its queue.
    fn resume(&mut self, job: BatchJob) {
        let queue = if job.needs_log() { &mut self.write_queue } else { &mut self.read_queue };
        queue.push_front(job);
    }

    /// Forgets a job that has left its queue for good.
    fn remove_job(&mut self, job: &BatchJob) {
        self.queued_ids.remove(&job.id());
        let usage =
            if job.needs_log() { &mut self.write_queue_usage } else { &mut self.read_queue_usage };
        usage.subtract(job.bytes);
    }

    fn wait_for_hold(&mut self, job: BatchJob, env: &Env) {
        env.counters.increment(Counter::HoldWaits);
        self.holds.park(job, env.now);
    }

    /// Executes a write on the leader's own initiative, such as the deletion of an expired lock
    /// document. It has no request id and gets no reply.
    pub fn execute_internal(
        &mut self,
        operation: &Operation,
        context: &mut ExecContext<'_>,
        steps: &mut u64,
        env: &mut Env,
    ) -> storage::Result<()> {
        *steps += STEPS_PER_OPERATION;
        let retention_ms = self.retention.reading_ms(env.now);
        let (ExecResult { changes, docs_delta, .. }, _) = context.execute(
            operation,
            Initiator::Leader,
            ScriptInputs::default(),
            retention_ms,
            steps,
            env,
        )?;
        if !changes.is_empty() {
            self.append_entry(Entry { changes, docs_delta, ..Entry::default() }, context, env)?;
        }
        Ok(())
    }

    /// Returns the point from which to retain the log, memory permitting, if a backup is reading
    /// this partition. The backup's next page begins with the entries logged since its previous
    /// page.
    pub fn backup_retain_point(&self, now: Ticks) -> Option<SeqNo> {
        self.last_dump_at.filter(|at| now - *at < BACKUP_LOG_RETENTION).map(|_| SeqNo(0))
    }

    /// Returns the position of the first entry that must stay out of the table, because searches
    /// are waiting for a snapshot without it. The entries below `applied` are there already.
    pub fn apply_limit(&mut self, applied: SeqNo, is_log_full: bool, now: Ticks) -> Option<SeqNo> {
        self.gate.apply_limit(applied, is_log_full, now)
    }

    /// Sends the replies that have become safe, and returns the searches that may now run.
    #[must_use]
    pub fn release_replies(
        &mut self,
        progress: PartitionProgress,
        env: &mut Env,
    ) -> Vec<ShardSearch> {
        let searches = self.pending_replies.release(progress, env);
        env.wants_another_turn |= self.awaits_release && self.pending_replies.has_room();
        searches
    }

    /// Runs a job as far as it can go in this turn. If it finishes, its reply becomes pending.
    fn run_job(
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

    /// Holds a reply until `condition` is met, or sheds the job if there is no memory for the
    /// reply.
    fn hold_reply(
        &mut self,
        job: &BatchJob,
        payload: PendingPayload,
        bytes: usize,
        condition: ReleaseCondition,
        env: &mut Env,
    ) {
        if self.pending_replies.admits(bytes) {
            self.pending_replies
                .push(PendingReply { payload, bytes, held_since: env.now }, condition);
        } else {
            shed(job, limit_reached(Limit::PendingReplies, env.sizes.pending_reply_bytes), env);
        }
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

    /// Appends an entry that needs the next `stamps` stamps. A stamp is a position in the log, so
    /// empty entries take up all but the last.
    fn append_with_stamps(
        &mut self,
        entry: Entry,
        stamps: u64,
        context: &mut ExecContext<'_>,
        env: &Env,
    ) -> storage::Result<()> {
        for _ in 1..stamps {
            context.append(&Entry { stamp: context.next_stamp(), ..Entry::default() })?;
        }
        self.append_entry(entry, context, env)
    }

    /// Gives an entry its stamp and the reading of the retention clock, and appends it to the log.
    fn append_entry(
        &mut self,
        mut entry: Entry,
        context: &mut ExecContext<'_>,
        env: &Env,
    ) -> storage::Result<()> {
        assert!(
            !context.is_sealed() || self.holds.is_holding(),
            "a sealed log takes only the entry that ends its hold"
        );
        entry.stamp = context.next_stamp();
        entry.retention_ms = Some(self.retention.record(env.now));
        let added = entry.changes.iter().filter(|change| change.value.is_some());
        for item in added.filter_map(|change| PurgeItem::from_key(&change.key)) {
            self.sweeper.track(&item);
            self.expirer.track(item);
        }
        self.feed.record_entry(&entry);
        self.gate.record_entry(&entry);
        context.append(&entry)?;
        if let Some(info) = entry.transaction_info {
            self.last_batch = info.batch.unwrap_or(self.last_batch);
            info.hold.into_iter().for_each(|hold| self.holds.set(hold));
        }
        Ok(())
    }
}

/// Abandons a job because of a memory limit.
///
/// Reads are rejected at once. A write cannot be, because an earlier attempt may have taken effect.
/// It gets no reply, and neither does a search, so the coordinator retries.
fn shed(job: &BatchJob, reason: Reason, env: &mut Env) {
    let ForwardRequest { origin, operations, .. } = &job.request;
    if !job.may_log && document::as_search(operations).is_none() {
        let rejections = build_reply(&job.request, vec![reason.into(); operations.len()]);
        env.send(origin.node, peer_message::Kind::ForwardReply(rejections));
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

/// Builds the reply to a batch. `outcomes` may cover only its first operations.
pub(crate) fn build_reply(request: &ForwardRequest, outcomes: Vec<Outcome>) -> ForwardReply {
    let ForwardRequest { partition, term, origin, number, .. } = *request;
    ForwardReply { partition, term, incarnation: origin.incarnation, number, outcomes }
}

/// Sends a reply with no outcomes, which tells the coordinator that this node cannot serve the
/// batch now.
pub(crate) fn reply_retry_later(request: &ForwardRequest, env: &mut Env) {
    env.send(
        request.origin.node,
        peer_message::Kind::ForwardReply(build_reply(request, Vec::new())),
    );
}
