//! Benchmarks on real processes, which produce the figures in `docs/performance.md`.
//!
//! Each is a subcommand of `harness`. A benchmark prints its measurements. It fails if data is
//! wrong or the cluster gets stuck, but has no performance threshold. `load.rs` and
//! `bench_cluster.rs` have the loads that several benchmarks share.

mod backup;
mod bench_cluster;
mod bulk;
pub mod disks;
mod failover;
mod growth;
mod hostile;
mod load;
pub mod locks;
mod overload;
mod scale;
mod security;

pub use backup::backup;
pub use bulk::bulk;
pub use failover::{failover, saturation};
pub use growth::growth;
pub use hostile::hostile;
pub use load::{CounterLoad, Totals};
pub use overload::overload;
pub use scale::{idle, overwrites, scale};
pub use security::security;
