//! Benchmarks on real processes, which produce the figures in `docs/performance.md`.
//!
//! Each is a subcommand of `harness`. A benchmark prints its measurements. It fails if data is
//! wrong or the cluster gets stuck, but has no performance threshold. `load.rs`,
//! `bench_cluster.rs` and `feed_reader.rs` have the loads that several benchmarks share.

mod backup;
mod bench_cluster;
mod bulk;
pub mod disks;
mod expiry;
mod failover;
mod feed;
mod feed_reader;
mod growth;
mod hostile;
mod indexing;
mod load;
pub mod locks;
mod overload;
mod reshape;
mod scale;
mod security;
mod threads;

pub use backup::backup;
pub use bulk::bulk;
pub use expiry::expiry;
pub use failover::{failover, saturation};
pub use feed::feed;
pub use growth::growth;
pub use hostile::hostile;
pub use indexing::indexing;
pub use load::{CounterLoad, Totals};
pub use overload::overload;
pub use reshape::reshape;
pub use scale::{idle, indices, overwrites, scale};
pub use security::security;
pub use threads::threads;
