//! All that decides in Pawl: document rules, replication, metadata, storage and transport.
//!
//! [`Engine::open`] makes a node from a [`Config`] and a [`Host`], which is its network, disk and
//! clock: [`system`] has the real ones, and the simulator brings its own. A [`Client`] asks the
//! node for things. Nothing here knows of HTTP.
//!
//! To read the code, start at `shard` for the replication protocol, `meta` for Raft, `document`
//! for the rules of a write, `lease` for the lock service, `finder` for search, and `machine` for
//! how they fit together.

mod client;
mod config;
mod consensus;
pub mod counters;
mod document;
mod engine;
mod env;
pub mod host;
mod indexing;
pub mod limits;
mod locks;
mod log;
mod machine;
mod metadata;
mod partition;
mod replication;
pub mod storage;
pub mod system;
pub mod timing;
mod transport;
mod wall_clock;

pub use client::{
    AcquireRequest, ActiveCopies, Client, DocumentOptions, DocumentRequest, DocumentResponse,
    IndexTarget, LockMode, MergedResults, Requester, SearchError, SearchOptions, SearchTarget,
};
pub use config::{Config, Seeds};
pub use consensus::{SalvageError, SalvageOptions, SalvageReport};
pub use document::{row_key, shard_of};
pub use engine::{Engine, HaltReason, salvage};
pub use env::{
    CopyCounts, LeaseOutcome, MemoryReservation, MetadataChangeResult, RequestFailure, ServedBy,
};
pub use host::Host;
pub use metadata::{
    AccessTarget, Catalog, ClusterStatus, CopyState, Grant, HealthColor, HealthIssue, LeaseStats,
    LockPage, LockParticipant, LockQuery, LockState, Privileges, begin_restore, built_in_role,
};
pub use pawl_script as script;
pub use pawl_search as search;
#[cfg(feature = "fuzzing")]
pub use transport::fuzz_frames;
