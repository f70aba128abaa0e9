//! A state machine's interface to the outside world, and the context that its components share.
//!
//! The components of a [machine](crate::machine), such as Raft, the shard copies and the
//! coordinator, send nothing and write nothing themselves. Each is passed an [`Env`], from which it
//! reads the time, random numbers and the health of its peers, and in which it queues messages,
//! disk jobs and replies. When the turn ends, the queues become the [`Effects`] that the engine
//! carries out. Because effects are plain data, a test can drive a component and inspect what it
//! would have done.
//!
//! A message that a machine sends to itself never leaves it. It is processed before the turn ends,
//! so a request whose primary is local follows the same code path as a remote one, without waiting
//! for another turn.
//!
//! | file | contents |
//! | --- | --- |
//! | `inbox` | The machines' [`Input`]s, and the queues that deliver them. |
//! | `routing` | Which machine is responsible for a partition or a message. |
//! | `machine_message` | What the machines of one node tell each other. |
//! | `calls` | The requests of local clients, their replies, and [`RequestFailure`]. |
//! | `search_event` | The events that the machine sends to the search service. |
//! | `index_progress` | How far a copy's search index is behind. |
//! | `disk_queue` | Outstanding disk jobs, and group commit. |
//! | `pending_read` | Reads of the table that wait for a prefetch. |
//! | `stall` | Detection of a slow or hung local disk. |
//! | `peers` | Failure detection by heartbeats. |
//! | `retry` | The rules for resending a request, and for timing it out. |
//! | `budget` | Memory limits that the partitions on a node share. |
//! | `reservation` | The memory limit that client requests on a node share. |

mod budget;
mod calls;
mod disk_queue;
mod inbox;
mod index_progress;
mod machine_message;
mod peers;
mod pending_read;
pub(crate) mod reservation;
mod retry;
mod routing;
mod search_event;
mod stall;

use std::mem::take;
use std::sync::Arc;

use pawl_proto::peer_message::Kind;
use pawl_proto::{Heartbeat, Incarnation, NodeId, PartitionId, PeerMessage, Relay, command};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IteratorRandom;

pub(crate) use budget::{MemoryAllowance, MemoryBudget, MemoryBudgets, MemoryUsage};
pub(crate) use calls::{Batch, Call, CallId, LeaseCall, Reply};
pub use calls::{CopyCounts, LeaseOutcome, MetadataChangeResult, RequestFailure, ServedBy};
pub(crate) use disk_queue::DiskJobs;
pub(crate) use inbox::{Inbox, InboxMessage, InboxReceiver, Input};
pub(crate) use index_progress::IndexProgress;
pub(crate) use machine_message::{
    CheckpointToken, ChildCopy, Inheritance, MachineHealth, MachineMessage, NodeStatus,
};
pub(crate) use peers::Peers;
pub(crate) use pending_read::{PendingRead, PendingReads};
pub use reservation::MemoryReservation;
pub(crate) use retry::{RequestDeadline, ResendTimer, Target};
pub(crate) use routing::MachineLayout;
pub(crate) use search_event::{AppliedChange, SearchEvent, ShardSearch};

use self::disk_queue::DiskQueue;
use crate::counters::Counters;
use crate::document::ScriptCache;
use crate::limits::{MAX_PREFETCH_JOBS, Sizes};
use crate::storage::{MachineId, Table};
use crate::timing::Ticks;
use crate::wall_clock::TimeBounds;

/// The output of a turn, for the engine to carry out.
#[derive(Debug, Default)]
pub(crate) struct Effects {
    /// For peers, and for the other machines of this node.
    pub messages: Vec<(NodeId, Kind)>,
    pub machine_messages: Vec<(MachineId, MachineMessage)>,
    /// Only from the control machine: the status that replaces the previous one.
    pub status: Option<NodeStatus>,
    pub disk: DiskJobs,
    pub replies: Vec<(CallId, Reply)>,
    pub search_events: Vec<SearchEvent>,
    /// Whether work remains, so that the next turn should start without waiting for an input.
    pub wants_another_turn: bool,
}

/// What the machines of one node have in common.
#[derive(Clone)]
pub(crate) struct NodeContext {
    pub me: NodeId,
    pub incarnation: Incarnation,
    pub layout: MachineLayout,
    pub index_threads: usize,
    pub sizes: Sizes,
    pub budgets: Arc<MemoryBudgets>,
    pub table: Arc<Table>,
    pub counters: Arc<Counters>,
}

/// The context that is passed to every component of a machine.
pub(crate) struct Env {
    pub me: NodeId,
    pub incarnation: Incarnation,
    pub machine: MachineId,
    pub layout: MachineLayout,
    pub index_threads: usize,
    /// Each machine counts its own ticks.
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
    pub budgets: Arc<MemoryBudgets>,
    pub rng: Xoshiro256PlusPlus,
    pub counters: Arc<Counters>,
    pub table: Arc<Table>,
    pub scripts: ScriptCache,
    pub peers: Peers,
    pub disk: DiskQueue,
    pub pending_reads: PendingReads,
    messages: Vec<(NodeId, Kind)>,
    machine_messages: Vec<(MachineId, MachineMessage)>,
    loopback: Vec<Kind>,
    proposals: Vec<command::Kind>,
    replies: Vec<(CallId, Reply)>,
    search_events: Vec<SearchEvent>,
}

impl Env {
    pub fn new(node: NodeContext, machine: MachineId, seed: u64) -> Self {
        let NodeContext { me, incarnation, layout, index_threads, sizes, budgets, table, counters } =
            node;
        Self {
            me,
            incarnation,
            machine,
            layout,
            index_threads,
            now: Ticks(0),
            turn: 0,
            is_tick: false,
            wall_ms: 0,
            time_bounds: TimeBounds::default(),
            wants_another_turn: false,
            sizes,
            budgets,
            rng: Xoshiro256PlusPlus::seed_from_u64(seed),
            counters,
            table,
            scripts: ScriptCache::new(sizes.script_cache_bytes / layout.data_machine_count()),
            peers: Peers::new(me, incarnation),
            disk: DiskQueue::default(),
            pending_reads: PendingReads::default(),
            messages: Vec::new(),
            machine_messages: Vec::new(),
            loopback: Vec::new(),
            proposals: Vec::new(),
            replies: Vec::new(),
            search_events: Vec::new(),
        }
    }

    /// The context of the only data machine of a node, for tests.
    #[cfg(test)]
    pub fn for_test(
        (me, incarnation): (NodeId, Incarnation),
        seed: u64,
        sizes: Sizes,
        table: Arc<Table>,
    ) -> Self {
        let layout = MachineLayout::new(1);
        let (budgets, counters) = Default::default();
        let node = NodeContext {
            me,
            incarnation,
            layout,
            index_threads: 1,
            sizes,
            budgets,
            table,
            counters,
        };
        Self::new(node, MachineId(1), seed)
    }

    /// Whether this machine is responsible for a partition.
    pub fn owns(&self, partition: PartitionId) -> bool {
        self.layout.owner(partition) == self.machine
    }

    /// Whether a request that has not started a prefetch yet may start one.
    pub fn can_prefetch(&self) -> bool {
        self.disk.outstanding_prefetches() < MAX_PREFETCH_JOBS
            && self.table.pinned_bytes() < self.sizes.pinned_bytes
    }

    pub fn send_to_machine(&mut self, machine: MachineId, message: MachineMessage) {
        self.machine_messages.push((machine, message));
    }

    /// Sends a message, which may be lost, delayed or reordered.
    pub fn send(&mut self, to: NodeId, message: Kind) {
        if to == self.me && self.layout.receiver(&message) == self.machine {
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
            machine_messages: take(&mut self.machine_messages),
            status: None,
            disk: self.disk.take_jobs(),
            replies: take(&mut self.replies),
            search_events: take(&mut self.search_events),
            wants_another_turn: self.wants_another_turn,
        }
    }
}
