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

mod accounts;
mod admin;
mod admission;
mod aliases;
mod catalog;
mod commands;
mod consensus;
mod election;
mod health;
mod lock_documents;
mod members;
mod privileges;
mod promotion_and_placement;
mod proposer;
mod raft_log;
mod raft_logger;
mod removed_nodes;
#[cfg(test)]
mod restart_tests;
mod restore;
mod salvage;
mod shard_config;
mod snapshot;
#[cfg(test)]
mod stall_tests;
mod state;
#[cfg(test)]
mod state_tests;
mod unsynced;
mod vote_guard;
mod voters;

pub(crate) use admission::{Admission, BootstrapConfig};
pub use catalog::Catalog;
pub(crate) use consensus::Consensus;
pub use health::{ClusterStatus, CopyState, HealthColor, HealthIssue};
pub(crate) use lock_documents::LockDocumentPartitions;
pub(crate) use privileges::patterns_cover_locks;
pub use privileges::{AccessTarget, Privileges, built_in_role};
pub(crate) use promotion_and_placement::PlacementPlanner;
pub(crate) use proposer::{MetadataProposer, status};
pub(crate) use raft_log::RaftLog;
pub(crate) use removed_nodes::close_removed_node_sessions;
pub use restore::begin_restore;
pub use salvage::{SalvageError, SalvageOptions, SalvageReport};
pub(crate) use salvage::{is_salvage_between, salvage};
pub(crate) use snapshot::CapturedState;
pub(crate) use state::MetaState;
