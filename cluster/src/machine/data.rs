//! A data machine: runs its share of the node's shard copies, and coordinates the requests of local
//! clients for the same shards, wherever their primaries are.
//!
//! Each pass of a turn advances the coordinator first, and the shards last. So a request whose
//! primary is local is executed in the same pass in which it is sent.

use std::sync::Arc;

use pawl_proto::peer_message::Kind;
use pawl_proto::{NodeId, NodeStats};

use super::coordinator::{Coordinator, Routes};
use super::durable_index::DurableIndexTracker;
use super::node_requests::NodeRequests;
use super::{Machine, checkpoints};
use crate::env::{
    Call, CheckpointToken, Effects, Env, Input, MachineHealth, MachineMessage, NodeStatus,
};
use crate::replication::{LocalShards, StoredCopy};
use crate::storage::{self, DiskEvent, MachineId};
use crate::timing::Ticks;
use crate::wall_clock::ClockReading;

pub(crate) struct DataMachine {
    env: Env,
    /// `None` until the control machine has taken its first turn. No input comes before it.
    status: Option<Arc<NodeStatus>>,
    /// Whether the catalog or a peer has changed since the coordinator last ran.
    has_changed: bool,
    shards: LocalShards,
    coordinator: Coordinator,
    node_requests: NodeRequests,
    durable_index: DurableIndexTracker,
}

impl DataMachine {
    pub fn new(copies: Vec<StoredCopy>, mut env: Env) -> storage::Result<Self> {
        Ok(Self {
            status: None,
            has_changed: false,
            shards: LocalShards::open(copies, &mut env)?,
            coordinator: Coordinator::new(&env),
            node_requests: NodeRequests::default(),
            durable_index: DurableIndexTracker::default(),
            env,
        })
    }

    pub fn health(&self) -> MachineHealth {
        MachineHealth {
            is_disk_stalled: self.env.disk.is_stalled(),
            faults: self.shards.faults(),
            lagging_indices: self.shards.lagging_indices(),
            table_writes: self.env.disk.table_writes(),
        }
    }

    fn status(&self) -> Arc<NodeStatus> {
        self.status.clone().expect("the status is the first input")
    }

    fn on_status(&mut self, status: Arc<NodeStatus>) -> storage::Result<()> {
        let env = &mut self.env;
        self.has_changed |= status.peers.revision() != env.peers.revision();
        env.peers = status.peers.clone();

        // The applied index is recorded last, so that its barrier covers the journal records that
        // the shards write in response.
        let is_new = |known: &Arc<NodeStatus>| {
            known.applied_index != status.applied_index
                || !Arc::ptr_eq(&known.catalog, &status.catalog)
        };
        if self.status.as_ref().is_none_or(is_new) {
            self.has_changed = true;
            let was_admitted = self.shards.is_admitted();
            self.shards.apply_catalog(&status.catalog, env)?;
            self.durable_index.record_applied(status.applied_index, env);

            // Copies that the journal had lost may just have appeared, with faults. No orphan may
            // be removed before the control machine knows of those.
            if !was_admitted {
                self.report_health();
            }
        }
        self.status = Some(status);
        Ok(())
    }

    fn tick(&mut self) -> storage::Result<()> {
        let status = self.status();
        let env = &mut self.env;
        env.now = env.now + Ticks(1);
        env.is_tick = true;
        env.disk.tick(env.now);
        self.shards.tick(&status.catalog, env)?;
        self.report_health();
        Ok(())
    }

    fn report_health(&mut self) {
        let health = MachineMessage::Health(self.env.machine, self.health());
        self.env.send_to_machine(MachineId::CONTROL, health);
    }

    fn on_machine_message(&mut self, message: MachineMessage) -> storage::Result<()> {
        match message {
            MachineMessage::StatusChanged => {}
            MachineMessage::Checkpoint(CheckpointToken::Write { bytes }) => {
                let bytes = bytes + self.shards.checkpoint(&mut self.env);
                checkpoints::pass_on(CheckpointToken::Write { bytes }, &mut self.env);
            }
            MachineMessage::Checkpoint(token) => checkpoints::pass_on(token, &mut self.env),
            MachineMessage::CollectStats(to, stats) => self.add_stats(to, stats),
            MachineMessage::ChildCopy(child) => {
                self.shards.on_child_copy(child, &self.status().catalog, &mut self.env)?;
                self.report_health();
            }
            MachineMessage::Indexed(partition) => self.shards.activate(partition),
            MachineMessage::Propose(_)
            | MachineMessage::Health(..)
            | MachineMessage::Applied(..) => {
                unreachable!("these are sent to the control machine")
            }
        }
        Ok(())
    }

    fn add_stats(&mut self, to: NodeId, mut stats: Box<NodeStats>) {
        stats.copies.extend(self.shards.stats());
        stats.operations.extend(self.coordinator.operation_stats());
        match self.env.layout.next(self.env.machine) {
            MachineId::CONTROL => self.env.send(to, Kind::Stats(*stats)),
            next => self.env.send_to_machine(next, MachineMessage::CollectStats(to, stats)),
        }
    }

    fn on_message(&mut self, from: NodeId, message: Kind) {
        let status = self.status.as_ref().expect("the status is the first input");
        let env = &mut self.env;
        match message {
            Kind::ForwardRequest(request) => {
                if let Some(request) =
                    self.node_requests.accept(from, request, &status.catalog, env)
                {
                    self.shards.on_forward_request(request, env);
                }
            }
            Kind::ForwardReply(reply) => self.coordinator.on_forward_reply(from, reply, env),
            Kind::Replicate(replicate) => self.shards.on_replicate(from, replicate, env),
            Kind::Ack(ack) => self.shards.on_ack(&ack, env),
            Kind::PullRows(pull) => self.shards.on_pull_rows(pull),
            Kind::RowChunk(chunk) => self.shards.on_row_chunk(chunk, env),
            Kind::LogQuery(query) => self.shards.on_log_query(from, query, env),
            Kind::LogReport(report) => self.shards.on_log_report(report),
            Kind::RowRequest(request) => self.shards.on_row_request(from, request),
            Kind::RowReply(reply) => self.shards.on_row_reply(reply, env),
            Kind::ParticipantRequest(_)
            | Kind::ParticipantReply(_)
            | Kind::DecisionQuery(_)
            | Kind::Relay(_) => self.shards.on_sequencer_message(from, message, env),
            Kind::Raft(_)
            | Kind::Heartbeat(_)
            | Kind::Announce(_)
            | Kind::JoinRejection(_)
            | Kind::StatsRequest(_)
            | Kind::Stats(_) => unreachable!("these are routed to the control machine"),
        }
    }
}

impl Machine for DataMachine {
    fn handle(&mut self, input: Input) -> storage::Result<()> {
        match input {
            Input::Tick => self.tick()?,
            Input::Status(status) => self.on_status(status)?,
            Input::Call(id, Call::Execute(batch, timeout)) => {
                self.coordinator.submit(id, batch, self.env.now + timeout, &mut self.env);
            }
            Input::Message(from, message) => self.on_message(from, message),
            Input::Reconnected(peer) => {
                self.shards.on_reconnect(peer, self.env.now);
                self.coordinator.on_reconnect(peer);
            }
            Input::Disk(event) => {
                self.env.disk.on_event(&event);
                if let DiskEvent::Prefetched(partition) = event {
                    self.shards.activate(partition);
                }
            }
            Input::Machine(message) => self.on_machine_message(message)?,
            Input::Call(..) | Input::PeerGone(_) | Input::Contacts(_) => {
                unreachable!("these are routed to the control machine")
            }
        }
        Ok(())
    }

    fn turn(&mut self, time: ClockReading) -> storage::Result<Effects> {
        let status = self.status();
        self.env.wants_another_turn = false;
        self.env.wall_ms = status.peer_clocks.corrected(time);
        self.env.time_bounds = status.clock_offsets.bounds(time);

        // Only the first pass sees the tick.
        let routes = Routes { catalog: &status.catalog, leader: None, voters: 0 };
        loop {
            self.coordinator.advance(&routes, std::mem::take(&mut self.has_changed), &mut self.env);
            for message in self.env.take_loopback() {
                self.on_message(self.env.me, message);
            }
            self.node_requests.advance(&mut self.env);
            self.shards.advance(&status.catalog, &mut self.env)?;
            self.env.is_tick = false;
            for command in self.env.take_proposals() {
                self.env
                    .send_to_machine(MachineId::CONTROL, MachineMessage::Propose(command.into()));
            }
            if !self.env.has_local_work() && !self.coordinator.has_work() {
                break;
            }
        }
        self.coordinator.counts.end_turn(self.env.wall_ms);

        if let Some(index) = self.durable_index.take_durable(&self.env) {
            let applied = MachineMessage::Applied(self.env.machine, index);
            self.env.send_to_machine(MachineId::CONTROL, applied);
        }
        Ok(self.env.take_effects())
    }
}
