//! The state machine's interface to the outside world, and the context that its components share.
//!
//! The components of the [machine](crate::machine), such as Raft, the shard copies and the
//! coordinator, send nothing and write nothing themselves. Each is passed an [`Env`], from which it
//! reads the time, random numbers and the health of its peers, and in which it queues messages,
//! disk jobs and replies. When the turn ends, the queues become the [`Effects`] that the engine
//! carries out. Because effects are plain data, a test can drive a component and inspect what it
//! would have done.
//!
//! Two kinds of output never leave the machine: messages that a node sends to itself, and Raft
//! proposals. The machine processes both before the turn ends, so a request whose primary is local
//! follows the same code path as a remote one, without waiting for another turn.
//!
//! | file | contents |
//! | --- | --- |
//! | `inbox` | The machine's [`Input`]s, and the bounded channel that delivers them. |
//! | `calls` | The requests of local clients, their replies, and [`RequestFailure`]. |
//! | `search_event` | The events that the machine sends to the search service. |
//! | `disk_queue` | Outstanding journal and table writes, group commit and checkpoints. |
//! | `stall` | Detection of a slow or hung local disk. |
//! | `peers` | Failure detection by heartbeats. |
//! | `retry` | The rules for resending a request, and for timing it out. |
//! | `budget` | Memory limits that the partitions on a node share. |
//! | `reservation` | The memory limit that client requests on a node share. |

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
use pawl_proto::{Heartbeat, Incarnation, NodeId, PeerMessage, Relay, command};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IteratorRandom;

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
use crate::wall_clock::TimeBounds;

/// The output of a turn, for the engine to carry out.
#[derive(Debug, Default)]
pub(crate) struct Effects {
    pub messages: Vec<(NodeId, Kind)>,
    pub disk: DiskJobs,
    pub replies: Vec<(CallId, Reply)>,
    pub search_events: Vec<SearchEvent>,
    /// Whether work remains, so that the next turn should start without waiting for an input.
    pub wants_another_turn: bool,
}

/// The context that is passed to every component of the machine.
pub(crate) struct Env {
    pub me: NodeId,
    pub incarnation: Incarnation,
    pub now: Ticks,
    /// The number of completed turns.
    pub turn: u64,
    /// Whether `now` has just advanced. True only for the first pass of the turn that follows a
    /// tick.
    pub is_tick: bool,
    /// [Unix time](crate::wall_clock), for values that users see. Nothing else may depend on it.
    pub wall_ms: u64,
    /// Bounds on the Unix time, for the expiry of documents.
    pub time_bounds: TimeBounds,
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
    search_events: Vec<SearchEvent>,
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
            time_bounds: TimeBounds::default(),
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
            search_events: Vec::new(),
        }
    }

    /// Sends a message, which may be lost, delayed or reordered.
    pub fn send(&mut self, to: NodeId, message: Kind) {
        if to == self.me {
            self.loopback.push(message);
        } else {
            self.messages.push((to, message));
        }
    }

    /// Like [`Self::send`], but goes through a random third node if `to` seems to be down. Perhaps
    /// only the link between the two is broken, which causes no failover.
    pub fn send_or_relay(&mut self, to: NodeId, message: Kind) {
        if self.peers.is_down(to)
            && let Some(via) = self.peers.not_down().choose(&mut self.rng)
        {
            let message = PeerMessage { kind: Some(message) }.into();
            self.send(via, Kind::Relay(Relay { from: self.me, to, message }.into()));
        } else {
            self.send(to, message);
        }
    }

    /// Proposes a command to Raft. The proposal may be lost, so the caller must watch the catalog
    /// for its effect, and propose it again if necessary.
    pub fn propose(&mut self, command: command::Kind) {
        self.proposals.push(command);
    }

    pub fn reply(&mut self, call: CallId, reply: Reply) {
        self.replies.push((call, reply));
    }

    pub fn notify_search_service(&mut self, event: SearchEvent) {
        self.search_events.push(event);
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

    /// Whether any loopback messages or proposals remain to be processed in this turn.
    pub(super) fn has_local_work(&self) -> bool {
        !self.loopback.is_empty() || !self.proposals.is_empty()
    }

    pub(super) fn take_loopback(&mut self) -> Vec<Kind> {
        take(&mut self.loopback)
    }

    pub fn take_proposals(&mut self) -> Vec<command::Kind> {
        take(&mut self.proposals)
    }

    /// Ends the turn, and returns its effects.
    pub fn take_effects(&mut self) -> Effects {
        self.turn += 1;
        Effects {
            messages: take(&mut self.messages),
            disk: self.disk.take_jobs(),
            replies: take(&mut self.replies),
            search_events: take(&mut self.search_events),
            wants_another_turn: self.wants_another_turn,
        }
    }
}
