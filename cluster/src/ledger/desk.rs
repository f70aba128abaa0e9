//! Runs the operations of one lane, in one term, on the node that leads it.
//!
//! # At most once
//!
//! A request names the term that it is for, and only that term's desk runs it. The desk remembers
//! every outcome, so within a term all attempts get one answer. Across terms it is enough to log
//! the outcomes of writes that took effect: a later desk either inherits the entry and repeats its
//! outcome, or does not, and then answers only once its own term is confirmed. From that moment
//! the earlier attempt can never commit, so a refusal is final without being logged.
//!
//! The exception is a refusal that comes before a write in the same part. It is logged with that
//! write, or a retry would decide it again, after the write and so out of order.
//!
//! The outcomes of a removed node are dropped by an entry, and none of its requests runs from then
//! on. Every later desk knows of the removal too, since its term began later in the Raft log.

use std::collections::{BTreeSet, VecDeque};

use pawl_proto::forward::Mode;
use pawl_proto::limit_reached::Limit;
use pawl_proto::operation::Action;
use pawl_proto::outcome::Kind;
use pawl_proto::refusal::Reason;
use pawl_proto::written::Effect;
use pawl_proto::{
    Absent, Answer, Boot, Entry, Forward, InferredField, NodeId, Operation, Outcome, Replies,
    Reply, Search, SeqNo, peer_message,
};
use rand::RngExt;

use super::job::{AwaitingFields, Job};
use super::retention::RetentionClock;
use super::sweeper::{self, Sweeper};
use super::visibility::Visibility;
use super::waiting::{Held, Need, Progress, Waiting, Withheld};
use super::workplace::limit_reached;
use super::{Budgets, Gate, Log, Requests, Settled, Spent, Usage, View, Workplace};
use crate::counters::Counter;
use crate::document::{self, Author, Decision, ScriptInputs};
use crate::finder::Ask;
use crate::limits::{HELD_ANSWER_BYTES, QUEUED_READ_BYTES, TURN_STEPS};
use crate::machine::Env;
use crate::storage;
use crate::timing::{DUMP_PATIENCE, RESEND, Ticks};

/// An operation with no script takes about as long as this many steps of one.
const STEPS_PER_OPERATION: u64 = 50;

/// Why a job has stopped running.
enum Pause {
    Finished,
    /// The turn or the room in the log is used up.
    Yielded,
    /// Its next write needs these fields in the mapping, or with none waits behind one that does.
    NeedsFields(Vec<InferredField>),
}

/// Queues, decides and answers.
#[derive(Debug)]
pub(crate) struct Desk {
    requests: Requests,
    /// Jobs that log nothing, and so never wait for room in the log.
    prompt: VecDeque<Job>,
    writes: VecDeque<Job>,
    awaiting_fields: AwaitingFields,
    queued_ids: BTreeSet<(NodeId, Boot, u64)>,
    prompt_usage: Usage,
    writes_usage: Usage,
    waiting: Waiting,
    /// Whether the last turn left jobs queued because too many answers were held.
    awaits_release: bool,
    sweeper: Sweeper,
    retention: RetentionClock,
    visibility: Visibility,
    /// When a backup last read a page that was not the last.
    dumped_at: Option<Ticks>,
}

impl Desk {
    /// A desk that knows the outcome of every request in the lane so far.
    pub fn new(settled: &Settled, log: &Log, budgets: &Budgets) -> Self {
        let mut requests = settled.requests.clone();
        log.since(settled.applied).for_each(|logged| requests.absorb(&logged.entry));
        let readings = log.since(settled.applied).filter_map(|logged| logged.entry.retention_ms);
        Self {
            retention: RetentionClock::new(readings.last().or(settled.retention_ms)),
            requests,
            prompt: VecDeque::new(),
            writes: VecDeque::new(),
            awaiting_fields: AwaitingFields::default(),
            queued_ids: BTreeSet::new(),
            prompt_usage: budgets.queued_reads.join(),
            writes_usage: budgets.queued_writes.join(),
            waiting: Waiting::new(budgets.held_answers.join()),
            awaits_release: false,
            sweeper: Sweeper::default(),
            visibility: Visibility::new(log.end()),
            dumped_at: None,
        }
    }

    /// Queues a part. The caller has checked that it is for this desk's term.
    pub fn submit(&mut self, forward: Forward, env: &mut Env) {
        let mut job = Job::new(forward);
        let bytes = job.bytes;
        job.overloaded =
            job.may_log && !self.writes_usage.admits(bytes, env.sizes.queued_write_bytes);
        // A sender that has to wait sends again, which must not make the queue longer still.
        if !self.queued_ids.insert(job.id()) {
            return;
        }
        if job.needs_log() {
            self.writes_usage.add(bytes);
            self.writes.push_back(job);
        } else if self.prompt_usage.admits(bytes, QUEUED_READ_BYTES) {
            self.prompt_usage.add(bytes);
            self.prompt.push_back(job);
        } else {
            self.queued_ids.remove(&job.id());
            shed(&job, limit_reached(Limit::QueuedReads, QUEUED_READ_BYTES), env);
        }
    }

    /// Runs queued operations for one turn. New entries are at the end of the log afterwards.
    /// Other lanes add to `spent` too.
    pub fn work(
        &mut self,
        place: &mut Workplace<'_>,
        spent: &mut Spent,
        env: &mut Env,
    ) -> storage::Result<()> {
        self.awaits_release = false;
        let queues = sweeper::purged_queues(&place.index.settings);
        self.retention.start(queues, &mut View::new(place.log, place.rows), env)?;
        while let Some(mut job) = self.prompt.pop_front() {
            match self.run(&mut job, place, &mut spent.reads, env)? {
                Pause::Finished => {}
                Pause::Yielded => {
                    self.prompt.push_front(job);
                    break;
                }
                Pause::NeedsFields(_) => unreachable!("these jobs store no document"),
            }
            self.queued_ids.remove(&job.id());
            self.prompt_usage.subtract(job.bytes);
        }
        for job in self.awaiting_fields.take_ready(place.index, env.now).into_iter().rev() {
            self.writes.push_front(job);
        }
        while place.has_room()
            && let Some(mut job) = self.writes.pop_front()
        {
            match self.run(&mut job, place, &mut spent.writes, env)? {
                Pause::Finished => {}
                Pause::Yielded => {
                    self.writes.push_front(job);
                    break;
                }
                Pause::NeedsFields(fields) => {
                    self.awaiting_fields.push(job, fields, place.mapping);
                    continue;
                }
            }
            self.queued_ids.remove(&job.id());
            self.writes_usage.subtract(job.bytes);
        }
        self.awaiting_fields.propose(place.index, env);
        Ok(())
    }

    /// Purges what is due, and forgets removed nodes and answers that nobody waits for.
    pub fn tick(&mut self, place: &mut Workplace<'_>, env: &Env) -> storage::Result<()> {
        if env.now.is_every(RESEND) {
            self.waiting.expire(env.now);
        }
        // A purge can be a large entry.
        if !place.has_room() || place.backlog.is_node_exhausted() {
            return Ok(());
        }
        let forgotten: Vec<NodeId> =
            self.requests.senders().filter(|node| place.catalog.was_removed(*node)).collect();
        let mut view = View::new(place.log, place.rows);
        let settings = &place.index.settings;
        let changes = self.sweeper.sweep(&mut view, settings, &self.retention, env.now)?;
        let records_clock =
            self.retention.needs_recording(env.now) && self.sweeper.has_waiting_rows(settings);
        if !changes.is_empty() || !forgotten.is_empty() || records_clock {
            env.counters.add(Counter::Purged, changes.len() / 2);
            let entry = Entry { changes, forgotten, ..Entry::default() };
            self.requests.absorb(&entry);
            self.log(entry, place, env)?;
        }
        Ok(())
    }

    /// Runs a write that the leader itself wants, and that nobody is told of.
    pub fn run_own(
        &mut self,
        operation: &Operation,
        place: &mut Workplace<'_>,
        steps: &mut u64,
        env: &mut Env,
    ) -> storage::Result<()> {
        *steps += STEPS_PER_OPERATION;
        let retention_ms = self.retention.reading_ms(env.now);
        let (Decision { changes, docs_delta, .. }, _) = place.decide(
            operation,
            Author::Leader,
            ScriptInputs::default(),
            retention_ms,
            steps,
            env,
        )?;
        if !changes.is_empty() {
            self.log(Entry { changes, docs_delta, ..Entry::default() }, place, env)?;
        }
        Ok(())
    }

    /// From where the log should be kept, as far as there is room, if a backup is reading the lane.
    /// Its next page begins with the entries since its last.
    pub fn needed_by_backups(&self, now: Ticks) -> Option<SeqNo> {
        self.dumped_at.filter(|at| now - *at < DUMP_PATIENCE).map(|_| SeqNo(0))
    }

    /// Sends the answers that are safe, and returns the searches that are.
    #[must_use]
    pub fn release(&mut self, progress: Progress, env: &mut Env) -> Vec<Ask> {
        let mut asks = Vec::new();
        self.waiting.release(progress, |held| match held.what {
            Withheld::Answer(to, answer) => env.send(to, peer_message::Kind::Answer(answer)),
            Withheld::Search(ask) => asks.push(*ask),
        });
        env.wants_another_turn |= self.awaits_release && self.waiting.has_room();
        asks
    }

    /// Runs a job as far as it can go now.
    fn run(
        &mut self,
        job: &mut Job,
        place: &mut Workplace<'_>,
        steps: &mut u64,
        env: &mut Env,
    ) -> storage::Result<Pause> {
        // Its outcomes may be forgotten, so this could be a repeat of a write that has run.
        if place.catalog.was_removed(job.forward.origin.node) {
            return Ok(Pause::Finished);
        }
        if !self.waiting.has_room() {
            self.awaits_release = true;
            return Ok(Pause::Yielded);
        }
        if let Some(search) = document::as_search(&job.forward.operations) {
            let (settings, end) = (&place.index.settings, place.log.end());
            let (point, may_lag) =
                self.visibility.demand(search.freshness(), settings, end, env.now);
            let ask = Ask { point, may_lag, ..ask(&job.forward, search) };
            let need = Need::Round(place.rounds.join(), point);
            self.hold(job, Withheld::Search(ask.into()), job.bytes, need, env);
            return Ok(Pause::Finished);
        }
        self.requests.advance(&job.forward.origin);
        if self.requests.is_closed(&job.forward.origin, job.forward.number) {
            return Ok(Pause::Finished);
        }
        while !job.is_done() {
            if job.needs_log() && !place.has_room() {
                return Ok(Pause::Yielded);
            }
            if *steps >= TURN_STEPS {
                env.wants_another_turn = true;
                return Ok(Pause::Yielded);
            }
            *steps += STEPS_PER_OPERATION;
            if job.needs_log() && self.awaiting_fields.holds_up(job.next_operation()) {
                return Ok(Pause::NeedsFields(Vec::new()));
            }
            match storage::catch_damage(self.run_next(job, place, steps, env))? {
                Ok(fields) if fields.is_empty() => {}
                Ok(fields) => return Ok(Pause::NeedsFields(fields)),
                // A row is being repaired. The answer ends before it, and the sender asks for the rest.
                Err(_) => break,
            }
        }
        if job.outcomes.is_empty() {
            decline(&job.forward, env);
            return Ok(Pause::Finished);
        }
        if job.forward.operations.iter().any(Operation::refresh) {
            self.visibility.refresh(place.log.end(), env.now);
        }
        let need = if job.forward.mode() == Mode::Async && job.outcomes.iter().all(took_effect) {
            Need::OwnDisk(job.seen)
        } else if job.wrote {
            Need::Commit(job.seen)
        } else {
            Need::Round(place.rounds.join(), job.seen)
        };
        let answer = answer(&job.forward, std::mem::take(&mut job.outcomes));
        let bytes = size_of::<Held>() + size_of_val(&*answer.outcomes) + job.answer_bytes;
        self.hold(job, Withheld::Answer(job.forward.origin.node, answer), bytes, need, env);
        Ok(Pause::Finished)
    }

    fn hold(&mut self, job: &Job, what: Withheld, bytes: usize, need: Need, env: &mut Env) {
        if self.waiting.admits(bytes) {
            self.waiting.hold(Held { what, bytes, since: env.now }, need);
        } else {
            shed(job, limit_reached(Limit::HeldAnswers, HELD_ANSWER_BYTES), env);
        }
    }

    /// Runs the job's next operation, unless that first needs the fields which this returns.
    fn run_next(
        &mut self,
        job: &mut Job,
        place: &mut Workplace<'_>,
        steps: &mut u64,
        env: &mut Env,
    ) -> storage::Result<Vec<InferredField>> {
        let (origin, number) = (job.forward.origin, job.number(job.outcomes.len()));
        let operation = &job.forward.operations[job.outcomes.len()];
        let inputs = job.script_inputs.take().unwrap_or_else(|| match operation.action {
            Some(Action::Update(_)) => ScriptInputs { now_ms: env.wall_ms, seed: env.rng.random() },
            _ => ScriptInputs::default(),
        });
        let decision = if let Some(first) = self.requests.get(&origin, number) {
            env.counters.count(Counter::RetriesReplayed);
            job.seen = place.log.end();
            Decision::answer(first.clone())
        } else {
            let retention_ms = self.retention.reading_ms(env.now);
            let (mut decision, seen) = match refusal(operation, job.overloaded, place.gate(), env) {
                Some(reason) => (Decision::answer(reason), SeqNo(0)),
                None => {
                    place.decide(operation, Author::Client, inputs, retention_ms, steps, env)?
                }
            };
            if !decision.missing_fields.is_empty() {
                job.script_inputs = Some(inputs);
                return Ok(decision.missing_fields);
            }
            if let Some(reason) = place.exceeded_limit(&decision, env)? {
                decision = Decision::answer(reason);
            }
            job.seen = job.seen.max(seen);
            if !document::is_read(operation) {
                self.requests.insert(&origin, number, decision.outcome.clone());
            }
            decision
        };
        let Decision { outcome, changes, docs_delta, .. } = decision;
        if matches!(&outcome.kind, Some(Kind::Page(page)) if page.next.is_some()) {
            self.dumped_at = Some(env.now);
        }
        let is_read = document::is_read(operation);
        job.push(outcome);
        if changes.is_empty() {
            return Ok(Vec::new());
        }
        // A read that raised a mark is simply run again, so its outcome need not be logged.
        let replies = (!is_read).then(|| {
            let reply = |at| Reply { number: job.number(at), outcome: job.outcomes[at].clone() };
            Replies { origin, replies: (job.logged..job.outcomes.len()).map(reply).collect() }
        });
        self.log(Entry { changes, docs_delta, replies, ..Entry::default() }, place, env)?;
        (job.logged, job.seen, job.wrote) = (job.outcomes.len(), place.log.end(), true);
        Ok(Vec::new())
    }

    /// Gives an entry its stamp and its time, and appends it.
    fn log(
        &mut self,
        mut entry: Entry,
        place: &mut Workplace<'_>,
        env: &Env,
    ) -> storage::Result<()> {
        entry.stamp = place.next_stamp();
        entry.retention_ms = Some(self.retention.record(env.now));
        self.sweeper.note(&entry.changes);
        place.append(&entry)
    }
}

/// Gives a job up because of a limit. Reads can be told so at once. A write cannot, since an
/// earlier attempt may have run, so its sender is left to send it again, as is a search's.
fn shed(job: &Job, reason: Reason, env: &mut Env) {
    let Forward { origin, operations, .. } = &job.forward;
    if !job.may_log && document::as_search(operations).is_none() {
        let refusals = answer(&job.forward, vec![reason.into(); operations.len()]);
        env.send(origin.node, peer_message::Kind::Answer(refusals));
    }
}

/// Why an operation is turned away before its document is looked at, if it is.
fn refusal(operation: &Operation, overloaded: bool, gate: Gate, env: &Env) -> Option<Reason> {
    match operation.action {
        _ if overloaded => Some(limit_reached(Limit::QueuedWrites, env.sizes.queued_write_bytes)),
        Some(Action::Index(_) | Action::Update(_) | Action::Restore(_))
            if gate == Gate::DiskFull =>
        {
            Some(Reason::DiskFull(Absent {}))
        }
        _ => None,
    }
}

fn took_effect(outcome: &Outcome) -> bool {
    matches!(&outcome.kind, Some(Kind::Written(written))
        if matches!(written.effect(), Effect::Created | Effect::Updated | Effect::Deleted))
}

/// The answer to a forwarded part.
pub(crate) fn answer(forward: &Forward, outcomes: Vec<Outcome>) -> Answer {
    let Forward { lane, term, origin, number, .. } = *forward;
    Answer { lane, term, boot: origin.boot, number, outcomes }
}

/// What a part asks of the finder, if it is about a view that is kept.
pub(crate) fn ask_of_context(forward: &Forward) -> Option<Box<Ask>> {
    let search = document::as_search(&forward.operations).filter(|it| it.context.is_some())?;
    Some(ask(forward, search).into())
}

fn ask(forward: &Forward, search: &Search) -> Ask {
    let (to, answer) = (forward.origin.node, answer(forward, Vec::new()));
    Ask { to, answer, search: search.clone(), point: SeqNo(0), may_lag: false }
}

/// Tells the sender of a part that this node cannot serve it now.
pub(crate) fn decline(forward: &Forward, env: &mut Env) {
    env.send(forward.origin.node, peer_message::Kind::Answer(answer(forward, Vec::new())));
}
