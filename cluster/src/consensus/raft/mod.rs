//! Drives the `raft` crate (raft-rs), and applies the entries that it commits.
//!
//! The crate implements the algorithm and does no I/O. [`Consensus`] feeds it ticks, messages and
//! proposals, and gets back a `Ready`: a batch of work to carry out. For each `Ready`, it:
//!
//! 1. Writes the snapshot, entries and hard state to the journal, without waiting for the sync.
//! 2. Sends the messages that need no sync. A leader replicates in parallel with its own write.
//! 3. Applies the committed entries to the [`MetaState`].
//! 4. Later, when the journal has synced, notifies the crate and sends the remaining messages, such
//!    as votes and acknowledgements.
//!
//! Pre-vote and check-quorum are enabled. Every message carries the incarnations of its sender and
//! receiver, because a restarted node may have lost entries that it had acknowledged. Nothing that
//! an earlier incarnation said is relied on.
//!
//! | file | contents |
//! | --- | --- |
//! | `election.rs` | When to stand for election. |
//! | `vote_guard.rs` | What a restarted node may vote for. |
//! | `voters.rs` | Configuration changes and leadership transfers. |
//! | `unsynced.rs` | `Ready`s that wait for a sync, and following with a stalled disk. |
//! | `logger.rs` | Forwards the crate's log output. |

mod election;
mod logger;
#[cfg(test)]
mod restart_tests;
#[cfg(test)]
mod stall_tests;
mod unsynced;
mod vote_guard;
mod voters;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem::replace;
use std::ops::Range;

use bytes::Bytes;
use pawl_proto::{
    Command, Incarnation, NodeId, RaftMessage, RaftPosition, RaftRecord, RaftStatus, Term, command,
    peer_message, record,
};
use prost::Message as _;
use raft::eraftpb::{ConfChange, ConfState, Entry, EntryType, Message, MessageType, Snapshot};
use raft::{Config, RawNode, Ready, SnapshotStatus, StateRole};

use self::election::ElectionTimer;
use self::unsynced::{UnsyncedQueue, UnsyncedReady};
use self::vote_guard::VoteGuard;
use self::voters::LeaderAction;
use crate::counters::Counter;
use crate::env::{Env, Peers, Target};
use crate::limits::{ENTRY_BATCH_BYTES, MAX_PARTITION_BACKLOG_BYTES, REPLICATION_WINDOW_BYTES};
use crate::metadata::{LeaseEvent, MetaState};
use crate::partition::LeadershipRounds;
use crate::storage::raft_log::{decode, encode};
use crate::storage::{self, CapturedState, JournalTicket, MaintenanceJob, RaftLog, StorageError};
use crate::timing::{
    HEARTBEAT_INTERVAL, MAX_ELECTION_TIMEOUT, MIN_ELECTION_TIMEOUT, RETRY_INTERVAL, Ticks,
};

/// This node's member of the Raft group, with the state that it has applied.
pub(crate) struct Consensus {
    node: RawNode<RaftLog>,
    pub state: MetaState,
    /// Events that this node's lease proposer and expirer have not yet handled.
    lease_events: Vec<LeaseEvent>,
    /// Each round is a read-index request. Once it is confirmed, the state includes every command
    /// that was committed before the round started.
    pub rounds: LeadershipRounds,
    /// Rounds that the leader has confirmed, each with the index that must be applied first.
    reads: VecDeque<(u64, u64)>,
    read_sent_at: Ticks,
    read_leader: Option<Target>,
    applied: u64,
    applied_term: u64,
    unsynced: UnsyncedQueue,
    /// The journal write of the latest change of term or vote.
    vote_ticket: JournalTicket,
    /// The incarnation and round of the latest read-index request received from each node.
    reads_seen: BTreeMap<u64, (u64, u64)>,
    election_timer: ElectionTimer,
    vote_guard: VoteGuard,
    /// The incarnation of each peer that the crate's replication progress refers to.
    incarnations: BTreeMap<NodeId, Incarnation>,
    /// Whether a snapshot for followers is being encoded, and when the last one was ready.
    is_encoding_snapshot: bool,
    snapshot_at: Ticks,
    /// The latest consecutive entries whose commit need not be broadcast to the followers.
    no_broadcast_range: Range<u64>,
}

impl Consensus {
    /// Starts from a replayed log, and applies the entries that are known to be committed.
    pub fn open(mut log: RaftLog, env: &mut Env) -> storage::Result<Self> {
        let state = MetaState::from_snapshot_of(&mut log)?;
        let config = Config {
            id: env.me.0,
            applied: log.base_index(),
            election_tick: MIN_ELECTION_TIMEOUT.0 as usize,
            max_election_tick: MAX_ELECTION_TIMEOUT.0 as usize,
            heartbeat_tick: HEARTBEAT_INTERVAL.0 as usize,
            max_size_per_msg: ENTRY_BATCH_BYTES as u64,
            max_inflight_msgs: 8 * REPLICATION_WINDOW_BYTES / ENTRY_BATCH_BYTES,
            max_uncommitted_size: 4 * MAX_PARTITION_BACKLOG_BYTES as u64,
            max_committed_size_per_ready: env.sizes.entry_batch_bytes as u64,
            check_quorum: true,
            pre_vote: true,
            ..Config::default()
        };
        let mut consensus = Self {
            applied: log.base_index(),
            applied_term: 0,
            election_timer: ElectionTimer::new(log.hard_state.term),
            node: RawNode::new(&config, log, &logger::logger()).map_err(StorageError::malformed)?,
            state,
            lease_events: Vec::new(),
            rounds: LeadershipRounds::default(),
            reads: VecDeque::new(),
            read_sent_at: Ticks(0),
            read_leader: None,
            unsynced: UnsyncedQueue::default(),
            vote_ticket: JournalTicket::default(),
            reads_seen: BTreeMap::new(),
            no_broadcast_range: 0..0,
            vote_guard: VoteGuard::default(),
            incarnations: BTreeMap::new(),
            is_encoding_snapshot: false,
            snapshot_at: Ticks(0),
        };
        consensus.advance(env)?;
        Ok(consensus)
    }

    /// The record that starts a Raft group at `index` and `term`, with `me` as its only voter.
    pub fn initial_record(me: NodeId, index: u64, term: u64, state: Bytes) -> RaftRecord {
        let mut snapshot = Snapshot { data: state, ..Snapshot::default() };
        let metadata = snapshot.mut_metadata();
        (metadata.index, metadata.term) = (index, term);
        metadata.set_conf_state(ConfState::from(([me.0], [])));
        let hard_state = raft::eraftpb::HardState { term, commit: index, ..Default::default() };
        let snapshot = Some(encode(&snapshot));
        let hard_state = Some(encode(&hard_state));
        RaftRecord { snapshot, entries: Vec::new(), hard_state }
    }

    pub fn leader(&self) -> Option<Target> {
        let raft = &self.node.raft;
        (raft.leader_id != raft::INVALID_ID)
            .then(|| Target { node: NodeId(raft.leader_id), term: Term(raft.term) })
    }

    /// The leader, unless this node considers it down.
    pub fn live_leader(&self, peers: &Peers) -> Option<Target> {
        self.leader().filter(|leader| !peers.is_down(leader.node))
    }

    /// The current term, if this node is the leader and has applied an entry of that term. Only
    /// then is its state sure to include everything that earlier leaders committed.
    pub fn leader_term(&self) -> Option<Term> {
        let raft = &self.node.raft;
        (raft.state == StateRole::Leader && self.applied_term == raft.term).then(|| Term(raft.term))
    }

    pub fn applied(&self) -> u64 {
        self.applied
    }

    /// Whether every entry in the log is applied.
    pub fn is_idle(&self) -> bool {
        self.applied == self.node.raft.raft_log.last_index()
    }

    pub fn voters(&self) -> BTreeSet<NodeId> {
        self.node.store().conf_state.voters.iter().copied().map(NodeId).collect()
    }

    pub fn voter_count(&self) -> usize {
        self.node.store().conf_state.voters.len()
    }

    pub fn take_lease_events(&mut self) -> Vec<LeaseEvent> {
        std::mem::take(&mut self.lease_events)
    }

    /// Advances Raft's timers. On the leader, also adjusts the voters or transfers leadership.
    pub fn tick(&mut self, env: &mut Env) {
        self.vote_guard.check_peers(env.me, &self.state.catalog, &env.peers);
        if self.is_installing_snapshot() || !self.vote_guard.has_heard_from_peers() {
            return;
        }

        self.election_timer.before_tick(&mut self.node.raft, env);
        self.node.tick();

        // Release the encoded snapshot after a while, since it holds back log compaction.
        if env.now - self.snapshot_at >= MIN_ELECTION_TIMEOUT {
            self.node.mut_store().offered_snapshot = None;
        }

        // A leader with a hung disk may never apply an entry of its term, but it must still
        // transfer its leadership.
        let is_stalled =
            self.node.raft.state == StateRole::Leader && env.peers.is_disk_stalled(env.me);
        if (self.leader_term().is_some() || is_stalled) && self.node.raft.lead_transferee.is_none()
        {
            match voters::next_action(&self.node.raft, &self.state.catalog, &env.peers) {
                Some(LeaderAction::TransferLeadership(transferee)) => {
                    self.node.transfer_leader(transferee.0)
                }
                Some(LeaderAction::ConfChange(change_type, node))
                    if !self.node.raft.has_pending_conf() && !is_stalled =>
                {
                    let change = ConfChange { change_type, node_id: node.0, ..Default::default() };
                    // If the proposal is dropped, the next tick chooses the same action again.
                    self.node.propose_conf_change(Vec::new(), change).ok();
                }
                Some(LeaderAction::ConfChange(..)) | None => {}
            }
        }
    }

    /// The Raft status that this node reports in its heartbeats.
    pub fn status(&self) -> RaftStatus {
        let raft = &self.node.raft;
        let log = &self.node.raft.raft_log;
        let (index, term) = log.commit_info();
        let last = RaftPosition { term: log.last_term(), index: log.last_index() };
        RaftStatus {
            term: raft.term,
            committed: RaftPosition { term, index },
            last: raft.promotable().then_some(last),
        }
    }

    /// Handles the Raft status in a member's heartbeat. The caller must have checked that the
    /// member knew of this node's current incarnation when it sent the heartbeat.
    pub fn on_status(
        &mut self,
        from: NodeId,
        incarnation: Incarnation,
        status: RaftStatus,
        peers: &Peers,
    ) {
        self.observe_incarnation(from, incarnation);
        self.vote_guard.on_status(from, status);
        let raft = &mut self.node.raft;
        self.vote_guard.check_peers(NodeId(raft.id), &self.state.catalog, peers);

        // Adopt a higher term at any time, not only after a start. A peer's vote guard silently
        // drops requests for old terms, so Raft's own messages might never reveal the later term.
        if status.term > raft.term {
            raft.become_follower(status.term, raft::INVALID_ID);
        }
    }

    /// Passes a peer's message to the crate, unless it is outdated or unsafe to process.
    pub fn on_message(&mut self, from: NodeId, message: &RaftMessage, env: &Env) {
        if !self.observe_incarnation(from, message.from_incarnation)
            || !self.vote_guard.has_heard_from_peers()
        {
            return;
        }

        let is_for_this_incarnation = message.to_incarnation == env.incarnation;
        let is_unsynced_ack = message.is_unsynced_ack;
        let Ok(mut message) = decode::<Message>(&message.encoded) else {
            return tracing::warn!(peer = env.peers.name(from), "cannot decode a Raft message");
        };

        // A heartbeat's commit index is based on what the follower has acknowledged. An earlier
        // incarnation may have acknowledged entries that this one lacks.
        if message.msg_type == MessageType::MsgHeartbeat && !is_for_this_incarnation {
            message.commit = 0;
        }
        if is_unsynced_ack {
            return unsynced::on_unsynced_ack(&mut self.node.raft, &message);
        }

        let is_safe = match message.msg_type {
            // The crate does not check the recipient, and panics on a heartbeat that was meant for
            // a node with a longer log.
            _ if message.to != self.node.raft.id => false,
            // A voter's log is empty only if it has lost its entire journal.
            _ if is_vote_request(&message) => {
                !self.node.store().is_empty() && self.allows_vote(&message, env)
            }
            MessageType::MsgTimeoutNow => !self.is_installing_snapshot(),
            MessageType::MsgReadIndex => self.is_new_read(&message),
            _ => true,
        };
        self.update_commit_broadcast();
        if is_safe && let Err(error) = self.node.step(message) {
            tracing::debug!(peer = env.peers.name(from), %error, "Raft rejected a message");
        }
    }

    /// Accepts a newly encoded snapshot, to send to followers that need compacted entries.
    pub fn offer_snapshot(&mut self, snapshot: Snapshot, now: Ticks) {
        self.is_encoding_snapshot = false;
        self.snapshot_at = now;
        let log = self.node.mut_store();
        log.offered_snapshot = Some(snapshot);
        log.wants_snapshot.set(false);
    }

    /// Makes the leader probe `peer` again, since a broken connection may have lost entries.
    pub fn on_reconnect(&mut self, peer: NodeId) {
        self.node.report_unreachable(peer.0);
    }

    /// Proposes a command, which is forwarded if another node is the leader. Returns false if it
    /// was dropped at once. It may still be lost otherwise, so the caller must watch for its
    /// effect.
    pub fn propose(&mut self, command: command::Kind) -> bool {
        self.node.propose(Vec::new(), Command::from(command).encode_to_vec()).is_ok()
    }

    /// Like [`Self::propose`], for a leader that replies to the client itself. The followers learn
    /// of the commit with the next entry or heartbeat, which halves the number of messages.
    pub fn propose_without_commit_broadcast(&mut self, command: command::Kind) -> bool {
        let index = self.node.raft.raft_log.last_index() + 1;
        let is_proposed = self.propose(command);
        if is_proposed {
            self.no_broadcast_range = (if self.no_broadcast_range.end == index {
                self.no_broadcast_range.start
            } else {
                index
            })..index + 1;
        }
        is_proposed
    }

    /// Whether [`Self::advance`] has something to do now.
    pub fn has_work(&self) -> bool {
        self.node.has_ready() || (self.leader().is_some() && self.is_round_due())
    }

    /// Processes every available `Ready`, confirms finished rounds, and compacts the log.
    pub fn advance(&mut self, env: &mut Env) -> storage::Result<()> {
        self.start_read(env);
        self.update_commit_broadcast();

        loop {
            while let Some(pending) = self.unsynced.pop(|ticket| env.disk.is_synced(ticket)) {
                self.node.on_persist_ready(pending.number);
                self.send(pending.messages, env);
            }

            // A received snapshot is applied before it is synced, and the crate panics if the
            // applied index passes the persisted one.
            self.node.advance_apply_to(self.applied.min(self.node.raft.raft_log.persisted));
            if !self.node.has_ready() {
                break;
            }
            let ready = self.node.ready();
            self.handle_ready(ready, env)?;
        }

        while let Some((round, _)) = self.reads.pop_front_if(|(_, index)| *index <= self.applied) {
            self.rounds.confirm(round);
        }

        // The state can be large, so a worker thread encodes the snapshot.
        if self.node.store().wants_snapshot.take() && !replace(&mut self.is_encoding_snapshot, true)
        {
            env.disk.queue_maintenance(MaintenanceJob::EncodeSnapshot(self.capture_state().into()));
        }

        // A follower needs the entries that follow its snapshot, so keep those while a snapshot is
        // being encoded or offered.
        if !self.is_encoding_snapshot {
            let offered =
                self.node.store().offered_snapshot.as_ref().map(|it| it.get_metadata().index);
            let needed = offered.unwrap_or(self.applied).min(self.applied);
            self.node.mut_store().compact(needed, env.sizes.raft_retained_bytes);
        }
        Ok(())
    }

    /// The state as of the applied entries.
    pub fn capture_state(&self) -> CapturedState {
        CapturedState {
            metadata: self.node.store().metadata_at(self.applied),
            state: self.state.to_snapshot(),
        }
    }

    /// The unapplied entries and the hard state. Together with [`Self::capture_state`], this record
    /// replaces all earlier Raft records in the journal.
    pub fn checkpoint(&self) -> RaftRecord {
        let log = self.node.store();
        RaftRecord {
            snapshot: None,
            entries: log.entries_after(self.applied).map(encode).collect(),
            hard_state: Some(encode(&log.hard_state)),
        }
    }

    /// On a stalled follower, sends the messages that need no sync, and lets the crate hand out
    /// committed entries as if the `Ready` were durable. See [`unsynced`].
    fn advance_without_sync(&mut self, pending: &mut UnsyncedReady, env: &mut Env) {
        self.node.on_persist_ready(pending.number);
        if let Some(last) = pending.messages.iter().rfind(|it| unsynced::is_acknowledgement(it)) {
            let unsynced_ack =
                RaftMessage { is_unsynced_ack: true, ..self.wrap_message(last, env) };
            env.send(NodeId(last.to), peer_message::Kind::Raft(unsynced_ack));
        }
        let sendable = pending.messages.extract_if(.., |it| unsynced::needs_no_sync(it)).collect();
        self.send(sendable, env);
    }

    /// Whether the vote guard allows a vote request, incoming or outgoing.
    fn allows_vote(&self, request: &Message, env: &Env) -> bool {
        let last = RaftPosition { term: request.log_term, index: request.index };
        let is_allowed = self.vote_guard.allows_vote(request.term, last, &env.peers);
        env.counters.add(Counter::VotesWithheld, (!is_allowed).into());
        is_allowed
    }

    /// If `incarnation` shows that the peer has restarted, forgets what the peer had acknowledged,
    /// since its disk may have lost that. Returns whether `incarnation` is the peer's latest.
    fn observe_incarnation(&mut self, peer: NodeId, incarnation: Incarnation) -> bool {
        let known = self.incarnations.entry(peer).or_default();
        if incarnation <= *known {
            return incarnation == *known;
        }
        *known = incarnation;
        let raft = &mut self.node.raft;

        let next_index = raft.raft_log.last_index() + 1;
        if let Some(progress) = raft.mut_prs().get_mut(peer.0) {
            progress.become_probe();
            (progress.matched, progress.next_idx) = (0, next_index);
        }

        // Queued heartbeats carry a commit index that is based on the old acknowledgements.
        for messages in self.unsynced.messages_mut().chain([&mut raft.msgs]) {
            messages.retain(|it| it.to != peer.0 || it.msg_type != MessageType::MsgHeartbeat);
        }
        true
    }

    /// Whether a received snapshot is not yet synced. If the node stood for election now, the crate
    /// would look for entries that the snapshot has replaced, and panic.
    fn is_installing_snapshot(&self) -> bool {
        self.node.raft.raft_log.applied < self.node.store().base_index()
    }

    /// Suppresses commit broadcasts while all uncommitted entries are in `no_broadcast_range`.
    fn update_commit_broadcast(&mut self) {
        let log = &self.node.raft.raft_log;
        let uncommitted = [log.committed + 1, log.last_index()];
        self.node.skip_bcast_commit(
            uncommitted.iter().all(|index| self.no_broadcast_range.contains(index)),
        );
    }

    /// Records a read-index request, and returns whether it is newer than the sender's previous
    /// one. A duplicate must be dropped, because it would reuse a context; see
    /// [`Self::start_read`].
    fn is_new_read(&mut self, message: &Message) -> bool {
        let context = message.entries.first().and_then(|entry| parse_read_context(&entry.data));
        context.is_some_and(|[node, incarnation, round]| {
            let latest = self.reads_seen.entry(node).or_default();
            replace(latest, (incarnation, round).max(*latest)) < (incarnation, round)
        })
    }

    fn is_round_due(&self) -> bool {
        self.rounds.is_requested() && !self.rounds.is_in_flight()
    }

    /// Starts a round if one is due, or retries the current one, since Raft silently drops a
    /// read-index request when there is no leader.
    ///
    /// Each attempt has a unique context. Responses are matched by context, so a delayed response
    /// to a reused one could confirm a stale read.
    fn start_read(&mut self, env: &Env) {
        let leader = self.leader();
        let is_lost = leader != self.read_leader || env.now - self.read_sent_at >= RETRY_INTERVAL;
        if leader.is_some() && (self.is_round_due() || (self.rounds.is_in_flight() && is_lost)) {
            let context = [env.me.0, env.incarnation.0, self.rounds.start()];
            self.node.read_index(context.map(u64::to_be_bytes).concat());
            self.read_sent_at = env.now;
            self.read_leader = leader;
        }
    }

    fn handle_ready(&mut self, mut ready: Ready, env: &mut Env) -> storage::Result<()> {
        if ready.ss().is_some_and(|soft| soft.raft_state == StateRole::Leader) {
            tracing::info!(term = self.node.raft.term, "this node is now the Raft leader");
            env.counters.increment(Counter::ElectionsWon);
        }
        for read in ready.take_read_states() {
            if let Some([_, incarnation, round]) = parse_read_context(&read.request_ctx)
                && incarnation == env.incarnation.0
            {
                self.reads.push_back((round, read.index));
            }
        }

        let stored = &self.node.store().hard_state;
        let has_voted =
            ready.hs().is_some_and(|new| (new.term, new.vote) != (stored.term, stored.vote));
        let mut pending = self.persist_ready(&mut ready, env)?;
        if has_voted {
            self.vote_ticket = pending.ticket;
        }

        let mut immediate = ready.take_messages();
        // A leader normally sends without waiting for its disk. But a sole voter becomes leader
        // before its vote is synced. After a crash it could win the same term again, and create
        // different entries at the same indices.
        if !env.disk.is_synced(self.vote_ticket) {
            pending.messages.append(&mut immediate);
        }
        let committed = ready.take_committed_entries();
        self.node.advance_append_async(ready);
        self.send(immediate, env);

        let is_stalled = env.peers.is_disk_stalled(env.me);
        // The limit bounds a stalled follower's memory. Past it, the follower stops responding, and
        // the leader stops sending entries.
        let is_below_limit = self.unsynced.bytes() < MAX_PARTITION_BACKLOG_BYTES;
        if is_stalled && is_below_limit && self.node.raft.state == StateRole::Follower {
            self.advance_without_sync(&mut pending, env);
        }
        self.unsynced.push(pending, is_stalled);

        for entry in committed {
            self.apply(&entry, env)?;
        }
        Ok(())
    }

    /// Writes a `Ready` to the in-memory log and the journal. Returns the messages that must wait
    /// for the sync, with the journal ticket to wait for.
    fn persist_ready(
        &mut self,
        ready: &mut Ready,
        env: &mut Env,
    ) -> storage::Result<UnsyncedReady> {
        let log = self.node.mut_store();
        let snapshot = ready.snapshot();
        let record = RaftRecord {
            snapshot: (!snapshot.is_empty()).then(|| encode(snapshot)),
            entries: ready.entries().iter().map(encode).collect(),
            hard_state: ready.hs().map(encode),
        };

        if !snapshot.is_empty() {
            log.install(snapshot);
            self.applied = log.base_index();
            env.counters.increment(Counter::SnapshotsInstalled);
        }
        if let Some(data) = log.installed_snapshot.take() {
            let events = self.state.restore(&data).map_err(StorageError::malformed)?;
            self.lease_events.extend(events);
        }

        let first = ready.entries().first().map(|entry| entry.index);
        assert!(
            first.is_none_or(|first| first > log.hard_state.commit),
            "a committed entry must not be overwritten"
        );
        log.append(ready.take_entries());

        if let Some(hard_state) = ready.hs() {
            let old = &log.hard_state;
            assert!(
                hard_state.term >= old.term && hard_state.commit >= old.commit,
                "the term and commit index must not decrease"
            );
            let keeps_vote = [hard_state.vote, raft::INVALID_ID].contains(&old.vote);
            assert!(
                hard_state.term > old.term || keeps_vote,
                "a vote must not change within a term"
            );
            log.hard_state = hard_state.clone();
        }

        let bytes = record.encoded_len();
        let mut ticket = JournalTicket::default();
        if ready.must_sync() {
            ticket = env.disk.journal(record::Kind::Raft(record));
        } else if record.hard_state.is_some() {
            // Only the commit index changed. That does not need its own sync, but it must reach the
            // journal before any record that results from applying those entries.
            env.disk.journal_later(record::Kind::Raft(record));
        }
        Ok(UnsyncedReady {
            ticket,
            number: ready.number(),
            bytes,
            messages: ready.take_persisted_messages(),
        })
    }

    fn apply(&mut self, entry: &Entry, env: &Env) -> storage::Result<()> {
        assert_eq!(entry.index, self.applied + 1, "entries must be applied in order");
        assert!(entry.term >= self.applied_term, "terms must not decrease along the log");
        (self.applied, self.applied_term) = (entry.index, entry.term);

        if entry.entry_type == EntryType::EntryConfChange {
            let change: ConfChange = decode(&entry.data).map_err(StorageError::malformed)?;
            match self.node.apply_conf_change(&change) {
                Ok(conf_state) => {
                    self.state.apply_voters(&conf_state);
                    self.node.mut_store().conf_state = conf_state;
                }
                Err(error) => tracing::warn!(%error, "Raft rejected a change of voters"),
            }

            // A leader that is no longer a voter must step down. The crate would let it continue,
            // and if only one voter remained, would confirm reads without contacting that voter.
            let raft = &mut self.node.raft;
            if raft.state == StateRole::Leader && !raft.promotable() {
                raft.become_follower(raft.term, raft::INVALID_ID);
            }
        }

        let events = self.state.apply(entry).map_err(StorageError::malformed)?;
        // Keep only the events that this node acts on. A node that starts or catches up may apply a
        // million requests in one turn, and all their events would take several times the memory of
        // the lease table.
        let this_incarnation = (env.me, env.incarnation);
        let is_leader = self.leader_term().is_some();
        self.lease_events
            .extend(events.into_iter().filter(|it| it.is_relevant_to(this_incarnation, is_leader)));
        Ok(())
    }

    fn send(&mut self, messages: Vec<Message>, env: &mut Env) {
        for message in messages {
            if is_vote_request(&message) && !self.allows_vote(&message, env) {
                continue;
            }
            env.send(
                NodeId(message.to),
                peer_message::Kind::Raft(self.wrap_message(&message, env)),
            );
            if message.msg_type == MessageType::MsgSnapshot {
                // Assume that the snapshot arrives. If it is lost, the follower rejects the next
                // entries and is sent another.
                self.node.report_snapshot(message.to, SnapshotStatus::Finish);
            }
        }
    }

    fn wrap_message(&self, message: &Message, env: &Env) -> RaftMessage {
        let to_incarnation =
            self.incarnations.get(&NodeId(message.to)).copied().unwrap_or_default();
        RaftMessage {
            encoded: encode(message),
            from_incarnation: env.incarnation,
            to_incarnation,
            is_unsynced_ack: false,
        }
    }
}

fn is_vote_request(message: &Message) -> bool {
    matches!(message.msg_type, MessageType::MsgRequestVote | MessageType::MsgRequestPreVote)
}

/// Decodes the node, incarnation and round from a read-index context.
fn parse_read_context(context: &[u8]) -> Option<[u64; 3]> {
    Some(context.as_chunks().0.first_chunk::<3>()?.map(u64::from_be_bytes))
}
