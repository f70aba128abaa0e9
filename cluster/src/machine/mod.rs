//! A whole node as one state machine: inputs in, effects out.
//!
//! It has no clock, no random source, no socket and no file. It does read the document table,
//! through a trait. The [engine](crate::engine) hands it whatever has arrived and then calls
//! [`Machine::turn`], so under load each turn makes larger batches: one sync, and one message to
//! each replica, for however many writes came in the meantime.

mod coordinator;
mod durable_index;
mod stats;

use std::sync::Arc;

use pawl_proto::join_rejection::Cause;
use pawl_proto::peer_message::Kind;
use pawl_proto::{
    ForwardRequest, Heartbeat, Incarnation, NodeId, NodeIdentity, NodeInfo, command, record,
};

use self::coordinator::Coordinator;
use self::durable_index::DurableIndexTracker;
use self::stats::StatsCollector;
use crate::consensus::{self, Admission, Consensus, MetadataProposer, PlacementPlanner};
use crate::counters::Counter;
use crate::env::{Call, CallId, Effects, Env, Input, Reply, SearchEvent};
use crate::locks::{LeaseExpirer, LeaseProposer, LockDocumentPartitions, LockListings};
use crate::metadata::Catalog;
use crate::partition;
use crate::replication::{LocalShards, StoredCopy};
use crate::storage::{self, DiskEvent, JournalTicket, RaftLog};
use crate::timing::{
    CLOCK_WARNING_INTERVAL, CONTENTION_WINDOW, HANDOVER_TIMEOUT, HEARTBEAT_INTERVAL, Ticks,
};
use crate::wall_clock::{ClockOffsets, ClockReading, PeerClocks};

/// What a machine starts from.
pub(crate) struct InitialState {
    pub info: NodeInfo,
    pub raft: RaftLog,
    pub copies: Vec<StoredCopy>,
    /// Members to ask for admission, if the node has no metadata yet.
    pub contacts: Vec<NodeId>,
    pub rebuild_delay: Ticks,
}

/// The parts of a node.
pub(crate) struct Machine {
    env: Env,
    name: String,
    consensus: Consensus,
    admission: Admission,
    planner: PlacementPlanner,
    proposals: MetadataProposer,
    lock_documents: LockDocumentPartitions,
    lease_proposer: LeaseProposer,
    lease_expirer: LeaseExpirer,
    listings: LockListings,
    shards: LocalShards,
    coordinator: Coordinator,
    stats_collector: StatsCollector,
    durable_index: DurableIndexTracker,
    /// The revisions of the catalog and of the peers that the other parts have seen.
    seen_revisions: (u64, u64),
    join_rejection: Option<Cause>,
    /// Whether this run has seen that the node is to leave.
    is_leaving: bool,
    /// Who waits for this node to hand its roles over, and until when.
    hand_over: Option<(CallId, Ticks)>,
    /// The record of a later run of this node than the journal knew of, if the cluster knows one.
    later_incarnation: Option<JournalTicket>,
    clock_offsets: ClockOffsets,
    peer_clocks: PeerClocks,
}

impl Machine {
    pub fn new(initial_state: InitialState, mut env: Env) -> storage::Result<Self> {
        let InitialState { info, raft, copies, contacts, rebuild_delay } = initial_state;
        let shards = LocalShards::open(copies, &mut env)?;
        env.peers.set_own_health(false, shards.faults());
        Ok(Self {
            name: info.name.clone(),
            consensus: Consensus::open(raft, &mut env)?,
            admission: Admission::new(info, contacts),
            planner: PlacementPlanner::new(rebuild_delay),
            proposals: MetadataProposer::default(),
            lock_documents: LockDocumentPartitions::default(),
            lease_proposer: LeaseProposer::default(),
            lease_expirer: LeaseExpirer::default(),
            listings: LockListings::default(),
            shards,
            coordinator: Coordinator::default(),
            stats_collector: StatsCollector::default(),
            durable_index: DurableIndexTracker::default(),
            seen_revisions: (0, 0),
            join_rejection: None,
            is_leaving: false,
            hand_over: None,
            later_incarnation: None,
            clock_offsets: ClockOffsets::default(),
            peer_clocks: PeerClocks::default(),
            env,
        })
    }

    pub fn catalog(&self) -> &Arc<Catalog> {
        &self.consensus.state.catalog
    }

    /// Why the cluster will not have this node, if it will not.
    pub fn join_rejection(&self) -> Option<Cause> {
        self.join_rejection.or(self.catalog().was_removed(self.env.me).then_some(Cause::Removed))
    }

    /// Whether this run cannot take part, and the next one will.
    pub fn must_restart(&self) -> bool {
        self.later_incarnation.is_some_and(|ticket| self.env.disk.is_synced(ticket))
    }

    pub fn now(&self) -> Ticks {
        self.env.now
    }

    pub fn peer_clocks(&self) -> &PeerClocks {
        &self.peer_clocks
    }

    pub fn is_leaving(&self) -> bool {
        self.is_leaving
    }

    /// Whether this node has a role that another could take.
    fn has_role_to_hand_over(&self) -> bool {
        let (me, peers) = (self.env.me, &self.env.peers);
        let is_successor =
            |node: NodeId| node != me && peers.is_up(node) && !peers.is_stopping(node);
        let is_leader = self.consensus.leader().is_some_and(|leader| leader.node == me)
            && self.consensus.voters().into_iter().any(is_successor);
        let is_primary = self.catalog().shards().any(|(.., shard)| {
            shard.primary.node == me && shard.in_sync.iter().any(|copy| is_successor(copy.node))
        });
        is_leader || is_primary
    }

    /// Takes an input. Most of what follows from it happens in the next turn.
    pub fn handle(&mut self, input: Input) -> storage::Result<()> {
        match input {
            Input::Tick => self.tick()?,
            Input::Call(id, call) => self.on_call(id, call),
            Input::Message(from, message) => self.on_message(from, message)?,
            Input::Reconnected(peer) => {
                self.consensus.on_reconnect(peer);
                self.shards.on_reconnect(peer, self.env.now);
                self.coordinator.on_reconnect(peer);
                self.lease_proposer.on_reconnect(peer);
            }
            Input::SearchReply(to, reply) => self.env.send(to, Kind::ForwardReply(reply)),
            Input::Contacts(contacts) => self.admission.contacts = contacts,
            Input::PeerGone(peer) => self.env.peers.on_gone(peer),
            Input::Disk(DiskEvent::Space { is_low }) => {
                self.env.peers.own_heartbeat_mut().disk_full = is_low
            }
            Input::Disk(DiskEvent::SnapshotEncoded(snapshot)) => {
                self.consensus.offer_snapshot(snapshot, self.env.now);
            }
            Input::Disk(event) => self.env.disk.on_event(&event),
        }
        Ok(())
    }

    /// Does all that the inputs so far make possible.
    pub fn turn(&mut self, time: ClockReading) -> storage::Result<Effects> {
        self.env.wants_another_turn = false;
        self.update_clocks(time);
        loop {
            self.advance()?;
            self.env.is_tick = false;
            if !self.env.has_local_work() && !self.consensus.has_work() {
                break;
            }
        }
        if let Some((call, deadline)) = self.hand_over
            && (self.env.now >= deadline || !self.has_role_to_hand_over())
        {
            self.hand_over = None;
            self.env.reply(call, Reply::HandedOver);
        }
        self.env.peers.own_heartbeat_mut().raft = self.consensus.status();
        if self.env.disk.is_checkpoint_due(self.env.sizes.journal_segment_bytes)
            && self.later_incarnation.is_none()
        {
            self.checkpoint();
        }
        Ok(self.env.take_effects())
    }

    fn update_clocks(&mut self, own: ClockReading) {
        self.env.peers.own_heartbeat_mut().wall_ms = Some(own.wall_ms);
        if self.env.is_tick {
            let wall_clocks = self.env.peers.fresh_wall_clocks();
            self.peer_clocks =
                self.clock_offsets.update(wall_clocks, own.monotonic_ms, self.env.now);
            if let Some(others_ms) = self.peer_clocks.peer_time_if_skewed(own)
                && self.env.now.is_multiple_of(CLOCK_WARNING_INTERVAL)
            {
                tracing::warn!(
                    own_ms = own.wall_ms,
                    others_ms,
                    "this node's clock differs from the other members'"
                );
            }
        }
        self.env.wall_ms = self.peer_clocks.corrected(own);
    }

    fn advance(&mut self) -> storage::Result<()> {
        for command in self.env.take_proposals() {
            self.consensus.propose(command);
        }
        self.consensus.advance(&mut self.env)?;
        let (state, env) = (&self.consensus.state, &mut self.env);
        if state.revision != self.seen_revisions.0 {
            env.peers.track(state.catalog.members.values().map(|it| (it.info.id, &*it.info.name)));
            self.is_leaving |= state.catalog.members.get(&env.me).is_some_and(|me| me.leaving);
            self.shards.apply_catalog(&state.catalog, env)?;
            self.durable_index.record_applied(self.consensus.applied(), env);
        }
        let revisions = (state.revision, env.peers.revision());
        let has_changed = std::mem::replace(&mut self.seen_revisions, revisions) != revisions;
        self.durable_index.advance(env);
        if self.consensus.leader_term().is_some() {
            self.planner.advance(&self.consensus, env);
        }
        self.proposals.advance(&mut self.consensus, env);
        self.coordinator.advance(&self.consensus, has_changed, env);
        for message in self.env.take_loopback() {
            self.on_message(self.env.me, message)?;
        }
        self.stats_collector.advance(&mut self.env);
        self.advance_leases();
        self.lock_documents.advance(&mut self.consensus, &mut self.env)?;
        self.shards.advance(&self.consensus.state.catalog, &mut self.env)
    }

    fn advance_leases(&mut self) {
        let (consensus, env) = (&mut self.consensus, &mut self.env);
        let events = consensus.take_lease_events();
        self.lease_expirer.advance(&events, consensus, env);
        self.lease_proposer.on_events(events, &consensus.state.leases, env);
        let leader = consensus.live_leader(&env.peers);
        self.lease_proposer.advance(
            leader,
            |batch| consensus.propose(command::Kind::Leases(batch)),
            env,
        );
        self.listings.advance(consensus, env);
    }

    fn tick(&mut self) -> storage::Result<()> {
        let (catalog, env) = (&self.consensus.state.catalog, &mut self.env);
        (env.now, env.is_tick) = (env.now + Ticks(1), true);
        env.peers.tick(env.now);
        let was_stalled = env.disk.is_stalled();
        env.disk.tick(env.now, env.sizes.journal_segment_bytes, env.peers.is_disk_full(env.me));
        match (was_stalled, env.disk.is_stalled()) {
            (false, true) => {
                tracing::error!("the disk is slow or hung; giving up primaries and the Raft lead");
                env.counters.increment(Counter::DiskStalls);
            }
            (true, false) => tracing::warn!("the disk responds again; rejoining"),
            _ => {}
        }
        self.shards.tick(catalog, env)?;
        let has_changed = env.peers.set_own_health(env.disk.is_stalled(), self.shards.faults());
        if has_changed || env.now.is_multiple_of(HEARTBEAT_INTERVAL) {
            env.broadcast_heartbeat();
        }
        if env.now.is_multiple_of(CONTENTION_WINDOW) {
            env.counters.contention.start_window();
        }
        self.consensus.tick(env);
        consensus::close_removed_node_sessions(&self.consensus, env);
        self.admission.tick(&self.consensus.state.catalog, env);
        let known = self.catalog().members.get(&self.env.me).map(|member| member.info.incarnation);
        self.observe_own_incarnation(known.unwrap_or_default());
        Ok(())
    }

    fn on_heartbeat(&mut self, from: NodeId, heartbeat: Heartbeat) {
        self.observe_own_incarnation(heartbeat.your_incarnation);
        let (incarnation, is_current, raft) = (
            heartbeat.incarnation,
            heartbeat.your_incarnation == self.env.incarnation,
            heartbeat.raft,
        );
        self.env.on_heartbeat(from, heartbeat);
        if is_current && self.env.peers.incarnation(from) == incarnation {
            self.consensus.on_status(from, incarnation, raft, &self.env.peers);
        }
    }

    /// The cluster ignores all but the latest run of a node. It can know of a later one than this
    /// only if the journal has lost that run, and the clock has gone back too.
    fn observe_own_incarnation(&mut self, known: Incarnation) {
        if known > self.env.incarnation && self.later_incarnation.is_none() {
            self.later_incarnation = Some(self.journal_identity(known));
        }
    }

    fn journal_identity(&mut self, incarnation: Incarnation) -> JournalTicket {
        let identity = NodeIdentity { node: self.env.me, name: self.name.clone(), incarnation };
        self.env.disk.journal(record::Kind::Identity(identity))
    }

    fn on_call(&mut self, id: CallId, call: Call) {
        let env = &mut self.env;
        match call {
            Call::Execute(batch, timeout) => {
                self.coordinator.submit(id, batch, env.now + timeout, env)
            }
            Call::ChangeMetadata(change, timeout) => {
                self.proposals.change(id, change, env.now + timeout)
            }
            Call::Lease(lease_call) => self.lease_proposer.submit(id, lease_call, env),
            Call::ListLocks(query, timeout) => {
                self.listings.submit(id, query, env.now + timeout, &mut self.consensus, env);
            }
            Call::FreshStatus(timeout) => {
                self.proposals.read(id, env.now + timeout, &mut self.consensus);
            }
            Call::LocalStatus => {
                env.reply(id, Reply::Status(Ok(consensus::status(&self.consensus, env))))
            }
            Call::HandOver => {
                env.peers.own_heartbeat_mut().stopping = true;
                env.broadcast_heartbeat();
                self.hand_over = Some((id, env.now + HANDOVER_TIMEOUT));
            }
            Call::CollectStats(nodes) => self.stats_collector.start(id, nodes, env),
        }
    }

    fn on_message(&mut self, from: NodeId, message: Kind) -> storage::Result<()> {
        let (catalog, env) = (&self.consensus.state.catalog, &mut self.env);
        if let Kind::ForwardRequest(ForwardRequest {
            opaque_id: Some(opaque_id),
            partition,
            operations,
            ..
        }) = &message
        {
            let (index, count) =
                (catalog.index(partition.index).map(|it| &it.name), operations.len());
            tracing::debug!(
                opaque_id,
                peer = env.peers.name(from),
                index,
                partition.shard,
                count,
                "took operations"
            );
        }
        match message {
            Kind::Raft(message) => self.consensus.on_message(from, &message, env),
            Kind::Heartbeat(_) if catalog.was_removed(from) => {
                Admission::reject(from, Cause::Removed, env);
            }
            Kind::Heartbeat(heartbeat) => self.on_heartbeat(from, heartbeat),
            Kind::Announce(announce) => Admission::on_announce(announce, catalog, env),
            Kind::JoinRejection(rejection) if self.admission.is_final(&rejection, env) => {
                self.join_rejection = Some(rejection.cause());
            }
            Kind::JoinRejection(_) => {}
            // A view that is kept depends on no copy and no role.
            Kind::ForwardRequest(request)
                if let Some(search) = partition::as_context_search(&request) =>
            {
                env.notify_search_service(SearchEvent::Search(search));
            }
            Kind::ForwardRequest(request) if request.partition.shard.is_none() => {
                self.lock_documents.on_forward_request(request, &self.consensus, env)?;
            }
            Kind::ForwardRequest(request) => self.shards.on_forward_request(request, env)?,
            Kind::ForwardReply(reply) => self.coordinator.on_forward_reply(from, reply, env),
            Kind::Replicate(replicate) => self.shards.on_replicate(from, replicate, env),
            Kind::Ack(ack) => self.shards.on_ack(&ack, env),
            Kind::PullRows(pull) => self.shards.on_pull_rows(pull),
            Kind::RowChunk(chunk) => self.shards.on_row_chunk(chunk, env),
            Kind::LogQuery(query) => self.shards.on_log_query(from, query, env),
            Kind::LogReport(report) => self.shards.on_log_report(report),
            Kind::RowRequest(request) => self.shards.on_row_request(from, request, env)?,
            Kind::RowReply(reply) => self.shards.on_row_reply(reply, env),
            Kind::StatsRequest(request) => {
                env.send(from, Kind::Stats(stats::own_stats(request, &self.shards, env)));
            }
            Kind::Stats(stats) => self.stats_collector.on_stats(from, stats),
        }
        Ok(())
    }

    /// Starts a new journal segment with all that the old ones still mean.
    fn checkpoint(&mut self) {
        self.env.disk.begin_checkpoint(self.consensus.capture_state());
        self.journal_identity(self.env.incarnation);
        self.env.disk.journal(record::Kind::Raft(self.consensus.checkpoint()));
        self.shards.checkpoint(&mut self.env);
    }
}
