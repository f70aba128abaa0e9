//! Drives the raft crate: its writes go to the journal, its messages to the peers, and what it
//! commits to the state.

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

/// This node's part in the Raft group.
pub(crate) struct Consensus {
    node: RawNode<RaftLog>,
    pub state: MetaState,
    /// What the lock service's parts on this node have yet to act on.
    lease_events: Vec<LeaseEvent>,
    /// A round here is a read-index. Once it is confirmed, the state has every command that was
    /// committed before it began.
    pub rounds: LeadershipRounds,
    /// Rounds that wait for an index to be applied.
    reads: VecDeque<(u64, u64)>,
    read_sent_at: Ticks,
    read_leader: Option<Target>,
    applied: u64,
    applied_term: u64,
    unsynced: UnsyncedQueue,
    /// The last change of term or vote.
    vote_ticket: JournalTicket,
    /// The latest read-index of each node that has come here, as its boot and round.
    reads_seen: BTreeMap<u64, (u64, u64)>,
    election_timer: ElectionTimer,
    vote_guard: VoteGuard,
    /// The run of each peer that raft's knowledge of its log refers to.
    incarnations: BTreeMap<NodeId, Incarnation>,
    /// Whether a snapshot for followers is being encoded, and when the last one was ready.
    is_encoding_snapshot: bool,
    snapshot_at: Ticks,
    /// The latest entries in a row whose commit no follower waits to hear of.
    no_broadcast_range: Range<u64>,
}

impl Consensus {
    /// Starts from a replayed log, and applies what it knows to be committed.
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
        let (snapshot, hard_state) = (Some(encode(&snapshot)), Some(encode(&hard_state)));
        RaftRecord { snapshot, entries: Vec::new(), hard_state }
    }

    pub fn leader(&self) -> Option<Target> {
        let raft = &self.node.raft;
        (raft.leader_id != raft::INVALID_ID)
            .then(|| Target { node: NodeId(raft.leader_id), term: Term(raft.term) })
    }

    /// The leader, unless it is taken for down.
    pub fn live_leader(&self, peers: &Peers) -> Option<Target> {
        self.leader().filter(|leader| !peers.is_down(leader.node))
    }

    /// The term that this node leads, once it has applied all that earlier leaders committed.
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

    pub fn tick(&mut self, env: &mut Env) {
        self.vote_guard.check_peers(env.me, &self.state.catalog, &env.peers);
        if self.is_installing_snapshot() || !self.vote_guard.has_heard_from_peers() {
            return;
        }
        self.election_timer.before_tick(&mut self.node.raft, env);
        self.node.tick();
        if env.now - self.snapshot_at >= MIN_ELECTION_TIMEOUT {
            self.node.mut_store().offered_snapshot = None;
        }
        // A leader whose disk hangs may never apply an entry of its term, and must still hand over.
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
                    // One that is dropped is still the duty at the next tick.
                    self.node.propose_conf_change(Vec::new(), change).ok();
                }
                Some(LeaderAction::ConfChange(..)) | None => {}
            }
        }
    }

    /// What this node's heartbeats say of its part in Raft.
    pub fn status(&self) -> RaftStatus {
        let (raft, log) = (&self.node.raft, &self.node.raft.raft_log);
        let (index, term) = log.commit_info();
        let last = RaftPosition { term: log.last_term(), index: log.last_index() };
        RaftStatus {
            term: raft.term,
            committed: RaftPosition { term, index },
            last: raft.promotable().then_some(last),
        }
    }

    /// Takes what a member's heartbeat says, if the member knew of this run when it sent it.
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
        // At any time, not only after a start. A guard drops requests for old terms in silence, so
        // their sender would not learn of a later one.
        if status.term > raft.term {
            raft.become_follower(status.term, raft::INVALID_ID);
        }
    }

    pub fn on_message(&mut self, from: NodeId, message: &RaftMessage, env: &Env) {
        if !self.observe_incarnation(from, message.from_incarnation)
            || !self.vote_guard.has_heard_from_peers()
        {
            return;
        }
        let is_for_this_incarnation = message.to_incarnation == env.incarnation;
        let is_unsynced_ack = message.is_unsynced_ack;
        let Ok(mut message) = decode::<Message>(&message.encoded) else {
            return tracing::warn!(peer = env.peers.name(from), "a Raft message does not decode");
        };
        // A heartbeat's commit index rests on what the follower has acknowledged, which an earlier
        // run may have done for entries that this one lacks.
        if message.msg_type == MessageType::MsgHeartbeat && !is_for_this_incarnation {
            message.commit = 0;
        }
        if is_unsynced_ack {
            return unsynced::on_unsynced_ack(&mut self.node.raft, &message);
        }
        let is_safe = match message.msg_type {
            // Raft does not check, and panics on a heartbeat that was meant for a longer log.
            _ if message.to != self.node.raft.id => false,
            // No voter's log is empty, unless its journal has lost everything.
            _ if is_vote_request(&message) => {
                !self.node.store().is_empty() && self.allows_vote(&message, env)
            }
            MessageType::MsgTimeoutNow => !self.is_installing_snapshot(),
            MessageType::MsgReadIndex => self.is_new_read(&message),
            _ => true,
        };
        self.update_commit_broadcast();
        if is_safe && let Err(error) = self.node.step(message) {
            tracing::debug!(peer = env.peers.name(from), %error, "raft did not take a message");
        }
    }

    /// Takes the snapshot that was asked for, for followers that the log no longer reaches.
    pub fn offer_snapshot(&mut self, snapshot: Snapshot, now: Ticks) {
        (self.is_encoding_snapshot, self.snapshot_at) = (false, now);
        let log = self.node.mut_store();
        log.offered_snapshot = Some(snapshot);
        log.wants_snapshot.set(false);
    }

    /// Entries that were on their way to `peer` may be lost.
    pub fn on_reconnect(&mut self, peer: NodeId) {
        self.node.report_unreachable(peer.0);
    }

    /// Proposes a command, through the leader if that is another node. It may be lost on the way,
    /// and surely is if this returns false.
    pub fn propose(&mut self, command: command::Kind) -> bool {
        self.node.propose(Vec::new(), Command::from(command).encode_to_vec()).is_ok()
    }

    /// The same for a leader that answers the client itself. The followers hear of the commit with
    /// the next entry or heartbeat, which spares half of all messages.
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

    /// Carries out all that raft has decided.
    pub fn advance(&mut self, env: &mut Env) -> storage::Result<()> {
        self.start_read(env);
        self.update_commit_broadcast();
        loop {
            while let Some(pending) = self.unsynced.pop(|ticket| env.disk.is_synced(ticket)) {
                self.node.on_persist_ready(pending.number);
                self.send(pending.messages, env);
            }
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
        if self.node.store().wants_snapshot.take() && !replace(&mut self.is_encoding_snapshot, true)
        {
            env.disk.queue_maintenance(MaintenanceJob::EncodeSnapshot(self.capture_state().into()));
        }
        // A snapshot is of no use once the entries after it are gone.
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

    /// The rest of the log. With the captured state, it stands for all earlier records.
    pub fn checkpoint(&self) -> RaftRecord {
        let log = self.node.store();
        RaftRecord {
            snapshot: None,
            entries: log.entries_after(self.applied).map(encode).collect(),
            hard_state: Some(encode(&log.hard_state)),
        }
    }

    /// Sends what need not wait of a stalled follower's step, and has raft apply entries as if the
    /// step were durable. See [`unsynced`].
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

    /// Whether this node may give, or ask for, the vote that a request is about.
    fn allows_vote(&self, request: &Message, env: &Env) -> bool {
        let last = RaftPosition { term: request.log_term, index: request.index };
        let is_allowed = self.vote_guard.allows_vote(request.term, last, &env.peers);
        env.counters.add(Counter::VotesWithheld, (!is_allowed).into());
        is_allowed
    }

    /// Forgets what a peer has acknowledged when it restarts, since its disk may have lost that.
    /// Returns whether `incarnation` is its latest run.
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
        for messages in self.unsynced.messages_mut().chain([&mut raft.msgs]) {
            messages.retain(|it| it.to != peer.0 || it.msg_type != MessageType::MsgHeartbeat);
        }
        true
    }

    /// Whether a snapshot is on its way to the disk. Standing for election now would make raft
    /// look for entries that the snapshot has replaced, and panic.
    fn is_installing_snapshot(&self) -> bool {
        self.node.raft.raft_log.applied < self.node.store().base_index()
    }

    fn update_commit_broadcast(&mut self) {
        let log = &self.node.raft.raft_log;
        let uncommitted = [log.committed + 1, log.last_index()];
        self.node.skip_bcast_commit(
            uncommitted.iter().all(|index| self.no_broadcast_range.contains(index)),
        );
    }

    /// A read-index that came twice would be a reused context.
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

    /// Raft drops a read-index in silence when there is no leader, so it is retried. Each try has
    /// a context that was never used before: an old answer to a reused one would be a stale read.
    fn start_read(&mut self, env: &Env) {
        let leader = self.leader();
        let is_lost = leader != self.read_leader || env.now - self.read_sent_at >= RETRY_INTERVAL;
        if leader.is_some() && (self.is_round_due() || (self.rounds.is_in_flight() && is_lost)) {
            let context = [env.me.0, env.incarnation.0, self.rounds.start()];
            self.node.read_index(context.map(u64::to_be_bytes).concat());
            (self.read_sent_at, self.read_leader) = (env.now, leader);
        }
    }

    fn handle_ready(&mut self, mut ready: Ready, env: &mut Env) -> storage::Result<()> {
        if ready.ss().is_some_and(|soft| soft.raft_state == StateRole::Leader) {
            tracing::info!(term = self.node.raft.term, "this node now leads Raft");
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
        // A leader sends without waiting for its disk. But a sole voter leads before its vote is
        // there, and after a crash could fill the same term with other entries.
        if !env.disk.is_synced(self.vote_ticket) {
            pending.messages.append(&mut immediate);
        }
        let committed = ready.take_committed_entries();
        self.node.advance_append_async(ready);
        self.send(immediate, env);
        let is_stalled = env.peers.is_disk_stalled(env.me);
        // Past the limit a follower falls silent, and then the leader sends no further entries.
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

    /// Stores what a step has changed, and returns the step with the messages that must wait.
    fn persist_ready(
        &mut self,
        ready: &mut Ready,
        env: &mut Env,
    ) -> storage::Result<UnsyncedReady> {
        let (log, snapshot) = (self.node.mut_store(), ready.snapshot());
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
            "no committed entry is replaced"
        );
        log.append(ready.take_entries());
        if let Some(hard_state) = ready.hs() {
            let old = &log.hard_state;
            assert!(
                hard_state.term >= old.term && hard_state.commit >= old.commit,
                "term and commit never fall"
            );
            let keeps_vote = [hard_state.vote, raft::INVALID_ID].contains(&old.vote);
            assert!(hard_state.term > old.term || keeps_vote, "one vote in a term");
            log.hard_state = hard_state.clone();
        }
        let bytes = record.encoded_len();
        let mut ticket = JournalTicket::default();
        if ready.must_sync() {
            ticket = env.disk.journal(record::Kind::Raft(record));
        } else if record.hard_state.is_some() {
            // Only the commit index moved. That is worth no sync of its own, but it must not come
            // after the records that follow from it.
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
        assert_eq!(entry.index, self.applied + 1, "entries are applied in order");
        assert!(entry.term >= self.applied_term, "terms never fall along the log");
        (self.applied, self.applied_term) = (entry.index, entry.term);
        if entry.entry_type == EntryType::EntryConfChange {
            let change: ConfChange = decode(&entry.data).map_err(StorageError::malformed)?;
            match self.node.apply_conf_change(&change) {
                Ok(conf_state) => {
                    self.state.apply_voters(&conf_state);
                    self.node.mut_store().conf_state = conf_state;
                }
                Err(error) => tracing::warn!(%error, "raft refused a change of voters"),
            }
            // Raft would let it lead on, and with one voter left confirm reads without asking it.
            let raft = &mut self.node.raft;
            if raft.state == StateRole::Leader && !raft.promotable() {
                raft.become_follower(raft.term, raft::INVALID_ID);
            }
        }
        let events = self.state.apply(entry).map_err(StorageError::malformed)?;
        // A node that starts or catches up applies a million requests in one turn. Were all their
        // events kept until its end, they would take several times the memory of the table.
        let (this_incarnation, is_leader) =
            ((env.me, env.incarnation), self.leader_term().is_some());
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
                // If it is lost, the follower refuses the next entries and gets another.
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

/// The node, boot and round of a read-index.
fn parse_read_context(context: &[u8]) -> Option<[u64; 3]> {
    Some(context.as_chunks().0.first_chunk::<3>()?.map(u64::from_be_bytes))
}
