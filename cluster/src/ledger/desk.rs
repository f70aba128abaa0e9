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

use std::collections::{BTreeSet, VecDeque};

use pawl_proto::forward::Mode;
use pawl_proto::operation::Action;
use pawl_proto::outcome::Kind;
use pawl_proto::refusal::Reason;
use pawl_proto::written::Effect;
use pawl_proto::{
    Absent, Answer, Boot, Entry, Forward, Index, NodeId, Operation, Outcome, Replies, Reply,
    Search, SeqNo, Stamp, Term, peer_message,
};
use pawl_script::limits::BYTES_PER_STEP;
use pawl_search::Mapping;
use prost::Message;

use super::sweeper::Sweeper;
use super::visibility::Visibility;
use super::waiting::{Held, Need, Progress, Waiting, Withheld};
use super::{Log, Logged, Requests, Rounds, Settled, Spent, View};
use crate::counters::Counter;
use crate::document::{self, Context, Decision, LaneKind};
use crate::finder::Ask;
use crate::limits::{BACKLOG_BYTES, PART_BYTES, QUEUED_WRITE_BYTES, TURN_STEPS};
use crate::machine::Env;
use crate::storage::{self, Rows};
use crate::timing::{DUMP_PATIENCE, RESEND, Ticks};

/// An operation with no script takes about as long as this many steps of one.
const STEPS_PER_OPERATION: u64 = 50;

/// Whether the disks behind a lane have room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Gate {
    Open,
    /// Only deletes are taken, since they are how a client makes room.
    DiskFull,
}

/// The lane that a desk works on.
pub(crate) struct Workplace<'a> {
    pub index: &'a Index,
    pub mapping: &'a Mapping,
    pub log: &'a mut Log,
    pub rows: &'a dyn Rows,
    pub rounds: &'a mut Rounds,
    /// The term in the stamps of new entries.
    pub term: Term,
    pub kind: LaneKind,
    pub gate: Gate,
}

impl Workplace<'_> {
    fn next_stamp(&self) -> Stamp {
        Stamp { term: self.term, seq_no: self.log.end() }
    }

    pub fn has_room(&self) -> bool {
        self.log.backlog_bytes() < BACKLOG_BYTES
    }

    /// Decides an operation against the newest state, and returns how much of the log it saw.
    fn decide(
        &self,
        operation: &Operation,
        steps: &mut u64,
        env: &mut Env,
    ) -> storage::Result<(Decision, SeqNo)> {
        let mut view = View::new(self.log, self.rows);
        let mut context = Context {
            index: self.index,
            mapping: self.mapping,
            stamp: self.next_stamp(),
            now_ms: env.wall_ms,
            kind: self.kind,
            scripts: &mut env.scripts,
            rng: &mut env.rng,
            steps,
            counters: &env.counters,
        };
        let decision = document::decide(operation, &mut view, &mut context)?;
        *steps += (view.read_bytes() / BYTES_PER_STEP) as u64;
        Ok((decision, view.seen()))
    }
}

/// A forwarded part, and how far it has been run.
#[derive(Debug)]
struct Job {
    forward: Forward,
    bytes: usize,
    /// It found the queue full: what has not run before is refused.
    overloaded: bool,
    outcomes: Vec<Outcome>,
    answer_bytes: usize,
    /// The first outcomes, which are known to be in an entry.
    logged: usize,
    seen: SeqNo,
    wrote: bool,
}

impl Job {
    fn id(&self) -> (NodeId, Boot, u64) {
        (self.forward.origin.node, self.forward.origin.boot, self.forward.number)
    }

    fn number(&self, position: usize) -> u64 {
        self.forward.number.saturating_add(position as u64)
    }

    /// An answer that grows large is cut short, and the sender asks for the rest.
    fn is_done(&self) -> bool {
        self.outcomes.len() == self.forward.operations.len() || self.answer_bytes >= PART_BYTES
    }
}

/// Queues, decides and answers.
#[derive(Debug)]
pub(crate) struct Desk {
    requests: Requests,
    /// Jobs that log nothing, and so never wait for room in the log.
    prompt: VecDeque<Job>,
    writes: VecDeque<Job>,
    queued_ids: BTreeSet<(NodeId, Boot, u64)>,
    queued_bytes: usize,
    waiting: Waiting,
    sweeper: Sweeper,
    visibility: Visibility,
    /// When a backup last read a page that was not the last.
    dumped_at: Option<Ticks>,
}

impl Desk {
    /// A desk that knows the outcome of every request in the lane so far.
    pub fn new(settled: &Settled, log: &Log) -> Self {
        let mut requests = settled.requests.clone();
        requests.extend(log.since(settled.applied).filter_map(|it| it.entry.replies.as_ref()));
        Self {
            requests,
            prompt: VecDeque::new(),
            writes: VecDeque::new(),
            queued_ids: BTreeSet::new(),
            queued_bytes: 0,
            waiting: Waiting::default(),
            sweeper: Sweeper::default(),
            visibility: Visibility::new(log.end()),
            dumped_at: None,
        }
    }

    /// Queues a part. The caller has checked that it is for this desk's term.
    pub fn submit(&mut self, forward: Forward) {
        let may_log = forward.operations.iter().any(document::may_log);
        let job = Job {
            bytes: forward.encoded_len(),
            overloaded: may_log && self.queued_bytes >= QUEUED_WRITE_BYTES,
            outcomes: Vec::with_capacity(forward.operations.len()),
            answer_bytes: 0,
            logged: 0,
            seen: SeqNo(0),
            wrote: false,
            forward,
        };
        // A sender that has to wait sends again, which must not make the queue longer still.
        if !self.queued_ids.insert(job.id()) {
            return;
        }
        if !may_log || job.overloaded {
            self.prompt.push_back(job);
        } else {
            self.queued_bytes += job.bytes;
            self.writes.push_back(job);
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
        while let Some(mut job) = self.prompt.pop_front() {
            if !self.run(&mut job, place, &mut spent.reads, env)? {
                self.prompt.push_front(job);
                break;
            }
            self.queued_ids.remove(&job.id());
        }
        while place.has_room()
            && let Some(mut job) = self.writes.pop_front()
        {
            if !self.run(&mut job, place, &mut spent.writes, env)? {
                self.writes.push_front(job);
                break;
            }
            self.queued_ids.remove(&job.id());
            self.queued_bytes -= job.bytes;
        }
        Ok(())
    }

    /// Purges what is due, and forgets answers that nobody waits for.
    pub fn tick(&mut self, place: &mut Workplace<'_>, env: &Env) -> storage::Result<()> {
        if env.now.is_every(RESEND) {
            self.waiting.expire(env.now);
        }
        if !place.has_room() {
            return Ok(());
        }
        let mut view = View::new(place.log, place.rows);
        let changes = self.sweeper.sweep(&mut view, &place.index.settings, env.wall_ms)?;
        if !changes.is_empty() {
            env.counters.add(Counter::Purged, changes.len() / 2);
            let entry = Entry { stamp: place.next_stamp(), changes, ..Entry::default() };
            place.log.offer(Logged::new(&entry));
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
        let (Decision { changes, docs_delta, .. }, _) = place.decide(operation, steps, env)?;
        if !changes.is_empty() {
            self.log(
                Entry { stamp: place.next_stamp(), changes, docs_delta, replies: None },
                place,
            );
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
        asks
    }

    /// Runs a job until it is finished, which it returns, or until the turn is over.
    fn run(
        &mut self,
        job: &mut Job,
        place: &mut Workplace<'_>,
        steps: &mut u64,
        env: &mut Env,
    ) -> storage::Result<bool> {
        if let Some(search) = document::as_search(&job.forward.operations) {
            let (settings, end) = (&place.index.settings, place.log.end());
            let (point, may_lag) =
                self.visibility.demand(search.freshness(), settings, end, env.now);
            let ask = Ask { point, may_lag, ..ask(&job.forward, search) };
            let held = Held { what: Withheld::Search(ask.into()), since: env.now };
            self.waiting.hold(held, Need::Round(place.rounds.join(), point));
            return Ok(true);
        }
        self.requests.advance(&job.forward.origin);
        if self.requests.is_closed(&job.forward.origin, job.forward.number) {
            return Ok(true);
        }
        while !job.is_done() {
            if *steps >= TURN_STEPS {
                env.wants_another_turn = true;
                return Ok(false);
            }
            *steps += STEPS_PER_OPERATION;
            self.run_next(job, place, steps, env)?;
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
        self.waiting.hold(
            Held { what: Withheld::Answer(job.forward.origin.node, answer), since: env.now },
            need,
        );
        Ok(true)
    }

    fn run_next(
        &mut self,
        job: &mut Job,
        place: &mut Workplace<'_>,
        steps: &mut u64,
        env: &mut Env,
    ) -> storage::Result<()> {
        let (origin, number) = (job.forward.origin, job.number(job.outcomes.len()));
        let operation = &job.forward.operations[job.outcomes.len()];
        let decision = if let Some(first) = self.requests.get(&origin, number) {
            env.counters.count(Counter::RetriesReplayed);
            job.seen = place.log.end();
            Decision::answer(first.clone())
        } else {
            let (decision, seen) = match refusal(operation, job.overloaded, place.gate) {
                Some(reason) => (Decision::answer(reason), SeqNo(0)),
                None => place.decide(operation, steps, env)?,
            };
            job.seen = job.seen.max(seen);
            if !document::is_read(operation) {
                self.requests.insert(&origin, number, decision.outcome.clone());
            }
            decision
        };
        let Decision { outcome, changes, docs_delta } = decision;
        if matches!(&outcome.kind, Some(Kind::Page(page)) if page.next.is_some()) {
            self.dumped_at = Some(env.now);
        }
        job.answer_bytes += outcome.encoded_len();
        job.outcomes.push(outcome);
        if changes.is_empty() {
            return Ok(());
        }
        // A read that raised a mark is simply run again, so its outcome need not be logged.
        let replies = (!document::is_read(operation)).then(|| {
            let reply = |at| Reply { number: job.number(at), outcome: job.outcomes[at].clone() };
            Replies { origin, replies: (job.logged..job.outcomes.len()).map(reply).collect() }
        });
        self.log(Entry { stamp: place.next_stamp(), changes, docs_delta, replies }, place);
        (job.logged, job.seen, job.wrote) = (job.outcomes.len(), place.log.end(), true);
        Ok(())
    }

    fn log(&mut self, entry: Entry, place: &mut Workplace<'_>) {
        self.sweeper.note(&entry.changes);
        place.log.offer(Logged::new(&entry));
    }
}

/// Why an operation is turned away before its document is looked at, if it is.
fn refusal(operation: &Operation, overloaded: bool, gate: Gate) -> Option<Reason> {
    match operation.action {
        _ if overloaded => Some(Reason::Overloaded(Absent {})),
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
