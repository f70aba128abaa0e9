//! A node as a set of deterministic state machines: inputs in, effects out.
//!
//! The protocols of a distributed store go wrong in rare interleavings of messages, crashes and
//! timeouts. To make those reproducible, all of a node's protocol logic lives in machines, which
//! have no clock, socket or thread of their own. Time arrives as ticks, random numbers come from a
//! seed, and every message and disk job leaves as data in [`Effects`]. A machine reads the table,
//! but only what is in memory. One task owns each machine, so its components need no locks.
//!
//! | machine | job |
//! | --- | --- |
//! | one [`ControlMachine`] | Raft, the catalog, leases, lock documents, placement and heartbeats. |
//! | one or more [`DataMachine`]s | The shard copies, and the coordination of requests for them. |
//!
//! # Turns
//!
//! The [engine](crate::engine) repeats three steps for each machine:
//!
//! 1. It passes every input that has arrived to [`Machine::handle`]: ticks, client calls, messages
//!    and disk completions. Most inputs only record state or queue work.
//! 2. It calls [`Machine::turn`], which advances the components until they have nothing more to
//!    pass to each other.
//! 3. It carries out the returned effects. Their results come back as later inputs.
//!
//! Batching follows from this loop, and needs no timer. Under load, more inputs arrive between two
//! turns, and their writes share one journal sync and one batch for each replica. An idle node
//! handles a single write at once.
//!
//! No client may monopolise a machine. A turn executes operations only up to a
//! [budget](crate::limits::MAX_STEPS_PER_TURN), and asks for another turn if work remains.
//!
//! # Between machines
//!
//! The control machine publishes a [`NodeStatus`](crate::env::NodeStatus), with the catalog and the
//! health of the peers. The data machines report their own health, and send their proposals, as
//! [messages](crate::env::MachineMessage). Shards on different machines talk as if they were on
//! different nodes. The machines also share the journal and the table, whose queues keep all their
//! jobs in one order.
//!
//! | rule | without it |
//! | --- | --- |
//! | A catalog is published only after its Raft records are queued for the journal. | After a crash the catalog is older than a copy, which is then dropped as unassigned. |
//! | A data machine reads the status after it has taken its inputs, and before it handles them. | It rejects a request for an index that the client has just created. |
//! | The node reports a Raft index as applied only once every machine has. | An index counts as deleted while a machine still serves it. |
//! | A checkpoint waits for every machine, and for the copies on their way between two. | The journal loses a copy. |
//! | A data machine that stops reporting stalls the node. | Its shards hang, while the node's heartbeats prevent a failover. |
//!
//! # Files
//!
//! | file | contents |
//! | --- | --- |
//! | `control`, `data` | The two machines: their components, and the dispatch of their inputs. |
//! | `coordinator`, `operation_counts` | Sends local clients' operations to the primaries. |
//! | `node_requests` | Flushes, and the requests that only the search service serves. |
//! | `data_reports` | What the control machine knows of the data machines. |
//! | `checkpoints` | Journal checkpoints, and periodic flushes of the table. |
//! | `durable_index` | How far a machine has durably acted on the metadata. |
//! | `stats` | Collects statistics from the members. |

mod checkpoints;
mod control;
mod coordinator;
mod data;
mod data_reports;
mod durable_index;
mod node_requests;
mod operation_counts;
mod stats;

pub(crate) use control::{ControlMachine, InitialState};
pub(crate) use data::DataMachine;

use crate::env::{Effects, Input};
use crate::storage;
use crate::wall_clock::ClockReading;

pub(crate) trait Machine {
    /// Accepts an input. Most of the resulting work happens in the next turn.
    fn handle(&mut self, input: Input) -> storage::Result<()>;

    /// Does the work that the inputs so far allow, and returns its effects.
    fn turn(&mut self, time: ClockReading) -> storage::Result<Effects>;
}
