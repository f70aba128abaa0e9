//! The primary's record of one replica: what it has acknowledged, and what to send it next.
//!
//! This is the counterpart of a Raft leader's progress for one follower. It covers one *session*,
//! which lasts until the term changes or a rebuild starts:
//!
//! 1. The primary probes the replica with the term history, and sends no entries yet.
//! 2. The replica truncates its log by that history and acknowledges its durable point. Its log now
//!    matches the primary's, so there is no need to search backwards for a match as in Raft.
//! 3. If the primary still has the entries from that point, it streams them in batches, with up to
//!    [`REPLICATION_WINDOW_BYTES`] unacknowledged. Otherwise it starts a new session that rebuilds
//!    the replica.
//!
//! Acknowledgements are cumulative. After a timeout or a reconnection, the primary resends
//! everything from the replica's durable point, and the replica ignores the duplicates.
//!
//! The commit point is the lowest [`match_point`](ReplicaProgress::match_point) among all in-sync
//! copies, not that of a majority. That rule is in `primary/commit.rs`.

use std::collections::VecDeque;

use bytes::Bytes;
use pawl_proto::ack::State;
use pawl_proto::copy_fault::Kind as Fault;
use pawl_proto::peer_message::Kind;
use pawl_proto::{
    Ack, AppliedSummary, Incarnation, PartitionId, Placement, PullRows, Replicate,
    ReplicationSession, SeqNo, SessionStart,
};

use super::copy::ShardCopy;
use super::in_sync::SyncState;
use super::rebuild;
use crate::counters::Counter;
use crate::env::{Env, PendingRead};
use crate::limits::REPLICATION_WINDOW_BYTES;
use crate::storage;
use crate::timing::{
    MAX_RESEND_INTERVAL, REPLICA_STALL_TIMEOUT, RESEND_INTERVAL, RETRY_INTERVAL, Ticks,
};

/// The leadership round that the primary's messages carry in this turn.
#[derive(Clone, Copy, Debug)]
pub(super) struct CurrentRound {
    pub latest: u64,
    /// Whether the round began in this turn, so that the replicas must be asked to confirm it.
    pub is_new: bool,
}

/// What the primary knows about one replica, and what it has sent there.
#[derive(Debug)]
pub(super) struct ReplicaProgress {
    pub placement: Placement,
    pub sync_state: SyncState,
    /// False for a copy that is known to be gone, but is still listed in the in-sync set.
    pub exists: bool,
    /// The incarnation of the replica's node, to which all the progress below refers.
    incarnation: Incarnation,
    /// What earlier incarnations had acknowledged. It is kept until this incarnation's first
    /// acknowledgement, only to report a disk that has lost writes.
    durable_before_restart: SeqNo,
    /// The replica has acknowledged every entry below this, in this session.
    pub durable: SeqNo,
    /// The latest round that the replica has confirmed.
    pub round: u64,
    /// How many rebuilds the primary has ordered in this term. It identifies the session.
    rebuild: u64,
    /// The applied state from which the replica starts, if this session is a rebuild.
    base: Option<AppliedSummary>,
    /// `None` until the first acknowledgement of this session.
    reported_state: Option<State>,
    /// Whether the replica has asked for a pause in entries.
    congested: bool,
    has_unreadable_range: bool,
    /// The next entry to send.
    sent: SeqNo,
    /// The commit point in the latest message.
    sent_commit: SeqNo,
    /// The commit point that the replica last reported. It applies nothing beyond that.
    known_commit: SeqNo,
    /// The end position and size in bytes of each unacknowledged batch.
    in_flight: VecDeque<(SeqNo, usize)>,
    /// When the replica last made progress, or had nothing left to acknowledge.
    progress_at: Ticks,
    /// When to ask for an acknowledgement next, if one is still needed.
    probe_at: Ticks,
    /// When to treat the batches in flight as lost.
    resend_at: Ticks,
    /// A request for a rebuild chunk that has not been served yet.
    pull: Option<PullRows>,
    chunk_read: PendingRead,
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
            chunk_read: PendingRead::default(),
        }
    }

    /// Forgets the replica's progress if its node has restarted, because its disk may have lost
    /// entries that it acknowledged.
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

    /// Returns a record of the same replica and session, with nothing known about its log.
    fn without_progress(&self, now: Ticks) -> Self {
        let Self { sync_state, exists, incarnation, rebuild, .. } = *self;
        Self { sync_state, exists, incarnation, rebuild, ..Self::new(self.placement, now) }
    }

    /// Records an acknowledgement from the replica.
    pub fn on_ack(&mut self, ack: &Ack, copy: &ShardCopy, env: &Env) {
        let now = env.now;

        // An acknowledgement from another session or an earlier incarnation says nothing about what
        // the replica holds now.
        self.observe_incarnation(ack.incarnation, now);
        if ack.session != self.session(copy)
            || ack.incarnation != self.incarnation
            || ack.durable > copy.log.end()
        {
            return;
        }

        if ack.durable < std::mem::take(&mut self.durable_before_restart) {
            tracing::warn!(peer = env.peers.name(self.placement.node), copy = %self.placement.copy, "a restarted copy has lost entries that it had acknowledged");
            env.counters.increment(Counter::CopiesMissingEntries);
        }
        self.has_unreadable_range |= ack.has_unreadable_range;

        if self.reported_state.is_none() || ack.durable > self.durable {
            self.progress_at = now;
            self.resend_at = now + RESEND_INTERVAL;
        } else if ack.round > self.round && ack.durable == copy.log.end() {
            // Confirming a round is progress only if no entries are outstanding. A replica with a
            // stalled disk still confirms rounds.
            self.progress_at = now;
        }

        // Acknowledgements can be reordered too, so a late one must not undo progress. Within a
        // session, a complete copy stays complete.
        if self.reported_state != Some(State::Complete) {
            self.reported_state = Some(ack.state());
        }
        self.congested = ack.congested;
        self.known_commit = ack.commit;
        self.round = self.round.max(ack.round);
        self.durable = self.durable.max(ack.durable);
        self.sent = self.sent.max(self.durable);
        while self.in_flight.pop_front_if(|(end, _)| *end <= self.durable).is_some() {}
    }

    /// Queues a request for a rebuild chunk. It is served once the primary's table has applied as
    /// much as the replica's.
    pub fn on_pull_rows(&mut self, pull: PullRows, copy: &mut ShardCopy) {
        if pull.session == self.session(copy) {
            copy.apply_target = copy.apply_target.max(pull.applied);
            self.pull = Some(pull);
        }
    }

    /// Schedules everything unacknowledged to be sent again, because it may have been lost.
    pub fn rewind(&mut self, now: Ticks) {
        self.sent = self.durable;
        self.known_commit = SeqNo(0);
        self.probe_at = now;
        self.in_flight.clear();
    }

    /// Returns the point that the replica contributes to the commit rule. An incomplete copy
    /// contributes 0, because it could not serve the shard however long its log is.
    pub fn match_point(&self) -> SeqNo {
        if self.reported_state == Some(State::Complete) { self.durable } else { SeqNo(0) }
    }

    /// Whether the replica is complete, and has been sent every committed entry.
    pub fn is_nearly_caught_up(&self, copy: &ShardCopy) -> bool {
        self.reported_state == Some(State::Complete) && self.sent >= copy.commit
    }

    /// Whether the replica is gone, down, stalled or in need of a rebuild, so that the primary
    /// should stop waiting for it.
    pub fn has_failed(&self, copy: &ShardCopy, env: &Env) -> bool {
        !self.exists
            || env.peers.is_down(self.placement.node)
            || env.now - self.progress_at >= REPLICA_STALL_TIMEOUT
            || self.needs_rebuild(copy)
    }

    /// Whether the replica responds, but should leave the in-sync set if `min_in_sync` allows. A
    /// fault that the primary shares does not count against it.
    pub fn is_degraded(&self, copy: &ShardCopy, env: &Env) -> bool {
        let is_stalled = |node| env.peers.is_disk_stalled(node);
        self.reported_state == Some(State::Rebuilding)
            || (self.has_unreadable_range && !primary_has_unreadable_range(copy, env))
            || (is_stalled(self.placement.node) && !is_stalled(env.me))
    }

    /// Whether the primary's log cannot bring the replica up to date.
    fn needs_rebuild(&self, copy: &ShardCopy) -> bool {
        self.reported_state
            .is_some_and(|it| it == State::NeedsRebuild || self.durable < copy.log.start())
    }

    /// Sends the replica whatever is due: a rebuild chunk, entries, a probe, or the commit point.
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

        // A rebuild empties the replica. That is safe at once if the log cannot bring it up to
        // date: it lacks committed data, so it could not become primary even if it is still listed
        // as in sync. A replica with an unreadable range can still be promoted, so it must leave
        // the in-sync set before it is emptied.
        let must_rebuild_unreadable = self.has_unreadable_range
            && self.sync_state == SyncState::OutOfSync
            && !primary_has_unreadable_range(copy, env);
        if self.needs_rebuild(copy) || must_rebuild_unreadable {
            let peer = env.peers.name(self.placement.node);
            let PartitionId { index, shard, .. } = copy.header.partition;
            tracing::info!(peer, %index, shard, "rebuilding a replica from this primary");
            self.start_rebuild(copy, env.now);
        }

        // A chunk must be no older than what the replica has applied (see `rebuild.rs`).
        let is_due = |pull: &PullRows| pull.applied <= copy.log.applied();
        if let Some(pull) =
            self.pull.clone().filter(|it| is_due(it) && !self.chunk_read.is_waiting())
        {
            let chunk = rebuild::read_chunk(copy, pull, env);
            if let Some(chunk) = self.chunk_read.complete(chunk, copy.header.partition, env)? {
                self.pull = None;
                chunk.into_iter().for_each(|it| env.send(self.placement.node, Kind::RowChunk(it)));
            }
            self.progress_at = env.now;
        }

        let is_behind = self.reported_state != Some(State::Complete)
            || self.durable < copy.log.end()
            || self.known_commit < copy.commit
            || self.round < round.latest;
        let needs_probe = match env.peers.fault(self.placement) {
            // Only a message that names its current incarnation verifies a restarted replica. It
            // may have acknowledged everything in reply to an older message.
            Some(Fault::Unverified) => true,
            // The acknowledgement that reported the range may have been lost.
            Some(Fault::UnreadableRange) => is_behind || !self.has_unreadable_range,
            _ => is_behind,
        };
        if !is_behind {
            self.progress_at = env.now;
        }
        if !needs_probe {
            self.probe_at = env.now + RETRY_INTERVAL;
        }

        // Resend after a timeout, which grows with the time since the replica last made progress.
        if self.in_flight.is_empty() {
            self.resend_at = env.now + RESEND_INTERVAL;
        } else if env.now >= self.resend_at {
            self.rewind(env.now);
            self.resend_at =
                env.now + (env.now - self.progress_at).clamp(RESEND_INTERVAL, MAX_RESEND_INTERVAL);
        }

        // A request for an acknowledgement travels with the first batch, or alone if there is none.
        // A new commit point alone waits for a tick, in case entries come along to carry it.
        let mut confirm_now = round.is_new || (needs_probe && env.now >= self.probe_at);
        while let Some(entries) = self.next_batch(copy, env.sizes.entry_batch_bytes) {
            self.send(copy, entries, round, std::mem::take(&mut confirm_now), env);
        }
        if confirm_now || (env.is_tick && self.sent_commit < copy.commit) {
            self.send(copy, Vec::new(), round, confirm_now, env);
        }
        Ok(())
    }

    /// Starts a new session, in which the replica is rebuilt from the primary's applied state.
    fn start_rebuild(&mut self, copy: &ShardCopy, now: Ticks) {
        let base = copy.applied_state.summary();
        *self = Self {
            rebuild: self.rebuild + 1,
            durable: base.applied,
            base: Some(base),
            ..self.without_progress(now)
        };
    }

    /// Returns the next batch of entries and records it as in flight, if flow control allows one.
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
            start: self.reported_state.is_none().then(session_start).map(Box::new),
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
            // Probe again soon if the replica has yet to respond. A new copy's node is often a
            // moment behind with the catalog, and the shard cannot commit until it responds.
            self.probe_at =
                env.now + if self.reported_state.is_none() { Ticks(1) } else { RETRY_INTERVAL };
        }
    }

    fn session(&self, copy: &ShardCopy) -> ReplicationSession {
        let partition = copy.header.partition;
        let term = copy.header.term;
        ReplicationSession { partition, copy: self.placement.copy, term, rebuild: self.rebuild }
    }
}

/// Whether the primary's own store has an unreadable range, so that no copy can be rebuilt from it.
fn primary_has_unreadable_range(copy: &ShardCopy, env: &Env) -> bool {
    env.peers.fault(Placement { copy: copy.header.copy, node: env.me })
        == Some(Fault::UnreadableRange)
}
