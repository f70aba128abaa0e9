//! What a primary knows of one other copy, and what it sends there.

use std::collections::VecDeque;

use bytes::Bytes;
use pawl_proto::ack::State;
use pawl_proto::copy_fault::Kind as Fault;
use pawl_proto::peer_message::Kind;
use pawl_proto::{
    Ack, AppliedSummary, Incarnation, Placement, PullRows, Replicate, ReplicationSession, SeqNo,
    SessionStart,
};

use super::copy::ShardCopy;
use super::in_sync::SyncState;
use super::rebuild;
use crate::counters::Counter;
use crate::env::Env;
use crate::limits::REPLICATION_WINDOW_BYTES;
use crate::storage;
use crate::timing::{
    MAX_RESEND_INTERVAL, REPLICA_STALL_TIMEOUT, RESEND_INTERVAL, RETRY_INTERVAL, Ticks,
};

/// The rounds of a primary, as its messages carry them.
#[derive(Clone, Copy, Debug)]
pub(super) struct CurrentRound {
    pub latest: u64,
    /// Whether that began in this turn.
    pub is_new: bool,
}

#[derive(Debug)]
pub(super) struct ReplicaProgress {
    pub placement: Placement,
    pub sync_state: SyncState,
    /// False for a copy that is still counted as in sync, but is known to exist no more.
    pub exists: bool,
    /// The run of its node that all below refers to.
    incarnation: Incarnation,
    /// What an earlier run had acknowledged, until this one has answered.
    durable_before_restart: SeqNo,
    /// It has acknowledged every entry below this, in this session.
    pub durable: SeqNo,
    /// The latest round that it has confirmed.
    pub round: u64,
    rebuild: u64,
    /// Where the rebuild of this session starts, if it is one.
    base: Option<AppliedSummary>,
    /// Unknown until the first ack of this session.
    reported_state: Option<State>,
    congested: bool,
    has_unreadable_range: bool,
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

impl ReplicaProgress {
    pub fn new(placement: Placement, now: Ticks) -> Self {
        Self {
            placement,
            sync_state: SyncState::OutOfSync,
            exists: true,
            incarnation: Incarnation(0),
            durable_before_restart: SeqNo(0),
            durable: SeqNo(0),
            round: 0,
            rebuild: 0,
            base: None,
            reported_state: None,
            congested: false,
            has_unreadable_range: false,
            sent: SeqNo(0),
            sent_commit: SeqNo(0),
            known_commit: SeqNo(0),
            in_flight: VecDeque::new(),
            progress_at: now,
            probe_at: now,
            resend_at: now + RESEND_INTERVAL,
            pull: None,
        }
    }

    /// Forgets all that it has acknowledged if its node has restarted, since its disk may have too.
    fn observe_incarnation(&mut self, incarnation: Incarnation, now: Ticks) {
        if incarnation > self.incarnation {
            let durable_before_restart = self.durable_before_restart.max(self.durable);
            *self = Self {
                durable_before_restart,
                incarnation,
                base: self.base.take(),
                ..self.without_progress(now)
            };
        }
    }

    /// The same copy, with nothing known of its log.
    fn without_progress(&self, now: Ticks) -> Self {
        let Self { sync_state, exists, incarnation, rebuild, .. } = *self;
        Self { sync_state, exists, incarnation, rebuild, ..Self::new(self.placement, now) }
    }

    pub fn on_ack(&mut self, ack: &Ack, copy: &ShardCopy, env: &Env) {
        let now = env.now;
        self.observe_incarnation(ack.incarnation, now);
        if ack.session != self.session(copy)
            || ack.incarnation != self.incarnation
            || ack.durable > copy.log.end()
        {
            return;
        }
        if ack.durable < std::mem::take(&mut self.durable_before_restart) {
            tracing::warn!(peer = env.peers.name(self.placement.node), copy = %self.placement.copy, "a copy has come back with less than it had confirmed");
            env.counters.increment(Counter::CopiesMissingEntries);
        }
        self.has_unreadable_range |= ack.has_unreadable_range;
        if self.reported_state.is_none() || ack.durable > self.durable {
            (self.progress_at, self.resend_at) = (now, now + RESEND_INTERVAL);
        } else if ack.round > self.round && ack.durable == copy.log.end() {
            // Confirming rounds is progress only in a copy whose disk is not behind.
            self.progress_at = now;
        }
        // Acks overtake each other too. Within a session a whole copy stays whole.
        if self.reported_state != Some(State::Complete) {
            self.reported_state = Some(ack.state());
        }
        (self.congested, self.known_commit) = (ack.congested, ack.commit);
        self.round = self.round.max(ack.round);
        self.durable = self.durable.max(ack.durable);
        self.sent = self.sent.max(self.durable);
        while self.in_flight.pop_front_if(|(end, _)| *end <= self.durable).is_some() {}
    }

    pub fn on_pull_rows(&mut self, pull: PullRows, copy: &mut ShardCopy) {
        if pull.session == self.session(copy) {
            copy.apply_target = copy.apply_target.max(pull.applied);
            self.pull = Some(pull);
        }
    }

    /// Sends again all that is not acknowledged, since it may have been lost.
    pub fn rewind(&mut self, now: Ticks) {
        (self.sent, self.known_commit, self.probe_at) = (self.durable, SeqNo(0), now);
        self.in_flight.clear();
    }

    /// How far it could serve the shard from its own disk.
    pub fn match_point(&self) -> SeqNo {
        if self.reported_state == Some(State::Complete) { self.durable } else { SeqNo(0) }
    }

    /// Whether it is whole, and has been sent all but the last batch or so.
    pub fn is_nearly_caught_up(&self, copy: &ShardCopy) -> bool {
        self.reported_state == Some(State::Complete) && self.sent >= copy.commit
    }

    /// Whether it should not be waited for.
    pub fn has_failed(&self, copy: &ShardCopy, env: &Env) -> bool {
        !self.exists
            || env.peers.is_down(self.placement.node)
            || env.now - self.progress_at >= REPLICA_STALL_TIMEOUT
            || self.needs_rebuild(copy)
    }

    /// Whether it should be outside the in-sync set if the set can do without it, though it responds.
    pub fn is_degraded(&self, copy: &ShardCopy, env: &Env) -> bool {
        let is_stalled = |node| env.peers.is_disk_stalled(node);
        self.reported_state == Some(State::Rebuilding)
            || (self.has_unreadable_range && !primary_has_unreadable_range(copy, env))
            || (is_stalled(self.placement.node) && !is_stalled(env.me))
    }

    /// Whether the log cannot bring it up to date.
    fn needs_rebuild(&self, copy: &ShardCopy) -> bool {
        self.reported_state
            .is_some_and(|it| it == State::NeedsRebuild || self.durable < copy.log.start())
    }

    /// Sends what is due.
    pub fn replicate(
        &mut self,
        copy: &ShardCopy,
        round: CurrentRound,
        env: &mut Env,
    ) -> storage::Result<()> {
        if !self.exists || env.peers.is_down(self.placement.node) {
            self.progress_at = env.now;
            return Ok(());
        }
        self.observe_incarnation(env.peers.incarnation(self.placement.node), env.now);
        // One that is out of reach lacks committed entries, and could not lead even if it is still
        // listed as in sync. One with a hole could, so it must leave the set first.
        let must_rebuild_unreadable = self.has_unreadable_range
            && self.sync_state == SyncState::OutOfSync
            && !primary_has_unreadable_range(copy, env);
        if self.needs_rebuild(copy) || must_rebuild_unreadable {
            let peer = env.peers.name(self.placement.node);
            tracing::info!(peer, copy = %self.placement.copy, "rebuilding a copy from the table");
            self.start_rebuild(copy, env.now);
        }
        if let Some(pull) = self.pull.take_if(|pull| pull.applied <= copy.log.applied()) {
            if let Some(chunk) = rebuild::read_chunk(copy, pull, env)? {
                env.send(self.placement.node, Kind::RowChunk(chunk));
            }
            self.progress_at = env.now;
        }
        let is_behind = self.reported_state != Some(State::Complete)
            || self.durable < copy.log.end()
            || self.known_commit < copy.commit
            || self.round < round.latest;
        // Only a message that names its present run verifies a restarted copy. It may have
        // acknowledged everything in answer to an older one.
        let needs_probe = is_behind || env.peers.fault(self.placement) == Some(Fault::Unverified);
        if !is_behind {
            self.progress_at = env.now;
        }
        if !needs_probe {
            self.probe_at = env.now + RETRY_INTERVAL;
        }
        if self.in_flight.is_empty() {
            self.resend_at = env.now + RESEND_INTERVAL;
        } else if env.now >= self.resend_at {
            self.rewind(env.now);
            self.resend_at =
                env.now + (env.now - self.progress_at).clamp(RESEND_INTERVAL, MAX_RESEND_INTERVAL);
        }
        let mut confirm_now = round.is_new || (needs_probe && env.now >= self.probe_at);
        while let Some(entries) = self.next_batch(copy, env.sizes.entry_batch_bytes) {
            self.send(copy, entries, round, std::mem::take(&mut confirm_now), env);
        }
        if confirm_now || (env.is_tick && self.sent_commit < copy.commit) {
            self.send(copy, Vec::new(), round, confirm_now, env);
        }
        Ok(())
    }

    fn start_rebuild(&mut self, copy: &ShardCopy, now: Ticks) {
        let base = copy.applied_state.summary();
        *self = Self {
            rebuild: self.rebuild + 1,
            durable: base.applied,
            base: Some(base),
            ..self.without_progress(now)
        };
    }

    fn next_batch(&mut self, copy: &ShardCopy, max_bytes: usize) -> Option<Vec<Bytes>> {
        let can_accept =
            self.reported_state.is_some() && !self.congested && !self.needs_rebuild(copy);
        if !can_accept
            || self.sent >= copy.log.end()
            || self.in_flight.iter().map(|(_, bytes)| bytes).sum::<usize>()
                >= REPLICATION_WINDOW_BYTES
        {
            return None;
        }
        let batch = copy.log.range_limited(self.sent..copy.log.end(), max_bytes);
        let entries: Vec<Bytes> = batch.map(|logged| logged.encoded.clone()).collect();
        self.sent = SeqNo(self.sent.0 + entries.len() as u64);
        self.in_flight.push_back((self.sent, entries.iter().map(Bytes::len).sum()));
        Some(entries)
    }

    fn send(
        &mut self,
        copy: &ShardCopy,
        entries: Vec<Bytes>,
        round: CurrentRound,
        confirm_now: bool,
        env: &mut Env,
    ) {
        let session_start =
            || SessionStart { history: copy.header.history.clone(), base: self.base.clone() };
        let message = Replicate {
            session: self.session(copy),
            start: self.reported_state.is_none().then(session_start),
            entries,
            commit: copy.commit,
            retain_from: copy.retain_from,
            round: round.latest,
            confirm_now,
            incarnation: self.incarnation,
        };
        env.send(self.placement.node, Kind::Replicate(message));
        self.sent_commit = copy.commit;
        if confirm_now {
            // A new copy is often a moment behind with the metadata, and everything waits for it.
            self.probe_at =
                env.now + if self.reported_state.is_none() { Ticks(1) } else { RETRY_INTERVAL };
        }
    }

    fn session(&self, copy: &ShardCopy) -> ReplicationSession {
        let (partition, term) = (copy.header.partition, copy.header.term);
        ReplicationSession { partition, copy: self.placement.copy, term, rebuild: self.rebuild }
    }
}

/// Whether the primary's own table has a hole, so that nothing can be rebuilt from it.
fn primary_has_unreadable_range(copy: &ShardCopy, env: &Env) -> bool {
    env.peers.fault(Placement { copy: copy.header.copy, node: env.me })
        == Some(Fault::UnreadableRange)
}
