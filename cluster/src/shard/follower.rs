//! What a primary knows of one other copy, and what it sends there.

use std::collections::VecDeque;

use bytes::Bytes;
use pawl_proto::ack::Condition;
use pawl_proto::copy_fault::Kind as Fault;
use pawl_proto::peer_message::Kind;
use pawl_proto::{Ack, Boot, Opening, Placement, PullRows, Replicate, SeqNo, Session, Summary};

use super::copy::ShardCopy;
use super::in_sync::Standing;
use super::rebuild;
use crate::counters::Counter;
use crate::limits::WINDOW_BYTES;
use crate::machine::Env;
use crate::storage;
use crate::timing::{RESEND, RESEND_MAX, RETRY, STALL, Ticks};

/// The rounds of a primary, as its messages carry them.
#[derive(Clone, Copy, Debug)]
pub(super) struct Round {
    pub latest: u64,
    /// Whether that began in this turn.
    pub is_new: bool,
}

#[derive(Debug)]
pub(super) struct Follower {
    pub placement: Placement,
    pub standing: Standing,
    /// False for a copy that is still counted as in sync, but is known to exist no more.
    pub exists: bool,
    /// The run of its node that all below refers to.
    boot: Boot,
    /// What an earlier run had acknowledged, until this one has answered.
    confirmed_earlier: SeqNo,
    /// It has acknowledged every entry below this, in this session.
    pub durable: SeqNo,
    /// The latest round that it has confirmed.
    pub round: u64,
    rebuild: u64,
    /// Where the rebuild of this session starts, if it is one.
    base: Option<Summary>,
    /// Unknown until the first ack of this session.
    condition: Option<Condition>,
    congested: bool,
    has_hole: bool,
    sent: SeqNo,
    sent_commit: SeqNo,
    /// The commit point that it last said it knows. Its table goes no further.
    known_commit: SeqNo,
    /// The end and the size of each batch that is not acknowledged.
    in_flight: VecDeque<(SeqNo, usize)>,
    /// When it last made progress or owed nothing.
    progress_at: Ticks,
    probe_at: Ticks,
    resend_at: Ticks,
    pull: Option<PullRows>,
}

impl Follower {
    pub fn new(placement: Placement, now: Ticks) -> Self {
        Self {
            placement,
            standing: Standing::Outside,
            exists: true,
            boot: Boot(0),
            confirmed_earlier: SeqNo(0),
            durable: SeqNo(0),
            round: 0,
            rebuild: 0,
            base: None,
            condition: None,
            congested: false,
            has_hole: false,
            sent: SeqNo(0),
            sent_commit: SeqNo(0),
            known_commit: SeqNo(0),
            in_flight: VecDeque::new(),
            progress_at: now,
            probe_at: now,
            resend_at: now + RESEND,
            pull: None,
        }
    }

    /// Forgets all that it has acknowledged if its node has restarted, since its disk may have too.
    fn note_boot(&mut self, boot: Boot, now: Ticks) {
        if boot > self.boot {
            let confirmed_earlier = self.confirmed_earlier.max(self.durable);
            *self = Self { confirmed_earlier, boot, base: self.base.take(), ..self.anew(now) };
        }
    }

    /// The same copy, with nothing known of its log.
    fn anew(&self, now: Ticks) -> Self {
        let Self { standing, exists, boot, rebuild, .. } = *self;
        Self { standing, exists, boot, rebuild, ..Self::new(self.placement, now) }
    }

    pub fn on_ack(&mut self, ack: &Ack, copy: &ShardCopy, env: &Env) {
        let now = env.now;
        self.note_boot(ack.boot, now);
        if ack.session != self.session(copy)
            || ack.boot != self.boot
            || ack.durable > copy.log.end()
        {
            return;
        }
        if ack.durable < std::mem::take(&mut self.confirmed_earlier) {
            tracing::warn!(copy = %self.placement.copy, "a copy has come back with less than it had confirmed");
            env.counters.count(Counter::CopiesFoundShort);
        }
        self.has_hole |= ack.has_hole;
        if self.condition.is_none() || ack.durable > self.durable {
            (self.progress_at, self.resend_at) = (now, now + RESEND);
        } else if ack.round > self.round && ack.durable == copy.log.end() {
            // Confirming rounds is progress only in a copy whose disk is not behind.
            self.progress_at = now;
        }
        // Acks overtake each other too. Within a session a whole copy stays whole.
        if self.condition != Some(Condition::Whole) {
            self.condition = Some(ack.condition());
        }
        (self.congested, self.known_commit) = (ack.congested, ack.commit);
        self.round = self.round.max(ack.round);
        self.durable = self.durable.max(ack.durable);
        self.sent = self.sent.max(self.durable);
        while self.in_flight.pop_front_if(|(end, _)| *end <= self.durable).is_some() {}
    }

    pub fn on_pull(&mut self, pull: PullRows, copy: &mut ShardCopy) {
        if pull.session == self.session(copy) {
            copy.awaited = copy.awaited.max(pull.applied);
            self.pull = Some(pull);
        }
    }

    /// Sends again all that is not acknowledged, since it may have been lost.
    pub fn rewind(&mut self, now: Ticks) {
        (self.sent, self.known_commit, self.probe_at) = (self.durable, SeqNo(0), now);
        self.in_flight.clear();
    }

    /// How far it could serve the shard from its own disk.
    pub fn confirmed(&self) -> SeqNo {
        if self.condition == Some(Condition::Whole) { self.durable } else { SeqNo(0) }
    }

    /// Whether it is whole, and has been sent all but the last batch or so.
    pub fn is_nearly_current(&self, copy: &ShardCopy) -> bool {
        self.condition == Some(Condition::Whole) && self.sent >= copy.commit
    }

    /// Whether it should not be waited for.
    pub fn has_failed(&self, copy: &ShardCopy, env: &Env) -> bool {
        !self.exists
            || env.peers.is_down(self.placement.node)
            || env.now - self.progress_at >= STALL
            || self.is_out_of_reach(copy)
    }

    /// Whether it should be outside the in-sync set if the set can do without it, though it responds.
    pub fn is_impaired(&self, copy: &ShardCopy, env: &Env) -> bool {
        let is_stalled = |node| env.peers.is_disk_stalled(node);
        self.condition == Some(Condition::Rebuilding)
            || (self.has_hole && !has_hole(copy, env))
            || (is_stalled(self.placement.node) && !is_stalled(env.me))
    }

    /// Whether the log cannot bring it up to date.
    fn is_out_of_reach(&self, copy: &ShardCopy) -> bool {
        self.condition.is_some_and(|it| it == Condition::Broken || self.durable < copy.log.start())
    }

    /// Sends what is due.
    pub fn advance(
        &mut self,
        copy: &ShardCopy,
        round: Round,
        env: &mut Env,
    ) -> storage::Result<()> {
        if !self.exists || env.peers.is_down(self.placement.node) {
            self.progress_at = env.now;
            return Ok(());
        }
        self.note_boot(env.peers.boot(self.placement.node), env.now);
        // One that is out of reach lacks committed entries, and could not lead even if it is still
        // listed as in sync. One with a hole could, so it must leave the set first.
        let must_fill_hole =
            self.has_hole && self.standing == Standing::Outside && !has_hole(copy, env);
        if self.is_out_of_reach(copy) || must_fill_hole {
            self.order_rebuild(copy, env.now);
        }
        if let Some(pull) = self.pull.take_if(|pull| pull.applied <= copy.log.applied()) {
            if let Some(rows) = rebuild::read_chunk(copy, pull, env)? {
                env.send(self.placement.node, Kind::Rows(rows));
            }
            self.progress_at = env.now;
        }
        let owes = self.condition != Some(Condition::Whole)
            || self.durable < copy.log.end()
            || self.known_commit < copy.commit
            || self.round < round.latest;
        // Only a message that names its present run verifies a restarted copy. It may have
        // acknowledged everything in answer to an older one.
        let needs_probe = owes || env.peers.fault(self.placement) == Some(Fault::Unverified);
        if !owes {
            self.progress_at = env.now;
        }
        if !needs_probe {
            self.probe_at = env.now + RETRY;
        }
        if self.in_flight.is_empty() {
            self.resend_at = env.now + RESEND;
        } else if env.now >= self.resend_at {
            self.rewind(env.now);
            self.resend_at = env.now + (env.now - self.progress_at).clamp(RESEND, RESEND_MAX);
        }
        let mut confirm_now = round.is_new || (needs_probe && env.now >= self.probe_at);
        while let Some(entries) = self.next_batch(copy, env.sizes.batch_bytes) {
            self.send(copy, entries, round, std::mem::take(&mut confirm_now), env);
        }
        if confirm_now || (env.is_tick && self.sent_commit < copy.commit) {
            self.send(copy, Vec::new(), round, confirm_now, env);
        }
        Ok(())
    }

    fn order_rebuild(&mut self, copy: &ShardCopy, now: Ticks) {
        tracing::info!(copy = %self.placement.copy, "rebuilding a copy from the table");
        let base = copy.settled.summary();
        *self = Self {
            rebuild: self.rebuild + 1,
            durable: base.applied,
            base: Some(base),
            ..self.anew(now)
        };
    }

    fn next_batch(&mut self, copy: &ShardCopy, max_bytes: usize) -> Option<Vec<Bytes>> {
        let can_take = self.condition.is_some() && !self.congested && !self.is_out_of_reach(copy);
        if !can_take
            || self.sent >= copy.log.end()
            || self.in_flight.iter().map(|(_, bytes)| bytes).sum::<usize>() >= WINDOW_BYTES
        {
            return None;
        }
        let batch = copy.log.batch(self.sent..copy.log.end(), max_bytes);
        let entries: Vec<Bytes> = batch.map(|logged| logged.encoded.clone()).collect();
        self.sent = SeqNo(self.sent.0 + entries.len() as u64);
        self.in_flight.push_back((self.sent, entries.iter().map(Bytes::len).sum()));
        Some(entries)
    }

    fn send(
        &mut self,
        copy: &ShardCopy,
        entries: Vec<Bytes>,
        round: Round,
        confirm_now: bool,
        env: &mut Env,
    ) {
        let opening = || Opening { history: copy.header.history.clone(), base: self.base.clone() };
        let message = Replicate {
            session: self.session(copy),
            opening: self.condition.is_none().then(opening),
            entries,
            commit: copy.commit,
            retain_from: copy.retain_from,
            round: round.latest,
            confirm_now,
            boot: self.boot,
        };
        env.send(self.placement.node, Kind::Replicate(message));
        self.sent_commit = copy.commit;
        if confirm_now {
            // A new copy is often a moment behind with the metadata, and everything waits for it.
            self.probe_at = env.now + if self.condition.is_none() { Ticks(1) } else { RETRY };
        }
    }

    fn session(&self, copy: &ShardCopy) -> Session {
        let (lane, term) = (copy.header.lane, copy.header.term);
        Session { lane, copy: self.placement.copy, term, rebuild: self.rebuild }
    }
}

/// Whether the primary's own table has a hole, so that nothing can be rebuilt from it.
fn has_hole(copy: &ShardCopy, env: &Env) -> bool {
    env.peers.fault(Placement { copy: copy.header.copy, node: env.me }) == Some(Fault::Hole)
}
