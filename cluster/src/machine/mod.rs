//! A whole node as one deterministic state machine: inputs in, effects out.
//!
//! The protocols of a distributed store go wrong in rare interleavings of messages, crashes and
//! timeouts. To make those reproducible, all of a node's protocol logic lives in [`Machine`], which
//! has no clock, socket or thread of its own. Time arrives as ticks, random numbers come from a
//! seed, and every message and disk write leaves as data in [`Effects`]. Its only I/O is reading
//! the table, whose files are behind a trait. One task owns the machine, so its components need no
//! locks between them.
//!
//! # Turns
//!
//! The [engine](crate::engine) repeats three steps:
//!
//! 1. It passes every input that has arrived to [`Machine::handle`]: ticks, client calls, peer
//!    messages and disk completions. Most inputs only record state or queue work.
//! 2. It calls [`Machine::turn`], which advances the components until they have nothing more to
//!    pass to each other.
//! 3. It carries out the returned effects. Their results come back as later inputs.
//!
//! Batching follows from this loop, and needs no timer. Under load, more inputs arrive between two
//! turns, and their writes share one journal sync and one batch for each replica. An idle node
//! handles a single write at once.
//!
//! No client may monopolise the machine, since heartbeats and Raft run on it too. A turn executes
//! operations only up to a [budget](crate::limits::MAX_STEPS_PER_TURN), and asks for another turn
//! if work remains.
//!
//! # Components
//!
//! Each pass of a turn advances the components in this order. Metadata comes first, so that the
//! others act on the latest catalog, and shards come last, so that they execute a local request in
//! the same pass in which the coordinator sends it.
//!
//! | component | job |
//! | --- | --- |
//! | [`Consensus`] | Runs Raft, and applies committed commands to the metadata. |
//! | [`DurableIndexTracker`] | Reports how far this node has durably acted on the metadata. |
//! | [`PlacementPlanner`] | On the Raft leader, promotes primaries and places copies. |
//! | [`MetadataProposer`] | Proposes local clients' metadata changes. |
//! | [`Coordinator`] | Sends local clients' operations to the primaries, and retries them. |
//! | [`StatsCollector`] | Collects statistics from the members. |
//! | [`NodeRequests`] | Serves flushes, and passes requests for disk usage to the search service. |
//! | [`LeaseExpirer`] | On the Raft leader, expires leases. |
//! | [`LeaseProposer`] | Proposes local clients' lease requests. |
//! | [`LockListings`] | Serves listings of locks. |
//! | [`LockDocumentPartitions`] | On the Raft leader, executes operations on lock documents. |
//! | [`LocalShards`] | Runs this node's shard copies, as primaries or replicas. One may be the sequencer. |
//!
//! [`Admission`], which gets this node admitted to the cluster, acts on ticks and messages only.
//!
//! This file holds the wiring: the dispatch of inputs, the order above, and the duties of the node
//! as a whole, such as heartbeats, journal checkpoints and the handover before a shutdown.
//! `coordinator`, `stats`, `node_requests` and `durable_index` hold the components that belong to
//! no lower layer, and `operation_counts` holds the coordinator's statistics.

mod coordinator;
mod durable_index;
mod node_requests;
mod operation_counts;
mod stats;

use std::sync::Arc;

use pawl_proto::join_rejection::Cause;
use pawl_proto::peer_message::Kind;
use pawl_proto::{
    ForwardRequest, Heartbeat, Incarnation, NodeId, NodeIdentity, NodeInfo, command, record,
};

use self::coordinator::Coordinator;
use self::durable_index::DurableIndexTracker;
use self::node_requests::NodeRequests;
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

/// The state that a machine starts from, mostly recovered from the journal.
pub(crate) struct InitialState {
    pub info: NodeInfo,
    pub raft: RaftLog,
    pub copies: Vec<StoredCopy>,
    /// Members to request admission from, if the node has no metadata yet.
    pub contacts: Vec<NodeId>,
    pub rebuild_delay: Ticks,
}

/// All the components of a node. See the [module documentation](self).
pub(crate) struct Machine {
    env: Env,
    name: String,
    consensus: Consensus,
    admission: Admission,
    planner: PlacementPlanner,
    metadata_proposer: MetadataProposer,
    lock_documents: LockDocumentPartitions,
    lease_proposer: LeaseProposer,
    lease_expirer: LeaseExpirer,
    listings: LockListings,
    shards: LocalShards,
    coordinator: Coordinator,
    stats_collector: StatsCollector,
    node_requests: NodeRequests,
    durable_index: DurableIndexTracker,
    /// The revisions of the Raft state and of the peers that the components last acted on.
    seen_revisions: (u64, u64),
    join_rejection: Option<Cause>,
    /// Whether this incarnation has seen the catalog mark the node as leaving. If so, its removal
    /// is expected, and is not an error.
    is_leaving: bool,
    /// The call that waits for this node to hand its roles over, and its deadline.
    hand_over: Option<(CallId, Ticks)>,
    /// Set if the cluster knows a later incarnation of this node: the ticket of the journal record
    /// that stores that incarnation.
    later_incarnation: Option<JournalTicket>,
    clock_offsets: ClockOffsets,
    /// The wall clocks in the heartbeats that have arrived since the last turn.
    new_wall_clocks: Vec<(NodeId, u64)>,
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
            metadata_proposer: MetadataProposer::default(),
            lock_documents: LockDocumentPartitions::default(),
            lease_proposer: LeaseProposer::default(),
            lease_expirer: LeaseExpirer::default(),
            listings: LockListings::default(),
            shards,
            coordinator: Coordinator::default(),
            stats_collector: StatsCollector::default(),
            node_requests: NodeRequests::default(),
            durable_index: DurableIndexTracker::default(),
            seen_revisions: (0, 0),
            join_rejection: None,
            is_leaving: false,
            hand_over: None,
            later_incarnation: None,
            clock_offsets: ClockOffsets::default(),
            new_wall_clocks: Vec::new(),
            peer_clocks: PeerClocks::default(),
            env,
        })
    }

    pub fn catalog(&self) -> &Arc<Catalog> {
        &self.consensus.state.catalog
    }

    /// The reason why the cluster rejects this node as a member, if it does.
    pub fn join_rejection(&self) -> Option<Cause> {
        self.join_rejection.or(self.catalog().was_removed(self.env.me).then_some(Cause::Removed))
    }

    /// Whether the node must restart because its incarnation is outdated. This becomes true only
    /// once the later incarnation is durable, so the next start is sure to choose a higher one.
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

    /// Whether this node is Raft leader or a primary, and another node could take that role over.
    fn has_role_to_hand_over(&self) -> bool {
        let me = self.env.me;
        let peers = &self.env.peers;
        let is_successor =
            |node: NodeId| node != me && peers.is_up(node) && !peers.is_stopping(node);
        let is_leader = self.consensus.leader().is_some_and(|leader| leader.node == me)
            && self.consensus.voters().into_iter().any(is_successor);
        let is_primary = self.catalog().shards().any(|(.., shard)| {
            shard.primary.node == me && shard.in_sync.iter().any(|copy| is_successor(copy.node))
        });
        is_leader || is_primary
    }

    /// Accepts an input. Most of the resulting work happens in the next turn.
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

    /// Does the work that the inputs so far allow, and returns its effects.
    pub fn turn(&mut self, time: ClockReading) -> storage::Result<Effects> {
        self.env.wants_another_turn = false;
        self.update_clocks(time);

        // A pass can produce loopback messages and Raft proposals. Process them now, so that local
        // work does not wait for another turn. Only the first pass sees the tick.
        loop {
            self.advance()?;
            self.env.is_tick = false;
            if !self.env.has_local_work() && !self.consensus.has_work() {
                break;
            }
        }

        self.coordinator.counts.end_turn(self.env.wall_ms);

        if let Some((call, deadline)) = self.hand_over
            && (self.env.now >= deadline || !self.has_role_to_hand_over())
        {
            self.hand_over = None;
            self.env.reply(call, Reply::HandedOver);
        }

        self.env.peers.own_heartbeat_mut().raft = self.consensus.status();

        // A checkpoint journals the current incarnation, which would replace the record of a later
        // one.
        if self.env.disk.is_checkpoint_due(self.env.sizes.journal_segment_bytes)
            && self.later_incarnation.is_none()
        {
            self.checkpoint();
        }
        let mut effects = self.env.take_effects();
        for (_, message) in &mut effects.messages {
            if let Kind::Heartbeat(heartbeat) = message {
                heartbeat.wall_ms = Some(time.wall_ms);
            }
        }
        Ok(effects)
    }

    /// Sets this turn's wall clock time, [corrected](crate::wall_clock) by the peers' clocks.
    fn update_clocks(&mut self, own: ClockReading) {
        for (node, wall_ms) in self.new_wall_clocks.drain(..) {
            self.clock_offsets.record(node, wall_ms, own.monotonic_ms);
        }
        if self.env.is_tick {
            let members = &self.consensus.state.catalog.members;
            self.clock_offsets.tick(self.env.now, |node| members.contains_key(&node));
            self.peer_clocks = self.clock_offsets.peer_clocks();
            if let Some(others_ms) = self.peer_clocks.peer_time_if_skewed(own)
                && self.env.now.is_multiple_of(CLOCK_WARNING_INTERVAL)
            {
                tracing::warn!(
                    own_ms = own.wall_ms,
                    others_ms,
                    "this node's clock differs from the other members' clocks"
                );
            }
        }
        self.env.wall_ms = self.peer_clocks.corrected(own);
        self.env.time_bounds = self.clock_offsets.bounds(own);
    }

    /// Makes one pass over the components.
    fn advance(&mut self) -> storage::Result<()> {
        for command in self.env.take_proposals() {
            self.consensus.propose(command);
        }
        self.consensus.advance(&mut self.env)?;

        // Act on new metadata. The applied index is recorded last, so that its barrier covers the
        // journal records that the shards write in response.
        let state = &self.consensus.state;
        let env = &mut self.env;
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
        self.metadata_proposer.advance(&mut self.consensus, env);
        self.coordinator.advance(&self.consensus, has_changed, env);

        // Deliver this node's messages to itself before the partitions run, so that they execute
        // the coordinator's local requests in this pass.
        for message in self.env.take_loopback() {
            self.on_message(self.env.me, message)?;
        }
        self.stats_collector.advance(&mut self.env);
        self.node_requests.advance(&mut self.env);
        self.advance_leases();
        self.lock_documents.advance(&mut self.consensus, &mut self.env)?;
        self.shards.advance(&self.consensus.state.catalog, &mut self.env)
    }

    fn advance_leases(&mut self) {
        let consensus = &mut self.consensus;
        let env = &mut self.env;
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

    /// Advances time by one tick, and runs the periodic tasks.
    fn tick(&mut self) -> storage::Result<()> {
        let catalog = &self.consensus.state.catalog;
        let env = &mut self.env;
        env.now = env.now + Ticks(1);
        env.is_tick = true;
        env.peers.tick(env.now);

        let was_stalled = env.disk.is_stalled();
        env.disk.tick(env.now, env.sizes.journal_segment_bytes, env.peers.is_disk_full(env.me));
        match (was_stalled, env.disk.is_stalled()) {
            (false, true) => {
                tracing::error!(
                    "the disk is slow or hung; giving up primaries and Raft leadership"
                );
                env.counters.increment(Counter::DiskStalls);
            }
            (true, false) => tracing::warn!("the disk has recovered; rejoining"),
            _ => {}
        }

        self.shards.tick(catalog, env)?;

        // Report a change in health at once, so that the peers can react before the next heartbeat.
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
        let incarnation = heartbeat.incarnation;
        let is_current = heartbeat.your_incarnation == self.env.incarnation;
        let raft = heartbeat.raft;
        if self.catalog().members.contains_key(&from) {
            self.new_wall_clocks.extend(heartbeat.wall_ms.map(|wall_ms| (from, wall_ms)));
        }
        self.env.on_heartbeat(from, heartbeat);

        // A restarted node decides from its peers' Raft status when it may vote again, so the
        // status must be fresh: sent by the peer's latest incarnation, after it heard from this
        // one.
        if is_current && self.env.peers.incarnation(from) == incarnation {
            self.consensus.on_status(from, incarnation, raft, &self.env.peers);
        }
    }

    /// Checks the latest incarnation of this node that the cluster knows of.
    ///
    /// The cluster ignores all but a node's latest incarnation. It can know of a later one than
    /// this only if the journal has lost that incarnation and the clock has also gone back. The
    /// node then journals the later incarnation, and restarts.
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
                self.metadata_proposer.change(id, *change, env.now + timeout)
            }
            Call::Lease(lease_call) => self.lease_proposer.submit(id, lease_call, env),
            Call::ListLocks(query, timeout) => {
                self.listings.submit(id, query, env.now + timeout, &mut self.consensus, env);
            }
            Call::FreshStatus(timeout) => {
                self.metadata_proposer.read(id, env.now + timeout, &mut self.consensus);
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
        let catalog = &self.consensus.state.catalog;
        let env = &mut self.env;

        // Log a request that has an opaque id, so that it can be traced across nodes.
        if let Kind::ForwardRequest(ForwardRequest {
            opaque_id: Some(opaque_id),
            partition,
            operations,
            ..
        }) = &message
        {
            let index = catalog.index(partition.index).map(|it| &it.name);
            let count = operations.len();
            tracing::debug!(
                opaque_id,
                peer = env.peers.name(from),
                index,
                partition.shard,
                count,
                "received operations"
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
            Kind::ForwardRequest(ref request)
                if let Some(search) = node_requests::as_node_request(&request.operations) =>
            {
                self.node_requests.submit(request, search, env);
            }
            // A search context is a fixed snapshot. Serving it needs neither the copy nor the role
            // that this node had when it was created.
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
            Kind::ParticipantRequest(_)
            | Kind::ParticipantReply(_)
            | Kind::DecisionQuery(_)
            | Kind::Relay(_) => self.shards.on_sequencer_message(from, message, env),
            Kind::StatsRequest(request) => {
                let stats = stats::own_stats(request, &self.shards, &self.coordinator, env);
                env.send(from, Kind::Stats(stats));
            }
            Kind::Stats(stats) => self.stats_collector.on_stats(from, stats),
        }
        Ok(())
    }

    /// Starts a new journal segment with every record that is still needed from the old segments.
    fn checkpoint(&mut self) {
        self.env.disk.begin_checkpoint(self.consensus.capture_state());
        self.journal_identity(self.env.incarnation);
        self.env.disk.journal(record::Kind::Raft(self.consensus.checkpoint()));
        self.shards.checkpoint(&mut self.env);
    }
}
