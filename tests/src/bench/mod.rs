//! Measurements on real processes. They print what they measure, and fail only if data is wrong.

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
