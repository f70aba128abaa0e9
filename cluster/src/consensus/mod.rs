//! Metadata and lock documents, in one Raft group.
//!
//! [`consensus`] wraps the raft crate. What it commits is applied to the [`state`], whose
//! [`Catalog`] of members, indices and accounts every other part reads. Commands come from clients
//! ([`proposer`]), from nodes as they start ([`admission`]), from primaries, and from the leader,
//! which plans [`promotion_and_placement`], keeps the [`voters`] in step with the members, and runs the
//! operations on lock documents ([`lock_documents`]).
//!
//! The state also holds the table of the [lock service](crate::lease).
//!
//! Shard writes do not pass through Raft, and go on while it elects.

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
pub use salvage::{SalvageError, SalvageOptions, SalvageReport};
pub(crate) use salvage::{is_salvage_between, salvage};
