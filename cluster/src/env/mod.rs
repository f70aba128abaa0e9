//! What every part of the machine may know, and where it leaves its effects.

mod budget;
mod calls;
mod disk_queue;
mod inbox;
mod peers;
pub(crate) mod reservation;
mod retry;
mod search_event;
mod stall;

use std::mem::take;
use std::sync::Arc;

use pawl_proto::peer_message::Kind;
use pawl_proto::{Heartbeat, Incarnation, NodeId, command};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

pub(crate) use budget::{MemoryAllowance, MemoryBudget, MemoryBudgets, MemoryUsage};
pub(crate) use calls::{Batch, Call, CallId, LeaseCall, Reply};
pub use calls::{CopyCounts, LeaseOutcome, MetadataChangeResult, RequestFailure, ServedBy};
pub(crate) use disk_queue::DiskJobs;
pub(crate) use inbox::{Inbox, InboxMessage, Input};
pub(crate) use peers::Peers;
pub use reservation::MemoryReservation;
pub(crate) use retry::{RequestDeadline, ResendTimer, Target};
pub(crate) use search_event::{SearchEvent, ShardSearch};

use self::disk_queue::DiskQueue;
use crate::counters::Counters;
use crate::document::ScriptCache;
use crate::limits::Sizes;
use crate::storage::Table;
use crate::timing::Ticks;

/// What a turn leaves for the engine to do.
#[derive(Debug, Default)]
pub(crate) struct Effects {
    pub messages: Vec<(NodeId, Kind)>,
    pub disk: DiskJobs,
    pub replies: Vec<(CallId, Reply)>,
    pub notices: Vec<SearchEvent>,
    /// Work was left over, so the next turn should not wait for an input.
    pub wants_another_turn: bool,
}

/// The surroundings of the machine's parts.
pub(crate) struct Env {
    pub me: NodeId,
    pub incarnation: Incarnation,
    pub now: Ticks,
    /// How many turns have ended.
    pub turn: u64,
    /// Whether time has just moved on.
    pub is_tick: bool,
    /// [Unix time](crate::wall_clock), for what users see. Nothing else may depend on it.
    pub wall_ms: u64,
    pub wants_another_turn: bool,
    pub sizes: Sizes,
    pub budgets: MemoryBudgets,
    pub rng: Xoshiro256PlusPlus,
    pub counters: Arc<Counters>,
    pub table: Arc<Table>,
    pub scripts: ScriptCache,
    pub peers: Peers,
    pub disk: DiskQueue,
    messages: Vec<(NodeId, Kind)>,
    loopback: Vec<Kind>,
    proposals: Vec<command::Kind>,
    replies: Vec<(CallId, Reply)>,
    notices: Vec<SearchEvent>,
}

impl Env {
    pub fn new(
        (me, incarnation): (NodeId, Incarnation),
        seed: u64,
        sizes: Sizes,
        table: Arc<Table>,
        counters: Arc<Counters>,
    ) -> Self {
        Self {
            me,
            incarnation,
            now: Ticks(0),
            turn: 0,
            is_tick: false,
            wall_ms: 0,
            wants_another_turn: false,
            sizes,
            budgets: MemoryBudgets::default(),
            rng: Xoshiro256PlusPlus::seed_from_u64(seed),
            counters,
            table,
            scripts: ScriptCache::default(),
            peers: Peers::new(me, incarnation),
            disk: DiskQueue::default(),
            messages: Vec::new(),
            loopback: Vec::new(),
            proposals: Vec::new(),
            replies: Vec::new(),
            notices: Vec::new(),
        }
    }

    /// Sends a message, which may be lost, delayed or overtaken.
    pub fn send(&mut self, to: NodeId, message: Kind) {
        if to == self.me {
            self.loopback.push(message);
        } else {
            self.messages.push((to, message));
        }
    }

    /// Proposes a command to Raft. It may be lost, so the caller watches the catalog.
    pub fn propose(&mut self, command: command::Kind) {
        self.proposals.push(command);
    }

    pub fn reply(&mut self, call: CallId, reply: Reply) {
        self.replies.push((call, reply));
    }

    pub fn notify_search_service(&mut self, notice: SearchEvent) {
        self.notices.push(notice);
    }

    pub fn broadcast_heartbeat(&mut self) {
        self.messages.extend(
            self.peers.heartbeats().map(|(to, heartbeat)| (to, Kind::Heartbeat(heartbeat))),
        );
    }

    pub(super) fn on_heartbeat(&mut self, from: NodeId, heartbeat: Heartbeat) {
        if let Some(reply) = self.peers.on_heartbeat(from, heartbeat) {
            self.send(from, Kind::Heartbeat(reply));
        }
    }

    pub(super) fn has_local_work(&self) -> bool {
        !self.loopback.is_empty() || !self.proposals.is_empty()
    }

    pub(super) fn take_loopback(&mut self) -> Vec<Kind> {
        take(&mut self.loopback)
    }

    pub fn take_proposals(&mut self) -> Vec<command::Kind> {
        take(&mut self.proposals)
    }

    /// Ends the turn.
    pub fn take_effects(&mut self) -> Effects {
        self.turn += 1;
        Effects {
            messages: take(&mut self.messages),
            disk: self.disk.take_jobs(),
            replies: take(&mut self.replies),
            notices: take(&mut self.notices),
            wants_another_turn: self.wants_another_turn,
        }
    }
}
