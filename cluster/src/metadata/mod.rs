//! The state that Raft replicates.

mod accounts;
mod admin;
mod aliases;
mod catalog;
mod commands;
mod health;
pub(crate) mod leases;
pub(crate) mod members;
mod privileges;
mod restore;
mod shard_config;
mod state;

pub use catalog::Catalog;
pub(crate) use catalog::{FIRST_TERM, NodeLoad};
pub use health::{ClusterStatus, CopyState, HealthColor, HealthIssue};
pub use leases::{Grant, LeaseStats, LockPage, LockParticipant, LockQuery, LockState};
pub(crate) use leases::{LeaseEvent, LeaseTable, Leases, NOT_HELD, list_page};
pub(crate) use privileges::patterns_cover_locks;
pub use privileges::{AccessTarget, Privileges, built_in_role};
pub use restore::begin_restore;
pub(crate) use state::{LockDocumentTable, MetaState};
