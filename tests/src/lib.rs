//! Pawl's test harness.
//!
//! One [`workload`], with a checker for each guarantee in `docs/promises.md`, runs against two
//! kinds of cluster. The simulator ([`sim`]) is deterministic, and can inject faults at any disk
//! call or network frame. The [`chaos`] run uses real [`process`]es, and so also covers what the
//! simulator replaces: threads, sockets, files and signals.
//!
//! | module | contents |
//! | --- | --- |
//! | [`workload`] | The clients, the history that they record, and the checkers. |
//! | [`sim`] | The deterministic simulator. |
//! | [`chaos`] | The same workload on real processes. |
//! | [`process`], [`proxy`], [`secrets`] | Real clusters, with network partitions or TLS. |
//! | [`disks`] | Full and hung disks for real processes. |
//! | [`http`] | An HTTP client for both the real and the simulated network. |
//! | [`mod@bench`], [`search`] | Benchmarks, and comparisons with etcd and OpenSearch. |
//!
//! The tests themselves are in `tests/tests`. The `harness` program (`main.rs`) starts the long
//! runs.

pub mod bench;
pub mod chaos;
pub mod disks;
pub mod http;
pub mod process;
pub mod proxy;
pub mod search;
pub mod secrets;
pub mod sim;
pub mod workload;

/// The random number generator for every seeded choice.
pub type Rng = rand::rngs::Xoshiro256PlusPlus;
