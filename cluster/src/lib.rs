//! The core of Pawl, a replicated document store: everything below the HTTP API.
//!
//! Shards use PacificA-style primary-backup replication, with Kafka's in-sync set and leader epochs
//! (here called terms), read-index reads and RIFL-style deduplication of retries; metadata and
//! locks are in one Raft group.
//!
//! [`Engine::open`] starts a node from a [`Config`] and a [`Host`]. The host supplies the network,
//! the disk, the clock and the random seed: [`system`] has the real ones, and the simulator
//! substitutes its own, so it tests the code that ships. Requests enter through a [`Client`].
//!
//! # Layers
//!
//! Each module imports only from those listed before it. `tests/tests/layers.rs` checks this.
//!
//! | module | job |
//! | --- | --- |
//! | [`timing`] | Ticks, intervals and timeouts. |
//! | [`limits`] | The limits on sizes and counts that modules share. |
//! | [`counters`] | The node's metrics. |
//! | `config` | The settings that a node starts with. |
//! | [`storage`] | The journal (a write-ahead log) and the table (an LSM tree). |
//! | [`host`] | Traits for the network, the clock, worker threads and search files. |
//! | `wall_clock` | Unix time, cross-checked against the other members' clocks. |
//! | `log` | A partition's log of entries, with its term history and client sessions. |
//! | `document` | Document semantics: versions, updates, fences, idempotency keys and transactions. |
//! | `metadata` | The state that Raft replicates: the catalog and the lease table. |
//! | `env` | The state machine's inputs and effects, and the context that its components share. |
//! | `partition` | Executes a partition's operations, and holds each reply until it is safe. |
//! | `sequencer` | Executes the transactions that span several shards, in batches. |
//! | `consensus` | Raft, cluster membership, and the placement and promotion of copies. |
//! | `locks` | The lock service: leases and lock documents. |
//! | `replication` | Primary-backup replication of shards, with failover, rebuild and repair. |
//! | `machine` | The node as one deterministic state machine, and the request coordinator. |
//! | `transport` | Connections between nodes, and cluster discovery. |
//! | `client` | The asynchronous API that the HTTP layer calls. |
//! | `indexing` | Keeps a search index for each copy, and runs searches on it. |
//! | [`system`] | The real host: TCP, files, threads and the system clock. |
//! | `engine` | Starts a node, and drives its state machine. |
//!
//! A *partition* is the unit that has a log: either a shard, or the lock documents of one index.
//!
//! # Where to start reading
//!
//! Start with `machine`, which shows how the components fit together, and then read `replication`
//! for the protocol. To follow one write from end to end:
//!
//! 1. `client/documents.rs` resolves the index, and hashes the id to a partition.
//! 2. `machine/coordinator/` sends the operation to the primary, and resends it after a failover.
//! 3. `partition/executor/` executes it there, by the rules in `document/write.rs`.
//! 4. `replication/primary/` replicates the resulting entry, and advances the commit point.
//! 5. `partition/pending_replies.rs` releases the reply once the entry is committed.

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
mod sequencer;
pub mod storage;
pub mod system;
pub mod timing;
mod transport;
mod wall_clock;

pub use client::{
    AcquireRequest, ActiveCopies, Change, ChangesError, ChangesPage, ChangesRequest, Client,
    DocumentOptions, DocumentRequest, DocumentResponse, IndexTarget, LockMode, MergedResults,
    Requester, SearchError, SearchOptions, SearchTarget, Since, TransactionError,
    TransactionRequest, TransactionResponse,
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
