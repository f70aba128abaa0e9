//! The control machine: everything that concerns the node or the cluster as a whole.
//!
//! Each pass of a turn advances the components in this order. Metadata comes first, so that the
//! others act on the latest catalog.
//!
//! | component | job |
//! | --- | --- |
//! | [`Consensus`] | Runs Raft, and applies committed commands to the metadata. |
//! | [`PlacementPlanner`] | On the Raft leader, promotes primaries and places copies. |
//! | [`MetadataProposer`] | Proposes local clients' metadata changes. |
//! | [`Coordinator`] | Sends local clients' operations on lock documents to the Raft leader. |
//! | [`StatsCollector`] | Collects statistics from the members. |
//! | [`NodeRequests`] | Serves flushes, and passes some requests to the search service. |
//! | [`LeaseExpirer`] | On the Raft leader, expires leases. |
//! | [`LeaseProposer`] | Proposes local clients' lease requests. |
//! | [`LockListings`] | Serves listings of locks. |
//! | [`LockDocumentPartitions`] | On the Raft leader, executes operations on lock documents. |
//!
//! [`Admission`], which gets this node admitted to the cluster, acts on ticks and messages only.
//! This file also has the duties of the node as a whole: heartbeats, the status for the data
//! machines, the removal of orphans, and the handover before a shutdown.

use std::sync::Arc;

use pawl_proto::copy_fault::Kind as Fault;
use pawl_proto::join_rejection::Cause;
use pawl_proto::peer_message::Kind;
use pawl_proto::{Heartbeat, Incarnation, NodeId, NodeIdentity, NodeInfo, command, record};

use super::Machine;
use super::checkpoints::Checkpoints;
use super::coordinator::{Coordinator, Routes};
use super::data_reports::DataReports;
use super::durable_index::DurableIndexTracker;
use super::node_requests::NodeRequests;
use super::stats::{self, StatsCollector};
use crate::consensus::{self, Admission, Consensus, MetadataProposer, PlacementPlanner};
use crate::counters::Counter;
use crate::env::{
    Call, CallId, Effects, Env, Input, MachineHealth, MachineMessage, NodeStatus, Reply,
};
use crate::limits::DISK_RESERVE_BYTES;
use crate::locks::{LeaseExpirer, LeaseProposer, LockDocumentPartitions, LockListings};
use crate::metadata::Catalog;
use crate::storage::{self, DiskEvent, JournalTicket, MaintenanceJob, RaftLog, TableJob};
use crate::timing::{
    CLOCK_WARNING_INTERVAL, CONTENTION_WINDOW, HANDOVER_TIMEOUT, HEARTBEAT_INTERVAL,
    MACHINE_FAILURE_TIMEOUT, RESEND_INTERVAL, Ticks,
};
use crate::wall_clock::{ClockOffsets, ClockReading, PeerClocks};

/// The state that the control machine starts from, mostly recovered from the journal.
pub(crate) struct InitialState {
    pub info: NodeInfo,
    pub raft: RaftLog,
    /// The health of each data machine, once it has opened its copies.
    pub data_health: Vec<MachineHealth>,
    /// Members to request admission from, if the node has no metadata yet.
    pub contacts: Vec<NodeId>,
    pub rebuild_delay: Ticks,
}

/// See the [module documentation](self).
pub(crate) struct ControlMachine {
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
    data_reports: DataReports,
    checkpoints: Checkpoints,
    coordinator: Coordinator,
    stats_collector: StatsCollector,
    node_requests: NodeRequests,
    durable_index: DurableIndexTracker,
    /// The Raft index of the last change to the catalog, and that of the last durable one.
    applied_index: u64,
    own_durable_index: u64,
    are_orphans_removed: bool,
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

impl ControlMachine {
    pub fn new(initial_state: InitialState, mut env: Env) -> storage::Result<Self> {
        let InitialState { info, raft, data_health, contacts, rebuild_delay } = initial_state;
        let data_reports = DataReports::new(data_health);
        env.peers.set_own_health(false, data_reports.faults());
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
            data_reports,
            checkpoints: Checkpoints::default(),
            coordinator: Coordinator::new(&env),
            stats_collector: StatsCollector::default(),
            node_requests: NodeRequests::default(),
            durable_index: DurableIndexTracker::default(),
            applied_index: 0,
            own_durable_index: 0,
            are_orphans_removed: false,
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

    pub fn has_failed_machine(&self) -> bool {
        self.data_reports.longest_silence(self.env.now) >= MACHINE_FAILURE_TIMEOUT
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

    fn on_disk_event(&mut self, event: DiskEvent) {
        self.env.disk.on_event(&event);
        self.checkpoints.on_event(&event);
        match event {
            DiskEvent::Space { free_bytes } => {
                self.env.peers.own_heartbeat_mut().disk_full = free_bytes < DISK_RESERVE_BYTES;
            }
            DiskEvent::SnapshotEncoded(snapshot) => {
                self.consensus.offer_snapshot(snapshot, self.env.now);
            }
            _ => {}
        }
    }

    fn on_machine_message(&mut self, message: MachineMessage) {
        let env = &mut self.env;
        match message {
            MachineMessage::Propose(command) => env.propose(*command),
            MachineMessage::Health(machine, health) => {
                self.data_reports.on_health(machine, health, env.now);
            }
            MachineMessage::Applied(machine, index) => self.data_reports.on_applied(machine, index),
            MachineMessage::Checkpoint(token) => self.checkpoints.on_token(token, env),
            MachineMessage::StatusChanged
            | MachineMessage::CollectStats(..)
            | MachineMessage::ChildCopy(_)
            | MachineMessage::Indexed(_) => unreachable!("these are sent to data machines"),
        }
    }

    fn status(&self) -> NodeStatus {
        NodeStatus {
            catalog: self.catalog().clone(),
            applied_index: self.applied_index,
            peers: self.env.peers.clone(),
            clock_offsets: self.clock_offsets.clone(),
            peer_clocks: self.peer_clocks.clone(),
        }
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

        // Act on new metadata. The barrier also makes this turn journal the commit index.
        let state = &self.consensus.state;
        let env = &mut self.env;
        if state.revision != self.seen_revisions.0 {
            env.peers.track(state.catalog.members.values().map(|it| (it.info.id, &*it.info.name)));
            self.is_leaving |= state.catalog.members.get(&env.me).is_some_and(|me| me.leaving);
            self.applied_index = self.consensus.applied();
            self.durable_index.record_applied(self.applied_index, env);
        }
        let revisions = (state.revision, env.peers.revision());
        let has_changed = std::mem::replace(&mut self.seen_revisions, revisions) != revisions;
        self.own_durable_index =
            self.durable_index.take_durable(env).unwrap_or(self.own_durable_index);
        let durable_index = self.own_durable_index.min(self.data_reports.durable_index());
        if durable_index > env.peers.durable_applied_index(env.me) {
            env.peers.own_heartbeat_mut().durable_applied_index = durable_index;

            // A client is probably waiting for this acknowledgement, so do not wait for the next
            // heartbeat interval.
            env.broadcast_heartbeat();
        }

        if self.consensus.leader_term().is_some() {
            self.planner.advance(&self.consensus, env);
        }
        self.metadata_proposer.advance(&mut self.consensus, env);
        let routes = Routes {
            catalog: &self.consensus.state.catalog,
            leader: self.consensus.live_leader(&env.peers),
            voters: self.consensus.voter_count(),
        };
        self.coordinator.advance(&routes, has_changed, env);

        // Deliver this machine's messages to itself before the partitions run, so that they execute
        // the coordinator's local requests in this pass.
        for message in self.env.take_loopback() {
            self.on_message(self.env.me, message)?;
        }
        self.stats_collector.advance(&mut self.env);
        self.node_requests.advance(&mut self.env);
        self.advance_leases();
        self.lock_documents.advance(&mut self.consensus, &mut self.env)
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
    fn tick(&mut self) {
        self.env.now = self.env.now + Ticks(1);
        self.env.is_tick = true;
        self.env.peers.tick(self.env.now);
        self.checkpoints.tick(self.data_reports.table_writes(), &mut self.env);

        // Report a change in health at once, so that the peers can react before the next heartbeat.
        let is_stalled = self.check_for_stall();
        let env = &mut self.env;
        env.peers.own_heartbeat_mut().lagging_indices = self.data_reports.lagging_indices();
        let has_changed = env.peers.set_own_health(is_stalled, self.data_reports.faults());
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
        self.clean_table();
    }

    /// Returns whether the disk or a data machine is stalled, and logs when that changes.
    fn check_for_stall(&mut self) -> bool {
        let env = &mut self.env;
        env.disk.tick(env.now);
        self.data_reports.tick(env.now);
        let is_disk_stalled = env.disk.is_stalled() || self.data_reports.is_disk_stalled();
        let is_stalled = is_disk_stalled || self.data_reports.has_stalled_machine();
        match (env.peers.is_disk_stalled(env.me), is_stalled) {
            (false, true) if is_disk_stalled => {
                tracing::error!(
                    "the disk is slow or hung; giving up primaries and Raft leadership"
                );
                env.counters.increment(Counter::DiskStalls);
            }
            (false, true) => {
                tracing::error!("a data machine is stuck; giving up primaries and Raft leadership");
                env.counters.increment(Counter::MachineStalls);
            }
            (true, false) => tracing::warn!("the node has recovered from its stall; rejoining"),
            _ => {}
        }
        is_stalled
    }

    /// Has the table remove what [no copy owns](storage::StoreOwners), and repair what is left.
    fn clean_table(&mut self) {
        if !self.are_orphans_removed && self.can_remove_orphans() {
            self.are_orphans_removed = true;
            self.env.disk.queue_table_job(TableJob::RemoveOrphans);
            self.env.disk.queue_maintenance(MaintenanceJob::RemoveUnlistedFiles);
        }
        if self.env.now.is_multiple_of(RESEND_INTERVAL) && self.env.table.has_damage() {
            self.env.disk.queue_table_job(TableJob::RepairTable);
        }
    }

    /// Whether the catalog is current, the data machines have claimed the stores of its copies, and
    /// every shard in it has a running, healthy primary.
    fn can_remove_orphans(&self) -> bool {
        let catalog = self.catalog();
        let peers = &self.env.peers;
        catalog.has_admitted(self.env.me, self.env.incarnation)
            && self.data_reports.durable_index() >= self.applied_index
            && catalog.shards().all(|(.., shard)| {
                let member = catalog.members.get(&shard.primary.node);
                catalog.is_primary_current(shard)
                    && member.is_some_and(|member| peers.is_running(&member.info))
                    && peers.fault(shard.primary) < Some(Fault::UnreadableRange)
            })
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
            Call::Lease(lease_call) => {
                self.lease_proposer.submit(id, lease_call, &self.consensus.state.leases, env)
            }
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
            Kind::ForwardRequest(request) => {
                if let Some(request) = self.node_requests.accept(from, request, catalog, env) {
                    self.lock_documents.on_forward_request(request, &self.consensus, env)?;
                }
            }
            Kind::ForwardReply(reply) => self.coordinator.on_forward_reply(from, reply, env),
            Kind::StatsRequest(request) => {
                let stats = stats::node_stats(request, &self.coordinator, env).into();
                env.send_to_machine(
                    env.layout.next(env.machine),
                    MachineMessage::CollectStats(from, stats),
                );
            }
            Kind::Stats(stats) => self.stats_collector.on_stats(from, stats),
            // A message for a shard, which names no shard.
            _ => {}
        }
        Ok(())
    }

    /// Starts a new journal segment with every record that is still needed from the old segments.
    fn checkpoint(&mut self) {
        self.checkpoints.begin(self.consensus.capture_state(), &mut self.env);
        self.journal_identity(self.env.incarnation);
        self.env.disk.journal(record::Kind::Raft(self.consensus.checkpoint()));
    }
}

impl Machine for ControlMachine {
    fn handle(&mut self, input: Input) -> storage::Result<()> {
        match input {
            Input::Tick => self.tick(),
            Input::Call(id, call) => self.on_call(id, call),
            Input::Message(from, message) => self.on_message(from, message)?,
            Input::Reconnected(peer) => {
                self.consensus.on_reconnect(peer);
                self.coordinator.on_reconnect(peer);
                self.lease_proposer.on_reconnect(peer);
            }
            Input::Contacts(contacts) => self.admission.contacts = contacts,
            Input::PeerGone(peer) => self.env.peers.on_gone(peer),
            Input::Disk(event) => self.on_disk_event(event),
            Input::Machine(message) => self.on_machine_message(message),
            Input::Status(_) => unreachable!("the control machine publishes the status"),
        }
        Ok(())
    }

    fn turn(&mut self, time: ClockReading) -> storage::Result<Effects> {
        self.env.wants_another_turn = false;
        self.update_clocks(time);
        let is_status_due = self.env.is_tick || self.env.turn == 0;
        let revisions = self.seen_revisions;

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
        self.checkpoints.advance(&mut self.env);
        if self.checkpoints.is_due(&self.env) && self.later_incarnation.is_none() {
            self.checkpoint();
        }

        let has_changed = revisions != self.seen_revisions;
        for machine in self.env.layout.data_machines().filter(|_| has_changed) {
            self.env.send_to_machine(machine, MachineMessage::StatusChanged);
        }
        let status = (has_changed || is_status_due).then(|| self.status());
        let mut effects = Effects { status, ..self.env.take_effects() };
        for (_, message) in &mut effects.messages {
            if let Kind::Heartbeat(heartbeat) = message {
                heartbeat.wall_ms = Some(time.wall_ms);
            }
        }
        Ok(effects)
    }
}
