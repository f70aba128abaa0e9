//! The state machine that Raft replicates: the cluster's metadata, leases and lock documents.
//!
//! [`MetaState`] is a function of the committed Raft log and nothing else. Applying a command reads
//! no clock, draws no random number, does no I/O and does not know which nodes are up. So every
//! member that has applied the same entries has the same state, and computes the same outcome for
//! each request. Decisions that need any of those things are made by the proposer, in
//! [`crate::consensus`] or [`crate::locks`], and travel inside the command.
//!
//! The state has four parts:
//!
//! - The [`Catalog`]: members, indices with their shard configurations, templates, settings,
//!   scripts and accounts. It is copied on write, so the rest of the node reads it through an `Arc`
//!   without locking.
//! - The [lease table](leases) of the lock service.
//! - The rows of each index's lock documents.
//! - The outcomes of clients' catalog changes, by request id, so that a retry is not executed
//!   again.
//!
//! A proposer's view may be stale by the time its command is applied, so the checks that matter are
//! made here:
//!
//! | rule | without it |
//! | --- | --- |
//! | A shard's reconfiguration is a compare-and-set. | A stale plan promotes a copy that has fallen behind. |
//! | A mapping change names the mapping that it was based on. | Two shards give one field different types. |
//! | A new index names the version of the templates that it was composed from. | A delayed creation lacks a template that was acknowledged while the index did not exist. |
//! | A rollover names the index that it replaces. | Concurrent rollovers each create an index. |
//! | A lock document's entry applies only at its own sequence number. | A write is applied to a state that it was not computed from. |
//! | A node stops at a command that it does not know. | Its state silently diverges from the others'. |
//!
//! Any change to how a command is applied also changes what existing logs replay to. New behaviour
//! therefore needs a new command or field.
//!
//! | file | contents |
//! | --- | --- |
//! | `state.rs` | [`MetaState`]: applies commands, and creates and restores snapshots. |
//! | `commands.rs` | Decodes commands, and detects unknown ones. |
//! | `catalog.rs` | The [`Catalog`] and its lookups. |
//! | `members.rs` | Joins, restarts and removals of members. |
//! | `shard_config.rs` | Changes to a shard's primary, copies and in-sync set. |
//! | `split.rs` | The steps by which an index's shards are replaced with more. |
//! | `remap.rs` | Changes of mapping, and the mappings that an index has meanwhile. |
//! | `admin.rs` | Clients' changes: indices, settings, inferred fields and scripts. |
//! | `aliases.rs`, `accounts.rs`, `restore.rs` | Clients' changes to aliases and accounts, and restores. |
//! | `templates/` | Templates: their changes and checks, and the index that they compose. |
//! | `cluster_settings.rs` | The cluster's settings, and what they allow. |
//! | `index_settings.rs` | Applies one set of index settings on top of another. |
//! | `privileges.rs` | What a set of roles allows. |
//! | `health.rs` | Green, yellow or red, from the catalog and one node's view of its peers. |
//! | `leases/` | The lease table. |

mod accounts;
mod admin;
mod aliases;
mod catalog;
mod cluster_settings;
mod commands;
mod health;
mod index_settings;
pub(crate) mod leases;
mod load;
pub(crate) mod members;
mod privileges;
mod remap;
mod restore;
mod shard_config;
mod split;
mod state;
mod templates;

pub use catalog::Catalog;
pub(crate) use catalog::{FIRST_TERM, sequencer_index};
pub use health::{ClusterStatus, CopyState, HealthColor, HealthIssue};
pub use leases::{Grant, LeaseStats, LockPage, LockParticipant, LockQuery, LockState};
pub(crate) use leases::{LeaseEvent, LeaseTable, Leases, NOT_HELD, list_page};
pub(crate) use load::{NodeLoad, TotalsCache};
pub(crate) use privileges::patterns_cover_locks;
pub use privileges::{AccessTarget, Privileges, built_in_role};
pub use restore::begin_restore;
pub(crate) use split::child_primary;
pub(crate) use state::{LockDocumentTable, MetaState};
