//! Runs the cluster's one Raft group, and decides what to propose to it.
//!
//! All nodes must agree on who the members are, which indices exist, which copy of each shard is
//! the primary, and who holds which lock. That state is the state machine in [`crate::metadata`],
//! which has no clock and does no I/O. This module replicates it with Raft, and has the parts that
//! need timers and failure detection to decide what should change.
//!
//! Shard writes do not pass through Raft. As in PacificA, consensus only manages each shard's
//! configuration, and the shard's [primary](crate::replication) replicates the data itself. So
//! shard writes continue during an election. Without a Raft majority, however, a failed primary
//! cannot be replaced, and a failed replica cannot be removed from its in-sync set.
//!
//! # The life of a command
//!
//! 1. Any node proposes a command. A follower forwards it to the leader.
//! 2. The leader appends it to the log. It is committed once a majority of the voters has synced
//!    it.
//! 3. Every member applies it to its own [`MetaState`](crate::metadata::MetaState), in log order.
//! 4. Every node acts on the new state: it creates or drops copies, takes the roles assigned to it,
//!    and replies to any of its clients that were waiting for the command.
//!
//! A proposal can be lost, duplicated or delayed, and the proposer is not notified. So the proposer
//! watches the state and retries until it sees the effect, and every command is safe to apply late
//! or twice:
//!
//! | command | proposed by | safe to repeat because |
//! | --- | --- | --- |
//! | A client's metadata change | The client's node | Its request id is executed at most once. |
//! | A node's announcement | Any member that receives it | Only a newer incarnation is recorded. |
//! | A shard's reconfiguration | The leader or the primary | It is a compare-and-set. |
//! | Removing a drained member | The leader | The condition is checked again when applied. |
//! | Finishing an index deletion | The leader | It names the deletion by its Raft index. |
//!
//! The [lock service](crate::locks) sends its commands through the same log.
//!
//! # Reads
//!
//! A node's applied state may be out of date. That is good enough for routing, since a stale route
//! only causes a retry. A read that must be current first waits for a *round*, which is Raft's read
//! index: the leader confirms with a majority that it still leads, and the reading node waits until
//! it has applied the leader's commit index. No read relies on a leader lease, so none depends on
//! clocks.
//!
//! # Membership
//!
//! One node bootstraps the cluster as its only voter. Every other node joins by announcing itself,
//! which adds it to the catalog's members. The leader then adds it to Raft as a learner, and makes
//! it a voter once it has caught up, unless there are already
//! [`MAX_VOTERS`](crate::limits::MAX_VOTERS). A node leaves in stages: it is marked as leaving,
//! gives up its vote and its copies, and is only then removed. Its id is never accepted again.
//!
//! A node also announces itself after every restart, with a new *incarnation*. Once its own catalog
//! shows that incarnation, it knows that it has applied everything committed before it started.
//!
//! # Faulty disks
//!
//! Raft assumes that a disk keeps what it has synced, and that syncs finish. Pawl assumes neither,
//! so it adds these rules:
//!
//! | rule | without it |
//! | --- | --- |
//! | A restarted node hears from its peers before it votes. | It votes twice, or elects a leader that lacks a committed entry. |
//! | A leader forgets what a restarted follower had acknowledged. | The entries that the follower lost are never sent again. |
//! | A leader with a stalled disk transfers its leadership. | It keeps sending heartbeats, so no one replaces it. |
//! | A follower with a stalled disk keeps applying committed entries. | It cannot route its clients' requests. |
//!
//! # Files
//!
//! | file | contents |
//! | --- | --- |
//! | `raft/` | [`Consensus`], which drives the `raft` crate, and the rules above. |
//! | `placement/` | The leader's planner: promotions, where copies go, and finishing deletions. |
//! | `proposer.rs` | Proposes local clients' metadata changes, and serves their current reads. |
//! | `admission.rs` | Bootstrapping, joining, and announcing a restart. |
//! | `removed_nodes.rs` | Drops the stored request outcomes of removed nodes. |
//! | `salvage.rs` | Offline recovery after a majority of the voters is permanently lost. |

mod admission;
mod placement;
mod proposer;
mod raft;
mod removed_nodes;
mod salvage;

pub(crate) use admission::{Admission, BootstrapConfig};
pub(crate) use placement::PlacementPlanner;
pub(crate) use proposer::{MetadataProposer, status};
pub(crate) use raft::Consensus;
pub(crate) use removed_nodes::close_removed_node_sessions;
pub(crate) use salvage::salvage;
#[cfg(test)]
pub(crate) use salvage::salvage_catalog;
pub use salvage::{SalvageError, SalvageOptions, SalvageReport};
