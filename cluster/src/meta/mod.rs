//! Metadata and lock documents, in one Raft group.
//!
//! [`consensus`] wraps the raft crate. What it commits is applied to the [`state`], whose
//! [`Catalog`] of members, indices and accounts every other part reads. Commands come from clients
//! ([`proposals`]), from nodes as they start ([`admission`]), from primaries, and from the leader,
//! which plans [`placement`], keeps the [`voters`] in step with the members, and runs the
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
mod placement;
mod proposals;
mod raft_log;
mod raft_logger;
mod removed_nodes;
#[cfg(test)]
mod restart_tests;
mod restore;
mod rights;
mod salvage;
mod shards;
mod snapshot;
#[cfg(test)]
mod stall_tests;
mod state;
#[cfg(test)]
mod state_tests;
mod unsynced;
mod vote_guard;
mod voters;

pub(crate) use admission::{Admission, Charter};
pub use catalog::Catalog;
pub(crate) use consensus::Consensus;
pub use health::{Color, Concern, CopyState, Status};
pub(crate) use lock_documents::LockDesks;
pub(crate) use placement::Planner;
pub(crate) use proposals::{Proposals, status};
pub(crate) use raft_log::RaftLog;
pub(crate) use removed_nodes::forget_removed_nodes;
pub use restore::begin_restore;
pub(crate) use rights::covers;
pub use rights::{Object, Rights, built_in_role};
pub use salvage::{Salvage, SalvageError, SalvageOrder};
pub(crate) use salvage::{is_salvage_between, salvage};
pub(crate) use snapshot::CapturedState;
pub(crate) use state::State;
