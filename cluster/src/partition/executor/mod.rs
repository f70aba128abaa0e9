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
mod run;
mod search;

use std::collections::{BTreeSet, VecDeque};

use pawl_proto::limit_reached::Limit;
use pawl_proto::rejection::Reason;
use pawl_proto::{
    BatchId, Entry, ForwardReply, ForwardRequest, Incarnation, InferredField, NodeId, Operation,
    Outcome, SeqNo, peer_message,
};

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
use super::{ExecContext, PartitionProgress, TurnBudget};
use crate::counters::Counter;
use crate::document::{self, ExecResult, Initiator, STEPS_PER_OPERATION, ScriptInputs};
use crate::env::{Env, MemoryUsage, PendingRead, ShardSearch};
use crate::log::{AppliedState, ClientSessions, Log, Overlay, transactions};
use crate::storage::{self, PurgeItem};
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
